import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { type Installation, SYSTEM, TENANT } from "../support/installation.ts";
import { query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { checkOutRelease } from "../support/released.ts";
import { prepare } from "./plane.ts";
import { stepsFor, untilPasses } from "./steps.ts";

const STORM = 60_000;
const POLICY_CRD = "crd/retentionpolicies.lapse.dev";

// One installation, which starts as the last release, and each test goes on from the last.
let lapse: Installation;
let steps: ReturnType<typeof stepsFor>;
let held: string;
const kubectl = (...args: string[]) => lapse.plane.kubectl(args);
const workers = async () => (await lapse.read(SYSTEM, "deploy/lapse-worker")).spec.replicas;

beforeAll(async () => {
  const released = checkOutRelease();
  const values = {
    lagObjective: "2s",
    sweep: { suspend: true },
    workers: { podStartup: "10m", scaleDownAfter: "3s", fleets: { default: { max: 2 } } },
  };
  lapse = await prepare(values, { released: { program: released.program } });
  steps = stepsFor(lapse);
  await lapse.deployChart(join(released.folder, "charts/lapse"), "--set=image.tag=released");
  await steps.setPolicy("default", { maxAge: "1h" });
  await steps.converse("talk", ["ann", "ben"]);
  await steps.converse("held", ["ann", "cy"]);
  await steps.placeHold("case-1", ["cy", "dee"]);
  held = await steps.send("ann", "held", 1);
}, 240_000);
afterEach(({ task }) => {
  if (task.result.state === "fail") console.error(lapse.runner.logs());
});
afterAll(() => lapse?.stop());

/** Sends a lasting and a brief message several times a second, until the returned function is called. */
function keepSending() {
  const sent = { lasting: [] as string[], brief: [] as string[] };
  let stopped = false;
  const sending = (async () => {
    for (; !stopped; await sleep(200)) {
      sent.lasting.push(await steps.send("ann", "talk"));
      sent.brief.push(await steps.send("ann", "talk", 1));
    }
    return sent;
  })();
  sending.catch(() => {});
  return () => {
    stopped = true;
    return sending;
  };
}

test("a storm in the forecast raises the replica count before any of it is due", async () => {
  expect(await workers()).toBe(1);
  const copies = `INSERT INTO lapse.messages
    SELECT copy.* FROM lapse.messages m, generate_series(1, ${STORM}) n, LATERAL jsonb_populate_record(m,
      jsonb_build_object('id', md5(n::text)::uuid, 'conversation_id', 'storm')) copy WHERE m.id = $1`;
  const model = await steps.send("ann", "talk", 600);
  await query(lapse.secrets.default, copies, [model]);
  await untilPasses(async () => expect(await workers()).toBe(2), 60_000);
  expect(await steps.receipts()).toBe(0);
  await untilPasses(async () => expect(await steps.eventsOf(SYSTEM, "lapse-worker")).toMatch(/ScaledUp .* forecast/));
});

test("an upgrade from the last release under load loses nothing and keeps the replica count, and a rollback leaves the CRDs", async () => {
  const schema = "/spec/versions/0/schema/openAPIV3Schema/properties";
  const statusDefault = async () =>
    (await lapse.read(SYSTEM, POLICY_CRD)).spec.versions[0].schema.openAPIV3Schema.properties.status.default;
  expect(await statusDefault()).toBeUndefined();
  const stopSending = keepSending();
  const firstPods = ["operator", "worker", "api"].flatMap(lapse.running);

  await lapse.deploy();
  expect(await statusDefault()).toEqual({ observedGeneration: -1 });
  await eventually(() => firstPods.every((pod) => pod.ended));
  await lapse.deploy("--set=sweep.schedule=@daily", "--no-hooks");
  const future = [{ op: "add", path: `${schema}/spec/properties/future`, value: { type: "string" } }];
  await kubectl("patch", POLICY_CRD, "--type=json", "-p", JSON.stringify(future));
  await lapse.helm(["rollback", "lapse"]);
  expect(await kubectl("get", POLICY_CRD, "-o", "yaml")).toContain("future:");
  const { lasting, brief } = await stopSending();

  expect(await workers()).toBe(2);
  expect((await steps.eventsOf(SYSTEM, "lapse-worker")).match(/Scaled(Up|Down) /g), "no reset to mend").toHaveLength(1);
  for (const pod of firstPods) expect(await Promise.all(pod.runs.map((run) => run.exited)), pod.log()).toEqual([0]);
  await steps.untilGone(...brief);
  expect(await steps.receipts()).toBe(brief.length);
  expect(await steps.count("SELECT count(*) FROM lapse.messages")).toBe(lasting.length + STORM + 2);
  expect(await steps.stored(held)).toBe(1);
  for (const id of lasting) expect(await steps.statusOfRead("ben", id)).toBe(200);
}, 300_000);

test("with the leader killed the storm is reaped, and the next leader widens a hold and lets the count fall", async () => {
  await eventually(() => lapse.running("operator").length === 2);
  await (await lapse.leader()).runs.at(-1).stop("SIGKILL");
  const tenMinutesPass = `UPDATE lapse.messages SET accepted_at = accepted_at - interval '10 minutes',
    due_at = due_at - interval '10 minutes' WHERE conversation_id = 'storm'`;
  await query(lapse.secrets.default, tenMinutesPass);
  const left = () => steps.count("SELECT count(*) FROM lapse.messages WHERE conversation_id = 'storm'");
  await eventually(async () => (await left()) === 0, 60_000);
  await steps.placeHold("case-1", ["cy", "dee", "eve"]);
  await untilPasses(async () => expect(await workers()).toBe(1), 90_000);
  await untilPasses(async () => expect(await steps.eventsOf(SYSTEM, "lapse-worker")).toContain("ScaledDown"));
}, 180_000);

test("uninstalling removes no hold, key or record, and a reinstall with another store takes them up", async () => {
  const lasting = await steps.send("ann", "talk");
  await lapse.helm(["uninstall", "lapse"]);
  await eventually(() => ["operator", "worker", "api"].flatMap(lapse.running).length === 0);
  expect(await kubectl("-n", TENANT, "get", "rp,hold", "-o", "name")).toMatch(/default\n.*case-1/);

  // With the admission policies gone, nothing stops this. It takes the holds' resources with it.
  await kubectl("delete", "crd/legalholds.lapse.dev", POLICY_CRD);
  const second = "--set=stores.second.urlSecret.name=given,stores.second.urlSecret.key=second";
  // As under Argo CD, where the hook alone makes the CRDs.
  await lapse.deploy("--skip-crds", "--set=operator.replicas=1", second);
  steps.stores.push(lapse.secrets.second);
  await steps.untilGauge("lapse_hold_orphaned", 1);
  const holdsInForce = "SELECT count(*) FROM lapse.holds WHERE released_at IS NULL AND scope::text LIKE '%cy%'";
  await eventually(async () => (await steps.count(holdsInForce)) === 2);
  expect(await steps.statusOfRead("ben", lasting)).toBe(200);
  expect((await steps.setPolicy("default", { maxAge: "2h" })).version).toBeGreaterThan(1);
}, 240_000);

test("a hold that comes back with fewer subjects still holds them all", async () => {
  await steps.placeHold("case-1", ["dee"]);
  const later = await steps.send("ann", "held", 1);
  await steps.untilGone(await steps.send("ann", "talk", 2));
  expect(await steps.stored(held, later)).toBe(2);
});

test("older CRDs and a deleted keyring both raise their alerts, and no key is made in place of those in use", async () => {
  const { metadata, ...keyring } = await lapse.read(SYSTEM, "secret/lapse-keyring");
  const remove = [{ op: "remove", path: "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/dryRun" }];
  await steps.untilGauge("lapse_keyring_ok", 1);
  await kubectl("patch", POLICY_CRD, "--type=json", "-p", JSON.stringify(remove));
  await kubectl("-n", SYSTEM, "delete", "secret/lapse-keyring");
  await steps.untilGauge("lapse_keyring_ok", 0);
  await steps.untilGauge("lapse_crds_current", 0);
  await steps.untilGauge("lapse_hold_orphaned", undefined);
  expect((await lapse.leader()).log()).toContain("RetentionPolicy.spec.dryRun");
  await expect(lapse.read(SYSTEM, "secret/lapse-keyring")).rejects.toThrow("not found");

  await lapse.apply({ ...keyring, metadata: { name: metadata.name, namespace: SYSTEM } });
  await steps.untilGauge("lapse_keyring_ok", 1);
  await steps.release("case-1");
  await steps.untilGone(held);
}, 180_000);
