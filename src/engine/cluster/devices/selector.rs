//! Evaluates device selectors. The API server has checked their types and estimated their cost for one
//! device, so the limits here are about time: on one device, and on all of them together.

mod library;

use std::cell::{LazyCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cel::{Context, ExecutionError, IdedExpr, Value};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::engine::model::{DeviceFacts, DeviceId, Fingerprint, Text};

/// An evaluation costs the length of its expression, and that again for each iteration of a macro.
const MOST_COST_ON_A_DEVICE: usize = 1_000_000;
/// For one expression, and for all those of one claim.
pub const MOST_COST_ON_ALL_DEVICES: usize = 200_000_000;
/// The results of no more expressions than this are kept.
const MOST_EXPRESSIONS_KEPT: usize = 512;
/// The parser and the interpreter recurse.
const STACK_BYTES: usize = 64 << 20;

/// The devices of an inventory, and what selectors have made of devices that look like them.
#[derive(Default)]
pub struct Selectors {
    /// Each with the fingerprint of all that a selector can see of it.
    devices: Vec<(Arc<DeviceFacts>, Fingerprint)>,
    known: Rc<RefCell<FxHashMap<Text, Selector>>>,
}

struct Selector {
    expression: Result<IdedExpr, Text>,
    /// For each device that has been seen, the result and its cost.
    results: FxHashMap<Fingerprint, (Result<bool, Text>, usize)>,
}

#[derive(Default)]
pub struct Verdicts {
    pub selected: FixedBitSet,
    pub failed: FixedBitSet,
    /// Why the selector failed on the first of those.
    pub cause: Option<Text>,
    pub cost: usize,
}

impl Selectors {
    pub fn for_devices(&self, devices: impl Iterator<Item = Arc<DeviceFacts>>) -> Self {
        let with_fingerprint = |own: Arc<DeviceFacts>| {
            let seen =
                Fingerprint::of((&own.id.driver, &own.attributes, &own.capacity, own.is_shared));
            (own, seen)
        };
        Self { devices: devices.map(with_fingerprint).collect(), known: self.known.clone() }
    }

    /// Evaluates an expression on the devices at these positions.
    pub fn apply(&self, text: &Text, among: &FixedBitSet) -> Verdicts {
        let mut known = self.known.borrow_mut();
        if known.len() >= MOST_EXPRESSIONS_KEPT && !known.contains_key(text) {
            known.clear();
        }
        stacker::grow(STACK_BYTES, || {
            let selector = known.entry(text.clone()).or_insert_with(|| Selector {
                expression: library::parse(text),
                results: FxHashMap::default(),
            });
            // Most results are by now those of devices that are gone.
            if selector.results.len() > 2 * self.devices.len() {
                selector.results.clear();
            }
            self.verdicts(selector, text.len(), among)
        })
    }

    fn verdicts(&self, selector: &mut Selector, length: usize, among: &FixedBitSet) -> Verdicts {
        let (mut verdicts, mut spent) = (Verdicts::default(), 0);
        let functions = LazyCell::new(library::functions);
        for position in among.ones() {
            let (device, seen) = &self.devices[position];
            let (result, cost) = selector.results.entry(*seen).or_insert_with(|| {
                match (&selector.expression, &*functions) {
                    (Ok(expression), Ok(functions)) => {
                        evaluate(expression, length, device, functions)
                    }
                    (Err(cause), _) | (_, Err(cause)) => (Err(cause.clone()), 0),
                }
            });
            spent += *cost;
            if spent > MOST_COST_ON_ALL_DEVICES && verdicts.cause.is_none() {
                verdicts.cause =
                    Some(format!("it is too costly for {} devices", among.count_ones(..)).into());
            }
            match result {
                _ if spent > MOST_COST_ON_ALL_DEVICES => {
                    return Verdicts {
                        failed: among.clone(),
                        cause: verdicts.cause,
                        cost: spent,
                        ..Verdicts::default()
                    };
                }
                Ok(true) => verdicts.selected.grow_and_insert(position),
                Ok(false) => {}
                Err(cause) => {
                    let DeviceId { pool, name, .. } = &device.id;
                    verdicts
                        .cause
                        .get_or_insert_with(|| format!("on device {pool}/{name}, {cause}").into());
                    verdicts.failed.grow_and_insert(position);
                }
            }
        }
        Verdicts { cost: spent, ..verdicts }
    }
}

fn evaluate(
    expression: &IdedExpr,
    length: usize,
    device: &DeviceFacts,
    functions: &Context,
) -> (Result<bool, Text>, usize) {
    let cost = AtomicUsize::new(length);
    let is_too_costly = || cost.fetch_add(length, Ordering::Relaxed) > MOST_COST_ON_A_DEVICE;
    let mut context = functions.new_inner_scope();
    context.set_interrupt(&is_too_costly);
    let result = library::variable(device).and_then(|variable| {
        context.add_variable_as_val("device", variable);
        context.resolve(expression)
    });
    let result = match result {
        Ok(Value::Bool(holds)) => Ok(holds),
        Ok(other) => Err(format!("it gives a {}, and not true or false", other.type_of())),
        Err(ExecutionError::Interrupted) => Err("it is too costly".into()),
        Err(ExecutionError::NoSuchKey(key)) => Err(format!("there is no key {key}")),
        Err(ExecutionError::UndeclaredReference(name)) => {
            Err(format!("Berth does not know {name}"))
        }
        Err(error) => Err(error.to_string()),
    };
    (result.map_err(Text::from), cost.load(Ordering::Relaxed))
}
