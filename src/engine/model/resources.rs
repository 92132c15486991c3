//! Integer amounts of named resources.

use std::borrow::Cow;
use std::fmt;
use std::hash::Hash;
use std::ops::{AddAssign, SubAssign};
use std::sync::LazyLock;

use itertools::Itertools;
use smallvec::SmallVec;

use super::name::Name;

pub static CPU: LazyLock<Name> = LazyLock::new(|| "cpu".into());
pub static MEMORY: LazyLock<Name> = LazyLock::new(|| "memory".into());
pub static PODS: LazyLock<Name> = LazyLock::new(|| "pods".into());
/// A resource of queues and not of nodes: each reserved group takes one, so `maxGroups` is a limit on it.
pub static GROUPS: LazyLock<Name> = LazyLock::new(|| "groups".into());
/// No resources, for functions that return a reference.
pub static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);

/// Thousandths of a core or of a device, or whole units of anything else. A quantity has at most 63
/// bits, so no sum of them overflows.
pub type Amount = i128;

/// One core, or one device.
pub const WHOLE: Amount = 1000;
/// The dominant share of something that takes all there is of a resource.
pub const WHOLE_SHARE: Amount = 1_000_000_000;
/// A DeviceClass's name with this ending is the resource that counts its devices, as in a ResourceQuota.
const CLASS_RESOURCE_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";

/// Amounts in order of name. An omitted resource counts as 0, except in a limit, where it is unlimited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(SmallVec<[(Name, Amount); 4]>);

/// Orders resources from small to large: by devices, which are scarcest, then by CPU, then by memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bulk {
    devices: u64,
    cpu: u64,
    memory: u64,
}

impl Bulk {
    /// Whether this has at least the other's devices, CPU and memory.
    pub fn covers(self, other: Self) -> bool {
        self.devices >= other.devices && self.cpu >= other.cpu && self.memory >= other.memory
    }

    pub fn times(self, factor: u64) -> Self {
        self.combine(self, |own, _| own.saturating_mul(factor))
    }

