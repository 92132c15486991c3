//! A placement group's state: which bundles it holds, and who sits in them.

use std::collections::{BTreeMap, BTreeSet};

use super::lines::LineId;
use super::matching::Wish;
use super::nodes::NodeId;
use super::setback::Setback;
use super::tallies::Tally;
use super::{
    BindingRecord, BundleId, BundleKind, BundleRef, Ending, GroupFacts, GroupRef, Lifetime,
    Membership, Name, PodFacts, PodId, Reason, Resources, Shape, Text, Time,
};
use crate::api::GroupPhase;

#[derive(Clone)]
pub struct Group {
    pub facts: GroupFacts,
    /// None while it holds nothing.
    pub tenure: Option<Tenure>,
    /// Its phase while it holds nothing.
    pub without_tenure: GroupPhase,
    /// It lacks bundles because it was asked for more, and has lost none.
    pub is_growing: bool,
    /// What its members are told, if it lost its last reservation to preemption.
    pub preemption: Option<Text>,
    /// The queue for whose guarantee its room was taken back.
    pub guarantor: Option<Name>,
    /// Those that lie on a node.
    pub bundles: BTreeMap<BundleId, Bundle>,
    /// How many of each kind do.
    pub placed: Vec<u32>,
    /// Its waiting members.
    pub lines: BTreeSet<LineId>,
    pub setback: Option<Setback>,
    /// How many lots it asked for in its last turn: none before its first.
    pub lots_tried: usize,
    /// How many bundles it has given up since its status was last recorded.
    pub vacated: usize,
    /// As its holds have it.
    pub ending: Ending,
    pub idle_since: Option<Time>,
    /// When its maxRuntime or idleTimeout runs out.
    pub expiry: Option<Time>,
    pub tally: Option<(Name, Tally)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tenure {
    pub queue: Name,
    pub since: Time,
}

#[derive(Clone)]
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
        !self.is_spare && size.within(&self.resources)
    }
}

impl Group {
    pub fn new(facts: GroupFacts) -> Self {
        Self {
            placed: vec![0; facts.kinds.len()],
            facts,
            tenure: None,
            without_tenure: GroupPhase::Pending,
            is_growing: false,
            preemption: None,
            guarantor: None,
            bundles: BTreeMap::new(),
            lines: BTreeSet::new(),
            setback: None,
            lots_tried: 0,
            vacated: 0,
            ending: Ending::Unknown,
            idle_since: None,
            expiry: None,
            tally: None,
        }
    }

    /// With every bundle that it may have.
    pub fn size(&self) -> usize {
        self.facts.kinds.iter().map(|kind| kind.count as usize).sum()
    }

    /// For each kind, how many more it must have.
    pub fn lacking(&self) -> impl Iterator<Item = u32> {
        self.facts.kinds.iter().zip(&self.placed).map(|(kind, &n)| kind.min_count.saturating_sub(n))
    }

    pub fn is_whole(&self) -> bool {
        self.tenure.is_some() && self.lacking().all(|lacking| lacking == 0)
    }

    /// Whether members may be bound.
    pub fn is_open(&self) -> bool {
        self.is_whole() || self.is_growing
    }

    pub fn is_under_repair(&self) -> bool {
        self.tenure.is_some() && !self.is_open()
    }

