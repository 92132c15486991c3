//! One placement group: which bundles it holds, and which members are assigned to them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use itertools::Itertools;

use super::nodes::Nodes;
use super::workload_counts::CountedAs;
use crate::api::GroupPhase;
use crate::api::names::DEFAULT_QUEUE;
use crate::engine::model::{
    BindingRecord, BundleId, BundleKind, BundleRef, BundleSelector, CrashLoop, Ending, FailedStart,
    GroupFacts, GroupRef, Lifetime, Membership, Name, NodeId, OwnerFacts, PodClassId, PodFacts,
    PodId, Profile, Reason, Removal, Reservation, Resources, Shape, Tenant, Text, Time,
    WorkSettings, check_index,
};

#[derive(Clone)]
pub struct Group {
    facts: GroupFacts,
    /// Its own settings, with those of its job and of the pods that it was made for.
    settings: WorkSettings,
    /// None unless this is an implicit group whose owner is known.
    owner: Option<Rc<OwnerFacts>>,
    /// The stand-in's profile, which each empty bundle holds for its member to come.
    expected_profile: Option<Profile>,
    admission: Option<Admission>,
    /// The group's phase while it has no admission: Pending, Idle or Finished.
    unadmitted_phase: GroupPhase,
    /// The group lacks bundles because it was asked for more, and has lost none.
    is_growing: bool,
    /// The message for the members, if the group lost its last reservation to preemption.
    preemption: Option<Text>,
    failed_starts: u32,
    /// Set if the group gave up its last reservation because it could not start.
    stuck: Option<FailedStart>,
    /// As its status had it. The pods that crashed may be gone.
    stored_crash_loop: Option<CrashLoop>,
    guarantor: Option<Name>,
    bundles: BTreeMap<BundleId, Bundle>,
    /// How many bundles of each kind are placed.
    placed: Vec<u32>,
    classes: BTreeSet<PodClassId>,
    priority: i32,
    lifetime: Lifetime,
    /// The part of `lifetime` that holds whatever members come: its maxRuntime, or its Job's deadline.
    time_limit: Lifetime,
    ending: Ending,
    idle_since: Option<Time>,
    /// What the group counts as in [`WorkloadCounts`](super::WorkloadCounts) now.
    counted_as: Option<(Name, CountedAs)>,
}

/// A group's right to hold bundles. It keeps its queue for as long as it has one, whatever its spec says.
#[derive(Clone, Debug)]
pub struct Admission {
    pub queue: Name,
    pub since: Time,
    /// The longest that the queue lets it last.
    pub allowed: Option<Duration>,
}

/// A bundle that is placed on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    node: NodeId,
    members: BTreeSet<PodId>,
    used: Resources,
    terminating: u32,
}

impl Bundle {
    pub(super) fn new(node: NodeId) -> Self {
        Self { node, members: BTreeSet::new(), used: Resources::default(), terminating: 0 }
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    pub fn members(&self) -> &BTreeSet<PodId> {
        &self.members
    }

    /// The sum of the members' sizes.
    pub fn used(&self) -> &Resources {
        &self.used
    }

    pub fn has_terminating_member(&self) -> bool {
        self.terminating > 0
    }

    pub(super) fn assign(&mut self, id: PodId, pod: &PodFacts) {
        let is_new = self.members.insert(id);
        debug_assert!(is_new, "{id:?} is assigned to one bundle twice");
        self.used += pod.shape.size();
        self.terminating += u32::from(pod.is_terminating());
    }

    pub(super) fn unassign(&mut self, id: PodId, pod: &PodFacts) {
        if self.members.remove(&id) {
            self.used -= pod.shape.size();
            self.terminating -= u32::from(pod.is_terminating());
        }
    }
}

impl Group {
    /// A group in the phase that `held` gives. Its bundles are placed afterwards.
    pub fn new(facts: GroupFacts, held: &Reservation) -> Self {
        let mut group = Self {
            placed: vec![0; facts.kinds.len()],
            facts,
            settings: WorkSettings::default(),
            owner: None,
            expected_profile: None,
            admission: None,
            unadmitted_phase: GroupPhase::Pending,
            is_growing: false,
            preemption: None,
            failed_starts: held.failed_starts,
            stuck: None,
            stored_crash_loop: held.crash_loop,
            guarantor: None,
            bundles: BTreeMap::new(),
            classes: BTreeSet::new(),
            priority: 0,
            lifetime: Lifetime::Unknown,
            time_limit: Lifetime::Endless,
            ending: Ending::Unknown,
            idle_since: None,
            counted_as: None,
        };
        match held.phase {
            GroupPhase::Reserved | GroupPhase::Repairing if group.facts.problem.is_none() => {
                let queue = held.queue.as_ref().or(group.facts.queue.as_ref());
                group.admission = Some(Admission {
                    queue: queue.cloned().unwrap_or(DEFAULT_QUEUE.into()),
                    since: held.since.unwrap_or(group.facts.created),
                    allowed: held.allowed,
                });
                group.guarantor.clone_from(&held.guarantor);
                group.is_growing = held.phase == GroupPhase::Reserved || held.is_growing;
            }
            GroupPhase::Idle | GroupPhase::Finished => group.unadmitted_phase = held.phase,
            _ => (group.preemption, group.stuck) = (held.preemption.clone(), held.stuck.clone()),
        }
        group
    }

