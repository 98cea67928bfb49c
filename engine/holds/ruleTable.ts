import type { Sql } from "../db/database.ts";
import type { Store } from "../db/store.ts";
import { Refusal } from "../rules/refusal.ts";
import type { ResourceName } from "../rules/resource.ts";

/** What a hold and a minimum have in common, as rows of a store. */
export interface StoredRule extends ResourceName {
  id: number;
  /** The resource that last wrote it. */
  uid: string;
  /** Changes with every write. */
  stamp: string;
  effectiveAt: number | null;
  releasedAt: number | null;
}

export interface Release {
  reason: string;
  requestedBy?: string | undefined;
}

export function unreleased<Rule extends StoredRule>(history: readonly Rule[]): Rule | undefined {
  return history.find(({ releasedAt }) => releasedAt === null);
}

/** A release is final for the resource that has this uid. Another resource may take its name. */
export function wasReleased(history: readonly StoredRule[], uid: string | undefined): boolean {
  return history.some((rule) => rule.uid === uid && rule.releasedAt !== null);
}

/** SQL: at the time $2, no destroying purge is in flight that began before the `changedAt` column of the row `rule`. */
export function noEarlierPurge(changedAt: string): string {
  return `NOT EXISTS (SELECT FROM lapse.tombstones t JOIN lapse.policies p ON p.id = t.policy_id
    WHERE t.conditional AND p.namespace = rule.namespace AND t.leased_at <= rule.${changedAt} AND t.next_attempt_at > lapse.at($2))`;
}

/** The table of holds, or of minimums. */
export class RuleTable<Rule extends StoredRule = StoredRule> {
  readonly noun: "hold" | "minimum";
  readonly columns: string;

  constructor(noun: "hold" | "minimum", ownColumns: string) {
    this.noun = noun;
    this.columns = `id, namespace, name, uid, stamp, lapse.ms(effective_at) AS "effectiveAt",
      lapse.ms(released_at) AS "releasedAt", ${ownColumns}`;
  }

  /** Every rule that has had this name, oldest first. Only the last can be in force. */
  named(sql: Sql, namespace: string, name: string): Promise<Rule[]> {
    const text = `SELECT ${this.columns} FROM lapse.${this.noun}s WHERE namespace = $1 AND name = $2 ORDER BY id`;
    return sql.query(text, [namespace, name]);
  }

  inForce(sql: Sql): Promise<Rule[]> {
    const text = `SELECT ${this.columns} FROM lapse.${this.noun}s WHERE released_at IS NULL ORDER BY namespace, name`;
    return sql.query(text);
  }

  /**
   * Ends the rule that was in force when `seen` was read, and returns the time of its release. The caller reads `seen`
   * before the resource, so a release that comes late cannot end a newer rule of the same name.
   */
  async release(
    store: Store,
    seen: readonly Rule[],
    uid: string,
    onReleased: (tx: Sql, rule: Rule, now: number) => Promise<void>,
  ): Promise<number | null> {
    const rule = unreleased(seen);
    if (!rule) return seen.findLast((released) => released.uid === uid)?.releasedAt ?? null;
    return store.changingRules(rule.namespace, async (tx, now) => {
      const changed = await tx.query(
        `UPDATE lapse.${this.noun}s SET released_at = lapse.at($4), uid = $3, stamp = gen_random_uuid()
          WHERE id = $1 AND stamp = $2 RETURNING id`,
        [rule.id, rule.stamp, uid, now],
      );
      if (changed.length === 0)
        throw new Refusal("unavailable", `Another operator changed the ${this.noun} at the same time.`);
      await onReleased(tx, rule, now);
      return now;
    });
  }
}
