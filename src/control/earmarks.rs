//! Reads back the earmarks that the last leader published.

use itertools::Itertools;

use super::Control;
use crate::engine::{Subject, ToldPlace};
use crate::translate::queue;

impl Control {
    /// A Queue's status says what each is on. The queue `default` may have none, so reasons count too.
    pub(super) fn recall_earmarks(&mut self) {
        let listed = self.queues.values().flat_map(|queue| &queue.observed.earmarks);
        let listed = listed.filter_map(|earmark| {
            let (kind, key, venue) = queue::read_earmark(earmark)?;
            Some((self.subject(kind, &key)?, Some(venue)))
        });
        let pods = (self.pods.iter())
            .filter_map(|(&id, pod)| Some((Subject::Pod(id), &pod.shown.as_ref()?.message)));
        let groups = self.groups.iter().filter_map(|(&id, group)| {
            Some((Subject::Group(id), &group.status.observed.conditions.first()?.message))
        });
        let told = pods
            .chain(groups)
            .filter(|(_, sentence)| ToldPlace::read(sentence).is_some_and(|own| own.has_earmark));
        for (subject, venue) in listed.chain(told.map(|(subject, _)| (subject, None))).collect_vec()
        {
            self.engine.remind_of_earmark(subject, venue);
        }
    }
}
