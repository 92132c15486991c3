//! An answer of `berth why`, as text for a person.

use itertools::Itertools;

use super::output::{BOLD, GOOD, WAITING};
use crate::engine::sentence;
use crate::inspect::{Answer, State, TargetKind};
use crate::text::printable;

pub fn text(answer: &Answer, is_trial: bool) -> String {
    let preempts = is_trial && answer.reason.as_deref() == Some("Preempting");
    let (style, verb) = match (answer.state, is_trial) {
        _ if preempts => (WAITING, "would preempt other work, and then start"),
        (State::Waiting, false) => (WAITING, "is waiting"),
        (State::Waiting, true) => (WAITING, "would wait"),
        (State::Starting | State::Running, true) => (GOOD, "would start now"),
        (State::Starting, false) => (GOOD, "is about to start"),
        (State::Running, false) => (GOOD, "has its room"),
        (State::Ended, true) => (WAITING, "would not run"),
        (State::Ended, false) => (BOLD, "has ended"),
        (State::Gone, _) => (BOLD, "is gone"),
    };
    let about = &answer.about;
    let headline = sentence(match &answer.through {
        Some(pod) if pod.kind == TargetKind::Pod => {
            format!("{about} has a pod that {verb}: {}", pod.name)
        }
        Some(group) => format!("{about} {verb}, with its group {}", group.name),
        None => format!("{about} {verb}"),
    });
    let mut text = format!("{style}{}{style:#}\n", printable(&headline));
    let sections = [
        (
            "",
            (!preempts)
                .then(|| answer.message.clone())
                .into_iter()
                .chain(turn(answer))
                .collect_vec(),
        ),
        (if preempts { "It would preempt:" } else { "In its way:" }, holders(answer)),
        (
            "Any one of these would start it now:",
            answer.suggestions.iter().map(|own| own.text.clone()).collect(),
        ),
        ("Earlier:", answer.history.clone()),
        ("", answer.notes.clone()),
    ];
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        let bullet = if heading.is_empty() { "" } else { "  - " };
        text +=
            &if heading.is_empty() { "\n".into() } else { format!("\n{BOLD}{heading}{BOLD:#}\n") };
        lines.iter().for_each(|line| text += &format!("{bullet}{}\n", printable(line)));
    }
    text
}

/// A published message has this in it already.
fn turn(answer: &Answer) -> Option<String> {
    let (number, queue) = answer
        .place_in_line
        .zip(answer.queue.as_ref())
        .filter(|_| !answer.message.contains(" in line "))?;
    let place = if number == 1 { "first".into() } else { format!("number {number}") };
    let promise = match &answer.promised_start {
        Some(time) => format!(" It is promised a start by {time}."),
        None if answer.has_earmark => {
            " What comes free is kept for it, but no start can be promised.".into()
        }
        None => String::new(),
    };
    Some(format!("It is {place} in line in queue {queue}.{promise}"))
}

fn holders(answer: &Answer) -> Vec<String> {
    let named = answer.holders.iter().map(|holder| {
        let whose = holder
            .queue
            .as_ref()
            .map_or("another scheduler's".into(), |queue| format!("queue {queue}"));
        let holds = holder
            .holds
            .as_ref()
            .map_or("is ahead of it, and what comes free is kept for that".into(), |own| {
                format!("holds {own}")
            });
        let until = holder.ends_by.as_ref().map(|time| format!(", until {time} at the latest"));
        format!("{} ({whose}) {holds}{}", holder.name, until.unwrap_or_default())
    });
    named
        .chain((answer.more_holders > 0).then(|| format!("and {} more", answer.more_holders)))
        .collect()
}
