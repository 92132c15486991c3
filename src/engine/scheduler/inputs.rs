//! What the engine is told: facts about the cluster, in any order, and what has become of its writes.
//! Nothing is decided until the next pass.

use std::collections::BTreeSet;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Engine;
use crate::engine::cluster::{Holder, Refusal, UsageKey};
use crate::engine::gangs::{give_up_as_stuck, set_group, set_owner};
use crate::engine::model::{
    Arrival, Borrowing, BudgetFacts, Decision, DeviceFact, EarmarkScope, Ending, FailedStart,
    FailureHistory, Fingerprint, ForeignPod, GroupFacts, GroupId, JobFacts, JobId, JobSettings,
    Key, Labels, Name, NodeFacts, OwnerFacts, PodFacts, PodId, PriorityFacts, QueueFacts, Reason,
    Reservation, Shape, StorageFact, Subject, Time, WorkerFacts,
};
use crate::engine::placement::{ForeignPodFilter, Snapshot, meets_an_avoided_pod, other_node_for};
use crate::engine::timers::Timer;

/// Facts. In each of these, None means that the object is gone.
impl Engine {
    /// None also for a node that is lost.
    pub fn set_node(&mut self, name: &Name, facts: Option<NodeFacts>) {
        self.change(|cluster| cluster.set_node(name, facts));
    }

    /// The nodes that are used last.
    pub fn set_suspects(&mut self, suspects: FxHashSet<Name>) {
        self.cluster.set_suspects(suspects);
    }

    /// See [`Cluster::branch_nodes`].
    pub fn branch_nodes(&mut self, branch: Fingerprint) {
        self.cluster.branch_nodes(branch);
    }

    pub fn set_queue(&mut self, name: &Name, facts: Option<QueueFacts>) {
        self.change(|cluster| cluster.set_queue(name, facts));
    }

    /// See [`Cluster::adopt_children`].
    pub fn adopt_children(&mut self, parent: &Name, children: impl Iterator<Item = Name>) {
        self.change(|cluster| cluster.adopt_children(parent, children));
    }

    /// See [`Cluster::restore_borrowing`].
    pub fn restore_borrowing(&mut self, queue: &Name, partition: &Name, recorded: Borrowing) {
        self.cluster.restore_borrowing(queue, partition, recorded);
    }

    /// See [`Cluster::set_job_settings`].
    pub fn set_job_settings(&mut self, job: JobId, settings: Option<JobSettings>) {
        self.change(|cluster| cluster.set_job_settings(job, settings));
    }

    /// Returns whether anything changed.
    pub fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) -> bool {
        self.change(|cluster| cluster.set_namespace(name, labels))
    }

    pub fn set_priority_class(&mut self, name: Name, facts: Option<PriorityFacts>) {
        self.change(|cluster| cluster.set_priority_class(name, facts));
    }

    pub fn set_disruption_budget(&mut self, key: Key, facts: Option<BudgetFacts>) {
        self.change(|cluster| cluster.set_disruption_budget(key, facts));
    }

    pub fn set_storage(&mut self, key: Key, fact: StorageFact) {
        self.change(|cluster| cluster.set_storage(key, fact));
    }

    pub fn set_device_fact(&mut self, key: Key, fact: DeviceFact) {
        self.cluster.set_device_fact(key, fact);
    }

    /// See [`Cluster::set_contested`].
    pub fn set_contested(&mut self, claim: &Key, is_contested: bool) {
        self.cluster.set_contested(claim, is_contested);
    }

    pub fn set_job(&mut self, job: JobId, facts: Option<JobFacts>) {
        self.change(|cluster| cluster.set_job(job, facts));
    }

    /// None also for a pod that has ended, or that has no node and is not Berth's to place.
    pub fn set_pod(&mut self, id: PodId, facts: Option<PodFacts>) {
        self.change(|cluster| cluster.set_pod(id, facts));
    }

    /// For a change to a pod that is on its way to the API server, and must hold at once.
    pub fn set_shape(&mut self, id: PodId, shape: Shape) {
        if let Some(pod) = self.cluster.pod(id) {
            self.set_pod(id, Some(PodFacts { shape, ..pod.facts().clone() }));
        }
    }

    pub fn set_history(&mut self, id: PodId, history: Rc<FailureHistory>) {
        if let Some(mut facts) = self.cluster.pod(id).map(|pod| pod.facts().clone()) {
            facts.work.iter_mut().for_each(|work| work.history = Some(history.clone()));
            self.set_pod(id, Some(facts));
        }
    }

    /// For a worker that has begun a task. A stream of short tasks seldom changes its `task_start`.
    pub fn set_worker_busy(&mut self, id: PodId, start: Time, ending: Ending) {
        self.edit_worker(id, |worker| {
            worker.ending = Some(ending);
            if worker.task_start.is_none_or(|old| start.since(old) >= Duration::from_secs(60)) {
                worker.task_start = Some(start);
            }
        });
    }

    pub fn set_worker_idle(&mut self, id: PodId) {
        self.edit_worker(id, |worker| worker.task_start = None);
    }

    pub fn set_worker_leaving(&mut self, id: PodId) {
        self.edit_worker(id, |worker| worker.ending = Some(Ending::Leaving));
    }

    fn edit_worker(&mut self, id: PodId, edit: impl Fn(&mut WorkerFacts)) {
        let Some(facts) = self.cluster.pod(id).map(|pod| pod.facts()) else { return };
        let mut edited = facts.worker().cloned();
        edited.iter_mut().for_each(edit);
        if edited.as_ref() != facts.worker() {
            let mut facts = facts.clone();
            facts.work.iter_mut().for_each(|work| work.worker = edited.clone().map(Box::new));
            self.set_pod(id, Some(facts));
        }
    }

    /// See [`Cluster::hold_for_foreign_pod`].
    pub fn hold_for_foreign_pod(
        &mut self,
        id: PodId,
        place: Option<(&Name, &ForeignPod, Arrival)>,
    ) {
        self.change(|cluster| cluster.hold_for_foreign_pod(id, place));
    }

    /// A group that is new to the engine takes up what its status has `recorded`.
    pub fn set_group(&mut self, id: GroupId, facts: GroupFacts, recorded: Reservation) {
        self.change(|cluster| set_group(cluster, id, facts, recorded));
    }

    /// Forgets a group that is about to be deleted. Its stored status still lists its bundles, so their
    /// capacity stays taken until [`Self::remove_group`].
    pub fn retire_group(&mut self, id: GroupId) {
        self.change(|cluster| cluster.remove_group(id, |_| false));
    }

    /// Frees a deleted group's idle capacity. Its running members go on as lone pods.
    pub fn remove_group(&mut self, id: GroupId) {
        self.cluster.release_vacated(id);
        self.change(|cluster| cluster.remove_group(id, |_| true));
    }

    pub fn set_owner(&mut self, id: GroupId, owner: OwnerFacts) {
        self.change(|cluster| set_owner(cluster, id, owner));
    }

    /// See [`give_up_as_stuck`].
    pub fn give_up_as_stuck(&mut self, id: GroupId, failed_starts: u32, stuck: FailedStart) {
        self.change(|cluster| give_up_as_stuck(cluster, id, failed_starts, stuck));
    }

    /// See [`Earmarks::remind`].
    pub fn remind_of_earmark(&mut self, subject: Subject, scope: Option<EarmarkScope>) {
        self.earmarks.remind(subject, scope);
    }
}

