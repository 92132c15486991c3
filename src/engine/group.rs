//! A placement group's state: which bundles it holds, and who sits in them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::ledger::{Hold, Holder};
use super::lines::LineId;
use super::matching::Wish;
use super::nodes::NodeId;
use super::queues::Tally;
use super::reserve::Setback;
use super::standing::{At, Standing};
use super::waiting::{Rank, Ticket, Urgency, Work};
use super::{
    BindingRecord, BundleId, BundleKind, BundleRef, Decision, Engine, GroupFacts, GroupId,
    GroupRef, Membership, Name, PodFacts, PodId, Reason, Reservation, Resources, Shape, Time,
};
use crate::api::GroupPhase;
use crate::api::names::DEFAULT_QUEUE;

pub struct Group {
    pub facts: GroupFacts,
    /// None while it is Pending.
    pub tenure: Option<Tenure>,
    /// Those that lie on a node.
    pub bundles: BTreeMap<BundleId, Bundle>,
    /// Its waiting members.
    pub lines: BTreeSet<LineId>,
    pub setback: Option<Setback>,
    /// How many bundles it has given up since its status was last recorded.
    pub vacated: usize,
    tally: Option<(Name, Tally)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tenure {
    pub queue: Name,
    pub since: Time,
}

pub struct Bundle {
    pub node: NodeId,
    pub members: BTreeSet<PodId>,
    /// The sum of its members' sizes.
    pub used: Resources,
    pub terminating: u32,
}

impl Bundle {
    pub fn seat(&mut self, id: PodId, pod: &PodFacts) {
        self.members.insert(id);
        self.used += pod.shape.size();
        self.terminating += u32::from(pod.terminating);
    }

    pub fn unseat(&mut self, id: PodId, pod: &PodFacts) {
        if self.members.remove(&id) {
            self.used -= pod.shape.size();
            self.terminating -= u32::from(pod.terminating);
        }
    }
}

impl BundleKind {
    /// Whether an empty bundle holds a member of this size. What it omits is the node's matter.
    pub fn could_hold(&self, size: &Resources) -> bool {
        size.within(&self.resources)
    }
}

impl Group {
    pub fn size(&self) -> usize {
        self.facts.kinds.iter().map(|kind| kind.count as usize).sum()
    }

    pub fn is_whole(&self) -> bool {
        self.tenure.is_some() && self.bundles.len() == self.size()
    }

    pub fn phase(&self) -> GroupPhase {
        match self.tenure {
            None => GroupPhase::Pending,
            Some(_) if self.is_whole() => GroupPhase::Reserved,
            Some(_) => GroupPhase::Repairing,
        }
    }

    /// All of them, placed or not, in order.
    pub fn bundle_ids(&self) -> impl Iterator<Item = BundleId> + '_ {
        let kinds = self.facts.kinds.iter().enumerate();
        kinds.flat_map(|(kind, facts)| (0..facts.count).map(move |index| BundleId { kind, index }))
    }

    pub fn bundle_id(&self, bundle: &BundleRef) -> Option<BundleId> {
        let kind = self.facts.kinds.iter().position(|kind| kind.name == bundle.name)?;
        (bundle.index < self.facts.kinds[kind].count)
            .then_some(BundleId { kind, index: bundle.index })
    }

    pub fn bundle_ref(&self, id: BundleId) -> BundleRef {
        BundleRef { name: self.facts.kinds[id.kind].name.clone(), index: id.index }
    }

    /// What a member's binding records. One that overflows has no bundle.
    pub fn record(&self, queue: Name, bundle: Option<BundleId>) -> BindingRecord {
        let group = GroupRef { name: self.facts.key.name.clone(), uid: self.facts.uid.clone() };
        BindingRecord { queue, group: Some(group), bundle: bundle.map(|id| self.bundle_ref(id)) }
    }

    /// The bundles that a member asks for, if any of them could hold it.
    pub fn wish_of(&self, shape: &Shape, labels: Option<&Membership>) -> Result<Wish, Box<Reason>> {
        let group = || self.facts.key.name.clone();
        if let Some(problem) = &self.facts.problem {
            return Err(
                Reason::GroupWaits(group(), Box::new(Reason::Invalid(problem.clone()))).into()
            );
        }
        let (name, index) = labels.map(|l| (l.bundle.clone(), l.index)).unwrap_or_default();
        let kinds = self.facts.kinds.iter().enumerate().filter(|(_, kind)| {
            name.as_ref().is_none_or(|name| kind.name == *name)
                && index.is_none_or(|i| i < kind.count)
        });
        let Some((first, largest)) = kinds.clone().max_by_key(|(_, kind)| kind.resources.bulk())
        else {
            return Err(Reason::NoSuchBundle { group: group(), name, index }.into());
        };
        if !kinds.clone().any(|(_, kind)| kind.could_hold(shape.size())) {
            let (size, largest) = (shape.size().clone(), largest.resources.clone());
            return Err(Reason::LargerThanBundles { group: group(), size, largest }.into());
        }
        Ok(Wish { kind: name.map(|_| first), index })
    }
}

