//! What a workload needs in order to start, and where it would go.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::group_request::{admitting_queue, group_options, nodes_taken_by, overflow_domain};
use super::matching::Assignment;
use super::search::steps_for;
use super::segments::{SegmentPart, split_into_segments};
use crate::api::Strategy;
use crate::engine::cluster::{Account, Book, Cluster, Hold, Ledger, Nodes};
use crate::engine::model::{
    Charges, Ending, FailureHistory, GROUPS, GroupFacts, GroupId, Lifetime, Name, NeedSource,
    NodeFacts, NodeId, PodClassId, PodFacts, Profile, QueuedInfo, Resources, Risk, Shape, TermId,
    Topology, Urgency, Workload,
};

/// Missing bundles that are alike in size and rules, their pending members considered. A lone pod is a
/// pod set of one.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub kind: usize,
    /// The indexes of the bundles within their kind.
    pub indexes: Vec<u32>,
    /// The size of each bundle, with what its members take from the node besides.
    pub size: Resources,
    /// The kind's shape, then the members' shapes.
    pub shapes: Vec<Shape>,
    /// The profiles of the members of each bundle, as far as they have one. If the bundles need devices,
    /// their own profile comes first.
    pub members: Vec<Profile>,
    /// The only partition that the pod set may use.
    pub partition: Option<Name>,
    /// The nodes must be in each of these. That of a required topology level comes first.
    pub domains: SmallVec<[RequiredDomain; 1]>,
    pub segments: Option<SegmentPart>,
}

/// Some bundles must all be on nodes with one value of this label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequiredDomain {
    pub key: Name,
    /// None while any value will do.
    pub value: Option<Name>,
}

impl RequiredDomain {
    pub fn includes(&self, node: &NodeFacts) -> bool {
        node.label(&self.key)
            .is_some_and(|own| self.value.as_ref().is_none_or(|value| value == own))
    }
}

/// Pod sets that must be placed all together or not at all.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacementRequest {
    pub queue: Name,
    pub pod_sets: Vec<PodSet>,
    pub strategy: Strategy,
    pub topology: Topology,
    /// The group that the request is for, or that its pod overflows.
    pub group: Option<GroupId>,
    /// How many of the group's bundles each node has already.
    pub held: BTreeMap<NodeId, u32>,
    /// Whether the request adds to the groups that count against `maxGroups`.
    pub is_new_group: bool,
    /// How long what is placed would run.
    pub lifetime: Lifetime,
    pub history: Option<Rc<FailureHistory>>,
}

/// Some bundles of one pod set, on one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    pub pod_set: usize,
    pub node: NodeId,
    pub count: u32,
}

pub type Placement = Vec<Allocation>;

/// The ways in which a workload could start.
pub struct StartOptions {
    /// From the most that the workload wants to the least that will do. Never empty.
    pub requests: Vec<PlacementRequest>,
    /// For a group, the members that its new bundles would take.
    pub assignments: Vec<Assignment>,
}

impl StartOptions {
    /// None if the workload cannot start, however much capacity is free.
    pub fn of(cluster: &Cluster, workload: Workload, info: &QueuedInfo) -> Option<Self> {
        let left = match cluster.nominations().book_of(workload) {
            // Its victims are leaving already, so no earlier work of its user holds it back.
            Some(nominated) if info.rank.urgency == Urgency::New => {
                let mut left = cluster.left_for_user(&info.queue, &info.user, None);
                left.top_up(nominated.get(&Account::queue(&info.queue, None)));
                left
            }
            _ => cluster.left_for_workload(workload, info),
        };
        // A group that grows may do so by less than it asks for.
        if !(cluster.is_growth(workload) || info.size.within(&left)) {
            return None;
        }
        let mut options = Self::whatever_the_user(cluster, workload, info)?;
        options.requests.retain(|request| left.is_empty() || request.charge().within(&left));
        (!options.requests.is_empty()).then_some(options)
    }

    /// The options if the limits of the workload's user did not count.
    pub fn whatever_the_user(
        cluster: &Cluster,
        workload: Workload,
        info: &QueuedInfo,
    ) -> Option<Self> {
        match workload {
            Workload::Pods(id) => {
                let pod = cluster[cluster.first_pod_of(id)?].facts();
                cluster.queues().refusal(&info.queue, &info.namespace).is_none().then(|| Self {
                    requests: vec![PlacementRequest::for_pod(cluster, id, pod, info.queue.clone())],
                    assignments: Vec::new(),
                })
            }
            Workload::Group(id) => group_options(cluster, id, &admitting_queue(cluster, id).ok()?),
        }
    }

    /// The least with which the workload would start.
    pub fn least(&self) -> &PlacementRequest {
        &self.requests[self.requests.len() - 1]
    }

    /// The steps for all of the workload's searches together. Only a small minimum earns the most.
    pub fn steps(&self) -> u64 {
        steps_for(if self.least().is_new_group { self.least() } else { &self.requests[0] }.count())
    }
}

