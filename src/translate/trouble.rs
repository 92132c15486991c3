//! What keeps a pod that has a node from starting.

use super::objects::Pod;

/// Why a container waits, where time alone is unlikely to help.
const TROUBLES: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "CreateContainerConfigError",
    "CreateContainerError",
];

/// The trouble that the pod's status shows.
pub fn in_status(Pod { status, .. }: &Pod) -> Option<String> {
    status.init_container_statuses.iter().chain(&status.container_statuses).find_map(|own| {
        let waiting = own.state.waiting.as_deref()?;
        let (reason, message) = (&waiting.reason, &waiting.message);
        TROUBLES.contains(&reason.as_str()).then(|| format!("{reason}: {message}"))
    })
}

/// For a pod whose containers do not restart. Its sidecars do, and for ever hold up the others if they cannot start.
pub fn of_sidecars(Pod { status, .. }: &Pod) -> Option<String> {
    let mut sidecars = status.init_container_statuses.iter().filter(|_| status.phase == "Pending");
    sidecars.find_map(|own| {
        let state = own.state.waiting.as_deref().or(own.state.terminated.as_deref())?;
        let fails =
            ["StartError", "RunContainerError", "CrashLoopBackOff"].contains(&&*state.reason);
        fails.then(|| format!("container {} keeps failing; see its log and its command", own.name))
    })
}

pub fn is_crashing(Pod { status, .. }: &Pod) -> bool {
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    containers
        .any(|own| own.state.waiting.as_ref().is_some_and(|own| own.reason == "CrashLoopBackOff"))
}

/// Whether the kubelet has yet to mount the pod's volumes and create its sandbox. Only events show a
/// trouble with those.
pub fn awaits_sandbox(Pod { status, .. }: &Pod) -> bool {
    let has_sandbox =
        status.condition("PodReadyToStartContainers").is_some_and(|own| own.status == "True");
    ["", "Pending"].contains(&status.phase.as_str()) && !has_sandbox
}
