//! Placeholders: pods that only take capacity. One on a node keeps other schedulers off an idle
//! bundle, and one that is pending shows an autoscaler a bundle that fits nowhere.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::confinement::{self, REQUIRED};
use super::objects::Pod;
use super::pod::node_of;
use super::quantity::resource_list;
use crate::api::Strategy;
use crate::api::names::label;
use crate::engine::report::{IdleBundle, Shortfall};
use crate::engine::{GroupFacts, HOSTNAME, Key, Name, Resources, Text};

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
        let Shortfall { group, lacking, confinement, .. } = shortfall;
        let kinds = group.kinds.iter().zip(lacking).filter(|(_, count)| **count > 0);
        let mut pod_sets: Vec<_> = kinds
            .map(|(kind, &count)| (kind.resources.clone(), kind.shape.rules(), count))
            .collect();
        if let (Strategy::StrictPack, Some(&(_, rules, _))) = (group.strategy, pod_sets.first()) {
            let mut total = Resources::default();
            pod_sets.iter().for_each(|(size, _, count)| total += &size.times(*count));
            pod_sets = vec![(total, rules, 1)];
        }
        let pods = pod_sets.iter().enumerate().flat_map(|(pod_set, (size, rules, count))| {
            let mut spec = arrangement(group);
            let affinity = json!({"nodeAffinity": rules.affinity.as_ref().map(|own| json!({REQUIRED: own}))});
            let own = json!({"nodeSelector": rules.selector, "tolerations": rules.tolerations, "affinity": affinity});
            json_patch::merge(&mut spec, &own);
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
            "name": "hold", "image": self.image, "args": ["hold"],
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

/// The group's strict rules, as rules between its placeholders.
fn arrangement(group: &GroupFacts) -> Value {
    let same_group = json!({"matchLabels": {label::PLACEHOLDER: group.uid}});
    let rule = |key: &Name| json!({REQUIRED: [{"labelSelector": same_group, "topologyKey": key}]});
    let apart = (group.strategy == Strategy::StrictSpread)
        .then(|| rule(group.topology.spread_by.as_ref().unwrap_or(&HOSTNAME.into())));
    let rules =
        [("podAffinity", group.topology.required.as_ref().map(rule)), ("podAntiAffinity", apart)];
    let rules = rules.into_iter().filter_map(|(kind, rule)| Some((kind, rule?)));
    json!({"affinity": Value::from_iter(rules)})
}
