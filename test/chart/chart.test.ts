import { execFileSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parse } from "yaml";
import { readSettingsFile } from "../../engine/runtime/settingsFile.ts";
import { ROOT, scratchFolder } from "../support/processes.ts";
import { CHART, EVERYTHING, render } from "./render.ts";

const TABLES_ALONE = { stores: { default: { urlSecret: { name: "db", key: "uri" } } } };
const everything = render(EVERYTHING);
const named = (objects, kind: string, name: string) =>
  objects.find((object) => object.kind === kind && object.metadata.name === name);
const podOf = (object) => (object.spec?.jobTemplate ?? object).spec?.template?.spec;
const folder = scratchFolder("chart");
afterAll(() => rmSync(folder, { recursive: true }));

/** The settings that a workload would read, if each Secret held a text that names it. */
function settingsOf(objects, workload) {
  const pod = podOf(workload);
  const source = pod.volumes.find((volume) => volume.name === "settings").configMap.name;
  writeFileSync(join(folder, "lapse.yaml"), named(objects, "ConfigMap", source).data["lapse.yaml"]);
  const secret = ({ name, key }) => `${{ uri: "postgres", url: "redis" }[key] ?? "from-the-secret"}://${name}/${key}`;
  const env = pod.containers[0].env.map(({ name, value, valueFrom }) => [
    name,
    value ?? secret(valueFrom.secretKeyRef),
  ]);
  return readSettingsFile(join(folder, "lapse.yaml"), Object.fromEntries(env));
}

test("every Pod with settings can read them, with each credential from its own Secret", () => {
  const workloads = everything.filter((object) => podOf(object) && object.metadata.name !== "lapse-crds");
  expect(workloads).toHaveLength(7);
  for (const workload of workloads) {
    const { sources } = podOf(workload).volumes.find(({ name }) => name === "passwords").projected;
    expect(sources).toEqual([{ secret: { name: "billing-db", items: [{ key: "password", path: "store-app" }] } }]);
    expect(settingsOf(everything, workload)).toMatchObject({
      stores: {
        default: { url: "postgres://lapse-db-app/uri", caFile: "/etc/lapse/authorities/store-default.crt" },
        "eu-west": { url: "postgres://eu-db/uri", maxBatches: 16, maxReplicaLag: 60_000 },
        app: { sources: ["table"], passwordFile: "/etc/lapse/passwords/store-app", libpqSslMode: true },
      },
      keys: { url: "postgres://lapse-keys-app/uri" },
      auth: { secret: "from-the-secret://lapse-auth/secret", issuers: [{ audience: "lapse" }] },
      blobs: { maxBytes: 209_715_200, s3: { accessKeyId: "from-the-secret://s3/AWS_ACCESS_KEY_ID" } },
      purgeTargets: {
        search: { when: "hide", webhook: { secret: "from-the-secret://purge/secret" } },
        cache: { redis: { url: "redis://cache/url", keys: EVERYTHING.purgeTargets.cache.redis.keys } },
        thumbnails: { s3: { secretAccessKey: "from-the-secret://s3/key" } },
      },
      archiveTargets: { cold: { s3: { secretAccessKey: "from-the-secret://cold/AWS_SECRET_ACCESS_KEY" } } },
      push: { webhook: { secret: "from-the-secret://push/secret" } },
      operator: { fleets: [{ deployment: "lapse-worker" }, { deployment: "lapse-worker-eu", min: 2, max: 20 }] },
    });
  }
});

test("an installation for tables needs one store and nothing else, and has no API", () => {
  const objects = render(TABLES_ALONE);
  const deployments = objects.filter((object) => object.kind === "Deployment");
  expect(deployments.map((deployment) => deployment.metadata.name)).toEqual(["lapse-operator", "lapse-worker"]);
  expect(settingsOf(objects, deployments[0]).keys).toBeUndefined();
});

test("the API can be switched off", () => {
  expect(named(everything, "Deployment", "lapse-api")).toBeDefined();
  expect(named(render({ ...EVERYTHING, api: { enabled: false } }), "Deployment", "lapse-api")).toBeUndefined();
});

test("a fleet is tied to its stores and its nodes, and its replica count is not Helm's to reset", () => {
  const fleet = named(everything, "Deployment", "lapse-worker-eu");
  expect(podOf(fleet).containers[0].command).toEqual(["lapse", "worker", "--stores", "eu-west"]);
  expect(podOf(fleet).nodeSelector).toEqual({ "topology.kubernetes.io/region": "eu-west-1" });
  expect(fleet.spec).not.toHaveProperty("replicas");
});

