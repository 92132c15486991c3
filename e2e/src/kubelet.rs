//! Plays the kubelet of every simulated node. No container runs.
//!
//! A bound pod becomes Running, and a terminating one is removed. A pod succeeds after the time in
//! its annotation [`RUN_FOR`], or in its command if that is `sleep N`. Any other runs until it is
//! ended with [`Kubelet::end`]. [`Kubelet::set`] makes one node misbehave.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::inspect::{node_of, phase, why_unscheduled};
use crate::{Cluster, eventually};

/// The annotation that says how long a pod runs, such as `250ms`.
pub const RUN_FOR: &str = "e2e.berth.dev/run-for";
/// The annotation with the termination message that a pod leaves if it succeeds.
pub const RESULT: &str = "e2e.berth.dev/result";
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// How one node's kubelet treats its pods.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum NodeState {
    #[default]
    Healthy,
    /// Does nothing until its state changes, so a deleted pod stays Terminating.
    Stalled,
    /// Rejects every new pod, as under DiskPressure.
    Rejecting,
    /// Rejects every new pod, as when it cannot allocate their devices.
    WithBrokenDevices,
    /// Starts every new pod, and fails it.
    Failing,
}

type NodeStates = HashMap<String, NodeState>;

/// It works until it is dropped.
pub struct Kubelet {
    pods: Api<Pod>,
    states: watch::Sender<NodeStates>,
    task: JoinHandle<()>,
}

impl Kubelet {
    pub fn start(cluster: &Cluster) -> Self {
        let client = cluster.client();
        let bound = watcher::Config::default().fields("spec.nodeName!=");
        let pods = watcher(Api::all(client.clone()), bound).default_backoff().applied_objects();
        let pods = pods.filter_map(async |pod| pod.ok());
        let (states, seen) = watch::channel(NodeStates::new());
        let work =
            pods.for_each_concurrent(None, move |pod| tend(client.clone(), pod, seen.clone()));
        Self { pods: cluster.api(), states, task: tokio::spawn(work) }
    }

    /// The Node object does not show it.
    pub fn set(&self, node: &str, state: NodeState) {
        self.states.send_modify(|states| _ = states.insert(node.into(), state));
    }

    /// Ends a running pod as the kubelet does when its node is short of a resource.
    pub async fn evict(&self, name: &str, message: &str) -> Result<()> {
        let disruption = json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": message});
        let patch = Patch::Strategic(json!({
            "status": {"phase": "Failed", "reason": "Evicted", "message": message, "conditions": [disruption]},
        }));
        Ok(self.pods.patch_status(name, &PatchParams::default(), &patch).await.map(drop)?)
    }

    /// Waits until the pod runs, and ends it in the phase Succeeded or Failed.
    pub async fn end(&self, name: &str, last_phase: &str) -> Result<()> {
        eventually(async || {
            let pod = self.pods.get(name).await?;
            ensure!(phase(&pod) == "Running", "pod {name} is {}", phase(&pod));
            Ok(set_phase(&self.pods, &pod, last_phase).await?)
        })
        .await
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Acts on one version of a pod. If the pod has changed since, its next version is on the way.
async fn tend(client: Client, pod: Pod, mut states: watch::Receiver<NodeStates>) {
    let node = node_of(&pod).unwrap_or_default();
    let own = |states: &NodeStates| states.get(node).copied().unwrap_or_default();
    let awake = states.wait_for(|states| own(states) != NodeState::Stalled);
    let Ok(state) = awake.await.map(|states| own(&states)) else { return };
    let pods = Api::namespaced(client, &pod.namespace().unwrap_or_default());
    let is_stale = |error: &kube::Error| matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409));
    while take_next_step(&pods, &pod, state).await.is_err_and(|error| !is_stale(&error)) {
        sleep(PAUSE_AFTER_ERROR).await;
    }
}

async fn take_next_step(pods: &Api<Pod>, pod: &Pod, state: NodeState) -> kube::Result<()> {
    if pod.metadata.deletion_timestamp.is_some() {
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
        return pods.delete(&pod.name_any(), &at_once).await.map(drop);
    }
    match (phase(pod), runtime(pod)) {
        // kube-scheduler can report a failure after Berth has bound the pod. A kubelet corrects that.
        ("Running", _) if why_unscheduled(pod).is_some() => set_phase(pods, pod, "Running").await,
        ("Pending", _) if state == NodeState::Rejecting => {
            reject(pods, pod, "Evicted", "The node had condition: [DiskPressure]. ").await
        }
        ("Pending", _) if state == NodeState::WithBrokenDevices => {
            reject(pods, pod, "UnexpectedAdmissionError", "no healthy devices present").await
        }
        ("Running", _) if state == NodeState::Failing => set_phase(pods, pod, "Failed").await,
        ("Pending", _) => set_phase(pods, pod, "Running").await,
        ("Running", Some(runtime)) => {
            sleep(runtime).await;
            set_phase(pods, pod, "Succeeded").await
        }
        _ => Ok(()),
    }
}

async fn reject(pods: &Api<Pod>, pod: &Pod, reason: &str, cause: &str) -> kube::Result<()> {
    let message = format!("Pod was rejected: {cause}");
    let patch = Patch::Strategic(json!({
        "metadata": {"resourceVersion": pod.resource_version()},
        "status": {"phase": "Failed", "reason": reason, "message": message},
    }));
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
}

async fn set_phase(pods: &Api<Pod>, pod: &Pod, phase: &str) -> kube::Result<()> {
    let ready = if phase == "Running" { "True" } else { "False" };
    let statuses = (phase == "Succeeded").then(|| {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let end = json!({"exitCode": 0, "message": pod.annotations().get(RESULT), "finishedAt": now});
        json!([{"name": "main", "image": "busybox", "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": end}}])
    });
    let conditions =
        json!([{"type": "Ready", "status": ready}, {"type": "PodScheduled", "status": "True"}]);
    let patch = Patch::Strategic(json!({
        "metadata": {"resourceVersion": pod.resource_version()},
        "status": {"phase": phase, "conditions": conditions, "containerStatuses": statuses},
    }));
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
}

fn runtime(pod: &Pod) -> Option<Duration> {
    if let Some(text) = pod.annotations().get(RUN_FOR) {
        return humantime::parse_duration(text).ok();
    }
    match pod.spec.as_ref()?.containers.first()?.command.as_deref()? {
        [program, seconds] if program == "sleep" => seconds.parse().ok().map(Duration::from_secs),
        _ => None,
    }
}
