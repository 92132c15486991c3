//! Recounts the ledger and every index from the pods and groups. Tests run it after every event.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::Cluster;
use super::book::{Account, Book};
use super::group::Bundle;
use super::ledger::Holder;
use super::pod_index::PodIndex;
use super::pod_state::PodPhase;
use super::workload_counts::WorkloadCounts;
use crate::engine::model::{Ending, Name, NodeId, PodClassId, Rank, Resources, check_index};

impl Cluster {
    /// The first way in which the running totals differ from a recount.
    pub fn audit(&self) -> Result<(), String> {
        self.ledger.audit()?;
        check_index("held capacity", &self.ledger.books().all, &self.recount_holds())?;
        self.queues.audit()?;
        self.jobs.audit(&self.classes)?;
        self.nominations.audit(&self.ledger)?;
        self.storage.audit(self.pods.iter().map(|(&id, pod)| (id, pod.facts())))?;
        self.audit_device_claims()?;
        self.audit_pods()?;
        self.audit_groups()
    }

    fn audit_pods(&self) -> Result<(), String> {
        let (mut index, mut counts) = (PodIndex::default(), WorkloadCounts::default());
        let mut classes: BTreeMap<PodClassId, BTreeSet<Rank>> = BTreeMap::new();
        for (&id, pod) in &self.pods {
            index.add_facts(id, pod.facts());
            index.add_state(id, pod);
            counts.shift(None, pod.counted_as());
            if let Some(class) = pod.state().class() {
                classes.entry(class).or_default().insert(pod.rank(id));
            }
        }
        self.groups.values().for_each(|group| counts.shift(None, group.counted_as()));
        let kept = self.classes.iter().map(|(&id, class)| (id, class.ranks().collect()));
        check_index("pod classes", &kept.collect(), &classes)?;
        check_index("pods", &self.pod_index, &index)?;
        self.counts.audit(&counts)
    }

    fn audit_groups(&self) -> Result<(), String> {
        let mut recount = BTreeMap::new();
        for (&id, pod) in &self.pods {
            if let Some(bundle) = pod.state().bundle()
                && let Some(node) = pod.state().node().and_then(|node| self.nodes().find(node))
            {
                recount.entry(bundle).or_insert_with(|| Bundle::new(node)).assign(id, pod.facts());
            }
        }
        let mut classes =
            self.classes.keys().filter_map(|&id| Some((id.group()?, id))).into_group_map();
        for (id, group) in self.groups() {
            group.audit()?;
            check_index("groups by name", &self.group_id(&group.facts().key), &Some(id))?;
            let own = classes.remove(&id).unwrap_or_default();
            check_index("a group's classes", group.classes(), &own.into_iter().collect())?;
            for (&bundle_id, bundle) in group.bundles() {
                let empty = || Bundle::new(bundle.node());
                check_index(
                    "a bundle",
                    bundle,
                    &recount.remove(&(id, bundle_id)).unwrap_or_else(empty),
                )?;
            }
        }
        check_index("classes without a group", &Vec::new(), &classes.keys().collect())?;
        check_index("members without a bundle", &Vec::new(), &recount.keys().collect())
    }

    /// What should be held, worked out without the ledger's own arithmetic.
    fn recount_holds(&self) -> Book {
        let nodes = self.nodes();
        let (mut book, mut profiles) = (Book::default(), Vec::new());
        let mut count = |node: Option<NodeId>, queue: Option<&Name>, resources: &Resources| {
            book.add(node.map(Account::Node).as_slice(), resources);
            let partition = node.and_then(|node| nodes.last_partition(node));
            for queue in queue.into_iter().flat_map(|queue| self.queues.lineage(queue)) {
                book.add(&[Account::queue(queue, None)], resources);
                book.add(partition.map(|_| Account::queue(queue, partition)).as_slice(), resources);
            }
        };
        for pod in self.pods.values() {
            if let PodPhase::OnNode { node, is_live, ending, .. } = &pod.state().phase {
                let queue =
                    pod.state().queue.as_ref().filter(|_| *is_live || *ending != Ending::Leaving);
                count(nodes.find(node), queue, pod.facts().shape.size());
                profiles.extend(pod.facts().shape.profile().zip(nodes.find(node)));
            }
        }
        let mut devices = Vec::new();
        for (group_id, group) in self.groups() {
            for (&id, bundle) in group.bundles() {
                let (idle, idle_devices) = self.idle_in(group_id, id);
                devices.extend(idle_devices);
                count(Some(bundle.node()), group.admitted_queue(), &idle);
                profiles.extend(group.profile_expected_in(bundle).zip(Some(bundle.node())));
            }
            count(None, group.admitted_queue(), &Resources::one_group());
        }
        // Only the ledger knows the size of these.
        let holders = self.ledger.holds().map(|(holder, _)| holder);
        let others = (holders
            .filter(|holder| matches!(holder, Holder::Foreign(_) | Holder::Claim(_))))
        .chain(self.nominations.holders())
        .chain(self.vacated.holders())
        .chain(self.slots.kept().keys().copied().map(Holder::Slot));
        for hold in others.filter_map(|holder| self.ledger.hold(holder)) {
            let queue = hold.queue.as_ref().filter(|_| self.ledger.is_charged(hold));
            count(hold.node, queue, &hold.resources);
            profiles.extend(hold.profiles.iter().cartesian_product(hold.node));
            devices.extend(hold.devices.iter().cloned());
        }
        book.add_devices(&devices);
        for (profile, node) in profiles {
            let terms = profile.matches.iter().flat_map(|term| term.counts(node, nodes));
            book.shift_counts(&terms.collect_vec(), 1);
        }
        book
    }
}
