//! What a gang stage has besides its pods: a group, and a Service by which they find each other.

use serde_json::{Value, json};

use super::gang::bundle_holding;
use super::objects::Kind;
use super::plan::Plan;
use super::task;
use crate::api::names::label;
use crate::api::{Gang, Overflow, PlacementGroupSpec};
use crate::dag::TaskId;
use crate::engine::{Name, Shape};

/// PyTorch's default port.
const MASTER_PORT: u16 = 29500;

/// The name of the stage's group and Service. A Service's name has at most 63 characters, no dots,
/// and a letter first.
pub fn name(plan: &Plan, stage: usize) -> String {
    let (job, own) = (plan.key.name.replace('.', "-"), &plan.spec.stages[stage].name);
    let prefix = if job.starts_with(char::is_alphabetic) { "" } else { "job-" };
    format!("{prefix}{job:.24}-{:.5}-{own:.24}-{stage}", plan.uid)
}

/// Each attempt has names of its own, since DNS goes on answering for a pod on a lost node.
pub fn host_name(plan: &Plan, task: TaskId, attempt: u32) -> String {
    let (stage, index) = (&plan.spec.stages[task.stage].name, task.index);
    match attempt {
        0 => format!("{stage:.56}-{index}"),
        _ => format!("{stage:.45}-{index}-{attempt}"),
    }
}

pub fn variables(plan: &Plan, task: TaskId, attempt: u32) -> Vec<(&'static str, String)> {
    let master = host_name(plan, TaskId { index: 0, ..task }, attempt);
    let values = [
        (["RANK", "PET_NODE_RANK"], task.index.to_string()),
        (["WORLD_SIZE", "PET_NNODES"], plan.spec.stages[task.stage].tasks.to_string()),
        (
            ["MASTER_ADDR", "PET_MASTER_ADDR"],
            format!("{master}.{}.{}.svc", name(plan, task.stage), plan.key.namespace),
        ),
        (["MASTER_PORT", "PET_MASTER_PORT"], MASTER_PORT.to_string()),
    ];
    values.into_iter().flat_map(|(names, value)| names.map(|name| (name, value.clone()))).collect()
}

/// The Service publishes pods that are not ready, since members must find each other in order to
/// become so.
pub fn service(plan: &Plan, stage: usize) -> Value {
    let name = name(plan, stage);
    let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {label::GROUP: name}});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": plan.metadata(stage, &name), "spec": spec})
}

/// The group is made from the pods, since only they show what admission has added to the template.
pub fn group(
    plan: &Plan,
    stage: usize,
    members: &[&Shape],
    avoided: &[Name],
    are_confined: bool,
) -> Value {
    let own = &plan.spec.stages[stage];
    let Gang { strategy, topology } = own.gang.clone().unwrap_or_default();
    let text = |pointer: &str| {
        own.template.pointer(pointer)?.as_str().filter(|text| !text.is_empty()).map(String::from)
    };
    let mut bundle = bundle_holding("task".into(), members);
    // The group outlasts its pods, and must follow its queue to other partitions.
    if are_confined {
        let affinity = &own.template["spec"]["affinity"]["nodeAffinity"];
        bundle.node_affinity = serde_json::from_value(affinity.clone()).ok();
    }
    let spec = PlacementGroupSpec {
        queue: plan.queue_of(stage).map(String::from),
        priority_class_name: text("/spec/priorityClassName")
            .or_else(|| plan.spec.priority_class_name.clone()),
        strategy,
        topology,
        bundles: vec![bundle],
        overflow: Overflow::Wait,
        ..PlacementGroupSpec::default()
    };
    let kind = Kind::PlacementGroup;
    let metadata = plan.metadata(stage, &name(plan, stage));
    let mut group = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec});
    json_patch::merge(&mut group, &task::avoid(avoided));
    group
}
