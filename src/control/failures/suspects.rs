//! Which nodes are suspect. The evidence is stored on each node, so it outlasts Berth and an administrator
//! can remove it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::work::Verdict;
use crate::engine::{Key, Name, Time};
use crate::translate::conditions::timestamp;
use crate::translate::suspicion::Evidence;

const FADES_AFTER: Duration = Duration::from_secs(24 * 3600);
/// A namespace's further failures within this time are the same trouble, and not worth a write.
const RENEWED_AFTER: Duration = Duration::from_secs(600);
const MOST_NAMESPACES: usize = 4;
/// At most one node in so many is suspect, but always at least one may be.
const NODES_PER_SUSPECT: usize = 10;

#[derive(Default)]
pub struct Suspects {
    records: BTreeMap<Name, Record>,
    current: FxHashSet<Name>,
    /// How many nodes could be suspect at the last review.
    most: usize,
    /// When the evidence has changed, or will next fade.
    next_review: Option<Time>,
}

#[derive(Default)]
struct Record {
    stored: Vec<Evidence>,
    /// The evidence that the node's annotation does not show yet.
    added: Vec<Evidence>,
    /// The pods whose evidence the annotation still shows.
    withdrawn: Vec<Key>,
}

pub struct Suspicion {
    /// False where other nodes, with more evidence against them, fill the limit.
    pub is_suspect: bool,
    pub fades_at: Time,
    /// The latest of each namespace, and of those the latest first.
    pub evidence: Vec<Evidence>,
}

pub struct Review {
    pub suspects: FxHashSet<Name>,
    pub newly_suspect: Vec<(Name, Evidence)>,
    /// The nodes whose annotation is out of date.
    pub unwritten: Vec<Name>,
}

fn is_about(evidence: &Evidence, pod: &Key) -> bool {
    (&evidence.namespace, &evidence.pod) == (&pod.namespace, &pod.name)
}

impl Record {
    /// Evidence from the far future would never fade, and so does not count.
    fn evidence(&self, now: Time) -> Vec<Evidence> {
        let stored =
            self.stored.iter().filter(|own| !self.withdrawn.iter().any(|pod| is_about(own, pod)));
        let fresh = self
            .added
            .iter()
            .chain(stored)
            .filter(|own| now < own.time() + FADES_AFTER && own.time() < now + FADES_AFTER);
        let latest_first = fresh.sorted_by_key(|own| (Reverse(own.time()), &own.namespace));
        latest_first.unique_by(|own| &own.namespace).take(MOST_NAMESPACES).cloned().collect()
    }
}

impl Suspects {
    pub fn next_wake(&self) -> Option<Time> {
        self.next_review
    }

    pub fn note_stored(&mut self, node: &Name, stored: Vec<Evidence>) {
        if !stored.is_empty() || self.records.contains_key(node) {
            let record = self.edit(node);
            record.added.retain(|own| !stored.contains(own));
            record.withdrawn.retain(|pod| stored.iter().any(|own| is_about(own, pod)));
            record.stored = stored;
        }
    }

    pub fn forget_node(&mut self, node: &Name) {
        if self.records.remove(node).is_some() {
            self.next_review = Some(Time::default());
        }
    }

    pub fn apply(&mut self, verdict: Verdict, now: Time) {
        match verdict {
            Verdict::Blame { node, pod: Key { namespace, name }, kind, cause } => {
                let record = self.edit(&node);
                let is_recent =
                    |own: &Evidence| own.namespace == namespace && now < own.time() + RENEWED_AFTER;
                if !record.evidence(now).iter().any(is_recent) {
                    record.added.push(Evidence {
                        kind,
                        time: timestamp(now),
                        namespace,
                        pod: name,
                        cause,
                    });
                }
            }
            Verdict::Acquit { node, pod } => {
                let record = self.edit(&node);
                record.added.retain(|own| !is_about(own, &pod));
                record.withdrawn.push(pod);
            }
        }
    }

    fn edit(&mut self, node: &Name) -> &mut Record {
        self.next_review = Some(Time::default());
        self.records.entry(node.clone()).or_default()
    }

    /// None if nothing has changed. Evidence from more namespaces weighs more, so that one tenant cannot
    /// push out the nodes that several have found bad.
    pub fn review(&mut self, nodes: usize, now: Time) -> Option<Review> {
        let most = (nodes / NODES_PER_SUSPECT).max(1);
        if self.next_review.is_none_or(|time| now < time)
            && (most == self.most || self.records.is_empty())
        {
            return None;
        }
        self.records.retain(|_, record| {
            let evidence = record.evidence(now);
            record.added.retain(|own| evidence.contains(own));
            !(record.stored.is_empty() && record.added.is_empty() && record.withdrawn.is_empty())
        });
        let all =
            self.records.iter().map(|(node, record)| (node, record.evidence(now))).collect_vec();
        let strongest = all.iter().filter(|(_, evidence)| !evidence.is_empty());
        let strongest = strongest
            .k_smallest_by_key(most, |(node, own)| (Reverse((own.len(), own[0].time())), *node))
            .collect_vec();

        let is_new =
            |node: &Name| !self.current.contains(node) && !self.records[node].added.is_empty();
        let review = Review {
            suspects: strongest.iter().map(|(node, _)| (*node).clone()).collect(),
            newly_suspect: strongest
                .iter()
                .filter(|(node, _)| is_new(node))
                .map(|(node, own)| ((*node).clone(), own[0].clone()))
                .collect(),
            unwritten: all
                .iter()
                .filter(|(node, own)| self.records[*node].stored != *own)
                .map(|(node, _)| (*node).clone())
                .collect(),
        };
        self.next_review =
            all.iter().flat_map(|(_, own)| own).map(|own| own.time() + FADES_AFTER).min();
        (self.most, self.current) = (most, review.suspects.clone());
        Some(review)
    }

    /// What a node's annotation should say, if it says something else.
    pub fn unwritten(&self, node: &Name, now: Time) -> Option<Vec<Evidence>> {
        let record = self.records.get(node)?;
        Some(record.evidence(now)).filter(|own| *own != record.stored)
    }

    pub fn of(&self, node: &Name, now: Time) -> Option<Suspicion> {
        let evidence = self.records.get(node)?.evidence(now);
        let fades_at = evidence.first()?.time() + FADES_AFTER;
        Some(Suspicion { is_suspect: self.current.contains(node), fades_at, evidence })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        self.current.iter()
    }
}
