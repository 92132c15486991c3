//! The checks that tests run on the whole engine.

use crate::engine::scheduler::Engine;

/// The first way in which the engine's running totals and indexes differ from a recount.
pub fn audit(engine: &Engine) -> Result<(), String> {
    engine.cluster().audit()?;
    engine.workloads().audit(engine.cluster())?;
    engine.earmarks().audit(engine.workloads())
}
