//! A Lease does not fence a deposed leader, so one of its bindings can land after the next leader
//! has given the room away. The late one yields.

use itertools::Itertools;

use super::book::Account;
use super::ledger::Holder;
use super::preempt::Fate;
use super::standing::At;
use super::{Decision, Engine, PodId};

const NOTICE: &str = "Evicted: a former leader of Berth bound it to room that had been given away.";

impl Engine {
    /// For a pod that turns out bound as this engine did not plan. It stays if it fits.
    pub fn review_late_binding(&mut self, id: PodId) {
        for account in self.overdrawn_by(id) {
            let rivals = match account {
                Account::Queue(queue, _) => self.unsent_pods_under(&[queue].into_iter().collect()),
                Account::Node(node) => (self.ledger.holders_on(node))
                    .filter_map(
                        |holder| if let Holder::Pod(pod) = holder { Some(pod) } else { None },
                    )
                    .collect(),
            };
            rivals.into_iter().for_each(|pod| _ = self.withdraw_if_unsent(pod));
        }
        if !self.overdrawn_by(id).is_empty() {
            self.set_fate(id, Fate::Late(NOTICE.into()));
            self.decisions.push(Decision::Remove(id));
        }
    }

    pub fn must_go_as_late(&self, id: PodId) -> bool {
        matches!(self.pods.get(&id).and_then(|pod| pod.fate.as_deref()), Some(Fate::Late(_)))
    }

    fn overdrawn_by(&self, id: PodId) -> Vec<Account> {
        let Some(hold) = self.ledger.hold(Holder::Pod(id)) else { return Vec::new() };
        if let At::Node { seat: Some((group, bundle)), .. } = self.pods[&id].standing.at
            && let group = &self.groups[&group]
            && group.bundles[&bundle].used.fits_in(group.facts.kinds[bundle.kind].shape.size())
        {
            return Vec::new();
        }
        let books = self.ledger.books();
        let is_overdrawn = |&account: &Account| {
            let used = books.all.get(account).beyond(books.claimed.get(account));
            let used = used.filter(|name, _| hold.room.get(name) > 0);
            match account {
                Account::Node(node) => (self.ledger.nodes()[node].facts.as_ref())
                    .is_some_and(|node| !used.fits_in(&node.allocatable)),
                Account::Queue(queue, partition) => {
                    !used.within(self.queues.get(queue).limit_in(partition))
                }
            }
        };
        self.ledger.accounts_of(hold).filter(is_overdrawn).collect_vec()
    }
}
