{{- /* Generated from manifests/base by `make manifests`. Do not edit. */}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: poisonpolicy-operator
  namespace: {{ quote $.Release.Namespace }}
spec:
  replicas: {{ toJson .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: poisonpolicy
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: poisonpolicy
        app.kubernetes.io/component: operator
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: poisonpolicy-operator
      nodeSelector: {{ toJson .Values.nodeSelector }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys:
        - pod-template-hash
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
        image: {{ required "Build and push the image, and pass its name with --set image=..." .Values.image | quote }}
        args:
        - operator
        - --namespace=$(POD_NAMESPACE)
        - --sidecar-image=$(SIDECAR_IMAGE)
        - --webhook-host=$(POD_IP)
        - --webhook-port=9443
        - --health-port=8080
        - --identity=$(POD_ID)
        - --drain-seconds=5
        {{- range uniq .Values.watchNamespaces }}
        - --watch-namespace={{ . }}
        {{- end }}
        env:
        - name: SIDECAR_IMAGE
          value: {{ required "Build and push the image, and pass its name with --set image=..." .Values.image | quote }}
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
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
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 1
          failureThreshold: 120
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir:
          medium: Memory
          sizeLimit: 16Mi
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: poisonpolicy-operator
  namespace: {{ quote $.Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: poisonpolicy
      app.kubernetes.io/component: operator
