apiVersion: v1
kind: ServiceAccount
metadata:
  name: poisonpolicy-operator
  namespace: poisonpolicy-system
---
# Namespaced resources only: an install limited to named namespaces makes this a Role in each.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-operator
rules:
  - apiGroups: [poisonpolicy.dev]
    resources: [poisonpolicies, messagebrokers]
    verbs: [get, list, watch, patch]
  - apiGroups: [poisonpolicy.dev]
    resources: [deadletteractions]
    verbs: [get, list, watch]
  - apiGroups: [poisonpolicy.dev]
    resources: [poisonpolicies/status, messagebrokers/status, deadletteractions/status]
    verbs: [patch]
  # Brokers' credentials and each policy's Secret: by name, never list or watch.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, update, delete]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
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
    namespace: poisonpolicy-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poisonpolicy-operator-cluster
rules:
  # Its uid tells this cluster's broker users from another's.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # To keep the webhook's caBundle right.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [poisonpolicy]
    verbs: [get, patch]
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
    namespace: poisonpolicy-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poisonpolicy-operator-home
  namespace: poisonpolicy-system
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [poisonpolicy-operator]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [poisonpolicy-webhook]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poisonpolicy-operator-home
  namespace: poisonpolicy-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: poisonpolicy-operator-home
subjects:
  - kind: ServiceAccount
    name: poisonpolicy-operator
    namespace: poisonpolicy-system
