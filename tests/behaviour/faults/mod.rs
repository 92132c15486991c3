//! The production control against a virtual API server, over a network that fails, while users and
//! nodes misbehave. A seed decides everything: `FAULT_SEEDS=7..8` replays one, and prints its history.

mod batch_jobs;
mod checks;
mod devices;
mod entitlement;
mod layout;
mod leader;
mod nodes;
mod objects;
mod overbooking;
mod reclaims;
mod run;
mod sharing;
mod starvation;
mod users;
mod weather;
mod work;
mod workers;

use std::iter::repeat_with;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{available_parallelism, scope};

use itertools::Itertools;

pub use objects::indexes;

const QUICK_BATCH: Range<u64> = 0..24;
const MOST_FAILURES_IN_A_THREAD: usize = 10;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FAULT_SEEDS") else { return QUICK_BATCH };
    let ends = text.split("..").map(|end| end.parse().ok()).collect_tuple();
    let Some((Some(first), Some(end))) = ends else { panic!("FAULT_SEEDS is not FIRST..END") };
    first..end
}

#[test]
fn every_promise_holds_under_faults() {
    let (seeds, threads) = (seeds(), available_parallelism().map_or(1, usize::from));
    let is_replay = seeds.end - seeds.start == 1;
    if is_replay {
        tracing_subscriber::fmt()
            .with_env_filter("berth=trace")
            .without_time()
            .with_ansi(false)
            .init();
    }
    let next = AtomicU64::new(seeds.start);
    let play_some = || {
        let own = repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| seeds.contains(seed));
        let failed =
            own.filter(|&seed| catch_unwind(|| run::Run::new(seed, is_replay).play()).is_err());
        let replays = failed.map(|seed| format!("FAULT_SEEDS={seed}..{}", seed + 1));
        replays.inspect(|replay| println!("{replay}")).take(MOST_FAILURES_IN_A_THREAD).collect_vec()
    };
    let failed = scope(|scope| {
        let threads = (0..threads).map(|_| scope.spawn(play_some)).collect_vec();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect_vec()
    });
    assert!(failed.is_empty(), "replay with {}", failed.join(" or "));
}
