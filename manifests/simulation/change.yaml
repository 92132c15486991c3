# A change to try: research may use only half of the GPUs. Name this file after cluster.yaml.
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  limit: {nvidia.com/gpu: 8}
