# Uses every kind of value at once.
stores:
  default: { urlSecret: { name: lapse-db-app, key: uri }, caSecret: { name: lapse-db-ca, key: ca.crt } }
  eu-west: { urlSecret: { name: eu-db, key: uri }, poolSize: 20, maxBatches: 16, maxReplicaLag: 1m }
  app:
    urlSecret: { name: billing-db, key: uri }
    passwordSecret: { name: billing-db, key: password }
    libpqSslMode: true
    sources: [table]
    namespaces: [billing]
keys: { urlSecret: { name: lapse-keys-app, key: uri }, caSecret: { name: lapse-keys-ca, key: ca.crt } }
auth:
  issuers:
    [{ issuer: "https://id.example.com", jwksUrl: "https://id.example.com/jwks", audience: lapse, namespaces: [chat] }]
  secret: { name: lapse-auth, key: secret }
blobs:
  s3: { bucket: media, endpoint: "https://s3.example.com", credentialsSecret: { name: s3 } }
  maxBytes: 209715200
purgeTargets:
  search:
    webhook: { url: "https://search.example.com/purge", secret: { name: purge, key: secret } }
    namespaces: [chat]
    when: hide
  cache: { redis: { urlSecret: { name: cache, key: url }, keys: ["price:${id}"] } }
  thumbnails:
    s3:
      {
        bucket: thumbnails,
        credentialsSecret: { name: s3, accessKeyIdKey: id, secretAccessKeyKey: key },
        keys: ["{mediaId}.jpg"],
      }
archiveTargets:
  cold: { s3: { bucket: archive, credentialsSecret: { name: cold } }, namespaces: [billing], gatherFor: 5m }
push: { webhook: { url: "https://push.example.com/wake", secret: { name: push, key: secret } } }
telemetry: { otlpEndpoint: "http://collector.example.com:4318" }
image: { repository: registry.example.com/lapse, tag: "1.10", pullSecrets: [{ name: registry }] }
caBundle: { configMap: { name: corporate-ca, key: bundle.pem } }
serviceAccount: { annotations: { example.com/role: lapse } }
pods:
  nodeSelector: { pool: general }
  podLabels: { team: privacy }
  env: [{ name: TZ, value: UTC }]
  envFrom: [{ configMapRef: { name: proxy } }]
  extraVolumes: [{ name: token, emptyDir: {} }]
  extraVolumeMounts: [{ name: token, mountPath: /token }]
  sidecars:
    - name: token
      image: registry.example.com/token
      securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
workers:
  fleets:
    default: { stores: [default, app] }
    eu: { stores: [eu-west], min: 2, max: 20, nodeSelector: { topology.kubernetes.io/region: eu-west-1 } }
api:
  {
    corsOrigins: ["https://chat.example.com"],
    resources: { requests: { cpu: 1 } },
    service: { ipFamilyPolicy: PreferDualStack },
  }
tools: { enabled: true }
admission: { requireRequestedBy: true }
networkPolicy:
  enabled: true
  metricsFrom: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]
  egress: [{ ports: [{ port: 5432 }] }]
serviceMonitor: { enabled: true, labels: { release: prometheus } }
prometheusRule: { enabled: true, runbookUrl: "https://wiki.example.com/lapse", labels: { release: prometheus } }
dashboard: { enabled: true }
