//! Chooses the node for one pod that is outside any bundle: a lone pod, or a member that overflows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::{Either, Itertools};
use rustc_hash::FxHashMap;

use super::accelerators::{strands_accelerators, wastes_accelerators};
use super::constraints::{AssumedPods, DeviceDrawbacks, PodFilter};
use super::group_request::{nodes_taken_by, overflow_domain};
use super::request::RequiredDomain;
use super::search::Steps;
use super::snapshot::Snapshot;
use crate::engine::cluster::{Bundle, Cluster, Holder, Node};
use crate::engine::model::{
    Amount, Bulk, FailureHistory, Lifetime, Name, NodeId, Penalty, PodClassId, PodFacts, PodId,
    Preference, Risk, Shape,
};

/// What placing one pod counts as in a pass.
const STEPS_PER_POD: u64 = 100;
/// Replicas with accelerators spread over so many nodes, which outlasts the loss of one, and then pack.
const NODES_FOR_REPLICAS: usize = 2;

/// Places the first pod of a class. `only_on` narrows the search to the nodes where capacity has come
/// free since the class was last tried.
pub fn place_pod(
    snapshot: &Snapshot,
    class: PodClassId,
    queue: &Name,
    only_on: Option<&[NodeId]>,
    steps: &mut Steps,
) -> Option<NodeId> {
    steps.spent += STEPS_PER_POD;
    let cluster = snapshot.cluster();
    let (pod, nobody) = (cluster[cluster.first_pod_of(class)?].facts(), AssumedPods::default());
    let scorer = NodeScorer {
        domain: overflow_domain(cluster, class),
        taken: nodes_taken_by(cluster, class.group()),
        ..NodeScorer::new(snapshot, pod, &nobody)
    };
    let quota = snapshot.remaining_quota(queue);
    let charge = pod.shape.most_charged();
    let partitions = || quota.partitions_for(&charge);
    partitions().next()?;
    let is_feasible = |&node: &NodeId| partitions().any(|own| scorer.score(node, own).is_some());
    if let Some(nominated) = snapshot.cleared_nodes().find(is_feasible) {
        return Some(nominated);
    }
    // A member that overflows prefers a node where its group has a bundle, so false sorts first.
    let best = partitions().filter_map(|partition| {
        let bundles = class.group().into_iter().flat_map(|group| cluster[group].bundles().values());
        let beside_group = scorer.best_of(bundles.map(Bundle::node), partition);
        if let Some(beside_group) = beside_group.filter(|own| own.drawbacks.risk == Risk::NONE) {
            return Some((false, beside_group));
        }
        let elsewhere = match only_on {
            Some(nodes) => scorer.best_of(nodes.iter().copied(), partition),
            None => scorer.best_in(partition, steps),
        };
        elsewhere.map(|score| (true, score))
    });
    let is_risky = |(_, score): &(bool, Score)| score.drawbacks.risk > Risk::NONE;
    let best = match quota.are_ranked {
        true => best.take_while_inclusive(is_risky).min_by_key(|(_, score)| score.drawbacks.risk),
        false => {
            best.min_by_key(|&(is_elsewhere, score)| (score.drawbacks.risk, is_elsewhere, score))
        }
    };
    best.map(|(_, score)| score.node)
}

/// Whether the first pod of a class fits this node, and no other node of its partition has fewer drawbacks.
pub fn is_as_good_as_any(cluster: &Cluster, class: PodClassId, queue: &Name, node: NodeId) -> bool {
    let (snapshot, nobody) = (Snapshot::now(cluster), AssumedPods::default());
    let Some((pod, partition)) = cluster.first_pod_of(class).zip(cluster.nodes()[node].partition())
    else {
        return false;
    };
    let pod = cluster[pod].facts();
    let scorer = NodeScorer::new(&snapshot, pod, &nobody);
    snapshot.remaining_quota(queue).partitions_for(&pod.shape.most_charged()).contains(partition)
        && scorer.score(node, partition).is_some_and(|own| {
            let best = scorer.best_in(partition, &mut Steps::new(0));
            best.is_none_or(|best| own.drawbacks <= best.drawbacks)
        })
}

