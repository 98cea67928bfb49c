import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { AuthorizationV1Api } from "@kubernetes/client-node";
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { loadKubeconfig } from "../support/controlPlane.ts";
import { type Installation, metricsOf, SYSTEM, TENANT } from "../support/installation.ts";
import { query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { builtImage, prepare } from "./plane.ts";
import { resource, roleBinding, stepsFor, untilPasses } from "./steps.ts";

// One installation, and each test goes on from the last.
let lapse: Installation;
let steps: ReturnType<typeof stepsFor>;
const kubectl = (...args: string[]) => lapse.plane.kubectl(args);
const checkpointPosition = async () =>
  JSON.parse((await lapse.read(SYSTEM, "configmap/lapse-checkpoints")).data.default).at(-1).position;

const TAX = { reason: "Tax law", minAge: "1y", messages: {} };
const namespace = (name: string) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name } });
const remove = (name: string, ...flags: string[]) => kubectl("delete", "namespace", name, "--wait=false", ...flags);

async function releaseAsCompliance(home: string) {
  await untilPasses(() => steps.release("case-2", home, "--as=compliance"));
  const inForce = "SELECT count(*) FROM lapse.holds WHERE namespace = $1 AND released_at IS NULL";
  await eventually(async () => (await steps.count(inForce, [home])) === 0);
}

beforeAll(async () => {
  const values = { tools: { enabled: true }, sweep: { suspend: true }, workers: { fleets: { default: { min: 2 } } } };
  lapse = await prepare(values);
  steps = stepsFor(lapse);
  await lapse.deploy();
}, 240_000);
afterEach(({ task }) => {
  if (task.result.state === "fail") console.error(lapse.runner.logs());
});
afterAll(() => lapse?.stop());

test("from kubectl apply to a message that is gone, with its key, and has left a receipt", async () => {
  await kubectl("apply", "-f", "examples/");
  await kubectl("-n", TENANT, "wait", "--for=condition=Ready", "rp/default", "--timeout=60s");
  await eventually(() => lapse.running("worker").filter((pod) => pod.ready).length === 2);
  await steps.converse("spine", ["ann", "ben"]);
  const [lasting, brief] = [await steps.send("ann", "spine"), await steps.send("ann", "spine", 5)];
  await steps.untilGone(brief);
  expect(await steps.statusOfRead("ben", brief)).toBe(404);
  expect(await steps.statusOfRead("ann", lasting)).toBe(200);
  expect(await steps.receipts()).toBe(1);
  const keys = () => query(lapse.secrets.keys, "SELECT id FROM lapse_keys.keys");
  await untilPasses(async () => expect(await keys()).toEqual([{ id: lasting }]));
  await steps.untilTrue("OnTime", "rp/default");
  expect((await lapse.read(TENANT, "rp/default")).status).toMatchObject({ source: "messages", version: 1, held: 0 });
  expect(await steps.eventsOf(TENANT, "default")).toContain("InForce");
});

test("shortening a policy reaches messages in flight, and lengthening it does not", async () => {
  await steps.setPolicy("changing", { maxAge: "1h" });
  await steps.converse("changing", ["ann", "ben"], "changing");
  const before = await steps.send("ann", "changing");
  await steps.setPolicy("changing", { maxAge: "4s" });
  const during = await steps.send("ann", "changing");
  expect((await steps.setPolicy("changing", { maxAge: "1h" })).version).toBe(3);
  const after = await steps.send("ann", "changing");
  await steps.untilGone(before, during);
  expect(await steps.statusOfRead("ben", after)).toBe(200);
});

test("a hold keeps what it covers, cannot be deleted, and lets go on release", async () => {
  await steps.placeHold("case-1", ["cy"]);
  await steps.converse("held", ["ann", "cy"], "changing");
  const [held, free] = [await steps.send("ann", "held", 1), await steps.send("ann", "changing", 2)];
  await steps.untilGone(free);
  expect(await steps.stored(held)).toBe(1);
  expect(await steps.statusOfRead("cy", held)).toBe(404);

  await expect(kubectl("-n", TENANT, "delete", "hold/case-1")).rejects.toThrow("is not released");
  const collection = `/apis/lapse.dev/v1/namespaces/${TENANT}/legalholds`;
  await expect(kubectl("delete", "--raw", collection)).rejects.toThrow("is not released");
  await expect(kubectl("delete", "crd/legalholds.lapse.dev")).rejects.toThrow("would delete every LegalHold");

  await steps.release("case-1");
  await steps.untilGone(held);
  await untilPasses(() => kubectl("-n", TENANT, "delete", "hold/case-1"));
});

