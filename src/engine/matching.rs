//! Matches a group's waiting members to its bundles, placed or not, without changing anything.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::{Either, Itertools};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::allowance::Allowance;
use super::group::Group;
use super::lines::{Line, LineId};
use super::nodes::{NodeId, Nodes};
use super::peers::{Clash, Guests, Profile};
use super::resources::{Amount, Bulk, PODS};
use super::search::{Bin, Item, Problem, Steps};
use super::trial::{Horizon, Trial};
use super::{BundleId, BundleKind, Engine, Name, PodId, Resources, Shape};
use crate::api::Strategy;

/// For a joint matching where the greedy one leaves members out.
const EXACT_STEPS: u64 = 200_000;

/// The bundles to which a member's labels narrow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wish {
    pub kind: Option<usize>,
    pub index: Option<u32>,
}

impl Wish {
    pub fn includes(self, id: BundleId) -> bool {
        self.kind.is_none_or(|kind| kind == id.kind) && self.index.is_none_or(|i| i == id.index)
    }
}

/// Which of a group's bundles a matching is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Seats {
    Placed,
    Missing,
    All,
}

/// A bundle, with the members that the matching adds to it.
#[derive(Clone)]
pub struct Seat {
    pub id: BundleId,
    pub node: Option<NodeId>,
    pub newcomers: SmallVec<[PodId; 1]>,
    /// The newcomers' distinct shapes.
    pub shapes: SmallVec<[Shape; 1]>,
    /// Of each newcomer that has one.
    pub profiles: SmallVec<[Profile; 1]>,
    /// What the newcomers take from the node, beyond the bundle.
    pub extra: Resources,
    /// Volumes were handed out to the seats in this order.
    pub turn: usize,
    /// A running member waits to bring it back, and would be deleted if it were placed elsewhere.
    pub is_awaited: bool,
    used: Resources,
}

#[derive(Clone)]
pub struct Matching<'a> {
    /// In order of id.
    pub seats: Vec<Seat>,
    group: &'a Group,
    trial: Trial<'a>,
    /// The newcomers of placed bundles.
    guests: Guests,
    nodes: &'a Nodes,
    /// What is free on the nodes that newcomers have drawn on.
    spare: FxHashMap<NodeId, Resources>,
    allowance: Allowance,
}

/// How well a bundle suits a member. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Suitability {
    no_node_allows_both: bool,
    omitted_devices: usize,
    unasked_devices: usize,
    omitted: usize,
    unasked: usize,
}

impl Engine {
    /// The group's bundles as they are.
    pub(super) fn blank_matching<'a>(
        &'a self,
        group: &'a Group,
        queue: Name,
        which: Seats,
    ) -> Matching<'a> {
        let ids = match which {
            Seats::Placed => Either::Left(group.bundles.keys().copied()),
            Seats::Missing | Seats::All => Either::Right(
                group
                    .bundle_ids()
                    .filter(|id| which == Seats::All || !group.bundles.contains_key(id)),
            ),
        };
        let awaited = self.awaited_bundles(group);
        let seats = ids.map(|id| {
            let bundle = group.bundles.get(&id);
            Seat {
                id,
                node: bundle.map(|bundle| bundle.node),
                newcomers: SmallVec::new(),
                shapes: SmallVec::new(),
                profiles: SmallVec::new(),
                extra: Resources::default(),
                turn: 0,
                is_awaited: awaited.contains(&id),
                used: bundle.map(|bundle| bundle.used.clone()).unwrap_or_default(),
            }
        });
        let (trial, nodes) = (self.trial(Horizon::Now), self.ledger.nodes());
        let (allowance, (guests, spare)) = (trial.allowance(queue), Default::default());
        Matching { seats: seats.collect(), group, trial, guests, nodes, spare, allowance }
    }

    pub(super) fn match_members<'a>(
        &'a self,
        group: &'a Group,
        queue: Name,
        which: Seats,
    ) -> Matching<'a> {
        let mut greedy = self.blank_matching(group, queue, which);
        let lines = self.member_lines(group).sorted_by_key(|(_, wish, line)| {
            let first = line.ranks.first().copied();
            let is_free = (wish.index.is_none(), wish.kind.is_none());
            (first.map(|rank| rank.priority), is_free, Reverse(line.shape.size().bulk()), first)
        });
        let lines = lines.map(|(_, wish, line)| (wish, line)).collect_vec();
        let is_worth_a_search =
            lines.len() > 1 && lines.len() * greedy.seats.len() < EXACT_STEPS as usize;
        let blank = is_worth_a_search.then(|| greedy.clone());
        let left_out = lines.iter().filter(|(wish, line)| !greedy.seat_line(*wish, line)).count();
        blank.filter(|_| left_out > 0).and_then(|blank| blank.seat_all(&lines)).unwrap_or(greedy)
    }

    pub(super) fn member_lines<'a>(
        &'a self,
        group: &'a Group,
    ) -> impl Iterator<Item = (LineId, Wish, &'a Line)> {
        group.lines.iter().filter_map(|&id| match id {
            LineId::Members { wish, .. } => Some((id, wish, self.lines.get(&id)?)),
            LineId::Lone { .. } => None,
        })
    }
}

