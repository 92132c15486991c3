apiVersion: v2
name: berth
description: "A Kubernetes scheduler for batch and ML work: gangs, queues and DAG jobs"
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [scheduler, batch, gang-scheduling, machine-learning]
