//! In some seeds the GPUs come through Dynamic Resource Allocation. Pods then ask for them with claims, or
//! with the extended resource that their class serves.

use berth::control::Write;
use berth::sim::Store;
use berth::sim::fields::{has_ended, is_terminating, items, key_of, label_of, node_of, uid_of};
use berth::sim::resource_claims::claims_of;
use berth::translate::kind::{DeviceKind, Kind};
use itertools::Itertools;
use serde_json::{Value, json};

use super::layout::NODE_GPU;
use super::objects::{GPU, RESOURCES, Size};
use super::work::Submission;

const CLASS: &str = "gpu.example.com";
/// On a node: how many GPUs its slice has. Only the checker reads it.
pub const GPUS_IN_SLICE: &str = "gpus-in-slice";

pub fn class() -> Submission {
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{CLASS}'")}}]);
    let spec = json!({"selectors": selectors, "extendedResourceName": RESOURCES[GPU]});
    vec![(Kind::Device(DeviceKind::Class), CLASS.into(), json!({"spec": spec}))]
}

pub fn slice(node: &str, gpus: i64) -> Submission {
    let devices = (0..gpus).map(|index| json!({"name": format!("gpu-{index}")})).collect_vec();
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": CLASS, "nodeName": node, "pool": pool, "devices": devices});
    vec![(Kind::Device(DeviceKind::Slice), node.into(), json!({"spec": spec}))]
}

/// Each is named after how many GPUs it asks for.
pub fn templates() -> Submission {
    let templates = (1..=NODE_GPU).map(|count| {
        let requests =
            json!([{"name": "gpu", "exactly": {"deviceClassName": CLASS, "count": count}}]);
        (
            Kind::Device(DeviceKind::Template),
            count.to_string(),
            json!({"spec": {"spec": {"devices": {"requests": requests}}}}),
        )
    });
    templates.collect()
}

/// The `resourceClaims` of a pod or a bundle with so many GPUs.
pub fn claims_for(gpus: i64) -> Value {
    json!([{"name": "gpus", "resourceClaimTemplateName": gpus.to_string()}])
}

/// What the spec of a pod, or a kind of bundle, asks for with claims.
pub fn claimed_by(spec: &Value) -> Size {
    let names =
        items(&spec["resourceClaims"]).filter_map(|own| own["resourceClaimTemplateName"].as_str());
    Size([0, 0, names.map(|name| name.parse::<i64>().unwrap()).sum()])
}

/// Each as its node and its name.
fn devices_in(claim: &Value) -> impl Iterator<Item = (&str, &str)> {
    let results = items(&claim["status"]["allocation"]["devices"]["results"]);
    results.filter_map(|own| own["pool"].as_str().zip(own["device"].as_str()))
}

fn devices_of<'a>(pod: &'a Value, store: &'a Store) -> impl Iterator<Item = (&'a str, &'a str)> {
    let claims = claims_of(pod).filter_map(|key| store.get(Kind::DEVICE_CLAIM, &key));
    let is_reserved = |claim: &&Value| {
        items(&claim["status"]["reservedFor"]).any(|own| own["uid"] == uid_of(pod))
    };
    claims.filter(is_reserved).flat_map(devices_in)
}

fn has_its_devices(pod: &Value, node: &str, store: &Store) -> bool {
    let asked =
        Size::of(&pod["spec"]["containers"][0]["resources"]["requests"]) + claimed_by(&pod["spec"]);
    devices_of(pod, store).filter(|device| device.0 == node).count() as i64 == asked.0[GPU]
}

fn running(store: &Store) -> impl Iterator<Item = &Value> {
    let bound = store.list(Kind::Pod).filter(|pod| node_of(pod).is_some() && !has_ended(pod));
    bound.filter(|pod| pod["spec"]["schedulerName"] == "berth")
}

/// A pod is bound with the devices that it asks for, and with none that another pod has.
pub fn when_landing(write: &Write, store: &Store) {
    let Write::Bind { pod, node, .. } = write else { return };
    let is_unbound = |own: &&Value| uid_of(own) == &*pod.uid && node_of(own).is_none();
    let Some(object) = store.get(Kind::Pod, &pod.key).filter(is_unbound) else { return };
    assert!(has_its_devices(object, node, store), "{} is bound without its devices", pod.key.name);
    let mut devices = running(store).chain([object]).flat_map(|own| devices_of(own, store));
    assert!(devices.all_unique(), "{} is given a device that another pod has", pod.key.name);
}

/// What late writes did is undone, and no device is allocated to a pod that is not bound.
pub fn when_calm(store: &Store) {
    let staying = || running(store).filter(|pod| !is_terminating(pod));
    for pod in staying() {
        assert!(
            has_its_devices(pod, node_of(pod).unwrap(), store),
            "{} lacks its devices",
            key_of(pod).name
        );
    }
    assert!(
        staying().flat_map(|pod| devices_of(pod, store)).all_unique(),
        "two pods have one device"
    );
    for pod in store.list(Kind::Pod).filter(|pod| node_of(pod).is_none()) {
        assert_eq!(
            devices_of(pod, store).count(),
            0,
            "{} keeps devices while it waits",
            key_of(pod).name
        );
    }
    let placeholders = store
        .list(Kind::DEVICE_CLAIM)
        .filter(|own| label_of(own, "berth.dev/placeholder").is_some());
    let mut held =
        placeholders.flat_map(devices_in).chain(staying().flat_map(|pod| devices_of(pod, store)));
    assert!(held.all_unique(), "a placeholder has a device that is held already");
}

pub fn when_drained(store: &Store) {
    if let Some(claim) = store.list(Kind::DEVICE_CLAIM).next() {
        panic!("claim {} is left: {}", key_of(claim).name, claim["status"]);
    }
}
