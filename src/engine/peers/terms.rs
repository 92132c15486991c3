//! What a pod's spec says about other pods, and an index that finds the terms which select a pod.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use itertools::Itertools;
use kube::core::{Expression, Selector, SelectorExt};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Badge, Clash, CountedNodes, Mark, Reach};
use crate::engine::{Attachment, Labels, Name, PodFacts};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PeerRules {
    pub terms: Vec<Term>,
    /// For its host ports, and the disks that its spec names.
    pub wears: Vec<Badge>,
    pub shuns: Vec<(Badge, Clash)>,
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub role: Role,
    /// A pod must match them all.
    selectors: Rc<[PodSelector]>,
    /// Worn by the pods that it selects.
    pub selected: Badge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Affinity,
    AntiAffinity,
    /// Negative for anti-affinity.
    Preferred(i32),
    Spread {
        max_skew: i32,
        min_domains: usize,
    },
    SoftSpread,
}

#[derive(Clone, Debug)]
pub struct PodSelector {
    /// None selects no pod.
    pub labels: Option<Selector>,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
}

/// The terms of all pods.
#[derive(Clone, Default)]
pub struct Terms {
    known: FxHashSet<Mark>,
    /// By a label that a pod must have to be selected.
    by_label: FxHashMap<String, FxHashMap<String, Vec<Term>>>,
    others: Vec<Term>,
    pub any_selects_namespaces: bool,
}

impl Term {
    pub fn new(
        role: Role,
        selectors: Vec<PodSelector>,
        key: Name,
        counted: Option<CountedNodes>,
    ) -> Self {
        let mark =
            Mark::of((role, &selectors, key, counted.as_ref().map(CountedNodes::fingerprint)));
        let selected = Badge { mark, reach: Reach::Label(key), counted: counted.map(Rc::new) };
        Self { role, selectors: selectors.into(), selected }
    }

    /// Worn by the pods that have the term.
    pub fn owner(&self) -> Badge {
        Badge::new(("owner", self.selected.mark), self.selected.reach)
    }

    pub fn selects(&self, pod: &PodFacts, namespace_labels: &Labels) -> bool {
        self.selectors.iter().all(|PodSelector { labels, namespaces, namespace_selector }| {
            let covers_namespace = namespaces.contains(&pod.key.namespace)
                || namespace_selector.as_ref().is_some_and(|s| s.matches(namespace_labels));
            covers_namespace && labels.as_ref().is_some_and(|labels| labels.matches(&pod.labels))
        })
    }

    /// Spread leaves out pods that are going, and counts none for an empty selector.
    fn counts(&self, pod: &PodFacts) -> bool {
        let selects_all = |s: &PodSelector| s.labels.as_ref().is_some_and(Selector::selects_all);
        !matches!(self.role, Role::Spread { .. } | Role::SoftSpread)
            || !(pod.terminating || self.selectors.iter().all(selects_all))
    }

    /// A label key, of whose values a selected pod must have one.
    fn required_label(&self) -> Option<(String, Vec<String>)> {
        let mut tests = self.selectors.iter().filter_map(|s| s.labels.clone()).flatten();
        tests.find_map(|test| match test {
            Expression::Equal(key, value) => Some((key, vec![value])),
            Expression::In(key, values) => Some((key, values.into_iter().collect())),
            _ => None,
        })
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.selected == other.selected
    }
}

impl Eq for Term {}

impl Hash for Term {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.selected.hash(state);
    }
}

impl Hash for PodSelector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let texts =
            [&self.labels, &self.namespace_selector].map(|s| s.as_ref().map(Selector::to_string));
        (texts, &self.namespaces).hash(state);
    }
}

impl Terms {
    /// Returns whether any is new.
    pub fn add(&mut self, terms: &[Term]) -> bool {
        let before = self.known.len();
        for term in terms.iter().filter(|term| self.known.insert(term.selected.mark)) {
            self.any_selects_namespaces |=
                term.selectors.iter().any(|s| s.namespace_selector.is_some());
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

    /// In the same order for all pods.
    pub fn counting(&self, pod: &PodFacts, namespace_labels: &Labels) -> Vec<&Term> {
        let by_label =
            pod.labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        let candidates = by_label.flatten().chain(&self.others);
        let counting =
            candidates.filter(|term| term.selects(pod, namespace_labels) && term.counts(pod));
        counting.sorted_by_key(|term| term.selected.mark).collect()
    }
}
