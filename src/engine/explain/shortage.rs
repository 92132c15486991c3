//! Finds the resource that is really scarce for a workload, and says who has it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::obstructions::{Obstructions, Rights};
use crate::api::Strategy;
use crate::api::names::DEFAULT_QUEUE;
use crate::engine::cluster::{Account, Cluster, Node, Nodes};
use crate::engine::model::{
    Amount, Name, NodeId, Obstruction, QueuedInfo, Resources, Scarcity, Shortage, Standing,
    Subject, Workload, by_importance, copies, is_accelerator,
};
use crate::engine::placement::{PlacementRequest, PodSet, Snapshot, StartOptions};
use crate::engine::scheduler::Engine;

/// Equal pods or bundles, and the nodes that they may use.
struct Demand<'a> {
    size: Resources,
    count: u32,
    most_on_a_node: u32,
    /// The label whose one domain must have them all.
    domain_key: Option<&'a Name>,
    nodes: Vec<(NodeId, &'a Node, &'a Resources)>,
}

impl<'a> Demand<'a> {
    fn all_of(
        cluster: &'a Cluster,
        request: &'a PlacementRequest,
        with_small_nodes: bool,
    ) -> Vec<Self> {
        let (nodes, snapshot) = (cluster.nodes(), Snapshot::now(cluster));
        let partitions = cluster.queues().partitions(&request.queue, nodes).names;
        let demand = |size: Resources, count, most_on_a_node, pod_sets: &[PodSet]| {
            let usable = nodes.live().filter(|&(id, _, facts)| {
                partitions.contains(&facts.partition)
                    && (with_small_nodes || size.fits_in(&facts.allocatable))
                    && pod_sets.iter().all(|pod_set| snapshot.allows(request, pod_set, id))
            });
            let nodes = usable.map(|(id, node, facts)| (id, node, &facts.allocatable)).collect();
            Self {
                size,
                count,
                most_on_a_node,
                domain_key: request.topology.required.as_ref(),
                nodes,
            }
        };
        if request.strategy == Strategy::StrictPack {
            return vec![demand(request.total(), 1, 1, &request.pod_sets)];
        }
        let demands = request.pod_sets.iter().map(|own| {
            let most_on_a_node = if request.is_one_to_a_node(own) { 1 } else { own.count() };
            demand(own.size.clone(), own.count(), most_on_a_node, std::slice::from_ref(own))
        });
        demands.collect()
    }

    /// How many fit, given how many each node takes by what it has free and what it has in all.
    fn fit(&self, key: Option<&Name>, on_node: impl Fn(&Resources, &Resources) -> u32) -> u32 {
        let mut by_domain: FxHashMap<Option<&Name>, u32> = FxHashMap::default();
        for (_, node, allocatable) in &self.nodes {
            let sum = by_domain.entry(key.and_then(|key| node.label(key))).or_default();
            *sum = sum.saturating_add(on_node(node.free(), allocatable)).min(self.count);
        }
        by_domain.into_values().max().unwrap_or(0)
    }

    /// Whether fewer fit in what is free of these resources than would fit on empty nodes.
    fn is_blocked_by(&self, asked: &Resources, key: Option<&Name>, most_on_a_node: u32) -> bool {
        let if_empty =
            |_: &Resources, all: &Resources| self.size.copies_in(all).min(most_on_a_node);
        let now =
            |free: &Resources, all: &Resources| asked.copies_in(free).min(if_empty(free, all));
        self.fit(key, now) < self.fit(key, if_empty)
    }

    /// How one resource blocks the demand, whatever is free of the others.
    fn scarcity_of(&self, resource: &Name) -> Option<Scarcity> {
        let asked = &self.size.filter(|name, _| name == resource);
        if !self.is_blocked_by(asked, self.domain_key, self.most_on_a_node) {
            None
        } else if self.is_blocked_by(asked, None, self.count) {
            Some(Scarcity::Fragmented(asked.get(resource)))
        } else if self.is_blocked_by(asked, None, self.most_on_a_node) {
            Some(Scarcity::OnTooFewNodes)
        } else {
            self.domain_key.cloned().map(Scarcity::SplitOverDomains)
        }
    }

