# Room for a driver and two workers, reserved all at once, and the three pods that use it.
#
#   kubectl wait --for=condition=Reserved placementgroup/trial
#   kubectl wait --for=condition=PodScheduled pod --selector=berth.dev/group=trial
apiVersion: berth.dev/v1alpha1
kind: PlacementGroup
metadata:
  name: trial
spec:
  strategy: Pack
  bundles:
  - name: driver
    resources: {cpu: 0.5, memory: 128Mi}
  - name: worker
    count: 2
    resources: {cpu: 1, memory: 256Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: trial-driver
  labels:
    berth.dev/group: trial
    berth.dev/bundle: driver
spec:
  schedulerName: berth
  restartPolicy: Never
  containers:
  - name: main
    image: busybox
    command: [sleep, "600"]
    resources:
      requests: {cpu: 500m, memory: 128Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: trial-worker-0
  labels:
    berth.dev/group: trial
    berth.dev/bundle: worker
spec:
  schedulerName: berth
  restartPolicy: Never
  containers:
  - name: main
    image: busybox
    command: [sleep, "600"]
    resources:
      requests: {cpu: 1, memory: 256Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: trial-worker-1
  labels:
    berth.dev/group: trial
    berth.dev/bundle: worker
spec:
  schedulerName: berth
  restartPolicy: Never
  containers:
  - name: main
    image: busybox
    command: [sleep, "600"]
    resources:
      requests: {cpu: 1, memory: 256Mi}
