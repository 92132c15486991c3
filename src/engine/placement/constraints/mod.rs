//! The rules that depend on other pods and on volumes. `model/topology_terms.rs` explains how they are
//! all counted in one way. The rules that depend only on a node are in `model/node_rules.rs`.

mod assumed_pods;
mod clearance;
mod pod_filter;

pub use assumed_pods::AssumedPods;
pub use clearance::Clearance;
pub use pod_filter::PodFilter;
