//! Groups made from annotated pods, or those of a PodGroup: made once enough pods exist, and deleted when they have ended.

use std::collections::BTreeMap;
use std::mem::take;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::outbox::Next;
use super::pod_groups::PodGroups;
use super::{Control, Errand, Outcome, Write};
use crate::api::{GroupPhase, PlacementGroup};
use crate::engine::{GroupId, Key, PodId, Reason, Text, Time, holds_spare_bundles};
use crate::translate::gang::{self, Applicant, Role};
use crate::translate::objects::Kind;

#[derive(Default)]
pub struct Gatherings {
    by_group: FxHashMap<Key, Gathering>,
    groups: FxHashMap<PodId, Key>,
}

/// The pods that ask for one group.
#[derive(Default)]
struct Gathering {
    waiting: BTreeMap<PodId, Applicant>,
    /// Each with its controller.
    succeeded: BTreeMap<PodId, Text>,
    /// Since its group was last compared with the pods.
    is_changed: bool,
    /// Why the group has not been made.
    obstacle: Option<Reason>,
}

/// The group that a gathering's pods make, or why they make none.
type Proposal = Result<PlacementGroup, Box<Reason>>;

impl Gathering {
    /// The largest size that any of the pods names. A controller does not replace the pods that have
    /// succeeded, so those of an unfinished round are not waited for.
    fn annotated_size(&self) -> Option<usize> {
        let pod = self.waiting.values().max_by_key(|pod| pod.group_size)?;
        let owners = self.succeeded.values();
        let done = owners.filter(|&owner| Some(owner) == pod.controller.as_ref()).count();
        pod.group_size.map(|size| size - done % size)
    }

    /// None if no pod waits.
    fn proposal(&self, key: &Key, pod_groups: &PodGroups) -> Option<Proposal> {
        let (present, waiting) = (self.waiting.len(), self.waiting.values());
        let (size, group) = match self.annotated_size() {
            _ if present == 0 => return None,
            Some(size) => (
                size,
                (size <= present).then(|| gang::group(key, &waiting.take(size).collect_vec())),
            ),
            None => match pod_groups.order(key) {
                Ok(order) => (order.members, order.group(key, waiting)),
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

impl Gatherings {
    pub fn is_asked_for(&self, key: &Key) -> bool {
        self.by_group.get(key).is_some_and(|gathering| !gathering.waiting.is_empty())
    }

    /// Returns the group that it was counted for.
    fn remove(&mut self, pod: PodId) -> Option<Key> {
        let key = self.groups.remove(&pod)?;
        let gathering = self.by_group.get_mut(&key)?;
        gathering.is_changed |= gathering.waiting.remove(&pod).is_some();
        gathering.is_changed |= gathering.succeeded.remove(&pod).is_some();
        if gathering.waiting.is_empty() && gathering.succeeded.is_empty() {
            self.by_group.remove(&key);
        }
        Some(key)
    }

    fn has(&self, key: &Key, pod: PodId, applicant: &Applicant) -> bool {
        self.by_group.get(key).and_then(|gathering| gathering.waiting.get(&pod)) == Some(applicant)
    }
}

impl Control {
    pub(super) fn set_role(&mut self, pod: PodId, role: Option<(Key, Role)>) {
        if let Some((key, Role::Waiting(applicant))) = &role
            && self.gatherings.has(key, pod, applicant)
        {
            return;
        }
        if let Some(key) = self.gatherings.remove(pod) {
            self.outbox.push(Errand::Gather(key));
        }
        let Some((key, role)) = role else { return };
        let gathering = self.gatherings.by_group.entry(key.clone()).or_default();
        match role {
            Role::Waiting(applicant) => _ = gathering.waiting.insert(pod, applicant),
            Role::Succeeded { controller } => _ = gathering.succeeded.insert(pod, controller),
        }
        gathering.is_changed = true;
        self.gatherings.groups.insert(pod, key.clone());
        self.outbox.push(Errand::Gather(key));
    }

    /// For when what the pods are measured against has changed.
    pub(super) fn regather(&mut self, key: &Key) {
        self.gatherings.by_group.entry(key.clone()).and_modify(|own| own.is_changed = true);
        self.outbox.push(Errand::Gather(key.clone()));
    }

    /// Why the group does not exist, if pods ask for it.
    pub(super) fn why_ungathered(&self, key: &Key) -> Option<Reason> {
        self.gatherings.by_group.get(key)?.obstacle.clone()
    }

    pub(super) fn gather(&mut self, key: &Key, now: Time) -> Option<Write> {
        let Some(known) = self.known.get(&(Kind::PlacementGroup, key.clone())) else {
            return self.make_group(key, now);
        };
        let id = GroupId(known.id);
        if holds_spare_bundles(self.engine.cluster(), key) {
            self.engine
                .keep_spare_bundles_for(id, &self.pod_groups.unclaimed(key).unwrap_or_default());
        }
        self.end_if_outlived(key, id)
    }

    fn make_group(&mut self, key: &Key, now: Time) -> Option<Write> {
        let gathering = self.gatherings.by_group.get_mut(key)?;
        gathering.is_changed = false;
        match gathering.proposal(key, &self.pod_groups)? {
            Ok(group) => {
                gathering.obstacle.take_if(|reason| {
                    !matches!(reason, Reason::Invalid(_) | Reason::GroupRefused(..))
                });
                Some(Write::create(Kind::PlacementGroup, key.namespace.clone(), json!(group)))
            }
            Err(reason) => {
                gathering.obstacle = Some(*reason);
                self.notices.note_change(now);
                None
            }
        }
    }

    /// A group ends with its pods. One that has not started also ends when they no longer suit it.
    fn end_if_outlived(&mut self, key: &Key, id: GroupId) -> Option<Write> {
        let entry = self.groups.get_mut(&id)?;
        let spec = entry.made_from_pods.as_deref()?;
        let is_unstarted = self.engine.cluster().phase(id) == Some(GroupPhase::Pending)
            && !self.engine.cluster().has_member_on_a_node(key);
        let gathering = self.gatherings.by_group.get_mut(key).filter(|_| is_unstarted);
        let is_outdated = gathering.is_some_and(|gathering| {
            let differs = |new: Proposal| !new.is_ok_and(|new| new.spec == *spec);
            take(&mut gathering.is_changed)
                && gathering.proposal(key, &self.pod_groups).is_some_and(differs)
        });
        if !entry.is_ending && !is_outdated && self.engine.cluster().pod_index().has_members(key) {
            return None;
        }
        entry.is_ending = true;
        let target = entry.status.target.clone();
        self.end_group(id);
        Some(Write::Delete(target))
    }

    /// It is tried again until the watch shows that there is nothing left to do.
    pub(super) fn conclude_gathering(&mut self, key: &Key, outcome: Outcome, now: Time) -> Next {
        if let Some(gathering) = self.gatherings.by_group.get_mut(key) {
            gathering.obstacle = match outcome {
                Outcome::Invalid(message) => Some(invalid(key, &message)),
                Outcome::Refused(message) => Some(Reason::GroupRefused(key.name.clone(), message)),
                _ => None,
            };
            self.notices.note_change(now);
        }
        Next::Retry
    }
}
