/** How often the loops of the operator and the workers run, in milliseconds. Tests shorten these. */
export const PERIODS = {
  /** Lists every kind afresh, and checks the CRDs. */
  list: 10_000,
  /** Has the API server end a watch, which is then opened again. */
  watch: 25_000,
  /** Reconciles a resource that is settled. */
  resync: 300_000,
  /** Reconciles a resource whose state can change with no edit: by a table's shape, or by a count. */
  recheck: 15_000,
  /** Reconciles a resource whose status could not be written. */
  retryStatus: 2000,
  /** Probes each store, and confirms it if it needs that. */
  confirm: 700,
  /** Stops the namespaces of holds and minimums that are not in place. */
  guard: 250,
  /** Counts each store's backlog, and scales the workers. */
  measure: 2000,
  /** Writes those counts to the policies' status. */
  status: 1000,
  /** Leaves the resources' statuses in the stores. */
  filed: 500,
  survey: 5000,
  erasures: 2000,
  /** Drops the erasures that the ledger has had for long enough. */
  ledger: 3_600_000,
  protect: 2000,
  keyring: 5000,
  checkpoint: 30_000,
  /** How long the leader's Lease lasts, and how often it is renewed or asked for. */
  lease: 15_000,
  leaseRenewal: 2000,
  /** In `lapse run`: looks for changed manifests. */
  folder: 150,
  /** In `lapse run`: checks the stores, renews their locks, and backs up the other instances' rules. */
  instance: 1000,
  /** Looks at a table that is not idle, since the application does not say when it inserts. */
  table: 4000,
  /** Runs the probes of idle tables. */
  wake: 3000,
  /** Searches the tables again for an erasure that the last search kept open. */
  search: 2000,
};

/** The largest share of the time that each kind of background work may take, however large the store. */
export const DUTIES = {
  /** Counts for status, holds and erasures. */
  measure: 0.05,
  /** Checking a resource again that has not changed. */
  recheck: 0.02,
  /** The probes of idle tables, whoever asks for them. */
  wake: 0.05,
  /** Going over a table's held and blocked rows again. */
  rescan: 0.02,
  /** An erasure's search, which may read whole tables. */
  search: 0.02,
  /** One table's vacuums, each of which reads all its indexes. */
  vacuum: 0.05,
};

export type Periods = typeof PERIODS;

/** When to reconcile again, in step with what it took. That may have been an outage and no work, so it is no later than the resync. */
export function recheckAfter({ recheck, resync }: Periods, took: number): number {
  return Math.max(recheck, Math.min(resync, took / DUTIES.recheck));
}
