//! Integer amounts of named resources.

use std::fmt;
use std::ops::{AddAssign, SubAssign};
use std::sync::LazyLock;

use itertools::Itertools;
use smallvec::SmallVec;

use super::Name;

pub static CPU: LazyLock<Name> = LazyLock::new(|| "cpu".into());
pub static MEMORY: LazyLock<Name> = LazyLock::new(|| "memory".into());
pub static PODS: LazyLock<Name> = LazyLock::new(|| "pods".into());
/// Not on any node: a reserved group takes one from its queue.
pub static GROUPS: LazyLock<Name> = LazyLock::new(|| "groups".into());

/// Thousandths of a core, or whole units of anything else. A quantity has at most 63 bits, so no
/// sum of them overflows.
pub type Amount = i128;

/// Amounts in order of name. Naming a resource as 0 differs from omitting it only in a limit.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(SmallVec<[(Name, Amount); 4]>);

/// Orders resources from small to large, scarce devices weighing most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bulk {
    devices: u64,
    cpu: u64,
    memory: u64,
}

impl Bulk {
    /// Whether it is no smaller in any respect.
    pub fn covers(self, other: Self) -> bool {
        self.devices >= other.devices && self.cpu >= other.cpu && self.memory >= other.memory
    }

    /// The lesser or the greater in each respect, as `pick` says.
    pub fn combine(self, other: Self, pick: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            devices: pick(self.devices, other.devices),
            cpu: pick(self.cpu, other.cpu),
            memory: pick(self.memory, other.memory),
        }
    }
}

impl Resources {
    pub fn one_group() -> Self {
        Self::from_iter([(*GROUPS, 1)])
    }

    pub fn iter(&self) -> impl Iterator<Item = (Name, Amount)> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn named(&self, name: Name) -> Option<Amount> {
        self.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    pub fn get(&self, name: Name) -> Amount {
        self.named(name).unwrap_or(0)
    }

    pub fn entry(&mut self, name: Name) -> &mut Amount {
        let position = self.0.iter().position(|entry| entry.0 == name).unwrap_or_else(|| {
            let position = self.0.partition_point(|entry| entry.0 < name);
            self.0.insert(position, (name, 0));
            position
        });
        &mut self.0[position].1
    }

    pub fn filter(&self, keep: impl Fn(Name, Amount) -> bool) -> Self {
        Self(self.iter().filter(|&(name, amount)| keep(name, amount)).collect())
    }

    pub fn positive(&self) -> Self {
        self.filter(|_, amount| amount > 0)
    }

    /// What a pod or bundle of this size takes on a node.
    pub fn with_pod_slot(&self) -> Self {
        let mut size = self.positive();
        *size.entry(*PODS) = 1;
        size
    }

    pub fn without_pod_slots(&self) -> Self {
        self.filter(|name, _| name != *PODS)
    }

    pub fn times(&self, count: u32) -> Self {
        Self(self.iter().map(|(name, amount)| (name, amount * Amount::from(count))).collect())
    }

    /// The part of this that `other` does not cover.
    pub fn beyond(&self, other: &Self) -> Self {
        let rest = self.iter().map(|(name, amount)| (name, amount - other.get(name)));
        Self(rest.filter(|entry| entry.1 > 0).collect())
    }

    /// Takes the larger of the two for each resource.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            let own = self.entry(name);
            *own = amount.max(*own);
        }
    }

    /// Takes the smaller of the two for each resource.
    pub fn lower_to(&mut self, other: &Self) {
        self.0.iter_mut().for_each(|(name, own)| *own = other.get(*name).min(*own));
    }

    /// The first resource of which `room` has too little. Asking for none always fits.
    pub fn short_in(&self, room: &Self) -> Option<Name> {
        self.iter().find(|&(name, amount)| amount > 0 && amount > room.get(name)).map(|e| e.0)
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.short_in(room).is_none()
    }

    /// The first resource that passes `limit`, where an omitted resource is unlimited.
    pub fn over(&self, limit: &Self) -> Option<Name> {
        limit.iter().find(|&(name, most)| self.get(name) > most.max(0)).map(|entry| entry.0)
    }

    pub fn within(&self, limit: &Self) -> bool {
        self.over(limit).is_none()
    }

    /// What this limit leaves after `used`.
    pub fn left_after(&self, used: &Self) -> Self {
        Self(self.iter().map(|(name, most)| (name, most - used.get(name))).collect())
    }

    /// Gives back some of what is left of a limit.
    pub fn top_up(&mut self, returned: &Self) {
        self.0.iter_mut().for_each(|(name, left)| *left += returned.get(*name));
    }

    /// Takes as much of `wanted` as is left.
    pub fn set_aside(&mut self, wanted: &Self) {
        self.0.iter_mut().for_each(|(name, left)| *left -= wanted.get(*name).min(*left).max(0));
    }

    /// Makes this the tighter of two limits.
    pub fn tighten(&mut self, other: &Self) {
        for (name, most) in other.iter() {
            *self.entry(name) = self.named(name).map_or(most, |own| own.min(most));
        }
    }

    pub fn asks_for_any_of(&self, named: &Self) -> bool {
        named.iter().any(|(name, _)| self.get(name) > 0)
    }

    /// How many of this size fit in `room`.
    pub fn copies_in(&self, room: &Self) -> u32 {
        let asked = self.iter().filter(|entry| entry.1 > 0);
        asked.map(|(name, each)| copies(each, room.get(name))).min().unwrap_or(u32::MAX)
    }

    pub fn bulk(&self) -> Bulk {
        let devices = self.iter().filter(|entry| entry.0.contains('/'));
        let clamped = |amount: Amount| u64::try_from(amount.max(0)).unwrap_or(u64::MAX);
        Bulk {
            devices: clamped(devices.map(|entry| entry.1.max(0)).sum()),
            cpu: clamped(self.get(*CPU)),
            memory: clamped(self.get(*MEMORY)),
        }
    }

    /// The largest fraction that this takes of any resource of `whole`, in billionths.
    pub fn dominant_share_of(&self, whole: &Self) -> Amount {
        let present = whole.iter().filter(|entry| entry.1 > 0);
        present.map(|(name, all)| self.get(name) * 1_000_000_000 / all).max().unwrap_or(0)
    }
}

