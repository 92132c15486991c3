//! The pods that a search has put on nodes so far. Each later one is judged beside them.

use rustc_hash::FxHashMap;

use super::{Domain, Mark, Profile};
use crate::engine::Key;
use crate::engine::nodes::NodeId;
use crate::engine::storage::Supply;
use crate::engine::trial::Trial;

#[derive(Clone, Default)]
pub struct Guests {
    /// In order of arrival, each with the number of supplies before it.
    seated: Vec<(Profile, NodeId, usize)>,
    counts: FxHashMap<(Mark, Domain), i32>,
    pub supplies: Vec<(Key, Supply)>,
}

impl Guests {
    pub fn len(&self) -> usize {
        self.seated.len()
    }

    pub fn count(&self, mark: Mark, domain: Domain) -> i32 {
        self.counts.get(&(mark, domain)).copied().unwrap_or(0)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Profile> {
        self.seated.iter().filter(move |guest| guest.1 == node).map(|guest| &guest.0)
    }

    /// Adds a pod if its rules allow it there.
    pub fn admit(&mut self, trial: &Trial, profile: &Profile, node: NodeId) -> bool {
        if trial.judge(profile, self).clash(node).is_some() {
            return false;
        }
        self.seated.push((profile.clone(), node, self.supplies.len()));
        let supplies =
            trial.storage.supplies(&profile.open_claims, &trial.nodes()[node], &self.supplies);
        self.supplies.extend(supplies.unwrap_or_default());
        self.shift(trial, profile, node, 1);
        true
    }

    /// Adds them all, each as soon as its rules allow, or else none.
    pub fn admit_all(&mut self, trial: &Trial, mut pods: Vec<(&Profile, NodeId)>) -> bool {
        let before = self.len();
        while !pods.is_empty() {
            let waiting = pods.len();
            pods.retain(|&(profile, node)| !self.admit(trial, profile, node));
            if pods.len() == waiting {
                self.truncate(trial, before);
                return false;
            }
        }
        true
    }

    /// Keeps only the first so many.
    pub fn truncate(&mut self, trial: &Trial, length: usize) {
        for (profile, node, supplies) in self.seated.split_off(length) {
            self.supplies.truncate(supplies);
            self.shift(trial, &profile, node, -1);
        }
    }

    fn shift(&mut self, trial: &Trial, profile: &Profile, node: NodeId, by: i32) {
        for place in profile.wears.iter().flat_map(|badge| badge.counts(node, trial.nodes())) {
            *self.counts.entry(place).or_default() += by;
        }
    }
}
