//! Chooses victims: the cheapest that make room, and none to spare.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::toll::Toll;
use super::victims::{Cost, Unit, Victim};
use crate::api::Strategy;
use crate::engine::book::Account;
use crate::engine::demand::{Demand, Lot, Placement};
use crate::engine::ledger::Holder;
use crate::engine::nodes::NodeId;
use crate::engine::peers::{Guests, Traits};
use crate::engine::resources::Amount;
use crate::engine::trial::{Horizon, Trial};
use crate::engine::waiting::Work;
use crate::engine::{Ending, Engine, GroupId, Resources, Time};

/// For trying to spare a victim by placing the preemptor differently.
const REPRIEVE_STEPS: u64 = 10_000;

pub struct Preemption {
    pub demand: Demand,
    pub placement: Placement,
    pub victims: Vec<Victim>,
}

/// Victims are named by their positions, so a lower one is cheaper.
struct Planner<'a> {
    demand: &'a Demand,
    trial: Trial<'a>,
    toll: Toll<'a>,
    victims: &'a [Victim],
    /// What goes along with each gang.
    parts: FxHashMap<GroupId, Vec<usize>>,
    gangs: FxHashMap<GroupId, usize>,
    /// Those that may be taken by themselves.
    eligible: Vec<usize>,
    spent: &'a mut u64,
}

/// Victims that together make room for one more pod or bundle on a node.
struct Opening {
    cost: Cost,
    victims: Vec<usize>,
}

impl Engine {
    /// The cheapest plan over the partitions that the work may use.
    pub(super) fn plan_preemption(
        &self,
        work: Work,
        demand: &Demand,
        earmarks: &[Work],
        spent: &mut u64,
        ripens: &mut Option<Time>,
    ) -> Option<Preemption> {
        let ticket = self.waiting.ticket(work)?;
        let mut trial = self.trial(Horizon::Soon);
        trial.fences = self.fences(work, earmarks, Ending::Never);
        let plans = self.confinements(demand).into_iter().filter_map(|demand| {
            self.trial(Horizon::Empty).try_placing(&demand, spent)?;
            let victims = self.possible_victims(ticket, &demand, ripens, spent);
            let toll = Toll::new(self, ticket.queue);
            let (chosen, placement) =
                self.attempts(&demand, &victims).find_map(|(demand, keeps_company)| {
                    Planner::new(
                        &demand,
                        trial.clone(),
                        toll.clone(),
                        &victims,
                        keeps_company,
                        spent,
                    )
                    .plan()
                })?;
            let needs = self.needs_of(&demand, &placement);
            // A claim is for room that is still to come free.
            if chosen.is_empty() && self.trial(Horizon::Now).covers(&needs) {
                return None;
            }
            let victims = chosen.into_iter().map(|victim| victims[victim].clone()).collect();
            Some(Preemption { demand, placement, victims })
        });
        plans.min_by_key(|plan| total(plan.victims.iter().map(|victim| victim.cost)))
    }

    /// Each with whether to leave alone the pods that its affinity needs. Victims all over the cluster
    /// may use up what guarantees and budgets allow, so each required domain also gets a try by itself.
    fn attempts<'d>(
        &self,
        demand: &'d Demand,
        victims: &[Victim],
    ) -> impl Iterator<Item = (Cow<'d, Demand>, bool)> + use<'d> {
        let open =
            demand.lots.iter().find_map(|lot| lot.domain).filter(|domain| domain.value.is_none());
        let values = open.into_iter().flat_map(|domain| {
            let holds =
                victims.iter().flat_map(|v| &v.holders).filter_map(|&h| self.ledger.hold(h));
            holds.filter_map(move |hold| {
                self.ledger.nodes()[hold.node?].facts.as_ref()?.label(domain.key)
            })
        });
        let pinned = values
            .unique()
            .collect_vec()
            .into_iter()
            .map(|value| Cow::Owned(demand.pinned_to(value)));
        let needs_company = demand.members().any(|member| !member.needs.is_empty());
        let ways = if needs_company { &[true, false][..] } else { &[false] };
        once(Cow::Borrowed(demand)).chain(pinned).cartesian_product(ways.iter().copied())
    }
}

