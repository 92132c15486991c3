//! Places bundles one at a time, for members whose rules are about each other, and for a spread over
//! domains wider than a node. It goes back on a choice where it must.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Rating, Survey};
use crate::api::Strategy;
use crate::engine::Resources;
use crate::engine::demand::{Placement, Spot};
use crate::engine::nodes::NodeId;
use crate::engine::peers::{Domain, Guests, Mark, Reach};
use crate::engine::search::{Bin, Failure, Steps};

pub struct Walk<'a> {
    pub survey: &'a Survey<'a>,
    pub bins: Vec<Bin>,
    /// For each lot, how many bundles are still to place.
    pub left: Vec<u32>,
    pub guests: Guests,
    /// For each bin, its domain under the strategy.
    pub domains: Vec<Option<Domain>>,
    /// The bundles in each.
    in_domain: FxHashMap<Option<Domain>, u32>,
    limits: Vec<Resources>,
    /// For each kind that has begun, its pool and its number of picks.
    pools: FxHashMap<usize, (usize, u32)>,
    /// The lots, the hardest first.
    order: Vec<usize>,
    /// Each is a lot and a bin.
    picks: Vec<(usize, usize)>,
    /// Fingerprints of sets of picks.
    visited: FxHashSet<u64>,
    has_backtracked: bool,
    /// Of the whole demand.
    total: Resources,
    /// Of each bin, for the lot that was looked at last. Only soft rules about pods change them.
    ratings: (Option<usize>, Vec<Rating>),
}

impl Survey<'_> {
    pub(super) fn place_stepwise(&self, steps: &mut Steps) -> Result<Placement, Failure> {
        let (demand, items) = (self.demand, &self.problem.items);
        let reach = demand.spread_key().map_or(Reach::Node, Reach::Label);
        let domain = |node: NodeId| reach.domain(node, self.trial.nodes());
        let mut in_domain = FxHashMap::default();
        for (&node, count) in &demand.held {
            *in_domain.entry(domain(node)).or_default() += count;
        }
        let order = (0..items.len()).sorted_by_cached_key(|&lot| {
            let needs_others =
                demand.lots[lot].members.iter().any(|member| !member.needs.is_empty());
            (
                needs_others,
                self.static_choices(lot),
                items[lot].allowed.count_ones(..),
                Reverse(items[lot].size.bulk()),
            )
        });
        let mut walk = Walk {
            survey: self,
            bins: self.problem.bins.clone(),
            left: items.iter().map(|item| item.count).collect(),
            guests: Guests::default(),
            domains: self.nodes.iter().map(|&node| domain(node)).collect(),
            in_domain,
            limits: self.problem.pools.clone(),
            pools: FxHashMap::default(),
            order: order.collect(),
            picks: Vec::new(),
            visited: FxHashSet::default(),
            has_backtracked: false,
            total: demand.total(),
            ratings: (None, Vec::new()),
        };
        if !(walk.could_finish() && walk.extend(0, steps)?) {
            return Err(Failure::Impossible);
        }
        // Volumes are handed out in the order of the placement.
        let keeps_order = demand.members().any(|member| !member.open_claims.is_empty());
        let picks = walk
            .picks
            .into_iter()
            .sorted_by_key(|&(lot, bin)| (!keeps_order).then_some((bin, lot)))
            .dedup_with_count();
        let spot = |(count, (lot, bin))| Spot { lot, node: self.nodes[bin], count: count as u32 };
        Ok(picks.map(spot).collect())
    }

    /// How many static volumes a lot's fussiest claim can choose from.
    fn static_choices(&self, lot: usize) -> usize {
        let nodes = || {
            self.problem.items[lot].allowed.ones().map(|bin| &self.trial.nodes()[self.nodes[bin]])
        };
        let claims = self.demand.lots[lot].members.iter().flat_map(|member| &member.open_claims);
        let choices = claims.map(|claim| {
            nodes().flat_map(|node| self.trial.storage.static_volumes(claim, node)).count()
        });
        choices.filter(|&count| count > 0).min().unwrap_or(usize::MAX)
    }
}

