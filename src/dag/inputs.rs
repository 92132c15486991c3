//! Which of a stage's tasks have what they need of its parents.

use fixedbitset::FixedBitSet;

use super::{Gate, Need, Progress, StageProgress};
use crate::api::After;

/// The state of the inputs of a stage's tasks, as sets of indexes.
pub(super) struct Inputs {
    pub ready: FixedBitSet,
    pub complete: FixedBitSet,
    /// The tasks whose inputs will never be complete.
    pub unreachable: FixedBitSet,
    /// Those among them that the stage may succeed without, since their parent's task ended as it was allowed to.
    pub excused: FixedBitSet,
}

/// How far a need is met, from the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Readiness {
    Never,
    Waits,
    /// Enough to start on.
    Early,
    Complete,
}

impl Progress {
    /// With `counts_finishing`, a task whose result is yet to be stored counts as having succeeded.
    pub(super) fn inputs_of(&self, position: usize, counts_finishing: bool) -> Inputs {
        let stage = &self.stages[position];
        let mut unreachable = FixedBitSet::with_capacity(stage.tasks());
        let (mut ready, mut excused) = (unreachable.clone(), unreachable.clone());
        ready.set_range(.., stage.gate != Gate::Closed);
        let mut complete = ready.clone();
        let mut worst = Readiness::Complete;
        for need in self.graph.stages[position].needs.iter().filter(|_| stage.gate != Gate::Closed)
        {
            let parent = &self.stages[need.parent];
            if !need.is_one_to_one() || parent.size().is_none() {
                let finishing = if counts_finishing { parent.finishing.count_ones(..) } else { 0 };
                worst = worst.min(parent.readiness_for(need, finishing));
                continue;
            }
            let succeeded = if counts_finishing {
                &parent.succeeded | &parent.finishing
            } else {
                parent.succeeded.clone()
            };
            let (met, never) = match need.after {
                After::Success => (succeeded, &parent.failed | &parent.skipped),
                After::Failure => (parent.failed.clone(), &succeeded | &parent.skipped),
                After::End => (&succeeded | &parent.ended(), FixedBitSet::new()),
            };
            ready.intersect_with(&met);
            complete.intersect_with(&met);
            unreachable.extend(never.ones().filter(|&index| index < stage.tasks()));
            if need.after == After::Failure || parent.may_succeed() {
                excused.union_with(&never);
            }
        }
        if worst < Readiness::Complete {
            complete.clear();
        }
        if worst < Readiness::Early {
            ready.clear();
        }
        if worst == Readiness::Never {
            unreachable.insert_range(..);
        }
        [&mut ready, &mut complete].into_iter().for_each(|set| stage.keep_whole_gangs(set));
        [&mut unreachable, &mut excused].into_iter().for_each(|set| stage.fill_gangs(set));
        Inputs { ready, complete, unreachable, excused }
    }
}

impl StageProgress {
    /// How far this stage as a whole meets a consumer's need, if `finishing` more of its tasks had succeeded.
    /// A OneToOne need counts as met while any task could meet it.
    pub(super) fn readiness_for(&self, need: &Need, finishing: usize) -> Readiness {
        let is_over = self.is_over_but_for(finishing);
        if need.is_one_to_one() {
            let is_in_vain = match need.after {
                After::Success => {
                    self.succeeded.is_clear() && (self.tasks() > 0 || !self.may_succeed())
                }
                After::Failure => self.failed.is_clear(),
                After::End => false,
            };
            return match self.size() {
                _ if self.gate == Gate::Closed => Readiness::Waits,
                _ if need.after == After::End => Readiness::Complete,
                Some(_) if !(is_over && is_in_vain) => Readiness::Complete,
                _ => Readiness::Never,
            };
        }
        let has_enough = || {
            self.gate != Gate::Closed
                && 100 * (self.succeeded.count_ones(..) + finishing) >= need.percent * self.tasks()
        };
        match need.after {
            After::Success if !self.may_succeed() => Readiness::Never,
            After::Success if !is_over && has_enough() => Readiness::Early,
            _ if !is_over => Readiness::Waits,
            After::Failure if !self.has_failed() => Readiness::Never,
            _ => Readiness::Complete,
        }
    }
}
