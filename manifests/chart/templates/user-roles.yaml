{{- /* Generated from manifests/base by `make manifests`. Do not edit. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
rules:
- apiGroups:
  - poisonpolicy.dev
  resources:
  - poisonpolicies
  - messagebrokers
  - deadletteractions
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-on-call
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
rules:
- apiGroups:
  - poisonpolicy.dev
  resources:
  - poisonpolicies
  - messagebrokers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - poisonpolicy.dev
  resources:
  - deadletteractions
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-editor
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
rules:
- apiGroups:
  - poisonpolicy.dev
  resources:
  - poisonpolicies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - poisonpolicy.dev
  resources:
  - messagebrokers
  - deadletteractions
  verbs:
  - get
  - list
  - watch
