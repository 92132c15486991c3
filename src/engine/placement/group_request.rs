//! Works out which bundles a group asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::matching::{Assignment, BundleSet, Matching};
use super::request::{PlacementRequest, PodSet, RequiredDomain, StartOptions};
use super::segments::split_into_segments;
use crate::api::Strategy;
use crate::engine::cluster::{Bundle, Cluster, Group, PodPhase};
use crate::engine::model::{
    BundleId, GroupFacts, GroupId, HOSTNAME, Lifetime, Name, NodeId, PodClassId, Profile, Reason,
    Shape, Topology,
};

/// The queue that takes a group, or why the group gets no bundles however much capacity is free.
pub fn admitting_queue(cluster: &Cluster, id: GroupId) -> Result<Name, Box<Reason>> {
    let (group, facts) = (&cluster[id], cluster[id].facts());
    // A repair goes on even in a queue that has been stopped.
    if let Some(queue) = group.admitted_queue().filter(|_| group.is_under_repair()) {
        return Ok(queue.clone());
    }
    if let Some(problem) = &facts.problem {
        return Err(Reason::Invalid(problem.clone()).into());
    }
    let queue = cluster.queue_of(group).ok_or(Reason::NamespaceUnseen)?;
    cluster.queues().refusal(&queue, &facts.key.namespace).map_or(Ok(()), Err)?;
    if group.settings().is_held {
        return Err(Reason::Held.into());
    }
    if group.admission().is_some() {
        return Ok(queue);
    }
    cluster.priority_of(group)?;
    cluster.runtime_allowed_for(id)?;
    facts.kinds.iter().find_map(|kind| kind.shape.profile()?.obstacle()).map_or(Ok(()), Err)?;
    facts.stage.as_ref().and_then(|stage| cluster.jobs().why_held(stage)).map_or(Ok(()), Err)?;
    if let Some(failed_start) = group.back_off(cluster.now()) {
        return Err(Reason::BacksOff(failed_start.clone()).into());
    }
    if let Some(crash_loop) =
        cluster.crash_loop_of(id).filter(|own| cluster.now() < own.may_start_at())
    {
        return Err(Reason::CrashBackOff(crash_loop).into());
    }
    let mut leaving = 0;
    for pod in cluster.members_of(id).map(|member| &cluster[member]) {
        match &pod.state().phase {
            // Placing the other members without this one would split the gang.
            PodPhase::Blocked(reason)
                if matches!(
                    **reason,
                    Reason::DeviceClaim(..)
                        | Reason::Unsupported(_)
                        | Reason::JobUnseen
                        | Reason::Held
                        | Reason::RunsTooLong { .. }
                        | Reason::Claim(..)
                        | Reason::Invalid(_)
                ) =>
            {
                return Err(
                    Reason::MemberWaits(pod.facts().key.name.clone(), reason.clone()).into()
                );
            }
            PodPhase::OnNode { is_live: true, .. } => {
                leaving += usize::from(cluster.recorded_group(pod) == Some(id));
            }
            _ => {}
        }
    }
    group.owner().and_then(|owner| owner.obstacle.clone()).map_or(Ok(()), Err)?;
    // Members of the group's last reservation must not run on beside those of the next.
    if leaving > 0 { Err(Reason::MembersLeaving(leaving).into()) } else { Ok(queue) }
}

/// A group needs `minCount` bundles of each kind. Beyond that it takes what its members want: all at
/// once if it can, or else as much as fits. None if it lacks nothing.
pub fn group_options(cluster: &Cluster, id: GroupId, queue: &Name) -> Option<StartOptions> {
    let group = &cluster[id];
    let which = if group.is_open() { BundleSet::Missing } else { BundleSet::All };
    let assignments =
        with_stand_in(cluster, group, Matching::of_members(cluster, group, queue, which));
    let (needed, wanted) = needed_and_wanted(group, &assignments);

    let request = |bundles: Vec<&Assignment>| request_for(cluster, id, queue, bundles);
    let requests = match (needed.is_empty(), wanted.is_empty()) {
        (true, true) => return None,
        (true, false) => in_ever_smaller_parts(request(wanted)),
        (false, false) if group.admission().is_none() => {
            vec![request([needed.clone(), wanted].concat()), request(needed)]
        }
        (false, _) => vec![request(needed)],
    };
    Some(StartOptions { requests, assignments })
}

/// The one request that places these bundles of a group again, together with those that the group lacks.
pub fn options_for_move(
    cluster: &Cluster,
    id: GroupId,
    queue: &Name,
    moving: &BTreeSet<BundleId>,
) -> StartOptions {
    let group = &cluster[id];
    let matching = Matching::blank(cluster, group, queue, BundleSet::All).without_nodes(moving);
    let assignments = with_stand_in(cluster, group, matching.with_members());
    let (mut bundles, _) = needed_and_wanted(group, &assignments);
    bundles.extend(assignments.iter().filter(|own| moving.contains(&own.id)));
    StartOptions { requests: vec![request_for(cluster, id, queue, bundles)], assignments }
}

