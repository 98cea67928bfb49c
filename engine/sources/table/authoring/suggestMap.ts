// Drafts a DataMap from foreign keys, names, and a sample of values that stays in the database.

import type { Sql } from "../../../db/database.ts";
import { ACCOUNT } from "../../../rules/people.ts";
import { type KeyOutline, outlineKeys } from "../catalog/foreignKeys.sql.ts";
import { bytesOf, type Column, describeRelation, primaryKeyOf, type Relation } from "../catalog/relations.sql.ts";
import { grantsOf, readGrants, requireColumn } from "../catalog/requirements.ts";
import { columnsWithAddresses, userTables } from "../catalog/userTables.sql.ts";
import { ADDRESS_NAME, referringName, sameName } from "../people/uncovered.ts";
import { keyIndexesFor, textIndexesFor } from "../plan/indexes.ts";
import { isText } from "../plan/subjects.ts";
import { comparesDirectly } from "../sql/fragments.sql.ts";

const PERSON_NAME =
  /^(.*_)?(customers?|users?|accounts?|members?|employees?|staff|clients?|patients?|persons?|people|subscribers?|students?)$/i;
/** An order that names a customer and an employee is the customer's. */
const STAFF_NAME = /employee|staff|agent|admin|operator/i;
/** A table that a person's row refers to is usually shared by many, unless it is called something like this. */
const OWN_DETAIL = /address|profile|contact/i;
/** These say who acted on a row, and not whose it is. */
const ACTOR_NAME =
  /(updated|modified|changed|approved|reviewed|edited|deleted|closed)_?by|manager|assignee|assigned|supervisor|editor|reviewer/i;
const IDENTIFIER_NAME = /^(phone|mobile|username)(_?number)?$/i;

export interface MapDraft {
  spec: { people: Record<string, object>; tables: Record<string, object> };
  /** By table: what to check before trusting its entry. */
  notes: Record<string, string[]>;
  statements: string[];
}

interface Owned {
  /** The kinds of person whose rows it has. */
  kinds: string[];
  links: { written: object; columns: string[]; key?: KeyOutline | undefined }[];
}

export async function suggestMap(sql: Sql, role: string): Promise<MapDraft> {
  const tables = (await userTables(sql)).filter(({ isView }) => !isView);
  const described = await Array.fromAsync(tables, ({ oid }) => describeRelation(sql, oid));
  const sampled = await columnsWithAddresses(sql, tables);
  const drafter = new Drafter(described, await outlineKeys(sql), sampled, role);
  return drafter.draft();
}

class Drafter {
  readonly #tables: Map<number, Relation>;
  readonly #keys: readonly KeyOutline[];
  readonly #sampled: ReadonlyMap<number, string[]>;
  readonly #role: string;
  /** The name of each kind of person, staff last, and otherwise the most numerous first. */
  readonly #kinds = new Map<Relation, string>();
  /** Null while it is being worked out, and if it is nobody's. */
  readonly #owned = new Map<Relation, Owned | null>();
  readonly #notes: Record<string, string[]> = {};

