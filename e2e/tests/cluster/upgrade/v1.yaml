---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: "2026-12-29T22:13:04Z"
  labels:
    kubernetes.io/hostname: n1
  name: n1
  resourceVersion: "208"
  uid: 2489af3c-8aee-42ac-a836-fdc5d603df99
spec: {}
status:
  allocatable:
    cpu: "4"
    pods: "110"
  capacity:
    cpu: "4"
    pods: "110"
  conditions:
  - lastHeartbeatTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ""
    bootID: ""
    containerRuntimeVersion: ""
    kernelVersion: ""
    kubeProxyVersion: ""
    kubeletVersion: ""
    machineID: ""
    operatingSystem: ""
    osImage: ""
    systemUUID: ""
---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: "2026-12-29T22:13:04Z"
  labels:
    kubernetes.io/hostname: n2
  name: n2
  resourceVersion: "209"
  uid: acb2f025-c784-4bf8-9fa6-e27c88c35789
spec: {}
status:
  allocatable:
    cpu: "4"
    pods: "110"
  capacity:
    cpu: "4"
    pods: "110"
  conditions:
  - lastHeartbeatTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ""
    bootID: ""
    containerRuntimeVersion: ""
    kernelVersion: ""
    kubeProxyVersion: ""
    kubeletVersion: ""
    machineID: ""
    operatingSystem: ""
    osImage: ""
    systemUUID: ""
---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: "2026-12-29T22:13:04Z"
  labels:
    kubernetes.io/hostname: n3
  name: n3
  resourceVersion: "211"
  uid: dbf4199f-8125-4eaa-8109-c165d830e657
spec: {}
status:
  allocatable:
    cpu: "4"
    pods: "110"
  capacity:
    cpu: "4"
    pods: "110"
  conditions:
  - lastHeartbeatTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ""
    bootID: ""
    containerRuntimeVersion: ""
    kernelVersion: ""
    kubeProxyVersion: ""
    kubeletVersion: ""
    machineID: ""
    operatingSystem: ""
    osImage: ""
    systemUUID: ""
---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: "2026-12-29T22:13:04Z"
  labels:
    kubernetes.io/hostname: n4
  name: n4
  resourceVersion: "210"
  uid: 57e47e5f-bb31-4430-bce8-3d01c567750f
spec: {}
status:
  allocatable:
    cpu: "4"
    pods: "110"
  capacity:
    cpu: "4"
    pods: "110"
  conditions:
  - lastHeartbeatTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ""
    bootID: ""
    containerRuntimeVersion: ""
    kernelVersion: ""
    kubeProxyVersion: ""
    kubeletVersion: ""
    machineID: ""
    operatingSystem: ""
    osImage: ""
    systemUUID: ""
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata:
  creationTimestamp: "2026-12-29T22:13:06Z"
  generation: 1
  name: capped
  resourceVersion: "298"
  uid: 03c7a06b-759f-4b4c-a787-e203ec74b805
spec:
  limit:
    cpu: "3"
  priority: 0
  state: Open
  weight: 1
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: The spec is valid.
    observedGeneration: 1
    reason: Valid
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: Every listed partition has nodes.
    observedGeneration: 1
    reason: NodesFound
    status: "True"
    type: PartitionsHaveNodes
  earmarks:
  - kind: Pod
    limitOf: capped
    name: over-limit
    namespace: default
  observedGeneration: 1
  running: 1
  usage:
  - partition: default
    resources:
      cpu: "2"
  waiting: 1
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata:
  creationTimestamp: "2026-12-29T22:13:06Z"
  generation: 1
  name: fresh
  resourceVersion: "300"
  uid: 4eedcaa3-df4a-462f-9a25-4ff6b69c8153
spec:
  priority: 0
  state: Open
  weight: 1
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: The spec is valid.
    observedGeneration: 1
    reason: Valid
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: Every listed partition has nodes.
    observedGeneration: 1
    reason: NodesFound
    status: "True"
    type: PartitionsHaveNodes
  observedGeneration: 1
  running: 0
  usage: []
  waiting: 1
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata:
  creationTimestamp: "2026-12-29T22:13:06Z"
  generation: 1
  name: team
  resourceVersion: "296"
  uid: 75ab0e0a-7bff-4f58-bb52-b1a158fbd45b
