//! Works out which bundles a group asks for, and gives it all of them or none.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::demand::{Demand, Lot, Placement, RequiredDomain};
use super::group::{Group, Tenure};
use super::matching::{Seat, Seats};
use super::nodes::NodeId;
use super::peers::Profile;
use super::setback::Setback;
use super::standing::At;
use super::trial::Horizon;
use super::turn::Options;
use super::waiting::Work;
use super::{BundleId, Engine, GroupId, Name, Reason, Shape};

impl Engine {
    pub(super) fn options_of_group(&self, id: GroupId) -> Option<Options> {
        let group = self.groups.get(&id)?;
        let entry = self.waiting.get(Work::Group(id))?;
        let is_too_large = group.setback == Some(Setback::PlacementsTooLarge)
            && !entry.sees_room(&self.trial(Horizon::Now));
        let queue = self.admit(id).ok().filter(|_| !is_too_large)?;
        Some(self.options_in(queue, id)).filter(|options| !options.demands.is_empty())
    }

    /// The queue that takes the group, or why it gets no bundles whatever the room.
    pub(super) fn admit(&self, id: GroupId) -> Result<Name, Box<Reason>> {
        let group = &self.groups[&id];
        if let Some(tenure) = group.tenure.filter(|_| !group.is_open()) {
            return Ok(tenure.queue);
        }
        if let Some(problem) = &group.facts.problem {
            return Err(Reason::Invalid(problem.clone()).into());
        }
        let queue = self.queue_of(group).ok_or(Reason::NamespaceUnseen)?;
        self.queues.refusal(queue, group.facts.key.namespace).map_or(Ok(()), Err)?;
        if group.tenure.is_some() {
            return Ok(queue);
        }
        self.priority_of(group)?;
        group.facts.stage.and_then(|stage| self.jobs.hold(stage)).map_or(Ok(()), Err)?;
        let mut leaving = 0;
        for pod in self.members_of(group).map(|id| &self.pods[&id]) {
            match &pod.standing.at {
                // Placing the others without it would split the gang.
                At::Aside(reason)
                    if matches!(
                        **reason,
                        Reason::ResourceClaims | Reason::Claim(..) | Reason::Invalid(_)
                    ) =>
                {
                    return Err(
                        Reason::MemberWaits(pod.facts.key.name.clone(), reason.clone()).into()
                    );
                }
                At::Node { is_live: true, .. } => {
                    leaving += usize::from(self.owner_of(pod) == Some(id))
                }
                _ => {}
            }
        }
        // Or some of a gang that gave up its room would run on beside the next.
        if leaving > 0 { Err(Reason::MembersLeaving(leaving).into()) } else { Ok(queue) }
    }

    /// A group needs minCount of each kind. Beyond that it takes what its members want: all at once
    /// if it can, or else as much as fits.
    pub(super) fn options_in(&self, queue: Name, id: GroupId) -> Options {
        let group = &self.groups[&id];
        let which = if group.is_open() { Seats::Missing } else { Seats::All };
        let seats = self.match_members(group, queue, which).seats;
        let missing = seats.iter().filter(|seat| seat.node.is_none());
        let mut lacking = group.lacking().collect_vec();
        let (mut needed, mut wanted) = (Vec::new(), Vec::new());
        for seat in missing.sorted_by_key(|seat| (seat.newcomers.is_empty(), seat.is_awaited)) {
            if lacking[seat.id.kind] > 0 {
                lacking[seat.id.kind] -= 1;
                needed.push(seat);
            } else if !seat.newcomers.is_empty() {
                wanted.push(seat);
            }
        }
        let demand = |seats: Vec<&Seat>| self.demand_for(queue, id, seats);
        let demands = match (needed.is_empty(), wanted.is_empty()) {
            (true, true) => Vec::new(),
            (true, false) => in_ever_smaller_parts(demand(wanted)),
            (false, false) if group.tenure.is_none() => {
                vec![demand([needed.clone(), wanted].concat()), demand(needed)]
            }
            (false, _) => vec![demand(needed)],
        };
        Options { demands, seats }
    }

