//! Implicit groups: the PlacementGroups that Berth creates for annotated pods, or for the pods of a
//! PodGroup. One is created once enough pods exist, and deleted when they have ended.

use std::collections::BTreeMap;
use std::mem::take;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::outbox::Next;
use super::pod_groups::PodGroups;
use super::{Control, Outcome, Write, WriteKey};
use crate::api::{GroupPhase, PlacementGroup};
use crate::engine::{GroupId, Key, PodId, Reason, Text, Time, holds_spare_bundles};
use crate::translate::gang::{self, Role, WaitingPod};
use crate::translate::objects::Kind;

#[derive(Default)]
pub struct ImplicitGroups {
    by_group: FxHashMap<Key, ImplicitGroup>,
    groups: FxHashMap<PodId, Key>,
}

/// The pods that ask for one group.
#[derive(Default)]
struct ImplicitGroup {
    waiting: BTreeMap<PodId, WaitingPod>,
    /// The pods that have succeeded, each with the UID of its controller.
    succeeded: BTreeMap<PodId, Text>,
    /// The pods have changed since the group's spec was last compared with them.
    is_changed: bool,
    /// Why the group has not been created.
    obstacle: Option<Reason>,
}

/// The group that the pods ask for, or why they cannot have one.
type Proposal = Result<PlacementGroup, Box<Reason>>;

impl ImplicitGroup {
    /// The largest size that any of the pods names. A controller does not replace the pods that have
    /// succeeded, so those of an unfinished round are not waited for.
    fn annotated_size(&self) -> Option<usize> {
        let pod = self.waiting.values().max_by_key(|pod| pod.group_size)?;
        let owners = self.succeeded.values();
        let done = owners.filter(|&owner| Some(owner) == pod.controller.as_ref()).count();
        pod.group_size.map(|size| size - done % size)
    }

    /// The group to create. None if no pod waits.
    fn proposal(&self, key: &Key, pod_groups: &PodGroups) -> Option<Proposal> {
        let (present, waiting) = (self.waiting.len(), self.waiting.values());
        let (size, group) = match self.annotated_size() {
            _ if present == 0 => return None,
            Some(size) => (
                size,
                (size <= present).then(|| gang::group(key, &waiting.take(size).collect_vec())),
            ),
            None => match pod_groups.request(key) {
                Ok(request) => (request.members, request.group(key, waiting)),
                Err(reason) => return Some(Err(reason)),
            },
        };
        let short = || Err(Reason::TooFewMembers { group: key.name.clone(), present, size }.into());
        Some(
            group
                .map_or_else(short, |group| group.map_err(|problem| invalid(key, &problem).into())),
        )
    }
}

fn invalid(key: &Key, problem: &str) -> Reason {
    Reason::Invalid(format!("group {}, made from its pods: {problem}", key.name))
}

impl ImplicitGroups {
    pub fn is_asked_for(&self, key: &Key) -> bool {
        self.by_group.get(key).is_some_and(|implicit_group| !implicit_group.waiting.is_empty())
    }

    /// Returns the group that the pod was counted for.
    fn remove(&mut self, pod: PodId) -> Option<Key> {
        let key = self.groups.remove(&pod)?;
        let implicit_group = self.by_group.get_mut(&key)?;
        implicit_group.is_changed |= implicit_group.waiting.remove(&pod).is_some();
        implicit_group.is_changed |= implicit_group.succeeded.remove(&pod).is_some();
        if implicit_group.waiting.is_empty() && implicit_group.succeeded.is_empty() {
            self.by_group.remove(&key);
        }
        Some(key)
    }

    fn has(&self, key: &Key, pod: PodId, waiting_pod: &WaitingPod) -> bool {
        self.by_group.get(key).and_then(|implicit_group| implicit_group.waiting.get(&pod))
            == Some(waiting_pod)
    }
}