/// The dearest grade, and all the work lost.
fn total(costs: impl Iterator<Item = Cost>) -> Option<Cost> {
    costs.reduce(|a, b| Cost { grade: a.grade.max(b.grade), work_lost: a.work_lost + b.work_lost })
}

impl<'a> Planner<'a> {
    fn new(
        demand: &'a Demand,
        trial: Trial<'a>,
        toll: Toll<'a>,
        victims: &'a [Victim],
        keeps_company: bool,
        spent: &'a mut u64,
    ) -> Self {
        let parts = victims.iter().enumerate().filter_map(|(i, v)| Some((v.part_of?, i)));
        let gangs = victims.iter().enumerate().filter_map(|(i, v)| match v.unit {
            Unit::Gang(group) => Some((group, i)),
            _ => None,
        });
        let (parts, gangs) = (parts.into_group_map().into_iter().collect(), gangs.collect());
        let mut planner =
            Self { demand, trial, toll, victims, parts, gangs, eligible: Vec::new(), spent };
        let is_kept = |victim| keeps_company && planner.bears_on(victim, Traits::needs);
        planner.eligible =
            (0..victims.len()).filter(|&v| victims[v].may_go_alone && !is_kept(v)).collect();
        *planner.spent += victims.len() as u64;
        planner
    }

    /// Whether one of the preemptor's pods has this relation to one of the victim's.
    fn bears_on(&self, victim: usize, relation: fn(&Traits, &Traits) -> bool) -> bool {
        let holds = self.victims[victim]
            .holders
            .iter()
            .filter_map(|&holder| self.trial.ledger.hold(holder));
        let mut theirs = holds.flat_map(|hold| hold.profiles.iter());
        self.demand.members().next().is_some()
            && theirs.any(|other| self.demand.members().any(|own| relation(own, other)))
    }

    fn plan(mut self) -> Option<(Vec<usize>, Placement)> {
        let steps = self.admissible_steps();
        let holders = |step: &Vec<usize>| {
            step.iter().flat_map(|&v| self.victims[v].holders.clone()).collect()
        };
        let (length, placement) =
            self.trial.clear_for(self.demand, steps.iter().map(holders), self.spent)?;
        let chosen = steps[..length].iter().flatten().copied().sorted().collect();
        Some(self.reprieve(chosen, placement))
    }

    /// Sets of victims, in the order in which to take them, that may all be taken together. Openings
    /// on nodes come first. Single victims follow, for what they free of a wider domain or of quota.
    fn admissible_steps(&mut self) -> Vec<Vec<usize>> {
        let mut without_limits = self.trial.clone();
        without_limits.quota = Horizon::Empty;
        let lacks_nodes = without_limits.try_placing(self.demand, self.spent).is_none();
        let openings = if lacks_nodes { self.openings() } else { Vec::new() };
        let openings = openings.into_iter().map(|opening| opening.victims);
        let singles = self
            .eligible
            .iter()
            .copied()
            .sorted_by_cached_key(|&v| !self.bears_on(v, Traits::minds));

        let (mut toll, mut taken) =
            (self.toll.clone(), FixedBitSet::with_capacity(self.victims.len()));
        let steps = openings.chain(singles.map(|victim| vec![victim])).filter_map(|step| {
            let step = self.charge(&mut toll, &step, |victim| taken.contains(victim))?;
            taken.extend(step.iter().copied());
            (!step.is_empty()).then_some(step)
        });
        steps.collect()
    }

    /// Adds victims to the toll if it allows them all. Returns those that were not taken yet, with
    /// what goes along with them.
    fn charge(
        &self,
        toll: &mut Toll,
        victims: &[usize],
        is_taken: impl Fn(usize) -> bool,
    ) -> Option<Vec<usize>> {
        let with_parts = victims.iter().filter(|&&victim| !is_taken(victim)).flat_map(|&victim| {
            self.parts_of(victim).iter().map(|&part| (part, true)).chain([(victim, false)])
        });
        let new =
            with_parts.filter(|&(v, _)| !is_taken(v)).unique_by(|entry| entry.0).collect_vec();
        let mut after = toll.clone();
        new.iter().all(|&(victim, goes_along)| after.add(&self.victims[victim], goes_along)).then(
            || {
                std::mem::swap(toll, &mut after);
                new.into_iter().map(|entry| entry.0).collect()
            },
        )
    }

