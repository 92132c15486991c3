//! Every way in which a parked workload becomes active again.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::PendingQueue;
use super::order::{Subtree, is_crowded_behind_earmarks};
use super::workloads::{Listed, SearchScope};
use crate::engine::cluster::{Cluster, Freed};
use crate::engine::model::{EarmarkScope, Name, Tier, Workload};

/// What has happened that may let parked workloads start, preempt or get an earmark.
pub enum Wake<'a> {
    /// Something about this workload has changed, or its timer has fired.
    Workload(Workload),
    /// This workload may find victims or take over an earmark now, or must check that its nominations still hold.
    Preemptor(Workload),
    /// This workload may outrank the holder of an earmark.
    Challenger(Workload),
    /// A queue's spec has changed, which may concern any workload.
    Queues,
    /// This namespace's labels have changed.
    Namespace(&'a Name),
    /// Capacity or quota has come free, or pods or volumes have changed that rules depend on.
    Freed(&'a Freed),
    /// An earmark has moved or ended, or may now be moved or passed.
    /// What it kept back follows as [`Self::Freed`].
    EarmarkMoved,
    /// Like [`Self::EarmarkMoved`], but even for a crowd.
    AllBehindEarmarks,
    /// Earmarks have ended on these scopes, which may be none. With `has_new_hope`, capacity has come
    /// free that was not expected to, so a hopeless workload may now qualify for one.
    EarmarksOpen { scopes: &'a BTreeSet<EarmarkScope>, has_new_hope: bool },
}

impl PendingQueue {
    pub fn wake(&mut self, cluster: &Cluster, cause: Wake) {
        match cause {
            Wake::Workload(workload) => {
                self.record(workload, |last| {
                    (last.is_hopeless, last.found_no_victims) = (false, None)
                });
                self.workloads.activate(workload, SearchScope::Everywhere);
            }
            Wake::Preemptor(workload) => self.workloads.activate(workload, SearchScope::nowhere()),
            Wake::Challenger(workload) => {
                self.workloads.activate(workload, SearchScope::Everywhere)
            }
            Wake::Queues => {
                // The tree may have changed. Waking every workload enters its queue again.
                self.root = Subtree::default();
                let all =
                    self.workloads.queues().flat_map(|queue| self.workloads.entries_in(queue));
                for workload in all.map(|(workload, _)| workload).collect_vec() {
                    self.wake(cluster, Wake::Workload(workload));
                }
            }
            Wake::Namespace(name) => {
                for queue in self.workloads.queues().cloned().collect_vec() {
                    self.workloads.activate_in(&queue, |own| {
                        (own.info().namespace == *name).then_some(SearchScope::Everywhere)
                    });
                }
            }
            Wake::Freed(freed) => self.wake_for_freed(cluster, freed),
            // A few such workloads all look everywhere, and so learn whether they are still held back.
            // A crowd of them is woken only for the capacity that comes free.
            Wake::EarmarkMoved if is_crowded_behind_earmarks(&self.workloads) => {}
            Wake::EarmarkMoved | Wake::AllBehindEarmarks => {
                for workload in self.listed(Listed::BehindEarmark) {
                    self.workloads.activate(workload, SearchScope::Everywhere);
                }
            }
            Wake::EarmarksOpen { scopes, has_new_hope } => {
                self.wake_for_open_earmarks(cluster, scopes, has_new_hope);
            }
        }
    }

    /// For when earmarks have changed. The workloads that found no victims beside them may search again.
    /// Returns whether there are any.
    pub fn forget_searches_near_earmarks(&mut self) -> bool {
        let preemptors = self.listed(Listed::PreemptorNearEarmarks);
        for &workload in &preemptors {
            self.record(workload, |last| {
                last.was_near_earmarks = false;
                last.found_no_victims = last.found_no_victims.map(|(_, due)| (None, due));
            });
        }
        !preemptors.is_empty()
    }

    /// For when no earmark is left that workloads could have been skipped for.
    pub fn note_no_earmarks(&mut self) {
        self.log.set_skipped(false);
    }

    fn wake_for_freed(&mut self, cluster: &Cluster, freed: &Freed) {
        let constrained =
            if freed.terms.is_empty() { Vec::new() } else { self.listed(Listed::Constrained) };
        for workload in constrained {
            let mut constraints = self
                .workloads
                .get(workload)
                .into_iter()
                .flat_map(|own| &own.last_attempt().constraints);
            if constraints.any(|own| own.may_be_helped_by(&freed.terms)) {
                self.record(workload, |last| last.is_hopeless = false);
                self.workloads.activate(workload, SearchScope::Everywhere);
            }
        }
        for queue in self.queues_limited_by(cluster, freed.queues.iter()) {
            self.workloads.activate_in(&queue, |own| {
                // The holder of an earmark on this quota may now need one on nodes.
                let is_holder = own.info().rank.tier == Tier::Earmarked;
                (own.last_attempt().needs_quota.then_some(SearchScope::Everywhere))
                    .or_else(|| is_holder.then(SearchScope::nowhere))
            });
        }
        // Nobody is woken for these nodes yet. Queues catch up with the log in their order, so most
        // never need to: by then the capacity has been taken.
        self.log.add_nodes(freed.nodes.iter().copied());
    }

    /// Gives every workload that could hold an earmark an attempt, in order.
    fn wake_for_open_earmarks(
        &mut self,
        cluster: &Cluster,
        scopes: &BTreeSet<EarmarkScope>,
        has_new_hope: bool,
    ) {
        let hopeless = if has_new_hope { self.listed(Listed::Hopeless) } else { Vec::new() };
        if hopeless.is_empty() && scopes.is_empty() {
            return;
        }
        for workload in hopeless {
            self.record(workload, |last| {
                (last.is_hopeless, last.is_hopeless_somewhere) = (false, false)
            });
            self.workloads.activate(workload, SearchScope::nowhere());
        }
        for workload in self.listed(Listed::Deferred) {
            self.rerank(workload, |rank| rank.tier = Tier::ByAge);
        }
        for queue in self.queues_limited_by(cluster, scopes.iter().filter_map(EarmarkScope::queue))
        {
            self.workloads.activate_earmark_candidates(&queue);
        }
        self.log.add_open_earmark();
    }

    fn listed(&self, list: Listed) -> Vec<Workload> {
        self.workloads.listed(list).iter().copied().collect()
    }

    /// The queues with pending workloads that are subject to a limit of one of these.
    fn queues_limited_by<'q>(
        &self,
        cluster: &Cluster,
        queues: impl Iterator<Item = &'q Name>,
    ) -> Vec<Name> {
        let all = cluster.queues();
        let limited: FxHashSet<_> = queues.filter(|queue| all.get(queue).is_limited()).collect();
        if limited.is_empty() {
            return Vec::new();
        }
        let is_under = |queue: &&Name| all.lineage(queue).iter().any(|own| limited.contains(own));
        self.workloads.queues().filter(is_under).cloned().collect()
    }
}
