import { createHash, createHmac } from "node:crypto";
import type { Evidence } from "./history.ts";

/** How many receipts each id has, by the format that the manual gives, and how many belong to none of them. */
export function countReceipts(
  { receipts, hashKey, namespace }: Pick<Evidence, "receipts" | "hashKey" | "namespace">,
  ids: string[],
) {
  const prefix = createHmac("sha256", Buffer.from(hashKey, "base64"))
    .update(JSON.stringify(["receipt", namespace]))
    .digest("base64")
    .slice(0, 24);
  const hashOf = (id: string) =>
    createHash("sha256")
      .update(prefix + id)
      .digest("hex")
      .slice(0, 24);
  const byHash = Map.groupBy(
    receipts.flatMap((packed) => packed.match(/.{32}/g) ?? []),
    (receipt) => receipt.slice(0, 24),
  );
  return {
    hashOf,
    of: (id: string) => byHash.get(hashOf(id))?.length ?? 0,
    strays: new Set(byHash.keys()).difference(new Set(ids.map(hashOf))).size,
  };
}
