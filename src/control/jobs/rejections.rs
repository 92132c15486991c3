//! Nodes whose kubelet has rejected a stage's pod. Such a node looks empty, and so would get the next
//! pod too. The stage leaves it out for a while, and then tries again, since it may be the only one.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::{Name, Time, doubled};

const FIRST_PAUSE: Duration = Duration::from_secs(10);
/// The longest pause. A rejection within this time after a pause doubles the next one.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// The pauses, by stage and node.
#[derive(Default)]
pub struct Rejections(BTreeMap<usize, BTreeMap<Name, Pause>>);

#[derive(Clone, Copy)]
struct Pause {
    earlier: u32,
    until: Time,
    is_over: bool,
}

impl Rejections {
    pub fn note(&mut self, stage: usize, node: &Name, now: Time) {
        let pauses = self.0.entry(stage).or_default();
        let before = pauses.get(node).filter(|pause| now < pause.until + LONGEST_PAUSE);
        // The pods that were on their way there already are no new evidence.
        if before.is_none_or(|pause| pause.is_over) {
            let earlier = before.map_or(0, |pause| pause.earlier.saturating_add(1));
            let until = now + doubled(FIRST_PAUSE, earlier, LONGEST_PAUSE);
            pauses.insert(node.clone(), Pause { earlier, until, is_over: false });
        }
    }

    pub fn end_due_pauses(&mut self, now: Time) {
        let pauses = self.0.values_mut().flat_map(BTreeMap::values_mut);
        pauses.for_each(|pause| pause.is_over |= pause.until <= now);
    }

    /// The nodes that a stage leaves out now, each with until when.
    pub fn of(&self, stage: usize) -> impl Iterator<Item = (&Name, Time)> {
        let pauses = self.0.get(&stage).into_iter().flatten();
        pauses.filter(|(_, pause)| !pause.is_over).map(|(node, pause)| (node, pause.until))
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.0.keys().flat_map(|&stage| self.of(stage)).map(|(_, until)| until).min()
    }
}
