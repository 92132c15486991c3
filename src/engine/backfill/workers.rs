//! Whether a worker may keep its capacity for another task. A pod that runs one task gives its capacity
//! back by ending. A worker never would, so between two tasks it is asked what a new pod would be.

use super::earmarks::{Earmark, Earmarks};
use crate::engine::cluster::{Account, Cluster, Holder, Pod};
use crate::engine::model::{Ending, Name, NodeId, PodId, Workload};
use crate::engine::pending::{Entry, Workloads};
use crate::engine::placement::{Horizon, Snapshot};

/// What a worker would do next.
#[derive(Clone, Copy, PartialEq)]
pub enum NextUse {
    /// Run the task for which it has waited its turn, with this ending.
    FirstTask(Ending),
    Task(Ending),
    Idle,
}

struct Worker<'a> {
    cluster: &'a Cluster,
    workloads: &'a Workloads,
    id: PodId,
    pod: &'a Pod,
    node: NodeId,
    queue: &'a Name,
}

pub fn must_worker_end(
    cluster: &Cluster,
    workloads: &Workloads,
    earmarks: &Earmarks,
    id: PodId,
    next: NextUse,
) -> bool {
    let worker = cluster.pod(id).and_then(|pod| {
        let (node, queue) =
            (cluster.nodes().find(pod.state().node()?)?, pod.state().queue.as_ref()?);
        Some(Worker { cluster, workloads, id, pod, node, queue })
    });
    let Some(worker) = worker else { return true };
    let ending = match next {
        NextUse::FirstTask(ending) | NextUse::Task(ending) => Some(ending),
        NextUse::Idle => None,
    };
    let is_wanted = || {
        cluster.is_overdrawn_by(id)
            || earmarks.iter().any(|(holder, own)| worker.delays(holder, own, ending))
            || worker.uses_up_its_users_limit()
            || (next == NextUse::Idle && worker.holds_up_its_job())
    };
    // Without its first task, two jobs that want the same capacity would only start pods in turn.
    worker.is_barred(ending) || (!matches!(next, NextUse::FirstTask(_)) && is_wanted())
}

impl Worker<'_> {
    /// Whether a new pod could not start here, however much capacity were free.
    fn is_barred(&self, ending: Option<Ending>) -> bool {
        let (cluster, facts) = (self.cluster, self.pod.facts());
        let node = &cluster.nodes()[self.node];
        let window = cluster.nodes().window_on(self.node);
        cluster.removal(self.id).is_some()
            || cluster.is_held(facts)
            || cluster.queues().refusal(self.queue, &facts.key.namespace).is_some()
            || node
                .facts()
                .is_none_or(|own| facts.shape.lasting_mismatch(node.name(), own).is_some())
            || window
                .is_some_and(|own| own.keeps_off(cluster.now(), ending.unwrap_or(Ending::Leaving)))
    }

    /// Whether an earmark lacks something that the worker holds, before a task with this ending would end.
    fn delays(&self, holder: Workload, earmark: &Earmark, ending: Option<Ending>) -> bool {
        let ledger = self.cluster.ledger();
        let limit = earmark.limit(ending.unwrap_or(Ending::Never), true);
        let Some((limit, hold)) = limit.zip(ledger.hold(Holder::Pod(self.id))) else {
            return false;
        };
        let soon = Snapshot::new(self.cluster, Horizon::Soon);
        let lacks = |account: &Account| {
            hold.resources.asks_for_any_of(&soon.lacks(account, limit.needs.get(account)))
        };
        // The sizes in the ledger do not show what a worker's claims or rules keep from other pods.
        let may_be_in_the_way =
            self.pod.facts().shape.needs_devices() || !limit.clearance.is_empty();
        let is_in_the_way = ledger.accounts_of(hold).iter().any(lacks)
            || (may_be_in_the_way && !limit.needs.on(self.node).is_empty())
            // Its rules keep the holder off this node, wherever the promise lies.
            || (!limit.clearance.is_empty() && self.is_of_its_pool(holder));
        is_in_the_way && self.gives_way_to(holder, |entry| self.could_use_its_capacity(entry))
    }

    /// A worker does not end so that an equal one can start. But that one's earmark would then never pass
    /// on, so the worker does end if another workload waits for the same thing.
    fn gives_way_to(&self, holder: Workload, is_rival: impl Fn(&Entry) -> bool) -> bool {
        let mut all = self.workloads.queues().flat_map(|queue| self.workloads.entries_in(queue));
        !self.is_of_its_pool(holder)
            || all.any(|(other, entry)| is_rival(entry) && !self.is_of_its_pool(other))
    }

    fn could_use_its_capacity(&self, entry: &Entry) -> bool {
        let (last, info, queues) = (entry.last_attempt(), entry.info(), self.cluster.queues());
        let shares_a_limit =
            queues.limiting(&info.queue).any(|own| queues.lineage(self.queue).contains(own));
        let may_start = !last.is_hopeless && !last.is_ineligible;
        may_start && if last.is_at_limit { shares_a_limit } else { self.suits(entry) }
    }

    /// Whether a workload could use the worker's node.
    fn suits(&self, entry: &Entry) -> bool {
        let nodes = self.cluster.nodes();
        let allocatable = nodes[self.node].facts().map(|own| &own.allocatable);
        entry.info().shapes().any(|shape| {
            shape.allows(self.node, nodes)
                && allocatable.is_some_and(|all| shape.size().fits_in(all))
        })
    }

    /// Whether its user is over a limit, or has a workload that waits for that limit.
    fn uses_up_its_users_limit(&self) -> bool {
        let (cluster, user) = (self.cluster, self.pod.tenant().user());
        cluster.queues().user_limits(self.queue).any(|(queue, limit)| {
            let mut wanted = cluster.held_by_user(queue, &user);
            let is_rival =
                |entry: &Entry| entry.info().user == user && entry.last_attempt().is_at_user_limit;
            let earmark = cluster.user_earmark(queue, &user);
            if let Some(earmark) = earmark.filter(|own| self.gives_way_to(own.holder, is_rival)) {
                // Whatever keeps an equal worker from starting, its turn must pass on to the rival.
                if self.is_of_its_pool(earmark.holder) {
                    return true;
                }
                wanted += &earmark.size;
            }
            wanted.over(limit).is_some_and(|name| self.pod.facts().shape.size().get(name) > 0)
        })
    }

    /// Whether another pod of its job waits, and has no capacity coming.
    fn holds_up_its_job(&self) -> bool {
        let job = self.pod.facts().stage().map(|stage| stage.job);
        let classes = job.into_iter().flat_map(|job| self.cluster.jobs().classes_of(job));
        classes.map(Workload::Pods).any(|other| {
            !self.is_of_its_pool(other)
                && !self.cluster.nominations().has_any(other)
                && self
                    .workloads
                    .get(other)
                    .is_some_and(|entry| entry.is_parked() && self.could_use_its_capacity(entry))
        })
    }

    fn is_of_its_pool(&self, workload: Workload) -> bool {
        let pool_of = |pod: &Pod| Some(pod.facts().worker()?.pool);
        let Workload::Pods(class) = workload else { return false };
        self.cluster
            .first_pod_of(class)
            .is_some_and(|first| pool_of(&self.cluster[first]) == pool_of(self.pod))
    }
}
