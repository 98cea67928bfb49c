import type { Engine } from "../../engine/expiry/engine.ts";
import type { Wakeup } from "../../engine/runtime/loop.ts";
import type { Cluster } from "./cluster.ts";
import type { UnplacedRules } from "./placing/unplaced.ts";
import type { StatusBoard } from "./statusBoard.ts";
import type { StoreHealth } from "../stores/health.ts";

/** What the operator's loops share during one term as leader. */
export interface Context {
  engine: Engine;
  cluster: Cluster;
  health: StoreHealth;
  unplaced: UnplacedRules;
  policies: StatusBoard<"RetentionPolicy">;
  holds: StatusBoard<"LegalHold">;
  minimums: StatusBoard<"RetentionMinimum">;
  erasures: StatusBoard<"ErasureRequest">;
  /** Fields that the installed CRDs would drop. */
  missingCrdFields: string[];
  /** Policies whose tables have not changed shape, and have nothing due. */
  idlePolicies: ReadonlySet<string>;
  /** Notified when rules change, so that status follows soon. */
  surveyWakeup: Wakeup;
  erasureWakeup: Wakeup;
  protectWakeup: Wakeup;
  /** Aborts when the term ends. Nothing is written after that. */
  leading: AbortSignal;
}

/** How long a resource that is settled goes before it is checked against the stores again. */
export const RESYNC = 300_000;
