//! Packs items into bins: bundles onto nodes, or members into bundles.
//!
//! A greedy pass comes first. When it fails, an exact search either finds a packing, proves that
//! there is none, or runs out of steps.

mod exact;
mod greedy;
#[cfg(test)]
mod tests;

use exact::Bounds;
use fixedbitset::FixedBitSet;

use crate::api::Strategy;
use crate::engine::model::Resources;

/// Enough steps to decide 16 items of different sizes in 6 bins that they fill exactly.
const DEFAULT_STEPS: u64 = 20_000_000;
/// The steps for more than 16 items. No budget is sure to decide those, and other workloads wait meanwhile.
const STEPS_FOR_MANY: u64 = DEFAULT_STEPS / 4;
/// The steps that a search still gets once its attempt's steps are used up.
pub const SHORT_STEPS: u64 = 20_000;
/// The steps for improving a packing that already works.
pub const POLISH_STEPS: u64 = 200_000;

pub fn steps_for(items: u32) -> u64 {
    if items <= 16 { DEFAULT_STEPS } else { STEPS_FOR_MANY }
}

/// Equal things to pack.
#[derive(Clone, Debug)]
pub struct Item {
    pub size: Resources,
    pub count: u32,
    /// The items of a family all go into one pool. For bundles, the family is their kind.
    pub family: usize,
    /// The bins that the item may use.
    pub allowed: FixedBitSet,
}

#[derive(Clone, Debug)]
pub struct Bin {
    pub free: Resources,
    /// Bins of one pool share a limit. For nodes, the pool is their partition.
    pub pool: usize,
    /// How many items an earlier packing left here. They count for the strategy.
    pub held: u32,
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub items: Vec<Item>,
    /// In order of pool, and within a pool the preferred ones first.
    pub bins: Vec<Bin>,
    /// For each pool, a limit on all that goes into its bins.
    pub pools: Vec<Resources>,
    /// Whether an earlier pool is preferred to a better arrangement.
    pub pools_are_ranked: bool,
    pub strategy: Strategy,
}

/// Some of one item, in one bin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub item: usize,
    pub bin: usize,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Impossible,
    OutOfSteps,
}

/// Counts the work of one search against a limit.
#[derive(Debug)]
pub struct Steps {
    pub spent: u64,
    limit: u64,
}

impl Steps {
    pub fn new(limit: u64) -> Self {
        Self { spent: 0, limit }
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), Failure> {
        self.spent += steps as u64;
        if self.spent > self.limit { Err(Failure::OutOfSteps) } else { Ok(()) }
    }
}

impl Problem {
    /// Packs every item, as well as the strategy and the steps allow.
    pub fn solve(&self, steps: &mut Steps) -> Result<Vec<Pick>, Failure> {
        if self.strategy == Strategy::StrictPack {
            return greedy::into_one_bin(self).ok_or(Failure::Impossible);
        }
        let greedy = greedy::pack(self);
        // With nothing to choose between, greedy is both exact and best.
        if self.items.len() <= 1 {
            return greedy.ok_or(Failure::Impossible);
        }
        let picks = greedy.map_or_else(|| self.find_any(steps), Ok)?;
        let mut polish_steps = Steps::new(POLISH_STEPS);
        let picks = self.polish(picks, &mut polish_steps);
        steps.spent += polish_steps.spent.min(POLISH_STEPS);
        Ok(picks)
    }

    /// Packs every item in any arrangement, by exact search.
    pub fn find_any(&self, steps: &mut Steps) -> Result<Vec<Pick>, Failure> {
        let most_per_bin = (self.strategy == Strategy::StrictSpread).then_some(1);
        exact::search(self, Bounds { most_per_bin, ..Bounds::default() }, steps)
    }

    /// Asks the exact search for a better arrangement until it finds none.
    fn polish(&self, mut best: Vec<Pick>, steps: &mut Steps) -> Vec<Pick> {
        let problem = self.confined_to_pools_of(&best);
        let mut tighten = |bounds: fn(usize, u32) -> Option<Bounds>| {
            while let Some(bounds) = bounds(self.opened(&best), self.fullest(&best))
                && let Ok(better) = exact::search(&problem, bounds, steps)
            {
                best = better;
            }
        };
        match self.strategy {
            Strategy::Pack => tighten(|opened, _| {
                Some(Bounds { most_opened: Some(opened.checked_sub(1)?), ..Bounds::default() })
            }),
            Strategy::Spread => {
                tighten(|opened, _| Some(Bounds { least_opened: opened + 1, ..Bounds::default() }));
                tighten(|least_opened, fullest| {
                    let most_per_bin = Some(fullest.checked_sub(1)?);
                    Some(Bounds { least_opened, most_per_bin, most_opened: None })
                });
            }
            Strategy::StrictPack | Strategy::StrictSpread => {}
        }
        best
    }

    fn confined_to_pools_of(&self, picks: &[Pick]) -> Self {
        let mut problem = self.clone();
        if self.pools_are_ranked {
            let mut pools = vec![0; self.items.len()];
            for pick in picks {
                pools[pick.item] = self.bins[pick.bin].pool;
            }
            for (item, pool) in problem.items.iter_mut().zip(pools) {
                item.allowed = item.allowed.ones().filter(|&b| self.bins[b].pool == pool).collect();
            }
        }
        problem
    }

    /// How many bins that held nothing the picks use.
    fn opened(&self, picks: &[Pick]) -> usize {
        let bins = picks.iter().map(|pick| pick.bin).filter(|&bin| self.bins[bin].held == 0);
        bins.collect::<FixedBitSet>().count_ones(..)
    }

    /// The most items in any bin that the picks use.
    fn fullest(&self, picks: &[Pick]) -> u32 {
        let mut held: Vec<u32> = self.bins.iter().map(|bin| bin.held).collect();
        for pick in picks {
            held[pick.bin] += pick.count;
        }
        picks.iter().map(|pick| held[pick.bin]).max().unwrap_or(0)
    }

    /// The sum of these items' sizes.
    fn total(&self, items: impl IntoIterator<Item = usize>) -> Resources {
        let mut total = Resources::default();
        for item in items {
            total += &self.items[item].size.times(self.items[item].count);
        }
        total
    }
}
