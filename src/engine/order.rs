//! Whose turn it is: a walk down the tree of the queues that have waiting work. Each branch remembers
//! its first work until something under it changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::mem::{replace, take};
use std::rc::Rc;

use itertools::Itertools;

use super::digest::Digest;
use super::news::Serial;
use super::position::Position;
use super::waiting::{Entry, Scope, Work};
use super::{Engine, Name};

type First = Option<(Position, Work)>;

/// A queue with its descendants. The root is no queue.
#[derive(Clone, Default)]
pub struct Branch {
    children: BTreeMap<Name, Branch>,
    has_own_work: bool,
    /// The latest news that its own work has heard.
    heard: Serial,
    /// The same for all work under it.
    all_heard: Serial,
    /// None until it is worked out.
    first: Option<First>,
    /// Its first work is awake for particular room, which others may take at any turn.
    is_fickle: bool,
    /// None until it is worked out.
    digest: Option<Rc<Digest>>,
}

impl Branch {
    /// Has everything worked out again.
    pub fn forget(&mut self) {
        (self.first, self.digest) = (None, None);
        self.children.values_mut().for_each(Self::forget);
    }

    /// The same along one lineage. Work that is new needs no news from before.
    fn touch(&mut self, lineage: &[Name], has_work: bool, latest: Serial) {
        (self.first, self.digest) = (None, None);
        let Some((&name, below)) = lineage.split_last() else {
            return self.has_own_work = has_work;
        };
        let new = || Self { heard: latest, all_heard: latest, ..Self::default() };
        let child = self.children.entry(name).or_insert_with(new);
        child.touch(below, has_work, latest);
        if !child.has_own_work && child.children.is_empty() {
            self.children.remove(&name);
        }
    }

    fn skip_to(&mut self, latest: Serial) {
        (self.heard, self.all_heard) = (latest, latest);
    }
}

impl Engine {
    pub(super) fn next_work(&mut self) -> Option<Work> {
        self.update_order();
        let mut root = take(&mut self.order);
        if self.has_too_much_news()
            && let Some(all) = self.digest_of(None, &mut root)
        {
            self.drop_old_news(&all);
        }
        let first = self.first_under(None, &mut root);
        if root.all_heard == self.news.latest {
            self.news.clear();
        }
        self.order = root;
        first
    }

    /// Those whose work may have a right to room that other work has.
    pub(super) fn queues_with_rights(&mut self) -> Vec<Name> {
        self.update_order();
        let (mut root, mut queues) = (take(&mut self.order), Vec::new());
        self.find_rights(&mut root, false, &mut queues);
        self.order = root;
        queues
    }

    pub(super) fn update_order(&mut self) {
        self.tallies.changed.extend(&self.ledger.charged);
        let changed = self.waiting.take_changed().into_iter().chain(take(&mut self.ledger.charged));
        for queue in changed {
            let has_work = self.waiting.has_any_in(queue);
            self.order.touch(&self.queues.lineage(queue), has_work, self.news.latest);
        }
    }

    fn find_rights(&self, parent: &mut Branch, is_under_guarantee: bool, found: &mut Vec<Name>) {
        for (&queue, branch) in &mut parent.children {
            let Some(digest) = self.digest_of(Some(queue), branch) else { continue };
            let may_be_guaranteed = is_under_guarantee || digest.may_be_guaranteed();
            let outranks_own = |priority| self.tallies.runs_work_below(queue, priority);
            if may_be_guaranteed || digest.has_tasks || digest.priority.is_some_and(outranks_own) {
                found.push(queue);
            }
            self.find_rights(branch, may_be_guaranteed, found);
        }
    }

    fn digest_of(&self, queue: Option<Name>, branch: &mut Branch) -> Option<Rc<Digest>> {
        if branch.digest.is_none() {
            for (&name, child) in &mut branch.children {
                self.digest_of(Some(name), child);
            }
            let children = branch.children.values().filter_map(|child| child.digest.as_deref());
            branch.digest = self.digest(queue, children).map(Rc::new);
        }
        branch.digest.clone()
    }

