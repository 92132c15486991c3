//! What the capacity of each node is doing, and why a pod is where it is.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::holdings::Occupant;
use crate::engine::cluster::Holder;
use crate::engine::model::{
    Amount, BundleRef, Charges, Ending, MEMORY, Measure, Name, NodeFacts, PodId, Preference,
    Resources,
};
use crate::engine::scheduler::Engine;

pub struct NodeUsage<'a> {
    pub name: &'a Name,
    pub facts: &'a NodeFacts,
    /// What pods take.
    pub used: Resources,
    /// What is held for pods that have not come.
    pub reserved: Resources,
    /// What is free, and kept for a pending workload.
    pub earmarked: Resources,
}

/// What speaks for the node that a pod has.
pub struct NodeChoice {
    pub node: Name,
    pub partition: Name,
    /// The bundle that the pod is assigned to.
    pub bundle: Option<BundleRef>,
    /// How many nodes the pod's rules, size and queue allow, and how many there are.
    pub suitable: (usize, usize),
    pub preference: Preference,
    pub local_input: Option<Measure>,
}

pub fn node_usage(engine: &Engine) -> impl Iterator<Item = NodeUsage<'_>> {
    let (ledger, limits) =
        (engine.cluster().ledger(), engine.earmarks().limits_on_nodes(Ending::Never));
    ledger.nodes().live().map(move |(id, node, facts)| {
        let [mut used, mut reserved, mut promised] = Default::default();
        for (holder, hold) in
            ledger.holders_on(id).filter_map(|holder| Some((holder, ledger.hold(holder)?)))
        {
            let is_used = matches!(holder, Holder::Pod(_) | Holder::Claim(_));
            let sum: &mut Resources = if is_used { &mut used } else { &mut reserved };
            *sum += &*hold.resources;
        }
        limits.iter().for_each(|limit| promised += limit.needs.on(id));
        let at_most = |amounts: &Resources, most: &Resources| {
            amounts.beyond(&amounts.beyond(&most.positive()))
        };
        // A preemptor's nomination overlaps its victims.
        let reserved = at_most(&reserved, &facts.allocatable.beyond(&used));
        NodeUsage {
            name: node.name(),
            facts,
            earmarked: at_most(&promised, node.free()),
            used,
            reserved,
        }
    })
}

/// One claim on a node's capacity.
pub struct NodeClaim {
    pub kind: ClaimKind,
    pub occupant: Occupant,
    /// None for another scheduler's pod.
    pub queue: Option<Name>,
    pub resources: Resources,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ClaimKind {
    Running,
    /// A group's idle bundles, or what is held for a preemptor.
    Reserved,
    Earmarked,
}

/// What runs on a node, and what is reserved or earmarked there for whom.
pub fn claims_on(engine: &Engine, node: &Name) -> Vec<NodeClaim> {
    let (cluster, ledger) = (engine.cluster(), engine.cluster().ledger());
    let Some(node) = cluster.nodes().find(node) else { return Vec::new() };
    let running =
        |pod| Some((ClaimKind::Running, Occupant::Pod(cluster.pod(pod)?.facts().key.clone())));
    let held = ledger.holders_on(node).filter_map(|holder| {
        let (kind, occupant) = match holder {
            Holder::Pod(pod) => running(pod)?,
            Holder::Claim(_) => running(cluster.payer_of(holder)?)?,
            Holder::Nomination(id, _) => {
                let preemptor = cluster.nominations().get(id)?.workload;
                (ClaimKind::Reserved, Occupant::waiting(cluster, preemptor)?)
            }
            _ => (ClaimKind::Reserved, Occupant::holding(cluster, holder)?),
        };
        let hold = ledger.hold(holder)?;
        Some(((kind, occupant, hold.queue.clone()), &*hold.resources))
    });
    let earmarked = engine.earmarks().iter().filter_map(|(workload, earmark)| {
        let (occupant, queue) = (Occupant::waiting(cluster, workload)?, &earmark.request().queue);
        Some((
            (ClaimKind::Earmarked, occupant, Some(queue.clone())),
            earmark.promise()?.needs().on(node),
        ))
    });
    let mut sums: BTreeMap<_, Resources> = BTreeMap::new();
    for (claim, resources) in held.chain(earmarked) {
        *sums.entry(claim).or_default() += resources;
    }
    let claims = sums.into_iter().filter(|((kind, ..), sum)| {
        *kind == ClaimKind::Running || !sum.without_pod_slots().is_empty()
    });
    claims
        .map(|((kind, occupant, queue), resources)| NodeClaim { kind, occupant, queue, resources })
        .collect()
}

/// What other schedulers' pods hold in each partition.
pub fn held_by_other_schedulers(engine: &Engine) -> Charges {
    let (cluster, mut sums) = (engine.cluster(), Charges::new());
    for (holder, hold) in cluster.ledger().holds() {
        if let (Holder::Pod(_) | Holder::Claim(_), None) = (holder, &hold.queue)
            && let Some(partition) = hold.node.and_then(|node| cluster.nodes()[node].partition())
        {
            *sums.entry(partition.clone()).or_default() += &hold.resources.without_pod_slots();
        }
    }
    sums
}

pub fn node_choice(engine: &Engine, id: PodId) -> Option<NodeChoice> {
    let (cluster, nodes) = (engine.cluster(), engine.cluster().nodes());
    let pod = cluster.pod(id)?;
    let (node, work, shape) = (pod.state().node()?, pod.facts().work.as_ref()?, &pod.facts().shape);
    let partitions = cluster.queues().partitions(pod.state().queue.as_ref()?, nodes).names;
    let suitable = nodes.live().filter(|&(id, _, facts)| {
        partitions.contains(&facts.partition)
            && shape.size().fits_in(&facts.allocatable)
            && shape.allows(id, nodes)
    });
    let inputs = work.locality.iter().flat_map(|locality| &locality.inputs);
    let local: Option<Amount> = inputs.filter(|input| input.0 == *node).map(|input| input.1).sum1();
    Some(NodeChoice {
        node: node.clone(),
        partition: nodes.facts_of(node)?.partition.clone(),
        bundle: pod.state().bundle().and_then(|_| pod.record()?.bundle.clone()),
        suitable: (suitable.count(), nodes.live().count()),
        preference: work.preference.clone(),
        local_input: local.map(|bytes| Measure(MEMORY.clone(), bytes)),
    })
}
