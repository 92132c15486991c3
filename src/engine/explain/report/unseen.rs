//! What other schedulers and autoscalers cannot see: the capacity that groups hold or lack without a pod
//! to show for it, and the limits on where Berth would place a pod.

use std::hash::Hash;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::api::Strategy;
use crate::engine::cluster::{Cluster, Holder};
use crate::engine::model::{
    BundleId, GroupFacts, GroupId, HOSTNAME, Key, Name, NodeRules, Resources, class_counted_by,
};
use crate::engine::placement::group_options;
use crate::engine::scheduler::Engine;

/// The part of a bundle that no member is about to use.
pub struct IdleBundle<'a> {
    pub group: &'a GroupFacts,
    pub kind: usize,
    pub index: u32,
    pub resources: Resources,
}

/// What a group lacks, where no pending pods show that.
pub struct Shortfall<'a> {
    pub group: &'a GroupFacts,
    pub missing: Vec<MissingBundles>,
    pub confinement: Confinement,
    /// Under StrictSpread, the values of the spread label that the group's other bundles have taken.
    pub taken_domains: Vec<Name>,
}

/// Equal bundles that a group lacks.
pub struct MissingBundles {
    pub size: Resources,
    pub count: u32,
    /// The rules of the bundles, and then of their members.
    pub rules: Vec<NodeRules>,
    /// Their members' ports or anti-affinity keep them on different nodes.
    pub are_apart: bool,
}

/// Where Berth would place a pod, beyond what the pod's own rules say. An autoscaler must know that, or
/// it adds nodes that the pod may not use. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    /// Empty allows any partition.
    pub partitions: Vec<Name>,
    /// A node label and its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<(Name, Name)>,
}

impl Confinement {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this rules out no node that the other allows.
    pub fn covers(&self, other: &Self) -> bool {
        let has_partitions = !other.partitions.is_empty()
            && other.partitions.iter().all(|name| self.partitions.contains(name));
        (self.partitions.is_empty() || has_partitions)
            && (self.domain.is_none() || other.domain == self.domain)
    }
}

/// The partitions to which a pod is confined by its queue. Those in which its group holds bundles count too.
pub fn confining_partitions(
    engine: &Engine,
    queue: Option<&Name>,
    namespace: &Name,
    group: Option<&Key>,
) -> Vec<Name> {
    let (cluster, nodes) = (engine.cluster(), engine.cluster().nodes());
    let group = group.and_then(|key| cluster.group(cluster.group_id(key)?));
    let bundles = group.iter().flat_map(|group| group.bundles().values());
    let held = bundles.filter_map(|bundle| nodes[bundle.node()].facts());
    let listed = cluster
        .queues()
        .resolve(queue, namespace)
        .map(|own| cluster.queues().partitions(&own, nodes));
    let mut partitions =
        listed.filter(|listed| listed.are_ranked).map(|listed| listed.names).unwrap_or_default();
    if !partitions.is_empty() {
        partitions.extend(held.map(|node| node.partition.clone()));
    }
    partitions.into_iter().unique().collect()
}

/// A member that waits for its volumes is not about to use its bundle.
pub fn idle_bundles_on<'a>(engine: &'a Engine, node: &Name) -> Vec<IdleBundle<'a>> {
    let cluster = engine.cluster();
    let bundles = holders_on(cluster, node).filter_map(|holder| {
        let Holder::Bundle(group, id) = holder else { return None };
        let group = &cluster[group];
        let coming = group.bundles()[&id]
            .members()
            .iter()
            .filter(|&&pod| cluster.volume_wait(pod).is_none());
        let used: Resources =
            coming.flat_map(|&pod| cluster[pod].facts().shape.size().iter()).collect();
        // A placeholder claim holds what a class serves.
        let by_plugins =
            group.kind(id).resources.filter(|name, _| !cluster.devices().serves(node, name));
        let (resources, BundleId { kind, index }) = (by_plugins.beyond(&used), id);
        (!resources.is_empty()).then_some(IdleBundle {
            group: group.facts(),
            kind,
            index,
            resources,
        })
    });
    bundles.collect()
}

/// Whether a pod is about to be bound to a node, or may be once a group's status has let go of a bundle there.
pub fn expects_binding_on(engine: &Engine, node: &Name) -> bool {
    let cluster = engine.cluster();
    holders_on(cluster, node).any(|holder| match holder {
        Holder::Pod(id) => cluster.node_of(id).is_none() && cluster.volume_wait(id).is_none(),
        other => matches!(other, Holder::Vacated(..)),
    })
}

/// Whether a group's pending pods would not show an autoscaler what it lacks: they are too few, or each
/// could fit by itself although a rule of the group is in the way.
pub fn needs_placeholders(engine: &Engine, id: GroupId) -> bool {
    let cluster = engine.cluster();
    let Some(group) = cluster.group(id) else { return false };
    let GroupFacts { strategy, topology, .. } = group.facts();
    let is_strict = matches!(strategy, Strategy::StrictPack | Strategy::StrictSpread)
        || topology.required.is_some()
        || topology.segment.is_some();
    let pending: usize = cluster.member_classes(group).map(|(.., class)| class.size()).sum();
    pending == 0
        || (!group.is_open() && (is_strict || pending < group.lacking().sum::<u32>() as usize))
}

pub fn shortfall(engine: &Engine, id: GroupId) -> Option<Shortfall<'_>> {
    let cluster = engine.cluster();
    let group = cluster.group(id).filter(|_| needs_placeholders(engine, id))?;
    let options = group_options(cluster, id, &cluster.queue_of(group)?)?;
    let (facts, request) = (group.facts(), options.least());
    let missing = request.pod_sets.iter().map(|pod_set| MissingBundles {
        size: pod_set.size.without_pod_slots().filter(|name, _| class_counted_by(name).is_none()),
        count: pod_set.count(),
        rules: pod_set.shapes.iter().map(|shape| shape.rules().clone()).collect(),
        are_apart: pod_set.members.iter().any(|member| member.is_one_to_a_node()),
    });
    let spread_by = facts.topology.spread_by.clone().unwrap_or(HOSTNAME.into());
    let held = request.held.keys().filter(|_| facts.strategy == Strategy::StrictSpread);
    Some(Shortfall {
        group: facts,
        missing: missing.collect(),
        confinement: Confinement {
            partitions: confining_partitions(
                engine,
                facts.queue.as_ref(),
                &facts.key.namespace,
                Some(&facts.key),
            ),
            domain: facts.topology.required.as_ref().and_then(|key| {
                let mut nodes = group.bundles().values().map(|own| &cluster.nodes()[own.node()]);
                Some((key.clone(), nodes.find_map(|node| node.label(key))?.clone()))
            }),
        },
        taken_domains: held
            .filter_map(|&node| cluster.nodes()[node].label(&spread_by))
            .unique()
            .cloned()
            .collect(),
    })
}

fn holders_on(cluster: &Cluster, node: &Name) -> impl Iterator<Item = Holder> {
    cluster.nodes().find(node).into_iter().flat_map(|node| cluster.ledger().holders_on(node))
}
