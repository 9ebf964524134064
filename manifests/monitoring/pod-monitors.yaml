apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: poisonpolicy-operator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: poisonpolicy
      app.kubernetes.io/component: operator
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      # Or `namespace` would be the operator's own, and not the policy's.
      honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: poisonpolicy-sidecars
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      poisonpolicy.dev/inject: "true"
  podMetricsEndpoints:
    - port: poison-metrics
      interval: 30s
