//! The words for the values that reasons and events mention.

use std::fmt;

use itertools::Itertools;

use crate::engine::model::{
    ClaimProblem, Conflict, Diagnosis, FilterFailure, LocalityScope, Loss, MOST_QUEUE_DEPTH,
    MaintenanceWindow, Measure, Mismatch, Parts, Place, QueueProblem, noun,
};
use crate::text::counted;

impl fmt::Display for Diagnosis {
    /// Writes a clause, such as `of 3 nodes, 2 have at most 1 CPU free and 1 is cordoned`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 6;
        if self.nodes == 0 {
            return write!(f, "the cluster has no nodes");
        }
        let verb = |count: usize, one: &'static str, many| if count == 1 { one } else { many };
        let with_room = self.copies_now.len();
        let with_room =
            (with_room > 0).then(|| format!("{with_room} {} room", verb(with_room, "has", "have")));
        let failures = self.failures.iter().take(MOST_SHOWN).map(|(failure, &(count, most))| {
            let (has, is) = (verb(count, "has", "have"), verb(count, "is", "are"));
            let at_most = verb(count, "only", "at most");
            match failure {
                FilterFailure::Busy(name) if most <= 0 => {
                    format!("{count} {has} no {} free", noun(name, 0))
                }
                FilterFailure::TooSmall(name) if most <= 0 => {
                    format!("{count} {has} no {}", noun(name, 0))
                }
                FilterFailure::Busy(name) => {
                    format!("{count} {has} {at_most} {} free", Measure(name.clone(), most))
                }
                FilterFailure::TooSmall(name) => {
                    format!("{count} {has} {at_most} {} in all", Measure(name.clone(), most))
                }
                FilterFailure::AtLimit(name) => {
                    format!("{count} {is} past the queue's limit in partition {name}")
                }
                FilterFailure::KeptOff(Mismatch::Labels) => {
                    format!("{count} {is} ruled out by its node selector or affinity")
                }
                FilterFailure::KeptOff(Mismatch::Volume) => {
                    format!("{count} cannot reach its volume")
                }
                FilterFailure::KeptOff(Mismatch::Devices) => {
                    format!("{count} cannot reach the devices of its claim")
                }
                FilterFailure::Conflict(Conflict::DevicesInUse) => {
                    format!("{count} {has} too few suitable devices free")
                }
                FilterFailure::Conflict(Conflict::NoSuchDevices) => {
                    format!("{count} {has} too few suitable devices in all")
                }
                FilterFailure::Conflict(Conflict::Unlabelled(key)) => {
                    format!("{count} {has} no label {key}")
                }
                FilterFailure::Conflict(conflict) => {
                    format!("{count} {is} ruled out by {conflict}")
                }
                FilterFailure::OtherDomain(key, value) => {
                    format!("{count} {is} outside its required domain {key}={value}")
                }
                FilterFailure::KeptOff(Mismatch::Lost) => format!("{count} {is} lost to its job"),
                FilterFailure::KeptOff(Mismatch::Far) => {
                    format!("{count} {is} too far from its inputs")
                }
                FilterFailure::KeptOff(Mismatch::Cordon) => format!("{count} {is} cordoned"),
                FilterFailure::KeptOff(Mismatch::Taint(key)) => {
                    format!("{count} {has} the untolerated taint {key}")
                }
                FilterFailure::KeptOff(Mismatch::Maintenance(window)) => {
                    format!("{count} {has} {window} that it cannot be shown to end before")
                }
                FilterFailure::OtherPartition => {
                    format!("{count} {is} in a partition that it may not use")
                }
            }
        });
        let mut parts = with_room.into_iter().chain(failures).collect_vec();
        let last = parts.pop().unwrap_or_default();
        write!(f, "of {} {}, ", self.nodes, verb(self.nodes, "node", "nodes"))?;
        if parts.is_empty() {
            write!(f, "{last}")
        } else {
            write!(f, "{} and {last}", parts.join(", "))
        }
    }
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pods(count) => counted(count, "pod").fmt(f),
            Self::Bundles(count) => counted(count, "bundle").fmt(f),
        }
    }
}

