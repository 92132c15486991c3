//! Gives each pod its [`Profile`], and keeps that up to date as other pods, volumes and time change it.

use std::mem::take;

use itertools::Itertools;

use super::Cluster;
use super::pods::Pod;
use super::term_index::TermIndex;
use crate::engine::model::{
    Attachment, Conflict, Constraints, Labels, PodFacts, PodId, PodRules, Profile,
    SpreadConstraint, TermRole,
};
use crate::engine::timers::{Timer, Timers};

impl Cluster {
    /// A pod's facts, with the profile that the pod has now.
    pub(super) fn with_profile(&mut self, id: PodId, mut pod: PodFacts) -> PodFacts {
        self.dirty.profiles |= self.terms.add(&pod.shape.pod_rules().terms);
        pod.shape = pod.shape.with_profile(self.profile_for(id, &pod));
        pod
    }

    /// Follows up on a new term, or a change to the namespaces that terms select. Terms that no pod
    /// has any longer are dropped.
    pub fn refresh_all_profiles(&mut self) {
        if !take(&mut self.dirty.profiles) {
            return;
        }
        self.terms = TermIndex::default();
        for pod in self.pods.values() {
            self.terms.add(&pod.facts().shape.pod_rules().terms);
        }
        for id in self.pods.keys().copied().sorted_unstable() {
            self.refresh_profile(id);
        }
    }

    pub fn refresh_profile(&mut self, id: PodId) {
        let is_outdated =
            |pod: &&PodFacts| self.profile_for(id, pod).as_ref() != pod.shape.profile();
        if let Some(facts) = self.pod(id).map(Pod::facts).filter(is_outdated) {
            self.set_pod(id, Some(facts.clone()));
        }
    }

    /// Starts the locality waits of new pods, and widens those of the pods in `due`.
    pub fn refresh_locality(&mut self, due: Vec<PodId>, timers: &mut Timers) {
        for id in self.locality.take_changed(due) {
            let wait = self.pod(id).and_then(|pod| pod.facts().locality()?.wait);
            timers.set(Timer::LocalityWait(id), self.locality.start(id, wait, self.now));
            self.refresh_profile(id);
        }
    }

    fn profile_for(&self, id: PodId, pod: &PodFacts) -> Option<Profile> {
        let no_labels = Labels::new();
        let namespace = self.queues.namespace_labels(&pod.key.namespace).unwrap_or(&no_labels);
        let PodRules { terms, matches, avoids, attachments, .. } = pod.shape.pod_rules();
        let (matches, avoids, attachments) = (matches.clone(), avoids.clone(), attachments.clone());
        let mut own = Constraints { matches, avoids, attachments, ..Constraints::default() };
        for rule in terms {
            let term = rule.selected.clone();
            match rule.role {
                TermRole::Affinity => own.requires.push(term),
                TermRole::AntiAffinity => {
                    own.avoids.push((term, Conflict::AntiAffinity));
                    own.matches.push(rule.owner());
                }
                TermRole::Preferred(weight) => {
                    own.prefers.push((term, weight));
                    own.matches.push(rule.owner());
                }
                TermRole::Spread { max_skew, min_domains } => {
                    let selects_itself = rule.selects(pod, namespace);
                    own.spreads.push(SpreadConstraint {
                        term,
                        max_skew,
                        min_domains,
                        selects_itself,
                    });
                }
                TermRole::SoftSpread => own.soft_spreads.push(term),
            }
        }
        for rule in self.terms.counting(pod, namespace) {
            own.matches.push(rule.selected.clone());
            match rule.role {
                TermRole::AntiAffinity => {
                    own.avoids.push((rule.owner(), Conflict::OthersAntiAffinity))
                }
                TermRole::Preferred(weight) => own.prefers.push((rule.owner(), weight)),
                _ => {}
            }
        }
        self.storage.describe_claims(pod, &mut own);
        self.describe_device_claims(pod, &mut own);
        own.inputs = pod.locality().map(|locality| locality.inputs.clone()).unwrap_or_default();
        own.locality_scope = self.locality.scope_of(id, pod, self);
        own.matches.extend(own.attachments.iter().map(Attachment::term));
        Profile::new(own)
    }
}
