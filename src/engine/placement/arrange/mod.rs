//! Chooses the nodes for a group's bundles. From the outside in: risky nodes are left out if they can be,
//! `topology.rs` chooses the group's domains, `segments.rs` those of its segments, soft rules choose among
//! their nodes, and the group's strategy packs or spreads the bundles on those.

mod bounds;
mod segments;
mod stepwise;
mod topology;

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::accelerators::{strands_accelerators, wastes_accelerators};
use super::constraints::{AssumedPods, PodFilter};
use super::remaining_quota::RemainingQuota;
use super::request::{Allocation, Placement, PlacementRequest, PodSet};
use super::search::{Bin, Failure, Item, POLISH_STEPS, Problem, Steps};
use super::snapshot::Snapshot;
use crate::api::Strategy;
use crate::engine::model::{Name, NodeId, Penalty, Resources, Risk};

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The placement that best meets the soft rules and the strategy.
    Best,
    /// Any placement that breaks no hard rule.
    Any,
}

/// The nodes that a request may use, as the bins of a packing problem whose items are its pod sets.
struct Arranger<'a> {
    snapshot: &'a Snapshot<'a>,
    request: &'a PlacementRequest,
    goal: Goal,
    nodes: Vec<NodeId>,
    problem: Problem,
}

impl<'a> Snapshot<'a> {
    /// The quota that is left in each partition that a request may use.
    pub fn quota_for(&self, request: &PlacementRequest) -> RemainingQuota {
        let mut quota = self.remaining_quota(&request.queue);
        // A kind of bundle is repaired in the partition that it is in, even if the queue no longer lists that partition.
        for partition in request.pod_sets.iter().filter_map(|pod_set| pod_set.partition.as_ref()) {
            if quota.left_in(partition).is_none() {
                quota
                    .partitions
                    .push((partition.clone(), self.quota_left(&request.queue, Some(partition))));
            }
        }
        quota
    }

    /// Places the whole request, or none of it.
    pub fn place(
        &self,
        request: &PlacementRequest,
        goal: Goal,
        steps: &mut Steps,
    ) -> Result<Placement, Failure> {
        steps.spent += 10;
        let mut quota = self.quota_for(request);
        if !request.charge().within(&quota.overall) {
            return Err(Failure::Impossible);
        }
        let surcharge = request.surcharge();
        if !surcharge.is_empty() {
            quota.partitions.retain(|(_, left)| surcharge.within(left));
            quota.partitions.iter_mut().for_each(|(_, left)| *left = left.left_after(&surcharge));
        }
        Arranger::new(self, request, goal, quota, steps).on_safest_nodes(steps)
    }

    /// For each pod set, the filters of its members. They leave out the rules that the members could
    /// satisfy for each other.
    pub fn filters_of(
        &'a self,
        request: &'a PlacementRequest,
        nobody: &'a AssumedPods,
    ) -> Vec<Vec<PodFilter<'a>>> {
        let matched = request.terms_matched_within();
        let filter =
            |member| PodFilter::new(self, member, nobody).expecting(|id| matched.contains(&id));
        request
            .pod_sets
            .iter()
            .map(|pod_set| pod_set.members.iter().map(filter).collect())
            .collect()
    }

    /// The pod sets that pass the static filters and these pod filters on a node.
    pub fn pod_sets_for<'d>(
        &self,
        node: NodeId,
        request: &'d PlacementRequest,
        filters: &[Vec<PodFilter>],
    ) -> impl Iterator<Item = &'d PodSet> {
        let pod_sets = request.pod_sets.iter().zip(filters).filter(move |(pod_set, filters)| {
            self.allows(request, pod_set, node) && filters.iter().all(|filter| filter.passes(node))
        });
        pod_sets.map(|(pod_set, _)| pod_set)
    }

    /// Whether the members' rules about other pods, volumes and devices hold, were they placed like this.
    pub fn upholds(&self, request: &PlacementRequest, placement: &[Allocation]) -> bool {
        let is_affected = request.is_constrained() || self.clearances().next().is_some();
        !is_affected
            || AssumedPods::default().admit_all(self, request.members_in(placement).collect())
    }
}

