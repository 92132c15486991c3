//! What a queue's `perUser` and `order` put before age.

use std::time::Duration;

use crate::api::QueueOrder;
use crate::engine::cluster::Cluster;
use crate::engine::model::{Lifetime, Name, QueuedInfo, Time, Turn};

const USUAL_PATIENCE: Duration = Duration::from_hours(12);
/// What the run time of a workload that states none counts as.
const UNKNOWN_RUN_TIME: Duration = Duration::from_hours(7 * 24);

/// The turn of a workload, or of one of its pods, that was created at this time.
pub fn turn_of(cluster: &Cluster, info: &QueuedInfo, created: Time) -> Turn {
    let mut turn = Turn::default();
    if let Some((queue, _)) = cluster.queues().user_limits(&info.queue).next() {
        turn.held_by_user = cluster.held_by_user(queue, &info.user).bulk();
    }
    if patience_ends(cluster, &info.queue, created).is_some_and(|end| cluster.now() < end) {
        let run_time = match info.lifetime {
            Lifetime::AtMost(most) => most,
            Lifetime::Until(end) => end.since(cluster.now()),
            Lifetime::Unknown | Lifetime::Endless => UNKNOWN_RUN_TIME,
        };
        turn.demand = info.size.bulk().times(run_time.as_secs().max(1));
    }
    turn
}

/// From when work of this age goes by its age. None if it always does.
pub fn patience_ends(cluster: &Cluster, queue: &Name, created: Time) -> Option<Time> {
    let queues = cluster.queues();
    (queues.nearest(queue, |own| own.order)? == QueueOrder::SmallestFirst)
        .then(|| created + queues.nearest(queue, |own| own.patience).unwrap_or(USUAL_PATIENCE))
}

/// Whether `SmallestFirst` puts one workload of a queue before another. With `perUser`, users take turns
/// whatever they ask for, so it compares only the work of one user.
pub(super) fn goes_first_by_demand(
    cluster: &Cluster,
    one: &QueuedInfo,
    other: &QueuedInfo,
) -> bool {
    one.rank.turn.demand < other.rank.turn.demand
        && (one.user == other.user || cluster.queues().user_limits(&one.queue).next().is_none())
}
