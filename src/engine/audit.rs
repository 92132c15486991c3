//! The checks that tests run on the whole engine.

use itertools::Itertools;

use crate::engine::model::Decision;
use crate::engine::scheduler::Engine;

/// The first way in which the engine's running totals and indexes differ from a recount, or in which it
/// has missed a wake-up.
pub fn audit(engine: &Engine) -> Result<(), String> {
    engine.cluster().audit()?;
    engine.workloads().audit(engine.cluster())?;
    engine.earmarks().audit(engine.workloads())?;
    let is_at_rest = !engine.is_busy() && engine.budget().next_due().is_none();
    if is_at_rest { nothing_parked_could_start(engine) } else { Ok(()) }
}

/// Wakes everything on a copy of the engine, where that must start nothing.
fn nothing_parked_could_start(engine: &Engine) -> Result<(), String> {
    let (before, mut copy) = (engine.cluster(), engine.clone());
    copy.take_decisions();
    copy.wake_everything();
    while copy.is_busy() {
        copy.decide(before.now());
    }
    let pods = copy.take_decisions().into_iter().filter_map(|decision| match decision {
        Decision::Bind(pod) if before.planned_binding(pod).is_none() => Some(pod),
        _ => None,
    });
    let pods = pods.map(|pod| &before[pod].facts().key);
    let groups = (copy.cluster().groups())
        .filter(|&(id, group)| group.bundles().len() > before[id].bundles().len())
        .map(|(_, group)| &group.facts().key);
    match pods.chain(groups).map(|key| format!("{}/{}", key.namespace, key.name)).join(", ") {
        started if started.is_empty() => Ok(()),
        started => Err(format!("a wake-up was missed for {started}")),
    }
}
