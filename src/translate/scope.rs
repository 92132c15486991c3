//! Which pods Berth manages.

use serde::{Deserialize, Serialize};

use super::objects::Pod;
use super::placeholder::NO_SCHEDULER;
use super::pod::node_of;
use crate::api::names::{SCHEDULER, annotation, label};

/// The pods that this Berth answers for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulerScope {
    /// The scheduler names that Berth answers to besides its own.
    pub scheduler_names: Vec<String>,
    /// The names of the kube-schedulers that call Berth's extender. Empty without an extender.
    pub extended_names: Vec<String>,
    /// Berth's own namespace, where no tenant can create a pod that passes for a placeholder. It is
    /// empty for a reader that has found no leader's Lease, and so trusts the label.
    pub namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ManagedBy {
    Berth,
    /// Berth places the pod, and kube-scheduler binds it.
    Extender,
    Guard,
    Other,
}

impl SchedulerScope {
    pub fn answers_to(&self, scheduler: &str) -> bool {
        scheduler == SCHEDULER || self.scheduler_names.iter().any(|name| name == scheduler)
    }

    pub fn has_extender(&self) -> bool {
        !self.extended_names.is_empty()
    }

    pub fn managed_by(&self, pod: &Pod) -> ManagedBy {
        let Pod { metadata, spec, .. } = pod;
        let has = |key| metadata.label(key).is_some();
        let is_at_home = self.namespace.is_empty() || metadata.namespace == self.namespace;
        // A placeholder in another namespace was left by an earlier Berth that ran there.
        if has(label::PLACEHOLDER) && (is_at_home || spec.scheduler_name == NO_SCHEDULER) {
            ManagedBy::Guard
        } else if self.answers_to(&spec.scheduler_name) {
            ManagedBy::Berth
        } else if (has(label::QUEUE) || has(label::GROUP))
            && self.extended_names.contains(&spec.scheduler_name)
        {
            ManagedBy::Extender
        } else if metadata.annotation(annotation::BINDING).is_some() && node_of(pod).is_some() {
            // Berth bound the pod when it ran with other flags.
            ManagedBy::Berth
        } else {
            ManagedBy::Other
        }
    }
}

impl ManagedBy {
    pub fn has_queue(self) -> bool {
        matches!(self, Self::Berth | Self::Extender)
    }
}
