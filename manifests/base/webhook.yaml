apiVersion: v1
kind: Service
metadata:
  name: poisonpolicy-webhook
  namespace: poisonpolicy-system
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
    # The operator fills in caBundle.
    clientConfig:
      service:
        name: poisonpolicy-webhook
        namespace: poisonpolicy-system
        path: /inject
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    # A pod that asked for a sidecar never starts without one. No other pod depends on the operator.
    failurePolicy: Fail
    objectSelector:
      matchLabels:
        poisonpolicy.dev/inject: "true"
      # Nor do its own pods, whatever labels an overlay gives them.
      matchExpressions:
        - key: app.kubernetes.io/name
          operator: NotIn
          values: [poisonpolicy]
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system]
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
