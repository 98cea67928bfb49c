import { PATIENT_LIMITS } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { MapAdmission, Objection } from "../../../expiry/reporting.ts";
import { isFromMap } from "../../../rules/mapPolicies.ts";
import { policiesOf, type Rules } from "../../../rules/rules.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Answers } from "../catalog/reading.ts";
import { areKin } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { lookPersonal } from "../people/uncovered.ts";
import { keyIndexesFor, textIndexesFor } from "../plan/indexes.ts";
import { inspect } from "../plan/inspect.ts";
import { type MappedTable, partsOfKey, specOf, type TablePlan } from "../plan/plan.ts";
import { subjectName } from "../plan/subjects.ts";
import { comparesDirectly } from "../sql/fragments.sql.ts";
import { holdSubjects } from "./holding.ts";
import { type MapPlan, readMap } from "./read.ts";

export function admitMap({ store, rules }: Snapshot, proposed: Rules): Promise<MapAdmission> {
  return store.database.transaction(async (tx) => {
    const map = (await readMap(tx, proposed)) as MapPlan;
    const refusals = map.broken.map(({ cause }) => cause);
    const warnings = map.tables.flatMap(indexWarnings);
    const answers: Answers = new Map();
    for (const policy of policiesOf(proposed, "table").filter((each) => isFromMap(each) && !each.deleted)) {
      const inspection = await inspect(tx, policy, specOf(policy) as TableSpec, proposed, answers).catch(asUnusable);
      const refusal = inspection instanceof Unusable ? inspection : inspection.unfit;
      if (refusal) refusals.push(refusal);
      else if (!(inspection instanceof Unusable)) warnings.push(...blockingWarnings(map, inspection.plan));
    }
    const [first] = refusals;
    if (first) {
      // One run of a script should mend every table.
      const alike = first.reason.startsWith("Missing")
        ? refusals.filter(({ reason }) => reason === first.reason)
        : [first];
      return {
        objection: { reason: first.reason, message: [...new Set(alike.map(({ message }) => message))].join(" ") },
      };
    }
    const uncovered = (await lookPersonal(tx, proposed, map))
      .filter(({ isView }) => !isView)
      .map(({ table, why }) => ({ table, why }));
    return { warnings, uncovered, narrowing: narrowingOf(await readMap(tx, rules), map) };
  }, PATIENT_LIMITS);
}

/** A table that no longer fits may be changed in any way that mends it. */
function narrowingOf(before: MapPlan | undefined, after: MapPlan): Objection | undefined {
  const waysOf = (mapped: MappedTable): string[] =>
    holdSubjects(mapped, true).flatMap((subject) => [
      subjectName(subject),
      ...(subject.isAccount ? [`account ${subjectName(subject)}`] : []),
    ]);
  for (const earlier of before?.tables ?? []) {
    const later = after.tables.find(({ table }) => table.family.includes(earlier.table.oid));
    const kept = new Set(later ? waysOf(later) : []);
    if (waysOf(earlier).every((way) => kept.has(way))) continue;
    const message = `A hold reaches rows of ${earlier.table.sql} in a way that this map drops. Keep its belongsTo, its people and their identifiers until the hold is released.`;
    return { reason: "HoldReliesOnMap", message };
  }
  return undefined;
}

function indexWarnings(mapped: MappedTable): string[] {
  const statements = indexesForLinks(mapped);
  return statements.length > 0 ? [`Each request reads the whole of a table. Run: ${statements.join(" ")}`] : [];
}

/** What a table needs so that a person's rows are found without reading all of it. */
export function indexesForLinks({ table, links, person }: MappedTable): string[] {
  const own = [...links, ...(person?.identifiers ?? [])].flatMap(({ column }) => {
    if (column.isArray || column.type.startsWith("json")) return [];
    if (column.isExact || comparesDirectly(column))
      return keyIndexesFor(
        table,
        partsOfKey(column).map(({ name }) => name),
      );
    return textIndexesFor(table, column);
  });
  const referring = links.flatMap(({ parent, isReversed }) =>
    parent && isReversed
      ? keyIndexesFor(
          parent.mapped.table,
          partsOfKey(parent.column).map(({ name }) => name),
        )
      : [],
  );
  return [...own, ...referring];
}

/** Rows that stay, and refer to one that is to be deleted, would keep a request open for good. */
function blockingWarnings(map: MapPlan, { table, keys }: TablePlan): string[] {
  return keys.flatMap(({ from, effect, columns, name }) => {
    const { erase, clear = [] } = map.tables.find((each) => areKin(each.table, from.oid)) ?? {};
    const stays =
      erase?.keep !== undefined || (clear.length > 0 && !clear.some(({ column }) => columns.includes(column.name)));
    if (effect !== "block" || !stays) return [];
    return `An erasure cannot delete a row of ${table.sql} while a row of ${from.sql}, which stays, refers to it through ${name}. Clear that column, or clear ${table.sql} too.`;
  });
}
