//! CronDagJobs. The world begins at 08:00 UTC on 15 January 2027.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use berth::control::{Outcome, Write};
use berth::sim::fields::key_of;
use berth::translate::objects::Kind;
use itertools::Itertools;
use proptest::prelude::*;
use serde_json::json;

use crate::properties::seeded;
use crate::world::{World, yaml};

const HOUR: u64 = 3600;

fn scheduled(spec: &str, job: &str) -> World {
    let mut world = World::with_nodes(1, "cpu: 8");
    let template = format!(
        "jobTemplate: {{spec: {{template: {{spec: {{containers: [{{name: main}}]}}}}, stages: [{{name: a, retries: 0}}], {job}}}}}"
    );
    world.create("cron/c", json!({"spec": yaml(&format!("{template}, {spec}"))})).settle();
    world
}

fn hourly(spec: &str) -> World {
    scheduled(&format!("schedule: '0 * * * *', {spec}"), "")
}

impl World {
    /// The scheduled times of the DagJobs that exist, as hours and minutes in UTC.
    fn runs(&self) -> Vec<&str> {
        let jobs = self.cluster.store.list(Kind::DagJob);
        jobs.map(|job| {
            &job["metadata"]["annotations"]["berth.dev/scheduled-time"].as_str().unwrap()[11..16]
        })
        .collect()
    }

    fn end_runs(&mut self, phase: &str) -> &mut Self {
        for pod in self.running("c-") {
            self.patch(&pod, &format!("status: {{phase: {phase}}}"));
        }
        self.settle()
    }

    fn be_down_for(&mut self, seconds: u64) -> &mut Self {
        self.cluster.now = self.cluster.now + Duration::from_secs(seconds);
        self.restart()
    }
}

#[test]
fn a_run_starts_at_each_time_in_its_zone_and_its_tasks_see_that_time() {
    let mut world = scheduled("schedule: '30 9 * * *', timeZone: Europe/Paris", "");
    assert_eq!(world.why("cron/c"), "Scheduled: The next run is due at 2027-01-15T08:30:00Z.");
    assert_eq!(world.wait(HOUR).restart().settle().runs(), ["08:30"]);
    let job = world.status("cron/c")["active"][0].as_str().unwrap();
    assert_eq!(
        world.variable(&format!("{job}/a-0-0"), "BERTH_SCHEDULED_TIME"),
        Some("2027-01-15T08:30:00Z")
    );
}

#[test]
fn after_an_outage_the_latest_run_starts_and_the_others_are_reported_missed() {
    let mut world = hourly("");
    assert_eq!(world.be_down_for(3 * HOUR + 60).settle().restart().settle().runs(), ["11:00"]);
    assert_eq!(world.status("cron/c")["missedRuns"], 2);
    assert_eq!(
        world.told("MissedSchedule"),
        [("c", "It has missed 2 runs, the last at 2027-01-15T10:00:00Z, and a later run is due.")]
    );
    assert_eq!(world.be_down_for(24 * 365 * HOUR).settle().status("cron/c")["missedRuns"], 1002);
}

#[test]
fn a_run_that_passes_its_starting_deadline_is_missed() {
    let mut world = hourly("startingDeadlineSeconds: 30");
    assert_eq!(world.be_down_for(HOUR + 60).wait(HOUR).runs(), ["10:00"]);
    assert_eq!(world.status("cron/c")["lastMissedTime"], "2027-01-15T09:00:00Z");
}

#[test]
fn the_concurrency_policy_decides_about_a_run_that_meets_the_one_before() {
    assert_eq!(hourly("").wait(2 * HOUR).runs(), ["09:00", "10:00"]);
    assert_eq!(hourly("concurrencyPolicy: Replace").wait(2 * HOUR).runs(), ["10:00"]);
    let mut world = hourly("concurrencyPolicy: Forbid");
    assert_eq!(world.wait(3 * HOUR).runs(), ["09:00"]);
    world.assert_says("cron/c", "RunActive: The run of 2027-01-15T11:00:00Z waits for c-");
    assert_eq!(world.end_runs("Succeeded").runs(), ["09:00", "11:00"]);
    assert_eq!(world.status("cron/c")["missedRuns"], 1);
}