impl PodSet {
    pub fn count(&self) -> u32 {
        self.indexes.len() as u32
    }

    /// The most that the claims of all the bundles could be charged beyond their size.
    fn surcharge(&self) -> Resources {
        let needs = self.members.iter().flat_map(|member| &member.device_needs);
        let own = needs.filter(|need| !matches!(need.source, NeedSource::Shared(_)));
        own.flat_map(|need| need.surcharge.times(self.count())).collect()
    }

    /// Whether a node passes the static filters of the bundles and all their members.
    pub fn allows(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.shapes.iter().all(|shape| shape.allows(node, nodes))
            && self.partition.as_ref().is_none_or(|own| nodes[node].partition() == Some(own))
            && self
                .domains
                .iter()
                .all(|domain| nodes[node].facts().is_some_and(|facts| domain.includes(facts)))
    }
}

impl PlacementRequest {
    fn for_pod(cluster: &Cluster, class: PodClassId, pod: &PodFacts, queue: Name) -> Self {
        let (group, shape) = (class.group(), &pod.shape);
        let held = nodes_taken_by(cluster, group);
        let pod_set = PodSet {
            kind: 0,
            indexes: vec![0],
            size: shape.size().clone(),
            shapes: vec![shape.clone()],
            members: shape.profile().into_iter().cloned().collect(),
            partition: None,
            domains: overflow_domain(cluster, class).into_iter().collect(),
            segments: None,
        };
        Self {
            queue,
            pod_sets: vec![pod_set],
            strategy: if held.is_empty() { Strategy::Pack } else { Strategy::StrictSpread },
            topology: Topology::default(),
            group,
            held,
            is_new_group: false,
            lifetime: pod.lifetime_with_grace(),
            history: pod.history().cloned(),
        }
    }

    /// A request for the least of a group that does not exist yet, without the rules of any members.
    pub fn for_bundles(group: &GroupFacts, queue: Name) -> Self {
        let domain = group.topology.required.clone().map(|key| RequiredDomain { key, value: None });
        let pod_sets = group.kinds.iter().enumerate().map(|(kind, own)| PodSet {
            kind,
            indexes: (0..own.min_count).collect(),
            size: own.shape.size().clone(),
            shapes: vec![own.shape.clone()],
            members: Vec::new(),
            partition: None,
            domains: domain.iter().cloned().collect(),
            segments: None,
        });
        let (strategy, topology, held) = (group.strategy, group.topology.clone(), BTreeMap::new());
        Self {
            queue,
            pod_sets: split_into_segments(pod_sets.collect(), topology.segment.as_ref(), |_| None),
            strategy,
            topology,
            group: None,
            held,
            is_new_group: true,
            lifetime: Lifetime::Unknown,
            history: None,
        }
    }

    /// The same request, for other pod sets.
    pub fn with_pod_sets(&self, pod_sets: Vec<PodSet>) -> Self {
        let (queue, topology) = (self.queue.clone(), self.topology.clone());
        Self {
            queue,
            pod_sets,
            topology,
            held: self.held.clone(),
            history: self.history.clone(),
            ..*self
        }
    }

    /// The domain of the required topology level.
    pub fn required_domain(&self) -> Option<&RequiredDomain> {
        self.pod_sets.first()?.domains.first().filter(|_| self.topology.required.is_some())
    }

    pub fn risk(&self, node: NodeId, cluster: &Cluster) -> Risk {
        cluster.risk(cluster.nodes()[node].name(), self.history.as_deref())
    }

    pub fn spreads(&self) -> bool {
        matches!(self.strategy, Strategy::Spread | Strategy::StrictSpread)
    }

    /// The label over whose domains the request spreads, if those are not nodes.
    pub fn spread_key(&self) -> Option<&Name> {
        self.topology.spread_by.as_ref().filter(|_| self.spreads())
    }

    /// The members of one bundle of each pod set.
    /// Whether two requests differ at most in what they prefer.
    pub fn needs_the_same_as(&self, other: &Self) -> bool {
        let without_preferences = |own: &Self| Self {
            topology: Topology { preferred: Vec::new(), ..own.topology.clone() },
            ..own.clone()
        };
        self == other || without_preferences(self) == without_preferences(other)
    }

    pub fn members(&self) -> impl Iterator<Item = &Profile> {
        self.pod_sets.iter().flat_map(|pod_set| &pod_set.members)
    }

