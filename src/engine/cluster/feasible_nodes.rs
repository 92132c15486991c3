//! Applies shapes and topology terms to the cluster's nodes. The results are cached until a node changes.

use std::cell::RefMut;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use smallvec::SmallVec;

use super::nodes::{Node, Nodes};
use crate::engine::model::{
    Domain, Fingerprint, Name, NeedSource, NodeId, Penalty, QueuedInfo, Shape, TermId,
    TopologyScope, TopologyTerm,
};

impl Shape {
    /// Whether the node is live and passes the static filters: labels, taints, volumes and locality.
    pub fn allows(&self, node: NodeId, nodes: &Nodes) -> bool {
        let feasible = self.feasible_nodes_cache().get(nodes.version(), |feasible, as_of| {
            for (id, node) in nodes.changed_since(as_of) {
                let passes = node
                    .facts()
                    .is_some_and(|own| self.rules().mismatch(node.name(), own).is_none());
                feasible.grow(id.0 + 1);
                feasible.set(id.0, passes);
            }
        });
        feasible.contains(node.0)
            && nodes.get(node).is_some_and(|node| {
                node.facts().is_some_and(|facts| self.data_mismatch(node.name(), facts).is_none())
            })
    }

    /// The partitions with a node that could take this shape if the node were empty.
    pub fn partitions(&self, nodes: &Nodes) -> SmallVec<[Name; 2]> {
        self.cached_partitions(nodes).clone()
    }

    pub fn could_run_in(&self, partition: &Name, nodes: &Nodes) -> bool {
        self.cached_partitions(nodes).contains(partition)
    }

    fn cached_partitions(&self, nodes: &Nodes) -> RefMut<'_, SmallVec<[Name; 2]>> {
        self.partitions_cache().get(nodes.version(), |partitions, _| {
            let bare = self.with_profile(None);
            let could_take = |&id: &NodeId| bare.could_run_on(id, nodes);
            let suitable =
                nodes.partitions().iter().filter(|(_, own)| own.nodes().iter().any(could_take));
            *partitions = suitable.map(|(name, _)| name.clone()).collect();
        })
    }

    /// Stands for the nodes that could take this shape if they were empty. Shapes with equal node sets
    /// compete for the same nodes.
    pub fn node_set(&self, nodes: &Nodes) -> Fingerprint {
        let by_rules = self.cached_node_set(nodes).0;
        let Some(profile) = self.profile() else { return by_rules };
        let near = self.locality_scope().filter(|near| !near.will_widen);
        // An extended resource is in the size, and so has narrowed the nodes already.
        let claims = profile
            .device_needs
            .iter()
            .filter(|own| !matches!(own.source, NeedSource::Extended { .. }));
        let filters =
            claims.flat_map(|need| need.spec.requests.iter().flatten()).map(|own| &own.filter);
        let by_rules = filters.fold(by_rules, Fingerprint::with);
        let by_rules = profile.device_topologies.iter().fold(by_rules, Fingerprint::with);
        if profile.volume_topologies.is_empty() && profile.requires.is_empty() && near.is_none() {
            return by_rules;
        }
        by_rules.with((&profile.volume_topologies, &profile.requires, near))
    }

    /// Whether some node could take either shape if it were empty. Volumes and other pods do not count.
    pub fn shares_nodes_with(&self, other: &Self, nodes: &Nodes) -> bool {
        let theirs = other.cached_node_set(nodes).0;
        let own = self.cached_node_set(nodes);
        // The two may have one cache, which cannot be borrowed twice.
        own.0 == theirs || !own.1.is_disjoint(&other.cached_node_set(nodes).1)
    }

    fn cached_node_set(&self, nodes: &Nodes) -> RefMut<'_, (Fingerprint, FixedBitSet)> {
        self.node_set_cache().get(nodes.version(), |(fingerprint, set), as_of| {
            let forgotten =
                set.ones().filter(|&id| nodes.get(NodeId(id)).and_then(Node::facts).is_none());
            forgotten.collect_vec().into_iter().for_each(|id| set.remove(id));
            let bare = self.with_profile(None);
            for (id, _) in nodes.changed_since(as_of) {
                set.grow(id.0 + 1);
                set.set(id.0, bare.could_run_on(id, nodes));
            }
            let blocks = set.as_slice().iter().enumerate().filter(|(_, block)| **block != 0);
            *fingerprint = blocks.fold(Fingerprint::default(), Fingerprint::with);
        })
    }

    fn could_run_on(&self, id: NodeId, nodes: &Nodes) -> bool {
        nodes[id].facts().is_some_and(|node| self.size().fits_in(&node.allocatable))
            && self.allows(id, nodes)
    }

    /// How far the node's labels and taints go against this shape's soft rules.
    pub fn penalty(&self, node: &Node) -> Penalty {
        node.facts().map(|facts| self.rules().penalty(node.name(), facts)).unwrap_or_default()
    }
}

impl QueuedInfo {
    /// Whether some part of the workload could run in the partition if that were empty.
    pub fn could_run_in(&self, partition: &Name, nodes: &Nodes) -> bool {
        self.shapes().any(|shape| shape.could_run_in(partition, nodes))
    }
}

impl TopologyScope {
    /// The domain that a node is in. None for a node that lacks the label.
    pub fn domain(&self, node: NodeId, nodes: &Nodes) -> Option<Domain> {
        match self {
            Self::Node => Some(Domain::Node(node)),
            Self::Label(key) => Some(Domain::Value(nodes.get(node)?.label(key)?.fingerprint())),
            Self::Cluster => Some(Domain::Cluster),
        }
    }
}

impl TopologyTerm {
    /// The counts that a matching pod on this node adds to: that of the node's domain and, if the
    /// scope is a label, that of the whole cluster.
    pub fn counts(
        &self,
        id: NodeId,
        nodes: &Nodes,
    ) -> impl Iterator<Item = (TermId, Domain)> + use<> {
        let node = &nodes[id];
        let is_counted = self.counted.as_ref().is_none_or(|counted| {
            node.facts().is_some_and(|facts| counted.includes(node.name(), facts))
        });
        let (term, own) = (self.id, self.scope.domain(id, nodes).filter(|_| is_counted));
        let total = matches!(own, Some(Domain::Value(_))).then_some(Domain::Cluster);
        own.into_iter().chain(total).map(move |domain| (term, domain))
    }

    /// The domains that a spread constraint compares.
    pub fn domains(&self, nodes: &Nodes) -> Rc<[Domain]> {
        let Some(counted) = &self.counted else { return Rc::default() };
        let domains = counted.domains_cache().get(nodes.version(), |domains, _| {
            let included =
                nodes.live().filter(|(_, node, facts)| counted.includes(node.name(), facts));
            *domains =
                included.filter_map(|(id, ..)| self.scope.domain(id, nodes)).unique().collect();
        });
        domains.clone()
    }
}
