//! What a pod's spec says about other pods: affinity, topology spread and host ports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};

use super::disks;
use super::objects::{Meta, Pod, PodAffinityTerm, PodSpec, SpreadConstraint};
use crate::engine::{
    Conflict, CountedNodes, Name, NodeRules, PodRules, PodSelector, SelectorTerm, TermRole,
    TopologyScope, TopologyTerm,
};

const ANY_ADDRESS: &str = "0.0.0.0";

/// Without `node_rules`, this gives only the rules that constrain other pods.
pub fn rules(Pod { metadata, spec, .. }: &Pod, node_rules: Option<&NodeRules>) -> PodRules {
    let mut rules = PodRules::default();
    let (affinity, anti_affinity) = (&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity);
    let term = |role, term: &PodAffinityTerm| {
        SelectorTerm::new(role, vec![pods_of(term, metadata)], Name::from(&term.topology_key), None)
    };
    rules.terms.extend(anti_affinity.required.iter().map(|own| term(TermRole::AntiAffinity, own)));
    for (list, sign) in [(&affinity.preferred, 1), (&anti_affinity.preferred, -1)] {
        let weighted = list.iter().map(|own| {
            term(TermRole::Preferred(own.weight.saturating_mul(sign)), &own.pod_affinity_term)
        });
        rules.terms.extend(weighted);
    }
    if let Some(node_rules) = node_rules {
        // Another pod satisfies the affinity only if it matches every required term.
        let all = || affinity.required.iter().map(|term| pods_of(term, metadata)).collect();
        let keys = affinity.required.iter().map(|term| Name::from(&term.topology_key));
        rules.terms.extend(keys.map(|key| SelectorTerm::new(TermRole::Affinity, all(), key, None)));
        let spreads = spec.topology_spread_constraints.iter();
        rules.terms.extend(spreads.map(|own| spread(own, metadata, spec, node_rules)));
    }
    add_host_ports(spec, &mut rules);
    disks::add_to(&mut rules, &spec.volumes);
    rules
}

fn pods_of(term: &PodAffinityTerm, owner: &Meta) -> PodSelector {
    let mut namespaces: Vec<Name> = term.namespaces.iter().map(Name::from).collect();
    if namespaces.is_empty() && term.namespace_selector.is_none() {
        namespaces.push(Name::from(&owner.namespace));
    }
    PodSelector {
        labels: with_label_keys(
            term.label_selector.as_ref(),
            &term.match_label_keys,
            &term.mismatch_label_keys,
            owner,
        ),
        namespaces,
        namespace_selector: term.namespace_selector.clone().and_then(|s| s.try_into().ok()),
    }
}

/// A key that the selector tests already has been merged by the API server, from the labels that the
/// pod had then.
fn with_label_keys(
    given: Option<&LabelSelector>,
    same: &[String],
    other: &[String],
    owner: &Meta,
) -> Option<Selector> {
    let mut selector = Selector::try_from(given?.clone()).ok()?;
    let is_merged = |key: &String| {
        given
            .into_iter()
            .flat_map(|s| s.match_expressions.iter().flatten())
            .any(|test| test.key == *key)
    };
    let own = |key: &String| {
        Some((key.clone(), owner.labels.get(key).filter(|_| !is_merged(key))?.clone()))
    };
    selector.extend(same.iter().filter_map(own).map(|(key, value)| Expression::Equal(key, value)));
    selector
        .extend(other.iter().filter_map(own).map(|(key, value)| Expression::NotEqual(key, value)));
    Some(selector)
}

fn spread(
    own: &SpreadConstraint,
    owner: &Meta,
    spec: &PodSpec,
    node_rules: &NodeRules,
) -> SelectorTerm {
    let is_soft = |constraint: &SpreadConstraint| constraint.when_unsatisfiable == "ScheduleAnyway";
    let alike =
        spec.topology_spread_constraints.iter().filter(|other| is_soft(other) == is_soft(own));
    let keys = alike.map(|other| Name::from(&other.topology_key)).collect();
    let (mut rules, honours_taints) = (NodeRules::default(), own.node_taints_policy == "Honor");
    if own.node_affinity_policy != "Ignore" {
        (rules.selector, rules.affinity) =
            (node_rules.selector.clone(), node_rules.affinity.clone());
    }
    if honours_taints {
        rules.tolerations = node_rules.tolerations.clone();
    }
    let pods = PodSelector {
        labels: with_label_keys(own.label_selector.as_ref(), &own.match_label_keys, &[], owner),
        namespaces: vec![Name::from(&owner.namespace)],
        namespace_selector: None,
    };
    let hard = TermRole::Spread {
        max_skew: own.max_skew.max(1),
        min_domains: own.min_domains.unwrap_or(1),
    };
    let role = if is_soft(own) { TermRole::SoftSpread } else { hard };
    let counted = CountedNodes::new(keys, rules, honours_taints);
    SelectorTerm::new(role, vec![pods], Name::from(&own.topology_key), Some(counted))
}

fn add_host_ports(spec: &PodSpec, rules: &mut PodRules) {
    let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
    let ports = spec.containers.iter().chain(sidecars).flat_map(|container| &container.ports);
    for port in ports.filter(|port| port.host_port > 0) {
        let protocol = if port.protocol.is_empty() { "TCP" } else { &port.protocol };
        let address = if port.host_ip.is_empty() { ANY_ADDRESS } else { &port.host_ip };
        // Every pod that uses the port matches the term without an address.
        let term = |address: Option<&str>| {
            TopologyTerm::new(("port", protocol, port.host_port, address), TopologyScope::Node)
        };
        rules.matches.extend([term(None), term(Some(address))]);
        let overlapping: &[_] =
            if address == ANY_ADDRESS { &[None] } else { &[Some(address), Some(ANY_ADDRESS)] };
        rules.avoids.extend(overlapping.iter().map(|&address| (term(address), Conflict::HostPort)));
    }
}
