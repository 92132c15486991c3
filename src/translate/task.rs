//! Reads the state of a task's pod, and makes the patches for it.

use itertools::Itertools;
use serde_json::{Value, json};

use super::objects::{Pod, PodStatus, StateDetail, parse_time};
use super::pod::{is_disrupted, node_of, started};
use super::workers::pod::WorkerPod;
use super::{confinement, kubelet_eviction, trouble, workers};
use crate::api::names::annotation;
use crate::dag::{Attempt, PodState};
use crate::engine::report::Confinement;
use crate::engine::{Name, Text, Time};

/// On a pod that was made before its inputs were complete, until they are.
pub const EARLY: &str = "berth.dev/early";
/// On a task that starts early: its stage's maxRuntime in seconds, which is not yet its deadline.
pub const LATER_DEADLINE: &str = "berth.dev/later-deadline";
/// The names of the template's containers, between commas. Any other was added by a webhook.
pub const OWN_CONTAINERS: &str = "berth.dev/containers";
/// On a pod that Berth has stopped because its own containers had ended.
const FINISHED: &str = "berth.dev/finished";
/// What a kubelet keeps of one container's termination message, and of all of a pod's together.
const MOST_MESSAGE_BYTES: usize = 4096;
const MOST_MESSAGE_BYTES_IN_A_POD: usize = 12 << 10;

/// A pod of a DagJob, or an attempt that a worker makes in one.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskPod {
    pub job: Text,
    pub stage: Name,
    /// The task's index, or the worker's number.
    pub index: usize,
    pub worker: Option<Box<WorkerPod>>,
    pub attempt: Attempt,
    /// The value of the job's retry annotation when the pod was created.
    pub retry: Text,
    pub avoided_nodes: Vec<Name>,
    pub confinement: Confinement,
    pub node: Option<Name>,
    pub state: PodState,
    pub terminating: bool,
    pub is_gated: bool,
    /// The kubelet has yet to mount the pod's volumes and create its sandbox.
    pub awaits_sandbox: bool,
    /// The kubelet would not admit the pod.
    pub is_rejected: bool,
    /// The template's containers have ended, and only those that a webhook added keep the pod
    /// running.
    pub has_lingering_sidecars: bool,
    pub is_early: bool,
    pub deadline_seconds: Option<i64>,
    pub started: Option<Time>,
    pub finished: Option<Time>,
    /// The pod's containers have started, and its phase is not final.
    pub is_running: bool,
    pub has_run_out_of_time: bool,
    /// That of the container which made the pod fail.
    pub exit_code: Option<i32>,
    /// The pod's result, or why it failed, or why it cannot start.
    pub message: Text,
    /// The length at which the kubelet cuts the pod's result.
    pub result_limit: usize,
}

/// None unless a DagJob owns the pod.
pub fn read(pod: &Pod) -> Option<TaskPod> {
    let Pod { metadata, spec, status } = pod;
    let of_worker = || Some((workers::pod::number(&metadata.name)?, 0));
    let ((job, stage), (index, number)) =
        metadata.stage().zip(numbers(&metadata.name).or_else(of_worker))?;
    let worker = workers::pod::read(pod).map(Box::new);
    let failures = metadata.annotation(annotation::FAILURES).and_then(|text| text.parse().ok());
    let node = node_of(pod);
    let state = state(pod, number == 0 && worker.is_none());
    let message = match state {
        PodState::Succeeded => result(pod),
        PodState::Failed => Some(failure(pod)),
        _ => trouble::in_status(pod).or_else(|| trouble::of_sidecars(pod)),
    };

    let containers =
        spec.containers.len() + spec.init_containers.len() + spec.ephemeral_containers.len();
    Some(TaskPod {
        job,
        stage,
        index,
        worker,
        attempt: Attempt { number, failures: failures.unwrap_or(0) },
        retry: metadata.annotation(annotation::RETRY).unwrap_or_default().into(),
        avoided_nodes: metadata.lost_nodes(),
        confinement: (metadata.annotation(confinement::ANNOTATION))
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default(),
        node: node.clone(),
        state,
        terminating: metadata.deletion_timestamp.is_some(),
        is_gated: !spec.scheduling_gates.is_empty(),
        awaits_sandbox: trouble::awaits_sandbox(pod),
        is_rejected: status.phase == "Failed" && is_rejected(status),
        has_lingering_sidecars: outcome_beside_sidecars(pod).is_some()
            && !status.has_ended()
            && metadata.annotation(FINISHED).is_none(),
        is_early: metadata.annotation(EARLY).is_some(),
        deadline_seconds: spec.active_deadline_seconds,
        started: node.and_then(|_| started(pod)),
        finished: finished(pod),
        is_running: status.phase == "Running",
        has_run_out_of_time: status.reason == "DeadlineExceeded"
            && metadata.annotation(FINISHED).is_none(),
        exit_code: exit_code(pod),
        message: message.unwrap_or_default().into(),
        result_limit: MOST_MESSAGE_BYTES.min(MOST_MESSAGE_BYTES_IN_A_POD / containers.max(1)),
    })
}

/// See [`kubelet_eviction::is_for_own_use`] for `is_first_attempt`.
pub(super) fn state(pod: &Pod, is_first_attempt: bool) -> PodState {
    let status = &pod.status;
    match status.phase.as_str() {
        _ if let Some(state) = outcome_beside_sidecars(pod) => state,
        "Failed" if kubelet_eviction::is_for_own_use(pod, is_first_attempt) => PodState::Failed,
        _ if status.has_ended() && is_disrupted(pod) => PodState::Interrupted,
        "Failed" if is_turned_away(status) => PodState::Interrupted,
        "Failed" => PodState::Failed,
        "Succeeded" => PodState::Succeeded,
        _ if node_of(pod).is_some() => PodState::Running,
        _ => PodState::Unbound,
    }
}

