//! A placement group's life: it is reserved, its members are assigned to bundles, it is repaired, moves or grows,
//! and it ends. These functions change the [`Cluster`](super::cluster::Cluster) and nothing else.
//!
//! What must hold:
//!
//! - A group gets the bundles that it lacks all at once or not at all.
//! - No member is planned while its group is short of `minCount`, unless the group is only growing.
//! - An implicit group holds an empty bundle only for a member that its owner has yet to create.
//! - A bundle that is given up keeps its capacity until the group's stored status no longer lists it.

mod assignment;
mod deadlocks;
mod devices;
mod expiry;
mod give_back;
mod lifecycle;
mod moves;
mod repair;
mod reserve;
mod unassigned_members;
mod volume_waits;

pub use assignment::MemberAssigner;
pub use deadlocks::break_group_deadlock;
pub use devices::{evict_if_faulty, plan_pod, refresh_bundle_profiles};
pub use expiry::review_expiry;
pub use give_back::holds_spare_bundles;
pub use lifecycle::{give_up_as_stuck, preempt_group, set_group, set_owner, shed_bundles};
pub use moves::WiderRepair;
pub use repair::{drop_lost_bundles, loses_bundles_until};
pub use reserve::reserve;
pub use unassigned_members::{offer_to_returning_members, review_unassigned_members};
pub use volume_waits::{give_up_on_volumes, review_volumes};
