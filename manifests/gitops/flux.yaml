# The operator, and then a team's policies and apps. Put your own source and paths in.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: poisonpolicy
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./infrastructure/poisonpolicy  # an overlay of manifests/base that names your image
  interval: 10m
  # Pruning a CRD would delete every policy.
  prune: false
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shop
  namespace: flux-system
spec:
  dependsOn:
    - name: poisonpolicy
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./apps/shop
  interval: 10m
  prune: true
  # Until each MessageBroker and PoisonPolicy is ready, and each DeadLetterAction has succeeded.
  wait: true
  timeout: 5m
