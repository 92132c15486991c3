//! Amounts by account. A node's capacity, a device and a queue's quota are counted in the same way.

use std::hash::Hash;
use std::slice::from_ref;

use rustc_hash::FxHashMap;

use crate::engine::model::{Domain, Fingerprint, NOTHING, Name, NodeId, Resources, TermId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Account {
    Node(NodeId),
    /// A queue with its descendants, in one partition or, for None, in all.
    Queue(Name, Option<Name>),
    /// A device, or a set of counters that several devices draw on.
    Device {
        id: Fingerprint,
        /// Only one node reaches it.
        is_local: bool,
    },
}

/// What something takes of each device account. An account may come several times.
pub type DeviceUse = Vec<(Account, Resources)>;

impl Account {
    pub fn queue(queue: &Name, partition: Option<&Name>) -> Self {
        Self::Queue(queue.clone(), partition.cloned())
    }
}

/// The sum of some holds: their resources in each account, and their pods under each topology term.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Book {
    amounts: FxHashMap<Account, Resources>,
    matches: FxHashMap<(TermId, Domain), i32>,
}

impl Book {
    pub fn get(&self, account: &Account) -> &Resources {
        self.amounts.get(account).unwrap_or(&NOTHING)
    }

    pub fn on(&self, node: NodeId) -> &Resources {
        self.get(&Account::Node(node))
    }

    pub fn is_empty(&self) -> bool {
        self.amounts.is_empty()
    }

    /// The accounts come in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Account, &Resources)> {
        self.amounts.iter()
    }

    /// The nodes come in no particular order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.amounts.keys().filter_map(|account| match account {
            Account::Node(node) => Some(*node),
            Account::Queue(..) | Account::Device { .. } => None,
        })
    }

    pub fn add(&mut self, accounts: &[Account], resources: &Resources) {
        self.change(accounts, |amounts| *amounts += resources);
    }

    pub fn subtract(&mut self, accounts: &[Account], resources: &Resources) {
        self.change(accounts, |amounts| *amounts -= resources);
    }

    pub fn add_devices(&mut self, devices: &[(Account, Resources)]) {
        devices.iter().for_each(|(account, amounts)| self.add(from_ref(account), amounts));
    }

    pub fn subtract_devices(&mut self, devices: &[(Account, Resources)]) {
        devices.iter().for_each(|(account, amounts)| self.subtract(from_ref(account), amounts));
    }

    /// How many pods match a term in a domain.
    pub fn count(&self, term: TermId, domain: Domain) -> i32 {
        self.matches.get(&(term, domain)).copied().unwrap_or(0)
    }

    pub fn shift_counts(&mut self, places: &[(TermId, Domain)], by: i32) {
        for place in places {
            let count = self.matches.entry(*place).or_default();
            *count += by;
            debug_assert!(*count >= 0, "a pod left a domain in which it was not counted");
            if *count == 0 {
                self.matches.remove(place);
            }
        }
    }

    fn change(&mut self, accounts: &[Account], change: impl Fn(&mut Resources)) {
        for account in accounts {
            let amounts = match self.amounts.get_mut(account) {
                Some(amounts) => amounts,
                None => self.amounts.entry(account.clone()).or_default(),
            };
            change(amounts);
            if amounts.is_empty() {
                self.amounts.remove(account);
            }
        }
    }
}

impl FromIterator<(Account, Resources)> for Book {
    fn from_iter<I: IntoIterator<Item = (Account, Resources)>>(entries: I) -> Self {
        let mut book = Self::default();
        entries.into_iter().for_each(|(account, resources)| book.add(&[account], &resources));
        book
    }
}