#[test]
fn the_history_limits_keep_the_latest_runs() {
    let mut world = hourly("successfulJobsHistoryLimit: 2");
    for phase in ["Succeeded", "Failed", "Succeeded", "Failed", "Succeeded"] {
        world.wait(HOUR).end_runs(phase);
    }
    assert_eq!(world.runs(), ["11:00", "12:00", "13:00"]);
    assert!(
        world.status("cron/c")["lastSuccessfulTime"]
            .as_str()
            .unwrap()
            .starts_with("2027-01-15T13:00")
    );
}

#[test]
fn a_schedule_says_why_it_starts_nothing() {
    let mut world = hourly("suspend: true");
    assert!(world.wait(HOUR).runs().is_empty());
    world.assert_says("cron/c", "Suspended");
    let is_run = |write: &Write| matches!(write, Write::Create { kind: Kind::DagJob, .. });
    world
        .refuse(is_run, Outcome::Refused("exceeded quota".into()))
        .patch("cron/c", "spec: {suspend: false}")
        .settle();
    world.assert_says(
        "cron/c",
        "RunRefused: The API server did not take the run of 2027-01-15T09:00:00Z: exceeded quota.",
    );
    assert_eq!(world.allow_writes().wait(20).runs(), ["09:00"]);
    hourly("timeZone: Paris").assert_says("cron/c", "InvalidSpec: Invalid spec.timeZone");
    scheduled("schedule: '@daily'", "deadline: 0s")
        .assert_says("cron/c", "Invalid spec.jobTemplate.spec.deadline");
}

#[test]
fn a_run_is_not_deleted_before_its_time_is_recorded() {
    for (spec, job) in [("successfulJobsHistoryLimit: 0", ""), ("", "ttlAfterFinished: 0s")] {
        let mut world = scheduled(&format!("schedule: '0 * * * *', {spec}"), job);
        let is_status = |write: &Write| matches!(write, Write::Status(target, _) if target.kind == Kind::CronDagJob);
        world
            .refuse(is_status, Outcome::Unknown("timeout".into()))
            .wait(HOUR)
            .end_runs("Succeeded");
        assert_eq!(world.runs(), ["09:00"]);
        assert!(world.allow_writes().restart().wait(20).runs().is_empty());
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    /// In each step Berth is down for a while, and is then killed again after some writes.
    #[test]
    fn every_time_has_one_run_or_is_counted_as_missed_across_crashes(
        policy in prop::sample::select(vec!["Allow", "Forbid", "Replace"]),
        steps in prop::collection::vec((0..2 * HOUR, 0..12usize, any::<bool>()), 1..25),
    ) {
        let spec = format!("schedule: '0 * * * *', concurrencyPolicy: {policy}, successfulJobsHistoryLimit: 0");
        let mut world = scheduled(&spec, "ttlAfterFinished: 0s");
        let (start, created) = (world.cluster.now, Rc::new(RefCell::new(Vec::new())));
        let names = created.clone();
        world.cluster.store.admission = Some(Box::new(move |write| {
            if let Write::Create { kind: Kind::DagJob, object, .. } = write {
                names.borrow_mut().push(key_of(object).name);
            }
            None
        }));
        for (down, writes, ends) in steps {
            world.be_down_for(down).cluster.step(writes);
            if ends {
                world.running("c-").iter().for_each(|pod| _ = world.succeed(pod));
            }
        }
        world.restart().settle().end_runs("Succeeded").end_runs("Succeeded").settle();
        let due = (world.cluster.now.since(start).as_secs() + 3) / HOUR;
        let missed = world.status("cron/c")["missedRuns"].as_u64().unwrap();
        prop_assert!(created.borrow().iter().all_unique());
        prop_assert_eq!(created.borrow().len() as u64 + missed, due);
    }
}
