{{- /* Generated from manifests/base by `make manifests`. Do not edit. */}}
---
apiVersion: v1
kind: Service
metadata:
  name: poisonpolicy-webhook
  namespace: {{ quote $.Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: poisonpolicy
    app.kubernetes.io/component: operator
  ports:
  - name: https
    port: 443
    targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: poisonpolicy
webhooks:
- name: inject.poisonpolicy.dev
  clientConfig:
    service:
      name: poisonpolicy-webhook
      namespace: {{ quote $.Release.Namespace }}
      path: /inject
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
    scope: Namespaced
  failurePolicy: Fail
  objectSelector:
    matchLabels:
      poisonpolicy.dev/inject: 'true'
    matchExpressions:
    - key: app.kubernetes.io/name
      operator: NotIn
      values:
      - poisonpolicy
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
    {{- with uniq .Values.watchNamespaces }}
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
  reinvocationPolicy: IfNeeded
  sideEffects: None
  timeoutSeconds: 5
  admissionReviewVersions:
  - v1