impl Engine {
    /// A group that is new to the engine takes up what its status records. Later, the engine's own
    /// state is the truth.
    pub fn set_group(&mut self, id: GroupId, facts: GroupFacts, recorded: Reservation) {
        if self.groups.get(&id).is_some_and(|group| group.facts == facts) {
            return;
        }
        let held = self.reservation(id).unwrap_or(recorded);
        self.remove_group(id);
        let tenure =
            (held.phase != GroupPhase::Pending && facts.problem.is_none()).then(|| Tenure {
                queue: held.queue.or(facts.queue).unwrap_or(DEFAULT_QUEUE.into()),
                since: held.since.unwrap_or(facts.created),
            });
        self.group_ids.insert(facts.key.clone(), id);
        let (bundles, lines) = Default::default();
        let group = Group { facts, tenure, bundles, lines, setback: None, vacated: 0, tally: None };
        let placed = held
            .bundles
            .iter()
            .filter_map(|(bundle, node)| Some((group.bundle_id(bundle)?, *node)));
        let placed: BTreeMap<_, _> = placed.filter(|_| tenure.is_some()).collect();
        self.groups.insert(id, group);
        for (bundle, node) in placed {
            let node = self.ledger.node_id(node);
            self.place_bundle(id, bundle, node);
            self.chores.nodes_to_check.insert(node);
        }
        self.refresh_members(id);
        self.review_group(id);
    }

    /// Frees the group's idle room. Its running members go on as lone pods.
    pub fn remove_group(&mut self, id: GroupId) {
        let Some(group) = self.groups.get(&id) else { return };
        let bundles: Vec<_> = group.bundles.keys().copied().collect();
        if self.group_ids.get(&group.facts.key) == Some(&id) {
            self.group_ids.remove(&group.facts.key);
        }
        self.refresh_members(id);
        for bundle in bundles {
            self.drop_bundle(id, bundle);
        }
        self.status_recorded(id);
        self.queues.retally(self.groups.remove(&id).and_then(|group| group.tally), None);
        self.waiting.leave(Work::Group(id));
        self.chores.groups_to_seat.remove(&id);
        self.chores.short_of_quota.remove(&id);
    }

    /// The group's stored status now shows its present reservation.
    pub fn status_recorded(&mut self, id: GroupId) {
        let vacated =
            self.groups.get_mut(&id).map_or(0, |group| std::mem::take(&mut group.vacated));
        for holder in (0..vacated).map(|serial| Holder::Vacated(id, serial)) {
            self.chores.nodes_to_check.extend(self.ledger.hold(holder).map(|hold| hold.node));
            self.ledger.release(holder);
        }
    }

    pub fn reservation(&self, id: GroupId) -> Option<Reservation> {
        let group = self.groups.get(&id)?;
        let nodes = self.ledger.nodes();
        let bundles =
            group.bundles.iter().map(|(&id, b)| (group.bundle_ref(id), nodes[b.node].name));
        Some(Reservation {
            phase: group.phase(),
            queue: self.queue_of(group),
            since: group.tenure.map(|tenure| tenure.since),
            bundles: bundles.collect(),
        })
    }

    pub fn phase(&self, id: GroupId) -> Option<GroupPhase> {
        self.groups.get(&id).map(Group::phase)
    }