spec:
  priority: 0
  state: Open
  weight: 1
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: The spec is valid.
    observedGeneration: 1
    reason: Valid
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: Every listed partition has nodes.
    observedGeneration: 1
    reason: NodesFound
    status: "True"
    type: PartitionsHaveNodes
  earmarks:
  - kind: PlacementGroup
    name: wide
    namespace: default
    partition: default
  observedGeneration: 1
  running: 4
  usage:
  - partition: default
    resources:
      cpu: "9"
  waiting: 1
---
apiVersion: berth.dev/v1alpha1
kind: PlacementGroup
metadata:
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/job: etl
    berth.dev/stage: train
  name: etl-3b87a-train-2
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "266"
  uid: 2ccb0f05-c22d-4292-b303-2e3e97d6ec3f
spec:
  bundles:
  - count: 2
    name: task
    nodeSelector:
      kubernetes.io/hostname: n3
    resources:
      cpu: "1"
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  captureChildren: false
  overflow: Wait
  queue: team
  strategy: Pack
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: It holds 2 bundles on 1 node.
    observedGeneration: 1
    reason: Reserved
    status: "True"
    type: Reserved
  observedGeneration: 1
  phase: Reserved
  placements:
  - bundle: task
    indexes: 0-1
    node: n3
  queue: team
  reservedAt: "2026-12-29T22:13:07Z"
---
apiVersion: berth.dev/v1alpha1
kind: PlacementGroup
metadata:
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/made-from-pods: "true"
  name: gang
  namespace: default
  resourceVersion: "227"
  uid: 5d0b6095-33c3-4c28-baf4-916d5db78213
spec:
  bundles:
  - count: 2
    name: pod
    nodeSelector:
      kubernetes.io/hostname: n2
    resources:
      cpu: "1"
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  captureChildren: false
  overflow: Queue
  queue: team
  strategy: Pack
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: It holds 2 bundles on 1 node.
    observedGeneration: 1
    reason: Reserved
    status: "True"
    type: Reserved
  observedGeneration: 1
  phase: Reserved
  placements:
  - bundle: pod
    indexes: 0-1
    node: n2
  queue: team
  reservedAt: "2026-12-29T22:13:07Z"
---
apiVersion: berth.dev/v1alpha1
kind: PlacementGroup
metadata:
  creationTimestamp: "2026-12-29T22:13:06Z"
  generation: 1
  name: reserved
  namespace: default
  resourceVersion: "224"
  uid: 0bb8c99a-ca88-44be-b860-3511ee51cf10
spec:
  bundles:
  - count: 2
    name: worker
    nodeSelector:
      kubernetes.io/hostname: n1
    resources:
      cpu: "2"
  captureChildren: false
  overflow: Queue
  queue: team
  strategy: Pack
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: It holds 2 bundles on 1 node.
    observedGeneration: 1
    reason: Reserved
    status: "True"
    type: Reserved
  observedGeneration: 1
  phase: Reserved
  placements:
  - bundle: worker
    indexes: 0-1
    node: n1
  queue: team
  reservedAt: "2026-12-29T22:13:07Z"
---
apiVersion: berth.dev/v1alpha1
kind: PlacementGroup
metadata:
  creationTimestamp: "2026-12-29T22:13:09Z"
  generation: 1
  name: wide
  namespace: default
  resourceVersion: "292"
  uid: 052b213a-fd8f-4276-ae27-cc660aa5ba12
spec:
  bundles:
  - count: 1
    name: worker
    nodeSelector:
      kubernetes.io/hostname: n4
    resources:
      cpu: "4"
  captureChildren: false
  overflow: Queue
  queue: team
  strategy: Pack
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:09Z"
    message: "It needs 1 \"worker\" bundle of 4 CPU, and 0 fit now: of 4 nodes, 1 has only 2 CPU free and 3 are ruled out by its node selector or affinity; it is first in line in queue team, and has an earmark on what comes free."
    observedGeneration: 1
    reason: NoRoom
    status: "False"
    type: Reserved
  observedGeneration: 1
  phase: Pending
  placeInLine: 1
  queue: team
