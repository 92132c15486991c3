//! Which reason a pod, a group or a member gets. Each function tries the possible reasons in order, the
//! most lasting first, and gives the first that holds.

use std::cmp::Reverse;

use itertools::Itertools;

use super::diagnosis::Ask;
use super::topology::{why_no_domain, why_too_few_domains, why_too_few_segments};
use crate::api::Strategy;
use crate::engine::budget::Backoff;
use crate::engine::cluster::{Bundle, Cluster, Group};
use crate::engine::model::{
    BundleSelector, Diagnosis, FullGroup, GroupId, Key, Measure, Mismatch, Name, PodClassId,
    Reason, Resources, Shape, WayOut, Workload,
};
use crate::engine::placement::{
    AssumedPods, BundleSet, Horizon, Matching, PlacementRequest, PodFilter, PodSet, Snapshot,
    Unassigned, admitting_queue, group_options, overflow_domain,
};
use crate::engine::scheduler::Engine;

const MOST_HOLDERS_NAMED: usize = 3;

/// Why the pods of a class get no node outside a bundle.
pub fn why_unplaced(
    engine: &Engine,
    class: PodClassId,
    queue: &Name,
    namespace: &Name,
) -> Option<Reason> {
    let cluster = engine.cluster();
    let shape = cluster.class(class)?.shape();
    let (size, charge, shapes) = (shape.size(), &shape.most_charged(), std::slice::from_ref(shape));
    let (snapshot, nobody) = (Snapshot::now(cluster), AssumedPods::default());
    let filter = shape.profile().map(|profile| PodFilter::new(&snapshot, profile, &nobody));
    let (quota, filters) = (&snapshot.remaining_quota(queue), filter.as_slice());
    let domain = overflow_domain(cluster, class);
    let lifetime = cluster[cluster.first_pod_of(class)?].facts().lifetime_with_grace();
    let ask = Ask {
        size,
        shapes,
        quota,
        charge,
        only_in: None,
        domain: domain.as_ref(),
        filters,
        lifetime,
    };
    (cluster.queues().refusal(queue, namespace))
        .or_else(|| exceeded_user_limit(engine, Workload::Pods(class), charge))
        .or_else(|| awaits_warned_victims(engine, Workload::Pods(class)))
        .or_else(|| exceeded_limit(cluster, queue, None, charge))
        .or_else(|| shape.locality_scope().cloned().map(Reason::Locality))
        .or_else(|| why_no_node(cluster, queue, &ask))
        .or_else(|| why_behind_earmark(engine, Workload::Pods(class)))
}

/// Why a group does not get the bundles that it lacks.
pub fn why_no_bundles(engine: &Engine, id: GroupId) -> Option<Reason> {
    let (cluster, workload) = (engine.cluster(), Workload::Group(id));
    let queue = &match admitting_queue(cluster, id) {
        Ok(_) if cluster.nominations().has_any(workload) => {
            return Some(why_preempting(cluster, workload));
        }
        Ok(queue) => queue,
        Err(reason) => return Some(*reason),
    };
    let options = group_options(cluster, id, queue)?;
    let (group, request) = (&cluster[id], options.least());
    let (total, parts) = (request.total(), group.facts().parts(request.count() as usize));
    let backoff = engine.budget().backoff(id).map(|backoff| match backoff {
        Backoff::OutOfSteps { .. } => Reason::SearchLimit(parts),
        Backoff::PlacementsTooLarge => Reason::PlacementsTooLarge,
    });
    let partition_limit = || {
        let snapshot = Snapshot::now(cluster);
        let partitions = snapshot.quota_for(request).partitions;
        let limit = partitions.iter().find_map(|(partition, _)| {
            exceeded_limit(cluster, queue, Some(partition), &request.charge())
        });
        limit.filter(|_| {
            snapshot.with_quota_at(Horizon::Empty).try_placing(request, &mut 0).is_some()
        })
    };
    let awaits_search = || engine.budget().awaits_first_search(id, &group.facts().key.namespace);
    let user_limit = exceeded_user_limit(engine, workload, &request.charge());
    let reason = (user_limit.filter(|_| !group.is_under_repair()))
        .or_else(|| awaits_warned_victims(engine, workload))
        .or_else(|| exceeded_limit(cluster, queue, None, &request.charge()))
        .or_else(|| why_too_few_fit(cluster, group, request))
        .or_else(|| why_no_domain(cluster, request, parts))
        .or_else(|| why_too_few_segments(cluster, request))
        .or_else(|| why_too_few_domains(cluster.nodes(), request))
        .or(backoff)
        .or_else(|| awaits_search().then_some(Reason::AwaitsSearch))
        .or_else(|| why_behind_earmark(engine, workload))
        .or_else(partition_limit);
    Some(reason.unwrap_or(Reason::NoArrangement {
        parts,
        total,
        strategy: request.strategy,
        spread_by: request.spread_key().cloned(),
        required: request.topology.required.clone(),
        has_member_rules: request.is_constrained(),
    }))
}