test("a hold is Ready, and its name, reason and subjects are in no Event, ConfigMap, policy, metric or log", async () => {
  await lapse.apply(
    resource("LegalHold", "hush-name", { reason: "hush-reason", subjects: { accounts: ["hush-subject"] } }),
  );
  await steps.untilTrue("Ready", "hold/hush-name");
  await steps.untilGauge("lapse_hold_active", 1);
  const { items } = JSON.parse(await kubectl("get", "events,configmaps,retentionpolicies", "-A", "-o", "json"));
  const metrics = await metricsOf(await lapse.leader());
  expect(metrics).toContain((await lapse.read(TENANT, "hold/hush-name")).metadata.uid);
  const unpacked = items.flatMap(({ binaryData }) =>
    binaryData ? `${gunzipSync(Buffer.from(binaryData.chunk, "base64"))}` : [],
  );
  expect(unpacked.length).toBeGreaterThan(0);
  expect(JSON.stringify([items, unpacked, metrics, lapse.runner.logs()])).not.toMatch(/hush-(name|reason|subject)/);
  await steps.release("hush-name");
  expect((await steps.untilTrue("Ready", "hold/hush-name")).releasedAt).toBeDefined();
});

test("a damaged backup of a hold stops its own namespace, and the store is confirmed for the others", async () => {
  await lapse.apply(namespace("damaged"));
  const copies = async () =>
    (await kubectl("-n", SYSTEM, "get", "cm", "-l", "lapse.dev/entry", "-o", "name")).split("\n");
  const before = await copies();
  await steps.placeHold("case-4", ["hal"], "damaged");
  const copy = (await copies()).find((name) => !before.includes(name));
  await kubectl("-n", SYSTEM, "patch", copy, "--type=merge", "-p", '{"binaryData":{"chunk":"AAAA"}}');
  await query(lapse.secrets.default, "DELETE FROM lapse.marker");
  const state = "SELECT (lapse.state_of('chat')).confirmed, (lapse.state_of('damaged')).unreadable_hold";
  await untilPasses(async () =>
    expect(await query(lapse.secrets.default, state)).toEqual([{ confirmed: true, unreadable_hold: true }]),
  );
  await steps.release("case-4", "damaged");
  await untilPasses(async () => expect((await query(lapse.secrets.default, state))[0].unreadable_hold).toBe(false));
});

test("a store that comes back with a narrower hold is not confirmed until it has all of it", async () => {
  await steps.placeHold("case-3", ["fay", "gus"]);
  const failover = `UPDATE lapse.holds SET scope = jsonb_set(scope, '{accounts}', '["fay"]') WHERE name = 'case-3';
    DELETE FROM lapse.marker`;
  await query(lapse.secrets.default, failover);
  const confirmed =
    "SELECT scope->'accounts' AS accounts FROM lapse.holds WHERE name = 'case-3' AND (lapse.state_of('chat')).confirmed";
  const first = await eventually(async () => (await query(lapse.secrets.default, confirmed))[0]);
  expect(first.accounts).toEqual(["fay", "gus"]);
});

test("a namespace cannot be deleted until its holds are released, so their owners keep their role there", async () => {
  await lapse.apply(namespace("doomed"), namespace("unheld"), roleBinding("compliance", "doomed"));
  await steps.placeHold("case-2", ["dee"], "doomed");
  await untilPasses(() => expect(remove("doomed", "--dry-run=server")).rejects.toThrow("is not released"), 60_000);
  await expect(remove("doomed")).rejects.not.toThrow("case-2");
  await remove("unheld");

  await releaseAsCompliance("doomed");
  await untilPasses(() => remove("doomed"));
});

test("nor can one be deleted until its minimums are released", async () => {
  await lapse.apply(namespace("taxed"), resource("RetentionMinimum", "tax", TAX, "taxed"));
  const refusal = "RetentionMinimum that is not released";
  await untilPasses(() => expect(remove("taxed", "--dry-run=server")).rejects.toThrow(refusal), 60_000);
  await steps.untilTrue("Active", "rmin/tax", "taxed");

  // Deleting it takes away the operator's own Role there, so the operator has to have finished.
  const gate = Promise.withResolvers();
  onTestFinished(lapse.runner.proxy.intercept(({ name, verb }) => name === "tax" && verb === "patch" && gate.promise));
  await lapse.apply(resource("RetentionMinimum", "tax", { ...TAX, release: { reason: "Repealed" } }, "taxed"));
  const waits = () => expect(remove("taxed", "--dry-run=server")).rejects.toThrow("has not reached every store");
  await untilPasses(waits).finally(gate.resolve);
  await untilPasses(() => remove("taxed"));
});

