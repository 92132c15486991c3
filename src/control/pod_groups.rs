//! Other schedulers' PodGroups. Their pods get an implicit group, like annotated pods. This file
//! keeps what each PodGroup asks for, and writes its status.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::outbox::Next;
use super::{Control, Outcome, Target, Write, WriteKey};
use crate::engine::{Key, PodId, Reason, Resources, Text, holds_spare_bundles};
use crate::translate::kind::PodGroupKind;
use crate::translate::objects::{Kind, Pod};
use crate::translate::pod::node_of;
use crate::translate::pod_group::{self, GangRequest, PodGroup, Status};
use crate::translate::pod_size;

/// The key of Berth's own group, and the format.
pub type PodGroupId = (Key, PodGroupKind);

#[derive(Default)]
pub struct PodGroups {
    entries: FxHashMap<PodGroupId, Entry>,
    of_pods: FxHashMap<PodId, PodGroupId>,
}

/// A PodGroup and its pods. The pods may be seen before the object exists, and after it is gone.
#[derive(Default)]
struct Entry {
    object: Option<Object>,
    pods: BTreeMap<PodId, Member>,
    /// The sum of the sizes of its pods that have not ended.
    alive: Resources,
}

struct Object {
    target: Target,
    request: Result<GangRequest, String>,
    observed: Status,
    /// Volcano's own CRD has no status subresource.
    has_status_subresource: bool,
}

struct Member {
    state: State,
    size: Resources,
    controller: Option<Text>,
    is_ours: bool,
    /// The pod was created while the group held spare bundles for it.
    is_expected: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unbound,
    Bound,
    Running,
    Succeeded,
    Failed,
}

impl Member {
    fn size_if_alive(&self) -> Resources {
        self.size.filter(|_, _| !matches!(self.state, State::Succeeded | State::Failed))
    }
}

impl Entry {
    fn request(&self) -> Option<&GangRequest> {
        self.object.as_ref()?.request.as_ref().ok()
    }

    /// A pod that has succeeded may be of an earlier run, if nothing ties it to the present one.
    fn started(&self) -> impl Iterator<Item = &Member> {
        let is_under_way = self.count(State::Bound) + self.count(State::Running) > 0;
        let waiting = self.pods.values().filter(|pod| pod.state == State::Unbound);
        let controllers: BTreeSet<_> = waiting.filter_map(|pod| pod.controller.as_ref()).collect();
        self.pods.values().filter(move |pod| match pod.state {
            State::Bound | State::Running => true,
            State::Succeeded => {
                is_under_way || pod.controller.as_ref().is_some_and(|own| controllers.contains(own))
            }
            State::Unbound | State::Failed => false,
        })
    }

    fn count(&self, state: State) -> usize {
        self.pods.values().filter(|pod| pod.state == state).count()
    }
}

impl PodGroups {
    fn with_pods(&self, key: &Key) -> Option<&Entry> {
        let mut entries =
            PodGroupKind::ALL.iter().filter_map(|&kind| self.entries.get(&(key.clone(), kind)));
        entries.find(|entry| entry.pods.values().any(|pod| pod.is_ours))
    }

    /// What the PodGroup's waiting pods must add up to. Pods that have started may have been placed
    /// by another scheduler.
    pub fn request(&self, key: &Key) -> Result<GangRequest, Box<Reason>> {
        let entry = self.with_pods(key);
        let found = entry.and_then(|entry| Some((entry, entry.object.as_ref()?)));
        let (entry, object) = found.ok_or_else(|| Reason::NoSuchPodGroup(key.name.clone()))?;
        let request = object.request.as_ref();
        let request = request
            .map_err(|problem| Reason::Invalid(format!("PodGroup {}: {problem}", key.name)))?;
        let started = entry.started().collect_vec();
        Ok(request
            .without(started.len(), &started.iter().flat_map(|pod| pod.size.iter()).collect()))
    }

    /// The part of a PodGroup's minResources for which there are no pods.
    pub fn unclaimed(&self, key: &Key) -> Option<Resources> {
        let entry = self.with_pods(key)?;
        Some(entry.request()?.resources.beyond(&entry.alive))
    }

    fn drop_if_empty(&mut self, id: &PodGroupId) {
        if self.entries.get(id).is_some_and(|entry| entry.object.is_none() && entry.pods.is_empty())
        {
            self.entries.remove(id);
        }
    }
}

