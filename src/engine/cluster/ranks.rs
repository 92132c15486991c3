//! An ordered set that is as cheap as a queue while its items come and go in order, as most pods do.

use std::collections::{BTreeSet, VecDeque};

#[derive(Clone)]
pub struct Ranks<T> {
    /// These items all come before those of `tail`.
    head: BTreeSet<T>,
    tail: VecDeque<T>,
}

impl<T> Default for Ranks<T> {
    fn default() -> Self {
        Self { head: BTreeSet::new(), tail: VecDeque::new() }
    }
}

impl<T: Ord> Ranks<T> {
    pub fn len(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    pub fn first(&self) -> Option<&T> {
        self.head.first().or(self.tail.front())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.head.iter().chain(&self.tail)
    }

    pub fn nth(&self, position: usize) -> Option<&T> {
        match position.checked_sub(self.head.len()) {
            Some(in_tail) => self.tail.get(in_tail),
            None => self.head.iter().nth(position),
        }
    }

    pub fn insert(&mut self, item: T) {
        if self.tail.back().or(self.head.last()).is_none_or(|last| *last < item) {
            self.tail.push_back(item);
        } else {
            self.move_to_head(&item);
            self.head.insert(item);
        }
    }

    pub fn remove(&mut self, item: &T) {
        if self.tail.pop_front_if(|first| first == item).is_none() {
            self.move_to_head(item);
            self.head.remove(item);
        }
    }

    /// No item moves twice, so any order of events costs no more than it would in a tree.
    fn move_to_head(&mut self, up_to: &T) {
        while let Some(item) = self.tail.pop_front_if(|first| *first <= *up_to) {
            self.head.insert(item);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_hold_what_a_plain_set_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ranks, mut plain) = (Ranks::default(), BTreeSet::new());
        for step in 0..4000 {
            let item = [step, rng.u32(..=step), *plain.first().unwrap_or(&0)][rng.usize(..3)];
            if rng.bool() {
                plain.insert(item);
                ranks.insert(item);
            } else {
                plain.remove(&item);
                ranks.remove(&item);
            }
            assert!(ranks.iter().eq(&plain), "at step {step}");
            assert_eq!(ranks.nth(plain.len() / 2), plain.iter().nth(plain.len() / 2));
            assert_eq!((ranks.first(), ranks.len()), (plain.first(), plain.len()));
        }
    }
}
