{{- if include "berth.hasExtender" . }}
{{- if not .Values.extender.existingSecret }}
{{- $data := lookup "v1" "Secret" .Release.Namespace "berth-extender" | dig "data" dict }}
{{- if not $data }}
{{- $ca := genCA "berth-extender-ca" 3650 }}
{{- $own := genSignedCert "berth-extender" nil (list "berth-extender") 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "berth.metadata" (list . "berth-extender") | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "berth-extender") | nindent 2 }}
spec:
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
  - {name: extender, port: 8443, targetPort: extender}
{{- end }}
