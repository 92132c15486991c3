//! The failures of one task, gang or controller, and what they prove about nodes.
//!
//! A failure alone proves nothing, since the program may fail anywhere. It counts against its node once the
//! failed pod's successor has run well on another node.

use std::time::Duration;

use crate::engine::{CrashLoop, FailureHistory, Fingerprint, Key, Name, Time};
use crate::translate::pod_run::{FailureKind, PodRun};
use crate::translate::suspicion::EvidenceKind;

const MOST_NODES_REMEMBERED: usize = 64;
const MOST_CAUSE_CHARS: usize = 200;
/// A successor has run well after twice as long as the failed pod ran, within these bounds. A pod that fails
/// before the first has crashed.
const SHORTEST_GOOD_RUN: Duration = Duration::from_secs(600);
const LONGEST_GOOD_RUN: Duration = Duration::from_secs(6 * 3600);
/// For so long after a member has gone, its peers' failures are put down to that. Collective operations
/// usually time out after ten minutes.
const PEERS_FOLLOW_WITHIN: Duration = Duration::from_secs(900);
/// Kubernetes notices within about a minute that a node is silent.
const SILENCE_NOTICED_WITHIN: Duration = Duration::from_secs(120);
/// A crash after a longer pause is the first of a new series.
const CRASHES_FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Work {
    /// The latest failure on each node, the earliest first.
    failures: Vec<Failure>,
    incident: Option<Incident>,
    crashes: Option<Crashes>,
}

struct Failure {
    run: PodRun,
    time: Time,
    kind: FailureKind,
    cause: String,
    blame: Blame,
}

#[derive(Clone, Copy, PartialEq)]
enum Blame {
    Unproven,
    /// A rejection counts at once, and is taken back if another node rejects the same work.
    Presumed,
    Proven,
}

/// The last time that a gang lost a member.
struct Incident {
    time: Time,
    /// The members that had started by this time were the peers of the one that went.
    peers_started_by: Time,
    /// None if the member was stopped or its node went silent, which is no failure.
    failed: Option<(PodRun, FailureKind)>,
}

#[derive(Clone, Copy)]
struct Crashes {
    count: u32,
    last: Time,
    role: Fingerprint,
    owner: Option<Fingerprint>,
}

/// A change to the evidence against a node.
pub enum Verdict {
    Blame { node: Name, pod: Key, kind: EvidenceKind, cause: String },
    Acquit { node: Name, pod: Key },
}

impl Failure {
    fn good_run(&self) -> Duration {
        self.time
            .since(self.run.started)
            .saturating_mul(2)
            .clamp(SHORTEST_GOOD_RUN, LONGEST_GOOD_RUN)
    }

    /// Whether a later run that goes well would prove something about this failure's node.
    fn is_tested_by(&self, run: &PodRun) -> bool {
        let could_blame = self.blame != Blame::Proven
            && self.kind != FailureKind::Overuse
            && self.run.role == run.role
            && self.run.lineage.is_retried_by(run.lineage);
        self.time <= run.started && (self.run.node == run.node || could_blame)
    }

    fn blame(&self) -> Verdict {
        let kind = if self.kind == FailureKind::Rejected {
            EvidenceKind::Rejected
        } else {
            EvidenceKind::RanWellElsewhere
        };
        Verdict::Blame {
            node: self.run.node.clone(),
            pod: self.run.pod.clone(),
            kind,
            cause: self.cause.clone(),
        }
    }

    fn acquittal(&self) -> Verdict {
        Verdict::Acquit { node: self.run.node.clone(), pod: self.run.pod.clone() }
    }
}

impl Work {
    fn is_blameless(&self) -> bool {
        self.failures.is_empty() && self.crashes.is_none()
    }

    pub fn history(&self, owner: Option<Fingerprint>) -> Option<FailureHistory> {
        let crashes = self.crashes.filter(|own| own.count > 1 && own.owner == owner);
        (!self.is_blameless()).then(|| FailureHistory {
            nodes: self.failures.iter().map(|own| own.run.node.clone()).collect(),
            crash_loop: crashes.map(|own| CrashLoop { crashes: own.count, last_crash: own.last }),
        })
    }

