image:
  repository: berth
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicaCount: 2

# Queues to create, each a name and its spec. Helm updates them, and never deletes one.
#   research: {limit: {nvidia.com/gpu: 64}, namespaceSelector: {matchLabels: {team: research}}}
queues: {}

# The node labels that name a partition and a rack.
partitionLabel: berth.dev/partition
rackLabel: topology.kubernetes.io/zone
# How long a node may be not Ready before its work is placed elsewhere.
nodeLostAfter: 60s
# The longest grace period of a preempted pod, and how long a disruption budget may delay a guarantee.
maxPreemptionGrace: 10m
# What a queue has borrowed while a sibling waited counts against its share, and halves in this time. 0 turns that off.
usageHalfLife: 24h
# How long a leader may be silent before another replica takes over.
leaseDuration: 15s
# text or json.
logFormat: text
# A filter. berth=debug shows every write.
logLevel: berth=info
# More flags for `berth run`.
extraArgs: []

# Scheduler names to answer to besides berth, such as volcano or scheduler-plugins-scheduler.
schedulerNames: []
# Minimal PodGroup CRDs, for a cluster that lacks the originals.
podGroupCRDs:
  schedulerPlugins: false
  volcano: false

# Serves a kube-scheduler of your own, over mutual TLS.
extender:
  enabled: false
  # The profiles of that kube-scheduler.
  schedulerNames: [default-scheduler]
  # With ca.crt, tls.crt and tls.key, for the name berth-extender, as a server and as a client. By
  # default the chart makes one, for ten years.
  existingSecret: ""

# A second kube-scheduler that calls the extender, for a cluster whose own cannot be configured.
kubeScheduler:
  enabled: false
  schedulerName: berth-kube-scheduler
  # Kubernetes' kube-scheduler image, of your cluster's version.
  image: ""
  replicaCount: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# Placeholder pods hold idle reserved room, and show waiting groups to autoscalers. Turn them off only
# where Berth has the cluster to itself.
guard:
  enabled: true
  # By default Berth's own. If that needs a pull secret, name a pause image.
  image: ""

workers:
  # The image from which a worker's pod copies Berth's binary. Every namespace with workers must be able to
  # pull it. By default Berth's own.
  image: ""

crds:
  enabled: true
  # With false, uninstalling deletes the CRDs, and with them every Queue, group and job.
  keep: true

# Keep tenants from forging what Berth trusts, and confine Berth's patches of nodes. Turn them off only if
# you trust every user.
admissionPolicies:
  enabled: true
  # PriorityClasses that a tenant's group may not name.
  reservedPriorityClasses: [system-node-critical, system-cluster-critical, berth-system]

# Keeps the Lease's renewals from queueing behind bulk requests.
flowSchema:
  enabled: true

# A PriorityClass for Berth's own pods. By default the chart makes one.
priorityClassName: ""

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap with the dashboard, for Grafana's sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: 100m, memory: 256Mi}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
