//! One workload's search for victims, over the partitions and domains that it could use.

use std::borrow::Cow;
use std::iter::{once, successors};

use itertools::Itertools;

use super::candidates::{Candidates, Rights};
use super::disruption_tracker::DisruptionTracker;
use super::domains::{cheapest_domains, levels_spanned};
use super::eligibility::creation_of_next;
use super::planner::Planner;
use super::resort::Resort;
use super::victim::{Cause, Cost, Victim};
use crate::engine::cluster::Cluster;
use crate::engine::fairness::{entitlements, rebalancing_queues};
use crate::engine::model::{Amount, Name, PodId, QueuedInfo, Time, Workload};
use crate::engine::pending::Workloads;
use crate::engine::placement::{
    BackfillLimit, DevicePlan, Horizon, Placement, PlacementRequest, Snapshot,
};

/// One search plans for up to this many times the pods that its class has nominations for already. Small
/// reclaims then alternate between queues, and a large one takes only a few searches.
const BATCH_GROWTH: usize = 7;
/// A plan within one domain of a preferred level may lose this many times the work of the cheapest plan.
const WORTH_OF_ONE_DOMAIN: Amount = 2;

pub struct PreemptionPlan {
    /// The request, confined to the partitions in which it is placed. For a class, it is for one or more
    /// of its pods.
    pub request: PlacementRequest,
    pub placement: Placement,
    pub devices: DevicePlan,
    /// Empty if what is leaving already makes enough capacity.
    pub victims: Vec<Victim>,
    /// The victims' pods that cannot be evicted. The plan must wait until all have had their warning.
    pub overridden: Vec<PodId>,
}

impl PreemptionPlan {
    pub fn is_ready(&self, cluster: &Cluster) -> bool {
        self.overridden.iter().all(|&pod| cluster.is_warning_over(pod))
    }

    fn cost(&self) -> Option<Cost> {
        Cost::total(self.victims.iter().map(|victim| victim.cost))
    }

    /// The queue for whose guarantee the capacity is reclaimed, now or when its victims got it.
    pub fn guarantor(&self) -> Option<Name> {
        self.victims.iter().find_map(|victim| match &victim.cause {
            Cause::Guarantee(queue) => Some(queue.clone()),
            Cause::Share(_) => None,
            Cause::Priority | Cause::Descent | Cause::Readiness => victim.guarantor.clone(),
        })
    }
}

pub struct VictimSearch<'a> {
    workloads: &'a Workloads,
    /// The cluster once all that is leaving has left, within the preemptor's backfill limits.
    snapshot: Snapshot<'a>,
    workload: Workload,
    preemptor: &'a QueuedInfo,
    spent: u64,
    retry_at: Option<Time>,
}

/// A request that is confined to partitions, with its possible victims there.
struct Way {
    request: PlacementRequest,
    victims: Vec<Victim>,
}

impl<'a> VictimSearch<'a> {
    pub fn new(
        cluster: &'a Cluster,
        workloads: &'a Workloads,
        workload: Workload,
        limits: Vec<BackfillLimit<'a>>,
    ) -> Option<Self> {
        let victims_gone = cluster.now() + cluster.max_preemption_grace();
        let snapshot =
            Snapshot::new(cluster, Horizon::Soon).with_limits(limits).starting_by(victims_gone);
        Some(Self {
            workloads,
            snapshot,
            workload,
            preemptor: workloads.info(workload)?,
            spent: 0,
            retry_at: None,
        })
    }

