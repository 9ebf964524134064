# Needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: poisonpolicy-system
resources:
  - pod-monitors.yaml
  - alerts.yaml
configMapGenerator:
  - name: poisonpolicy-dashboard
    files: [poisonpolicy.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
