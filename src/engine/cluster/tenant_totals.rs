//! What each user and each namespace holds in each queue.

use std::collections::BTreeSet;
use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::{Hold, Holder};
use crate::engine::model::{Amount, CPU, Ending, Name, Resources, User};

/// A queue, without its descendants, and a namespace.
pub type UsageKey = (Name, Name);

/// What a namespace holds in a queue: by pods and their claims, and idle in bundles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub gpu: Amount,
    pub cpu: Amount,
    pub idle_gpu: Amount,
    pub idle_cpu: Amount,
}

/// What a user holds in a queue. Nominations count.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserTotal {
    pub all: Resources,
    /// The part that never ends by itself.
    pub lasting: Resources,
}

#[derive(Clone, Debug, Default)]
pub struct TenantTotals {
    /// By user, and then by the holds' own queue.
    by_user: FxHashMap<User, FxHashMap<Name, UserTotal>>,
    by_namespace: FxHashMap<UsageKey, Usage>,
    changed_users: BTreeSet<User>,
    changed_usage: FxHashSet<UsageKey>,
}

impl PartialEq for TenantTotals {
    fn eq(&self, other: &Self) -> bool {
        self.by_user == other.by_user && self.by_namespace == other.by_namespace
    }
}

impl TenantTotals {
    /// What a user holds in each queue, in no particular order.
    pub fn of_user(&self, user: &User) -> impl Iterator<Item = (&Name, &UserTotal)> + use<'_> {
        self.by_user.get(user).into_iter().flatten()
    }

    pub fn usage(&self, key: &UsageKey) -> Usage {
        self.by_namespace.get(key).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, holder: Holder, hold: &Hold) {
        self.change_user(hold, |total| *total += &*hold.resources);
        self.shift_usage(holder, hold, 1);
    }

    pub(super) fn subtract(&mut self, holder: Holder, hold: &Hold) {
        self.change_user(hold, |total| *total -= &*hold.resources);
        self.shift_usage(holder, hold, -1);
    }

    pub(super) fn take_changed_users(&mut self) -> BTreeSet<User> {
        take(&mut self.changed_users)
    }

    pub(super) fn take_changed_usage(&mut self) -> FxHashSet<UsageKey> {
        take(&mut self.changed_usage)
    }

    fn change_user(&mut self, hold: &Hold, change: impl Fn(&mut Resources)) {
        let Some((queue, tenant)) = hold.queue.as_ref().zip(hold.tenant.as_ref()) else { return };
        let user = tenant.user();
        let of_user = self.by_user.entry(user.clone()).or_default();
        let total = of_user.entry(queue.clone()).or_default();
        change(&mut total.all);
        if hold.ending == Ending::Never {
            change(&mut total.lasting);
        }
        if total.all.is_empty() {
            of_user.remove(queue);
        }
        if of_user.is_empty() {
            self.by_user.remove(&user);
        }
        self.changed_users.insert(user);
    }

    fn shift_usage(&mut self, holder: Holder, hold: &Hold, sign: Amount) {
        let is_counted = matches!(holder, Holder::Pod(_) | Holder::Claim(_) | Holder::Bundle(..));
        let Some((queue, tenant)) =
            hold.queue.as_ref().zip(hold.tenant.as_ref()).filter(|_| is_counted)
        else {
            return;
        };
        let key = (queue.clone(), tenant.namespace.clone());
        let usage = self.by_namespace.entry(key.clone()).or_default();
        let (gpu, cpu) = match holder {
            Holder::Bundle(..) => (&mut usage.idle_gpu, &mut usage.idle_cpu),
            _ => (&mut usage.gpu, &mut usage.cpu),
        };
        *gpu += sign * hold.resources.accelerators();
        *cpu += sign * hold.resources.get(&CPU);
        if *usage == Usage::default() {
            self.by_namespace.remove(&key);
        }
        self.changed_usage.insert(key);
    }
}
