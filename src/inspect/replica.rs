//! A control that has read what the leader has, and so comes to the same decisions. What it writes goes
//! to a virtual API server, which holds only what it has made itself and what is tried out.

use serde_json::{Value, json};

use crate::control::{Control, Event, Outcome, Settings, Write};
use crate::engine::Time;
use crate::sim::fields::job_of;
use crate::sim::{JobController, Store};
use crate::translate::objects::{Kind, Object};
use crate::translate::place::PublishedPlace;

pub struct Replica {
    pub(super) control: Control,
    /// The cluster's, and then the latest version of all that was tried out or made.
    pub(super) objects: Vec<Object>,
    pub(super) store: Store,
    job_controller: JobController,
    pub(super) now: Time,
    pub(super) partition_label: String,
}

impl Replica {
    pub fn new(mut objects: Vec<Object>, settings: Settings, now: Time) -> Self {
        // Of work made in one second, what the leader saw first goes first.
        objects.sort_by_cached_key(|own| {
            PublishedPlace::of(own).map_or(usize::MAX, |place| place.number)
        });
        let partition_label = settings.partition_label.clone();
        let control = Control::new(Settings { reports: false, guard: None, ..settings });
        let mut replica = Self {
            control,
            objects,
            store: Store::default(),
            job_controller: JobController::default(),
            now,
            partition_label,
        };
        for object in &replica.objects {
            replica.control.handle(Event::Applied(object.clone()), now);
            // The store gives new pods their priority.
            if let Object::PriorityClass(class) = object {
                let policy = class.preemption_policy.is_never().then_some("Never");
                let mut copy = json!({"metadata": {"name": class.metadata.name}, "value": class.value, "globalDefault": class.global_default});
                json_patch::merge(&mut copy, &json!({"preemptionPolicy": policy}));
                replica.store.create(Kind::PriorityClass, copy, now);
            }
        }
        replica.store.take_events();
        Kind::WATCHED
            .into_iter()
            .for_each(|kind| replica.control.handle(Event::ListEnded(kind), now));
        replica.settle();
        replica
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    pub(super) fn deliver(&mut self, event: Event) {
        // A binding would hide that the pod has yet to be submitted.
        if let Event::Applied(object) = &event
            && let (kind, metadata) = object.identity()
            && (kind != Kind::Pod || self.control.subject(kind, &metadata.key()).is_none())
        {
            self.objects.push(object.clone());
        }
        self.control.handle(event, self.now);
    }

    /// The store's changes, with the pods that the Job controller makes of them.
    pub(super) fn take_events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while !self.store.changes.is_empty() {
            self.store
                .changes
                .iter()
                .for_each(|change| self.job_controller.observe(change, self.now));
            events.extend(self.store.take_events());
            self.job_controller.run_due(&mut self.store, self.now);
        }
        events
    }

    fn is_tried_out(&self, pod: &Value) -> bool {
        job_of(pod).is_some_and(|owner| {
            self.store.list(Kind::Job).any(|job| job["metadata"]["uid"] == owner["uid"])
        })
    }

    pub(super) fn settle(&mut self) {
        loop {
            self.control.decide(self.now);
            while let Some((write_key, write)) = self.control.poll_write(self.now) {
                let outcome = match &write {
                    // Only the real API server knows what it would make of the cluster's templates.
                    Write::DryRun(_, pod) if !self.is_tried_out(pod) => {
                        Outcome::Unknown(String::new())
                    }
                    _ => self.store.write(write, self.now),
                };
                self.control.handle(Event::Wrote(write_key, outcome.into()), self.now);
            }
            let events = self.take_events();
            if events.is_empty() && self.control.next_wake().is_none_or(|time| time > self.now) {
                return self.control.settle_engine(self.now);
            }
            events.into_iter().for_each(|event| self.deliver(event));
        }
    }
}
