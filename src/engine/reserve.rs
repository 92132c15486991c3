//! Places all the bundles that a group lacks, or none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::group::{Group, Tenure};
use super::matching::Seat;
use super::nodes::NodeId;
use super::queues::Allowance;
use super::search::{Bin, DEFAULT_STEPS, Failure, Item, Problem, Steps};
use super::standing::At;
use super::waiting::Work;
use super::{BundleId, Decision, Engine, GroupId, Name, Reason, Resources, Shape, Time};
use crate::api::Strategy;

/// How long a group whose search ran out of steps leaves the engine to others.
const REST_AFTER_LONG_SEARCH: Duration = Duration::from_secs(5);
pub const MOST_PLACEMENT_BYTES: usize = 1 << 20;

/// How a group's last attempt failed, where the cluster's state does not show it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setback {
    OutOfSteps { rests_until: Time },
    PlacementsTooLarge,
}

/// Missing bundles that are alike, their waiting members considered.
pub struct Lot {
    pub kind: usize,
    pub indexes: Vec<u32>,
    pub size: Resources,
    /// The kind's shape, then the members'.
    pub shapes: Vec<Shape>,
    /// Where the kind's other bundles lie.
    pub partition: Option<Name>,
}

/// What a group needs in order to be whole.
pub struct Demand {
    pub lots: Vec<Lot>,
    pub allowance: Allowance,
    pub strategy: Strategy,
    /// How many of its bundles each node has already.
    pub held: BTreeMap<NodeId, u32>,
    seats: Vec<Seat>,
}

impl Lot {
    pub fn count(&self) -> u32 {
        self.indexes.len() as u32
    }
}

impl Demand {
    pub fn total(&self) -> Resources {
        self.lots.iter().flat_map(|lot| lot.size.times(lot.count()).iter().collect_vec()).collect()
    }
}

impl Engine {
    pub(super) fn reserve(&mut self, id: GroupId, now: Time) -> u64 {
        let work = Work::Group(id);
        let group = &self.groups[&id];
        if let Some(Setback::OutOfSteps { rests_until }) = group.setback
            && now < rests_until
        {
            self.waiting.rest(work, rests_until);
            return 1;
        }
        let Ok(queue) = self.admit(group) else {
            self.waiting.sleep(work, false);
            return 1;
        };
        let demand = self.demand_of(group, queue);
        let mut steps = Steps::new(DEFAULT_STEPS);
        let setback = match self.find_placement(&demand, &mut steps) {
            Ok(placement) if self.status_bytes(group, &placement) <= MOST_PLACEMENT_BYTES => {
                let tenure = group.tenure.unwrap_or(Tenure { queue, since: now });
                self.commit(id, tenure, placement, demand.seats);
                return steps.spent;
            }
            Ok(_) => Some(Setback::PlacementsTooLarge),
            Err(Failure::OutOfSteps) => {
                Some(Setback::OutOfSteps { rests_until: now + REST_AFTER_LONG_SEARCH })
            }
            Err(Failure::Impossible) => None,
        };
        self.chores.a_repair_failed |= group.tenure.is_some();
        if setback.is_some() {
            self.decisions.push(Decision::GroupChanged(id));
        }
        self.groups.entry(id).and_modify(|group| group.setback = setback);
        self.waiting.sleep(work, demand.allowance.is_limited());
        steps.spent + 1
    }

    /// The queue that takes the group, or why it cannot be placed whatever the room.
    pub(super) fn admit(&self, group: &Group) -> Result<Name, Box<Reason>> {
        if let Some(tenure) = group.tenure {
            return Ok(tenure.queue);
        }
        if let Some(problem) = &group.facts.problem {
            return Err(Reason::Invalid(problem.clone()).into());
        }
        let queue = self.queue_of(group).ok_or(Reason::NamespaceUnseen)?;
        self.queues.refusal(queue, group.facts.key.namespace).map_or(Ok(()), Err)?;
        self.priority_of(group)?;
        // Placing the others without it would split the gang.
        for pod in self.members_of(group).map(|id| &self.pods[&id]) {
            if let At::Aside(reason) = &pod.standing.at
                && matches!(**reason, Reason::Unjudged(_) | Reason::Invalid(_))
            {
                return Err(Reason::MemberWaits(pod.facts.key.name.clone(), reason.clone()).into());
            }
        }
        Ok(queue)
    }

    pub(super) fn demand_of(&self, group: &Group, queue: Name) -> Demand {
        let nodes = self.ledger.nodes();
        let mut allowance = self.queues.allowance(queue, &self.ledger);
        let seats = self.match_members(group, allowance.clone()).seats;
        let partitions = group.bundles.iter().map(|(id, b)| (id.kind, nodes[b.node].partition()));
        let partitions: BTreeMap<_, _> = partitions.collect();

        let mut lots: Vec<Lot> = Vec::new();
        let mut positions = FxHashMap::default();
        for seat in seats.iter().filter(|seat| seat.node.is_none()) {
            let rules = seat.shapes.iter().map(Shape::rules).collect_vec();
            let position =
                *positions.entry((seat.id.kind, rules, &seat.extra)).or_insert(lots.len());
            if position == lots.len() {
                let own = &group.facts.kinds[seat.id.kind].shape;
                let mut size = own.size().clone();
                size += &seat.extra;
                lots.push(Lot {
                    kind: seat.id.kind,
                    indexes: Vec::new(),
                    size,
                    shapes: [own].into_iter().chain(&seat.shapes).cloned().collect(),
                    partition: partitions.get(&seat.id.kind).copied().flatten(),
                });
            }
            lots[position].indexes.push(seat.id.index);
        }
        // A kind is mended where it lies, even if the queue no longer lists that partition.
        for partition in lots.iter().filter_map(|lot| lot.partition) {
            if allowance.left_in(partition).is_none() {
                allowance.partitions.push((partition, Resources::default()));
            }
        }
        let mut held = BTreeMap::new();
        for bundle in group.bundles.values() {
            *held.entry(bundle.node).or_default() += 1;
        }
        Demand { lots, allowance, strategy: group.facts.strategy, held, seats }
    }

