# Three stages. Each transform task starts when the extract task with its index has succeeded, and
# load starts when every transform task has.
#
#   kubectl wait --for=condition=Complete dagjob/nightly
apiVersion: berth.dev/v1alpha1
kind: DagJob
metadata:
  name: nightly
spec:
  stages:
  - name: extract
    tasks: 4
    template: &task
      spec:
        containers:
        - name: main
          image: busybox
          command: [sleep, "2"]
          resources:
            requests: {cpu: 500m, memory: 128Mi}
  - name: transform
    tasks: 4
    needs: [{stage: extract, edge: OneToOne}]
    template: *task
  - name: load
    retries: 1
    needs: [{stage: transform}]
    template: *task
