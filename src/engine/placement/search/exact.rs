//! The exact search. It fills one bin at a time in every way that leaves the later bins enough
//! capacity, and never visits the same remainder at the same bin twice.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::{Failure, Pick, Problem, Steps};
use crate::engine::model::{Amount, Name, Resources, copies};

/// Limits on the arrangement. A bin is opened when it gets its first item.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub least_opened: usize,
    pub most_opened: Option<usize>,
    pub most_per_bin: Option<u32>,
}

/// One amount for each resource that an item asks for, and last the number of items.
type Vector = SmallVec<[Amount; 4]>;

const UNLIMITED: Amount = Amount::MAX / 2;

pub fn search(problem: &Problem, bounds: Bounds, steps: &mut Steps) -> Result<Vec<Pick>, Failure> {
    let names = problem.total(0..problem.items.len()).names().cloned().collect_vec();
    steps.spend((problem.items.len() + 4) * problem.bins.len() * (names.len() + 1))?;
    let items = dense_items(problem, &names);
    let bins = dense_bins(problem, &names, &items, bounds);
    let mut needed: Vector = smallvec![0; names.len() + 1];
    for item in &items {
        add(&mut needed, &item.size, item.count.into());
    }
    let limit = |pool: &Resources| {
        let limits = names.iter().map(|name| pool.named(name).unwrap_or(UNLIMITED));
        limits.chain([UNLIMITED]).collect()
    };
    let mut search = Search {
        bounds,
        tails: tails(&bins, items.len(), needed.len()),
        free: bins.iter().map(|bin| bin.free.clone()).collect(),
        limits: problem.pools.iter().map(limit).collect(),
        left: items.iter().map(|item| item.count).collect(),
        items: &items,
        bins: &bins,
        needed,
        opened: 0,
        picks: Vec::new(),
        visited: FxHashSet::default(),
        steps,
    };
    if search.pack_from(0)? { Ok(search.picks) } else { Err(Failure::Impossible) }
}

struct Item {
    index: usize,
    size: Vector,
    count: u32,
    family: usize,
}

struct Bin {
    index: usize,
    pool: usize,
    is_new: bool,
    /// The free capacity, cut to what the items could use, so that bins which differ only in excess are equal.
    free: Vector,
    /// How many of each item fit, if that item has the bin to itself.
    takes: Vec<u32>,
}

impl Bin {
    fn class(&self) -> impl Ord + '_ {
        (self.pool, self.is_new, &self.free, &self.takes)
    }
}

/// What the bins from some position on offer together.
#[derive(Clone)]
struct Tail {
    free: Vector,
    free_in_use: Vector,
    largest_new: Vector,
    new_bins: usize,
    takes: Vec<u32>,
    /// The position of the next bin that differs from this one.
    next_class: usize,
}

fn dense_items(problem: &Problem, names: &[Name]) -> Vec<Item> {
    let items = problem.items.iter().enumerate();
    let largest_first = items.sorted_by_key(|(_, item)| Reverse(item.size.bulk()));
    let dense = largest_first.map(|(index, item)| Item {
        index,
        size: names.iter().map(|name| item.size.get(name)).chain([1]).collect(),
        count: item.count,
        family: item.family,
    });
    dense.collect()
}

/// The usable bins, the smallest of each pool first: those can be filled in the fewest ways.
fn dense_bins(problem: &Problem, names: &[Name], items: &[Item], bounds: Bounds) -> Vec<Bin> {
    let dense = problem.bins.iter().enumerate().map(|(index, bin)| {
        let slots = bounds.most_per_bin.map_or(UNLIMITED, |m| m.saturating_sub(bin.held).into());
        let free: Vector = names.iter().map(|name| bin.free.get(name)).chain([slots]).collect();
        let mut usable: Vector = smallvec![0; free.len()];
        let takes = items.iter().map(|item| {
            let is_allowed = problem.items[item.index].allowed.contains(index);
            let takes = if is_allowed { at_most(item.count, &item.size, &free) } else { 0 };
            add(&mut usable, &item.size, takes.into());
            takes
        });
        let takes = takes.collect();
        let free = free.iter().zip(usable).map(|(&free, usable)| free.clamp(0, usable)).collect();
        Bin { index, pool: bin.pool, is_new: bin.held == 0, free, takes }
    });
    let usable = dense.filter(|bin| bin.takes.iter().any(|&takes| takes > 0));
    usable.sorted_by(|a, b| a.class().cmp(&b.class())).collect()
}

