//! Matches a group's pending members to its bundles, placed or not.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use itertools::{Either, Itertools};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::constraints::{AssumedPods, DeviceChoice, PodFilter};
use super::remaining_quota::RemainingQuota;
use super::search::{Bin, Item, Problem, Steps};
use super::snapshot::{Horizon, Snapshot};
use crate::api::{Overflow, Strategy};
use crate::engine::cluster::{Bundle, Cluster, Group, Nodes, PodClass};
use crate::engine::model::{
    Amount, Bulk, BundleId, BundleKind, BundleSelector, Conflict, MaintenanceWindow, Mismatch,
    Name, NodeId, PODS, PodId, Profile, Resources, Shape, is_extended,
};

/// The steps for an exact matching, where the greedy one leaves members out.
const EXACT_STEPS: u64 = 200_000;

/// Which of a group's bundles a matching is about.
#[derive(Clone, Copy, PartialEq)]
pub enum BundleSet {
    Placed,
    Missing,
    All,
}

/// A bundle, with the members that a matching adds to it.
#[derive(Clone)]
pub struct Assignment {
    pub id: BundleId,
    /// None for a bundle that is not placed.
    pub node: Option<NodeId>,
    pub newcomers: SmallVec<[PodId; 1]>,
    /// The newcomers' distinct shapes.
    pub shapes: SmallVec<[Shape; 1]>,
    /// The profile of each newcomer that has one.
    pub profiles: SmallVec<[Profile; 1]>,
    /// What the newcomers take from the node, beyond the bundle.
    pub extra: Resources,
    /// The order in which the bundles' newcomers were given volumes and devices. They must be planned in that order.
    pub volume_order: usize,
    /// A running member waits to bring the bundle back, and would be deleted if it were placed elsewhere.
    pub is_awaited: bool,
    used: Resources,
}

/// Why a member gets no bundle in its open group.
#[derive(Clone, Debug, PartialEq)]
pub enum Unassigned {
    /// The member's own rules keep it off the nodes of all bundles that could hold it.
    KeptOff,
    /// The bundle at this position has space, but its node or the queue cannot give what it omits.
    ShortOutside(usize),
    /// The bundle at this position has space, but other pods or volumes keep the member off its node.
    Conflict(usize, Conflict),
    /// The bundle at this position has space, but the member could run into its node's maintenance window.
    Maintenance(usize, MaintenanceWindow),
    /// A bundle that the group does not have yet could hold the member.
    AwaitsGrowth,
    /// A member that is terminating will leave space.
    MemberLeaving,
    Full,
}

impl Unassigned {
    /// Whether the member may run outside its group's bundles.
    pub fn overflows(&self, group: &Group, selector: BundleSelector) -> bool {
        matches!(self, Self::Full | Self::Conflict(..) | Self::Maintenance(..))
            && group.facts().overflow == Overflow::Queue
            && selector.index.is_none()
    }
}

/// Its methods name a bundle by its position in [`Self::assignments`].
#[derive(Clone)]
pub struct Matching<'a> {
    /// In order of bundle id.
    assignments: Vec<Assignment>,
    group: &'a Group,
    snapshot: Snapshot<'a>,
    /// The newcomers of placed bundles.
    assumed: AssumedPods,
    /// What is still free on the nodes that newcomers have drawn on.
    spare: FxHashMap<NodeId, Resources>,
    quota: RemainingQuota,
}

/// How well a kind of bundle suits a member, by the resources that only one of them names. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Suitability {
    no_node_allows_both: bool,
    omitted_devices: usize,
    unasked_devices: usize,
    omitted: usize,
    unasked: usize,
}

