//! The running work that a preemptor may take room from, and what each piece would cost.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Cause, Fate};
use crate::engine::book::NOTHING;
use crate::engine::demand::Demand;
use crate::engine::ledger::{ClaimId, Holder};
use crate::engine::queues::Charges;
use crate::engine::resources::Amount;
use crate::engine::standing::At;
use crate::engine::waiting::Ticket;
use crate::engine::{BundleId, Ending, Engine, GroupId, Name, PodId, Time};

/// What is preempted as one. No hold is in two units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Claim(ClaimId),
    /// The room that another scheduler has nominated a pod for. To take it evicts nobody.
    Nomination(PodId),
    /// A bundle beyond its kind's minCount.
    Surplus(GroupId, BundleId),
    /// A lone pod, or a member that overflowed.
    Pod(PodId),
    /// The bundles that a group cannot do without.
    Gang(GroupId),
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub grade: Grade,
    /// Its share of the cluster, times how long it has run since it could last have saved its progress.
    pub work_lost: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grade {
    has_started: bool,
    is_no_descendant: bool,
    has_its_inputs: bool,
    is_essential: bool,
    is_of_own_queue: bool,
    priority: i32,
    queue_priority: i32,
}

#[derive(Clone)]
pub struct Victim {
    pub unit: Unit,
    pub cause: Cause,
    pub cost: Cost,
    pub queue: Name,
    pub namespace: Name,
    pub holders: Vec<Holder>,
    pub pods: Vec<PodId>,
    pub charges: Charges,
    /// The group that it is part of, and goes with.
    pub part_of: Option<GroupId>,
    /// Only together with its gang, if false.
    pub may_go_alone: bool,
    /// The queue for whose guarantee its room was taken back.
    pub guarantor: Option<Name>,
}

/// What a unit is judged by.
struct Particulars {
    namespace: Name,
    priority: i32,
    /// From when minRuntime counts.
    since: Option<Time>,
    part_of: Option<GroupId>,
    guarantor: Option<Name>,
}

impl Engine {
    /// From the cheapest. `ripens` is lowered to when one that is protected for now ceases to be.
    pub(super) fn possible_victims(
        &self,
        ticket: &Ticket,
        demand: &Demand,
        ripens: &mut Option<Time>,
        spent: &mut u64,
    ) -> Vec<Victim> {
        let (charges, outranks_tasks) = (demand.charges(), self.outranks_tasks(ticket));
        let (mut causes, mut surplus) = (FxHashMap::default(), FxHashMap::default());
        let mut units: FxHashMap<Unit, (Name, Cause, Vec<Holder>)> = FxHashMap::default();
        for (holder, hold) in self.ledger.holds().filter(|(_, hold)| hold.ending != Ending::Leaving)
        {
            *spent += 1;
            if let Holder::Stranger(pod) = holder
                && ticket.may_preempt
            {
                units.insert(Unit::Nomination(pod), (ticket.queue, Cause::Priority, vec![holder]));
            }
            let Some(queue) = hold.queue else { continue };
            let by_queues = *causes.entry(queue).or_insert_with(|| {
                self.cause_against(queue, ticket, &charges).filter(|_| ticket.may_preempt)
            });
            if (by_queues.is_some() || outranks_tasks)
                && let Some(unit) = self.unit_of(holder, &mut surplus)
                && let Some(cause) = self.cause_in_graph(unit, ticket, outranks_tasks, by_queues)
            {
                units.entry(unit).or_insert_with(|| (queue, cause, Vec::new())).2.push(holder);
            }
        }
        *spent += 10 * units.len() as u64;
        let victims = units.into_iter().filter_map(|(unit, (queue, cause, mut holders))| {
            holders.sort_unstable();
            let particulars = self.particulars_of(unit)?;
            let mut victim = self.victim(unit, cause, queue, holders, &particulars);
            let is_entitled = match cause {
                Cause::Priority => particulars.priority < ticket.rank.priority.0,
                Cause::Descent | Cause::Readiness => true,
                Cause::Guarantee(guarantor) => {
                    self.may_hold_what_is_guaranteed(&victim, guarantor, &charges)
                }
            };
            let is_own_group = demand
                .group
                .is_some_and(|own| particulars.part_of == Some(own) || unit == Unit::Gang(own));
            let protected_until =
                self.protected_until(&victim, &particulars).filter(|_| is_entitled);
            *ripens = ripens.iter().copied().chain(protected_until).min();
            victim.may_go_alone = is_entitled && !is_own_group && protected_until.is_none();
            (victim.may_go_alone || victim.part_of.is_some()).then_some(victim)
        });
        let mut victims = victims.collect_vec();
        self.keep_reclaimed_room(&mut victims, &charges);
        // Of equals, the newest and the highest bundle index go first.
        victims.sort_by_cached_key(|victim| (victim.cost, Reverse(victim.unit)));
        victims
    }