/// Why the members of a class get no bundle in their open group.
pub fn why_member_waits(
    engine: &Engine,
    group: &Group,
    class: PodClassId,
    selector: BundleSelector,
    shape: &Shape,
) -> Option<Reason> {
    let (cluster, nodes) = (engine.cluster(), engine.cluster().nodes());
    let (queue, Key { namespace, name }) = (group.admitted_queue()?, &group.facts().key);
    let matching = Matching::blank(cluster, group, queue, BundleSet::Placed);
    let node_of = |bundle: usize| Some(&nodes[matching.assignments()[bundle].node?]);
    let why = matching.why_unassigned(selector, shape);
    let overflows = why.overflows(group, selector);
    let ids =
        matching.selected(selector).map(|bundle| matching.assignments()[bundle].id).collect_vec();
    let closed = ids.iter().find_map(|id| {
        let bundle = group.bundles().get(id)?;
        let (node, mut wanted) = (&nodes[bundle.node()], shape.size().clone());
        wanted += bundle.used();
        let mismatch = shape.mismatch(node.name(), node.facts()?)?;
        group
            .kind(*id)
            .could_hold(&wanted)
            .then(|| Reason::BundleNodeClosed(node.name().clone(), mismatch))
    });
    let outside = || why_unplaced(engine, class, queue, namespace);
    let way_out = match why {
        Unassigned::Full if group.facts().is_implicit && !overflows => WayOut::MemberEnding,
        Unassigned::Full if group.facts().is_implicit => match outside() {
            None if group.facts().keeps_members_apart() => WayOut::OwnNode,
            reason => return reason,
        },
        Unassigned::Full if closed.is_some() => return closed,
        Unassigned::KeptOff => return Some(Reason::KeptOffBundles(name.clone())),
        Unassigned::ShortOutside(bundle) => {
            let (node, extra) = (node_of(bundle)?, matching.charge_for(shape, bundle));
            let Some(resource) = matching.shortage(shape, bundle) else {
                let exceeded = |partition| exceeded_limit(cluster, queue, partition, &extra);
                let of_user =
                    || cluster.exceeded_user_limit(queue, &group.tenant().user(), &extra, None);
                return exceeded(None).or_else(|| exceeded(node.partition())).or_else(of_user);
            };
            let [asked, free] = [shape.size(), node.free()]
                .map(|own| Measure(resource.clone(), own.get(&resource).max(0)));
            return Some(Reason::NodeShort { node: node.name().clone(), asked, free });
        }
        Unassigned::Conflict(..) | Unassigned::Maintenance(..) if overflows => return outside(),
        Unassigned::Maintenance(bundle, window) => {
            return Some(Reason::BundleNodeClosed(
                node_of(bundle)?.name().clone(),
                Mismatch::Maintenance(window),
            ));
        }
        Unassigned::Conflict(bundle, conflict) => {
            return Some(Reason::BundleNodeConflict(node_of(bundle)?.name().clone(), conflict));
        }
        Unassigned::AwaitsGrowth => return None,
        Unassigned::MemberLeaving => WayOut::MemberLeaving,
        Unassigned::Full if overflows => WayOut::OverflowBlocked(outside()?),
        Unassigned::Full => match selector.index {
            Some(index) => WayOut::ThatBundle(index),
            None => WayOut::AllowOverflow { free_outside: free_for(cluster, queue, shape) },
        },
    };
    let capacity: Resources =
        ids.iter().flat_map(|&id| group.kind(id).shape.size().iter()).collect();
    let holders = ids.iter().filter_map(|id| group.bundles().get(id)).flat_map(Bundle::members);
    let names = holders.clone().map(|&pod| cluster[pod].facts().key.name.clone());
    Some(Reason::GroupFull(Box::new(FullGroup {
        group: name.clone(),
        room: capacity.filter(|name, _| shape.size().get(name) > 0),
        holders: names.take(MOST_HOLDERS_NAMED).collect(),
        holder_count: holders.count(),
        size: shape.size().clone(),
        way_out,
    })))
}

