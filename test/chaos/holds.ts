import type { History, Hold } from "./checker/history.ts";
import { declare, untilReason } from "./resources.ts";
import type { World } from "./world.ts";

/** Places and releases holds as compliance would, and believes only their status. */
export function compliance(world: World, history: History) {
  const specOf = ({ accounts }: Hold) => ({ reason: "Chaos", subjects: { accounts } });
  return {
    /** Resolves once the hold is Active. */
    async place(accounts: string[]) {
      const hold: Hold = { name: `case-${history.holds.length}`, accounts, appliedAt: Date.now() };
      history.holds.push(hold);
      await declare(world, "LegalHold", hold.name, specOf(hold));
      hold.effectiveAt = Date.parse((await untilReason(world, "LegalHold", hold.name, "Active")).effectiveAt);
      return hold;
    },
    async release(hold: Hold) {
      hold.released = { from: Date.now(), until: Infinity };
      await declare(world, "LegalHold", hold.name, { ...specOf(hold), release: { reason: "Closed" } });
      await untilReason(world, "LegalHold", hold.name, "Released");
      hold.released.until = Date.now();
    },
  };
}
