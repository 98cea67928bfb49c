import { LOCK_NOT_AVAILABLE, type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { chunks } from "../../../rules/chunks.ts";
import { SECOND } from "../../../rules/duration.ts";
import { policiesOf, type Rules } from "../../../rules/rules.ts";
import { tablesNamedBy } from "../../../rules/tablePolicy.ts";
import { type Answers, readingCatalogOnce } from "../catalog/reading.ts";
import { describeAhead, familiesOf, resolveTables } from "../catalog/relations.sql.ts";
import { stampEach } from "../catalog/stamps.sql.ts";
import { specOf } from "./plan.ts";

/** A reading serves for about as long as it takes to go through all the policies. So with few, each has a fresh one. */
const [SERVES_EACH, SERVES_AT_MOST] = [10, 10 * SECOND];
const TABLES_AT_ONCE = 250;

/** One reading of the catalog for all of a namespace's policies. */
export interface SharedReading {
  answers: Answers;
  /** The stamp that these relations had before anything was read. */
  stampBefore(oids: readonly number[]): string;
}

// The policies are a new object for each revision of the rules, so no reading is older than its rules.
const readings = new WeakMap<Rules["policies"], { reading: Promise<SharedReading>; goodUntil: number }>();

/** It needs a transaction. `others` are relations to stamp besides those that the policies name. */
export function sharedReading(tx: Sql, rules: Rules, others: () => number[] = () => []): Promise<SharedReading> {
  const known = readings.get(rules.policies);
  // It may have failed with a transaction that is not this one.
  if (known && performance.now() < known.goodUntil) return known.reading.catch(() => readAhead(tx, [], others()));
  const specs = policiesOf(rules, "table").flatMap((policy) => (policy.deleted ? [] : (specOf(policy) ?? [])));
  const entry = { reading: readAhead(tx, specs.flatMap(tablesNamedBy), others()), goodUntil: Infinity };
  readings.set(rules.policies, entry);
  const serves = (span: number): number => (entry.goodUntil = performance.now() + span);
  entry.reading.then(
    () => serves(Math.min(SERVES_AT_MOST, (specs.length - 1) * SERVES_EACH)),
    () => serves(0),
  );
  return entry.reading;
}

/** A reading that begins with all these tables described. */
export async function readAhead(
  tx: Sql,
  names: readonly string[],
  others: readonly number[] = [],
): Promise<SharedReading> {
  const named = [...new Set(await resolveTables(tx, names))].filter((oid) => oid !== undefined);
  // The names are looked up again after this. Otherwise a table that was renamed in between would pass for unchanged.
  const stampBefore = await stampEach(tx, [...(await familiesOf(tx, named)), ...others]);
  const answers: Answers = new Map();
  for (const oids of named.length > 1 ? chunks(named, TABLES_AT_ONCE) : []) {
    const describe = async (): Promise<void> => {
      await tx.query("SET LOCAL lock_timeout = 20");
      await describeAhead(readingCatalogOnce(tx, answers), oids);
    };
    // One table that a migration has locked must not hold up the others. They are then described one by one.
    await withSavepoint(tx, describe, "undo").catch((error) => {
      if (sqlState(error) !== LOCK_NOT_AVAILABLE) throw error;
    });
  }
  return { answers, stampBefore };
}