test("a namespace that is deleted all the same keeps its hold in force, and a cluster-wide binding can release it", async () => {
  await lapse.apply(namespace("forced"), roleBinding("compliance", "forced"));
  await steps.placeHold("case-2", ["dee"], "forced");
  await kubectl("delete", "validatingadmissionpolicybinding/lapse-keep-held-namespaces");
  await untilPasses(() => remove("forced"));
  await untilPasses(async () => {
    expect(JSON.stringify((await lapse.read("forced", "namespace/forced")).status)).toContain("is not released");
    await expect(kubectl("-n", "forced", "get", "hold/case-2", "--as=compliance")).rejects.toThrow("forbidden");
  });
  await steps.untilTrue("Active", "hold/case-2", "forced");

  await lapse.apply({ ...roleBinding("compliance"), kind: "ClusterRoleBinding", metadata: { name: "rescue" } });
  await releaseAsCompliance("forced");
  await kubectl("delete", "clusterrolebinding/rescue");
});

test("each account can do its own job and no other's", async () => {
  const can = async (user: string, namespace: string, verb: string, target: string, name?: string) => {
    const [, resource, group, subresource] = /^(\w+)\.?([^/]*)\/?(.*)$/.exec(target);
    const spec = { user, resourceAttributes: { namespace, verb, group, resource, subresource, name } };
    const review = { apiVersion: "authorization.k8s.io/v1", kind: "SubjectAccessReview", spec };
    return (await reviews.createSubjectAccessReview({ body: review })).status.allowed;
  };
  const reviews = loadKubeconfig(lapse.plane.kubeconfig).makeApiClient(AuthorizationV1Api);
  await lapse.apply(...["policy-author", "compliance"].map((role) => roleBinding(role)));
  const [policies, holds] = ["retentionpolicies.lapse.dev", "legalholds.lapse.dev"];
  const [minimums, erasures] = ["retentionminimums.lapse.dev", "erasurerequests.lapse.dev"];
  const operator = `system:serviceaccount:${SYSTEM}:lapse-operator`;
  const crds = `system:serviceaccount:${SYSTEM}:lapse-crds`;
  const expected: [boolean, string, string, string, string, string?][] = [
    ...["get", "list", "watch", "create", "update", "patch", "delete"].flatMap((verb) => [
      [true, "policy-author", TENANT, verb, policies],
      [false, "policy-author", TENANT, verb, holds],
      ...[holds, minimums, erasures].map((kind) => [true, "compliance", TENANT, verb, kind]),
      [["get", "list", "watch"].includes(verb), "policy-author", TENANT, verb, minimums],
      [false, "policy-author", TENANT, verb, erasures],
      [["get", "list", "watch"].includes(verb), "compliance", TENANT, verb, policies],
    ]),
    [false, "compliance", TENANT, "patch", `${holds}/status`],
    [true, operator, SYSTEM, "get", "secrets", "lapse-keyring"],
    // It adds a key only when an epoch turns, which no run lasts long enough to see.
    [true, operator, SYSTEM, "update", "secrets", "lapse-keyring"],
    [false, operator, SYSTEM, "get", "secrets", "given"],
    [false, operator, TENANT, "patch", holds],
    [false, operator, SYSTEM, "patch", "deployments.apps", "lapse-worker"],
    [false, crds, "", "patch", "customresourcedefinitions.apiextensions.k8s.io", holds],
  ];
  await untilPasses(async () => {
    for (const [allowed, ...question] of expected) expect(await can(...question), question.join(" ")).toBe(allowed);
  });
  expect(["worker", "api", "tools"].flatMap(lapse.running).filter((pod) => pod.hasToken)).toEqual([]);
});

test("with requireRequestedBy, a hold and its release must name whoever writes them", async () => {
  const flags = [
    "--set=stores.default.urlSecret.name=a,stores.default.urlSecret.key=b,admission.requireRequestedBy=true",
  ];
  const policies = await lapse.plane.helm([
    "template",
    "lapse",
    "charts/lapse",
    "-s",
    "templates/admission.yaml",
    ...flags,
  ]);
  await lapse.plane.kubectl(["apply", "--server-side", "--force-conflicts", "-f", "-"], policies);
  const write = (fields: object, ...options: string[]) => {
    const hold = resource("LegalHold", "signed", { reason: "Order 2", subjects: { accounts: ["eve"] }, ...fields });
    return lapse.plane.kubectl(["apply", "--as=compliance", "-f", "-", ...options], JSON.stringify(hold));
  };
  await untilPasses(() =>
    expect(write({ requestedBy: "someone-else" }, "--dry-run=server")).rejects.toThrow("your Kubernetes user"),
  );
  await write({ requestedBy: "compliance" });
  await kubectl("-n", TENANT, "label", "hold/signed", "touched=by-another-user");
  await expect(steps.release("signed")).rejects.toThrow("release.requestedBy must be your Kubernetes user: admin");
  await write({ requestedBy: "compliance", release: { reason: "Closed", requestedBy: "compliance" } });
  await kubectl("delete", "validatingadmissionpolicybinding/lapse-requested-by");
});

