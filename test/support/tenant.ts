import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterTest } from "./afterTest.ts";
import type { Lapse } from "./lapse.ts";
import { query } from "./postgres.ts";
import { eventually } from "./processes.ts";

/** Waits until a deadline that the API gave has passed. */
export const past = (time: string) => sleep(Math.max(0, Date.parse(time) - Date.now() + 5));

/** A namespace of its own in a shared installation, with a policy `default` and a conversation `c`. */
export async function newTenant(
  lapse: Lapse,
  spec: object = { messages: { maxAge: "1h" } },
  members = ["alice", "bob"],
) {
  const namespace = `t${randomBytes(4).toString("hex")}`;
  afterTest(() => lapse.endRules(namespace));
  const count = (table: string, where = "true") =>
    lapse.count(`lapse.${table} WHERE namespace = '${namespace}' AND ${where}`);
  const tenant = {
    namespace,
    count,
    policy: (written: object, options = {}) => lapse.policy("default", written, { ...options, namespace }),
    onTime: (reason: string) => lapse.condition("RetentionPolicy", "default", "OnTime", reason, namespace),
    hold: (name: string, written: object, options = {}) => lapse.hold(name, written, { ...options, namespace }),
    release: (name: string) => lapse.release(name, namespace),
    conversation: (id: string, accounts: string[], rest = {}) => lapse.conversation(id, accounts, rest, namespace),
    send: (rest = {}, account = "alice", conversation = "c") => lapse.send(account, conversation, rest, namespace),
    call: (account: string, method: string, path: string, body?: unknown, key?: string) =>
      lapse.call(account, method, path, body, { namespace, headers: key ? { "idempotency-key": key } : {} }),
    /** `action` is a method, and what follows the id: `POST /open`. */
    act(account: string, action: string, { messageId }, key?: string) {
      const [method, suffix = ""] = action.split(" ");
      return tenant.call(account, method, `/v1/messages/${messageId}${suffix}`, undefined, key);
    },
    /** Uploads bytes as an account, and returns the media id. */
    async upload(bytes: string, account = "alice") {
      const { body } = await tenant.call(account, "POST", "/v1/media", { size: bytes.length });
      const stored = await fetch(body.uploadUrl, { method: "PUT", headers: body.headers, body: Buffer.from(bytes) });
      if (!stored.ok) throw new Error(`The upload failed: ${await stored.text()}`);
      return body.mediaId as string;
    },
    ids: async (where = "true") =>
      (await lapse.sql(`SELECT id FROM lapse.messages WHERE namespace = $1 AND ${where} ORDER BY id`, [namespace])).map(
        ({ id }) => id,
      ),
    /** Waits until the message's row and key are both gone. */
    destroyed: ({ messageId }) =>
      eventually(
        async () =>
          (await count("messages", `id = '${messageId}'`)) === 0 &&
          (await query(lapse.keysUrl, "SELECT FROM lapse_keys.keys WHERE id = $1", [messageId])).length === 0,
      ),
    /** Waits until a worker has judged the message past its deadline, and left it in this lane. */
    kept: ({ messageId }, lane: "held" | "halted" = "held") =>
      eventually(async () => (await count("messages", `id = '${messageId}' AND lane = '${lane}'`)) === 1),
    /** Makes a message as old as if it had been sent this long ago. */
    backdate: ({ messageId }, interval: string) =>
      lapse.sql(
        `UPDATE lapse.messages SET accepted_at = accepted_at - $2::interval, due_at = due_at - $2::interval,
           announced_hide_at = announced_hide_at - $2::interval WHERE id = $1`,
        [messageId, interval],
      ),
    manifestFile(kind: string, name: string, written: object) {
      const file = join(lapse.folder, `${randomBytes(4).toString("hex")}.json`);
      writeFileSync(
        file,
        JSON.stringify({ apiVersion: "lapse.dev/v1", kind, metadata: { name, namespace }, spec: written }),
      );
      return file;
    },
  };
  await tenant.policy(spec);
  if ("messages" in spec) await tenant.conversation("c", members);
  return tenant;
}

export type Tenant = Awaited<ReturnType<typeof newTenant>>;
