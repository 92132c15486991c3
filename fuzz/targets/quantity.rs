//! A quantity is refused, or is near what floating point makes of it and survives being printed.
#![no_main]

use berth::api::Quantity;
use berth::engine::thousandths;
use berth::translate::quantity::{checked, resource_list};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(amount) = thousandths(text) else { return };
    if let Ok(number @ ..1e15) = text.parse::<f64>() {
        assert!((amount as f64 - number * 1000.).abs() <= 1. + number * 1e-9);
    }
    let list = ["cpu", "memory"].map(|name| (name.into(), Quantity(text.into()))).into();
    let resources = checked(&list, "").unwrap();
    assert_eq!(checked(&resource_list(&resources), ""), Ok(resources));
});