fn tails(bins: &[Bin], items: usize, dimensions: usize) -> Vec<Tail> {
    let none: Vector = smallvec![0; dimensions];
    let mut tail = Tail {
        free: none.clone(),
        free_in_use: none.clone(),
        largest_new: none,
        new_bins: 0,
        takes: vec![0; items],
        next_class: bins.len(),
    };
    let mut tails = vec![tail.clone()];
    for (position, bin) in bins.iter().enumerate().rev() {
        add(&mut tail.free, &bin.free, 1);
        if bin.is_new {
            tail.new_bins += 1;
            tail.largest_new.iter_mut().zip(&bin.free).for_each(|(l, &free)| *l = free.max(*l));
        } else {
            add(&mut tail.free_in_use, &bin.free, 1);
        }
        tail.takes.iter_mut().zip(&bin.takes).for_each(|(sum, &n)| *sum = sum.saturating_add(n));
        if bins.get(position + 1).is_none_or(|next| next.class() != bin.class()) {
            tail.next_class = position + 1;
        }
        tails.push(tail.clone());
    }
    tails.reverse();
    tails
}

struct Search<'a> {
    bounds: Bounds,
    items: &'a [Item],
    bins: &'a [Bin],
    tails: Vec<Tail>,
    free: Vec<Vector>,
    limits: Vec<Vector>,
    /// How many of each item are still to pack.
    left: Vec<u32>,
    /// The total size of the items that are still to pack.
    needed: Vector,
    opened: usize,
    picks: Vec<Pick>,
    visited: FxHashSet<u64>,
    steps: &'a mut Steps,
}