/// How many times a positive amount fits in `room`.
pub fn copies(each: Amount, room: Amount) -> u32 {
    if room < each { 0 } else { u32::try_from(room / each).unwrap_or(u32::MAX) }
}

impl Clone for Resources {
    /// SmallVec's own copies one entry at a time.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl FromIterator<(Name, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, Amount)>>(entries: I) -> Self {
        let mut sum = Self::default();
        for (name, amount) in entries {
            *sum.entry(name) += amount;
        }
        sum
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            *self.entry(name) += amount;
        }
        self.0.retain(|entry| entry.1 != 0);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            *self.entry(name) -= amount;
        }
        self.0.retain(|entry| entry.1 != 0);
    }
}

/// An amount as a Kubernetes quantity, such as `500m` or `4Gi`.
pub fn quantity_text(name: Name, amount: Amount) -> String {
    const BINARY: [(&str, u32); 6] =
        [("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
    const DECIMAL: [(&str, u32); 3] = [("T", 12), ("G", 9), ("M", 6)];
    if name == *CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    if amount == 0 || name == *PODS || name == *GROUPS || name.contains('/') {
        return amount.to_string();
    }
    let binary = BINARY.map(|(suffix, power)| (suffix, Amount::pow(2, power)));
    let decimal = DECIMAL.map(|(suffix, power)| (suffix, Amount::pow(10, power)));
    let units = binary.into_iter().chain(decimal).filter(|(_, unit)| amount % unit == 0);
    let (suffix, unit) = units.max_by_key(|(_, unit)| *unit).unwrap_or(("", 1));
    format!("{}{suffix}", amount / unit)
}

/// In cores, bytes or pieces.
pub fn as_number(name: Name, amount: Amount) -> f64 {
    amount as f64 / if name == *CPU { 1000. } else { 1. }
}

/// One amount in a sentence, such as `2 CPU`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measure(pub Name, pub Amount);

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(name, amount) = *self;
        write!(f, "{} {}", quantity_text(name, amount), noun(name, amount))
    }
}

/// What a sentence calls so much of a resource.
pub fn noun(name: Name, amount: Amount) -> &'static str {
    match name.as_str() {
        "cpu" => "CPU",
        "pods" if amount == 1 => "pod slot",
        "pods" => "pod slots",
        "groups" if amount == 1 => "group",
        other => other,
    }
}

impl fmt::Display for Resources {
    /// Mentions pod slots only where there is nothing else.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.without_pod_slots();
        if shown.is_empty() {
            return Measure(*PODS, self.get(*PODS)).fmt(f);
        }
        shown.iter().map(|(name, amount)| Measure(name, amount)).format(" + ").fmt(f)
    }
}
