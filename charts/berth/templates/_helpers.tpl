{{/* A cluster has one Berth, so names do not depend on the release's. */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root context and a name. */}}
{{- define "berth.clusterMetadata" -}}
name: {{ index . 1 }}
labels:
  {{- include "berth.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "berth.metadata" -}}
namespace: {{ quote (first .).Release.Namespace }}
{{ include "berth.clusterMetadata" . }}
{{- end }}

{{- define "berth.subject" -}}
{kind: ServiceAccount, name: berth, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{/* Takes the root context and more labels. */}}
{{- define "berth.labelledMetadata" -}}
namespace: {{ quote (first .).Release.Namespace }}
name: berth
labels:
  {{- merge (dict) (last .) (include "berth.labels" (first .) | fromYaml) | toYaml | nindent 2 }}
{{- end }}
