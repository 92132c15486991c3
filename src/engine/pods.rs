//! The pods. `attach` enters one in the ledger, its line and its group, as its [`Standing`] says,
//! and `detach` takes it out again.

use rustc_hash::FxHashSet;

use super::ledger::{Hold, Holder};
use super::lines::LineId;
use super::preempt::Fate;
use super::shape::ShapeId;
use super::standing::{At, Standing};
use super::tallies::Tally;
use super::waiting::{Age, Rank, Urgency};
use super::{
    BindingRecord, Decision, Engine, GroupId, Key, Name, PodFacts, PodId, Reason, Shape, Text,
    remove_from,
};

#[derive(Clone)]
pub struct Pod {
    pub facts: PodFacts,
    pub standing: Standing,
    /// Counts as its binding until the watch shows one.
    plan: Option<Box<Plan>>,
    /// Why it sits out for a while.
    pub setback: Option<Box<Reason>>,
    pub fate: Option<Box<Fate>>,
    /// That of another task of its job.
    pub traded_age: Option<Age>,
}

#[derive(Clone)]
pub struct Plan {
    pub node: Name,
    pub record: BindingRecord,
    /// The line that it left. If it would now stand elsewhere, the plan is out of date.
    from: LineId,
    is_sent: bool,
}

impl Pod {
    pub fn record(&self) -> Option<&BindingRecord> {
        let planned = self.plan.as_ref().map(|plan| &plan.record);
        planned.or_else(|| self.facts.work.as_ref()?.record.as_deref())
    }

    pub fn is_planned_and_unsent(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| !plan.is_sent)
    }

    /// What it is told, if it is being preempted by itself.
    pub fn doom(&self) -> Option<&Text> {
        match self.fate.as_deref()? {
            Fate::Doomed(notice) | Fate::Late(notice) => Some(notice),
            Fate::SparedUntil(_) => None,
        }
    }

    fn rank(&self, id: PodId) -> Rank {
        let (priority, created) =
            self.facts.work.as_ref().map(|work| (work.priority, work.created)).unwrap_or_default();
        let mut own = Rank::new(priority, created, id.0);
        if self.facts.work.as_ref().is_some_and(|work| work.is_expected) {
            own.urgency = Urgency::Repair;
        }
        Rank { age: self.traded_age.unwrap_or(own.age), ..own }
    }

    fn tally(&self) -> Option<(Name, Tally)> {
        self.standing.tally(self.facts.work.as_ref()?.priority)
    }

    fn takes_the_same_as(&self, other: &Self) -> bool {
        matches!(self.standing.at, At::Node { .. })
            && self.standing == other.standing
            && self.facts.shape == other.facts.shape
            && self.facts.terminating == other.facts.terminating
            && self.owner() == other.owner()
    }

    fn owner(&self) -> Option<&Text> {
        self.facts.work.as_ref()?.preference.owner()
    }
}

impl Engine {
    /// None for a pod that has ended or is gone, or that has no node and is not Berth's to place.
    pub fn set_pod(&mut self, id: PodId, facts: Option<PodFacts>) {
        self.locality.track(id, facts.as_ref());
        let facts = facts.map(|facts| self.profiled(id, facts));
        if self.pods.get(&id).map(|pod| &pod.facts) == facts.as_ref() {
            return;
        }
        let old = self.pods.remove(&id);
        let new = facts.map(|facts| {
            let (fate, traded_age) =
                old.as_ref().map(|old| (old.fate.clone(), old.traded_age)).unwrap_or_default();
            let mut pod = Pod {
                facts,
                standing: Standing::unknown(),
                plan: None,
                setback: None,
                fate,
                traded_age,
            };
            pod.standing = self.standing_of(&pod, None);
            Box::new(pod)
        });
        old.iter().for_each(|old| self.storage.remove_user(id, &old.facts));
        new.iter().for_each(|new| self.storage.add_user(id, &new.facts));
        match (old, new) {
            (Some(old), Some(mut new)) if old.takes_the_same_as(&new) => {
                // Usually its binding, seen at last. Nothing comes free, so nothing need wake.
                self.roster.remove(id, &old);
                new.standing = old.standing;
                self.roster.insert(id, &new);
                self.pods.insert(id, new);
            }
            (old, new) => self.replace_pod(id, old, new),
        }
    }

    fn replace_pod(&mut self, id: PodId, old: Option<Box<Pod>>, new: Option<Box<Pod>>) {
        let (mut plan, mut setback) = (None, None);
        if let Some(old) = old {
            if new.is_none() {
                self.slots.note_end(&old);
            }
            self.detach(id, &old);
            self.roster.remove(id, &old);
            self.refresh_children_of(&old.facts.uid);
            (plan, setback) = (old.plan, old.setback);
        }
        if let Some(mut new) = new {
            if new.facts.node.is_none() {
                (new.plan, new.setback) = (plan, setback);
                self.reconsider(&mut new);
            }
            self.roster.insert(id, &new);
            self.attach(id, &new);
            let uid = new.facts.uid.clone();
            self.pods.insert(id, new);
            self.refresh_children_of(&uid);
        }
    }

