import { writeFileSync } from "node:fs";
import { query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { witnessDeletes } from "../support/witness.ts";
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

/** Two of each role, and a policy in force for each source. */
export async function install(world: World) {
  const { kubectl } = world.plane;
  await kubectl(["apply", "-f", "crds/"]);
  await kubectl(["create", "namespace", NAMESPACE]);
  await kubectl(["wait", "--for=condition=Established", "-f", "crds/"]);
  await world.migrate();
  await query(
    world.storeUrl(),
    "CREATE TABLE event (id text PRIMARY KEY, at timestamptz NOT NULL, owner text NOT NULL); CREATE INDEX ON event (at)",
  );
  await witnessDeletes(world.storeUrl(), { messages: "lapse.messages", table: "public.event" }, LINGER_SECONDS);
  await witnessDeletes(world.keysUrl, { keys: "lapse_keys.keys" }, LINGER_SECONDS);
  await Promise.all([world.join("operator"), world.join("operator")]);

  // As the kubelet would mount it.
  const secret = await eventually(() => kubectl(["get", "secret/lapse-keyring", "-o=jsonpath={.data.keyring\\.json}"]));
  writeFileSync(world.keyringFile, Buffer.from(secret, "base64"));
  const items = Object.entries(POLICIES).map(([name, spec]) => ({
    apiVersion: "lapse.dev/v1",
    kind: "RetentionPolicy",
    metadata: { name, namespace: NAMESPACE },
    spec,
  }));
  await kubectl(["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  await Promise.all(["worker", "worker", "api", "api"].map(world.join));
  await kubectl(["-n", NAMESPACE, "wait", "--for=condition=Ready", "rp", "--all", "--timeout=60s"]);
}
