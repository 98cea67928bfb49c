import { createCipheriv, createHmac } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import type { CoreV1Api } from "@kubernetes/client-node";
import { newKey, seal, unseal } from "../../engine/crypto/seal.ts";
import { mergeBackups } from "../kinds/hold/keeping.ts";
import type { KeyValueStore } from "../runtime/cluster.ts";
import { chunkedStore } from "./chunkedStore.ts";
import { type ObjectLocation, secretStore } from "./objectStore.ts";

/** Names are padded to this length, so that the length of an encrypted name gives nothing away. */
const NAME_BYTES = 320;

/**
 * Rule backups, in ConfigMaps, which the `view` role can read: so both names and texts are sealed, under a key in
 * one Secret. Secrets of their own would need a Role that reads every Secret in the namespace.
 */
export function ruleBackupStore(core: CoreV1Api, locationOf: (name: string) => ObjectLocation): KeyValueStore {
  async function open(): Promise<KeyValueStore> {
    const secret = secretStore(core, locationOf("holds-key"));
    const stored = await secret.update("key", (key) => key ?? newKey().toString("hex"));
    const key = Buffer.from(stored ?? "", "hex");
    // Named after the key, so that backups under a lost key are not found, and count as lost too.
    const backups = sealed(chunkedStore(core, locationOf(`holds-${mac(key, "id").toString("hex", 0, 4)}`)), key);
    const inTheClear = chunkedStore(core, locationOf("holds"));
    // Release 0.1 wrote these.
    for (const [name, text] of await inTheClear.list()) {
      await backups.update(name, (known) => (known === undefined ? text : mergeBackups(known, text)));
      await inTheClear.update(name, () => undefined);
    }
    return backups;
  }
  let opening: Promise<KeyValueStore> | undefined;
  function opened(): Promise<KeyValueStore> {
    opening ??= open().catch((error) => {
      opening = undefined;
      throw error;
    });
    return opening;
  }
  return {
    list: async () => (await opened()).list(),
    update: async (name, change) => (await opened()).update(name, change),
  };
}

function mac(key: Buffer, text: string): Buffer {
  return createHmac("sha256", key).update(text).digest();
}

function sealed(inner: KeyValueStore, key: Buffer): KeyValueStore {
  const [textKey, nameKey] = [mac(key, "texts"), mac(key, "names")];
  const crypt = (iv: Buffer, bytes: Buffer): Buffer => createCipheriv("aes-256-ctr", nameKey, iv).update(bytes);

  /** Encrypts a name: deterministically, so that its entry can be found, and reversibly, so that a damaged entry can be named. */
  function hide(name: string): string {
    const iv = mac(key, `name ${name}`).subarray(0, 16);
    return Buffer.concat([iv, crypt(iv, Buffer.from(name.padEnd(NAME_BYTES)))]).toString("base64");
  }

  function reveal(hidden: string): string {
    const bytes = Buffer.from(hidden, "base64");
    return bytes.length < 16 ? "" : crypt(bytes.subarray(0, 16), bytes.subarray(16)).toString().trimEnd();
  }

  /** A damaged text reads as empty. */
  function read(name: string, stored: string): string {
    try {
      return gunzipSync(unseal(textKey, Buffer.from(stored, "base64"), name)).toString();
    } catch {
      return "";
    }
  }

  return {
    async list(): Promise<Map<string, string>> {
      const entries = [...(await inner.list())].filter(([hidden]) => hide(reveal(hidden)) === hidden);
      return new Map(entries.map(([hidden, stored]) => [reveal(hidden), read(reveal(hidden), stored)]));
    },
    async update(name, change): Promise<string | undefined> {
      let next: string | undefined;
      await inner.update(hide(name), (stored) => {
        const current = stored === undefined ? undefined : read(name, stored);
        next = change(current);
        if (next === current) return stored;
        return next === undefined ? undefined : seal(textKey, gzipSync(next), name).toString("base64");
      });
      return next;
    },
  };
}
