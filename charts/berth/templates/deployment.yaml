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
      serviceAccountName: berth
      {{- include "berth.podSettings" . | nindent 6 }}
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
        image: {{ include "berth.image" . }}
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
        - {name: BERTH_MAX_PREEMPTION_GRACE, value: {{ quote (default "10m" .Values.maxPreemptionGrace) }}}
        - {name: BERTH_USAGE_HALF_LIFE, value: {{ quote (dig "usageHalfLife" "24h" .Values.AsMap) }}}
        - {name: BERTH_LEASE_DURATION, value: {{ quote .Values.leaseDuration }}}
        - {name: BERTH_LOG_FORMAT, value: {{ quote .Values.logFormat }}}
        - {name: BERTH_LOG, value: {{ quote .Values.logLevel }}}
        {{- with .Values.schedulerNames }}
        - {name: BERTH_SCHEDULER_NAME, value: {{ join "," . | quote }}}
        {{- end }}
        - {name: BERTH_WORKERS_LISTEN, value: ":8444"}
        - {name: BERTH_WORKERS_IMAGE, value: {{ with dig "workers" "image" "" .Values.AsMap }}{{ quote . }}{{ else }}{{ include "berth.image" . }}{{ end }}}
        - {name: BERTH_GUARD, value: "{{ if .Values.guard.enabled }}true{{ else }}false{{ end }}"}
        {{- if .Values.guard.enabled }}
        - {name: BERTH_GUARD_IMAGE, value: {{ with .Values.guard.image }}{{ quote . }}{{ else }}{{ include "berth.image" . }}{{ end }}}
        - {name: BERTH_GUARD_PRIORITY_CLASS, value: {{ include "berth.priorityClass" . }}}
        {{- end }}
        {{- if include "berth.hasExtender" . }}
        {{- $names := include "berth.extendedNames" . | fromJsonArray }}
        - {name: BERTH_EXTENDER_LISTEN, value: ":8443"}
        - {name: BERTH_EXTENDER_TLS, value: /tls}
        - {name: BERTH_EXTENDER_ADVERTISE, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: BERTH_EXTENDER_FOR, value: {{ join "," $names | quote }}}
        volumeMounts:
        - {name: tls, mountPath: /tls}
        {{- end }}
        ports:
        - {name: http, containerPort: 8080}
        - {name: workers, containerPort: 8444}
        {{- if include "berth.hasExtender" . }}
        - {name: extender, containerPort: 8443}
        {{- end }}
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
      {{- if include "berth.hasExtender" . }}
      volumes:
      - {name: tls, secret: {secretName: {{ include "berth.extenderSecret" . }}}}
      {{- end }}