    /// In a partition of the guarantee, or under a limit over all partitions that the two share.
    fn may_hold_what_is_guaranteed(
        &self,
        victim: &Victim,
        guarantor: Name,
        charges: &Charges,
    ) -> bool {
        let mut above = self.queues.lineage(guarantor).into_iter().skip(1);
        let shares_a_limit = above.any(|queue| !self.queues.get(queue).limit.is_empty());
        charges.iter().any(|(partition, size)| {
            size.asks_for_any_of(self.queues.get(guarantor).guaranteed_in(*partition))
                && (shares_a_limit || victim.charges.contains_key(partition))
        })
    }

    /// Room that was taken back for a guarantee goes to a higher priority only within that guarantee.
    /// A borrower would lose it again, and two queues would take it back and forth.
    fn keep_reclaimed_room(&self, victims: &mut [Victim], charges: &Charges) {
        let mut lower = Charges::new();
        for victim in victims.iter().filter(|v| v.cause == Cause::Priority && v.may_go_alone) {
            victim.charges.iter().for_each(|(&p, size)| *lower.entry(p).or_default() += size);
        }
        for victim in victims.iter_mut().filter(|victim| victim.cause == Cause::Priority) {
            victim.may_go_alone &= victim.guarantor.is_none_or(|queue| {
                let others = |p| self.staying(queue, p).beyond(lower.get(&p).unwrap_or(&NOTHING));
                self.queues.get(queue).guarantees(charges, others)
            });
        }
    }

    /// Why the preemptor may take room from work in this queue. A guarantee is judged where the two
    /// queues part.
    fn cause_against(&self, queue: Name, ticket: &Ticket, charges: &Charges) -> Option<Cause> {
        if queue == ticket.queue {
            return self
                .tallies
                .runs_work_below(queue, ticket.rank.priority.0)
                .then_some(Cause::Priority);
        }
        let guarantor = *self.queues.tree().branch(ticket.queue, queue).last()?;
        let is_within =
            self.queues.get(guarantor).guarantees(charges, |p| self.staying(guarantor, p));
        is_within.then_some(Cause::Guarantee(guarantor))
    }

    /// Between tasks the graph comes before the queues. What must give way to a task never takes its
    /// room, or the two would take it back and forth.
    fn cause_in_graph(
        &self,
        unit: Unit,
        ticket: &Ticket,
        outranks_tasks: bool,
        by_queues: Option<Cause>,
    ) -> Option<Cause> {
        let task = match unit {
            Unit::Pod(pod) => self.pods[&pod].facts.task(),
            Unit::Gang(group) => self.groups[&group].facts.stage.map(|stage| (stage, 0)),
            Unit::Claim(claim) => {
                let stage =
                    self.claims.claimant(claim).and_then(|work| self.waiting.ticket(work)?.stage);
                let is_ancestor = stage
                    .zip(ticket.stage)
                    .is_some_and(|(other, own)| self.jobs.is_ancestor(other, own));
                return by_queues.filter(|_| !is_ancestor);
            }
            Unit::Surplus(..) | Unit::Nomination(_) => None,
        };
        match ticket.stage.zip(task) {
            Some((own, (other, _))) if self.jobs.is_ancestor(other, own) => None,
            Some((own, (other, _))) if outranks_tasks && self.jobs.is_ancestor(own, other) => {
                Some(Cause::Descent)
            }
            Some((_, task))
                if outranks_tasks && !ticket.is_early && self.jobs.lacks_inputs(task) =>
            {
                Some(Cause::Readiness)
            }
            _ => by_queues,
        }
    }

    /// `surplus` remembers each group's.
    fn unit_of(
        &self,
        holder: Holder,
        surplus: &mut FxHashMap<GroupId, BTreeSet<BundleId>>,
    ) -> Option<Unit> {
        let (group, bundle) = match holder {
            Holder::Claim(claim, _) => return Some(Unit::Claim(claim)),
            Holder::Tenure(group) => return Some(Unit::Gang(group)),
            Holder::Bundle(group, bundle) => (group, bundle),
            Holder::Pod(pod) => match self.pods.get(&pod)?.standing.at {
                At::Node { seat: Some(seat), .. } => seat,
                At::Node { is_live: true, .. } => return Some(Unit::Pod(pod)),
                _ => return None,
            },
            Holder::Vacated(..) | Holder::Slot(_) | Holder::Stranger(_) => return None,
        };
        let surplus = surplus
            .entry(group)
            .or_insert_with(|| self.groups[&group].surplus_among(|_| true).collect());
        Some(if surplus.contains(&bundle) {
            Unit::Surplus(group, bundle)
        } else {
            Unit::Gang(group)
        })
    }

