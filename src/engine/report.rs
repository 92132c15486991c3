//! What a Queue's status and the metrics show. A parent's figures include its descendants'.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use itertools::Itertools;

use super::book::{Account, NOTHING};
use super::earmarks::EarmarkReport;
use super::ledger::Holder;
use super::resources::{GROUPS, PODS};
use super::tallies::Tally;
use super::{BundleRef, Engine, Flaw, GroupId, Name, PodId, QueueFacts, Resources, Time};
use crate::api::Strategy;
use crate::api::names::DEFAULT_QUEUE;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueReport {
    pub usage: BTreeMap<Name, Resources>,
    pub waiting: usize,
    pub running: usize,
    /// Deleted ones too, while their work runs.
    pub children: Vec<Name>,
    pub earmarks: Vec<EarmarkReport>,
    /// Those that the queue lists and that have no nodes.
    pub empty_partitions: Vec<Name>,
    pub flaw: Option<Flaw>,
}

impl Engine {
    pub fn queue_report(&self, queue: Name) -> QueueReport {
        let is_under = |other: Name| self.queues.lineage(other).contains(&queue);
        let counts = self.tallies.counts.iter().filter(|(other, _)| is_under(**other));
        let count = |is_waiting: bool| {
            let counts = counts.clone().flat_map(|(_, counts)| counts);
            counts.filter(|(tally, _)| (**tally == Tally::Waiting) == is_waiting).map(|c| c.1).sum()
        };
        let matters =
            |&child: &Name| self.queues.exists(child) || !self.ledger.used(child, None).is_empty();
        let listed = self.queues.get(queue).quotas.iter().map(|quota| quota.partition);
        let partitions = self.ledger.nodes().partitions();
        QueueReport {
            usage: self.queue_usage(queue),
            waiting: count(true),
            running: count(false),
            children: self.queues.all_children(queue).filter(matters).sorted().collect(),
            earmarks: self.earmarks_of(queue),
            empty_partitions: listed.filter(|name| !partitions.contains_key(name)).collect(),
            flaw: self.queues.flaw(queue).or_else(|| self.queues.overpromise(queue)),
        }
    }

    /// In each partition that it lists or uses, every resource that it names or uses.
    pub fn queue_usage(&self, queue: Name) -> BTreeMap<Name, Resources> {
        let (facts, books) = (self.queues.get(queue), self.ledger.books());
        let listed = facts.quotas.iter().map(|quota| quota.partition);
        let partitions = listed.chain(self.ledger.nodes().charged_partitions()).unique();
        let usage = partitions.filter_map(|partition| {
            let account = Account::Queue(queue, Some(partition));
            let used = books.all.get(account).beyond(books.claimed.get(account));
            let mut shown = used.filter(|name, _| name != *PODS);
            let named =
                [facts.limit_in(Some(partition)), facts.guaranteed_in(partition), &facts.limit];
            for (name, _) in named.into_iter().flat_map(Resources::iter).filter(|e| e.0 != *GROUPS)
            {
                *shown.entry(name) = used.get(name);
            }
            (facts.quota(partition).is_some() || !used.is_empty()).then_some((partition, shown))
        });
        usage.collect()
    }

    /// None for a queue that does not exist.
    pub fn queue_facts(&self, queue: Name) -> Option<&QueueFacts> {
        self.queues.exists(queue).then(|| self.queues.get(queue))
    }

    pub fn capacity_of(&self, partition: Name) -> &Resources {
        self.ledger.nodes().partitions().get(&partition).map_or(&NOTHING, |own| &own.capacity)
    }

    pub fn queue_names(&self) -> BTreeSet<Name> {
        self.queues.names().chain([DEFAULT_QUEUE.into()]).collect()
    }

    /// The queue that a pod is or would be charged to, and when the pod was made.
    pub fn queue_and_birth(&self, id: PodId) -> Option<(Name, Time)> {
        let pod = self.pods.get(&id)?;
        let group = pod.standing.group.as_ref().and_then(|key| self.group_ids.get(key));
        let of_group = group.and_then(|&group| self.queue_of_group(group));
        Some((of_group.or(pod.standing.queue)?, pod.facts.work.as_ref()?.created))
    }

    pub fn bundle_of(&self, id: PodId) -> Option<&BundleRef> {
        self.pods.get(&id)?.record()?.bundle.as_ref()
    }

    pub fn strategy_of(&self, id: GroupId) -> Option<Strategy> {
        self.groups.get(&id).map(|group| group.facts.strategy)
    }

    pub fn queue_of_group(&self, id: GroupId) -> Option<Name> {
        self.queue_of(self.groups.get(&id)?)
    }

    /// What each bundle holds and its members do not use, with its queue and partition.
    pub fn idle_room(&self) -> impl Iterator<Item = (Name, Name, &Resources)> {
        self.ledger.holds().filter_map(|(holder, hold)| {
            let node = hold.node.filter(|_| matches!(holder, Holder::Bundle(..)))?;
            Some((hold.queue?, self.ledger.nodes()[node].partition()?, &*hold.room))
        })
    }

    /// The queues whose report may have changed since this was last called.
    pub fn take_changed_queues(&mut self) -> BTreeSet<Name> {
        self.update_order();
        let changed = take(&mut self.tallies.unreported).into_iter();
        changed.flat_map(|queue| self.queues.lineage(queue)).collect()
    }

    pub(super) fn report_all_queues(&mut self) {
        self.tallies.changed.extend(self.queues.names());
    }
}
