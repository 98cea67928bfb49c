import { canonicalJson } from "../../crypto/hashes.ts";
import { subjectsNamedBy } from "../../rules/coverage.ts";
import { DAY } from "../../rules/duration.ts";
import { countChange, type Impact, NO_IMPACT } from "../../rules/guard.ts";
import { SUBJECT_KINDS } from "../../rules/hold.ts";
import { currentVersion, type Policy } from "../../rules/rules.ts";
import type { TableSpec } from "../../rules/tablePolicy.ts";
import { verdict } from "../../rules/verdict.ts";
import { PATIENT_LIMITS } from "../../store/database.ts";
import { areKin, describeRelation, resolveTables } from "../../store/table/catalog.ts";
import { countRows } from "../../store/table/counts.ts";
import { positionAt } from "../../store/table/expressions.ts";
import { type Layout, tablesIn } from "../../store/table/layout.ts";
import { proposedRows } from "../../store/table/scans.ts";
import type { Objection, Proposal } from "../source.ts";
import { findColumn, subjectsOf } from "./columns.ts";
import { inspect } from "./inspect.ts";
import { toRow } from "./prepared.ts";
import { SubjectMatcher } from "./subjects.ts";
import { asUnfit, Unfit } from "./unfit.ts";

function specOf(policy: Policy): TableSpec | undefined {
  return currentVersion(policy)?.spec.table;
}

function agreeOn(before: TableSpec, after: TableSpec, fields: readonly (keyof TableSpec)[]): boolean {
  return fields.every((field) => canonicalJson(before[field]) === canonicalJson(after[field]));
}

export async function admitTable(proposal: Proposal): Promise<Objection | undefined> {
  const inspection = await inspect(
    proposal.store.database,
    proposal.proposed.name,
    specOf(proposal.proposed) as TableSpec,
    proposal.rules,
  ).catch(asUnfit);
  if (inspection instanceof Unfit) return { reason: inspection.reason, message: inspection.message };
  const { layout, missingIndexes } = inspection;
  if (missingIndexes.length > 0) {
    return {
      reason: "MissingIndex",
      message: `Deleting would scan a large table. Run these, one at a time: ${missingIndexes.join(" ")}`,
    };
  }
  return (await droppedHoldColumn(proposal, layout)) ?? droppedHoldTable(proposal, layout);
}

/** A hold keeps the old version's tables from the namespace's other policies, which it could not once they are forgotten. */
async function droppedHoldTable(
  { store, rules, current, proposed }: Proposal,
  layout: Layout,
): Promise<Objection | undefined> {
  const before = specOf(current);
  if (!before || agreeOn(before, specOf(proposed) as TableSpec, ["name", "cascade"])) return undefined;
  const hold = rules.holds.holds.find(({ scope }) =>
    SUBJECT_KINDS.some((kind) => scope[kind].length > 0 && before.subjects[kind].length > 0),
  );
  if (!hold) return undefined;
  // A version that no longer fits its tables has to be mended, whatever that takes.
  const earlier = await inspect(store.database, current.name, before, rules).catch(asUnfit);
  const dropped =
    earlier instanceof Unfit
      ? undefined
      : tablesIn(earlier.layout).find(({ oid }) => !tablesIn(layout).some((table) => areKin(table, oid)));
  return (
    dropped && {
      reason: "HoldReliesOnTable",
      message: `The hold ${hold.name} reaches ${dropped.sql} through this policy. Keep it until the hold is released.`,
    }
  );
}

/** Deleting the policy first does not help: a retired policy's last version counts too. */
async function droppedHoldColumn(
  { store, rules, current, proposed }: Proposal,
  layout: Layout,
): Promise<Objection | undefined> {
  const before = specOf(current);
  const [oid] = before ? await resolveTables(store.database, [before.name]) : [];
  if (!before || oid === undefined || !areKin(layout.table, oid)) return undefined;
  const table = await describeRelation(store.database, oid);
  const subjects = subjectsOf(layout.table, specOf(proposed) as TableSpec);
  for (const kind of SUBJECT_KINDS) {
    const hold = rules.holds.holds.find(({ scope }) => scope[kind].length > 0);
    const kept = subjects.filter((subject) => subject.kind === kind).map(({ column }) => column.name);
    // A column that was renamed or dropped may be replaced, one for one.
    const dropped = before.subjects[kind].find((name) => {
      const column = findColumn(table, name);
      return column ? !kept.includes(column.name) : kept.length < before.subjects[kind].length;
    });
    if (hold && dropped)
      return {
        reason: "HoldReliesOnColumn",
        message: `The hold ${hold.name} relies on ${dropped} in subjects.${kind}. Keep it until the hold is released.`,
      };
  }
  return undefined;
}

/** Dependents count as records too: they are destroyed as surely as their parent. */
export async function tableImpact({ store, rules, now, current, proposed }: Proposal): Promise<Impact> {
  const { database } = store;
  const [before, after] = [current.retired ? undefined : specOf(current), specOf(proposed) as TableSpec];
  const counts = { ...NO_IMPACT };
  if (before && agreeOn(before, after, ["name", "clock", "where", "cascade"]) && after.maxAge >= before.maxAge)
    return counts;

  const { layout } = await inspect(database, proposed.name, after, rules);
  const earlier =
    before && agreeOn(before, after, ["cascade"])
      ? await inspect(database, current.name, before, rules).catch(asUnfit)
      : undefined;
  const comparable =
    earlier && !(earlier instanceof Unfit) && earlier.layout.table.oid === layout.table.oid
      ? earlier.layout
      : undefined;
  const matcher = await SubjectMatcher.of(database, layout.subjects, subjectsNamedBy(rules.holds.holds));
  for (const table of tablesIn(layout))
    counts.total += await database.transaction((tx) => countRows(tx, table), PATIENT_LIMITS);
  // No zone is a whole day from UTC.
  for await (const page of proposedRows(
    database,
    layout,
    comparable,
    positionAt(layout, now + DAY - after.maxAge + 1, DAY),
  )) {
    for (const raw of page) {
      const row = toRow(raw, matcher, { layout });
      countChange(
        counts,
        verdict({ ...row, clockAt: raw.currentClock }, current, rules),
        verdict(row, proposed, rules),
        now,
        1 + raw.dependents,
      );
    }
  }
  return counts;
}
