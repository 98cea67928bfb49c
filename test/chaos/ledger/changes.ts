// The changes that the ledger's engineers and compliance keep making. Each resolves once it is over.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { HOUR } from "../../../engine/rules/duration.ts";
import type { Dice } from "../../support/dice.ts";
import type { LedgerHistory, Minimum, Table, Terms } from "../checker/ledgerHistory.ts";
import { compliance } from "../holds.ts";
import { deletePolicy, enforce, resourceOf } from "../resources.ts";
import { LEDGER, type World } from "../world.ts";
import { policyOf } from "./install.ts";
import type { Application } from "./rows.ts";

export const CUSTOMERS = Array.from({ length: 8 }, (_, index) => `customer-${index}`);
export const SHORTEST_AGE = 2000;
const MINIMUM_AGE = 15_000;

export function ruleChanges(world: World, history: LedgerHistory, app: Application, signal: AbortSignal) {
  const aWhile = (dice: Dice, least = 3000) =>
    sleep(dice.between(least, 9000), null, { signal }).catch(() => undefined);
  const holds = compliance(world, LEDGER, history.holds);

  async function setPolicy(table: Table, age: number, state: Terms["state"] = "running") {
    const terms: Terms = { table, age, state, from: Date.now(), until: Infinity };
    history.terms.push(terms);
    const policy = policyOf(table, age, state === "suspended");
    terms.until = await (state === "deleted" ? deletePolicy : enforce)(world, policy);
    return terms;
  }

  return {
    holds,
    setPolicy,
    /** Shortens, lengthens, suspends, deletes or re-creates a policy. */
    async changePolicy(table: Table, dice: Dice) {
      const state = dice.pick(["running", "running", "suspended", "deleted"] as const);
      await setPolicy(table, SHORTEST_AGE * dice.between(1, 4), state);
      await aWhile(dice);
    },
    async holdAndWiden(dice: Dice) {
      const hold = await holds.place([dice.pick(CUSTOMERS)]);
      await aWhile(dice);
      await holds.place([dice.pick(CUSTOMERS)], hold.name);
      await aWhile(dice);
      await holds.release(hold);
      await aWhile(dice);
    },
    async keepForMinimum(dice: Dice) {
      const table = dice.pick(["note", "contact", "metric"] as const);
      const name = `law-${history.minimums.length}`;
      const spec = {
        reason: "Chaos",
        minAge: `${MINIMUM_AGE / 1000}s`,
        table: { name: table, clock: { column: "at" } },
      };
      const put = (more = {}) => enforce(world, resourceOf(LEDGER, "RetentionMinimum", name, { ...spec, ...more }));
      const minimum: Minimum = { table, age: MINIMUM_AGE };
      history.minimums.push(minimum);
      minimum.effectiveAt = await put();
      await aWhile(dice);
      minimum.releaseAskedAt = Date.now();
      await put({ release: { reason: "Repealed" } });
      await aWhile(dice);
    },
    /** Someone whose rows are far from due asks to be erased, perhaps while they are held. */
    async erase(dice: Dice) {
      const [owner, name] = [`leaver-${randomUUID()}`, `request-${history.erasures.length}`];
      const clock = Date.now() + HOUR;
      for (const table of ["note", "contact", "upload"] as const) await app.insert(table, owner, { clock });
      const hold = dice.chance(0.5) && (await holds.place([owner]));
      const erasure = { owner, from: Date.now(), until: Infinity };
      history.erasures.push(erasure);
      await enforce(
        world,
        resourceOf(LEDGER, "ErasureRequest", name, { reference: name, subjects: { accounts: [owner] } }),
      );
      erasure.until = Date.now();
      await aWhile(dice);
      if (hold) await holds.release(hold);
    },
    async undo(dice: Dice) {
      await aWhile(dice, 5000);
      const suspension = await setPolicy("upload", SHORTEST_AGE, "suspended");
      const { code } = await world.command("restore", "upload", "--since", "1h");
      if (code === 0) history.restores.push({ from: suspension.until, until: Date.now() });
      await setPolicy("upload", SHORTEST_AGE);
    },
  };
}
