import { isAbsolute } from "node:path";
import { z } from "zod";
import { DAY, duration, HOUR, MINUTE, SECOND } from "../rules/duration.ts";
import { SOURCES } from "../rules/policy.ts";
import { NAMESPACE_NAME } from "../rules/resource.ts";

const keyPrefix = z.string().regex(/.\/$/, "must end with /.").describe("Lapse touches nothing outside it.");

const name = z
  .string()
  .regex(/^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$/, "must be up to 40 lower-case letters, digits and dashes.");
const namespaces = z.array(z.string().min(1)).describe("The namespaces that may use it. Default: all.").optional();
const httpUrl = z.url({ protocol: /^https?$/, error: "must be an http or https URL." });
const port = z.coerce.number().int().min(0).max(65_535);
const host = z
  .string()
  .describe("The address to listen on. Empty means all of them, IPv4 and IPv6.")
  .default("127.0.0.1");

const connection = {
  url: z
    .string()
    .regex(/^postgres(ql)?:\/\//, "must be a postgres:// URL.")
    .describe("The database's URL, with libpq's sslmode, sslrootcert, sslcert and sslkey."),
  caFile: z.string().describe("A CA certificate. With it, TLS is required and the server is verified.").optional(),
  libpqSslMode: z
    .boolean()
    .describe(
      "Gives sslmode allow, prefer, require and verify-ca their libpq meanings. Otherwise they mean verify-full.",
    )
    .optional(),
  passwordFile: z
    .string()
    .min(1)
    .describe("A file with the password, read for each new connection. It replaces the URL's.")
    .optional(),
  backupRole: z
    .string()
    .trim()
    .min(1)
    .describe(
      "The role that runs pg_dump, or none. Lapse lets it read its schemas, holds included. Needed unless the database's owner can read them anyway.",
    )
    .optional(),
  acceptPublications: z
    .array(z.string().min(1))
    .describe("Publications that may carry Lapse's own tables, holds included. Their subscribers need those tables.")
    .optional(),
  poolSize: z.int().min(2).max(200).describe("Connections for each process.").default(10),
};

/** Room for a default fleet at its largest, ten workers of three batches each, and for the slot that storms leave free. */
const MAX_BATCHES = 32;

const store = z.strictObject({
  ...connection,
  sources: z
    .array(z.enum(SOURCES))
    .min(1)
    .describe("What the store holds.")
    .default([...SOURCES]),
  namespaces,
  maxBatches: z
    .int()
    .min(1)
    .max(256)
    .describe("Batches in flight in this store, across all workers.")
    .default(MAX_BATCHES),
  maxReplicaLag: duration(
    "Table deletes wait while a replica is further behind than this. What a failover could need again is kept for this long.",
  ).default(30 * SECOND),
  ignoreReplicas: z
    .array(z.string().min(1))
    .describe("Standbys, by application_name, whose lag does not hold table deletes back, such as a delayed standby.")
    .default([]),
  vacuum: z
    .boolean()
    .describe("Vacuums and analyses a table after an erasure and after a large backlog, where the role may.")
    .default(true),
  throttleQuery: z
    .string()
    .trim()
    .min(1)
    .max(4096)
    .describe("A query that gives one boolean. Table deletes wait while it is true. It is run once a second at most.")
    .optional(),
});

const bucket = z.strictObject({
  bucket: z.string().min(1).describe("The bucket's name."),
  endpoint: httpUrl.describe("For a store other than AWS. Buckets are then addressed by path.").optional(),
  region: z.string().describe("The bucket's region.").default("us-east-1"),
  accessKeyId: z.string().describe("Default: the AWS SDK's own chain of credentials.").optional(),
  secretAccessKey: z.string().describe("Goes with accessKeyId.").optional(),
});

const webhook = z.strictObject({
  url: httpUrl.describe("Where to POST."),
  secret: z.string().min(16).describe("The Standard Webhooks signing secret: whsec_ and base64, or plain text."),
});

const templates = z
  .array(z.string().regex(/\{(id|mediaId)\}/, "must contain {id} or {mediaId}."))
  .min(1)
  .describe("Key templates, with {namespace}, {id}, {conversationId} and {mediaId}.");

const purgeTarget = z
  .strictObject({
    webhook: webhook.optional(),
    redis: z
      .strictObject({
        url: z
          .string()
          .regex(/^rediss?:\/\//)
          .describe("The server's URL."),
        keys: templates,
      })
      .optional(),
    s3: bucket.extend({ keys: templates }).optional(),
    namespaces,
    when: z
      .enum(["hide", "destroy"])
      .describe("With hide, the copy goes at the deadline even under a hold.")
      .default("destroy"),
  })
  .refine(
    (target) => [target.webhook, target.redis, target.s3].filter(Boolean).length === 1,
    "needs exactly one of webhook, redis and s3.",
  );

const archiveTarget = z
  .strictObject({
    s3: bucket
      .extend({
        prefix: keyPrefix.default("lapse-archive/"),
      })
      .optional(),
    folder: z
      .string()
      .refine(isAbsolute, "must be an absolute path.")
      .describe("Or a folder that exists, and that every Lapse process can reach.")
      .optional(),
    namespaces,
    gatherFor: duration("How long moved rows wait in the store for others to share a file with. At most 1h.")
      .refine((wait) => wait <= HOUR, "must be at most 1h.")
      .default(10 * MINUTE),
    maxBacklogBytes: z
      .int()
      .min(1)
      .describe("A policy waits while this much of its rows is in the store, on its way here.")
      .default(1024 ** 3),
  })
  .refine(({ s3, folder }) => !s3 !== !folder, "needs exactly one of s3 and folder.");

const word = z.string().min(1);
const oneOrMore = z.union([word, z.array(word).min(1)], { error: "must be a name or a list of names." });

const issuer = z
  .strictObject({
    issuer: word.describe("The iss claim."),
    jwksUrl: httpUrl.describe("Where its public keys are."),
    audience: oneOrMore.describe("The audience that a token must name, or a list of which it must name one."),
    namespaces,
    namespace: z
      .string()
      .regex(NAMESPACE_NAME, "must be the name of a namespace.")
      .describe("Puts all its tokens in this namespace, whatever they claim.")
      .optional(),
    claims: z
      .strictObject({
        account: word.describe("The claim with the account's id.").default("sub"),
        namespace: word.describe("The claim with the namespace.").default("ns"),
        scope: oneOrMore.describe("The claim with scopes or roles, or a list of such claims.").default("scope"),
        audience: word.describe("The claim with the audience.").default("aud"),
      })
      .prefault({}),
    serviceScope: word.describe("The scope or role that marks a backend.").default("lapse:service"),
  })
  .refine(({ namespace, namespaces }) => !namespace || !namespaces, "has both namespace and namespaces. Keep one.");

const fleet = z
  .strictObject({
    deployment: z.string().min(1).describe("The workers' Deployment."),
    stores: z.array(name).describe("The stores that it reaps. Default: all.").optional(),
    min: z.int().min(1).describe("The fewest replicas.").default(1),
    max: z.int().min(1).describe("The most replicas.").default(10),
    autoscale: z.boolean().describe("With false, the wanted count is only a metric.").default(true),
  })
  .refine(({ min, max }) => min <= max, "has a min above its max.");

export const settingsSchema = z.strictObject({
  stores: z.record(name, store).refine((stores) => Object.keys(stores).length > 0, "needs at least one store."),
  keys: z
    .strictObject({
      ...connection,
      url: connection.url.optional(),
      colocate: z.boolean().describe("Keeps message keys in the default store.").default(false),
    })
    .refine((keys) => keys.colocate !== (keys.url !== undefined), "needs either url or colocate: true.")
    .optional(),
  keyring: z
    .strictObject({
      file: z.string().describe("Where the keyring is read from.").default(".lapse/keyring.json"),
      secretName: z
        .string()
        .describe("The Secret in which the operator keeps it, under keyring.json.")
        .default("lapse-keyring"),
    })
    .prefault({}),
  auth: z
    .strictObject({
      issuers: z.array(issuer).default([]),
      secret: z.string().min(1).describe("Accepts HS256 tokens under this secret, for every namespace.").optional(),
    })
    .prefault({}),
  blobs: z
    .strictObject({
      s3: bucket.extend({
        prefix: keyPrefix.default("lapse/"),
      }),
      maxBytes: z
        .int()
        .min(1)
        .describe("The largest upload.")
        .default(100 * 1024 * 1024),
    })
    .optional(),
  purgeTargets: z.record(name, purgeTarget).default({}),
  archiveTargets: z.record(name, archiveTarget).default({}),
  push: z.strictObject({ webhook }).optional(),
  api: z
    .strictObject({
      host,
      port: port.describe("The API's port.").default(8080),
      corsOrigins: z.array(z.string()).describe("Web origins that may call the API.").default([]),
      requestsPerMinute: z
        .int()
        .min(1)
        .describe("For each account, on each replica. Backends are exempt.")
        .default(6000),
    })
    .prefault({}),
  health: z
    .strictObject({ host, port: port.describe("Serves /healthz, /readyz and /metrics.").default(9464) })
    .prefault({}),
  worker: z
    .strictObject({ concurrency: z.int().min(1).max(64).describe("Batches at once, in each store.").default(3) })
    .prefault({}),
  operator: z
    .strictObject({
      namespace: z
        .string()
        .describe("Holds the Lease, the keyring, checkpoints and rule backups.")
        .default("lapse-system"),
      name: z.string().describe("The prefix of those objects' names.").default("lapse"),
      watchNamespaces: z
        .array(z.string().regex(NAMESPACE_NAME, "must be a namespace's name."))
        .describe("The namespaces whose rules the operator reads. With none, it reads all.")
        .default([]),
      fleets: z.array(fleet).default([]),
      podStartup: duration("How long a worker Pod takes to become useful.").default(60 * SECOND),
      scaleDownAfter: duration("How long a fleet must have been too large before it shrinks.").default(300 * SECOND),
    })
    .prefault({}),
  lagObjective: duration("The expiry lag that OnTime and the autoscaler aim for.").default(10 * SECOND),
  syncHorizon: duration("How long sync events are kept. A device away for longer is told to reset.").default(7 * DAY),
  auditRetention: duration("How long receipts are kept, at least 1d. The history of holds is kept for good.", {
    shortest: "1d",
    longest: "1000y",
  })
    .refine((kept) => kept >= DAY, "must be at least 1d.")
    .default(400 * DAY),
  erasureLedgerRetention: duration(
    "How long a complete erasure is remembered, so that it outlives a restore. At least 1d, and longer than you keep backups.",
    { shortest: "1d", longest: "1000y" },
  )
    .refine((kept) => kept >= DAY, "must be at least 1d.")
    .default(400 * DAY),
  telemetry: z
    .strictObject({ otlpEndpoint: httpUrl.describe("An OTLP/HTTP collector for traces and metrics.").optional() })
    .prefault({}),
  logLevel: z
    .enum(["debug", "info", "warn", "error", "silent"])
    .describe("The least severe level that is logged.")
    .default("info"),
});

export type Settings = z.output<typeof settingsSchema>;
export type StoreSettings = z.output<typeof store>;
export type ConnectionSettings = Pick<StoreSettings, "url" | "caFile" | "libpqSslMode" | "passwordFile" | "poolSize">;
export type GuestSettings = Pick<StoreSettings, "backupRole" | "acceptPublications">;
export type BucketSettings = z.output<typeof bucket>;
export type WebhookSettings = z.output<typeof webhook>;
export type PurgeTargetSettings = z.output<typeof purgeTarget>;
export type ArchiveTargetSettings = z.output<typeof archiveTarget>;
export type IssuerSettings = z.output<typeof issuer>;
export type FleetSettings = z.output<typeof fleet>;

/** Whether a store, an issuer or a target may be used from this namespace. */
export function isOpenTo(setting: { namespaces?: string[] | undefined }, namespace: string): boolean {
  return setting.namespaces?.includes(namespace) ?? true;
}