    /// A node for each missing bundle, in the ledger's present state.
    pub(super) fn find_placement(
        &self,
        demand: &Demand,
        steps: &mut Steps,
    ) -> Result<Vec<(BundleId, NodeId)>, Failure> {
        if !demand.total().within(&demand.allowance.overall) {
            return Err(Failure::Impossible);
        }
        let nodes = self.ledger.nodes();
        let candidates = self.candidate_nodes(demand);
        steps.spent += (candidates.len() * demand.lots.len() + demand.seats.len()) as u64;
        let bins = candidates.iter().map(|&(pool, node)| Bin {
            room: nodes[node].free.clone(),
            pool,
            held: demand.held.get(&node).copied().unwrap_or(0),
        });
        let items = demand.lots.iter().map(|lot| {
            let allows = |node: NodeId| {
                lot.partition.is_none_or(|partition| nodes[node].partition() == Some(partition))
                    && lot.shapes.iter().all(|shape| shape.allows(node, nodes))
            };
            let allowed = candidates.iter().positions(|&(_, node)| allows(node)).collect();
            Item { size: lot.size.clone(), count: lot.count(), family: lot.kind, allowed }
        });
        let problem = Problem {
            items: items.collect(),
            bins: bins.collect(),
            pools: demand.allowance.partitions.iter().map(|(_, left)| left.clone()).collect(),
            pools_are_ranked: demand.allowance.is_ranked,
            strategy: demand.strategy,
        };
        let mut indexes = demand.lots.iter().map(|lot| lot.indexes.iter()).collect_vec();
        let mut placement = Vec::new();
        for pick in problem.solve(steps)?.into_iter().sorted_by_key(|pick| pick.bin) {
            let (kind, node) = (demand.lots[pick.item].kind, candidates[pick.bin].1);
            let taken = indexes[pick.item].by_ref().take(pick.count as usize);
            placement.extend(taken.map(|&index| (BundleId { kind, index }, node)));
        }
        Ok(placement)
    }

    /// The nodes that may take a bundle or have one, by pool, and in each the preferred ones first.
    fn candidate_nodes(&self, demand: &Demand) -> Vec<(usize, NodeId)> {
        let nodes = self.ledger.nodes();
        let smallest = demand.lots.iter().map(|lot| lot.size.bulk()).min().unwrap_or_default();
        let mut candidates = Vec::new();
        for (pool, &(partition, _)) in demand.allowance.partitions.iter().enumerate() {
            let start = candidates.len();
            let held =
                demand.held.keys().copied().filter(|&n| nodes[n].partition() == Some(partition));
            let open =
                nodes.roomier_than(partition, smallest).filter(|n| !demand.held.contains_key(n));
            candidates.extend(held.chain(open).map(|node| (pool, node)));
            if matches!(demand.strategy, Strategy::Spread | Strategy::StrictSpread) {
                candidates[start..]
                    .sort_by_cached_key(|&(_, node)| Reverse(nodes[node].free.bulk()));
            }
        }
        candidates
    }

    /// An upper bound on the size of the group's placements as JSON.
    fn status_bytes(&self, group: &Group, placement: &[(BundleId, NodeId)]) -> usize {
        let held = group.bundles.iter().map(|(&id, bundle)| (id, bundle.node));
        let all = held.chain(placement.iter().copied());
        let entries: BTreeSet<_> = all.map(|(id, node)| (id.kind, node)).collect();
        let entry_bytes = entries.into_iter().map(|(kind, node)| {
            let names = group.facts.kinds[kind].name.len() + self.ledger.nodes()[node].name.len();
            r#"{"bundle":"","node":"","indexes":""}"#.len() + names
        });
        entry_bytes.sum::<usize>() + group.size() * "19999,".len()
    }

    fn commit(
        &mut self,
        id: GroupId,
        tenure: Tenure,
        placement: Vec<(BundleId, NodeId)>,
        seats: Vec<Seat>,
    ) {
        self.groups
            .entry(id)
            .and_modify(|group| (group.tenure, group.setback) = (Some(tenure), None));
        let placed = placement.iter().map(|(bundle, _)| *bundle).collect::<BTreeSet<_>>();
        for (bundle, node) in placement {
            self.place_bundle(id, bundle, node);
        }
        // The search made room for the members of new bundles. The others are seated as usual.
        let seats = seats.into_iter().filter(|seat| placed.contains(&seat.id));
        let vacant = self.without_returning_members(id, seats.collect());
        self.take_seats(id, tenure.queue, vacant);
        self.review_group(id);
    }

    /// A bundle that is placed where it once lay finds its old members there.
    fn without_returning_members(&mut self, id: GroupId, mut seats: Vec<Seat>) -> Vec<Seat> {
        self.refresh_members(id);
        seats.retain(|seat| self.groups[&id].bundles[&seat.id].members.is_empty());
        seats
    }
}
