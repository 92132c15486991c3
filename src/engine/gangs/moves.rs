//! Moves bundles that are not lost: off a risky node before a member starts there, and along with lost
//! bundles that do not fit beside them.
//!
//! A move is found before anything is given up, so the group never trades capacity for none. Like a
//! repair, it passes earmarks.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::deadlocks::fits_at;
use super::lifecycle::{close_group, release_reservation};
use super::reserve::reserve;
use crate::api::Strategy;
use crate::engine::cluster::{Cluster, Group, Holder, PodPhase};
use crate::engine::model::{
    BundleId, Decision, GroupId, MoveCause, NodeId, PodId, ReleaseReason, Workload,
};
use crate::engine::placement::{
    DevicePlan, Goal, Horizon, Placement, PlacementRequest, Snapshot, StartOptions, Steps,
    options_for_move,
};

/// A move is optional, so its search gets fewer steps than that of a start.
const STEPS_PER_MOVE: u64 = 500_000;

/// Some of a group's bundles, and the nodes for them and for all that the group lacks.
pub struct Move {
    bundles: BTreeSet<BundleId>,
    cause: MoveCause,
    options: StartOptions,
    placement: Placement,
    devices: DevicePlan,
}

/// What a group does whose lost bundles do not fit beside the others.
pub enum WiderRepair {
    Move(Move),
    /// It gives up the rest of its broken segments, which are idle, to wait for whole ones.
    DropSegments(BTreeSet<BundleId>),
    Release,
}

impl Move {
    fn find(
        cluster: &Cluster,
        id: GroupId,
        bundles: BTreeSet<BundleId>,
        cause: MoveCause,
        spent: &mut u64,
    ) -> Option<Self> {
        let (group, mut snapshot) = (&cluster[id], Snapshot::now(cluster));
        // Running members would bring their bundles back before those had come free.
        if are_empty(group, &bundles) {
            bundles.iter().for_each(|&bundle| snapshot.lift(Holder::Bundle(id, bundle)));
        }
        let options = options_for_move(cluster, id, group.admitted_queue()?, &bundles);
        let mut steps = Steps::new(STEPS_PER_MOVE);
        let placement = snapshot.place(options.least(), Goal::Best, &mut steps);
        *spent += steps.spent + group.size() as u64;
        let placement = placement.ok()?;
        let devices = snapshot.devices_for(options.least(), &placement);
        Some(Self { bundles, cause, options, placement, devices })
    }

    /// The summed risk of the bundles' nodes, before and after the move.
    fn risks(&self, cluster: &Cluster, id: GroupId) -> (u32, u32) {
        let risk = |node: NodeId| self.options.least().risk(node, cluster).0;
        let before = self.bundles.iter().map(|own| risk(cluster[id].bundles()[own].node()));
        (before.sum(), self.placement.iter().map(|at| at.count * risk(at.node)).sum())
    }

    /// Where the new bundles need capacity or quota of the old ones, the group is nominated for them until
    /// its stored status has let go of those.
    pub fn carry_out(self, cluster: &mut Cluster, id: GroupId) {
        let Self {
            bundles,
            cause,
            options: StartOptions { requests, assignments },
            placement,
            devices,
        } = self;
        let old_nodes = bundles.iter().map(|own| cluster[id].bundles()[own].node());
        let left = old_nodes.filter(|&node| placement.iter().all(|at| at.node != node)).unique();
        let from = left.map(|node| cluster.nodes()[node].name().clone()).collect();
        cluster.decide(Decision::BundlesMoved { group: id, from, cause });
        vacate(cluster, id, &bundles);

        let (request, group) = (&requests[0], &cluster[id]);
        let mut needs = request.needs(&placement, cluster.ledger());
        devices.add_to(&mut needs);
        if Snapshot::now(cluster).covers(&needs) {
            reserve(cluster, id, request, &placement, &devices, assignments);
        } else if group.is_under_repair() {
            let holds =
                devices.after(request.holds(&placement, request.lifetime.ending(cluster.now())));
            cluster.nominate(
                Workload::Group(id),
                group.priority(),
                holds,
                group.guarantor().cloned(),
            );
        }
    }
}

