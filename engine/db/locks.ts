/** The first key of each advisory lock that Lapse takes. Processes of different releases share them, so none may change its meaning. */
export const LOCKS = {
  // The migrations have these two as numbers, in lapse.fence and lapse.take_slot.
  fence: 1279348819,
  batchSlot: 1279348820,
  migration: 1279348821,
  auditChain: 1279348822,
  tableClaims: 1279348823,
  leader: 1279348830,
  breaker: 1279348831,
  erasureList: 1279348832,
  /** A policy's id is added to this one, so it stays last. */
  windows: 1279400000,
} as const;
