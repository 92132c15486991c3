//! Which running pods and groups a preemptor may take capacity from, and what each would cost.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::borrowers::coverage_of;
use super::eligibility::outranks_tasks;
use super::shared_claims::{staying_users, tie_to_users};
use super::victim::{Cause, Cost, Grade, Shield, Source, Unit, Victim, sort_by_cost};
use crate::engine::cluster::{Account, Cluster, Holder, PodPhase};
use crate::engine::fairness::{
    Coverage, Entitlement, is_covered, share_with, stays_below, turn_before_rebalancing,
};
use crate::engine::model::{
    Amount, BundleId, Charges, ClaimId, Ending, GroupId, NOTHING, Name, NominationId, PodId,
    QueuedInfo, Resources, Time, WorkerFacts,
};
use crate::engine::pending::Workloads;
use crate::engine::placement::{PlacementRequest, Snapshot};

pub struct Candidates<'a> {
    cluster: &'a Cluster,
    workloads: &'a Workloads,
    preemptor: &'a QueuedInfo,
    outranks_tasks: bool,
    /// The cluster once all that is leaving has left.
    snapshot: &'a Snapshot<'a>,
    /// The preemptor's request, confined to partitions.
    request: &'a PlacementRequest,
    rights: &'a Rights,
    is_implied_share_wanted: OnceCell<bool>,
}

