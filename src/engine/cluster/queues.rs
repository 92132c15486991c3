//! The queues as they are configured: whose workloads each takes, its limits and its guarantees.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use itertools::Itertools;
use kube::core::SelectorExt;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::nodes::Nodes;
use super::queue_tree::QueueTree;
use crate::api::names::{DEFAULT_QUEUE, label};
use crate::engine::model::{
    Charges, Labels, MOST_QUEUE_DEPTH, Measure, NOTHING, Name, QueueFacts, QueueProblem, Quota,
    Reason, Resources, check_index, remove_from, set_entry,
};

static DEFAULT: LazyLock<Name> = LazyLock::new(|| DEFAULT_QUEUE.into());

#[derive(Clone, Default)]
pub struct Queues {
    facts: FxHashMap<Name, QueueFacts>,
    /// A deleted queue keeps its parent, to which its running pods are still charged.
    parents: FxHashMap<Name, Name>,
    /// The children that exist.
    children: FxHashMap<Name, BTreeSet<Name>>,
    tree: Rc<QueueTree>,
    /// For each parent, the sum of its children's guarantees.
    promised: FxHashMap<Name, Charges>,
    /// The queues that have `perUser`.
    with_user_limits: BTreeSet<Name>,
    namespaces: FxHashMap<Name, Labels>,
    /// Stands in for a queue that does not exist.
    empty: QueueFacts,
}

/// The partitions that a queue may use.
pub struct AllowedPartitions {
    pub names: SmallVec<[Name; 2]>,
    /// The queue or an ancestor lists them, so an earlier one is preferred.
    pub are_ranked: bool,
}

impl Queues {
    /// Returns whether anything changed.
    pub fn set(&mut self, name: &Name, facts: Option<QueueFacts>) -> bool {
        let old_parent = self.get(name).parent.clone();
        if let Some(parent) = &old_parent {
            remove_from(&mut self.children, parent, name);
        }
        if let Some(facts) = &facts {
            if let Some(parent) = &facts.parent {
                self.children.entry(parent.clone()).or_default().insert(name.clone());
            }
            if set_entry(&mut self.parents, name.clone(), facts.parent.clone()) {
                self.tree = Rc::new(QueueTree::new(&self.parents));
            }
        }
        self.with_user_limits.remove(name);
        if facts.as_ref().is_some_and(|own| own.per_user.is_some()) {
            self.with_user_limits.insert(name.clone());
        }
        let is_changed = set_entry(&mut self.facts, name.clone(), facts);
        if is_changed {
            old_parent.iter().chain([name]).for_each(|queue| self.sum_guarantees_from(queue));
        }
        is_changed
    }

    /// Brings `promised` up to date for a queue and its ancestors.
    fn sum_guarantees_from(&mut self, queue: &Name) {
        let tree = self.tree.clone();
        for parent in tree.lineage(queue) {
            let mut sum = Charges::new();
            // In a cycle a queue is its own descendant, and would add to itself.
            let children = self.children.get(parent).into_iter().flatten();
            for child in children.filter(|child| !tree.lineage(parent).contains(child)) {
                for (partition, guaranteed) in self.guarantees(child) {
                    let all = sum.entry(partition.clone()).or_default();
                    guaranteed.iter().for_each(|(name, amount)| *all.entry(name) += amount);
                }
            }
            set_entry(&mut self.promised, parent.clone(), Some(sum).filter(|sum| !sum.is_empty()));
        }
    }

    /// What a queue is guaranteed in a partition: what it names there, or else the sum of its children's.
    pub fn guarantee(&self, queue: &Name, partition: &Name) -> &Resources {
        let named = self.get(queue).guaranteed_in(partition);
        if named.is_empty() { self.promised_by(queue, partition) } else { named }
    }

