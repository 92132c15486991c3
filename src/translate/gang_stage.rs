//! What a gang stage has besides its pods: a group, and a Service by which they find each other.

use std::ops::Range;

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

/// A Service's name has at most 63 characters, no dots, and a letter first.
pub fn service_name(plan: &Plan, stage: usize) -> String {
    format!("{}-{:.24}-{stage}", prefix(plan), plan.spec.stages[stage].name)
}

/// The name of the group of this task's gang. It must fit in a label.
pub fn group_name(plan: &Plan, TaskId { stage, index }: TaskId) -> String {
    match plan.graph.stages[stage].gang_size {
        None => service_name(plan, stage),
        Some(size) => format!(
            "{}-{:.17}-{stage}g{}",
            prefix(plan),
            plan.spec.stages[stage].name,
            index / size
        ),
    }
}

fn prefix(plan: &Plan) -> String {
    let job = plan.key.name.replace('.', "-");
    let letter = if job.starts_with(char::is_alphabetic) { "" } else { "job-" };
    format!("{letter}{job:.24}-{:.5}", plan.uid)
}

/// Each attempt has names of its own, since DNS goes on answering for a pod on a lost node.
pub fn host_name(plan: &Plan, task: TaskId, attempt: u32) -> String {
    let (stage, index) = (&plan.spec.stages[task.stage].name, task.index);
    match attempt {
        0 => format!("{stage:.56}-{index}"),
        _ => format!("{stage:.45}-{index}-{attempt}"),
    }
}

/// `members` has the indexes of the task's gang.
pub fn variables(
    plan: &Plan,
    task: TaskId,
    members: Range<usize>,
    attempt: u32,
) -> Vec<(&'static str, String)> {
    let master = host_name(plan, TaskId { index: members.start, ..task }, attempt);
    let values = [
        (["RANK", "PET_NODE_RANK"], (task.index - members.start).to_string()),
        (["WORLD_SIZE", "PET_NNODES"], members.len().to_string()),
        (
            ["MASTER_ADDR", "PET_MASTER_ADDR"],
            format!("{master}.{}.{}.svc", service_name(plan, task.stage), plan.key.namespace),
        ),
        (["MASTER_PORT", "PET_MASTER_PORT"], MASTER_PORT.to_string()),
    ];
    values.into_iter().flat_map(|(names, value)| names.map(|name| (name, value.clone()))).collect()
}

/// The Service publishes pods that are not ready, since members must find each other in order to
/// become so.
pub fn service(plan: &Plan, stage: usize) -> Value {
    let name = service_name(plan, stage);
    let selector = match plan.graph.stages[stage].gang_size {
        None => json!({label::GROUP: name}),
        Some(_) => json!({label::JOB: plan.key.name, label::STAGE: plan.spec.stages[stage].name}),
    };
    let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": plan.metadata(stage, &name), "spec": spec})
}

/// The group is made from the pods, since only they show what admission has added to the template.
pub fn group(
    plan: &Plan,
    first: TaskId,
    members: &[&Shape],
    avoided: &[Name],
    are_confined: bool,
) -> Value {
    let (stage, own) = (first.stage, &plan.spec.stages[first.stage]);
    let Gang { strategy, topology, .. } = own.gang.clone().unwrap_or_default();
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
    let mut metadata = plan.metadata(stage, &group_name(plan, first));
    metadata["labels"][label::TASK] = json!(first.index.to_string());
    let mut group = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec});
    json_patch::merge(&mut group, &task::avoid(avoided));
    group
}
