//! What a pod's spec says about other pods, and about devices.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use kube::core::{Expression, Selector, SelectorExt};

use super::facts::{Labels, PodFacts};
use super::name::Name;
use super::resources::Resources;
use super::storage_facts::Attachment;
use super::topology_terms::{Conflict, CountedNodes, TermId, TopologyScope, TopologyTerm};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodRules {
    pub terms: Vec<SelectorTerm>,
    /// The terms for the pod's host ports, and for the disks that its spec names.
    pub matches: Vec<TopologyTerm>,
    /// The terms that no pod in the same domain may match, each with the conflict that it would be.
    pub avoids: Vec<(TopologyTerm, Conflict)>,
    pub attachments: Vec<Attachment>,
    /// The ResourceClaimTemplates that it names, in its own namespace.
    pub claim_templates: Vec<Name>,
    /// The extended resources for which Berth allocates devices, where a class serves them.
    pub extended: Resources,
}

/// An affinity term or a spread constraint: a rule about the pods that its selectors select.
#[derive(Clone, Debug)]
pub struct SelectorTerm {
    pub role: TermRole,
    /// A pod is selected if it matches all of these.
    selectors: Rc<[PodSelector]>,
    /// The term that the selected pods match.
    pub selected: TopologyTerm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TermRole {
    Affinity,
    AntiAffinity,
    /// Preferred affinity with this weight, which is negative for anti-affinity.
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

impl SelectorTerm {
    pub fn new(
        role: TermRole,
        selectors: Vec<PodSelector>,
        key: Name,
        counted: Option<CountedNodes>,
    ) -> Self {
        let id =
            TermId::of((role, &selectors, &key, counted.as_ref().map(CountedNodes::fingerprint)));
        let selected =
            TopologyTerm { id, scope: TopologyScope::Label(key), counted: counted.map(Rc::new) };
        Self { role, selectors: selectors.into(), selected }
    }

    /// The term that is matched by the pods whose spec has this rule. Anti-affinity works both ways,
    /// so the selected pods avoid it.
    pub fn owner(&self) -> TopologyTerm {
        TopologyTerm::new(("owner", self.selected.id), self.selected.scope.clone())
    }

    pub fn selects(&self, pod: &PodFacts, namespace_labels: &Labels) -> bool {
        self.selectors.iter().all(|PodSelector { labels, namespaces, namespace_selector }| {
            let covers_namespace = namespaces.contains(&pod.key.namespace)
                || namespace_selector.as_ref().is_some_and(|s| s.matches(namespace_labels));
            covers_namespace && labels.as_ref().is_some_and(|labels| labels.matches(&pod.labels))
        })
    }

    /// Whether a selected pod counts. As in kube-scheduler, spread leaves out terminating pods, and
    /// counts none for an empty selector.
    pub fn counts(&self, pod: &PodFacts) -> bool {
        let selects_all = |s: &PodSelector| s.labels.as_ref().is_some_and(Selector::selects_all);
        !matches!(self.role, TermRole::Spread { .. } | TermRole::SoftSpread)
            || !(pod.is_terminating() || self.selectors.iter().all(selects_all))
    }

    pub fn selects_by_namespace_labels(&self) -> bool {
        self.selectors.iter().any(|selector| selector.namespace_selector.is_some())
    }

    /// A label key with some values, of which every selected pod has one.
    pub fn required_label(&self) -> Option<(String, Vec<String>)> {
        let mut tests = self.selectors.iter().filter_map(|s| s.labels.clone()).flatten();
        tests.find_map(|test| match test {
            Expression::Equal(key, value) => Some((key, vec![value])),
            Expression::In(key, values) => Some((key, values.into_iter().collect())),
            _ => None,
        })
    }
}

impl PartialEq for SelectorTerm {
    fn eq(&self, other: &Self) -> bool {
        self.selected == other.selected
    }
}

impl Eq for SelectorTerm {}

impl Hash for SelectorTerm {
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
