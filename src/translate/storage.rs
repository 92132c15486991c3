//! The facts of claims, volumes and what describes them, and the patches that choose a volume.

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, from_str, json};

use super::disks::{self, Volume};
use super::kind::StorageKind;
use super::objects::{Meta, Parts, Requirements};
use crate::api::{
    NodeOperator, NodeRequirement, NodeSelector, NodeSelectorTerm, Quantity, ResourceList,
};
use crate::engine::thousandths;
use crate::engine::{
    Amount, CapacityFacts, ClaimFacts, ClaimState, ClassFacts, Key, Labels, Name, StorageFact,
    Text, VolumeFacts, VolumeTerms, VolumeTopology,
};

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The labels that give a volume's zone or region, each with the key that replaced it.
const ZONE_LABELS: [(&str, Option<&str>); 4] = [
    ("topology.kubernetes.io/zone", None),
    ("topology.kubernetes.io/region", None),
    ("failure-domain.beta.kubernetes.io/zone", Some("topology.kubernetes.io/zone")),
    ("failure-domain.beta.kubernetes.io/region", Some("topology.kubernetes.io/region")),
];

pub fn parse(kind: StorageKind, json: &str) -> serde_json::Result<(Meta, StorageFact)> {
    Ok(match kind {
        StorageKind::Claim => {
            let Parts { metadata, spec, status } = from_str(json)?;
            let facts = claim(&metadata, spec, &status);
            (metadata, StorageFact::Claim(Some(facts)))
        }
        StorageKind::Volume => {
            let Parts { metadata, spec, status } = from_str(json)?;
            let facts = volume(&metadata, spec, &status);
            (metadata, StorageFact::Volume(Some(facts)))
        }
        StorageKind::Class => {
            let class: Class = from_str(json)?;
            (class.metadata.clone(), StorageFact::Class(Some(class.facts())))
        }
        StorageKind::Capacity => {
            let capacity: Capacity = from_str(json)?;
            (capacity.metadata.clone(), StorageFact::Capacity(capacity.facts()))
        }
        StorageKind::Driver => {
            let Parts::<DriverSpec, IgnoredAny> { metadata, spec, .. } = from_str(json)?;
            (metadata, StorageFact::Driver(spec.storage_capacity))
        }
        StorageKind::Node => {
            let Parts::<NodeSpec, IgnoredAny> { metadata, spec, .. } = from_str(json)?;
            let drivers = spec.drivers.into_iter().flatten();
            let limits =
                drivers.filter_map(|driver| Some((driver.name, driver.allocatable.count?)));
            (metadata, StorageFact::AttachLimits(Some(limits.collect())))
        }
        StorageKind::Attachment => {
            let Parts::<AttachmentSpec, IgnoredAny> { metadata, spec, .. } = from_str(json)?;
            let volume = spec.source.persistent_volume_name;
            (metadata, StorageFact::Attached(volume.map(|volume| (spec.node_name, volume))))
        }
    })
}

pub fn deleted(kind: StorageKind) -> StorageFact {
    match kind {
        StorageKind::Claim => StorageFact::Claim(None),
        StorageKind::Volume => StorageFact::Volume(None),
        StorageKind::Class => StorageFact::Class(None),
        StorageKind::Capacity => StorageFact::Capacity(None),
        StorageKind::Driver => StorageFact::Driver(false),
        StorageKind::Node => StorageFact::AttachLimits(None),
        StorageKind::Attachment => StorageFact::Attached(None),
    }
}

/// A patch for a claim, whose provisioner then makes a volume that the node can reach.
pub fn select_node(node: Name) -> Value {
    json!({"metadata": {"annotations": {SELECTED_NODE: node}}})
}

