//! Finds how few of a sequence of departures let a request fit.

use super::arrange::Goal;
use super::request::{Placement, PlacementRequest};
use super::search::Steps;
use super::snapshot::Snapshot;
use crate::engine::cluster::Holder;

/// The steps for each search in a snapshot that is not the present.
const STEPS_PER_SEARCH: u64 = 200_000;

impl Snapshot<'_> {
    /// A bounded search for any placement. It adds its cost to `spent`.
    pub fn try_placing(&self, request: &PlacementRequest, spent: &mut u64) -> Option<Placement> {
        let mut steps = Steps::new(STEPS_PER_SEARCH);
        let placement = self.place(request, Goal::Any, &mut steps).ok();
        *spent += steps.spent;
        placement
    }

    /// Lifts the shortest prefix of `departures` after which the request fits, and returns its length.
    /// It doubles the prefix until the request fits and then bisects, so it draws few more than it needs.
    pub fn clear_for(
        &mut self,
        request: &PlacementRequest,
        mut departures: impl Iterator<Item = Vec<Holder>>,
        spent: &mut u64,
    ) -> Option<(usize, Placement)> {
        let mut prefix = Prefix { drawn: Vec::new(), length: 0 };
        // The shortest length that is not known to fail.
        let mut least = 0;
        let mut best = loop {
            if let Some(placement) = self.try_placing(request, spent) {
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
            match self.try_placing(request, spent) {
                Some(placement) => best = (middle, placement),
                None => least = middle + 1,
            }
        }
        prefix.resize(best.0, self, spent);
        Some(best)
    }
}

struct Prefix {
    drawn: Vec<Vec<Holder>>,
    /// How many of the drawn departures are lifted.
    length: usize,
}

impl Prefix {
    fn resize(&mut self, length: usize, snapshot: &mut Snapshot, spent: &mut u64) {
        let between = &self.drawn[length.min(self.length)..length.max(self.length)];
        for &holder in between.iter().flatten() {
            *spent += 2;
            if length > self.length { snapshot.lift(holder) } else { snapshot.put_back(holder) }
        }
        self.length = length;
    }
}