    fn first_under(&mut self, queue: Option<Name>, branch: &mut Branch) -> Option<Work> {
        let latest = self.news.latest;
        let own = queue.filter(|_| branch.has_own_work).and_then(|queue| {
            self.tell(queue, replace(&mut branch.heard, latest));
            self.first_awake_in(queue)
        });
        let of_children = match branch.children.iter_mut().exactly_one().ok() {
            Some((&name, only)) => self.first_under(Some(name), only),
            None => self.first_among(&mut branch.children),
        };
        branch.all_heard = latest;
        branch.is_fickle =
            own.is_some_and(|w| matches!(self.waiting.scope(w), Some(Scope::Nodes(_))));
        for child in branch.children.values() {
            branch.all_heard = branch.all_heard.min(child.all_heard);
            branch.is_fickle |= child.is_fickle;
        }
        own.or(of_children)
    }

    /// A sibling hears the news only if that could put its work first.
    fn first_among(&mut self, siblings: &mut BTreeMap<Name, Branch>) -> Option<Work> {
        let (mut first, mut unheard) = (None, Vec::new());
        for (&queue, branch) in siblings.iter_mut() {
            match self.position_with_news(queue, branch) {
                Some(at_best) => unheard.push(Reverse((at_best, queue))),
                None => first = earlier(first, self.first_of(queue, branch)),
            }
        }
        let mut unheard = BinaryHeap::from(unheard);
        while let Some(Reverse((at_best, queue))) = unheard.pop()
            && first.is_none_or(|(position, _)| at_best < position)
        {
            let branch = siblings.get_mut(&queue)?;
            let (digest, heard) = (self.digest_of(Some(queue), branch)?, branch.all_heard);
            let is_told = self.is_worth_telling(&digest, heard)
                && !(branch.children.is_empty() && self.withhold(queue, &digest, heard));
            if is_told {
                branch.first = None;
            } else {
                branch.skip_to(self.news.latest);
            }
            first = earlier(first, self.first_of(queue, branch));
        }
        first.map(|(_, work)| work)
    }

    /// The best that the news could do for it. None if there is none for it.
    fn position_with_news(&self, queue: Name, branch: &mut Branch) -> Option<Position> {
        let (heard, latest) = (branch.all_heard, self.news.latest);
        if heard < latest
            && !self.news.is_empty()
            && let Some(digest) = self.digest_of(Some(queue), branch)
            && self.has_news_for(&digest, heard)
        {
            return Some(
                digest.best_position(self.partitions_in_news(heard).into_iter().flatten()),
            );
        }
        branch.skip_to(latest);
        None
    }

    fn first_of(&mut self, queue: Name, branch: &mut Branch) -> First {
        if let Some(first) = branch.first.filter(|_| !branch.is_fickle) {
            return first;
        }
        let work = self.first_under(Some(queue), branch);
        let first =
            work.and_then(|work| Some((self.position(queue, self.waiting.get(work)?), work)));
        *branch.first.insert(first)
    }

    /// Work whose freed room has been taken falls asleep again, unless it has other business.
    fn first_awake_in(&mut self, queue: Name) -> Option<Work> {
        loop {
            let (work, entry) = self.waiting.awake_in(queue).next()?;
            if self.has_business(work, entry) {
                return Some(work);
            }
            self.waiting.sleep(work);
        }
    }

    fn has_business(&self, work: Work, entry: &Entry) -> bool {
        entry.sees_room(self.ledger.nodes())
            || self.sees_open_earmark(entry)
            || self.should_seek_victims(work, entry)
    }
}

fn earlier(one: First, other: First) -> First {
    match (one, other) {
        (Some(one), Some(other)) => Some(if other.0 < one.0 { other } else { one }),
        _ => one.or(other),
    }
}
