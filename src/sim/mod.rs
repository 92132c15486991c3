//! Control under a virtual clock, in a virtual cluster.

mod cluster;
mod kubelets;
mod store;

pub use cluster::Cluster;
pub use store::Store;
