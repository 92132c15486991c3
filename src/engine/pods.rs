//! Where each pod stands. A pod's [`Standing`] follows from the facts; `attach` enters it in the
//! ledger, its line and its group, and `detach` takes it out again.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::ledger::{Hold, Holder};
use super::matching::Wish;
use super::queues::Tally;
use super::waiting::{Rank, Ticket, Urgency, Work};
use super::{
    BindingRecord, BundleId, Decision, Engine, GroupId, Key, Name, PodFacts, PodId, PodWork,
    Reason, Shape, Text, UnjudgedRule, remove_from,
};

pub struct Pod {
    pub facts: PodFacts,
    pub standing: Standing,
    /// Counts as its binding until the watch shows one.
    plan: Option<Box<Plan>>,
    /// Why it sits out for a while.
    setback: Option<Box<Reason>>,
}

struct Plan {
    node: Name,
    record: BindingRecord,
    /// The line that it left. If it would now stand elsewhere, the plan is out of date.
    from: LineId,
    is_sent: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub queue: Option<Name>,
    pub group: Option<Key>,
    pub at: At,
}

#[derive(Clone, Debug, PartialEq)]
pub enum At {
    /// It cannot be placed, whatever the room.
    Aside(Box<Reason>),
    Line(LineId),
    Node {
        node: Name,
        is_live: bool,
        seat: Option<(GroupId, BundleId)>,
    },
}

/// What the pods of a line have in common. Shapes are named by their serials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LineId {
    Lone { shape: u64, queue: Name, namespace: Name },
    Members { group: GroupId, shape: u64, wish: Wish },
}

/// Waiting pods that fit in the same places.
pub struct Line {
    pub shape: Shape,
    pub ranks: BTreeSet<Rank>,
}

impl Line {
    pub fn pods(&self) -> impl Iterator<Item = PodId> + '_ {
        self.ranks.iter().map(|rank| PodId(rank.id))
    }
}

/// Indexes of Berth's own pods.
#[derive(Default)]
pub struct Roster {
    /// Those without a recorded binding, whose standing depends on their namespace.
    pub unrecorded: BTreeSet<PodId>,
    pub by_group: FxHashMap<Key, BTreeSet<PodId>>,
    /// How many pods of each owner are on each node.
    pub siblings: FxHashMap<Text, FxHashMap<Name, u32>>,
    by_uid: FxHashMap<Text, PodId>,
    by_parent: FxHashMap<Text, BTreeSet<PodId>>,
}

impl Pod {
    pub fn record(&self) -> Option<&BindingRecord> {
        let planned = self.plan.as_ref().map(|plan| &plan.record);
        planned.or_else(|| self.facts.work.as_ref()?.record.as_ref())
    }

    fn rank(&self, id: PodId) -> Rank {
        let (priority, created) =
            self.facts.work.as_ref().map(|work| (work.priority, work.created)).unwrap_or_default();
        Rank { urgency: Urgency::New, priority: Reverse(priority), created, id: id.0 }
    }

    fn owner(&self) -> Option<&Text> {
        self.facts.work.as_ref()?.preference.owner()
    }
}

impl Standing {
    fn tally(&self) -> Option<(Name, Tally)> {
        let tally = match self.at {
            At::Node { is_live: true, seat: None, .. } => Tally::Running,
            At::Aside(_) | At::Line(_) if self.group.is_none() => Tally::Waiting,
            _ => return None,
        };
        Some((self.queue?, tally))
    }
}

