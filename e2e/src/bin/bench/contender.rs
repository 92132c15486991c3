//! Who binds the pods, and how each is launched.

use std::{env, fmt};

use anyhow::Result;
use berth_e2e::{Berth, Cluster, Process};
use clap::ValueEnum;
use serde_json::json;

use crate::workload::Workload;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    /// Berth, with lone pods
    Berth,
    /// Berth, with the pods annotated as gangs
    BerthGangs,
    /// kube-scheduler, with client limits of 10,000 requests a second
    KubeScheduler,
    /// A client that only posts bindings: the API server's limit
    BareClient,
}

impl Contender {
    pub fn launch(self, cluster: &Cluster, workload: Workload) -> Result<Process> {
        match self {
            Self::Berth | Self::BerthGangs => Ok(Berth::launch(cluster)?.process),
            Self::KubeScheduler => cluster.start_kube_scheduler(&json!({})),
            Self::BareClient => {
                let pods = format!("--pods={}", workload.pods);
                let nodes = format!("--nodes={}", workload.nodes);
                cluster.spawn(&env::current_exe()?, &["--be-bare-client", &pods, &nodes])
            }
        }
    }
}

/// Its name on the command line.
impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