    fn parts_of(&self, victim: usize) -> &[usize] {
        let Unit::Gang(group) = self.victims[victim].unit else { return &[] };
        self.parts.get(&group).map_or(&[], Vec::as_slice)
    }

    /// From the cheapest.
    fn openings(&self) -> Vec<Opening> {
        let mut tenants: BTreeMap<NodeId, Vec<Tenant>> = BTreeMap::new();
        let mut without_rivals = self.trial.clone();
        for (victim, facts) in self.eligible.iter().map(|&victim| (victim, &self.victims[victim])) {
            if self.bears_on(victim, Traits::minds) && !self.bears_on(victim, Traits::needs) {
                facts.holders.iter().for_each(|&holder| without_rivals.lift(holder));
            }
            let with_parts =
                self.parts_of(victim).iter().filter(|&&p| !self.victims[p].may_go_alone);
            let holders = with_parts.flat_map(|&p| &self.victims[p].holders).chain(&facts.holders);
            let mut rooms: BTreeMap<NodeId, Resources> = BTreeMap::new();
            for hold in holders.filter_map(|&holder| self.trial.ledger.hold(holder)) {
                if let Some(node) = hold.node {
                    *rooms.entry(node).or_default() += &*hold.room;
                }
            }
            // A gang's loss is shared among the nodes on which the preemptor could gain by it.
            let shares = rooms.len().clamp(1, self.demand.count().max(1) as usize) as Amount;
            let cost = Cost { work_lost: facts.cost.work_lost / shares, ..facts.cost };
            for (node, room) in rooms {
                tenants.entry(node).or_default().push(Tenant { victim, cost, room });
            }
        }
        let nobody = Guests::default();
        let judges = without_rivals.judges_of(self.demand, &nobody);
        let openings = tenants.into_iter().flat_map(|(node, tenants)| {
            self.openings_on(node, without_rivals.lots_for(node, self.demand, &judges), tenants)
        });
        openings.sorted_by_key(|opening| (opening.cost, opening.victims.first().copied())).collect()
    }

