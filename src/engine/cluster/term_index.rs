//! Finds the affinity and spread terms, of all pods, that select a given pod.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::model::{Labels, PodFacts, SelectorTerm, TermId};

#[derive(Clone, Default)]
pub struct TermIndex {
    known: FxHashSet<TermId>,
    /// The terms that need a label, by its key and value.
    by_label: FxHashMap<String, FxHashMap<String, Vec<SelectorTerm>>>,
    others: Vec<SelectorTerm>,
    any_selects_by_namespace_labels: bool,
}

impl TermIndex {
    /// Returns whether any of the terms is new.
    pub fn add(&mut self, terms: &[SelectorTerm]) -> bool {
        let before = self.known.len();
        for term in terms.iter().filter(|term| self.known.insert(term.selected.id)) {
            self.any_selects_by_namespace_labels |= term.selects_by_namespace_labels();
            match term.required_label() {
                Some((key, values)) => {
                    let by_value = self.by_label.entry(key).or_default();
                    for value in values {
                        by_value.entry(value).or_default().push(term.clone());
                    }
                }
                None => self.others.push(term.clone()),
            }
        }
        self.known.len() > before
    }

    pub fn any_selects_by_namespace_labels(&self) -> bool {
        self.any_selects_by_namespace_labels
    }

    /// The terms that count this pod, in the same order for all pods.
    pub fn counting(&self, pod: &PodFacts, namespace_labels: &Labels) -> Vec<&SelectorTerm> {
        let by_label =
            pod.labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        let candidates = by_label.flatten().chain(&self.others);
        let counting =
            candidates.filter(|term| term.selects(pod, namespace_labels) && term.counts(pod));
        counting.sorted_by_key(|term| term.selected.id).collect()
    }
}
