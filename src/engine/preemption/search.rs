//! One workload's search for victims, over the partitions and domains that it could use.

use std::borrow::Cow;
use std::iter::once;

use itertools::Itertools;

use super::candidates::Candidates;
use super::disruption_tracker::DisruptionTracker;
use super::planner::Planner;
use super::victim::{Cause, Cost, Victim};
use crate::engine::cluster::Cluster;
use crate::engine::model::{Name, QueuedInfo, Time};
use crate::engine::pending::Workloads;
use crate::engine::placement::{BackfillLimit, Horizon, Placement, PlacementRequest, Snapshot};

pub struct PreemptionPlan {
    /// The request, confined to the partitions in which it is placed.
    pub request: PlacementRequest,
    pub placement: Placement,
    /// Empty if what is leaving already makes enough capacity.
    pub victims: Vec<Victim>,
}

impl PreemptionPlan {
    /// The queue for whose guarantee the capacity is reclaimed, now or when its victims got it.
    pub fn guarantor(&self) -> Option<Name> {
        self.victims.iter().find_map(|victim| match &victim.cause {
            Cause::Guarantee(queue) => Some(queue.clone()),
            Cause::Priority | Cause::Descent | Cause::Readiness => victim.guarantor.clone(),
        })
    }
}

pub struct VictimSearch<'a> {
    candidates: Candidates<'a>,
    /// The cluster once all that is leaving has left, within the preemptor's backfill limits.
    snapshot: Snapshot<'a>,
    preemptor: &'a QueuedInfo,
    spent: u64,
    retry_at: Option<Time>,
}

impl<'a> VictimSearch<'a> {
    pub fn new(
        cluster: &'a Cluster,
        workloads: &'a Workloads,
        preemptor: &'a QueuedInfo,
        limits: Vec<BackfillLimit<'a>>,
    ) -> Self {
        let candidates = Candidates::new(cluster, workloads, preemptor);
        let snapshot = Snapshot::new(cluster, Horizon::Soon).with_limits(limits);
        Self { candidates, snapshot, preemptor, spent: 0, retry_at: None }
    }

    /// The steps that the search has taken.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// When the first victim that was passed over as protected ceases to be.
    pub fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }

    /// The cheapest plan over the partitions that the request may use.
    pub fn plan(&mut self, request: &PlacementRequest) -> Option<PreemptionPlan> {
        let ways = request.per_partition(self.snapshot.cluster());
        let plans = ways.into_iter().filter_map(|request| self.plan_in_partitions(request));
        plans.min_by_key(|plan| Cost::total(plan.victims.iter().map(|victim| victim.cost)))
    }

    fn plan_in_partitions(&mut self, request: PlacementRequest) -> Option<PreemptionPlan> {
        let cluster = self.snapshot.cluster();
        Snapshot::new(cluster, Horizon::Empty).try_placing(&request, &mut self.spent)?;
        let victims = self.candidates.find(&request, &mut self.retry_at, &mut self.spent);
        let tracker = DisruptionTracker::new(cluster, &self.preemptor.queue);
        let (chosen, placement) =
            variants_of(&request, &victims, cluster).find_map(|(request, spares_required)| {
                let (snapshot, tracker) = (self.snapshot.clone(), tracker.clone());
                Planner::new(
                    &request,
                    snapshot,
                    tracker,
                    &victims,
                    spares_required,
                    &mut self.spent,
                )
                .plan()
            })?;
        // A nomination is for capacity that is still to come free.
        if chosen.is_empty()
            && Snapshot::now(cluster).covers(&request.needs(&placement, cluster.ledger()))
        {
            return None;
        }
        let victims = chosen.into_iter().map(|victim| victims[victim].clone()).collect();
        Some(PreemptionPlan { request, placement, victims })
    }
}

/// The requests to try, each with whether to spare the pods that its affinity requires. Victims all over
/// the cluster may use up what guarantees and budgets allow, so each required domain also gets a try.
fn variants_of<'r>(
    request: &'r PlacementRequest,
    victims: &[Victim],
    cluster: &Cluster,
) -> impl Iterator<Item = (Cow<'r, PlacementRequest>, bool)> + use<'r> {
    let open = request
        .pod_sets
        .iter()
        .find_map(|own| own.domain.as_ref())
        .filter(|own| own.value.is_none());
    let values = open.into_iter().flat_map(|domain| {
        let holds = victims
            .iter()
            .flat_map(|own| &own.holders)
            .filter_map(|&own| cluster.ledger().hold(own));
        holds.filter_map(move |hold| cluster.nodes()[hold.node?].label(&domain.key))
    });
    let pinned = values
        .unique()
        .cloned()
        .collect_vec()
        .into_iter()
        .map(|value| Cow::Owned(request.pinned_to(&value)));
    let has_affinity = request.members().any(|member| !member.requires.is_empty());
    let ways = if has_affinity { &[true, false][..] } else { &[false] };
    once(Cow::Borrowed(request)).chain(pinned).cartesian_product(ways.iter().copied())
}