    /// The members of all the bundles of an allocation.
    pub fn members_at(&self, at: &Allocation) -> impl Iterator<Item = &Profile> + use<'_> {
        std::iter::repeat_n(&self.pod_sets[at.pod_set].members, at.count as usize).flatten()
    }

    /// The members of all the bundles of a placement, each with its node.
    pub fn members_in<'a>(
        &'a self,
        placement: &'a [Allocation],
    ) -> impl Iterator<Item = (&'a Profile, NodeId)> {
        placement.iter().flat_map(|at| self.members_at(at).map(|profile| (profile, at.node)))
    }

    pub fn is_constrained(&self) -> bool {
        self.members().any(|member| member.is_constrained())
    }

    pub fn needs_devices(&self) -> bool {
        self.members().any(|member| member.needs_devices())
    }

    /// The most that the claims of these pod sets could be charged beyond their sizes. A shared claim counts once.
    fn surcharge_of<'s>(pod_sets: impl Iterator<Item = &'s PodSet> + Clone) -> Resources {
        let shared =
            pod_sets.clone().flat_map(|own| &own.members).flat_map(|member| member.shared_claims());
        let shared = shared.unique_by(|(key, _)| *key).flat_map(|(_, surcharge)| surcharge.clone());
        pod_sets.flat_map(PodSet::surcharge).chain(shared).collect()
    }

    pub fn surcharge(&self) -> Resources {
        Self::surcharge_of(self.pod_sets.iter())
    }

    /// Whether several members have a profile, so that their rules could be about each other.
    pub fn has_several_profiles(&self) -> bool {
        self.pod_sets.iter().map(|own| own.members.len() * own.indexes.len()).sum::<usize>() > 1
    }

    /// The terms that one member may find matched by another.
    pub fn terms_matched_within(&self) -> FxHashSet<TermId> {
        let members = self.has_several_profiles().then(|| self.members()).into_iter().flatten();
        members.flat_map(|member| &member.matches).map(|term| term.id).collect()
    }

    /// Whether some member has a soft rule about other members.
    pub fn has_soft_rules_within(&self) -> bool {
        let matched = self.terms_matched_within();
        self.members().flat_map(|member| member.soft_terms()).any(|term| matched.contains(&term))
    }

    /// The request, confined to the nodes with one value of a label.
    pub fn pinned_to(&self, key: &Name, value: &Name) -> Self {
        let mut pinned = self.clone();
        for pod_set in &mut pinned.pod_sets {
            pod_set.domains.push(RequiredDomain { key: key.clone(), value: Some(value.clone()) });
        }
        pinned
    }

    /// A request for one pod, made a request for so many equal pods.
    pub fn repeated(&self, count: u32) -> Self {
        let mut repeated = self.clone();
        repeated.pod_sets.iter_mut().for_each(|pod_set| pod_set.indexes = (0..count).collect());
        repeated
    }

    /// Whether no two bundles of a pod set may share a node.
    pub fn is_one_to_a_node(&self, pod_set: &PodSet) -> bool {
        self.strategy == Strategy::StrictSpread
            || pod_set.members.iter().any(|member| member.is_one_to_a_node())
    }

    /// How many bundles the request is for.
    pub fn count(&self) -> u32 {
        self.pod_sets.iter().map(PodSet::count).sum()
    }

    pub fn total(&self) -> Resources {
        self.pod_sets.iter().flat_map(|pod_set| pod_set.size.times(pod_set.count())).collect()
    }

    /// The most that the request adds to its queue's usage over all partitions.
    pub fn charge(&self) -> Resources {
        self.total()
            .iter()
            .chain(self.surcharge().iter())
            .chain(self.is_new_group.then(|| (&*GROUPS, 1)))
            .collect()
    }

    /// What the pod sets that are confined to a partition take there.
    pub fn charges(&self) -> Charges {
        let mut charges = Charges::new();
        for pod_set in &self.pod_sets {
            if let Some(partition) = &pod_set.partition {
                *charges.entry(partition.clone()).or_default() +=
                    &pod_set.size.times(pod_set.count());
            }
        }
        for (partition, charge) in charges.iter_mut().filter(|_| self.needs_devices()) {
            *charge += &Self::surcharge_of(
                self.pod_sets.iter().filter(|own| own.partition.as_ref() == Some(partition)),
            );
        }
        charges
    }

    /// What a request from [`Self::per_partition`] asks of one queue's limits.
    pub fn quota_in(&self, queue: &Name) -> Book {
        let by_partition =
            self.charges().into_iter().map(|(partition, size)| (Some(partition), size));
        let all = by_partition.chain([(None, self.charge())]);
        all.map(|(partition, size)| (Account::Queue(queue.clone(), partition), size)).collect()
    }

    /// What the request would hold, placed like this.
    pub fn holds(&self, placement: &[Allocation], ending: Ending) -> Vec<Hold> {
        let hold = |node, resources: Resources| {
            Hold::new(node, resources, Some(self.queue.clone()), ending)
        };
        let on_nodes = placement.iter().map(|at| Hold {
            profiles: self.members_at(at).cloned().collect(),
            ..hold(Some(at.node), self.pod_sets[at.pod_set].size.times(at.count))
        });
        on_nodes.chain(self.is_new_group.then(|| hold(None, Resources::one_group()))).collect()
    }

    /// What the request would take of each node and each queue, placed like this.
    pub fn needs(&self, placement: &[Allocation], ledger: &Ledger) -> Book {
        ledger.book_of(&self.holds(placement, Ending::Unknown))
    }
}