test("only the operator and the CRD upgrade get a Kubernetes token", () => {
  const withToken = everything.filter(
    (object) => podOf(object) && podOf(object).automountServiceAccountToken !== false,
  );
  expect(withToken.map((object) => object.metadata.name).sort()).toEqual(["lapse-crds", "lapse-operator"]);
});

test("every Pod, a Job's too, gets the extra volumes, variables and sidecars, and trusts the CA bundle", () => {
  const pods = everything.map(podOf).filter(Boolean);
  expect(pods).toHaveLength(8);
  for (const { containers, initContainers, volumes } of pods) {
    const [{ env, envFrom, volumeMounts }] = containers;
    expect(containers).toHaveLength(1);
    expect(initContainers).toEqual([{ ...EVERYTHING.pods.sidecars[0], restartPolicy: "Always" }]);
    expect(envFrom).toEqual(EVERYTHING.pods.envFrom);
    expect(volumes).toContainEqual(EVERYTHING.pods.extraVolumes[0]);
    expect(volumeMounts).toContainEqual(EVERYTHING.pods.extraVolumeMounts[0]);
    const [{ configMap }] = volumes.find(({ name }) => name === "ca-bundle").projected.sources;
    expect(configMap).toMatchObject({ name: "corporate-ca", items: [{ key: "bundle.pem" }] });
    const { mountPath } = volumeMounts.find(({ name }) => name === "ca-bundle");
    expect(env).toContainEqual({ name: "NODE_EXTRA_CA_CERTS", value: `${mountPath}/${configMap.items[0].path}` });
  }
});

test("a component's own Pod values replace the shared ones, and are no part of its settings", () => {
  const none = { sidecars: [], envFrom: [], extraVolumes: [], extraVolumeMounts: [] };
  const objects = render({ ...EVERYTHING, api: none, workers: none, crds: none });
  const withSidecar = objects.filter((object) => podOf(object)?.initContainers).map(({ metadata }) => metadata.name);
  expect(withSidecar.sort()).toEqual(["lapse-migrate", "lapse-operator", "lapse-sweep", "lapse-tools"]);
  expect(settingsOf(objects, named(objects, "Deployment", "lapse-api")).worker).toEqual({ concurrency: 3 });
});

test("every Pod that has the databases' settings has the cloud identity", () => {
  const pods = everything.map(podOf).filter((pod) => pod?.volumes.some(({ name }) => name === "settings"));
  const accounts = new Set(pods.map((pod) => pod.serviceAccountName));
  expect(accounts).toEqual(new Set(["lapse", "lapse-operator", "lapse-migrate"]));
  for (const name of accounts)
    expect(named(everything, "ServiceAccount", name).metadata.annotations).toMatchObject({
      "example.com/role": "lapse",
    });
});

test("Argo CD's waves put each Job after what it needs, and before the Deployments", () => {
  const hooks = everything.filter(({ metadata }) => metadata.annotations?.["helm.sh/hook"]);
  const inWaves = Map.groupBy(hooks, ({ metadata }) => Number(metadata.annotations["argocd.argoproj.io/sync-wave"]));
  const names = (wave: number) => inWaves.get(wave).map(({ kind, metadata }) => `${kind}/${metadata.name}`);
  expect([-4, -3, -2, -1].map((wave) => names(wave).sort())).toEqual([
    ["ClusterRole/lapse-crds", "ClusterRoleBinding/lapse-crds", "ServiceAccount/lapse-crds"],
    ["Job/lapse-crds"],
    ["ConfigMap/lapse-migrate", "ServiceAccount/lapse-migrate"],
    ["Job/lapse-migrate"],
  ]);
  for (const { metadata } of hooks) expect(metadata.annotations["argocd.argoproj.io/hook"]).toBe("Sync");
});

test("every Job asks Istio for a proxy that ends with it", () => {
  const jobs = everything.filter(({ kind }) => kind.endsWith("Job")).map((job) => job.spec.jobTemplate ?? job);
  const asked = jobs.map(({ spec }) => spec.template.metadata.annotations["sidecar.istio.io/nativeSidecar"]);
  expect(asked).toEqual(["true", "true", "true"]);
});

test("by default Pods listen in both IP families, and the largest fleet finds a slot for each of its batches", () => {
  const objects = render(TABLES_ALONE);
  const { api, health, stores, operator, worker } = settingsOf(objects, named(objects, "Deployment", "lapse-worker"));
  expect([api.host, health.host]).toEqual(["", ""]);
  expect(stores.default.maxBatches).toBeGreaterThan(operator.fleets[0].max * worker.concurrency);
});

