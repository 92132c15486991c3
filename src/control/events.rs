//! Kubernetes events. They are best effort: when too many wait, the oldest are dropped.

use std::collections::BTreeMap;

use serde_json::json;

use super::outbox::Next;
use super::{Control, Outcome, Target, Write, WriteKey};
use crate::api::names::SCHEDULER;
use crate::engine::{Name, Time};
use crate::translate::conditions::{shorten, timestamp};

const MOST_WAITING: usize = 20_000;

#[derive(Clone, Copy, Debug)]
pub enum Severity {
    Normal,
    Warning,
}

struct Event {
    about: Target,
    severity: Severity,
    reason: &'static str,
    message: String,
    time: Time,
}

#[derive(Default)]
pub struct Events {
    waiting: BTreeMap<u64, Event>,
    made: u64,
}

impl Control {
    pub(super) fn record_event(
        &mut self,
        about: Target,
        severity: Severity,
        reason: &'static str,
        message: String,
        time: Time,
    ) {
        if !self.settings.reports {
            return;
        }
        let events = &mut self.events;
        events.made += 1;
        events.waiting.insert(events.made, Event { about, severity, reason, message, time });
        if events.waiting.len() > MOST_WAITING {
            events.waiting.pop_first();
        }
        self.outbox.push(WriteKey::Event(events.made));
    }
}

impl Events {
    pub fn namespace_of(&self, id: u64) -> Option<Name> {
        self.waiting.get(&id).map(|event| event.about.key.namespace.clone())
    }

    pub fn write(&self, id: u64) -> Option<Write> {
        let Event { about, severity, reason, message, time } = self.waiting.get(&id)?;
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            // The name is the same on a retry, so that the event is stored once.
            "metadata": {"name": format!("{}.{:x}.{id:x}", about.uid, time.0)},
            "involvedObject": {
                "apiVersion": about.kind.api_version(),
                "kind": about.kind.name(),
                "namespace": about.key.namespace,
                "name": about.key.name,
                "uid": about.uid,
            },
            "type": format!("{severity:?}"),
            "reason": reason,
            "message": shorten(message),
            "source": {"component": SCHEDULER},
            "reportingComponent": SCHEDULER,
            "firstTimestamp": timestamp(*time),
            "lastTimestamp": timestamp(*time),
            "count": 1,
        });
        // The events of an object without a namespace are kept in `default`.
        let namespace =
            if about.kind.is_namespaced() { about.key.namespace.clone() } else { "default".into() };
        Some(Write::Event { namespace, event })
    }

    pub fn conclude(&mut self, id: u64, outcome: &Outcome) -> Next {
        if matches!(outcome, Outcome::Unknown(_)) {
            return Next::Retry;
        }
        self.waiting.remove(&id);
        Next::Done
    }
}
