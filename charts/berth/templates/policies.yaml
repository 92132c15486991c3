{{- if .Values.admissionPolicies.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-charges") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  variables:
  - name: before
    expression: "oldObject == null ? dyn({}) : dyn(oldObject.metadata)"
  - name: changesBinding
    expression: >-
      object.metadata.?annotations[?'berth.dev/binding'].orValue('') !=
      variables.before.?annotations[?'berth.dev/binding'].orValue('')
  - name: changedLabels
    expression: >-
      object.spec.?nodeName.orValue('') == '' ? [] :
      ['berth.dev/queue', 'berth.dev/group', 'berth.dev/bundle', 'berth.dev/bundle-index'].filter(key,
        object.metadata.?labels[?key].orValue('') != variables.before.?labels[?key].orValue(''))
  # Whoever may write Berth's own records is trusted with these too.
  - name: isTrusted
    expression: authorizer.group('berth.dev').resource('queues').subresource('status').check('update').allowed()
  validations:
  - expression: "!variables.changesBinding || variables.isTrusted"
    reason: Forbidden
    message: only Berth may write the annotation berth.dev/binding, which says what a pod is charged to
  - expression: oldObject == null || size(variables.changedLabels) == 0 || variables.isTrusted
    reason: Forbidden
    messageExpression: "'the label ' + variables.changedLabels[0] + ' cannot be changed once a pod is on a node'"
  - expression: >-
      oldObject != null || object.spec.?nodeName.orValue('') == '' ||
      (size(variables.changedLabels) == 0 && !(object.spec.schedulerName in {{ prepend .Values.schedulerNames "berth" | toJson }})) ||
      variables.isTrusted
    reason: Forbidden
    message: a pod that is for Berth to place cannot set nodeName, which bypasses its queue; use a nodeSelector
  - expression: oldObject != null || object.spec.schedulerName != 'berth-placeholder' || variables.isTrusted
    reason: Forbidden
    message: only Berth may make a placeholder, which is a pod with the scheduler name berth-placeholder
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-priorities") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [berth.dev], apiVersions: ["*"], resources: [placementgroups], operations: [CREATE, UPDATE]}
    - {apiGroups: [scheduling.volcano.sh, scheduling.k8s.io], apiVersions: ["*"], resources: [podgroups], operations: [CREATE, UPDATE]}
  variables:
  - name: class
    expression: object.?spec.?priorityClassName.orValue('')
  validations:
  # A ResourceQuota limits only the classes of pods, and a group needs no pod in order to preempt.
  - expression: >-
      !(variables.class in {{ toJson .Values.admissionPolicies.reservedPriorityClasses }}) ||
      (oldObject != null && oldObject.?spec.?priorityClassName.orValue('') == variables.class) ||
      authorizer.group('berth.dev').resource('queues').subresource('status').check('update').allowed()
    reason: Forbidden
    messageExpression: "'the PriorityClass ' + variables.class + ' is reserved, and a group cannot have it'"
  # Berth would make a group of that pod's class, although no dry run has admitted the pod.
  - expression: >-
      object.metadata.?annotations[?'berth.dev/stand-in'].orValue('') in
      ['', oldObject == null ? '' : oldObject.metadata.?annotations[?'berth.dev/stand-in'].orValue('')] ||
      authorizer.group('berth.dev').resource('queues').subresource('status').check('update').allowed()
    reason: Forbidden
    message: only Berth may write the annotation berth.dev/stand-in, which says what a Job's pods will ask for
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-dagjobs") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [berth.dev], apiVersions: ["*"], resources: [dagjobs, crondagjobs], operations: [CREATE, UPDATE]}
  validations:
  - expression: >-
      (oldObject != null &&
      ['stages', 'template', 'env', 'jobTemplate'].all(field, object.spec[?field] == oldObject.spec[?field])) ||
      authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
    reason: Forbidden
    message: a DagJob runs pods, so its author must be allowed to create pods in this namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-leases") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], resourceNames: [berth], operations: [CREATE, UPDATE]}
  validations:
  - expression: >-
      ![object, oldObject].exists(lease, lease != null && lease.metadata.?annotations[?'berth.dev/outlook'].hasValue()) ||
      authorizer.group('berth.dev').resource('queues').subresource('status').check('update').allowed()
    reason: Forbidden
    message: only Berth may write a Lease named berth with the annotation berth.dev/outlook, since every other Berth yields to it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-admitted-jobs") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [UPDATE]}
  validations:
  # To apply a Job's file again would set suspend, and its work would start over.
  - expression: >-
      !object.spec.?suspend.orValue(false) || oldObject.spec.?suspend.orValue(false) ||
      object.metadata.?annotations[?'berth.dev/admit'].orValue('') != 'true' ||
      !oldObject.metadata.?annotations[?'berth.dev/admitted'].hasValue() ||
      oldObject.?status.?active.orValue(0) == 0 || object.metadata.?annotations[?'berth.dev/admitted'].orValue('') == 'false'
    reason: Forbidden
    message: >-
      Berth has resumed this Job, and suspend: true would delete its pods and start them over;
      leave spec.suspend out, or to hold the Job remove the annotation berth.dev/admit
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-claims") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims], operations: [UPDATE]}
  validations:
  # A placeholder that Berth did not know as one, or could not delete, would hold its devices for ever, uncharged.
  - expression: >-
      !oldObject.metadata.?annotations[?'berth.dev/holds-bundle'].hasValue() ||
      (object.metadata.?annotations[?'berth.dev/holds-bundle'] == oldObject.metadata.?annotations[?'berth.dev/holds-bundle'] &&
       object.metadata.?labels[?'berth.dev/placeholder'] == oldObject.metadata.?labels[?'berth.dev/placeholder'] &&
       size(object.metadata.?finalizers.orValue([])) <= size(oldObject.metadata.?finalizers.orValue([]))) ||
      authorizer.group('berth.dev').resource('queues').subresource('status').check('update').allowed()
    reason: Forbidden
    message: this claim holds the idle devices of a PlacementGroup, so its label and annotation must stay, and it can have no finalizer
---
{{ include "berth.nodePolicy" (list . "berth-nodes" dict) }}
{{- range list "berth-charges" "berth-priorities" "berth-dagjobs" "berth-leases" "berth-admitted-jobs" "berth-claims" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "berth.clusterMetadata" (list $ .) | nindent 2 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
