apiVersion: v2
name: lapse
description: An expiry control plane. Data goes on time, never early, and never under a legal hold.
type: application
version: 0.3.0
appVersion: 0.3.0
# ValidatingAdmissionPolicy is stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [retention, legal-hold, postgres, operator]
