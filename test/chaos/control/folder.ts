import { mkdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { query } from "../../support/postgres.ts";
import type { Control, Declared } from "./control.ts";

const IS_STORED = {
  RetentionPolicy: `SELECT FROM lapse.policies p
    WHERE namespace = $1 AND name = $2 AND retired_at IS NULL AND suspended = coalesce(($3::jsonb->'suspend')::boolean, false)
      AND (SELECT spec FROM lapse.policy_versions WHERE policy_id = p.id ORDER BY version DESC LIMIT 1) @> ($3::jsonb - 'suspend')`,
  LegalHold: `SELECT FROM lapse.holds WHERE namespace = $1 AND name = $2 AND effective_at IS NOT NULL
    AND scope->'accounts' @> ($3::jsonb->'subjects'->'accounts') AND released_at IS NULL`,
  RetentionMinimum: `SELECT FROM lapse.minimums WHERE namespace = $1 AND name = $2 AND effective_at IS NOT NULL
    AND released_at IS NULL AND $3::jsonb IS NOT NULL`,
  ErasureRequest: `SELECT FROM lapse.erasures WHERE namespace = $1 AND name = $2 AND effective_at IS NOT NULL
    AND reference = $3::jsonb->>'reference'`,
};

/** Manifests in a folder, for `lapse run`. It keeps no status, so what is in force is read from the store. */
export function folderControl(folder: string, storeUrl: () => string): Control {
  const manifests = join(folder, "manifests");
  mkdirSync(manifests);
  const fileOf = ({ metadata }: Declared) => join(manifests, `${metadata.namespace}.${metadata.name}.yaml`);
  return {
    role: "run",
    args: ["-f", manifests],
    env: {},
    async apply(resource) {
      writeFileSync(join(folder, "draft"), JSON.stringify(resource));
      renameSync(join(folder, "draft"), fileOf(resource));
    },
    remove: async (resource) => rmSync(fileOf(resource), { force: true }),
    async effectiveAt({ kind, metadata, spec }) {
      const found = await query(storeUrl(), IS_STORED[kind], [metadata.namespace, metadata.name, JSON.stringify(spec)]);
      // A failover can forget a hold, and one that is released by then is not written again.
      const isInForce = found.length > 0;
      if (isInForce === "release" in spec) throw new Error("The store is not as declared.");
      return Date.now();
    },
    mountKeyring: async (file) => statSync(file),
  };
}