    /// The partitions in which a queue has a guarantee, each with that guarantee.
    pub fn guarantees<'a>(
        &'a self,
        queue: &'a Name,
    ) -> impl Iterator<Item = (&'a Name, &'a Resources)> {
        let facts = self.get(queue);
        let named = facts.quotas.iter().map(|quota| (&quota.partition, &quota.guaranteed));
        let summed = self.promised.get(queue).into_iter().flatten();
        (named.filter(|(_, guaranteed)| !guaranteed.is_empty()))
            .chain(summed.filter(|(partition, _)| facts.guaranteed_in(partition).is_empty()))
    }

    pub fn has_guarantee(&self, queue: &Name) -> bool {
        self.guarantees(queue).next().is_some()
    }

    /// Whether a parent's guarantee in a partition covers all that a child's does. It does not if it is
    /// less than its children's together, or names a resource that the child's leaves open.
    pub fn backs(&self, parent: &Name, child: &Name, partition: &Name) -> bool {
        let (named, of_child) =
            (self.get(parent).guaranteed_in(partition), self.guarantee(child, partition));
        self.promised_by(parent, partition).within(named)
            && named.names().all(|name| of_child.named(name).is_some())
    }

    /// The guarantees in a partition that are not shared out further among children.
    pub(super) fn lowest_guarantees<'a>(
        &'a self,
        partition: &'a Name,
    ) -> impl Iterator<Item = &'a Resources> {
        let lowest =
            self.facts.iter().filter(|(name, _)| self.promised_by(name, partition).is_empty());
        lowest.map(|(_, facts)| facts.guaranteed_in(partition)).filter(|own| !own.is_empty())
    }

    fn promised_by(&self, parent: &Name, partition: &Name) -> &Resources {
        self.promised.get(parent).and_then(|sum| sum.get(partition)).unwrap_or(&NOTHING)
    }

    /// Takes up the children that a queue's status records, in case they have been deleted. Returns
    /// whether any was new.
    pub(super) fn adopt(&mut self, parent: &Name, children: impl Iterator<Item = Name>) -> bool {
        let unknown = children.filter(|child| !self.facts.contains_key(child));
        let before = self.parents.len();
        self.parents.extend(unknown.map(|child| (child, parent.clone())));
        if self.parents.len() != before {
            self.tree = Rc::new(QueueTree::new(&self.parents));
        }
        self.parents.len() != before
    }

    /// Returns whether anything changed.
    pub(super) fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) -> bool {
        set_entry(&mut self.namespaces, name.clone(), labels)
    }

    /// The queues that have an object, in no particular order.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.facts.keys()
    }

    /// The queue `default` exists even without an object.
    pub fn exists(&self, name: &Name) -> bool {
        self.facts.contains_key(name) || *name == *DEFAULT
    }

    pub fn get(&self, name: &Name) -> &QueueFacts {
        self.facts.get(name).unwrap_or(&self.empty)
    }

    pub fn tree(&self) -> &Rc<QueueTree> {
        &self.tree
    }

    /// The queue, then its parent, and so on upwards.
    pub fn lineage<'a>(&'a self, queue: &'a Name) -> &'a [Name] {
        self.tree.lineage(queue)
    }

    /// The queues in a lineage that have a limit, the nearest first.
    pub fn limiting<'a>(&'a self, queue: &'a Name) -> impl Iterator<Item = &'a Name> {
        self.lineage(queue).iter().filter(|queue| self.get(queue).is_limited())
    }

    pub fn has_children(&self, queue: &Name) -> bool {
        self.children.contains_key(queue)
    }

    /// A queue's children, deleted ones included, in no particular order.
    pub fn all_children(&self, queue: &Name) -> impl Iterator<Item = &Name> {
        self.parents.iter().filter(move |(_, parent)| *parent == queue).map(|(child, _)| child)
    }

    pub fn min_runtime(&self, queue: &Name) -> Duration {
        self.lineage(queue).iter().map(|own| self.get(own).min_runtime).max().unwrap_or_default()
    }

    /// The shortest maxRuntime in a lineage, with the queue that has it.
    pub fn max_runtime<'a>(&'a self, queue: &'a Name) -> Option<(&'a Name, Duration)> {
        let all =
            self.lineage(queue).iter().filter_map(|own| Some((own, self.get(own).max_runtime?)));
        all.min_by_key(|&(_, most)| most)
    }

    pub fn weight(&self, queue: &Name) -> u32 {
        self.get(queue).weight.max(1)
    }

    /// How long finite work that states no deadline may run. None if the lineage has no run times.
    pub fn default_runtime(&self, queue: &Name) -> Option<Duration> {
        let most = self.max_runtime(queue).map(|(_, most)| most);
        self.nearest(queue, |own| own.default_runtime).into_iter().chain(most).min()
    }

    pub fn check_runtime(&self, queue: &Name, asked: Duration) -> Result<(), Box<Reason>> {
        match self.max_runtime(queue).filter(|&(_, most)| asked > most) {
            Some((queue, most)) => {
                Err(Reason::RunsTooLong { queue: queue.clone(), asked, most }.into())
            }
            None => Ok(()),
        }
    }

    /// A setting of the queue, or else of the nearest ancestor that has it.
    pub fn nearest<T>(
        &self,
        queue: &Name,
        setting: impl Fn(&QueueFacts) -> Option<T>,
    ) -> Option<T> {
        self.lineage(queue).iter().find_map(|own| setting(self.get(own)))
    }

    pub fn has_user_limits(&self) -> bool {
        !self.with_user_limits.is_empty()
    }

    /// The queues in a lineage that have `perUser`, each with its limit, the nearest first.
    pub fn user_limits<'a>(
        &'a self,
        queue: &'a Name,
    ) -> impl Iterator<Item = (&'a Name, &'a Resources)> {
        self.lineage(queue).iter().filter_map(|own| Some((own, self.get(own).per_user.as_ref()?)))
    }

    pub fn partitions(&self, queue: &Name, nodes: &Nodes) -> AllowedPartitions {
        let lineage = self.lineage(queue).iter().map(|own| self.get(own));
        let mut lists = lineage.filter(|own| !own.quotas.is_empty());
        let Some(nearest) = lists.next() else {
            let names = nodes.partitions().keys().cloned().collect();
            return AllowedPartitions { names, are_ranked: false };
        };
        let listed = nearest.quotas.iter().map(|quota| &quota.partition);
        let allowed = listed.filter(|name| lists.clone().all(|own| own.quota(name).is_some()));
        AllowedPartitions { names: allowed.cloned().collect(), are_ranked: true }
    }

    pub fn namespace_labels(&self, namespace: &Name) -> Option<&Labels> {
        self.namespaces.get(namespace)
    }

    /// The queue of a pod or group: the one that it names, or else its namespace's, or else `default`.
    /// None until its namespace has been seen.
    pub fn resolve(&self, named: Option<&Name>, namespace: &Name) -> Option<Name> {
        let by_namespace = self.namespace_labels(namespace)?.get(label::QUEUE);
        let by_namespace = by_namespace.filter(|name| !name.is_empty());
        Some(
            named
                .cloned()
                .or_else(|| by_namespace.map(Name::from))
                .unwrap_or_else(|| DEFAULT.clone()),
        )
    }

    /// Whether the namespace selectors of a queue and all its ancestors match the namespace.
    pub fn serves(&self, queue: &Name, namespace: &Name) -> bool {
        let labels = self.namespace_labels(namespace);
        let selects = |queue| labels.is_some_and(|own| self.get(queue).namespaces.matches(own));
        self.lineage(queue).iter().all(selects)
    }

    /// Why the queue admits no new workload from this namespace.
    pub fn refusal(&self, queue: &Name, namespace: &Name) -> Option<Reason> {
        if !self.exists(queue) {
            return Some(Reason::NoSuchQueue(queue.clone()));
        }
        if let Some(problem) = self.problem(queue) {
            return Some(Reason::QueueNotReady(queue.clone(), problem));
        }
        if let Some(child) = self.children.get(queue).and_then(BTreeSet::first) {
            return Some(Reason::QueueIsParent { queue: queue.clone(), child: child.clone() });
        }
        let labels = self.namespace_labels(namespace);
        self.lineage(queue).iter().find_map(|queue| {
            let facts = self.get(queue);
            if labels.is_some_and(|labels| facts.namespaces.matches(labels)) {
                facts.stopped.then(|| Reason::QueueStopped(queue.clone()))
            } else {
                Some(Reason::NamespaceRefused {
                    queue: queue.clone(),
                    namespace: namespace.clone(),
                })
            }
        })
    }

    /// What keeps a queue from admitting anything.
    pub fn problem(&self, queue: &Name) -> Option<QueueProblem> {
        let lineage = self.lineage(queue);
        let in_lineage = lineage.iter().tuple_windows().find_map(|(child, parent)| {
            if self.get(parent).problem.is_some() {
                return Some(QueueProblem::InvalidAncestor(parent.clone()));
            }
            (!self.exists(parent)).then(|| QueueProblem::NoSuchParent {
                child: child.clone(),
                parent: parent.clone(),
            })
        });
        let invalid = self.get(queue).problem.clone().map(QueueProblem::Invalid);
        invalid.or(in_lineage).or_else(|| {
            let above = lineage.last().and_then(|last| self.parents.get(last));
            match above.and_then(|above| lineage.iter().position(|queue| queue == above)) {
                Some(start) => Some(QueueProblem::Cycle(lineage[start..].to_vec())),
                None => (lineage.len() > MOST_QUEUE_DEPTH).then_some(QueueProblem::TooDeep),
            }
        })
    }

    /// A guarantee of this queue or its parent that is less than those of its children together.
    pub fn overpromise(&self, queue: &Name) -> Option<QueueProblem> {
        let own = self.get(queue);
        let under = |parent: &Name| {
            self.get(parent).quotas.iter().find_map(|Quota { partition, guaranteed, .. }| {
                let sum = self.promised_by(parent, partition);
                let shared = guaranteed.filter(|name, _| {
                    self.guarantee(queue, partition).get(name) > 0 || parent == queue
                });
                let resource = sum.over(&shared)?;
                let [promised, held] =
                    [sum, guaranteed].map(|all| Measure(resource.clone(), all.get(resource)));
                let (parent, partition) = (parent.clone(), partition.clone());
                Some(QueueProblem::Overpromised { parent, partition, promised, held })
            })
        };
        under(queue).or_else(|| under(own.parent.as_ref()?))
    }

    pub(super) fn audit(&self) -> Result<(), String> {
        let mut children: FxHashMap<Name, BTreeSet<Name>> = FxHashMap::default();
        for (name, facts) in &self.facts {
            if let Some(parent) = &facts.parent {
                children.entry(parent.clone()).or_default().insert(name.clone());
            }
        }
        check_index("child queues", &self.children, &children)
    }
}
