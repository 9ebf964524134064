apiVersion: apps/v1
kind: Deployment
metadata:
  name: poisonpolicy-operator
  namespace: poisonpolicy-system
spec:
  # Each admits pods. The one that holds the Lease also runs the controllers.
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: poisonpolicy
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: poisonpolicy
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: poisonpolicy-operator
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: poisonpolicy
              app.kubernetes.io/component: operator
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: localhost/poisonpolicy:0.1.2
          args:
            - operator
            - --namespace=$(POD_NAMESPACE)
            - --sidecar-image=$(SIDECAR_IMAGE)
            - --webhook-host=$(POD_IP)
            - --webhook-port=9443
            - --health-port=8080
            - --identity=$(POD_ID)
            - --drain-seconds=5
          env:
            - name: SIDECAR_IMAGE
              value: localhost/poisonpolicy:0.1.2
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Of whichever IP family the cluster has.
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # kopf reads it too: without it, kopf looks up the user's name, and fails under an arbitrary uid.
            - name: POD_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: webhook
              containerPort: 9443
            - name: metrics
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: poisonpolicy-operator
  namespace: poisonpolicy-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: poisonpolicy
      app.kubernetes.io/component: operator
