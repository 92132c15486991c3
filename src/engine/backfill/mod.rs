//! Earmarks and promised starts: how a large workload is kept from starving behind small ones.
//!
//! Among the workloads that could use the same nodes of a partition, the first that could ever fit has an
//! earmark. So has the first that a queue's limit blocks. An earmark holds nothing in the ledger. It has a
//! *promise*: the capacity that would let its workload start soonest. Other workloads may *backfill* that
//! capacity only if they end in time.
//!
//! - [`Earmarks`] is the state.
//! - [`Backfill`] answers questions about it, such as who may pass whom.
//! - [`Earmarking`] grants and ends earmarks, and keeps their promises up to date.
//!
//! What must hold: every holder is pending, and no holder waits for a later earmark, so holders never wait
//! for each other in a circle.

mod aging;
mod earmarking;
mod earmarks;
mod promise;
mod rules;
mod slots;
mod workers;

pub use earmarking::Earmarking;
pub use earmarks::{Earmark, EarmarkGrant, Earmarks};
pub use rules::Backfill;
pub use slots::{SLOT_KEPT_FOR, node_to_keep_slot_on, slots_yielding_to, successors_of};
pub use workers::{NextUse, must_worker_end};
