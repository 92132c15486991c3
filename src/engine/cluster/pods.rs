//! The pods. `attach` enters one in the ledger, its class and its group, as its [`PodState`] says,
//! and `detach` takes it out again. Every change to a pod is a `detach` and an `attach`.

use std::ops::Index;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Cluster;
use super::events::ClusterEvent;
use super::evictions::EvictionState;
use super::ledger::{Hold, Holder};
use super::pod_state::{PodPhase, PodState};
use super::workload_counts::CountedAs;
use crate::engine::model::{
    Age, AllocatedDevice, BindingRecord, Decision, GroupId, Key, Name, NodeId, PodClassId,
    PodFacts, PodId, Rank, Reason, Shape, Tenant, Text, Time, Urgency, Workload,
};

#[derive(Clone)]
pub struct Pod {
    facts: PodFacts,
    state: PodState,
    plan: Option<Box<PlannedBinding>>,
    /// Why the pod is held back after a refused write.
    refusal: Option<Box<Reason>>,
    eviction: Option<Box<EvictionState>>,
    /// When this engine warned the pod. It counts even if the warning could not be written on the pod.
    warned_at: Option<Time>,
    /// The age that the pod has got from another task of its job. See `fairness/task_order.rs`.
    traded_age: Option<Age>,
}

/// A binding that the engine has decided. It counts as done until the watch shows the real one.
#[derive(Clone)]
pub struct PlannedBinding {
    pub node: Name,
    pub record: BindingRecord,
    /// The class that the pod was in. If it would now be in another, the plan is out of date.
    pub class: PodClassId,
    is_sent: bool,
}

impl Pod {
    pub fn facts(&self) -> &PodFacts {
        &self.facts
    }

    pub fn state(&self) -> &PodState {
        &self.state
    }

    pub fn plan(&self) -> Option<&PlannedBinding> {
        self.plan.as_deref()
    }

    pub fn refusal(&self) -> Option<&Reason> {
        self.refusal.as_deref()
    }

    pub fn eviction(&self) -> Option<&EvictionState> {
        self.eviction.as_deref()
    }

    pub fn warned_at(&self) -> Option<Time> {
        self.warned_at.or_else(|| self.facts.work.as_ref()?.warned_at)
    }

    /// The record of the pod's planned or stored binding.
    pub fn record(&self) -> Option<&BindingRecord> {
        let planned = self.plan.as_ref().map(|plan| &plan.record);
        planned.or_else(|| self.facts.work.as_ref()?.record.as_deref())
    }

    pub fn is_planned_and_unsent(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| !plan.is_sent)
    }

    /// The owner from whose other pods this one keeps apart.
    pub fn owner(&self) -> Option<&Text> {
        self.facts.work.as_ref()?.preference.owner()
    }

    pub fn rank(&self, id: PodId) -> Rank {
        let work = self.facts.work.as_ref();
        let (priority, created) =
            work.map(|work| (work.priority().value, work.created)).unwrap_or_default();
        let mut own = Rank::new(priority, created, id.0);
        if work.is_some_and(|work| work.is_expected) {
            own.urgency = Urgency::Repair;
        }
        Rank { age: self.traded_age.unwrap_or(own.age), ..own }
    }

    pub(super) fn set_traded_age(&mut self, age: Age) {
        self.traded_age = Some(age);
    }

    /// A pod in a bundle, or one that waits for a group, counts with that group and not by itself.
    pub(super) fn counted_as(&self) -> Option<(&Name, CountedAs)> {
        let priority = self.priority()?;
        let kind = match self.state.phase {
            PodPhase::OnNode { is_live: true, bundle: None, .. } => CountedAs::Running { priority },
            PodPhase::Blocked(_) | PodPhase::Pending(_) if self.state.group.is_none() => {
                CountedAs::Waiting
            }
            _ => return None,
        };
        Some((self.state.queue.as_ref()?, kind))
    }

    /// Whether the two have the same hold in the ledger, and the same entries in the indexes.
    fn holds_the_same_as(&self, other: &Self) -> bool {
        self.state.node().is_some()
            && self.state == other.state
            && self.facts.shape == other.facts.shape
            && self.facts.gone_by == other.facts.gone_by
            && self.owner() == other.owner()
            && self.priority() == other.priority()
    }

    fn priority(&self) -> Option<i32> {
        self.facts.work.as_ref().map(|work| work.priority().value)
    }

    pub fn tenant(&self) -> Tenant {
        Tenant { namespace: self.facts.key.namespace.clone(), user: self.state.user.clone() }
    }
}

