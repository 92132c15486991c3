//! The sentence for each [`Reason`]. `phrases.rs` has the words for the values inside them, and
//! `shortage.rs` the sentences that come before it.

mod devices;
mod phrases;
mod shortage;

use std::fmt;

use itertools::Itertools;

use crate::engine::model::{
    FailedStart, FullGroup, Measure, Parts, QueueProblem, Reason, Segment, Shortage, WayOut,
};
use crate::text::counted;

/// A clause with a capital and a full stop.
pub fn sentence(clause: impl fmt::Display) -> String {
    let mut text = format!("{clause}.");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

impl Reason {
    /// The reason in whole sentences, which lead with what is scarce.
    pub fn message(&self) -> String {
        let lead = self.shortage().into_iter().flat_map(Shortage::clauses);
        lead.map(sentence).chain([sentence(self)]).join(" ")
    }
}

impl fmt::Display for Reason {
    /// Writes a clause, so that one reason can contain another.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(problem) => write!(f, "invalid {problem}"),
            Self::DeviceClaim(name, problem) => problem.describe(name, f),
            Self::Unsupported(rule) => write!(f, "{rule}, a rule that Berth cannot honour"),
            Self::Claim(claim, problem) => write!(f, "its volume claim {claim} {problem}"),
            Self::MemberWaits(pod, reason) => write!(f, "member {pod} cannot be placed: {reason}"),
            Self::BindingRefused(message) => {
                write!(f, "{message}")
            }
            Self::NamespaceUnseen => write!(f, "its namespace was not found"),
            Self::NoSuchPriorityClass(name) => write!(f, "priority class {name} does not exist"),
            Self::Held => {
                write!(f, "it is held, and keeps its place in line until `berth release`")
            }

            Self::NoSuchQueue(queue) => write!(f, "queue {queue} does not exist"),
            Self::QueueNotReady(queue, QueueProblem::Invalid(problem)) => {
                write!(f, "queue {queue} has an invalid {problem}")
            }
            Self::QueueNotReady(queue, problem) => {
                write!(f, "queue {queue} is not ready: {problem}")
            }
            Self::QueueIsParent { queue, child } => write!(
                f,
                "queue {queue} has children, such as {child}, and only queues without children take work"
            ),
            Self::QueueStopped(queue) => write!(f, "queue {queue} is stopped"),
            Self::NamespaceRefused { queue, namespace } => {
                write!(
                    f,
                    "the namespaceSelector of queue {queue} does not match namespace {namespace}"
                )
            }
            Self::OverLimit { queue, partition, resource, limit, used, asked } => {
                let place = partition
                    .as_ref()
                    .map(|name| format!(" in partition {name}"))
                    .unwrap_or_default();
                let [most, used, needed] =
                    [limit, used, asked].map(|&amount| Measure(resource.clone(), amount));
                write!(f, "queue {queue} has a limit of {most}{place}")?;
                if asked > limit {
                    write!(f, ", and this alone needs {needed}")
                } else {
                    write!(f, " and uses {used}, and this needs {needed}")
                }
            }
            Self::OverUserLimit { queue, user, limit, used, kept, asked } => {
                let [held, earmarked, needed] =
                    [used, kept, asked].map(|&amount| Measure(limit.0.clone(), amount));
                write!(f, "queue {queue} limits each user to {limit}")?;
                if *asked > limit.1 {
                    return write!(f, ", and this alone needs {needed}");
                }
                write!(f, ", {user} has {held}")?;
                if *kept > 0 {
                    write!(f, " and waits for {earmarked} that go first")?;
                }
                write!(f, ", and this needs {needed}")
            }
            Self::RunsTooLong { queue, asked, most } => write!(
                f,
                "it asks to run for {}, and queue {queue} has a maxRuntime of {}; lower its activeDeadlineSeconds or its own maxRuntime",
                humantime::format_duration(*asked),
                humantime::format_duration(*most)
            ),
            Self::BeyondLimit { shortage, queue, limit } => write!(
                f,
                "{shortage}; more nodes would not start it, since the work ahead of it takes the rest of \
                 queue {queue}'s limit of {limit}"
            ),
            Self::NamespaceQuota { quota, limit, asked } => {
                write!(
                    f,
                    "its pods need {asked} together, and ResourceQuota {quota} allows {limit}"
                )?;
                f.write_str(if asked.1 > limit.1 {
                    ""
                } else {
                    ", of which other work has or awaits too much"
                })
            }

            Self::Short(_, reason) => reason.fmt(f),
            Self::LacksDevices(reason, devices) => write!(f, "{reason}; {devices}"),
            Self::NoRoom { size, diagnosis } if diagnosis.has_conflicts() => {
                write!(f, "no node can take it now: it needs {size}, and {diagnosis}")
            }
            Self::NoRoom { size, diagnosis } => {
                write!(f, "no node has room for {size}: {diagnosis}")
            }
            Self::NeverFits { size, diagnosis } => {
                write!(f, "no node could ever fit it: it needs {size}, and {diagnosis}")
            }

            Self::Earmarked(size, start) => {
                write!(
                    f,
                    "it needs {size}, and the capacity or quota for that is earmarked for work that is ahead of it in line"
                )?;
                start.iter().try_for_each(|time| {
                    write!(
                        f,
                        ", and only work whose deadline or maxRuntime ends by {time} may use it"
                    )
                })
            }
            Self::Preempting(gone_by) => {
                write!(
                    f,
                    "other pods are being evicted for it, and it starts once they have stopped"
                )?;
                gone_by.iter().try_for_each(|time| write!(f, "; their grace period ends at {time}"))
            }
            Self::VictimsWarned(time) => write!(
                f,
                "its queue's guarantee covers it, but a disruption budget or a webhook keeps Berth from \
                 evicting the pods that borrow; they have been warned, and will be deleted at {time}"
            ),
            Self::AncestorWaits(stage) => write!(
                f,
                "stage {stage}, which it depends on, has tasks waiting, and they go first"
            ),
            Self::Withdrawn => write!(f, "its job is about to delete it"),
            Self::GangIncomplete => write!(f, "its job has yet to make the other pods of its gang"),
            Self::Locality(scope) => {
                write!(f, "it waits for room on {scope}, where most of its input is")
            }
            Self::InLine(reason, place) => write!(f, "{reason}; {place}"),

            Self::TooFewFit { kind, size, wanted, fit, ever, is_apart, diagnosis } => {
                let parts = match kind {
                    Some(kind) => counted(*wanted as usize, &format!("{kind:?} bundle")),
                    None => Parts::Pods(*wanted as usize).to_string(),
                };
                let apart =
                    if *is_apart && *wanted > 1 { ", each on a node of its own" } else { "" };
                write!(
                    f,
                    "it needs {parts} of {size}{apart}, and {}: {diagnosis}",
                    fitting(*fit, *ever)
                )
            }
            Self::Pinned { node, size, mismatch } => {
                write!(f, "under StrictPack it needs {size} more on node {node}, which ")?;
                mismatch
                    .as_ref()
                    .map_or("has no room for that".into(), |mismatch| mismatch.to_string())
                    .fmt(f)
            }
            Self::NoArrangement {
                parts,
                total,
                strategy,
                spread_by,
                required,
                has_member_rules,
            } => {
                match parts {
                    Parts::Pods(1) | Parts::Bundles(1) => {
                        write!(f, "its {parts} of {total} does not fit the free capacity")?
                    }
                    _ => write!(f, "its {parts}, {total} in all, do not fit together")?,
                }
                write!(f, " under {strategy:?}")?;
                spread_by.iter().try_for_each(|key| write!(f, " by {key}"))?;
                required.iter().try_for_each(|key| write!(f, " in one domain of {key}"))?;
                f.write_str(if *has_member_rules {
                    ", with its members' rules about pods, volumes and devices"
                } else {
                    ""
                })
            }
            Self::NoDomain { key, wanted, most, ever } => {
                write!(
                    f,
                    "it needs {wanted} on nodes with the same {key}, and in the best {key} {}",
                    fitting(*most, *ever)
                )
            }
            Self::TooFewSegments { segment: Segment { size, key }, wanted, fit, ever } => write!(
                f,
                "it needs {} of {size}, each on nodes with the same {key}, and {}",
                counted(*wanted as usize, "segment"),
                fitting(*fit, *ever)
            ),
            Self::TooFewDomains { key, wanted, present } => write!(
                f,
                "under StrictSpread it needs {wanted} domains of {key}, and the cluster has {present}"
            ),
            Self::SearchLimit(parts) => write!(
                f,
                "the search for a placement of its {parts} ran out of steps, and will run again when room comes free"
            ),
            Self::AwaitsSearch => write!(
                f,
                "the search for its placement waits its turn, after costly searches in its namespace that failed"
            ),
            Self::PlacementsTooLarge => write!(
                f,
                "its placements would pass the limit of 1 MiB, or of 1,500 KiB with its spec and annotations"
            ),

            Self::BacksOff(FailedStart { cause, retry_at }) => {
                write!(f, "it gave up its room, and tries again at {retry_at}, since {cause}")
            }
            Self::CrashBackOff(own) => {
                write!(
                    f,
                    "it has crashed {} times in a row, and tries again at {}",
                    own.crashes,
                    own.may_start_at()
                )
            }
            Self::MayNotPreempt(reason, own) => write!(
                f,
                "{reason}; it has crashed {} times in a row, so it evicts nobody before {}",
                own.crashes,
                own.may_preempt_at()
            ),
            Self::MemberStuck(pod, cause) => {
                write!(f, "member {pod} cannot start: {}", cause.trim_end_matches('.'))
            }

            Self::JobUnseen => write!(f, "the Job that owns it was not found"),
            Self::Unsized(None) => write!(f, "no dry run has shown the size of its pods yet"),
            Self::Unsized(Some(answer)) => {
                write!(
                    f,
                    "the API server refused a dry run of its pod: {}",
                    answer.trim_end_matches('.')
                )
            }
            Self::StandIn => write!(f, "its Job has yet to make its pods"),
            Self::NoSuchGroup(group) => {
                write!(
                    f,
                    "PlacementGroup {group} does not exist in this namespace; to make a gang without one, give the pods the annotation berth.dev/group-size"
                )
            }
            Self::NoSuchPodGroup(group, version) => {
                write!(f, "PodGroup {group} does not exist in this namespace, in {version}")
            }
            Self::GroupRefused(group, message) => {
                write!(f, "the API server refused group {group}, made from its pods: {message}")
            }
            Self::QuotaRefusesMembers(short, quota) => write!(
                f,
                "{short}, and ResourceQuota {quota} has no room for another; \
                 the quota must hold the whole gang, and if gangs compete for it, \
                 Jobs with the annotation berth.dev/admit take turns"
            ),
            Self::TooFewMembers { group, present, size, .. } if present >= size => {
                write!(
                    f,
                    "gang {group} has {present} pods, but too few of one of the tasks in its minTaskMember"
                )
            }
            Self::TooFewMembers { group, present, size, parallelism } => {
                write!(f, "gang {group} has only {present} of its {size} pods so far")?;
                parallelism
                    .iter()
                    .try_for_each(|most| write!(f, ", and its Job's parallelism is only {most}"))
            }
            Self::GroupWaits(group, reason) => {
                write!(f, "group {group} is not reserved, because {reason}")
            }
            Self::GangWaits(group, reason) => {
                write!(f, "its gang {group} waits as a whole: {reason}")
            }
            Self::GroupGrows(group, reason) => {
                write!(
                    f,
                    "group {group} has no bundle free, and cannot add one yet because {reason}"
                )
            }
            Self::GroupFinished(group) => write!(f, "group {group} has reached its maxRuntime"),
            Self::MembersLeaving(count) => {
                let verb = if *count == 1 { "has" } else { "have" };
                write!(f, "{count} of the members of its last reservation {verb} yet to go")
            }
            Self::NoSuchBundle { group, name, index } => {
                write!(f, "group {group} has no bundle")?;
                name.iter().try_for_each(|name| write!(f, " named {name}"))?;
                index.iter().try_for_each(|index| write!(f, " with the index {index}"))
            }
            Self::LargerThanBundles { group, size, largest } => write!(
                f,
                "no bundle of group {group} could ever hold it: it needs {size}, and the largest that it may use has {largest}"
            ),
            Self::KeptOffBundles(group) => write!(
                f,
                "its node selector, affinity, tolerations or volumes keep it off every bundle of group {group} that could hold it"
            ),
            Self::NodeShort { node, asked, free } => write!(
                f,
                "its bundle has room, but it needs {asked} from node {node} itself, which has {free} free"
            ),
            Self::BundleNodeClosed(node, mismatch) => {
                write!(f, "its bundle has room, but node {node} {mismatch}")
            }
            Self::BundleNodeConflict(node, conflict) => {
                write!(f, "its bundle has room, but node {node} is ruled out by {conflict}")
            }
            Self::GroupFull(full) => full.fmt(f),
        }
    }
}