    pub fn phase(&self) -> GroupPhase {
        match self.tenure {
            None => self.without_tenure,
            Some(_) if self.is_whole() => GroupPhase::Reserved,
            Some(_) => GroupPhase::Repairing,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        Some(self.tenure?.since + self.facts.max_runtime?)
    }

    /// Of the bundles that it gets next.
    pub fn lifetime(&self) -> Lifetime {
        let from_start = self.facts.max_runtime.map(Lifetime::AtMost);
        self.deadline().map(Lifetime::Until).or(from_start).unwrap_or_default()
    }

    /// The bundles beyond each kind's minCount, of those that pass a test, the highest indexes first.
    pub fn surplus_among(
        &self,
        passes: impl Fn(&Bundle) -> bool + Copy,
    ) -> impl Iterator<Item = BundleId> {
        self.facts.kinds.iter().enumerate().flat_map(move |(kind, facts)| {
            let of_kind =
                self.bundles.range(BundleId { kind, index: 0 }..BundleId { kind, index: u32::MAX });
            let passing = of_kind.rev().filter(move |(_, bundle)| passes(bundle));
            passing
                .take(self.placed[kind].saturating_sub(facts.min_count) as usize)
                .map(|(&id, _)| id)
        })
    }

    /// Whether a bundle that it does not have yet could hold this member.
    pub fn could_grow_for(&self, shape: &Shape, wish: Wish) -> bool {
        self.facts.kinds.iter().enumerate().any(|(kind, facts)| {
            let is_missing = |index| {
                index < facts.count && !self.bundles.contains_key(&BundleId { kind, index })
            };
            self.placed[kind] < facts.count
                && facts.could_hold(shape.size())
                && wish.kind.is_none_or(|wished| wished == kind)
                && wish.index.is_none_or(is_missing)
        })
    }

    /// All of them, placed or not, in order.
    pub fn bundle_ids(&self) -> impl Iterator<Item = BundleId> + '_ {
        let kinds = self.facts.kinds.iter().enumerate();
        kinds.flat_map(|(kind, facts)| (0..facts.count).map(move |index| BundleId { kind, index }))
    }

    /// Whether it is within its kind's count.
    pub fn may_have(&self, id: BundleId) -> bool {
        id.index < self.facts.kinds[id.kind].count
    }

    pub fn bundle_id(&self, bundle: &BundleRef) -> Option<BundleId> {
        let kind = self.facts.kinds.iter().position(|kind| kind.name == bundle.name)?;
        Some(BundleId { kind, index: bundle.index })
    }

    pub fn bundle_ref(&self, id: BundleId) -> BundleRef {
        BundleRef { name: self.facts.kinds[id.kind].name.clone(), index: id.index }
    }

    /// What a member's binding records. One that overflows has no bundle.
    pub fn record(&self, queue: Name, bundle: Option<BundleId>) -> BindingRecord {
        let group = GroupRef { name: self.facts.key.name.clone(), uid: self.facts.uid.clone() };
        let bundle = bundle.map(|id| self.bundle_ref(id));
        BindingRecord { queue, group: Some(group), bundle, reclaimed_for: None }
    }

    /// The bundles that a member asks for, if any of them could hold it.
    pub fn wish_of(&self, shape: &Shape, labels: Option<&Membership>) -> Result<Wish, Box<Reason>> {
        let group = || self.facts.key.name.clone();
        if let Some(problem) = &self.facts.problem {
            return Err(
                Reason::GroupWaits(group(), Box::new(Reason::Invalid(problem.clone()))).into()
            );
        }
        if self.phase() == GroupPhase::Finished {
            return Err(Reason::GroupFinished(group()).into());
        }
        let (name, index) = labels.map(|l| (l.bundle.clone(), l.index)).unwrap_or_default();
        let kinds = self.facts.kinds.iter().enumerate().filter(|(_, kind)| {
            name.as_ref().is_none_or(|name| kind.name == *name)
                && index.is_none_or(|i| i < kind.count)
        });
        let Some((first, largest)) = kinds.clone().max_by_key(|(_, kind)| kind.resources.bulk())
        else {
            if self.facts.lets_misfits_overflow {
                return Ok(Wish { kind: Some(self.facts.kinds.len()), index });
            }
            return Err(Reason::NoSuchBundle { group: group(), name, index }.into());
        };
        if !self.facts.lets_misfits_overflow
            && !kinds.clone().any(|(_, kind)| kind.could_hold(shape.size()))
        {
            let (size, largest) = (shape.size().clone(), largest.resources.clone());
            return Err(Reason::LargerThanBundles { group: group(), size, largest }.into());
        }
        Ok(Wish { kind: name.map(|_| first), index })
    }
}
