//! How a task's pod fares.

use itertools::Itertools;
use serde_json::{Value, json};

use super::confinement;
use super::objects::{Pod, PodStatus, StateDetail, parse_time};
use super::pod::{is_disrupted, node_of, started};
use crate::api::names::annotation;
use crate::dag::{Attempt, PodState};
use crate::engine::{Confinement, Name, Text, Time};

/// On a pod that was made before its inputs were complete, until they are.
pub const EARLY: &str = "berth.dev/early";
/// Why a container waits, where time alone is unlikely to help.
const TROUBLES: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "CreateContainerConfigError",
    "CreateContainerError",
];

#[derive(Clone, Debug, PartialEq)]
pub struct TaskPod {
    pub job: Text,
    pub stage: Name,
    pub index: usize,
    pub attempt: Attempt,
    /// The job's annotations, when the pod was made.
    pub retry: Text,
    pub lost_nodes: Vec<Name>,
    pub confinement: Confinement,
    pub node: Option<Name>,
    pub state: PodState,
    pub terminating: bool,
    pub is_gated: bool,
    pub is_pending: bool,
    pub is_early: bool,
    pub deadline_seconds: Option<i64>,
    pub started: Option<Time>,
    pub finished: Option<Time>,
    /// Its result, or why it failed, or why it cannot start.
    pub message: Text,
}

/// None unless a DagJob owns the pod.
pub fn read(pod: &Pod) -> Option<TaskPod> {
    let Pod { metadata, spec, status } = pod;
    let ((job, stage), (index, number)) = metadata.stage().zip(numbers(&metadata.name))?;
    let failures = metadata.annotation(annotation::FAILURES).and_then(|text| text.parse().ok());
    let node = node_of(pod);
    let state = match status.phase.as_str() {
        _ if status.has_ended() && is_disrupted(pod) => PodState::Interrupted,
        "Failed" if is_turned_away(status) => PodState::Interrupted,
        "Failed" => PodState::Failed,
        "Succeeded" => PodState::Succeeded,
        _ if node.is_some() => PodState::Running,
        _ => PodState::Unbound,
    };
    let message = match state {
        PodState::Succeeded => result(pod),
        PodState::Failed => Some(failure(pod)),
        _ => trouble(pod),
    };
    let ends = status
        .container_statuses
        .iter()
        .filter_map(|own| own.state.terminated.as_ref()?.finished_at.as_deref());
    Some(TaskPod {
        job,
        stage,
        index,
        attempt: Attempt { number, failures: failures.unwrap_or(0) },
        retry: metadata.annotation(annotation::RETRY).unwrap_or_default().into(),
        lost_nodes: metadata.lost_nodes(),
        confinement: (metadata.annotation(confinement::ANNOTATION))
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default(),
        node,
        state,
        terminating: metadata.deletion_timestamp.is_some(),
        is_gated: !spec.scheduling_gates.is_empty(),
        is_pending: ["", "Pending"].contains(&status.phase.as_str()),
        is_early: metadata.annotation(EARLY).is_some(),
        deadline_seconds: spec.active_deadline_seconds,
        started: node.and_then(|_| started(pod)),
        finished: ends.filter_map(parse_time).max(),
        message: message.unwrap_or_default().into(),
    })
}

/// By its kubelet, before it ran, for the state of the node.
fn is_turned_away(PodStatus { reason, message, .. }: &PodStatus) -> bool {
    reason.starts_with("OutOf")
        || reason == "NodeShutdown"
        || (reason == "Evicted" && message.starts_with("Pod was rejected"))
}

/// Its index and its attempt. The name is the one thing about a pod that nobody can edit.
pub fn numbers(name: &str) -> Option<(usize, u32)> {
    let mut parts = name.rsplit('-');
    let number = parts.next()?.parse().ok()?;
    Some((parts.next()?.parse().ok()?, number))
}

/// For a pod that started early. Any change also has its kubelet refresh its inputs at once.
pub fn inputs_complete(uid: &str, deadline_seconds: Option<i64>) -> Value {
    json!({"metadata": {"uid": uid, "annotations": {EARLY: null}}, "spec": {"activeDeadlineSeconds": deadline_seconds}})
}

/// The first termination message, in the order of the spec.
fn result(Pod { spec, status, .. }: &Pod) -> Option<String> {
    spec.containers.iter().find_map(|container| {
        let own = status.container_statuses.iter().find(|own| own.name == container.name)?;
        Some(own.state.terminated.as_ref()?.message.clone()).filter(|message| !message.is_empty())
    })
}

fn failure(Pod { spec, status, .. }: &Pod) -> String {
    // A sidecar is killed when the task ends, and so its exit code comes last.
    let is_sidecar =
        |name: &str| spec.init_containers.iter().any(|own| own.name == name && own.is_sidecar());
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let mut containers = containers.sorted_by_key(|own| is_sidecar(&own.name));
    let exit = containers.find_map(|own| {
        let StateDetail { exit_code, reason, .. } =
            own.state.terminated.as_deref().filter(|end| end.exit_code != 0)?;
        let reason = if ["", "Error"].contains(&reason.as_str()) {
            String::new()
        } else {
            format!(" ({reason})")
        };
        Some(format!("container {} exited with code {exit_code}{reason}", own.name))
    });
    match status.reason.as_str() {
        "" => exit.unwrap_or("its pod failed".into()),
        "DeadlineExceeded" => "it ran out of time".into(),
        reason => format!("its pod failed with {reason}"),
    }
}

fn trouble(Pod { status, .. }: &Pod) -> Option<String> {
    status.init_container_statuses.iter().chain(&status.container_statuses).find_map(|own| {
        let StateDetail { reason, message, .. } = own.state.waiting.as_deref()?;
        TROUBLES.contains(&reason.as_str()).then(|| format!("{reason}: {message}"))
    })
}
