//! Which running pods and groups a preemptor may take capacity from, and what each would cost.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::eligibility::outranks_tasks;
use super::victim::{Cause, Cost, Grade, Unit, Victim};
use crate::engine::cluster::{Cluster, EvictionState, Holder, PodPhase};
use crate::engine::model::{
    Amount, BundleId, Charges, Ending, GroupId, NOTHING, Name, NominationId, PodId, QueuedInfo,
    Time,
};
use crate::engine::pending::Workloads;
use crate::engine::placement::PlacementRequest;

pub struct Candidates<'a> {
    cluster: &'a Cluster,
    workloads: &'a Workloads,
    preemptor: &'a QueuedInfo,
    outranks_tasks: bool,
}

/// What a unit is judged by.
struct UnitFacts {
    namespace: Name,
    priority: i32,
    /// From when minRuntime counts, if not from the start of its first pod.
    since: Option<Time>,
    part_of: Option<GroupId>,
    guarantor: Option<Name>,
}

impl<'a> Candidates<'a> {
    pub fn new(cluster: &'a Cluster, workloads: &'a Workloads, preemptor: &'a QueuedInfo) -> Self {
        Self { cluster, workloads, preemptor, outranks_tasks: outranks_tasks(cluster, preemptor) }
    }

    /// The possible victims, the cheapest first. `retry_at` is lowered to when one that is protected for
    /// now ceases to be.
    pub fn find(
        &self,
        request: &PlacementRequest,
        retry_at: &mut Option<Time>,
        spent: &mut u64,
    ) -> Vec<Victim> {
        let charges = request.charges();
        let units = self.units(&charges, spent);
        *spent += 10 * units.len() as u64;
        let victims = units.into_iter().filter_map(|(unit, (queue, cause, mut holders))| {
            holders.sort_unstable();
            let facts = self.facts_of(unit)?;
            let mut victim = self.victim(unit, cause, queue, holders, &facts);
            let is_entitled = match &victim.cause {
                Cause::Priority => facts.priority < self.preemptor.priority(),
                Cause::Descent | Cause::Readiness => true,
                Cause::Guarantee(guarantor) => {
                    self.may_hold_what_is_guaranteed(&victim, guarantor, &charges)
                }
            };
            let is_own_group = request
                .group
                .is_some_and(|own| facts.part_of == Some(own) || unit == Unit::Gang(own));
            let protected_until = self.protected_until(&victim, &facts).filter(|_| is_entitled);
            *retry_at = retry_at.iter().copied().chain(protected_until).min();
            victim.may_go_alone = is_entitled && !is_own_group && protected_until.is_none();
            (victim.may_go_alone || victim.part_of.is_some()).then_some(victim)
        });
        let mut victims = victims.collect_vec();
        self.protect_reclaimed_capacity(&mut victims, &charges);
        // Of equals, the newest and the highest bundle index go first.
        victims.sort_by_cached_key(|victim| (victim.cost, Reverse(victim.unit)));
        victims
    }

    /// The units against which the preemptor has a cause, each with its queue and its holders.
    fn units(
        &self,
        charges: &Charges,
        spent: &mut u64,
    ) -> FxHashMap<Unit, (&'a Name, Cause, Vec<Holder>)> {
        let (mut causes, mut surplus, mut units) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        for (holder, hold) in
            self.cluster.ledger().holds().filter(|(_, hold)| hold.ending != Ending::Leaving)
        {
            *spent += 1;
            if let Holder::Foreign(pod) = holder
                && self.preemptor.may_preempt
            {
                units.insert(
                    Unit::ForeignNomination(pod),
                    (&self.preemptor.queue, Cause::Priority, vec![holder]),
                );
            }
            let Some(queue) = &hold.queue else { continue };
            let by_queues = causes.entry(queue).or_insert_with(|| {
                self.cause_against(queue, charges).filter(|_| self.preemptor.may_preempt)
            });
            if (by_queues.is_some() || self.outranks_tasks)
                && let Some(unit) = self.unit_of(holder, &mut surplus)
                && let Some(cause) = self.cause_in_graph(unit, by_queues.clone())
            {
                units.entry(unit).or_insert_with(|| (queue, cause, Vec::new())).2.push(holder);
            }
        }
        units
    }

    /// Whether a victim runs in a partition of the guarantee, or under a limit over all partitions that
    /// it shares with the preemptor.
    fn may_hold_what_is_guaranteed(
        &self,
        victim: &Victim,
        guarantor: &Name,
        charges: &Charges,
    ) -> bool {
        let queues = self.cluster.queues();
        let shares_a_limit =
            queues.lineage(guarantor)[1..].iter().any(|queue| !queues.get(queue).limit.is_empty());
        charges.iter().any(|(partition, size)| {
            size.asks_for_any_of(queues.get(guarantor).guaranteed_in(partition))
                && (shares_a_limit || victim.charges.contains_key(partition))
        })
    }