impl<'a> Matching<'a> {
    /// The group's bundles as they are, with no newcomers.
    pub fn blank(cluster: &'a Cluster, group: &'a Group, queue: &Name, which: BundleSet) -> Self {
        let is_wanted =
            |id: &BundleId| which == BundleSet::All || !group.bundles().contains_key(id);
        let ids = match which {
            BundleSet::Placed => Either::Left(group.bundles().keys().copied()),
            BundleSet::Missing | BundleSet::All => {
                Either::Right(group.bundle_ids().filter(is_wanted))
            }
        };
        let returning = cluster.returning_members().iter().filter_map(|&pod| cluster.pod(pod));
        let own = returning.filter(|pod| pod.state().group.as_ref() == Some(&group.facts().key));
        let awaited: BTreeSet<_> =
            own.filter_map(|pod| Some(cluster.recorded_bundle(pod)?.1)).collect();
        let assignments = ids.map(|id| {
            let bundle = group.bundles().get(&id);
            Assignment {
                id,
                node: bundle.map(Bundle::node),
                newcomers: SmallVec::new(),
                shapes: SmallVec::new(),
                profiles: SmallVec::new(),
                extra: Resources::default(),
                volume_order: 0,
                is_awaited: awaited.contains(&id),
                used: bundle.map(|bundle| bundle.used().clone()).unwrap_or_default(),
            }
        });
        let snapshot = Snapshot::now(cluster).for_members_of(group);
        let (mut quota, (assumed, spare)) = (snapshot.remaining_quota(queue), Default::default());
        quota.overall.tighten(&cluster.left_for_user(queue, &group.tenant().user(), None));
        Self { assignments: assignments.collect(), group, snapshot, assumed, spare, quota }
    }

    pub fn of_members(
        cluster: &'a Cluster,
        group: &'a Group,
        queue: &Name,
        which: BundleSet,
    ) -> Self {
        Self::blank(cluster, group, queue, which).with_members()
    }

    /// Treats these bundles as not placed, since they are to move.
    pub fn without_nodes(mut self, moving: &BTreeSet<BundleId>) -> Self {
        self.assignments
            .iter_mut()
            .filter(|own| moving.contains(&own.id))
            .for_each(|own| own.node = None);
        self
    }

    /// Assigns as many of the group's pending members as it can.
    pub fn with_members(self) -> Self {
        let (cluster, group, mut greedy) = (self.snapshot.cluster(), self.group, self);
        let classes = cluster.member_classes(group).sorted_by_key(|(_, selector, class)| {
            let is_free = (selector.index.is_none(), selector.kind.is_none());
            let (first, bulk) = (class.first(), class.shape().size().bulk());
            (first.map(|rank| rank.priority), is_free, Reverse(bulk), first)
        });
        let classes = classes.map(|(_, selector, class)| (selector, class)).collect_vec();
        let is_worth_a_search =
            classes.len() > 1 && classes.len() * greedy.assignments.len() < EXACT_STEPS as usize;
        let blank = is_worth_a_search.then(|| greedy.clone());
        let left_out = classes
            .iter()
            .filter(|(selector, class)| !greedy.assign_class(*selector, class))
            .count();
        blank
            .filter(|_| left_out > 0)
            .and_then(|blank| blank.assign_exactly(&classes))
            .unwrap_or(greedy)
    }

    pub fn assignments(&self) -> &[Assignment] {
        &self.assignments
    }

    pub fn into_assignments(self) -> Vec<Assignment> {
        self.assignments
    }

    /// Why a member of this shape was left out. It is for a [blank](Self::blank) matching of placed bundles.
    pub fn why_unassigned(&self, selector: BundleSelector, shape: &Shape) -> Unassigned {
        let with_space = || self.usable(selector).filter(|&bundle| self.has_space(shape, bundle));
        if let Some(bundle) = with_space().find(|&bundle| self.conflict(shape, bundle).is_none()) {
            return Unassigned::ShortOutside(bundle);
        }
        if shape.needs_devices()
            && with_space().any(|bundle| self.awaits_deallocation(shape, bundle))
        {
            return Unassigned::MemberLeaving;
        }
        if self.group.could_grow_for(shape, selector) {
            return Unassigned::AwaitsGrowth;
        }
        if let Some(conflict) = with_space()
            .find_map(|bundle| Some(Unassigned::Conflict(bundle, self.conflict(shape, bundle)?)))
        {
            return conflict;
        }
        let mut closed = self.selected(selector).filter(|&bundle| self.has_space(shape, bundle));
        if let Some(why) = closed.find_map(|bundle| {
            Some(Unassigned::Maintenance(bundle, self.window_against(selector, bundle)?))
        }) {
            return why;
        }
        let ids = self.selected(selector).map(|bundle| self.assignments[bundle].id);
        let large_enough = ids.filter(|&id| self.group.kind(id).could_hold(shape.size()));
        let mut usable = large_enough
            .filter_map(|id| self.group.bundles().get(&id))
            .filter(|bundle| {
                let node = &self.nodes()[bundle.node()];
                let mismatch =
                    node.facts().and_then(|facts| shape.lasting_mismatch(node.name(), facts));
                matches!(mismatch, None | Some(Mismatch::Cordon))
            })
            .peekable();
        if usable.peek().is_none() && !self.group.facts().is_implicit {
            Unassigned::KeptOff
        } else if usable.any(Bundle::has_terminating_member) {
            Unassigned::MemberLeaving
        } else {
            Unassigned::Full
        }
    }