impl Matching<'_> {
    /// Seats a line's pods in order. Returns whether all found a seat.
    fn seat_line(&mut self, wish: Wish, line: &Line) -> bool {
        let shape = &line.shape;
        let kinds = &self.group.facts.kinds;
        let suitability = kinds.iter().map(|kind| self.suitability(shape, kind)).collect_vec();
        let order = |matching: &Self, seat: usize| {
            let Seat { id, is_awaited, .. } = matching.seats[seat];
            Reverse((suitability[id.kind], matching.crowding(shape, seat), is_awaited, seat))
        };
        let candidates = self.wished(wish).filter(|&seat| self.has_room(shape, seat));
        let mut best: BinaryHeap<_> = candidates.map(|seat| order(self, seat)).collect();
        line.pods().all(|pod| {
            while let Some(Reverse((.., seat))) = best.pop() {
                if self.try_seat(pod, shape, seat) {
                    best.push(order(self, seat));
                    return true;
                }
            }
            false
        })
    }

    /// Seats every member by exact search, if that can be done.
    fn seat_all(mut self, lines: &[(Wish, &Line)]) -> Option<Self> {
        let asked = lines.iter().flat_map(|(_, line)| line.shape.size().iter());
        let names = asked.map(|entry| entry.0).unique().collect_vec();
        let bins = self.seats.iter().map(|seat| {
            let left = self.kind(seat).resources.left_after(&seat.used);
            let room =
                names.iter().map(|&name| (name, left.named(name).unwrap_or(Amount::MAX >> 32)));
            Bin { room: room.collect(), pool: 0, held: 0 }
        });
        let items = lines.iter().map(|(wish, line)| {
            let kinds = self.group.facts.kinds.iter();
            let suits =
                kinds.map(|kind| self.some_node_allows([&kind.shape, &line.shape])).collect_vec();
            let seats = self.wished(*wish).filter(|&seat| suits[self.seats[seat].id.kind]);
            Item {
                size: line.shape.size().clone(),
                count: u32::try_from(line.ranks.len()).unwrap_or(u32::MAX),
                family: 0,
                allowed: seats.filter(|&seat| self.admits(&line.shape, seat)).collect(),
            }
        });
        let problem = Problem {
            items: items.collect(),
            bins: bins.collect(),
            pools: vec![Resources::default()],
            pools_are_ranked: false,
            strategy: Strategy::Pack,
        };
        let mut pods = lines.iter().map(|(_, line)| line.pods()).collect_vec();
        for pick in problem.find_any(&mut Steps::new(EXACT_STEPS)).ok()? {
            for pod in pods[pick.item].by_ref().take(pick.count as usize) {
                self.try_seat(pod, &lines[pick.item].1.shape, pick.bin).then_some(())?;
            }
        }
        Some(self)
    }

    fn kind(&self, seat: &Seat) -> &BundleKind {
        &self.group.facts.kinds[seat.id.kind]
    }

    pub fn wished(&self, wish: Wish) -> impl Iterator<Item = usize> + '_ {
        let candidates = match wish.index {
            None => Either::Left(0..self.seats.len()),
            Some(index) => {
                Either::Right((0..self.group.facts.kinds.len()).filter_map(move |kind| {
                    self.seats.binary_search_by_key(&BundleId { kind, index }, |seat| seat.id).ok()
                }))
            }
        };
        candidates.filter(move |&seat| wish.includes(self.seats[seat].id))
    }

    /// Whether the bundle has room for it and lies where it may run.
    pub fn has_room(&self, shape: &Shape, seat: usize) -> bool {
        let seat = &self.seats[seat];
        !self.kind(seat).is_spare
            && shape.size().within(&self.kind(seat).resources.left_after(&seat.used))
            && seat.node.is_none_or(|node| shape.allows(node, self.nodes))
    }

    /// What a member would take from the node: a pod slot if it shares, and what the bundle omits.
    pub fn extra_for(&self, shape: &Shape, seat: usize) -> Resources {
        let seat = &self.seats[seat];
        shape.size().beyond(&self.kind(seat).shape.size().beyond(&seat.used))
    }

    /// The resource of which the bundle's node has too little to let the member in.
    pub fn shortage(&self, shape: &Shape, seat: usize) -> Option<Name> {
        let node = self.seats[seat].node?;
        let spare = self.spare.get(&node).unwrap_or(&self.nodes[node].free);
        let overbooked = || {
            let free = self.trial.ledger.unoccupied(node);
            shape.size().iter().map(|entry| entry.0).find(|&name| free.get(name) < 0)
        };
        self.extra_for(shape, seat).short_in(spare).or_else(overbooked)
    }

    /// How other pods or its volumes keep a member off the bundle's node.
    pub fn clash(&self, shape: &Shape, seat: usize) -> Option<Clash> {
        let profile = shape.profile().filter(|profile| profile.is_constrained())?;
        self.trial.judge(profile, &self.guests).clash(self.seats[seat].node?)
    }

    fn admits(&self, shape: &Shape, seat: usize) -> bool {
        if !self.has_room(shape, seat) {
            return false;
        }
        let Seat { node, shapes, profiles, .. } = &self.seats[seat];
        match node.and_then(|node| self.nodes[node].partition()) {
            Some(partition) => {
                self.shortage(shape, seat).is_none()
                    && self.allowance.covers(&self.extra_for(shape, seat), partition)
                    && self.clash(shape, seat).is_none()
            }
            None => {
                let all = shapes.iter().chain([shape, &self.kind(&self.seats[seat]).shape]);
                let may_share =
                    |own: &Profile| profiles.iter().all(|other| own.may_share_a_node_with(other));
                let is_alike = |other: &Shape| {
                    (other.rules(), other.profile()) == (shape.rules(), shape.profile())
                };
                shape.profile().is_none_or(may_share)
                    && (shapes.iter().all(is_alike) || self.some_node_allows(all))
            }
        }
    }

    fn try_seat(&mut self, pod: PodId, shape: &Shape, index: usize) -> bool {
        if !self.admits(shape, index) {
            return false;
        }
        let extra = self.extra_for(shape, index);
        let seat = &mut self.seats[index];
        if let Some(node) = seat.node
            && let Some(partition) = self.nodes[node].partition()
            && !extra.is_empty()
        {
            *self.spare.entry(node).or_insert_with(|| self.nodes[node].free.clone()) -= &extra;
            self.allowance.spend(&extra, partition);
        }
        if let Some((profile, node)) = shape.profile().zip(seat.node) {
            self.guests.admit(&self.trial, profile, node);
        }
        seat.profiles.extend(shape.profile().cloned());
        seat.turn = self.guests.len();
        seat.newcomers.push(pod);
        seat.used += shape.size();
        seat.extra += &extra;
        if !seat.shapes.contains(shape) {
            seat.shapes.push(shape.clone());
        }
        true
    }

    fn some_node_allows<'s>(&self, shapes: impl IntoIterator<Item = &'s Shape> + Clone) -> bool {
        self.nodes
            .live()
            .any(|(node, ..)| shapes.clone().into_iter().all(|s| s.allows(node, self.nodes)))
    }

    fn suitability(&self, shape: &Shape, kind: &BundleKind) -> Suitability {
        let lacking = |of: &Resources, from: &Resources, devices: bool| {
            let names = of.iter().filter(|&(name, _)| from.get(name) == 0);
            names.filter(|(name, _)| name.contains('/') == devices).count()
        };
        let (asked, held) = (shape.size(), kind.shape.size());
        let is_choice =
            self.group.facts.kinds.len() > 1 && self.group.bundles.len() < self.group.size();
        Suitability {
            no_node_allows_both: is_choice && !self.some_node_allows([shape, &kind.shape]),
            omitted_devices: lacking(asked, held, true),
            unasked_devices: lacking(held, asked, true),
            omitted: lacking(asked, held, false),
            unasked: lacking(held, asked, false),
        }
    }

    /// Members take the tightest bundle. Those that wait for the group's placement, or use none of
    /// a bundle's room, first take one each, so that the strategy arranges them.
    fn crowding(&self, shape: &Shape, seat: usize) -> (Amount, Bulk) {
        let seat = &self.seats[seat];
        let named = &self.kind(seat).resources;
        let uses_room = named.iter().any(|(name, _)| shape.size().get(name) > 0);
        let members = if uses_room && self.group.is_whole() { 0 } else { seat.used.get(*PODS) };
        (members, named.left_after(&seat.used).bulk())
    }
}
