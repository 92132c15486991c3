//! The groups, and their places in the queues. What happens to a group over its life is in `gangs/`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::time::Duration;

use itertools::Itertools;

use super::Cluster;
use super::events::ClusterEvent;
use super::group::{Admission, Group};
use super::ledger::{Hold, Holder};
use super::pod_classes::PodClass;
use super::pods::Pod;
use super::workload_counts::CountedAs;
use crate::api::GroupPhase;
use crate::engine::model::{
    BundleId, BundleSelector, Decision, Ending, GroupFacts, GroupId, Key, MOST_PODS_ON_A_CLAIM,
    Name, Need, PodClassId, PodId, PriorityFacts, QueuedInfo, Rank, Reason, Reservation, Resources,
    Time, Urgency, Workload,
};

impl Index<GroupId> for Cluster {
    type Output = Group;

    fn index(&self, id: GroupId) -> &Group {
        &self.groups[&id]
    }
}

impl Cluster {
    pub fn group(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(&id)
    }

    pub fn group_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.groups.get_mut(&id)
    }

    pub fn groups(&self) -> impl Iterator<Item = (GroupId, &Group)> {
        self.groups.iter().map(|(&id, group)| (id, group))
    }

    pub fn group_id(&self, key: &Key) -> Option<GroupId> {
        self.group_ids.get(key).copied()
    }

    pub fn phase(&self, id: GroupId) -> Option<GroupPhase> {
        self.group(id).map(Group::phase)
    }

    pub fn reservation(&self, id: GroupId) -> Option<Reservation> {
        self.group(id).map(|group| Reservation {
            crash_loop: self.crash_loop_of(id),
            ..group.reservation(self.queue_of(group), self.nodes())
        })
    }

    /// The queue that a group is admitted to, or waits in.
    pub fn queue_of(&self, group: &Group) -> Option<Name> {
        let GroupFacts { queue, key, .. } = group.facts();
        group
            .admitted_queue()
            .cloned()
            .or_else(|| self.queues.resolve(queue.as_ref(), &key.namespace))
    }

    pub fn priority_of(&self, group: &Group) -> Result<PriorityFacts, Box<Reason>> {
        let named = group.settings().bumped_to.as_ref().or(group.facts().priority_class.as_ref());
        let Some(name) = named else {
            let defaults = self.priority_classes.values().filter(|class| class.is_default);
            return Ok(defaults.min_by_key(|class| class.value).copied().unwrap_or_default());
        };
        let class = self.priority_classes.get(name);
        class.copied().ok_or_else(|| Reason::NoSuchPriorityClass(name.clone()).into())
    }

    /// The pods that are in a group or wait for it.
    pub fn members_of(&self, id: GroupId) -> impl Iterator<Item = PodId> {
        self.group(id).into_iter().flat_map(|group| self.pod_index.members_of(&group.facts().key))
    }

    /// The pod whose rules are those of a group's members to come.
    pub fn stand_in_of(&self, group: &Group) -> Option<&Pod> {
        self.pod(group.owner()?.stand_in?)
    }

    pub fn longest_grace_in(&self, id: GroupId) -> Duration {
        self.members_of(id).map(|pod| self[pod].facts().grace).max().unwrap_or_default()
    }

    /// Whether any member is on a node, or planned for one.
    pub fn has_member_on_a_node(&self, group: &Key) -> bool {
        self.pod_index.members_of(group).any(|id| self[id].state().node().is_some())
    }

    /// The classes of a group's pending members, each with the bundles that it may use.
    pub fn member_classes<'a>(
        &'a self,
        group: &'a Group,
    ) -> impl Iterator<Item = (PodClassId, BundleSelector, &'a PodClass)> {
        group.classes().iter().filter_map(|&id| match id {
            PodClassId::Members { selector, .. } => Some((id, selector, self.class(id)?)),
            PodClassId::Lone { .. } => None,
        })
    }

    /// A group's holders in the ledger: its bundles, the members in them with their claims, and its admission.
    pub fn holders_of(&self, id: GroupId) -> impl Iterator<Item = Holder> {
        let bundles = self.group(id).into_iter().flat_map(Group::bundles);
        let in_bundles = bundles.flat_map(move |(&bundle_id, bundle)| {
            let members = bundle.members().iter().flat_map(move |&pod| {
                let claims = self.devices.claims_of(pod).iter().copied().map(Holder::Claim);
                claims
                    .filter(move |&claim| self.payer_of(claim) == Some(pod))
                    .chain([Holder::Pod(pod)])
            });
            members.chain([Holder::Bundle(id, bundle_id)])
        });
        in_bundles.chain([Holder::Admission(id)])
    }

    /// How a group waits for the bundles that it lacks or, if it is whole, for one more.
    pub fn queued_info_of(&self, id: GroupId, created: Time) -> Option<QueuedInfo> {
        let (group, facts) = (&self[id], self[id].facts());
        let class = self.priority_of(group).unwrap_or_default();
        let mut rank = Rank::new(class.value, created, id.0);
        if group.is_under_repair() {
            rank.urgency = Urgency::Repair;
        }
        let is_early = facts
            .stage
            .as_ref()
            .is_some_and(|stage| self.jobs.lacks_inputs(stage, facts.first_task));
        let lacking = || facts.kinds.iter().zip(group.lacking());
        let mut size = Resources::default();
        lacking().for_each(|(kind, count)| size += &kind.shape.most_charged().times(count));
        let elastic = facts.kinds.iter().find(|kind| kind.min_count < kind.count);
        if let Some(kind) = elastic.filter(|_| size.is_empty()) {
            size += &kind.shape.most_charged();
        }
        let needs =
            lacking().map(|(kind, count)| Need { shape: kind.shape.clone(), count: count.max(1) });
        Some(QueuedInfo {
            queue: self.queue_of(group)?,
            namespace: facts.key.namespace.clone(),
            user: group.tenant().user(),
            rank,
            needs: needs.collect(),
            size,
            lifetime: group.lifetime(),
            may_preempt: !class.never_preempts && !is_early,
            stage: facts.stage.clone(),
            is_early,
        })
    }

    /// Enters a group with these bundles on these nodes. Call [`Self::review_group`] afterwards.
    pub fn insert_group(
        &mut self,
        id: GroupId,
        mut group: Group,
        bundles: BTreeMap<BundleId, Name>,
    ) {
        group.set_settings(self.settings_of_group(&group));
        self.group_ids.insert(group.facts().key.clone(), id);
        let earlier = self.groups.insert(id, group);
        debug_assert!(earlier.is_none(), "{id:?} was not removed first");
        self.update_priority(id);
        self.set_group_ending(id, Ending::Unknown);
        for (bundle, node) in bundles {
            let node = self.ledger.node_id(&node);
            self.place_bundle(id, bundle, node);
            self.dirty.nodes.insert(node);
        }
        self.refresh_members(id);
        self.mark_claims_of_members(id);
    }

    /// A group's size decides whether its members can all share a claim.
    fn mark_claims_of_members(&mut self, id: GroupId) {
        if self.group(id).is_some_and(|group| group.facts().fewest_members() > MOST_PODS_ON_A_CLAIM)
        {
            self.members_of(id)
                .collect_vec()
                .into_iter()
                .for_each(|pod| self.mark_device_claims_of(pod));
        }
    }

    /// Takes a group out. A bundle's capacity comes free at once if it passes `frees_at_once`, and is
    /// otherwise vacated.
    pub fn remove_group(
        &mut self,
        id: GroupId,
        frees_at_once: impl Fn(BundleId) -> bool,
    ) -> Option<Group> {
        self.mark_claims_of_members(id);
        let group = self.groups.get(&id)?;
        let bundles = group.bundles().keys().copied().collect_vec();
        if self.group_ids.get(&group.facts().key) == Some(&id) {
            self.group_ids.remove(&group.facts().key);
        }
        self.refresh_members(id);
        for bundle in bundles {
            if frees_at_once(bundle) {
                self.release_and_recheck(Holder::Bundle(id, bundle));
            }
            self.vacate_bundle(id, bundle);
        }
        self.ledger.release(Holder::Admission(id));
        self.dequeue(Workload::Group(id));
        self.events.push(ClusterEvent::GroupRemoved(id));
        self.dirty.groups.remove(&id);
        let group = self.groups.remove(&id)?;
        self.counts.shift(group.counted_as(), None);
        Some(group)
    }

    /// Lets a group hold bundles in this queue, unless it is admitted already.
    pub fn admit_group(&mut self, id: GroupId, queue: Name) {
        let allowed = self.runtime_allowed_for(id).unwrap_or_default();
        let Some(group) = self.groups.get_mut(&id) else { return };
        group.admit(Admission { queue, since: self.now, allowed });
        let ending = group.ending();
        self.set_group_ending(id, ending);
    }

    /// Vacates all of a group's bundles, and leaves the group in this phase.
    pub fn end_admission(&mut self, id: GroupId, phase: GroupPhase) {
        for bundle in self[id].bundles().keys().copied().collect_vec() {
            self.vacate_bundle(id, bundle);
        }
        self.ledger.release(Holder::Admission(id));
        self.groups.entry(id).and_modify(|group| group.end_admission(phase));
    }

    pub fn refresh_members(&mut self, id: GroupId) {
        for member in self.members_of(id).collect_vec() {
            self.refresh_settings(member);
            self.refresh(member);
            self.refresh_children_of(&self[member].facts().uid.clone());
        }
    }

    /// Brings a group's count in its queue, and its place there, up to date with its phase.
    pub fn review_group(&mut self, id: GroupId) {
        if let Some(group) = self.groups.get_mut(&id).filter(|group| group.is_whole()) {
            group.stop_growing();
        }
        self.update_priority(id);
        let (group, workload) = (&self.groups[&id], Workload::Group(id));
        let priority = group.priority();
        let (kind, waits) = match group.phase() {
            GroupPhase::Pending => (Some(CountedAs::Waiting), true),
            GroupPhase::Repairing => (Some(CountedAs::Running { priority }), true),
            GroupPhase::Reserved => (Some(CountedAs::Running { priority }), false),
            GroupPhase::Idle | GroupPhase::Finished => (None, false),
        };
        let queue = self.queue_of(group);
        self.counts.shift(group.counted_as(), queue.as_ref().zip(kind));
        // A Job that waits without pods keeps its place, however often its group is made again.
        let of_job =
            self.stand_in_of(group).and_then(|pod| Some(pod.facts().work.as_ref()?.created));
        let created =
            of_job.filter(|_| group.admission().is_none()).unwrap_or(group.facts().created);
        match self.queued_info_of(id, created).filter(|_| waits) {
            Some(info) => self.events.push(ClusterEvent::Queued(workload, Box::new(info))),
            // A whole group is queued only while it grows, which the assignment of its members decides.
            None if group.is_whole() => self.events.push(ClusterEvent::Changed(workload)),
            None => self.dequeue(workload),
        }
        self.groups.entry(id).and_modify(|group| group.set_counted_as(queue.zip(kind)));
        self.dirty.groups.insert(id);
        self.decide(Decision::GroupChanged(id));
    }

    /// A group's priority follows its PriorityClass, and its holds follow the group.
    fn update_priority(&mut self, id: GroupId) {
        let priority = self.priority_of(&self[id]).unwrap_or_default().value;
        if self[id].priority() == priority {
            return;
        }
        self.groups.entry(id).and_modify(|group| group.set_priority(priority));
        for holder in self.holders_of(id).collect_vec() {
            if let Some(hold) = self.ledger.hold(holder).filter(|hold| hold.priority.is_some()) {
                self.ledger.take(holder, Hold { priority: Some(priority), ..hold.clone() });
            }
        }
    }

    /// The running members whose bundle was lost, and comes back when there is capacity for all of it.
    pub fn returning_members(&self) -> &BTreeSet<PodId> {
        &self.returning_members
    }

    pub fn await_capacity_to_return(&mut self, member: PodId) {
        self.returning_members.insert(member);
    }

    /// For when a group loses a bundle, whose domain may have kept others from returning.
    pub(super) fn retry_returning_members_of(&mut self, group: GroupId) {
        self.retry_returning_members(|cluster, pod| {
            cluster.recorded_group(&cluster[pod]) == Some(group)
        });
    }

    /// Has those returning members looked at again that pass a test.
    pub fn retry_returning_members(&mut self, may_return: impl Fn(&Self, PodId) -> bool) {
        let due = self.returning_members.iter().copied().filter(|&pod| may_return(self, pod));
        for member in due.collect_vec() {
            self.returning_members.remove(&member);
            self.dirty.unassigned_members.insert(member);
        }
    }
}
