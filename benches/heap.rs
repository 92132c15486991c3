//! Whether the live heap returns to its size after uniquely named things have come and gone.

use std::alloc::System;
use std::time::Duration;

use berth::control::Settings;
use berth::engine::{HOSTNAME, Key, Time};
use berth::sim::Cluster;
use berth::translate::kind::Kind;
use berth::translate::usage::{DAYS_KEPT, Day};
use cap::Cap;
use itertools::Itertools;
use serde_json::{Value, json};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Each round has one namespace with five nodes, and five pods with an affinity term each.
const ROUNDS: usize = 1200;
const NODES_IN_A_ROUND: usize = 5;
/// These rounds come before a measurement, so that tables have their working size.
const WARM_UP_ROUNDS: usize = 50;
const LASTING_NODES: usize = 100;

fn main() {
    let mut cluster = Cluster::new(Settings::default(), Time(1_800_000_000_000));
    for index in 0..LASTING_NODES {
        cluster.store.create(Kind::Node, node(&format!("lasting-{index}")), cluster.now);
    }
    outlast_usage_records(&mut cluster);
    let before = HEAP.allocated();
    (0..ROUNDS).for_each(|round| come_and_go(&mut cluster, WARM_UP_ROUNDS + round));
    let with_records = HEAP.allocated();
    outlast_usage_records(&mut cluster);
    let nodes = ROUNDS * NODES_IN_A_ROUND;
    println!(
        "After {nodes} nodes, {nodes} affinity terms and {ROUNDS} namespaces have come and gone, \
         the live heap has gone from {} KiB to:",
        before >> 10
    );
    let once_expired = ("once their usage records have expired", HEAP.allocated());
    for (when, after) in [("at once", with_records), once_expired] {
        let growth = (after as f64 / before as f64 - 1.0) * 100.0;
        println!("  {} KiB {when}: {growth:+.1}%", after >> 10);
    }
}

/// An old record is dropped when usage next changes, and only if a later one is too old as well.
fn outlast_usage_records(cluster: &mut Cluster) {
    for _ in 0..2 {
        cluster.run_until(Day(Day::of(cluster.now).0 + DAYS_KEPT).end());
        (0..WARM_UP_ROUNDS).for_each(|round| come_and_go(cluster, round));
    }
}

fn come_and_go(cluster: &mut Cluster, round: usize) {
    let namespace = format!("namespace-of-round-{round}");
    cluster.store.create(Kind::Namespace, json!({"metadata": {"name": namespace}}), cluster.now);
    let names = (0..NODES_IN_A_ROUND).map(|index| format!("passing-{round}-{index}")).collect_vec();
    for name in &names {
        cluster.store.create(Kind::Node, node(name), cluster.now);
        cluster.store.create(Kind::Pod, pod(&namespace, name), cluster.now);
    }
    cluster.run_until(cluster.now + Duration::from_secs(2));
    let bound = cluster.store.list(Kind::Pod).filter(|pod| pod["spec"]["nodeName"].is_string());
    assert_eq!(bound.count(), NODES_IN_A_ROUND);

    let key = |namespace: &str, name: &str| Key { namespace: namespace.into(), name: name.into() };
    for name in &names {
        cluster.store.remove(Kind::Pod, &key(&namespace, name));
        cluster.store.remove(Kind::Node, &key("", name));
    }
    cluster.store.remove(Kind::Namespace, &key("", &namespace));
    cluster.run_until(cluster.now + Duration::from_secs(2));
    // These are the virtual API server's, and a real one would let them expire.
    cluster.store.events.clear();
}

fn node(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {HOSTNAME: name}},
        "status": {"allocatable": {"cpu": "4", "pods": "110"}},
    })
}

/// It goes to the node of its own name, and has an anti-affinity term that no other pod has.
fn pod(namespace: &str, name: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": HOSTNAME});
    json!({
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}},
        "spec": {
            "schedulerName": "berth",
            "nodeSelector": {HOSTNAME: name},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
            "containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}],
        },
    })
}
