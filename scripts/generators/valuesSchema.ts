import { z } from "zod";
import { DURATION_SPELLING } from "../../engine/rules/duration.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";

// The chart's values are the settings, with references to Secrets where those hold credentials, and the Pods' own.

// biome-ignore lint/suspicious/noExplicitAny: a JSON Schema is walked by path, and a wrong path fails the generator.
type Schema = Record<string, any>;

const text = { type: "string", minLength: 1 };
const flag = { type: "boolean" };
const count = { type: "integer", minimum: 0 };
const digest = { type: "string", pattern: "^(sha256:[0-9a-f]{64})?$" };
const anyObject = { type: "object" };
const anyObjects = { type: "array", items: anyObject };
const labels = { type: "object", additionalProperties: { type: "string" } };

const object = (properties: Schema, required: string[] = []): Schema => ({
  type: "object",
  additionalProperties: false,
  properties,
  ...(required.length > 0 && { required }),
});

/** `schema` without the fields in `dropped`, and with `added`. */
function reshape(schema: Schema, dropped: string[], added: Schema = {}, required: string[] = []): Schema {
  const kept = Object.entries(schema.properties).filter(([name]) => !dropped.includes(name));
  const stillRequired = (schema.required ?? []).filter((name: string) => !dropped.includes(name));
  return object({ ...Object.fromEntries(kept), ...added }, [...stillRequired, ...required]);
}

const oneOf = (...names: string[]) => ({ oneOf: names.map((name) => ({ required: [name] })) });
const secretKey = object({ name: text, key: text }, ["name", "key"]);
const pod = {
  resources: anyObject,
  nodeSelector: labels,
  affinity: anyObject,
  tolerations: anyObjects,
  topologySpreadConstraints: anyObjects,
  priorityClassName: { type: "string" },
  podLabels: labels,
  podAnnotations: labels,
  env: anyObjects,
  envFrom: anyObjects,
  extraVolumes: anyObjects,
  extraVolumeMounts: anyObjects,
  sidecars: anyObjects,
};

function settingsAsJsonSchema(): Schema {
  const schema = z.toJSONSchema(settingsSchema, { target: "draft-7", io: "input" });
  return JSON.parse(JSON.stringify(schema), (key, value) => {
    if (key === "default") return undefined;
    // Every URL in the settings that is checked as one is for HTTP.
    if (value?.format === "uri") return { ...value, pattern: "^[Hh][Tt][Tt][Pp][Ss]?://[^/?#:]" };
    if (!value?.["x-kubernetes-int-or-string"]) return value;
    return { description: value.description, type: "string", pattern: DURATION_SPELLING };
  }).properties;
}

function installationValues(settings: Schema): Schema {
  const database = (schema: Schema, required: string[]) =>
    reshape(
      schema,
      ["url", "caFile"],
      { urlSecret: secretKey, caSecret: secretKey, passwordSecret: secretKey },
      required,
    );
  const credentialsSecret = object({ name: text, accessKeyIdKey: text, secretAccessKeyKey: text }, ["name"]);
  const bucket = (schema: Schema) => reshape(schema, ["accessKeyId", "secretAccessKey"], { credentialsSecret });
  const target = settings.purgeTargets.additionalProperties;
  const webhook = reshape(target.properties.webhook, [], { secret: secretKey });
  const purgeTarget = reshape(target, [], {
    webhook,
    redis: reshape(target.properties.redis, ["url"], { urlSecret: secretKey }, ["urlSecret"]),
    s3: bucket(target.properties.s3),
  });
  const archive = settings.archiveTargets.additionalProperties;
  const { health, operator, worker, api, ...passedOn } = settings;
  return {
    ...passedOn,
    stores: { ...settings.stores, additionalProperties: database(settings.stores.additionalProperties, ["urlSecret"]) },
    keys: database(settings.keys, []),
    keyring: reshape(settings.keyring, ["file"]),
    auth: reshape(settings.auth, [], { secret: secretKey }),
    blobs: reshape(settings.blobs, ["s3"], { s3: bucket(settings.blobs.properties.s3) }),
    purgeTargets: {
      ...settings.purgeTargets,
      additionalProperties: { ...purgeTarget, ...oneOf("webhook", "redis", "s3") },
    },
    archiveTargets: {
      ...settings.archiveTargets,
      additionalProperties: {
        ...reshape(archive, [], { s3: bucket(archive.properties.s3) }),
        ...oneOf("s3", "folder"),
      },
    },
    push: object({ webhook }),
  };
}

function workloadValues(settings: Schema): Schema {
  const { fleets, podStartup, scaleDownAfter } = settings.operator.properties;
  const ipFamilyPolicy = { enum: ["SingleStack", "PreferDualStack", "RequireDualStack"] };
  const service = object({ type: text, port: count, annotations: labels, ipFamilyPolicy });
  return {
    pods: object({ ...pod, securityContext: anyObject, listenAddress: { type: "string" } }),
    operator: object({ ...pod, replicas: count }),
    workers: reshape(settings.worker, [], {
      ...pod,
      podStartup,
      scaleDownAfter,
      fleets: {
        type: "object",
        propertyNames: { pattern: "^[a-z0-9]([-a-z0-9]{0,18}[a-z0-9])?$" },
        additionalProperties: reshape(fleets.items, ["deployment"], pod),
      },
    }),
    api: reshape(settings.api, ["host", "port"], { ...pod, enabled: flag, replicas: count, service }),
    sweep: object({ ...pod, schedule: text, suspend: flag, maxMinutes: { type: "integer", minimum: 1 } }),
    migrate: object({ ...pod, activeDeadlineSeconds: count }),
    tools: object({ ...pod, enabled: flag }),
    console: object({ ...pod, enabled: flag, tokenSecret: secretKey, showHolds: flag }),
  };
}

export function valuesSchemaFile(): Record<string, string> {
  const settings = settingsAsJsonSchema();
  const schema = object({
    ...installationValues(settings),
    ...workloadValues(settings),
    global: anyObject,
    watchNamespaces: settings.operator.properties.watchNamespaces,
    commonLabels: labels,
    image: object({ repository: text, tag: { type: "string" }, digest, pullPolicy: text, pullSecrets: anyObjects }),
    serviceAccount: object({ annotations: labels }),
    caBundle: { ...object({ configMap: secretKey, secret: secretKey }), maxProperties: 1 },
    crds: object({ ...pod, upgrade: flag }),
    admission: object({ protectHolds: flag, requireRequestedBy: flag }),
    networkPolicy: object({ enabled: flag, apiFrom: anyObjects, metricsFrom: anyObjects, egress: anyObjects }),
    serviceMonitor: object({ enabled: flag, interval: text, labels }),
    prometheusRule: object({ enabled: flag, runbookUrl: { type: "string" }, labels }),
    dashboard: object({ enabled: flag, labels }),
  });
  const file = { $schema: "http://json-schema.org/draft-07/schema#", ...schema };
  return { "charts/lapse/values.schema.json": `${JSON.stringify(file, null, 2)}\n` };
}