/// A patch for a volume, to which Kubernetes' volume controller then binds the claim.
pub fn promise_to(claim: &Key, uid: &str) -> Value {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.namespace, "name": claim.name, "uid": uid});
    json!({"metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}, "spec": {"claimRef": claim}})
}

fn claim(metadata: &Meta, spec: ClaimSpec, Status { phase }: &Status) -> ClaimFacts {
    let is_complete =
        phase == "Bound" || metadata.annotation("pv.kubernetes.io/bind-completed").is_some();
    let state = match spec.volume_name {
        _ if metadata.deletion_timestamp.is_some() => ClaimState::Deleted,
        _ if phase == "Lost" => ClaimState::Lost,
        name if is_complete && !name.is_empty() => ClaimState::Bound(name),
        name if !name.is_empty() || metadata.annotation(SELECTED_NODE).is_some() => {
            ClaimState::Binding
        }
        _ => ClaimState::Unbound,
    };
    ClaimFacts {
        uid: metadata.uid.clone(),
        owner: metadata.controller().map(|owner| owner.uid.clone()),
        terms: spec.terms.facts(metadata, &spec.resources.requests),
        selector: spec.selector.and_then(|selector| selector.try_into().ok()),
        state,
    }
}

fn volume(metadata: &Meta, spec: VolumeSpec, Status { phase }: &Status) -> VolumeFacts {
    VolumeFacts {
        terms: spec.terms.facts(metadata, &spec.capacity),
        labels: metadata.labels.clone(),
        is_available: phase == "Available" && metadata.deletion_timestamp.is_none(),
        claim: spec.claim_ref.map(|claim| (claim.key(), claim.uid)),
        topology: VolumeTopology {
            affinity: spec.node_affinity.required,
            zones: zones(&metadata.labels),
        },
        attachment: spec.source.attachment(),
    }
}

/// The nodes that are in a volume's zones, and those that have no such labels at all.
fn zones(labels: &Labels) -> Option<NodeSelector> {
    let absent = |key| test(key, NodeOperator::DoesNotExist, Vec::new());
    let ways = ZONE_LABELS.iter().filter_map(|&(key, successor)| {
        let values = labels.get(key)?.split("__").map(String::from).collect_vec();
        let within = |key| test(key, NodeOperator::In, values.clone());
        let by_successor = successor.map(|successor| vec![absent(key), within(successor)]);
        Some([vec![within(key)]].into_iter().chain(by_successor).collect_vec())
    });
    ways.clone().next()?;
    let unlabelled = ZONE_LABELS.map(|(key, _)| absent(key)).to_vec();
    Some(any_of(ways.multi_cartesian_product().map(|way| way.concat()).chain([unlabelled])))
}

fn test(key: &str, operator: NodeOperator, values: Vec<String>) -> NodeRequirement {
    NodeRequirement { key: key.into(), operator, values }
}

fn any_of(terms: impl Iterator<Item = Vec<NodeRequirement>>) -> NodeSelector {
    let terms = terms
        .map(|match_expressions| NodeSelectorTerm { match_expressions, match_fields: Vec::new() });
    NodeSelector { node_selector_terms: terms.collect() }
}

fn size(quantity: &Quantity) -> Amount {
    thousandths(&quantity.0).unwrap_or(0)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    storage_class_name: String,
    access_modes: Vec<String>,
    volume_mode: String,
    volume_attributes_class_name: String,
}

impl Terms {
    fn facts(self, metadata: &Meta, amounts: &ResourceList) -> VolumeTerms {
        let annotated = metadata.annotation("volume.beta.kubernetes.io/storage-class");
        VolumeTerms {
            class: annotated.unwrap_or(&self.storage_class_name).into(),
            size: amounts.get("storage").map_or(0, size),
            access_modes: self.access_modes,
            is_block: self.volume_mode == "Block",
            attributes_class: self.volume_attributes_class_name,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    #[serde(flatten)]
    terms: Terms,
    resources: Requirements,
    selector: Option<LabelSelector>,
    volume_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    #[serde(flatten)]
    terms: Terms,
    #[serde(flatten)]
    source: Volume,
    capacity: ResourceList,
    claim_ref: Option<Meta>,
    node_affinity: VolumeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Class {
    metadata: Meta,
    provisioner: String,
    volume_binding_mode: String,
    allowed_topologies: Vec<AllowedTopology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AllowedTopology {
    match_label_expressions: Vec<AllowedValues>,
}

#[derive(Deserialize)]
struct AllowedValues {
    key: String,
    values: Vec<String>,
}

impl Class {
    fn facts(self) -> ClassFacts {
        let provisions = !["", NO_PROVISIONER].contains(&self.provisioner.as_str());
        let is_confined = !self.allowed_topologies.is_empty();
        let terms = self.allowed_topologies.into_iter().map(|topology| {
            let tests = topology.match_label_expressions.into_iter();
            tests.map(|own| test(&own.key, NodeOperator::In, own.values)).collect()
        });
        ClassFacts {
            provisioner: provisions.then(|| disks::driver_of(&self.provisioner)),
            waits_for_consumer: self.volume_binding_mode == "WaitForFirstConsumer",
            topologies: VolumeTopology {
                affinity: is_confined.then(|| any_of(terms)),
                zones: None,
            },
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Capacity {
    metadata: Meta,
    storage_class_name: Name,
    node_topology: Option<NodeLabels>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeLabels {
    match_labels: Labels,
    match_expressions: Vec<NodeRequirement>,
}

impl Capacity {
    /// None if no node can use this capacity.
    fn facts(self) -> Option<CapacityFacts> {
        let NodeLabels { match_labels, match_expressions: mut tests } = self.node_topology?;
        tests.extend(
            match_labels.into_iter().map(|(key, value)| test(&key, NodeOperator::In, vec![value])),
        );
        let affinity = (!tests.is_empty()).then(|| any_of([tests].into_iter()));
        Some(CapacityFacts {
            class: self.storage_class_name,
            nodes: VolumeTopology { affinity, zones: None },
            largest_volume: size(&self.maximum_volume_size.or(self.capacity)?),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DriverSpec {
    storage_capacity: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    drivers: Option<Vec<NodeDriver>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeDriver {
    name: Name,
    allocatable: Allocatable,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocatable {
    count: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: Name,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Text>,
}
