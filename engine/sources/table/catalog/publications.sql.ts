import { type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import type { Relation } from "./relations.sql.ts";
import { Unusable } from "./unusable.ts";

const BAD_PUBLICATION = "42P10";

/** Throws if a publication would have Postgres refuse this write to the table. */
export async function requireReplicable(tx: Sql, table: Relation, write: "update" | "delete"): Promise<void> {
  const leaves = table.leaves.filter(({ published }) => published.includes(write));
  if (leaves.length === 0) return;
  const fixes = leaves.flatMap(({ sql, lacksIdentity }) =>
    lacksIdentity ? `ALTER TABLE ${sql} REPLICA IDENTITY FULL;` : [],
  );
  if (fixes.length > 0)
    throw new Unusable(
      "NoReplicaIdentity",
      `${table.sql} is published for ${write}s and has no replica identity. Add a primary key, or run: ${fixes.join(" ")}`,
    );
  // Postgres checks a publication's row filter and column list when it sets a write up, even one that it only explains.
  const column = table.columns.find(({ canUpdate }) => canUpdate)?.sql;
  const statement = write === "delete" ? `DELETE FROM ${table.sql}` : `UPDATE ${table.sql} SET ${column} = DEFAULT`;
  await withSavepoint(tx, () => tx.query(`EXPLAIN ${statement}`), "undo").catch((error) => {
    if (sqlState(error) !== BAD_PUBLICATION) throw error;
    throw new Unusable(
      "NoReplicaIdentity",
      `Postgres refuses every ${write} of ${table.sql}. ${error.detail} Change that publication, or the table's REPLICA IDENTITY.`,
    );
  });
}
