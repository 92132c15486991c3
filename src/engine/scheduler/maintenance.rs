//! When time alone changes what maintenance windows allow.

use std::time::Duration;

use itertools::Itertools;

use crate::engine::backfill::Earmarks;
use crate::engine::cluster::Cluster;
use crate::engine::model::{LONGEST_WAIT_FOR_A_WINDOW, Lifetime, Time};

pub fn next_window_change(cluster: &Cluster, earmarks: &Earmarks) -> Option<Time> {
    let now = cluster.now();
    let windows = cluster.nodes().windows_after(now);
    let ends = windows.clone().filter_map(|window| window.end);
    let reopenings = ends.flat_map(|end| [end - LONGEST_WAIT_FOR_A_WINDOW, end]);
    // An earmark must leave a node on which its workload would no longer end in time.
    let run_times = earmarks.iter().filter_map(|(_, earmark)| match earmark.request().lifetime {
        Lifetime::AtMost(most) => Some(most),
        _ => None,
    });
    let closings = run_times
        .cartesian_product(windows)
        .map(|(most, window)| window.start - most + Duration::from_millis(1));
    reopenings.chain(closings).filter(|&time| time > now).min()
}
