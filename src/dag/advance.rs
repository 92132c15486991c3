//! Works out what follows from the tasks' states: who is skipped, runs again, stops or gets a pod.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};

use fixedbitset::FixedBitSet;

use super::inputs::Inputs;
use super::{Decision, Gate, Graph, Progress, StageNode, StageProgress, TaskId};
use crate::engine::Time;

#[derive(Clone, Copy, Debug, Default)]
pub struct Controls {
    pub is_suspended: bool,
    pub max_parallelism: Option<usize>,
    pub fails_fast: bool,
}

/// Which stages a step must look at.
pub(super) struct Agenda {
    /// The ranks of the stages that have changed, or whose parents have, since their last review.
    unreviewed: BTreeSet<usize>,
    /// Each stage's tasks that had succeeded, failed and been skipped at its last review, and its gate.
    reviewed_ends: Vec<([FixedBitSet; 3], Option<Gate>)>,
    /// The stages that have pods or ready tasks, or wait for something besides their parents.
    live: BTreeMap<usize, Summary>,
    /// The stages with ready tasks that have no node.
    waiting: FixedBitSet,
    /// The stages that have not ended, and those that have failed. Neither has those with `finally`.
    open: BTreeSet<usize>,
    failed: BTreeSet<usize>,
    /// The stages that have changed since the engine was last told.
    changed: BTreeSet<usize>,
    was_suspended: bool,
}

/// What a step needs to know of a live stage that has not changed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Summary {
    pub awaiting_nodes: usize,
    /// The tasks that count against maxParallelism.
    pub active: usize,
    pub can_start: bool,
    /// It has pods, or a gang that needs a reservation.
    pub takes_room: bool,
    pub is_launching: bool,
    pub is_finishing: bool,
    pub is_stopping: bool,
    /// Some of its tasks run without all their inputs.
    pub runs_early: bool,
    is_undecided: bool,
    first_back_off_end: Option<Time>,
}

impl Agenda {
    pub fn new(graph: &Graph, stages: &[StageProgress]) -> Self {
        let main = || (0..stages.len()).filter(|&stage| !graph.stages[stage].is_finally);
        Self {
            unreviewed: (0..stages.len()).collect(),
            reviewed_ends: vec![Default::default(); stages.len()],
            live: BTreeMap::new(),
            waiting: FixedBitSet::with_capacity(stages.len()),
            open: main().filter(|&stage| !stages[stage].is_over()).collect(),
            failed: main().filter(|&stage| stages[stage].has_failed()).collect(),
            changed: BTreeSet::new(),
            was_suspended: false,
        }
    }

    pub fn mark(&mut self, node: &StageNode) {
        self.unreviewed.insert(node.rank);
    }

    pub fn live(&self) -> impl Iterator<Item = (usize, &Summary)> + Clone {
        self.live.iter().map(|(&stage, summary)| (stage, summary))
    }

    pub fn open_stages(&self) -> Vec<usize> {
        self.open.iter().copied().collect()
    }

    pub fn has_only_finally_left(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has_failed_stage(&self) -> bool {
        !self.failed.is_empty()
    }

    /// An ancestor of the stage that has ready tasks waiting.
    pub fn holder_of(&self, node: &StageNode) -> Option<usize> {
        let is_held = !node.ancestors.is_disjoint(&self.waiting);
        is_held.then(|| node.ancestors.intersection(&self.waiting).next()).flatten()
    }

    pub fn take_changed(&mut self) -> BTreeSet<usize> {
        take(&mut self.changed)
    }
}

impl Progress {
    /// Returns the tasks that need a pod now. `decide` is asked about each closed stage whose turn has come.
    pub fn advance(
        &mut self,
        controls: Controls,
        now: Time,
        mut decide: impl FnMut(&Self, usize) -> Decision,
    ) -> Vec<TaskId> {
        self.mark_due_stages(controls, now);
        let mut reviewed = BTreeSet::new();
        while !self.agenda.unreviewed.is_empty() {
            while let Some(rank) = self.agenda.unreviewed.pop_first() {
                let position = self.graph.order[rank];
                self.review(position, controls, now, &mut decide);
                reviewed.insert(position);
            }
            if self.is_overdue || (controls.fails_fast && self.agenda.has_failed_stage()) {
                self.cut_short();
            }
            self.remake_lost_outputs();
        }
        self.update_holds();
        if self.paths.refresh(&self.graph, &self.stages) {
            self.agenda.changed.extend(0..self.stages.len());
        }
        let launches = self.launch_by_path(controls);
        reviewed.into_iter().for_each(|stage| self.stages[stage].keep_gang_time(now));
        launches
    }

    /// Whether the last step has left something for the next.
    pub fn is_busy(&self) -> bool {
        !self.agenda.unreviewed.is_empty()
    }

    /// Whether the next status is likely to say that the job has ended.
    pub fn is_idle(&self) -> bool {
        self.agenda.live.is_empty() && self.agenda.open.is_empty()
    }

    pub fn has_only_finally_left(&self) -> bool {
        self.agenda.has_only_finally_left()
    }

