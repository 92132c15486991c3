{{- /* Just enough for other operators to create PodGroups. Every field is kept as it is sent. */}}
{{- $formats := dict
  "schedulerPlugins" (dict "group" "scheduling.x-k8s.io" "version" "v1alpha1" "subresources" (dict "status" dict))
  "volcano" (dict "group" "scheduling.volcano.sh" "version" "v1beta1" "subresources" dict) }}
{{- range $name, $format := $formats }}
{{- if get $.Values.podGroupCRDs $name }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.{{ $format.group }}
  {{- if $.Values.crds.keep }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec:
  group: {{ $format.group }}
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg]}
  versions:
  - name: {{ $format.version }}
    served: true
    storage: true
    subresources: {{ toJson $format.subresources }}
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: MinMember, type: integer, jsonPath: .spec.minMember}
    - {name: Running, type: integer, jsonPath: .status.running}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
{{- end }}