  constructor(
    tables: readonly Relation[],
    keys: readonly KeyOutline[],
    sampled: ReadonlyMap<number, string[]>,
    role: string,
  ) {
    this.#tables = new Map(tables.map((table) => [table.oid, table]));
    this.#keys = keys.filter(({ child, parent }) => this.#tables.has(child) && this.#tables.has(parent));
    [this.#sampled, this.#role] = [sampled, role];
    const named = tables.filter(({ name, primaryKey }) => PERSON_NAME.test(name) && primaryKey.length > 0);
    const isOwnTable = (table: Relation): boolean =>
      !this.#from(table).some((key) => key.parent !== table.oid && this.#extends(key, named));
    const isReferredTo = (table: Relation): boolean =>
      this.#to(table).length > 0 && !this.#from(table).some(({ parent }) => named.some(({ oid }) => oid === parent));
    const people = tables.filter((table) =>
      named.includes(table)
        ? isOwnTable(table)
        : table.primaryKey.length > 0 && this.#addresses(table).length > 0 && isReferredTo(table),
    );
    const rank = ({ name }: Relation): number => Number(STAFF_NAME.test(name));
    people.sort((first, second) => rank(first) - rank(second) || bytesOf(second) - bytesOf(first));
    for (const table of people) {
      const name = referringName(table.name)
        .slice(0, -3)
        .toLowerCase()
        .replace(/[^a-z0-9_]|^[^a-z]/g, "x");
      const isTaken = [ACCOUNT, "email", ...this.#kinds.values()].includes(name);
      this.#kinds.set(table, isTaken ? `${name}_${this.#kinds.size + 1}` : name);
    }
  }

  draft(): MapDraft {
    const people = [...this.#kinds].map(([table, kind]) => [kind, { table: table.sql, ...this.#identifiers(table) }]);
    const all = [...this.#tables.values()];
    const { personal = [], others = [] } = Object.groupBy(all, (table) =>
      this.#ownersOf(table) ? "personal" : "others",
    );
    const statements: string[] = [];
    const entries = personal.map((table) => {
      const { links } = this.#ownersOf(table) as Owned;
      const cleared = this.#isCleared(table) ? this.#clearable(table) : [];
      const erase =
        cleared.length > 0
          ? { clear: Object.fromEntries(cleared.map((column) => [column.name, blankFor(table, column)])) }
          : "delete";
      statements.push(...this.#statementsFor(table, links, cleared));
      return [table.sql, { ...(links.length > 0 && { belongsTo: links.map(({ written }) => written) }), erase }];
    });
    const tables = Object.fromEntries([...entries, ...others.map(({ sql }) => [sql, { personal: false }])]);
    return {
      spec: { people: Object.fromEntries(people), tables },
      notes: this.#notes,
      statements: [...new Set(statements)],
    };
  }

  #from({ oid }: Relation): KeyOutline[] {
    return this.#keys.filter(({ child }) => child === oid);
  }

  #to({ oid }: Relation): KeyOutline[] {
    return this.#keys.filter(({ parent }) => parent === oid);
  }

  #at(oid: number): Relation {
    return this.#tables.get(oid) as Relation;
  }

  #note({ sql }: Relation, note: string): void {
    this.#notes[sql] = [...(this.#notes[sql] ?? []), note];
  }

  /** Whether the key makes its table a part of another kind of person, as `linked_account` is of `user`. */
  #extends({ child, parent, columns }: KeyOutline, people: readonly Relation[]): boolean {
    const [table, other] = [this.#at(child), this.#at(parent)];
    const isPartlyKey = columns.every((name) => table.primaryKey.includes(name));
    return (
      people.includes(other) &&
      (isPartlyKey || (this.#addresses(table).length === 0 && !ACTOR_NAME.test(columns.join())))
    );
  }

  #addresses({ oid, columns }: Relation): Column[] {
    return columns.filter(
      ({ name, type }) =>
        /char|text|json/.test(type) && (ADDRESS_NAME.test(name) || this.#sampled.get(oid)?.includes(name)),
    );
  }

  #identifiers(table: Relation): { identifiers?: Record<string, string> } {
    const [email] = this.#addresses(table).filter(isText);
    const others = table.columns.filter((column) => isText(column) && IDENTIFIER_NAME.test(column.name));
    const named = [...(email ? [["email", email.name]] : []), ...others.map(({ name }) => [name.toLowerCase(), name])];
    return named.length > 0 ? { identifiers: Object.fromEntries(named) } : {};
  }

  #ownersOf(table: Relation): Owned | null {
    if (!this.#owned.has(table)) {
      this.#owned.set(table, null);
      this.#owned.set(table, this.#findOwners(table));
    }
    return this.#owned.get(table) ?? null;
  }

  #findOwners(table: Relation): Owned | null {
    const kind = this.#kinds.get(table);
    if (kind) return { kinds: [kind], links: [] };
    const byPeople = this.#to(table).filter(({ child }) => this.#kinds.has(this.#at(child)));
    if (byPeople.length > 0) return OWN_DETAIL.test(table.name) ? this.#referencedBy(byPeople) : this.#shared(table);

    const found = this.#candidates(table);
    const first = [...this.#kinds.values()].find((each) => found.some(({ kinds }) => kinds.includes(each)));
    const ofKind = found.filter(({ kinds }) => first !== undefined && kinds.includes(first));
    // A payment that names its payer is not also its rental's customer's.
    const chosen = ofKind.some(({ isDirect }) => isDirect) ? ofKind.filter(({ isDirect }) => isDirect) : ofKind;
    for (const { columns, parent } of found.filter((each) => !chosen.includes(each)))
      this.#note(table, `${columns.join(", ")} refers to ${parent.sql}, and was not taken to say whose a row is.`);
    const byAddress = (chosen.length > 0 ? [] : this.#addresses(table)).map((column) => {
      if (column.type.startsWith("json"))
        this.#note(table, `Give ${column.name} a path. Without one, an erasure only counts its rows.`);
      return { written: { column: column.name, identifier: "email" }, columns: [column.name] };
    });
    return chosen.length + byAddress.length > 0
      ? { kinds: first ? [first] : [...this.#kinds.values()], links: [...chosen, ...byAddress] }
      : null;
  }

  #referencedBy(keys: readonly KeyOutline[]): Owned {
    const links = keys.map((key) => {
      const names = key.columns.map((name) => qualified(this.#at(key.child), name));
      return { written: { referencedBy: oneOrList(names) }, columns: [], key };
    });
    return { kinds: keys.flatMap(({ child }) => this.#kinds.get(this.#at(child)) ?? []), links };
  }

  #shared(table: Relation): null {
    if (this.#from(table).some(({ parent }) => this.#kinds.has(this.#at(parent))) || this.#addresses(table).length > 0)
      this.#note(table, "It looks personal, but people's rows refer to it, so it was taken to be shared.");
    return null;
  }

  /** Its foreign keys to people's rows, and its columns that are named like one. */
  #candidates(table: Relation): (Owned["links"][number] & { parent: Relation; kinds: string[]; isDirect: boolean })[] {
    const declared = this.#from(table).map((key) => ({
      key,
      parent: this.#at(key.parent),
      columns: key.columns,
      written: { column: oneOrList(key.columns) },
    }));
    const undeclared = table.columns
      .filter(({ name }) => !declared.some(({ columns }) => columns.includes(name)))
      .flatMap(({ name }) => {
        const alike = [...this.#tables.values()].filter(
          (other) => other.primaryKey.length === 1 && sameName(referringName(other.name), name),
        );
        const parent = alike.find(({ schema }) => schema === table.schema) ?? alike[0];
        return parent
          ? {
              key: undefined,
              parent,
              columns: [name],
              written: { column: name, references: qualified(parent, parent.primaryKey[0] ?? "") },
            }
          : [];
      });
    return [...declared, ...undeclared].flatMap((link) => {
      const owners = link.parent === table ? null : this.#ownersOf(link.parent);
      if (!owners) return [];
      if (!link.key) this.#note(table, `${link.columns[0]} has no foreign key. Its name suggests ${link.parent.sql}.`);
      return {
        ...link,
        kinds: ACTOR_NAME.test(link.columns.join()) ? [] : owners.kinds,
        isDirect: this.#kinds.has(link.parent),
      };
    });
  }

  /** A person's row cannot be deleted while others' rows refer to it, and then neither can what it refers to. */
  #isCleared(table: Relation): boolean {
    const isFollowed = (key: KeyOutline): boolean =>
      this.#ownersOf(this.#at(key.child))?.links.some((link) => link.key === key) === true;
    if (this.#kinds.has(table)) return !this.#to(table).every(isFollowed);
    const owners =
      this.#ownersOf(table)?.links.flatMap(({ key, columns }) =>
        key && columns.length === 0 ? this.#at(key.child) : [],
      ) ?? [];
    return owners.some((owner) => this.#isCleared(owner));
  }

  #clearable(table: Relation): Column[] {
    const inKeys = [
      ...table.primaryKey,
      ...this.#from(table).flatMap(({ columns }) => columns),
      ...this.#to(table).flatMap(({ referred }) => referred),
    ];
    const mayTell = (column: Column): boolean =>
      isText(column) || (!column.isNotNull && /text|json|bytea|inet|^date$/.test(column.type));
    this.#note(
      table,
      "Rows that stay refer to it, so it is cleared and not deleted. Check that these are all its personal columns.",
    );
    return table.columns.filter((column) => mayTell(column) && !column.isGenerated && !inKeys.includes(column.name));
  }

  #statementsFor(table: Relation, links: Owned["links"], cleared: readonly Column[]): string[] {
    const byName = (name: string): Column => requireColumn(table, name, "belongsTo");
    const texts = [
      ...links.flatMap(({ key, columns }) => (key ? [] : columns)),
      ...Object.values(this.#kinds.has(table) ? (this.#identifiers(table).identifiers ?? {}) : {}),
    ].map(byName);
    const referring = this.#to(table).map(({ child, columns }) => ({ other: this.#at(child), columns }));
    return [
      ...grantsOf(table, { deletes: cleared.length === 0, inserts: false, updates: cleared }, this.#role),
      ...referring.flatMap(({ other }) => (this.#ownersOf(other) ? [] : readGrants(other, this.#role))),
      ...referring.flatMap(({ other, columns }) => keyIndexesFor(other, columns)),
      ...texts.flatMap((column) =>
        comparesDirectly(column)
          ? keyIndexesFor(table, [column.name])
          : isText(column)
            ? textIndexesFor(table, column)
            : [],
      ),
    ];
  }
}

function oneOrList(names: readonly string[]): string | readonly string[] {
  return names.length === 1 ? (names[0] as string) : names;
}

function qualified(table: Relation, column: string): string {
  return `${table.sql}.${requireColumn(table, column, "A key").sql}`;
}

/** A column that has to have a value may have to be unique too. `{}` stands for null, which kubectl would drop. */
function blankFor(table: Relation, column: Column): object | string {
  if (!column.isNotNull) return {};
  const isIndexed = table.leaves.some(
    ({ indexed, expressions }) =>
      indexed.includes(column.name) || expressions.some((each) => each.includes(column.name)),
  );
  if (!isIndexed || table.primaryKey.length === 0) return "";
  const key = primaryKeyOf(table)
    .map(({ sql }) => sql)
    .join(" || '-' || ");
  return { expression: `'erased-' || ${key}${ADDRESS_NAME.test(column.name) ? " || '@example.invalid'" : ""}` };
}
