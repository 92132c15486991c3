//! Works out why something waits. That costs a look at every node, so it is done only on request.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::census::{Census, Subject};
use super::group::Group;
use super::lines::LineId;
use super::matching::Wish;
use super::reason::{Fullness, WayOut};
use super::reserve::{Demand, Setback};
use super::resources::Measure;
use super::search::Steps;
use super::seating::{Unseated, overflows};
use super::standing::At;
use super::waiting::Work;
use super::{Engine, GroupId, Name, PodId, Reason, Resources, Shape};
use crate::api::Strategy;

const MOST_HOLDERS_NAMED: usize = 3;
/// For finding out whether only a limit is in a group's way.
const TRIAL_STEPS: u64 = 200_000;

/// Explains one state of the engine, each line and group once.
pub struct Explainer<'a> {
    engine: &'a Engine,
    known: FxHashMap<Work, Option<Reason>>,
}

impl<'a> Explainer<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self { engine, known: FxHashMap::default() }
    }

    /// Roughly how many nodes it has looked at.
    pub fn cost(&self) -> usize {
        self.known.len() * self.engine.ledger.nodes().count()
    }

    /// None if the pod has room, or is about to get some.
    pub fn pod(&mut self, pod: PodId) -> Option<Reason> {
        match &self.engine.pods.get(&pod)?.standing.at {
            At::Aside(reason) => Some((**reason).clone()),
            At::Line(line) => self.line(*line),
            At::Node { .. } => None,
        }
    }

    /// Why the group waits or, if it is whole, why its first waiting members do. None if it has yet
    /// to be tried.
    pub fn group(&mut self, id: GroupId) -> Option<Reason> {
        let engine = self.engine;
        let group = engine.groups.get(&id)?;
        if group.is_whole() {
            let first = engine.member_lines(group).min_by_key(|(.., line)| line.ranks.first())?;
            return self.line(first.0);
        }
        if engine.waiting.scope(Work::Group(id)).is_some() {
            return None;
        }
        self.known.entry(Work::Group(id)).or_insert_with(|| engine.why_not_whole(group)).clone()
    }

    fn line(&mut self, id: LineId) -> Option<Reason> {
        if let Some(known) = self.known.get(&Work::Line(id)) {
            return known.clone();
        }
        let engine = self.engine;
        let shape = &engine.lines.get(&id)?.shape;
        let reason = match id {
            LineId::Lone { queue, namespace, .. } => engine.why_unplaced(shape, queue, namespace),
            LineId::Members { group: group_id, wish, .. } => {
                let group = &engine.groups[&group_id];
                if !group.is_whole() {
                    let reason = Box::new(self.group(group_id)?);
                    return Some(Reason::GroupWaits(group.facts.key.name.clone(), reason));
                }
                engine.why_member_waits(group, wish, shape)
            }
        };
        self.known.insert(Work::Line(id), reason.clone());
        reason
    }
}

impl Engine {
    fn why_unplaced(&self, shape: &Shape, queue: Name, namespace: Name) -> Option<Reason> {
        let size = shape.size();
        let allowance = self.queues.allowance(queue, &self.ledger);
        let refusal = self.queues.refusal(queue, namespace);
        refusal.or_else(|| self.queues.overrun(queue, None, size, &self.ledger)).or_else(|| {
            let shapes = std::slice::from_ref(shape);
            self.why_not_one(
                queue,
                &Subject { size, shapes, allowance: &allowance, charge: size, only_in: None },
            )
        })
    }

    /// Why no node takes something whole.
    fn why_not_one(&self, queue: Name, subject: &Subject) -> Option<Reason> {
        let census = Census::take(subject, self.ledger.nodes());
        if !census.copies_now.is_empty() {
            return None;
        }
        let size = subject.size.clone();
        Some(match self.limit_in_the_way(queue, subject, &census) {
            Some(limit) => limit,
            None if census.copies_ever.is_empty() && census.nodes > 0 => {
                Reason::NeverFits { size, census }
            }
            None => Reason::NoRoom { size, census },
        })
    }

    /// A partition's limit, unless the work also waits for room in another partition.
    fn limit_in_the_way(&self, queue: Name, subject: &Subject, census: &Census) -> Option<Reason> {
        let Subject { allowance, charge, .. } = subject;
        let is_all_at_limit = allowance.partitions_for(charge).next().is_none();
        let first = allowance.partitions.first().map(|p| p.0).filter(|_| is_all_at_limit);
        let is_only_limit = !census.has_busy_nodes() && census.copies_now.is_empty();
        let partition = census.partition_at_limit().filter(|_| is_only_limit).or(first)?;
        self.queues.overrun(queue, Some(partition), charge, &self.ledger)
    }