/// How many fit, where that is too few: now or, for `ever`, on empty nodes.
fn fitting(count: u32, ever: bool) -> String {
    let subject = if count == 0 { "none".into() } else { format!("only {count}") };
    match (ever, count) {
        (true, _) => format!("{subject} would fit even if the nodes were empty"),
        (false, 0 | 1) => format!("{subject} fits now"),
        (false, _) => format!("{subject} fit now"),
    }
}

impl fmt::Display for FullGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, room, holders, holder_count, size, way_out } = self;
        let more = if *holder_count > holders.len() { ", …" } else { "" };
        let members = format!("its own members ({}{more})", holders.iter().join(", "));
        match way_out {
            WayOut::ThatBundle(index) => write!(
                f,
                "in group {group}, the {room} at bundle index {index} are held by {members}; the end of one would free {size}"
            ),
            WayOut::MemberEnding => write!(
                f,
                "group {group}'s {room} are held by {members}; the end of one would free {size}"
            ),
            WayOut::OwnNode => write!(
                f,
                "under StrictSpread it needs a node of its own, and group {group} has a member on every node with {size} free"
            ),
            WayOut::MemberLeaving => {
                write!(
                    f,
                    "group {group}'s {room} are held by {members}, and one of them is terminating"
                )
            }
            WayOut::AllowOverflow { free_outside } => write!(
                f,
                "group {group}'s {room} are held by {members}, while {free_outside} are free outside it; \
                 another {size} bundle or overflow: Queue would end the wait"
            ),
            WayOut::OverflowBlocked(reason) => write!(
                f,
                "group {group}'s {room} are held by {members}, and it cannot overflow because {reason}; \
                 the end of a member would free {size}"
            ),
        }
    }
}
