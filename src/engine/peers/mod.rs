//! The rules that depend on other pods: affinity, topology spread, host ports and shared disks.
//!
//! They are all one mechanism. A pod on a node wears *marks*, which the ledger counts in each
//! *domain*. Its [`Profile`] says which marks it wears, needs and shuns, and a [`Judge`] compares that
//! with the counts of a trial.

mod clash;
mod guests;
mod judge;
mod marks;
mod profile;
mod terms;

pub use clash::Clash;
pub use guests::Guests;
pub use judge::{Judge, Reluctance};
pub use marks::{Badge, CountedNodes, Domain, Mark, Reach};
pub use profile::{Profile, Spread, Traits};
pub use terms::{PeerRules, PodSelector, Role, Term, Terms};
