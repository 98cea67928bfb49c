// Resolves the subjects of a rule to people, and those people to all their identifiers.

import type { Sql } from "../../../db/database.ts";
import type { Identities, Purpose } from "../../../expiry/reporting.ts";
import { sumOf } from "../../../rules/count.ts";
import { asAccount, isAddressOrUuid, PIN, personIn } from "../../../rules/people.ts";
import type { MappedTable, SubjectColumn } from "../plan/plan.ts";
import { asErasuresCompare, asHoldsCompare, NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { hasSubject, subjectValue } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import type { MapPlan } from "./read.ts";

/** A value that more people than this have, such as "n/a", identifies nobody. */
const MOST_SHARING = 10;

interface Found {
  mapped: MappedTable;
  key: string;
  /** The subjects that name this person. */
  namedBy: readonly string[];
  /** Their identifiers, each with how many people of the kind have it. */
  values: { identifier: string; value: string; people: number }[];
}

export async function identifyInMap(
  tx: Sql,
  map: MapPlan,
  subjects: readonly string[],
  purpose: Purpose,
): Promise<Identities> {
  const kinds = map.tables.flatMap(({ person }) => person ?? []);
  const found = (await Array.fromAsync(map.tables, (mapped) => findPeople(tx, mapped, subjects, purpose))).flat();
  // With several kinds and no `account`, a number could be anyone's.
  const accountKinds = [...new Set(kinds.flatMap(({ key }) => (key.isAccount ? [key.identifier] : [])))];
  const accountKind = accountKinds.length === 1 ? accountKinds[0] : undefined;
  const pins = new Map(subjects.map((subject) => [subject, keyOrAccount(subject, accountKind, purpose)]));
  for (const { mapped, key, namedBy, values } of found) {
    const identifier = mapped.person?.key.identifier ?? "";
    const own = [
      asAccount({ identifier, value: key }),
      ...(identifier === accountKind ? [key] : []),
      ...values.map((each) => asAccount({ ...each, isFound: true })),
    ];
    for (const subject of namedBy) pins.get(subject)?.push(...own);
  }
  return { pins, doubt: purpose === "erasure" ? doubtAbout(found, accountKinds.length > 1) : undefined };
}

/** Where the account is a person's key, each stands for the other, even if that person's row has gone. */
function keyOrAccount(subject: string, identifier: string | undefined, purpose: Purpose): string[] {
  const person = personIn(subject);
  if (identifier === undefined || subject[0] === PIN) return [];
  if (person) return person.identifier === identifier ? [person.value] : [];
  return purpose === "erasure" && !subject.includes("@") ? [asAccount({ identifier, value: subject })] : [];
}

function doubtAbout(found: readonly Found[], isAccountUnclear: boolean): string | undefined {
  const bySubject = Map.groupBy(
    found.flatMap((person) => [...new Set(person.namedBy)].map((subject) => ({ subject, person }))),
    ({ subject }) => subject,
  );
  for (const [subject, { length }] of bySubject) {
    const tables = [...new Set(bySubject.get(subject)?.map(({ person }) => person.mapped.table.sql))]
      .sort()
      .join(" and ");
    if (length > 1) return `one subject stands for ${length} people, in ${tables}`;
    if (isAccountUnclear && !personIn(subject) && !isAddressOrUuid(subject))
      return `an account is the key of someone in ${tables}, and the map has other kinds of person: name the kind under people`;
  }
  const values = found.flatMap(({ mapped, values }) => values.map((each) => ({ ...each, table: mapped.table.sql })));
  for (const same of Map.groupBy(
    values,
    ({ table, identifier, value }) => `${table} ${identifier} ${value.toLowerCase()}`,
  ).values()) {
    const { table, identifier, people } = same[0] as (typeof values)[number];
    if (people > same.length)
      return `someone else in ${table} has the same ${identifier}, and the rows that are known by it alone would go too`;
  }
  return undefined;
}

async function findPeople(
  tx: Sql,
  mapped: MappedTable,
  accounts: readonly string[],
  purpose: Purpose,
): Promise<Found[]> {
  if (!mapped.person) return [];
  const { key, identifiers } = mapped.person;
  // The key comes in any letter case where it is an address, and as it is spelt otherwise.
  const anyCaseKey = { ...asHoldsCompare(key), identifiersOnly: true };
  const columns =
    purpose === "hold"
      ? [key, ...identifiers].map(asHoldsCompare)
      : [key, ...(key.column.isExact ? [anyCaseKey] : []), ...identifiers.flatMap(asErasuresCompare)];
  const matcher = await SubjectMatcher.of(tx, columns, { ...NO_SUBJECTS, accounts });
  if (matcher.isEmpty) return [];
  const [subjects, parameters] = [matcher.columns, new Parameters()];
  const asWritten = [key, ...identifiers].map(
    ({ column }) =>
      `to_jsonb(${subjectValue({ kind: "accounts", column: { ...column, isFlat: true, isCollated: false } }, "t", parameters)})`,
  );
  const rows = await tx.query<SubjectValues & { written: [string, ...(string | string[] | null)[]] }>(
    `SELECT jsonb_build_array(${asWritten.join(", ")}) AS written${subjectColumns(subjects, "t", parameters)}
       FROM ${mapped.table.sql} t WHERE ${hasSubject({ subjects }, matcher.values(), parameters)}`,
    parameters.values,
  );
  const found = rows.map(
    (row): Found => ({ mapped, key: row.written[0], namedBy: matcher.subjectsOn(row).accounts, values: [] }),
  );
  for (const [at, subject] of identifiers.entries()) {
    const blank = mapped.clear.find(({ column }) => column.name === subject.column.name)?.value;
    const lists = rows.map(({ written }) =>
      [written[at + 1] ?? []].flat().filter((value) => value !== "" && value !== blank),
    );
    const sharing = await countSharing(tx, mapped, subject, lists.flat());
    for (const [index, values] of lists.entries())
      for (const value of values) {
        const people = sharing.get(value) ?? 1;
        if (people <= MOST_SHARING) found[index]?.values.push({ identifier: subject.identifier ?? "", value, people });
      }
  }
  return found;
}

/** How many people of one kind have each of these values. */
async function countSharing(
  tx: Sql,
  { table }: MappedTable,
  { column }: SubjectColumn,
  accounts: readonly string[],
): Promise<Map<string, number>> {
  const matcher = await SubjectMatcher.of(tx, [asHoldsCompare({ kind: "accounts", column })], {
    ...NO_SUBJECTS,
    accounts: [...new Set(accounts)],
  });
  if (matcher.isEmpty) return new Map();
  const [subjects, parameters] = [matcher.columns, new Parameters()];
  const groups = await tx.query<SubjectValues & { people: number }>(
    `SELECT s0, count(*)::int AS people FROM (SELECT true${subjectColumns(subjects, "t", parameters)}
       FROM ${table.sql} t WHERE ${hasSubject({ subjects }, matcher.values(), parameters)}) found GROUP BY 1`,
    parameters.values,
  );
  const counts = groups.flatMap((group) =>
    [...new Set(matcher.subjectsOn(group).accounts)].map((value) => [value, group.people] as const),
  );
  return new Map(
    [...Map.groupBy(counts, ([value]) => value)].map(([value, own]) => [value, sumOf(own, ([, people]) => people)]),
  );
}
