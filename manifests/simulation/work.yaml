# A morning's work for cluster.yaml: a sweep that fills the cluster, then a gang and a pipeline.
apiVersion: batch/v1
kind: Job
metadata: {name: sweep}
spec:
  parallelism: 16
  completions: 32
  template:
    metadata:
      labels: {berth.dev/queue: research}
      annotations: {berth.dev/run-time: 1h}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
      - name: trial
        image: busybox
        resources:
          limits: {cpu: 2, nvidia.com/gpu: 1}
---
apiVersion: berth.dev/v1alpha1
kind: PlacementGroup
metadata:
  name: retrain
  annotations: {berth.dev/submit-time: 10m, berth.dev/run-time: 45m}
spec:
  queue: production
  bundles:
  - name: worker
    count: 2
    resources: {cpu: 8, nvidia.com/gpu: 4}
---
apiVersion: berth.dev/v1alpha1
kind: DagJob
metadata:
  name: nightly
  annotations: {berth.dev/submit-time: 1h15m}
spec:
  queue: production
  stages:
  - name: extract
    tasks: 4
    template:
      metadata:
        annotations: {berth.dev/run-time: 10m}
      spec:
        containers:
        - {name: main, image: busybox, resources: {requests: {cpu: 4}}}
  - name: score
    tasks: 2
    needs: [{stage: extract}]
    template:
      metadata:
        annotations: {berth.dev/run-time: 30m}
      spec:
        containers:
        - {name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 2}}}
