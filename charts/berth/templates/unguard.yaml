{{- /* Nothing else would remove the placeholders, or Berth's taint and annotations from the nodes. */}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" | toJson }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "berth-unguard" "namespace" .Release.Namespace) | toJson }}
{{- if .Values.admissionPolicies.enabled }}
{{- /* Helm has deleted berth-nodes by the time that this hook runs, so the hook brings a copy. */}}
{{ include "berth.nodePolicy" (list . "berth-unguard" (set (fromJson $hook) "helm.sh/hook-weight" "-1")) }}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list . "berth-unguard") | nindent 2 }}
  annotations: {{ $hook }}
{{- $rules := dict
  "ClusterRole" (dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "list" "patch"))
  "Role" (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "deletecollection")) }}
{{- range $kind, $rule := $rules }}
{{- $metadata := include (ternary "berth.metadata" "berth.clusterMetadata" (eq $kind "Role")) (list $ "berth-unguard") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{ $hook }}
rules: [{{ toJson $rule }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{ $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: berth-unguard}
subjects: {{ $subjects }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "berth.metadata" (list . "berth-unguard") | nindent 2 }}
  annotations: {{ set (fromJson $hook) "helm.sh/hook-weight" "1" | toJson }}
spec:
  # A pod that cannot start fails the hook before Helm's own timeout. The release is removed all the same.
  activeDeadlineSeconds: 120
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      serviceAccountName: berth-unguard
      restartPolicy: OnFailure
      # It asks for no room and tolerates every taint, since it must run on the nodes that it is to clear.
      tolerations: [{operator: Exists, effect: NoSchedule}]
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      containers:
      - name: unguard
        image: {{ include "berth.image" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: [unguard]
        securityContext: {{ toJson .Values.containerSecurityContext }}
