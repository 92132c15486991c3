//! kube-scheduler, configured as `manifests/kube-scheduler.yaml` has it.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Cluster, Process, repository};

/// For [`Cluster::start_kube_scheduler`], with these changes to the extender's entry.
pub fn extended_kube_scheduler(extender: SocketAddr, changes: &Value) -> Result<Value> {
    let shipped = fs::read_to_string(repository().join("manifests/kube-scheduler.yaml"))?;
    let mut settings: Value = serde_saphyr::from_str(&shipped)?;
    json_patch::merge(&mut settings, &json!({"clientConnection": null}));
    settings["extenders"][0]["urlPrefix"] = format!("http://{extender}").into();
    json_patch::merge(&mut settings["extenders"][0], changes);
    Ok(settings)
}

impl Cluster {
    pub fn start_extended_kube_scheduler(
        &self,
        extender: SocketAddr,
        changes: &Value,
    ) -> Result<Process> {
        self.start_kube_scheduler(&extended_kube_scheduler(extender, changes)?)
    }
}
