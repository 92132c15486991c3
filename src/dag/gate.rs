//! Whether a stage runs at all, and with how many tasks. A stage with a condition, a fan-out or `finally`
//! stays closed until the stages that decide this have ended.

use super::inputs::Readiness;
use super::{Progress, Size, StageNode};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gate {
    Closed,
    #[default]
    Open,
    /// The stage will not succeed, since it lacks tasks that were skipped.
    Skipped,
    /// The stage has failed as a whole.
    Failed,
}

/// What the caller finds in the results of a closed stage's parents.
pub enum Decision {
    /// Ask again at the next step.
    Wait,
    /// With the number of its items, if they come from another stage.
    Open(Option<usize>),
    /// Its condition is false.
    Skip,
    /// With why, as a clause.
    Fail(String),
}

impl Gate {
    pub(super) fn at_start(node: &StageNode) -> Self {
        if node.has_gate { Self::Closed } else { Self::Open }
    }
}

impl Progress {
    /// Returns whether the stage waits for `decide`.
    pub(super) fn review_gate(
        &mut self,
        position: usize,
        is_suspended: bool,
        decide: &mut impl FnMut(&Self, usize) -> Decision,
    ) -> bool {
        // A stage that has had a pod was open before a restart or a retry.
        if !self.stages[position].has_begun() {
            match self.readiness_of_gate(position) {
                Readiness::Never => self.stages[position].skip_rest(),
                Readiness::Early | Readiness::Complete if !is_suspended => {}
                _ => return false,
            }
        }
        if self.stages[position].gate != Gate::Closed {
            return false;
        }
        let size = match decide(self, position) {
            Decision::Wait => return true,
            Decision::Skip => {
                self.stages[position].is_skipped_by_condition = true;
                self.stages[position].skip_rest();
                return false;
            }
            Decision::Fail(cause) => Err(cause),
            Decision::Open(items) => self.size_on_opening(position, items),
        };
        let stage = &mut self.stages[position];
        match size {
            Ok(tasks) => {
                stage.set_size(&self.graph.stages[position], tasks);
                stage.gate = Gate::Open;
            }
            Err(cause) => stage.give_up(cause),
        }
        false
    }

    fn readiness_of_gate(&self, position: usize) -> Readiness {
        let node = &self.graph.stages[position];
        if node.is_finally && !self.agenda.has_only_finally_left() {
            return Readiness::Waits;
        }
        let source = if let Size::From(source) = node.size { Some(source) } else { None };
        let mut read = node.condition.iter().flat_map(|own| own.reads()).chain(source);
        let must_wait = read.any(|parent| !self.stages[parent].is_over());
        let of_needs =
            node.needs.iter().map(|need| self.stages[need.parent].readiness_for(need, 0));
        of_needs.chain(must_wait.then_some(Readiness::Waits)).min().unwrap_or(Readiness::Complete)
    }

    fn size_on_opening(&self, position: usize, items: Option<usize>) -> Result<usize, String> {
        let (node, known) = (&self.graph.stages[position], self.stages[position].size());
        let tasks = match node.size {
            Size::Fixed(tasks) => tasks,
            Size::From(_) => items.unwrap_or(0) * node.gang_size.unwrap_or(1),
            Size::Like(parent) => self.stages[parent].tasks(),
        };
        if let Some(known) = known.filter(|&known| known != tasks) {
            return Err(format!("it had {known} tasks, and would now have {tasks}"));
        }
        let others =
            if known.is_some() { 0 } else { self.stages.iter().map(|own| own.tasks()).sum() };
        self.graph.check_size(position, tasks, others, |parent| self.stages[parent].size())?;
        Ok(tasks)
    }
}
