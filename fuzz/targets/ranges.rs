//! Index ranges stay within their count, and survive being printed.
#![no_main]

use std::collections::BTreeSet;

use berth::translate::ranges::{format, parse};

const COUNT: usize = 100;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let indexes: BTreeSet<_> = parse(text, COUNT).collect();
    assert!(indexes.iter().all(|&index| index < COUNT));
    assert!(parse(&format(indexes.iter().copied()), COUNT).eq(indexes));
});
