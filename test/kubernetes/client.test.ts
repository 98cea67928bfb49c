import { hash, randomBytes } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import { pino } from "pino";
import { afterAll, beforeAll, describe, expect, inject, test } from "vitest";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { policyApi } from "../../operator/kinds/policy/api.ts";
import { applyCrd } from "../../operator/kubernetes/applyCrds.ts";
import { kubernetesCluster } from "../../operator/kubernetes/cluster.ts";
import { leadWhileElected } from "../../operator/kubernetes/leader.ts";
import { loadKubeconfig } from "../support/controlPlane.ts";
import type { KubeClients } from "../support/kubeClients.ts";
import { eventually } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";
import { emptyPlaneWithCrds } from "./plane.ts";

const UNSEEN = { observedGeneration: -1 };
const log = pino({ level: "silent" });
const ending = new AbortController();
let plane: KubeClients;

const settingsFor = (name: string) =>
  settingsSchema.parse({ stores: { default: { url: "postgres://unused" } }, operator: { namespace: "default", name } });
const configVia = (port?: number) => loadKubeconfig(plane.kubeconfigFor({ port }));
const open = (name = "lapse", port?: number, leading = ending.signal) =>
  kubernetesCluster(configVia(port), settingsFor(name), log, leading);

const hold = (name: string) => ({
  apiVersion: "lapse.dev/v1",
  kind: "LegalHold",
  metadata: { name },
  spec: { reason: "Order 1", subjects: { all: true } },
});
const create = (...items: object[]) =>
  plane.kubectl(["create", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));

beforeAll(async () => {
  plane = await emptyPlaneWithCrds();
});
afterAll(() => ending.abort());

function campaign(name: string, port?: number) {
  const stopping = new AbortController();
  const terms: AbortSignal[] = [];
  const done = leadWhileElected(configVia(port), settingsFor(name), log, stopping.signal, async (leading) => {
    terms.push(leading);
    await new Promise((resolve) => leading.addEventListener("abort", resolve));
  });
  const stop = () => {
    stopping.abort();
    return done;
  };
  return { terms, stop, leads: () => terms.some((term) => !term.aborted) };
}

