//! What the commands and the page show, worked out from objects. There is no I/O here.

mod answer;
mod groups;
mod job;
mod published;
mod queues;
mod remedies;
mod replica;
mod tryout;
mod why;

pub use answer::{Answer, Edit, Name as ObjectName, State, Target, TargetKind};
pub use groups::{GroupView, groups};
pub use job::{JobView, StageView, TaskView};
pub use published::{Published, happenings};
pub use queues::{QueueView, Usage, queue_tree};
pub use replica::Replica;

use crate::engine::{Amount, Name, as_number, quantity_text};

/// An amount both as Kubernetes spells it, and as a number of cores, bytes or pieces.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Figure {
    pub text: String,
    pub value: f64,
}

impl Figure {
    pub fn new(resource: &Name, amount: Amount) -> Self {
        Self { text: quantity_text(resource, amount), value: as_number(resource, amount) }
    }
}
