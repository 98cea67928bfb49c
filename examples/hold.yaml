apiVersion: lapse.dev/v1
kind: LegalHold
metadata:
  name: case-4711
  namespace: chat
spec:
  reason: Preservation order 2026-4711
  subjects:
    accounts: [account-4711]
    conversations: [c-17]