    pub fn facts(&self) -> &GroupFacts {
        &self.facts
    }

    pub fn settings(&self) -> &WorkSettings {
        &self.settings
    }

    pub fn tenant(&self) -> Tenant {
        Tenant { namespace: self.facts.key.namespace.clone(), user: self.settings.user.clone() }
    }

    pub fn owner(&self) -> Option<&Rc<OwnerFacts>> {
        self.owner.as_ref()
    }

    /// The profile that a bundle holds for a member that does not exist yet.
    pub fn profile_expected_in(&self, bundle: &Bundle) -> Option<&Profile> {
        self.expected_profile.as_ref().filter(|_| bundle.members.is_empty())
    }

    pub fn expects_a_profile(&self) -> bool {
        self.expected_profile.is_some()
    }

    pub fn failed_starts(&self) -> u32 {
        self.failed_starts
    }

    /// The failed start for which the group may not be reserved at this time.
    pub fn back_off(&self, now: Time) -> Option<&FailedStart> {
        self.stuck.as_ref().filter(|stuck| now < stuck.retry_at)
    }

    pub fn kind(&self, bundle: BundleId) -> &BundleKind {
        &self.facts.kinds[bundle.kind]
    }

    /// None while the group holds nothing.
    pub fn admission(&self) -> Option<&Admission> {
        self.admission.as_ref()
    }

    pub fn admitted_queue(&self) -> Option<&Name> {
        self.admission.as_ref().map(|admission| &admission.queue)
    }

    /// The queue for whose guarantee the group's capacity was reclaimed.
    pub fn guarantor(&self) -> Option<&Name> {
        self.guarantor.as_ref()
    }

    /// The bundles that are placed.
    pub fn bundles(&self) -> &BTreeMap<BundleId, Bundle> {
        &self.bundles
    }

    /// The classes of the group's pending members.
    pub fn classes(&self) -> &BTreeSet<PodClassId> {
        &self.classes
    }

    /// The ending of the group's holds.
    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// Since when the group has held bundles and had no member.
    pub fn idle_since(&self) -> Option<Time> {
        self.idle_since
    }

    /// How many bundles the group has when every kind is at its `count`.
    pub fn size(&self) -> usize {
        self.facts.kinds.iter().map(|kind| kind.count as usize).sum()
    }

    /// For each kind, how many bundles the group is short of its `minCount`.
    pub fn lacking(&self) -> impl Iterator<Item = u32> {
        self.facts.kinds.iter().zip(&self.placed).map(|(kind, &n)| kind.min_count.saturating_sub(n))
    }

    /// Whether the group holds the `minCount` of every kind.
    pub fn is_whole(&self) -> bool {
        self.admission.is_some() && self.lacking().all(|lacking| lacking == 0)
    }

    /// Whether members may be bound.
    pub fn is_open(&self) -> bool {
        self.is_whole() || self.is_growing
    }

    pub fn is_under_repair(&self) -> bool {
        self.admission.is_some() && !self.is_open()
    }

    pub fn phase(&self) -> GroupPhase {
        match self.admission {
            None => self.unadmitted_phase,
            Some(_) if self.is_whole() => GroupPhase::Reserved,
            Some(_) => GroupPhase::Repairing,
        }
    }

