import { currentVersion, isSamePolicy, type PolicyName, policiesOf, type Rules } from "../../../rules/rules.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { areKin, type Column, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, requireColumn, Unusable } from "../catalog/requirements.ts";
import { clearingOf } from "./clearing.ts";
import { type Cleared, type FileColumn, specOf } from "./plan.ts";
import { type Inspecting, whereOf } from "./selection.ts";

export interface FilePolicy extends PolicyName {
  spec: TableSpec;
  purge: string[];
}

/**
 * The files that go with rows of these tables, whichever policy names them. One that only clears takes the files of the
 * columns that it clears. `lost` is set if another policy has files there, and no longer fits its table.
 */
export async function fileColumnsOf(
  inspecting: Inspecting,
  rules: Rules,
  own: FilePolicy,
  tables: readonly Relation[],
  clear: readonly Cleared[],
): Promise<{ files: FileColumn[]; lost: Unusable | undefined }> {
  const all = await policiesWithTables(inspecting, rules, own);
  const files: FileColumn[] = [];
  let lost: Unusable | undefined;
  for (const { filing, oid } of all.filter(({ filing }) => filing.spec.purgeId !== undefined)) {
    for (const through of tables.filter((table) => areKin(table, oid))) {
      const rivals = all.filter((other) => other.filing !== filing && areKin(through, other.oid));
      const table = oid === through.oid ? through : await describeRelation(inspecting.tx, oid);
      const found = await fileColumn(inspecting, filing, table, through, rivals).catch(asUnusable);
      if (!(found instanceof Unusable)) {
        const isCleared = clear.some(({ column }) => column.name === found.column.name);
        if (filing === own || clear.length === 0 || isCleared) files.push(found);
      } else if (filing === own) throw found;
      else
        lost ??= new Unusable(
          "PurgeReliesOnPolicy",
          `Policy ${filing.name} says which files go with rows of ${through.sql}, so nothing is deleted until the policies on that table are mended. ${found.message}`,
        );
    }
  }
  return { files: files.sort((first, second) => first.table.oid - second.table.oid), lost };
}

/** A policy whose table has been renamed is known by its claim. */
async function policiesWithTables(
  { tx, claims }: Inspecting,
  rules: Rules,
  own: FilePolicy,
): Promise<{ filing: FilePolicy; oid: number }[]> {
  const policies = policiesOf(rules, "table");
  if ([own.spec, ...policies.map(specOf)].every((spec) => spec?.purgeId === undefined)) return [];
  const claimsOf = Map.groupBy(claims, ({ policyId }) => policyId);
  const others = policies.flatMap((policy) => {
    const { table: spec, purge = [] } = currentVersion(policy)?.spec ?? {};
    const claimed = claimsOf.get(policy.id)?.find(({ subjects }) => subjects)?.relation;
    if (!spec || policy.deleted || isSamePolicy(policy, own)) return [];
    return { filing: { name: policy.name, spec, purge }, claimed };
  });
  const all = [{ filing: own, claimed: undefined }, ...others];
  const names = all.map(({ filing }) => filing.spec.name);
  const oids = await resolveTables(tx, names);
  return all.map(({ filing, claimed }, index) => ({ filing, oid: oids[index] ?? claimed ?? 0 }));
}

async function fileColumn(
  { tx, role, requireReadable }: Inspecting,
  { name, spec, purge }: FilePolicy,
  table: Relation,
  through: Relation,
  rivals: readonly { filing: FilePolicy }[],
): Promise<FileColumn> {
  if (table !== through) await requireReadable(table);
  const where = await whereOf(tx, through, spec, role);
  const column = purgeIdOf(through, spec.purgeId ?? "");
  const { clear } = await clearingOf(tx, table, spec);
  const rivalSpecs = where.length > 0 ? rivals.map(({ filing }) => filing.spec) : [];
  const theirs = await Array.fromAsync(rivalSpecs, (rival) => whereOf(tx, through, rival, role));
  return { policy: name, table, through, where, targets: purge, column, clear, rivals: theirs };
}

function purgeIdOf(table: Relation, name: string): Column {
  const column = requireColumn(table, name, "purgeId");
  if (!column.isArray && /^(text|varchar|citext|uuid|int[248])$/.test(column.type)) return column;
  throw new Unusable(
    "UnusableColumn",
    `purgeId needs text, a uuid or an integer, and ${column.sql} is ${column.declaredSql}.`,
  );
}
