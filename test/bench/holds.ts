import { MINUTE } from "../../engine/rules/duration.ts";
import { byWorker, DUE, rateOf } from "./messages.ts";
import { median, quantile, type Rig, rounds, SCALE, seconds, until } from "./rig.ts";
import { isDrained, seedMessages, settle } from "./seed.ts";
import { lagsAtRate, lasting, sender } from "./traffic.ts";

const HOLDS = 1000;
const ACCOUNTS_EACH = 100;
const HELD = 1_000_000 * SCALE;

/** What many holds cost the reaper, what many held rows cost the others, and how soon those go on release. */
export async function benchHolds(rig: Rig) {
  const { lapse } = rig;
  const rates = async () => {
    await lapse.stopOperator();
    await rig.freezeWorker();
    await rateOf(rig, DUE / 10, () => byWorker(rig));
    const measured = await rounds(async () => (await rateOf(rig, DUE, () => byWorker(rig))).rate);
    rig.thawWorker();
    await lapse.startOperator();
    return measured;
  };
  const without = median(await rates());
  for (let from = 0; from < HOLDS; from += 50) {
    const accounts = (hold: number) => Array.from({ length: ACCOUNTS_EACH }, (_, at) => `custodian-${hold}-${at}`);
    await Promise.all(
      Array.from({ length: 50 }, (_, at) =>
        lapse.hold(`case-${from + at}`, { subjects: { accounts: accounts(from + at) } }),
      ),
    );
  }
  const rateWithManyHolds = (await rates()).map((rate) => rate / without);

  const send = await sender(rig, await rig.startApi(), "chat");
  const lag = () =>
    rounds(async () =>
      quantile(
        (await lagsAtRate(rig, send, 100, lasting(4))).map(({ lag }) => lag),
        0.99,
      ),
    );
  const lagP99NoneHeld = await lag();
  const dueAt = Date.now() - MINUTE;
  await seedMessages(rig, { count: HELD, dueAt, spread: 10_000, sender: "custodian-0-0" });
  await until(() => isDrained(rig, dueAt + 10_000), 250);
  await rig.freezeWorker();
  await settle(rig);
  rig.thawWorker();
  if ((await lapse.count("lapse.messages WHERE lane = 'held'")) !== HELD)
    throw new Error("Some held messages are gone.");
  const lagP99MillionHeld = await lag();
  const releaseSeconds = await seconds(async () => {
    await lapse.release("case-0");
    await until(async () => (await lapse.count("lapse.reviews")) + (await lapse.count("lapse.tombstones")) === 0, 250);
  });
  if ((await lapse.count("lapse.messages")) > 0) throw new Error("Some released messages are left.");
  return { rateWithManyHolds, lagP99NoneHeld, lagP99MillionHeld, releaseSeconds: [releaseSeconds] };
}