---
apiVersion: berth.dev/v1alpha1
kind: DagJob
metadata:
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  name: etl
  namespace: default
  resourceVersion: "297"
  uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
spec:
  failFast: false
  queue: team
  stages:
  - name: extract
    needs: []
    output:
      nodeLocal: true
      size: 1Gi
    placement: Local
    retries: 3
    tasks: 2
    template:
      metadata:
        annotations:
          e2e.berth.dev/result: result of extract
          e2e.berth.dev/run-for: 0s
      spec:
        containers:
        - image: busybox
          name: main
          resources:
            limits: {}
            requests:
              cpu: "1"
        nodeSelector:
          kubernetes.io/hostname: n3
        restartPolicy: Never
  - name: transform
    needs:
    - edge: All
      stage: extract
    placement: Local
    retries: 3
    tasks: 2
    template:
      metadata:
        annotations:
          e2e.berth.dev/result: result of transform
          e2e.berth.dev/run-for: 1h
      spec:
        containers:
        - image: busybox
          name: main
          resources:
            limits: {}
            requests:
              cpu: "1"
        nodeSelector:
          kubernetes.io/hostname: n3
        restartPolicy: Never
  - gang:
      strategy: Pack
    name: train
    needs:
    - edge: All
      stage: extract
    placement: Local
    retries: 3
    tasks: 2
    template:
      metadata:
        annotations:
          e2e.berth.dev/result: result of train
          e2e.berth.dev/run-for: 1h
      spec:
        containers:
        - image: busybox
          name: main
          resources:
            limits: {}
            requests:
              cpu: "1"
        nodeSelector:
          kubernetes.io/hostname: n3
        restartPolicy: Never
  - name: load
    needs:
    - edge: All
      stage: extract
    - edge: All
      stage: transform
    - edge: All
      stage: train
    placement: Local
    retries: 3
    tasks: 2
    template:
      metadata:
        annotations:
          e2e.berth.dev/result: result of load
          e2e.berth.dev/run-for: 0s
      spec:
        containers:
        - image: busybox
          name: main
          resources:
            limits: {}
            requests:
              cpu: "1"
        nodeSelector:
          kubernetes.io/hostname: n3
        restartPolicy: Never
  suspend: false
status:
  conditions:
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: 3 of 8 tasks succeeded, 3 running.
    observedGeneration: 1
    reason: InProgress
    status: "False"
    type: Complete
  - lastTransitionTime: "2026-12-29T22:13:07Z"
    message: ""
    observedGeneration: 1
    reason: NotFailed
    status: "False"
    type: Failed
  observedGeneration: 1
  phase: Running
  stages:
  - attempts:
    - attempt: 0
      failures: 0
      indexes: 0-1
    failed: 0
    meanRuntime: 0s
    name: extract
    phase: Succeeded
    running: 0
    skipped: 0
    succeeded: 2
    succeededIndexes: 0-1
  - attempts:
    - attempt: 1
      failures: 1
      indexes: "1"
    failed: 0
    lastFailure: "task 1 failed: its pod failed"
    meanRuntime: 0s
    name: transform
    phase: Running
    running: 1
    skipped: 0
    succeeded: 1
    succeededIndexes: "0"
  - attempts:
    - attempt: 0
      failures: 0
      indexes: 0-1
    failed: 0
    name: train
    phase: Running
    running: 2
    skipped: 0
    succeeded: 0
  - failed: 0
    name: load
    phase: Pending
    running: 0
    skipped: 0
    succeeded: 0
  startTime: "2026-12-29T22:13:08Z"
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"queue\":\"capped\"}"
  creationTimestamp: "2026-12-29T22:13:09Z"
  generation: 1
  labels:
    berth.dev/queue: capped
  name: blocker
  namespace: default
  resourceVersion: "288"
  uid: 79949311-01ac-4a49-a422-73f47f356344
spec:
  containers:
  - image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "2"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n4
  nodeSelector:
    kubernetes.io/hostname: n4
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:09Z"
    status: "True"
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"queue\":\"team\"}"
    berth.dev/failures: "0"
    e2e.berth.dev/result: result of extract
    e2e.berth.dev/run-for: 0s
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/job: etl
    berth.dev/queue: team
    berth.dev/stage: extract
    berth.dev/task: "0"
  name: etl-3b87a-extract-0-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "249"
  uid: ccbfa1e7-ce7d-40dc-9380-e1f9fe0bc296
