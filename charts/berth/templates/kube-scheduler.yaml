{{- with .Values.kubeScheduler }}
{{- if .enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list $ "berth-kube-scheduler") | nindent 2 }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "berth.clusterMetadata" (list $ (print "berth-" .)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: [{kind: ServiceAccount, name: berth-kube-scheduler, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" (list $ "berth-kube-scheduler") | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-kube-scheduler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" (list $ "berth-kube-scheduler") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-kube-scheduler}
subjects: [{kind: ServiceAccount, name: berth-kube-scheduler, namespace: {{ quote $.Release.Namespace }}}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list $ "berth-kube-scheduler") | nindent 2 }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {resourceName: berth-kube-scheduler, resourceNamespace: {{ quote $.Release.Namespace }}}
    percentageOfNodesToScore: 100
    profiles:
    - schedulerName: {{ quote .schedulerName }}
    extenders:
    - urlPrefix: https://berth-extender.{{ $.Release.Namespace }}.svc:8443
      enableHTTPS: true
      tlsConfig: {serverName: berth-extender, caFile: /tls/ca.crt, certFile: /tls/tls.crt, keyFile: /tls/tls.key}
      filterVerb: filter
      prioritizeVerb: prioritize
      preemptVerb: preempt
      bindVerb: bind
      weight: 1
      nodeCacheCapable: true
---
{{- $labels := dict "app.kubernetes.io/name" "berth-kube-scheduler" "app.kubernetes.io/instance" $.Release.Name }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list $ "berth-kube-scheduler") | nindent 2 }}
spec:
  replicas: {{ .replicaCount }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      # A new name restarts it.
      annotations: {berth.dev/scheduler-name: {{ quote .schedulerName }}}
    spec:
      serviceAccountName: berth-kube-scheduler
      {{- include "berth.podSettings" $ | nindent 6 }}
      containers:
      - name: kube-scheduler
        image: {{ required "kubeScheduler.image must name a kube-scheduler image of your cluster's version" .image | quote }}
        imagePullPolicy: {{ $.Values.image.pullPolicy }}
        command: [kube-scheduler, --config=/config/config.yaml, --secure-port=0]
        resources: {{ toJson .resources }}
        securityContext: {{ toJson $.Values.containerSecurityContext }}
        volumeMounts:
        - {name: config, mountPath: /config}
        - {name: tls, mountPath: /tls}
      volumes:
      - {name: config, configMap: {name: berth-kube-scheduler}}
      - {name: tls, secret: {secretName: {{ include "berth.extenderSecret" $ }}}}
{{- end }}
{{- end }}
