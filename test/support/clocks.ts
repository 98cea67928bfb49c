import type { Lapse } from "./lapse.ts";

/** Sets the default store's clock this far ahead. The detector reads the real one, so it is told what has come due. */
export function setStoreClock(lapse: Lapse, ahead: number) {
  return lapse.sql(`CREATE OR REPLACE FUNCTION lapse.clock() RETURNS float8 LANGUAGE sql VOLATILE
    RETURN floor(date_part('epoch', clock_timestamp()) * 1000) + ${ahead};
    UPDATE lapse.messages SET due_at = now() WHERE due_at <= lapse.at(lapse.clock())`);
}

/** Sets the store's clock and this process's this far ahead, and restarts the operator on them. */
export async function travel(lapse: Lapse, ahead: number) {
  await lapse.stopOperator();
  lapse.engine.clock = () => Date.now() + ahead;
  await setStoreClock(lapse, ahead);
  await lapse.startOperator();
}