impl<'a> Arranger<'a> {
    fn new(
        snapshot: &'a Snapshot<'a>,
        request: &'a PlacementRequest,
        goal: Goal,
        RemainingQuota { partitions, are_ranked, .. }: RemainingQuota,
        steps: &mut Steps,
    ) -> Self {
        let nobody = AssumedPods::default();
        let filters = snapshot.filters_of(request, &nobody);
        let allows = |pod_set: usize, node| {
            snapshot.allows(request, &request.pod_sets[pod_set], node)
                && filters[pod_set].iter().all(|filter| filter.passes(node))
        };
        let (mut nodes, mut bins) = (Vec::new(), Vec::new());
        for (pool, (partition, left)) in partitions.iter().enumerate() {
            for (node, free) in bins_in(snapshot, (partition, left), request, goal, allows, steps) {
                nodes.push(node);
                bins.push(Bin { free, pool, held: request.held.get(&node).copied().unwrap_or(0) });
            }
        }
        steps.spent += (nodes.len() * request.pod_sets.len()) as u64 + u64::from(request.count());
        let items = request.pod_sets.iter().enumerate().map(|(index, pod_set)| {
            let allowed = nodes.iter().positions(|&node| allows(index, node)).collect();
            Item {
                size: pod_set.size.clone(),
                count: pod_set.count(),
                family: pod_set.kind,
                allowed,
            }
        });
        // The search spreads over nodes. For wider domains it only shows that there is capacity.
        let strategy =
            if request.spread_key().is_some() { Strategy::Spread } else { request.strategy };
        let problem = Problem {
            items: items.collect(),
            bins,
            pools: partitions.into_iter().map(|(_, left)| left).collect(),
            pools_are_ranked: are_ranked,
            strategy,
        };
        Self { snapshot, request, goal, nodes, problem }
    }

    /// A copy that has only these bins, and the bins in which the group has bundles already.
    fn narrowed(&self, bins: impl IntoIterator<Item = usize>) -> Self {
        let Problem { items, pools, pools_are_ranked, strategy, .. } = &self.problem;
        let held = self.problem.bins.iter().positions(|bin| bin.held > 0);
        let held = held.take(self.request.held.len());
        let kept = bins.into_iter().chain(held).sorted_unstable().dedup().collect_vec();
        let items = items.iter().map(|item| Item {
            size: item.size.clone(),
            allowed: kept.iter().positions(|&bin| item.allowed.contains(bin)).collect(),
            ..*item
        });
        let problem = Problem {
            items: items.collect(),
            bins: kept.iter().map(|&bin| self.problem.bins[bin].clone()).collect(),
            pools: pools.clone(),
            pools_are_ranked: *pools_are_ranked,
            strategy: *strategy,
        };
        Self { nodes: kept.iter().map(|&bin| self.nodes[bin]).collect(), problem, ..*self }
    }

