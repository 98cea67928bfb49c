import { query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { witnessDeletes } from "../support/witness.ts";
import { declare, enforce, resourceOf } from "./resources.ts";
import { NAMESPACE, type World } from "./world.ts";

export const ROW_AGE = 5000;
const LINGER_SECONDS = 0.04;

const POLICIES = {
  default: { messages: { maxAge: "1h", saving: true, fetchGrace: "1s" } },
  posts: { external: { maxAge: "1h" }, purge: ["content"] },
  events: {
    table: { name: "event", clock: { column: "at" }, maxAge: `${ROW_AGE / 1000}s`, subjects: { accounts: ["owner"] } },
  },
};

/** Two of each role that can have two, and a policy in force for each source. */
export async function install(world: World) {
  const { control } = world;
  await world.migrate();
  await query(
    world.storeUrl(),
    "CREATE TABLE event (id text PRIMARY KEY, at timestamptz NOT NULL, owner text NOT NULL); CREATE INDEX ON event (at)",
  );
  await witnessDeletes(world.storeUrl(), { messages: "lapse.messages", table: "public.event" }, LINGER_SECONDS);
  await witnessDeletes(world.keysUrl, { keys: "lapse_keys.keys" }, LINGER_SECONDS);
  const policies = Object.entries(POLICIES).map(([name, spec]) => resourceOf(NAMESPACE, "RetentionPolicy", name, spec));
  for (const policy of policies) await declare(world, policy);
  await Promise.all([control.role, control.role].map((role) => world.join(role)));
  await eventually(() => control.mountKeyring(world.keyringFile).then(() => true));
  await Promise.all(
    [...(control.role === "run" ? [] : ["worker", "worker"]), "api", "api"].map((role) => world.join(role)),
  );
  for (const policy of policies) await enforce(world, policy);
}
