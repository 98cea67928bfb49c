// Each bundle has an index of keyed hashes, so that a search reads only the files that may have what it wants.

import { hash } from "node:crypto";
import { canonicalJson, keyedHash } from "../../../../crypto/hashes.ts";
import type { Keyring } from "../../../../crypto/keyring.ts";
import type { Sql } from "../../../../db/database.ts";
import type { Subjects } from "../../../../rules/hold.ts";
import type { Rules } from "../../../../rules/rules.ts";
import { areKin } from "../../catalog/relations.sql.ts";
import type { SubjectColumn } from "../../plan/plan.ts";
import { archivedSubjectOf, CopyMatcher, folded, PRINTED_BY_SETTINGS } from "../copySubjects.ts";
import { OwnerFinder } from "../owners.ts";
import type { Content } from "../undo/format.ts";
import { tablesNow } from "../undo/records.ts";
import { type Bundle, withHashes } from "./bundles.sql.ts";
import { reachNow } from "./laterRules.ts";

/** 32 bits are enough, since a false match costs only the reading of a file. */
export function hashesOf(keyring: Keyring, texts: Iterable<string>): number[] {
  const key = keyedHash(keyring, "archive index").toString("base64", 0, 18);
  return Array.from(texts, (text) => Number.parseInt(hash("sha256", key + folded(text)).slice(0, 8), 16) | 0);
}

export function indexOf(keyring: Keyring, { records }: Content): number[] {
  const texts = new Set<string>();
  for (const { id, rows } of records) {
    texts.add(id);
    for (const [, , subjects] of rows) for (const value of subjects.flat()) if (value !== null) texts.add(value);
  }
  return hashesOf(keyring, texts);
}

/**
 * Those of the bundles that may have any of these subjects. A bundle whose index cannot tell is among them.
 * With `hasRowPins`, they include the keys of the rows that the map gives to those people today.
 */
export async function mayHave(
  tx: Sql,
  keyring: Keyring,
  rules: Rules,
  bundles: readonly Bundle[],
  named: Subjects,
  hasRowPins: boolean,
): Promise<Bundle[]> {
  if (bundles.length === 0) return [];
  const [matcher, finder] = [new CopyMatcher(tx, named), await OwnerFinder.of(tx, rules)];
  const found: Bundle[] = [];
  for (const alike of Map.groupBy(bundles, ({ shape, keyringId }) => canonicalJson([shape, keyringId])).values()) {
    const { shape, keyringId } = alike[0] as Bundle;
    const wanted = new Set<string>();
    let canTell = keyringId === keyring.id;
    const now = await tablesNow(tx, shape);
    const { reach } = await reachNow(
      tx,
      rules,
      now.flat().map(({ table }) => table),
    );
    for (const [index, tables] of now.entries()) {
      const indexed = shape.tables[index]?.subjects ?? [];
      const today = tables.flatMap(({ table }) => [...reach.subjectsOf(table, []), ...finder.subjectsOf(table)]);
      // A row that is still in the database may have passed to someone else since the index was made.
      const mayHaveChanged = ({ via, identifier }: SubjectColumn): unknown =>
        via &&
        !(hasRowPins && identifier) &&
        !now.flat().some(({ table }) => areKin(table, (via.between?.[0] ?? via).table.oid));
      const isUnsure = new Set(
        today.flatMap((each) => (each.column.isCollated || mayHaveChanged(each) ? archivedSubjectOf(each).column : [])),
      );
      for (const type of [...indexed, ...today.map(archivedSubjectOf)]) {
        const values = [...(await matcher.spellings(type)).keys()];
        const isIndexed = indexed.some((each) => each.column === type.column && each.type === type.type);
        if (values.length > 0 && (!isIndexed || PRINTED_BY_SETTINGS.test(type.type) || isUnsure.has(type.column)))
          canTell = false;
        for (const value of values) wanted.add(value);
      }
    }
    found.push(...(canTell ? await withHashes(tx, alike, hashesOf(keyring, wanted)) : alike));
  }
  return found;
}
