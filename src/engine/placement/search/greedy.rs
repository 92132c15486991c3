//! The quick pass: the hardest items first, and no backtracking.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::Itertools;

use super::{Bin, Pick, Problem};
use crate::api::Strategy;

/// The first bin that takes everything. After an earlier packing, only its bin will do.
pub fn into_one_bin(problem: &Problem) -> Option<Vec<Pick>> {
    let total = problem.total(0..problem.items.len());
    let is_begun = problem.bins.iter().any(|bin| bin.held > 0);
    let (bin, _) = problem.bins.iter().enumerate().find(|(index, bin)| {
        (bin.held > 0) == is_begun
            && total.fits_in(&bin.free)
            && total.within(&problem.pools[bin.pool])
            && problem.items.iter().all(|item| item.allowed.contains(*index))
    })?;
    let items = problem.items.iter().enumerate();
    Some(items.map(|(index, item)| Pick { item: index, bin, count: item.count }).collect())
}

pub fn pack(problem: &Problem) -> Option<Vec<Pick>> {
    let mut packing = Packing { problem, bins: problem.bins.clone(), picks: Vec::new() };
    let mut limits = problem.pools.clone();
    for family in families_hardest_first(problem) {
        let total = problem.total(family.iter().copied());
        let pools = (0..limits.len()).filter(|&pool| total.within(&limits[pool])).collect();
        let pool = packing.put_in_best_pool(&family, pools)?;
        limits[pool] = limits[pool].left_after(&total);
    }
    Some(packing.picks)
}

fn families_hardest_first(problem: &Problem) -> Vec<Vec<usize>> {
    let order = (0..problem.items.len()).sorted_by_cached_key(|&index| {
        let item = &problem.items[index];
        (item.allowed.count_ones(..), Reverse(item.size.bulk()))
    });
    let order: Vec<usize> = order.collect();
    let family_of = |item: &usize| problem.items[*item].family;
    let families = order.iter().map(family_of).unique();
    families.map(|f| order.iter().copied().filter(|item| family_of(item) == f).collect()).collect()
}

struct Packing<'a> {
    problem: &'a Problem,
    bins: Vec<Bin>,
    picks: Vec<Pick>,
}

impl Packing<'_> {
    fn put_in_best_pool(&mut self, family: &[usize], mut pools: Vec<usize>) -> Option<usize> {
        if !self.problem.pools_are_ranked && pools.len() > 1 {
            pools.sort_by_cached_key(|&pool| self.rate(family, pool));
        }
        pools.into_iter().find(|&pool| self.put_family(family, pool))
    }

    /// How well a family would suit the strategy in this pool. Lower is better.
    fn rate(&mut self, family: &[usize], pool: usize) -> (isize, u32) {
        let mark = self.picks.len();
        if !self.put_family(family, pool) {
            return (isize::MAX, 0);
        }
        let opened = self.problem.opened(&self.picks).cast_signed();
        let rating = match self.problem.strategy {
            Strategy::Pack | Strategy::StrictPack => (opened, 0),
            Strategy::Spread | Strategy::StrictSpread => {
                (-opened, self.problem.fullest(&self.picks))
            }
        };
        self.undo_to(mark);
        rating
    }

    /// Puts in all of the family, or nothing.
    fn put_family(&mut self, family: &[usize], pool: usize) -> bool {
        let mark = self.picks.len();
        let is_whole = family.iter().all(|&item| match self.problem.strategy {
            Strategy::Pack | Strategy::StrictPack => self.put_densely(item, pool),
            Strategy::Spread => self.put_evenly(item, pool, u32::MAX),
            Strategy::StrictSpread => self.put_evenly(item, pool, 1),
        });
        if !is_whole {
            self.undo_to(mark);
        }
        is_whole
    }

    /// The bins with capacity for the item, and how many copies each takes.
    fn candidates(&self, item: usize, pool: usize) -> impl Iterator<Item = (usize, u32)> {
        let item = &self.problem.items[item];
        let in_pool = item.allowed.ones().filter(move |&bin| self.bins[bin].pool == pool);
        in_pool.map(|bin| (bin, item.size.copies_in(&self.bins[bin].free))).filter(|c| c.1 > 0)
    }

    /// Tops up the bins in use, then opens the largest, and ends in the tightest that will do.
    fn put_densely(&mut self, item: usize, pool: usize) -> bool {
        let mut left = self.problem.items[item].count;
        let (in_use, mut unused): (Vec<_>, Vec<_>) =
            self.candidates(item, pool).partition(|&(bin, _)| self.bins[bin].held > 0);
        for (bin, copies) in in_use {
            left -= self.put(item, bin, copies.min(left));
        }
        unused.sort_by_key(|&(bin, copies)| (copies, Reverse(bin)));
        while left > 0 {
            let enough = &unused[unused.partition_point(|&(_, copies)| copies < left)..];
            let Some((bin, copies)) = enough.iter().copied().min().or_else(|| unused.pop()) else {
                return false;
            };
            left -= self.put(item, bin, copies.min(left));
        }
        true
    }

    /// Puts each copy into the bin that holds the fewest.
    fn put_evenly(&mut self, item: usize, pool: usize, most_per_bin: u32) -> bool {
        let mut emptiest: BinaryHeap<_> = self
            .candidates(item, pool)
            .map(|(bin, copies)| Reverse((self.bins[bin].held, bin, copies)))
            .collect();
        for _ in 0..self.problem.items[item].count {
            match emptiest.pop() {
                Some(Reverse((held, bin, copies))) if held < most_per_bin => {
                    self.put(item, bin, 1);
                    if copies > 1 {
                        emptiest.push(Reverse((held + 1, bin, copies - 1)));
                    }
                }
                _ => return false,
            }
        }
        true
    }

    fn put(&mut self, item: usize, bin: usize, count: u32) -> u32 {
        if count > 0 {
            self.bins[bin].free -= &self.problem.items[item].size.times(count);
            self.bins[bin].held += count;
            self.picks.push(Pick { item, bin, count });
        }
        count
    }

    fn undo_to(&mut self, mark: usize) {
        for Pick { item, bin, count } in self.picks.drain(mark..) {
            self.bins[bin].free += &self.problem.items[item].size.times(count);
            self.bins[bin].held -= count;
        }
    }
}
