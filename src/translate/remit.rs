//! Whose a pod is.

use serde::{Deserialize, Serialize};

use super::objects::Pod;
use super::placeholder::NO_SCHEDULER;
use super::pod::node_of;
use crate::api::names::{SCHEDULER, annotation, label};

/// The pods that this Berth answers for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Remit {
    /// Besides its own.
    pub scheduler_names: Vec<String>,
    /// Of the kube-schedulers that call its extender. Empty without one.
    pub extended_names: Vec<String>,
    /// Its own, where no tenant can make a pod that passes for a placeholder. Empty for a reader that
    /// has found no leader's Lease, and so takes the label's word.
    pub namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeper {
    Berth,
    /// Berth decides, and kube-scheduler relays that.
    Extender,
    Guard,
    Other,
}

impl Remit {
    pub fn answers_to(&self, scheduler: &str) -> bool {
        scheduler == SCHEDULER || self.scheduler_names.iter().any(|name| name == scheduler)
    }

    pub fn has_extender(&self) -> bool {
        !self.extended_names.is_empty()
    }

    pub fn keeper(&self, pod: &Pod) -> Keeper {
        let Pod { metadata, spec, .. } = pod;
        let has = |key| metadata.label(key).is_some();
        let is_at_home = self.namespace.is_empty() || metadata.namespace == self.namespace;
        // Elsewhere, an earlier Berth with another namespace has left it.
        if has(label::PLACEHOLDER) && (is_at_home || spec.scheduler_name == NO_SCHEDULER) {
            Keeper::Guard
        } else if self.answers_to(&spec.scheduler_name) {
            Keeper::Berth
        } else if (has(label::QUEUE) || has(label::GROUP))
            && self.extended_names.contains(&spec.scheduler_name)
        {
            Keeper::Extender
        } else if metadata.annotation(annotation::BINDING).is_some() && node_of(pod).is_some() {
            // It was bound under other flags.
            Keeper::Berth
        } else {
            Keeper::Other
        }
    }
}

impl Keeper {
    pub fn has_queue(self) -> bool {
        matches!(self, Self::Berth | Self::Extender)
    }
}
