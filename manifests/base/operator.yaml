apiVersion: apps/v1
kind: Deployment
metadata:
  name: poisonpolicy-operator
  namespace: poisonpolicy-system
spec:
  # There is no leader election, so two operators must never overlap.
  replicas: 1
  strategy:
    type: Recreate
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
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: localhost/poisonpolicy:0.1.0
          args:
            - operator
            - --namespace=$(POD_NAMESPACE)
            - --sidecar-image=$(SIDECAR_IMAGE)
            - --webhook-host=$(POD_IP)
            - --webhook-port=9443
            - --health-port=8080
          env:
            - name: SIDECAR_IMAGE
              value: localhost/poisonpolicy:0.1.0
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Of whichever IP family the cluster has.
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # Without it kopf looks up the user's name, and fails under an arbitrary uid.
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