    /// For a demand that is blocked only because some nodes lack one resource and some another: the
    /// most important of them, and what the nodes that have that one lack.
    fn stranded(&self) -> Option<(&Name, Scarcity)> {
        if !self.is_blocked_by(&self.size, self.domain_key, self.most_on_a_node) {
            return None;
        }
        let of = |name: &Name, room: &Resources| copies(self.size.get(name), room.get(name));
        let in_order = || self.size.names().sorted_by_key(|name| by_importance(name));
        let resource = in_order().find(|name| {
            let mut nodes = self.nodes.iter();
            nodes.any(|(_, node, all)| {
                of(name, node.free()) < self.size.copies_in(all).min(self.most_on_a_node)
            })
        })?;
        let lacking = in_order().min_by_key(|other| {
            let is_worse = |(_, node, _): &&(_, &Node, _)| {
                of(other, node.free()) < of(resource, node.free()).min(self.most_on_a_node)
            };
            Reverse(self.nodes.iter().filter(is_worse).count())
        });
        Some((resource, Scarcity::Stranded(lacking.filter(|&other| other != resource)?.clone())))
    }
}

/// For each size that a subject asks for, how many of its pods or bundles the free capacity does not hold.
pub fn unplaced_by_size(engine: &Engine, subject: Subject) -> Vec<(Resources, u32)> {
    let cluster = engine.cluster();
    let options = cluster
        .workload_of(subject)
        .and_then(|own| StartOptions::of(cluster, own, engine.workloads().info(own)?));
    let demands = options.iter().flat_map(|own| Demand::all_of(cluster, own.least(), false));
    let unplaced = demands.map(|own| {
        let fit = own.fit(None, |free, _| own.size.copies_in(free).min(own.most_on_a_node));
        (own.size, own.count - fit)
    });
    unplaced.collect()
}

/// A scarce resource, and the demands for which it is scarce.
type Finding<'a> = (&'a Name, Scarcity, &'a [Demand<'a>]);

/// The nodes on which any demand asks for this resource.
fn nodes_for(demands: &[Demand], resource: &Name) -> FixedBitSet {
    let asking = demands.iter().filter(|demand| demand.size.get(resource) > 0);
    asking.flat_map(|demand| demand.nodes.iter().map(|(id, ..)| id.0)).collect()
}

fn needed_by(demands: &[Demand], resource: &Name) -> Amount {
    let each = demands.iter().map(|own| own.size.get(resource).saturating_mul(own.count.into()));
    each.fold(0, Amount::saturating_add)
}

fn free_of(node: &Node, resource: &Name) -> Amount {
    node.free().get(resource).max(0)
}

fn capacity_of(node: &Node, resource: &Name) -> Amount {
    node.facts().map_or(0, |facts| facts.allocatable.get(resource))
}

fn sum(
    nodes: &Nodes,
    among: &FixedBitSet,
    resource: &Name,
    of: fn(&Node, &Name) -> Amount,
) -> Amount {
    among.ones().map(|id| of(&nodes[NodeId(id)], resource)).sum()
}

/// The most important resource of which too little is free, or free in the wrong places.
fn scarce_now<'a>(
    nodes: &Nodes,
    demands: &'a [Demand],
    total: &'a Resources,
) -> Option<Finding<'a>> {
    let by_itself = total.names().sorted_by_key(|name| by_importance(name)).find_map(|resource| {
        let too_little = all_and_each(demands).find(|some| {
            let usable = nodes_for(some, resource);
            let [free, capacity] =
                [free_of, capacity_of].map(|of| sum(nodes, &usable, resource, of));
            free < needed_by(some, resource).min(capacity)
        });
        too_little.map(|some| (resource, Scarcity::TooLittle, some)).or_else(|| {
            demands.chunks(1).find_map(|one| Some((resource, one[0].scarcity_of(resource)?, one)))
        })
    });
    by_itself.or_else(|| {
        let stranded = demands.chunks(1).filter_map(|one| {
            one[0].stranded().map(|(resource, scarcity)| (resource, scarcity, one))
        });
        stranded.min_by_key(|own| by_importance(own.0))
    })
}

/// The most important resource of which even empty nodes have too little.
fn scarce_for_ever<'a>(
    nodes: &Nodes,
    demands: &'a [Demand],
    total: &'a Resources,
) -> Option<Finding<'a>> {
    total.names().sorted_by_key(|name| by_importance(name)).find_map(|resource| {
        let too_small = demands.chunks(1).find_map(|one| {
            let largest = one[0].nodes.iter().map(|(.., all)| all.get(resource)).max()?;
            let each = one[0].size.get(resource);
            (largest < each).then_some((resource, Scarcity::NodesTooSmall { each, largest }, one))
        });
        too_small.or_else(|| {
            all_and_each(demands).find_map(|some| {
                let capacity = sum(nodes, &nodes_for(some, resource), resource, capacity_of);
                (1..needed_by(some, resource)).contains(&capacity).then_some((
                    resource,
                    Scarcity::ClusterTooSmall(capacity),
                    some,
                ))
            })
        })
    })
}

