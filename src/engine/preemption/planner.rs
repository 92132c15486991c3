//! Chooses victims: the cheapest that let the preemptor fit, and none that could be spared.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::disruption_tracker::DisruptionTracker;
use super::node_room::{NodeRoom, VictimOnNode, Wanted};
use super::resort::Resort;
use super::victim::{Cost, Unit, Victim};
use crate::api::Strategy;
use crate::engine::cluster::{Account, Holder};
use crate::engine::model::{Amount, Constraints, Ending, Name, NodeId, Resources, Segment};
use crate::engine::placement::{
    AssumedPods, Horizon, Placement, PlacementRequest, PodSet, Snapshot,
};

/// The steps for trying to spare a victim by placing the preemptor differently.
const REPRIEVE_STEPS: u64 = 10_000;
const STEPS_PER_VICTIM_SET: u64 = 10;

/// Victims are named by their positions in `victims`, so a lower number is a cheaper victim.
pub struct Planner<'a> {
    request: &'a PlacementRequest,
    snapshot: Snapshot<'a>,
    tracker: DisruptionTracker<'a>,
    victims: &'a [Victim],
    resort: Resort,
    /// For a gang or a shared claim, the victims that go along with it.
    parts: FxHashMap<usize, Vec<usize>>,
    /// For each of those, what it goes along with.
    wholes: FxHashMap<usize, Vec<usize>>,
    /// The victims that may be taken by themselves.
    eligible: Vec<usize>,
    spent: &'a mut u64,
}

/// Victims that together free the capacity for one more pod or bundle on a node.
struct NodeVictims {
    node: NodeId,
    /// How many more bundles fit once they have left.
    copies: u32,
    cost: Cost,
    victims: Vec<usize>,
}

impl<'a> Planner<'a> {
    /// With `spares_required`, pods that the preemptor has affinity to are not taken.
    pub fn new(
        request: &'a PlacementRequest,
        snapshot: Snapshot<'a>,
        tracker: DisruptionTracker<'a>,
        victims: &'a [Victim],
        resort: Resort,
        spares_required: bool,
        spent: &'a mut u64,
    ) -> Self {
        let pairs = wholes_and_parts(victims);
        let wholes = pairs.iter().map(|&(whole, part)| (part, whole));
        let wholes = wholes.into_group_map().into_iter().collect();
        let parts = pairs.into_iter().into_group_map().into_iter().collect();
        let mut planner = Self {
            request,
            snapshot,
            tracker,
            victims,
            resort,
            parts,
            wholes,
            eligible: Vec::new(),
            spent,
        };
        let is_kept = |victim| spares_required && planner.relates_to(victim, Constraints::requires);
        planner.eligible =
            (0..victims.len()).filter(|&v| resort.may_take(&victims[v]) && !is_kept(v)).collect();
        *planner.spent += victims.len() as u64;
        planner
    }

    /// Whether one of the preemptor's pods has this relation to one of the victim's.
    fn relates_to(&self, victim: usize, relation: fn(&Constraints, &Constraints) -> bool) -> bool {
        let holds = self.victims[victim]
            .holders
            .iter()
            .filter_map(|&holder| self.snapshot.ledger().hold(holder));
        let mut theirs = holds.flat_map(|hold| hold.profiles.iter());
        self.request.members().next().is_some()
            && theirs.any(|other| self.request.members().any(|own| relation(own, other)))
    }

    /// Whether a victim's pods or devices may be in the preemptor's way.
    fn hinders(&self, victim: usize) -> bool {
        let mut holders = self.victims[victim].holders.iter();
        self.relates_to(victim, Constraints::is_hindered_by)
            || holders.any(|&own| self.has_wanted_devices(own))
    }

    fn has_wanted_devices(&self, holder: Holder) -> bool {
        self.request.needs_devices()
            && self.snapshot.ledger().hold(holder).is_some_and(|hold| !hold.devices.is_empty())
    }

