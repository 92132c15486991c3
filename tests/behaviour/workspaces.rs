//! The files that tasks pass on.

use std::collections::BTreeMap;

use berth::control::{Outcome, Write};
use berth::translate::objects::Kind;
use itertools::Itertools;
use serde_json::json;

use crate::world::World;

impl World {
    pub fn bound_claim(&mut self, name: &str) -> &mut Self {
        let volume = json!({"spec": {"claimRef": {"namespace": "default", "name": name}}, "status": {"phase": "Bound"}});
        let claim = json!({"spec": {"volumeName": name}, "status": {"phase": "Bound"}});
        self.create(&format!("volume/{name}"), volume).create(&format!("claim/{name}"), claim)
    }

    /// The folder of its claim that a task has at each path. Those of the workspace begin with their stage.
    pub fn mounts(&self, task: &str) -> BTreeMap<&str, &str> {
        let root = format!("j-{}/", self.uid("job/j"));
        let mounts =
            self.get(&self.task(task))["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
        let paths =
            mounts.iter().filter_map(|own| own["mountPath"].as_str().zip(own["subPath"].as_str()));
        paths.map(|(path, folder)| (path, folder.trim_start_matches(&root))).collect()
    }
}

fn with_workspace(stages: &str) -> World {
    let mut world = World::with_nodes(1, "cpu: 16");
    world
        .bound_claim("w")
        .job("j", &format!("workspace: {{claimName: w}}, stages: [{stages}]"))
        .settle();
    world
}

const WITH_TEMPLATE: &str =
    "workspace: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteMany]}}}, stages: [{name: a}]";

#[test]
fn a_consumer_sees_only_the_files_of_attempts_that_succeeded() {
    let mut world = with_workspace(
        "{name: a, tasks: 3, retries: 1, toleratedFailures: 1}, {name: b, needs: [{stage: a}]}",
    );
    assert_eq!(world.mounts("a-1-0")["/berth/output"], "a/attempt-0/1");
    world.crash("a-1-0").crash("a-2-0").finish("a-1-1").finish("a-0-0");
    world.delete(&world.task("a-1-1")).restart().crash("a-2-1");
    let expected = [
        ("/berth/files/a/0", "a/attempt-0/0"),
        ("/berth/files/a/1", "a/attempt-1/1"),
        ("/berth/output", "b/attempt-0/0"),
    ];
    assert_eq!(world.mounts("b-0-0"), expected.into());
}

#[test]
fn a_large_stage_takes_mounts_only_for_its_exceptions() {
    let mut world = with_workspace(
        "{name: a, tasks: 12, retries: 1, toleratedFailures: 1}, {name: b, needs: [{stage: a}]}",
    );
    world.crash("a-3-0").crash("a-5-0").crash("a-5-1").finish_all();
    let files =
        world.mounts("b-0-0").into_iter().filter(|(path, _)| path.starts_with("/berth/files"));
    let expected = [
        ("/berth/files/a", "a/attempt-0"),
        ("/berth/files/a/3", "a/attempt-1/3"),
        ("/berth/files/a/5", ".empty"),
    ];
    assert_eq!(files.collect_vec(), expected);
}

#[test]
fn a_checkpoint_on_the_workspaces_claim_shares_its_volume() {
    let world = with_workspace("{name: a, checkpoint: {claimName: w}}");
    let volumes = world.get(&world.task("a-0-0"))["spec"]["volumes"].as_array().unwrap();
    assert_eq!(volumes.iter().filter(|own| own["persistentVolumeClaim"].is_object()).count(), 1);
    assert_eq!(world.mounts("a-0-0").len(), 2);
}

#[test]
fn the_job_creates_and_owns_a_claim_from_its_template() {
    let mut world = World::with_nodes(1, "cpu: 1");
    let is_claim = |write: &Write| matches!(write, Write::Create { kind: Kind::CLAIM, .. });
    world
        .refuse(is_claim, Outcome::Refused("exceeded quota".into()))
        .job("j", WITH_TEMPLATE)
        .settle();
    world.assert_says("job/j", "did not take the workspace's claim: exceeded quota");
    world.allow_writes().wait(20);
    let claim = world.get(&format!("claim/{}", world.task("workspace")));
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], world.uid("job/j"));
    assert_eq!(claim["spec"]["accessModes"][0], "ReadWriteMany");

    world
        .refuse(is_claim, Outcome::Invalid("storage: Required value".into()))
        .job("k", WITH_TEMPLATE)
        .settle();
    world.assert_says("job/k", "InvalidSpec: Invalid spec.workspace.volumeClaimTemplate: storage");
    assert!(world.get(&world.task("k/a-0-0")).is_null());
}

#[test]
fn a_task_may_not_start_before_its_parents_files_are_complete() {
    let world = with_workspace(
        "{name: a, tasks: 2}, {name: b, needs: [{stage: a, startAfterPercent: 50}]}",
    );
    world.assert_says(
        "job/j",
        "spec.stages[1].needs[0].startAfterPercent: in a job with a workspace",
    );
}

#[test]
fn a_refused_claim_does_not_stop_a_job_that_has_begun() {
    let mut world = World::with_nodes(1, "cpu: 1");
    let is_claim =
        |write: &Write| matches!(write, Write::Create { kind: Kind::CLAIM, dry_run: false, .. });
    world.refuse(is_claim, Outcome::Invalid("a policy".into())).job("j", WITH_TEMPLATE).settle();
    world.assert_says("job/j", "PodRefused");
}

#[test]
fn finally_runs_although_the_claim_never_came() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.job("j", "deadline: 10s, workspace: {claimName: none}, stages: [{name: a}, {name: tell, finally: true}]");
    assert_eq!(world.wait(20).tasks(), ["tell-0-0"]);
}
