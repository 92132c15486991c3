//! The queues as they are configured: whose work each takes, its limits and its guarantees.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use itertools::Itertools;
use kube::core::SelectorExt;
use rustc_hash::FxHashMap;

use super::book::NOTHING;
use super::nodes::Nodes;
use super::resources::Measure;
use super::tree::{Lineage, MOST_DEPTH, Tree};
use super::{Flaw, Labels, Name, QueueFacts, Quota, Reason, Resources, remove_from, replace};
use crate::api::names::{DEFAULT_QUEUE, label};

static DEFAULT: LazyLock<Name> = LazyLock::new(|| DEFAULT_QUEUE.into());

/// What a piece of work takes in each partition.
pub type Charges = BTreeMap<Name, Resources>;

#[derive(Clone, Default)]
pub struct Queues {
    facts: FxHashMap<Name, QueueFacts>,
    /// A deleted queue keeps its parent, to which its running work is still charged.
    parents: FxHashMap<Name, Name>,
    /// Those that exist.
    children: FxHashMap<Name, BTreeSet<Name>>,
    tree: Rc<Tree>,
    namespaces: FxHashMap<Name, Labels>,
    /// Stands in for a queue that does not exist.
    empty: QueueFacts,
}

impl QueueFacts {
    pub fn quota(&self, partition: Name) -> Option<&Quota> {
        self.quotas.iter().find(|quota| quota.partition == partition)
    }

    pub fn limit_in(&self, partition: Option<Name>) -> &Resources {
        let Some(partition) = partition else { return &self.limit };
        self.quota(partition).map_or(&NOTHING, |quota| &quota.limit)
    }

    pub fn guaranteed_in(&self, partition: Name) -> &Resources {
        self.quota(partition).map_or(&NOTHING, |quota| &quota.guaranteed)
    }

    pub fn is_limited(&self) -> bool {
        !self.limit.is_empty() || self.quotas.iter().any(|quota| !quota.limit.is_empty())
    }

    /// Whether work asks for something that is guaranteed, and fits all that is beside what `others`
    /// use in each partition. Waiting and running work are judged alike, so room never goes back
    /// and forth.
    pub fn guarantees<'c>(
        &self,
        charges: impl IntoIterator<Item = (&'c Name, &'c Resources)>,
        others: impl Fn(Name) -> Resources,
    ) -> bool {
        let mut is_named = false;
        let fits = charges.into_iter().all(|(&partition, size)| {
            let guaranteed = self.guaranteed_in(partition);
            is_named |= size.asks_for_any_of(guaranteed);
            guaranteed.is_empty() || size.within(&guaranteed.left_after(&others(partition)))
        });
        fits && is_named
    }
}

impl Queues {
    /// Returns whether anything changed.
    pub fn set(&mut self, name: Name, facts: Option<QueueFacts>) -> bool {
        if let Some(parent) = self.get(name).parent {
            remove_from(&mut self.children, &parent, &name);
        }
        if let Some(facts) = &facts {
            if let Some(parent) = facts.parent {
                self.children.entry(parent).or_default().insert(name);
            }
            if replace(&mut self.parents, name, facts.parent) {
                self.tree = Rc::new(Tree::new(&self.parents));
            }
        }
        replace(&mut self.facts, name, facts)
    }

    /// Takes up the children that a queue's status records, in case they have been deleted. Returns
    /// whether any was new.
    pub fn adopt(&mut self, parent: Name, children: impl Iterator<Item = Name>) -> bool {
        let unknown = children.filter(|child| !self.facts.contains_key(child));
        let before = self.parents.len();
        self.parents.extend(unknown.map(|child| (child, parent)));
        if self.parents.len() != before {
            self.tree = Rc::new(Tree::new(&self.parents));
        }
        self.parents.len() != before
    }