test("a leader that is stopped hands over, and the next one puts a hold in force", async () => {
  // For the last test, and now, since a new leader would take another 30 s to write it.
  await untilPasses(async () => expect(await checkpointPosition()).toBeGreaterThan(0), 60_000);
  const first = await lapse.leader();
  await kubectl("-n", SYSTEM, "delete", `pod/${first.name}`);
  expect((await lapse.leader()).name).not.toBe(first.name);
  await steps.placeHold("case-4", ["hal"]);
  expect((await lapse.read(SYSTEM, "lease/lapse-operator")).spec.leaseTransitions).toBeGreaterThan(0);
});

// A refused watch or Event costs only time or a courtesy, so no other test would notice.
test("the operator's roles have allowed all that it asked for", () => {
  expect(lapse.runner.proxy.forbidden).toEqual([]);
});

test("with the operator stopped, expiry goes on", async () => {
  await steps.scale("operator", 0);
  await steps.untilGone(await steps.send("ann", "changing", 1));
});

test("with the workers stopped too, a message is unreadable on time, and the CronJob's Job mends and destroys", async () => {
  await steps.scale("worker", 0);
  const [overdue, sabotaged] = [await steps.send("ann", "changing", 1), await steps.send("ann", "changing", 1)];
  const postponed = await steps.send("ann", "changing");
  const sabotage = "UPDATE lapse.messages SET due_at = now() + interval '1 year' WHERE id = ANY($1)";
  await query(lapse.secrets.default, sabotage, [[sabotaged, postponed]]);
  await eventually(async () => (await steps.statusOfRead("ben", sabotaged)) === 404);
  expect(await steps.stored(overdue, sabotaged)).toBe(2);

  const { spec } = (await lapse.read(SYSTEM, "cronjob/lapse-sweep")).spec.jobTemplate;
  await lapse.apply({ apiVersion: "batch/v1", kind: "Job", metadata: { name: "sweep-now", namespace: SYSTEM }, spec });
  await kubectl("-n", SYSTEM, "wait", "--for=condition=Complete", "job/sweep-now", "--timeout=60s");
  expect(await steps.stored(overdue, sabotaged)).toBe(0);
  const mended = "SELECT count(*) FROM lapse.messages WHERE id = $1 AND due_at < now() + interval '1 hour'";
  expect(await steps.count(mended, [postponed])).toBe(1);
});

test("every role has run as a user that is not root, and that cannot write to the image", async () => {
  for (const role of ["crds", "migrate", "operator", "worker", "api", "sweep", "tools"])
    expect(lapse.runner.podsOf(role)[0].runs.length, role).toBeGreaterThan(0);
  const files = join((await builtImage()).program, "../..");
  const look = lapse.running("tools")[0].exec(["sh", "-c", 'id -u; find "$0" -writable; ls "$0/node_modules"', files]);
  expect(await look.exited).toBe(0);
  const [uid, ...rest] = look.output().split("\n");
  expect(Number(uid)).toBeGreaterThan(0);
  expect(rest.filter((line) => line.startsWith("/") || ["typescript", "vitest"].includes(line))).toEqual([]);
  expect(rest).toContain("pg");
});

test("the tools Pod reports status, and finds a cut-off audit log by the checkpoints mounted in it", async () => {
  const run = async (...args: string[]) => {
    const command = lapse.running("tools")[0].exec(["lapse", ...args]);
    return { code: await command.exited, output: command.output() };
  };
  expect(await run("status")).toEqual({ code: 0, output: expect.stringContaining("changing") });
  expect(await run("audit", "verify")).toEqual({ code: 0, output: expect.stringContaining("intact") });
  const tail = `DELETE FROM lapse.audit WHERE position IS NULL OR position >= ${await checkpointPosition()}`;
  await query(lapse.secrets.default, `ALTER TABLE lapse.audit DISABLE TRIGGER no_removal; ${tail}`);
  expect(await run("audit", "verify")).toEqual({ code: 1, output: expect.stringContaining("checkpoint") });
});
