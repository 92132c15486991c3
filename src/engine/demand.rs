//! What a piece of work needs in order to start.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::book::{Account, Book};
use super::ledger::Hold;
use super::nodes::{NodeId, Nodes};
use super::peers::{Mark, Profile};
use super::queues::Charges;
use super::resources::GROUPS;
use super::{Ending, Engine, GroupId, Name, NodeFacts, Resources, Shape, Topology};
use crate::api::Strategy;

/// Missing bundles that are alike, their waiting members considered. A lone pod is a lot of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Lot {
    pub kind: usize,
    pub indexes: Vec<u32>,
    pub size: Resources,
    /// The kind's shape, then the members'.
    pub shapes: Vec<Shape>,
    /// Of the members of each bundle, as far as they have one.
    pub members: Vec<Profile>,
    /// The only one that it may use.
    pub partition: Option<Name>,
    pub domain: Option<RequiredDomain>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequiredDomain {
    pub key: Name,
    /// None while any will do.
    pub value: Option<Name>,
}

impl RequiredDomain {
    pub fn includes(self, node: &NodeFacts) -> bool {
        node.label(self.key).is_some_and(|own| self.value.is_none_or(|value| value == own))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub queue: Name,
    pub lots: Vec<Lot>,
    pub strategy: Strategy,
    pub topology: Topology,
    /// The group that it is for, or overflows.
    pub group: Option<GroupId>,
    /// How many of the group's bundles each node has already.
    pub held: BTreeMap<NodeId, u32>,
    /// Whether it adds to the groups that are reserved.
    pub is_new_group: bool,
}

/// Some of one lot, on one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spot {
    pub lot: usize,
    pub node: NodeId,
    pub count: u32,
}

pub type Placement = Vec<Spot>;

impl Lot {
    pub fn count(&self) -> u32 {
        self.indexes.len() as u32
    }

    pub fn allows(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.shapes.iter().all(|shape| shape.allows(node, nodes))
            && self.partition.is_none_or(|partition| nodes[node].partition() == Some(partition))
            && self.domain.is_none_or(|domain| {
                nodes[node].facts.as_ref().is_some_and(|facts| domain.includes(facts))
            })
    }
}

impl Demand {
    pub fn for_pod(shape: &Shape, queue: Name, group: Option<GroupId>) -> Self {
        let (size, shapes) = (shape.size().clone(), vec![shape.clone()]);
        let members = shape.profile().into_iter().cloned().collect();
        let (partition, domain, strategy, topology, held) = Default::default();
        let lots =
            vec![Lot { kind: 0, indexes: vec![0], size, shapes, members, partition, domain }];
        Self { queue, lots, strategy, topology, group, held, is_new_group: false }
    }

    pub fn spreads(&self) -> bool {
        matches!(self.strategy, Strategy::Spread | Strategy::StrictSpread)
    }

    /// The label over whose domains it spreads, if those are not nodes.
    pub fn spread_key(&self) -> Option<Name> {
        self.topology.spread_by.filter(|_| self.spreads())
    }

    /// Once for each lot.
    pub fn members(&self) -> impl Iterator<Item = &Profile> {
        self.lots.iter().flat_map(|lot| &lot.members)
    }

