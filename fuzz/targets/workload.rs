//! A log, a workflow or manifests give a scenario or an error.
#![no_main]

use berth::sim::input::{Assumptions, Inputs, Source};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let source = Source { name: "input".into(), text: text.into() };
    let mut inputs = Inputs::new(Assumptions {
        has_users_and_groups: text.len() % 2 == 1,
        ..Assumptions::default()
    });
    if inputs.add_file(&source).is_ok() {
        _ = inputs.into_scenario();
    }
});