fn all_and_each<'a>(demands: &'a [Demand<'a>]) -> impl Iterator<Item = &'a [Demand<'a>]> {
    [demands].into_iter().chain(demands.chunks(1).filter(|_| demands.len() > 1))
}

/// None if the workload does not lack resources, as when ports or cordons are all that block it.
/// `never_fits` says that it would not fit empty nodes either.
pub fn shortage_for(
    cluster: &Cluster,
    workload: Workload,
    info: &QueuedInfo,
    never_fits: bool,
    obstructions: &Obstructions,
) -> Option<Shortage> {
    let options = StartOptions::of(cluster, workload, info)?;
    let (nodes, total) = (cluster.nodes(), options.least().total());
    let demands = Demand::all_of(cluster, options.least(), never_fits);
    let (resource, scarcity, blocked) = match never_fits {
        true => scarce_for_ever(nodes, &demands, &total)?,
        false => scarce_now(nodes, &demands, &total)?,
    };
    let usable = nodes_for(blocked, resource);
    let partitions = usable.ones().filter_map(|id| nodes[NodeId(id)].partition()).collect();
    let standing = standing(cluster, &info.queue, resource, &partitions);
    let rights = Rights::new(cluster, info, &standing);
    let mut obstructed = BTreeMap::new();
    for (own, amount) in usable.ones().flat_map(|id| obstructions.on(NodeId(id), resource)) {
        if rights.is_hindered_by(own) {
            *obstructed.entry(own.by).or_default() += amount;
        }
    }
    // DaemonSets have a little CPU and memory on every node, which is not worth a sentence.
    let capacity = sum(nodes, &usable, resource, capacity_of);
    obstructed.retain(|by, amount| {
        *by != Obstruction::OtherScheduler || is_accelerator(resource) || *amount >= capacity / 10
    });
    let offered = if never_fits { capacity_of } else { free_of };
    let mut elsewhere = nodes.live().filter(|(id, ..)| !usable.contains(id.0));
    Some(Shortage {
        resource: resource.clone(),
        free: sum(nodes, &usable, resource, free_of),
        needed: total.get(resource),
        needed_by_some: Some(needed_by(blocked, resource))
            .filter(|&some| some < total.get(resource)),
        scarcity,
        has_more_elsewhere: elsewhere.any(|(_, node, _)| offered(node, resource) > 0),
        obstructions: obstructed,
        declines_to_preempt: rights.could_reclaim() && !info.may_preempt,
        standing,
    })
}

/// A queue's rivals are the branches of the tree beside its own, since those are what it reclaims from.
fn standing(
    cluster: &Cluster,
    own: &Name,
    resource: &Name,
    partitions: &BTreeSet<&Name>,
) -> Standing {
    let (queues, books) = (cluster.queues(), cluster.ledger().books());
    let guaranteed = |queue: &Name| -> Amount {
        partitions.iter().map(|partition| queues.guarantee(queue, partition).get(resource)).sum()
    };
    let used = |queue: &Name| -> Amount {
        let accounts = partitions.iter().map(|partition| Account::queue(queue, Some(partition)));
        accounts
            .map(|own| books.all.get(&own).get(resource) - books.nominated.get(&own).get(resource))
            .sum()
    };
    let (lineage, default) = (queues.lineage(own), Name::from(DEFAULT_QUEUE));
    let all = queues.names().filter(|&name| *name != default).chain([&default]);
    let rivals = all.filter(|queue| {
        !lineage.contains(queue)
            && queues.get(queue).parent.as_ref().is_none_or(|parent| lineage.contains(parent))
    });
    let borrowing = rivals.map(|queue| (queue.clone(), used(queue) - guaranteed(queue)));
    let queue = lineage.iter().find(|queue| guaranteed(queue) > 0).unwrap_or(own);
    Standing {
        queue: queue.clone(),
        used: used(queue),
        guaranteed: queues.names().any(|any| guaranteed(any) > 0).then(|| guaranteed(queue)),
        rivals: (borrowing.filter(|(_, amount)| *amount > 0))
            .sorted_by_key(|(queue, amount)| (Reverse(*amount), queue.clone()))
            .collect(),
    }
}
