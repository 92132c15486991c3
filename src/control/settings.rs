//! What the flags of `berth run` come to.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Meters;
use crate::api::names::label;
use crate::engine::ZONE;
use crate::translate::placeholder::Template;
use crate::translate::remit::Remit;

#[derive(Clone)]
pub struct Settings {
    pub partition_label: String,
    pub rack_label: String,
    pub node_lost_after: Duration,
    pub remit: Remit,
    /// None with the guard off.
    pub guard: Option<Template>,
    /// Whether to write what no decision depends on: reasons, events, Queues' statuses and the
    /// annotations for autoscalers.
    pub reports: bool,
    pub meters: Arc<Meters>,
}

/// The settings that another process needs in order to see the cluster as the leader does. A stored
/// format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    partition_label: String,
    rack_label: String,
    node_lost_after: Duration,
    remit: Remit,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            partition_label: label::PARTITION.into(),
            rack_label: ZONE.into(),
            node_lost_after: Duration::from_secs(60),
            remit: Remit::default(),
            guard: None,
            reports: true,
            meters: Arc::default(),
        }
    }
}

impl From<Outlook> for Settings {
    fn from(Outlook { partition_label, rack_label, node_lost_after, remit }: Outlook) -> Self {
        Self { partition_label, rack_label, node_lost_after, remit, ..Self::default() }
    }
}

impl From<Settings> for Outlook {
    fn from(
        Settings { partition_label, rack_label, node_lost_after, remit, .. }: Settings,
    ) -> Self {
        Self { partition_label, rack_label, node_lost_after, remit }
    }
}