    fn demand_for(&self, queue: Name, id: GroupId, seats: Vec<&Seat>) -> Demand {
        let (group, nodes) = (&self.groups[&id], self.ledger.nodes());
        let partitions = group.bundles.iter().map(|(id, b)| (id.kind, nodes[b.node].partition()));
        let partitions: BTreeMap<_, _> = partitions.collect();
        let domain = group.facts.topology.required.map(|key| {
            let value = group
                .bundles
                .values()
                .find_map(|bundle| nodes[bundle.node].facts.as_ref()?.label(key));
            RequiredDomain { key, value }
        });
        let mut lots: Vec<Lot> = Vec::new();
        let mut positions = FxHashMap::default();
        for seat in seats.into_iter().sorted_by_key(|seat| seat.id) {
            let rules = seat.shapes.iter().map(Shape::rules).collect_vec();
            let profiles = seat.profiles.iter().map(Profile::fingerprint).collect_vec();
            let position = *positions
                .entry((seat.id.kind, rules, &seat.extra, profiles))
                .or_insert(lots.len());
            if position == lots.len() {
                let own = &group.facts.kinds[seat.id.kind].shape;
                let mut size = own.size().clone();
                size += &seat.extra;
                lots.push(Lot {
                    kind: seat.id.kind,
                    indexes: Vec::new(),
                    size,
                    shapes: [own].into_iter().chain(&seat.shapes).cloned().collect(),
                    members: seat.profiles.to_vec(),
                    partition: partitions.get(&seat.id.kind).copied().flatten(),
                    domain,
                });
            }
            lots[position].indexes.push(seat.id.index);
        }
        let mut held = BTreeMap::new();
        for bundle in group.bundles.values() {
            *held.entry(bundle.node).or_default() += 1;
        }
        let (strategy, is_new_group) = (group.facts.strategy, group.tenure.is_none());
        let topology = group.facts.topology.clone();
        Demand { queue, lots, strategy, topology, group: Some(id), held, is_new_group }
    }

    pub(super) fn reserve(
        &mut self,
        id: GroupId,
        demand: &Demand,
        placement: &Placement,
        mut seats: Vec<Seat>,
    ) {
        let mut indexes = demand.lots.iter().map(|lot| lot.indexes.iter()).collect_vec();
        let (mut bundles, mut turns) = (BTreeMap::new(), FxHashMap::default());
        for (turn, spot) in placement.iter().enumerate() {
            let kind = demand.lots[spot.lot].kind;
            let taken = indexes[spot.lot].by_ref().take(spot.count as usize);
            for id in taken.map(|&index| BundleId { kind, index }) {
                bundles.insert(id, spot.node);
                turns.insert(id, turn);
            }
        }
        let group = &self.groups[&id];
        if self.status_bytes(group, &bundles) > group.facts.room_for_placements {
            self.set_setback(id, Some(Setback::PlacementsTooLarge));
            self.forfeit(Work::Group(id));
            return self.waiting.sleep(Work::Group(id));
        }
        self.dismiss(Work::Group(id));
        self.groups.entry(id).and_modify(|group| {
            group.tenure.get_or_insert(Tenure { queue: demand.queue, since: self.now });
            (group.setback, group.preemption) = (None, None);
        });
        self.set_ending(id, self.groups[&id].ending);
        for (&bundle, &node) in &bundles {
            self.place_bundle(id, bundle, node);
        }
        // A bundle that is placed where it once lay finds its old members there.
        self.refresh_members(id);
        // The search made room for the members of new bundles. The others are seated as usual.
        let group = &self.groups[&id];
        seats.retain(|seat| {
            bundles.contains_key(&seat.id) && group.bundles[&seat.id].members.is_empty()
        });
        seats.iter_mut().for_each(|seat| seat.turn = turns[&seat.id]);
        self.take_seats(id, demand.queue, seats);
        self.review_group(id);
    }

    /// An upper bound on the size of the group's placements as JSON.
    fn status_bytes(&self, group: &Group, new: &BTreeMap<BundleId, NodeId>) -> usize {
        let held = group.bundles.iter().map(|(id, bundle)| (id, &bundle.node));
        let entries: BTreeSet<_> = held.chain(new).map(|(id, &node)| (id.kind, node)).collect();
        let entry_bytes = entries.into_iter().map(|(kind, node)| {
            let names = group.facts.kinds[kind].name.len() + self.ledger.nodes()[node].name.len();
            r#"{"bundle":"","node":"","indexes":""}"#.len() + names
        });
        entry_bytes.sum::<usize>() + group.size() * "19999,".len()
    }
}

/// All of it, then each lot, halved down to a single bundle.
fn in_ever_smaller_parts(all: Demand) -> Vec<Demand> {
    let parts = all.lots.iter().rev().flat_map(|lot| {
        let counts = successors(Some(lot.indexes.len()), |&count| (count > 1).then_some(count / 2));
        counts.map(|count| {
            let lots = vec![Lot { indexes: lot.indexes[..count].to_vec(), ..lot.clone() }];
            Demand { lots, held: all.held.clone(), topology: all.topology.clone(), ..all }
        })
    });
    [all.clone()].into_iter().chain(parts).dedup().collect()
}
