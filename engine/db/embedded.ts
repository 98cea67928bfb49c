import { PGlite, type Transaction } from "@electric-sql/pglite";
import { fromPglite } from "pg-boss";
import type { Database, Sql } from "./database.ts";
import { pinning } from "./session.sql.ts";

function asSql(connection: PGlite | Transaction): Sql {
  return {
    async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
      const result = values ? await connection.query<Row>(text, values) : (await connection.exec(text)).at(-1);
      return (result?.rows ?? []) as Row[];
    },
  };
}

/** Postgres in this process and in memory. It has one session, so nothing may use the database inside its transaction. */
export async function openEmbedded(): Promise<Database> {
  const pglite = await PGlite.create();
  await pglite.exec(`SELECT ${pinning("session")}`);
  return {
    ...asSql(pglite),
    transaction: (work) => pglite.transaction((tx) => work(asSql(tx))),
    maintain: async (text) => void (await pglite.exec(text)),
    jobOptions: { db: fromPglite(pglite), backend: "pglite" },
    close: () => pglite.close(),
  };
}