impl Index<PodId> for Cluster {
    type Output = Pod;

    fn index(&self, id: PodId) -> &Pod {
        &self.pods[&id]
    }
}

impl Cluster {
    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    pub fn pod(&self, id: PodId) -> Option<&Pod> {
        self.pods.get(&id).map(Box::as_ref)
    }

    /// A pod's node as the watch shows it. A planned binding does not count.
    pub fn node_of(&self, pod: PodId) -> Option<&Name> {
        self.pod(pod)?.facts.node.as_ref()
    }

    pub fn shape_of(&self, pod: PodId) -> Option<&Shape> {
        self.pod(pod).map(|pod| &pod.facts.shape)
    }

    /// The group that a pod is in, or waits for.
    pub fn group_of(&self, pod: PodId) -> Option<&Key> {
        self.pod(pod)?.state.group.as_ref()
    }

    /// The node and the record that a pod is to be bound with, and the pod's group.
    pub fn planned_binding(&self, id: PodId) -> Option<(&Name, &BindingRecord, Option<GroupId>)> {
        let pod = self.pod(id)?;
        let plan = pod.plan()?;
        Some((&plan.node, &plan.record, self.recorded_group(pod)))
    }

    /// None for a pod that has ended or is gone, or that has no node and is not Berth's to place.
    pub fn set_pod(&mut self, id: PodId, facts: Option<PodFacts>) {
        self.locality.track(id, facts.as_ref());
        let facts = facts.map(|facts| self.with_profile(id, self.with_settings(facts)));
        if self.pod(id).map(Pod::facts) == facts.as_ref() {
            return;
        }
        if facts.is_none() {
            self.refund_if_preempted(id);
        }
        let old = self.pods.remove(&id);
        let new = facts.map(|facts| {
            let (eviction, warned_at, traded_age) = old
                .as_ref()
                .map(|old| (old.eviction.clone(), old.warned_at, old.traded_age))
                .unwrap_or_default();
            let state = PodState::unknown();
            let mut pod =
                Pod { facts, state, plan: None, refusal: None, eviction, warned_at, traded_age };
            pod.state = self.state_of(&pod);
            Box::new(pod)
        });
        old.iter().for_each(|old| self.storage.remove_user(id, &old.facts));
        new.iter().for_each(|new| self.storage.add_user(id, &new.facts));
        self.note_device_claims_of(id, new.as_ref().map(|new| &new.facts));
        match (old, new) {
            (Some(old), Some(new)) if old.holds_the_same_as(&new) => {
                // Usually the watch has shown a planned binding. Nothing comes free, so nothing wakes.
                self.pod_index.remove_facts(id, &old.facts);
                self.pod_index.add_facts(id, &new.facts);
                self.counts.shift(old.counted_as(), new.counted_as());
                self.pods.insert(id, new);
            }
            (old, new) => self.replace_pod(id, old, new),
        }
    }

    fn replace_pod(&mut self, id: PodId, old: Option<Box<Pod>>, new: Option<Box<Pod>>) {
        let (mut plan, mut refusal) = (None, None);
        if let Some(old) = old {
            if new.is_none() {
                self.slots.note_end(&old);
            }
            self.detach(id, &old);
            self.pod_index.remove_facts(id, &old.facts);
            self.refresh_children_of(&old.facts.uid);
            (plan, refusal) = (old.plan, old.refusal);
        }
        if let Some(mut new) = new {
            if new.facts.node.is_none() {
                (new.plan, new.refusal) = (plan, refusal);
                self.drop_outdated_plan(&mut new);
                new.state = self.state_of(&new);
            }
            self.pod_index.add_facts(id, &new.facts);
            self.attach(id, &new);
            let uid = new.facts.uid.clone();
            self.pods.insert(id, new);
            self.refresh_children_of(&uid);
        }
    }