/// Decisions, and what has become of their writes.
impl Engine {
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        self.cluster.take_decisions()
    }

    /// The queues whose status may have changed since the last call.
    pub fn take_changed_queues(&mut self) -> BTreeSet<Name> {
        self.deliver_events();
        let changed = take(&mut self.changed_queues);
        changed.iter().flat_map(|queue| self.cluster.queues().lineage(queue)).cloned().collect()
    }

    /// See [`Cluster::take_changed_usage`].
    pub fn take_changed_usage(&mut self) -> FxHashSet<UsageKey> {
        self.cluster.take_changed_usage()
    }

    pub fn take_nodes_with_changed_bundles(&mut self) -> FxHashSet<Name> {
        self.cluster.take_nodes_with_changed_bundles()
    }

    /// See [`Cluster::spare_if_unneeded`].
    pub fn spare_if_unneeded(&mut self, id: PodId) -> bool {
        self.change(|cluster| cluster.spare_if_unneeded(id))
    }

    /// Works out every promised start, for a caller that is about to publish or apply them.
    pub fn renew_promises(&mut self) {
        self.earmarking().renew_promises();
    }

    /// The group's stored status now shows its present reservation.
    pub fn status_recorded(&mut self, id: GroupId) {
        if self.cluster.group(id).is_some() {
            self.change(|cluster| cluster.release_vacated(id));
        }
    }

    /// Makes a pod pending again if it could now run into a maintenance window, or meet a pod that it must
    /// avoid. Call this before a binding is sent.
    pub fn withdraw_if_too_late(&mut self, pod: PodId) {
        if self.cluster.has_missed_its_time(pod) || meets_an_avoided_pod(&self.cluster, pod) {
            self.change(|cluster| cluster.withdraw_if_unsent(pod));
        }
    }

    /// See [`Cluster::binding_sent`].
    pub fn binding_sent(&mut self, pod: PodId) {
        self.cluster.binding_sent(pod);
    }

    /// See [`Cluster::hold_back`].
    pub fn hold_back(&mut self, pod: PodId, reason: Option<Reason>) {
        self.change(|cluster| cluster.hold_back(pod, reason));
    }

    /// See [`Cluster::spare`].
    pub fn spare(&mut self, pod: PodId, refusal: Refusal) -> bool {
        let stays = self.change(|cluster| cluster.spare(pod, refusal));
        self.timers.set(Timer::Spared(pod), self.cluster.spared_until(pod));
        stays
    }

    /// See [`Cluster::review_late_binding`].
    pub fn review_late_binding(&mut self, pod: PodId) {
        self.change(|cluster| cluster.review_late_binding(pod));
    }
}

/// For the extender.
impl Engine {
    /// Moves a pod's planned binding to the best of these nodes, if one has capacity that is not earmarked.
    pub fn move_planned_binding(&mut self, pod: PodId, candidates: &[&str]) {
        self.renew_promises();
        let hold = self.cluster.ledger().hold(Holder::Pod(pod));
        if let Some(node) =
            hold.and_then(|hold| other_node_for(self.unearmarked(hold.ending), pod, candidates))
        {
            self.change(|cluster| cluster.move_planned_binding(pod, node));
        }
    }

    /// Call [`Self::renew_promises`] first. A pod that the watch has not shown yet has no id.
    pub fn foreign_pod_filter<'a>(
        &'a self,
        id: Option<PodId>,
        pod: &'a ForeignPod,
    ) -> ForeignPodFilter<'a> {
        ForeignPodFilter::new(self.unearmarked(pod.lifetime.ending(self.cluster.now())), id, pod)
    }

    /// The capacity that a pod with this ending may take without delaying any earmark.
    fn unearmarked(&self, ending: Ending) -> Snapshot<'_> {
        Snapshot::now(&self.cluster).with_limits(self.earmarks.limits_on_nodes(ending))
    }
}
