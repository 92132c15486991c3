//! The same comparison for devices. A rule has decided a pair of a pod and a node if Berth's verdict
//! changes when the rule's field is left out.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth::translate::kind::{DeviceKind, Kind, TaintRuleVersion};
use berth_e2e::{Gates, SharedCluster};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::cluster::Generator;
use super::{PROBES, ask_kube_scheduler, clusters, key_of, objects_in, read_as_berth};

const SLICE: Kind = Kind::Device(DeviceKind::Slice);
const RULES: [(Kind, &str); 18] = [
    (Kind::Device(DeviceKind::Class), "selectors"),
    (Kind::Device(DeviceKind::Class), "extendedResourceName"),
    (Kind::Device(DeviceKind::TaintRule(TaintRuleVersion::Alpha)), "deviceSelector"),
    (SLICE, "generation"),
    (SLICE, "nodeSelector"),
    (SLICE, "taints"),
    (SLICE, "consumesCounters"),
    (SLICE, "allowMultipleAllocations"),
    (SLICE, "requestPolicy"),
    (Kind::DEVICE_CLAIM, "selectors"),
    (Kind::DEVICE_CLAIM, "count"),
    (Kind::DEVICE_CLAIM, "allocationMode"),
    (Kind::DEVICE_CLAIM, "firstAvailable"),
    (Kind::DEVICE_CLAIM, "constraints"),
    (Kind::DEVICE_CLAIM, "adminAccess"),
    (Kind::DEVICE_CLAIM, "tolerations"),
    (Kind::DEVICE_CLAIM, "capacity"),
    (Kind::DEVICE_CLAIM, "allocation"),
];

#[tokio::test]
async fn berth_finds_the_same_nodes_for_claims_as_kube_scheduler() -> Result<()> {
    let mut decided: BTreeMap<String, usize> = BTreeMap::new();
    let mut differences = Vec::new();
    for seed in 0..clusters()? {
        let cluster = SharedCluster::take_with(Gates::AlphaDevices).await?;
        Generator::new(seed, cluster.client().apiserver_version().await?.minor.parse()?)
            .fill_with_devices(&cluster, PROBES)
            .await?;
        let objects = objects_in(&cluster).await?;
        let (probes, mut theirs) = ask_kube_scheduler(&cluster).await?;
        let ours = feasible_nodes(&objects, &probes)?;
        for (pod, own) in probes.iter().zip(&ours) {
            let expected = theirs.remove(&pod.name_any()).unwrap_or_default();
            if let Some(node) = own.symmetric_difference(&expected).next() {
                let specs = involved(&objects, pod, node).join("\n");
                differences.push(format!(
                    "seed {seed}, {}: Berth finds {own:?}, kube-scheduler {expected:?}\n{specs}",
                    pod.name_any()
                ));
            }
        }
        *decided.entry("(feasible)".into()).or_default() += ours.iter().flatten().count();
        *decided.entry("(all pairs)".into()).or_default() +=
            PROBES * objects.iter().filter(|own| own.0 == Kind::Node).count();
        for (kind, field) in RULES {
            let mut edited = objects.clone();
            edited
                .iter_mut()
                .filter(|own| own.0 == kind)
                .for_each(|own| leave_out(field, &mut own.1));
            let without = feasible_nodes(&edited, &probes)?;
            let changes = ours.iter().zip(&without).flat_map(|(a, b)| a.symmetric_difference(b));
            *decided.entry(format!("{} {field}", kind.name())).or_default() += changes.count();
        }
    }
    println!("Pairs of a pod and a node, by the field that decided: {decided:#?}");
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(decided.values().all(|&count| count > 0), "some rules never decided");
    Ok(())
}

fn feasible_nodes(objects: &[(Kind, Value)], probes: &[Pod]) -> Result<Vec<BTreeSet<String>>> {
    let mut berth = read_as_berth(objects)?;
    let by_pod = probes.iter().map(|pod| {
        let verdicts = berth.filter_failures(key_of(pod)).into_iter().flatten();
        verdicts.filter(|own| own.1.is_empty()).map(|own| own.0.to_string()).collect()
    });
    Ok(by_pod.collect())
}

/// A pod's requests and claims, and a node's devices with their allocations.
fn involved(objects: &[(Kind, Value)], pod: &Pod, node: &str) -> impl Iterator<Item = String> {
    let (pod, quoted_node) = (json!(pod), json!(node).to_string());
    let spec = json!([
        pod["spec"]["containers"][0]["resources"],
        pod["spec"]["resourceClaims"],
        pod["status"]
    ]);
    let text = spec.to_string();
    let others = objects.iter().filter_map(move |(kind, own)| match *kind {
        SLICE if own["spec"]["nodeName"] == node => Some(own["spec"].to_string()),
        Kind::DEVICE_CLAIM if text.contains(&own["metadata"]["name"].to_string()) => {
            Some(json!([own["spec"], own["status"]]).to_string())
        }
        Kind::DEVICE_CLAIM => {
            Some(own["status"]["allocation"].to_string()).filter(|own| own.contains(&quoted_node))
        }
        _ => None,
    });
    [spec.to_string()].into_iter().chain(others)
}

/// At any depth. A request needs one alternative, so the first stays.
fn leave_out(field: &str, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|own| leave_out(field, own)),
        Value::Object(fields) => {
            match fields.get_mut(field) {
                Some(Value::Array(all)) if field == "firstAvailable" => all.truncate(1),
                _ => _ = fields.remove(field),
            }
            fields.values_mut().for_each(|own| leave_out(field, own));
        }
        _ => {}
    }
}
