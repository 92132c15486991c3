//! Keeps the records of who used what. One is written when usage changes, and never by the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::outbox::Next;
use super::{Control, Metrics, Outcome, Target, Write, WriteKey};
use crate::engine::{Key, Name, Time, UsageKey};
use crate::translate::objects::{ConfigMap, Kind};
use crate::translate::usage::{Amounts, DAYS_KEPT, Day, Record, RecordId, manifest, text_in};

#[derive(Default)]
pub struct Accounting {
    /// Once this process has changed a record, its own copy is the truth.
    records: BTreeMap<RecordId, Record>,
    changed_here: BTreeSet<RecordId>,
    /// The ConfigMaps as the watch shows them, each with its text.
    stored: BTreeMap<RecordId, (Target, String)>,
    /// The rows that were taken over from another leader, and have yet to be compared with the ledger.
    inherited: BTreeSet<UsageKey>,
    /// What each row holds, and up to when the counters include that.
    counted: FxHashMap<UsageKey, (Amounts, Time)>,
}

impl Accounting {
    fn of_part(&self, part: u8) -> impl DoubleEndedIterator<Item = (&RecordId, &Record)> {
        self.records
            .range(RecordId { part, day: Day(i64::MIN) }..=RecordId { part, day: Day(i64::MAX) })
    }

    /// Returns the record that has changed, if one has.
    fn set_held(&mut self, key: UsageKey, held: Amounts, now: Time) -> Option<RecordId> {
        let part = RecordId::part_for(&key);
        let (none, latest) = (Record::default(), self.of_part(part).next_back());
        let latest = latest.map_or(&none, |(_, record)| record);
        if latest.held_by(&key) == held {
            return None;
        }
        let id = RecordId { part, day: Day::of(now.max(latest.as_of())) };
        if latest.as_of() < now {
            let present = latest.at(now);
            self.records.insert(id, present);
        }
        self.records.entry(id).or_default().set_held(key, held);
        self.changed_here.insert(id);
        Some(id)
    }

    /// Drops the records that are too old, and returns them. The last of them stays, since it says what was
    /// held at the start of the days that are kept.
    fn expire(&mut self, RecordId { part, day }: RecordId) -> Vec<RecordId> {
        let old =
            self.of_part(part).map(|(&id, _)| id).take_while(|id| id.day.0 <= day.0 - DAYS_KEPT);
        let expired = old.collect_vec().into_iter().dropping_back(1).collect_vec();
        for id in &expired {
            self.records.remove(id);
            self.changed_here.remove(id);
        }
        expired
    }

    /// Brings the counters of a row up to date, and has them count this from now on.
    fn count(&mut self, key: &UsageKey, held: Amounts, metrics: &Metrics, now: Time) {
        if let Some((before, since)) = self.counted.remove(key) {
            metrics.count_usage(&key.0, before.over(now.since(since)));
        }
        if !held.is_zero() {
            self.counted.insert(key.clone(), (held, now));
        }
    }

    pub fn bring_counters_up_to(&mut self, metrics: &Metrics, now: Time) {
        for (key, (held, _)) in self.counted.clone() {
            self.count(&key, held, metrics, now);
        }
    }
}

impl Control {
    /// A tenant could make such a ConfigMap in a namespace of its own.
    pub(super) fn apply_usage_record(&mut self, object: &ConfigMap) {
        let is_berths = object.metadata.namespace == self.settings.scope.namespace;
        let Some((id, record)) = Record::read(object).filter(|_| is_berths) else { return };
        let accounting = &mut self.accounting;
        let text = text_in(object).cloned().unwrap_or_default();
        accounting.stored.insert(id, (Target::new(Kind::Usage, &object.metadata), text));
        if accounting.changed_here.contains(&id) {
            return self.outbox.push(WriteKey::Usage(id));
        }
        let before =
            accounting.of_part(id.part).next_back().into_iter().flat_map(|(_, own)| own.holders());
        let rows = before.chain(record.holders()).cloned().collect_vec();
        accounting.inherited.extend(rows);
        accounting.records.insert(id, record);
    }

    pub(super) fn forget_usage_record(&mut self, key: &Key) {
        let accounting = &mut self.accounting;
        let Some(&id) =
            accounting.stored.iter().find(|(_, own)| own.0.key == *key).map(|(id, _)| id)
        else {
            return;
        };
        accounting.stored.remove(&id);
        // The latest record of a part says what is held now, so it is made again.
        if accounting.of_part(id.part).next_back().is_some_and(|(&latest, _)| latest == id) {
            accounting.changed_here.insert(id);
            self.outbox.push(WriteKey::Usage(id));
        } else {
            accounting.records.remove(&id);
            accounting.changed_here.remove(&id);
        }
    }

    pub(super) fn account_for_usage(&mut self, now: Time) {
        let mut changed = take(&mut self.accounting.inherited);
        changed.extend(self.engine.take_changed_usage());
        let cluster = self.engine.cluster();
        for key in changed {
            let held = Amounts::of(cluster.ledger().by_tenant().usage(&key));
            // A pod that is bound past Berth may name any queue, and a metric's label must not.
            let counted = if cluster.queues().exists(&key.0) { held } else { Amounts::default() };
            self.accounting.count(&key, counted, &self.settings.metrics, now);
            if let Some(id) = self.accounting.set_held(key, held, now) {
                let expired = self.accounting.expire(id);
                expired
                    .into_iter()
                    .chain([id])
                    .for_each(|own| self.outbox.push(WriteKey::Usage(own)));
            }
        }
    }

    pub(super) fn usage_write(&self, id: RecordId) -> Option<Write> {
        let wanted = self.accounting.records.get(&id).map(|record| record.text(id));
        match (wanted, self.accounting.stored.get(&id)) {
            (Some(text), None) => {
                let namespace = Name::from(&self.settings.scope.namespace);
                Some(Write::create(Kind::Usage, namespace, manifest(id, &text, None)))
            }
            (Some(text), Some((target, stored))) => (text != *stored).then(|| {
                Write::Patch(
                    Kind::Usage,
                    target.key.clone(),
                    manifest(id, &text, Some(&target.version)),
                )
            }),
            (None, stored) => stored.map(|(target, _)| Write::Delete(target.clone())),
        }
    }
}

/// After a conflict the watch brings the record's next version, which queues the write again.
pub fn conclude_usage_write(outcome: &Outcome) -> Next {
    if outcome.problem().is_some() { Next::Retry } else { Next::Pause }
}
