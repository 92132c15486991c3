//! Who goes next, where, and at whose cost. Facts come in through `Engine::set_*` in any order,
//! [`Engine::decide`] acts on them, and [`Decision`]s come out. There is no I/O and no clock.
//!
//! The modules are listed from the bottom up, and each imports only from those before it.
//! docs/development/architecture.md follows one gang through them.

mod model;

mod timers;

mod budget;

mod cluster;

mod placement;

mod fairness;

mod pending;

mod backfill;

mod preemption;

mod gangs;

mod scheduler;

mod explain;

mod audit;

pub use audit::audit;
pub use backfill::NextUse;
pub use cluster::{ClaimUpdate, Cluster, Inventory, Queues, Refusal, Usage, UsageKey};
pub use explain::{
    Change, Explainer, PacedSearch, Remedy, filter_failures, remedies, report, sentence,
};
pub use gangs::holds_spare_bundles;
pub use model::*;
pub use placement::{ForeignPodFilter, Rejection};
pub use preemption::is_outbid_on;
pub use scheduler::Engine;
