//! What a pod takes on its node, as the kubelet counts it.

use super::devices::pod_claims;
use super::limits;
use super::objects::{Container, Pod};
use super::quantity::{in_thousandths, round_up};
use crate::api::ResourceList;
use crate::engine::Resources;

pub fn request(pod: &Pod) -> Resources {
    let counted = limits::counted_resources(pod);
    let read = |list: &ResourceList| match &counted {
        None => in_thousandths(list),
        Some(names) => {
            let entries =
                names.iter().filter_map(|&name| Some((name.clone(), list.get(name)?.clone())));
            in_thousandths(&entries.collect())
        }
    };
    pod_claims::with_class_resources(total(
        pod,
        |container| container_request(container, pod, read),
        read(&pod.spec.resources.requests),
        &read(&pod.spec.overhead),
    ))
}

/// The limits that a ResourceQuota can count.
pub fn limit(pod: &Pod) -> Resources {
    let read = |list: &ResourceList| {
        let counted = list
            .iter()
            .filter(|(name, _)| ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str()));
        in_thousandths(&counted.map(|(name, amount)| (name.clone(), amount.clone())).collect())
    };
    total(
        pod,
        |container| read(&container.resources.limits),
        read(&pod.spec.resources.limits),
        &read(&pod.spec.overhead),
    )
}

/// Takes thousandths. What is given for the whole pod replaces the containers' amounts.
fn total(
    pod: &Pod,
    of_container: impl Fn(&Container) -> Resources,
    of_pod: Resources,
    overhead: &Resources,
) -> Resources {
    let mut lasting = Resources::default();
    let mut peak = Resources::default();
    for container in &pod.spec.init_containers {
        let mut with_sidecars = of_container(container);
        with_sidecars += &lasting;
        peak.raise_to(&with_sidecars);
        if container.is_sidecar() {
            lasting = with_sidecars;
        }
    }
    for container in &pod.spec.containers {
        lasting += &of_container(container);
    }
    peak.raise_to(&lasting);
    for (name, amount) in of_pod.iter() {
        *peak.entry(name) = amount;
    }
    peak += overhead;
    round_up(&peak)
}

/// During a resize, the larger of what it asks for and what it has.
fn container_request(
    container: &Container,
    pod: &Pod,
    read: impl Fn(&ResourceList) -> Resources,
) -> Resources {
    let mut request = read(&container.resources.requests);
    let mut statuses =
        pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    if let Some(status) = statuses.find(|status| status.name == container.name)
        && let Some(actual) = &status.resources
    {
        if pod.status.condition("PodResizePending").is_some_and(|c| c.reason == "Infeasible") {
            request = Resources::default();
        }
        request.raise_to(&read(&actual.requests));
        request.raise_to(&read(&status.allocated_resources));
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(yaml: &str) -> String {
        let json: serde_json::Value = serde_saphyr::from_str(yaml).unwrap();
        request(&serde_json::from_str(&json.to_string()).unwrap()).to_string()
    }

    #[test]
    fn an_init_container_counts_with_the_sidecars_before_it() {
        let pod = "spec:
          overhead: {cpu: 100m}
          initContainers:
          - {restartPolicy: Always, resources: {requests: {cpu: 1, memory: 1Gi}}}
          - {resources: {requests: {cpu: 4}}}
          - {restartPolicy: Always, resources: {requests: {cpu: 2, memory: 1Gi}}}
          containers:
          - {resources: {requests: {cpu: 1, memory: 1Gi, nvidia.com/gpu: 1}}}";
        assert_eq!(size(pod), "1 GPU + 5100m CPU + 3Gi memory");
    }

    #[test]
    fn pod_level_requests_replace_the_containers() {
        let pod = "spec:
          resources: {requests: {cpu: 3}}
          containers: [{resources: {requests: {cpu: 1, memory: 1Gi}}}]";
        assert_eq!(size(pod), "3 CPU + 1Gi memory");
    }

    #[test]
    fn a_resize_counts_the_larger_of_spec_and_status() {
        let pod = "{spec: {containers: [{name: a, resources: {requests: {cpu: 1, memory: 2Gi}}}]},
          status: {containerStatuses: [{name: a, resources: {requests: {cpu: 2, memory: 1Gi}}}]}}";
        assert_eq!(size(pod), "2 CPU + 2Gi memory");
    }

    #[test]
    fn fractions_are_summed_before_they_are_rounded() {
        let half = "{resources: {requests: {memory: 500m}}}";
        assert_eq!(size(&format!("spec: {{containers: [{half}, {half}]}}")), "1 memory");
    }
}
