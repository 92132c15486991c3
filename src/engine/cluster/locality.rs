//! Delay scheduling: a pod with inputs waits for the node that has most of them, then for that node's
//! rack, and then takes any node.

use std::collections::BTreeSet;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Cluster;
use crate::engine::model::{
    Amount, Locality, LocalityScope, MOST_INPUT_NODES, Name, NodeFacts, PodFacts, PodId, Risk,
    Time, set_entry,
};

#[derive(Clone, Default)]
pub struct LocalityWaits {
    rack_label: Name,
    /// When each unbound pod with inputs began to wait. None until the next pass, which knows the time.
    started: FxHashMap<PodId, Option<Time>>,
    /// The pods that have begun or ceased to wait since the last pass.
    changed: BTreeSet<PodId>,
    /// Nodes or queues have changed, so any pod's scope may have.
    is_stale: bool,
}

impl LocalityWaits {
    pub fn new(rack_label: Name) -> Self {
        Self { rack_label, ..Self::default() }
    }

    pub fn rack_label(&self) -> &Name {
        &self.rack_label
    }

    pub fn track(&mut self, id: PodId, pod: Option<&PodFacts>) {
        let waits = pod.and_then(PodFacts::locality).is_some();
        if waits != self.started.contains_key(&id) {
            set_entry(&mut self.started, id, waits.then_some(None));
            self.changed.insert(id);
        }
    }

    pub fn mark_all_stale(&mut self) {
        self.is_stale = true;
    }

    pub fn has_changed_pods(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The pods whose scope may have changed, together with those in `due`.
    pub fn take_changed(&mut self, due: Vec<PodId>) -> BTreeSet<PodId> {
        let mut changed = take(&mut self.changed);
        changed.extend(due);
        if take(&mut self.is_stale) {
            changed.extend(self.started.keys());
        }
        changed
    }

    /// Starts a pod's wait unless it has begun. Returns when the pod's scope next widens.
    pub fn start(&mut self, id: PodId, wait: Option<Duration>, now: Time) -> Option<Time> {
        let since = *self.started.get_mut(&id)?.get_or_insert(now);
        [since + wait?, since + wait? + wait?].into_iter().find(|&time| time > now)
    }

    /// The nodes that a pod accepts for now, or None for all. It does not wait for a node that is lost,
    /// that could not take it even if it were empty or, unless it waits for ever, that is risky.
    pub fn scope_of(&self, id: PodId, pod: &PodFacts, cluster: &Cluster) -> Option<LocalityScope> {
        let (Locality { inputs, wait }, nodes) = (pod.locality()?, cluster.nodes());
        let (most, total) = (inputs.first()?.1, inputs.iter().map(|input| input.1).sum::<Amount>());
        let best = inputs
            .iter()
            .take_while(|input| input.1 == most && most * MOST_INPUT_NODES as Amount >= total)
            .filter(|(name, _)| {
                wait.is_none() || cluster.risk(name, pod.history().map(Rc::as_ref)) == Risk::NONE
            })
            .filter_map(|(name, _)| Some((name, nodes.facts_of(name)?)));
        let queue =
            cluster.queues().resolve(pod.work.as_ref()?.queue.as_ref(), &pod.key.namespace)?;
        let partitions = cluster.queues().partitions(&queue, nodes).names;
        let could_take = |(name, node): &(&Name, &NodeFacts)| {
            partitions.contains(&node.partition)
                && pod.shape.size().fits_in(&node.allocatable)
                && pod.shape.rules().mismatch(name, node).is_none()
        };
        let since = self.started.get(&id).copied().flatten();
        let waited = since.map_or(Duration::ZERO, |since| cluster.now().since(since));
        let names = best.clone().filter(could_take).map(|(name, _)| name.clone()).collect_vec();
        if !names.is_empty() && wait.is_none_or(|wait| waited < wait) {
            return Some(LocalityScope { rack_label: None, names, will_widen: wait.is_some() });
        }
        let waits_so_far = if names.is_empty() { 1 } else { 2 };
        if wait.is_none_or(|wait| waited >= wait.saturating_mul(waits_so_far)) {
            return None;
        }
        let names = best
            .filter_map(|(_, node)| node.label(&self.rack_label))
            .unique()
            .cloned()
            .collect_vec();
        let rack_label = Some(self.rack_label.clone());
        (!names.is_empty()).then_some(LocalityScope { rack_label, names, will_widen: true })
    }
}
