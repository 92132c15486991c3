//! Whatever a claim's selector says, the books stay right and another pod gets its device.
#![no_main]

use std::time::Duration;

use berth::control::Settings;
use berth::engine::Time;
use berth::sim::Cluster;
use berth::sim::fields::node_of;
use berth::translate::kind::{DeviceKind, Kind};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|expression: &str| {
    let device = |name| {
        let attributes =
            json!({"model": {"string": "a"}, "cuda": {"version": "8.0.0"}, "root": {"int": 1}});
        json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": "1Gi"}}})
    };
    let pool = json!({"name": "n", "resourceSliceCount": 1});
    let slice = json!({"driver": "d", "nodeName": "n", "pool": pool, "devices": [device("a"), device("b")]});
    let mut objects = vec![
        (Kind::Namespace, json!({"metadata": {"name": "default"}})),
        (Kind::Node, json!({"metadata": {"name": "n"}, "status": {"allocatable": {"pods": 9}}})),
        (Kind::Device(DeviceKind::Class), json!({"metadata": {"name": "gpu"}})),
        (Kind::Device(DeviceKind::Slice), json!({"metadata": {"name": "n"}, "spec": slice})),
    ];
    for (name, expression) in [("odd", expression), ("plain", "true")] {
        let metadata = json!({"name": name, "namespace": "default"});
        let exactly =
            json!({"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]});
        let claim = json!({"devices": {"requests": [{"name": "r", "exactly": exactly}]}});
        let pod = json!({"schedulerName": "berth", "containers": [], "resourceClaims": [{"name": "c", "resourceClaimName": name}]});
        objects.push((Kind::DEVICE_CLAIM, json!({"metadata": metadata, "spec": claim})));
        objects.push((Kind::Pod, json!({"metadata": metadata, "spec": pod})));
    }
    let mut cluster = Cluster::new(Settings::default(), Time(0));
    for (kind, object) in objects {
        cluster.store.create(kind, object, cluster.now);
    }
    cluster.run_until(cluster.now + Duration::from_secs(1));
    berth::engine::audit(cluster.control().engine()).unwrap();
    assert_eq!(cluster.store.list(Kind::Pod).last().and_then(node_of), Some("n"));
});