spec:
  containers:
  - env:
    - name: BERTH_JOB
      value: etl
    - name: BERTH_STAGE
      value: extract
    - name: BERTH_TASK_INDEX
      value: "0"
    - name: BERTH_TASK_COUNT
      value: "2"
    - name: BERTH_ATTEMPT
      value: "0"
    - name: BERTH_RESULT
      value: /dev/termination-log
    - name: BERTH_INPUTS
      value: /berth/inputs
    image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /berth/inputs
      name: berth-inputs
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n3
  nodeSelector:
    kubernetes.io/hostname: n3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - emptyDir: {}
    name: berth-inputs
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  containerStatuses:
  - image: busybox
    imageID: ""
    lastState: {}
    name: main
    ready: false
    restartCount: 0
    state:
      terminated:
        exitCode: 0
        finishedAt: "2026-12-29T22:13:07Z"
        message: result of extract
        startedAt: null
  phase: Succeeded
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"queue\":\"team\"}"
    berth.dev/failures: "0"
    e2e.berth.dev/result: result of extract
    e2e.berth.dev/run-for: 0s
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/job: etl
    berth.dev/queue: team
    berth.dev/stage: extract
    berth.dev/task: "1"
  name: etl-3b87a-extract-1-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "248"
  uid: 1fd32a3a-60b1-4ba7-8f1a-795f3ac667de
spec:
  containers:
  - env:
    - name: BERTH_JOB
      value: etl
    - name: BERTH_STAGE
      value: extract
    - name: BERTH_TASK_INDEX
      value: "1"
    - name: BERTH_TASK_COUNT
      value: "2"
    - name: BERTH_ATTEMPT
      value: "0"
    - name: BERTH_RESULT
      value: /dev/termination-log
    - name: BERTH_INPUTS
      value: /berth/inputs
    image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /berth/inputs
      name: berth-inputs
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n3
  nodeSelector:
    kubernetes.io/hostname: n3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - emptyDir: {}
    name: berth-inputs
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  containerStatuses:
  - image: busybox
    imageID: ""
    lastState: {}
    name: main
    ready: false
    restartCount: 0
    state:
      terminated:
        exitCode: 0
        finishedAt: "2026-12-29T22:13:07Z"
        message: result of extract
        startedAt: null
  phase: Succeeded
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"bundle\":{\"index\":0,\"name\":\"task\"},\"group\":{\"name\":\"etl-3b87a-train-2\",\"uid\":\"2ccb0f05-c22d-4292-b303-2e3e97d6ec3f\"},\"queue\":\"team\"}"
    berth.dev/failures: "0"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    e2e.berth.dev/result: result of train
    e2e.berth.dev/run-for: 1h
    karpenter.sh/do-not-disrupt: "true"
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/bundle-index: "0"
    berth.dev/group: etl-3b87a-train-2
    berth.dev/job: etl
    berth.dev/queue: team
    berth.dev/stage: train
    berth.dev/task: "0"
  name: etl-3b87a-train-0-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "269"
  uid: c727b719-6882-47bc-801c-8f2a05f7952a
