//! The queues: whose work each takes, and what its limits leave.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::SelectorExt;
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use super::resources::PODS;
use super::{Labels, Name, QueueFacts, Reason, Resources};
use crate::api::names::{DEFAULT_QUEUE, label};

#[derive(Default)]
pub struct Queues {
    facts: FxHashMap<Name, QueueFacts>,
    namespaces: FxHashMap<Name, Labels>,
    tallies: FxHashMap<(Name, Tally), usize>,
    /// Stands in for a queue that does not exist.
    empty: QueueFacts,
    pub changed: BTreeSet<Name>,
}

/// What a lone pod or a group counts as in its queue's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tally {
    Waiting,
    Running,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueReport {
    pub usage: BTreeMap<Name, Resources>,
    pub waiting: usize,
    pub running: usize,
    /// Those that the queue lists and that have no nodes.
    pub empty_partitions: Vec<Name>,
    pub problem: Option<String>,
}

/// What a queue's limits leave. A resource that is not named is unlimited.
#[derive(Clone, Debug)]
pub struct Allowance {
    pub overall: Resources,
    /// The partitions that the queue may use.
    pub partitions: Vec<(Name, Resources)>,
    /// Whether an earlier partition is preferred.
    pub is_ranked: bool,
}

impl Allowance {
    /// The partitions in which this much more stays within every limit.
    pub fn partitions_for<'a>(&'a self, size: &'a Resources) -> impl Iterator<Item = Name> + 'a {
        let is_within = size.within(&self.overall);
        self.partitions.iter().filter(move |p| is_within && size.within(&p.1)).map(|p| p.0)
    }

    pub fn left_in(&self, partition: Name) -> Option<&Resources> {
        self.partitions.iter().find(|p| p.0 == partition).map(|p| &p.1)
    }

    pub fn is_limited(&self) -> bool {
        !self.overall.is_empty() || self.partitions.iter().any(|p| !p.1.is_empty())
    }

    pub fn covers(&self, size: &Resources, partition: Name) -> bool {
        size.within(&self.overall) && self.left_in(partition).is_none_or(|left| size.within(left))
    }

    pub fn spend(&mut self, size: &Resources, partition: Name) {
        self.overall = self.overall.left_after(size);
        for (_, left) in self.partitions.iter_mut().filter(|p| p.0 == partition) {
            *left = left.left_after(size);
        }
    }
}

impl Queues {
    /// Returns whether anything changed.
    pub fn set(&mut self, name: Name, facts: Option<QueueFacts>) -> bool {
        self.changed.insert(name);
        replace(&mut self.facts, name, facts)
    }

    /// Returns whether anything changed.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) -> bool {
        replace(&mut self.namespaces, name, labels)
    }

    pub fn mark_all_changed(&mut self) {
        self.changed.extend(self.facts.keys());
    }

    pub fn get(&self, name: Name) -> &QueueFacts {
        self.facts.get(&name).unwrap_or(&self.empty)
    }

    pub fn namespace_labels(&self, namespace: Name) -> Option<&Labels> {
        self.namespaces.get(&namespace)
    }

    /// The queue of work that may name one. None until its namespace has been seen.
    pub fn resolve(&self, named: Option<Name>, namespace: Name) -> Option<Name> {
        let by_namespace = self.namespace_labels(namespace)?.get(label::QUEUE);
        let by_namespace = by_namespace.map(String::as_str).filter(|name| !name.is_empty());
        Some(named.unwrap_or_else(|| by_namespace.unwrap_or(DEFAULT_QUEUE).into()))
    }

    /// Why the queue takes no new work from this namespace.
    pub fn refusal(&self, queue: Name, namespace: Name) -> Option<Reason> {
        let Some(facts) = self.facts.get(&queue) else {
            return (queue != DEFAULT_QUEUE).then_some(Reason::NoSuchQueue(queue));
        };
        if let Some(problem) = &facts.problem {
            Some(Reason::InvalidQueue(queue, problem.clone()))
        } else if !self.namespace_labels(namespace).is_some_and(|l| facts.namespaces.matches(l)) {
            Some(Reason::NamespaceRefused { queue, namespace })
        } else {
            facts.stopped.then_some(Reason::QueueStopped(queue))
        }
    }

    pub fn allowance(&self, queue: Name, ledger: &Ledger) -> Allowance {
        let facts = self.get(queue);
        let left = |limit: &Resources, partition| limit.left_after(ledger.used(queue, partition));
        let partitions = if facts.quotas.is_empty() {
            ledger.nodes().partitions().keys().map(|&name| (name, Resources::default())).collect()
        } else {
            facts.quotas.iter().map(|q| (q.partition, left(&q.limit, Some(q.partition)))).collect()
        };
        Allowance {
            overall: left(&facts.limit, None),
            partitions,
            is_ranked: !facts.quotas.is_empty(),
        }
    }

    /// The limit that this much more would pass, in a partition or overall.
    pub fn overrun(
        &self,
        queue: Name,
        partition: Option<Name>,
        size: &Resources,
        ledger: &Ledger,
    ) -> Option<Reason> {
        let facts = self.get(queue);
        let limit = match partition {
            None => &facts.limit,
            Some(name) => &facts.quotas.iter().find(|quota| quota.partition == name)?.limit,
        };
        let used = ledger.used(queue, partition);
        let resource = size.over(&limit.left_after(used))?;
        let [limit, used, asked] = [limit, used, size].map(|amounts| amounts.get(resource));
        Some(Reason::OverLimit { queue, partition, resource, limit, used, asked })
    }

    /// Moves one piece of work from one count to another.
    pub fn retally(&mut self, from: Option<(Name, Tally)>, to: Option<(Name, Tally)>) {
        if from == to {
            return;
        }
        if let Some(key) = from {
            self.changed.insert(key.0);
            match self.tallies.get_mut(&key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.tallies.remove(&key)),
            }
        }
        if let Some(key) = to {
            self.changed.insert(key.0);
            *self.tallies.entry(key).or_default() += 1;
        }
    }

    pub fn report(&self, queue: Name, ledger: &Ledger) -> QueueReport {
        let facts = self.get(queue);
        let listed = facts.quotas.iter().map(|quota| quota.partition);
        let in_use = ledger.usage(queue).into_iter().flat_map(|u| u.by_partition.keys().copied());
        let usage = listed.clone().chain(in_use).map(|partition| {
            let used = ledger.used(queue, Some(partition));
            let mut shown = used.filter(|name, _| name != *PODS);
            let quotas = facts.quotas.iter().filter(|quota| quota.partition == partition);
            for (name, _) in quotas.flat_map(|quota| quota.limit.iter()).chain(facts.limit.iter()) {
                *shown.entry(name) = used.get(name);
            }
            (partition, shown)
        });
        let count = |tally| self.tallies.get(&(queue, tally)).copied().unwrap_or(0);
        let partitions = ledger.nodes().partitions();
        QueueReport {
            usage: usage.collect(),
            waiting: count(Tally::Waiting),
            running: count(Tally::Running),
            empty_partitions: listed.filter(|name| !partitions.contains_key(name)).collect(),
            problem: facts.problem.clone(),
        }
    }
}

fn replace<T: PartialEq>(map: &mut FxHashMap<Name, T>, name: Name, value: Option<T>) -> bool {
    let is_changed = map.remove(&name) != value;
    map.extend(value.map(|value| (name, value)));
    is_changed
}
