//! The production control against a virtual API server, over a network that fails, while users and
//! nodes misbehave. A seed decides everything: `FAULT_SEEDS=7..8` replays one, and prints its history.

mod checks;
mod entitlement;
mod layout;
mod leader;
mod objects;
mod overbooking;
mod reclaims;
mod run;
mod starvation;
mod users;
mod weather;
mod work;

use std::ops::Range;
use std::panic::catch_unwind;

use itertools::Itertools;

const QUICK_BATCH: Range<u64> = 0..100;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FAULT_SEEDS") else { return QUICK_BATCH };
    let ends = text.split("..").map(|end| end.parse().ok()).collect_tuple();
    let Some((Some(first), Some(end))) = ends else { panic!("FAULT_SEEDS is not FIRST..END") };
    first..end
}

#[test]
fn every_promise_holds_under_faults() {
    let is_replay = seeds().count() == 1;
    let fails = |&seed: &u64| catch_unwind(|| run::Run::new(seed, is_replay).play()).is_err();
    let failed = seeds().filter(fails).map(|seed| format!("FAULT_SEEDS={seed}..{}", seed + 1));
    let failed = failed.inspect(|replay| println!("{replay}")).take(20).collect_vec();
    assert!(failed.is_empty(), "replay with {}", failed.join(" or "));
}