    /// When the group reaches its maxRuntime, or the run time that its queue allows.
    pub fn deadline(&self) -> Option<Time> {
        let Admission { since, allowed, .. } = self.admission.as_ref()?;
        Some(*since + self.facts.max_runtime.into_iter().chain(*allowed).min()?)
    }

    /// Whether a queue's run times apply to the group, and not to each of its members.
    pub fn bounds_its_members(&self) -> bool {
        !self.facts.ends_with_members() && (self.admission.is_none() || self.deadline().is_some())
    }

    /// The lifetime of the bundles that the group gets next.
    pub fn lifetime(&self) -> Lifetime {
        self.lifetime
    }

    pub(super) fn stored_crash_loop(&self) -> Option<CrashLoop> {
        self.stored_crash_loop
    }

    pub fn time_limit(&self) -> Lifetime {
        self.time_limit
    }

    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Whether the group holds some bundles and waits for more, after a loss or a raise.
    pub fn is_short(&self) -> bool {
        self.admission.is_some() && !self.is_whole()
    }

    /// The first bundle of the segment that a bundle is in. Without segments, each bundle is its own.
    pub fn segment_start(&self, id: BundleId) -> BundleId {
        BundleId { index: id.index - id.index % self.segment_size(), ..id }
    }

    fn segment_size(&self) -> u32 {
        self.facts.topology.segment.as_ref().map_or(1, |segment| segment.size)
    }

    /// The placed bundles of the segment that a bundle is in.
    pub fn placed_in_segment(
        &self,
        id: BundleId,
    ) -> impl Iterator<Item = (&BundleId, &Bundle)> + Clone {
        let start = self.segment_start(id);
        self.bundles.range(start..BundleId { index: start.index + self.segment_size(), ..start })
    }

    /// As many bundles of each kind as the group has beyond `minCount`, in whole segments whose bundles all
    /// pass a test, the highest indexes first.
    pub fn surplus_among(&self, passes: impl Fn(&Bundle) -> bool) -> Vec<BundleId> {
        let mut surplus = Vec::new();
        for (kind, facts) in self.facts.kinds.iter().enumerate() {
            let most = surplus.len() + self.placed[kind].saturating_sub(facts.min_count) as usize;
            let of_kind =
                self.bundles.range(BundleId { kind, index: 0 }..BundleId { kind, index: u32::MAX });
            for start in of_kind.rev().map(|(&id, _)| self.segment_start(id)).dedup() {
                let segment = self.placed_in_segment(start);
                if surplus.len() == most {
                    break;
                } else if surplus.len() + segment.clone().count() <= most
                    && segment.clone().all(|(_, own)| passes(own))
                {
                    surplus.extend(segment.map(|(&id, _)| id));
                }
            }
        }
        surplus
    }

    /// Whether a bundle that the group does not have yet could hold this member.
    pub fn could_grow_for(&self, shape: &Shape, selector: BundleSelector) -> bool {
        self.facts.kinds.iter().enumerate().any(|(kind, facts)| {
            let is_missing = |index| {
                index < facts.count && !self.bundles.contains_key(&BundleId { kind, index })
            };
            self.placed[kind] < facts.count
                && facts.could_hold(shape.size())
                && selector.kind.is_none_or(|selected| selected == kind)
                && selector.index.is_none_or(is_missing)
        })
    }

    /// All of the group's bundles, placed or not, in order.
    pub fn bundle_ids(&self) -> impl Iterator<Item = BundleId> {
        let kinds = self.facts.kinds.iter().enumerate();
        kinds.flat_map(|(kind, facts)| (0..facts.count).map(move |index| BundleId { kind, index }))
    }

    /// Whether a bundle's index is within its kind's `count`.
    pub fn may_have(&self, id: BundleId) -> bool {
        id.index < self.kind(id).count
    }

    pub fn bundle_id(&self, bundle: &BundleRef) -> Option<BundleId> {
        let kind = self.facts.kinds.iter().position(|kind| kind.name == bundle.name)?;
        Some(BundleId { kind, index: bundle.index })
    }

    fn bundle_ref(&self, id: BundleId) -> BundleRef {
        BundleRef { name: self.kind(id).name.clone(), index: id.index }
    }

