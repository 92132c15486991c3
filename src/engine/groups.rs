//! Keeps the groups in step with their facts, the ledger and the order of waiting work.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::group::{Bundle, Group, Tenure};
use super::ledger::{Hold, Holder};
use super::nodes::NodeId;
use super::standing::{At, Standing};
use super::tallies::Tally;
use super::waiting::{Rank, Ticket, Urgency, Work};
use super::want::Want;
use super::{
    BindingRecord, BundleId, BundleKind, Decision, Ending, Engine, GroupFacts, GroupId, GroupRef,
    Name, PodId, PriorityFacts, Reason, Reservation, Resources, Time,
};
use crate::api::GroupPhase;
use crate::api::names::DEFAULT_QUEUE;

impl Engine {
    /// A group that is new to the engine takes up what its status records. Later, the engine's own
    /// state is the truth.
    pub fn set_group(&mut self, id: GroupId, facts: GroupFacts, recorded: Reservation) {
        let facts = self.without_spent_spare(id, facts, &recorded);
        if self.groups.get(&id).is_some_and(|group| group.facts == facts) {
            return;
        }
        let held = self.reservation(id).unwrap_or(recorded);
        let mut group = Group::new(facts);
        match held.phase {
            GroupPhase::Reserved | GroupPhase::Repairing if group.facts.problem.is_none() => {
                group.tenure = Some(Tenure {
                    queue: held.queue.or(group.facts.queue).unwrap_or(DEFAULT_QUEUE.into()),
                    since: held.since.unwrap_or(group.facts.created),
                });
                group.guarantor = held.guarantor;
            }
            GroupPhase::Idle | GroupPhase::Finished => group.without_tenure = held.phase,
            _ => group.preemption = held.preemption,
        }
        let kept = held.bundles.iter().filter(|_| group.tenure.is_some());
        let kept = kept.filter_map(|(bundle, node)| Some((group.bundle_id(bundle)?, *node)));
        let kept: BTreeMap<_, _> = kept.collect();
        let edited_away = kept.keys().copied().filter(|&id| !group.may_have(id)).collect_vec();
        group.is_growing =
            group.tenure.is_some() && (held.phase == GroupPhase::Reserved || held.is_growing);
        if let Some(old) = self.dissolve(id, |bundle| kept.contains_key(bundle)) {
            (group.vacated, group.idle_since) = (old.vacated, old.idle_since);
        }
        self.group_ids.insert(group.facts.key.clone(), id);
        self.groups.insert(id, group);
        self.set_ending(id, Ending::Unknown);
        for (bundle, node) in kept {
            let node = self.ledger.node_id(node);
            self.place_bundle(id, bundle, node);
            self.chores.nodes_to_check.insert(node);
        }
        self.refresh_members(id);
        // The stored status still claims these, so they are vacated like any others.
        self.shed(id, &edited_away);
        // Those that ran on after their bundles were edited away may now have them back.
        self.chores.strays.extend(self.members_of(&self.groups[&id]).collect_vec());
        self.review_group(id);
    }

    /// Frees the group's idle room. Its running members go on as lone pods.
    pub fn remove_group(&mut self, id: GroupId) {
        self.status_recorded(id);
        self.dissolve(id, |_| true);
        let retired = self.retired.remove(&id).unwrap_or(0);
        self.release_vacated(id, retired);
    }

    /// Forgets a group that is about to be deleted. Its stored status still claims its room, which so
    /// stays taken until [`Self::remove_group`].
    pub fn retire_group(&mut self, id: GroupId) {
        if let Some(group) = self.dissolve(id, |_| false) {
            self.retired.insert(id, group.vacated);
        }
    }

