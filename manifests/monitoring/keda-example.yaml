# Scales the Deployment `checkout`, down to zero, by the work that waits for the policy shop/orders.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: checkout
  namespace: shop
spec:
  scaleTargetRef:
    name: checkout
  minReplicaCount: 0
  maxReplicaCount: 20
  fallback: {failureThreshold: 3, replicas: 2}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # The backlog includes messages in flight. Dead letters and retries that still wait need no pod.
        query: >-
          max(poisonpolicy_policy_backlog{namespace="shop", policy="orders"})
          + max(poisonpolicy_policy_due{namespace="shop", policy="orders"})
          + max(poisonpolicy_policy_suspects{namespace="shop", policy="orders"})
        threshold: "50"  # messages for each pod
        # An unknown count must lead to `fallback`, and not to zero pods.
        ignoreNullValues: "false"
