//! The notes that explain a wait for a share. Their numbers change with time, so they are never published.

use std::time::Duration;

use crate::engine::report::{self, Rebalancing, Share, ShareComparison};
use crate::engine::{Engine, Subject};

pub fn notes_on_shares(engine: &Engine, subject: Subject) -> impl Iterator<Item = String> {
    let order = report::share_ahead_of(engine, subject).map(|ShareComparison { partition, own, ahead }| {
        format!(
            "Queue {} also has work waiting, and goes first by its share of partition {partition}. {} {}",
            ahead.queue,
            describe(&ahead),
            describe(&own)
        )
    });
    let rebalancing = report::rebalancing_for(engine, subject).map(|Rebalancing { queue, from, turn }| {
        let when = if from > engine.cluster().now() { format!("From {from}") } else { "By now".into() };
        format!(
            "{when} it may evict the borrowers of queue {queue}'s siblings, but only if each is left at least \
             the share that queue {queue} would then have. Earmarks may keep it off some nodes, and work that \
             started while it waited first runs for {}.",
            humantime::format_duration(turn)
        )
    });
    let patience = report::earmark_yields_until(engine, subject).map(|time| {
        format!("Its queue's order is SmallestFirst, so smaller work may pass it until {time}, and no start is promised before then.")
    });
    order.into_iter().chain(rebalancing).chain(patience)
}

fn describe(Share { queue, weight, held, borrowed }: &Share) -> String {
    let present = format!("Queue {queue}, of weight {weight}, holds {:.0}%", held * 100.);
    match Duration::from_mins(borrowed.as_secs() / 60) {
        Duration::ZERO => present + ".",
        past => format!(
            "{present}, and what it borrowed while others waited counts as the whole partition for {}.",
            humantime::format_duration(past)
        ),
    }
}
