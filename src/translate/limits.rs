//! How much one object may ask. Past a limit it is refused, since it would hold up everybody.

use itertools::Itertools;

use super::objects::{Meta, Pod, PodAffinity};
use crate::api::{DagJobSpec, NodeAffinity, PlacementGroupSpec, Quantity, Stage, Toleration};
use crate::engine::Labels;
use crate::engine::thousandths;

pub const MOST_BUNDLES: usize = 20_000;
const MOST_RESOURCES: usize = 64;
const MOST_PEER_TERMS: usize = 64;
const MOST_DEVICE_CLAIMS: usize = 32;
const MOST_HOST_PORTS: usize = 1000;
const MOST_NODE_TESTS: usize = 10_000;
const MOST_PLACEMENT_BYTES: usize = 1 << 20;
/// A little less than etcd stores. A group past it could never record its reservation.
const MOST_GROUP_BYTES: usize = 1500 << 10;
const MOST_SPEC_BYTES: usize = 768 << 10;
const MOST_SHARED_TEMPLATE_BYTES: usize = 16 << 20;
const MOST_CONDITION_BYTES: usize = 64 << 10;
/// The most bytes that Berth adds to the containers of one pod. etcd would not store more.
const MOST_ADDED_TO_A_POD: usize = 1536 << 10;
/// The most bytes that Berth adds to one pod of each of a job's stages together.
const MOST_ADDED_TO_A_JOB: usize = 64 << 20;
/// Roughly, for each container: Berth's own variables, and the mount of one input.
const VARIABLES_BYTES: usize = 300;
const MOUNT_BYTES: usize = 70;

fn at_most(most: usize, count: usize, what: &str) -> Result<(), String> {
    if count > most {
        Err(format!("the limit on {what} is {most}, and it has {count}"))
    } else {
        Ok(())
    }
}

/// How many bytes a group's placements may take.
pub fn room_for_placements(metadata: &Meta, spec: &PlacementGroupSpec) -> usize {
    let taken = serde_json::to_string(&(spec, &metadata.annotations)).map_or(0, |json| json.len());
    MOST_GROUP_BYTES.saturating_sub(taken).min(MOST_PLACEMENT_BYTES)
}

/// An error names the limit that the pod exceeds.
pub fn pod(pod: &Pod) -> Result<(), String> {
    let (spec, none) = (&pod.spec, NodeAffinity::default());
    let terms = |own: &PodAffinity| own.required.len() + own.preferred.len();
    let terms = terms(&spec.affinity.pod_affinity)
        + terms(&spec.affinity.pod_anti_affinity)
        + spec.topology_spread_constraints.len();
    let ports = spec.containers.iter().chain(&spec.init_containers).flat_map(|own| &own.ports);
    let affinity = spec.affinity.node_affinity.get().unwrap_or(&none);
    at_most(MOST_RESOURCES, requests(pod).map(|own| own.0).unique().count(), "resource names")
        .and(at_most(MOST_PEER_TERMS, terms, "pod affinity terms and spread constraints"))
        .and(at_most(MOST_HOST_PORTS, ports.filter(|own| own.host_port > 0).count(), "host ports"))
        .and(at_most(MOST_DEVICE_CLAIMS, spec.resource_claims.len(), "resource claims"))
        .and(node_rules(&spec.node_selector, affinity, &spec.tolerations))
        .map_err(|problem| format!("spec: {problem}"))
}

/// The resources that count, if a pod names too many: another scheduler may run it all the same.
/// Kubernetes' own come first. None for a pod within the limit.
pub fn counted_resources(pod: &Pod) -> Option<Vec<&String>> {
    requests(pod).map(|own| own.0).unique().nth(MOST_RESOURCES)?;
    let asked = requests(pod).filter(|(_, quantity)| thousandths(&quantity.0) != Ok(0));
    let names = asked.map(|own| own.0).unique();
    Some(
        names
            .k_smallest_by_key(MOST_RESOURCES, |&name| (name.contains('/'), name.len(), name))
            .collect(),
    )
}

fn requests(Pod { spec, .. }: &Pod) -> impl Iterator<Item = (&String, &Quantity)> {
    let containers = spec.containers.iter().chain(&spec.init_containers);
    let lists = containers.map(|own| &own.resources.requests);
    lists.chain([&spec.resources.requests, &spec.overhead]).flatten()
}

pub fn node_rules(
    selector: &Labels,
    NodeAffinity { required, preferred }: &NodeAffinity,
    tolerations: &[Toleration],
) -> Result<(), String> {
    let required = required.iter().flat_map(|own| &own.node_selector_terms);
    let terms = required.chain(preferred.iter().map(|own| &own.preference));
    let values = terms.map(|term| {
        let tests = term.match_expressions.iter().chain(&term.match_fields);
        tests.map(|test| test.values.len().max(1)).sum::<usize>().max(1)
    });
    let tests = selector.len() + tolerations.len() + values.sum::<usize>();
    at_most(MOST_NODE_TESTS, tests, "node selectors, node affinity values and tolerations")
}

/// An error names the field.
pub fn job(spec: &DagJobSpec) -> Result<(), String> {
    let bytes = |json: serde_json::Result<Vec<u8>>| json.map_or(0, |json| json.len());
    if bytes(serde_json::to_vec(spec)) > MOST_SPEC_BYTES {
        return Err(format!("spec: the limit on a job's spec is {} KiB", MOST_SPEC_BYTES >> 10));
    }
    let sharing = spec.stages.iter().filter(|stage| stage.template.is_null()).count();
    if sharing * bytes(serde_json::to_vec(&spec.template)) > MOST_SHARED_TEMPLATE_BYTES {
        let most = MOST_SHARED_TEMPLATE_BYTES >> 20;
        return Err(format!(
            "spec.template: the limit on its size times the stages that use it is {most} MiB"
        ));
    }
    let conditions = spec.stages.iter().flat_map(|stage| &stage.when).map(String::len).sum();
    at_most(MOST_CONDITION_BYTES, conditions, "the bytes of all its conditions")
        .map_err(|problem| format!("spec.stages: {problem}"))?;
    let env = bytes(serde_json::to_vec(&spec.env));
    let added = |stage: &Stage| {
        let template = if stage.template.is_null() { &spec.template } else { &stage.template };
        let lists = super::task_pod::CONTAINER_LISTS.map(|list| &template["spec"][list]);
        let containers: usize = lists.iter().filter_map(|list| list.as_array()).map(Vec::len).sum();
        containers * (env + VARIABLES_BYTES + stage.needs.len() * MOUNT_BYTES)
    };
    let what = "the limit on the variables and mounts that Berth adds to";
    match spec.stages.iter().position(|stage| added(stage) > MOST_ADDED_TO_A_POD) {
        Some(stage) => {
            Err(format!("spec.stages[{stage}]: {what} a pod is {} KiB", MOST_ADDED_TO_A_POD >> 10))
        }
        None if spec.stages.iter().map(added).sum::<usize>() > MOST_ADDED_TO_A_JOB => {
            Err(format!("spec.env: {what} all templates is {} MiB", MOST_ADDED_TO_A_JOB >> 20))
        }
        None => Ok(()),
    }
}