    pub fn note_failure(
        &mut self,
        run: PodRun,
        time: Time,
        kind: FailureKind,
        cause: &str,
    ) -> Vec<Verdict> {
        let is_rejection = kind == FailureKind::Rejected;
        if !is_rejection && !self.begins_incident(&run, time, Some(kind)) {
            return Vec::new();
        }
        if run.is_in_bundle {
            self.incident =
                Some(Incident { time, peers_started_by: time, failed: Some((run.clone(), kind)) });
        }
        if run.is_in_bundle && !matches!(kind, FailureKind::Rejected | FailureKind::Stuck) {
            self.count_crash(&run, time);
        }

        let earlier = self.failures.extract_if(.., |own| own.run.node == run.node).next();
        let cause = cause.trim_end_matches(['.', ' ']).chars().take(MOST_CAUSE_CHARS).collect();
        let mut new = Failure { run, time, kind, cause, blame: Blame::Unproven };
        let mut verdicts = Vec::new();
        if is_rejection {
            let mut is_first = true;
            for other in self
                .failures
                .iter_mut()
                .filter(|own| own.kind == kind && own.blame != Blame::Proven)
            {
                verdicts.extend((other.blame == Blame::Presumed).then(|| other.acquittal()));
                (other.blame, is_first) = (Blame::Unproven, false);
            }
            if is_first {
                new.blame = Blame::Presumed;
                verdicts.push(new.blame());
            }
        }
        // The evidence names the first of several pods that a node has rejected, and is taken back by that name.
        if let Some(earlier) = earlier.filter(|own| own.blame == Blame::Presumed) {
            new.run.pod = earlier.run.pod;
        }
        self.failures.push(new);
        self.failures.drain(..self.failures.len().saturating_sub(MOST_NODES_REMEMBERED));
        verdicts
    }

    pub fn note_disruption(&mut self, member: &PodRun, time: Time) {
        if self.begins_incident(member, time, None) {
            // The next attempt may start within the same second.
            self.incident = Some(Incident {
                time,
                peers_started_by: time - Duration::from_secs(1),
                failed: None,
            });
        }
    }

    /// For when the node of a member has just turned out to be silent.
    pub fn note_silence(&mut self, member: &PodRun, now: Time) {
        let is_explained =
            |own: &Incident| now <= own.time + SILENCE_NOTICED_WITHIN && member.started <= own.time;
        if self.incident.as_ref().is_some_and(is_explained) {
            self.take_back_incident();
        }
        self.incident = Some(Incident { time: now, peers_started_by: now, failed: None });
    }

    /// Whether the end of a run is a cause of its own, and does not just follow that of a peer. One that
    /// turns out to have come before the peer's takes its place.
    fn begins_incident(&mut self, run: &PodRun, time: Time, failure: Option<FailureKind>) -> bool {
        let follows = self.incident.as_ref().filter(|own| {
            let is_successor = failure.is_some()
                && own
                    .failed
                    .as_ref()
                    .is_some_and(|(first, _)| first.role == run.role && own.time <= run.started);
            run.is_in_bundle
                && !is_successor
                && run.started <= own.peers_started_by
                && time <= own.time + PEERS_FOLLOW_WITHIN
        });
        // Times are in whole seconds, and peers often crash within one.
        let wins_a_tie = |own: &Incident| {
            failure.is_some_and(|kind| !kind.may_follow_a_peer())
                && own.failed.as_ref().is_some_and(|(_, kind)| kind.may_follow_a_peer())
        };
        let came_first =
            follows.map(|own| time < own.time || (time == own.time && wins_a_tie(own)));
        if came_first == Some(true) {
            self.take_back_incident();
        }
        came_first.unwrap_or(true)
    }

    fn take_back_incident(&mut self) {
        let Some(Incident { time, failed: Some((run, _)), .. }) = self.incident.take() else {
            return;
        };
        self.failures.retain(|own| own.run.pod != run.pod || own.blame != Blame::Unproven);
        self.crashes
            .iter_mut()
            .filter(|own| own.last == time)
            .for_each(|own| own.count = own.count.saturating_sub(1));
    }

    fn count_crash(&mut self, run: &PodRun, time: Time) {
        let (role, owner) = (run.role, run.lineage.owner);
        let before = self
            .crashes
            .filter(|own| own.owner == owner && time < own.last + CRASHES_FORGOTTEN_AFTER);
        let count = before.map_or(0, |own| own.count).saturating_add(1);
        self.crashes = (time < run.started + SHORTEST_GOOD_RUN).then_some(Crashes {
            count,
            last: time,
            role,
            owner,
        });
    }

    /// Draws the conclusions from a pod that has run without a failure for so long. One that has
    /// succeeded counts as having run for ever.
    pub fn note_good_run(&mut self, run: &PodRun, ran: Duration) -> Vec<Verdict> {
        self.crashes.take_if(|own| {
            own.role == run.role && own.last <= run.started && ran >= SHORTEST_GOOD_RUN
        });
        let mut verdicts = Vec::new();
        self.failures.retain_mut(|failure| {
            if !failure.is_tested_by(run) || ran < failure.good_run() {
                return true;
            }
            let is_cleared = failure.run.node == run.node;
            match failure.blame {
                Blame::Presumed | Blame::Proven if is_cleared => verdicts.push(failure.acquittal()),
                Blame::Unproven if !is_cleared => verdicts.push(failure.blame()),
                _ => {}
            }
            failure.blame = Blame::Proven;
            !is_cleared
        });
        verdicts
    }

    /// When a pod that keeps running next proves something.
    pub fn next_proof(&self, run: &PodRun) -> Option<Time> {
        let tested = self.failures.iter().filter(|own| own.is_tested_by(run));
        tested.map(|own| run.started + own.good_run()).min()
    }
}
