/** A problem needs a person. A decision waits for one. A notice is only worth knowing. */
export type Severity = "problem" | "decision" | "notice";

export interface Cause {
  severity: Severity;
  means: string;
  /** It names nothing, so it can stand in for the message about a secret resource. */
  fix: string;
  /** The chart's alert, which has an entry in the runbook. */
  alert?: string;
  /** With "late", records stay that should have gone. With "stopped", none goes until it is mended. */
  effect?: "late" | "stopped";
}

const causes = {
  StoreDown: {
    severity: "problem",
    means: "A store does not answer, so what it has is unknown.",
    fix: "Bring the database back. Lapse then catches up by itself.",
    alert: "LapseStoreDown",
    effect: "stopped",
  },
  ReadOnly: {
    severity: "problem",
    means: "A store takes no writes.",
    fix: "Point Lapse at the primary, or turn default_transaction_read_only off.",
    alert: "LapseStoreDown",
    effect: "stopped",
  },
  NoKeyring: {
    severity: "problem",
    means: "The keyring is missing, or is another installation's.",
    fix: "Put the keyring, or its backup, back.",
    alert: "LapseKeyringBroken",
    effect: "stopped",
  },
  BadFile: {
    severity: "problem",
    means: "A file in the folder cannot be read. It may be a hold, so nothing is destroyed.",
    fix: "Run `lapse validate` on the folder, and mend the file that it names.",
    alert: "LapseManifestInvalid",
    effect: "stopped",
  },
  Unconfirmed: {
    severity: "problem",
    means:
      "A store has restarted, or been restored or handed over, and destroys nothing until its rules are confirmed.",
    fix: "The operator or `lapse run` does that by itself. If this lasts, read its log.",
    alert: "LapseRulesUnconfirmed",
    effect: "stopped",
  },
  Paused: {
    severity: "problem",
    means: "Someone ran `lapse pause`.",
    fix: "Ask them, and run `lapse resume` with the same namespace.",
    alert: "LapsePaused",
    effect: "stopped",
  },
  NamespaceStopped: {
    severity: "problem",
    means: "A hold or a minimum in the namespace cannot be read or placed, so nothing is destroyed there.",
    fix: "That rule's status says why.",
    alert: "LapseNamespaceStopped",
    effect: "stopped",
  },
  ClockSkew: {
    severity: "problem",
    means: "A store's clock is far ahead, so workers refuse it.",
    fix: "Mend time synchronisation on whichever side is wrong.",
    alert: "LapseClockSkew",
    effect: "stopped",
  },
  Suspended: {
    severity: "problem",
    means: "Nothing is destroyed while the policy is suspended. Messages are still hidden on time.",
    fix: "Remove `suspend` from its manifest. A change that waits for approval leaves it suspended.",
    alert: "LapsePolicySuspended",
    effect: "stopped",
  },
  BreakerTripped: {
    severity: "problem",
    means: "The policy stopped at guard.maxPerHour.",
    fix: "Find out why so much is due, and then run `lapse resume --policy` with its name.",
    alert: "LapseBreakerTripped",
    effect: "stopped",
  },
  Stopped: {
    severity: "problem",
    means: "A policy in force cannot run, most often because its table has changed.",
    fix: "Its message has the cause, and any SQL to run.",
    alert: "LapsePolicyStopped",
    effect: "stopped",
  },
  PurgeFailing: {
    severity: "problem",
    means: "A purge target refuses to remove copies, or does not answer.",
    fix: "Mend the target, and run `lapse purge retry`.",
    alert: "LapsePurgeFailing",
    effect: "stopped",
  },
  ArchiveFailing: {
    severity: "problem",
    means: "One of a policy's archive files cannot be uploaded, read or removed.",
    fix: "Mend the target, and Lapse tries again by itself. If the store was restored, run `lapse archive verify`.",
    alert: "LapseArchiveFailing",
    effect: "late",
  },
  SchemaStopped: {
    severity: "problem",
    means: "A policy with `schemas` cannot run in some of them, and goes on in the others.",
    fix: "Its message names them, with the cause.",
    alert: "LapsePolicyStopped",
    effect: "late",
  },
  Blocked: {
    severity: "problem",
    means: "Rows are due, and a foreign key, a trigger or the like keeps them.",
    fix: "The message names it, and the way out.",
    alert: "LapseRowsBlocked",
    effect: "late",
  },
  MissedHours: {
    severity: "problem",
    means: "A policy's hours have come and gone, and rows that were due before them are left.",
    fix: "Run Lapse during those hours, or lengthen them.",
    alert: "LapseExpiryLate",
    effect: "late",
  },
  RateLimited: {
    severity: "problem",
    means: "More is due than the policy's own limit lets by in time.",
    fix: "Raise maxRowsPerSecond, or `lagObjective`.",
    alert: "LapseExpiryLate",
    effect: "late",
  },
  Late: {
    severity: "problem",
    means: "Records have waited for longer than the objective.",
    fix: "Check that the workers or `lapse run` are running, and keep up. If Lapse runs from cron, set `lagObjective` above its interval.",
    alert: "LapseExpiryLate",
    effect: "late",
  },
  ErasureOverdue: {
    severity: "problem",
    means: "An erasure request is 25 days old, and has records left that no obligation keeps.",
    fix: "A legal deadline may be near, so tell whoever filed it. `lapse status` says what it waits for.",
    alert: "LapseErasureOverdue",
    effect: "late",
  },
  ErasureStuck: {
    severity: "problem",
    means: "An erasure request was refused, or cannot finish without a person.",
    fix: "`lapse status` has its name, and the way out.",
    alert: "LapseErasureStuck",
    effect: "late",
  },
  ErasureReappeared: {
    severity: "problem",
    means: "Rows that a request erased are back.",
    fix: "`lapse status` has its name: run `lapse erasure reapply` with that.",
    alert: "LapseErasureReappeared",
    effect: "late",
  },
  HoldNotActive: {
    severity: "problem",
    means: "A hold is not in force as it is written.",
    fix: "Do not report it as in place. `lapse status` has its name, and the way out.",
    alert: "LapseHoldNotActive",
  },
  HoldIncomplete: {
    severity: "problem",
    means: "A policy goes on deleting from a table that a hold cannot reach.",
    fix: "Give the policy a column for the hold's subjects, or suspend it. `lapse status` names it.",
    alert: "LapseHoldIncomplete",
  },
  MinimumNotActive: {
    severity: "problem",
    means: "A minimum is not in force as it is written.",
    fix: "Its message has the way out.",
    alert: "LapseMinimumNotActive",
  },
  MapIncomplete: {
    severity: "problem",
    means: "A DataMap is not in force, or leaves out a table that looks personal.",
    fix: "Run `lapse check` on the manifests.",
    alert: "LapseMapIncomplete",
  },
  Refused: {
    severity: "problem",
    means: "A policy's spec is not in force. Any earlier version goes on.",
    fix: "Its message has the way out.",
    alert: "LapsePolicyNotReady",
  },
  AuditGap: {
    severity: "problem",
    means: "The audit log lacks entries that it had at a checkpoint.",
    fix: "If a restore explains that, run `lapse audit acknowledge --reason Restored`. Otherwise find out who can write to the store.",
    alert: "LapseAuditGap",
  },
  AuditBroken: {
    severity: "problem",
    means:
      "The audit log is not intact, or could not be checked. Only `lapse audit verify`, reports and the console read all of it.",
    fix: "Keep a backup of the store as it is, and find out who can write to it.",
  },
  HarmsDatabase: {
    severity: "problem",
    means: "Lapse's own tables break a backup or a publication of the database.",
    fix: "The message has the setting, or the SQL to run.",
  },
  AwaitingApproval: {
    severity: "decision",
    means: "A policy's spec would destroy more than its guard allows.",
    fix: "If that is meant, set the annotation that the message gives.",
    alert: "LapsePolicyNotReady",
  },
  CatchingUp: {
    severity: "notice",
    means: "A first backlog is shrinking.",
    fix: "Wait. The message has an estimate of its end.",
  },
  OutsideHours: { severity: "notice", means: "A policy waits for its hours.", fix: "Nothing." },
  UnsetClocks: {
    severity: "notice",
    means: "Rows have a clock before 1971, or an id with no time in it. That is taken for unset, so they never expire.",
    fix: "Mend the values, or the clock's unit.",
  },
  DryRun: {
    severity: "notice",
    means: "It has been counted, and does nothing.",
    fix: "Remove `dryRun` to put it in force.",
  },
  Pending: { severity: "notice", means: "It is on its way.", fix: "Wait." },
  Unprotected: {
    severity: "notice",
    means: "The application itself can still change or delete held rows.",
    fix: "Run `lapse protect`, and then what it prints.",
  },
  Unmatched: {
    severity: "notice",
    means: "Some of a hold's subjects match no record so far.",
    fix: "Look for typos. `lapse status` lists them.",
  },
  ThrottleFailing: {
    severity: "problem",
    means: "A store's throttleQuery fails, so deletes go on without it.",
    fix: "Mend the query, or grant Lapse's role what it reads.",
  },
  Warning: { severity: "notice", means: "A rule does something that you may not expect.", fix: "Read the message." },
} satisfies Record<string, Cause>;

export type CauseName = keyof typeof causes;

/** Every cause, in the order in which problems are listed. The first that touches a policy is the one that its status gives. */
export const CAUSES: Record<CauseName, Cause> = causes;
