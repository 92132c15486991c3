# An ordinary Job whose four pods start together or not at all. Berth makes a PlacementGroup from
# the label and the annotation, and deletes it when the pods have ended.
#
#   kubectl wait --for=condition=Complete job/allreduce
apiVersion: batch/v1
kind: Job
metadata:
  name: allreduce
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        berth.dev/group: allreduce
      annotations:
        berth.dev/group-size: "4"
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "2"]
        resources:
          requests: {cpu: 500m, memory: 128Mi}
