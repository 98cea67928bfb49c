// What an archive table has from its source: the columns that say whose a row is, and the keys that it no longer has.

import type { Sql } from "../../../db/database.ts";
import { type ArchiveTable, archivesIn } from "../../../rules/archivePolicies.ts";
import { SUBJECT_KINDS, type SubjectKind } from "../../../rules/hold.ts";
import type { Rules } from "../../../rules/rules.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { KeyConstraint } from "../catalog/foreignKeys.sql.ts";
import { remember } from "../catalog/reading.ts";
import { areKin, type Column, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, findColumn, requireColumn, Unusable } from "../catalog/requirements.ts";
import { comparisonOf } from "../map/links.ts";
import { type ForeignKey, partsOfKey, type SubjectColumn } from "./plan.ts";
import { asKey } from "./references.ts";
import type { Inspecting } from "./selection.ts";
import { subjectOf } from "./subjects.ts";

/** An archive table and its source, in brief. */
export interface Lineage extends Pick<ArchiveTable, "spec"> {
  oid: number;
  of: string;
  /** Undefined if the source is no longer there under its name. */
  sourceOid: number | undefined;
  /** The tables that the source's keys refer to. */
  referred: (number | undefined)[];
}

export interface Archive extends Lineage {
  table: Relation;
  source: Relation | undefined;
  /** Those of the policy that it follows. */
  subjects: SubjectColumn[];
}

/** A source's foreign key, from its archive. It refers to the same table, or to an archive of that. */
interface InheritedKey {
  constraint: KeyConstraint;
  key: ForeignKey;
  /** It was SET NULL or SET DEFAULT, so its rows do not go with their parent. */
  isLoose: boolean;
}

export class Inheritance {
  /** All the namespace's archive tables. */
  readonly lineages: readonly Lineage[];
  /** Those that are among a policy's tables, or that keys join to one which is. */
  readonly archives: Archive[] = [];
  /** Set if a key or a subject of theirs is no longer there. */
  lost: Unusable | undefined;
  readonly #inspecting: Inspecting;
  readonly #keys: InheritedKey[] = [];

  private constructor(inspecting: Inspecting, lineages: readonly Lineage[]) {
    this.#inspecting = inspecting;
    this.lineages = lineages;
  }

  static async around(inspecting: Inspecting, rules: Rules, tables: readonly Relation[]): Promise<Inheritance> {
    const { tx } = inspecting;
    const stored = archivesIn(rules);
    const lineages = stored.length > 0 ? await remember(tx, stored, () => readLineages(inspecting, stored)) : [];
    const inheritance = new Inheritance(inspecting, lineages);
    const refers = (from: Lineage, to: Lineage): boolean =>
      from.spec.archived.keys.some((key, at) => isSourceOf(to, key.to, from.referred[at]));
    const near = new Set(lineages.filter(({ oid }) => tables.some((table) => areKin(table, oid))));
    for (const one of near) for (const other of lineages) if (refers(one, other) || refers(other, one)) near.add(other);
    for (const lineage of near) {
      const [table, source] = [await describeRelation(tx, lineage.oid), await describeIfAny(tx, lineage.sourceOid)];
      inheritance.archives.push({ ...lineage, table, source, subjects: [] });
    }
    for (const archive of inheritance.archives) await inheritance.#addKeys(archive);
    for (const archive of inheritance.archives) {
      const subjects = await inheritance.subjectsIn(archive.table, archive.spec.subjects).catch(asUnusable);
      if (subjects instanceof Unusable) inheritance.lost ??= subjects;
      else archive.subjects = subjects;
    }
    return inheritance;
  }

  /** Undefined for a table that is no archive. */
  of(table: Relation): Archive | undefined {
    return this.archives.find(({ oid }) => areKin(table, oid));
  }

  get keys(): ForeignKey[] {
    return this.#keys.map(({ key }) => key);
  }

  /** The keys by which rows of one archive go with those of another. */
  get constraints(): KeyConstraint[] {
    return this.#keys.flatMap(({ constraint, key, isLoose }) => (isLoose || !this.of(key.to) ? [] : constraint));
  }