impl Search<'_> {
    /// Whether what is left can go into the bins from `bin` on.
    fn pack_from(&mut self, mut bin: usize) -> Result<bool, Failure> {
        let items_left = self.left.iter().map(|&count| count as usize).sum::<usize>();
        if items_left == 0 {
            return Ok(self.opened >= self.bounds.least_opened);
        }
        loop {
            self.steps.spend(self.items.len())?;
            if !self.could_finish_from(bin, items_left) || !self.visited.insert(self.state(bin)) {
                return Ok(false);
            }
            let opening = usize::from(self.bins[bin].is_new);
            if self.bounds.most_opened.is_none_or(|most| self.opened + opening <= most) {
                self.opened += opening;
                let later = self.free_from(bin + 1);
                if self.fill(bin, 0, later)? {
                    return Ok(true);
                }
                self.opened -= opening;
            }
            // Using an equal bin in place of this one has just been tried.
            bin = self.tails[bin].next_class;
        }
    }

    /// Tries every way to add items from `first` on to a bin, and to go on from there. `later` is
    /// the capacity in later bins that the items before `first` leave.
    fn fill(&mut self, bin: usize, first: usize, mut later: Vector) -> Result<bool, Failure> {
        for item in first..self.items.len() {
            self.steps.spend(1)?;
            let size = &self.items[item].size;
            let least = self.left[item].saturating_sub(self.tails[bin + 1].takes[item]);
            for count in (least.max(1)..=self.most(item, bin)).rev() {
                let mut rest = later.clone();
                add(&mut rest, size, -Amount::from(self.left[item] - count));
                if rest.iter().any(|&free| free < 0) {
                    break;
                }
                self.steps.spend(1)?;
                self.shift(item, bin, count.into());
                let (index, bin_index) = (self.items[item].index, self.bins[bin].index);
                self.picks.push(Pick { item: index, bin: bin_index, count });
                // A large group makes a deep search.
                if stacker::maybe_grow(64 << 10, 4 << 20, || self.fill(bin, item + 1, rest))? {
                    return Ok(true);
                }
                self.picks.pop();
                self.shift(item, bin, -i64::from(count));
            }
            add(&mut later, size, -Amount::from(self.left[item]));
            if least > 0 || later.iter().any(|&free| free < 0) {
                return Ok(false);
            }
        }
        if first == 0 || self.is_needlessly_loose(bin) {
            return Ok(false);
        }
        self.pack_from(bin + 1)
    }

    /// How many more of an item the bin takes.
    fn most(&self, item: usize, bin: usize) -> u32 {
        let wanted = self.left[item].min(self.bins[bin].takes[item]);
        if wanted == 0 {
            return 0;
        }
        let size = &self.items[item].size;
        let limits = [&self.free[bin], &self.limits[self.bins[bin].pool]];
        limits.into_iter().fold(wanted, |most, free| at_most(most, size, free))
    }

    /// Moves copies of an item into a bin, or out of it if `count` is negative.
    fn shift(&mut self, item: usize, bin: usize, count: i64) {
        let size = &self.items[item].size;
        add(&mut self.free[bin], size, (-count).into());
        add(&mut self.limits[self.bins[bin].pool], size, (-count).into());
        add(&mut self.needed, size, (-count).into());
        self.left[item] = (i64::from(self.left[item]) - count) as u32;
    }

    /// If another item still fits, putting it here is never worse, unless it may belong to a later
    /// pool or is wanted for opening another bin.
    fn is_needlessly_loose(&self, bin: usize) -> bool {
        self.opened >= self.bounds.least_opened
            && self.bins.last().is_some_and(|last| last.pool == self.bins[bin].pool)
            && (0..self.items.len()).any(|item| self.most(item, bin) > 0)
    }

    fn could_finish_from(&self, bin: usize, items_left: usize) -> bool {
        let tail = &self.tails[bin];
        let starts_pool = || bin > 0 && self.bins[bin - 1].pool != self.bins[bin].pool;
        self.left.iter().zip(&tail.takes).all(|(left, takes)| left <= takes)
            && self.needed.iter().zip(self.free_from(bin)).all(|(&needed, free)| needed <= free)
            && self.opened + tail.new_bins.min(items_left) >= self.bounds.least_opened
            && !(starts_pool() && self.has_split_family())
    }

    /// An upper bound on the capacity that may still be used from `bin` on.
    fn free_from(&self, bin: usize) -> Vector {
        let tail = &self.tails[bin];
        let Some(most) = self.bounds.most_opened else { return tail.free.clone() };
        let mut free = tail.free_in_use.clone();
        add(&mut free, &tail.largest_new, (most - self.opened) as Amount);
        free.iter().zip(&tail.free).map(|(&bounded, &all)| bounded.min(all)).collect()
    }

    fn has_split_family(&self) -> bool {
        let items = self.items.iter().zip(&self.left);
        let begun = items.clone().filter(|(item, left)| **left < item.count);
        let begun: FxHashSet<usize> = begun.map(|(item, _)| item.family).collect();
        items.into_iter().any(|(item, left)| *left > 0 && begun.contains(&item.family))
    }

    /// A fingerprint of all that the rest of the search depends on.
    fn state(&self, bin: usize) -> u64 {
        let mut hasher = DefaultHasher::new();
        let opened = match self.bounds.most_opened {
            Some(_) => self.opened,
            None => self.opened.min(self.bounds.least_opened),
        };
        (bin, opened, &self.left).hash(&mut hasher);
        let limits = self.limits[self.bins[bin].pool].iter().zip(&self.needed);
        limits.for_each(|(limit, needed)| limit.min(needed).hash(&mut hasher));
        hasher.finish()
    }
}

fn add(sum: &mut [Amount], each: &[Amount], times: Amount) {
    sum.iter_mut().zip(each).for_each(|(sum, each)| *sum += each * times);
}

/// How many of `wanted` copies fit in `free`. It divides only where it must, which is slow.
fn at_most(wanted: u32, size: &[Amount], free: &[Amount]) -> u32 {
    size.iter().zip(free).fold(wanted, |most, (&each, &free)| {
        if each == 0 || each * Amount::from(most) <= free {
            most
        } else {
            copies(each, free).min(most)
        }
    })
}
