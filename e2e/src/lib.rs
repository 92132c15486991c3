//! Local clusters for tests, benchmarks and the demo: the real etcd and Kubernetes control plane on
//! loopback, with simulated nodes, and the real `berth` binary. [`containers`] adds real nodes.

mod bound_pods;
mod browser;
mod cluster;
pub mod containers;
mod control_plane;
mod credentials;
mod etcd;
mod extension;
pub mod inspect;
mod kubelet;
pub mod manifest;
pub mod nvidia;
mod operator;
mod process;
mod programs;
mod shared_cluster;
pub mod simulation;
mod usage;
mod wait;
mod webhook;
mod writes;

pub use bound_pods::BoundPods;
pub use browser::{Browser, Page};
pub use cluster::{BERTH_NAMESPACE, Cluster, NAMESPACE};
pub use control_plane::Gates;
pub use extension::extended_kube_scheduler;
pub use kubelet::{Kubelet, NodeState, RESULT, RUN_FOR};
pub use operator::Berth;
pub use process::Process;
pub use programs::{berth as berth_binary, repository, tool};
pub use shared_cluster::SharedCluster;
pub use usage::Usage;
pub use wait::{DEADLINE, eventually, until_interrupted};
pub use webhook::{Verdict, Webhook};
pub use writes::{writes_during, writes_so_far};
