//! Prometheus metrics. Counters move as things happen, and gauges are read off the state on request.
//! No label takes a value that a tenant can choose.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts,
    Registry, TextEncoder,
};

use super::Control;
use crate::engine::{Name, Resources, Subject, Time, as_number, report};
use crate::translate::usage::Amounts;

/// Stands for every queue that is named but does not exist. No queue can have this name.
const NO_SUCH_QUEUE: &str = "(none)";
const WAIT_BUCKETS: [f64; 11] =
    [1., 2., 5., 15., 60., 300., 900., 3600., 14_400., 43_200., 86_400.];
const DECISION_BUCKETS: [f64; 9] = [0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.25, 1., 5.];
const OPERATIONS: [&str; 9] =
    ["bind", "status", "create", "patch", "delete", "evict", "event", "watch", "lease"];

pub struct Metrics {
    registry: Registry,
    leader: IntGauge,
    outage: IntGauge,
    pub decision_time: Histogram,
    pod_wait: HistogramVec,
    preemptions: IntCounterVec,
    api_errors: IntCounterVec,
    usage_seconds: CounterVec,
    waiting: GaugeVec,
    usage: GaugeVec,
    guarantee: GaugeVec,
    limit: GaugeVec,
    overall_limit: GaugeVec,
    idle: GaugeVec,
    suspect: GaugeVec,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::register().expect("the metrics' names are valid and distinct")
    }
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        fn add<M: Collector + Clone + 'static>(to: &Registry, metric: M) -> prometheus::Result<M> {
            to.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new_custom(Some("berth".into()), None)?;
        let gauge =
            |name, help, labels| add(&registry, GaugeVec::new(Opts::new(name, help), labels)?);
        let counter = |name, help, label| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), &[label])?)
        };
        let histogram =
            |name, help, ends: &[f64]| HistogramOpts::new(name, help).buckets(ends.into());
        let decision_time = histogram(
            "decision_seconds",
            "From a batch of events to its writes.",
            &DECISION_BUCKETS,
        );
        let pod_wait =
            histogram("pod_wait_seconds", "From a pod's creation to its binding.", &WAIT_BUCKETS);
        let outage = IntGauge::new("node_outage", "1 while most nodes are not Ready.")?;
        let amounts = &["queue", "partition", "resource"][..];
        let metrics = Self {
            leader: add(&registry, IntGauge::new("leader", "1 while this replica decides.")?)?,
            outage: add(&registry, outage)?,
            decision_time: add(&registry, Histogram::with_opts(decision_time)?)?,
            pod_wait: add(&registry, HistogramVec::new(pod_wait, &["queue"])?)?,
            preemptions: counter("preemptions_total", "Pods evicted to make room.", "queue")?,
            api_errors: counter("api_errors_total", "Requests that failed.", "operation")?,
            usage_seconds: add(
                &registry,
                CounterVec::new(
                    Opts::new(
                        "usage_seconds_total",
                        "GPUs and cores that a queue's own work has held, times seconds.",
                    ),
                    &["queue", "resource", "state"],
                )?,
            )?,
            waiting: gauge(
                "waiting",
                "Pods and groups that wait.",
                &["queue", "kind", "reason"][..],
            )?,
            usage: gauge("queue_usage", "What a queue and its descendants hold.", amounts)?,
            guarantee: gauge("queue_guarantee", "What a queue is guaranteed.", amounts)?,
            limit: gauge("queue_limit", "The most that a queue may hold in a partition.", amounts)?,
            overall_limit: gauge(
                "queue_overall_limit",
                "The most that a queue may hold in all partitions together.",
                &["queue", "resource"],
            )?,
            idle: gauge("idle_reserved", "What bundles hold and no member uses.", amounts)?,
            suspect: gauge("node_suspect", "1 for each node that is used last.", &["node"])?,
            registry,
        };
        // A counter that first appears at 1 has no rate.
        OPERATIONS.into_iter().for_each(|name| _ = metrics.api_errors.with_label_values(&[name]));
        Ok(metrics)
    }

    pub fn count_api_error(&self, operation: &'static str) {
        self.api_errors.with_label_values(&[operation]).inc();
    }

    pub(super) fn count_binding(&self, queue: Name, waited: Duration) {
        self.pod_wait.with_label_values(&[queue.as_str()]).observe(waited.as_secs_f64());
    }

    pub(super) fn count_preemption(&self, queue: Name) {
        self.preemptions.with_label_values(&[queue.as_str()]).inc();
    }

    pub(super) fn count_usage(
        &self,
        queue: &Name,
        Amounts { gpu, cpu, idle_gpu, idle_cpu }: Amounts,
    ) {
        let all = [
            ("gpu", "used", gpu),
            ("cpu", "used", cpu),
            ("gpu", "idle", idle_gpu),
            ("cpu", "idle", idle_cpu),
        ];
        for (resource, state, seconds) in all {
            self.usage_seconds
                .with_label_values(&[queue.as_str(), resource, state])
                .inc_by(seconds);
        }
    }

    /// Only the leader reports the cluster's state, so that a sum over replicas counts it once.
    pub fn clear_gauges(&self) {
        self.leader.set(0);
        self.outage.set(0);
        let Self { waiting, usage, guarantee, limit, overall_limit, idle, suspect, .. } = self;
        [waiting, usage, guarantee, limit, overall_limit, idle, suspect]
            .into_iter()
            .for_each(GaugeVec::reset);
    }

    /// In Prometheus' text format.
    pub fn text(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

impl Control {
    pub fn read_gauges(&mut self, now: Time) {
        self.accounting.bring_counters_up_to(&self.settings.metrics, now);
        let (metrics, engine) = (&self.settings.metrics, &self.engine);
        metrics.clear_gauges();
        metrics.leader.set(1);
        metrics.outage.set(self.outage().is_some().into());
        self.suspects
            .iter()
            .for_each(|node| metrics.suspect.with_label_values(&[node.as_str()]).set(1.));
        for name in report::queue_names(engine) {
            let Some(queue) = report::queue_facts(engine, &name) else { continue };
            metrics.preemptions.with_label_values(&[name.as_str()]);
            metrics.pod_wait.with_label_values(&[name.as_str()]);
            metrics.count_usage(&name, Amounts::default());
            add_amounts(&metrics.overall_limit, &[&name], &queue.limit);
            for (partition, guaranteed) in engine.cluster().queues().guarantees(&name) {
                add_amounts(&metrics.guarantee, &[&name, partition], guaranteed);
            }
            for quota in &queue.quotas {
                add_amounts(&metrics.limit, &[&name, &quota.partition], &quota.limit);
            }
            for (partition, used) in report::queue_usage(engine, &name) {
                // A pod that is bound past Berth may ask for any resource.
                let named = [
                    &queue.limit,
                    queue.limit_in(Some(&partition)),
                    engine.cluster().queues().guarantee(&name, &partition),
                    engine.cluster().nodes().capacity_of(&partition),
                ];
                let known = used
                    .filter(|resource, _| named.iter().any(|own| own.named(resource).is_some()));
                add_amounts(&metrics.usage, &[&name, &partition], &known);
            }
        }
        for (queue, partition, resources) in report::idle_reserved(engine) {
            add_amounts(
                &metrics.idle,
                &[queue, partition],
                &resources.without_pod_slots().positive(),
            );
        }
        self.count_waiting();
    }

    fn count_waiting(&self) {
        let engine = &self.engine;
        let pods = report::waiting_pods(engine).into_iter().map(|id| (Subject::Pod(id), "Pod"));
        let groups = report::waiting_groups(engine).filter(|&id| report::lacks_bundles(engine, id));
        for (subject, kind) in pods.chain(groups.map(|id| (Subject::Group(id), "PlacementGroup"))) {
            let queue = report::queue_of_subject(engine, subject)
                .filter(|queue| report::queue_facts(engine, queue).is_some());
            let reason = self.reasons.get(subject).map_or("Pending", |published| published.code);
            let labels = [queue.as_deref().unwrap_or(NO_SUCH_QUEUE), kind, reason];
            self.settings.metrics.waiting.with_label_values(&labels).inc();
        }
    }
}

/// In cores, bytes and pieces, with the resource as the last label.
fn add_amounts(gauge: &GaugeVec, labels: &[&Name], amounts: &Resources) {
    for (resource, amount) in amounts.iter() {
        let labels: Vec<_> = labels.iter().copied().chain([resource]).map(Name::as_str).collect();
        gauge.with_label_values(&labels).add(as_number(resource, amount));
    }
}
