//! End-to-end tests. Each has a control plane of its own, and runs the real `berth` binary.

mod bad_input;
mod chart;
mod commands;
mod crashes;
mod dag_jobs;
mod differential;
mod examples;
mod extender;
mod extender_calls;
mod failover;
mod graphs;
mod groups;
mod history;
mod lifecycle;
mod limits;
mod lone_pods;
mod pod_groups;
mod quantities;
mod queues;
mod resources;
mod scene;
mod sharing;
mod simulate;
mod tenants;
mod why;
mod workloads;
