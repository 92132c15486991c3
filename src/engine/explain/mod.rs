//! Everything that only reads the engine: why something waits, what would start it, and the figures for
//! statuses, metrics and the page. It has no state, and no decision depends on it.
//!
//! - `explainer.rs` picks the reason, with `reasons.rs` and `diagnosis.rs`. `wording/` has its sentences.
//! - `shortage.rs` finds the scarce resource that a reason leads with, and `obstructions.rs` what holds it.
//! - `remedies/` tries changes on a copy of the engine.
//! - `report/` has the figures.

mod beyond_limits;
mod devices;
mod diagnosis;
mod explainer;
mod obstructions;
mod reasons;
mod remedies;
pub mod report;
mod shortage;
mod topology;
mod wording;

pub use diagnosis::filter_failures;
pub use explainer::Explainer;
pub use remedies::{Change, PacedSearch, Remedy, remedies};
pub use wording::sentence;
