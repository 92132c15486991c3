//! Whatever the labels and annotations of a pod or a node say, the books stay right and another pod is bound.
//! Each line of the input is the value of one key.
#![no_main]

use std::time::Duration;

use berth::control::Settings;
use berth::engine::Time;
use berth::sim::Cluster;
use berth::sim::fields::node_of;
use berth::translate::kind::Kind;
use serde_json::{Value, json};

const KEYS: [&str; 18] = [
    "inputs",
    "locality-wait",
    "checkpoint-interval",
    "group",
    "group-size",
    "bundle",
    "bundle-index",
    "placement",
    "queue",
    "binding",
    "lost-nodes",
    "job",
    "stage",
    "failures",
    "segment-size",
    "segment-required",
    "maintenance",
    "suspicion",
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let values = KEYS.iter().zip(text.lines()).filter(|(_, value)| !value.is_empty());
    let values: Value = values.map(|(key, value)| (format!("berth.dev/{key}"), value)).collect();
    let pod = |name: &str, values: &Value, node: Option<&str>| {
        let metadata =
            json!({"name": name, "namespace": "default", "labels": values, "annotations": values});
        json!({"metadata": metadata, "spec": {"schedulerName": "berth", "nodeName": node, "containers": []}})
    };
    let mut cluster = Cluster::new(Settings::default(), Time(0));
    for (kind, object) in [
        (Kind::Namespace, json!({"metadata": {"name": "default"}})),
        (Kind::Node, json!({"metadata": {"name": "n"}, "status": {"allocatable": {"pods": 9}}})),
        (Kind::Node, json!({"metadata": {"name": "odd", "annotations": values}})),
        (Kind::Pod, pod("bound-0-0", &values, Some("n"))),
        (Kind::Pod, pod("odd-0-0", &values, None)),
        (Kind::Pod, pod("plain", &json!({}), None)),
    ] {
        cluster.store.create(kind, object, cluster.now);
    }
    cluster.run_until(cluster.now + Duration::from_secs(1));
    berth::engine::audit(cluster.control().engine()).unwrap();
    assert_eq!(cluster.store.list(Kind::Pod).last().and_then(node_of), Some("n"));
});
