import type { Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import type { RuleTable, StoredRule } from "../../../engine/holds/ruleTable.ts";
import type { ResourceName } from "../../../engine/rules/resource.ts";
import type { Rules } from "../../../engine/rules/rules.ts";

/** A valid hold or minimum, as one version of its resource has it. */
export interface RuleVersion<Spec> extends ResourceName {
  uid: string;
  written: unknown;
  spec: Spec;
}

/** What confirmation, the flags and the instances of `lapse run` need to know of a kind that keeps records. */
export interface Keeping<Spec = unknown, Stored extends StoredRule = StoredRule> {
  table: RuleTable<Stored>;
  /** Whether the rule belongs in some other store, and not in this one. By default every store needs it. */
  isForOtherStore?(engine: Engine, store: Store, namespace: string, spec: Spec): boolean;
  /** Whether these rules keep all that the spec asks them to. */
  isInForce(rules: Rules, name: string, spec: Spec): boolean;
  /** Whether the backup has all of the spec, and these rules all of the backup. Confirmation then skips its reconcile. */
  isSettled?(rules: Rules, name: string, spec: Spec, backup: string): boolean;
  /** The backup with a store's rule added to it. It never shrinks, since that store may have been restored. */
  addToBackup(backup: string | undefined, stored: Stored): string | undefined;
  /**
   * Places the rule without its backup or a lock, so it may only add to what the store has. `current` is the store's
   * rule of that name, if it is known. True if the store now keeps all that the rule asks it to.
   */
  placeAsFollower(engine: Engine, store: Store, rule: RuleVersion<Spec>, current: Stored | undefined): Promise<boolean>;
}
