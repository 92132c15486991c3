//! Indexes of Berth's own pods.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::pods::Pod;
use crate::engine::model::{JobId, Key, Name, PodFacts, PodId, Text, remove_from};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodIndex {
    unrecorded: BTreeSet<PodId>,
    unbound_tasks: FxHashMap<JobId, BTreeSet<PodId>>,
    /// By the Job or DagJob that owns them.
    by_job: FxHashMap<JobId, BTreeSet<PodId>>,
    /// The unrecorded pods, by the UID of each pod that owns them.
    by_parent: FxHashMap<Text, BTreeSet<PodId>>,
    by_group: FxHashMap<Key, BTreeSet<PodId>>,
    members_by_uid: FxHashMap<Text, PodId>,
    siblings: FxHashMap<Text, FxHashMap<Name, u32>>,
}

impl PodIndex {
    /// The pods without a stored binding record, whose queue depends on their namespace.
    pub fn unrecorded(&self) -> impl Iterator<Item = PodId> {
        self.unrecorded.iter().copied()
    }

    pub fn unbound_tasks(&self, job: JobId) -> impl Iterator<Item = PodId> {
        self.unbound_tasks.get(&job).into_iter().flatten().copied()
    }

    pub(super) fn of_job(&self, job: JobId) -> impl Iterator<Item = PodId> {
        self.by_job.get(&job).into_iter().flatten().copied()
    }

    pub fn children_of(&self, uid: &Text) -> impl Iterator<Item = PodId> {
        self.by_parent.get(uid).into_iter().flatten().copied()
    }

    /// The pods that are in a group or wait for it. The group need not exist.
    pub fn members_of<'a>(&'a self, group: &Key) -> impl Iterator<Item = PodId> + use<'a> {
        self.by_group.get(group).into_iter().flatten().copied()
    }

    pub fn has_members(&self, group: &Key) -> bool {
        self.by_group.contains_key(group)
    }

    pub fn member_with_uid(&self, uid: &Text) -> Option<PodId> {
        self.members_by_uid.get(uid).copied()
    }

    /// How many pods of an owner are on each node, if that owner's pods keep apart.
    pub fn siblings(&self, owner: &Text) -> Option<&FxHashMap<Name, u32>> {
        self.siblings.get(owner)
    }

    pub(super) fn add_facts(&mut self, id: PodId, pod: &PodFacts) {
        let Some(work) = &pod.work else { return };
        if let Some(stage) = work.stage.as_ref().filter(|_| pod.node.is_none()) {
            self.unbound_tasks.entry(stage.job).or_default().insert(id);
        }
        if let Some(job) = work.job {
            self.by_job.entry(job).or_default().insert(id);
        }
        if pod.node.is_none() || work.record.is_none() {
            self.unrecorded.insert(id);
            for parent in &work.parents {
                self.by_parent.entry(parent.clone()).or_default().insert(id);
            }
        }
    }

    pub(super) fn remove_facts(&mut self, id: PodId, pod: &PodFacts) {
        self.unrecorded.remove(&id);
        if let Some(stage) = pod.stage() {
            remove_from(&mut self.unbound_tasks, &stage.job, &id);
        }
        if let Some(job) = pod.work.as_ref().and_then(|work| work.job) {
            remove_from(&mut self.by_job, &job, &id);
        }
        for parent in pod.work.iter().flat_map(|work| &work.parents) {
            remove_from(&mut self.by_parent, parent, &id);
        }
    }

    pub(super) fn add_state(&mut self, id: PodId, pod: &Pod) {
        if let Some(group) = &pod.state().group {
            self.by_group.entry(group.clone()).or_default().insert(id);
            self.members_by_uid.insert(pod.facts().uid.clone(), id);
        }
        if let Some((owner, node)) = pod.owner().zip(pod.state().node()) {
            *self.siblings.entry(owner.clone()).or_default().entry(node.clone()).or_default() += 1;
        }
    }

    pub(super) fn remove_state(&mut self, id: PodId, pod: &Pod) {
        if let Some(group) = &pod.state().group {
            remove_from(&mut self.by_group, group, &id);
            self.members_by_uid.remove(&pod.facts().uid);
        }
        if let Some((owner, node)) = pod.owner().zip(pod.state().node())
            && let Some(on_nodes) = self.siblings.get_mut(owner)
        {
            match on_nodes.get_mut(node) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = on_nodes.remove(node),
            }
            if on_nodes.is_empty() {
                self.siblings.remove(owner);
            }
        }
    }
}