    /// The groups that wait, or have members that do.
    pub fn waiting_groups(&self) -> impl Iterator<Item = GroupId> + '_ {
        let waiting = self.groups.iter().filter(|(_, g)| !g.is_whole() || !g.lines.is_empty());
        waiting.map(|(&id, _)| id)
    }

    pub(super) fn queue_of(&self, group: &Group) -> Option<Name> {
        let held = group.tenure.map(|tenure| tenure.queue);
        held.or_else(|| self.queues.resolve(group.facts.queue, group.facts.key.namespace))
    }

    pub(super) fn priority_of(&self, group: &Group) -> Result<i32, Box<Reason>> {
        let Some(name) = group.facts.priority_class else {
            let defaults = self.priority_classes.values().filter(|class| class.is_default);
            return Ok(defaults.map(|class| class.value).min().unwrap_or(0));
        };
        let class = self.priority_classes.get(&name);
        class.map(|class| class.value).ok_or_else(|| Reason::NoSuchPriorityClass(name).into())
    }

    pub(super) fn members_of(&self, group: &Group) -> impl Iterator<Item = PodId> + '_ {
        self.roster.by_group.get(&group.facts.key).into_iter().flatten().copied()
    }

    /// The bundle that a binding names, if its group still exists.
    pub(super) fn recorded_bundle(
        &self,
        namespace: Name,
        record: &BindingRecord,
    ) -> Option<(GroupId, BundleId)> {
        let id = self.recorded_group(namespace, record)?;
        Some((id, self.groups[&id].bundle_id(record.bundle.as_ref()?)?))
    }

    pub(super) fn recorded_group(
        &self,
        namespace: Name,
        record: &BindingRecord,
    ) -> Option<GroupId> {
        let GroupRef { name, uid } = record.group.as_ref()?;
        let id = *self.group_ids.get(&super::Key { namespace, name: name.clone() })?;
        (self.groups[&id].facts.uid == *uid).then_some(id)
    }

    pub(super) fn refresh_members(&mut self, id: GroupId) {
        for member in self.members_of(&self.groups[&id]).collect::<Vec<_>>() {
            self.refresh(member);
            self.refresh_children_of(&self.pods[&member].facts.uid.clone());
        }
    }

    /// Brings the group's count in its queue, and its place in the order, up to date.
    pub(super) fn review_group(&mut self, id: GroupId) {
        let group = &self.groups[&id];
        let queue = self.queue_of(group);
        let (tally, urgency) = match group.tenure {
            Some(_) => (Tally::Running, Urgency::Repair),
            None => (Tally::Waiting, Urgency::New),
        };
        match queue.filter(|_| !group.is_whole()) {
            Some(queue) => {
                let priority = Reverse(self.priority_of(group).unwrap_or(0));
                let rank = Rank { urgency, priority, created: group.facts.created, id: id.0 };
                let shapes = group.facts.kinds.iter().map(|kind| kind.shape.clone()).collect();
                let namespace = group.facts.key.namespace;
                self.waiting.enter(Work::Group(id), Ticket { queue, namespace, rank, shapes });
            }
            None => self.waiting.leave(Work::Group(id)),
        }
        let tally = queue.map(|queue| (queue, tally));
        self.queues.retally(group.tally, tally);
        self.groups.entry(id).and_modify(|group| group.tally = tally);
        self.chores.groups_to_seat.insert(id);
        self.decisions.push(Decision::GroupChanged(id));
    }

    /// A member came, went or moved.
    pub(super) fn note_member_change(&mut self, standing: &Standing) {
        let Some(&id) = standing.group.as_ref().and_then(|key| self.group_ids.get(key)) else {
            return;
        };
        self.chores.groups_to_seat.insert(id);
        if !matches!(standing.at, At::Node { seat: None, .. }) {
            self.waiting.wake(Work::Group(id));
        }
    }

    pub(super) fn place_bundle(&mut self, group: GroupId, id: BundleId, node: NodeId) {
        let bundle =
            Bundle { node, members: BTreeSet::new(), used: Resources::default(), terminating: 0 };
        self.groups.entry(group).and_modify(|group| drop(group.bundles.insert(id, bundle)));
        self.change_bundle(group, id, |_| {});
    }

    /// Its room stays taken until [`Self::status_recorded`], or a restart could find it booked twice.
    /// Its members' standings are the caller's to refresh.
    pub(super) fn drop_bundle(&mut self, group: GroupId, id: BundleId) {
        self.groups.entry(group).and_modify(|group| drop(group.bundles.remove(&id)));
        let idle = self.ledger.hold(Holder::Bundle(group, id)).cloned();
        self.ledger.release(Holder::Bundle(group, id));
        if let (Some(idle), Some(owner)) = (idle, self.groups.get_mut(&group)) {
            self.ledger.take(Holder::Vacated(group, owner.vacated), idle);
            owner.vacated += 1;
        }
    }

    /// Changes who sits in a bundle, and has it hold what they leave idle.
    pub(super) fn change_bundle(
        &mut self,
        group_id: GroupId,
        id: BundleId,
        change: impl FnOnce(&mut Bundle),
    ) {
        let Some(group) = self.groups.get_mut(&group_id) else { return };
        let Some(bundle) = group.bundles.get_mut(&id) else { return };
        change(bundle);
        let room = group.facts.kinds[id.kind].shape.size().beyond(&bundle.used);
        let hold = Hold { node: bundle.node, room, queue: group.tenure.map(|tenure| tenure.queue) };
        self.ledger.take(Holder::Bundle(group_id, id), hold);
    }
}
