//! Recounts the ledger from the pods and groups. Tests run it after every event.

use std::collections::BTreeMap;
use std::mem::discriminant;

use itertools::Itertools;

use super::book::{Account, Book};
use super::ledger::Holder;
use super::standing::At;
use super::{Ending, Engine, Name, Resources, Time};

impl Engine {
    /// The first way in which the running totals differ from a recount.
    pub fn audit(&self) -> Result<(), String> {
        let (nodes, books) = (self.ledger.nodes(), self.ledger.books());
        let recount = self.recount()?;
        if recount != books.all {
            return Err(format!("the ledger has {:?}, not {recount:?}", books.all));
        }
        for (id, node) in nodes.all() {
            let mut free =
                node.facts.as_ref().map(|facts| facts.allocatable.clone()).unwrap_or_default();
            free -= recount.get(Account::Node(id));
            if node.free != free {
                return Err(format!("node {} has {:?} free, not {free:?}", node.name, node.free));
            }
        }
        let by_ending = [
            (Ending::Leaving, &books.leaving),
            (Ending::At(Time::default()), &books.timed),
            (Ending::Never, &books.lasting),
        ];
        by_ending.into_iter().try_for_each(|(ending, book)| {
            let holds = self.ledger.holds().map(|(_, hold)| hold);
            let holds = holds.filter(|hold| discriminant(&hold.ending) == discriminant(&ending));
            (self.ledger.book_of(holds) == *book)
                .then_some(())
                .ok_or(format!("{ending:?} is {book:?}"))
        })
    }

    fn recount(&self) -> Result<Book, String> {
        let nodes = self.ledger.nodes();
        let mut book = Book::default();
        let mut count = |node: Option<Name>, queue: Option<Name>, room: &Resources| {
            let node = node.and_then(|name| nodes.find(&name));
            book.add(node.map(Account::Node), room);
            let partition = node.and_then(|node| nodes.last_partition(node));
            for queue in queue.into_iter().flat_map(|queue| self.queues.lineage(queue)) {
                let here = partition.map(|_| Account::Queue(queue, partition));
                book.add([Account::Queue(queue, None)].into_iter().chain(here), room);
            }
        };
        let mut seated: BTreeMap<_, Resources> = BTreeMap::new();
        let mut profiles = Vec::new();
        for pod in self.pods.values() {
            if let At::Node { node, seat, is_live, ending } = pod.standing.at {
                let queue = pod.standing.queue.filter(|_| is_live || ending != Ending::Leaving);
                count(Some(node), queue, pod.facts.shape.size());
                profiles.extend(pod.facts.shape.profile().zip(nodes.find(&node)));
                if let Some(seat) = seat {
                    *seated.entry(seat).or_default() += pod.facts.shape.size();
                }
            }
        }
        // What only the ledger knows the size of.
        let mut others: Vec<_> = self.claims.holders().chain(self.slots.holders()).collect();
        let holders = self.ledger.holds().map(|(holder, _)| holder);
        others.extend(holders.filter(|holder| matches!(holder, Holder::Stranger(_))));
        for (&id, &vacated) in &self.retired {
            others.extend((0..vacated).map(|serial| Holder::Vacated(id, serial)));
        }
        for (&id, group) in &self.groups {
            for (&bundle_id, bundle) in &group.bundles {
                let used = seated.remove(&(id, bundle_id)).unwrap_or_default();
                let idle = group.facts.kinds[bundle_id.kind].shape.size().beyond(&used);
                count(
                    Some(nodes[bundle.node].name),
                    group.tenure.map(|tenure| tenure.queue),
                    &idle,
                );
            }
            count(None, group.tenure.map(|tenure| tenure.queue), &Resources::one_group());
            others.extend((0..group.vacated).map(|serial| Holder::Vacated(id, serial)));
        }
        for hold in others.into_iter().filter_map(|holder| self.ledger.hold(holder)) {
            let queue = hold.queue.filter(|_| self.ledger.is_charged(hold));
            count(hold.node.map(|node| nodes[node].name), queue, &hold.room);
            profiles.extend(hold.profiles.iter().cartesian_product(hold.node));
        }
        for (profile, node) in profiles {
            let marks = profile.wears.iter().flat_map(|badge| badge.counts(node, nodes));
            book.shift_marks(&marks.collect_vec(), 1);
        }
        match seated.keys().next() {
            Some(seat) => Err(format!("a pod sits in {seat:?}, which is not placed")),
            None => Ok(book),
        }
    }
}
