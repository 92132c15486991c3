//! What can be wrong with a queue or its place in the tree.

use std::fmt;

use itertools::Itertools;

use super::Name;
use super::resources::Measure;
use super::tree::MOST_DEPTH;

#[derive(Clone, Debug, PartialEq)]
pub enum Flaw {
    /// The field and what is wrong with it.
    Invalid(String),
    InvalidAncestor(Name),
    NoSuchParent {
        child: Name,
        parent: Name,
    },
    Cycle(Vec<Name>),
    TooDeep,
    /// The one flaw with which a queue still admits work.
    Overpromised {
        parent: Name,
        partition: Name,
        promised: Measure,
        held: Measure,
    },
}

impl Flaw {
    /// Its kind, as a condition's reason.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidSpec",
            Self::InvalidAncestor(_) => "ParentInvalid",
            Self::NoSuchParent { .. } => "ParentNotFound",
            Self::Cycle(_) => "ParentCycle",
            Self::TooDeep => "TreeTooDeep",
            Self::Overpromised { .. } => "GuaranteesExceedParent",
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(problem) => write!(f, "invalid {problem}"),
            Self::InvalidAncestor(queue) => write!(f, "its ancestor {queue} has an invalid spec"),
            Self::NoSuchParent { child, parent } => {
                write!(f, "queue {parent}, the parent of {child}, does not exist")
            }
            Self::Cycle(queues) => {
                let round = queues.iter().chain(queues.first()).format(" → ");
                write!(f, "its parents form a cycle: {round}")
            }
            Self::TooDeep => write!(f, "the limit on the depth of the queue tree is {MOST_DEPTH}"),
            Self::Overpromised { parent, partition, promised, held } => write!(
                f,
                "the children of queue {parent} are guaranteed {promised} in partition {partition}, which exceeds its own {held}"
            ),
        }
    }
}
