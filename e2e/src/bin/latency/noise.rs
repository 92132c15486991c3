//! What another tenant does meanwhile. It has a namespace, and its work waits for a queue that is
//! made last, so that it all falls due at once.

use berth_e2e::manifest::{self, Manifest, cpu, dag_job, gang, group, pod, pods, queue, stage};
use itertools::Itertools;
use serde_json::{Value, json};

const CORES: u32 = 32;
const NODES_IN_A_PUZZLE: usize = 20;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Noise {
    /// Twenty groups of 64 kinds, each a bin-packing puzzle for a few nodes.
    Puzzles,
    /// Twenty groups of 64 kinds that together ask for nearly the whole cluster's CPU.
    HugePuzzles,
    /// Two for each node.
    Pods,
    /// One for every other node.
    Groups,
    /// A job of 200,000.
    Tasks,
}

pub fn nodes(count: usize) -> impl Iterator<Item = Manifest> {
    let nodes = manifest::nodes(count, json!({"cpu": CORES.to_string(), "memory": "128Gi"}));
    nodes.enumerate().map(move |(index, node)| {
        node.label("few", &(index + NODES_IN_A_PUZZLE >= count).to_string())
    })
}

/// None of it fits.
pub fn waiting_work() -> Vec<Manifest> {
    let mut tasks = stage("a", 3, "1h", json!([]));
    tasks["template"]["spec"] = manifest::pod_spec(cpu(2 * CORES));
    let others = [pod("large", cpu(2 * CORES)), dag_job("large", json!({"stages": [tasks]}))];
    gang("large", 2, cpu(2 * CORES)).into_iter().chain(others).collect()
}

impl Noise {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn held_back(self, nodes: usize) -> Vec<Manifest> {
        let name = self.name();
        let groups = |count, bundles: &dyn Fn(usize) -> Value| {
            let spec = |index| json!({"queue": name, "bundles": bundles(index)});
            (0..count).map(|index| group(&format!("g{index}"), spec(index))).collect_vec()
        };
        let objects = match self {
            Self::Puzzles => groups(20, &|seed| puzzle(seed, 1, &json!({"few": "true"}))),
            Self::HugePuzzles => {
                groups(20, &|seed| puzzle(seed, (nodes / 21).clamp(1, 312), &json!({})))
            }
            Self::Pods => pods("p", 2 * nodes, cpu(1)).map(|pod| pod.in_queue(&name)).collect(),
            Self::Groups => {
                groups(nodes / 2, &|_| json!([{"name": "w", "count": 4, "resources": cpu(1)}]))
            }
            Self::Tasks => {
                let stages = (0..10).map(|n| stage(&format!("s{n}"), 20_000, "1h", json!([])));
                vec![dag_job("j", json!({"queue": name, "stages": stages.collect_vec()}))]
            }
        };
        objects.into_iter().map(|own| own.with(json!({"metadata": {"namespace": name}}))).collect()
    }

    pub fn release(self) -> Manifest {
        queue(&self.name(), json!({}))
    }
}

/// Each bundle takes about a third of a node, in two resources that do not go together.
fn puzzle(seed: usize, count: usize, selector: &Value) -> Value {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let kinds = (0..64).map(|kind| {
        let (cpu, memory) = (rng.u32(5_000..14_000), rng.u32(20_000..58_000));
        let resources = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        json!({"name": format!("k{kind}"), "count": count, "resources": resources, "nodeSelector": selector})
    });
    kinds.collect()
}
