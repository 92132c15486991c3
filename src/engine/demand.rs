//! What a piece of work needs in order to start, and the search for it in a trial.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::allowance::Allowance;
use super::book::{Account, Book};
use super::ledger::Hold;
use super::nodes::{NodeId, Nodes};
use super::queues::Charges;
use super::resources::GROUPS;
use super::search::{Bin, Failure, Item, Problem, Steps};
use super::trial::Trial;
use super::{Ending, Engine, GroupId, Name, Resources, Shape};
use crate::api::Strategy;

/// Missing bundles that are alike, their waiting members considered. A lone pod is a lot of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Lot {
    pub kind: usize,
    pub indexes: Vec<u32>,
    pub size: Resources,
    /// The kind's shape, then the members'.
    pub shapes: Vec<Shape>,
    /// The only one that it may use.
    pub partition: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub queue: Name,
    pub lots: Vec<Lot>,
    pub strategy: Strategy,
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
    }
}

impl Demand {
    pub fn for_pod(shape: &Shape, queue: Name, group: Option<GroupId>) -> Self {
        let (size, shapes) = (shape.size().clone(), vec![shape.clone()]);
        let lots = vec![Lot { kind: 0, indexes: vec![0], size, shapes, partition: None }];
        let (strategy, held) = Default::default();
        Self { queue, lots, strategy, group, held, is_new_group: false }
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
        let on_nodes = placement
            .iter()
            .map(|spot| (Some(spot.node), self.lots[spot.lot].size.times(spot.count)));
        let tenure = self.is_new_group.then(|| (None, Resources::one_group()));
        let hold = |(node, room)| Hold { node, room, queue: Some(self.queue), ending };
        on_nodes.chain(tenure).map(hold).collect()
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

impl Trial<'_> {
    pub fn allowance_for(&self, demand: &Demand) -> Allowance {
        let mut allowance = self.allowance(demand.queue);
        // A kind is mended where it lies, even if the queue no longer lists that partition.
        for partition in demand.lots.iter().filter_map(|lot| lot.partition) {
            if allowance.left_in(partition).is_none() {
                allowance
                    .partitions
                    .push((partition, self.quota_left(demand.queue, Some(partition))));
            }
        }
        allowance
    }

    pub fn place(&self, demand: &Demand, steps: &mut Steps) -> Result<Placement, Failure> {
        steps.spent += 10;
        let Allowance { overall, partitions, is_ranked } = self.allowance_for(demand);
        if !demand.charge().within(&overall) {
            return Err(Failure::Impossible);
        }
        let (mut nodes, mut bins) = (Vec::new(), Vec::new());
        for (pool, (partition, left)) in partitions.iter().enumerate() {
            for (node, room) in self.bins_in(*partition, left, demand, steps) {
                nodes.push(node);
                bins.push(Bin { room, pool, held: demand.held.get(&node).copied().unwrap_or(0) });
            }
        }
        steps.spent += (nodes.len() * demand.lots.len()) as u64 + u64::from(demand.count());
        let items = demand.lots.iter().map(|lot| {
            let allowed = nodes.iter().positions(|&node| lot.allows(node, self.nodes())).collect();
            Item { size: lot.size.clone(), count: lot.count(), family: lot.kind, allowed }
        });
        let problem = Problem {
            items: items.collect(),
            bins,
            pools: partitions.into_iter().map(|(_, left)| left).collect(),
            pools_are_ranked: is_ranked,
            strategy: demand.strategy,
        };
        let picks = problem.solve(steps)?.into_iter().sorted_by_key(|pick| pick.bin);
        Ok(picks
            .map(|pick| Spot { lot: pick.item, node: nodes[pick.bin], count: pick.count })
            .collect())
    }

    /// The nodes that may take a bundle or have one, with their room, the preferred ones first.
    fn bins_in(
        &self,
        partition: Name,
        quota_left: &Resources,
        demand: &Demand,
        steps: &mut Steps,
    ) -> Vec<(NodeId, Resources)> {
        let nodes = self.nodes();
        let may_go_here = |lot: &&Lot| {
            lot.partition.is_none_or(|p| p == partition) && lot.size.within(quota_left)
        };
        let lots = demand.lots.iter().filter(may_go_here).collect_vec();
        let held = demand.held.keys().copied();
        let held = held.filter(|&n| nodes.get(n).and_then(|n| n.partition()) == Some(partition));
        let mut bins = held.map(|node| (node, self.room_on(node).into_owned())).collect_vec();
        let Some(smallest) = lots.iter().map(|lot| lot.size.bulk()).min() else { return bins };

        let wants_room = matches!(demand.strategy, Strategy::Spread | Strategy::StrictSpread);
        let first_will_do = demand.count() == 1 && !wants_room;
        for node in self.candidates(partition, smallest).filter(|n| !demand.held.contains_key(n)) {
            steps.spent += 1;
            let room = self.room_on(node);
            if lots.iter().any(|lot| lot.size.fits_in(&room) && lot.allows(node, nodes)) {
                bins.push((node, room.into_owned()));
                if first_will_do {
                    break;
                }
            }
        }
        if wants_room {
            bins.sort_by_cached_key(|(_, room)| Reverse(room.bulk()));
        }
        bins
    }
}