impl Engine {
    /// None for a pod that has ended or is gone, or that has no node and is not Berth's to place.
    pub fn set_pod(&mut self, id: PodId, facts: Option<PodFacts>) {
        if self.pods.get(&id).map(|pod| &pod.facts) == facts.as_ref() {
            return;
        }
        let old = self.pods.remove(&id);
        let new = facts.map(|facts| {
            let standing = self.standing_of(&facts, None, None);
            Pod { facts, standing, plan: None, setback: None }
        });
        let [old_terms, new_terms] =
            [&old, &new].map(|pod| pod.as_ref().map_or(&[][..], |pod| &pod.facts.repels));
        self.chores.reroute |= self.repulsions.replace(old_terms, new_terms);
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

    fn replace_pod(&mut self, id: PodId, old: Option<Pod>, new: Option<Pod>) {
        let (mut plan, mut setback) = (None, None);
        if let Some(old) = old {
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

    /// The node and the record that a decided pod is to be bound with, and the group whose bundle
    /// it takes.
    pub fn planned_binding(&self, id: PodId) -> Option<(Name, &BindingRecord, Option<GroupId>)> {
        let pod = self.pods.get(&id)?;
        let plan = pod.plan.as_ref()?;
        let seat = self.recorded_bundle(pod.facts.key.namespace, &plan.record);
        Some((plan.node, &plan.record, seat.map(|seat| seat.0)))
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
            (pod.plan, pod.setback) = (None, reason.map(Box::new));
            self.refresh(id);
        }
    }

    /// The pods that have no room yet, equal ones together.
    pub fn waiting_pods(&self) -> Vec<PodId> {
        let by_line =
            self.roster.unrecorded.iter().filter_map(|id| match self.pods[id].standing.at {
                At::Aside(_) => Some((0, *id)),
                At::Line(LineId::Lone { shape, .. } | LineId::Members { shape, .. }) => {
                    Some((shape, *id))
                }
                At::Node { .. } => None,
            });
        itertools::sorted(by_line).map(|(_, id)| id).collect()
    }

    /// Gives a pod that stands in line its room.
    pub(super) fn plan(&mut self, id: PodId, node: Name, record: BindingRecord) {
        if let Some(pod) = self.pods.get_mut(&id)
            && let At::Line(from) = pod.standing.at
        {
            pod.plan = Some(Box::new(Plan { node, record, from, is_sent: false }));
            self.refresh(id);
            self.decisions.push(Decision::Bind(id));
        }
    }

    pub(super) fn withdraw_if_unsent(&mut self, id: PodId) {
        if self.pods.get_mut(&id).and_then(|pod| pod.plan.take_if(|plan| !plan.is_sent)).is_some() {
            self.refresh(id);
        }
    }

    pub(super) fn unsent_pods_of(&self, queue: Name) -> Vec<PodId> {
        let is_unsent = |plan: &Plan| !plan.is_sent && plan.record.queue == queue;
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
        let Pod { facts, plan, setback, standing } = pod;
        plan.take_if(|plan| {
            !plan.is_sent && self.standing_of(facts, None, None).at != At::Line(plan.from)
        });
        *standing = self.standing_of(facts, plan.as_deref(), setback.as_deref());
    }

    fn standing_of(
        &self,
        facts: &PodFacts,
        plan: Option<&Plan>,
        setback: Option<&Reason>,
    ) -> Standing {
        let no_work = PodWork::default();
        let work = facts.work.as_ref().unwrap_or(&no_work);
        match (facts.node, plan) {
            (Some(node), _) => self.standing_on(node, facts, work.record.as_ref()),
            (None, Some(plan)) => self.standing_on(plan.node, facts, Some(&plan.record)),
            (None, None) => self.standing_in_wait(facts, work, setback),
        }
    }

    fn standing_on(
        &self,
        node: Name,
        facts: &PodFacts,
        record: Option<&BindingRecord>,
    ) -> Standing {
        let namespace = facts.key.namespace;
        let unrecorded = || self.queues.resolve(facts.work.as_ref()?.queue, namespace);
        let group = record.and_then(|record| record.group.as_ref());
        let seat = record.and_then(|record| self.recorded_bundle(namespace, record));
        let seat = seat.filter(|(group, bundle)| {
            let bundle = self.groups[group].bundles.get(bundle);
            bundle.is_some_and(|bundle| self.ledger.nodes()[bundle.node].name == node)
        });
        Standing {
            queue: record.map(|record| record.queue).or_else(unrecorded),
            group: group.map(|group| Key { namespace, name: group.name.clone() }),
            at: At::Node { node, is_live: self.is_live(node), seat },
        }
    }

    fn standing_in_wait(
        &self,
        facts: &PodFacts,
        work: &PodWork,
        setback: Option<&Reason>,
    ) -> Standing {
        let namespace = facts.key.namespace;
        let named = work.membership.as_ref().map(|m| Key { namespace, name: m.group.clone() });
        let group = named.or_else(|| self.capturing_group(namespace, work));
        let queue = self.queues.resolve(work.queue, namespace);
        let line = || {
            if let Some(reason) = work.obstacle.as_deref().or(setback) {
                return Err(reason.clone());
            }
            let (labels, queue) = self
                .queues
                .namespace_labels(namespace)
                .zip(queue)
                .ok_or(Reason::NamespaceUnseen)?;
            if self.repulsions.select(&work.labels, namespace, labels) {
                return Err(Reason::Unjudged(UnjudgedRule::OthersAntiAffinity));
            }
            let shape = facts.shape.serial();
            let Some(key) = &group else { return Ok(LineId::Lone { shape, queue, namespace }) };
            let group =
                *self.group_ids.get(key).ok_or_else(|| Reason::NoSuchGroup(key.name.clone()))?;
            let wish = self.groups[&group].wish_of(&facts.shape, work.membership.as_ref())?;
            Ok(LineId::Members { group, shape, wish })
        };
        let at = line().map_or_else(|reason| At::Aside(Box::new(reason)), At::Line);
        Standing { queue, group, at }
    }

    fn capturing_group(&self, namespace: Name, work: &PodWork) -> Option<Key> {
        let parents =
            work.parents.iter().filter_map(|uid| self.pods.get(self.roster.by_uid.get(uid)?));
        let mut keys = parents.filter_map(|parent| parent.standing.group.as_ref());
        let captures = |id: &GroupId| self.groups[id].facts.capture_children;
        keys.find(|key| key.namespace == namespace && self.group_ids.get(key).is_some_and(captures))
            .cloned()
    }

    fn attach(&mut self, id: PodId, pod: &Pod) {
        self.queues.retally(None, pod.standing.tally());
        if let Some(key) = &pod.standing.group {
            self.roster.by_group.entry(key.clone()).or_default().insert(id);
        }
        match pod.standing.at {
            At::Aside(_) => {}
            At::Line(line) => self.join_line(line, pod.rank(id), &pod.facts.shape),
            At::Node { node: name, is_live, seat } => {
                let node = self.ledger.node_id(name);
                let room = pod.facts.shape.size().clone();
                self.ledger.take(Holder::Pod(id), Hold { node, room, queue: pod.standing.queue });
                if let Some(owner) = pod.owner() {
                    let on_nodes = self.roster.siblings.entry(owner.clone()).or_default();
                    *on_nodes.entry(name).or_default() += 1;
                }
                if let Some((group, bundle)) = seat {
                    self.change_bundle(group, bundle, |bundle| bundle.seat(id, &pod.facts));
                } else if is_live && pod.record().is_some_and(|record| record.bundle.is_some()) {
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
        self.queues.retally(pod.standing.tally(), None);
        if let Some(key) = &pod.standing.group {
            remove_from(&mut self.roster.by_group, key, &id);
        }
        match pod.standing.at {
            At::Aside(_) => {}
            At::Line(line) => self.leave_line(line, pod.rank(id)),
            At::Node { node, seat, .. } => {
                self.ledger.release(Holder::Pod(id));
                if let Some(owner) = pod.owner() {
                    self.roster.remove_sibling(owner, node);
                }
                if let Some((group, bundle)) = seat {
                    self.change_bundle(group, bundle, |bundle| bundle.unseat(id, &pod.facts));
                }
                self.chores.strays.remove(&id);
                self.chores.nodes_to_check.extend(self.ledger.nodes().find(node));
            }
        }
        self.note_member_change(&pod.standing);
    }

    fn join_line(&mut self, id: LineId, rank: Rank, shape: &Shape) {
        let new = || Line { shape: shape.clone(), ranks: BTreeSet::new() };
        let line = self.lines.entry(id).or_insert_with(new);
        line.ranks.insert(rank);
        match id {
            _ if line.ranks.len() > 1 => {
                self.waiting.rerank(Work::Line(id), *line.ranks.first().unwrap_or(&rank));
            }
            LineId::Lone { queue, namespace, .. } => {
                let ticket = Ticket { queue, namespace, rank, shapes: smallvec![shape.clone()] };
                self.waiting.enter(Work::Line(id), ticket);
            }
            LineId::Members { group, .. } => {
                if let Some(group) = self.groups.get_mut(&group) {
                    group.lines.insert(id);
                }
            }
        }
    }

    fn leave_line(&mut self, id: LineId, rank: Rank) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        line.ranks.remove(&rank);
        if let Some(&first) = line.ranks.first() {
            return self.waiting.rerank(Work::Line(id), first);
        }
        self.lines.remove(&id);
        self.waiting.leave(Work::Line(id));
        if let LineId::Members { group, .. } = id
            && let Some(group) = self.groups.get_mut(&group)
        {
            group.lines.remove(&id);
        }
    }
}

impl Pod {
    fn takes_the_same_as(&self, other: &Self) -> bool {
        matches!(self.standing.at, At::Node { .. })
            && self.standing == other.standing
            && self.facts.shape == other.facts.shape
            && self.facts.terminating == other.facts.terminating
            && self.owner() == other.owner()
    }
}

impl Roster {
    fn insert(&mut self, id: PodId, pod: &Pod) {
        let Some(work) = &pod.facts.work else { return };
        self.by_uid.insert(pod.facts.uid.clone(), id);
        if pod.facts.node.is_none() || work.record.is_none() {
            self.unrecorded.insert(id);
            for parent in &work.parents {
                self.by_parent.entry(parent.clone()).or_default().insert(id);
            }
        }
    }

    fn remove(&mut self, id: PodId, pod: &Pod) {
        self.by_uid.remove(&pod.facts.uid);
        self.unrecorded.remove(&id);
        for parent in pod.facts.work.iter().flat_map(|work| &work.parents) {
            remove_from(&mut self.by_parent, parent, &id);
        }
    }

    fn remove_sibling(&mut self, owner: &Text, node: Name) {
        let Some(on_nodes) = self.siblings.get_mut(owner) else { return };
        match on_nodes.get_mut(&node) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(on_nodes.remove(&node)),
        }
        if on_nodes.is_empty() {
            self.siblings.remove(owner);
        }
    }
}