    fn particulars_of(&self, unit: Unit) -> Option<Particulars> {
        let of_group = |id: GroupId, part_of| {
            let group = self.groups.get(&id)?;
            let (namespace, priority) =
                (group.facts.key.namespace, self.priority_of(group).unwrap_or_default().value);
            Some(Particulars {
                namespace,
                priority,
                since: Some(group.tenure?.since),
                part_of,
                guarantor: group.guarantor,
            })
        };
        match unit {
            Unit::Gang(group) => of_group(group, None),
            Unit::Surplus(group, _) => of_group(group, Some(group)),
            Unit::Claim(claim) => {
                let Ticket { namespace, rank, .. } =
                    self.waiting.ticket(self.claims.claimant(claim)?)?;
                Some(Particulars {
                    namespace: *namespace,
                    priority: rank.priority.0,
                    since: None,
                    part_of: None,
                    guarantor: self.claims.guarantor(claim),
                })
            }
            Unit::Nomination(pod) => Some(Particulars {
                namespace: Name::default(),
                priority: self.nominees.priority_of(pod)?,
                since: None,
                part_of: None,
                guarantor: None,
            }),
            Unit::Pod(id) => {
                let pod = &self.pods[&id];
                let (namespace, own) = (pod.facts.key.namespace, pod.facts.work.as_ref()?.priority);
                let part_of =
                    pod.record().and_then(|record| self.recorded_group(namespace, record));
                let of_group = part_of.and_then(|group| of_group(group, None));
                let priority = of_group.map_or(own, |group| group.priority.max(own));
                Some(Particulars {
                    namespace,
                    priority,
                    since: None,
                    part_of,
                    guarantor: pod.record().and_then(|record| record.reclaimed_for),
                })
            }
        }
    }

    fn victim(
        &self,
        unit: Unit,
        cause: Cause,
        queue: Name,
        holders: Vec<Holder>,
        particulars: &Particulars,
    ) -> Victim {
        let nodes = self.ledger.nodes();
        let (mut charges, mut pods, mut work_lost) = (Charges::new(), Vec::new(), 0);
        for (&holder, hold) in holders.iter().filter_map(|h| Some((h, self.ledger.hold(*h)?))) {
            let Some(partition) = hold.node.and_then(|node| nodes[node].partition()) else {
                continue;
            };
            if hold.queue.is_some() {
                *charges.entry(partition).or_default() += &*hold.room;
            }
            if let Holder::Pod(pod) = holder {
                let (age, work) =
                    (self.now.since(self.start_of(pod)), self.pods[&pod].facts.work.as_ref());
                let at_risk = work
                    .and_then(|work| work.checkpoint_interval)
                    .map_or(age, |interval| interval.min(age));
                let share = hold.room.dominant_share_of(&nodes.partitions()[&partition].capacity);
                work_lost += match cause {
                    Cause::Descent => Amount::from(age.as_secs()),
                    // The extra second lets size decide among pods that have just started.
                    _ => share * Amount::from(at_risk.as_secs() + 1),
                };
                pods.push(pod);
            }
        }
        let grade = Grade {
            has_started: !matches!(unit, Unit::Claim(_) | Unit::Nomination(_)),
            is_no_descendant: cause != Cause::Descent,
            has_its_inputs: !matches!(cause, Cause::Descent | Cause::Readiness),
            is_essential: !matches!(unit, Unit::Surplus(..)),
            is_of_own_queue: cause == Cause::Priority,
            priority: particulars.priority,
            queue_priority: self.queues.get(queue).priority,
        };
        let Particulars { namespace, part_of, guarantor, .. } = *particulars;
        let cost = Cost { grade, work_lost };
        Victim {
            unit,
            cause,
            cost,
            queue,
            namespace,
            holders,
            pods,
            charges,
            part_of,
            may_go_alone: true,
            guarantor,
        }
    }

    fn start_of(&self, pod: PodId) -> Time {
        self.pods[&pod].facts.started.unwrap_or(self.now)
    }

    /// By its queue's minRuntime, or because the API server would not evict it.
    fn protected_until(&self, victim: &Victim, particulars: &Particulars) -> Option<Time> {
        let first_start = victim.pods.iter().map(|&pod| self.start_of(pod)).min();
        let since = particulars.since.or(first_start);
        let spared = victim.pods.iter().filter_map(|pod| match self.pods[pod].fate.as_deref() {
            Some(Fate::SparedUntil(time)) => Some(*time),
            _ => None,
        });
        let min_runtime =
            Some(self.queues.min_runtime(victim.queue)).filter(|time| !time.is_zero());
        let ripe = since.zip(min_runtime).map(|(since, min_runtime)| since + min_runtime);
        ripe.into_iter().chain(spared).max().filter(|&time| time > self.now)
    }
}
