//! Reads back the earmarks that the last leader published.

use itertools::Itertools;

use super::Control;
use crate::engine::{Subject, ToldPlace};
use crate::translate::queue;

impl Control {
    /// A Queue's status says what each is on. The published reasons count too: the queue `default`
    /// may have no status, and a status of format version 1 has no UIDs.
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
            .filter_map(|(&id, pod)| Some((Subject::Pod(id), &pod.shown.as_ref()?.message)));
        let groups = self.groups.iter().filter_map(|(&id, group)| {
            Some((Subject::Group(id), &group.status.observed.conditions.first()?.message))
        });
        let told = pods
            .chain(groups)
            .filter(|(_, sentence)| ToldPlace::read(sentence).is_some_and(|own| own.has_earmark));
        for (subject, scope) in listed.chain(told.map(|(subject, _)| (subject, None))).collect_vec()
        {
            self.engine.remind_of_earmark(subject, scope);
        }
    }
}
