# docs/install.md explains these. A credential is always a reference to a Secret in the release's namespace.

# The Postgres databases that hold records. At least one.
stores: {}
#   default:
#     urlSecret: { name: lapse-db-app, key: uri }
#     caSecret: { name: lapse-db-ca, key: ca.crt }  # requires TLS, and verifies the server
#     passwordSecret: { name: db, key: password }   # followed as it is rotated; or passwordFile, from a sidecar
#     libpqSslMode: false                           # see docs/install.md
#     sources: [messages, external, table]          # default: all
#     namespaces: [chat]                            # default: all
#     poolSize: 10
#     maxBatches: 32                                # batches in flight, across all workers
#     throttleQuery: SELECT busy FROM ops.flags     # while it gives true, table policies wait
#     maxReplicaLag: 30s

# Where message keys live: a database apart from the stores, or `colocate: true`. Only messages need it.
keys: {}
#   urlSecret: { name: lapse-keys-app, key: uri }
#   caSecret: { name: lapse-keys-ca, key: ca.crt }

keyring:
  # The operator makes this Secret, and `helm uninstall` leaves it.
  secretName: lapse-keyring

# Whose tokens the API accepts. docs/install.md has the claims of common providers.
auth: {}
#   issuers: [{ issuer: "https://id.example.com", jwksUrl: "https://id.example.com/jwks", audience: lapse }]
#   secret: { name: lapse-auth, key: secret }       # HS256, valid for every namespace

# Where media is kept.
blobs: {}
#   s3: { bucket: media, endpoint: "https://s3.example.com", credentialsSecret: { name: s3 } }
#   maxBytes: 104857600

# Other copies, which a policy's `purge` names.
purgeTargets: {}
#   search: { webhook: { url: "https://search.example.com/purge", secret: { name: purge, key: secret } }, when: hide }
#   cache: { redis: { urlSecret: { name: cache, key: url }, keys: ["message:{id}"] } }
#   thumbnails: { s3: { bucket: thumbnails, credentialsSecret: { name: s3 }, keys: ["{mediaId}.jpg"] } }

# Where a policy's `archive.target` moves rows to, as Parquet.
archiveTargets: {}
#   cold: { s3: { bucket: archive, credentialsSecret: { name: s3 } }, namespaces: [billing] }

push: {}
#   webhook: { url: "https://push.example.com/wake", secret: { name: push, key: secret } }

telemetry: {}
#   otlpEndpoint: http://collector.monitoring:4318

lagObjective: 10s
syncHorizon: 7d
auditRetention: 400d
erasureLedgerRetention: 400d
logLevel: info

# The namespaces whose rules the operator reads, each through a Role of its own. They must exist. Default: all.
watchNamespaces: []

# For every object that the chart makes, and every Pod.
commonLabels: {}

image:
  # No image is published. `make image` builds this one, and `make image REPOSITORY=…` also pushes it.
  repository: lapse
  # Default: the chart's appVersion.
  tag: ""
  # As sha256:…. It pins the image, whatever the tag comes to mean.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More authorities for every Pod to trust, in PEM: those of an identity provider, a bucket or a webhook, say.
caBundle: {}
#   configMap: { name: corporate-ca, key: ca.crt }  # or `secret`

# For every Pod. From `resources` down, a component or a fleet can replace each with its own.
pods:
  # Default: every address, IPv4 and IPv6.
  listenAddress: ""
  securityContext:
    runAsNonRoot: true
    seccompProfile: { type: RuntimeDefault }
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
  nodeSelector: {}
  affinity: {}
  tolerations: []
  # Default: replicas prefer different nodes.
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []
  envFrom: []
  extraVolumes: []
  extraVolumeMounts: []
  # Containers that run beside Lapse's own, in Jobs too, such as a database proxy.
  sidecars: []

# For the accounts of every Pod that reaches a database or a bucket: a cloud identity, usually.
serviceAccount:
  annotations: {}

operator:
  replicas: 2

workers:
  concurrency: 3
  podStartup: 60s
  scaleDownAfter: 5m
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 1Gi }
  # Each fleet is a Deployment. `stores: [eu]` ties one to some stores, and `default: null` removes this one.
  fleets:
    default: { min: 1, max: 10, autoscale: true }

api:
  # An installation with neither `auth` nor `keys` is for tables alone, and has no API.
  enabled: true
  replicas: 2
  corsOrigins: []
  requestsPerMinute: 6000
  # Add `ipFamilyPolicy: PreferDualStack` for an address in both families.
  service: { type: ClusterIP, port: 80, annotations: {} }

sweep:
  schedule: "*/15 * * * *"
  suspend: false
  # A sweep that runs out of time resumes at the next start.
  maxMinutes: 10

migrate:
  activeDeadlineSeconds: 600

# A Pod to run the command line in. Whoever may exec into it can read every store.
tools:
  enabled: false

# Read-only pages, reached with `kubectl port-forward deploy/lapse-console 8081`. See docs/audit.md.
console:
  enabled: false
  # tokenSecret: { name: lapse-console, key: token }  # required: 16 characters or more
  # Names holds, with their reasons, to everyone who has the token.
  showHolds: false

crds:
  # A Job upgrades the CRDs before each install and upgrade. With false, apply them yourself.
  # It takes migrate's Pod values, and can replace each.
  upgrade: true

admission:
  # Refuses deleting an unreleased hold or minimum, its namespace, or its CRD.
  protectHolds: true
  # Requires `requestedBy`, of a hold and of its release, to be the Kubernetes user who writes it.
  requireRequestedBy: false

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach each port. Empty admits everyone.
  apiFrom: []
  metricsFrom: []
  # NetworkPolicy egress rules. Empty leaves egress open.
  egress: []

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

prometheusRule:
  enabled: false
  # Where your copy of docs/runbook.md is served. Each alert then links to its entry.
  runbookUrl: ""
  labels: {}

dashboard:
  enabled: false
  labels: { grafana_dashboard: "1" }