/// A bundle that gets no member must suit the members to come.
fn with_stand_in(cluster: &Cluster, group: &Group, matching: Matching) -> Vec<Assignment> {
    let mut assignments = matching.into_assignments();
    if let Some(shape) = cluster.stand_in_of(group).map(|pod| &pod.facts().shape) {
        for bundle in assignments.iter_mut().filter(|own| own.newcomers.is_empty()) {
            bundle.shapes.push(shape.clone());
            bundle.profiles.extend(shape.profile().cloned());
        }
    }
    assignments
}

/// Of the bundles that are not placed: those that bring the group to its `minCount`, and those that only
/// members want. Both come in whole segments, except in an implicit group, which gives bundles back one by one.
fn needed_and_wanted<'a>(
    group: &Group,
    assignments: &'a [Assignment],
) -> (Vec<&'a Assignment>, Vec<&'a Assignment>) {
    let unit_of = |own: &Assignment| {
        if group.facts().is_implicit { own.id } else { group.segment_start(own.id) }
    };
    let has_newcomers = |unit: &[Assignment]| unit.iter().any(|own| !own.newcomers.is_empty());
    let is_missing = |own: &&Assignment| !group.bundles().contains_key(&own.id);
    let units = assignments
        .chunk_by(|a, b| unit_of(a) == unit_of(b))
        .filter(|unit| unit.iter().any(|own| is_missing(&own)));
    let in_order = units.sorted_by_cached_key(|unit| {
        let is_begun =
            !group.facts().is_implicit && group.placed_in_segment(unit[0].id).next().is_some();
        (!is_begun, !has_newcomers(unit), unit.iter().any(|own| own.is_awaited))
    });

    let mut lacking = group.lacking().collect_vec();
    let (mut needed, mut wanted) = (Vec::new(), Vec::new());
    for unit in in_order {
        let (missing, lacking) = (unit.iter().filter(is_missing), &mut lacking[unit[0].id.kind]);
        if *lacking > 0 {
            *lacking = lacking.saturating_sub(missing.clone().count() as u32);
            needed.extend(missing);
        } else if has_newcomers(unit) {
            wanted.extend(missing);
        }
    }
    (needed, wanted)
}

/// Those of the bundles that are placed already are treated as not placed.
fn request_for(
    cluster: &Cluster,
    id: GroupId,
    queue: &Name,
    bundles: Vec<&Assignment>,
) -> PlacementRequest {
    let (group, nodes) = (&cluster[id], cluster.nodes());
    let GroupFacts { strategy, topology, .. } = group.facts();
    let moving: BTreeSet<_> =
        bundles.iter().map(|own| own.id).filter(|id| group.bundles().contains_key(id)).collect();
    let stays = |(id, _): &(&BundleId, &Bundle)| !moving.contains(id);
    let placed = || {
        group.bundles().iter().filter(stays).map(|(id, bundle)| (id.kind, &nodes[bundle.node()]))
    };
    let partitions: BTreeMap<_, _> =
        placed().map(|(kind, node)| (kind, node.partition())).collect();
    let domain = topology.required.as_ref().map(|key| RequiredDomain {
        key: key.clone(),
        value: placed().find_map(|(_, node)| node.label(key)).cloned(),
    });
    let mut pod_sets: Vec<PodSet> = Vec::new();
    let mut positions = FxHashMap::default();
    for bundle in bundles.into_iter().sorted_by_key(|bundle| bundle.id) {
        let rules = bundle.shapes.iter().map(Shape::rules).collect_vec();
        let profiles = bundle.profiles.iter().map(Profile::fingerprint).collect_vec();
        let alike = (bundle.id.kind, rules, &bundle.extra, profiles);
        let position = *positions.entry(alike).or_insert(pod_sets.len());
        if position == pod_sets.len() {
            let own = &group.kind(bundle.id).shape;
            let mut size = own.size().clone();
            size += &bundle.extra;
            pod_sets.push(PodSet {
                kind: bundle.id.kind,
                indexes: Vec::new(),
                size,
                shapes: [own].into_iter().chain(&bundle.shapes).cloned().collect(),
                members: (own.profile().cloned().into_iter())
                    .chain(bundle.profiles.iter().filter_map(|it| it.beside_bundle(own.profile())))
                    .collect(),
                partition: partitions.get(&bundle.id.kind).copied().flatten().cloned(),
                domains: domain.iter().cloned().collect(),
                segments: None,
            });
        }
        pod_sets[position].indexes.push(bundle.id.index);
    }
    let pod_sets = split_into_segments(pod_sets, topology.segment.as_ref(), |start| {
        let (_, bundle) = group.placed_in_segment(start).find(stays)?;
        nodes[bundle.node()].label(&topology.segment.as_ref()?.key).cloned()
    });

    let mut held = BTreeMap::new();
    for (_, bundle) in group.bundles().iter().filter(stays) {
        *held.entry(bundle.node()).or_default() += 1;
    }
    let vacated: BTreeSet<_> = moving.iter().map(|id| group.bundles()[id].node()).collect();
    held.extend(
        nodes_taken_by(cluster, Some(id)).into_iter().filter(|(node, _)| !vacated.contains(node)),
    );

    let mut topology = topology.clone();
    if prefers_one_rack(cluster, group, &pod_sets) {
        topology.preferred.push(cluster.rack_label().clone());
    }
    PlacementRequest {
        queue: queue.clone(),
        pod_sets,
        strategy: *strategy,
        topology,
        group: Some(id),
        held,
        is_new_group: group.admission().is_none(),
        lifetime: lifetime_of_new_bundles(cluster, group),
        history: cluster.history_of(group).cloned(),
    }
}

