//! The reasons of a group that has the capacity, but not in the domains that its topology asks for.

use itertools::Itertools;

use crate::api::Strategy;
use crate::engine::cluster::{Cluster, Node, Nodes};
use crate::engine::model::{NodeFacts, NodeId, Parts, Reason, Segment};
use crate::engine::placement::{PlacementRequest, Snapshot};

/// A reason if no domain of the required level has the capacity, even with each pod set counted by itself.
pub fn why_no_domain(
    cluster: &Cluster,
    request: &PlacementRequest,
    wanted: Parts,
) -> Option<Reason> {
    let (key, snapshot) = (request.topology.required.as_ref()?, Snapshot::now(cluster));
    let domains =
        cluster.nodes().live().filter_map(|live| Some((live.2.label(key)?, live))).into_group_map();
    [true, false].into_iter().find_map(|ever| {
        let fit = |domain: &Vec<(NodeId, &Node, &NodeFacts)>| {
            let of_pod_sets = request.pod_sets.iter().map(|pod_set| {
                let allowed =
                    domain.iter().filter(|(id, ..)| ever || snapshot.allows(request, pod_set, *id));
                let copies = allowed.map(|(_, node, facts)| {
                    pod_set.size.copies_in(if ever { &facts.allocatable } else { node.free() })
                });
                copies.fold(0, u32::saturating_add).min(pod_set.count())
            });
            of_pod_sets.sum::<u32>()
        };
        let most = domains.values().map(fit).max()?;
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
    let (segment, snapshot) = (request.topology.segment.as_ref()?, Snapshot::now(cluster));
    let domains = cluster
        .nodes()
        .live()
        .filter_map(|live| Some((live.2.label(&segment.key)?, live)))
        .into_group_map();
    let classes = request.segment_classes();
    [true, false].into_iter().cartesian_product(&classes).find_map(|(ever, class)| {
        let in_domain = |domain: &Vec<(NodeId, &Node, &NodeFacts)>,
                         &(position, each): &(usize, u32)| {
            let pod_set = &request.pod_sets[position];
            let most = if request.is_one_to_a_node(pod_set) { 1 } else { u32::MAX };
            let allowed =
                domain.iter().filter(|(id, ..)| ever || snapshot.allows(request, pod_set, *id));
            let copies = allowed.map(|(_, node, facts)| {
                pod_set
                    .size
                    .copies_in(if ever { &facts.allocatable } else { node.free() })
                    .min(most)
            });
            copies.fold(0, u32::saturating_add) / each
        };
        let of_domains = domains
            .values()
            .filter_map(|domain| class.parts.iter().map(|part| in_domain(domain, part)).min());
        let (fit, wanted) = (of_domains.fold(0, u32::saturating_add), class.segments);
        let segment = Segment { size: class.width(), ..segment.clone() };
        (fit < wanted).then_some(Reason::TooFewSegments { segment, wanted, fit, ever })
    })
}
