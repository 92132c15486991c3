//! A PodDisruptionBudget's facts.

use kube::core::Selector;

use super::objects::PodDisruptionBudget;
use crate::engine::BudgetFacts;

/// None for a budget that selects no pod.
pub fn facts(
    PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget,
) -> Option<BudgetFacts> {
    // The API server evicts nothing by a status that is out of date.
    let is_current = status.observed_generation >= metadata.generation;
    let allowed = if is_current { status.disruptions_allowed.try_into().unwrap_or(0) } else { 0 };
    Some(BudgetFacts { pods: Selector::try_from(spec.selector?).ok()?, allowed })
}
