//! Breaks deadlocks: among groups that each hold what another lacks, and among the tasks in one group.

use itertools::Itertools;

use super::lifecycle::release_reservation;
use super::repair::admission_order;
use crate::engine::cluster::{Cluster, Group, Holder};
use crate::engine::model::{
    BundleId, BundleSelector, Ending, GroupId, PodId, ReleaseReason, Workload,
};
use crate::engine::placement::{Horizon, Snapshot, group_options};
use crate::engine::timers::{Timer, Timers};

/// Where groups that have lost bundles or been raised each hold what another needs, later ones give way
/// to the earliest. Returns the steps that it took.
pub fn break_group_deadlock(cluster: &mut Cluster) -> u64 {
    let short = cluster.groups().filter(|(_, group)| group.is_short()).map(|(id, _)| id);
    let mut stuck = short.sorted_by_key(|&id| admission_order(cluster, id)).collect_vec();
    if stuck.len() < 2 {
        return 0;
    }
    let mut spent = 0;
    stuck.retain(|&group| !could_complete(cluster, group, &[], &mut spent));
    // A group that the others' capacity would not complete waits for something else, and is no part of it.
    loop {
        let before = stuck.clone();
        stuck.retain(|&group| could_complete(cluster, group, &before, &mut spent));
        if stuck.len() == before.len() {
            break;
        }
    }
    let mut victims = stuck.get(1..).unwrap_or_default().to_vec();
    for spared in victims.clone() {
        let others = victims.iter().copied().filter(|&group| group != spared).collect_vec();
        if could_complete(cluster, stuck[0], &others, &mut spent) {
            victims = others;
        }
    }
    for victim in victims {
        release_reservation(cluster, victim, ReleaseReason::Deadlock);
    }
    spent
}

/// Whether a group could be made whole if the groups in `without` held nothing. A group under repair
/// cannot work meanwhile, so it counts on other workloads ending only if it also needs those groups' capacity.
fn could_complete(cluster: &Cluster, id: GroupId, without: &[GroupId], spent: &mut u64) -> bool {
    let mut fits = |horizon, without| fits_at(horizon, cluster, id, without, spent);
    if !cluster[id].is_under_repair() {
        return fits(Horizon::Eventually, without);
    }
    fits(Horizon::Soon, without)
        || (!without.is_empty()
            && fits(Horizon::Eventually, without)
            && !fits(Horizon::Eventually, &[]))
}

/// Whether the bundles that a group lacks fit at a horizon, if the groups in `without` held nothing.
pub fn fits_at(
    horizon: Horizon,
    cluster: &Cluster,
    id: GroupId,
    without: &[GroupId],
    spent: &mut u64,
) -> bool {
    let is_lasting = |holder: &Holder| {
        cluster.ledger().hold(*holder).is_some_and(|hold| hold.ending == Ending::Never)
    };
    let own = cluster.holders_of(id).filter(|holder| !is_lasting(holder));
    let kept = cluster.ledger().book_of(own.filter_map(|holder| cluster.ledger().hold(holder)));
    let mut snapshot =
        Snapshot::new(cluster, horizon).for_workload(Workload::Group(id)).keeping(kept);
    let others =
        without.iter().filter(|&&other| other != id).flat_map(|&other| cluster.holders_of(other));
    others
        .filter(|holder| horizon == Horizon::Soon || is_lasting(holder))
        .for_each(|holder| snapshot.lift(holder));
    let options = cluster[id].admitted_queue().and_then(|queue| group_options(cluster, id, queue));
    options
        .into_iter()
        .flat_map(|own| own.requests)
        .any(|request| snapshot.try_placing(&request, spent).is_some())
}

/// Lets a ready task that finds its group full have the bundle of tasks that lack inputs, since those may
/// be waiting for it. One bundle is cleared at a time. Returns whether one was.
pub fn clear_bundle_for_ready_task(
    cluster: &mut Cluster,
    timers: &mut Timers,
    id: GroupId,
) -> bool {
    let Some(group) = cluster.group(id).filter(|group| group.is_open()) else { return false };
    let protected_until =
        group.admission().map(|own| own.since + cluster.queues().min_runtime(&own.queue));
    if protected_until > Some(cluster.now()) {
        timers.set(Timer::MinRuntime(id), protected_until);
        return false;
    }
    // A member whose binding is withdrawn keeps its place in line, and would get the bundle again.
    let is_unsettled = |&pod: &PodId| {
        let facts = cluster[pod].facts();
        (facts.is_terminating() && !cluster.is_overdue(facts))
            || cluster.removal(pod).is_some()
            || cluster[pod].is_planned_and_unsent()
    };
    if group.bundles().values().flat_map(|bundle| bundle.members()).any(is_unsettled) {
        return false;
    }
    let is_ready_task = |&pod: &PodId| {
        let facts = cluster[pod].facts();
        facts.stage().is_some() && !cluster.jobs().is_early(facts)
    };
    let found = cluster.member_classes(group).find_map(|(_, selector, class)| {
        let task = class.pods().find(is_ready_task)?;
        let options = group
            .bundles()
            .keys()
            .filter_map(|&bundle| early_tasks_in_the_way(cluster, group, bundle, selector, task));
        Some((
            task,
            options.min_by_key(|victims| {
                (victims.len(), std::cmp::Reverse(victims.first().copied()))
            })?,
        ))
    });
    let Some((task, victims)) = found else { return false };
    let name = &cluster[task].facts().key.name;
    let message = format!(
        "Preempted by pod {name} in its group, whose inputs are complete while this task's are not."
    );
    victims.into_iter().for_each(|pod| cluster.preempt_pod(pod, message.as_str().into(), false));
    true
}

/// The newest members of a bundle that lack inputs, as many as must go for a task to fit.
fn early_tasks_in_the_way(
    cluster: &Cluster,
    group: &Group,
    id: BundleId,
    selector: BundleSelector,
    task: PodId,
) -> Option<Vec<PodId>> {
    let (bundle, shape) = (&group.bundles()[&id], &cluster[task].facts().shape);
    if !selector.includes(id) || !shape.allows(bundle.node(), cluster.nodes()) {
        return None;
    }
    let mut early = bundle.members().iter().rev().filter(|&&pod| {
        cluster.jobs().is_early(cluster[pod].facts())
            && !cluster[pod].facts().is_terminating()
            && cluster.spared_until(pod).is_none()
    });
    let (mut wanted, mut victims) = (bundle.used().clone(), Vec::new());
    wanted += shape.size();
    while !group.kind(id).could_hold(&wanted) {
        let &victim = early.next()?;
        wanted -= cluster[victim].facts().shape.size();
        victims.push(victim);
    }
    Some(victims).filter(|victims| !victims.is_empty())
}
