import { canonicalJson } from "../../../crypto/hashes.ts";
import type { Sql } from "../../../db/database.ts";
import type { Engine } from "../../../expiry/engine.ts";
import type { Admission, Objection, Proposal } from "../../../expiry/reporting.ts";
import { SUBJECT_KINDS } from "../../../rules/hold.ts";
import { type Minimum, overruledBy } from "../../../rules/minimum.ts";
import { currentVersion, partsOf } from "../../../rules/rules.ts";
import { copyPeriod, type TableSpec } from "../../../rules/tablePolicy.ts";
import { isOpenTo } from "../../../runtime/settings.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { readingCatalogOnce } from "../catalog/reading.ts";
import { areKin, describeRelation, type Relation, resolveTables, triggersOn } from "../catalog/relations.sql.ts";
import { asUnusable, findColumn, Unusable } from "../catalog/requirements.ts";
import { archiveWarnings, unerasableArchive } from "./admitArchives.ts";
import { lockClaims, readClaims } from "./claims.ts";
import { inspect } from "./inspect.ts";
import { proposalsBySchema, proposesTemplate, type TableProposal } from "./parts.ts";
import { specOf, type TablePlan, tablesEmptiedBy } from "./plan.ts";
import { sharedReading } from "./sharedReading.ts";

export function agreeOn(before: TableSpec, after: TableSpec, fields: readonly (keyof TableSpec)[]): boolean {
  return fields.every((field) => canonicalJson(before[field]) === canonicalJson(after[field]));
}

export async function admitTable(engine: Engine, proposal: Proposal): Promise<Admission> {
  const { table, purge = [] } = currentVersion(proposal.proposed)?.spec ?? {};
  const objection = (table && notInstalled(engine, proposal.rules.namespace, table)) ?? sharedTarget(engine, purge);
  if (objection) return { objection };
  if (proposal.tx) await lockClaims(proposal.tx);
  return proposesTemplate(proposal) ? admitTemplate(proposal) : admitOne(proposal);
}

function notInstalled({ settings, keys }: Engine, namespace: string, spec: TableSpec): Objection | undefined {
  const { target } = spec.archive ?? {};
  const open = Object.entries(settings.archiveTargets).flatMap(([name, each]) =>
    isOpenTo(each, namespace) ? name : [],
  );
  if (target !== undefined && !open.includes(target)) {
    const message = `No archive target named ${target} is open to namespace ${namespace}. Open to it: ${open.join(", ") || "none"}.`;
    return { reason: "UnknownArchiveTarget", message };
  }
  const message = `${target ? "archive.target" : "undoFor"} needs somewhere to keep its keys. Set keys.url or keys.colocate in the installation.`;
  return copyPeriod(spec) && !keys ? { reason: "NotInstalled", message } : undefined;
}

export function admitOne(proposal: TableProposal): Promise<Admission> {
  return proposal.tx ? admit(proposal.tx, proposal) : proposal.store.database.transaction((tx) => admit(tx, proposal));
}

function isInForce({ tx, current, proposed }: Proposal): boolean {
  return !tx && !current.deleted && canonicalJson(specOf(current)) === canonicalJson(specOf(proposed));
}

/** A schema that does not fit stops no other. A spec that fits none is more likely a mistake, and one that a hold forbids in any is refused. */
async function admitTemplate(proposal: Proposal): Promise<Admission> {
  const { rules, current, tx } = proposal;
  const covered = [...partsOf(rules, current.id)].flatMap(([schema, { deleted }]) => (deleted ? [] : schema));
  const isNew = !isInForce(proposal);
  // One schema shows a template's warnings. Behind the fence only a new hold could change the answer.
  const schemas = !isNew ? covered.slice(0, 1) : tx ? (rules.holds.holds.length > 0 ? covered : []) : proposal.schemas;
  const admissions = await Array.fromAsync(
    await proposalsBySchema({ ...proposal, schemas }),
    async ([schema, part]) => ({
      schema,
      ...(await admitOne(part)),
    }),
  );
  const { fitting = [], unfit = [] } = Object.groupBy(admissions, ({ objection }) => (objection ? "unfit" : "fitting"));
  const forbidden = unfit.find(({ objection }) => objection?.reason.startsWith("HoldRelies"));
  const { objection } = forbidden ?? (!tx && fitting.length === 0 ? unfit[0] : undefined) ?? {};
  const isEmpty = (isNew ? admissions : covered).length === 0;
  const warnings = isEmpty
    ? [`It covers no schema so far. It looks for those like ${specOf(proposal.proposed)?.schemas?.like}.`]
    : fitting[0]?.warnings;
  return isNew ? { objection, warnings, schemas: fitting.map(({ schema }) => schema) } : { warnings };
}

