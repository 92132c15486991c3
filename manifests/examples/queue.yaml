# A queue that may use 16 CPU and 4 GPUs, and a pod in it.
#
#   kubectl wait --for=condition=Ready queue/research
#   kubectl wait --for=condition=PodScheduled pod/notebook
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata:
  name: research
spec:
  priority: 40
  limit: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  labels:
    berth.dev/queue: research
spec:
  schedulerName: berth
  restartPolicy: Never
  containers:
  - name: main
    image: busybox
    command: [sleep, "600"]
    resources:
      requests: {cpu: 500m, memory: 128Mi}
