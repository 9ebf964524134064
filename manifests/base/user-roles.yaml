# Roles for people. Bind them with a RoleBinding, which confines them to one namespace: see docs/triage.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [poisonpolicy.dev]
    resources: [poisonpolicies, messagebrokers, deadletteractions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-on-call
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [poisonpolicy.dev]
    resources: [poisonpolicies, messagebrokers]
    verbs: [get, list, watch]
  # Creating one shows payloads, replays or drops. Deleting one stops it.
  - apiGroups: [poisonpolicy.dev]
    resources: [deadletteractions]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-editor
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [poisonpolicy.dev]
    resources: [poisonpolicies]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # Read only: whoever writes a MessageBroker can have a Secret of its namespace sent to any address.
  - apiGroups: [poisonpolicy.dev]
    resources: [messagebrokers, deadletteractions]
    verbs: [get, list, watch]
