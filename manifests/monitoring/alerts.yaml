# `max by` keeps an alert's identity when another replica of the operator takes over.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: poisonpolicy
spec:
  groups:
    - name: poisonpolicy
      rules:
        - alert: PoisonPolicyDeadLetters
          expr: max by (namespace, policy) (poisonpolicy_policy_dead_letters) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "Dead letters wait. Run: kubectl poison why {{ $labels.policy }} -n {{ $labels.namespace }}"
        - alert: PoisonPolicyNotReady
          expr: max by (namespace, policy) (poisonpolicy_policy_ready) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The policy's spec is not in place. Its Ready condition says why.
        - alert: PoisonPolicyNotConsumed
          expr: >-
            max by (namespace, policy) (
              poisonpolicy_policy_backlog + poisonpolicy_policy_due + poisonpolicy_policy_suspects > 0
              and poisonpolicy_policy_consumers == 0
            )
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Messages wait, and nothing consumes them.
        - alert: PoisonPolicyPaused
          # Not by cause: that of an app which keeps restarting changes all the time.
          expr: max by (namespace, policy) (poisonpolicy_sidecar_paused) == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A sidecar has paused intake. The policy's Consuming condition says why.
        - alert: PoisonPolicySidecarDisconnected
          expr: min by (namespace, policy) (poisonpolicy_sidecar_connected) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A sidecar cannot reach the broker. Its log says why.
        - alert: PoisonPolicyCopiesMissed
          expr: sum by (namespace, policy) (increase(poisonpolicy_sidecar_exchange_copies_missed_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: deadLetter.exchange did not take some copies. The dead-letter queue has the messages.
        - alert: PoisonPolicyStaleSidecars
          expr: max by (namespace, policy) (poisonpolicy_policy_stale_sidecars) > 0
          for: 1d
          labels: {severity: info}
          annotations:
            summary: Sidecars of another release than the operator's are running. Restart the app's pods.
        - alert: PoisonPolicyBrokerNotReady
          expr: max by (namespace, broker) (poisonpolicy_broker_ready) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The operator cannot use the MessageBroker, so its dead letters go uncounted.
        - alert: PoisonPolicyRepeatedDrift
          expr: sum(increase(poisonpolicy_drift_repairs_total[10m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Something keeps changing what the operator restores. See the DriftRepaired Events.
        - alert: PoisonPolicyNoLeader
          expr: absent(poisonpolicy_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of the operator leads, so nothing is reconciled or counted.
