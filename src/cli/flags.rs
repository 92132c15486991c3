//! Flags that several commands share.

use crate::api::names::label;
use crate::control::{Settings, SharedSettings};
use crate::engine::ZONE;

#[derive(clap::Args)]
pub struct NodeLabels {
    /// The node label whose value is the node's partition
    #[arg(long, env = "BERTH_PARTITION_LABEL", value_name = "KEY", default_value = label::PARTITION)]
    partition_label: String,
    /// The node label whose value is the node's rack, for data locality
    #[arg(long, env = "BERTH_RACK_LABEL", value_name = "KEY", default_value = ZONE)]
    rack_label: String,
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