/// The best of these nodes for a planned pod, in the partition that it was planned for. None for a pod
/// that is in a bundle or has volumes or devices, since those tie it to its node.
pub fn other_node_for(mut snapshot: Snapshot, id: PodId, candidates: &[&str]) -> Option<NodeId> {
    let (cluster, nobody) = (snapshot.cluster(), AssumedPods::default());
    let pod = cluster.pod(id).filter(|pod| pod.is_planned_and_unsent())?;
    let domain = overflow_domain(cluster, pod.plan()?.class);
    let mut taken = nodes_taken_by(cluster, pod.plan()?.class.group());
    taken.remove(&cluster.nodes().find(pod.state().node()?)?);
    if !pod.facts().claims.is_empty()
        || !pod.facts().device_claims.is_empty()
        || pod.record()?.bundle.is_some()
    {
        return None;
    }
    let partition = cluster.nodes()[cluster.ledger().hold(Holder::Pod(id))?.node?].partition()?;
    snapshot.lift(Holder::Pod(id));
    let known = candidates.iter().filter_map(|name| cluster.nodes().find(name));
    let scorer = NodeScorer { domain, taken, ..NodeScorer::new(&snapshot, pod.facts(), &nobody) };
    Some(scorer.best_of(known, partition)?.node)
}

/// Whether a planned pod's ports or anti-affinity conflict with a pod that was bound while it waited, by
/// another scheduler or a former leader.
pub fn meets_an_avoided_pod(cluster: &Cluster, id: PodId) -> bool {
    let pod = cluster.pod(id).filter(|pod| pod.is_planned_and_unsent());
    let profile =
        pod.and_then(|pod| pod.facts().shape.profile()).filter(|own| !own.avoids.is_empty());
    let node = || cluster.ledger().hold(Holder::Pod(id))?.node;
    let Some((profile, node)) = profile.and_then(|own| Some((own, node()?))) else { return false };
    let mut others = Snapshot::now(cluster);
    others.lift(Holder::Pod(id));
    profile.avoids.iter().any(|(term, _)| {
        let domain = term.scope.domain(node, cluster.nodes());
        domain.is_some_and(|domain| others.certain_matches(term.id, domain) > 0)
    })
}

/// Filters and scores nodes for one pod.
struct NodeScorer<'a> {
    snapshot: &'a Snapshot<'a>,
    shape: &'a Shape,
    lifetime: Lifetime,
    history: Option<&'a FailureHistory>,
    filter: Option<PodFilter<'a>>,
    domain: Option<RequiredDomain>,
    /// The nodes that the pod may not share with its gang.
    taken: BTreeMap<NodeId, u32>,
    /// How many of the pods that this one keeps apart from are on each node.
    siblings: Option<&'a FxHashMap<Name, u32>>,
    /// The pod asked for Spread.
    spreads: bool,
}

/// A feasible node. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    drawbacks: Drawbacks,
    /// The emptiest node is best under Spread, and otherwise the fullest.
    free: Either<Reverse<Bulk>, Bulk>,
    node: NodeId,
}

/// What speaks against a node, the gravest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Drawbacks {
    risk: Risk,
    penalty: Penalty,
    devices: DeviceDrawbacks,
    siblings_under_spread: u32,
    /// How many fewer bytes of the pod's input the node has than the best node.
    remote_input: Amount,
    wastes_accelerators: bool,
    siblings: u32,
    stranded_accelerators: Amount,
}

