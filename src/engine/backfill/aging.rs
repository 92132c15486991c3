//! Earmarks go to the queue with the lowest share, so a queue whose running workloads last might never get
//! one. A workload that stays among the oldest for a whole round of earmarks therefore gets the next.

use std::mem::replace;

use rustc_hash::FxHashMap;

use crate::engine::model::{Fingerprint, Name, Workload};

const EARMARKS_IN_A_ROUND: u32 = 8;
/// Beyond so many node sets, all rounds begin afresh.
const MOST_NODE_SETS: usize = 4096;

/// A workload, with the id of its group or of its first pod.
pub type Waiter = (Workload, u64);

/// The round of each partition and node set.
#[derive(Clone, Default)]
pub struct Aging(FxHashMap<(Name, Fingerprint), Round>);

#[derive(Clone, Default)]
struct Round {
    granted: u32,
    /// The oldest that were passed over when the round began.
    oldest: Vec<Waiter>,
}

impl Aging {
    /// Counts a new earmark, and returns whether it ends a round.
    pub fn count(&mut self, nodes: &(Name, Fingerprint)) -> bool {
        if self.0.len() > MOST_NODE_SETS {
            self.0.clear();
        }
        let round = self.0.entry(nodes.clone()).or_default();
        round.granted = (round.granted + 1) % EARMARKS_IN_A_ROUND;
        round.granted == 0
    }

    /// Begins the next round. Returns those of the oldest that have waited through the last.
    pub fn begin_round(&mut self, nodes: &(Name, Fingerprint), oldest: &[Waiter]) -> Vec<Workload> {
        let before = replace(&mut self.0.entry(nodes.clone()).or_default().oldest, oldest.to_vec());
        oldest.iter().filter(|own| before.contains(own)).map(|&(workload, _)| workload).collect()
    }
}