    /// The victims, and where the preemptor goes once they have left.
    pub fn plan(mut self) -> Option<(Vec<usize>, Placement)> {
        let steps = self.admissible_steps();
        let holders =
            |step: &Vec<usize>| step.iter().flat_map(|&v| self.freed_by(v)).copied().collect();
        let departures = steps.iter().map(holders).collect_vec();
        let (length, placement) =
            self.snapshot.clear_for(self.request, departures.into_iter(), self.spent)?;
        let chosen = steps[..length].iter().flatten().copied().sorted().collect();
        Some(self.reprieve(chosen, placement))
    }

    /// Sets of victims, in the order in which to take them, that may all be taken together. Sets that
    /// free a node come first. Single victims follow, for what they free of a wider domain or of quota.
    fn admissible_steps(&mut self) -> Vec<Vec<usize>> {
        let without_limits = self.snapshot.clone().with_quota_at(Horizon::Empty);
        let lacks_nodes = without_limits.try_placing(self.request, self.spent).is_none();
        let victim_sets = if lacks_nodes { self.victim_sets() } else { Vec::new() };
        *self.spent += STEPS_PER_VICTIM_SET * victim_sets.len() as u64;
        let victim_sets = victim_sets.into_iter().map(|set| set.victims);
        let singles = self.eligible.iter().copied().sorted_by_cached_key(|&v| !self.hinders(v));

        let (mut tracker, mut taken) =
            (self.tracker.clone(), FixedBitSet::with_capacity(self.victims.len()));
        let steps = victim_sets.chain(singles.map(|victim| vec![victim])).filter_map(|step| {
            let step = self.charge(&mut tracker, &step, |victim| taken.contains(victim))?;
            taken.extend(step.iter().copied());
            (!step.is_empty()).then_some(step)
        });
        steps.collect()
    }

    /// Adds victims to the tracker if it allows them all. Returns those that were not taken yet, with
    /// what goes along with them.
    fn charge(
        &self,
        tracker: &mut DisruptionTracker,
        victims: &[usize],
        is_taken: impl Fn(usize) -> bool,
    ) -> Option<Vec<usize>> {
        let with_parts = victims.iter().filter(|&&victim| !is_taken(victim)).flat_map(|&victim| {
            self.parts_of(victim).iter().map(|&part| (part, true)).chain([(victim, false)])
        });
        let new =
            with_parts.filter(|&(v, _)| !is_taken(v)).unique_by(|entry| entry.0).collect_vec();
        let mut after = tracker.clone();
        new.iter().all(|&(victim, goes_along)| after.add(&self.victims[victim], goes_along)).then(
            || {
                std::mem::swap(tracker, &mut after);
                new.into_iter().map(|entry| entry.0).collect()
            },
        )
    }

    fn parts_of(&self, victim: usize) -> &[usize] {
        self.parts.get(&victim).map_or(&[], Vec::as_slice)
    }

