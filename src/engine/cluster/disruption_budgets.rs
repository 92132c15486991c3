//! PodDisruptionBudgets.

use std::collections::BTreeMap;

use kube::core::SelectorExt;
use rustc_hash::FxHashMap;

use crate::engine::model::{BudgetFacts, Key, Name, PodFacts, Text};

/// The budgets by namespace and name.
#[derive(Clone, Default)]
pub struct DisruptionBudgets(FxHashMap<Name, BTreeMap<Text, BudgetFacts>>);

impl DisruptionBudgets {
    /// Returns whether anything changed.
    pub(super) fn set(&mut self, Key { namespace, name }: Key, facts: Option<BudgetFacts>) -> bool {
        let mut budgets = self.0.remove(&namespace).unwrap_or_default();
        let is_changed = budgets.remove(&name) != facts;
        budgets.extend(facts.map(|facts| (name, facts)));
        if !budgets.is_empty() {
            self.0.insert(namespace, budgets);
        }
        is_changed
    }

    /// The budgets that select a pod, each with the number of evictions that it allows.
    pub fn of<'a>(&'a self, pod: &'a PodFacts) -> impl Iterator<Item = (Key, u32)> {
        let namespace = &pod.key.namespace;
        let budgets = self.0.get(namespace).into_iter().flatten();
        let selecting = budgets.filter(|(_, budget)| budget.pods.matches(&pod.labels));
        selecting.map(|(name, budget)| {
            (Key { namespace: namespace.clone(), name: name.clone() }, budget.allowed)
        })
    }
}