    /// Returns whether anything changed.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) -> bool {
        replace(&mut self.namespaces, name, labels)
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        self.facts.keys().copied()
    }

    pub fn exists(&self, name: Name) -> bool {
        self.facts.contains_key(&name) || name == *DEFAULT
    }

    pub fn get(&self, name: Name) -> &QueueFacts {
        self.facts.get(&name).unwrap_or(&self.empty)
    }

    pub fn tree(&self) -> &Rc<Tree> {
        &self.tree
    }

    pub fn lineage(&self, queue: Name) -> Lineage {
        self.tree.lineage(queue)
    }

    /// Those of a queue's lineage that have a limit.
    pub fn limiting(&self, queue: Name) -> impl Iterator<Item = Name> {
        self.lineage(queue).into_iter().filter(|&queue| self.get(queue).is_limited())
    }

    /// Deleted ones too.
    pub fn all_children(&self, queue: Name) -> impl Iterator<Item = Name> {
        self.parents.iter().filter(move |(_, parent)| **parent == queue).map(|(child, _)| *child)
    }

    pub fn min_runtime(&self, queue: Name) -> Duration {
        self.lineage(queue).iter().map(|&q| self.get(q).min_runtime).max().unwrap_or_default()
    }

    /// The partitions that a queue may use, and whether an earlier one is preferred.
    pub fn partitions(&self, queue: Name, nodes: &Nodes) -> (Vec<Name>, bool) {
        let lineage = self.lineage(queue);
        let mut lists = lineage.iter().map(|&q| self.get(q)).filter(|q| !q.quotas.is_empty());
        let Some(nearest) = lists.next() else {
            return (nodes.partitions().keys().copied().collect(), false);
        };
        let listed = nearest.quotas.iter().map(|quota| quota.partition);
        (listed.filter(|&name| lists.clone().all(|q| q.quota(name).is_some())).collect(), true)
    }

    pub fn namespace_labels(&self, namespace: Name) -> Option<&Labels> {
        self.namespaces.get(&namespace)
    }

    /// The queue of work that may name one. None until its namespace has been seen.
    pub fn resolve(&self, named: Option<Name>, namespace: Name) -> Option<Name> {
        let by_namespace = self.namespace_labels(namespace)?.get(label::QUEUE);
        let by_namespace = by_namespace.map(String::as_str).filter(|name| !name.is_empty());
        Some(named.unwrap_or_else(|| by_namespace.map_or(*DEFAULT, Name::from)))
    }

    pub fn serves(&self, queue: Name, namespace: Name) -> bool {
        let labels = self.namespace_labels(namespace);
        let selects =
            |queue: &Name| labels.is_some_and(|own| self.get(*queue).namespaces.matches(own));
        self.lineage(queue).iter().all(selects)
    }

    /// Why the queue takes no new work from this namespace.
    pub fn refusal(&self, queue: Name, namespace: Name) -> Option<Reason> {
        if !self.exists(queue) {
            return Some(Reason::NoSuchQueue(queue));
        }
        if let Some(flaw) = self.flaw(queue) {
            return Some(Reason::QueueNotReady(queue, flaw));
        }
        if let Some(&child) = self.children.get(&queue).and_then(BTreeSet::first) {
            return Some(Reason::QueueIsParent { queue, child });
        }
        let labels = self.namespace_labels(namespace);
        self.lineage(queue).into_iter().find_map(|queue| {
            let facts = self.get(queue);
            if labels.is_some_and(|labels| facts.namespaces.matches(labels)) {
                facts.stopped.then_some(Reason::QueueStopped(queue))
            } else {
                Some(Reason::NamespaceRefused { queue, namespace })
            }
        })
    }

    /// What keeps a queue from admitting anything.
    pub fn flaw(&self, queue: Name) -> Option<Flaw> {
        let lineage = self.lineage(queue);
        let in_lineage = lineage.iter().tuple_windows().find_map(|(&child, &parent)| {
            let problem = self.get(parent).problem.as_ref();
            let invalid = problem.map(|_| Flaw::InvalidAncestor(parent));
            invalid.or((!self.exists(parent)).then_some(Flaw::NoSuchParent { child, parent }))
        });
        let invalid = self.get(queue).problem.clone().map(Flaw::Invalid);
        invalid.or(in_lineage).or_else(|| {
            let above = lineage.last().and_then(|last| self.parents.get(last));
            match above.and_then(|above| lineage.iter().position(|queue| queue == above)) {
                Some(start) => Some(Flaw::Cycle(lineage[start..].to_vec())),
                None => (lineage.len() > MOST_DEPTH).then_some(Flaw::TooDeep),
            }
        })
    }

    /// A guarantee of this queue or its parent that is less than those of the children together.
    pub fn overpromise(&self, queue: Name) -> Option<Flaw> {
        let own = self.get(queue);
        let under = |parent: Name| {
            self.get(parent).quotas.iter().find_map(|Quota { partition, guaranteed, .. }| {
                let children = self.children.get(&parent)?.iter();
                let sum: Resources = children
                    .flat_map(|&child| self.get(child).guaranteed_in(*partition).iter())
                    .collect();
                let shared = guaranteed.filter(|name, _| {
                    own.guaranteed_in(*partition).get(name) > 0 || parent == queue
                });
                let resource = sum.over(&shared)?;
                let [promised, held] =
                    [&sum, guaranteed].map(|r| Measure(resource, r.get(resource)));
                Some(Flaw::Overpromised { parent, partition: *partition, promised, held })
            })
        };
        under(queue).or_else(|| under(own.parent?))
    }
}
