//! Filters and scores nodes for one pod, by the pods that a snapshot has on them and near them.

use std::iter::once_with;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::allocator::{DeviceChoice, DeviceSelection};
use super::assumed_pods::AssumedPods;
use super::clearance::Clearance;
use crate::engine::model::{
    Conflict, Domain, NodeId, Penalty, Profile, SpreadConstraint, TermId, TopologyScope,
    TopologyTerm,
};
use crate::engine::placement::snapshot::{Horizon, Snapshot};

pub struct PodFilter<'a> {
    snapshot: &'a Snapshot<'a>,
    assumed: &'a AssumedPods,
    profile: &'a Profile,
    choice: DeviceChoice<'a>,
    enforces_affinity: bool,
    /// For each hard spread constraint, the most matching pods that a domain may have already.
    ceilings: SmallVec<[i32; 2]>,
    /// For each soft spread constraint, the fewest matching pods that any domain has.
    soft_floors: SmallVec<[i32; 2]>,
}

impl<'a> PodFilter<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, profile: &'a Profile, assumed: &'a AssumedPods) -> Self {
        let (choice, ceilings, soft_floors) = Default::default();
        let mut own = Self {
            snapshot,
            assumed,
            profile,
            choice,
            enforces_affinity: true,
            ceilings,
            soft_floors,
        };
        own.enforces_affinity = profile.requires.iter().any(|term| {
            !profile.matches(term.id) || own.certain_matches(term.id, Domain::Cluster) > 0
        });
        own.ceilings = profile.spreads.iter().map(|spread| own.ceiling(spread)).collect();
        own.soft_floors = profile.soft_spreads.iter().map(|term| own.floor(term)).collect();
        own
    }

    pub fn choosing(self, choice: DeviceChoice<'a>) -> Self {
        Self { choice, ..self }
    }

    pub fn profile(&self) -> &'a Profile {
        self.profile
    }

    /// Leaves out the rules that pods which are yet to be placed could satisfy.
    pub fn expecting(mut self, may_come: impl Fn(TermId) -> bool) -> Self {
        self.enforces_affinity &= !self.profile.requires.iter().any(|term| may_come(term.id));
        for (spread, ceiling) in self.profile.spreads.iter().zip(&mut self.ceilings) {
            if may_come(spread.term.id) {
                *ceiling = i32::MAX;
            }
        }
        self
    }

    /// False for the first of some pods that have affinity to each other, which may go anywhere.
    pub fn enforces_affinity(&self) -> bool {
        self.enforces_affinity
    }

    pub fn passes(&self, node: NodeId) -> bool {
        self.selection_on(node).is_some()
    }

    /// The devices that the pod would get on a node. None if it may not go there.
    pub fn selection_on(&self, node: NodeId) -> Option<DeviceSelection> {
        let is_excluded = |own: &Clearance| own.excludes(self.profile, node, self.snapshot.nodes());
        let is_open = self.conflicts_besides_devices(node).next().is_none()
            && !self.snapshot.clearances().any(is_excluded);
        is_open.then(|| self.allocate(node))?
    }

    pub(in crate::engine::placement) fn allocate(&self, node: NodeId) -> Option<DeviceSelection> {
        self.assumed.allocate(self.snapshot, self.profile, node, self.choice)
    }

    pub fn conflict(&self, node: NodeId) -> Option<Conflict> {
        self.conflicts(node).next()
    }

    pub fn conflicts(&self, node: NodeId) -> impl Iterator<Item = Conflict> {
        let of_devices =
            once_with(move || self.allocate(node).is_none().then_some(Conflict::DevicesInUse));
        self.conflicts_besides_devices(node).chain(of_devices.flatten())
    }

    fn conflicts_besides_devices(&self, node: NodeId) -> impl Iterator<Item = Conflict> {
        let (nodes, profile) = (self.snapshot.nodes(), self.profile);
        let avoided = profile.avoids.iter().filter_map(move |(term, conflict)| {
            let domain = term.scope.domain(node, nodes)?;
            (self.possible_matches(term.id, domain) > 0).then(|| conflict.clone())
        });
        let in_domain = move |term: &TopologyTerm, passes: &dyn Fn(Domain) -> bool, conflict| match (
            term.scope.domain(node, nodes),
            &term.scope,
        ) {
            (None, TopologyScope::Label(key)) => Some(Conflict::Unlabelled(key.clone())),
            (domain, _) => (!domain.is_some_and(passes)).then_some(conflict),
        };
        let unmet = profile.requires.iter().filter_map(move |term| {
            let is_met =
                |domain| !self.enforces_affinity || self.certain_matches(term.id, domain) > 0;
            in_domain(term, &is_met, Conflict::Affinity)
        });
        let spreads = profile.spreads.iter().zip(&self.ceilings);
        let skewed = spreads.filter_map(move |(SpreadConstraint { term, .. }, &most)| {
            in_domain(
                term,
                &|domain| self.possible_matches(term.id, domain) <= most,
                Conflict::Spread,
            )
        });
        let storage = once_with(move || {
            let volumes = self.snapshot.storage().choose(
                &profile.open_claims,
                &nodes[node],
                self.assumed.volumes(),
            );
            [
                self.exceeds_attach_limit(node).then_some(Conflict::AttachLimit),
                volumes.is_none().then_some(Conflict::NoVolume),
            ]
        });
        avoided.chain(unmet).chain(skewed).chain(storage.flatten().flatten())
    }

    /// How far the pods on and near a node go against this pod's soft rules.
    pub fn penalty(&self, node: NodeId) -> Penalty {
        let near = |term: &TopologyTerm| {
            let domain = term.scope.domain(node, self.snapshot.nodes())?;
            Some(i64::from(self.certain_matches(term.id, domain)))
        };
        let preferred = self.profile.prefers.iter();
        let liking: i64 =
            preferred.map(|(term, weight)| near(term).unwrap_or(0) * i64::from(*weight)).sum();
        let skews = (self.profile.soft_spreads.iter().zip(&self.soft_floors))
            .map(|(term, &floor)| near(term).unwrap_or(i32::MAX.into()) - i64::from(floor));
        Penalty { taints: 0, dislike: -liking, skew: skews.map(|skew| skew.max(0)).sum() }
    }

    /// Whether preferred affinity may make some node better than one that has no penalty.
    pub fn is_attracted(&self) -> bool {
        let mut liked = self.profile.prefers.iter().filter(|(_, weight)| *weight > 0);
        liked.any(|(term, _)| self.certain_matches(term.id, Domain::Cluster) > 0)
    }

    /// The matching pods that may be in a domain: the count for rules that pods can break.
    pub fn possible_matches(&self, term: TermId, domain: Domain) -> i32 {
        self.snapshot.possible_matches(term, domain) + self.assumed.count(term, domain)
    }

    /// The matching pods that can be relied on to be in a domain: the count for rules that need pods.
    fn certain_matches(&self, term: TermId, domain: Domain) -> i32 {
        self.snapshot.certain_matches(term, domain) + self.assumed.count(term, domain)
    }

    fn ceiling(&self, spread: &SpreadConstraint) -> i32 {
        let SpreadConstraint { term, max_skew, min_domains, selects_itself } = spread;
        let has_enough = term.domains(self.snapshot.nodes()).len() >= *min_domains;
        let floor = if has_enough { self.floor(term) } else { 0 };
        floor.saturating_add(*max_skew) - i32::from(*selects_itself)
    }

    /// The fewest matching pods in any of a spread constraint's domains.
    fn floor(&self, term: &TopologyTerm) -> i32 {
        let domains = term.domains(self.snapshot.nodes());
        let counts = domains.iter().map(|&domain| {
            self.certain_matches(term.id, domain).min(self.possible_matches(term.id, domain))
        });
        counts.take_while_inclusive(|&count| count > 0).min().unwrap_or(0)
    }

    fn exceeds_attach_limit(&self, node: NodeId) -> bool {
        let (ledger, storage) = (self.snapshot.ledger(), self.snapshot.storage());
        let (name, here) = (ledger.nodes()[node].name(), Domain::Node(node));
        self.profile.attachments.iter().any(|own| {
            let Some(limit) = storage.attach_limit(name, &own.driver) else { return false };
            let holds = ledger.holders_on(node).filter_map(|holder| ledger.hold(holder));
            let profiles = holds.flat_map(|hold| hold.profiles.iter()).chain(self.assumed.on(node));
            let in_use = profiles.flat_map(|profile| &profile.attachments);
            // A volume stays attached for a while after its last pod has gone.
            let lingering = storage.attached_to(name).filter(|volume| {
                matches!(self.snapshot.horizon(), Horizon::Now | Horizon::Soon)
                    && ledger.books().all.count(volume.id, here) == 0
            });
            let attached =
                in_use.filter(|volume| self.possible_matches(volume.id, here) > 0).chain(lingering);
            let promised = self.snapshot.clearances().flat_map(|own| own.attachments_on(node));
            let mut attached: FxHashSet<_> = attached.chain(promised).collect();
            let is_new = !attached.contains(own);
            attached.extend(&self.profile.attachments);
            is_new && attached.iter().filter(|volume| volume.driver == own.driver).count() > limit
        })
    }
}