    /// Assigns a class's pods in order. Returns whether all got a bundle.
    fn assign_class(&mut self, selector: BundleSelector, class: &PodClass) -> bool {
        let (shape, kinds) = (class.shape(), &self.group.facts().kinds);
        let suitability = kinds.iter().map(|kind| self.suitability(shape, kind)).collect_vec();
        let order = |matching: &Self, bundle: usize| {
            let Assignment { id, is_awaited, .. } = matching.assignments[bundle];
            Reverse((suitability[id.kind], matching.crowding(shape, bundle), is_awaited, bundle))
        };
        let candidates = self.usable(selector).filter(|&bundle| self.has_space(shape, bundle));
        let mut best: BinaryHeap<_> = candidates.map(|bundle| order(self, bundle)).collect();
        class.pods().all(|pod| {
            let kind = best.peek().map(|&Reverse((.., bundle))| self.assignments[bundle].id.kind);
            let own = kind
                .filter(|_| selector.index.is_none())
                .and_then(|kind| self.bundle_of_replica(pod, kind));
            if own.is_some_and(|bundle| self.try_assign(pod, shape, bundle)) {
                return true;
            }
            while let Some(Reverse((.., bundle))) = best.pop() {
                if self.try_assign(pod, shape, bundle) {
                    best.push(order(self, bundle));
                    return true;
                }
            }
            false
        })
    }

    /// In a gang of pods, the empty bundle of a kind that has a pod's own index. Bundles with neighbouring
    /// indexes lie close together.
    fn bundle_of_replica(&self, pod: PodId, kind: usize) -> Option<usize> {
        let work = self.snapshot.cluster()[pod]
            .facts()
            .work
            .as_ref()
            .filter(|_| self.group.facts().is_implicit)?;
        let id = BundleId { kind, index: work.membership.as_ref()?.replica.index? };
        let bundle = self.assignments.binary_search_by_key(&id, |own| own.id).ok()?;
        let own = &self.assignments[bundle];
        (own.used.is_empty() && !own.is_awaited).then_some(bundle)
    }

    /// Assigns every member by exact search, if that can be done.
    fn assign_exactly(mut self, classes: &[(BundleSelector, &PodClass)]) -> Option<Self> {
        let names = classes
            .iter()
            .flat_map(|(_, class)| class.shape().size().names())
            .unique()
            .collect_vec();
        let bins = self.assignments.iter().map(|own| {
            let left = self.group.kind(own.id).resources.left_after(&own.used);
            let room =
                names.iter().map(|&name| (name, left.named(name).unwrap_or(Amount::MAX >> 32)));
            Bin { free: room.collect(), pool: 0, held: 0 }
        });
        let items = classes.iter().map(|(selector, class)| {
            let kinds = self.group.facts().kinds.iter();
            let suits =
                kinds.map(|kind| self.some_node_allows([&kind.shape, class.shape()])).collect_vec();
            let bundles =
                self.usable(*selector).filter(|&bundle| suits[self.assignments[bundle].id.kind]);
            Item {
                size: class.shape().size().clone(),
                count: u32::try_from(class.size()).unwrap_or(u32::MAX),
                family: 0,
                allowed: bundles.filter(|&bundle| self.admits(class.shape(), bundle)).collect(),
            }
        });
        let problem = Problem {
            items: items.collect(),
            bins: bins.collect(),
            pools: vec![Resources::default()],
            pools_are_ranked: false,
            strategy: Strategy::Pack,
        };
        let mut pods = classes.iter().map(|(_, class)| class.pods()).collect_vec();
        for pick in problem.find_any(&mut Steps::new(EXACT_STEPS)).ok()? {
            for pod in pods[pick.item].by_ref().take(pick.count as usize) {
                self.try_assign(pod, classes[pick.item].1.shape(), pick.bin).then_some(())?;
            }
        }
        Some(self)
    }

