//! What the commands and the page show, worked out from objects. There is no I/O here.

mod answer;
mod groups;
mod history;
mod job;
mod nodes;
mod outline;
mod published;
mod queues;
mod replica;
mod shares;
mod steering;
mod tryout;
mod usage;
mod why;
mod workers;

pub use answer::{Answer, Detail, Name as ObjectName, State, Target, TargetKind};
pub use groups::{GroupView, groups};
pub use history::happenings;
pub use job::{JobView, StageView, TaskState, TaskView};
pub use nodes::NodeView;
pub use outline::{Outline, Section, Tone};
pub use published::{Published, is_troubled, is_waiting};
pub use queues::{QueueView, Usage, queue_tree};
pub use replica::Replica;
pub use steering::objects_to_annotate;
pub use usage::{UsageBy, UsageRow, UsageView, usage};
pub use why::why;
pub use workers::attempts_in_workers;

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
