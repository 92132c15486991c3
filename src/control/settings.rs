//! The settings that `berth run` takes from its flags.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Metrics;
use crate::api::names::label;
use crate::engine::{MaxPreemptionGrace, UsageHalfLife, ZONE};
use crate::translate::placeholder::Template;
use crate::translate::scope::SchedulerScope;
use crate::translate::workers::pod::Access;

#[derive(Clone)]
pub struct Settings {
    pub partition_label: String,
    pub rack_label: String,
    pub node_lost_after: Duration,
    pub max_preemption_grace: MaxPreemptionGrace,
    pub usage_half_life: UsageHalfLife,
    pub scope: SchedulerScope,
    /// The template for placeholders. None with the guard off.
    pub guard: Option<Template>,
    /// Or why there can be no workers, as a clause.
    pub workers: Result<Access, String>,
    /// Whether to write what no decision depends on: reasons, events, Queues' statuses, the records
    /// of usage and the annotations for autoscalers.
    pub reports: bool,
    /// Whether to publish suggestions too, which are tried on copies of the engine.
    pub advises: bool,
    pub metrics: Arc<Metrics>,
}

/// The settings that another process needs in order to see the cluster as the leader does. A stored
/// format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedSettings {
    partition_label: String,
    rack_label: String,
    node_lost_after: Duration,
    #[serde(default)]
    max_preemption_grace: MaxPreemptionGrace,
    #[serde(default)]
    usage_half_life: UsageHalfLife,
    #[serde(rename = "remit")]
    scope: SchedulerScope,
}

impl SharedSettings {
    /// The leader's own namespace.
    pub fn namespace(&self) -> &str {
        &self.scope.namespace
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            partition_label: label::PARTITION.into(),
            rack_label: ZONE.into(),
            node_lost_after: Duration::from_secs(60),
            max_preemption_grace: MaxPreemptionGrace::default(),
            usage_half_life: UsageHalfLife::default(),
            scope: SchedulerScope::default(),
            guard: None,
            workers: Ok(Access::default()),
            reports: true,
            advises: false,
            metrics: Arc::default(),
        }
    }
}

impl From<SharedSettings> for Settings {
    fn from(
        SharedSettings {
            partition_label,
            rack_label,
            node_lost_after,
            max_preemption_grace,
            usage_half_life,
            scope,
        }: SharedSettings,
    ) -> Self {
        Self {
            partition_label,
            rack_label,
            node_lost_after,
            max_preemption_grace,
            usage_half_life,
            scope,
            ..Self::default()
        }
    }
}

impl From<Settings> for SharedSettings {
    fn from(
        Settings {
            partition_label,
            rack_label,
            node_lost_after,
            max_preemption_grace,
            usage_half_life,
            scope,
            ..
        }: Settings,
    ) -> Self {
        Self {
            partition_label,
            rack_label,
            node_lost_after,
            max_preemption_grace,
            usage_half_life,
            scope,
        }
    }
}