    /// Capacity that was reclaimed for a guarantee goes to a higher priority only within that guarantee.
    /// A borrower would lose it again, and two queues would take it back and forth.
    fn protect_reclaimed_capacity(&self, victims: &mut [Victim], charges: &Charges) {
        let mut lower = Charges::new();
        for victim in victims.iter().filter(|own| own.cause == Cause::Priority && own.may_go_alone)
        {
            for (partition, size) in &victim.charges {
                *lower.entry(partition.clone()).or_default() += size;
            }
        }
        for victim in victims.iter_mut().filter(|victim| victim.cause == Cause::Priority) {
            victim.may_go_alone &= victim.guarantor.as_ref().is_none_or(|queue| {
                self.cluster.queues().get(queue).guarantees(charges, |partition| {
                    self.cluster
                        .staying(queue, partition)
                        .beyond(lower.get(partition).unwrap_or(&NOTHING))
                })
            });
        }
    }

    /// Why the preemptor may take capacity from this queue. Against another queue, the guarantee that
    /// counts is that of the preemptor's branch just below their common ancestor.
    fn cause_against(&self, queue: &Name, charges: &Charges) -> Option<Cause> {
        let (own, queues) = (self.preemptor, self.cluster.queues());
        if *queue == own.queue {
            return self
                .cluster
                .counts()
                .runs_any_below(queue, own.priority())
                .then_some(Cause::Priority);
        }
        let guarantor = queues.tree().branch(&own.queue, queue).last()?;
        let is_within =
            queues.get(guarantor).guarantees(charges, |own| self.cluster.staying(guarantor, own));
        is_within.then(|| Cause::Guarantee(guarantor.clone()))
    }

    /// Between tasks the graph comes before the queues. A task never takes the capacity of one that it
    /// must give way to, or the two would take it back and forth.
    fn cause_in_graph(&self, unit: Unit, by_queues: Option<Cause>) -> Option<Cause> {
        let (cluster, jobs) = (self.cluster, self.cluster.jobs());
        let Some(own) = &self.preemptor.stage else { return by_queues };
        let task = match unit {
            Unit::Pod(pod) => cluster[pod].facts().task().map(|(stage, index)| (stage, *index)),
            Unit::Gang(group) => cluster[group].facts().stage.as_ref().map(|stage| (stage, 0)),
            Unit::Nomination(id) => {
                let stage = self.nominee(id).and_then(|info| info.stage.as_ref());
                return by_queues
                    .filter(|_| !stage.is_some_and(|other| jobs.is_ancestor(other, own)));
            }
            Unit::Surplus(..) | Unit::ForeignNomination(_) => None,
        };
        match task {
            Some((other, _)) if jobs.is_ancestor(other, own) => None,
            Some((other, _)) if self.outranks_tasks && jobs.is_ancestor(own, other) => {
                Some(Cause::Descent)
            }
            Some((other, index))
                if self.outranks_tasks
                    && !self.preemptor.is_early
                    && jobs.lacks_inputs(other, index) =>
            {
                Some(Cause::Readiness)
            }
            _ => by_queues,
        }
    }