    /// When the first back-off ends.
    pub fn next_wake(&self) -> Option<Time> {
        self.agenda.live.values().filter_map(|summary| summary.first_back_off_end).min()
    }

    /// The stages that have pods or ready tasks.
    pub fn live_stages(&self) -> impl Iterator<Item = usize> {
        self.agenda.live.keys().copied()
    }

    fn mark_due_stages(&mut self, controls: Controls, now: Time) {
        let agenda = &mut self.agenda;
        if replace(&mut agenda.was_suspended, controls.is_suspended) != controls.is_suspended {
            agenda.unreviewed.extend(0..self.stages.len());
        }
        let due = agenda.live.iter().filter(|(_, summary)| {
            summary.is_undecided || summary.first_back_off_end.is_some_and(|time| time <= now)
        });
        agenda.unreviewed.extend(due.map(|(&stage, _)| self.graph.stages[stage].rank));
    }

    fn review(
        &mut self,
        position: usize,
        controls: Controls,
        now: Time,
        decide: &mut impl FnMut(&Self, usize) -> Decision,
    ) {
        let (stage, retries) = (&mut self.stages[position], self.graph.stages[position].retries);
        stage.settle_gangs(retries, now);
        stage.backing_off.retain(|_, until| *until > now);
        let is_undecided =
            stage.gate == Gate::Closed && self.review_gate(position, controls.is_suspended, decide);

        let Inputs { ready, complete, mut unreachable, excused } = self.inputs_of(position, false);
        let stage = &mut self.stages[position];
        if stage.gangs.is_empty() {
            unreachable.difference_with(&stage.finishing);
        }
        stage.skip(&unreachable, &excused);
        (stage.ready, stage.lacking) = (ready, complete);
        stage.lacking.toggle_range(..);
        stage.lacking.difference_with(&stage.running.difference(&stage.early).collect());
        if controls.is_suspended {
            stage.ready.clear();
            stage.stop(&stage.running.clone());
        }
        let without_node = &stage.launching | &stage.unbound;
        stage.stop(&without_node.difference(&stage.ready).collect());
        if stage.settle_gangs(retries, now) {
            self.agenda.mark(&self.graph.stages[position]);
        }
        self.summarize(position, is_undecided);
        self.pass_on_ends(position);
    }

    /// Has the stages reviewed that depend on how this one's tasks have ended, if that has changed.
    fn pass_on_ends(&mut self, position: usize) {
        let (stage, graph, agenda) = (&self.stages[position], &self.graph, &mut self.agenda);
        let (ends, (before, gate)) =
            ([&stage.succeeded, &stage.failed, &stage.skipped], &agenda.reviewed_ends[position]);
        if ends == before.each_ref() && *gate == Some(stage.gate) {
            return;
        }
        agenda.reviewed_ends[position] = (ends.map(Clone::clone), Some(stage.gate));
        graph.stages[position].children.iter().for_each(|&child| agenda.mark(&graph.stages[child]));
        if graph.stages[position].is_finally {
            return;
        }
        if stage.has_failed() {
            agenda.failed.insert(position);
        }
        if !stage.is_over() {
            agenda.open.insert(position);
        } else if agenda.open.remove(&position) && agenda.open.is_empty() {
            graph.stages.iter().filter(|node| node.is_finally).for_each(|node| agenda.mark(node));
        }
    }

    /// Brings the agenda up to date with a change to a stage's pods.
    pub(super) fn summarize(&mut self, position: usize, is_undecided: bool) {
        let stage = &mut self.stages[position];
        let (awaiting_nodes, can_start) = (stage.awaiting_nodes(), !stage.startable().is_clear());
        let wants_reservation =
            !stage.gangs.is_empty() && (can_start || stage.open_gangs().next().is_some());
        let summary = Summary {
            awaiting_nodes,
            active: stage.active(),
            can_start,
            takes_room: awaiting_nodes > 0 || !stage.running.is_clear() || wants_reservation,
            is_launching: !stage.launching.is_clear(),
            is_finishing: !stage.finishing.is_clear(),
            is_stopping: !stage.stopping.is_clear(),
            runs_early: !stage.running.is_disjoint(&stage.lacking),
            is_undecided,
            first_back_off_end: stage.backing_off.values().min().copied(),
        };
        let has_waiting_pods = summary.is_launching || !stage.unbound.is_subset(&stage.stopping);
        self.agenda.waiting.set(position, can_start || has_waiting_pods);
        self.agenda.changed.insert(position);
        if summary == Summary::default() {
            stage.held_by = None;
            self.agenda.live.remove(&position);
        } else {
            self.agenda.live.insert(position, summary);
        }
    }

    fn update_holds(&mut self) {
        let holders = self.agenda.live().map(|(stage, summary)| {
            (stage, summary.is_undecided, self.agenda.holder_of(&self.graph.stages[stage]))
        });
        let changed = holders.filter(|&(stage, _, holder)| self.stages[stage].held_by != holder);
        for (stage, is_undecided, holder) in changed.collect::<Vec<_>>() {
            self.stages[stage].held_by = holder;
            self.summarize(stage, is_undecided);
        }
    }
}