/// What is free of a shape's resources, on all the nodes that it and its queue may use.
fn free_for(cluster: &Cluster, queue: &Name, shape: &Shape) -> Resources {
    let (nodes, partitions) =
        (cluster.nodes(), cluster.queues().partitions(queue, cluster.nodes()).names);
    let usable = nodes
        .live()
        .filter(|&(id, _, facts)| partitions.contains(&facts.partition) && shape.allows(id, nodes));
    let free: Resources =
        usable.flat_map(|(_, node, _)| node.free().iter().filter(|own| own.1 > 0)).collect();
    shape.size().names().map(|name| (name, free.get(name))).collect()
}

/// For a workload that has a nomination.
pub fn why_preempting(cluster: &Cluster, workload: Workload) -> Reason {
    let nodes = cluster.nominations().book_of(workload).into_iter().flat_map(|book| book.nodes());
    let pods =
        nodes.flat_map(|node| cluster.ledger().pods_on(node)).map(|pod| cluster[pod].facts());
    let leaving = pods.filter(|pod| !cluster.is_overdue(pod));
    Reason::Preempting(leaving.filter_map(|pod| pod.gone_by).max())
}

fn awaits_warned_victims(engine: &Engine, workload: Workload) -> Option<Reason> {
    let due = engine.workloads().get(workload)?.last_attempt().victims_due;
    due.filter(|&time| time > engine.cluster().now()).map(Reason::VictimsWarned)
}

fn why_behind_earmark(engine: &Engine, workload: Workload) -> Option<Reason> {
    let last = engine.workloads().get(workload)?.last_attempt();
    let ahead = engine.backfill().holders_ahead_of(workload);
    let start = ahead.map(|holder| engine.earmarks().promised_start(holder)).min();
    // A workload that was not woken for earmarked capacity has not found that out for itself.
    let was_skipped =
        engine.pending().has_skipped_earmarked_capacity() && start.is_some() && !last.is_hopeless;
    let size = &engine.workloads().info(workload)?.size;
    (last.is_behind_earmark || was_skipped)
        .then(|| Reason::Earmarked(size.clone(), start.flatten()))
}

fn exceeded_user_limit(engine: &Engine, workload: Workload, size: &Resources) -> Option<Reason> {
    let (cluster, info) = (engine.cluster(), engine.workloads().info(workload)?);
    cluster.exceeded_user_limit(
        &info.queue,
        &info.user,
        size,
        cluster.bound_by_user_earmarks(workload, info),
    )
}

/// The nearest limit that this much more would exceed, in one partition or, for None, overall.
fn exceeded_limit(
    cluster: &Cluster,
    queue: &Name,
    partition: Option<&Name>,
    size: &Resources,
) -> Option<Reason> {
    cluster.queues().limiting(queue).find_map(|queue| {
        let (limit, used) = (
            cluster.queues().get(queue).limit_in(partition),
            cluster.ledger().used(queue, partition),
        );
        let limited = size.filter(|name, _| limit.named(name).is_some());
        let resource = limited.short_in(&limit.left_after(used))?.clone();
        let [limit, used, asked] = [limit, used, size].map(|amounts| amounts.get(&resource));
        Some(Reason::OverLimit {
            queue: queue.clone(),
            partition: partition.cloned(),
            resource,
            limit,
            used,
            asked,
        })
    })
}

/// Why no one node takes something whole. None if one does.
fn why_no_node(cluster: &Cluster, queue: &Name, ask: &Ask) -> Option<Reason> {
    let (diagnosis, size) = (ask.diagnose(cluster), ask.size.clone());
    if !diagnosis.copies_now.is_empty() {
        return None;
    }
    Some(match limit_in_the_way(cluster, queue, ask, &diagnosis) {
        Some(limit) => limit,
        None if diagnosis.copies_ever.is_empty() && diagnosis.nodes > 0 => {
            Reason::NeverFits { size, diagnosis }
        }
        None => Reason::NoRoom { size, diagnosis },
    })
}