    /// Applies `pick`, such as `min` or `max`, to devices, CPU and memory in turn.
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
        Self::from_iter([(&*GROUPS, 1)])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, Amount)> + Clone {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> + Clone {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The amount of a resource, or None if the resource is omitted.
    pub fn named(&self, name: &Name) -> Option<Amount> {
        self.0.iter().find(|entry| entry.0 == *name).map(|entry| entry.1)
    }

    pub fn get(&self, name: &Name) -> Amount {
        self.named(name).unwrap_or(0)
    }

    pub fn entry(&mut self, name: &Name) -> &mut Amount {
        let position = self.0.iter().position(|entry| entry.0 == *name).unwrap_or_else(|| {
            let position = self.0.partition_point(|entry| entry.0 < *name);
            self.0.insert(position, (name.clone(), 0));
            position
        });
        &mut self.0[position].1
    }

    /// The same resources, with the amounts that `amount_of` gives. None leaves a resource out.
    fn map(&self, amount_of: impl Fn(&Name, Amount) -> Option<Amount>) -> Self {
        let mut mapped = SmallVec::new();
        for (name, amount) in self.iter() {
            if let Some(amount) = amount_of(name, amount) {
                mapped.push((name.clone(), amount));
            }
        }
        Self(mapped)
    }

    pub fn filter(&self, keep: impl Fn(&Name, Amount) -> bool) -> Self {
        self.map(|name, amount| keep(name, amount).then_some(amount))
    }

    pub fn positive(&self) -> Self {
        self.filter(|_, amount| amount > 0)
    }

    /// What a pod or bundle with this request takes on a node.
    pub fn with_pod_slot(&self) -> Self {
        let mut size = self.positive();
        *size.entry(&PODS) = 1;
        size
    }

    pub fn without_pod_slots(&self) -> Self {
        self.filter(|name, _| *name != *PODS)
    }

    pub fn times(&self, count: u32) -> Self {
        self.map(|_, amount| Some(amount * Amount::from(count)))
    }

    /// The part of this that `other` does not cover.
    pub fn beyond(&self, other: &Self) -> Self {
        self.map(|name, amount| Some(amount - other.get(name)).filter(|&rest| rest > 0))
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
        self.0.iter_mut().for_each(|(name, own)| *own = other.get(name).min(*own));
    }

    /// The resources of which `free` has too little. Asking for none always fits.
    fn shortages_in(&self, free: &Self) -> impl Iterator<Item = &Name> {
        let short = self.iter().filter(|&(name, amount)| amount > 0 && amount > free.get(name));
        short.map(|(name, _)| name)
    }

    /// The most important resource of which `free` has too little.
    pub fn short_in<'a>(&'a self, free: &'a Self) -> Option<&'a Name> {
        self.shortages_in(free).min_by_key(|name| by_importance(name))
    }

    pub fn fits_in(&self, free: &Self) -> bool {
        self.shortages_in(free).next().is_none()
    }

    /// The first resource that exceeds `limit`.
    pub fn over<'l>(&self, limit: &'l Self) -> Option<&'l Name> {
        limit.iter().find(|&(name, most)| self.get(name) > most.max(0)).map(|(name, _)| name)
    }

    pub fn within(&self, limit: &Self) -> bool {
        self.over(limit).is_none()
    }

    /// What this limit leaves after `used`. It is negative where the limit is exceeded.
    pub fn left_after(&self, used: &Self) -> Self {
        self.map(|name, most| Some(most - used.get(name)))
    }

    /// Adds `returned` to what is left of a limit. An unlimited resource stays unlimited.
    pub fn top_up(&mut self, returned: &Self) {
        self.0.iter_mut().for_each(|(name, left)| *left += returned.get(name));
    }

    /// Subtracts `wanted`, but takes no resource below zero.
    pub fn set_aside(&mut self, wanted: &Self) {
        self.0.iter_mut().for_each(|(name, left)| *left -= wanted.get(name).min(*left).max(0));
    }

    /// Makes this the tighter of two limits.
    pub fn tighten(&mut self, other: &Self) {
        for (name, most) in other.iter() {
            *self.entry(name) = self.named(name).map_or(most, |own| own.min(most));
        }
    }

    pub fn asks_for_any_of(&self, named: &Self) -> bool {
        named.names().any(|name| self.get(name) > 0)
    }

    /// How many pods of this size fit in `free`.
    pub fn copies_in(&self, free: &Self) -> u32 {
        let asked = self.iter().filter(|entry| entry.1 > 0);
        asked.map(|(name, each)| copies(each, free.get(name))).min().unwrap_or(u32::MAX)
    }

    pub fn bulk(&self) -> Bulk {
        let devices = self.iter().filter(|entry| is_extended(entry.0));
        let clamped = |amount: Amount| u64::try_from(amount.max(0)).unwrap_or(u64::MAX);
        Bulk {
            devices: clamped(devices.map(|entry| entry.1.max(0)).sum()),
            cpu: clamped(self.get(&CPU)),
            memory: clamped(self.get(&MEMORY)),
        }
    }

    /// The GPUs and the like of one pod, bundle or claim. A device may be charged both to its class and to that
    /// class's extended resource, and counts once.
    pub fn accelerators(&self) -> Amount {
        let (mut of_classes, mut extended) = (0, 0);
        for (name, amount) in self.iter().filter(|(name, _)| is_accelerator(name)) {
            *if class_counted_by(name).is_some() { &mut of_classes } else { &mut extended } +=
                amount;
        }
        of_classes.max(extended)
    }

    /// The largest fraction that this takes of any resource of `whole`, in billionths.
    pub fn dominant_share_of(&self, whole: &Self) -> Amount {
        let present = whole.iter().filter(|entry| entry.1 > 0);
        present.map(|(name, all)| self.get(name) * WHOLE_SHARE / all).max().unwrap_or(0)
    }
}

pub fn share_as_fraction(share: Amount) -> f64 {
    share as f64 / WHOLE_SHARE as f64
}

/// Whether a resource is a GPU or the like. Other extended resources, such as network interfaces, are
/// plentiful and on every node.
pub fn is_accelerator(resource: &str) -> bool {
    const WORDS: [&str; 5] = ["gpu", "tpu", "npu", "neuron", "gaudi"];
    // As in `vgpu` and `neuroncore`, but not in the middle of a word such as `input`.
    let is_telling = |word: &str| {
        word == "mig" || WORDS.iter().any(|own| word.starts_with(own) || word.ends_with(own))
    };
    resource.contains('/') && resource.split(|c: char| !c.is_ascii_alphabetic()).any(is_telling)
}

/// Orders resources as a sentence names them: accelerators first, since they are what people wait for.
pub fn by_importance(resource: &Name) -> (u8, &Name) {
    let rank = match resource.as_str() {
        name if is_accelerator(name) => u8::from(class_counted_by(name).is_some()),
        "cpu" => 2,
        "memory" => 3,
        "pods" | "groups" => 5,
        _ => 4,
    };
    (rank, resource)
}

/// Whether a resource is not one of Kubernetes' own, and so is a kind of device.
pub fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}

