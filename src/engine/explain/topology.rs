//! The reasons of a group that has the capacity, but not in the domains that its topology asks for.

use itertools::Itertools;

use crate::api::Strategy;
use crate::engine::cluster::{Cluster, Node, Nodes};
use crate::engine::model::{Name, NodeFacts, NodeId, Parts, Reason, Segment};
use crate::engine::placement::{PlacementRequest, PodSet, Snapshot};

type LiveNode<'a> = (NodeId, &'a Node, &'a NodeFacts);

/// The nodes by their value of one label, for counting what each domain could take of a request.
struct Domains<'a> {
    request: &'a PlacementRequest,
    snapshot: Snapshot<'a>,
    nodes: Vec<Vec<LiveNode<'a>>>,
}

impl<'a> Domains<'a> {
    fn new(cluster: &'a Cluster, request: &'a PlacementRequest, key: &Name) -> Self {
        let labelled = cluster.nodes().live().filter_map(|live| Some((live.2.label(key)?, live)));
        let nodes = labelled.into_group_map().into_values().collect();
        Self { request, snapshot: Snapshot::now(cluster), nodes }
    }

    /// How many of a pod set fit in a domain now or, with `ever`, if its nodes were empty.
    fn copies(
        &self,
        domain: &[LiveNode],
        pod_set: &PodSet,
        ever: bool,
        most_on_a_node: u32,
    ) -> u32 {
        let allowed = domain
            .iter()
            .filter(|(id, ..)| ever || self.snapshot.allows(self.request, pod_set, *id));
        let copies = allowed.map(|(_, node, facts)| {
            let capacity = if ever { &facts.allocatable } else { node.free() };
            pod_set.size.copies_in(capacity).min(most_on_a_node)
        });
        copies.fold(0, u32::saturating_add)
    }
}

/// A reason if no domain of the required level has the capacity, even with each pod set counted by itself.
pub fn why_no_domain(
    cluster: &Cluster,
    request: &PlacementRequest,
    wanted: Parts,
) -> Option<Reason> {
    let key = request.topology.required.as_ref()?;
    let domains = Domains::new(cluster, request, key);
    [true, false].into_iter().find_map(|ever| {
        let fit = |domain: &Vec<_>| {
            let of_pod_sets = request.pod_sets.iter().map(|pod_set| {
                domains.copies(domain, pod_set, ever, u32::MAX).min(pod_set.count())
            });
            of_pod_sets.sum::<u32>()
        };
        let most = domains.nodes.iter().map(fit).max()?;
        (most < request.count()).then(|| Reason::NoDomain { key: key.clone(), wanted, most, ever })
    })
}

pub fn why_too_few_domains(nodes: &Nodes, request: &PlacementRequest) -> Option<Reason> {
    let key = request.spread_key().filter(|_| request.strategy == Strategy::StrictSpread)?;
    let present = nodes.live().filter_map(|(.., facts)| facts.label(key)).unique().count();
    let wanted = request.count() as usize + request.held.len();
    (present < wanted).then(|| Reason::TooFewDomains { key: key.clone(), wanted, present })
}

/// A reason if the domains hold too few of some class of segments, even with each pod set counted by itself.
pub fn why_too_few_segments(cluster: &Cluster, request: &PlacementRequest) -> Option<Reason> {
    let segment = request.topology.segment.as_ref()?;
    let (domains, classes) =
        (Domains::new(cluster, request, &segment.key), request.segment_classes());
    [true, false].into_iter().cartesian_product(&classes).find_map(|(ever, class)| {
        let in_domain = |domain: &[_], &(position, each): &(usize, u32)| {
            let pod_set = &request.pod_sets[position];
            let most = if request.is_one_to_a_node(pod_set) { 1 } else { u32::MAX };
            domains.copies(domain, pod_set, ever, most) / each
        };
        let of_domains = domains
            .nodes
            .iter()
            .filter_map(|domain| class.parts.iter().map(|part| in_domain(domain, part)).min());
        let (fit, wanted) = (of_domains.fold(0, u32::saturating_add), class.segments);
        let segment = Segment { size: class.width(), ..segment.clone() };
        (fit < wanted).then_some(Reason::TooFewSegments { segment, wanted, fit, ever })
    })
}
