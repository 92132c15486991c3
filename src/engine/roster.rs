//! Indexes of Berth's own pods.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::pods::Pod;
use super::{JobId, Key, Name, PodId, Text, remove_from};

#[derive(Clone, Default)]
pub struct Roster {
    /// Those without a recorded binding, whose standing depends on their namespace.
    pub unrecorded: BTreeSet<PodId>,
    pub by_group: FxHashMap<Key, BTreeSet<PodId>>,
    /// How many pods of each owner are on each node.
    pub siblings: FxHashMap<Text, FxHashMap<Name, u32>>,
    pub unbound_tasks: FxHashMap<JobId, BTreeSet<PodId>>,
    pub members_by_uid: FxHashMap<Text, PodId>,
    pub by_parent: FxHashMap<Text, BTreeSet<PodId>>,
}

impl Roster {
    pub fn insert(&mut self, id: PodId, pod: &Pod) {
        let Some(work) = &pod.facts.work else { return };
        if let Some((stage, _)) = work.task.filter(|_| pod.facts.node.is_none()) {
            self.unbound_tasks.entry(stage.job).or_default().insert(id);
        }
        if pod.facts.node.is_none() || work.record.is_none() {
            self.unrecorded.insert(id);
            for parent in &work.parents {
                self.by_parent.entry(parent.clone()).or_default().insert(id);
            }
        }
    }

    pub fn remove(&mut self, id: PodId, pod: &Pod) {
        self.unrecorded.remove(&id);
        if let Some((stage, _)) = pod.facts.task() {
            remove_from(&mut self.unbound_tasks, &stage.job, &id);
        }
        for parent in pod.facts.work.iter().flat_map(|work| &work.parents) {
            remove_from(&mut self.by_parent, parent, &id);
        }
    }

    pub fn remove_sibling(&mut self, owner: &Text, node: Name) {
        let Some(on_nodes) = self.siblings.get_mut(owner) else { return };
        match on_nodes.get_mut(&node) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(on_nodes.remove(&node)),
        }
        if on_nodes.is_empty() {
            self.siblings.remove(owner);
        }
    }
}