    /// Of the placements, one whose riskiest node is the least risky.
    fn on_safest_nodes(&self, steps: &mut Steps) -> Result<Placement, Failure> {
        let mut best = self.within_topology(steps)?;
        let risk = |node| self.request.risk(node, self.snapshot.cluster());
        let worst = best.iter().map(|at| risk(at.node)).max().filter(|_| self.goal == Goal::Best);
        let Some(worst) = worst.filter(|&worst| worst > Risk::NONE) else { return Ok(best) };

        let risks = self.nodes.iter().map(|&node| risk(node)).collect_vec();
        let bounds = risks
            .iter()
            .copied()
            .filter(|&own| own < worst)
            .sorted_unstable()
            .dedup()
            .collect_vec();
        let mut untried = &bounds[..];
        // Usually the nodes without any risk will do, so the bisection begins with those.
        let mut middle = 0;
        while !untried.is_empty() {
            let mut safer = self.narrowed(0..self.nodes.len());
            let kept =
                risks.iter().positions(|&own| own <= untried[middle]).collect::<FixedBitSet>();
            safer.problem.items.iter_mut().for_each(|item| item.allowed.intersect_with(&kept));
            let mut own_steps = Steps::new(POLISH_STEPS);
            match safer.within_topology(&mut own_steps) {
                Ok(placement) => (best, untried) = (placement, &untried[..middle]),
                Err(_) => untried = &untried[middle + 1..],
            }
            steps.spent += own_steps.spent;
            middle = untried.len() / 2;
        }
        Ok(best)
    }

    /// Places the request by every rule but the group's own topology levels.
    fn arrange(&self, steps: &mut Steps) -> Result<Placement, Failure> {
        match &self.request.topology.segment {
            Some(segment) if self.request.strategy != Strategy::StrictPack => {
                self.in_segments(segment, steps)
            }
            _ => self.arrange_freely(steps),
        }
    }

    /// Places the request by every rule but topology.
    fn arrange_freely(&self, steps: &mut Steps) -> Result<Placement, Failure> {
        steps.spent += (self.nodes.len() * self.request.pod_sets.len()) as u64;
        let plain = self.solve(&self.problem, steps)?;
        let is_best = self.goal == Goal::Best;
        let is_sound = |placement: &Placement| self.snapshot.upholds(self.request, placement);
        let spreads_widely = self.request.spread_key().is_some();
        if spreads_widely && (is_best || self.request.strategy == Strategy::StrictSpread) {
            return self.place_stepwise(steps);
        }
        if is_best && self.request.has_soft_rules_within() {
            return self
                .place_stepwise(steps)
                .or_else(|failure| Some(plain).filter(is_sound).ok_or(failure));
        }
        let favoured = is_best.then(|| self.on_favoured_nodes(steps)).flatten();
        Some(favoured.unwrap_or(plain))
            .filter(is_sound)
            .map_or_else(|| self.place_stepwise(steps), Ok)
    }

    fn solve(&self, problem: &Problem, steps: &mut Steps) -> Result<Placement, Failure> {
        let picks = problem.solve(steps)?.into_iter().sorted_by_key(|pick| pick.bin);
        Ok(picks
            .map(|pick| Allocation {
                pod_set: pick.item,
                node: self.nodes[pick.bin],
                count: pick.count,
            })
            .collect())
    }

    /// Tries each pod set's best nodes, and then ever more nodes. None if it takes all the nodes.
    fn on_favoured_nodes(&self, steps: &mut Steps) -> Option<Placement> {
        let (nobody, total) = (AssumedPods::default(), self.request.total());
        let filters = self.snapshot.filters_of(self.request, &nobody);
        let ratings = self.problem.items.iter().enumerate().map(|(pod_set, item)| {
            let rated = item
                .allowed
                .ones()
                .map(|bin| (self.rating(pod_set, bin, &filters[pod_set], &total), bin));
            rated.collect_vec()
        });
        let ratings = ratings.collect_vec();
        // With ranked partitions, a later one's nodes are all worse than an earlier one's.
        let differ =
            |rated: &Vec<(Rating, usize)>| !rated.iter().map(|(r, _)| (r.1, r.2)).all_equal();
        if !ratings.iter().any(differ) {
            return None;
        }
        let tiers = ratings
            .iter()
            .map(|rated| rated.iter().map(|r| r.0).sorted_unstable().dedup().collect_vec());
        let (tiers, mut problem) = (tiers.collect_vec(), self.problem.clone());
        let widths = std::iter::successors(Some(1), |width| Some(width + 1 + width / 4));
        widths.take_while(|&width| tiers.iter().any(|tiers| width < tiers.len())).find_map(
            |width| {
                for ((item, rated), tiers) in problem.items.iter_mut().zip(&ratings).zip(&tiers) {
                    let is_favoured = |(rating, _): &&(Rating, usize)| {
                        tiers.get(width).is_none_or(|next| rating < next)
                    };
                    item.allowed =
                        rated.iter().filter(is_favoured).map(|r| r.1).collect::<FixedBitSet>();
                }
                let mut own_steps = Steps::new(POLISH_STEPS);
                let placement = self.solve(&problem, &mut own_steps).ok();
                steps.spent += own_steps.spent + self.nodes.len() as u64;
                placement
            },
        )
    }