/// What the preemptor's queue and its ancestors entitle a request to.
#[derive(PartialEq)]
pub struct Rights {
    /// By the guarantee of each.
    pub entitlements: Vec<(Name, Entitlement)>,
    /// Those for whose `rebalanceAfter` the request has waited.
    pub rebalancing: Vec<Name>,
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

/// Where a group's gang differs from its bundles.
struct GroupParts {
    surplus: BTreeSet<BundleId>,
    /// The members that overflowed, and make up for bundles that the group has given back.
    needed_outside: BTreeSet<PodId>,
}

impl GroupParts {
    fn of(cluster: &Cluster, id: GroupId) -> Self {
        let group = &cluster[id];
        let for_members = group.bundles().keys().filter(|&&bundle| !group.kind(bundle).is_spare);
        let members = group.owner().filter(|_| group.is_whole()).map_or(0, |owner| owner.members);
        let outside = cluster.members_of(id).filter(|&pod| {
            matches!(
                cluster[pod].state().phase,
                PodPhase::OnNode { is_live: true, bundle: None, .. }
            )
        });
        Self {
            surplus: group.surplus_among(|_| true).into_iter().collect(),
            needed_outside: outside.take(members.saturating_sub(for_members.count())).collect(),
        }
    }
}

impl<'a> Candidates<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        workloads: &'a Workloads,
        preemptor: &'a QueuedInfo,
        request: &'a PlacementRequest,
        rights: &'a Rights,
    ) -> Self {
        let (cluster, outranks_tasks) =
            (snapshot.cluster(), outranks_tasks(snapshot.cluster(), preemptor));
        Self {
            cluster,
            workloads,
            preemptor,
            outranks_tasks,
            snapshot,
            request,
            rights,
            is_implied_share_wanted: OnceCell::new(),
        }
    }

    /// The possible victims, the cheapest first. `retry_at` is lowered to when one that is protected for
    /// now ceases to be.
    pub fn find(&self, retry_at: &mut Option<Time>, spent: &mut u64) -> Vec<Victim> {
        let (charges, units) = (self.request.charges(), self.units(spent));
        *spent += 10 * units.len() as u64;
        let victims = units.into_iter().filter_map(|(unit, (queue, cause, mut holders))| {
            holders.sort_unstable();
            let facts = self.facts_of(unit)?;
            let mut victim = self.victim(unit, cause, queue, holders, &facts);
            victim.is_eligible = self.is_eligible(&victim, &facts, &charges);
            if victim.is_eligible {
                let (young_until, spared_until) =
                    (self.young_until(&victim, &facts), self.spared_until(&victim));
                (victim.is_young, victim.is_spared) =
                    (young_until.is_some(), spared_until.is_some());
                *retry_at = retry_at.iter().copied().chain(young_until.max(spared_until)).min();
            }
            Some(victim)
        });
        let mut victims = victims.collect_vec();
        let coverages = coverage_of(self.cluster, &victims, &self.preemptor.queue);
        for (victim, (coverage, borrowed)) in victims.iter_mut().zip(coverages) {
            self.apply_coverage(victim, coverage, &borrowed);
        }
        tie_to_users(self.cluster, &mut victims);
        victims.retain(|victim| victim.is_eligible || !victim.goes_with.is_empty());
        sort_by_cost(&mut victims);
        victims
    }

    /// Whether the preemptor has a cause against this victim, whatever covers or protects the victim.
    fn is_eligible(&self, victim: &Victim, facts: &UnitFacts, charges: &Charges) -> bool {
        let is_entitled_in = |queue| match self.entitlement(queue).coverage {
            Coverage::None => false,
            Coverage::Named => {
                !*self.is_implied_share_wanted.get_or_init(|| self.has_covered_rival())
            }
            Coverage::Full => true,
        };
        let has_cause = match &victim.cause {
            // A borrower would lose reclaimed capacity again, and two queues would take it back and forth.
            Cause::Priority => {
                facts.priority < self.preemptor.priority()
                    && facts.guarantor.as_ref().is_none_or(is_entitled_in)
            }
            Cause::Descent | Cause::Readiness => true,
            // A nomination has had its turn too, and its victims would have left for nothing.
            Cause::Share(_) if matches!(victim.unit, Unit::Nomination(_)) => false,
            Cause::Share(_) => self.may_lose_to_rebalancing(victim, charges),
            Cause::Guarantee(queue) => self.may_hold_what_is_guaranteed(victim, queue, charges),
        };
        let is_of = |group| facts.part_of == Some(group) || victim.unit == Unit::Gang(group);
        let is_joined = matches!(victim.unit, Unit::SharedClaim(claim) if self.is_joined(claim));
        has_cause && !is_joined && !self.request.group.is_some_and(is_of)
    }

    /// Whether a workload that waits in another queue is fully covered, and so could evict the preemptor
    /// for what that takes beyond its implied share.
    fn has_covered_rival(&self) -> bool {
        let tree = self.cluster.queues().tree();
        self.workloads.queues().any(|queue| {
            let Some(guarantor) = tree.branch(queue, &self.preemptor.queue).last() else {
                return false;
            };
            self.cluster.queues().has_guarantee(guarantor)
                && self.workloads.entries_in(queue).any(|(_, rival)| {
                    rival.info().may_preempt
                        && is_covered(self.cluster, guarantor, rival.info(), Coverage::Full)
                })
        })
    }

    fn entitlement(&self, queue: &Name) -> Entitlement {
        self.rights
            .entitlements
            .iter()
            .find(|(own, _)| own == queue)
            .map(|own| own.1)
            .unwrap_or_default()
    }

    fn apply_coverage(&self, victim: &mut Victim, coverage: Coverage, borrowed: &Resources) {
        if let Cause::Share(_) = victim.cause {
            victim.is_eligible &= coverage == Coverage::None;
        }
        let Cause::Guarantee(guarantor) = &victim.cause else { return };
        let own = self.entitlement(guarantor);
        if coverage == Coverage::None {
            victim.cost.grade.source =
                if own.has_unused { Source::Borrower } else { Source::BorrowerBesideOwn };
        } else if coverage == Coverage::Named
            && own.coverage == Coverage::Full
            && self.lacks_any_of(borrowed, victim)
        {
            victim.cost.grade.source = Source::ImpliedShare;
        } else {
            victim.cost.grade.is_covered = true;
            // A victim that is covered further than the preemptor would take the capacity back.
            victim.is_eligible &= coverage <= own.of_unused;
        }
    }

    /// Whether one of these resources keeps the preemptor off one of a victim's nodes, or from its quota.
    fn lacks_any_of(&self, resources: &Resources, victim: &Victim) -> bool {
        let (snapshot, nodes) = (self.snapshot, self.cluster.nodes());
        let holds = victim.holders.iter().filter_map(|&holder| self.cluster.ledger().hold(holder));
        let on_nodes = holds.filter_map(|hold| hold.node).flat_map(|node| {
            let pod_sets = self.request.pod_sets.iter().filter(move |own| own.allows(node, nodes));
            pod_sets.map(move |own| {
                let most =
                    own.size.copies_in(snapshot.capacity(&Account::Node(node))).min(own.count());
                own.size.times(most).beyond(&snapshot.free_on(node))
            })
        });
        let shared = self
            .cluster
            .queues()
            .limiting(&self.request.queue)
            .filter(|queue| self.cluster.queues().lineage(&victim.queue).contains(queue));
        let of_quota = shared.flat_map(|queue| {
            let asked = self.request.quota_in(queue);
            asked.iter().map(|(account, asked)| snapshot.lacks(account, asked)).collect_vec()
        });
        on_nodes.chain(of_quota).any(|lacking| lacking.asks_for_any_of(resources))
    }

    /// The units against which the preemptor has a cause, each with its queue and its holders.
    fn units(&self, spent: &mut u64) -> FxHashMap<Unit, (&'a Name, Cause, Vec<Holder>)> {
        let (mut causes, mut parts, mut units) =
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
                self.cause_against(queue).filter(|_| self.preemptor.may_preempt)
            });
            if (by_queues.is_some() || self.outranks_tasks)
                && let Some(unit) = self.unit_of(holder, &mut parts)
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
        charges.keys().any(|partition| {
            !queues.guarantee(guarantor, partition).is_empty()
                && (shares_a_limit || victim.charges.contains_key(partition))
        })
    }

    /// Why the preemptor may take capacity from this queue. Against another queue, the guarantee that
    /// counts is that of the preemptor's branch just below their common ancestor.
    fn cause_against(&self, queue: &Name) -> Option<Cause> {
        let (own, queues) = (self.preemptor, self.cluster.queues());
        if *queue == own.queue {
            return self
                .cluster
                .counts()
                .runs_any_below(queue, own.priority())
                .then_some(Cause::Priority);
        }
        let guarantor = queues.tree().branch(&own.queue, queue).last()?;
        let is_within = self.entitlement(guarantor).coverage > Coverage::None;
        if is_within {
            return Some(Cause::Guarantee(guarantor.clone()));
        }
        let may_rebalance = self.rights.rebalancing.contains(guarantor)
            && self.request.charges().iter().any(|(partition, asked)| {
                stays_below(self.cluster, guarantor, queue, partition, asked)
            });
        may_rebalance.then(|| Cause::Share(guarantor.clone()))
    }

    /// Rebalancing leaves earmarked nodes alone. It would put off the earmark each time that it replaced a pod,
    /// unless that pod never ends, so that the earmark does not count on its room.
    fn may_lose_to_rebalancing(&self, victim: &Victim, charges: &Charges) -> bool {
        let holds = victim.holders.iter().filter_map(|&own| self.cluster.ledger().hold(own));
        let finite = holds.filter(|hold| hold.ending != Ending::Never);
        charges.keys().any(|partition| victim.charges.contains_key(partition))
            && !finite.filter_map(|hold| hold.node).any(|node| self.snapshot.is_earmarked(node))
    }

    /// The weighted share of the branch that a victim of rebalancing is in.
    fn share_of(&self, queue: &Name, cause: &Cause, charges: &Charges) -> Option<Amount> {
        let Cause::Share(own) = cause else { return None };
        let sibling = self.cluster.queues().tree().branch(queue, own).last()?;
        charges.keys().map(|partition| share_with(self.cluster, sibling, partition, &NOTHING)).max()
    }

    /// Between tasks the graph comes before the queues. A task never takes the capacity of one that it
    /// must give way to, or the two would take it back and forth.
    fn cause_in_graph(&self, unit: Unit, by_queues: Option<Cause>) -> Option<Cause> {
        let (cluster, jobs) = (self.cluster, self.cluster.jobs());
        let Some(own) = &self.preemptor.stage else { return by_queues };
        let task = match unit {
            Unit::Pod(pod) => {
                let facts = cluster[pod].facts();
                facts.stage().map(|stage| (stage, facts.task().map(|(_, index)| index)))
            }
            Unit::Gang(group) => {
                let facts = cluster[group].facts();
                facts.stage.as_ref().map(|stage| (stage, Some(facts.first_task)))
            }
            Unit::Nomination(id) => {
                let stage = self.nominee(id).and_then(|info| info.stage.as_ref());
                return by_queues
                    .filter(|_| !stage.is_some_and(|other| jobs.is_ancestor(other, own)));
            }
            Unit::SharedClaim(claim) => {
                return self.cause_in_graph(self.first_user_of(claim)?, by_queues);
            }
            Unit::Surplus(..) | Unit::ForeignNomination(_) => None,
        };
        match task {
            Some((other, _)) if jobs.is_ancestor(other, own) => None,
            Some((other, _)) if self.outranks_tasks && jobs.is_ancestor(own, other) => {
                Some(Cause::Descent)
            }
            Some((other, Some(index)))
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

    /// The unit that a holder goes with. `parts` is a cache.
    fn unit_of(&self, holder: Holder, parts: &mut FxHashMap<GroupId, GroupParts>) -> Option<Unit> {
        let parts_of = |group| GroupParts::of(self.cluster, group);
        let (group, bundle) = match holder {
            Holder::Nomination(id, _) => return Some(Unit::Nomination(id)),
            Holder::Admission(group) => return Some(Unit::Gang(group)),
            Holder::Bundle(group, bundle) => (group, bundle),
            Holder::Pod(pod) if self.cluster.is_overdue(self.cluster.pod(pod)?.facts()) => {
                return None;
            }
            Holder::Pod(pod) => match self.cluster.pod(pod)?.state().phase {
                PodPhase::OnNode { bundle: Some(bundle), .. } => bundle,
                PodPhase::OnNode { is_live: true, .. } => {
                    let gang = self.cluster.recorded_group(&self.cluster[pod]).filter(|&group| {
                        parts
                            .entry(group)
                            .or_insert_with(|| parts_of(group))
                            .needed_outside
                            .contains(&pod)
                    });
                    return Some(gang.map_or(Unit::Pod(pod), Unit::Gang));
                }
                _ => return None,
            },
            Holder::Claim(claim) if self.is_joined(claim) => return Some(Unit::SharedClaim(claim)),
            Holder::Claim(claim) => {
                let units = self
                    .cluster
                    .pods_behind(holder)
                    .map(|pod| self.unit_of(Holder::Pod(pod), parts));
                return match units.collect_vec().into_iter().all_equal_value() {
                    Ok(unit) => unit,
                    Err(differing) => differing.0.map(|_| Unit::SharedClaim(claim)),
                };
            }
            Holder::Vacated(..) | Holder::Slot(_) | Holder::Foreign(_) => return None,
        };
        let surplus = &parts.entry(group).or_insert_with(|| parts_of(group)).surplus;
        Some(if surplus.contains(&bundle) {
            Unit::Surplus(group, self.cluster[group].segment_start(bundle))
        } else {
            Unit::Gang(group)
        })
    }

    /// Whether the preemptor names a claim itself, and so would keep its devices in use.
    fn is_joined(&self, claim: ClaimId) -> bool {
        self.request.members().any(|member| member.joined_claims.contains(&claim))
    }

    fn first_user_of(&self, claim: ClaimId) -> Option<Unit> {
        let pod = staying_users(self.cluster, claim).next()?;
        self.unit_of(Holder::Pod(pod), &mut FxHashMap::default())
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
                ..plain(&group.facts().key.namespace, group.priority())
            })
        };
        Some(match unit {
            Unit::Gang(group) => of_group(group)?,
            Unit::Surplus(group, _) => UnitFacts { part_of: Some(group), ..of_group(group)? },
            // From its first use, so that new pods cannot keep it within minRuntime for ever.
            Unit::SharedClaim(claim) => UnitFacts {
                since: cluster.devices().used_since(claim),
                part_of: None,
                ..self.facts_of(self.first_user_of(claim)?)?
            },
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
                let own = pod.facts().work.as_ref()?.priority().value;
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
                let unsaved = cluster[pod].facts().worker().map_or(age, |own| self.at_risk_in(own));
                let at_risk = work
                    .and_then(|work| work.checkpoint_interval)
                    .map_or(unsaved, |interval| interval.min(unsaved));
                let grace = cluster.grace_as_victim(cluster[pod].facts());
                let share = hold.resources.dominant_share_of(nodes.capacity_of(partition));
                work_lost += match cause {
                    Cause::Descent => Amount::from(age.as_secs()),
                    // The extra second lets size decide among pods that have just started.
                    _ => {
                        share
                            * (Amount::from(at_risk.as_secs()) + Amount::from(grace.as_secs()) + 1)
                    }
                };
                pods.push(pod);
            }
        }
        let grade = Grade {
            has_started: !matches!(unit, Unit::Nomination(_) | Unit::ForeignNomination(_)),
            is_covered: false,
            shield: Shield::None,
            is_no_descendant: cause != Cause::Descent,
            has_its_inputs: !matches!(cause, Cause::Descent | Cause::Readiness),
            is_essential: !matches!(unit, Unit::Surplus(..)),
            source: match cause {
                Cause::Priority => Source::OwnQueue,
                Cause::Share(_) => Source::LargerShare,
                Cause::Guarantee(_) | Cause::Descent | Cause::Readiness => Source::Borrower,
            },
            share: Reverse(self.share_of(queue, &cause, &charges).unwrap_or(0)),
            priority: facts.priority,
            queue_priority: cluster.queues().get(queue).priority,
        };
        let priority = holders
            .iter()
            .find_map(|&holder| cluster.ledger().hold(holder)?.priority)
            .unwrap_or_default();
        let since =
            facts.since.or(pods.first().map(|&pod| self.start_of(pod))).unwrap_or(cluster.now());
        Victim {
            seniority: (Reverse(priority), if grade.has_started { since } else { Time(i64::MAX) }),
            unit,
            cause,
            cost: Cost { grade, work_lost },
            queue: queue.clone(),
            namespace: facts.namespace.clone(),
            holders,
            pods,
            charges,
            goes_with: facts.part_of.map(Unit::Gang).into_iter().collect(),
            is_eligible: false,
            is_young: false,
            is_spared: false,
            guarantor: facts.guarantor.clone(),
        }
    }

    /// A worker loses only its present task, and not even that if it ends within the time that it is given.
    fn at_risk_in(&self, worker: &WorkerFacts) -> Duration {
        let (now, grace) = (self.cluster.now(), self.cluster.max_preemption_grace());
        let ends_in_time = matches!(worker.ending, Some(Ending::At(end)) if end <= now + grace);
        worker.task_start.filter(|_| !ends_in_time).map_or(Duration::ZERO, |own| now.since(own))
    }

    fn start_of(&self, pod: PodId) -> Time {
        self.cluster[pod].facts().started.unwrap_or(self.cluster.now())
    }

    /// Until when a victim has not run for its queue's minRuntime, or for its turn.
    fn young_until(&self, victim: &Victim, facts: &UnitFacts) -> Option<Time> {
        let since = facts.since.or(victim.pods.iter().map(|&pod| self.start_of(pod)).min())?;
        let queues = self.cluster.queues();
        let turn = match &victim.cause {
            // It went before the preemptor in order. To evict it at once would waste all that was kept for it.
            Cause::Share(own) if since > self.preemptor.rank.age.0 => {
                turn_before_rebalancing(self.cluster, own)
            }
            _ => Duration::ZERO,
        };
        let least =
            Some(queues.min_runtime(&victim.queue).max(turn)).filter(|own| !own.is_zero())?;
        Some(since + least).filter(|&time| time > self.cluster.now())
    }

    /// Until when a victim is left alone because the API server would not evict it. A borrower that has
    /// had its warning since is not.
    fn spared_until(&self, victim: &Victim) -> Option<Time> {
        let is_reclaimed = matches!(victim.cause, Cause::Guarantee(_));
        let pods =
            victim.pods.iter().filter(|&&pod| !(is_reclaimed && self.cluster.is_warning_over(pod)));
        pods.filter_map(|&pod| self.cluster.spared_until(pod)).max()
    }
}