/// The move that takes the most risk off these empty bundles of a whole gang. Their segments or the whole
/// gang go along where the topology demands it, and where no member runs there.
pub fn move_off_risky_nodes(
    cluster: &Cluster,
    id: GroupId,
    risky: BTreeSet<BundleId>,
    spent: &mut u64,
) -> Option<Move> {
    let (group, facts) = (&cluster[id], cluster[id].facts());
    let is_confined = facts.topology.required.is_some() || facts.strategy == Strategy::StrictPack;
    let segments = rest_of_segments(group, risky.iter().copied());
    let all =
        (is_confined && is_idle(cluster, id)).then(|| group.bundles().keys().copied().collect());

    let scopes =
        [risky, segments].into_iter().chain(all).dedup().filter(|own| are_empty(group, own));
    let moves =
        scopes.filter_map(|bundles| Move::find(cluster, id, bundles, MoveCause::RiskyNode, spent));
    let rated = moves
        .map(|own| (own.risks(cluster, id), own))
        .take_while_inclusive(|((_, after), _)| *after > 0);
    let gains = rated.filter(|((before, after), _)| after < before);
    gains
        .min_by_key(|((before, after), _)| i64::from(*after) - i64::from(*before))
        .map(|(_, own)| own)
}

impl WiderRepair {
    /// `repair` is the request for the lost bundles alone, which does not fit now.
    pub fn find(
        cluster: &Cluster,
        id: GroupId,
        repair: &PlacementRequest,
        spent: &mut u64,
    ) -> Option<Self> {
        let group =
            Some(&cluster[id]).filter(|own| own.is_under_repair() && !own.bundles().is_empty())?;
        let lost = repair
            .pod_sets
            .iter()
            .flat_map(|own| own.indexes.iter().map(|&index| BundleId { kind: own.kind, index }));
        let (segments, is_idle) = (rest_of_segments(group, lost), is_idle(cluster, id));
        if (segments.is_empty() && !is_idle)
            || cluster.nominations().has_any(Workload::Group(id))
            || fits_at(Horizon::Soon, cluster, id, &[], spent)
        {
            return None;
        }

        let all = is_idle.then(|| group.bundles().keys().copied().collect());
        let mut scopes =
            [segments.clone()].into_iter().chain(all).filter(|own| !own.is_empty()).dedup();
        if let Some(found) =
            scopes.find_map(|bundles| Move::find(cluster, id, bundles, MoveCause::Repair, spent))
        {
            return Some(Self::Move(found));
        }
        // Among groups that each hold what another lacks, `deadlocks.rs` chooses who gives way.
        let short =
            cluster.groups().filter(|(_, own)| own.is_short()).map(|(id, _)| id).collect_vec();
        if fits_at(Horizon::Eventually, cluster, id, &short, spent) {
            None
        } else if !segments.is_empty() && are_empty(group, &segments) {
            Some(Self::DropSegments(segments))
        } else {
            is_idle.then_some(Self::Release)
        }
    }

    pub fn carry_out(self, cluster: &mut Cluster, id: GroupId) {
        match self {
            Self::Move(own) => own.carry_out(cluster, id),
            Self::DropSegments(bundles) => vacate(cluster, id, &bundles),
            Self::Release => release_reservation(cluster, id, ReleaseReason::BeyondRepair),
        }
    }
}

fn vacate(cluster: &mut Cluster, id: GroupId, bundles: &BTreeSet<BundleId>) {
    bundles.iter().for_each(|&bundle| cluster.vacate_bundle(id, bundle));
    cluster.forfeit(Workload::Group(id));
    close_group(cluster, id);
}

/// The placed bundles of the segments that these bundles are in.
fn rest_of_segments(group: &Group, bundles: impl Iterator<Item = BundleId>) -> BTreeSet<BundleId> {
    let starts = bundles.map(|own| group.segment_start(own)).dedup();
    starts.flat_map(|start| group.placed_in_segment(start)).map(|(&id, _)| id).collect()
}

fn are_empty(group: &Group, bundles: &BTreeSet<BundleId>) -> bool {
    bundles.iter().all(|own| group.bundles()[own].members().is_empty())
}

/// Whether this is a gang of which no member runs, so that it starts afresh wherever it is placed.
fn is_idle(cluster: &Cluster, id: GroupId) -> bool {
    let runs =
        |pod: PodId| matches!(cluster[pod].state().phase, PodPhase::OnNode { is_live: true, .. });
    cluster[id].facts().ends_with_members() && !cluster.members_of(id).any(runs)
}