// Side by side, since the first two mostly wait for time-outs.
describe.concurrent("the operator's client", () => {
  test("a watch that goes silent without closing still reports the next hold", async () => {
    const proxy = await startSilentProxy(plane.port);
    const seen = new Set<string>();
    await create(hold("listed"));
    open("lapse", proxy.port).watch("LegalHold", ({ metadata }) => seen.add(metadata.name), ending.signal);
    await eventually(() => seen.has("listed"));
    await create(hold("watched"));
    await eventually(() => seen.has("watched"));
    proxy.silence();
    await create(hold("during-silence"));
    expect(seen).not.toContain("during-silence");
    await eventually(() => seen.has("during-silence"), 60_000);
    proxy.stop();
  });

  test("a leader that is cut off stops before another starts, and leads again when the other stops", async () => {
    const proxy = await startSilentProxy(plane.port);
    const first = campaign("cut", proxy.port);
    await eventually(first.leads);
    const second = campaign("cut");
    proxy.cutOff();
    await eventually(second.leads, 60_000);
    expect(first.leads()).toBe(false);
    proxy.mend();
    await second.stop();
    await eventually(first.leads);
    expect(first.terms).toHaveLength(2);
    await first.stop();
    proxy.stop();
    expect(await plane.kubectl(["get", "lease/cut-operator", "-o", "jsonpath={.spec.holderIdentity}"])).toBe("");
  });

  test("a deposed leader writes nothing", async () => {
    await create(hold("deposed"));
    const leading = new AbortController();
    const cluster = open("deposed", undefined, leading.signal);
    const resource = await cluster.get("LegalHold", "default", "deposed");
    const deposeMidway = () => {
      leading.abort();
      return "text";
    };
    await expect(cluster.ruleBackups.update("a/b", deposeMidway)).rejects.toThrow();
    await expect(cluster.writeStatus(resource, { preserved: 1 })).rejects.toThrow();
    await cluster.recordEvent(
      { ...resource, kind: "RetentionPolicy" },
      { type: "Normal", reason: "Deposed", message: "Too late." },
    );
    expect(await open("deposed").ruleBackups.list()).toEqual(new Map());
    expect((await open().get("LegalHold", "default", "deposed")).status).toEqual(UNSEEN);
    expect(await plane.kubectl(["get", "events", "--field-selector=reason=Deposed", "-o", "name"])).toBe("");
  });

  test("a list has every page", async () => {
    await create(...Array.from({ length: 210 }, (_, index) => hold(`paged-${index}`)));
    const listed = await open().list("LegalHold");
    expect(listed.filter(({ metadata }) => metadata.name.startsWith("paged-"))).toHaveLength(210);
    expect(listed[0].kind).toBe("LegalHold");
  });

  test("status is replaced whole, and never lands on a successor of the same name", async () => {
    const cluster = open();
    const read = () => cluster.get("LegalHold", "default", "reborn");
    await create(hold("reborn"));
    const first = await read();
    await cluster.writeStatus(first, { preserved: 1, unmatched: ["typo"] });
    await cluster.writeStatus(first, { preserved: 2 });
    expect((await read()).status).toEqual({ preserved: 2 });
    await expect(cluster.writeStatus(first, { effectiveAt: "soon" })).rejects.toThrow("effectiveAt");
    await plane.kubectl(["delete", "hold/reborn"]);
    await cluster.writeStatus(first, { preserved: 3 });
    await create(hold("reborn"));
    await cluster.writeStatus(first, { preserved: 4 });
    expect((await read()).status).toEqual(UNSEEN);
  });

  test.each(["keyring", "checkpoints", "ruleBackups"] as const)("rival writers to %s lose nothing", async (store) => {
    const append = (letter: string) => open("rivals")[store].update("entry", (text = "") => text + letter);
    await Promise.all([..."abcé"].map(append));
    const entries = await open("rivals")[store].list();
    expect([...entries.get("entry")].sort()).toEqual([..."abcé"]);
    await open("rivals")[store].update("entry", () => undefined);
    expect(await open("rivals")[store].list()).toEqual(new Map());
  });

  test("a backup of a hold may be larger than any one object, is never read in part, and leaves nothing behind", async () => {
    const { ruleBackups } = open("large");
    const objects = async () =>
      (await plane.kubectl(["get", "cm", "-l", "lapse.dev/installation=large", "-o", "name"])).match(/\S+/g) ?? [];
    const name = `chat/${"n".repeat(253)}`;
    const texts = [1, 2].map(() => randomBytes(1_200_000).toString("base64"));
    await Promise.all(texts.map((text) => ruleBackups.update(name, (current = "") => current + text)));
    const stored = (await ruleBackups.list()).get(name);
    expect(stored === texts.join("") || stored === texts.toReversed().join("")).toBe(true);
    await ruleBackups.update(name, () => undefined);
    expect(await objects()).toEqual([]);

    await ruleBackups.update(name, () => texts[0]);
    await plane.kubectl(["delete", (await objects())[1]]);
    await ruleBackups.update("chat/whole", () => "text");
    expect(Object.fromEntries(await ruleBackups.list())).toEqual({ [name]: "", "chat/whole": "text" });
  });

  test("the rule backups that release 0.1 kept in the clear are sealed, and join any that are there", async () => {
    const scope = (...accounts: string[]) => ({
      all: false,
      accounts,
      conversations: [],
      records: [],
      from: null,
      until: null,
    });
    const copy = (...accounts: string[]) =>
      JSON.stringify({ uid: "u", scope: scope(...accounts), reason: "r", requestedBy: null });
    const released = (entry: string) => {
      const digest = hash("sha256", entry).slice(0, 32);
      const labels = { "lapse.dev/installation": "old", "lapse.dev/shelf": "holds", "lapse.dev/entry": digest };
      const binaryData = { chunk: gzipSync(copy("ann")).toString("base64") };
      return {
        apiVersion: "v1",
        kind: "ConfigMap",
        metadata: { name: `old-holds-${digest}`, labels },
        data: { entry, parts: "[]" },
        binaryData,
      };
    };
    await open("old").ruleBackups.update("chat/both", () => copy("bo"));
    await create(released("chat/both"), released("chat/moved"));
    const copies = await open("old").ruleBackups.list();
    expect(JSON.parse(copies.get("chat/both")).scope.accounts.sort()).toEqual(["ann", "bo"]);
    expect(copies.get("chat/moved")).toBe(copy("ann"));
    const { items } = JSON.parse(await plane.kubectl(["get", "cm", "-l", "lapse.dev/installation=old", "-o", "json"]));
    expect(items).toHaveLength(2);
    for (const { data, binaryData } of items)
      expect(data.entry + gunzipSync(Buffer.from(binaryData.chunk, "base64"))).not.toMatch(/chat\/(both|moved)|"ann"/);
    await plane.kubectl(["delete", "secret/old-holds-key"]);
    expect(await open("old").ruleBackups.list(), "without the key, the backups count as lost").toEqual(new Map());
  });
});

test("older CRDs are noticed and upgraded", async () => {
  const fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
  const patch = (operation: object) =>
    plane.kubectl(["patch", "crd/retentionpolicies.lapse.dev", "--type=json", "-p", JSON.stringify([operation])]);
  expect(await open().missingCrdFields()).toEqual([]);
  await patch({ op: "remove", path: `${fields}/dryRun` });
  expect(await open().missingCrdFields()).toEqual(["RetentionPolicy.spec.dryRun"]);
  await applyCrd(configVia(), policyApi);
  expect(await open().missingCrdFields()).toEqual([]);
});

test("a watch outlives a restart of the API server, which forgets its position", async () => {
  const proxy = await startSilentProxy(plane.port);
  const seen: string[] = [];
  open("lapse", proxy.port).watch("LegalHold", ({ metadata }) => seen.push(metadata.name), ending.signal);
  await eventually(() => seen.includes("listed"));
  await create(hold("before-restart"));
  await eventually(() => seen.includes("before-restart"));
  await create({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "moves-the-revision-on" } });
  await fetch(inject("restartUrl"));
  await create(hold("after-restart"));
  await eventually(() => seen.includes("after-restart"), 60_000);
  expect(seen.filter((name) => name === "listed").length, "a 410 leads to a new list").toBeGreaterThan(1);
  proxy.stop();
});