    /// Gives a pending pod its capacity on a node, its volumes, and these devices for each of its device needs.
    /// Returns false if it gets no volume.
    pub fn plan_binding(
        &mut self,
        id: PodId,
        node: NodeId,
        record: BindingRecord,
        devices: Vec<Vec<AllocatedDevice>>,
    ) -> bool {
        let Some(&PodPhase::Pending(class)) = self.pod(id).map(|pod| &pod.state.phase) else {
            return false;
        };
        if !self.choose_volumes(id, node) {
            return false;
        }
        let node = self.nodes()[node].name().clone();
        self.plan_claims(id, &node, devices);
        let plan = Box::new(PlannedBinding { node, record, class, is_sent: false });
        self.change_pod(id, |pod| pod.plan = Some(plan));
        self.review_claims_of(id);
        self.decide(Decision::Bind(id));
        true
    }

    pub fn move_planned_binding(&mut self, id: PodId, node: NodeId) {
        let node = self.nodes()[node].name().clone();
        self.change_pod(id, |pod| pod.plan.iter_mut().for_each(|plan| plan.node = node.clone()));
    }

    /// From here on the pod keeps its capacity until the outcome of its binding is known.
    pub fn binding_sent(&mut self, pod: PodId) {
        if let Some(plan) = self.pods.get_mut(&pod).and_then(|pod| pod.plan.as_mut()) {
            plan.is_sent = true;
        }
    }

    /// Makes a pod pending again if its binding has not been sent. Returns whether it did.
    pub fn withdraw_if_unsent(&mut self, id: PodId) -> bool {
        let is_unsent = self.pod(id).is_some_and(Pod::is_planned_and_unsent);
        if is_unsent {
            self.change_pod(id, |pod| pod.plan = None);
        }
        is_unsent
    }

    /// Frees an unbound pod's capacity, and holds the pod back for this reason. None ends that.
    pub fn hold_back(&mut self, id: PodId, reason: Option<Reason>) {
        self.change_pod(id, |pod| {
            (pod.plan, pod.refusal, pod.eviction) = (None, reason.map(Box::new), None);
        });
    }

    pub(super) fn set_eviction(&mut self, id: PodId, eviction: EvictionState) {
        self.change_pod(id, |pod| pod.eviction = Some(Box::new(eviction)));
    }

    pub(super) fn set_warned_at(&mut self, id: PodId, time: Time) {
        self.change_pod(id, |pod| pod.warned_at = Some(time));
    }

    /// The pods with an unsent binding in these queues or their descendants.
    pub(super) fn unsent_pods_under(&self, queues: &FxHashSet<Name>) -> Vec<PodId> {
        if queues.is_empty() {
            return Vec::new();
        }
        let is_unsent = |plan: &PlannedBinding| {
            !plan.is_sent
                && self.queues.lineage(&plan.record.queue).iter().any(|own| queues.contains(own))
        };
        self.pod_index.unrecorded().filter(|&id| self[id].plan().is_some_and(is_unsent)).collect()
    }

    /// Works a pod's state out again, after a change to something that it depends on.
    pub fn refresh(&mut self, id: PodId) {
        self.change_pod(id, |_| {});
    }

    /// A child pod is in its parent's group if that group captures children.
    pub(super) fn refresh_children_of(&mut self, uid: &Text) {
        for child in self.pod_index.children_of(uid).collect_vec() {
            self.refresh(child);
        }
    }

    fn change_pod(&mut self, id: PodId, change: impl FnOnce(&mut Pod)) {
        let Some(mut pod) = self.pods.remove(&id) else { return };
        change(&mut pod);
        self.drop_outdated_plan(&mut pod);
        let state = self.state_of(&pod);
        if pod.state != state {
            self.detach(id, &pod);
            pod.state = state;
            self.attach(id, &pod);
        }
        self.pods.insert(id, pod);
    }

