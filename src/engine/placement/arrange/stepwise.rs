//! Places bundles one at a time, for members whose rules are about each other, and for a spread over
//! domains wider than a node. It backtracks where it must.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Arranger, Rating};
use crate::api::Strategy;
use crate::engine::model::{Domain, Fingerprint, NodeId, Resources, TopologyScope};
use crate::engine::placement::constraints::{AssumedPods, PodFilter};
use crate::engine::placement::request::{Allocation, Placement};
use crate::engine::placement::search::{Bin, Failure, Steps};

pub struct StepwiseSearch<'a> {
    pub arranger: &'a Arranger<'a>,
    pub bins: Vec<Bin>,
    /// For each pod set, how many bundles are still to place.
    pub left: Vec<u32>,
    pub assumed: AssumedPods,
    /// For each bin, its domain under the strategy.
    pub domains: Vec<Option<Domain>>,
    /// How many bundles each domain has.
    in_domain: FxHashMap<Option<Domain>, u32>,
    /// The quota that is left in each pool.
    limits: Vec<Resources>,
    /// For each kind that has begun, its pool and its number of picks.
    pools: FxHashMap<usize, (usize, u32)>,
    /// The pod sets, the hardest to place first.
    order: Vec<usize>,
    /// The choices so far, each a pod set and a bin.
    picks: Vec<(usize, usize)>,
    /// The sets of picks that have been tried.
    visited: FxHashSet<Fingerprint>,
    has_backtracked: bool,
    /// The size of the whole request.
    total: Resources,
    /// The last pod set that was rated, and its rating of each bin. Only soft rules about pods change those.
    ratings: (Option<usize>, Vec<Rating>),
}

impl Arranger<'_> {
    pub(super) fn place_stepwise(&self, steps: &mut Steps) -> Result<Placement, Failure> {
        let (request, items) = (self.request, &self.problem.items);
        let scope = request.spread_key().cloned().map_or(TopologyScope::Node, TopologyScope::Label);
        let domain = |node: NodeId| scope.domain(node, self.snapshot.nodes());
        let mut in_domain = FxHashMap::default();
        for (&node, count) in &request.held {
            *in_domain.entry(domain(node)).or_default() += count;
        }
        let order = (0..items.len()).sorted_by_cached_key(|&pod_set| {
            let needs_others =
                request.pod_sets[pod_set].members.iter().any(|member| !member.requires.is_empty());
            (
                needs_others,
                self.static_choices(pod_set),
                items[pod_set].allowed.count_ones(..),
                Reverse(items[pod_set].size.bulk()),
            )
        });
        let mut search = StepwiseSearch {
            arranger: self,
            bins: self.problem.bins.clone(),
            left: items.iter().map(|item| item.count).collect(),
            assumed: AssumedPods::default(),
            domains: self.nodes.iter().map(|&node| domain(node)).collect(),
            in_domain,
            limits: self.problem.pools.clone(),
            pools: FxHashMap::default(),
            order: order.collect(),
            picks: Vec::new(),
            visited: FxHashSet::default(),
            has_backtracked: false,
            total: request.total(),
            ratings: (None, Vec::new()),
        };
        if !(search.could_finish() && search.extend(Fingerprint::default(), steps)?) {
            return Err(Failure::Impossible);
        }
        // Volumes and devices are handed out in the order of the placement.
        let keeps_order = request.needs_devices()
            || request.members().any(|member| !member.open_claims.is_empty());
        let picks = search
            .picks
            .into_iter()
            .sorted_by_key(|&(pod_set, bin)| (!keeps_order).then_some((bin, pod_set)))
            .dedup_with_count();
        let allocation = |(count, (pod_set, bin))| Allocation {
            pod_set,
            node: self.nodes[bin],
            count: count as u32,
        };
        Ok(picks.map(allocation).collect())
    }

    /// The fewest static volumes that any claim of a pod set can choose from.
    fn static_choices(&self, pod_set: usize) -> usize {
        let nodes = || {
            self.problem.items[pod_set]
                .allowed
                .ones()
                .map(|bin| &self.snapshot.nodes()[self.nodes[bin]])
        };
        let claims =
            self.request.pod_sets[pod_set].members.iter().flat_map(|member| &member.open_claims);
        let choices = claims.map(|claim| {
            nodes().flat_map(|node| self.snapshot.storage().static_volumes(claim, node)).count()
        });
        choices.filter(|&count| count > 0).min().unwrap_or(usize::MAX)
    }
}

