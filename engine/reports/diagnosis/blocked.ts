const ADVICE: Record<string, string> = {
  ForeignKey: "Rows of another table still refer to them. Give that table a policy, or list it in this one's cascade.",
  HeldDependent: "Deleting them would change a held row. They go when the hold ends.",
  HeldParent: "A held row keeps them. They go when the hold ends.",
  Minimum: "Deleting them would change a row that a minimum keeps. They go when it ends.",
  Trigger: "A trigger refuses or skips the delete. Ask the table's owner.",
  Constraint: "A constraint refuses the delete. Ask the table's owner.",
  UnreadableUndoCopy: "Their undo copy cannot be read. The log has the cause.",
  ArchiveFailing: "Their archive file cannot be read, rewritten or removed. `lapse status` has the cause.",
  Locked: "The application has a row locked. Lapse tries again by itself.",
  TooSlow: "The delete takes too long. Check that the foreign keys to this table have indexes.",
  TooManyDependents: "Too many rows depend on them. Give the dependent table a policy of its own.",
  StillDue: "The stamp does not make the policy's condition false. Mend the condition.",
  UnseenChange: "The delete changed more rows than Lapse had checked, and was undone. Look for a trigger.",
  NotArchived:
    "A trigger kept them, or rows that go with them, out of the archive, so the move was undone. Ask its owner.",
  NoPartition: "The table that they would be written to has no partition for them. Add one.",
  Erasing: "An erasure request has listed them, so they are not archived. Its status says what it waits for.",
  ExpressionFailed: "The policy's condition or clock fails on them. Mend the rows, or the expression.",
  TooLargeToCopy:
    "They are too large for one copy. Give their dependents a policy of their own, or remove undoFor or archive.",
  ClockBefore1971: "Their clock is before 1971, which is taken for unset. Mend the values, or the clock's unit.",
};

/** The way out for one of the causes in `blockedBy`. */
export function blockedCauseInWords(cause: string): string {
  return ADVICE[cause.split(" ")[0] ?? ""] ?? "Lapse tries them again from time to time.";
}
