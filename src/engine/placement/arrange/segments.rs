//! Chooses a domain for each segment. Segments that are alike are counted and not tried one by one, so
//! the search backtracks only where unlike segments compete, or where a rule spans domains.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Arranger, Goal};
use crate::api::Strategy;
use crate::engine::model::{Resources, Segment};
use crate::engine::placement::request::{Allocation, Placement, PodSet};
use crate::engine::placement::search::{Failure, Item, Problem, Steps};
use crate::engine::placement::segments::SegmentClass;

/// What it costs to undo one choice.
const STEPS_PER_BACKTRACK: usize = 20;

/// The bins of one pool that share a value of the segments' label.
struct SegmentDomain {
    pool: usize,
    bins: Vec<usize>,
}

/// Some bundles of one pod set, somewhere in one domain.
#[derive(Clone, Copy)]
struct Load {
    domain: usize,
    pod_set: usize,
    count: u32,
}

/// A domain, and the most segments of a class that it takes.
type Opening = (usize, u32);

struct SegmentSearch<'a> {
    arranger: &'a Arranger<'a>,
    domains: Vec<SegmentDomain>,
    /// The classes with the fewest segments first. The last class is settled by counting.
    classes: &'a [SegmentClass],
    loads: Vec<Load>,
}

impl Arranger<'_> {
    pub(super) fn in_segments(
        &self,
        segment: &Segment,
        steps: &mut Steps,
    ) -> Result<Placement, Failure> {
        let mut by_value: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (bin, &node) in self.nodes.iter().enumerate() {
            if let Some(value) = self.snapshot.nodes()[node].label(&segment.key) {
                by_value.entry((self.problem.bins[bin].pool, value)).or_default().push(bin);
            }
        }
        let domains = by_value.into_iter().map(|((pool, _), bins)| SegmentDomain { pool, bins });
        let mut classes = self.request.segment_classes();
        classes.sort_by_key(|class| (class.segments, Reverse(class.width())));
        steps.spent += (self.nodes.len() * self.request.pod_sets.len()) as u64;

        let mut search = SegmentSearch {
            arranger: self,
            domains: domains.collect(),
            classes: &classes,
            loads: Vec::new(),
        };
        if !search.has_enough_whole_segments(segment.size) {
            return Err(Failure::Impossible);
        }
        if classes.len() > 1 {
            self.problem.solve(steps)?;
        }
        search.place_class(0, steps)?.ok_or(Failure::Impossible)
    }

    /// How many bundles of a pod set a bin takes, if it gets no others.
    fn copies(&self, pod_set: usize, bin: usize) -> u32 {
        let (item, own) = (&self.problem.items[pod_set], &self.problem.bins[bin]);
        let is_taken = self.request.strategy == Strategy::StrictSpread && own.held > 0;
        let most = if self.request.is_one_to_a_node(&self.request.pod_sets[pod_set]) {
            1
        } else {
            u32::MAX
        };
        if item.allowed.contains(bin) && !is_taken {
            item.size.copies_in(&own.free).min(most)
        } else {
            0
        }
    }
}

