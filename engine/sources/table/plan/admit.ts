import { canonicalJson } from "../../../crypto/hashes.ts";
import type { Sql } from "../../../db/database.ts";
import type { Engine } from "../../../expiry/engine.ts";
import type { Admission, Objection, Proposal } from "../../../expiry/reporting.ts";
import { SUBJECT_KINDS } from "../../../rules/hold.ts";
import { type Minimum, overruledBy } from "../../../rules/minimum.ts";
import { currentVersion, type Policy } from "../../../rules/rules.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { findColumn } from "../catalog/columns.ts";
import { areKin, describeRelation, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/unusable.ts";
import { lockClaims, readClaims } from "./claims.sql.ts";
import { inspect } from "./inspect.ts";
import { type TablePlan, tablesEmptiedBy } from "./plan.ts";
import { warningsFor } from "./warnings.ts";

// Whoever can read a policy can read these messages, so they name no hold.

export function specOf(policy: Policy): TableSpec | undefined {
  return currentVersion(policy)?.spec.table;
}

export function agreeOn(before: TableSpec, after: TableSpec, fields: readonly (keyof TableSpec)[]): boolean {
  return fields.every((field) => canonicalJson(before[field]) === canonicalJson(after[field]));
}

export async function admitTable(engine: Engine, proposal: Proposal): Promise<Admission> {
  const { table, purge = [] } = currentVersion(proposal.proposed)?.spec ?? {};
  const message = "undoFor needs somewhere to keep its keys. Set keys.url or keys.colocate in the installation.";
  const objection = table?.undoFor && !engine.keys ? { reason: "NotInstalled", message } : sharedTarget(engine, purge);
  if (objection) return { objection };
  if (!proposal.tx) return proposal.store.database.transaction((tx) => admit(tx, proposal));
  await lockClaims(proposal.tx);
  return admit(proposal.tx, proposal);
}

async function admit(tx: Sql, proposal: Proposal): Promise<Admission> {
  const { proposed, rules } = proposal;
  const refuse = ({ reason, message }: Unusable): Admission => ({ objection: { reason, message } });
  const inspection = await inspect(tx, proposed.name, specOf(proposed) as TableSpec, rules).catch(asUnusable);
  if (inspection instanceof Unusable) return refuse(inspection);
  const { plan, unfit } = inspection;
  if (unfit) return refuse(unfit);
  const objection = (await droppedHoldColumn(tx, proposal, plan)) ?? (await droppedHoldTable(tx, proposal, plan));
  const spec = specOf(proposed) as TableSpec;
  const overrules = ({ name, minAge }: Minimum): boolean =>
    plan.minimums.some(
      (each) =>
        each.name === name && (minAge > spec.maxAge || each.table !== plan.table || each.clock.sql !== plan.clock.sql),
    );
  return {
    objection,
    warnings: [
      ...rules.minimums.filter(overrules).map(overruledBy),
      ...(await warningsFor(tx, plan, proposed.name, spec)),
    ],
  };
}

/** A hold keeps the old version's tables from the namespace's other policies, which it could not once they are forgotten. */
async function droppedHoldTable(
  tx: Sql,
  { rules, current, proposed }: Proposal,
  plan: TablePlan,
): Promise<Objection | undefined> {
  const before = specOf(current);
  if (!before || agreeOn(before, specOf(proposed) as TableSpec, ["name", "cascade", "children"])) return undefined;
  const isRelied = rules.holds.holds.some(({ scope }) =>
    SUBJECT_KINDS.some((kind) => scope[kind].length > 0 && before.subjects[kind].length > 0),
  );
  if (!isRelied) return undefined;
  // A version that no longer fits its tables has to be mended, whatever that takes.
  const earlier = await inspect(tx, current.name, before, rules).catch(asUnusable);
  const dropped =
    earlier instanceof Unusable
      ? undefined
      : tablesEmptiedBy(earlier.plan).find(({ oid }) => !tablesEmptiedBy(plan).some((table) => areKin(table, oid)));
  return (
    dropped && {
      reason: "HoldReliesOnTable",
      message: `A hold reaches ${dropped.sql} through this policy. Keep it until the hold is released.`,
    }
  );
}

/** Neither deleting the policy nor renaming its table first helps: a deleted version counts, and so does a claim. */
async function droppedHoldColumn(
  tx: Sql,
  { rules, current, proposed }: Proposal,
  plan: TablePlan,
): Promise<Objection | undefined> {
  const before = specOf(current);
  if (!before || rules.holds.holds.length === 0) return undefined;
  const [named] = await resolveTables(tx, [before.name]);
  const claimed = (await readClaims(tx)).filter(({ policyId }) => policyId === current.id);
  const earlier = [{ relation: named, subjects: before.subjects }, ...claimed].find(
    ({ relation, subjects }) => subjects && areKin(plan.table, relation),
  );
  if (earlier?.relation === undefined || !earlier.subjects) return undefined;
  const table = await describeRelation(tx, earlier.relation);
  const written = (specOf(proposed) as TableSpec).subjects;
  for (const kind of SUBJECT_KINDS) {
    const names = earlier.subjects[kind];
    const kept = written[kind].map((name) => findColumn(plan.table, name)?.name ?? name);
    // A column that was renamed or dropped may be replaced, one for one.
    const dropped = names.find((name) => {
      const column = findColumn(table, name);
      return column || name.includes(".") ? !kept.includes(column?.name ?? name) : kept.length < names.length;
    });
    if (dropped && rules.holds.holds.some(({ scope }) => scope[kind].length > 0))
      return {
        reason: "HoldReliesOnColumn",
        message: `A hold relies on ${dropped} in subjects.${kind}. Keep it until the hold is released.`,
      };
  }
  return undefined;
}

/** A namespace's name ends at a character that none has, and comes before anything that the namespace chooses. */
const OWN_PREFIX = /^[^{]*\{namespace\}[^a-z0-9{-]/;

/** A tenant writes its own table's values, so it could name any key that the target's templates can make. */
function sharedTarget({ settings }: Engine, names: readonly string[]): Objection | undefined {
  const shared = names.find((name) => {
    const { s3, redis, namespaces } = settings.purgeTargets[name] ?? {};
    return namespaces?.length !== 1 && (s3 ?? redis)?.keys.some((template) => !OWN_PREFIX.test(template));
  });
  if (shared === undefined) return undefined;
  return {
    reason: "SharedPurgeTarget",
    message: `The purge target ${shared} is open to other namespaces, whose keys a row could name. Begin each of its keys with "{namespace}/", or open it to one namespace.`,
  };
}