    /// The node and the record that a decided pod is to be bound with, and its group.
    pub fn planned_binding(&self, id: PodId) -> Option<(Name, &BindingRecord, Option<GroupId>)> {
        let pod = self.pods.get(&id)?;
        let plan = pod.plan.as_ref()?;
        Some((plan.node, &plan.record, self.owner_of(pod)))
    }

    /// The group that a pod's binding names, if that still exists.
    pub(super) fn owner_of(&self, pod: &Pod) -> Option<GroupId> {
        self.recorded_group(pod.facts.key.namespace, pod.record()?)
    }

    pub(super) fn set_fate(&mut self, id: PodId, fate: Fate) {
        self.pods.entry(id).and_modify(|pod| pod.fate = Some(Box::new(fate)));
        self.refresh(id);
    }

    /// As the watch shows it.
    pub fn node_of(&self, pod: PodId) -> Option<Name> {
        self.pods.get(&pod)?.facts.node
    }

    /// Moves the plan of a pod that has no seat and no volumes to the best of these nodes, if one in
    /// the same partition has room that nobody is promised.
    pub fn move_plan(&mut self, id: PodId, candidates: &[&str]) {
        self.renew_promises();
        let Some(node) = self.other_node_for(id, candidates) else { return };
        if let Some(plan) = self.pods.get_mut(&id).and_then(|pod| pod.plan.as_mut()) {
            plan.node = node;
            self.refresh(id);
        }
    }

    pub fn shape_of(&self, pod: PodId) -> Option<&Shape> {
        self.pods.get(&pod).map(|pod| &pod.facts.shape)
    }

    /// For a change to a pod that is on its way to the API server, and must hold at once.
    pub fn set_shape(&mut self, id: PodId, shape: Shape) {
        if let Some(pod) = self.pods.get(&id) {
            self.set_pod(id, Some(PodFacts { shape, ..pod.facts.clone() }));
        }
    }

    /// The group that a pod is in, or waits for.
    pub fn group_of(&self, pod: PodId) -> Option<&Key> {
        self.pods.get(&pod)?.standing.group.as_ref()
    }

    pub fn has_members(&self, group: &Key) -> bool {
        self.roster.by_group.contains_key(group)
    }

    pub fn has_running_members(&self, group: &Key) -> bool {
        let mut members = self.roster.by_group.get(group).into_iter().flatten();
        members.any(|id| matches!(self.pods[id].standing.at, At::Node { .. }))
    }

    /// From here on the pod keeps its room until the outcome is known.
    pub fn binding_sent(&mut self, pod: PodId) {
        if let Some(plan) = self.pods.get_mut(&pod).and_then(|pod| pod.plan.as_mut()) {
            plan.is_sent = true;
        }
    }

    /// Frees an unbound pod's room and keeps it aside for a reason, or with None lets it go on.
    pub fn set_back(&mut self, id: PodId, reason: Option<Reason>) {
        if let Some(pod) = self.pods.get_mut(&id) {
            (pod.plan, pod.setback, pod.fate) = (None, reason.map(Box::new), None);
            self.refresh(id);
        }
    }

    /// The pods that have no room or no volumes yet, equal ones together.
    pub fn waiting_pods(&self) -> Vec<PodId> {
        let by_line =
            self.roster.unrecorded.iter().filter_map(|id| match self.pods[id].standing.at {
                At::Aside(_) => Some((ShapeId::default(), *id)),
                At::Line(LineId::Lone { shape, .. } | LineId::Members { shape, .. }) => {
                    Some((shape, *id))
                }
                At::Node { .. } => self.volume_wait(*id).map(|_| (ShapeId::default(), *id)),
            });
        itertools::sorted(by_line).map(|(_, id)| id).collect()
    }

    /// Gives a pod that stands in line its room and its volumes. Returns whether it did.
    pub(super) fn plan(&mut self, id: PodId, node: Name, record: BindingRecord) -> bool {
        let Some(&At::Line(from)) = self.pods.get(&id).map(|pod| &pod.standing.at) else {
            return false;
        };
        if !self.choose_volumes(id, node) {
            return false;
        }
        let plan = Box::new(Plan { node, record, from, is_sent: false });
        self.pods.entry(id).and_modify(|pod| pod.plan = Some(plan));
        self.refresh(id);
        self.decisions.push(Decision::Bind(id));
        true
    }

    /// Returns whether it did.
    pub(super) fn withdraw_if_unsent(&mut self, id: PodId) -> bool {
        let plan = self.pods.get_mut(&id).and_then(|pod| pod.plan.take_if(|plan| !plan.is_sent));
        plan.inspect(|_| self.refresh(id)).is_some()
    }

