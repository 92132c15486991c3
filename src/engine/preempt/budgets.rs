//! PodDisruptionBudgets.

use std::collections::BTreeMap;

use kube::core::SelectorExt;
use rustc_hash::FxHashMap;

use crate::engine::{BudgetFacts, Engine, Key, Name, PodFacts, Text};

/// By namespace and name.
#[derive(Clone, Default)]
pub struct Budgets(FxHashMap<Name, BTreeMap<Text, BudgetFacts>>);

impl Budgets {
    /// Those that select the pod, each with the evictions that it allows.
    pub fn of<'a>(&'a self, pod: &'a PodFacts) -> impl Iterator<Item = (Key, u32)> + 'a {
        let namespace = pod.key.namespace;
        let budgets = self.0.get(&namespace).into_iter().flatten();
        let selecting = budgets.filter(|(_, budget)| budget.pods.matches(&pod.labels));
        selecting.map(move |(name, budget)| (Key { namespace, name: name.clone() }, budget.allowed))
    }
}

impl Engine {
    /// None for a budget that is deleted, or selects nothing.
    pub fn set_budget(&mut self, Key { namespace, name }: Key, facts: Option<BudgetFacts>) {
        let budgets = self.budgets.0.entry(namespace).or_default();
        if budgets.remove(&name) != facts {
            self.ledger.version += 1;
        }
        budgets.extend(facts.map(|facts| (name, facts)));
    }
}
