groups:
- name: berth
  rules:
  - alert: BerthHasNoLeader
    expr: absent(berth_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of Berth is scheduling.
      description: New work waits, and running work goes on. The replicas' logs give the cause.
  - alert: BerthNodeOutage
    expr: max(berth_node_outage) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: More than half of the nodes are not Ready.
      description: Berth moves no work off them until enough are back. Delete the nodes that will not return.
  - alert: BerthRequestsFail
    expr: sum by (operation) (rate(berth_api_errors_total{operation!="evict"}[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Berth's {{ $labels.operation }} requests to the API server keep failing.
      description: Its log has the API server's answers.
  - alert: BerthDecidesSlowly
    expr: histogram_quantile(0.99, sum by (le) (rate(berth_decision_seconds_bucket[10m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: One in a hundred of Berth's decisions takes over a second.
      description: Check whether its pod is short of CPU.
  - alert: BerthWorkCannotStart
    expr: >-
      sum by (queue, reason) (berth_waiting{reason=~"NeverFits|QueueNotFound|QueueInvalid|NamespaceNotAllowed|InvalidSpec"}) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Work in queue {{ $labels.queue }} waits with the reason {{ $labels.reason }}.
      description: It will not start until someone changes it, its queue or the nodes.
