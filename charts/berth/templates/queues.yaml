{{- range $name, $spec := .Values.queues }}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata:
  {{- include "berth.clusterMetadata" (list $ (quote $name)) | nindent 2 }}
    app.kubernetes.io/managed-by: {{ $.Release.Service }}
  annotations:
    helm.sh/resource-policy: keep
    {{- if not ($.Capabilities.APIVersions.Has "berth.dev/v1alpha1/Queue") }}
    {{- /* Its CRD comes with this release. It is made afterwards, for the next upgrade to adopt. */}}
    helm.sh/hook: post-install,post-upgrade
    meta.helm.sh/release-name: {{ $.Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $.Release.Namespace | quote }}
    {{- end }}
spec:
  {{- toYaml ($spec | default dict) | nindent 2 }}
{{- end }}