    /// What a member's binding records. A member that overflows has no bundle.
    pub fn record(&self, queue: Name, bundle: Option<BundleId>) -> BindingRecord {
        let group = GroupRef { name: self.facts.key.name.clone(), uid: self.facts.uid.clone() };
        let bundle = bundle.map(|id| self.bundle_ref(id));
        BindingRecord {
            queue,
            group: Some(group),
            bundle,
            reclaimed_for: None,
            user: self.settings.user.clone(),
        }
    }

    pub(super) fn reservation(&self, queue: Option<Name>, nodes: &Nodes) -> Reservation {
        let bundles = self.bundles.iter();
        Reservation {
            phase: self.phase(),
            queue,
            since: self.admission.as_ref().map(|admission| admission.since),
            allowed: self.admission.as_ref().and_then(|admission| admission.allowed),
            bundles: bundles
                .map(|(&id, own)| (self.bundle_ref(id), nodes[own.node].name().clone()))
                .collect(),
            is_growing: self.is_growing,
            preemption: self.preemption.clone(),
            guarantor: self.guarantor.clone(),
            failed_starts: self.failed_starts,
            stuck: self.stuck.clone(),
            crash_loop: None,
        }
    }

    /// The bundles that a member asks for, or why none of them could ever hold it.
    pub fn selector_for(
        &self,
        shape: &Shape,
        labels: Option<&Membership>,
    ) -> Result<BundleSelector, Box<Reason>> {
        let group = || self.facts.key.name.clone();
        if let Some(problem) = &self.facts.problem {
            return Err(
                Reason::GroupWaits(group(), Box::new(Reason::Invalid(problem.clone()))).into()
            );
        }
        if self.phase() == GroupPhase::Finished {
            return Err(Reason::GroupFinished(group()).into());
        }
        let by_replica = labels.and_then(|own| self.membership_in_segment(own));
        let labels = by_replica.as_ref().or(labels);
        let (name, index) = labels.map(|own| (own.bundle.clone(), own.index)).unwrap_or_default();
        let kinds = self.facts.kinds.iter().enumerate().filter(|(_, kind)| {
            name.as_ref().is_none_or(|name| kind.name == *name)
                && index.is_none_or(|index| index < kind.count)
        });
        let fits_none = !kinds.clone().any(|(_, kind)| kind.could_hold(shape.size()));
        if fits_none && self.facts.is_implicit {
            // A kind past the last selects no bundle.
            return Ok(BundleSelector {
                kind: Some(self.facts.kinds.len()),
                ..BundleSelector::default()
            });
        }
        let Some((position, largest)) = kinds.max_by_key(|(_, kind)| kind.resources.bulk()) else {
            return Err(Reason::NoSuchBundle { group: group(), name, index }.into());
        };
        if fits_none {
            let (size, largest) = (shape.size().clone(), largest.resources.clone());
            return Err(Reason::LargerThanBundles { group: group(), size, largest }.into());
        }
        Ok(BundleSelector { kind: name.map(|_| position), index, ..BundleSelector::default() })
    }

    /// In a gang of pods with segments, the bundle that a pod's role and index select. None if the gang has
    /// no such bundle, as for a later round of a Job.
    fn membership_in_segment(&self, labels: &Membership) -> Option<Membership> {
        let is_by_replica = self.facts.is_implicit && self.facts.topology.segment.is_some();
        is_by_replica.then(|| labels.by_replica()).filter(|Membership { bundle, index, .. }| {
            self.facts.kinds.iter().any(|kind| {
                bundle.as_ref().is_none_or(|name| kind.name == *name)
                    && index.is_none_or(|own| own < kind.count)
            })
        })
    }

