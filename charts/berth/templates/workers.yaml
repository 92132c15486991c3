apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "berth-workers") | nindent 2 }}
spec:
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
  - {name: workers, port: 8444, targetPort: workers}