/// A gang that has started has no known end while members are pending, but each of those may have one.
fn lifetime_of_new_bundles(cluster: &Cluster, group: &Group) -> Lifetime {
    let is_for_members = group.facts().ends_with_members() && group.admission().is_some();
    let longest = cluster.member_classes(group).map(|(_, selector, _)| selector.lifetime).max();
    longest
        .filter(|_| is_for_members && group.lifetime() == Lifetime::Unknown)
        .unwrap_or(group.lifetime())
}

/// A packed gang that Berth has made prefers one rack, unless it names a topology or prefers some nodes.
fn prefers_one_rack(cluster: &Cluster, group: &Group, pod_sets: &[PodSet]) -> bool {
    let (facts, mut shapes) = (group.facts(), pod_sets.iter().flat_map(|own| &own.shapes));
    let racks = cluster.nodes().live().filter_map(|(.., node)| node.label(cluster.rack_label()));
    facts.ends_with_members()
        && facts.strategy == Strategy::Pack
        && facts.topology == Topology::default()
        && group.size() > 1
        && shapes.all(|shape| shape.rules().preferred.is_empty())
        && racks.dedup().nth(1).is_some()
}

/// The domain in which a member that overflows must stay, since its pods have asked for one.
pub fn overflow_domain(cluster: &Cluster, class: PodClassId) -> Option<RequiredDomain> {
    let (id, nodes) = (class.group()?, cluster.nodes());
    let key = match cluster[id].facts() {
        GroupFacts { is_implicit: false, .. } => return None,
        GroupFacts { strategy: Strategy::StrictPack, .. } => HOSTNAME.into(),
        GroupFacts { topology, .. } => topology.required.clone()?,
    };
    let of_members =
        cluster.members_of(id).filter_map(|pod| nodes.find(cluster[pod].state().node()?));
    let mut used = cluster[id].bundles().values().map(Bundle::node).chain(of_members);
    let value = used.find_map(|node| nodes[node].label(&key)).cloned();
    Some(RequiredDomain { key, value })
}

/// Under StrictSpread, the nodes that a gang made from pods has, by a bundle or by a member that overflowed.
pub(super) fn nodes_taken_by(cluster: &Cluster, group: Option<GroupId>) -> BTreeMap<NodeId, u32> {
    let Some(id) = group.filter(|&id| cluster[id].facts().keeps_members_apart()) else {
        return BTreeMap::new();
    };
    let (group, nodes) = (&cluster[id], cluster.nodes());
    let bundles = group.bundles().iter().filter(|(id, _)| !group.kind(**id).is_spare);
    let overflowed = cluster.members_of(id).map(|pod| cluster[pod].state()).filter(|state| {
        matches!(state.phase, PodPhase::OnNode { is_live: true, bundle: None, .. })
    });
    let of_members = overflowed.filter_map(|state| nodes.find(state.node()?));
    bundles.map(|(_, bundle)| bundle.node()).chain(of_members).map(|node| (node, 1)).collect()
}

/// The whole request, then each of its classes of segments alone, halved again and again down to a single
/// segment.
fn in_ever_smaller_parts(all: PlacementRequest) -> Vec<PlacementRequest> {
    let classes = all.segment_classes();
    let parts = classes.iter().rev().flat_map(|class| {
        let counts = successors(Some(class.segments), |&count| (count > 1).then_some(count / 2));
        counts.map(|count| all.first_segments(class, count))
    });
    [all.clone()].into_iter().chain(parts).dedup().collect()
}
