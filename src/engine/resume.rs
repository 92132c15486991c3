//! Who has an earmark depends on the past, so a new engine is told what the last one published.

use std::mem::take;

use itertools::Itertools;

use super::waiting::Work;
use super::{Engine, Slot, Subject};

impl Engine {
    /// Without a slot, it seeks an earmark before any other work does.
    pub fn remind_of_earmark(&mut self, subject: Subject, slot: Option<Slot>) {
        self.chores.earmarks_to_resume.entry(subject).or_default().extend(slot);
    }

    pub(super) fn resume_earmarks(&mut self) {
        let reminders = take(&mut self.chores.earmarks_to_resume).into_iter();
        let waiting = reminders.filter_map(|(subject, slots)| {
            let (work, _) = self.work_of(subject)?;
            Some((self.waiting.ticket(work)?.rank.age, work, slots))
        });
        for (_, work, slots) in waiting.sorted() {
            self.resume_earmark(work, slots);
        }
    }

    fn resume_earmark(&mut self, work: Work, mut slots: Vec<Slot>) {
        let Some(least) = self.options_of(work).and_then(|mut own| own.demands.pop()) else {
            return;
        };
        let limiting = self.queues.limiting(least.queue).map(Slot::Quota).collect_vec();
        let is_room = |slot: &Slot| matches!(slot, Slot::Partition(_));
        slots.retain(|slot| {
            (is_room(slot) || limiting.contains(slot)) && self.may_take(work, *slot)
        });
        let room = slots.iter().copied().filter(is_room).sorted().collect_vec();
        let way = self.confinements(&least).into_iter().find(|way| {
            let partitions = way.charges().into_keys().map(Slot::Partition);
            (room.is_empty() || partitions.sorted().eq(room.iter().copied()))
                && self.fits_eventually(way)
        });
        match way.filter(|_| !slots.is_empty()) {
            Some(way) => self.grant(work, &least, way, slots),
            None => self.seek_earmark(work, &least),
        }
    }
}