    fn why_not_whole(&self, group: &Group) -> Option<Reason> {
        let queue = match self.admit(group) {
            Ok(queue) => queue,
            Err(reason) => return Some(*reason),
        };
        let mut demand = self.demand_of(group, queue);
        let (total, bundles) = (demand.total(), group.size() - group.bundles.len());
        let plain = self.queues.overrun(queue, None, &total, &self.ledger);
        if let Some(reason) = plain.or_else(|| self.why_too_few_fit(group, queue, &demand)) {
            return Some(reason);
        }
        match group.setback {
            Some(Setback::OutOfSteps { .. }) => return Some(Reason::SearchLimit { bundles }),
            Some(Setback::PlacementsTooLarge) => return Some(Reason::PlacementsTooLarge),
            None => {}
        }
        let partitions = demand.allowance.partitions.iter_mut();
        let lifted =
            partitions.map(|(partition, left)| (*partition, std::mem::take(left)).0).collect_vec();
        let limit = lifted
            .into_iter()
            .find_map(|p| self.queues.overrun(queue, Some(p), &total, &self.ledger));
        let limit =
            limit.filter(|_| self.find_placement(&demand, &mut Steps::new(TRIAL_STEPS)).is_ok());
        Some(limit.unwrap_or(Reason::NoArrangement { bundles, total, strategy: demand.strategy }))
    }

    /// A kind of bundle that does not fit even by itself.
    fn why_too_few_fit(&self, group: &Group, queue: Name, demand: &Demand) -> Option<Reason> {
        let Demand { allowance, strategy, lots, held, .. } = demand;
        if *strategy == Strategy::StrictPack && held.is_empty() {
            let size = &demand.total();
            let shapes = &lots.iter().flat_map(|lot| lot.shapes.clone()).collect_vec();
            return self.why_not_one(
                queue,
                &Subject { size, shapes, allowance, charge: size, only_in: None },
            );
        }
        lots.iter().find_map(|lot| {
            let wanted = lot.count();
            let charge = &lot.size.times(wanted);
            let subject = Subject {
                size: &lot.size,
                shapes: &lot.shapes,
                allowance,
                charge,
                only_in: lot.partition,
            };
            let census = Census::take(&subject, self.ledger.nodes());
            let most_per_node = if *strategy == Strategy::StrictSpread { 1 } else { wanted };
            let sum = |copies: &[u32]| {
                copies.iter().fold(0, |sum, &n| wanted.min(sum + n.min(most_per_node)))
            };
            let (now, ever) = (sum(&census.copies_now), sum(&census.copies_ever));
            (now < wanted).then(|| {
                self.limit_in_the_way(queue, &subject, &census).unwrap_or_else(|| {
                    let is_never = ever < wanted && census.nodes > 0;
                    Reason::TooFewFit {
                        kind: group.facts.kinds[lot.kind].name.clone(),
                        size: lot.size.clone(),
                        wanted,
                        fit: if is_never { ever } else { now },
                        ever: is_never,
                        strategy: *strategy,
                        census,
                    }
                })
            })
        })
    }

    fn why_member_waits(&self, group: &Group, wish: Wish, shape: &Shape) -> Option<Reason> {
        let (queue, name) = (group.tenure?.queue, group.facts.key.name.clone());
        let allowance = self.queues.allowance(queue, &self.ledger);
        let matching = self.blank_matching(group, allowance.clone());
        let asked = |amounts: &Resources| amounts.filter(|name, _| shape.size().get(name) > 0);
        let unseated = self.why_unseated(group, &matching, wish, shape);
        let way_out = match unseated {
            Unseated::KeptOff => return Some(Reason::KeptOffBundles(name)),
            Unseated::ShortOutside(seat) => {
                let node = &self.ledger.nodes()[matching.seats[seat].node?];
                let extra = matching.extra_for(shape, seat);
                let Some(resource) = matching.shortage(shape, seat) else {
                    let overrun =
                        |partition| self.queues.overrun(queue, partition, &extra, &self.ledger);
                    return overrun(None).or_else(|| overrun(node.partition()));
                };
                let [asked, free] =
                    [shape.size(), &node.free].map(|r| Measure(resource, r.get(resource).max(0)));
                return Some(Reason::NodeShort { node: node.name, asked, free });
            }
            Unseated::MemberLeaving => WayOut::MemberLeaving,
            Unseated::Full if overflows(group, wish, unseated) => WayOut::OverflowBlocked(
                self.why_unplaced(shape, queue, group.facts.key.namespace)?,
            ),
            Unseated::Full => wish.index.map(WayOut::ThatBundle).unwrap_or_else(|| {
                let nodes = self.ledger.nodes();
                let usable = nodes.live().filter(|&(id, _, facts)| {
                    allowance.left_in(facts.partition).is_some() && shape.allows(id, nodes)
                });
                let free: Resources =
                    usable.flat_map(|(_, node, _)| node.free.iter().filter(|e| e.1 > 0)).collect();
                WayOut::AllowOverflow {
                    free_outside: shape.size().iter().map(|e| (e.0, free.get(e.0))).collect(),
                }
            }),
        };
        let ids = matching.wished(wish).map(|seat| matching.seats[seat].id).collect_vec();
        let room =
            ids.iter().flat_map(|id| group.facts.kinds[id.kind].shape.size().iter()).collect();
        let holders =
            ids.iter().filter_map(|id| group.bundles.get(id)).flat_map(|bundle| &bundle.members);
        let names = holders.clone().map(|pod| self.pods[pod].facts.key.name.clone());
        Some(Reason::GroupFull(Box::new(Fullness {
            group: name,
            room: asked(&room),
            holders: names.take(MOST_HOLDERS_NAMED).collect(),
            holder_count: holders.count(),
            size: shape.size().clone(),
            way_out,
        })))
    }
}
