//! Who goes before whom: the order among queues, their shares and guarantees, and who outranks whom.
//!
//! This folder has no state and changes nothing. Within one queue the order is that of
//! [`Rank`](super::model::Rank). Between queues it is that of [`Position`], compared among the children of
//! each queue on the way down the tree.

mod guarantees;
mod position;
mod shares;
mod task_order;
mod turns;

pub use guarantees::{
    Coverage, Entitlement, coverage, entitlements, is_covered, is_within_guarantee,
};
pub use position::{Position, Precedence, could_ever_fit, outranks, precedence, usable_partitions};
pub use shares::{
    is_paying_back, rebalancing_queues, rebalancing_times, share_with, stays_below,
    turn_before_rebalancing, weighted, weighted_share,
};
pub use task_order::ages_by_critical_path;
pub use turns::{patience_ends, turn_of};