    fn nodes(&self) -> &'a Nodes {
        self.snapshot.nodes()
    }

    /// The bundles that a selector includes.
    pub fn selected(&self, selector: BundleSelector) -> impl Iterator<Item = usize> {
        let candidates = match selector.index {
            None => Either::Left(0..self.assignments.len()),
            Some(index) => {
                Either::Right((0..self.group.facts().kinds.len()).filter_map(move |kind| {
                    self.assignments
                        .binary_search_by_key(&BundleId { kind, index }, |own| own.id)
                        .ok()
                }))
            }
        };
        candidates.filter(move |&bundle| selector.includes(self.assignments[bundle].id))
    }

    /// The bundles that a selector includes, and that no maintenance window closes.
    fn usable(&self, selector: BundleSelector) -> impl Iterator<Item = usize> {
        self.selected(selector)
            .filter(move |&bundle| self.window_against(selector, bundle).is_none())
    }

    /// A window closes only a bundle that has members. An empty one is placed elsewhere instead.
    fn window_against(&self, selector: BundleSelector, bundle: usize) -> Option<MaintenanceWindow> {
        let Assignment { id, node, .. } = self.assignments[bundle];
        self.nodes().window_on(node?)?;
        let window =
            self.snapshot.cluster().window_against_member(self.group, id, selector.lifetime);
        window.filter(|_| !self.group.bundles()[&id].members().is_empty())
    }

    /// Whether a bundle has space for a member, and lies where the member may run.
    fn has_space(&self, shape: &Shape, bundle: usize) -> bool {
        let own = &self.assignments[bundle];
        let kind = self.group.kind(own.id);
        !kind.is_spare
            && shape.size().within(&kind.resources.left_after(&own.used))
            && own.node.is_none_or(|node| shape.allows(node, self.nodes()))
    }

    /// What a member would take from the node: a pod slot if it shares, and what the bundle omits.
    fn extra_for(&self, shape: &Shape, bundle: usize) -> Resources {
        let own = &self.assignments[bundle];
        shape.size().beyond(&self.group.kind(own.id).shape.size().beyond(&own.used))
    }

    /// The resource of which a bundle's node has too little to let the member in.
    pub fn shortage(&self, shape: &Shape, bundle: usize) -> Option<Name> {
        let node = self.assignments[bundle].node?;
        let spare = self.spare.get(&node).unwrap_or(self.nodes()[node].free());
        let overbooked = || {
            let free = self.snapshot.ledger().unoccupied(node);
            shape.size().names().find(|name| free.get(name) < 0)
        };
        self.extra_for(shape, bundle).short_in(spare).or_else(overbooked).cloned()
    }

    /// How other pods, its volumes or its claims keep a member off a bundle's node.
    fn conflict(&self, shape: &Shape, bundle: usize) -> Option<Conflict> {
        let profile = shape.profile().filter(|profile| profile.is_constrained())?;
        PodFilter::new(&self.snapshot, profile, &self.assumed)
            .choosing(self.device_choice(bundle))
            .conflict(self.assignments[bundle].node?)
    }

    fn device_choice(&self, bundle: usize) -> DeviceChoice<'a> {
        let cluster = self.snapshot.cluster();
        let group = cluster.group_id(&self.group.facts().key);
        let held =
            group.and_then(|id| cluster.devices().of_bundle(id, self.assignments[bundle].id));
        held.map_or(DeviceChoice::Any, DeviceChoice::InBundle)
    }

    /// Whether a member lacks only devices of a bundle that the claim of an earlier member still has.
    fn awaits_deallocation(&self, shape: &Shape, bundle: usize) -> bool {
        let soon = Snapshot::new(self.snapshot.cluster(), Horizon::Soon);
        self.conflict(shape, bundle) == Some(Conflict::DevicesInUse)
            && self.assignments[bundle].node.is_some_and(|node| {
                soon.choose_devices(shape.profile(), node, self.device_choice(bundle)).is_some()
            })
    }

    /// The most that a member could add to its queue's usage.
    pub fn charge_for(&self, shape: &Shape, bundle: usize) -> Resources {
        let (mut charge, held) =
            (self.extra_for(shape, bundle), &self.group.kind(self.assignments[bundle].id).shape);
        let beside = shape
            .profile()
            .filter(|own| own.needs_devices())
            .and_then(|own| own.beside_bundle(held.profile()));
        beside.iter().flat_map(|own| &own.device_needs).for_each(|need| charge += &need.surcharge);
        charge
    }

    fn admits(&self, shape: &Shape, bundle: usize) -> bool {
        if !self.has_space(shape, bundle) {
            return false;
        }
        let Assignment { id, node, shapes, profiles, .. } = &self.assignments[bundle];
        match node.and_then(|node| self.nodes()[node].partition()) {
            Some(partition) => {
                self.shortage(shape, bundle).is_none()
                    && self.quota.covers(&self.charge_for(shape, bundle), partition)
                    && self.conflict(shape, bundle).is_none()
            }
            None => {
                let all = shapes.iter().chain([shape, &self.group.kind(*id).shape]);
                let may_share =
                    |own: &Profile| profiles.iter().all(|other| own.may_share_a_node_with(other));
                let is_alike = |other: &Shape| {
                    (other.rules(), other.profile()) == (shape.rules(), shape.profile())
                };
                shape.profile().is_none_or(may_share)
                    && (shapes.iter().all(is_alike) || self.some_node_allows(all))
            }
        }
    }

    fn try_assign(&mut self, pod: PodId, shape: &Shape, bundle: usize) -> bool {
        if !self.admits(shape, bundle) {
            return false;
        }
        let (extra, nodes) = (self.extra_for(shape, bundle), self.nodes());
        let (charge, choice) = (self.charge_for(shape, bundle), self.device_choice(bundle));
        let own = &mut self.assignments[bundle];
        if let Some(node) = own.node
            && let Some(partition) = nodes[node].partition()
            && !charge.is_empty()
        {
            *self.spare.entry(node).or_insert_with(|| nodes[node].free().clone()) -= &extra;
            self.quota.spend(&charge, partition);
        }
        if let Some((profile, node)) = shape.profile().zip(own.node) {
            self.assumed.admit_with(&self.snapshot, profile, node, choice);
        }
        own.profiles.extend(shape.profile().cloned());
        own.volume_order = self.assumed.len();
        own.newcomers.push(pod);
        own.used += shape.size();
        own.extra += &extra;
        if !own.shapes.contains(shape) {
            own.shapes.push(shape.clone());
        }
        true
    }

    fn some_node_allows<'s>(&self, shapes: impl IntoIterator<Item = &'s Shape> + Clone) -> bool {
        let nodes = self.nodes();
        nodes
            .live()
            .any(|(node, ..)| shapes.clone().into_iter().all(|shape| shape.allows(node, nodes)))
    }

    fn suitability(&self, shape: &Shape, kind: &BundleKind) -> Suitability {
        let lacking = |of: &Resources, from: &Resources, devices: bool| {
            of.names().filter(|name| from.get(name) == 0 && is_extended(name) == devices).count()
        };
        let (asked, held) = (shape.size(), kind.shape.size());
        let is_choice =
            self.group.facts().kinds.len() > 1 && self.group.bundles().len() < self.group.size();
        Suitability {
            no_node_allows_both: is_choice && !self.some_node_allows([shape, &kind.shape]),
            omitted_devices: lacking(asked, held, true),
            unasked_devices: lacking(held, asked, true),
            omitted: lacking(asked, held, false),
            unasked: lacking(held, asked, false),
        }
    }

    /// A member takes the tightest bundle. But members that wait for the group's placement, or use none
    /// of a bundle's resources, first take one bundle each, so that the strategy arranges them.
    fn crowding(&self, shape: &Shape, bundle: usize) -> (Amount, Bulk) {
        let own = &self.assignments[bundle];
        let named = &self.group.kind(own.id).resources;
        let packs = shape.size().asks_for_any_of(named) && self.group.is_whole();
        (if packs { 0 } else { own.used.get(&PODS) }, named.left_after(&own.used).bulk())
    }
}
