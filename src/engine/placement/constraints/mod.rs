//! The rules that depend on other pods, on volumes and on devices. `model/topology_terms.rs` explains how they are
//! all counted in one way. The rules that depend only on a node are in `model/node_rules.rs`.

mod allocator;
mod assumed_pods;
mod clearance;
mod pod_filter;

pub use allocator::{DeviceChoice, DeviceDrawbacks};
pub use assumed_pods::AssumedPods;
pub use clearance::Clearance;
pub use pod_filter::PodFilter;
