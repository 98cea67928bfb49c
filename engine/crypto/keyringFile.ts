import { existsSync, readFileSync } from "node:fs";
import { type Keyring, parseKeyring } from "./keyring.ts";

const FRESH_MILLISECONDS = 1000;

/** Follows a keyring file, so that a destroyed epoch also leaves memory. Throws while there is none. */
export function followKeyringFile(path: string): () => Keyring {
  let last: { text: string; keyring: Keyring; readAt: number } | undefined;
  return () => {
    if (last && performance.now() - last.readAt < FRESH_MILLISECONDS) return last.keyring;
    if (!existsSync(path)) {
      last = undefined;
      throw new Error(
        `There is no keyring at ${path}. Run this from the folder in which \`lapse run\` or \`lapse dev\` made it. In a cluster, the operator makes it.`,
      );
    }
    const text = readFileSync(path, "utf8");
    last = { text, keyring: text === last?.text ? last.keyring : parseKeyring(text), readAt: performance.now() };
    return last.keyring;
  };
}
