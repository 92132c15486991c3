//! Chooses domains: one of the required level, and as few as possible of each preferred one. Of the domains
//! that fit it takes the tightest, so that large domains stay whole.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::{from_fn, successors};

use itertools::Itertools;

use super::{Arranger, Goal};
use crate::api::Strategy;
use crate::engine::model::{Name, NodeId, Resources, Segment};
use crate::engine::placement::accelerators::wastes_accelerators;
use crate::engine::placement::request::Placement;
use crate::engine::placement::search::{Failure, Steps};

/// The steps for finding the fewest domains. After that the largest domains are taken.
const FEWER_DOMAINS_STEPS: u64 = 500_000;

/// The values of the levels down to a domain's own. A node that lacks a label is a domain by itself.
type Path = Vec<Result<Name, NodeId>>;

#[derive(Default)]
struct DomainCapacity {
    bins: Vec<usize>,
    /// An upper bound on the bundles that fit in the domain.
    slots: u64,
    free: Resources,
    /// The group has bundles there already.
    is_held: bool,
}

impl Arranger<'_> {
    pub(super) fn within_topology(&self, steps: &mut Steps) -> Result<Placement, Failure> {
        let topology = &self.request.topology;
        let preferred = topology.preferred.iter().filter(|_| self.goal == Goal::Best);
        let levels = topology.required.iter().chain(preferred).cloned().collect_vec();
        if levels.is_empty() {
            return self.arrange(steps);
        }
        // Try the preferred partitions first, and in them the nodes with the fewest drawbacks.
        let total = self.request.total();
        let drawbacks = self.nodes.iter().map(|&node| {
            let is_unlabelled = self.path(node, &levels).iter().any(Result::is_err);
            (
                is_unlabelled,
                self.goal == Goal::Best
                    && !self.request.spreads()
                    && wastes_accelerators(&self.snapshot.nodes()[node], &total),
            )
        });
        let drawbacks = drawbacks.collect_vec();
        let last_pool = self.problem.pools.len().saturating_sub(1);
        let first_pool = if self.problem.pools_are_ranked { 0 } else { last_pool };
        let tolerances = [(false, false), (false, true), (true, true)];
        let choices = (first_pool..=last_pool).cartesian_product(tolerances).map(|(pool, most)| {
            let is_chosen =
                |&bin: &usize| self.problem.bins[bin].pool <= pool && drawbacks[bin] <= most;
            (0..self.nodes.len()).filter(is_chosen).collect_vec()
        });
        let mut outcome = Err(Failure::Impossible);
        for bins in choices.dedup() {
            let deadline = steps.spent + FEWER_DOMAINS_STEPS;
            outcome = self.narrowed(bins).choose_domains(&levels, 0, deadline, steps);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Chooses the domains of the level at this depth, and then of those below.
    fn choose_domains(
        &self,
        levels: &[Name],
        depth: usize,
        deadline: u64,
        steps: &mut Steps,
    ) -> Result<Placement, Failure> {
        if depth == levels.len() {
            return self.arrange(steps);
        }
        let is_required = depth == 0 && self.request.topology.required.is_some();
        if !is_required {
            Arranger { goal: Goal::Any, ..self.narrowed(0..self.nodes.len()) }.arrange(steps)?;
        }
        steps.spent += (self.nodes.len() * self.problem.items.len()) as u64;
        let (held, others): (Vec<_>, Vec<_>) =
            self.domains(&levels[..=depth]).partition(|d| d.is_held);
        let slots = others.iter().map(|domain| domain.slots).collect_vec();
        let needed =
            u64::from(self.request.count()).saturating_sub(held.iter().map(|d| d.slots).sum());
        let total = self.request.total();
        let try_with = |chosen: &[usize], steps: &mut Steps| {
            let domains = held.iter().chain(chosen.iter().map(|&domain| &others[domain]));
            steps.spent += chosen.len() as u64 + 1;
            let free: Resources = domains.clone().flat_map(|domain| domain.free.iter()).collect();
            total.fits_in(&free).then_some(()).ok_or(Failure::Impossible)?;
            let narrowed = self.narrowed(domains.flat_map(|domain| domain.bins.iter().copied()));
            narrowed.choose_domains(levels, depth + 1, deadline, steps)
        };

        let (mut best, mut failure) = (None::<(Vec<usize>, Placement)>, Failure::Impossible);
        let most = if is_required { usize::from(held.is_empty()) } else { others.len() };
        'sizes: for size in 0..=most {
            for chosen in covers(&slots, size, needed) {
                match try_with(&chosen, steps) {
                    Ok(placement) => {
                        let counts = self.domains_used(&placement, levels, depth + 1);
                        best = best
                            .into_iter()
                            .chain([(counts, placement)])
                            .min_by(|a, b| a.0.cmp(&b.0));
                    }
                    Err(Failure::OutOfSteps) => failure = Failure::OutOfSteps,
                    Err(Failure::Impossible) => {}
                }
                let is_unbeatable =
                    |(counts, _): &(Vec<usize>, _)| counts.iter().all(|&n| n <= size.max(1));
                let is_out_of_time = steps.spent > deadline && (best.is_some() || !is_required);
                if is_out_of_time || best.as_ref().is_some_and(is_unbeatable) {
                    break 'sizes;
                }
            }
            if best.is_some() {
                break;
            }
        }
        best.map(|(_, placement)| placement).ok_or(failure).or_else(|failure| {
            let sizes =
                successors(Some(1), |&size| (size < most).then(|| most.min(size + 1 + size / 4)));
            let largest =
                sizes.map(|size| (others.len().saturating_sub(size)..others.len()).collect_vec());
            let mut tries =
                largest.take_while(|_| !is_required).map(|chosen| try_with(&chosen, steps));
            tries.find(Result::is_ok).unwrap_or(Err(failure))
        })
    }

    fn path(&self, node: NodeId, levels: &[Name]) -> Path {
        let facts = self.snapshot.nodes().get(node).and_then(|node| node.facts());
        levels
            .iter()
            .map(|key| facts.and_then(|facts| facts.label(key)).cloned().ok_or(node))
            .collect()
    }

    /// The domains of the last of these levels, the tightest first.
    fn domains(&self, levels: &[Name]) -> impl Iterator<Item = DomainCapacity> {
        let pod_sets = self.request.pod_sets.iter();
        let is_one_to_a_node = self.request.strategy == Strategy::StrictSpread
            || pod_sets
                .map(|pod_set| pod_set.members.iter().flat_map(|m| m.self_exclusions()).next())
                .all_equal()
                && self.request.pod_sets[0].members.iter().any(|member| member.is_one_to_a_node());
        let mut domains: BTreeMap<Path, DomainCapacity> = BTreeMap::new();
        let mut by_segment_domain: BTreeMap<&Name, BTreeMap<Path, u64>> = BTreeMap::new();
        let segment = self.segment_if_all_are_whole();
        for (index, bin) in self.problem.bins.iter().enumerate() {
            let items = self.problem.items.iter().filter(|item| item.allowed.contains(index));
            let copies = items.map(|item| u64::from(item.size.copies_in(&bin.free)));
            let slots =
                if is_one_to_a_node { copies.max().unwrap_or(0).min(1) } else { copies.sum() };
            let (node, path) =
                (&self.snapshot.nodes()[self.nodes[index]], self.path(self.nodes[index], levels));
            if let Some(value) = segment.and_then(|segment| node.label(&segment.key)) {
                *by_segment_domain.entry(value).or_default().entry(path.clone()).or_default() +=
                    slots;
            }
            let domain = domains.entry(path).or_default();
            domain.bins.push(index);
            domain.slots += slots;
            domain.free += &bin.free.positive();
            domain.is_held |= bin.held > 0;
        }
        // What whole segments leave over in their domain is of no use.
        let within_one = by_segment_domain
            .into_values()
            .filter_map(|parts| parts.into_iter().exactly_one().ok());
        for ((path, slots), segment) in within_one.cartesian_product(segment) {
            domains
                .entry(path)
                .and_modify(|domain| domain.slots -= slots % u64::from(segment.size));
        }
        domains.into_values().sorted_by_key(|domain| domain.slots)
    }

    fn segment_if_all_are_whole(&self) -> Option<&Segment> {
        let segment = self.request.topology.segment.as_ref()?;
        self.request
            .segment_classes()
            .iter()
            .all(|class| class.width() == segment.size)
            .then_some(segment)
    }

    /// How many domains a placement uses at each level, from this depth on.
    fn domains_used(&self, placement: &Placement, levels: &[Name], depth: usize) -> Vec<usize> {
        let nodes = placement
            .iter()
            .map(|allocation| allocation.node)
            .chain(self.request.held.keys().copied());
        let used = |level| {
            nodes.clone().map(|n| self.path(n, &levels[..=level])).collect::<BTreeSet<_>>().len()
        };
        (depth..levels.len()).map(used).collect()
    }
}

/// The ways to choose `size` of these ascending amounts that they add up to what is needed, those
/// with the smallest amounts first.
fn covers(amounts: &[u64], size: usize, needed: u64) -> impl Iterator<Item = Vec<usize>> {
    let sums = amounts.iter().rev().take(size).scan(0, |sum, amount| {
        *sum += amount;
        Some(*sum)
    });
    let largest = [0].into_iter().chain(sums).collect_vec();
    let (mut chosen, mut sum) = (Vec::<usize>::new(), 0);
    let mut next = largest.get(size).filter(|&&most| most >= needed).map(|_| 0);
    from_fn(move || {
        loop {
            let (start, left) = (next?, size - chosen.len());
            let cover = (left == 0).then(|| chosen.clone());
            let first = left.checked_sub(1).map(|rest| {
                start + amounts[start..].partition_point(|own| sum + own + largest[rest] < needed)
            });
            if let Some(first) = first.filter(|first| first + left <= amounts.len()) {
                chosen.push(first);
                (sum, next) = (sum + amounts[first], Some(first + 1));
            } else {
                next = chosen.pop().inspect(|&last| sum -= amounts[last]).map(|last| last + 1);
            }
            if cover.is_some() {
                return cover;
            }
        }
    })
}
