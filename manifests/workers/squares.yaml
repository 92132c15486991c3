# A thousand short tasks in four pods, and one more that adds up their results. It needs real nodes.
#
#   kubectl wait --for=condition=Complete dagjob/squares
apiVersion: berth.dev/v1alpha1
kind: DagJob
metadata:
  name: squares
spec:
  template:
    spec:
      containers:
      - name: main
        image: busybox
        imagePullPolicy: IfNotPresent
        resources:
          requests: {cpu: 100m, memory: 32Mi}
  stages:
  - name: square
    tasks: 1000
    workers: {max: 4}
    command: [sh, -c, 'echo $((BERTH_TASK_INDEX * BERTH_TASK_INDEX)) > $BERTH_RESULT']
  - name: sum
    needs: [{stage: square}]
    workers: {max: 1}
    command: [sh, -c, 'cat $BERTH_INPUTS/square/*[0-9] | awk "{s += \$1} END {print s}"']