async function admit(tx: Sql, proposal: TableProposal): Promise<Admission> {
  const { proposed, rules } = proposal;
  const spec = specOf(proposed) as TableSpec;
  const refuse = ({ reason, message }: Unusable): Admission => ({ objection: { reason, message } });
  // A spec that is in force already is only being looked at again, as all the others are.
  const answers = proposal.answers ?? (isInForce(proposal) ? (await sharedReading(tx, rules)).answers : undefined);
  const inspection = await inspect(tx, proposed, spec, rules, answers).catch(asUnusable);
  if (inspection instanceof Unusable) return refuse(inspection);
  const { plan, unfit } = inspection;
  const refusal = unfit ?? (await unerasableArchive(tx, proposal, plan));
  if (refusal) return refuse(refusal);
  const objection =
    (await droppedHoldColumn(readingCatalogOnce(tx, answers), proposal, plan)) ??
    (await droppedHoldTable(tx, { ...proposal, answers }, plan));
  const overrules = ({ name, minAge }: Minimum): boolean =>
    plan.minimums.some(
      (each) =>
        each.name === name && (minAge > spec.maxAge || each.table !== plan.table || each.clock.sql !== plan.clock.sql),
    );
  const overruled = rules.minimums.filter(overrules).map(overruledBy);
  return { objection, warnings: [...overruled, ...(await warningsFor(tx, plan, proposed.name, spec))] };
}

/** Refuses to drop a table from a policy while a hold reaches it that way, or others could delete its held rows. */
async function droppedHoldTable(tx: Sql, proposal: TableProposal, plan: TablePlan): Promise<Objection | undefined> {
  const { rules, current, proposed } = proposal;
  const before = specOf(current);
  if (!before || agreeOn(before, specOf(proposed) as TableSpec, ["name", "cascade", "children"])) return undefined;
  const isRelied = rules.holds.holds.some(({ scope }) =>
    SUBJECT_KINDS.some((kind) => scope[kind].length > 0 && before.subjects[kind].length > 0),
  );
  if (!isRelied) return undefined;
  // If the old version no longer fits its tables, any change that mends it is allowed.
  const earlier = await inspect(tx, current, before, rules, proposal.answers).catch(asUnusable);
  if (earlier instanceof Unusable) return undefined;
  const kept = tablesEmptiedBy(plan);
  const dropped = tablesEmptiedBy(earlier.plan).find(({ oid }) => !kept.some((table) => areKin(table, oid)));
  if (!dropped) return undefined;
  const message = `A hold reaches ${dropped.sql} through this policy. Keep it until the hold is released.`;
  return { reason: "HoldReliesOnTable", message };
}

/** Refuses to drop a subject column that a hold relies on, even after a policy's deletion or a table's rename. */
async function droppedHoldColumn(tx: Sql, proposal: Proposal, plan: TablePlan): Promise<Objection | undefined> {
  const { rules, current, proposed } = proposal;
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

/** Matches a key template that starts with the namespace and then a character that no namespace's name can have. */
const OWN_PREFIX = /^[^{]*\{namespace\}[^a-z0-9{-]/;

/**
 * Refuses a shared purge target whose keys have no such prefix: a tenant controls its rows, so it could name another's
 * files.
 */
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

/** What a policy does, or leaves behind, that its author may not expect. None of it stops the policy. */
async function warningsFor(sql: Sql, plan: TablePlan, name: string, spec: TableSpec): Promise<string[]> {
  const warnings = plan.files
    .filter(({ policy }) => policy !== name)
    .map(
      ({ policy, through, column, targets }) =>
        `The files in ${through.sql}.${column.sql} go too, from ${targets.join(", ")}: policy ${policy} names them in purgeId.`,
    );
  if (spec.clear) return [...warnings, ...(await triggerWarnings(sql, plan.table, "update"))];
  const deleting = plan.keys.filter(({ effect }) => effect === "delete");
  const deletedFrom = new Set([plan.table, ...deleting.map(({ from }) => from)]);
  for (const table of deletedFrom) warnings.push(...(await triggerWarnings(sql, table, "delete")));
  for (const { table } of plan.cascade.filter(({ keepsRows }) => !keepsRows)) {
    const direct = deleting.filter(({ from, to }) => from === table && to === plan.table);
    const columns = [...new Set(direct.map((key) => key.columns.join(", ")))];
    if (columns.length > 1)
      warnings.push(
        `A row of ${table.sql} goes with any row that it refers to by ${columns.join(" or by ")}, even if the other stays. Where a key does not say whose the row is, make it ON DELETE SET NULL.`,
      );
    const bound = new Set(deleting.flatMap(({ from, fromOids }) => (from === table ? fromOids : [])));
    const keyless = table.leaves.filter(({ oid }) => !bound.has(oid)).map((leaf) => leaf.sql);
    if (bound.size === 0)
      warnings.push(
        `No row of ${table.sql} is deleted with its parent: a key on the way to it is SET NULL or SET DEFAULT, which Lapse lets act. To delete those rows, make the key ON DELETE CASCADE.`,
      );
    else if (keyless.length > 0)
      warnings.push(
        `Rows of ${keyless.join(", ")} stay when their parent goes: unlike the rest of ${table.sql}, they have no foreign key to it. Add the key there.`,
      );
  }
  warnings.push(...(await archiveWarnings(sql, plan, spec)));
  if (spec.dropPartitions && (await foreignKeysTo(sql, plan.table)).length > 0)
    warnings.push(
      `A foreign key refers to ${plan.table.sql}, so its partitions are emptied row by row and not dropped.`,
    );
  return warnings;
}

async function triggerWarnings(sql: Sql, table: Relation, write: "update" | "delete"): Promise<string[]> {
  const names = (await triggersOn(sql, table, write))
    .filter(({ unlinking }) => unlinking === null)
    .map(({ name }) => name);
  if (names.length === 0) return [];
  const what = `${write === "update" ? "clearing in" : "delete from"} ${table.sql}`;
  return [`Each ${what} runs these triggers, and Lapse cannot see what they copy or change: ${names.join(", ")}.`];
}
