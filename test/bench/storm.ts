import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT } from "../support/processes.ts";
import { plotLag } from "./plot.ts";
import { byKey, quantile, type Rig, rounds, SCALE, until } from "./rig.ts";
import { isDrained, seedMessages, settle } from "./seed.ts";
import { atRate, lagsAtRate, lasting, sender } from "./traffic.ts";

const STORM = 200_000 * SCALE;
const SEEDING = 12_000 * SCALE;
/** Well under the top rate. */
const RATE = 200;
const QUIET_RATE = 20;
const CALM_SECONDS = 4;

const p99 = (lags: { lag: number }[]) =>
  quantile(
    lags.map(({ lag }) => lag),
    0.99,
  );

/** Sends and lag, calm and in a storm. The operator runs throughout, as it would in a cluster. */
export async function benchStorm(rig: Rig) {
  await rig.lapse.policy("default", { messages: { maxAge: "1h" } }, { namespace: "quiet" });
  const port = await rig.startApi();
  const [send, sendQuietly] = [await sender(rig, port, "chat", 16), await sender(rig, port, "quiet", 16)];
  await atRate(RATE, send, lasting(CALM_SECONDS));
  const lagP99Seconds = await rounds(async () => p99(await lagsAtRate(rig, send, RATE, lasting(CALM_SECONDS))));

  const both = (going: (elapsed: number) => boolean) =>
    Promise.all([atRate(RATE, send, going), lagsAtRate(rig, sendQuietly, QUIET_RATE, going)]);
  const storms = await rounds(async (round) => {
    const [calm] = await both(lasting(CALM_SECONDS));
    await rig.freezeWorker();
    // It falls due once it is all there. A storm that is late from the start gives way to nothing.
    const dueAt = Date.now() + SEEDING;
    await seedMessages(rig, { count: STORM, dueAt, spread: 1000 });
    await settle(rig);
    await sleep(dueAt - Date.now());
    const startedAt = Date.now();
    let endedAt: number | undefined;
    rig.thawWorker();
    const ending = until(() => isDrained(rig, dueAt + 1000), 100).then(() => {
      endedAt = Date.now();
    });
    const [stormy, quiet] = await both(() => endedAt === undefined);
    await ending;
    if (process.env.PLOT && round === 0) {
      const { rows } = await rig.store.query(
        "SELECT lapse.ms(at) AS at, (detail->>'records')::int AS records FROM lapse.audit WHERE kind = 'receipt' AND namespace = 'chat' AND at >= lapse.at($1) ORDER BY 1",
        [startedAt],
      );
      writeFileSync(join(ROOT, "docs/images/storm.svg"), plotLag(startedAt, STORM, rows, quiet));
    }
    return {
      sendP99StormRatio: quantile(stormy, 0.99) / quantile(calm, 0.99),
      quietTenantLagP99Seconds: p99(quiet),
      sendP99CalmMilliseconds: quantile(calm, 0.99),
      sendP99StormMilliseconds: quantile(stormy, 0.99),
      stormSeconds: (endedAt - startedAt) / 1000,
    };
  });
  return { lagP99Seconds, ...byKey(storms) };
}