impl Control {
    pub(super) fn apply_pod_group(&mut self, kind: PodGroupKind, object: PodGroup) {
        let PodGroup { metadata, spec, status } = object;
        let id = (pod_group::group_key(&metadata.key()), kind);
        let slot = &mut self.pod_groups.entries.entry(id.clone()).or_default().object;
        let (before, request) = (slot.take(), pod_group::request(&metadata, spec));
        let is_changed = before.as_ref().is_none_or(|before| before.request != request);
        *slot = Some(Object {
            target: Target::new(Kind::PodGroup(kind), &metadata),
            request,
            observed: status.ok().unwrap_or_default(),
            has_status_subresource: before.is_none_or(|before| before.has_status_subresource),
        });
        if is_changed {
            self.review_implicit_group(&id.0);
        }
        self.outbox.push(WriteKey::PodGroupStatus(id));
    }

    pub(super) fn forget_pod_group(&mut self, kind: PodGroupKind, key: &Key) {
        let id = (pod_group::group_key(key), kind);
        self.pod_groups.entries.entry(id.clone()).and_modify(|entry| entry.object = None);
        self.pod_groups.drop_if_empty(&id);
        self.review_implicit_group(&id.0);
    }

    /// Takes a pod and whether Berth manages it, or None for a pod that is gone. Returns whether
    /// its group has been holding spare bundles for it.
    pub(super) fn set_pod_group_member(&mut self, id: PodId, pod: Option<(&Pod, bool)>) -> bool {
        let groups = &mut self.pod_groups;
        let mut was_expected = None;
        if let Some(group) = groups.of_pods.remove(&id) {
            if let Some(entry) = groups.entries.get_mut(&group)
                && let Some(member) = entry.pods.remove(&id)
            {
                entry.alive -= &member.size_if_alive();
                was_expected = Some(member.is_expected);
            }
            groups.drop_if_empty(&group);
            self.outbox.push(WriteKey::PodGroupStatus(group));
        }
        let Some((pod, is_ours)) = pod else { return false };
        let Some(group) = pod_group::joined_by(&pod.metadata) else { return false };
        let state = match pod.status.phase.as_str() {
            "Succeeded" => State::Succeeded,
            "Failed" => State::Failed,
            "Running" => State::Running,
            _ if node_of(pod).is_some() => State::Bound,
            _ => State::Unbound,
        };
        let entry = groups.entries.entry(group.clone()).or_default();
        let controller = pod.metadata.controller().map(|owner| owner.uid.clone());
        let mut member =
            Member { state, size: pod_size::request(pod), controller, is_ours, is_expected: false };
        entry.alive += &member.size_if_alive();
        let is_requested =
            entry.request().is_some_and(|request| entry.alive.within(&request.resources));
        let is_expected = was_expected
            .unwrap_or(is_requested && holds_spare_bundles(self.engine.cluster(), &group.0));
        member.is_expected = is_expected;
        entry.pods.insert(id, member);
        groups.of_pods.insert(id, group.clone());
        self.outbox.push(WriteKey::PodGroupStatus(group));
        is_expected
    }

    /// Only the scheduler of a PodGroup's pods writes its status. A PodGroup without pods belongs
    /// to the usual scheduler for its format.
    pub(super) fn pod_group_status(&self, id: &PodGroupId) -> Option<Write> {
        let entry = self.pod_groups.entries.get(id)?;
        let is_ours = match entry.pods.is_empty() {
            true => self.settings.scope.answers_to(id.1.usual_scheduler()),
            false => entry.pods.values().any(|pod| pod.is_ours),
        };
        let object = entry.object.as_ref().filter(|_| is_ours)?;
        let [running, succeeded, failed] =
            [State::Running, State::Succeeded, State::Failed].map(|state| entry.count(state));
        let members = entry.request().map_or(1, |request| request.members);
        let counts = Status { running, succeeded, failed, ..Status::default() };
        let wanted = counts.with_phase(id.1, members, entry.pods.len() - succeeded - failed);
        let has_ended = ["Completed", "Finished", "Failed"].contains(&&*object.observed.phase);
        let is_due = wanted != object.observed && !(has_ended && entry.pods.is_empty());
        let Target { kind, key, uid, .. } = &object.target;
        let write = if object.has_status_subresource { Write::PatchStatus } else { Write::Patch };
        is_due
            .then(|| write(*kind, key.clone(), json!({"metadata": {"uid": uid}, "status": wanted})))
    }

    pub(super) fn conclude_pod_group_status(&mut self, id: &PodGroupId, outcome: &Outcome) -> Next {
        let object = self.pod_groups.entries.get_mut(id).and_then(|entry| entry.object.as_mut());
        match (outcome, object) {
            (Outcome::Gone, Some(object)) => {
                object.has_status_subresource ^= true;
                Next::Retry
            }
            _ => outcome.retry_unless_settled().paced(),
        }
    }
}
