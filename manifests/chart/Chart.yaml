# Generated from manifests/base by `make manifests`. Do not edit.
apiVersion: v2
name: poisonpolicy
description: A Kubernetes operator and sidecar for queue topology and poison messages
version: 0.1.2
appVersion: 0.1.2
kubeVersion: '>=1.29.0-0'