  /** Subjects as a policy names them. In an archive, another table's column is also looked up in that table's archive. */
  async subjectsIn(table: Relation, subjects: TableSpec["subjects"]): Promise<SubjectColumn[]> {
    const named = SUBJECT_KINDS.flatMap((kind) => subjects[kind].map((name) => ({ kind, name })));
    const found = await Array.fromAsync(named, async ({ kind, name }) => {
      const inherited = await this.#subjectsThroughKeys(table, kind, name);
      return inherited.length > 0 ? inherited : subjectOf(this.#inspecting, table, kind, name);
    });
    return found.flat();
  }

  async #subjectsThroughKeys(table: Relation, kind: SubjectKind, written: string): Promise<SubjectColumn[]> {
    const archive = this.of(table);
    const [, tableName, name = ""] = (archive && !findColumn(table, written) && /^(.+)\.([^.]+)$/.exec(written)) || [];
    if (!archive || !tableName) return [];
    const [oid] = await resolveTables(this.#inspecting.tx, [tableName]);
    const field = `subjects.${kind}`;
    if (isSourceOf(archive, tableName, oid)) return [{ kind, column: requireColumn(table, name, field) }];
    const subjects: SubjectColumn[] = [];
    for (const { constraint, key } of this.#keys) {
      const refersToUs = key.from !== archive.table;
      const [ours, other] = refersToUs ? [key.to, key.from] : [key.from, key.to];
      const isNamed =
        areKin(other, oid) || this.archives.some((each) => each.table === other && isSourceOf(each, tableName, oid));
      if (ours !== archive.table || !isNamed) continue;
      await this.#inspecting.requireReadable(other);
      const columns = refersToUs ? constraint.referredColumns : constraint.referringColumns;
      const via = { table: other, comparisons: key.comparisons, refersToUs, columns, missingIndexes: [] };
      subjects.push({ kind, column: requireColumn(other, name, field), via });
    }
    return subjects;
  }

  async #addKeys({ table, source, spec, referred }: Archive): Promise<void> {
    for (const [at, { to: name, on, isLoose }] of spec.archived.keys.entries()) {
      const live = await describeIfAny(this.#inspecting.tx, referred[at]);
      const archived = this.archives.filter((each) => isSourceOf(each, name, referred[at])).map((each) => each.table);
      try {
        // While the source is there, its keys are read again within moments.
        if (!live && source) throw new Unusable("NoSuchTable", `${table.sql} refers to ${name}, which is not a table.`);
        for (const to of [...(live ? [live] : []), ...archived]) {
          const constraint = constraintBetween(table, to, on);
          this.#keys.push({ constraint, key: asKey(constraint, table, to, "delete"), isLoose });
        }
      } catch (error) {
        const cause = asUnusable(error);
        this.lost ??= cause;
      }
    }
  }
}

function isSourceOf({ of, sourceOid }: Lineage, name: string, oid: number | undefined): boolean {
  return oid === undefined ? of === name : sourceOid === oid;
}

function describeIfAny(tx: Sql, oid: number | undefined): Promise<Relation> | undefined {
  return oid === undefined ? undefined : describeRelation(tx, oid);
}

async function readLineages({ tx, claims }: Inspecting, stored: readonly ArchiveTable[]): Promise<Lineage[]> {
  const namesOf = ({ spec: { name, archived } }: ArchiveTable): string[] => [
    name,
    archived.of,
    ...archived.keys.map(({ to }) => to),
  ];
  await resolveTables(tx, stored.flatMap(namesOf));
  const claimed = Map.groupBy(claims, ({ policyId, subjects }) => subjects && policyId);
  const lineages: Lineage[] = [];
  for (const each of stored) {
    const [named, sourceOid, ...referred] = await resolveTables(tx, namesOf(each));
    const oids = new Set([named ?? [], (claimed.get(each.policy.id) ?? []).map(({ relation }) => relation)].flat());
    for (const oid of oids) lineages.push({ spec: each.spec, oid, of: each.spec.archived.of, sourceOid, referred });
  }
  // A table that has been given its source's name is that source now, and no archive is the source of another.
  const archives = lineages.filter(({ oid, sourceOid }) => oid !== sourceOid);
  const oids = new Set(archives.map(({ oid }) => oid));
  return archives.map((each) => (oids.has(each.sourceOid ?? 0) ? { ...each, sourceOid: undefined } : each));
}

function constraintBetween(from: Relation, to: Relation, on: Readonly<Record<string, string>>): KeyConstraint {
  const name = `inherited by ${from.sql}`;
  const pairs = Object.entries(on).map(([own, theirs]) => ({
    referring: requireColumn(from, own, `A key ${name}`),
    referred: requireColumn(to, theirs, `A key ${name}`),
  }));
  const referredColumns = pairs.map(({ referred }) => referred.name);
  return {
    name,
    referring: from.oid,
    referringRoot: from.oid,
    referringOids: from.family,
    referredOids: to.family,
    referringColumns: pairs.map(({ referring }) => referring.name),
    referredColumns,
    comparisons: pairs.map(({ referred, referring }) => comparisonOf(referred, referring)),
    onDelete: "block",
    actsOnUpdate: false,
    hasPeriod: false,
    closedSchemas: [],
    mayShare: to.primaryKey.length === 0 || to.primaryKey.some((column) => !referredColumns.includes(column)),
  };
}

/** A source's subject, in its archive. None if that lacks a column, which no row that was moved can then have had. */
export function inArchive(archive: Relation, subject: SubjectColumn): SubjectColumn[] {
  const { column, via } = subject;
  const needed = via ? via.columns : partsOfKey(column).map(({ name }) => name);
  if (!needed.every((name) => findColumn(archive, name))) return [];
  return [via ? subject : { ...subject, column: columnIn(archive, column) }];
}

/** The archive's column of the same name, to be read as the source's is. */
export function columnIn(archive: Relation, column: Column): Column {
  if (column.parts) return { ...column, parts: column.parts.map((part) => columnIn(archive, part)) };
  const { path, isExact, isFlat } = column;
  return { ...requireColumn(archive, column.name, "Its source"), path, isExact, isFlat };
}
