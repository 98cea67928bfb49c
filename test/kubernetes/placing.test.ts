import { CoreV1Api, CustomObjectsApi } from "@kubernetes/client-node";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { untilReady } from "../../cli/local.ts";
import type { Kind } from "../../engine/rules/resource.ts";
import { connect, unlessMissing } from "../../operator/kubernetes/client.ts";
import { kubernetesCluster } from "../../operator/kubernetes/cluster.ts";
import { startOperator } from "../../operator/operator.ts";
import { kindNamed } from "../../operator/runtime/kinds.ts";
import {
  expectStopUntilMended,
  type Governor,
  KEEPING,
  type Namespace,
  newNamespace,
  SECRET_NAME,
  STORE_FAULTS,
  startTwoStores,
} from "../operator/placing.ts";
import { type ApiProxy, type ApiRequest, startApiProxy } from "../support/apiProxy.ts";
import { loadKubeconfig } from "../support/controlPlane.ts";
import type { KubeClients } from "../support/kubeClients.ts";
import type { Lapse } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";
import { emptyPlaneWithCrds } from "./plane.ts";

// The operator on its real client, while each step of placing a hold or a minimum fails.
let plane: KubeClients;
let proxy: ApiProxy;
let lapse: Lapse;
let governor: Governor;
let witness: Namespace;
let stopOperator: () => Promise<void>;

/** Answers 500 to the operator's requests that have these fields, until the result is called. */
function refuse({ kind, ...rest }: Partial<ApiRequest> & { kind?: Kind }) {
  const wanted = Object.entries(kind ? { ...rest, resource: kindNamed(kind).plural } : rest);
  return proxy.intercept((request) => wanted.every(([field, value]) => request[field] === value) && 500);
}

function operate() {
  const { engine } = lapse;
  const term = new AbortController();
  const settings = { ...engine.settings, operator: { ...engine.settings.operator, namespace: "default" } };
  const cluster = kubernetesCluster(
    loadKubeconfig(plane.kubeconfigFor({ port: proxy.port })),
    settings,
    engine.log,
    term.signal,
  );
  // The worker reads the keyring from a file, as a Pod does.
  const operator = startOperator(engine, { ...cluster, keyring: lapse.cluster.keyring }, term.signal);
  stopOperator = () => {
    term.abort();
    return operator.stopped;
  };
  return untilReady(operator, term.signal);
}

// The cases mostly wait.
vi.setConfig({ maxConcurrency: 20 });

beforeAll(async () => {
  [plane, lapse] = await Promise.all([emptyPlaneWithCrds(), startTwoStores()]);
  proxy = await startApiProxy(plane);
  const config = loadKubeconfig(plane.kubeconfigFor({}));
  const [core, objects] = [new CoreV1Api(connect(config)), new CustomObjectsApi(connect(config))];
  const where = (kind, namespace: string) => ({
    group: "lapse.dev",
    version: "v1",
    plural: kindNamed(kind).plural,
    namespace,
  });
  governor = {
    async apply(kind, namespace, name, spec) {
      if (!(await unlessMissing(core.readNamespace({ name: namespace }))))
        await core.createNamespace({ body: { metadata: { name: namespace } } });
      const patch = [{ op: "replace", path: "/spec", value: spec }];
      if (await unlessMissing(objects.patchNamespacedCustomObject({ ...where(kind, namespace), name, body: patch })))
        return;
      const body = { apiVersion: "lapse.dev/v1", kind, metadata: { name }, spec };
      await objects.createNamespacedCustomObject({ ...where(kind, namespace), body });
    },
    // By a list, since a get may be what fails.
    conditions: async (kind, namespace, name) =>
      (await objects.listNamespacedCustomObject(where(kind, namespace))).items.find(
        ({ metadata }) => metadata.name === name,
      )?.status?.conditions,
  };
  await operate();
  lapse.startWorker();
  witness = await newNamespace(lapse, governor);
});
afterAll(async () => {
  await stopOperator?.();
  proxy?.stop();
  await lapse?.stop();
});

const untilStored = (own: Namespace, kind: string) =>
  eventually(async () => {
    const table = kind === "LegalHold" ? "holds" : "minimums";
    return (await own.sql(`SELECT FROM lapse.${table} WHERE namespace = '~'`)).length > 0;
  }, 15_000);

describe.concurrent("a rule that the operator has seen is in force, or its namespace is stopped", () => {
  // The folder's test has the other store for each.
  const swapped = STORE_FAULTS.map((each) => ({ ...each, store: each.store === "default" ? "second" : "default" }));
  test.each(swapped)("a $kind, when the $step fails in store $store", async ({ step, kind, store }) => {
    const own = await newNamespace(lapse, governor, store);
    const mend = await own.breakStore(step);
    await own.keepAnn(kind);
    await own.active(kind, "StoreUnavailable");
    await expectStopUntilMended(own, witness, kind, mend);
  });

  test.each(
    KEEPING.flatMap((kind) => [
      { kind, verb: "get" },
      { kind, verb: "patch", subresource: "status" },
    ]),
  )("a $kind binds while every $verb of it fails", async (request) => {
    const own = await newNamespace(lapse, governor);
    const mend = refuse({ ...request, namespace: own.namespace });
    await own.keepAnn(request.kind);
    await untilStored(own, request.kind);
    await own.addRows();
    await own.untilLeft(["ann"]);
    expect(await own.sweep()).toEqual(["ann"]);
    mend();
  });

  test("a shorter policy waits while its namespace's holds cannot be listed", async () => {
    const own = await newNamespace(lapse, governor);
    await own.addRows("1 hour");
    const mend = refuse({ kind: "LegalHold", verb: "list", namespace: own.namespace });
    await own.setPolicy("1m");
    await own.condition("RetentionPolicy", "items", "Ready", "StoreUnavailable");
    expect(await own.sweep()).toEqual(["ann", "bo"]);
    mend();
    await own.untilLeft([]);
  });
});

test("rules whose backups cannot be kept bind, and stop their namespaces, also after a restart without the backups' key", async () => {
  const owns = await Promise.all(KEEPING.map(() => newNamespace(lapse, governor)));
  const inEach = (step: (own: Namespace, kind) => Promise<unknown>) =>
    Promise.all(owns.map((own, index) => step(own, KEEPING[index])));
  const mendCopies = refuse({ resource: "configmaps", verb: "create" });
  await inEach(async (own, kind) => {
    await own.keepAnn(kind);
    await own.active(kind, "CopyFailed");
    await untilStored(own, kind);
  });
  await stopOperator();
  mendCopies();
  const mendKey = refuse({ resource: "secrets" });
  const ready = operate();
  await inEach((own) => own.addRows());
  await eventually(() => lapse.logs.some((line) => line.includes("rule backups cannot be listed")), 10_000);
  await inEach(async (own) => expect(await own.sweep()).toEqual(["ann", "bo"]));
  mendKey();
  await ready;
  await inEach((own) => own.untilLeft(["ann"]));
  expect(lapse.logs.join()).not.toContain(SECRET_NAME);
});

test("a hold that no watch has shown yet is placed before the shorter policy that came with it", async () => {
  const own = await newNamespace(lapse, governor);
  await own.addRows("1 hour");
  await stopOperator();
  const mend = refuse({ kind: "LegalHold", verb: "watch" });
  await operate();
  await own.keepAnn("LegalHold");
  await own.setPolicy("1m");
  await own.untilLeft(["ann"]);
  expect(await own.sweep()).toEqual(["ann"]);
  mend();
});
