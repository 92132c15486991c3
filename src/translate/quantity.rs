//! Lists of quantities, to and from the engine's units.

use super::devices::pod_claims::with_class_resources;
use crate::api::{Quantity, ResourceList};
use crate::engine::{
    Amount, Name, Resources, WHOLE, is_extended, one_of, quantity_text, thousandths,
};

/// A list that the API server has validated, in thousandths.
pub fn in_thousandths(list: &ResourceList) -> Resources {
    let amounts = list
        .iter()
        .map(|(name, quantity)| (Name::from(name), thousandths(&quantity.0).unwrap_or(0)));
    amounts.collect()
}

/// From thousandths to the engine's units.
pub fn round_up(thousandths: &Resources) -> Resources {
    in_units(thousandths, 999)
}

fn in_units(thousandths: &Resources, slack: Amount) -> Resources {
    let unit = |(name, n): (&Name, Amount)| {
        (name.clone(), if one_of(name) == WHOLE { n } else { (n + slack) / 1000 })
    };
    thousandths.iter().map(unit).collect()
}

/// As [`checked`], but rounded down, and with its fractions of devices.
pub fn checked_limit(list: &ResourceList, path: &str) -> Result<Resources, String> {
    checked(list, path).map(|_| with_class_resources(in_units(&in_thousandths(list), 0)))
}

/// A list that a user wrote in one of Berth's resources, rounded up to whole devices. An error names the field.
pub fn checked(list: &ResourceList, path: &str) -> Result<Resources, String> {
    for (name, Quantity(text)) in list {
        let is_standard = matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage" | "pods");
        let is_device =
            is_extended(name) && !name.starts_with("requests.") && !name.starts_with("limits.");
        if !(is_standard || is_device || name.starts_with("hugepages-")) {
            return Err(format!(
                "{path}: {name:?} is not a resource, such as cpu, memory or nvidia.com/gpu"
            ));
        }
        thousandths(text).map_err(|error| format!("{path}.{name}: {text:?} {error}"))?;
    }
    let whole = |(name, amount): (Name, Amount)| {
        let step = if is_extended(&name) { WHOLE } else { 1 };
        (name, (amount + step - 1) / step * step)
    };
    Ok(with_class_resources(round_up(&in_thousandths(list)).into_iter().map(whole).collect()))
}

pub fn resource_list(resources: &Resources) -> ResourceList {
    resources
        .iter()
        .map(|(name, amount)| (name.to_string(), Quantity(quantity_text(name, amount))))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_printed_amount_reads_back(amount in 0..i128::from(i64::MAX), shift in 0..63u32, name in "cpu|memory") {
            let resources = Resources::from_iter([(Name::from(name.as_str()), amount >> shift << shift)]);
            prop_assert_eq!(checked(&resource_list(&resources), "limit"), Ok(resources));
        }
    }
}