test("make image builds the image that the chart runs, and pushes only to a registry", () => {
  const commands = (...variables: string[]) =>
    execFileSync("make", ["--dry-run", "--silent", "image", ...variables], { cwd: ROOT, encoding: "utf8" }).trim();
  const imageOf = (image: object) =>
    podOf(named(render({ ...TABLES_ALONE, image }), "Deployment", "lapse-worker")).containers[0].image;
  expect(commands()).toBe(`docker build --tag ${imageOf({})} .`);
  const repository = "registry.example.com/lapse";
  expect(commands(`REPOSITORY=${repository}`)).toContain(`\ndocker push ${imageOf({ repository })}`);
});

test("the chart names the package's version", () => {
  const { version } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  expect(parse(readFileSync(join(CHART, "Chart.yaml"), "utf8"))).toMatchObject({ version, appVersion: version });
});

test.each(["install", "scaling", "external"])("every example of values in docs/%s.md installs", (page) => {
  const blocks = readFileSync(join(ROOT, `docs/${page}.md`), "utf8").match(/(?<=```yaml\n).*?(?=```)/gs);
  const examples = blocks.filter((block) => !block.startsWith("apiVersion:"));
  expect(examples).not.toEqual([]);
  for (const example of examples) {
    const objects = render({ ...TABLES_ALONE, ...parse(example) });
    expect(settingsOf(objects, named(objects, "Deployment", "lapse-operator")).stores).toHaveProperty("default");
  }
});

const store = TABLES_ALONE.stores.default;

test.each([
  ["no store", { stores: {} }, "needs a store"],
  ["a misspelt section", { worker: { concurrency: 2 } }, "worker"],
  ["a misspelt field", { stores: { default: { ...store, namespace: ["chat"] } } }, "namespace"],
  ["a password in the values", { stores: { default: { url: "postgres://a:b@c/d" } } }, "urlSecret"],
  ["a store's name in capitals", { stores: { EU: store } }, "EU"],
  ["months", { auditRetention: "6mo" }, "auditRetention"],
  ["a duration with no unit", { lagObjective: 10 }, "lagObjective"],
  ["keys in two places", { keys: { colocate: true, ...store }, api: { enabled: false } }, "either urlSecret or"],
  ["an API that no one could call", { keys: { colocate: true } }, "accept no token"],
  ["a purge target of no kind", { purgeTargets: { search: { when: "hide" } } }, "webhook"],
  ["a fleet for an unknown store", { workers: { fleets: { eu: { stores: ["eu"] } } } }, 'the store "eu"'],
  ["a store that no fleet reaps", { workers: { fleets: { default: null } } }, "No fleet reaps"],
  ["a min above the max", { workers: { fleets: { default: { min: 11 } } } }, "min above its max"],
  ["two CA bundles", { caBundle: { configMap: store.urlSecret, secret: store.urlSecret } }, "caBundle"],
])("values with %s are refused", (_, values, message) => {
  expect(() => render({ ...TABLES_ALONE, ...values })).toThrow(message);
});

test("a digest pins every Pod's image, and a misspelt one is refused", () => {
  const digest = `sha256:${"ab".repeat(32)}`;
  const pods = render({ ...EVERYTHING, image: { tag: "1", digest } }).flatMap((object) => podOf(object) ?? []);
  expect(new Set(pods.map((pod) => pod.containers[0].image))).toEqual(new Set([`lapse:1@${digest}`]));
  expect(() => render({ ...TABLES_ALONE, image: { digest: "abab" } })).toThrow("digest");
});

test("common labels are on every object and Pod and in no selector, and give way to an object's own", () => {
  const commonLabels = { centre: "007", grafana_dashboard: "0" };
  const objects = render({ ...EVERYTHING, commonLabels, watchNamespaces: ["chat"] });
  for (const object of objects) {
    const job = object.spec?.jobTemplate;
    for (const { metadata } of [object, job, (job ?? object).spec?.template].filter(Boolean))
      expect(metadata.labels.centre, object.kind).toBe("007");
    expect(JSON.stringify(object.spec?.selector ?? object.spec?.podSelector ?? {})).not.toContain("centre");
  }
  expect(named(objects, "ConfigMap", "lapse-dashboard").metadata.labels.grafana_dashboard).toBe("1");
  expect(() => render({ ...TABLES_ALONE, commonLabels: { "app.kubernetes.io/name": "x" } })).toThrow("sets itself");
});