    pub fn members_at(&self, spot: &Spot) -> impl Iterator<Item = &Profile> + use<'_> {
        std::iter::repeat_n(&self.lots[spot.lot].members, spot.count as usize).flatten()
    }

    pub fn is_constrained(&self) -> bool {
        self.members().any(|member| member.is_constrained())
    }

    /// Whether it has several members that could matter to each other.
    pub fn has_fellows(&self) -> bool {
        self.lots.iter().map(|lot| lot.members.len() * lot.indexes.len()).sum::<usize>() > 1
    }

    pub fn marks_worn_by_fellows(&self) -> FxHashSet<Mark> {
        let fellows = self.has_fellows().then(|| self.members()).into_iter().flatten();
        fellows.flat_map(|member| &member.wears).map(|badge| badge.mark).collect()
    }

    pub fn has_taste_for_fellows(&self) -> bool {
        let worn = self.marks_worn_by_fellows();
        self.members().flat_map(|member| member.tastes()).any(|mark| worn.contains(&mark))
    }

    /// In one domain of its required level.
    pub fn pinned_to(&self, value: Name) -> Self {
        let mut pinned = self.clone();
        let domains = pinned.lots.iter_mut().filter_map(|lot| lot.domain.as_mut());
        domains.for_each(|domain| domain.value = Some(value));
        pinned
    }

    pub fn count(&self) -> u32 {
        self.lots.iter().map(Lot::count).sum()
    }

    pub fn total(&self) -> Resources {
        self.lots.iter().flat_map(|lot| lot.size.times(lot.count()).iter().collect_vec()).collect()
    }

    /// What it adds to its queue's usage over all partitions.
    pub fn charge(&self) -> Resources {
        self.total().iter().chain(self.is_new_group.then(|| (*GROUPS, 1))).collect()
    }

    /// Of the lots that are confined to a partition.
    pub fn charges(&self) -> Charges {
        let mut charges = Charges::new();
        for lot in &self.lots {
            if let Some(partition) = lot.partition {
                *charges.entry(partition).or_default() += &lot.size.times(lot.count());
            }
        }
        charges
    }

    /// What it asks of one queue's limits, once it is confined.
    pub fn quota_in(&self, queue: Name) -> Book {
        let by_partition = self.charges().into_iter().map(|(p, size)| (Some(p), size));
        let all = by_partition.chain([(None, self.charge())]);
        all.map(|(partition, size)| (Account::Queue(queue, partition), size)).collect()
    }

    /// What it would hold, placed like this.
    pub fn holds(&self, placement: &[Spot], ending: Ending) -> Vec<Hold> {
        let queue = Some(self.queue);
        let hold =
            |node, room, profiles| Hold { node, room: Rc::new(room), queue, ending, profiles };
        let on_nodes = placement.iter().map(|spot| {
            let room = self.lots[spot.lot].size.times(spot.count);
            hold(Some(spot.node), room, self.members_at(spot).cloned().collect())
        });
        let tenure = self.is_new_group.then(|| hold(None, Resources::one_group(), Box::default()));
        on_nodes.chain(tenure).collect()
    }
}

impl Engine {
    /// The demand with each kind in one partition, in one way for each partition that it could use.
    /// A kind that cannot go there takes the first partition that it can.
    pub(super) fn confinements(&self, demand: &Demand) -> Vec<Demand> {
        let nodes = self.ledger.nodes();
        let (allowed, _) = self.queues.partitions(demand.queue, nodes);
        let kinds = demand.lots.iter().into_group_map_by(|lot| lot.kind);
        let choices: BTreeMap<usize, Vec<Name>> = (kinds.into_iter())
            .map(|(kind, lots)| {
                let shapes = || lots.iter().flat_map(|lot| &lot.shapes);
                let suits = |name: &Name| shapes().all(|s| s.partitions(nodes).contains(name));
                let fixed = lots.iter().find_map(|lot| lot.partition);
                (
                    kind,
                    fixed.map_or_else(
                        || allowed.iter().copied().filter(suits).collect(),
                        |p| vec![p],
                    ),
                )
            })
            .collect();
        let ways = choices.values().flatten().filter_map(|wanted| {
            let choose = |lot: &Lot| {
                let choices = &choices[&lot.kind];
                choices.iter().find(|&choice| choice == wanted).or(choices.first()).copied()
            };
            demand.lots.iter().map(choose).collect::<Option<Vec<Name>>>()
        });
        let confine = |partitions: Vec<Name>| {
            let mut confined = demand.clone();
            confined.lots.iter_mut().zip(partitions).for_each(|(lot, p)| lot.partition = Some(p));
            confined
        };
        ways.unique().map(confine).collect()
    }

    pub(super) fn needs_of(&self, demand: &Demand, placement: &[Spot]) -> Book {
        self.ledger.book_of(&demand.holds(placement, Ending::Unknown))
    }
}
