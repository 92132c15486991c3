apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list . "berth") | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- merge (include "berth.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # Berth's own pods must start while Berth is down.
      schedulerName: default-scheduler
      serviceAccountName: berth
      priorityClassName: {{ .Values.priorityClassName | default "berth-system" | quote }}
      # A Service called berth would add BERTH_* variables, which `berth run` reads as flags.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            {{- include "berth.selector" . | nindent 12 }}
      containers:
      - name: berth
        image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - run
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        # Variables, so that a flag in extraArgs overrides them.
        env:
        - {name: BERTH_PARTITION_LABEL, value: {{ quote .Values.partitionLabel }}}
        - {name: BERTH_RACK_LABEL, value: {{ quote .Values.rackLabel }}}
        - {name: BERTH_NODE_LOST_AFTER, value: {{ quote .Values.nodeLostAfter }}}
        - {name: BERTH_LEASE_DURATION, value: {{ quote .Values.leaseDuration }}}
        - {name: BERTH_LOG_FORMAT, value: {{ quote .Values.logFormat }}}
        - {name: BERTH_LOG, value: {{ quote .Values.logLevel }}}
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          {{- toYaml .Values.containerSecurityContext | nindent 10 }}
