//! A pod with inputs waits for the node that has most of them, then for that node's rack, and then
//! takes any node.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::fmt;
use std::mem::take;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::resources::Amount;
use super::{Engine, Name, NodeFacts, PodFacts, PodId, Time};

/// No node is worth a wait if the input is scattered more widely than this.
pub const MOST_INPUT_NODES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Locality {
    /// The bytes on each node, the most first.
    pub inputs: Vec<(Name, Amount)>,
    /// For each step. None for ever.
    pub wait: Option<Duration>,
}

/// The only nodes that a pod takes for now.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Vicinity {
    /// The label whose values `names` are. None if they are those of nodes.
    rack_label: Option<Name>,
    names: Vec<Name>,
    pub will_widen: bool,
}

/// Of the unbound pods that have inputs.
#[derive(Clone, Default)]
pub struct LocalityClocks {
    pub rack_label: Name,
    /// None until the next pass, which knows the time.
    started: FxHashMap<PodId, Option<Time>>,
    alarms: BTreeSet<(Time, PodId)>,
    /// Nodes or queues have changed.
    pub is_stale: bool,
}

impl Vicinity {
    pub fn includes(&self, name: Name, node: &NodeFacts) -> bool {
        self.rack_label
            .map_or(Some(name), |key| node.label(key))
            .is_some_and(|own| self.names.contains(&own))
    }
}

impl fmt::Display for Vicinity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.rack_label.is_some() { "rack" } else { "node" };
        write!(f, "{noun} {}", self.names.iter().format(" or "))
    }
}

impl LocalityClocks {
    pub fn track(&mut self, id: PodId, pod: Option<&PodFacts>) {
        if pod.and_then(PodFacts::locality).is_none() {
            self.started.remove(&id);
        } else if let Entry::Vacant(clock) = self.started.entry(id) {
            clock.insert(None);
            self.alarms.insert((Time::default(), id));
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.alarms.first().map(|alarm| alarm.0)
    }
}

impl Engine {
    pub(super) fn review_vicinities(&mut self) {
        let (clocks, now) = (&mut self.locality, self.now);
        let mut due = clocks
            .alarms
            .extract_if(..=(now, PodId(u64::MAX)), |_| true)
            .map(|alarm| alarm.1)
            .collect_vec();
        if take(&mut clocks.is_stale) {
            due = clocks.started.keys().copied().sorted_unstable().collect();
        }
        for id in due {
            let wait = self.pods.get(&id).and_then(|pod| pod.facts.locality()?.wait);
            if let Some(started @ None) = self.locality.started.get_mut(&id) {
                *started = Some(now);
                let steps = wait.into_iter().flat_map(|wait| [now + wait, now + wait + wait]);
                self.locality
                    .alarms
                    .extend(steps.filter(|&time| time > now).map(|time| (time, id)));
            }
            self.reprofile(id);
        }
    }

    /// It does not wait for a node that is lost, or that could not take it even if it were empty.
    pub(super) fn vicinity_of(&self, id: PodId, pod: &PodFacts) -> Option<Vicinity> {
        let (Locality { inputs, wait }, nodes) = (pod.locality()?, self.ledger.nodes());
        let (most, total) = (inputs.first()?.1, inputs.iter().map(|input| input.1).sum::<Amount>());
        let best = inputs
            .iter()
            .take_while(|input| input.1 == most && most * MOST_INPUT_NODES as Amount >= total);
        let best =
            best.filter_map(|&(name, _)| Some((name, nodes[nodes.find(&name)?].facts.as_ref()?)));
        let queue = self.queues.resolve(pod.work.as_ref()?.queue, pod.key.namespace)?;
        let (partitions, _) = self.queues.partitions(queue, nodes);
        let could_take = |(name, node): &(Name, &NodeFacts)| {
            partitions.contains(&node.partition)
                && pod.shape.size().fits_in(&node.allocatable)
                && pod.shape.rules().mismatch(*name, node).is_none()
        };
        let waited = self
            .locality
            .started
            .get(&id)
            .copied()
            .flatten()
            .map_or(Duration::ZERO, |since| self.now.since(since));
        let own = best.clone().filter(could_take).map(|(name, _)| name).collect_vec();
        if !own.is_empty() && wait.is_none_or(|wait| waited < wait) {
            return Some(Vicinity { rack_label: None, names: own, will_widen: wait.is_some() });
        }
        let steps = if own.is_empty() { 1 } else { 2 };
        let key = Some(self.locality.rack_label)
            .filter(|_| wait.is_some_and(|wait| waited < wait.saturating_mul(steps)))?;
        let names = best.filter_map(|(_, node)| node.label(key)).unique().collect_vec();
        (!names.is_empty()).then_some(Vicinity { rack_label: Some(key), names, will_widen: true })
    }
}
