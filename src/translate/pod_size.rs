//! What a pod takes on its node, as the kubelet counts it.

use super::limits;
use super::objects::{Container, Pod};
use super::quantity::{in_thousandths, round_up};
use crate::engine::Resources;

/// Nothing, for a pod that names too many resources: it is refused, and no kubelet would run it.
pub fn request(pod: &Pod) -> Resources {
    if limits::resources(pod).is_err() {
        return Resources::default();
    }
    let mut lasting = Resources::default();
    let mut peak = Resources::default();
    for container in &pod.spec.init_containers {
        let mut with_sidecars = container_request(container, pod);
        with_sidecars += &lasting;
        peak.raise_to(&with_sidecars);
        if container.is_sidecar() {
            lasting = with_sidecars;
        }
    }
    for container in &pod.spec.containers {
        lasting += &container_request(container, pod);
    }
    peak.raise_to(&lasting);
    for (name, amount) in in_thousandths(&pod.spec.resources.requests).iter() {
        *peak.entry(name) = amount;
    }
    peak += &in_thousandths(&pod.spec.overhead);
    round_up(&peak)
}

/// During a resize, the larger of what it asks for and what it has.
fn container_request(container: &Container, pod: &Pod) -> Resources {
    let mut request = in_thousandths(&container.resources.requests);
    let mut statuses =
        pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    if let Some(status) = statuses.find(|status| status.name == container.name)
        && let Some(actual) = &status.resources
    {
        if pod.status.condition("PodResizePending").is_some_and(|c| c.reason == "Infeasible") {
            request = Resources::default();
        }
        request.raise_to(&in_thousandths(&actual.requests));
        request.raise_to(&in_thousandths(&status.allocated_resources));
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
        assert_eq!(size(pod), "5100m CPU + 3Gi memory + 1 nvidia.com/gpu");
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
