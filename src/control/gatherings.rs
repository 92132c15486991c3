//! Groups made from annotated pods: made once enough pods exist, and deleted when they have ended.

use std::collections::BTreeMap;
use std::mem::take;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::outbox::Next;
use super::{Control, Errand, Outcome, Write};
use crate::api::{GroupPhase, PlacementGroup};
use crate::engine::{GroupId, Key, PodId, Reason, Text, Time};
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
    /// Why the group cannot be made.
    refusal: Option<String>,
}

impl Gathering {
    /// The largest size that any of the pods names. A controller does not replace the pods that have
    /// succeeded, so those of an unfinished round are not waited for.
    fn size(&self) -> usize {
        let Some(pod) = self.waiting.values().max_by_key(|pod| pod.group_size) else { return 0 };
        let owners = self.succeeded.values();
        let done = owners.filter(|&owner| Some(owner) == pod.controller.as_ref()).count();
        pod.group_size - done % pod.group_size
    }

    /// None until all of its pods exist.
    fn group(&self, key: &Key) -> Option<Result<PlacementGroup, String>> {
        let size = self.size();
        (1..=self.waiting.len())
            .contains(&size)
            .then(|| gang::group(key, &self.waiting.values().take(size).collect_vec()))
    }

    fn is_short(&self) -> bool {
        self.waiting.len() < self.size()
    }
}

impl Gatherings {
    /// Why the group does not exist, if pods ask for it.
    pub fn reason(&self, key: &Key) -> Option<Reason> {
        let (gathering, group) = (self.by_group.get(key)?, key.name.clone());
        if gathering.is_short() {
            let (present, size) = (gathering.waiting.len(), gathering.size());
            return Some(Reason::Gathering { group, present, size });
        }
        let refusal = gathering.refusal.as_ref()?;
        Some(Reason::Invalid(format!("group {group}, made from its pods: {refusal}")))
    }

    pub fn is_asked_for(&self, key: &Key) -> bool {
        self.by_group.get(key).is_some_and(|gathering| !gathering.waiting.is_empty())
    }

    /// Returns the group that it was counted for.
    fn remove(&mut self, pod: PodId) -> Option<Key> {
        let key = self.groups.remove(&pod)?;
        let gathering = self.by_group.get_mut(&key)?;
        gathering.is_changed |= gathering.waiting.remove(&pod).is_some();
        gathering.succeeded.remove(&pod);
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

    pub(super) fn gather(&mut self, key: &Key, now: Time) -> Option<Write> {
        match self.known.get(&(Kind::PlacementGroup, key.clone())) {
            Some(known) => self.end_if_outlived(key, GroupId(known.id)),
            None => self.make_group(key, now),
        }
    }

    fn make_group(&mut self, key: &Key, now: Time) -> Option<Write> {
        let gathering = self.gatherings.by_group.get_mut(key)?;
        gathering.is_changed = false;
        match gathering.group(key)? {
            Ok(group) => Some(Write::create(Kind::PlacementGroup, key.namespace, json!(group))),
            Err(problem) => {
                gathering.refusal = Some(problem);
                self.notices.note_change(now);
                None
            }
        }
    }

    /// A group ends with its pods. One that has not started also ends when they no longer suit it.
    fn end_if_outlived(&mut self, key: &Key, id: GroupId) -> Option<Write> {
        let entry = self.groups.get_mut(&id)?;
        let spec = entry.made_from_pods.as_deref()?;
        let is_unstarted = self.engine.phase(id) == Some(GroupPhase::Pending)
            && !self.engine.has_running_members(key);
        let gathering = self.gatherings.by_group.get_mut(key).filter(|_| is_unstarted);
        let is_outdated = gathering.is_some_and(|gathering| {
            let differs = |new: Result<PlacementGroup, _>| !new.is_ok_and(|new| new.spec == *spec);
            gathering.is_short()
                || (take(&mut gathering.is_changed) && gathering.group(key).is_some_and(differs))
        });
        if !entry.is_ending && !is_outdated && self.engine.has_members(key) {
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
            gathering.refusal = match outcome {
                Outcome::Invalid(message) | Outcome::Refused(message) => Some(message),
                _ => None,
            };
            self.notices.note_change(now);
        }
        Next::Retry
    }
}
