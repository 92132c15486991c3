//! Flags that several commands share.

use crate::api::names::label;
use crate::control::{Settings, SharedSettings};
use crate::engine::{UsageHalfLife, ZONE};

#[derive(clap::Args)]
pub struct NodeLabels {
    /// The node label whose value is the node's partition
    #[arg(long, env = "BERTH_PARTITION_LABEL", value_name = "KEY", default_value = label::PARTITION)]
    partition_label: String,
    /// The node label whose value is the node's rack, for data locality
    #[arg(long, env = "BERTH_RACK_LABEL", value_name = "KEY", default_value = ZONE)]
    rack_label: String,
}

#[derive(clap::Args)]
pub struct HalfLife {
    /// What a queue has borrowed while a sibling waited counts against its share, and halves in this time. 0 turns that off
    #[arg(long, env = "BERTH_USAGE_HALF_LIFE", value_name = "DURATION", default_value = "24h")]
    usage_half_life: humantime::Duration,
}

impl HalfLife {
    pub fn value(&self) -> UsageHalfLife {
        UsageHalfLife(self.usage_half_life.into())
    }
}

impl NodeLabels {
    /// The leader's own flags win, where it has published them.
    pub fn unless(&self, published: Option<SharedSettings>) -> Settings {
        published.map_or_else(|| self.settings(), Settings::from)
    }

    pub fn settings(&self) -> Settings {
        Settings {
            partition_label: self.partition_label.clone(),
            rack_label: self.rack_label.clone(),
            ..Settings::default()
        }
    }
}
