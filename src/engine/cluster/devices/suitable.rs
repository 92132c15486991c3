//! Which devices suit a request, whoever uses them now, and what the request would be charged.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::inventory::{Device, Inventory};
use super::selector::MOST_COST_ON_ALL_DEVICES;
use crate::engine::model::{
    Amount, ClaimSpec, DeviceExclusion, DeviceFilter, DeviceProblem, DeviceReach, DeviceRequest,
    Fingerprint, Resources, Text, WHOLE,
};

/// The cache starts afresh when it has so many filters.
const MOST_FILTERS_KEPT: usize = 4096;

#[derive(Default)]
pub struct SuitableCache {
    by_filter: RefCell<FxHashMap<Fingerprint, Rc<Suitable>>>,
    has_failures: Cell<bool>,
}

/// What one filter makes of the inventory. Devices are named by their positions there.
#[derive(Default)]
pub struct Suitable {
    /// The devices that pass the selectors, and have the capacity.
    selected: FixedBitSet,
    /// Those of them that may be allocated.
    usable: FixedBitSet,
    /// The other devices of the class, by what rules them out.
    excluded: Vec<(DeviceExclusion, usize)>,
    /// Each selector that fails, with the first cause and the devices on which it does.
    failures: Vec<(Text, Text, FixedBitSet)>,
    /// What the smallest and the largest selected device count for.
    weights: (Amount, Amount),
    /// The most that the selected devices of one node count for.
    most_on_a_node: Amount,
    /// Of the filter's own selectors.
    cost: usize,
}

impl Suitable {
    pub fn is_selected(&self, device: usize) -> bool {
        self.selected.contains(device)
    }

    pub fn usable(&self) -> &FixedBitSet {
        &self.usable
    }

    pub fn excluded(&self) -> &[(DeviceExclusion, usize)] {
        &self.excluded
    }

    /// The first selector that fails on devices which pass a test.
    pub(super) fn failure(&self, counts: impl Fn(&FixedBitSet) -> bool) -> Option<DeviceProblem> {
        let (expression, cause, _) = self.failures.iter().find(|own| counts(&own.2))?.clone();
        Some(DeviceProblem::SelectorFails { expression, cause })
    }
}

impl Device {
    /// What a filter's request consumes of this device. None if it takes the device whole.
    pub fn share_for(&self, filter: &DeviceFilter) -> Option<Resources> {
        self.facts().is_shared.then(|| self.facts().consumption(filter.capacity()))?
    }

    fn exclusion(&self, filter: &DeviceFilter) -> Option<DeviceExclusion> {
        let taint = self.taints().iter().find(|own| !own.is_tolerated_by(filter.tolerations()));
        (self.is_in_broken_pool().then_some(DeviceExclusion::BrokenPool))
            .or(self.facts().unsupported_field.clone().map(DeviceExclusion::UnsupportedField))
            .or(taint.map(|own| DeviceExclusion::Taint(own.key.clone())))
    }
}

impl Inventory {
    /// Nothing suits a filter whose class does not exist.
    pub fn suitable(&self, filter: &DeviceFilter) -> Rc<Suitable> {
        let mut cache = self.suitable.by_filter.borrow_mut();
        if cache.len() >= MOST_FILTERS_KEPT {
            cache.clear();
        }
        cache
            .entry(filter.fingerprint())
            .or_insert_with(|| Rc::new(self.find_suitable(filter)))
            .clone()
    }

    pub(super) fn has_failed_selectors(&self) -> bool {
        self.suitable.has_failures.get()
    }

    fn find_suitable(&self, filter: &DeviceFilter) -> Suitable {
        let mut own = Suitable { weights: (WHOLE, WHOLE), ..Suitable::default() };
        let Some(class) = self.class(filter.class()) else { return own };
        own.selected = (0..self.devices().len()).collect();
        for (position, expression) in class.selectors.iter().chain(filter.selectors()).enumerate() {
            let verdicts = self.selectors.apply(expression, &own.selected);
            let lost = own.selected.difference_count(&verdicts.selected);
            if position >= class.selectors.len() && lost > 0 {
                own.excluded.push((DeviceExclusion::Selector(expression.clone()), lost));
            }
            own.failures
                .extend(verdicts.cause.map(|cause| (expression.clone(), cause, verdicts.failed)));
            own.selected = verdicts.selected;
            own.cost += if position >= class.selectors.len() { verdicts.cost } else { 0 };
            if own.cost > MOST_COST_ON_ALL_DEVICES {
                own.selected.clear();
            }
        }
        self.suitable.has_failures.update(|before| before || !own.failures.is_empty());

        let (mut exclusions, mut weights) = (Vec::new(), Vec::new());
        for position in own.selected.ones().collect_vec() {
            let device = &self.devices()[position];
            if device.facts().consumption(filter.capacity()).is_none() {
                own.selected.remove(position);
                exclusions.push(DeviceExclusion::Capacity);
                continue;
            }
            let node =
                if let DeviceReach::Node(node) = &device.facts().reach { Some(node) } else { None };
            weights.push((node, device.weight_of(device.share_for(filter).as_ref())));
            match device.exclusion(filter) {
                Some(exclusion) => exclusions.push(exclusion),
                None => own.usable.grow_and_insert(position),
            }
        }
        let counted = exclusions.into_iter().sorted().dedup_with_count();
        own.excluded.extend(counted.map(|(count, exclusion)| (exclusion, count)));
        own.weights = weights.iter().map(|own| own.1).minmax().into_option().unwrap_or(own.weights);
        let mut by_node = weights.into_iter().into_grouping_map().sum();
        own.most_on_a_node =
            by_node.remove(&None).unwrap_or(0) + by_node.into_values().max().unwrap_or(0);
        own
    }

    /// Why a claim's selectors are not all evaluated.
    fn excess_cost(&self, spec: &ClaimSpec) -> Option<DeviceProblem> {
        let mut spent = 0;
        let last = spec.requests.iter().flatten().find(|request| {
            spent += self.suitable(&request.filter).cost;
            spent > MOST_COST_ON_ALL_DEVICES
        })?;
        Some(DeviceProblem::SelectorFails {
            expression: last.filter.selectors().first()?.clone(),
            cause: "the claim's selectors are too costly for so many devices".into(),
        })
    }

    /// The least and the most that a claim could be charged.
    pub(super) fn charge_range(
        &self,
        spec: &ClaimSpec,
    ) -> Result<(Resources, Resources), DeviceProblem> {
        self.excess_cost(spec).map_or(Ok(()), Err)?;
        let (mut least, mut most) = (Resources::default(), Resources::default());
        for alternatives in &spec.requests {
            let ranges = alternatives.iter().map(|request| self.charge_range_of(request));
            let widest = ranges.reduce(|(mut low, mut high), (other_low, other_high)| {
                low.lower_to(&other_low);
                high.raise_to(&other_high);
                (low, high)
            });
            let (low, high) = widest.unwrap_or_default();
            for (sum, part) in [(&mut least, low), (&mut most, high)] {
                *sum += &part;
            }
        }
        Ok((least, most))
    }

    fn charge_range_of(&self, request: &DeviceRequest) -> (Resources, Resources) {
        let Suitable { weights: (smallest, largest), most_on_a_node, .. } =
            *self.suitable(&request.filter);
        let (low, high) = match request.count.map(Amount::from) {
            _ if request.is_admin => (0, 0),
            Some(count) => (count * smallest, count * largest),
            None => (smallest, most_on_a_node.max(smallest)),
        };
        (self.charge_in(request.filter.class(), low), self.charge_in(request.filter.class(), high))
    }
}