impl Control {
    pub(super) fn set_role(&mut self, pod: PodId, role: Option<(Key, Role)>) {
        if let Some((key, Role::Waiting(waiting_pod))) = &role
            && self.implicit_groups.has(key, pod, waiting_pod)
        {
            return;
        }
        if let Some(key) = self.implicit_groups.remove(pod) {
            self.outbox.push(WriteKey::ImplicitGroup(key));
        }
        let Some((key, role)) = role else { return };
        let implicit_group = self.implicit_groups.by_group.entry(key.clone()).or_default();
        match role {
            Role::Waiting(waiting_pod) => _ = implicit_group.waiting.insert(pod, waiting_pod),
            Role::Succeeded { controller } => _ = implicit_group.succeeded.insert(pod, controller),
        }
        implicit_group.is_changed = true;
        self.implicit_groups.groups.insert(pod, key.clone());
        self.outbox.push(WriteKey::ImplicitGroup(key));
    }

    /// Compares a group with its pods again, after its PodGroup has changed.
    pub(super) fn review_implicit_group(&mut self, key: &Key) {
        self.implicit_groups.by_group.entry(key.clone()).and_modify(|own| own.is_changed = true);
        self.outbox.push(WriteKey::ImplicitGroup(key.clone()));
    }

    /// Why the group does not exist, if pods ask for it.
    pub(super) fn why_not_created(&self, key: &Key) -> Option<Reason> {
        self.implicit_groups.by_group.get(key)?.obstacle.clone()
    }

    pub(super) fn implicit_group_write(&mut self, key: &Key, now: Time) -> Option<Write> {
        let Some(known) = self.known.get(&(Kind::PlacementGroup, key.clone())) else {
            return self.create_group(key, now);
        };
        let id = GroupId(known.id);
        if holds_spare_bundles(self.engine.cluster(), key) {
            self.engine
                .keep_spare_bundles_for(id, &self.pod_groups.unclaimed(key).unwrap_or_default());
        }
        self.end_if_outlived(key, id)
    }

    fn create_group(&mut self, key: &Key, now: Time) -> Option<Write> {
        let implicit_group = self.implicit_groups.by_group.get_mut(key)?;
        implicit_group.is_changed = false;
        match implicit_group.proposal(key, &self.pod_groups)? {
            Ok(group) => {
                implicit_group.obstacle.take_if(|reason| {
                    !matches!(reason, Reason::Invalid(_) | Reason::GroupRefused(..))
                });
                Some(Write::create(Kind::PlacementGroup, key.namespace.clone(), json!(group)))
            }
            Err(reason) => {
                implicit_group.obstacle = Some(*reason);
                self.reasons.note_change(now);
                None
            }
        }
    }

    /// Deletes a group whose pods have ended, or one that has not started and no longer suits its
    /// pods.
    fn end_if_outlived(&mut self, key: &Key, id: GroupId) -> Option<Write> {
        let entry = self.groups.get_mut(&id)?;
        let spec = entry.made_from_pods.as_deref()?;
        let is_unstarted = self.engine.cluster().phase(id) == Some(GroupPhase::Pending)
            && !self.engine.cluster().has_member_on_a_node(key);
        let implicit_group = self.implicit_groups.by_group.get_mut(key).filter(|_| is_unstarted);
        let is_outdated = implicit_group.is_some_and(|implicit_group| {
            let differs = |new: Proposal| !new.is_ok_and(|new| new.spec == *spec);
            take(&mut implicit_group.is_changed)
                && implicit_group.proposal(key, &self.pod_groups).is_some_and(differs)
        });
        if !entry.is_ending && !is_outdated && self.engine.cluster().pod_index().has_members(key) {
            return None;
        }
        entry.is_ending = true;
        let target = entry.status.target.clone();
        self.end_group(id);
        Some(Write::Delete(target))
    }

    /// The write is retried until the watch shows that there is nothing left to do.
    pub(super) fn conclude_implicit_group(
        &mut self,
        key: &Key,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        if let Some(implicit_group) = self.implicit_groups.by_group.get_mut(key) {
            implicit_group.obstacle = match outcome {
                Outcome::Invalid(message) => Some(invalid(key, &message)),
                Outcome::Refused(message) => Some(Reason::GroupRefused(key.name.clone(), message)),
                _ => None,
            };
            self.reasons.note_change(now);
        }
        Next::Retry
    }
}
