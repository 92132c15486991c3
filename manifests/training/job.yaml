# Two XGBoost tasks on different nodes. If one fails, both restart from the last finished round.
# It needs the image of the Containerfile here, and the claim of claim.yaml. See docs/reference/training.md.
apiVersion: berth.dev/v1alpha1
kind: DagJob
metadata:
  name: xgboost
spec:
  stages:
  - name: train
    tasks: 2
    gang: {strategy: StrictSpread}
    checkpoint: {claimName: checkpoints, interval: 1s}
    template:
      spec:
        # A stopping task has nothing to save, and the next attempt waits for it.
        terminationGracePeriodSeconds: 2
        containers:
        - name: main
          image: xgboost-example
          imagePullPolicy: IfNotPresent
          env: [{name: ROUNDS, value: "100"}]
          resources:
            requests: {cpu: 1, memory: 256Mi}