    /// In these queues or their descendants.
    pub(super) fn unsent_pods_under(&self, queues: &FxHashSet<Name>) -> Vec<PodId> {
        if queues.is_empty() {
            return Vec::new();
        }
        let is_unsent = |plan: &Plan| {
            !plan.is_sent
                && self.queues.lineage(plan.record.queue).iter().any(|q| queues.contains(q))
        };
        let unbound = self.roster.unrecorded.iter().copied();
        unbound.filter(|id| self.pods[id].plan.as_deref().is_some_and(is_unsent)).collect()
    }

    /// Moves a pod to where it should stand now.
    pub(super) fn refresh(&mut self, id: PodId) {
        let Some(mut pod) = self.pods.remove(&id) else { return };
        let before = pod.standing.clone();
        self.reconsider(&mut pod);
        if pod.standing != before {
            let after = std::mem::replace(&mut pod.standing, before);
            self.detach(id, &pod);
            pod.standing = after;
            self.attach(id, &pod);
        }
        self.pods.insert(id, pod);
    }

    pub(super) fn refresh_children_of(&mut self, uid: &Text) {
        for child in self.roster.by_parent.get(uid).cloned().unwrap_or_default() {
            self.refresh(child);
        }
    }

    fn reconsider(&self, pod: &mut Pod) {
        if pod.plan.as_deref().is_some_and(|plan| !plan.is_sent && !self.still_suits(plan, pod)) {
            pod.plan = None;
        }
        pod.standing = self.standing_of(pod, pod.plan.as_deref());
    }

    /// Its profile may have changed, since choosing its volumes does that.
    fn still_suits(&self, plan: &Plan, pod: &Pod) -> bool {
        let (nodes, shape) = (self.ledger.nodes(), &pod.facts.shape);
        let line = self.line_of(pod, self.group_sought(&pod.facts).as_ref());
        line.is_ok_and(|line| line.in_essence() == plan.from.in_essence())
            && nodes.find(&plan.node).is_some_and(|node| shape.allows(node, nodes))
            && self.has_volumes_chosen(&pod.facts)
    }

    fn attach(&mut self, id: PodId, pod: &Pod) {
        self.tallies.shift(None, pod.tally());
        self.take_room_from_vacated(id, pod);
        self.note_claims(id, &pod.facts);
        if let Some(key) = &pod.standing.group {
            self.roster.by_group.entry(key.clone()).or_default().insert(id);
            self.roster.members_by_uid.insert(pod.facts.uid.clone(), id);
        }
        match pod.standing.at {
            At::Aside(_) => {}
            At::Line(line) => self.join_line(line, pod.rank(id), &pod.facts.shape),
            At::Node { node: name, is_live, seat, ending } => {
                let node = self.ledger.node_id(name);
                let room = pod.facts.shape.shared_size();
                let profiles = pod.facts.shape.profile().into_iter().cloned().collect();
                self.ledger.take(
                    Holder::Pod(id),
                    Hold { node: Some(node), room, queue: pod.standing.queue, ending, profiles },
                );
                if let Some(owner) = pod.owner() {
                    let on_nodes = self.roster.siblings.entry(owner.clone()).or_default();
                    *on_nodes.entry(name).or_default() += 1;
                }
                if let Some((group, bundle)) = seat {
                    self.change_bundle(group, bundle, |bundle| bundle.seat(id, &pod.facts));
                } else if is_live && pod.standing.group.is_some() {
                    self.chores.strays.insert(id);
                }
                if pod.plan.is_none() {
                    self.chores.nodes_to_check.insert(node);
                }
            }
        }
        self.note_member_change(&pod.standing);
    }

    fn detach(&mut self, id: PodId, pod: &Pod) {
        self.tallies.shift(pod.tally(), None);
        self.note_claims(id, &pod.facts);
        if let Some(key) = &pod.standing.group {
            remove_from(&mut self.roster.by_group, key, &id);
            self.roster.members_by_uid.remove(&pod.facts.uid);
        }
        match pod.standing.at {
            At::Aside(_) => {}
            At::Line(line) => self.leave_line(line, pod.rank(id)),
            At::Node { node, seat, .. } => {
                self.ledger.release(Holder::Pod(id));
                self.leave_room_to_vacated(id, pod);
                if let Some(owner) = pod.owner() {
                    self.roster.remove_sibling(owner, node);
                }
                if let Some((group, bundle)) = seat {
                    self.change_bundle(group, bundle, |bundle| bundle.unseat(id, &pod.facts));
                }
                self.chores.strays.remove(&id);
                self.chores.strays_short_of_room.remove(&id);
                self.chores.nodes_to_check.extend(self.ledger.nodes().find(&node));
            }
        }
        self.note_member_change(&pod.standing);
    }
}
