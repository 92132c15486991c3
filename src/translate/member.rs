//! What a pod means to its gang, and to the Job that owns it.

use super::arrangement::Arrangement;
use super::kind::PodGroupKind;
use super::objects::Pod;
use super::{pod, pod_group, pod_size, replica, trouble};
use crate::api::names::{annotation, label};
use crate::engine::{
    BindingRecord, Key, Labels, Lifetime, Membership, Name, PodFacts, Reason, Replica, Resources,
    Shape, Text, Time,
};

/// The gang that a pod, or a Job's template, names.
#[derive(Clone, Debug, PartialEq)]
pub struct GangName {
    pub key: Key,
    pub sized_by: SizedBy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SizedBy {
    Annotation(usize),
    PodGroup(PodGroupKind),
}

/// A pod that names a gang, or that is of a Job. It may have ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: Text,
    pub created: Time,
    pub gang: Option<GangName>,
    /// The UID of the pod's controller.
    pub controller: Option<Text>,
    /// The key of that controller, if it is a batch/v1 Job.
    pub job: Option<Text>,
    pub state: State,
    pub size: Resources,
    pub limits: Resources,
    /// Berth places the pod.
    pub is_ours: bool,
    /// The pod has been told to stop, so its success does not mean that its work is done.
    pub is_disrupted: bool,
    pub is_terminating: bool,
    pub never_ends: bool,
    pub record: Option<BindingRecord>,
    /// Set while Berth has yet to bind the pod.
    pub waiting: Option<WaitingPod>,
    /// What the pod's status says it cannot start for.
    pub trouble: Option<Text>,
    pub awaits_sandbox: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Unbound,
    Bound,
    Running,
    Succeeded,
    Failed,
}

/// What a pod asks of the group that is made for it.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitingPod {
    pub name: Text,
    pub created: Time,
    pub shape: Shape,
    /// As the pod's own labels and annotations give it.
    pub membership: Option<Membership>,
    /// Kept apart, since the pod of a Job has no membership until its gang is known.
    pub replica: Replica,
    /// Why the pod cannot be placed, whatever its gang.
    pub obstacle: Option<Reason>,
    pub(super) queue: Option<Name>,
    pub(super) priority_class: Option<String>,
    pub(super) arrangement: Arrangement,
    /// Only a Volcano PodGroup may go by them, so they are empty for any other pod.
    pub(super) labels: Labels,
}

pub fn gang_named_by(pod: &Pod) -> Option<GangName> {
    if let Some((key, kind)) = pod_group::joined_by(pod) {
        return Some(GangName { key, sized_by: SizedBy::PodGroup(kind) });
    }
    let size = pod::group_size(&pod.metadata).ok()??;
    let key = Key { name: pod.metadata.label(label::GROUP)?.into(), ..pod.metadata.key() };
    Some(GangName { key, sized_by: SizedBy::Annotation(size) })
}

impl Member {
    /// None for a pod that is nothing to any gang. Another scheduler's pod counts only for a PodGroup.
    pub fn read(pod: &Pod, is_ours: bool, facts: Option<&PodFacts>) -> Option<Self> {
        let Pod { metadata, status, .. } = pod;
        let (gang, job) = (gang_named_by(pod), metadata.batch_job());
        let asks_for_a_gang =
            || Arrangement::read(metadata).is_ok_and(|own| own.any_annotation().is_some());
        let is_relevant = match gang.as_ref().map(|gang| gang.sized_by) {
            Some(SizedBy::PodGroup(_)) => true,
            Some(SizedBy::Annotation(_)) => is_ours,
            None => is_ours && (job.is_some() || asks_for_a_gang()),
        };
        is_relevant.then(|| Self {
            name: metadata.name.clone(),
            created: metadata.created(),
            gang,
            controller: metadata.controller().map(|owner| owner.uid.clone()),
            job,
            state: match status.phase.as_str() {
                "Succeeded" => State::Succeeded,
                "Failed" => State::Failed,
                "Running" => State::Running,
                _ if pod::node_of(pod).is_some() => State::Bound,
                _ => State::Unbound,
            },
            size: pod_size::request(pod),
            limits: pod_size::limit(pod),
            is_ours,
            is_disrupted: pod::is_disrupted(pod)
                || metadata.annotation(annotation::UNTRACKED).is_some(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            never_ends: facts.is_some_and(|facts| facts.lifetime == Lifetime::Endless),
            record: pod::record(pod).unwrap_or_default(),
            waiting: facts.and_then(|facts| WaitingPod::read(pod, facts)),
            trouble: trouble::in_status(pod).map(Text::from),
            awaits_sandbox: trouble::awaits_sandbox(pod),
        })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Succeeded | State::Failed)
    }

    /// Whether the pod waits or runs, and has not been deleted.
    pub fn is_active(&self) -> bool {
        !self.has_ended() && !self.is_terminating
    }

    pub fn is_active_on_a_node(&self) -> bool {
        self.is_active() && self.state != State::Unbound
    }

    pub fn has_done_its_work(&self) -> bool {
        self.state == State::Succeeded && !self.is_disrupted
    }

    /// Whether Berth bound the pod as a member of the group with this UID.
    pub fn was_bound_in(&self, group: &Text) -> bool {
        self.record.iter().flat_map(|record| &record.group).any(|own| own.uid == *group)
    }

    pub fn sized_by(&self) -> Option<SizedBy> {
        self.gang.as_ref().map(|gang| gang.sized_by)
    }
}

impl WaitingPod {
    /// None for a pod that has a node, or is not Berth's to place.
    pub(super) fn read(pod: &Pod, facts: &PodFacts) -> Option<Self> {
        let work = facts.work.as_ref().filter(|_| facts.node.is_none())?;
        Some(Self {
            name: facts.key.name.clone(),
            created: work.created,
            shape: facts.shape.clone(),
            membership: work.membership.as_deref().cloned(),
            obstacle: work.obstacle.as_deref().cloned(),
            queue: work.queue.clone(),
            priority_class: pod.spec.priority_class_name.clone().filter(|name| !name.is_empty()),
            arrangement: Arrangement::read(&pod.metadata).unwrap_or_default(),
            replica: work
                .membership
                .as_ref()
                .map_or_else(|| replica::read(pod), |own| own.replica.clone()),
            labels: match pod_group::joined_by(pod) {
                Some((_, PodGroupKind::Volcano)) => facts.labels.clone(),
                _ => Labels::new(),
            },
        })
    }

    /// Why the pod cannot be placed if it is in no gang that Berth makes.
    pub fn obstacle_outside_a_gang(&self) -> Option<Reason> {
        let key = self.arrangement.any_annotation()?;
        Some(Reason::Invalid(format!(
            "annotation {key}: it is for a gang, so the pod needs the annotation {} or a PodGroup",
            annotation::GROUP_SIZE
        )))
    }

    /// The pod as a gang with segments sees it. See [`Membership::by_replica`].
    pub(super) fn by_replica(&self) -> Self {
        let own = self.membership.clone().unwrap_or(Membership::in_any_bundle_of(Text::default()));
        Self {
            membership: Some(Membership { replica: self.replica.clone(), ..own }.by_replica()),
            ..self.clone()
        }
    }

    pub(super) fn bundle(&self) -> Option<&str> {
        self.membership.as_ref()?.bundle.as_deref()
    }

    pub(super) fn index(&self) -> Option<u32> {
        self.membership.as_ref()?.index
    }
}
