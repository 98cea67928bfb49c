import type { Store } from "../../engine/db/store.ts";
import type { ErasureReport } from "../../engine/erasures/report.ts";
import type { StoreReport } from "../../engine/reports/status.ts";
import type { Resource } from "../../engine/rules/resource.ts";
import type { CommonStatus } from "../../engine/rules/status.ts";
import type { Wakeup } from "../../engine/runtime/loop.ts";
import type { Periods } from "../../engine/runtime/periods.ts";
import type { StoreContext } from "../stores/health.ts";
import type { KeepingKind, KindApi } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import type { UnplacedRules } from "./placing/unplaced.ts";
import type { StatusBoard } from "./statusBoard.ts";
import type { WorkQueue } from "./workQueue.ts";

/** One kind's resources. */
export interface Tracked<Status extends CommonStatus = CommonStatus> {
  board: StatusBoard<Status>;
  /** Each kind has its own, so that no policy delays a hold. */
  queue: WorkQueue;
  /** The version of each resource that a watch or a list last showed, by its key. */
  seen: Map<string, string>;
}

/** What the operator's loops share during one term as leader. */
export interface Context extends StoreContext {
  cluster: Cluster;
  unplaced: UnplacedRules;
  periods: Periods;
  keepingKinds: readonly KeepingKind[];
  /** Fields that the installed CRDs would drop. */
  missingCrdFields: string[];
  /** Notified when rules change, so that status follows soon. */
  surveyWakeup: Wakeup;
  /** The latest report of each store that answers. */
  reports(): ReadonlyMap<Store, StoreReport>;
  /** The latest report of each erasure that the survey follows, by namespace. */
  erasures: Map<string, ErasureReport[]>;
  /** What is wrong with the files that resources come from. */
  badFiles(): string[];
  keyringTrouble(): string | undefined;
  /** Every resource that has been reconciled, with its status. */
  resources(): Resource[];
  of<Status extends CommonStatus>(kind: KindApi<unknown, Status>): Tracked<Status>;
  /** Gives a store any of a namespace's holds and minimums that it lacks. False if it did not take them all. */
  giveKeepingRules(store: Store, namespace: string): Promise<boolean>;
  /** Whether the store has the namespace's policies, and all that keeps records from them. A request can then be placed. */
  hasStandingRules(store: Store, namespace: string): boolean;
  /** Whether a round of confirmation has ended for the store in this term, and since it was last away. */
  hasConfirmed(store: Store): boolean;
}
