apiVersion: lapse.dev/v1
kind: RetentionPolicy
metadata:
  name: default # serves conversations that name no policy
  namespace: chat
spec:
  messages:
    maxAge: 31d
    groupMaxAge: 7d
    timer: { min: 1s, max: 7d }
    saving: true
---
apiVersion: lapse.dev/v1
kind: RetentionPolicy
metadata:
  name: view-once
  namespace: chat
spec:
  messages:
    maxAge: 7d
    afterAllViewed: 0s
    replays: 0
