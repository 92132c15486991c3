//! Which victims: finds running pods and groups whose capacity a pending workload is entitled to.
//!
//! [`VictimSearch`] returns a [`PreemptionPlan`] and changes nothing. The scheduler then evicts the victims
//! and gives the workload a nomination, which holds the capacity while they leave.
//!
//! - `eligibility.rs`: whether a workload should look for victims at all.
//! - `candidates.rs`: who may be a victim, and at what cost. `borrowers.rs` says whom a guarantee covers.
//! - `shared_claims.rs`: who must go for a claim that several victims use.
//! - `resort.rs`: which protections give way, and in what order, when there is no other plan.
//! - `planner.rs`: the cheapest of those that let the workload fit.
//! - `domains.rs`: the topology domains in which a plan is worth a try of its own.
//! - `disruption_tracker.rs`: guarantees, shares and disruption budgets, over all victims together.
//!
//! What must hold: the whole placement is planned first, so nobody is evicted for a workload that would
//! still not fit, and no victim could be spared.

mod borrowers;
mod candidates;
mod disruption_tracker;
mod domains;
mod eligibility;
mod node_room;
mod planner;
mod resort;
mod search;
mod shared_claims;
mod victim;

pub use eligibility::{
    awaits_members_until, crashes_until, creation_of_next, has_lost_members, is_outbid_on,
    may_find_victims, nomination_over_limit, parked_preemptors, should_seek_victims, waits_in_vain,
};
pub use search::{PreemptionPlan, VictimSearch};
pub use victim::{Unit, Victim};