    fn nominee(&self, id: NominationId) -> Option<&'a QueuedInfo> {
        self.workloads.info(self.cluster.nominations().get(id)?.workload)
    }

    /// The unit that a holder goes with. `surplus` caches each group's surplus bundles.
    fn unit_of(
        &self,
        holder: Holder,
        surplus: &mut FxHashMap<GroupId, BTreeSet<BundleId>>,
    ) -> Option<Unit> {
        let (group, bundle) = match holder {
            Holder::Nomination(id, _) => return Some(Unit::Nomination(id)),
            Holder::Admission(group) => return Some(Unit::Gang(group)),
            Holder::Bundle(group, bundle) => (group, bundle),
            Holder::Pod(pod) => match self.cluster.pod(pod)?.state().phase {
                PodPhase::OnNode { bundle: Some(bundle), .. } => bundle,
                PodPhase::OnNode { is_live: true, .. } => return Some(Unit::Pod(pod)),
                _ => return None,
            },
            Holder::Vacated(..) | Holder::Slot(_) | Holder::Foreign(_) => return None,
        };
        let surplus = surplus
            .entry(group)
            .or_insert_with(|| self.cluster[group].surplus_among(|_| true).collect());
        Some(if surplus.contains(&bundle) {
            Unit::Surplus(group, bundle)
        } else {
            Unit::Gang(group)
        })
    }

    fn facts_of(&self, unit: Unit) -> Option<UnitFacts> {
        let cluster = self.cluster;
        let plain = |namespace: &Name, priority| UnitFacts {
            namespace: namespace.clone(),
            priority,
            since: None,
            part_of: None,
            guarantor: None,
        };
        let of_group = |id: GroupId| {
            let group = cluster.group(id)?;
            Some(UnitFacts {
                since: Some(group.admission()?.since),
                guarantor: group.guarantor().cloned(),
                ..plain(
                    &group.facts().key.namespace,
                    cluster.priority_of(group).unwrap_or_default().value,
                )
            })
        };
        Some(match unit {
            Unit::Gang(group) => of_group(group)?,
            Unit::Surplus(group, _) => UnitFacts { part_of: Some(group), ..of_group(group)? },
            Unit::Nomination(id) => {
                let (info, guarantor) =
                    (self.nominee(id)?, cluster.nominations().get(id)?.guarantor.clone());
                UnitFacts { guarantor, ..plain(&info.namespace, info.priority()) }
            }
            Unit::ForeignNomination(pod) => {
                plain(&Name::default(), cluster.foreign_nominations().priority_of(pod)?)
            }
            Unit::Pod(id) => {
                let (pod, part_of) = (&cluster[id], cluster.recorded_group(&cluster[id]));
                let own = pod.facts().work.as_ref()?.priority;
                let priority =
                    part_of.and_then(of_group).map_or(own, |group| group.priority.max(own));
                let guarantor = pod.record().and_then(|record| record.reclaimed_for.clone());
                UnitFacts { part_of, guarantor, ..plain(&pod.facts().key.namespace, priority) }
            }
        })
    }

    fn victim(
        &self,
        unit: Unit,
        cause: Cause,
        queue: &Name,
        holders: Vec<Holder>,
        facts: &UnitFacts,
    ) -> Victim {
        let (cluster, nodes) = (self.cluster, self.cluster.nodes());
        let (mut charges, mut pods, mut work_lost) = (Charges::new(), Vec::new(), 0);
        for (holder, hold) in
            holders.iter().filter_map(|&own| Some((own, cluster.ledger().hold(own)?)))
        {
            let Some(partition) = hold.node.and_then(|node| nodes[node].partition()) else {
                continue;
            };
            if hold.queue.is_some() {
                *charges.entry(partition.clone()).or_default() += &*hold.resources;
            }
            if let Holder::Pod(pod) = holder {
                let (age, work) =
                    (cluster.now().since(self.start_of(pod)), cluster[pod].facts().work.as_ref());
                let at_risk = work
                    .and_then(|work| work.checkpoint_interval)
                    .map_or(age, |interval| interval.min(age));
                let share = hold.resources.dominant_share_of(nodes.capacity_of(partition));
                work_lost += match cause {
                    Cause::Descent => Amount::from(age.as_secs()),
                    // The extra second lets size decide among pods that have just started.
                    _ => share * Amount::from(at_risk.as_secs() + 1),
                };
                pods.push(pod);
            }
        }
        let grade = Grade {
            has_started: !matches!(unit, Unit::Nomination(_) | Unit::ForeignNomination(_)),
            is_no_descendant: cause != Cause::Descent,
            has_its_inputs: !matches!(cause, Cause::Descent | Cause::Readiness),
            is_essential: !matches!(unit, Unit::Surplus(..)),
            is_of_own_queue: cause == Cause::Priority,
            priority: facts.priority,
            queue_priority: cluster.queues().get(queue).priority,
        };
        Victim {
            unit,
            cause,
            cost: Cost { grade, work_lost },
            queue: queue.clone(),
            namespace: facts.namespace.clone(),
            holders,
            pods,
            charges,
            part_of: facts.part_of,
            may_go_alone: true,
            guarantor: facts.guarantor.clone(),
        }
    }

    fn start_of(&self, pod: PodId) -> Time {
        self.cluster[pod].facts().started.unwrap_or(self.cluster.now())
    }

    /// Until when a victim is protected: by its queue's minRuntime, or because the API server would not
    /// evict it.
    fn protected_until(&self, victim: &Victim, facts: &UnitFacts) -> Option<Time> {
        let since = facts.since.or(victim.pods.iter().map(|&pod| self.start_of(pod)).min());
        let spared = victim.pods.iter().filter_map(|&pod| match self.cluster[pod].eviction() {
            Some(EvictionState::SparedUntil(time)) => Some(*time),
            _ => None,
        });
        let min_runtime =
            Some(self.cluster.queues().min_runtime(&victim.queue)).filter(|time| !time.is_zero());
        let has_run = since.zip(min_runtime).map(|(since, min_runtime)| since + min_runtime);
        has_run.into_iter().chain(spared).max().filter(|&time| time > self.cluster.now())
    }
}
