apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - namespace.yaml
  - rbac.yaml
  - user-roles.yaml
  - operator.yaml
  - webhook.yaml
configurations:
  - image-fields.yaml