spec:
  containers:
  - env:
    - name: BERTH_JOB
      value: etl
    - name: BERTH_STAGE
      value: train
    - name: BERTH_TASK_INDEX
      value: "0"
    - name: BERTH_TASK_COUNT
      value: "2"
    - name: BERTH_ATTEMPT
      value: "0"
    - name: BERTH_RESULT
      value: /dev/termination-log
    - name: BERTH_INPUTS
      value: /berth/inputs
    - name: RANK
      value: "0"
    - name: PET_NODE_RANK
      value: "0"
    - name: WORLD_SIZE
      value: "2"
    - name: PET_NNODES
      value: "2"
    - name: MASTER_ADDR
      value: train-0.etl-3b87a-train-2.default.svc
    - name: PET_MASTER_ADDR
      value: train-0.etl-3b87a-train-2.default.svc
    - name: MASTER_PORT
      value: "29500"
    - name: PET_MASTER_PORT
      value: "29500"
    image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /berth/inputs/extract
      name: berth-inputs-0
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  hostname: train-0
  nodeName: n3
  nodeSelector:
    kubernetes.io/hostname: n3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  subdomain: etl-3b87a-train-2
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: berth-inputs-0
    projected:
      defaultMode: 420
      sources:
      - configMap:
          name: etl-3b87a-extract-0
          optional: false
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"bundle\":{\"index\":1,\"name\":\"task\"},\"group\":{\"name\":\"etl-3b87a-train-2\",\"uid\":\"2ccb0f05-c22d-4292-b303-2e3e97d6ec3f\"},\"queue\":\"team\"}"
    berth.dev/failures: "0"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    e2e.berth.dev/result: result of train
    e2e.berth.dev/run-for: 1h
    karpenter.sh/do-not-disrupt: "true"
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/bundle-index: "1"
    berth.dev/group: etl-3b87a-train-2
    berth.dev/job: etl
    berth.dev/queue: team
    berth.dev/stage: train
    berth.dev/task: "1"
  name: etl-3b87a-train-1-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "273"
  uid: 81248fa7-1bc5-426e-b477-62173f62aa80
spec:
  containers:
  - env:
    - name: BERTH_JOB
      value: etl
    - name: BERTH_STAGE
      value: train
    - name: BERTH_TASK_INDEX
      value: "1"
    - name: BERTH_TASK_COUNT
      value: "2"
    - name: BERTH_ATTEMPT
      value: "0"
    - name: BERTH_RESULT
      value: /dev/termination-log
    - name: BERTH_INPUTS
      value: /berth/inputs
    - name: RANK
      value: "1"
    - name: PET_NODE_RANK
      value: "1"
    - name: WORLD_SIZE
      value: "2"
    - name: PET_NNODES
      value: "2"
    - name: MASTER_ADDR
      value: train-0.etl-3b87a-train-2.default.svc
    - name: PET_MASTER_ADDR
      value: train-0.etl-3b87a-train-2.default.svc
    - name: MASTER_PORT
      value: "29500"
    - name: PET_MASTER_PORT
      value: "29500"
    image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /berth/inputs/extract
      name: berth-inputs-0
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  hostname: train-1
  nodeName: n3
  nodeSelector:
    kubernetes.io/hostname: n3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  subdomain: etl-3b87a-train-2
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: berth-inputs-0
    projected:
      defaultMode: 420
      sources:
      - configMap:
          name: etl-3b87a-extract-0
          optional: false
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"queue\":\"team\"}"
    berth.dev/failures: "0"
    berth.dev/inputs: n3=2147483648
    e2e.berth.dev/result: result of transform
    e2e.berth.dev/run-for: 1h
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/job: etl
    berth.dev/queue: team
    berth.dev/stage: transform
    berth.dev/task: "0"
  name: etl-3b87a-transform-0-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "267"
  uid: 21a0b014-ab5a-4105-9197-3861a11b73c3
spec:
  containers:
  - env:
    - name: BERTH_JOB
      value: etl
    - name: BERTH_STAGE
      value: transform
    - name: BERTH_TASK_INDEX
      value: "0"
    - name: BERTH_TASK_COUNT
      value: "2"
    - name: BERTH_ATTEMPT
      value: "0"
    - name: BERTH_RESULT
      value: /dev/termination-log
    - name: BERTH_INPUTS
      value: /berth/inputs
    image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /berth/inputs/extract
      name: berth-inputs-0
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n3
  nodeSelector:
    kubernetes.io/hostname: n3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: berth-inputs-0
    projected:
      defaultMode: 420
      sources:
      - configMap:
          name: etl-3b87a-extract-0
          optional: false
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  containerStatuses:
  - image: busybox
    imageID: ""
    lastState: {}
    name: main
    ready: false
    restartCount: 0
    state:
      terminated:
        exitCode: 0
        finishedAt: "2026-12-29T22:13:07Z"
        message: result of transform
        startedAt: null
  phase: Succeeded
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"queue\":\"team\"}"
    berth.dev/failures: "0"
    berth.dev/inputs: n3=2147483648
    e2e.berth.dev/result: result of transform
    e2e.berth.dev/run-for: 1h
  creationTimestamp: "2026-12-29T22:13:07Z"
  generation: 1
  labels:
    berth.dev/job: etl
    berth.dev/queue: team
    berth.dev/stage: transform
    berth.dev/task: "1"
  name: etl-3b87a-transform-1-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "274"
  uid: 51a4eb76-ba84-4112-a3d3-2e1525980627
