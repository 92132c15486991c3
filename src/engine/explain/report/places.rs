//! Where pending pods and groups stand in their queue's line.

use std::iter::once;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::engine::fairness::turn_of;
use crate::engine::model::{Name, Place, PodId, Rank, Subject, Tier, Workload};
use crate::engine::scheduler::Engine;

/// Places further back are not published, since each would be written anew whenever anything starts.
const PLACES_PUBLISHED: usize = 10;

/// A pod's or group's place, however far back it is.
pub fn place_of(engine: &Engine, subject: Subject) -> Option<Place> {
    let info = engine.workloads().info(engine.cluster().workload_of(subject)?)?;
    places_up_to(engine, usize::MAX, &info.queue).remove(&subject)
}

pub fn published_places(engine: &Engine, queue: &Name) -> FxHashMap<Subject, Place> {
    places_up_to(engine, PLACES_PUBLISHED, queue)
}

pub fn all_places(engine: &Engine) -> FxHashMap<Subject, Place> {
    engine.workloads().queues().flat_map(|queue| places_up_to(engine, usize::MAX, queue)).collect()
}

/// A workload that could never start, or is held, is in nobody's way, and has no place.
fn places_up_to(engine: &Engine, most: usize, queue: &Name) -> FxHashMap<Subject, Place> {
    let hopeful = engine.workloads().entries_in(queue).filter(|&(workload, entry)| {
        let is_held =
            matches!(workload, Workload::Group(id) if engine.cluster()[id].settings().is_held);
        !(entry.last_attempt().is_hopeless || is_held)
    });
    let ranks = hopeful.flat_map(|(workload, entry)| {
        let behind = match workload {
            Workload::Pods(class) => {
                engine.cluster().class(class).map(|class| class.ranks().skip(1))
            }
            Workload::Group(_) => None,
        };
        let with_turn =
            |rank: Rank| Rank { turn: turn_of(engine.cluster(), entry.info(), rank.age.0), ..rank };
        once(entry.info().rank)
            .chain(behind.into_iter().flatten().map(with_turn))
            .take(most)
            .map(move |rank| (rank, workload))
    });
    let ranks = ranks.collect_vec();
    let count = ranks.len().min(most);
    let places = ranks.into_iter().k_smallest(count).zip(1..).map(|((rank, workload), number)| {
        let has_earmark = rank.tier == Tier::Earmarked;
        let promised_start =
            has_earmark.then(|| engine.backfill().promised_start(workload)).flatten();
        let subject = match workload {
            Workload::Pods(_) => Subject::Pod(PodId(rank.id)),
            Workload::Group(group) => Subject::Group(group),
        };
        (subject, Place { queue: queue.clone(), number, has_earmark, promised_start })
    });
    places.collect()
}
