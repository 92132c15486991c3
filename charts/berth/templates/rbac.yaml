apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (list . "berth") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.clusterMetadata" (list . "berth") | nindent 2 }}
rules:
# What it decides from.
- apiGroups: [""]
  resources: [namespaces, nodes, pods, persistentvolumes, persistentvolumeclaims, configmaps, events, resourcequotas]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csistoragecapacities, csinodes, volumeattachments]
  verbs: [list, watch]
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [queues, placementgroups, dagjobs, crondagjobs], verbs: [list, watch]}
# Scheduling.
- {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
- {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [berth.dev], resources: [placementgroups], verbs: [create, patch, delete]}
- {apiGroups: [berth.dev], resources: [queues/status, placementgroups/status, dagjobs/status, crondagjobs/status], verbs: [update]}
# Devices. From Kubernetes 1.36, an allocation or a reservation needs resourceclaims/binding.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, devicetaintrules, resourceclaimtemplates, resourceclaims]
  verbs: [list, watch]
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
# DagJobs: their tasks, results, gangs' Services, workspaces, schedules and ttlAfterFinished.
- {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [create, patch]}
- {apiGroups: [""], resources: [services], verbs: [create, get]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create]}
- {apiGroups: [berth.dev], resources: [dagjobs], verbs: [create, delete]}
- {apiGroups: [berth.dev], resources: [dagjobs/finalizers], verbs: [update]}
# To learn which pod a worker's call comes from.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
# Jobs say how many pods a gang has yet to run. Berth suspends and resumes those that ask for it.
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch]}
# PodGroups. Volcano's own CRD has no status subresource.
- {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups/status], verbs: [patch]}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
# The taint of a hand-over, the evidence against a node, and annotations for autoscalers.
# The policy berth-nodes refuses all else.
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
# To see a Berth in another namespace.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "berth.clusterMetadata" (list . "berth") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth}
subjects: [{{ include "berth.subject" . }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" (list . "berth") | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth], verbs: [get, update]}
# The certificate that workers trust.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [berth-workers], verbs: [get]}
# Records of usage that are older than 90 days.
- {apiGroups: [""], resources: [configmaps], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" (list . "berth") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth}
subjects: [{{ include "berth.subject" . }}]
