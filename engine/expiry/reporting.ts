import type { Sql } from "../db/database.ts";
import type { Snapshot, Store } from "../db/store.ts";
import type { Erasure } from "../rules/erasure.ts";
import type { CopyFacts, Facts } from "../rules/facts.ts";
import type { Impact } from "../rules/guard.ts";
import type { Scope, SubjectKind, Subjects } from "../rules/hold.ts";
import type { Minimum } from "../rules/minimum.ts";
import type { PolicySpec } from "../rules/policy.ts";
import type { Policy, Rules } from "../rules/rules.ts";
import type { Engine } from "./engine.ts";
import type { Bucket } from "./forecast.ts";

/** What the operator, `plan`, `status`, `explain` and exports need of one kind of record. None of it destroys. */
export interface ReportingSource<R extends Facts = Facts> {
  /** Of the stores that take the source for a namespace, those in which a spec has to be in force. */
  chooseStores(open: Store[], spec: PolicySpec): Store[];
  admit(engine: Engine, proposal: Proposal): Promise<Admission>;
  /** Notes what a policy in force governs, where that can change with no edit to it. */
  claim?(tx: Sql, rules: Pick<Rules, "namespace" | "holds">, policy: Policy): Promise<void>;
  impact(proposal: Proposal): Promise<Impact>;
  /** Every policy of this source in the store. `near` is how many milliseconds ahead the forecast must be exact. */
  measure(store: Store, snapshots: readonly Snapshot[], near: number): Promise<Measure[]>;
  /** Pages of the namespace's records, unlocked and each once, among them all that `scope` covers. */
  list(snapshot: Snapshot, scope: Scope, forExport: boolean): AsyncIterable<{ policy: Policy; records: R[] }>;
  /** With a note of anything else that `explain` should say. */
  find(engine: Engine, snapshot: Snapshot, policy: Policy, id: string): Promise<(R & { note?: string })[]>;
  exportRecords(engine: Engine, snapshot: Snapshot, records: R[]): Promise<ExportedRecord[]>;
  /** Pages of what it has kept aside of records that are gone or changed, with the subjects in `named` that each has. */
  copies?(engine: Engine, snapshot: Snapshot, named: Subjects): AsyncIterable<{ policy: Policy; records: Copy[] }>;
  /** Brings the copying of held records up to date, and lists where the application itself can change them. */
  protect?(store: Store, namespace: string): Promise<Protection[]>;
  /** Why a minimum does not fit the store, if it does not. */
  admitMinimum?(tx: Sql, namespace: string, minimum: Minimum): Promise<Objection | undefined>;
  /** Notes what a stored minimum's names now stand for. */
  claimMinimum?(tx: Sql, namespace: string, minimum: Minimum): Promise<void>;
  countRetained(snapshot: Snapshot, minimum: Minimum): Promise<number>;
  /** What erasing these accounts would take from one policy, and how many records that has. */
  erasureImpact(
    snapshot: Snapshot,
    policy: Policy,
    accounts: readonly string[],
  ): Promise<Pick<Impact, "withinHour" | "total">>;
  /** For records that do not say when they were made: notes those that an erasure is about to reach. */
  listForErasure?(
    tx: Sql,
    snapshot: Snapshot,
    policy: Policy,
    erasure: Pick<Erasure, "id" | "accounts">,
  ): Promise<void>;
  /** What the namespace's open erasures have left. With `hastening`, it also hastens what they have made due. */
  surveyErasures(engine: Engine, snapshot: Snapshot, hastening: boolean): Promise<Left[]>;
}

export interface Copy extends CopyFacts {
  fields: Record<string, unknown>;
}

export interface Protection {
  table: string;
  /** The kinds of subject through which a hold reaches it. */
  kinds: SubjectKind[];
  hasTriggers: boolean;
}

/** Records that an erasure reaches, and that are still there for one cause. */
export interface Left {
  erasureId: number;
  policyId: number;
  /** `OBLIGATION`, `WAITING`, or what blocks them. */
  cause: string;
  records: number;
  /** Lapse's own copies of rows that have left their table. */
  isCopy?: boolean;
}

/** A hold or a minimum. Whoever asked for the erasure is not told which. */
export const OBLIGATION = "LegalObligation";
export const WAITING = "Waiting";

/** Why a spec cannot be put in force, or why one in force cannot do its work. */
export interface Objection {
  /** One word, for the condition's reason. */
  reason: string;
  /** The cause and the way out. */
  message: string;
}

/** A spec that is not in force yet, beside what is. */
export interface Proposal extends Snapshot {
  /** With no versions if the store has never had it. */
  current: Policy;
  proposed: Policy;
  /** The transaction that is about to write it, behind the fence. */
  tx?: Sql;
}

/** Whether a spec can be put in force, and what its author should know if so. */
export interface Admission {
  objection?: Objection | undefined;
  warnings?: string[];
}

export interface Measure {
  policyId: number;
  /** Past their deadline, and kept by no hold. */
  due: number;
  held: number;
  /** Past their deadline, and kept by a minimum. */
  retained?: number;
  blockedBy: Record<string, number>;
  /** Of the due records: since when the oldest has waited. */
  oldestDueAt: number | null;
  forecast: Bucket[];
  /** Records a second that no number of workers can exceed. */
  rateLimit?: number;
  /** More workers would not get through what is due any sooner. */
  waitsOnTarget?: boolean | undefined;
  /** A pass through all its records is under way, and `due` is only an estimate. */
  isScanning?: boolean | undefined;
  /** Nothing is due, and nothing has changed shape, since it was last looked at. */
  isIdle?: boolean;
  /** Why it destroys nothing now, as it was asked to. */
  rest?: Objection;
  trouble?: Objection;
}

export function emptyMeasure(policyId: number): Measure {
  return { policyId, due: 0, held: 0, blockedBy: {}, oldestDueAt: null, forecast: [] };
}

export interface ExportedRecord {
  fields: Record<string, unknown>;
  mediaIds?: readonly string[];
  /** Set if its content could not be recovered. */
  missing?: string;
}
