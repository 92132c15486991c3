//! How a pod's run on its node goes, and which other pods try the same work.

use super::member::gang_named_by;
use super::objects::{Pod, parse_time};
use super::{kubelet_eviction, pod, replica, task, trouble};
use crate::api::names::label;
use crate::dag::PodState;
use crate::engine::{BindingRecord, Fingerprint, Key, Name, Time};

/// A JobSet makes new Jobs for each restart, so their UIDs do not last. Older versions give only its name.
const JOB_SET: [&str; 2] = ["jobset.sigs.k8s.io/jobset-uid", "jobset.sigs.k8s.io/jobset-name"];

/// The exit codes for SIGILL, SIGBUS, SIGFPE, SIGKILL and SIGSEGV.
const KILLED: [i32; 5] = [132, 135, 136, 137, 139];

/// What a pod has in common with the pods that are made in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lineage {
    /// Stands for the pod's gang, or else its task, its controller or its name.
    pub work: Fingerprint,
    /// Differs between two submissions of a gang under one name.
    pub owner: Option<Fingerprint>,
    /// Stands for the pod's images and commands.
    program: Fingerprint,
    /// Stands for its role and index, if it has an index.
    replica: Option<Fingerprint>,
}

/// One pod on its node.
#[derive(Clone, Debug)]
pub struct PodRun {
    pub lineage: Lineage,
    /// Stands for the pod's index or bundle, which its successor has too.
    pub role: Fingerprint,
    pub is_in_bundle: bool,
    pub pod: Key,
    pub node: Name,
    pub started: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunState {
    /// The pod's containers have yet to start, or keep restarting.
    Unsettled,
    Running,
    Succeeded,
    /// Somebody stopped the pod, at this time.
    Disrupted(Time),
    /// With why, as a clause.
    Failed(Time, FailureKind, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The kubelet would not admit the pod, because of the node's state or its devices.
    Rejected,
    /// The pod could not start on the node.
    Stuck,
    /// The pod used more memory or disk than it had asked for, which says nothing about the node.
    Overuse,
    /// A signal that no program sends itself ended the pod, so it did not just give up on a peer.
    Killed,
    Crashed,
}

impl FailureKind {
    /// Whether a member may fail like this only because a peer has gone.
    pub fn may_follow_a_peer(self) -> bool {
        self == Self::Crashed
    }
}

impl Lineage {
    pub fn of(pod: &Pod) -> Self {
        let metadata = &pod.metadata;
        let job_set = JOB_SET.into_iter().find_map(|key| metadata.label(key));
        let owner = job_set.or(metadata.controller().map(|owner| &*owner.uid));
        let work = match (gang_named_by(pod), metadata.stage()) {
            (Some(gang), _) => Fingerprint::of(("gang", gang.key)),
            // The tasks of a gang stage name their bundles, and fail together.
            (None, Some(stage)) if metadata.label(label::BUNDLE_INDEX).is_some() => {
                Fingerprint::of((stage, metadata.label(label::GROUP)))
            }
            (None, Some(stage)) => Fingerprint::of((stage, metadata.label(label::TASK))),
            (None, None) => Fingerprint::of((&metadata.namespace, owner.unwrap_or(&metadata.name))),
        };
        let programs: Vec<_> = pod.spec.containers.iter().map(|own| own.program()).collect();
        let replica = Some(replica::read(pod)).filter(|own| own.index.is_some());
        Self {
            work,
            owner: owner.map(Fingerprint::of),
            program: Fingerprint::of(programs),
            replica: replica.map(Fingerprint::of),
        }
    }

    /// Whether another pod tries the same thing again. Somebody who submits work anew may have mended it.
    pub fn is_retried_by(self, other: Self) -> bool {
        self.owner.is_some() && (self.owner, self.program) == (other.owner, other.program)
    }
}

impl PodRun {
    pub fn new(
        lineage: Lineage,
        pod: Key,
        node: Name,
        record: &BindingRecord,
        started: Time,
    ) -> Self {
        let bundle = record.bundle.as_ref();
        let role = lineage
            .replica
            .unwrap_or_else(|| Fingerprint::of(bundle.map(|own| (&own.name, own.index))));
        Self { lineage, role, is_in_bundle: bundle.is_some(), pod, node, started }
    }

    /// None unless Berth has bound the pod.
    pub fn read(pod: &Pod, lineage: Lineage) -> Option<Self> {
        let started = pod::started(pod).unwrap_or(pod.metadata.created());
        Some(Self::new(
            lineage,
            pod.metadata.key(),
            pod::node_of(pod)?,
            &pod::record(pod).ok()??,
            started,
        ))
    }
}

impl RunState {
    /// Times are in whole seconds, as a pod's start is.
    pub fn of(pod: &Pod, now: Time) -> Self {
        let (Pod { metadata, status, .. }, now) = (pod, now.rounded_down());
        let failed = |kind| {
            Self::Failed(
                task::finished(pod).map_or(now, |time| time.min(now)),
                kind,
                task::failure(pod),
            )
        };
        let gone_by = metadata.deletion_timestamp.as_deref().and_then(parse_time);
        let deleted = gone_by.map(|time| time - pod::grace(pod));
        let state = match deleted.is_some_and(|time| had_failed_before(pod, time)) {
            true => PodState::Failed,
            false => task::state(pod, true),
        };
        match state {
            _ if status.phase == "Failed" && task::is_rejected_for_the_node(status) => {
                failed(FailureKind::Rejected)
            }
            PodState::Failed
                if is_out_of_memory(pod) || kubelet_eviction::is_for_own_use(pod, true) =>
            {
                failed(FailureKind::Overuse)
            }
            PodState::Failed if task::exit_code(pod).is_some_and(|own| KILLED.contains(&own)) => {
                failed(FailureKind::Killed)
            }
            PodState::Failed => failed(FailureKind::Crashed),
            PodState::Succeeded => Self::Succeeded,
            _ if pod::is_disrupted(pod) => {
                Self::Disrupted(deleted.map_or(now, |time| time.min(now)))
            }
            _ if status.phase == "Running" && !trouble::is_crashing(pod) => Self::Running,
            _ => Self::Unsettled,
        }
    }
}

/// A kubelet takes seconds to report a crash, and by then the pod may have been deleted with its peers.
fn had_failed_before(pod: &Pod, deleted: Time) -> bool {
    pod.status.reason.is_empty()
        && pod.status.condition("DisruptionTarget").is_none()
        && task::exit_code(pod).is_some()
        && task::finished(pod).is_some_and(|time| time < deleted)
}

pub(super) fn is_out_of_memory(pod: &Pod) -> bool {
    let mut ends =
        pod.status.container_statuses.iter().filter_map(|own| own.state.terminated.as_deref());
    ends.any(|end| end.reason == "OOMKilled")
}