    fn openings_on(
        &self,
        node: NodeId,
        lots: impl Iterator<Item = &'a Lot>,
        mut tenants: Vec<Tenant>,
    ) -> Vec<Opening> {
        let Demand { strategy, held, .. } = self.demand;
        let wanted = match strategy {
            Strategy::StrictPack => lots.take(1).map(|_| (self.demand.total(), 1)).collect_vec(),
            Strategy::StrictSpread if held.contains_key(&node) => Vec::new(),
            Strategy::StrictSpread => lots.map(|lot| (lot.size.clone(), 1)).collect(),
            _ => lots.map(|lot| (lot.size.clone(), lot.count())).collect(),
        };
        let copies = |room: &Resources| -> u32 {
            wanted.iter().map(|(size, most)| size.copies_in(room).min(*most)).sum()
        };
        let (mut room, mut toll) = (self.trial.room_on(node).into_owned(), self.toll.clone());
        let (mut openings, mut gone) = (Vec::<Opening>::new(), Vec::new());
        // Those that it shuns go whatever the room.
        let shunned = tenants
            .extract_if(.., |tenant| self.bears_on(tenant.victim, Traits::shuns))
            .collect_vec();
        if let Some(cost) =
            total(shunned.iter().map(|tenant| tenant.cost)).filter(|_| !wanted.is_empty())
        {
            let victims = shunned.iter().map(|tenant| tenant.victim).collect_vec();
            let Some(taken) = self.charge(&mut toll, &victims, |_| false) else { return openings };
            gone = taken;
            shunned.iter().for_each(|tenant| room += &tenant.room);
            openings.push(Opening { cost, victims });
        }
        loop {
            let before = copies(&room);
            let next = wanted.iter().filter(|(size, most)| size.copies_in(&room) < *most);
            let next = next.map(|(size, _)| size.times(size.copies_in(&room) + 1)).collect_vec();
            let (mut chosen, mut trial_toll) = (Vec::<&Tenant>::new(), toll.clone());
            for tenant in &tenants {
                let is_taken = |v: usize| gone.contains(&v) || chosen.iter().any(|t| t.victim == v);
                let helps =
                    next.iter().any(|size| tenant.room.asks_for_any_of(&size.beyond(&room)));
                if copies(&room) > before {
                    break;
                } else if helps
                    && self.charge(&mut trial_toll, &[tenant.victim], is_taken).is_some()
                {
                    room += &tenant.room;
                    chosen.push(tenant);
                }
            }
            if copies(&room) == before {
                return openings;
            }
            chosen.reverse();
            chosen.retain(|tenant| {
                let mut without = room.clone();
                without -= &tenant.room;
                let is_needed = copies(&without) == before;
                if !is_needed {
                    room = without;
                }
                is_needed
            });
            let victims = chosen.iter().rev().map(|tenant| tenant.victim).collect_vec();
            // A later opening on a node needs the earlier ones, so it may not look cheaper.
            let cost =
                total(chosen.iter().map(|tenant| tenant.cost)).max(openings.last().map(|o| o.cost));
            gone.extend(
                self.charge(&mut toll, &victims, |v| gone.contains(&v)).unwrap_or_default(),
            );
            tenants.retain(|tenant| !victims.contains(&tenant.victim));
            openings.extend(cost.map(|cost| Opening { cost, victims }));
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
                planner.trial.try_placing(planner.demand, &mut spent)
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
        let (ledger, needs_only_room) = (self.trial.ledger, !self.demand.is_constrained());
        let needs = ledger.book_of(&self.demand.holds(placement, Ending::Unknown));
        for victim in self.dearest_first(chosen) {
            self.try_without(victim, chosen, |planner| {
                let with_parts = planner.parts_of(victim).iter().chain([&victim]);
                let holders = with_parts.flat_map(|&victim| &planner.victims[victim].holders);
                let holds = holders.filter_map(|&holder| ledger.hold(holder));
                let is_covered =
                    |account: Account| planner.trial.lacks(account, needs.get(account)).is_empty();
                let is_plain =
                    needs_only_room || holds.clone().all(|hold| hold.profiles.is_empty());
                (holds.flat_map(|hold| ledger.accounts_of(hold)).all(is_covered)
                    && (is_plain || planner.trial.upholds(planner.demand, placement)))
                .then_some(())
            });
        }
    }

    /// Gangs come first, since their parts can stay only if they do.
    fn dearest_first(&self, chosen: &BTreeSet<usize>) -> Vec<usize> {
        let order = chosen.iter().rev().copied();
        order.sorted_by_key(|&victim| self.victims[victim].part_of.is_some()).collect()
    }

    /// Spares a victim if the test passes without it.
    fn try_without<T>(
        &mut self,
        victim: usize,
        chosen: &mut BTreeSet<usize>,
        test: impl FnOnce(&Self) -> Option<T>,
    ) -> Option<T> {
        let Victim { part_of, .. } = self.victims[victim];
        let gang = part_of.and_then(|group| self.gangs.get(&group));
        if !chosen.contains(&victim) || gang.is_some_and(|gang| chosen.contains(gang)) {
            return None;
        }
        let bound =
            self.parts_of(victim).iter().copied().filter(|&part| !self.victims[part].may_go_alone);
        let spared = bound.chain([victim]).collect_vec();
        let holders: Vec<Holder> =
            spared.iter().flat_map(|&v| self.victims[v].holders.clone()).collect();
        holders.iter().for_each(|&holder| self.trial.put_back(holder));
        let result = test(self);
        match result {
            Some(_) => spared.iter().for_each(|victim| _ = chosen.remove(victim)),
            None => holders.iter().for_each(|&holder| self.trial.lift(holder)),
        }
        result
    }
}

/// A victim's part of one node.
struct Tenant {
    victim: usize,
    cost: Cost,
    room: Resources,
}
