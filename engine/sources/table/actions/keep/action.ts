import { only } from "../../../../expiry/judge.ts";
import type { Action } from "../action.ts";

/** For a table whose rows the map has an erasure leave. Holds and exports reach it, and nothing in it is ever due. */
export const keepAction: Action = {
  isAskedBy: ({ keep }) => keep !== undefined,
  write: "none",
  check: async () => ({}),
  grants: () => ({ deletes: false, inserts: false, updates: [] }),
  apply: async (_batch, _plan, doomed) => ({ gone: only(doomed, () => false) }),
  describe: ({ keep }) => ({ fate: "stays", details: [`An erasure leaves it: ${keep}`] }),
};