    /// Takes a group out of the engine. Its bundles are vacated, unless they are settled otherwise.
    fn dissolve(&mut self, id: GroupId, is_settled: impl Fn(&BundleId) -> bool) -> Option<Group> {
        let group = self.groups.get(&id)?;
        let bundles = group.bundles.keys().copied().collect_vec();
        if self.group_ids.get(&group.facts.key) == Some(&id) {
            self.group_ids.remove(&group.facts.key);
        }
        self.refresh_members(id);
        for bundle in bundles {
            if is_settled(&bundle) {
                let hold = self.ledger.release(Holder::Bundle(id, bundle));
                self.chores.nodes_to_check.extend(hold.and_then(|hold| hold.node));
            }
            self.drop_bundle(id, bundle);
        }
        self.ledger.release(Holder::Tenure(id));
        self.dismiss(Work::Group(id));
        self.chores.groups_to_tend.remove(&id);
        self.chores.short_of_quota.remove(&id);
        self.chores.with_clashes.remove(&id);
        let group = self.groups.remove(&id)?;
        self.tallies.shift(group.tally, None);
        if let Some(time) = group.expiry {
            self.expiries.remove(&(time, id));
        }
        Some(group)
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
            is_growing: group.is_growing,
            preemption: group.preemption.clone(),
            guarantor: group.guarantor,
        })
    }

    pub fn phase(&self, id: GroupId) -> Option<GroupPhase> {
        self.groups.get(&id).map(Group::phase)
    }

    pub fn lacks_bundles(&self, id: GroupId) -> bool {
        matches!(self.phase(id), Some(GroupPhase::Pending | GroupPhase::Repairing))
    }

    /// The groups that wait, or have members that do.
    pub fn waiting_groups(&self) -> impl Iterator<Item = GroupId> + '_ {
        let waiting = self.groups.iter().filter(|(_, g)| !g.is_whole() || !g.lines.is_empty());
        waiting.map(|(&id, _)| id)
    }

    pub fn unbound_members(&self, id: GroupId) -> impl Iterator<Item = PodId> + '_ {
        let members = self.groups.get(&id).into_iter().flat_map(|group| self.members_of(group));
        members.filter(|&member| self.node_of(member).is_none())
    }

    pub(super) fn queue_of(&self, group: &Group) -> Option<Name> {
        let held = group.tenure.map(|tenure| tenure.queue);
        held.or_else(|| self.queues.resolve(group.facts.queue, group.facts.key.namespace))
    }

    pub(super) fn priority_of(&self, group: &Group) -> Result<PriorityFacts, Box<Reason>> {
        let Some(name) = group.facts.priority_class else {
            let defaults = self.priority_classes.values().filter(|class| class.is_default);
            return Ok(defaults.min_by_key(|class| class.value).copied().unwrap_or_default());
        };
        let class = self.priority_classes.get(&name);
        class.copied().ok_or_else(|| Reason::NoSuchPriorityClass(name).into())
    }

    /// Its bundles, and the members that sit in them.
    pub(super) fn holders_of(&self, id: GroupId) -> impl Iterator<Item = Holder> + '_ {
        let bundles = self.groups.get(&id).into_iter().flat_map(|group| &group.bundles);

        let seated = bundles.flat_map(move |(&bundle_id, bundle)| {
            let members = bundle.members.iter().map(|&pod| Holder::Pod(pod));
            members.chain([Holder::Bundle(id, bundle_id)])
        });
        seated.chain([Holder::Tenure(id)])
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
        self.groups.entry(id).and_modify(|group| group.is_growing &= !group.is_whole());
        let group = &self.groups[&id];
        let priority = self.priority_of(group).unwrap_or_default().value;
        let (tally, waits) = match group.phase() {
            GroupPhase::Pending => (Some(Tally::Waiting), true),
            GroupPhase::Repairing => (Some(Tally::Running { priority }), true),
            GroupPhase::Reserved => (Some(Tally::Running { priority }), false),
            GroupPhase::Idle | GroupPhase::Finished => (None, false),
        };
        let tally = self.queue_of(group).zip(tally);
        self.tallies.shift(group.tally, tally);
        match self.ticket_of(id, group.facts.created).filter(|_| waits) {
            Some(ticket) => self.enlist(Work::Group(id), ticket),
            // Seating knows whether it waits to grow.
            None if group.is_whole() => self.waiting.wake(Work::Group(id)),
            None => self.dismiss(Work::Group(id)),
        }
        self.groups.entry(id).and_modify(|group| group.tally = tally);
        self.chores.groups_to_tend.insert(id);
        self.decisions.push(Decision::GroupChanged(id));
    }

    /// For the bundles that the group lacks or, if it is whole, for one more.
    pub(super) fn ticket_of(&self, id: GroupId, created: Time) -> Option<Ticket> {
        let group = &self.groups[&id];
        let class = self.priority_of(group).unwrap_or_default();
        let mut rank = Rank::new(class.value, created, id.0);
        if group.is_under_repair() {
            rank.urgency = Urgency::Repair;
        }
        let is_early = group.facts.stage.is_some_and(|stage| self.jobs.lacks_inputs((stage, 0)));
        let kinds = group.facts.kinds.iter();
        let mut size = Resources::default();
        kinds
            .clone()
            .zip(group.lacking())
            .for_each(|(kind, n)| size += &kind.shape.size().times(n));
        let mut elastic = kinds.clone().filter(|kind| kind.min_count < kind.count);
        if let Some(kind) = elastic.next().filter(|_| size.is_empty()) {
            size += kind.shape.size();
        }
        let want = |(kind, lacking): (&BundleKind, u32)| Want {
            shape: kind.shape.clone(),
            count: lacking.max(1),
        };
        Some(Ticket {
            queue: self.queue_of(group)?,
            namespace: group.facts.key.namespace,
            rank,
            wants: kinds.zip(group.lacking()).map(want).collect(),
            size,
            lifetime: group.lifetime(),
            may_preempt: !class.never_preempts && !is_early,
            stage: group.facts.stage,
            is_early,
        })
    }

    /// A member came, went or moved.
    pub(super) fn note_member_change(&mut self, standing: &Standing) {
        let Some(&id) = standing.group.as_ref().and_then(|key| self.group_ids.get(key)) else {
            return;
        };
        self.chores.groups_to_tend.insert(id);
        let is_outside = matches!(standing.at, At::Node { seat: None, .. });
        if !is_outside || self.groups[&id].tenure.is_none() {
            self.waiting.wake(Work::Group(id));
        }
    }

    pub(super) fn place_bundle(&mut self, group_id: GroupId, id: BundleId, node: NodeId) {
        let Some(group) = self.groups.get_mut(&group_id) else { return };
        let bundle =
            Bundle { node, members: BTreeSet::new(), used: Resources::default(), terminating: 0 };
        group.placed[id.kind] += u32::from(group.bundles.insert(id, bundle).is_none());
        self.change_bundle(group_id, id, |_| {});
    }

    /// Its room stays taken until [`Self::status_recorded`], or a restart could find it booked twice.
    /// Its members' standings are the caller's to refresh.
    pub(super) fn drop_bundle(&mut self, group_id: GroupId, id: BundleId) {
        let Some(group) = self.groups.get_mut(&group_id) else { return };
        let Some(bundle) = group.bundles.remove(&id) else { return };
        group.placed[id.kind] -= 1;
        self.vacate(group_id, id, bundle.members);
    }

    /// Gives up bundles that the group can do without.
    pub(super) fn shed(&mut self, id: GroupId, bundles: &[BundleId]) {
        for &bundle in bundles {
            let members =
                self.groups[&id].bundles.get(&bundle).map(|bundle| bundle.members.clone());
            self.drop_bundle(id, bundle);
            members.into_iter().flatten().for_each(|member| self.refresh(member));
            self.decisions.push(Decision::GroupChanged(id));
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
        let queue = group.tenure.map(|tenure| tenure.queue);
        let hold = Hold {
            node: Some(bundle.node),
            room: room.into(),
            queue,
            ending: group.ending,
            profiles: Box::default(),
        };
        self.ledger.take(Holder::Bundle(group_id, id), hold);
    }
}
