//! What annotations and owners say about a pod or a group: whose it is, and whether it is held or bumped.

use std::fmt;
use std::time::Duration;

use super::name::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkSettings {
    pub user: Option<Name>,
    pub is_held: bool,
    /// The PriorityClass that replaces the one in the spec.
    pub bumped_to: Option<Name>,
}

/// The settings of a Job or a DagJob.
#[derive(Clone, Debug, PartialEq)]
pub struct JobSettings {
    /// What its pods and groups inherit.
    pub work: WorkSettings,
    /// How long it lets its pods run. Only a queue's run times go by it.
    pub deadline: Option<Duration>,
}

impl WorkSettings {
    /// Fills in from `other` what these leave open.
    pub fn or(self, other: &Self) -> Self {
        Self {
            user: self.user.or_else(|| other.user.clone()),
            is_held: self.is_held || other.is_held,
            bumped_to: self.bumped_to.or_else(|| other.bumped_to.clone()),
        }
    }
}

/// Whose work something is.
#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub namespace: Name,
    pub user: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum User {
    Named(Name),
    /// All the work in this namespace that names no user.
    Namespace(Name),
}

impl Tenant {
    pub fn user(&self) -> User {
        self.user.clone().map_or_else(|| User::Namespace(self.namespace.clone()), User::Named)
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "user {name}"),
            Self::Namespace(name) => write!(f, "the work without a user in namespace {name}"),
        }
    }
}