spec:
  containers:
  - env:
    - name: BERTH_JOB
      value: etl
    - name: BERTH_STAGE
      value: transform
    - name: BERTH_TASK_INDEX
      value: "1"
    - name: BERTH_TASK_COUNT
      value: "2"
    - name: BERTH_ATTEMPT
      value: "0"
    - name: BERTH_RESULT
      value: /dev/termination-log
    - name: BERTH_INPUTS
      value: /berth/inputs
    image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /berth/inputs/extract
      name: berth-inputs-0
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n3
  nodeSelector:
    kubernetes.io/hostname: n3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: berth-inputs-0
    projected:
      defaultMode: 420
      sources:
      - configMap:
          name: etl-3b87a-extract-0
          optional: false
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  phase: Failed
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"queue\":\"team\"}"
    berth.dev/failures: "1"
    berth.dev/inputs: n3=2147483648
    e2e.berth.dev/result: result of transform
    e2e.berth.dev/run-for: 1h
  creationTimestamp: "2026-12-29T22:13:09Z"
  generation: 1
  labels:
    berth.dev/job: etl
    berth.dev/queue: team
    berth.dev/stage: transform
    berth.dev/task: "1"
  name: etl-3b87a-transform-1-1
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "283"
  uid: 4003df6d-ae01-4e5b-9178-75fa659347b2
spec:
  containers:
  - env:
    - name: BERTH_JOB
      value: etl
    - name: BERTH_STAGE
      value: transform
    - name: BERTH_TASK_INDEX
      value: "1"
    - name: BERTH_TASK_COUNT
      value: "2"
    - name: BERTH_ATTEMPT
      value: "1"
    - name: BERTH_RESULT
      value: /dev/termination-log
    - name: BERTH_INPUTS
      value: /berth/inputs
    image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /berth/inputs/extract
      name: berth-inputs-0
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n3
  nodeSelector:
    kubernetes.io/hostname: n3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: berth-inputs-0
    projected:
      defaultMode: 420
      sources:
      - configMap:
          name: etl-3b87a-extract-0
          optional: false
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:09Z"
    status: "True"
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"bundle\":{\"index\":0,\"name\":\"pod\"},\"group\":{\"name\":\"gang\",\"uid\":\"5d0b6095-33c3-4c28-baf4-916d5db78213\"},\"queue\":\"team\"}"
    berth.dev/group-size: "2"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    karpenter.sh/do-not-disrupt: "true"
  creationTimestamp: "2026-12-29T22:13:06Z"
  generation: 1
  labels:
    berth.dev/group: gang
    berth.dev/queue: team
  name: gang-0
  namespace: default
  resourceVersion: "234"
  uid: 439cda87-26df-46ab-af61-9e180786248c
spec:
  containers:
  - image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n2
  nodeSelector:
    kubernetes.io/hostname: n2
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"bundle\":{\"index\":1,\"name\":\"pod\"},\"group\":{\"name\":\"gang\",\"uid\":\"5d0b6095-33c3-4c28-baf4-916d5db78213\"},\"queue\":\"team\"}"
    berth.dev/group-size: "2"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    karpenter.sh/do-not-disrupt: "true"
  creationTimestamp: "2026-12-29T22:13:06Z"
  generation: 1
  labels:
    berth.dev/group: gang
    berth.dev/queue: team
  name: gang-1
  namespace: default
  resourceVersion: "235"
  uid: 3635d718-8623-44e0-9985-4c67e2a845dd