    fn drop_outdated_plan(&self, pod: &mut Pod) {
        if pod.plan().is_some_and(|plan| !plan.is_sent && !self.still_suits(plan, pod)) {
            pod.plan = None;
        }
    }

    /// Choosing a pod's volumes changes its profile, so that alone does not spoil its plan.
    fn still_suits(&self, plan: &PlannedBinding, pod: &Pod) -> bool {
        let (nodes, shape) = (self.nodes(), &pod.facts.shape);
        let class = self.class_of(pod, self.group_sought(&pod.facts).as_ref());
        class.is_ok_and(|class| class.in_essence() == plan.class.in_essence())
            && nodes.find(&plan.node).is_some_and(|node| shape.allows(node, nodes))
            && self.storage.has_volumes_chosen(&pod.facts)
            && self.has_devices_chosen(&pod.facts)
    }

    fn attach(&mut self, id: PodId, pod: &Pod) {
        self.counts.shift(None, pod.counted_as());
        self.pod_index.add_state(id, pod);
        self.take_from_vacated_bundle(id, pod);
        match &pod.state.phase {
            PodPhase::Blocked(_) => {}
            PodPhase::Pending(class) => self.join_class(*class, id, pod),
            PodPhase::OnNode { node, is_live, bundle, ending } => {
                let (node, shape) = (self.ledger.node_id(node), &pod.facts.shape);
                let of_group = bundle.map(|(group, _)| self[group].priority());
                let hold = Hold {
                    priority: Some(of_group.unwrap_or_else(|| pod.rank(id).priority.0)),
                    tenant: Some(pod.tenant()),
                    profiles: shape.profile().into_iter().cloned().collect(),
                    ..Hold::new(
                        Some(node),
                        shape.shared_size().clone(),
                        pod.state.queue.clone(),
                        *ending,
                    )
                };
                self.ledger.take(Holder::Pod(id), hold);
                if let Some((group, bundle)) = *bundle {
                    self.change_bundle(group, bundle, |bundle| bundle.assign(id, &pod.facts));
                } else if *is_live && pod.state.group.is_some() {
                    self.dirty.unassigned_members.insert(id);
                }
                if pod.plan.is_none() {
                    self.dirty.nodes.insert(node);
                }
            }
        }
        self.note_pod_change(id, pod);
    }

    fn detach(&mut self, id: PodId, pod: &Pod) {
        self.counts.shift(pod.counted_as(), None);
        self.pod_index.remove_state(id, pod);
        match &pod.state.phase {
            PodPhase::Blocked(_) => {}
            PodPhase::Pending(class) => self.leave_class(*class, pod.rank(id)),
            PodPhase::OnNode { bundle, .. } => {
                let hold = self.ledger.release(Holder::Pod(id));
                debug_assert!(hold.is_some(), "{id:?} is on a node without a hold");
                self.dirty.nodes.extend(hold.and_then(|hold| hold.node));
                self.leave_to_vacated_bundle(id, pod);
                if let Some((group, bundle)) = *bundle {
                    self.change_bundle(group, bundle, |bundle| bundle.unassign(id, &pod.facts));
                }
                self.dirty.unassigned_members.remove(&id);
                self.returning_members.remove(&id);
            }
        }
        self.note_pod_change(id, pod);
    }

    /// Has the pod's claims, its grace period and its group looked at again.
    fn note_pod_change(&mut self, id: PodId, pod: &Pod) {
        if pod.facts.is_terminating() {
            self.dirty.terminating_pods.insert(id);
        }
        if !pod.facts.claims.is_empty() {
            self.dirty.pods_with_claims.insert(id);
        }
        self.mark_device_claims_of(id);
        let Some(group) = pod.state.group.as_ref().and_then(|key| self.group_id(key)) else {
            return;
        };
        self.dirty.groups.insert(group);
        let is_outside = matches!(pod.state.phase, PodPhase::OnNode { bundle: None, .. });
        if !is_outside || self[group].admission().is_none() {
            self.events.push(ClusterEvent::Changed(Workload::Group(group)));
        }
    }
}
