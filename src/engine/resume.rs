//! Who has an earmark depends on the past, so a new engine is told what the last one published.

use std::mem::take;

use itertools::Itertools;

use super::waiting::Work;
use super::{Engine, Subject, Venue};

impl Engine {
    /// Without a venue, it seeks an earmark before any other work does.
    pub fn remind_of_earmark(&mut self, subject: Subject, venue: Option<Venue>) {
        self.chores.earmarks_to_resume.entry(subject).or_default().extend(venue);
    }

    pub(super) fn resume_earmarks(&mut self) {
        let reminders = take(&mut self.chores.earmarks_to_resume).into_iter();
        let waiting = reminders.filter_map(|(subject, venues)| {
            let (work, _) = self.work_of(subject)?;
            Some((self.waiting.ticket(work)?.rank.age, work, venues))
        });
        for (_, work, venues) in waiting.sorted() {
            self.resume_earmark(work, venues);
        }
    }

    fn resume_earmark(&mut self, work: Work, mut venues: Vec<Venue>) {
        let Some(least) = self.options_of(work).and_then(|mut own| own.demands.pop()) else {
            return;
        };
        let limiting = self.queues.limiting(least.queue).map(Venue::Quota).collect_vec();
        let is_room = |venue: &Venue| matches!(venue, Venue::Partition(_));
        venues.retain(|venue| {
            (is_room(venue) || limiting.contains(venue)) && self.may_take(work, *venue)
        });
        let room = venues.iter().copied().filter(is_room).sorted().collect_vec();
        let way = self.confinements(&least).into_iter().find(|way| {
            let partitions = way.charges().into_keys().map(Venue::Partition);
            (room.is_empty() || partitions.sorted().eq(room.iter().copied()))
                && self.fits_eventually(way)
        });
        match way.filter(|_| !venues.is_empty()) {
            Some(way) => self.grant(work, &least, way, venues),
            None => self.seek_earmark(work, &least),
        }
    }
}