impl StepwiseSearch<'_> {
    /// Whether the remaining bundles can be placed. Steps can run out only after the first backtrack.
    fn extend(&mut self, state: Fingerprint, steps: &mut Steps) -> Result<bool, Failure> {
        let pod_sets =
            self.order.iter().copied().filter(|&pod_set| self.left[pod_set] > 0).collect_vec();
        if pod_sets.is_empty() {
            return Ok(true);
        }
        if self.has_backtracked && !self.is_hopeful(steps)? {
            return Ok(false);
        }
        let mut members =
            pod_sets.iter().flat_map(|&pod_set| &self.arranger.request.pod_sets[pod_set].members);
        let firsts =
            if members.any(|member| member.depends_on_order()) { pod_sets.len() } else { 1 };
        for &pod_set in &pod_sets[..firsts] {
            let mut untried = self.arranger.problem.items[pod_set].allowed.clone();
            while let Some(bin) = self.best_bin(pod_set, &untried) {
                untried.remove(bin);
                match self.has_backtracked {
                    true => steps.spend(self.bins.len())?,
                    false => steps.spent += self.bins.len() as u64,
                }
                let (next, assumed) = (state.with((pod_set, bin)), self.assumed.len());
                if self.visited.contains(&next) || !self.admit(pod_set, bin) {
                    continue;
                }
                self.visited.insert(next);
                self.put(pod_set, bin);
                // A large group makes a deep search.
                if stacker::maybe_grow(64 << 10, 4 << 20, || self.extend(next, steps))? {
                    return Ok(true);
                }
                self.take_back(pod_set, bin);
                self.assumed.truncate(self.arranger.snapshot, assumed);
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

    fn best_bin(&mut self, pod_set: usize, untried: &FixedBitSet) -> Option<usize> {
        let Arranger { snapshot, request, nodes, .. } = self.arranger;
        let members = &request.pod_sets[pod_set].members;
        let has_soft_rules = members.iter().any(|member| member.soft_terms().next().is_some());
        let filter = |member| {
            let filter = PodFilter::new(snapshot, member, &self.assumed);
            filter.expecting(|id| members.len() > 1 && members.iter().any(|m| m.matches(id)))
        };
        let filters = members.iter().map(filter).collect_vec();
        if has_soft_rules || self.ratings.0 != Some(pod_set) {
            let rating = |bin| self.arranger.rating(pod_set, bin, &filters, &self.total);
            self.ratings = (Some(pod_set), (0..self.bins.len()).map(rating).collect());
        }
        let mut best = None;
        for bin in untried.ones() {
            let crowding = match request.spreads() {
                true => (self.bundles_near(bin), self.bins[bin].held),
                false => (0, u32::from(self.bins[bin].held == 0)),
            };
            let rank = (self.ratings.1[bin], crowding, bin);
            if best.is_none_or(|best| rank < best)
                && self.has_capacity(pod_set, bin)
                && filters.iter().all(|filter| filter.passes(nodes[bin]))
            {
                best = Some(rank);
            }
        }
        best.map(|(.., bin)| bin)
    }

    /// Whether the node, the partition and the strategy allow one more bundle.
    pub fn has_capacity(&self, pod_set: usize, bin: usize) -> bool {
        let (item, Bin { free, pool, held }) =
            (&self.arranger.problem.items[pod_set], &self.bins[bin]);
        let suits_strategy = match self.arranger.request.strategy {
            Strategy::StrictSpread => self.domains[bin].is_some() && self.bundles_near(bin) == 0,
            Strategy::StrictPack => *held > 0 || self.in_domain.values().all(|&count| count == 0),
            _ => true,
        };
        suits_strategy
            && item.size.fits_in(free)
            && item.size.within(&self.limits[*pool])
            && self.pools.get(&item.family).is_none_or(|&(own, picks)| picks == 0 || own == *pool)
    }

    fn bundles_near(&self, bin: usize) -> u32 {
        self.in_domain.get(&self.domains[bin]).copied().unwrap_or(0)
    }

    fn admit(&mut self, pod_set: usize, bin: usize) -> bool {
        let Arranger { snapshot, request, nodes, .. } = self.arranger;
        let members = request.pod_sets[pod_set].members.iter();
        self.assumed.admit_all(snapshot, members.map(|member| (member, nodes[bin])).collect())
    }

    fn put(&mut self, pod_set: usize, bin: usize) {
        let (item, pool) = (&self.arranger.problem.items[pod_set], self.bins[bin].pool);
        self.bins[bin].free -= &item.size;
        self.bins[bin].held += 1;
        self.limits[pool] = self.limits[pool].left_after(&item.size);
        *self.in_domain.entry(self.domains[bin]).or_default() += 1;
        let kind = self.pools.entry(item.family).or_default();
        *kind = (pool, kind.1 + 1);
        self.left[pod_set] -= 1;
        self.picks.push((pod_set, bin));
    }

    fn take_back(&mut self, pod_set: usize, bin: usize) {
        let item = &self.arranger.problem.items[pod_set];
        self.bins[bin].free += &item.size;
        self.bins[bin].held -= 1;
        self.limits[self.bins[bin].pool].top_up(&item.size);
        *self.in_domain.entry(self.domains[bin]).or_default() -= 1;
        self.pools.entry(item.family).or_default().1 -= 1;
        self.left[pod_set] += 1;
        self.picks.pop();
    }
}
