//! Whether a kubelet has evicted a pod for the pod's own use. It marks every pod that it evicts as
//! disrupted, so only its message tells.

use super::disks::Volume;
use super::objects::Pod;
use crate::engine::Amount;
use crate::engine::thousandths;

const SIGNS_OF_A_PASSED_LIMIT: [&str; 3] = [
    "ephemeral local storage usage exceeds",
    "exceeded its local ephemeral storage limit",
    "Usage of EmptyDir volume",
];

/// Where the message cannot tell, only a task's first attempt gets the benefit of the doubt. Otherwise
/// one that fills every node would run for ever.
pub fn is_for_own_use(pod: &Pod, is_first_attempt: bool) -> bool {
    let message = &pod.status.message;
    pod.status.reason == "Evicted"
        && (SIGNS_OF_A_PASSED_LIMIT.iter().any(|sign| message.contains(sign))
            || excess_explains_shortage(message)
            || (!is_first_attempt && omits_the_pods_use(pod)))
}

/// Whether the node would have had enough, had the pod kept to its requests. A few lines of log already
/// exceed a request of zero.
fn excess_explains_shortage(message: &str) -> bool {
    let difference = |larger, smaller| -> Amount {
        quantities_after(larger, message).sum::<Amount>()
            - quantities_after(smaller, message).sum::<Amount>()
    };
    let excess = difference("was using ", "request is ");
    excess > 0 && excess >= difference("Threshold quantity: ", "available: ")
}

fn quantities_after(words: &str, message: &str) -> impl Iterator<Item = Amount> {
    let texts = message.split(words).skip(1).filter_map(|rest| rest.split(' ').next());
    texts.filter_map(|text| thousandths(text.trim_end_matches([',', '.'])).ok())
}

/// The message has no figure for inodes or process IDs, and leaves emptyDirs out of that for the disk.
fn omits_the_pods_use(Pod { spec, status, .. }: &Pod) -> bool {
    let is_low_on = |resource| status.message.contains(&format!("low on resource: {resource}."));
    is_low_on("inodes")
        || is_low_on("pids")
        || (is_low_on("ephemeral-storage") && spec.volumes.iter().any(Volume::is_empty_dir_on_disk))
}
