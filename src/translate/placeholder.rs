//! Placeholders: pods that only take capacity. One on a node keeps other schedulers off an idle
//! bundle, and one that is pending shows an autoscaler a bundle that fits nowhere.

use std::hash::{BuildHasher, Hash};

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::confinement::{self, REQUIRED};
use super::objects::Pod;
use super::pod::node_of;
use super::quantity::resource_list;
use crate::api::Strategy;
use crate::api::names::label;
use crate::engine::report::{IdleBundle, Shortfall};
use crate::engine::{GroupFacts, HOSTNAME, Key, Labels, Name, NodeRules, Resources, Text};

/// No scheduler has this name, so a pending placeholder stays pending. An admission policy keeps
/// tenants from using it.
pub const NO_SCHEDULER: &str = "berth-placeholder";
const GROUP: &str = "berth.dev/placeholder-for";
/// Cluster Autoscaler and Karpenter leave the node of a pod that has these.
pub const KEEP_NODE: [(&str, &str); 2] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
];

#[derive(Clone, Debug)]
pub struct Template {
    /// The image is run with the argument `hold`.
    pub image: String,
    /// Without this, a placeholder has its group's priority class.
    pub priority_class: Option<String>,
}

/// What a set of placeholders stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site {
    Node(Name),
    /// A group that waits.
    PendingGroup(Key),
}

pub fn site(pod: &Pod) -> Site {
    node_of(pod)
        .map_or_else(|| Site::PendingGroup(group_key(pod.metadata.annotation(GROUP))), Site::Node)
}

/// The group that the manifest of a placeholder is for.
pub fn group_of(manifest: &Value) -> Key {
    group_key(manifest["metadata"]["annotations"][GROUP].as_str())
}

fn group_key(annotation: Option<&str>) -> Key {
    let (namespace, name) = annotation.and_then(|text| text.split_once('/')).unwrap_or_default();
    Key { namespace: namespace.into(), name: name.into() }
}

/// Placeholders that differ have different names, so a name is all that need be compared.
fn name(group: &GroupFacts, identity: impl Hash) -> Text {
    let digest = FxBuildHasher.hash_one((&group.uid, identity));
    format!("{}-{digest:016x}", group.key.name).into()
}

pub fn name_on(node: &Name, bundle: &IdleBundle) -> Text {
    name(bundle.group, (node.as_str(), bundle.kind, bundle.index, text_of(&bundle.resources)))
}

fn text_of(resources: &Resources) -> String {
    json!(resource_list(resources)).to_string()
}

impl Template {
    pub fn on_node(&self, node: &Name, bundle: &IdleBundle) -> Value {
        let spec = json!({"nodeName": node, "tolerations": [{"operator": "Exists"}]});
        self.pod(bundle.group, &name_on(node, bundle), &bundle.resources, spec)
    }

    /// Up to `most` pending placeholders for what a group lacks, each with its name.
    pub fn pending(
        &self,
        shortfall: &Shortfall,
        partition_label: &str,
        most: usize,
    ) -> Vec<(Text, Value)> {
        let Shortfall { group, missing, confinement, taken_domains } = shortfall;
        let mut pod_sets = (missing.iter())
            .map(|own| (own.size.clone(), own.rules.iter().collect_vec(), own.count, own.are_apart))
            .collect_vec();
        if group.strategy == Strategy::StrictPack && !pod_sets.is_empty() {
            let total = missing.iter().flat_map(|own| own.size.times(own.count)).collect();
            pod_sets = vec![(total, missing.iter().flat_map(|own| &own.rules).collect(), 1, false)];
        }
        let pods = pod_sets.iter().enumerate().flat_map(|(pod_set, (size, rules, count, are_apart))| {
            let mut spec = arrangement(group, *are_apart);
            json_patch::merge(&mut spec, &node_rules(rules));
            if !taken_domains.is_empty() {
                let elsewhere = json!({"key": spread_key(group), "operator": "NotIn", "values": taken_domains});
                confinement::narrow(&mut spec, vec![json!({"matchExpressions": [elsewhere]})]);
            }
            confinement::impose(confinement, partition_label, &mut spec);
            let identity = (pod_set, text_of(size), spec.to_string());
            (0..*count).map(move |index| {
                let name = name(group, (&identity, index));
                (name.clone(), self.pod(group, &name, size, spec.clone()))
            })
        });
        pods.take(most).collect()
    }

    /// A placeholder's manifest. It meets the restricted Pod Security level.
    fn pod(&self, group: &GroupFacts, name: &str, resources: &Resources, mut spec: Value) -> Value {
        let requests = resource_list(&resources.without_pod_slots());
        let container = json!({
            "name": "hold", "image": self.image, "args": ["pause"],
            "resources": {"requests": requests, "limits": limits(resources)},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let class = self.priority_class.as_deref().or(group.priority_class.as_deref());
        let common = json!({
            "schedulerName": NO_SCHEDULER, "priorityClassName": class,
            "containers": [container], "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false, "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        });
        json_patch::merge(&mut spec, &common);
        let mut annotations = json!({GROUP: format!("{}/{}", group.key.namespace, group.key.name)});
        KEEP_NODE.into_iter().for_each(|(key, value)| annotations[key] = value.into());
        let labels = json!({label::PLACEHOLDER: group.uid});
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }
}

/// Kubernetes wants a limit for all that cannot be overcommitted.
fn limits(resources: &Resources) -> Value {
    json!(resource_list(
        &resources.filter(|name, _| name.contains('/') || name.starts_with("hugepages-"))
    ))
}

/// The rules of a bundle and then of its members, as part of a pod's spec.
fn node_rules(all: &[&NodeRules]) -> Value {
    let selector: Labels = all.iter().flat_map(|rules| rules.selector.clone()).collect();
    let tolerations = all.first().map(|bundle| &bundle.tolerations);
    let mut spec = json!({"nodeSelector": selector, "tolerations": tolerations});
    // Terms multiply, so only the bundle's affinity and one member's are carried.
    for affinity in all.iter().filter_map(|rules| rules.affinity.as_ref()).unique().take(2) {
        confinement::narrow(
            &mut spec,
            affinity.node_selector_terms.iter().map(|term| json!(term)).collect(),
        );
    }
    spec
}

fn spread_key(group: &GroupFacts) -> Name {
    group.topology.spread_by.clone().unwrap_or(HOSTNAME.into())
}

/// The group's strict rules, as rules between its placeholders. Its members may keep `apart` by themselves.
fn arrangement(group: &GroupFacts, are_apart: bool) -> Value {
    let same_group = json!({"matchLabels": {label::PLACEHOLDER: group.uid}});
    let rule = |key: &Name| json!({REQUIRED: [{"labelSelector": same_group, "topologyKey": key}]});
    let apart = match group.strategy {
        Strategy::StrictSpread => Some(rule(&spread_key(group))),
        _ => are_apart.then(|| rule(&HOSTNAME.into())),
    };
    let rules =
        [("podAffinity", group.topology.required.as_ref().map(rule)), ("podAntiAffinity", apart)];
    let rules = rules.into_iter().filter_map(|(kind, rule)| Some((kind, rule?)));
    json!({"affinity": Value::from_iter(rules)})
}