spec:
  containers:
  - image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n2
  nodeSelector:
    kubernetes.io/hostname: n2
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth.dev/binding: "{\"bundle\":{\"index\":0,\"name\":\"worker\"},\"group\":{\"name\":\"reserved\",\"uid\":\"0bb8c99a-ca88-44be-b860-3511ee51cf10\"},\"queue\":\"team\"}"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    karpenter.sh/do-not-disrupt: "true"
  creationTimestamp: "2026-12-29T22:13:06Z"
  generation: 1
  labels:
    berth.dev/group: reserved
  name: member
  namespace: default
  resourceVersion: "233"
  uid: a6ef2cf2-d05b-4b69-9b66-0a7b789b1fb4
spec:
  containers:
  - image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "2"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: n1
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:07Z"
    status: "True"
    type: PodScheduled
  phase: Running
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-12-29T22:13:09Z"
  generation: 1
  labels:
    berth.dev/queue: fresh
  name: narrow
  namespace: default
  resourceVersion: "302"
  uid: 6576aeb9-4fea-4f31-8a9f-a00ab4fa8c5e
spec:
  containers:
  - image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "1"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeSelector:
    kubernetes.io/hostname: n4
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:09Z"
    message: >-
      The room or quota that it would take is earmarked for work that is ahead of it;
      it is first in line in queue fresh.
    reason: Earmarked
    status: "False"
    type: PodScheduled
  phase: Pending
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-12-29T22:13:09Z"
  generation: 1
  labels:
    berth.dev/queue: capped
  name: over-limit
  namespace: default
  resourceVersion: "295"
  uid: 227f5a64-f763-4ec1-95c3-4fbd262650ca
spec:
  containers:
  - image: busybox
    imagePullPolicy: Always
    name: main
    resources:
      requests:
        cpu: "2"
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeSelector:
    kubernetes.io/hostname: n2
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: berth
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-29T22:13:09Z"
    message: >-
      Queue capped has a limit of 3 CPU and uses 2 CPU, and this needs 2 CPU; it is
      first in line in queue capped, and has an earmark on what comes free.
    reason: QueueLimit
    status: "False"
    type: PodScheduled
  phase: Pending
  qosClass: Burstable
---
apiVersion: v1
data:
  "0": result of extract
  0.node: n3
  "1": result of extract
  1.node: n3
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-29T22:13:07Z"
  labels:
    berth.dev/job: etl
    berth.dev/stage: extract
  name: etl-3b87a-extract-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "251"
  uid: 9b65341a-c96b-42c2-ba6d-e5443c632637
---
apiVersion: v1
data:
  "0": result of transform
  0.node: n3
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-29T22:13:07Z"
  labels:
    berth.dev/job: etl
    berth.dev/stage: transform
  name: etl-3b87a-transform-0
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "272"
  uid: b709177a-0963-444b-b0fb-28ee8c79f7dd
---
apiVersion: v1
kind: Service
metadata:
  creationTimestamp: "2026-12-29T22:13:07Z"
  labels:
    berth.dev/job: etl
    berth.dev/stage: train
  name: etl-3b87a-train-2
  namespace: default
  ownerReferences:
  - apiVersion: berth.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: DagJob
    name: etl
    uid: 3b87aeec-2f89-435c-8ea4-9ce72b4a0ef8
  resourceVersion: "254"
  uid: 92fa02c2-4f4b-42af-9c7a-c7af2bed716c
spec:
  clusterIP: None
  clusterIPs:
  - None
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  publishNotReadyAddresses: true
  selector:
    berth.dev/group: etl-3b87a-train-2
  sessionAffinity: None
  type: ClusterIP
status:
  loadBalancer: {}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    berth.dev/outlook: "{\"nodeLostAfter\":{\"nanos\":0,\"secs\":60},\"partitionLabel\":\"berth.dev/partition\",\"rackLabel\":\"topology.kubernetes.io/zone\",\"remit\":{\"extendedNames\":[],\"namespace\":\"berth-system\",\"schedulerNames\":[]}}"
  creationTimestamp: "2026-12-29T22:13:06Z"
  name: berth
  namespace: berth-system
  resourceVersion: "303"
  uid: 82cda7d8-6654-460e-abb8-227c0cc73919
spec:
  acquireTime: "2026-12-29T22:13:06.775190Z"
  leaseDurationSeconds: 15
  leaseTransitions: 0
  renewTime: "2026-12-29T22:13:06.775190Z"
