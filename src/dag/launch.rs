//! Which of the ready tasks get a pod now, and how many may go to workers.

use std::cmp::Reverse;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{Attempt, Controls, Progress, StageProgress, TaskId};

/// How many of a job's pods may wait for a node at once. A stage with ready tasks always gets one
/// pod, or all the pods of one gang.
pub const MOST_UNBOUND_PODS: usize = 500;

/// How many of a stage's ready tasks workers may take now.
#[derive(Clone, Copy)]
pub struct Offer {
    pub stage: usize,
    pub count: usize,
    /// The stage's critical path.
    pub path: Duration,
}

/// What a job has in use, as its stages take their turns.
struct Usage {
    awaiting_nodes: usize,
    active: usize,
    most_active: usize,
    /// maxParallelism has held a stage back. Only a gang that has its share already may pass it.
    is_blocked: bool,
}

impl Progress {
    /// As the last step has left them, the longest path first.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// A stage's ready tasks that have neither a pod nor a worker.
    pub fn waiting_tasks(&self, stage: usize) -> FixedBitSet {
        self.stages[stage].startable()
    }

    pub fn next_attempt(&self, task: TaskId) -> Attempt {
        self.stages[task.stage].next_attempt(task.index)
    }

    /// Tasks whose inputs are complete come before those that would start early.
    pub(super) fn launch_by_path(&mut self, controls: Controls) -> Vec<TaskId> {
        let live = self.agenda.live();
        let mut usage = Usage {
            awaiting_nodes: live.clone().map(|(_, summary)| summary.awaiting_nodes).sum(),
            active: live.clone().map(|(_, summary)| summary.active).sum(),
            most_active: controls.max_parallelism.unwrap_or(usize::MAX),
            is_blocked: false,
        };
        let open = live
            .filter(|&(stage, summary)| summary.can_start && self.stages[stage].held_by.is_none());
        let open = open
            .map(|(stage, _)| stage)
            .sorted_by_key(|&stage| Reverse(self.paths.of(stage)))
            .collect_vec();
        let mut launches = Vec::new();
        self.offers.clear();
        for (is_early, position) in [false, true].into_iter().cartesian_product(open) {
            let (stage, was_blocked) = (&mut self.stages[position], usage.is_blocked);
            if was_blocked && stage.gangs.is_empty() {
                continue;
            }
            let mut tasks = stage.startable();
            match is_early {
                true => tasks.intersect_with(&stage.lacking),
                false => tasks.difference_with(&stage.lacking),
            }
            let launched = match self.graph.stages[position].most_workers {
                Some(most) => {
                    let (count, path) =
                        (stage.offer(&tasks, most, &mut usage), self.paths.of(position));
                    self.offers.extend((count > 0).then_some(Offer {
                        stage: position,
                        count,
                        path,
                    }));
                    Vec::new()
                }
                None if stage.gangs.is_empty() => stage.launch_tasks(&tasks, &mut usage),
                None => stage.launch_gangs(&tasks, &mut usage),
            };
            if !launched.is_empty() {
                self.summarize(position, false);
            }
            launches.extend(launched.into_iter().map(|index| TaskId { stage: position, index }));
            if usage.is_blocked && !was_blocked && !is_early {
                self.stop_an_early_task();
            }
        }
        launches
    }

    /// Under maxParallelism, a task that started early must not keep the tasks that make its inputs
    /// from running.
    fn stop_an_early_task(&mut self) {
        if self.agenda.live().any(|(_, summary)| summary.is_stopping) {
            return;
        }
        let with_pods = self.agenda.live().filter(|(_, summary)| summary.takes_room);
        let early = with_pods.filter_map(|(position, _)| {
            let stage = &self.stages[position];
            let index = stage.lacking.intersection(&stage.with_pod()).next_back()?;
            Some(TaskId { stage: position, index })
        });
        if let Some(task) = early.max_by_key(|task| self.graph.stages[task.stage].rank) {
            self.stop(task);
        }
    }
}

impl StageProgress {
    fn offer(&self, tasks: &FixedBitSet, most_workers: usize, usage: &mut Usage) -> usize {
        let wanted = tasks.count_ones(..).min(most_workers.saturating_sub(self.active()));
        let allowed = wanted.min(usage.most_active.saturating_sub(usage.active));
        usage.active += allowed;
        usage.is_blocked |= allowed < wanted;
        allowed
    }

    fn launch_tasks(&mut self, tasks: &FixedBitSet, usage: &mut Usage) -> Vec<usize> {
        let room = MOST_UNBOUND_PODS.saturating_sub(usage.awaiting_nodes);
        let wanted = tasks.count_ones(..).min(room.max(usize::from(self.awaiting_nodes() == 0)));
        let allowed = wanted.min(usage.most_active.saturating_sub(usage.active));
        let launched = tasks.ones().take(allowed).collect_vec();
        self.launching.extend(launched.iter().copied());
        (usage.awaiting_nodes, usage.active) =
            (usage.awaiting_nodes + allowed, usage.active + allowed);
        usage.is_blocked |= allowed < wanted;
        launched
    }

    /// New gangs get their pods one gang at a time. Under a ResourceQuota, several could each get only a part.
    fn launch_gangs(&mut self, tasks: &FixedBitSet, usage: &mut Usage) -> Vec<usize> {
        let (mut launched, size) = (Vec::new(), self.gang_size);
        let mut must_wait = !self.launching.is_clear()
            || (self.awaiting_nodes() > 0 && usage.awaiting_nodes + size > MOST_UNBOUND_PODS);
        let is_new =
            |index: &usize| self.gang_of(*index).is_some_and(|gang| gang.attempt.is_none());
        let first_new = tasks.ones().find(is_new).map(|index| self.members(index));
        let begun = self.begun_gangs().filter(|members| tasks[members.start]);
        for members in begun.chain(first_new).collect_vec() {
            if self.active_in(members.clone()) == 0 {
                usage.is_blocked |= usage.active > 0 && usage.active + size > usage.most_active;
                if usage.is_blocked || must_wait {
                    continue;
                }
                usage.active += size;
            }
            (usage.awaiting_nodes, must_wait) = (usage.awaiting_nodes + size, true);
            self.launch_gang(members.clone());
            launched.extend(members);
        }
        launched
    }
}