    /// The steps that the search has taken.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// When the first victim that was passed over as protected ceases to be.
    pub fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }

    /// A plan for the first of these requests that has one which is ready, or else that has any.
    pub fn plan(&mut self, requests: &[PlacementRequest]) -> Option<PreemptionPlan> {
        let cluster = self.snapshot.cluster();
        requests
            .iter()
            .filter_map(|request| self.plan_for(request))
            .find_or_first(|plan| plan.is_ready(cluster))
    }

    /// The cheapest plan of the mildest resort. A group is split over partitions only if it must be.
    fn plan_for(&mut self, request: &PlacementRequest) -> Option<PreemptionPlan> {
        let cluster = self.snapshot.cluster();
        let (together, mut split) = (self.ways(request.per_partition(cluster)), None);
        for resort in Resort::ALL {
            let plans = together
                .iter()
                .filter_map(|way| Some((self.plan_with(way, &way.request, resort)?, way)));
            let mut found = plans.min_by_key(|(plan, _)| plan.cost());
            if found.is_none() {
                let split = split.get_or_insert_with(|| {
                    let requests = request.across_partitions(cluster, &mut self.spent);
                    self.ways(requests)
                });
                found = split
                    .iter()
                    .find_map(|way| Some((self.plan_with(way, &way.request, resort)?, way)));
            }
            match found {
                Some(_) if resort == Resort::Young => return None,
                Some((plan, way)) => return Some(self.for_more_pods(plan, way, resort)),
                None => {}
            }
        }
        None
    }

    /// Those of the requests that would fit on empty nodes, with their victims.
    fn ways(&mut self, requests: Vec<PlacementRequest>) -> Vec<Way> {
        let ways = requests.into_iter().filter_map(|request| {
            Snapshot::new(self.snapshot.cluster(), Horizon::Empty)
                .try_placing(&request, &mut self.spent)?;
            let rights = self.rights_of(&request, 1)?;
            let candidates =
                Candidates::new(&self.snapshot, self.workloads, self.preemptor, &request, &rights);
            let victims = candidates.find(&mut self.retry_at, &mut self.spent);
            Some(Way { request, victims })
        });
        ways.collect()
    }

    /// What the request is entitled to, for a group or for so many more pods of a class. None if its user may
    /// not have that much.
    fn rights_of(&self, request: &PlacementRequest, pods: usize) -> Option<Rights> {
        let (cluster, mut charges) = (self.snapshot.cluster(), request.charges());
        let (queue, left) =
            (&self.preemptor.queue, cluster.left_for_workload(self.workload, self.preemptor));
        if !request.charge().times(pods as u32).within(&left) {
            return None;
        }
        charges.values_mut().for_each(|size| *size = size.times(pods as u32));
        let charges = charges.iter().collect_vec();
        let entitlements = entitlements(cluster, queue, self.preemptor.priority(), &charges);
        let created = creation_of_next(cluster, self.workload, self.preemptor, pods - 1);
        Some(Rights {
            entitlements: entitlements.map(|(queue, own)| (queue.clone(), own)).collect(),
            rebalancing: rebalancing_queues(cluster, queue, created).cloned().collect(),
        })
    }

    /// Extends the plan for one pod of a class to more that have the same rights, and need no dearer
    /// victims. Where victims must be warned, it is for all such pods, so that they wait only once.
    fn for_more_pods(
        &mut self,
        first: PreemptionPlan,
        way: &Way,
        resort: Resort,
    ) -> PreemptionPlan {
        let (cluster, Workload::Pods(class)) = (self.snapshot.cluster(), self.workload) else {
            return first;
        };
        let (nominated, is_ready) =
            (cluster.nominations().count(self.workload), first.is_ready(cluster));
        let left = cluster.class(class).map_or(0, |class| class.size().saturating_sub(nominated));
        let counts =
            (2..=if is_ready { left.min(BATCH_GROWTH * nominated) } else { left }).collect_vec();
        let rights = self.rights_of(&way.request, 1);
        let most = 1 + counts.partition_point(|&pods| self.rights_of(&way.request, pods) == rights);
        let grade = |plan: &PreemptionPlan| plan.cost().map(|cost| cost.grade);
        let halves = successors(Some(most), |pods| Some(pods / 2)).take_while(|&pods| pods > 1);
        let mut plans = halves
            .filter_map(|pods| self.plan_with(way, &way.request.repeated(pods as u32), resort));
        plans
            .find(|plan| !is_ready || (plan.is_ready(cluster) && grade(plan) <= grade(&first)))
            .unwrap_or(first)
    }

    fn plan_with(
        &mut self,
        way: &Way,
        request: &PlacementRequest,
        resort: Resort,
    ) -> Option<PreemptionPlan> {
        let cluster = self.snapshot.cluster();
        let victims = resort.apply(cluster, &way.victims)?;
        let asked = request.charges();
        let tracker = DisruptionTracker::new(
            cluster,
            &self.preemptor.queue,
            &asked,
            resort.overrides_budgets(),
        );
        let (snapshot, spent) = (&self.snapshot, &mut self.spent);
        let mut plan = |request: &PlacementRequest, spares_required| {
            Planner::new(
                request,
                snapshot.clone(),
                tracker.clone(),
                &victims,
                resort,
                spares_required,
                spent,
            )
            .plan()
        };
        let (anywhere, spares_required) =
            variants_of(request, &victims, cluster).find_map(|(request, spares_required)| {
                Some((plan(&request, spares_required)?, spares_required))
            })?;
        let cost = |(chosen, _): &(Vec<usize>, Placement)| {
            Cost::total(chosen.iter().map(|&own| victims[own].cost))
        };
        let closer = cost(&anywhere).and_then(|least| {
            let is_worth_it = |own: Cost| {
                own.grade <= least.grade && own.work_lost <= WORTH_OF_ONE_DOMAIN * least.work_lost
            };
            levels_spanned(request, &anywhere.1, cluster).find_map(|key| {
                let domains = cheapest_domains(request, key, &victims, snapshot).into_iter();
                let plans = domains
                    .filter_map(|value| plan(&request.pinned_to(key, value), spares_required));
                plans.filter(|own| cost(own).is_some_and(is_worth_it)).min_by_key(cost)
            })
        });
        let (chosen, placement) = closer.unwrap_or(anywhere);

        let mut cleared = self.snapshot.clone();
        let holders = chosen.iter().flat_map(|&victim| &victims[victim].holders);
        holders.take_while(|_| request.needs_devices()).for_each(|&holder| cleared.lift(holder));
        let devices = cleared.devices_for(request, &placement);

        // A nomination is for capacity that is still to come free.
        let now = Snapshot::now(cluster);
        if chosen.is_empty()
            && now.covers(&request.needs(&placement, cluster.ledger()))
            && now.covers(&devices.book())
        {
            return None;
        }
        let victims = chosen.into_iter().map(|victim| victims[victim].clone()).collect_vec();
        let overridden = if resort.overrides_budgets() {
            tracker.overridden(victims.iter())
        } else {
            Vec::new()
        };
        Some(PreemptionPlan { request: request.clone(), placement, devices, victims, overridden })
    }
}

/// The requests to try, each with whether to spare the pods that its affinity requires. Victims all over
/// the cluster may use up what guarantees and budgets allow, so each required domain also gets a try.
fn variants_of<'r>(
    request: &'r PlacementRequest,
    victims: &[Victim],
    cluster: &Cluster,
) -> impl Iterator<Item = (Cow<'r, PlacementRequest>, bool)> + use<'r> {
    let open = request.required_domain().filter(|own| own.value.is_none());
    let values = open.into_iter().flat_map(|domain| {
        let holds = victims
            .iter()
            .flat_map(|own| &own.holders)
            .filter_map(|&own| cluster.ledger().hold(own));
        holds.filter_map(move |hold| {
            Some((domain.key.clone(), cluster.nodes()[hold.node?].label(&domain.key)?.clone()))
        })
    });
    let pinned = values
        .unique()
        .collect_vec()
        .into_iter()
        .map(|(key, value)| Cow::Owned(request.pinned_to(&key, &value)));
    let has_affinity = request.members().any(|member| !member.requires.is_empty());
    let ways = if has_affinity { &[true, false][..] } else { &[false] };
    once(Cow::Borrowed(request)).chain(pinned).cartesian_product(ways.iter().copied())
}
