import { type Sql, sqlState } from "../../../../db/database.ts";
import { DAY } from "../../../../rules/duration.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { areKin, type Relation } from "../../catalog/relations.sql.ts";
import { triggersOn } from "../../catalog/triggers.sql.ts";
import { instantOf } from "./checks.sql.ts";
import type { Cleanup } from "./cleanup.ts";
import { asJob, type SessionFacts } from "./session.sql.ts";
import type { MetKey } from "./surroundings.ts";
import { fixedDateNotes, isUtc } from "./times.ts";

interface Found {
  table: Relation;
  reads: Relation[];
  spec: TableSpec;
  session: SessionFacts;
  keys: MetKey[];
}

/** Where the policy could come to differ from the job, though a count today would not show it. */
export async function notesOn(
  tx: Sql,
  { tests, settings }: Cleanup,
  { table, reads, spec, session, keys }: Found,
): Promise<string[]> {
  const instantIn = (text: string): Promise<number> =>
    asJob(tx, settings, () => instantOf(tx, text)).catch((error) =>
      sqlState(error)?.startsWith("22") ? Number.NaN : Promise.reject(error),
    );
  const written = new Set([table, ...keys.filter(({ effect }) => effect === "delete").map(({ from }) => from)]);
  const triggers = (
    await Array.fromAsync(written, (each) => triggersOn(tx, each, spec.clear ? "update" : "delete"))
  ).flat();
  const changed = spec.clear ? [] : [table, ...keys.filter(({ effect }) => effect !== "block").map(({ from }) => from)];
  const reread = reads.find(({ oid }) => changed.some((each) => areKin(each, oid)));
  const notes = [
    triggers.length > 0 &&
      `The job and the policy both fire ${triggers.map(({ name }) => name).join(", ")}. What a trigger does was not compared.`,
    reread &&
      `Its SQL reads ${reread.sql}, which it also changes. Lapse judges each batch by what earlier ones have left, so if one row's delete bears on another's test, the result can differ from one DELETE's.`,
    spec.maxAge >= DAY &&
      !isUtc(session.TimeZone) &&
      `maxAge is exact time, and the job counts days in ${session.TimeZone}. Across a change of the clocks, a row can go earlier or later by that change.`,
  ];
  return [...notes.filter((note) => typeof note === "string"), ...(await fixedDateNotes(tests, instantIn))];
}