    /// Why a member with this binding must go, given that it is in no bundle on its node.
    pub fn displacement(&self, record: &BindingRecord) -> Option<Removal> {
        match self.phase() {
            _ if self.facts.problem.is_some() => None,
            GroupPhase::Finished => Some(Removal::OutOfTime),
            GroupPhase::Pending | GroupPhase::Idle => {
                let stuck = self.stuck.as_ref().map(|stuck| Removal::Stuck(stuck.cause.clone()));
                self.preemption.clone().map(Removal::Preempted).or(stuck).or(Some(Removal::GaveWay))
            }
            GroupPhase::Reserved | GroupPhase::Repairing => {
                let bundle = self.bundle_id(record.bundle.as_ref()?)?;
                self.bundles.contains_key(&bundle).then_some(Removal::Replaced)
            }
        }
    }
}

/// The changes that do not touch the ledger.
impl Group {
    /// The queue's run time no longer applies to the present reservation.
    pub fn lift_allowed_time(&mut self) {
        self.admission.iter_mut().for_each(|admission| admission.allowed = None);
    }

    pub fn set_guarantor(&mut self, queue: Name) {
        self.guarantor = Some(queue);
    }

    pub fn set_idle_since(&mut self, time: Option<Time>) {
        self.idle_since = time;
    }

    pub fn set_lifetime(&mut self, lifetime: Lifetime, time_limit: Lifetime) {
        (self.lifetime, self.time_limit) = (lifetime, time_limit);
    }

    pub fn set_preemption(&mut self, message: Text) {
        self.preemption = Some(message);
    }

    pub fn set_owner(&mut self, owner: Option<Rc<OwnerFacts>>) {
        self.owner = owner;
    }

    pub fn set_stuck(&mut self, failed_starts: u32, stuck: FailedStart) {
        (self.failed_starts, self.stuck) = (failed_starts, Some(stuck));
    }

    pub fn lower_min_count(&mut self, kind: usize, most: u32) {
        let min_count = &mut self.facts.kinds[kind].min_count;
        *min_count = most.min(*min_count);
    }

    pub fn stop_growing(&mut self) {
        self.is_growing = false;
    }

    /// An Idle group waits for its bundles again.
    pub fn end_idleness(&mut self) {
        self.unadmitted_phase = GroupPhase::Pending;
    }
}

/// The changes that the cluster must also make in its ledger or its indexes.
impl Group {
    pub(super) fn admit(&mut self, admission: Admission) {
        self.admission.get_or_insert(admission);
        (self.preemption, self.stuck, self.stored_crash_loop) = (None, None, None);
    }

    pub(super) fn end_admission(&mut self, phase: GroupPhase) {
        debug_assert!(self.bundles.is_empty(), "a group that is not admitted holds no bundles");
        (self.admission, self.guarantor, self.unadmitted_phase) = (None, None, phase);
    }

    pub(super) fn set_settings(&mut self, settings: WorkSettings) {
        self.settings = settings;
    }

    pub(super) fn set_priority(&mut self, priority: i32) {
        self.priority = priority;
    }

    /// Returns whether the profile has changed.
    pub(super) fn set_expected_profile(&mut self, profile: Option<Profile>) -> bool {
        std::mem::replace(&mut self.expected_profile, profile) != self.expected_profile
    }

    pub(super) fn set_ending(&mut self, ending: Ending) {
        self.ending = ending;
    }

    pub(super) fn insert_bundle(&mut self, id: BundleId, node: NodeId) {
        self.placed[id.kind] += u32::from(self.bundles.insert(id, Bundle::new(node)).is_none());
    }

    pub(super) fn remove_bundle(&mut self, id: BundleId) -> Option<Bundle> {
        self.bundles.remove(&id).inspect(|_| self.placed[id.kind] -= 1)
    }

    pub(super) fn bundle_mut(&mut self, id: BundleId) -> Option<&mut Bundle> {
        self.bundles.get_mut(&id)
    }

    pub(super) fn add_class(&mut self, class: PodClassId) {
        self.classes.insert(class);
    }

    pub(super) fn remove_class(&mut self, class: PodClassId) {
        self.classes.remove(&class);
    }

    pub(super) fn counted_as(&self) -> Option<(&Name, CountedAs)> {
        self.counted_as.as_ref().map(|(queue, kind)| (queue, *kind))
    }

    pub(super) fn set_counted_as(&mut self, counted_as: Option<(Name, CountedAs)>) {
        self.counted_as = counted_as;
    }

    pub(super) fn audit(&self) -> Result<(), String> {
        let mut placed = vec![0; self.facts.kinds.len()];
        self.bundles.keys().for_each(|id| placed[id.kind] += 1);
        check_index("placed bundles", &self.placed, &placed)
    }
}
