{{- $isServed := .Capabilities.APIVersions.Has "berth.dev/v1alpha1/Queue" }}
{{- range $name, $spec := .Values.queues }}
{{- $checksum := toJson $spec | sha256sum }}
{{- /* Helm cannot plan an object whose CRD comes in the same release, so a hook makes it afterwards. */}}
{{- $needsHook := not $isServed }}
{{- if and $isServed (hasPrefix "v3" $.Capabilities.HelmVersion.Version) }}
{{- /* Helm 3 adopts a Queue without updating it, so a hook makes it again if it has changed. */}}
{{- $live := lookup "berth.dev/v1alpha1" "Queue" "" $name | dig "metadata" "annotations" dict }}
{{- $isAdopted := or (hasKey $live "helm.sh/hook") (and $.Release.IsInstall (hasKey $live "berth.dev/checksum")) }}
{{- $needsHook = and $isAdopted (ne (get $live "berth.dev/checksum") $checksum) }}
{{- end }}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata:
  {{- include "berth.clusterMetadata" (list $ (quote $name)) | nindent 2 }}
    app.kubernetes.io/managed-by: {{ $.Release.Service }}
  annotations:
    berth.dev/checksum: {{ quote $checksum }}
    helm.sh/resource-policy: keep
    {{- if $needsHook }}
    helm.sh/hook: post-install,post-upgrade
    meta.helm.sh/release-name: {{ $.Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $.Release.Namespace | quote }}
    {{- end }}
spec:
  {{- toYaml ($spec | default dict) | nindent 2 }}
{{- end }}
