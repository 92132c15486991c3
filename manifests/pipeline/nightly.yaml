# nightly.yaml
apiVersion: berth.dev/v1alpha1
kind: CronDagJob
metadata:
  name: nightly
spec:
  schedule: 30 2 * * *
  timeZone: Europe/Paris
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      deadline: 2h
      workspace:                    # a volume for files, which is deleted with the run
        volumeClaimTemplate:
          spec:
            accessModes: [ReadWriteMany]
            resources:
              requests:
                storage: 1Gi
      template:                     # for every stage
        spec:
          containers:
          - name: main
            image: busybox
            imagePullPolicy: IfNotPresent
            resources:
              requests:
                cpu: 100m
      stages:
      - name: list
        command: [sh, -ec, 'echo "[\"north\", \"south\", \"west\"]" > $BERTH_RESULT']
      - name: process
        tasksFrom:                  # one task for each shard that was listed
          stage: list
        retries: 1
        command: [sh, -ec, 'echo "rows of $BERTH_ITEM" > $BERTH_OUTPUT/rows; [ "$BERTH_ITEM" != "$BAD_SHARD" ]']
      - name: train
        needs:
        - stage: process
        command: [sh, -ec, 'cat $BERTH_FILES/process/*/rows; sleep ${PAUSE:-0}; head -c 50000000 /dev/urandom > $BERTH_OUTPUT/model']
      - name: evaluate
        needs:
        - stage: train
        command: [sh, -ec, 'wc -c < $BERTH_FILES/train/0/model; echo ${ACCURACY:-0.95} > $BERTH_RESULT']
      - name: deploy
        needs:
        - stage: evaluate
        when: double(results.evaluate[0]) > 0.9
        command: [echo, deploying]
      - name: notify
        finally: true               # runs last, whatever happened
        command: [sh, -c, 'echo "the run has $BERTH_OUTCOME"']
