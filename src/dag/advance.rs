//! Works out what follows from the tasks' states: who is skipped, runs again, stops or gets a pod.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{Need, Progress, StageProgress, TaskId};
use crate::engine::Time;

/// How many of a job's pods may wait for a node at once. A stage with ready tasks always gets one
/// pod, and a gang gets all of its pods.
pub const MOST_UNBOUND_PODS: usize = 500;

#[derive(Clone, Copy, Debug, Default)]
pub struct Controls {
    pub is_suspended: bool,
    pub max_parallelism: Option<usize>,
    pub fails_fast: bool,
}

/// The state of the inputs of a stage's tasks, as sets of indexes.
pub(super) struct Inputs {
    pub ready: FixedBitSet,
    complete: FixedBitSet,
    /// The tasks whose inputs will never be complete.
    unreachable: FixedBitSet,
}

impl Progress {
    /// Returns the tasks that need a pod now.
    pub fn advance(&mut self, controls: Controls, now: Time) -> Vec<TaskId> {
        for (stage, node) in self.stages.iter_mut().zip(&self.graph.stages) {
            stage.settle_gang(node.retries, now);
            stage.backing_off.retain(|_, until| *until > now);
        }
        if controls.fails_fast && self.stages.iter().any(|stage| !stage.failed.is_clear()) {
            self.cut_short();
        }
        self.review_inputs(controls);
        if self.remake_lost_outputs() {
            self.review_inputs(controls);
        }
        let launches = self.launch_by_path(controls);
        for (stage, node) in self.stages.iter_mut().zip(&self.graph.stages) {
            stage.settle_gang(node.retries, now);
            stage.keep_gang_time(now);
        }
        launches
    }

    /// When the first back-off ends.
    pub fn next_wake(&self) -> Option<Time> {
        self.stages.iter().flat_map(|stage| stage.backing_off.values()).min().copied()
    }

    fn review_inputs(&mut self, controls: Controls) {
        let mut waiting = FixedBitSet::with_capacity(self.stages.len());
        for position in self.graph.order.clone() {
            let Inputs { ready, complete, unreachable } =
                self.inputs_of(position, |parent| parent.succeeded.clone());
            let stage = &mut self.stages[position];
            stage.skip(&if stage.gang.is_some() {
                unreachable
            } else {
                &unreachable & &stage.unfinished()
            });
            (stage.ready, stage.lacking) = (ready, complete);
            stage.lacking.toggle_range(..);
            stage.lacking.difference_with(&stage.running.difference(&stage.early).collect());
            if controls.is_suspended {
                stage.ready.clear();
                stage.stop(&stage.running.clone());
            }
            let without_node = &stage.launching | &stage.unbound;
            stage.stop(&without_node.difference(&stage.ready).collect());
            stage.held_by = self.graph.stages[position].ancestors.intersection(&waiting).next();
            waiting.set(
                position,
                !(without_node.is_subset(&stage.stopping) && stage.startable().is_clear()),
            );
        }
    }

    /// `done` gives the tasks of a parent that count as having succeeded.
    pub(super) fn inputs_of(
        &self,
        stage: usize,
        done: impl Fn(&StageProgress) -> FixedBitSet,
    ) -> Inputs {
        let node = &self.graph.stages[stage];
        let mut unreachable = FixedBitSet::with_capacity(node.tasks);
        let mut ready = unreachable.clone();
        ready.insert_range(..);
        let mut complete = ready.clone();
        for &(parent, need) in &node.needs {
            let parent = &self.stages[parent];
            let (done, never) = (done(parent), &parent.failed | &parent.skipped);
            match need {
                Need::OwnIndex if !node.is_gang => {
                    ready.intersect_with(&done);
                    complete.intersect_with(&done);
                    unreachable.union_with(&never);
                }
                _ if done.is_full() => {}
                need => {
                    complete.clear();
                    if !matches!(need, Need::AtLeast(least) if least <= done.count_ones(..)) {
                        ready.clear();
                    }
                    if !never.is_clear() {
                        unreachable.insert_range(..);
                    }
                }
            }
        }
        Inputs { ready, complete, unreachable }
    }

    /// Tasks whose inputs are complete come before those that would start early.
    fn launch_by_path(&mut self, controls: Controls) -> Vec<TaskId> {
        let sum = |count: fn(&StageProgress) -> usize| self.stages.iter().map(count).sum();
        let (mut waiting, mut active): (usize, usize) =
            (sum(awaiting_nodes), sum(StageProgress::active));
        let (paths, most) = (self.paths(), controls.max_parallelism.unwrap_or(usize::MAX));
        let open = (0..self.stages.len()).filter(|&stage| self.stages[stage].held_by.is_none());
        let open = open.sorted_by_key(|&stage| Reverse(paths[stage])).collect_vec();
        let (mut launches, mut is_blocked) = (Vec::new(), false);
        for (is_early, position) in [false, true].into_iter().cartesian_product(open) {
            // Nothing passes a stage that is blocked, except a gang that has its share already.
            if is_blocked
                && (self.stages[position].gang.is_none() || self.stages[position].active() == 0)
            {
                continue;
            }
            let stage = &mut self.stages[position];
            let mut tasks = stage.startable();
            match is_early {
                true => tasks.intersect_with(&stage.lacking),
                false => tasks.difference_with(&stage.lacking),
            }
            let wanted = match stage.gang {
                Some(_) => tasks.count_ones(..),
                None => tasks.count_ones(..).min(
                    MOST_UNBOUND_PODS
                        .saturating_sub(waiting)
                        .max(usize::from(awaiting_nodes(stage) == 0)),
                ),
            };
            let others = active - stage.active();
            let allowed = match stage.gang {
                Some(_) if others == 0 || others + wanted <= most || stage.active() > 0 => wanted,
                Some(_) => 0,
                None => wanted.min(most.saturating_sub(active)),
            };
            if stage.gang.is_some() && allowed > 0 {
                stage.launch_gang();
            }
            for index in tasks.ones().take(allowed) {
                stage.launching.insert(index);
                launches.push(TaskId { stage: position, index });
            }
            (waiting, active) = (waiting + allowed, others + stage.active());
            if allowed < wanted && !is_early {
                self.stop_an_early_task();
            }
            is_blocked |= allowed < wanted;
        }
        launches
    }

    /// Under maxParallelism, a task that started early must not keep the tasks that make its inputs
    /// from running.
    fn stop_an_early_task(&mut self) {
        let early = self.graph.order.iter().rev().find_map(|&position| {
            let stage = &self.stages[position];
            let index = stage.lacking.intersection(&stage.with_pod()).next_back()?;
            Some(TaskId { stage: position, index })
        });
        if let Some(task) =
            early.filter(|_| self.stages.iter().all(|stage| stage.stopping.is_clear()))
        {
            self.stop(task);
        }
    }
}

fn awaiting_nodes(stage: &StageProgress) -> usize {
    stage.launching.count_ones(..) + stage.unbound.count_ones(..)
}
