# Lets an overlay's `images` entry set the sidecar's image together with the operator's.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
