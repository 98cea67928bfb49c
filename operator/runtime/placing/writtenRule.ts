import type { Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import type { Release } from "../../../engine/holds/ruleTable.ts";
import type { ResourceName } from "../../../engine/rules/resource.ts";
import type { KeepingKind } from "../api.ts";

/** A hold or a minimum as a resource or a manifest has it, which may be invalid. */
export class WrittenRule {
  readonly kind: KeepingKind;
  readonly namespace: string;
  readonly name: string;
  readonly written: unknown;
  /** Undefined if it is invalid. */
  readonly spec: { release?: Release } | undefined;

  constructor(kind: KeepingKind, { namespace, name }: ResourceName, written: unknown) {
    this.kind = kind;
    this.namespace = namespace;
    this.name = name;
    this.written = written;
    this.spec = kind.spec.safeParse(written).data as WrittenRule["spec"];
  }

  /** Whether the store needs the rule, or else a flag for it. Every store needs a flag for one that is invalid. */
  concerns(engine: Engine, store: Store): boolean {
    return !(this.spec && this.kind.keeping.isForOtherStore?.(engine, store, this.namespace, this.spec));
  }

  /** Whether the rules that a store's batches read keep all that this one asks them to. */
  async isInForce(engine: Engine, store: Store): Promise<boolean> {
    if (!this.concerns(engine, store)) return true;
    const { rules } = await store.snapshot(this.namespace);
    return this.spec !== undefined && this.kind.keeping.isInForce(rules, this.name, this.spec);
  }
}
