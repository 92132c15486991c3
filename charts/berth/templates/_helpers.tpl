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

{{- define "berth.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "berth.priorityClass" -}}
{{ .Values.priorityClassName | default "berth-system" | quote }}
{{- end }}

{{- define "berth.hasExtender" -}}
{{ if or .Values.extender.enabled .Values.kubeScheduler.enabled }}true{{ end }}
{{- end }}

{{/* The scheduler names that call the extender, as a list in JSON. */}}
{{- define "berth.extendedNames" -}}
{{- $names := ternary .Values.extender.schedulerNames list .Values.extender.enabled }}
{{- concat $names (ternary (list .Values.kubeScheduler.schedulerName) list .Values.kubeScheduler.enabled) | default list | toJson }}
{{- end }}

{{- define "berth.extenderSecret" -}}
{{ .Values.extender.existingSecret | default "berth-extender" | quote }}
{{- end }}

{{/* Of Berth's pods, and those of the second kube-scheduler. */}}
{{- define "berth.podSettings" -}}
# It must start while Berth is down.
schedulerName: default-scheduler
priorityClassName: {{ include "berth.priorityClass" . }}
# A Service called berth would add BERTH_* variables, which `berth run` reads as flags.
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