impl SegmentSearch<'_> {
    fn kind_of(&self, pod_set: usize) -> usize {
        self.arranger.request.pod_sets[pod_set].kind
    }

    /// A bound for all the segments whose bundles have one size. Without it, the search would try such
    /// classes in every order, as for the Jobs of a JobSet.
    fn has_enough_whole_segments(&self, size: u32) -> bool {
        let Arranger { request, problem, .. } = self.arranger;
        let size_of = |&(pod_set, _): &(usize, u32)| &request.pod_sets[pod_set].size;
        let whole = self.classes.iter().filter(|class| class.width() == size);
        let uniform = whole.filter_map(|class| {
            Some((class.parts.iter().map(size_of).all_equal_value().ok()?, class))
        });
        uniform.into_group_map().into_iter().all(|(each, classes)| {
            // Pod sets whose members have other rules may share a node, although each is one to a node.
            let pod_sets =
                classes.iter().flat_map(|class| &class.parts).map(|&(pod_set, _)| pod_set);
            let mut by_rules: Vec<Vec<usize>> = Vec::new();
            for pod_set in pod_sets {
                let is_alike = |other: &&mut Vec<usize>| {
                    request.strategy == Strategy::StrictSpread
                        || request.pod_sets[other[0]].members == request.pod_sets[pod_set].members
                };
                match by_rules.iter_mut().find(is_alike) {
                    Some(alike) => alike.push(pod_set),
                    None => by_rules.push(vec![pod_set]),
                }
            }
            let on = |&bin: &usize| {
                let most = by_rules.iter().filter_map(|same| {
                    same.iter().map(|&own| self.arranger.copies(own, bin)).max()
                });
                u64::from(
                    most.fold(0, u32::saturating_add).min(each.copies_in(&problem.bins[bin].free)),
                )
            };
            let fit = self
                .domains
                .iter()
                .map(|domain| domain.bins.iter().map(on).sum::<u64>() / u64::from(size));
            fit.sum::<u64>() >= classes.iter().map(|class| u64::from(class.segments)).sum()
        })
    }

    /// Places the classes from this position on. All the bundles of a kind go into one pool.
    fn place_class(
        &mut self,
        position: usize,
        steps: &mut Steps,
    ) -> Result<Option<Placement>, Failure> {
        let Some(class) = self.classes.get(position) else {
            return self.place_loads(&self.loads, self.arranger.goal, steps);
        };
        let (arranger, kind) = (self.arranger, self.kind_of(class.parts[0].0));
        let of_kind = arranger.request.pod_sets.iter().filter(|own| own.kind == kind);
        let total: Resources = of_kind.flat_map(|own| own.size.times(own.count())).collect();
        let begun = self.loads.iter().find(|load| self.kind_of(load.pod_set) == kind);
        let begun = begun.map(|load| self.domains[load.domain].pool);

        for (pool, limit) in arranger.problem.pools.iter().enumerate() {
            if begun.is_none_or(|own| own == pool) && total.within(limit) {
                let openings = self.openings(class, pool, steps)?;
                if let Some(placement) = self.fill(position, &openings, class.segments, steps)? {
                    return Ok(Some(placement));
                }
            }
        }
        Ok(None)
    }

    /// The domains of a pool that take some segments of a class, in the order in which to fill them. For a
    /// class of one segment the numbers are only upper bounds, since the first that holds will do.
    fn openings(
        &mut self,
        class: &SegmentClass,
        pool: usize,
        steps: &mut Steps,
    ) -> Result<Vec<Opening>, Failure> {
        let mut openings = Vec::new();
        for domain in 0..self.domains.len() {
            let SegmentDomain { pool: own, bins } = &self.domains[domain];
            let fit = |&(pod_set, each): &(usize, u32)| {
                bins.iter()
                    .map(|&bin| self.arranger.copies(pod_set, bin))
                    .fold(0, u32::saturating_add)
                    / each
            };
            let mut most =
                if *own == pool { class.parts.iter().map(fit).min().unwrap_or(0) } else { 0 };
            steps.spent += (bins.len() * class.parts.len()) as u64;
            if class.segments > 1
                && most > 0
                && !self.takes(domain, class, most.min(class.segments), steps)?
            {
                let (mut enough, mut too_many) = (0, most.min(class.segments));
                while enough + 1 < too_many {
                    let middle = enough.midpoint(too_many);
                    if self.takes(domain, class, middle, steps)? {
                        enough = middle
                    } else {
                        too_many = middle
                    }
                }
                most = enough;
            }
            openings.extend((most > 0).then_some((domain, most)));
        }
        Ok(in_filling_order(openings, class.segments))
    }

    /// Puts so many more segments of a class into these domains, and then places the later classes.
    fn fill(
        &mut self,
        position: usize,
        openings: &[Opening],
        left: u32,
        steps: &mut Steps,
    ) -> Result<Option<Placement>, Failure> {
        if left == 0 {
            return self.place_class(position + 1, steps);
        }
        let class = &self.classes[position];
        let mut later: u64 = openings.iter().map(|&(_, most)| u64::from(most)).sum();
        for (tried, &(domain, most)) in openings.iter().enumerate() {
            later -= u64::from(most);
            let least = u64::from(left).saturating_sub(later).max(1) as u32;
            for segments in (least..=most.min(left)).rev() {
                if class.segments == 1 && !self.takes(domain, class, 1, steps)? {
                    continue;
                }
                let before = self.loads.len();
                self.loads.extend(loads_of(class, domain, segments));
                // Many domains make a deep search.
                let rest = || self.fill(position, &openings[tried + 1..], left - segments, steps);
                if let Some(placement) = stacker::maybe_grow(64 << 10, 4 << 20, rest)? {
                    return Ok(Some(placement));
                }
                self.loads.truncate(before);
                steps.spend(STEPS_PER_BACKTRACK + openings.len())?;
            }
        }
        Ok(None)
    }

    /// Whether a domain takes segments of a class beside its other loads. Their number is within what
    /// counting allows, which settles it for one pod set. Members that may need others in another domain
    /// are left to the final placement.
    fn takes(
        &self,
        domain: usize,
        class: &SegmentClass,
        segments: u32,
        steps: &mut Steps,
    ) -> Result<bool, Failure> {
        let there = self.loads.iter().copied().filter(|load| load.domain == domain);
        let loads = there.chain(loads_of(class, domain, segments)).collect_vec();
        let mut members =
            loads.iter().flat_map(|load| &self.arranger.request.pod_sets[load.pod_set].members);
        Ok(loads.len() == 1
            || members.any(|own| own.depends_on_order())
            || self.place_loads(&loads, Goal::Any, steps)?.is_some())
    }

    /// Chooses the nodes for these loads, each within its domain.
    fn place_loads(
        &self,
        loads: &[Load],
        goal: Goal,
        steps: &mut Steps,
    ) -> Result<Option<Placement>, Failure> {
        let Arranger { request, problem, nodes, snapshot, .. } = self.arranger;
        let held = problem.bins.iter().positions(|bin| bin.held > 0).take(request.held.len());
        let in_domains =
            loads.iter().flat_map(|load| self.domains[load.domain].bins.iter().copied());
        let bins = in_domains.chain(held).sorted_unstable().dedup().collect_vec();

        let pod_sets = loads.iter().map(|load| {
            let own = &request.pod_sets[load.pod_set];
            PodSet { indexes: own.indexes[..load.count as usize].to_vec(), ..own.clone() }
        });
        let items = loads.iter().map(|load| {
            let item = &problem.items[load.pod_set];
            let allowed =
                self.domains[load.domain].bins.iter().filter(|&&bin| item.allowed.contains(bin));
            let allowed = allowed.filter_map(|bin| bins.binary_search(bin).ok()).collect();
            Item { size: item.size.clone(), count: load.count, family: item.family, allowed }
        });
        let part = Arranger {
            snapshot,
            request: &request.with_pod_sets(pod_sets.collect()),
            goal,
            nodes: bins.iter().map(|&bin| nodes[bin]).collect(),
            problem: Problem {
                items: items.collect(),
                bins: bins.iter().map(|&bin| problem.bins[bin].clone()).collect(),
                pools: problem.pools.clone(),
                ..*problem
            },
        };
        match part.arrange_freely(steps) {
            Ok(placement) => {
                let original =
                    |at: Allocation| Allocation { pod_set: loads[at.pod_set].pod_set, ..at };
                Ok(Some(placement.into_iter().map(original).collect()))
            }
            Err(Failure::Impossible) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}

fn loads_of(class: &SegmentClass, domain: usize, segments: u32) -> impl Iterator<Item = Load> {
    class.parts.iter().map(move |&(pod_set, each)| Load { domain, pod_set, count: each * segments })
}

/// The largest domains until one can take all the rest, and then the tightest that can. So the segments
/// lie in few domains, and a large domain is not broken up for a few of them.
fn in_filling_order(mut openings: Vec<Opening>, mut wanted: u32) -> Vec<Opening> {
    openings.sort_by_key(|&(_, most)| Reverse(most));
    let mut filled = 0;
    while let Some(&(_, most)) = openings.get(filled).filter(|&&(_, most)| most < wanted) {
        (wanted, filled) = (wanted - most, filled + 1);
    }
    openings[filled..].sort_by_key(|&(_, most)| (most < wanted, most));
    openings
}
