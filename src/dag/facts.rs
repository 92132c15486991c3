//! What the engine needs to know of a job's graph.

use std::iter::successors;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{Graph, Progress, StageProgress};
use crate::api::StagePhase;
use crate::engine::{JobFacts, StageFacts};

/// Every stage counts for at least this, so that its path is longer than its children's.
const SHORTEST_RUNTIME: Duration = Duration::from_millis(1);
/// The paths are worked out again after one new run time for every so many stages. That keeps the cost for
/// each task the same in a job of any length.
const STAGES_PER_NEW_RUNTIME: usize = 64;

/// For each stage, the time from a task's start to the job's end, along the longest path.
pub(super) struct Paths {
    lengths: Vec<Duration>,
    new_runtimes: usize,
}

impl Paths {
    /// A stage of which nothing is known counts as the mean of the others.
    pub fn new(graph: &Graph, stages: &[StageProgress]) -> Self {
        let known = stages.iter().filter_map(runtime);
        let mean = known
            .clone()
            .fold(Duration::ZERO, Duration::saturating_add)
            .checked_div(known.count() as u32);
        let mut lengths = vec![Duration::ZERO; stages.len()];
        for &stage in graph.order.iter().rev() {
            let own = runtime(&stages[stage]).or(mean).unwrap_or_default();
            lengths[stage] = lengths[stage].saturating_add(own.max(SHORTEST_RUNTIME));
            for need in &graph.stages[stage].needs {
                lengths[need.parent] = lengths[need.parent].max(lengths[stage]);
            }
        }
        Self { lengths, new_runtimes: 0 }
    }

    pub fn of(&self, stage: usize) -> Duration {
        self.lengths[stage]
    }

    /// Adds the run time of a task that has succeeded to its stage's.
    pub fn measure(&mut self, stage: &mut StageProgress, time: Duration) {
        let before = runtime(stage);
        stage.measured =
            (stage.measured.0.saturating_add(time), stage.measured.1.saturating_add(1));
        self.new_runtimes += usize::from(runtime(stage) != before);
    }

    /// Returns whether they were worked out again.
    pub fn refresh(&mut self, graph: &Graph, stages: &[StageProgress]) -> bool {
        let is_due = self.new_runtimes > stages.len() / STAGES_PER_NEW_RUNTIME;
        if is_due {
            *self = Self::new(graph, stages);
        }
        is_due
    }
}

fn runtime(stage: &StageProgress) -> Option<Duration> {
    stage.mean_runtime().or(stage.expected_runtime)
}

impl Progress {
    /// The stages along the longest path of all, as far as they have not been skipped.
    pub fn critical_path(&self) -> Vec<usize> {
        let stages = &self.graph.stages;
        let longest = |among: &[usize]| {
            let kept = among
                .iter()
                .copied()
                .rev()
                .filter(|&stage| self.stages[stage].phase() != StagePhase::Skipped);
            kept.max_by_key(|&stage| (!stages[stage].is_finally, self.paths.of(stage)))
        };
        successors(longest(&self.graph.order), |&parent| longest(&stages[parent].children))
            .collect()
    }

    /// It has only the stages that have changed since the last call. Stages with the same number in
    /// `shapes` have pods of the same shape.
    pub fn take_job_facts(&mut self, shapes: &[usize]) -> JobFacts {
        let changed = self.agenda.take_changed().into_iter();
        let stages = changed
            .map(|own| (self.graph.stages[own].name.clone(), self.stage_facts(own, shapes[own])));
        let none = FixedBitSet::with_capacity(self.stages.len());
        let mut facts = JobFacts {
            stages: stages.collect(),
            above_active: none.clone(),
            awaited: none,
            upcoming: FxHashMap::default(),
        };
        for (position, summary) in self.agenda.live() {
            let node = &self.graph.stages[position];
            if summary.takes_room {
                facts.above_active.union_with(&node.ancestors);
            }
            if summary.runs_early {
                facts.awaited.union_with(&node.ancestors);
            }
            let children = node.children.iter().copied().take_while(|_| summary.is_finishing);
            let upcoming = children.filter(|&child| self.is_about_to_be_ready(child));
            let upcoming = upcoming.chain(summary.is_launching.then_some(position));
            let gets_lone_pods = |&stage: &usize| {
                !self.graph.stages[stage].is_gang && self.graph.stages[stage].most_workers.is_none()
            };
            for stage in upcoming.filter(gets_lone_pods) {
                let longest = facts.upcoming.entry(shapes[stage]).or_default();
                *longest = self.paths.of(stage).max(*longest);
            }
        }
        facts
    }

    fn stage_facts(&self, position: usize, shape: usize) -> StageFacts {
        let stage = &self.stages[position];
        let mut in_incomplete_gangs = FixedBitSet::new();
        if !stage.gangs.is_empty() {
            in_incomplete_gangs.clone_from(&stage.launching);
            stage.fill_gangs(&mut in_incomplete_gangs);
        }
        StageFacts {
            position,
            shape,
            ancestors: self.graph.stages[position].ancestors.clone(),
            path: self.paths.of(position),
            held_by: stage.held_by.map(|ancestor| self.graph.stages[ancestor].name.clone()),
            stopping: stage.stopping.clone(),
            lacking: stage.lacking.clone(),
            in_incomplete_gangs,
        }
    }

    /// Whether a pod of the stage will be made once its parents' results are stored.
    fn is_about_to_be_ready(&self, position: usize) -> bool {
        let stage = &self.stages[position];
        self.agenda.holder_of(&self.graph.stages[position]).is_none() && {
            let ready = self.inputs_of(position, true).ready;
            (&ready & &stage.unfinished()).difference(&stage.ready).next().is_some()
        }
    }
}