impl<'a> NodeScorer<'a> {
    fn new(snapshot: &'a Snapshot<'a>, pod: &'a PodFacts, nobody: &'a AssumedPods) -> Self {
        let preference = pod.work.as_ref().map_or(&Preference::Pack, |work| &work.preference);
        Self {
            snapshot,
            shape: &pod.shape,
            lifetime: pod.lifetime_with_grace(),
            history: pod.history().map(Rc::as_ref),
            filter: pod.shape.profile().map(|profile| PodFilter::new(snapshot, profile, nobody)),
            domain: None,
            taken: BTreeMap::new(),
            siblings: preference
                .owner()
                .and_then(|own| snapshot.cluster().pod_index().siblings(own)),
            spreads: matches!(preference, Preference::Spread(_)),
        }
    }

    /// Looks in order of free capacity, and so can stop at the first node without a drawback.
    fn best_in(&self, partition: &Name, steps: &mut Steps) -> Option<Score> {
        let open = self.snapshot.nodes().with_free(partition, self.shape.size().bulk());
        let in_order = if self.spreads { Either::Left(open.rev()) } else { Either::Right(open) };
        let is_attracted = self.filter.as_ref().is_some_and(PodFilter::is_attracted);
        let may_be_bettered =
            |score: &Score| is_attracted || score.drawbacks != Drawbacks::default();
        let scores =
            in_order.inspect(|_| steps.spent += 1).filter_map(|node| self.score(node, partition));
        scores.take_while_inclusive(may_be_bettered).min()
    }

    fn best_of(&self, nodes: impl Iterator<Item = NodeId>, partition: &Name) -> Option<Score> {
        nodes.filter_map(|node| self.score(node, partition)).min()
    }

    /// None if the pod cannot go there, or the node is in another partition.
    fn score(&self, id: NodeId, partition: &Name) -> Option<Score> {
        if self.taken.contains_key(&id) {
            return None;
        }
        let (node, size) = (self.snapshot.nodes().get(id)?, self.shape.size());
        let is_feasible = node.partition() == Some(partition)
            && self.snapshot.fits(self.shape, id)
            && self.snapshot.window_against(id, self.lifetime).is_none()
            && self
                .domain
                .as_ref()
                .is_none_or(|own| node.facts().is_some_and(|facts| own.includes(facts)));
        let devices = match &self.filter {
            _ if !is_feasible => None,
            Some(filter) => filter.selection_on(id).map(|selection| selection.drawbacks),
            None => Some(DeviceDrawbacks::default()),
        };
        devices.map(|devices| {
            let by_pods = self.filter.as_ref().map(|filter| filter.penalty(id));
            let siblings = self.siblings_to_avoid(node);
            let drawbacks = Drawbacks {
                risk: self.snapshot.cluster().risk(node.name(), self.history),
                penalty: self.shape.penalty(node) + by_pods.unwrap_or_default(),
                devices,
                siblings_under_spread: if self.spreads { siblings } else { 0 },
                remote_input: self.remote_input(node.name()),
                wastes_accelerators: wastes_accelerators(node, size),
                siblings,
                stranded_accelerators: strands_accelerators(node, size, node.free()),
            };
            let bulk = node.free().bulk();
            let free = if self.spreads { Either::Left(Reverse(bulk)) } else { Either::Right(bulk) };
            Score { drawbacks, free, node: id }
        })
    }

    fn siblings_to_avoid(&self, node: &Node) -> u32 {
        let Some(on_nodes) = self.siblings else { return 0 };
        let takes_accelerators =
            node.accelerators().iter().any(|name| self.shape.size().get(name) > 0);
        let packs = takes_accelerators && !self.spreads && on_nodes.len() >= NODES_FOR_REPLICAS;
        on_nodes.get(node.name()).copied().filter(|_| !packs).unwrap_or(0)
    }

    fn remote_input(&self, node: &Name) -> Amount {
        let inputs = self.shape.profile().map_or(&[][..], |profile| &profile.inputs);
        let bytes = |input: Option<&(Name, Amount)>| input.map_or(0, |input| input.1);
        bytes(inputs.first()) - bytes(inputs.iter().find(|input| input.0 == *node))
    }
}
