import { fieldsOf, partsOf, SqlProblem } from "../../sql/tree.ts";
import { type Cleanup, onlyIn } from "./cleanup.ts";
import { type Draft, type Drafter, validated } from "./draft.ts";
import { constantOf } from "./parts.ts";
import { fixedDateNotes } from "./times.ts";

const WAY_OUT = "Pass --database-url.";

/** A draft with no database to ask. What could make it take other rows than the job is refused, or named in a note. */
export async function draftOffline(drafter: Drafter, cleanup: Cleanup): Promise<{ draft: Draft; notes: string[] }> {
  const { settings, write, batch, tests } = cleanup;
  const setting = settings.find(({ name }) => name !== "search_path");
  if (setting) throw new SqlProblem(`Only the database knows what its setting of ${setting.name} changes. ${WAY_OUT}`);
  const only = onlyIn(cleanup);
  if (only) throw new SqlProblem(`Only the database knows whether ONLY leaves rows out. ${WAY_OUT}`, only);
  const draft = await drafter.draft(cleanup);
  for (const { name, val } of write.assignments ?? []) {
    const { arg, typeName } = fieldsOf(val, "TypeCast") ?? {};
    const isPlain = /^(text|jsonb?)$/.test(partsOf(typeName?.names).join()) && typeof constantOf(arg) === "string";
    if (arg && constantOf(arg) !== null && !isPlain)
      throw new SqlProblem(`Only the database knows what this cast stores in ${name}. ${WAY_OUT}`, val);
  }
  await validated(draft);

  const instantOf = async (text: string): Promise<number> => Date.parse(text.match(/^\d{4}-\d\d-\d\d/)?.[0] ?? "");
  const key = batch?.key.join(", ");
  const notes = [
    "Name the columns that holds match under subjects.",
    "Pass --database-url to have its table, clock, foreign keys and grants checked, and its rows compared with the statement's.",
    ...(key
      ? [
          `Its LIMIT is taken for batching, which is right only if ${key} is unique and never NULL. That was not checked.`,
        ]
      : []),
    ...(await fixedDateNotes(tests, instantOf)),
  ];
  return { draft, notes };
}
