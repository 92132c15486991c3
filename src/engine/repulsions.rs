//! The required anti-affinity of bound pods. Berth does not judge it, so a pod that it selects waits.

use kube::core::SelectorExt;

use super::{Labels, Name, Repulsion};

/// Each distinct term, with the number of pods that have it.
#[derive(Default)]
pub struct Repulsions(Vec<(Repulsion, usize)>);

impl Repulsions {
    /// Replaces one pod's terms. Returns whether the set of distinct terms changed.
    pub fn replace(&mut self, old: &[Repulsion], new: &[Repulsion]) -> bool {
        if old == new {
            return false;
        }
        let before = self.0.len();
        for term in new {
            match self.0.iter_mut().find(|known| known.0 == *term) {
                Some(known) => known.1 += 1,
                None => self.0.push((term.clone(), 1)),
            }
        }
        let with_new = self.0.len();
        for (term, count) in &mut self.0 {
            *count -= old.iter().filter(|old| *old == term).count();
        }
        self.0.retain(|known| known.1 > 0);
        before != with_new || with_new != self.0.len()
    }

    pub fn select(&self, labels: &Labels, namespace: Name, namespace_labels: &Labels) -> bool {
        self.0.iter().any(|(term, _)| {
            let by_selector = term.namespace_selector.as_ref();
            let covers_namespace = term.namespaces.contains(&namespace)
                || by_selector.is_some_and(|selector| selector.matches(namespace_labels));
            covers_namespace && term.pods.matches(labels)
        })
    }
}