    fn rating(
        &self,
        pod_set: usize,
        bin: usize,
        filters: &[PodFilter],
        total: &Resources,
    ) -> Rating {
        let (id, nodes) = (self.nodes[bin], self.snapshot.nodes());
        let by_rules =
            self.request.pod_sets[pod_set].shapes.iter().map(|shape| shape.penalty(&nodes[id]));
        let all = by_rules.chain(filters.iter().map(|filter| filter.penalty(id)));
        Rating(
            if self.problem.pools_are_ranked { self.problem.bins[bin].pool } else { 0 },
            all.fold(Penalty::default(), |sum, one| sum + one),
            !self.request.spreads() && wastes_accelerators(&nodes[id], total),
        )
    }
}

/// The rank of a node's partition, its penalty, and whether its accelerators would go unused. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rating(usize, Penalty, bool);

/// The nodes of a partition that may take a bundle or have one, with their free capacity, the best first.
fn bins_in(
    snapshot: &Snapshot,
    (partition, quota_left): (&Name, &Resources),
    request: &PlacementRequest,
    goal: Goal,
    allows: impl Fn(usize, NodeId) -> bool,
    steps: &mut Steps,
) -> Vec<(NodeId, Resources)> {
    let nodes = snapshot.nodes();
    let may_go_here = |pod_set: &PodSet| {
        pod_set.partition.as_ref().is_none_or(|p| p == partition) && pod_set.size.within(quota_left)
    };
    let pod_sets = request
        .pod_sets
        .iter()
        .enumerate()
        .filter(|(_, pod_set)| may_go_here(pod_set))
        .collect_vec();
    let held = request.held.keys().copied();
    let held = held.filter(|&n| nodes.get(n).and_then(|n| n.partition()) == Some(partition));
    let mut bins = held.map(|node| (node, snapshot.free_on(node).into_owned())).collect_vec();
    let sizes = pod_sets.iter().map(|(_, pod_set)| &pod_set.size);
    let Some(largest) = sizes.clone().max_by_key(|size| size.bulk()) else { return bins };
    let least = sizes.fold(largest.bulk(), |least, size| least.combine(size.bulk(), u64::min));
    let first_will_do = goal == Goal::Any
        && request.count() == 1
        && !request.spreads()
        && !request.has_several_profiles();
    for node in snapshot.candidates(partition, least).filter(|n| !request.held.contains_key(n)) {
        steps.spent += 1;
        let free = snapshot.free_on(node);
        if pod_sets
            .iter()
            .any(|(index, pod_set)| pod_set.size.fits_in(&free) && allows(*index, node))
        {
            bins.push((node, free.into_owned()));
            if first_will_do {
                break;
            }
        }
    }
    if request.spreads() {
        bins.sort_by_cached_key(|(node, free)| {
            (wastes_accelerators(&nodes[*node], largest), Reverse(free.bulk()))
        });
    } else if goal == Goal::Best {
        bins.sort_by_cached_key(|(node, free)| strands_accelerators(&nodes[*node], largest, free));
    }
    if goal == Goal::Best {
        bins.sort_by_cached_key(|(node, _)| request.risk(*node, snapshot.cluster()));
    }
    bins
}
