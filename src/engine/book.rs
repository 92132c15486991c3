//! Amounts by account. Room on a node and quota in a queue are counted the same way.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::nodes::NodeId;
use super::{Name, Resources};

pub static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Account {
    Node(NodeId),
    /// A queue with its descendants, in one partition or in all.
    Queue(Name, Option<Name>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Book(FxHashMap<Account, Resources>);

impl Book {
    pub fn get(&self, account: Account) -> &Resources {
        self.0.get(&account).unwrap_or(&NOTHING)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Account, &Resources)> {
        self.0.iter().map(|(&account, amounts)| (account, amounts))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.keys().filter_map(|account| match account {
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

    fn change(
        &mut self,
        accounts: impl IntoIterator<Item = Account>,
        change: impl Fn(&mut Resources),
    ) {
        for account in accounts {
            let amounts = self.0.entry(account).or_default();
            change(amounts);
            if amounts.is_empty() {
                self.0.remove(&account);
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
