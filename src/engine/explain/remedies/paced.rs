//! The search for remedies in small steps, so that the leader can schedule between them.

use super::Advisor;
use super::change::Change;
use super::trial::{Remedy, Trial};
use crate::engine::explain::shortage::unplaced_by_size;
use crate::engine::model::{Resources, Shapes, Subject};
use crate::engine::scheduler::Engine;

/// A search that takes more steps ends with the remedies that it has found so far.
const MOST_STEPS: usize = 500;

/// It works on a copy of the engine, as that was when the search began.
pub struct PacedSearch {
    engine: Engine,
    subject: Subject,
    is_editable: bool,
    unplaced: Vec<(Resources, u32)>,
    /// The outcomes of the trials so far.
    tried: Vec<(Vec<Change>, Option<Remedy>)>,
    running: Option<Trial>,
    steps: usize,
    last_cost: u64,
}

impl PacedSearch {
    pub fn new(engine: &Engine, subject: Subject, is_editable: bool) -> Self {
        Self {
            engine: engine.clone(),
            subject,
            is_editable,
            unplaced: unplaced_by_size(engine, subject),
            tried: Vec::new(),
            running: None,
            steps: 0,
            last_cost: cost_of_copy(engine),
        }
    }

    /// The cost of the last step, in the units of the search budget.
    pub fn last_cost(&self) -> u64 {
        self.last_cost
    }

    /// Makes at most one copy of the engine, or runs one pass on it. Returns the remedies once they are known.
    pub fn step(&mut self, shapes: &mut Shapes) -> Option<Vec<Remedy>> {
        self.steps += 1;
        let may_go_on = self.steps <= MOST_STEPS;
        let Self { engine, subject, is_editable, unplaced, tried, running, last_cost, .. } = self;
        if let Some(mut trial) = running.take().filter(|_| may_go_on) {
            let is_over = trial.advance();
            *last_cost = cost_of_pass(trial.engine());
            match is_over {
                true => tried.push((trial.changes().to_vec(), trial.remedy(engine))),
                false => *running = Some(trial),
            }
            return None;
        }
        // The advisor is run from its start each time, and tells which trial it lacks first.
        let mut lacking = None;
        let mut attempt = |changes| match tried.iter().find(|(own, _)| *own == changes) {
            Some((_, outcome)) => outcome.clone(),
            None => {
                lacking.get_or_insert(changes);
                None
            }
        };
        let remedies = Advisor {
            engine,
            subject: *subject,
            is_editable: *is_editable,
            unplaced,
            attempt: &mut attempt,
        }
        .lasting_remedies();
        let lacking = lacking.filter(|_| may_go_on);
        *running =
            lacking.map(|changes| Trial::new(engine, shapes, *subject, *is_editable, changes));
        *last_cost = cost_of_copy(running.as_ref().map_or(engine, Trial::engine));
        running.is_none().then_some(remedies)
    }
}

fn cost_of_copy(engine: &Engine) -> u64 {
    const PER_OBJECT: u64 = 4;
    let cluster = engine.cluster();
    let objects = cluster.nodes().count() + cluster.pod_count() + cluster.ledger().holds().count();
    PER_OBJECT * objects as u64
}

/// To drop the copy after its last pass costs about as much as to make it.
fn cost_of_pass(engine: &Engine) -> u64 {
    cost_of_copy(engine) + engine.budget().spent_in_pass()
}
