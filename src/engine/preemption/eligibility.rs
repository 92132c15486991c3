//! Quick tests of whether a workload should look for victims, and whether its nominations still hold.

use std::time::Duration;

use itertools::Either;

use crate::engine::cluster::{Account, Cluster, Holder};
use crate::engine::fairness::{is_within_guarantee, rebalancing_queues};
use crate::engine::model::{GroupId, Name, NominationId, QueuedInfo, Shape, Time, Workload};
use crate::engine::pending::{Entry, Workloads};
use crate::engine::placement::{Horizon, PlacementRequest, Snapshot};

/// Whether an attempt has a point for preemption. A workload with nominations must see whether they hold.
pub fn should_seek_victims(cluster: &Cluster, workload: Workload, entry: &Entry) -> bool {
    cluster.nominations().has_any(workload) || may_find_victims(cluster, entry)
}

/// Whether a workload may be entitled to others' capacity, and is due for a search.
pub fn may_find_victims(cluster: &Cluster, entry: &Entry) -> bool {
    let info = entry.info();
    let is_due =
        |(version, time)| version != Some(cluster.ledger().version()) && time <= cluster.now();
    let by_queues = || {
        let mut lineage = cluster.queues().lineage(&info.queue).iter();
        cluster.counts().runs_any_below(&info.queue, info.priority())
            || cluster.foreign_nominations().has_any_below(info.priority())
            || lineage.any(|queue| is_within_guarantee(cluster, queue, info))
            || rebalancing_queues(cluster, &info.queue, info.rank.age.0).next().is_some()
    };
    entry.last_attempt().found_no_victims.is_none_or(is_due)
        && (outranks_tasks(cluster, info) || (info.may_preempt && by_queues()))
}

/// When the group was created, or the pod of a class that comes so many after those that have nominations.
pub fn creation_of_next(
    cluster: &Cluster,
    workload: Workload,
    info: &QueuedInfo,
    skipped: usize,
) -> Time {
    let rank = match workload {
        Workload::Pods(class) => cluster
            .class(class)
            .and_then(|own| own.nth(cluster.nominations().count(workload) + skipped)),
        Workload::Group(_) => None,
    };
    rank.unwrap_or(info.rank).age.0
}

/// Whether a group that was made from pods has lost some of them before it could start, or all of them
/// since. It is likely to be deleted, so it evicts nobody.
pub fn has_lost_members(cluster: &Cluster, request: &PlacementRequest) -> bool {
    request.group.is_some_and(|id| {
        let (facts, mut members) = (cluster[id].facts(), cluster.members_of(id));
        facts.is_implicit
            && cluster.stand_in_of(&cluster[id]).is_none()
            && match request.is_new_group {
                true => members.count() < facts.fewest_members(),
                false => members.all(|pod| cluster[pod].facts().is_terminating()),
            }
    })
}

/// Until when a new group evicts nobody, since its members may be on their way. Their rules, such as
/// anti-affinity, could make the evictions useless.
pub fn awaits_members_until(cluster: &Cluster, request: &PlacementRequest) -> Option<Time> {
    /// A creation time is rounded down to the second, so this leaves at least one second.
    const WAIT: Duration = Duration::from_secs(2);
    let has_no_stand_in = |&id: &GroupId| cluster.stand_in_of(&cluster[id]).is_none();
    let group = request.group.filter(|_| request.is_new_group).filter(has_no_stand_in)?;
    let (now, until) = (cluster.now(), cluster[group].facts().created + WAIT);
    // A clock that lags behind the API server's must not make the wait much longer.
    let is_recent = now < until && until <= now + 2 * WAIT;
    (is_recent && cluster.members_of(group).count() < request.count() as usize).then_some(until)
}

/// Until when a gang that keeps crashing evicts nobody.
pub fn crashes_until(cluster: &Cluster, request: &PlacementRequest) -> Option<Time> {
    Some(cluster.crash_loop_against_preemption(request.group?)?.may_preempt_at())
}

/// Whether a task may evict other tasks by its place in the graph. Its preemption policy does not count,
/// or jobs could wait for each other for ever. It first waits out its locality.
pub fn outranks_tasks(cluster: &Cluster, info: &QueuedInfo) -> bool {
    info.stage.as_ref().is_some_and(|stage| cluster.jobs().may_outrank_tasks(stage))
        && !info.shapes().any(Shape::will_widen_locality)
}

/// The parked workloads for which a change may have made preemption possible, or spoilt it.
pub fn parked_preemptors(
    cluster: &Cluster,
    workloads: &Workloads,
    queues_with_rights: &[Name],
) -> Vec<Workload> {
    // A workload of any queue may outrank a nominated foreign pod.
    let queues = match cluster.foreign_nominations().is_empty() {
        true => Either::Left(queues_with_rights.iter()),
        false => Either::Right(workloads.queues()),
    };
    let nominees =
        cluster.nominations().nominees().filter_map(|own| Some((own, workloads.get(own)?)));
    let entries = queues.flat_map(|queue| workloads.entries_in(queue)).chain(nominees);
    let due = entries.filter(|&(workload, entry)| {
        entry.is_parked() && should_seek_victims(cluster, workload, entry)
    });
    due.map(|(workload, _)| workload).collect()
}

/// A workload's latest nomination, if the quota for its nominations will not come free after all.
pub fn nomination_over_limit(
    cluster: &Cluster,
    workload: Workload,
    queue: &Name,
) -> Option<NominationId> {
    let (nominated, soon) =
        (cluster.nominations().book_of(workload)?, Snapshot::new(cluster, Horizon::Soon));
    let mut accounts = cluster.queues().limiting(queue).flat_map(|queue| {
        let partitions =
            cluster.queues().get(queue).quotas.iter().map(|quota| Some(&quota.partition));
        partitions.chain([None]).map(|partition| Account::queue(queue, partition))
    });
    let is_over = accounts.any(|account| {
        soon.spare(&account)
            .iter()
            .any(|(name, left)| left < 0 && nominated.get(&account).get(name) > 0)
    });
    cluster.nominations().of(workload).next_back().filter(|_| is_over)
}

/// Whether a workload has nominations, and would not fit even when all that is leaving has left. For a
/// pod that needs only capacity, the cluster sees to that itself.
pub fn waits_in_vain(cluster: &Cluster, workload: Workload, request: &PlacementRequest) -> bool {
    let soon = Snapshot::new(cluster, Horizon::Soon).for_workload(workload);
    let has_windows = cluster.nodes().windows_after(cluster.now()).next().is_some();
    let needs_more =
        matches!(workload, Workload::Group(_)) || request.is_constrained() || has_windows;
    cluster.nominations().has_any(workload)
        && (cluster.ledger().books().leaving.is_empty()
            || (needs_more && soon.try_placing(request, &mut 0).is_none()))
}

/// Whether a foreign pod of higher priority than a group's is nominated for more of a node than is free
/// or coming free.
pub fn is_outbid_on(cluster: &Cluster, node: &Name, group: GroupId) -> bool {
    let Some((node, group)) = cluster.nodes().find(node).zip(cluster.group(group)) else {
        return false;
    };
    let own = group.priority();
    let is_higher = |holder| match holder {
        Holder::Foreign(id) => {
            cluster.foreign_nominations().priority_of(id).is_some_and(|other| other > own)
        }
        _ => false,
    };
    cluster.ledger().holders_on(node).any(is_higher)
        && Snapshot::new(cluster, Horizon::Soon)
            .spare(&Account::Node(node))
            .iter()
            .any(|left| left.1 < 0)
}