pub fn class_resource(class: &str) -> Name {
    format!("{class}{CLASS_RESOURCE_SUFFIX}").into()
}

/// The DeviceClass whose devices a resource counts.
pub fn class_counted_by(resource: &str) -> Option<&str> {
    resource.strip_suffix(CLASS_RESOURCE_SUFFIX)
}

/// Whether a resource is counted in bytes.
pub fn is_bytes(resource: &Name) -> bool {
    ![&*CPU, &*PODS, &*GROUPS].contains(&resource) && !is_extended(resource)
}

/// The amount that stands for the quantity 1.
pub fn one_of(resource: &Name) -> Amount {
    if *resource == *CPU || is_extended(resource) { WHOLE } else { 1 }
}

/// How many times a positive amount fits in `free`.
pub fn copies(each: Amount, free: Amount) -> u32 {
    if free < each { 0 } else { u32::try_from(free / each).unwrap_or(u32::MAX) }
}

impl<N: std::borrow::Borrow<Name>> FromIterator<(N, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, Amount)>>(entries: I) -> Self {
        let mut sum = Self::default();
        for (name, amount) in entries {
            *sum.entry(name.borrow()) += amount;
        }
        sum
    }
}

impl IntoIterator for Resources {
    type Item = (Name, Amount);
    type IntoIter = smallvec::IntoIter<[(Name, Amount); 4]>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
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
pub fn quantity_text(name: &Name, amount: Amount) -> String {
    const BINARY: [(&str, u32); 6] =
        [("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
    const DECIMAL: [(&str, u32); 3] = [("T", 12), ("G", 9), ("M", 6)];
    if *name == *CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    if is_extended(name) {
        let (sign, size) = (if amount < 0 { "-" } else { "" }, amount.abs());
        let text = format!("{sign}{}.{:03}", size / WHOLE, size % WHOLE);
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    if amount == 0 || !is_bytes(name) {
        return amount.to_string();
    }
    let binary = BINARY.map(|(suffix, power)| (suffix, Amount::pow(2, power)));
    let decimal = DECIMAL.map(|(suffix, power)| (suffix, Amount::pow(10, power)));
    let units = binary.into_iter().chain(decimal).filter(|(_, unit)| amount % unit == 0);
    let (suffix, unit) = units.max_by_key(|(_, unit)| *unit).unwrap_or(("", 1));
    format!("{}{suffix}", amount / unit)
}

/// An amount in cores, bytes or pieces, as a metric shows it.
pub fn as_number(name: &Name, amount: Amount) -> f64 {
    amount as f64 / one_of(name) as f64
}

/// One amount in a sentence, such as `2 CPU`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measure(pub Name, pub Amount);

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(name, amount) = self;
        write!(f, "{} {}", quantity_text(name, *amount), noun(name, *amount))
    }
}

/// What a sentence calls this amount of a resource, such as `GPUs` or `pod slots`.
pub fn noun(name: &Name, amount: Amount) -> Cow<'_, str> {
    let ending = if amount == WHOLE { "" } else { "s" };
    match class_counted_by(name) {
        Some(class) => format!("{class} device{ending}").into(),
        None if name.as_str() == "nvidia.com/gpu" => format!("GPU{ending}").into(),
        None => unit(name, amount).into(),
    }
}

/// The same, but a device keeps its resource name, as programs need it.
pub fn unit(name: &Name, amount: Amount) -> &str {
    match name.as_str() {
        "cpu" => "CPU",
        "pods" if amount == 1 => "pod slot",
        "pods" => "pod slots",
        "groups" if amount == 1 => "group",
        other => other,
    }
}

impl fmt::Display for Resources {
    /// Mentions pod slots only where there is nothing else. GPUs that count both for their class and for its
    /// extended resource are mentioned once.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.without_pod_slots();
        if shown.is_empty() {
            return Measure(PODS.clone(), self.get(&PODS)).fmt(f);
        }
        let accelerators = shown.iter().filter(|(name, _)| is_accelerator(name));
        let (of_classes, extended): (Vec<_>, Vec<_>) =
            accelerators.partition(|(name, _)| class_counted_by(name).is_some());
        let is_repeated = |own: &(&Name, Amount)| {
            of_classes.contains(own) && extended.iter().any(|other| other.1 == own.1)
        };
        let in_order = shown
            .iter()
            .filter(|own| !is_repeated(own))
            .sorted_by_key(|(name, _)| by_importance(name));
        in_order.map(|(name, amount)| Measure(name.clone(), amount)).format(" + ").fmt(f)
    }
}
