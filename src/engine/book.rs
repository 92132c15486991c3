//! Amounts by account. Room on a node and quota in a queue are counted the same way. Beside them
//! are the marks of the pods that take them.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::nodes::NodeId;
use super::peers::{Domain, Mark};
use super::{Name, Resources};

pub static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Account {
    Node(NodeId),
    /// A queue with its descendants, in one partition or in all.
    Queue(Name, Option<Name>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Book {
    amounts: FxHashMap<Account, Resources>,
    marks: FxHashMap<(Mark, Domain), i32>,
}

impl Book {
    pub fn get(&self, account: Account) -> &Resources {
        self.amounts.get(&account).unwrap_or(&NOTHING)
    }

    pub fn is_empty(&self) -> bool {
        self.amounts.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Account, &Resources)> {
        self.amounts.iter().map(|(&account, amounts)| (account, amounts))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.amounts.keys().filter_map(|account| match account {
            Account::Node(node) => Some(*node),
            Account::Queue(..) => None,
        })
    }

    pub fn add(&mut self, accounts: impl IntoIterator<Item = Account>, room: &Resources) {
        self.change(accounts, |amounts| *amounts += room);
    }

    pub fn subtract(&mut self, accounts: impl IntoIterator<Item = Account>, room: &Resources) {
        self.change(accounts, |amounts| *amounts -= room);
    }

    pub fn count(&self, mark: Mark, domain: Domain) -> i32 {
        self.marks.get(&(mark, domain)).copied().unwrap_or(0)
    }

    pub fn shift_marks(&mut self, places: &[(Mark, Domain)], by: i32) {
        for place in places {
            let count = self.marks.entry(*place).or_default();
            *count += by;
            if *count == 0 {
                self.marks.remove(place);
            }
        }
    }

    fn change(
        &mut self,
        accounts: impl IntoIterator<Item = Account>,
        change: impl Fn(&mut Resources),
    ) {
        for account in accounts {
            let amounts = self.amounts.entry(account).or_default();
            change(amounts);
            if amounts.is_empty() {
                self.amounts.remove(&account);
            }
        }
    }
}

impl FromIterator<(Account, Resources)> for Book {
    fn from_iter<I: IntoIterator<Item = (Account, Resources)>>(entries: I) -> Self {
        let mut book = Self::default();
        entries.into_iter().for_each(|(account, room)| book.add([account], &room));
        book
    }
}
