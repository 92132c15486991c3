//! Whose turn it is: a walk down the tree of the queues that have waiting work. Each branch remembers
//! its first work until something under it changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::hash::BuildHasher;
use std::mem::{replace, take};
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::digest::Digest;
use super::news::Serial;
use super::position::Position;
use super::trial::Horizon;
use super::waiting::{Scope, Work};
use super::{Engine, Name};

type First = Option<(Position, Work)>;

const BATCHES: u64 = 32;

/// Sibling queues lie in batches, so that most of a thousand are passed over unseen. A batch has no
/// bearing on the order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fork {
    Batch(u64),
    Queue(Name),
}

impl Fork {
    fn path_to(queue: Name) -> [Self; 2] {
        [Self::Queue(queue), Self::Batch(FxBuildHasher.hash_one(queue.as_str()) % BATCHES)]
    }

    fn queue(self) -> Option<Name> {
        if let Self::Queue(queue) = self { Some(queue) } else { None }
    }
}

/// A queue with its descendants, or a batch, or the root.
#[derive(Clone, Default)]
pub struct Branch {
    children: BTreeMap<Fork, Branch>,
    has_own_work: bool,
    /// The latest news that its own work has heard.
    heard: Serial,
    /// The same for all work under it.
    all_heard: Serial,
    /// None until it is worked out.
    first: Option<First>,
    /// The latest news when that was.
    first_as_of: Serial,
    /// Its first work is awake for particular room, which others may take at any turn.
    is_fickle: bool,
    /// That work borrows, and the next may not.
    may_rise: bool,
    /// None until it is worked out.
    digest: Option<Rc<Digest>>,
}

impl Branch {
    /// Has everything worked out again.
    pub fn forget(&mut self) {
        (self.first, self.digest) = (None, None);
        self.children.values_mut().for_each(Self::forget);
    }

    /// The same along one path, which is given from its end. Work that is new needs no news from before.
    fn touch(&mut self, path: &[Fork], has_work: bool, latest: Serial) {
        (self.first, self.digest) = (None, None);
        let Some((&fork, below)) = path.split_last() else {
            return self.has_own_work = has_work;
        };
        let new = || Self { heard: latest, all_heard: latest, ..Self::default() };
        let child = self.children.entry(fork).or_insert_with(new);
        child.touch(below, has_work, latest);
        if !child.has_own_work && child.children.is_empty() {
            self.children.remove(&fork);
        }
    }

    fn skip_to(&mut self, latest: Serial) {
        (self.heard, self.all_heard) = (latest, latest);
    }

    /// For when its own work has heard the latest news.
    fn sum_up(&mut self, latest: Serial, is_own_fickle: bool) {
        let children = self.children.values();
        self.all_heard = children.clone().map(|child| child.all_heard).fold(latest, Serial::min);
        self.is_fickle = is_own_fickle || children.into_iter().any(|child| child.is_fickle);
    }

    /// Until later news, it keeps the place of its first work, even if that has lost its room.
    fn place_kept(&self, latest: Serial) -> Option<Position> {
        let is_in_doubt = self.is_fickle || self.all_heard < latest;
        let (position, _) = self.first??;
        (is_in_doubt && !self.may_rise && self.first_as_of == latest).then_some(position)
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
        let mut changed = self.waiting.take_changed();
        while let Some(queue) =
            self.ledger.charged.pop_first().or_else(|| self.tallies.changed.pop_first())
        {
            self.tallies.unreported.insert(queue);
            changed.push(queue);
        }
        for queue in changed.into_iter().dedup() {
            let path = self.queues.lineage(queue).into_iter().flat_map(Fork::path_to);
            let path: SmallVec<[_; 8]> = path.collect();
            self.order.touch(&path, self.waiting.has_any_in(queue), self.news.latest);
        }
    }

    fn find_rights(&self, parent: &mut Branch, is_under_guarantee: bool, found: &mut Vec<Name>) {
        for (fork, branch) in &mut parent.children {
            let Some(digest) = self.digest_of(fork.queue(), branch) else { continue };
            if is_under_guarantee || digest.may_have_rights {
                let may_be_guaranteed = fork.queue().is_some() && digest.may_be_guaranteed();
                found.extend(fork.queue());
                self.find_rights(branch, is_under_guarantee || may_be_guaranteed, found);
            }
        }
    }