impl fmt::Display for Mismatch {
    /// Writes a phrase that follows the name of a node.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Labels => write!(f, "does not match its selector or affinity"),
            Self::Volume => write!(f, "cannot reach its volume"),
            Self::Devices => write!(f, "cannot reach the devices of its claim"),
            Self::Lost => write!(f, "is lost to its job"),
            Self::Far => write!(f, "is too far from its inputs"),
            Self::Cordon => write!(f, "is cordoned"),
            Self::Taint(key) => write!(f, "has the taint {key}"),
            Self::Maintenance(window) => {
                write!(f, "has {window} that it cannot be shown to end before")
            }
        }
    }
}

impl fmt::Display for MaintenanceWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a maintenance window from {}", self.start)?;
        self.end.iter().try_for_each(|end| write!(f, " to {end}"))
    }
}

impl fmt::Display for Conflict {
    /// Writes a phrase that follows "is ruled out by".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HostPort => "a host port that is taken",
            Self::DiskInUse => "a disk that another pod uses",
            Self::ClaimInUse => "a ReadWriteOncePod claim that another pod uses",
            Self::AntiAffinity => "its pod anti-affinity",
            Self::OthersAntiAffinity => "another pod's anti-affinity",
            Self::Affinity => "its pod affinity",
            Self::Spread => "its topology spread",
            Self::Unlabelled(key) => return write!(f, "the lack of the label {key}"),
            Self::AttachLimit => "a limit on attached volumes",
            Self::NoVolume => "the lack of a volume for its claim",
            Self::DevicesInUse | Self::NoSuchDevices => "the lack of devices for its claims",
        })
    }
}

impl fmt::Display for ClaimProblem {
    /// Writes a phrase that follows the name of a claim.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "does not exist",
            Self::Deleted => "is being deleted",
            Self::OwnedByAnother => "was not made for this pod",
            Self::VolumeMissing => "is bound to a volume that does not exist",
            Self::ClassMissing(class) => {
                return write!(f, "is not bound, and its StorageClass {class} does not exist");
            }
            Self::Unbound => "is not bound",
            Self::Binding => "waits for its volume to be provisioned or bound",
        })
    }
}

impl fmt::Display for QueueProblem {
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
            Self::TooDeep => {
                write!(f, "the limit on the depth of the queue tree is {MOST_QUEUE_DEPTH}")
            }
            Self::Overpromised { parent, partition, promised, held } => write!(
                f,
                "the children of queue {parent} are guaranteed {promised} in partition {partition}, which exceeds its own {held}"
            ),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            1 => write!(f, "it is first in line in queue {}", self.queue)?,
            number => write!(f, "it is number {number} in line in queue {}", self.queue)?,
        }
        match self.promised_start {
            Some(time) => write!(f, ", and is promised a start by {time}"),
            None if self.has_earmark => write!(f, ", and has an earmark on what comes free"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for LocalityScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.rack_label.is_some() { "rack" } else { "node" };
        write!(f, "{noun} {}", self.names.iter().format(" or "))
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeLost | Self::KeptOff(Mismatch::Lost) => write!(f, "the node is lost"),
            Self::KeptOff(Mismatch::Cordon) => write!(f, "the node is cordoned"),
            Self::KeptOff(
                Mismatch::Labels | Mismatch::Volume | Mismatch::Devices | Mismatch::Far,
            ) => {
                write!(f, "the node's labels no longer match")
            }
            Self::KeptOff(Mismatch::Taint(key)) => write!(f, "the node has the taint {key}"),
            Self::KeptOff(Mismatch::Maintenance(window)) => write!(f, "the node has {window}"),
            Self::Overbooked => write!(f, "the node no longer has the room"),
            Self::Taken => write!(f, "another scheduler's pod has taken the room"),
            Self::Devices => write!(f, "the node no longer has the devices"),
        }
    }
}
