//! Earmarks go to the queue and the user that hold least, so one whose running workloads last might never get
//! one. Nor might a group that needs those of several partitions at once. The oldest workloads are noted after
//! each round of earmarks. One that is still waiting after a later round takes the earmark, if that has gone to
//! a workload which came after it was noted.

use rustc_hash::FxHashMap;

use crate::engine::model::{Fingerprint, Name, Time, Workload};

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
    /// The oldest that have been passed over, each with when it was first noted.
    oldest: Vec<(Waiter, Time)>,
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

    /// Begins the next round. Returns those of the oldest that were noted before the holder was created.
    pub fn begin_round(
        &mut self,
        nodes: &(Name, Fingerprint),
        oldest: &[Waiter],
        holder_created: Time,
        now: Time,
    ) -> Vec<Workload> {
        let round = self.0.entry(nodes.clone()).or_default();
        let noted_at = |own: &Waiter| {
            round.oldest.iter().find(|(other, _)| other == own).map_or(now, |&(_, time)| time)
        };
        round.oldest = oldest.iter().map(|own| (*own, noted_at(own))).collect();
        let overdue = round.oldest.iter().filter(|&&(_, time)| time < holder_created.min(now));
        overdue.map(|&((workload, _), _)| workload).collect()
    }
}
