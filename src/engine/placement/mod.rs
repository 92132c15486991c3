//! Which nodes: a [`PlacementRequest`] and a [`Snapshot`] of the cluster give a [`Placement`].
//!
//! This folder has no state and changes nothing. Starting, promising a start and preempting all use the
//! same search, each in a different snapshot, so a rule that is added here holds for all three.
//!
//! - `single_pod.rs` chooses the node for one pod.
//! - `group_request.rs` works out what a group asks for, `arrange/` chooses its nodes, and `search/` is
//!   the bin packing underneath.
//! - `matching.rs` assigns a group's members to its bundles.
//! - `segments.rs` splits a request by segment, and `ranks.rs` says which bundle gets which of the nodes.
//! - `constraints/` has the rules about other pods, volumes and devices.

mod accelerators;
mod arrange;
mod clearing;
mod constraints;
mod device_plan;
mod foreign_pod_filter;
mod group_request;
mod matching;
mod partitions;
mod ranks;
mod remaining_quota;
mod request;
mod search;
mod segments;
mod single_pod;
mod snapshot;

pub use arrange::Goal;
pub use constraints::{AssumedPods, Clearance, DeviceChoice, PodFilter};
pub use device_plan::DevicePlan;
pub use foreign_pod_filter::{ForeignPodFilter, Rejection};
pub use group_request::{admitting_queue, group_options, options_for_move, overflow_domain};
pub use matching::{Assignment, BundleSet, Matching, Unassigned};
pub use remaining_quota::RemainingQuota;
pub use request::{Allocation, Placement, PlacementRequest, PodSet, RequiredDomain, StartOptions};
pub use search::{Failure, SHORT_STEPS, Steps, steps_for};
pub use single_pod::{is_as_good_as_any, meets_an_avoided_pod, other_node_for, place_pod};
pub use snapshot::{BackfillLimit, Horizon, Snapshot};
