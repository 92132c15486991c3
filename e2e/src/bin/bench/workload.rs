//! The nodes and waiting pods that every contender finds.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use berth::api::names::annotation;
use berth_e2e::manifest::{self, HOSTNAME, Manifest, REQUIRED, ZONE};
use berth_e2e::nvidia;
use serde_json::json;

use crate::contender::Contender;

const PODS_THAT_FIT_A_NODE: usize = 32;
const GPUS_OF_A_NODE: usize = 8;
const TEMPLATE: &str = "gpu";
const ZONES: usize = 10;

#[derive(Clone, Copy, clap::Args)]
pub struct Workload {
    /// How many pods wait, each for 1 CPU and 1 GiB
    #[arg(long, default_value = "10000")]
    pub pods: NonZeroUsize,
    /// How many nodes there are, each with 32 CPU and 128 GiB
    #[arg(long, default_value = "5000")]
    pub nodes: NonZeroUsize,
    /// How many pods make a gang, for berth-gangs
    #[arg(long, default_value = "100")]
    pub gang_size: NonZeroUsize,
    /// Give every pod anti-affinity by host name to all others, and a spread over ten zones
    #[arg(long)]
    pub with_rules: bool,
    /// Give every node 8 GPUs through DRA, and every pod a claim for one, from a template with a selector
    #[arg(long)]
    pub with_devices: bool,
}

impl Workload {
    /// Refuses sizes at which some pod would wait for ever.
    pub fn check(self, contenders: &[Contender]) -> Result<()> {
        let Self { pods, nodes, gang_size, with_rules, with_devices } = self;
        let room = nodes.get().saturating_mul(match (with_rules, with_devices) {
            (true, _) => 1,
            (_, true) => GPUS_OF_A_NODE,
            _ => PODS_THAT_FIT_A_NODE,
        });
        ensure!(pods.get() <= room, "{nodes} nodes have room for only {room} pods");
        ensure!(
            pods.get() % gang_size == 0 || !contenders.contains(&Contender::BerthGangs),
            "{pods} pods do not divide into gangs of {gang_size}"
        );
        Ok(())
    }

    pub fn node_manifests(self) -> impl Iterator<Item = Manifest> {
        let size = json!({"cpu": PODS_THAT_FIT_A_NODE.to_string(), "memory": "128Gi"});
        (0..self.nodes.get()).map(move |index| {
            let node = manifest::node(&node_name(index), size.clone());
            if self.with_rules {
                node.label(ZONE, &format!("zone-{}", index % ZONES))
            } else {
                node
            }
        })
    }

    pub fn device_manifests(self) -> impl Iterator<Item = Manifest> {
        let slices = (0..self.nodes.get())
            .map(|index| nvidia::gpus(&node_name(index), &[80; GPUS_OF_A_NODE]));
        slices.chain(nvidia::classes()).chain([nvidia::gpu_template(TEMPLATE, 1, 40)])
    }

    pub fn pod_manifests(self, contender: Contender) -> impl Iterator<Item = Manifest> {
        (0..self.pods.get()).map(move |index| {
            let pod = manifest::pod(&pod_name(index), json!({"cpu": "1", "memory": "1Gi"}));
            let pod = if self.with_rules { with_rules(pod) } else { pod };
            let pod = if self.with_devices { pod.claiming(&[TEMPLATE]) } else { pod };
            match contender {
                Contender::Berth | Contender::BareClient => pod,
                Contender::KubeScheduler => pod.scheduler("default-scheduler"),
                Contender::BerthGangs => pod
                    .in_group(&format!("gang-{}", index / self.gang_size))
                    .annotation(annotation::GROUP_SIZE, &self.gang_size.to_string()),
            }
        })
    }
}

fn with_rules(pod: Manifest) -> Manifest {
    let all = json!({"matchLabels": {"app": "bench"}});
    let apart = json!({"labelSelector": all, "topologyKey": HOSTNAME});
    let even = json!({"labelSelector": all, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    let spec = json!({"affinity": {"podAntiAffinity": {REQUIRED: [apart]}}, "topologySpreadConstraints": [even]});
    pod.label("app", "bench").with(json!({"spec": spec}))
}

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

pub fn pod_name(index: usize) -> String {
    format!("pod-{index}")
}
