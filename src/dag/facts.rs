//! What the engine needs to know of a job's graph.

use std::time::Duration;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{Progress, StageProgress};
use crate::engine::{JobFacts, StageFacts};

/// Every stage counts for at least this, so that its path is longer than its children's.
const SHORTEST_RUNTIME: Duration = Duration::from_millis(1);

impl Progress {
    /// For each stage, the time from a task's start to the job's end, along the longest path. A stage
    /// of which nothing is known counts as the mean of the others.
    pub(super) fn paths(&self) -> Vec<Duration> {
        let runtime = |stage: &StageProgress| stage.mean_runtime().or(stage.expected_runtime);
        let known = self.stages.iter().filter_map(runtime);
        let mean = known
            .clone()
            .fold(Duration::ZERO, Duration::saturating_add)
            .checked_div(known.count() as u32);
        let mut paths = vec![Duration::ZERO; self.stages.len()];
        for &stage in self.graph.order.iter().rev() {
            let own = runtime(&self.stages[stage]).or(mean).unwrap_or_default();
            paths[stage] = paths[stage].saturating_add(own.max(SHORTEST_RUNTIME));
            for &(parent, _) in &self.graph.stages[stage].needs {
                paths[parent] = paths[parent].max(paths[stage]);
            }
        }
        paths
    }

    /// The stages along the longest path of all.
    pub fn critical_path(&self) -> Vec<usize> {
        let (paths, stages) = (self.paths(), &self.graph.stages);
        let longest = |among: &dyn Fn(usize) -> bool| {
            (0..stages.len()).rev().filter(|&s| among(s)).max_by_key(|&s| paths[s])
        };
        let child_of = |&parent: &usize| {
            longest(&|stage| stages[stage].needs.iter().any(|need| need.0 == parent))
        };
        std::iter::successors(longest(&|_| true), child_of).collect()
    }

    /// Stages with the same number in `shapes` have pods of the same shape.
    pub fn job_facts(&self, shapes: &[usize]) -> JobFacts {
        let paths = self.paths();
        let mut above_active = FixedBitSet::with_capacity(self.stages.len());
        let mut awaited = above_active.clone();
        let mut upcoming: FxHashMap<usize, Duration> = FxHashMap::default();
        for (position, (stage, node)) in self.stages.iter().zip(&self.graph.stages).enumerate() {
            if !stage.with_pod().is_clear() || stage.wants_reservation() {
                above_active.union_with(&node.ancestors);
            }
            if !stage.running.is_disjoint(&stage.lacking) {
                awaited.union_with(&node.ancestors);
            }
            if !node.is_gang && self.is_upcoming(position) {
                let longest = upcoming.entry(shapes[position]).or_default();
                *longest = paths[position].max(*longest);
            }
        }
        let stages = self.stages.iter().zip(&self.graph.stages).enumerate().map(
            |(position, (stage, node))| {
                let facts = StageFacts {
                    position,
                    ancestors: node.ancestors.clone(),
                    path: paths[position],
                    held_by: stage.held_by.map(|ancestor| self.graph.stages[ancestor].name.clone()),
                    stopping: stage.stopping.clone(),
                    is_incomplete_gang: node.is_gang && !stage.launching.is_clear(),
                    lacking: stage.lacking.clone(),
                    has_active_descendants: above_active[position],
                    is_awaited: awaited[position],
                    upcoming: upcoming.get(&shapes[position]).copied(),
                };
                (node.name.clone(), facts)
            },
        );
        stages.collect()
    }

    /// Whether a pod of the stage is being made, or will be once its parents' results are stored.
    fn is_upcoming(&self, position: usize) -> bool {
        let stage = &self.stages[position];
        let is_unlocked = || {
            let inputs = self.inputs_of(position, |parent| &parent.succeeded | &parent.finishing);
            (&inputs.ready & &stage.unfinished()).difference(&stage.ready).next().is_some()
        };
        let mut parents = self.graph.stages[position].needs.iter().map(|need| &self.stages[need.0]);
        !stage.launching.is_clear()
            || (stage.held_by.is_none()
                && parents.any(|parent| !parent.finishing.is_clear())
                && is_unlocked())
    }
}