/// A partition's limit, unless the workload also waits for capacity in another partition.
fn limit_in_the_way(
    cluster: &Cluster,
    queue: &Name,
    ask: &Ask,
    diagnosis: &Diagnosis,
) -> Option<Reason> {
    let is_all_at_limit = ask.quota.partitions_for(ask.charge).next().is_none();
    let first =
        ask.quota.partitions.first().map(|(partition, _)| partition).filter(|_| is_all_at_limit);
    let is_only_limit = !diagnosis.has_busy_nodes() && diagnosis.copies_now.is_empty();
    let partition = diagnosis.partition_at_limit().filter(|_| is_only_limit).or(first)?;
    exceeded_limit(cluster, queue, Some(partition), ask.charge)
}

/// A reason if some pod set does not fit even by itself.
fn why_too_few_fit(cluster: &Cluster, group: &Group, request: &PlacementRequest) -> Option<Reason> {
    let &PlacementRequest { ref queue, strategy, ref pod_sets, ref held, lifetime, .. } = request;
    let (snapshot, nobody) = (Snapshot::now(cluster), AssumedPods::default());
    let (quota, filters) = (&snapshot.quota_for(request), snapshot.filters_of(request, &nobody));
    let domain = request.required_domain();
    if strategy == Strategy::StrictPack {
        let (size, shapes) =
            (&request.total(), &pod_sets.iter().flat_map(|own| own.shapes.clone()).collect_vec());
        let Some(node) = held.keys().next().map(|&node| &cluster.nodes()[node]) else {
            let filters = &filters.into_iter().flatten().collect_vec();
            return why_no_node(
                cluster,
                queue,
                &Ask {
                    size,
                    shapes,
                    quota,
                    charge: size,
                    only_in: None,
                    domain,
                    filters,
                    lifetime,
                },
            );
        };
        let facts = node.facts()?;
        let window = held.keys().find_map(|&own| snapshot.window_against(own, lifetime));
        let mismatch = shapes
            .iter()
            .find_map(|shape| shape.mismatch(node.name(), facts))
            .or(window.map(Mismatch::Maintenance));
        let is_closed = mismatch.is_some() || !size.fits_in(node.free());
        return is_closed.then(|| Reason::Pinned {
            node: node.name().clone(),
            size: size.clone(),
            mismatch,
        });
    }
    // The largest first, which are those with devices.
    let mut in_order =
        pod_sets.iter().zip(&filters).sorted_by_key(|(own, _)| Reverse(own.size.bulk()));
    in_order.find_map(|(pod_set, filters)| {
        let (PodSet { size, shapes, partition, .. }, wanted) = (pod_set, pod_set.count());
        let ask = Ask {
            size,
            shapes,
            quota,
            charge: &size.times(wanted),
            only_in: partition.as_ref(),
            // A segment's domain comes last, and is the narrower where it is fixed.
            domain: pod_set
                .domains
                .iter()
                .rfind(|own| own.value.is_some())
                .or(pod_set.domains.last()),
            filters,
            lifetime,
        };
        let diagnosis = ask.diagnose(cluster);
        let is_apart = request.is_one_to_a_node(pod_set);
        let most_per_node = if is_apart { 1 } else { wanted };
        let sum = |copies: &[u32]| {
            copies.iter().fold(0, |sum, &n| wanted.min(sum + n.min(most_per_node)))
        };
        let (now, ever) = (sum(&diagnosis.copies_now), sum(&diagnosis.copies_ever));
        (now < wanted).then(|| {
            limit_in_the_way(cluster, queue, &ask, &diagnosis).unwrap_or_else(|| {
                let is_never = ever < wanted && diagnosis.nodes > 0;
                Reason::TooFewFit {
                    kind: Some(group.facts().kinds[pod_set.kind].name.clone())
                        .filter(|_| !group.facts().ends_with_members()),
                    size: size.clone(),
                    wanted,
                    fit: if is_never { ever } else { now },
                    ever: is_never,
                    is_apart,
                    diagnosis,
                }
            })
        })
    })
}