    /// The holders whose capacity the preemptor may count on if a victim goes. A protected victim that goes
    /// only for a shared claim has none, or the claim could be taken just to get at that victim's capacity.
    fn freed_by(&self, victim: usize) -> &'a [Holder] {
        let may_take = |own: usize| self.resort.may_take(&self.victims[own]);
        let is_gang = |own: usize| matches!(self.victims[own].unit, Unit::Gang(_));
        let counts = may_take(victim)
            || self.wholes_of(victim).iter().any(|&whole| is_gang(whole) && may_take(whole));
        if counts { &self.victims[victim].holders } else { &[] }
    }

    fn wholes_of(&self, victim: usize) -> &[usize] {
        self.wholes.get(&victim).map_or(&[], Vec::as_slice)
    }

    /// For every node, the sets of victims that each let one more bundle fit there. The cheapest first.
    fn victim_sets(&self) -> Vec<NodeVictims> {
        let mut on_node: BTreeMap<NodeId, Vec<VictimOnNode>> = BTreeMap::new();
        let mut without_conflicts = self.snapshot.clone();
        for (victim, facts) in self.eligible.iter().map(|&victim| (victim, &self.victims[victim])) {
            if self.hinders(victim) && !self.relates_to(victim, Constraints::requires) {
                facts.holders.iter().for_each(|&holder| without_conflicts.lift(holder));
            }
            let with_parts =
                self.parts_of(victim).iter().filter(|&&p| !self.resort.may_take(&self.victims[p]));
            let holders = with_parts.flat_map(|&p| self.freed_by(p)).chain(&facts.holders);
            let mut freed: BTreeMap<NodeId, (Resources, Vec<Holder>)> = BTreeMap::new();
            for (holder, hold) in
                holders.filter_map(|&own| Some((own, self.snapshot.ledger().hold(own)?)))
            {
                if let Some(node) = hold.node {
                    let (resources, with_devices) = freed.entry(node).or_default();
                    *resources += &*hold.resources;
                    with_devices.extend(self.has_wanted_devices(holder).then_some(holder));
                }
            }
            // A gang's loss is shared among the nodes on which the preemptor could gain by it.
            let shares = freed.len().clamp(1, self.request.count().max(1) as usize) as Amount;
            let cost = Cost { work_lost: facts.cost.work_lost / shares, ..facts.cost };
            for (node, (resources, with_devices)) in freed {
                on_node.entry(node).or_default().push(VictimOnNode {
                    victim,
                    cost,
                    resources,
                    with_devices,
                });
            }
        }
        let nobody = AssumedPods::default();
        let filters = without_conflicts.filters_of(self.request, &nobody);
        let victim_sets = on_node.into_iter().flat_map(|(node, on_node)| {
            self.victim_sets_on(
                node,
                without_conflicts.pod_sets_for(node, self.request, &filters),
                on_node,
            )
        });
        let cheapest_first = victim_sets.sorted_by_cached_key(|set| {
            let risk = self.request.risk(set.node, self.snapshot.cluster());
            (set.cost.grade, risk, set.cost.work_lost, set.victims.first().copied())
        });
        match &self.request.topology.segment {
            Some(segment) => self.by_whole_segments(cheapest_first, segment),
            None => cheapest_first.collect(),
        }
    }

    /// Holds each set back until it completes a segment in its domain. Victims all over the cluster would
    /// use up what guarantees and budgets allow, and free no whole segment.
    fn by_whole_segments(
        &self,
        sets: impl Iterator<Item = NodeVictims>,
        segment: &Segment,
    ) -> Vec<NodeVictims> {
        let (nodes, request) = (self.snapshot.nodes(), self.request);
        let mut domains: BTreeMap<Option<&Name>, (u32, Vec<NodeVictims>)> = BTreeMap::new();
        for (id, node, _) in nodes.live() {
            let copies =
                request.pod_sets.iter().find(|own| self.snapshot.allows(request, own, id)).map(
                    |own| {
                        let most = if request.is_one_to_a_node(own) { 1 } else { request.count() };
                        own.size.copies_in(&self.snapshot.free_on(id)).min(most)
                    },
                );
            let (spare, _) = domains.entry(node.label(&segment.key)).or_default();
            *spare = (*spare + copies.unwrap_or(0)) % segment.size;
        }
        let mut in_order = Vec::new();
        for set in sets {
            let (spare, held_back) =
                domains.entry(nodes[set.node].label(&segment.key)).or_default();
            *spare += set.copies;
            held_back.push(set);
            if *spare >= segment.size {
                *spare %= segment.size;
                in_order.append(held_back);
            }
        }
        in_order.extend(domains.into_values().flat_map(|(_, held_back)| held_back));
        in_order
    }

    fn victim_sets_on(
        &self,
        node: NodeId,
        pod_sets: impl Iterator<Item = &'a PodSet>,
        mut on_node: Vec<VictimOnNode>,
    ) -> Vec<NodeVictims> {
        let PlacementRequest { strategy, held, .. } = self.request;
        let up_to = |own: &PodSet, most| Wanted {
            size: own.size.clone(),
            members: own.members.clone(),
            most,
        };
        let wanted = match strategy {
            Strategy::StrictPack => {
                let of_all = self
                    .request
                    .pod_sets
                    .iter()
                    .flat_map(|own| own.indexes.iter().flat_map(|_| &own.members));
                let whole = |_| Wanted {
                    size: self.request.total(),
                    members: of_all.clone().cloned().collect(),
                    most: 1,
                };
                pod_sets.take(1).map(whole).collect_vec()
            }
            Strategy::StrictSpread if held.contains_key(&node) => Vec::new(),
            Strategy::StrictSpread => pod_sets.map(|own| up_to(own, 1)).collect(),
            _ => pod_sets.map(|own| up_to(own, own.count())).collect(),
        };
        let (mut room, mut tracker) =
            (NodeRoom::new(&self.snapshot, node, wanted), self.tracker.clone());
        let (mut victim_sets, mut gone) = (Vec::<NodeVictims>::new(), Vec::new());
        // Pods that the preemptor must avoid have to go, however much is free.
        let avoided = on_node
            .extract_if(.., |own| self.relates_to(own.victim, Constraints::avoids))
            .collect_vec();
        if let Some(cost) =
            Cost::total(avoided.iter().map(|own| own.cost)).filter(|_| room.wants_any())
        {
            let victims = avoided.iter().map(|own| own.victim).collect_vec();
            let Some(taken) = self.charge(&mut tracker, &victims, |_| false) else {
                return victim_sets;
            };
            gone = taken;
            avoided.iter().for_each(|own| room.remove(own));
            victim_sets.push(NodeVictims { node, copies: room.copies(), cost, victims });
        }
        loop {
            let (before, next) = (room.copies(), room.next_sizes());
            let (mut chosen, mut tentative) = (Vec::<&VictimOnNode>::new(), tracker.clone());
            for own in &on_node {
                let is_taken = |v: usize| gone.contains(&v) || chosen.iter().any(|t| t.victim == v);
                let helps = room.is_helped_by(own, &next);
                if room.copies() > before {
                    break;
                } else if helps && self.charge(&mut tentative, &[own.victim], is_taken).is_some() {
                    room.remove(own);
                    chosen.push(own);
                }
            }
            if room.copies() == before {
                return victim_sets;
            }
            chosen.reverse();
            chosen.retain(|own| {
                room.put_back(own);
                let is_needed = room.copies() == before;
                if is_needed {
                    room.remove(own);
                }
                is_needed
            });
            let victims = chosen.iter().rev().map(|own| own.victim).collect_vec();
            // A later set on a node needs the earlier ones, so it may not look cheaper.
            let cost = Cost::total(chosen.iter().map(|own| own.cost))
                .max(victim_sets.last().map(|o| o.cost));
            gone.extend(
                self.charge(&mut tracker, &victims, |v| gone.contains(&v)).unwrap_or_default(),
            );
            on_node.retain(|own| !victims.contains(&own.victim));
            victim_sets.extend(cost.map(|cost| NodeVictims {
                node,
                copies: room.copies().saturating_sub(before),
                cost,
                victims,
            }));
        }
    }

    /// Hands back every victim that is not needed, the dearest first: those that this placement does
    /// not touch, then those that another placement would not.
    fn reprieve(
        &mut self,
        chosen: Vec<usize>,
        mut placement: Placement,
    ) -> (Vec<usize>, Placement) {
        let mut chosen: BTreeSet<usize> = chosen.into_iter().collect();
        self.spare_untouched(&mut chosen, &placement);
        let mut spent = 0;
        for victim in self.dearest_first(&chosen) {
            if spent > REPRIEVE_STEPS {
                break;
            }
            let other = self.try_without(victim, &mut chosen, |planner| {
                planner.snapshot.try_placing(planner.request, &mut spent)
            });
            if let Some(other) = other {
                placement = other;
                self.spare_untouched(&mut chosen, &placement);
            }
        }
        *self.spent += spent;
        (chosen.into_iter().collect(), placement)
    }

    fn spare_untouched(&mut self, chosen: &mut BTreeSet<usize>, placement: &Placement) {
        let (ledger, needs_only_capacity) =
            (self.snapshot.ledger(), !self.request.is_constrained());
        let needs = ledger.book_of(&self.request.holds(placement, Ending::Unknown));
        for victim in self.dearest_first(chosen) {
            self.try_without(victim, chosen, |planner| {
                let with_parts = planner.parts_of(victim).iter().chain([&victim]);
                let holders = with_parts.flat_map(|&victim| &planner.victims[victim].holders);
                let holds = holders.filter_map(|&holder| ledger.hold(holder));
                let is_covered = |account: Account| {
                    planner.snapshot.lacks(&account, needs.get(&account)).is_empty()
                };
                let is_plain = needs_only_capacity
                    || holds
                        .clone()
                        .all(|hold| hold.profiles.is_empty() && hold.devices.is_empty());
                (holds.flat_map(|hold| ledger.accounts_of(hold)).all(is_covered)
                    && (is_plain || planner.snapshot.upholds(planner.request, placement)))
                .then_some(())
            });
        }
    }

    /// Shared claims and gangs come first, since their parts can stay only if they do.
    fn dearest_first(&self, chosen: &BTreeSet<usize>) -> Vec<usize> {
        let order = chosen.iter().rev().copied();
        order.sorted_by_key(|&victim| self.wholes_of(victim).len()).collect()
    }

    /// Spares a victim if the test passes without it.
    fn try_without<T>(
        &mut self,
        victim: usize,
        chosen: &mut BTreeSet<usize>,
        test: impl FnOnce(&Self) -> Option<T>,
    ) -> Option<T> {
        if !chosen.contains(&victim)
            || self.wholes_of(victim).iter().any(|own| chosen.contains(own))
        {
            return None;
        }
        let mut spared = BTreeSet::from([victim]);
        let bound = self
            .parts_of(victim)
            .iter()
            .filter(|&&part| !self.resort.may_take(&self.victims[part]));
        for &part in bound.sorted_by_key(|&&part| self.wholes_of(part).len()) {
            if self.wholes_of(part).iter().all(|own| spared.contains(own) || !chosen.contains(own))
            {
                spared.insert(part);
            }
        }
        let holders: Vec<Holder> = spared.iter().flat_map(|&v| self.freed_by(v)).copied().collect();
        holders.iter().for_each(|&holder| self.snapshot.put_back(holder));
        let result = test(self);
        match result {
            Some(_) => spared.iter().for_each(|victim| _ = chosen.remove(victim)),
            None => holders.iter().for_each(|&holder| self.snapshot.lift(holder)),
        }
        result
    }
}

/// Each victim that takes another along, with that other. A claim takes a gang's parts along with the gang.
fn wholes_and_parts(victims: &[Victim]) -> Vec<(usize, usize)> {
    let may_have_parts = |unit: &Unit| matches!(unit, Unit::Gang(_) | Unit::SharedClaim(_));
    let positions = victims.iter().map(|own| own.unit).zip(0..);
    let positions: FxHashMap<Unit, usize> =
        positions.filter(|own| may_have_parts(&own.0)).collect();
    let direct = |part: usize| {
        victims[part].goes_with.iter().filter_map(|unit| positions.get(unit).copied())
    };
    let pairs = (0..victims.len()).flat_map(|part| {
        let wholes = direct(part).chain(direct(part).flat_map(direct));
        wholes.sorted().dedup().map(move |whole| (whole, part))
    });
    pairs.collect()
}