    fn digest_of(&self, queue: Option<Name>, branch: &mut Branch) -> Option<Rc<Digest>> {
        if branch.digest.is_none() {
            for (fork, child) in &mut branch.children {
                self.digest_of(fork.queue(), child);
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
            Some((fork, only)) => self.first_under(fork.queue(), only),
            None => self.first_among(&mut branch.children).map(|(_, work)| work),
        };
        let is_fickle = |work| self.waiting.scope(work) != Some(&Scope::Everywhere);
        branch.sum_up(latest, own.is_some_and(is_fickle));
        own.or(of_children)
    }

    /// A sibling hears the news only if that could put its work first.
    fn first_among(&mut self, siblings: &mut BTreeMap<Fork, Branch>) -> First {
        let (mut first, mut unheard) = (None, Vec::new());
        for (&fork, branch) in siblings.iter_mut() {
            let kept = branch.place_kept(self.news.latest);
            match kept.or_else(|| self.position_with_news(fork, branch)) {
                Some(at_best) => unheard.push(Reverse((at_best, fork))),
                None => first = earlier(first, self.first_of(fork, branch)),
            }
        }
        let mut unheard = BinaryHeap::from(unheard);
        while let Some(Reverse((at_best, fork))) = unheard.pop()
            && first.is_none_or(|(position, _)| at_best < position)
        {
            let branch = siblings.get_mut(&fork)?;
            let (digest, heard) = (self.digest_of(fork.queue(), branch)?, branch.all_heard);
            let leaf = fork.queue().filter(|_| branch.children.is_empty());
            let is_told = self.is_worth_telling(&digest, heard)
                && !leaf.is_some_and(|queue| self.withhold(queue, &digest, heard));
            if is_told {
                branch.first = None;
            } else {
                branch.skip_to(self.news.latest);
            }
            first = earlier(first, self.first_of(fork, branch));
        }
        first
    }

    /// The best that the news could do for it. None if there is none for it.
    fn position_with_news(&self, fork: Fork, branch: &mut Branch) -> Option<Position> {
        let (heard, latest) = (branch.all_heard, self.news.latest);
        if heard < latest
            && !self.news.is_empty()
            && let Some(digest) = self.digest_of(fork.queue(), branch)
            && self.has_news_for(&digest, heard)
        {
            return Some(
                digest.best_position(self.partitions_in_news(heard).into_iter().flatten()),
            );
        }
        branch.skip_to(latest);
        None
    }

    fn first_of(&mut self, fork: Fork, branch: &mut Branch) -> First {
        if let Some(first) = branch.first.filter(|_| !branch.is_fickle) {
            return first;
        }
        let first = match fork {
            Fork::Queue(queue) => {
                let first = (self.first_under(Some(queue), branch))
                    .and_then(|work| Some((self.position(queue, self.waiting.get(work)?), work)));
                branch.may_rise = branch.is_fickle
                    && first.is_some_and(|(position, _)| position.precedence.borrows)
                    && self.queues.get(queue).quotas.iter().any(|own| !own.guaranteed.is_empty());
                first
            }
            Fork::Batch(_) => {
                let first = self.first_among(&mut branch.children);
                branch.sum_up(self.news.latest, false);
                branch.may_rise = branch.children.values().any(|child| child.may_rise);
                first
            }
        };
        branch.first_as_of = self.news.latest;
        *branch.first.insert(first)
    }

    /// Work whose freed room has been taken falls asleep again, unless it has other business.
    fn first_awake_in(&mut self, queue: Name) -> Option<Work> {
        loop {
            let (work, entry) = self.waiting.awake_in(queue).next()?;
            let sees_room = entry.sees_room(&self.trial(Horizon::Now));
            let is_fenced = sees_room && self.is_turned_back_by_fences(work, entry);
            if (sees_room && !is_fenced)
                || self.sees_open_earmark(entry)
                || self.should_seek_victims(work, entry)
            {
                return Some(work);
            }
            if is_fenced {
                self.waiting.remember(work, |memo| memo.is_fenced = true);
            }
            self.waiting.sleep(work);
        }
    }
}

fn earlier(one: First, other: First) -> First {
    match (one, other) {
        (Some(one), Some(other)) => Some(if other.0 < one.0 { other } else { one }),
        _ => one.or(other),
    }
}
