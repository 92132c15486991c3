//! Queue objects and their status.

use super::status::StatusSlot;
use super::{Control, Write};
use crate::engine::{Name, Time, report};
use crate::translate::objects::{Kind, Queue};
use crate::translate::queue;

impl Control {
    pub(super) fn apply_queue(&mut self, Queue { metadata, spec, status }: Queue) {
        let name = Name::from(&metadata.name);
        let status = StatusSlot::new(Kind::Queue, &metadata, status.ok());
        match self.queues.get_mut(&name) {
            Some(slot) => slot.update(status),
            None => {
                self.engine.adopt_children(
                    &name,
                    status.observed.children.iter().map(|child| child.as_str().into()),
                );
                for own in &status.observed.borrowed {
                    self.engine.restore_borrowing(
                        &name,
                        &Name::from(&own.partition),
                        queue::borrowing(own),
                    );
                }
                self.queues.insert(name.clone(), status);
            }
        }
        let facts = queue::facts(spec);
        if report::queue_facts(&self.engine, &name) != Some(&facts) {
            self.jobs.wake_all();
            self.gangs.guess_again();
        }
        self.engine.set_queue(&name, Some(facts));
    }

    pub(super) fn forget_queue(&mut self, name: &Name) {
        self.queues.remove(name);
        self.jobs.wake_all();
        self.engine.set_queue(name, None);
    }

    pub(super) fn queue_status(&mut self, name: &Name, now: Time) -> Option<Write> {
        let slot = self.queues.get_mut(name)?;
        let conditions = slot.conditions(&slot.observed.conditions, now);
        slot.write(queue::status(&report::queue_report(&self.engine, name), &conditions))
    }
}
