//! Reads back the earmarks that the last leader published.

use itertools::Itertools;

use super::Control;
use crate::engine::Subject;
use crate::translate::place::PublishedPlace;
use crate::translate::queue;

impl Control {
    /// A Queue's status says what each earmark is on. The places published on pods and groups count
    /// too: the queue `default` may have no status, and a status of format version 1 has no UIDs.
    pub(super) fn restore_earmarks(&mut self) {
        let listed = self.queues.values().flat_map(|queue| &queue.observed.earmarks);
        let scopes =
            listed.map(|earmark| (&*earmark.uid, queue::scope_of(earmark))).into_group_map();
        let pods = self.pods.iter().map(|(&id, pod)| (Subject::Pod(id), &pod.target));
        let groups = self.groups.iter().map(|(&id, own)| (Subject::Group(id), &own.status.target));
        let listed = pods.chain(groups).flat_map(|(subject, target)| {
            scopes
                .get(&*target.uid)
                .into_iter()
                .flatten()
                .map(move |scope| (subject, scope.clone()))
        });
        let pods = (self.pods.iter())
            .filter(|(_, pod)| pod.was_earmarked)
            .map(|(&id, _)| Subject::Pod(id));
        let groups = self.groups.iter().filter_map(|(&id, group)| {
            PublishedPlace::of_group(&group.status.observed)?
                .has_earmark
                .then_some(Subject::Group(id))
        });
        let published = pods.chain(groups).map(|subject| (subject, None));
        for (subject, scope) in listed.chain(published).collect_vec() {
            self.engine.remind_of_earmark(subject, scope);
        }
    }
}
