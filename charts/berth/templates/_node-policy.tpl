{{/* A policy and its binding, which confine Berth's patches of nodes. Takes the root context, a name and annotations. */}}
{{- define "berth.nodePolicy" -}}
{{- $root := first . }}
{{- $name := index . 1 }}
{{- $accounts := print "system:serviceaccount:" $root.Release.Namespace }}
{{- $metadata := include "berth.clusterMetadata" (list $root $name) }}
{{- with last . }}{{ $metadata = print $metadata "\nannotations: " (toJson .) }}{{ end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
  - name: is-berth
    expression: request.userInfo.username in ['{{ $accounts }}:berth', '{{ $accounts }}:berth-unguard']
  variables:
  # Each part of the node before and after, with the keys that may differ. Comparing by key covers
  # the fields of later Kubernetes versions too.
  - name: parts
    expression: >-
      [
        [dyn(oldObject.spec), dyn(object.spec), dyn(['taints'])],
        [dyn(oldObject.metadata), dyn(object.metadata), dyn(['annotations', 'managedFields', 'resourceVersion', 'generation'])],
        [dyn(oldObject.metadata.?annotations.orValue({})), dyn(object.metadata.?annotations.orValue({})),
         dyn(['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt', 'berth.dev/kept-for-outputs', 'berth.dev/suspicion'])]
      ]
  - name: taintsBefore
    expression: oldObject.spec.?taints.orValue([])
  - name: taintsAfter
    expression: object.spec.?taints.orValue([])
  validations:
  - expression: >-
      variables.parts.all(part,
        part[0].all(key, key in part[2] || key in part[1]) &&
        part[1].all(key, key in part[2] || (key in part[0] && part[0][key] == part[1][key])))
    reason: Forbidden
    message: on a node, Berth may change only its own taint, its suspicion and the annotations that keep the node from autoscalers
  - expression: >-
      variables.taintsBefore.all(taint, taint in variables.taintsAfter || taint.key == 'berth.dev/handover') &&
      variables.taintsAfter.all(taint,
        taint in variables.taintsBefore || (taint.key == 'berth.dev/handover' && taint.effect == 'NoSchedule'))
    reason: Forbidden
    message: Berth may add or remove only the taint berth.dev/handover:NoSchedule
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