/// When the last of the template's containers ended.
pub(super) fn finished(pod: &Pod) -> Option<Time> {
    own_ends(pod).filter_map(|(_, end)| parse_time(end?.finished_at.as_deref()?)).max()
}

/// The template's containers, in order, each with how it ended if it has.
fn own_ends(pod: &Pod) -> impl Iterator<Item = (&str, Option<&StateDetail>)> {
    let listed = pod.metadata.annotation(OWN_CONTAINERS);
    let names = pod.spec.containers.iter().map(|container| container.name.as_str());
    names.filter(move |name| listed.is_none_or(|own| own.split(',').contains(name))).map(|name| {
        let status = pod.status.container_statuses.iter().find(|status| status.name == name);
        (name, status.and_then(|status| status.state.terminated.as_deref()))
    })
}

/// A container that a webhook has added may never end, so the pod's phase does not tell how the task
/// did. None without such a container, or unless the task's own have ended by themselves.
fn outcome_beside_sidecars(pod: &Pod) -> Option<PodState> {
    let ends: Vec<_> = own_ends(pod).map(|(_, end)| end).collect::<Option<_>>()?;
    let has_sidecars = (1..pod.spec.containers.len()).contains(&ends.len());
    let were_stopped = (is_disrupted(pod) || !pod.status.reason.is_empty())
        && pod.metadata.annotation(FINISHED).is_none();
    let has_failed = ends.iter().any(|end| end.exit_code != 0);
    (has_sidecars && !were_stopped).then_some(if has_failed {
        PodState::Failed
    } else {
        PodState::Succeeded
    })
}

/// A deadline that has passed has the kubelet stop the pod. Deleting it would lose its logs.
pub fn stop_sidecars(uid: &str) -> Value {
    json!({"metadata": {"uid": uid, "annotations": {FINISHED: "true"}}, "spec": {"activeDeadlineSeconds": 1}})
}

/// Whether the kubelet rejected the pod before it ran, for any cause.
fn is_rejected(status: &PodStatus) -> bool {
    is_rejected_for_the_node(status) || status.message.starts_with("Pod was rejected")
}

/// Whether the kubelet rejected the pod because of the state of the node, or a device that failed.
pub(super) fn is_rejected_for_the_node(status: &PodStatus) -> bool {
    is_turned_away(status) || status.reason == "UnexpectedAdmissionError"
}

/// Whether the kubelet rejected the pod before it ran, because of the state of the node.
fn is_turned_away(PodStatus { reason, message, .. }: &PodStatus) -> bool {
    reason.starts_with("OutOf")
        || reason == "NodeShutdown"
        || (reason == "Evicted" && message.starts_with("Pod was rejected"))
}

/// A task's index and attempt, from its pod's name: the one thing about a pod that nobody can edit.
pub fn numbers(name: &str) -> Option<(usize, u32)> {
    let mut parts = name.rsplit('-');
    let number = parts.next()?.parse().ok()?;
    Some((parts.next()?.parse().ok()?, number))
}

/// A patch that keeps a task's pod, or a gang's group, off these nodes.
pub fn avoid(nodes: &[Name]) -> Value {
    let list = (!nodes.is_empty()).then(|| nodes.iter().join(","));
    json!({"metadata": {"annotations": {annotation::LOST_NODES: list}}})
}

/// A patch for a pod that started early. Any change to a pod also makes its kubelet refresh its
/// inputs at once.
pub fn inputs_complete(uid: &str, deadline_seconds: Option<i64>) -> Value {
    json!({"metadata": {"uid": uid, "annotations": {EARLY: null}}, "spec": {"activeDeadlineSeconds": deadline_seconds}})
}

/// The first termination message, in the order of the spec.
pub fn result(pod: &Pod) -> Option<String> {
    own_ends(pod).filter_map(|(_, end)| Some(&end?.message)).find(|own| !own.is_empty()).cloned()
}

/// That of the container which made the pod fail.
pub(super) fn exit_code(pod: &Pod) -> Option<i32> {
    failed_container(pod).map(|(_, end)| end.exit_code)
}

/// The first container that exited with an error, and how.
fn failed_container(pod: &Pod) -> Option<(&str, &StateDetail)> {
    let Pod { spec, status, .. } = pod;
    // A sidecar is killed when the task ends, and so its exit code comes last.
    let is_sidecar = |name: &str| match spec.init_containers.iter().find(|own| own.name == name) {
        Some(init) => init.is_sidecar(),
        None => own_ends(pod).all(|(own, _)| own != name),
    };
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let ended =
        containers.filter_map(|own| Some((own.name.as_str(), own.state.terminated.as_deref()?)));
    ended.filter(|(_, end)| end.exit_code != 0).min_by_key(|(name, _)| is_sidecar(name))
}

/// Why a pod failed, as a clause.
pub fn failure(pod: &Pod) -> String {
    let Pod { metadata, status, .. } = pod;
    let exit = failed_container(pod).map(|(name, StateDetail { exit_code, reason, .. })| {
        let reason = if ["", "Error"].contains(&reason.as_str()) {
            String::new()
        } else {
            format!(" ({reason})")
        };
        format!("container {name} exited with code {exit_code}{reason}")
    });
    let message = status.message.trim_end_matches(['.', ' ']);
    match status.reason.as_str() {
        reason if reason.is_empty() || metadata.annotation(FINISHED).is_some() => {
            exit.unwrap_or("its pod failed".into())
        }
        "Evicted" => format!("it was evicted: {message}"),
        "DeadlineExceeded" => "it ran out of time".into(),
        reason if message.is_empty() => format!("its pod failed with {reason}"),
        reason => format!("its pod failed with {reason}: {message}"),
    }
}
