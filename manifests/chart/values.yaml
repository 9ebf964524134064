# Generated from manifests/base by `make manifests`. Do not edit.
image: ''
watchNamespaces: []
installCRDs: true
replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi
nodeSelector:
  kubernetes.io/os: linux
imagePullSecrets: []
priorityClassName: ''
tolerations: []
affinity: {}
podAnnotations: {}
