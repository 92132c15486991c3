//! Finds how few of a sequence of departures make room for a demand.

use super::arrange::Goal;
use super::demand::{Demand, Placement};
use super::ledger::Holder;
use super::search::Steps;
use super::trial::Trial;

/// For each search in a trial that is not the present.
const STEPS_PER_SEARCH: u64 = 200_000;

impl Trial<'_> {
    /// A bounded search. It adds its cost to `spent`.
    pub fn try_placing(&self, demand: &Demand, spent: &mut u64) -> Option<Placement> {
        let mut steps = Steps::new(STEPS_PER_SEARCH);
        let placement = self.place(demand, Goal::Any, &mut steps).ok();
        *spent += steps.spent;
        placement
    }

    /// Lifts the shortest prefix of `departures` after which the demand fits, and returns its length.
    /// It draws on them only as far as it needs to.
    pub fn clear_for(
        &mut self,
        demand: &Demand,
        mut departures: impl Iterator<Item = Vec<Holder>>,
        spent: &mut u64,
    ) -> Option<(usize, Placement)> {
        let mut prefix = Prefix { drawn: Vec::new(), length: 0 };
        // The first length that may do.
        let mut least = 0;
        let mut best = loop {
            if let Some(placement) = self.try_placing(demand, spent) {
                break (prefix.length, placement);
            }
            least = prefix.length + 1;
            prefix.drawn.extend(departures.by_ref().take(least));
            if prefix.drawn.len() < least {
                return None;
            }
            prefix.resize(prefix.drawn.len(), self, spent);
        };
        while least < best.0 {
            let middle = least.midpoint(best.0);
            prefix.resize(middle, self, spent);
            match self.try_placing(demand, spent) {
                Some(placement) => best = (middle, placement),
                None => least = middle + 1,
            }
        }
        prefix.resize(best.0, self, spent);
        Some(best)
    }
}

#[derive(Clone)]
struct Prefix {
    drawn: Vec<Vec<Holder>>,
    /// How many of them are lifted.
    length: usize,
}

impl Prefix {
    fn resize(&mut self, length: usize, trial: &mut Trial, spent: &mut u64) {
        let between = &self.drawn[length.min(self.length)..length.max(self.length)];
        for &holder in between.iter().flatten() {
            *spent += 2;
            if length > self.length { trial.lift(holder) } else { trial.put_back(holder) }
        }
        self.length = length;
    }
}