impl Walk<'_> {
    /// Whether the rest can be placed. The first way down never runs out of steps, as a greedy pass does not.
    fn extend(&mut self, state: u64, steps: &mut Steps) -> Result<bool, Failure> {
        let lots = self.order.iter().copied().filter(|&lot| self.left[lot] > 0).collect_vec();
        if lots.is_empty() {
            return Ok(true);
        }
        if self.has_backtracked && !self.is_hopeful(steps)? {
            return Ok(false);
        }
        let mut members = lots.iter().flat_map(|&lot| &self.survey.demand.lots[lot].members);
        let firsts = if members.any(|member| member.depends_on_order()) { lots.len() } else { 1 };
        for &lot in &lots[..firsts] {
            let mut untried = self.survey.problem.items[lot].allowed.clone();
            while let Some(bin) = self.best_bin(lot, &untried) {
                untried.remove(bin);
                match self.has_backtracked {
                    true => steps.spend(self.bins.len())?,
                    false => steps.spent += self.bins.len() as u64,
                }
                let (next, guests) =
                    (state.wrapping_add(Mark::of((lot, bin)).0), self.guests.len());
                if self.visited.contains(&next) || !self.admit(lot, bin) {
                    continue;
                }
                self.visited.insert(next);
                self.put(lot, bin);
                // A large group makes a deep search.
                if stacker::maybe_grow(64 << 10, 4 << 20, || self.extend(next, steps))? {
                    return Ok(true);
                }
                self.take_back(lot, bin);
                self.guests.truncate(self.survey.trial, guests);
                self.has_backtracked = true;
                if !self.is_hopeful(steps)? {
                    return Ok(false);
                }
            }
        }
        Ok(false)
    }

    fn is_hopeful(&self, steps: &mut Steps) -> Result<bool, Failure> {
        steps.spend(4 * self.bins.len() * self.left.iter().filter(|&&left| left > 0).count())?;
        Ok(self.could_finish())
    }

    fn best_bin(&mut self, lot: usize, untried: &FixedBitSet) -> Option<usize> {
        let Survey { trial, demand, nodes, .. } = self.survey;
        let members = &demand.lots[lot].members;
        let has_tastes = members.iter().any(|member| member.tastes().next().is_some());
        let judge = |member| {
            let judge = trial.judge(member, &self.guests);
            judge.expecting(|mark| members.len() > 1 && members.iter().any(|m| m.wears(mark)))
        };
        let judges = members.iter().map(judge).collect_vec();
        if has_tastes || self.ratings.0 != Some(lot) {
            let rating = |bin| self.survey.rating(lot, bin, &judges, &self.total);
            self.ratings = (Some(lot), (0..self.bins.len()).map(rating).collect());
        }
        let mut best = None;
        for bin in untried.ones() {
            let crowding = match demand.spreads() {
                true => (self.bundles_near(bin), self.bins[bin].held),
                false => (0, u32::from(self.bins[bin].held == 0)),
            };
            let rank = (self.ratings.1[bin], crowding, bin);
            if best.is_none_or(|best| rank < best)
                && self.has_room(lot, bin)
                && judges.iter().all(|judge| judge.clash(nodes[bin]).is_none())
            {
                best = Some(rank);
            }
        }
        best.map(|(.., bin)| bin)
    }

    /// Whether the node, the partition and the strategy take one more.
    pub fn has_room(&self, lot: usize, bin: usize) -> bool {
        let (item, Bin { room, pool, held }) = (&self.survey.problem.items[lot], &self.bins[bin]);
        let suits_strategy = match self.survey.demand.strategy {
            Strategy::StrictSpread => self.domains[bin].is_some() && self.bundles_near(bin) == 0,
            Strategy::StrictPack => *held > 0 || self.in_domain.values().all(|&count| count == 0),
            _ => true,
        };
        suits_strategy
            && item.size.fits_in(room)
            && item.size.within(&self.limits[*pool])
            && self.pools.get(&item.family).is_none_or(|&(own, picks)| picks == 0 || own == *pool)
    }

    fn bundles_near(&self, bin: usize) -> u32 {
        self.in_domain.get(&self.domains[bin]).copied().unwrap_or(0)
    }

    fn admit(&mut self, lot: usize, bin: usize) -> bool {
        let Survey { trial, demand, nodes, .. } = self.survey;
        let members = demand.lots[lot].members.iter();
        self.guests.admit_all(trial, members.map(|member| (member, nodes[bin])).collect())
    }

    fn put(&mut self, lot: usize, bin: usize) {
        let (item, pool) = (&self.survey.problem.items[lot], self.bins[bin].pool);
        self.bins[bin].room -= &item.size;
        self.bins[bin].held += 1;
        self.limits[pool] = self.limits[pool].left_after(&item.size);
        *self.in_domain.entry(self.domains[bin]).or_default() += 1;
        let kind = self.pools.entry(item.family).or_default();
        *kind = (pool, kind.1 + 1);
        self.left[lot] -= 1;
        self.picks.push((lot, bin));
    }

    fn take_back(&mut self, lot: usize, bin: usize) {
        let item = &self.survey.problem.items[lot];
        self.bins[bin].room += &item.size;
        self.bins[bin].held -= 1;
        self.limits[self.bins[bin].pool].top_up(&item.size);
        *self.in_domain.entry(self.domains[bin]).or_default() -= 1;
        self.pools.entry(item.family).or_default().1 -= 1;
        self.left[lot] += 1;
        self.picks.pop();
    }
}
