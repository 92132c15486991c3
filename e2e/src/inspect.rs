//! Reads the nested, optional fields of a pod.

use k8s_openapi::api::core::v1::{Pod, PodCondition};

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// Whether it is bound and has not ended.
pub fn holds_room(pod: &Pod) -> bool {
    node_of(pod).is_some() && !matches!(phase(pod), "Succeeded" | "Failed")
}

/// Its condition PodScheduled, while that is False.
pub fn why_unscheduled(pod: &Pod) -> Option<&PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")
}
