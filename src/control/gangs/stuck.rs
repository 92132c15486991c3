//! A gang that cannot start gives up its reservation, and backs off.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gang::Gang;
use super::owner::{Owner, OwnerKind};
use crate::control::Control;
use crate::control::events::Severity;
use crate::control::trouble::{TIME_TO_START, Trouble};
use crate::engine::{
    Cluster, FailedStart, GroupId, PodId, Reason, Subject, Text, Time, doubled, sentence,
};
use crate::text::counted;
use crate::translate::conditions::shorten;
use crate::translate::member::Member;

const FIRST_BACK_OFF: Duration = Duration::from_secs(60);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// How far a gang has got in its present reservation.
#[derive(Default)]
pub struct Start {
    troubles: BTreeMap<PodId, Trouble>,
    /// Since when the gang has had fewer pods on nodes than its owner needs.
    short_since: Option<Time>,
    has_been_whole: bool,
    /// As the gang's last group counted them. The next group may have other bundles, and counts on.
    failed_starts: u32,
}

impl Start {
    pub fn note_status(&mut self, id: PodId, pod: &Member, now: Time) {
        let before = self.troubles.remove(&id);
        let trouble =
            Trouble::after_status(before.as_ref(), pod.trouble.clone(), pod.awaits_sandbox, now);
        self.troubles
            .extend(trouble.filter(|_| pod.is_active_on_a_node()).map(|trouble| (id, trouble)));
    }

    pub fn note_warning(&mut self, id: PodId, pod: &Member, cause: Text, time: Time) {
        if pod.is_active_on_a_node() && pod.awaits_sandbox && pod.trouble.is_none() {
            self.troubles.insert(id, Trouble::after_warning(self.troubles.get(&id), cause, time));
        }
    }

    pub fn stuck_pods(&self) -> impl Iterator<Item = PodId> {
        self.troubles.keys().copied()
    }

    pub fn forget(&mut self, id: PodId) {
        self.troubles.remove(&id);
    }

    /// For a gang that holds no reservation.
    pub fn reset(&mut self) {
        (self.short_since, self.has_been_whole) = (None, false);
    }

    pub fn has_long_lacked_pods(&self, now: Time) -> bool {
        self.short_since.is_some_and(|since| since + TIME_TO_START <= now)
    }

    /// The times at which the gang must be looked at again.
    pub fn changes(&self, now: Time) -> impl Iterator<Item = Time> {
        let of_troubles =
            self.troubles.values().filter_map(move |trouble| trouble.next_change(now));
        of_troubles.chain(self.short_since.map(|since| since + TIME_TO_START))
    }

    fn current_troubles(&self, now: Time) -> impl Iterator<Item = (PodId, &Trouble)> {
        self.troubles.iter().filter(move |(_, own)| own.is_current(now)).map(|(&id, own)| (id, own))
    }
}

impl Gang {
    /// Why the gang has failed to start in a reservation that began at this time, as a clause.
    fn failure(
        &self,
        owner: &Owner,
        cluster: &Cluster,
        reserved_at: Time,
        now: Time,
    ) -> Option<String> {
        let on_nodes = self.pods().filter(|pod| pod.is_active_on_a_node()).count();
        if on_nodes.saturating_sub(self.start.current_troubles(now).count()) >= owner.members {
            return None;
        }
        let mut overdue =
            self.start.current_troubles(now).filter(|(_, trouble)| trouble.is_overdue(now));
        let stuck = overdue.find_map(|(id, trouble)| {
            // A service's rollout to a bad image must not take down the replicas that still serve.
            let pod = self.pod(id).filter(|pod| !pod.never_ends || pod.created <= reserved_at)?;
            Some(format!(
                "member {}{} was stuck for 5 minutes on {}",
                pod.name,
                cluster.node_of(id).map(|node| format!(", on node {node},")).unwrap_or_default(),
                trouble.cause().trim_end_matches('.')
            ))
        });
        let lacks_pods = matches!(owner.kind, OwnerKind::AdmittedJob)
            && !self.start.has_been_whole
            && self.start.has_long_lacked_pods(now);
        let all = counted(owner.members, "pod");
        stuck.or_else(|| {
            lacks_pods
                .then(|| format!("its Job had {on_nodes} of its {all} on nodes after 5 minutes"))
        })
    }
}

impl Control {
    pub(super) fn review_start(&mut self, gang: &mut Gang, owner: &Owner, id: GroupId, now: Time) {
        let group = &self.engine.cluster()[id];
        gang.start.failed_starts = gang.start.failed_starts.max(group.failed_starts());
        // A gang that waits for a repair is short of pods through no fault of its own.
        let Some(reserved_at) = group.admission().filter(|_| group.is_open()).map(|own| own.since)
        else {
            return gang.start.reset();
        };
        let is_short = gang.pods().filter(|pod| pod.is_active_on_a_node()).count() < owner.members;
        // Short tasks may never all be on nodes at once.
        let has_progressed = gang.pods().any(|pod| {
            pod.has_done_its_work() && pod.created + Duration::from_secs(1) > reserved_at
        });
        gang.start.has_been_whole |= !is_short || has_progressed;
        gang.start.short_since = gang.start.short_since.or(Some(now)).filter(|_| is_short);
        if !gang.start.troubles.is_empty() {
            self.reasons.review_now(Subject::Group(id), now);
        }
        let Some(cause) = gang.failure(owner, self.engine.cluster(), reserved_at, now) else {
            return;
        };
        for (pod, trouble) in
            gang.start.current_troubles(now).filter(|(_, own)| own.is_overdue(now))
        {
            self.note_stuck_pod(pod, trouble.cause(), now);
        }
        let back_off = doubled(FIRST_BACK_OFF, gang.start.failed_starts, LONGEST_BACK_OFF);
        // A status stores whole seconds.
        let stuck = FailedStart {
            cause: shorten(&cause).into(),
            retry_at: (now + back_off).rounded_up().into(),
        };
        // The group gets an event when its reason is published.
        if let Some(job) = self.job_owning(id) {
            self.record_event(
                job,
                Severity::Warning,
                "PodStuck",
                sentence(Reason::BacksOff(stuck.clone())),
                now,
            );
        }
        gang.start.failed_starts = gang.start.failed_starts.saturating_add(1);
        gang.start.reset();
        self.engine.give_up_as_stuck(id, gang.start.failed_starts, stuck);
    }

    /// A member of a reserved group that is on its node, and cannot start.
    pub(in crate::control) fn stuck_member_of(&self, id: GroupId) -> Option<Reason> {
        let cluster = self.engine.cluster();
        let (_, gang) = self
            .gangs
            .of_group(&cluster.group(id).filter(|group| group.is_whole())?.facts().key)?;
        let (pod, trouble) = gang.start.current_troubles(cluster.now()).next()?;
        Some(Reason::MemberStuck(gang.pod(pod)?.name.clone(), trouble.cause().clone()))
    }
}
