// Each fault does its harm, and resolves once it has been undone.
import { setTimeout as sleep } from "node:timers/promises";
import type { Dice } from "../support/dice.ts";
import { connect, query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { ACCOUNTS } from "./client.ts";
import type { Load } from "./load.ts";
import type { Member, World, WorldOptions } from "./world.ts";

interface Scene {
  world: World;
  load: Load;
  dice: Dice;
}

export interface Fault {
  /** Two faults run together only if they have none of these in common. */
  takes: ("workers" | "api" | "operator" | "store" | "keys" | "bucket" | "kubernetes")[];
  run(scene: Scene): Promise<unknown>;
}

const aWhile = ({ dice }: Scene) => sleep(dice.between(2000, 6000));

/** Resolves while a worker has deleted messages or rows and not yet committed, with that worker. */
async function midBatch({ world }: Scene) {
  const client = await connect(world.primary.url);
  try {
    for (const deadline = Date.now() + 45_000; Date.now() < deadline; await sleep(5)) {
      const { rows } = await client.query("SELECT application_name FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
      const worker = world.inRole("worker").find(({ name }) => rows.some((row) => row.application_name === name));
      if (worker) return worker;
    }
    throw new Error("No worker has deleted anything for 45 s.");
  } finally {
    void client.end();
  }
}

function leader({ world }: Scene) {
  const leads = ({ output }: Member) =>
    Math.max(output().lastIndexOf("now leads"), output().lastIndexOf("now applies")) >
    output().lastIndexOf("no longer");
  return eventually(() => world.inRole("operator").find(leads), 60_000);
}

async function kill({ world }: Scene, member: Member) {
  // Under `lapse run`, two faults can pick the same process.
  if (!world.members.has(member)) return;
  await world.leave(member, "SIGKILL");
  await world.join(member.role);
}

async function freeze(members: Member[], during: () => Promise<unknown>) {
  for (const { child } of members) child.kill("SIGSTOP");
  await during();
  for (const { child } of members) child.kill("SIGCONT");
}

/** A hold on everyone. It covers whatever a worker is in the middle of. */
const holdAll = ({ load }: Scene, patience: number) => Promise.race([load.hold(ACCOUNTS, 3000), sleep(patience)]);

/** The standby misses the primary's last moments, and with them a hold that has become Active. */
async function failOver(scene: Scene) {
  const { world, load, dice } = scene;
  const old = world.primary;
  const standby = world.owned(await old.standby());
  const from = Date.now();
  const [{ lsn }] = await query(old.url, "SELECT pg_current_wal_lsn() AS lsn");
  await eventually(async () => (await query(standby.url, "SELECT WHERE pg_last_wal_replay_lsn() >= $1", [lsn]))[0]);
  await query(standby.url, "ALTER SYSTEM SET primary_conninfo = ''");
  await query(standby.url, "SELECT pg_reload_conf()");
  await Promise.race([load.hold(dice.shuffled(ACCOUNTS).slice(0, 6), 8000), sleep(3000)]);
  await midBatch(scene);
  await old.halt("crash");
  world.lost.push({ from, until: Date.now() });
  await query(standby.url, "SELECT pg_promote()");
  world.formerPrimaries.push(old);
  world.primary = standby;
  world.proxies.store.mend(standby.port);
}

/** Each process makes way for one of this build. As under Helm, the roles roll side by side. */
export async function roll(world: World) {
  world.runsRelease = false;
  await world.migrate();
  const replace = async (members: Member[]) => {
    for (const member of members) {
      await world.join(member.role);
      await world.leave(member, "SIGTERM");
      if ((await member.exited) !== 0) throw new Error(`A ${member.role} did not stop cleanly:\n${member.output()}`);
    }
  };
  await Promise.all([...Map.groupBy(world.members, ({ role }) => role).values()].map(replace));
}

/** The API server answers half of all requests in this way. */
function misbehave(answer: () => unknown): Fault {
  return {
    takes: ["kubernetes"],
    async run(scene) {
      const mend = scene.world.plane.intercept(() => scene.dice.chance(0.5) && answer());
      await aWhile(scene);
      mend();
    },
  };
}

const DOUBLE_JOBS = `INSERT INTO lapse_jobs.job (name, data, priority, policy, singleton_key)
  SELECT name, data, priority, policy, gen_random_uuid() FROM lapse_jobs.job LIMIT 4`;

async function meddleWithJobs({ world }: Scene, statement: string) {
  const client = await connect(world.storeUrl());
  for (const deadline = Date.now() + 3000; Date.now() < deadline; await sleep(20)) await client.query(statement);
  await client.end();
}

function hang(part: keyof World["proxies"]): Fault {
  return {
    takes: [part],
    async run(scene) {
      if (part === "store") await midBatch(scene);
      scene.world.proxies[part].cutOff();
      await aWhile(scene);
      scene.world.proxies[part].mend();
    },
  };
}

const EVERYTHING: Fault["takes"] = ["workers", "api", "operator", "store", "keys", "kubernetes"];

/** Of a release that this build does not know. */
const LATER_MIGRATION = `ALTER TABLE lapse.messages ADD added_later text;
  INSERT INTO lapse.migrations (name, breaking) VALUES ('999_later', false)`;

export const FAULTS: Record<string, Fault> = {
  "kill-worker": { takes: ["workers", "store"], run: async (scene) => kill(scene, await midBatch(scene)) },
  "freeze-worker": {
    takes: ["workers", "store"],
    // Some thaw before Postgres has given up on their transaction, and some after.
    run: async (scene) => freeze([await midBatch(scene)], () => holdAll(scene, scene.dice.pick([3000, 10_000]))),
  },
  "freeze-all-workers": {
    takes: ["workers"],
    run: (scene) => freeze(scene.world.inRole("worker"), () => aWhile(scene)),
  },
  "kill-operator": { takes: ["operator"], run: async (scene) => kill(scene, await leader(scene)) },
  "freeze-operator": {
    takes: ["operator"],
    // The longer outlasts its Lease, so that it wakes up deposed.
    run: async (scene) => freeze([await leader(scene)], () => sleep(scene.dice.pick([4000, 20_000]))),
  },
  "kill-api": { takes: ["api"], run: (scene) => kill(scene, scene.world.inRole("api")[0]) },
  "freeze-api": { takes: ["api"], run: (scene) => freeze([scene.world.inRole("api")[0]], () => aWhile(scene)) },
  "crash-store": {
    takes: ["store"],
    async run(scene) {
      await midBatch(scene);
      await scene.world.primary.halt(scene.dice.pick(["crash", "crash", "fast"]));
      await sleep(scene.dice.between(0, 3000));
      await scene.world.primary.boot();
    },
  },
  "fail-over": { takes: ["store"], run: failOver },
  "crash-keys": {
    takes: ["keys"],
    async run(scene) {
      await scene.world.keyServer.halt("crash");
      await aWhile(scene);
      await scene.world.keyServer.boot();
    },
  },
  "bucket-away": {
    takes: ["bucket"],
    async run(scene) {
      scene.world.proxies.bucket.refuse();
      await aWhile(scene);
      scene.world.proxies.bucket.mend();
    },
  },
  "kill-apiserver": {
    takes: ["kubernetes"],
    async run({ world }) {
      await world.plane.halt();
      await world.plane.boot();
    },
  },
  "hang-store": hang("store"),
  "hang-keys": hang("keys"),
  "hang-bucket": hang("bucket"),
  "hang-apiserver": hang("kubernetes"),
  "wipe-jobs": { takes: ["store"], run: (scene) => meddleWithJobs(scene, "DELETE FROM lapse_jobs.job") },
  "double-jobs": { takes: ["store"], run: (scene) => meddleWithJobs(scene, DOUBLE_JOBS) },
  "skew-clocks": {
    takes: ["workers", "api", "operator"],
    async run(scene) {
      const toggle = () => {
        for (const { child } of scene.world.members) child.kill("SIGUSR2");
      };
      toggle();
      await aWhile(scene);
      toggle();
    },
  },
  "apiserver-429": misbehave(() => 429),
  "apiserver-500": misbehave(() => 500),
  "slow-apiserver": misbehave(() => sleep(1500)),
  "later-migration": {
    takes: EVERYTHING,
    async run({ world }) {
      await query(world.storeUrl(), LATER_MIGRATION);
      await roll(world);
    },
  },
  // Not a fault, but one more destroyer to race the workers. It may fail beside a real one.
  sweep: { takes: [], run: async ({ world }) => (await world.launch("sweep")).exited },
};

/** The faults that a seed picks from. */
export function faultNames({ setup }: WorldOptions) {
  return Object.keys(FAULTS).filter((name) => !(setup === "run" && FAULTS[name].takes.join() === "kubernetes"));
}
