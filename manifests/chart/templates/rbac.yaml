{{- /* Generated from manifests/base by `make manifests`. Do not edit. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: poisonpolicy-operator
  namespace: {{ quote $.Release.Namespace }}
{{- range uniq .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poisonpolicy-operator
  namespace: {{ quote . }}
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
  - patch
- apiGroups:
  - poisonpolicy.dev
  resources:
  - deadletteractions
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - poisonpolicy.dev
  resources:
  - poisonpolicies/status
  - messagebrokers/status
  - deadletteractions/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
  - create
  - patch
  - update
  - delete
- apiGroups:
  - ''
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-operator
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
  - patch
- apiGroups:
  - poisonpolicy.dev
  resources:
  - deadletteractions
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - poisonpolicy.dev
  resources:
  - poisonpolicies/status
  - messagebrokers/status
  - deadletteractions/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
  - create
  - patch
  - update
  - delete
- apiGroups:
  - ''
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
{{- end }}
{{- range uniq .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poisonpolicy-operator
  namespace: {{ quote . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: poisonpolicy-operator
subjects:
- kind: ServiceAccount
  name: poisonpolicy-operator
  namespace: {{ quote $.Release.Namespace }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poisonpolicy-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: poisonpolicy-operator
subjects:
- kind: ServiceAccount
  name: poisonpolicy-operator
  namespace: {{ quote $.Release.Namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-operator-cluster
rules:
- apiGroups:
  - ''
  resources:
  - namespaces
  resourceNames:
  - kube-system
  verbs:
  - get
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  resourceNames:
  - poisonpolicy
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poisonpolicy-operator-cluster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: poisonpolicy-operator-cluster
subjects:
- kind: ServiceAccount
  name: poisonpolicy-operator
  namespace: {{ quote $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poisonpolicy-operator-home
  namespace: {{ quote $.Release.Namespace }}
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - poisonpolicy-operator
  verbs:
  - get
  - update
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - poisonpolicy-webhook
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poisonpolicy-operator-home
  namespace: {{ quote $.Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: poisonpolicy-operator-home
subjects:
- kind: ServiceAccount
  name: poisonpolicy-operator
  namespace: {{ quote $.Release.Namespace }}
