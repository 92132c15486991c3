{{- if .Values.admissionPolicies.enabled }}
{{- $own := prepend .Values.schedulerNames "berth" | toJson }}
{{- $extended := include "berth.extendedNames" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-users") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods, replicationcontrollers], operations: [CREATE, UPDATE]}
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
    - {apiGroups: [berth.dev], apiVersions: ["*"], resources: [placementgroups, dagjobs, crondagjobs], operations: [CREATE, UPDATE]}
  # Kubernetes' controllers only copy the templates that are checked here.
  matchConditions:
  - name: is-not-a-controller
    expression: >-
      request.userInfo.username != 'system:kube-controller-manager' &&
      !(request.userInfo.username.startsWith('system:serviceaccount:kube-system:') && request.userInfo.username.endsWith('-controller'))
  variables:
  # For the new object and the old one: its metadata, and that of each template in it.
  - name: places
    expression: >-
      [object, oldObject].map(own, own == null ? dyn({}) : own).map(own, [
        own.?metadata, own.?spec.?template.?metadata,
        own.?spec.?jobTemplate.?metadata, own.?spec.?jobTemplate.?spec.?template.?metadata
      ].map(metadata, metadata.?annotations.orValue({})))
  - name: newUsers
    expression: >-
      [0, 1, 2, 3].filter(i, variables.places[0][i][?'berth.dev/user'].orValue('') != variables.places[1][i][?'berth.dev/user'].orValue(''))
      .map(i, variables.places[0][i][?'berth.dev/user'].orValue(''))
  - name: newClasses
    expression: >-
      [0, 1, 2, 3].filter(i, variables.places[0][i][?'berth.dev/priority-class'].orValue('') != variables.places[1][i][?'berth.dev/priority-class'].orValue(''))
      .map(i, variables.places[0][i][?'berth.dev/priority-class'].orValue(''))
  - name: jobs
    expression: >-
      [object, oldObject].map(own, own == null ? [] : own.metadata.?ownerReferences.orValue([])
      .filter(owner, owner.?controller.orValue(false) && owner.kind in ['Job', 'DagJob'] &&
        (owner.apiVersion == 'batch/v1' || owner.apiVersion.startsWith('berth.dev/'))).map(owner, owner.uid))
  - name: isTrusted
    expression: authorizer.group('berth.dev').resource('queues').subresource('status').check('update').allowed()
  - name: maySubmitForOthers
    expression: variables.isTrusted || authorizer.group('berth.dev').resource('users').namespace(request.namespace).check('submit-for').allowed()
  validations:
  - expression: variables.newUsers.all(name, name in ['', request.userInfo.username]) || variables.maySubmitForOthers
    reason: Forbidden
    messageExpression: "'the annotation berth.dev/user may only be your own name, which is ' + request.userInfo.username"
  # Work that changed its user once it ran would no longer count against that user's limit.
  - expression: >-
      oldObject == null || !(request.kind.kind in ['Pod', 'Job', 'PlacementGroup', 'DagJob']) ||
      variables.places[0][0][?'berth.dev/user'].orValue('') == variables.places[1][0][?'berth.dev/user'].orValue('') ||
      variables.maySubmitForOthers
    reason: Forbidden
    message: the annotation berth.dev/user cannot be changed once the work has been submitted
  - expression: >-
      variables.newClasses.all(name,
        authorizer.group('berth.dev').resource('priorityclasses').namespace(request.namespace).name(name).check('bump').allowed()) ||
      variables.isTrusted
    reason: Forbidden
    message: to change the annotation berth.dev/priority-class takes the role berth-bump
  - expression: >-
      !(request.kind.kind in ['Pod', 'PlacementGroup']) || variables.jobs[0].all(uid, uid in variables.jobs[1]) ||
      variables.maySubmitForOthers
    reason: Forbidden
    message: a pod or a group has the user and the priority of the Job or DagJob that controls it, so only that job's controller may name it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "berth.clusterMetadata" (list . "berth-enforce") | nindent 2 }}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {berth.dev/enforce: "true"}}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  variables:
  # For the new pod and the old one.
  - name: isForBerth
    expression: >-
      [object, oldObject].map(pod, pod != null && (pod.spec.schedulerName in {{ $own }} ||
      (pod.spec.schedulerName in {{ $extended }} &&
       ['berth.dev/queue', 'berth.dev/group'].exists(key, pod.metadata.?labels[?key].orValue('') != ''))))
  validations:
  # A pod from before the namespace was labelled may still be edited, and so deleted.
  - expression: >-
      object.spec.schedulerName == 'berth-placeholder' ||
      (oldObject == null ? variables.isForBerth[0] && object.spec.?nodeName.orValue('') == '' : variables.isForBerth[0] || !variables.isForBerth[1])
    reason: Forbidden
    message: "this namespace has the label berth.dev/enforce, so its pods must have schedulerName: berth and no nodeName"
{{- range list "berth-users" "berth-enforce" }}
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
