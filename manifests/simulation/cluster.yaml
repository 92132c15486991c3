# Two nodes of 8 GPUs, shared by two teams. Try it with:
#   berth simulate manifests/simulation/{cluster,work}.yaml
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  capacity: {cpu: 32, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  capacity: {cpu: 32, nvidia.com/gpu: 8}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: research}
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: production}
