import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import type { ApiProxy, ApiRequest } from "../support/apiProxy.ts";
import { gauge, type Installation, SYSTEM, TENANT } from "../support/installation.ts";
import { eventually } from "../support/processes.ts";
import { prepare } from "./plane.ts";
import { resource, stepsFor, untilPasses } from "./steps.ts";

// The chart's operator, under faults between it and the API server.
let lapse: Installation;
let proxy: ApiProxy;
let steps: ReturnType<typeof stepsFor>;

beforeAll(async () => {
  const values = { operator: { replicas: 1 }, api: { enabled: false }, crds: { upgrade: false } };
  lapse = await prepare(values);
  proxy = lapse.runner.proxy;
  steps = stepsFor(lapse);
  await lapse.deploy();
  await steps.setPolicy("default", { maxAge: "1h" });
}, 240_000);
afterEach(({ task }) => {
  if (task.result.state === "fail") console.error(lapse.runner.logs());
});
afterAll(() => lapse?.stop());

const hold = (name: string, ...accounts: string[]) =>
  resource("LegalHold", name, { reason: "Order 1", subjects: { accounts } });
const inStore = (name: string) => steps.count("SELECT count(*) FROM lapse.holds WHERE name = $1", [name]);
const aboutHolds = (request: ApiRequest, verb: string) => request.resource === "legalholds" && request.verb === verb;

/** Answers the operator's next requests of one verb about holds with these codes. Returns those yet to be used. */
function answerWith(verb: string, ...codes: number[]) {
  onTestFinished(proxy.intercept((request) => aboutHolds(request, verb) && codes.shift()));
  return codes;
}

test("a status that is answered with 429 and 500 is written in the end", async () => {
  const unused = answerWith("patch", 429, 500);
  await steps.placeHold("throttled", ["ann"]);
  expect(unused).toEqual([]);
});

test("a slow status write does not make a hold look Active for subjects added meanwhile", async () => {
  const [arrived, gate] = [Promise.withResolvers(), Promise.withResolvers()];
  const written = [];
  const stop = proxy.intercept((request) => {
    if (!aboutHolds(request, "patch") || request.name !== "slow") return;
    written.push(JSON.parse(request.body).at(-1).value.observedGeneration);
    arrived.resolve();
    return gate.promise;
  });
  onTestFinished(stop);
  await lapse.apply(hold("slow", "ben"));
  await arrived.promise;
  await lapse.apply(hold("slow", "ben", "cy"));
  gate.resolve();
  expect((await steps.untilTrue("Active", "hold/slow")).observedGeneration).toBe(2);
  expect(written[0]).toBe(1);
  expect(written).toEqual(written.toSorted());
  expect(await steps.count("SELECT count(*) FROM lapse.holds WHERE scope->'accounts' ? 'cy'")).toBe(1);
});

test("a released hold cannot be deleted before the operator has said that it is", async () => {
  await steps.placeHold("closing", ["gus"]);
  const remove = () => lapse.plane.kubectl(["-n", TENANT, "delete", "hold/closing"]);
  const gate = Promise.withResolvers();
  onTestFinished(proxy.intercept((request) => aboutHolds(request, "patch") && gate.promise));
  await steps.release("closing");
  await expect(remove().finally(gate.resolve)).rejects.toThrow("has not reached every store");
  await untilPasses(remove);
});

test("an operator whose Lease is taken stops leading, and leads again once the Lease is free", async () => {
  const operator = await lapse.leader();
  const giveLeaseTo = (holderIdentity: string | null) => {
    const patch = JSON.stringify({ spec: { holderIdentity, leaseDurationSeconds: 3600 } });
    return lapse.plane.kubectl(["-n", SYSTEM, "patch", "lease/lapse-operator", "--type=merge", "-p", patch]);
  };
  await giveLeaseTo("a-rival");
  await eventually(async () => (await gauge(operator, "lapse_leader")) === 0);
  await lapse.apply(hold("leaderless", "dee"));
  let looks = 0;
  onTestFinished(proxy.intercept(({ resource, verb }) => resource === "leases" && verb === "get" && void looks++));
  await eventually(() => looks > 0);
  expect(await inStore("leaderless")).toBe(0);
  expect((await lapse.read(TENANT, "hold/leaderless")).status).toEqual({ observedGeneration: -1 });

  // The next term's watch starts with these.
  const unused = answerWith("watch", 429, 500, 410);
  await giveLeaseTo(null);
  await steps.untilTrue("Active", "hold/leaderless");
  await eventually(() => unused.length === 0);
});

test("a watch that was refused resumes, and brings a hold while every list fails", async () => {
  await eventually(() => proxy.watches().some((request) => aboutHolds(request, "watch")));
  answerWith("list", ...Array(100).fill(500));
  await steps.placeHold("watched", ["eve"]);
  expect(await steps.count("SELECT count(*) FROM lapse.holds WHERE released_at IS NULL")).toBe(4);
});

test("with its watch silent and no new one allowed, a hold still becomes Active", async () => {
  answerWith("watch", ...Array(100).fill(500));
  proxy.silenceWatches((request) => aboutHolds(request, "watch"));
  await steps.placeHold("listed", ["fay"]);
  expect(await inStore("listed")).toBe(1);
});
