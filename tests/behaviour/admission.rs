//! Jobs that wait without pods, until Berth resumes them.

use berth::control::{Outcome, Write};
use berth::inspect::State;
use berth::translate::kind::Kind;

use crate::batch_jobs::{URGENT, in_gang};
use crate::why::why;
use crate::world::{World, is_new_pod};

impl World {
    /// A Job of so many 1-CPU pods, that asks to be admitted.
    pub fn admitted_job(&mut self, name: &str, pods: usize, template: &str) -> &mut Self {
        self.batch_job(
            name,
            &format!("suspend: true, parallelism: {pods}, completions: {pods}"),
            template,
        );
        self.patch(&format!("batch/{name}"), "metadata: {annotations: {berth.dev/admit: 'true'}}")
    }

    fn pod_count(&self) -> usize {
        self.cluster.store.list(Kind::Pod).count()
    }
}

#[test]
fn a_job_waits_without_pods_or_writes_and_its_deadline_does_not_run() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod("early", "cpu: 2").settle().admitted_job("j", 4, "");
    world
        .patch("batch/j", "spec: {activeDeadlineSeconds: 60}")
        .settle()
        .assert_says("group/j", "It needs 4");
    let writes = world.cluster.writes;
    world.restart().wait(600);
    assert_eq!((world.pod_count(), world.cluster.writes), (1, writes));
    let answer = why(&world, "batch/j");
    assert_eq!((answer.state, answer.reason.as_deref()), (State::Waiting, Some("NoRoom")));

    assert_eq!(world.succeed("early").wait(0).running("j").len(), 4);
    assert!(world.succeed_all("j").job_is("j", "Complete") && world.get("group/j").is_null());
}

#[test]
fn a_job_is_suspended_to_preempt_it_and_comes_back_for_the_pods_that_it_has_left() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.class("high", 9).admitted_job("j", 4, &in_gang("g", 4)).settle().succeed("j-0").settle();
    world.pod_with("urgent", "cpu: 4", URGENT).settle().admitted_job("later", 4, "").settle();
    assert_eq!(world.running(""), ["urgent"]);
    assert!(world.job_is("j", "Suspended") && world.events("batch/j") == ["Preempted"]);
    assert_eq!(world.succeed("urgent").settle().running("j").len(), 3);
    assert!(world.succeed_all("j").job_is("j", "Complete"));
}

#[test]
fn no_other_job_is_resumed_or_suspended() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world
        .batch_job("plain", "suspend: true", "")
        .batch_job("started", "completions: 1", "")
        .settle();
    world.patch("batch/started", "metadata: {annotations: {berth.dev/admit: 'true'}}").settle();
    assert_eq!(world.running(""), ["started-0"]);
    assert!(world.patch("batch/started", "spec: {suspend: true}").settle().running("").is_empty());
}

#[test]
fn the_rules_of_a_jobs_pods_shape_its_reservation() {
    let mut world = World::with_nodes(2, "cpu: 4");
    let port = "spec: {containers: [{name: main, ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}}]}";
    world.admitted_job("j", 3, port).settle();
    assert_eq!(world.pod_count(), 0);
    assert_eq!(world.node("n2", "cpu: 4").settle().nodes_running("j"), ["n0", "n1", "n2"]);
}

#[test]
fn a_waiting_job_follows_its_template_and_lets_go_without_its_annotation() {
    let mut world = World::with_nodes(1, "cpu: 4");
    for name in ["edited", "withdrawn"] {
        world.admitted_job(name, 1, "spec: {nodeSelector: {pool: none}}").settle();
    }
    world.patch("batch/edited", "spec: {template: {spec: {nodeSelector: null}}}");
    world.patch("batch/withdrawn", "metadata: {annotations: null}").settle();
    assert_eq!(
        (world.running(""), world.get("group/withdrawn").is_null()),
        (vec!["edited-0".into()], true)
    );
}

#[test]
fn a_job_takes_its_queue_from_its_own_label_if_its_template_has_none() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("q", "").admitted_job("j", 2, "").label("batch/j", "berth.dev/queue: q").settle();
    assert_eq!(world.cpu_used("q"), "2");
}

#[test]
fn a_job_that_cannot_be_admitted_says_why() {
    for (template, cause) in [
        ("spec: {schedulerName: other}", "schedulerName: berth"),
        (&*in_gang("g", 3), "join a larger group"),
        ("metadata: {annotations: {berth.dev/strategy: Tight}}", "is not Pack"),
    ] {
        let mut world = World::with_nodes(1, "cpu: 4");
        let told = world.admitted_job("j", 2, template).settle().told("InvalidSpec");
        assert!(matches!(told[..], [("j", message)] if message.contains(cause)), "{told:?}");
    }
}

#[test]
fn a_refused_dry_run_is_tried_again() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.refuse(
        |write| matches!(write, Write::DryRun(..)),
        Outcome::Refused("no service account".into()),
    );
    assert_eq!(world.admitted_job("j", 2, "").wait(60).events("batch/j"), ["PodRefused"]);
    assert_eq!(world.allow_writes().wait(70).running("j").len(), 2);
}

#[test]
fn jobs_are_resumed_only_as_far_as_their_resource_quota_holds_them_whole() {
    let mut world = World::with_nodes(1, "cpu: 10");
    world.create("quota/q", crate::world::yaml("spec: {hard: {requests.cpu: 6}}"));
    world
        .admitted_job("first", 5, "")
        .settle()
        .admitted_job("second", 5, "")
        .settle()
        .restart()
        .settle();
    world.assert_says("group/second", "need 5 CPU together, and ResourceQuota q allows 6 CPU");
    assert_eq!(world.pod_count(), 5);
    assert_eq!(world.succeed_all("first").running("second").len(), 5);
}

#[test]
fn a_job_whose_pods_never_come_gives_up_its_room() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.refuse(is_new_pod, Outcome::Refused("a policy objects".into()));
    world.admitted_job("j", 2, "").settle().pod("next", "cpu: 2").wait(305);
    world.assert_says("group/j", "its Job had 0 of its 2 pods on nodes after 5 minutes");
    assert!(world.running("") == ["next"] && world.job_is("j", "Suspended"));
}

#[test]
fn a_job_that_could_never_start_leaves_the_resource_quota_to_others() {
    let mut world = World::with_nodes(1, "cpu: 10");
    world.create("quota/q", crate::world::yaml("spec: {hard: {requests.cpu: 6}}"));
    world.admitted_job("lost", 4, "spec: {nodeSelector: {pool: none}}").settle();
    assert_eq!(world.admitted_job("next", 4, "").settle().running("next").len(), 4);
    assert_eq!(world.label("node/n0", "pool: none").wait(70).pod_count(), 4);
    assert_eq!(world.succeed_all("next").running("lost").len(), 4);
}

#[test]
fn a_job_claims_the_limits_of_its_pods_and_the_pods_beyond_its_gang() {
    let limited =
        "spec: {containers: [{name: main, resources: {requests: {cpu: 100m}, limits: {cpu: 1}}}]}";
    for (line, template) in [("limits.cpu", limited), ("requests.cpu", &in_gang("g", 2))] {
        let mut world = World::with_nodes(1, "cpu: 10");
        world.create("quota/q", crate::world::yaml(&format!("spec: {{hard: {{{line}: 6}}}}")));
        world.admitted_job("first", 4, template).admitted_job("second", 4, template).settle();
        assert_eq!(world.pod_count(), 4, "{line}");
    }
}

#[test]
fn a_job_whose_pods_take_turns_on_nodes_is_not_stuck() {
    let mut world = World::with_nodes(1, "cpu: 3");
    world.admitted_job("j", 3, "").patch("batch/j", "spec: {completions: 9}").settle();
    world.refuse(is_new_pod, Outcome::Refused("not yet".into())).succeed("j-0").settle();
    assert_eq!(world.restart().wait(400).running("j").len(), 2);
}

#[test]
fn an_annotation_that_cannot_work_where_it_is_gets_an_event() {
    let admit = "metadata: {annotations: {berth.dev/admit: 'true'}}";
    let spread = "metadata: {annotations: {berth.dev/admit: 'true', berth.dev/strategy: Spread}}";
    for (spec, own, template, cause) in [
        ("suspend: true", "metadata: {}", admit, "on the Job itself"),
        ("suspend: false", admit, "", "created with suspend: true"),
        ("suspend: true", spread, "", "belongs on spec.template"),
    ] {
        let mut world = World::with_nodes(1, "cpu: 4");
        let told =
            world.batch_job("j", spec, template).patch("batch/j", own).settle().told("InvalidSpec");
        assert!(matches!(told[..], [("j", message)] if message.contains(cause)), "{told:?}");
    }
}

#[test]
fn no_pod_takes_the_port_of_a_job_between_its_reservation_and_its_pods() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let port = "spec: {containers: [{name: main, ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}}]}";
    world.refuse_pods().admitted_job("j", 1, port).settle().pod_with("rival", "", port).settle();
    assert_eq!(world.restart().settle().running(""), [""; 0]);
    assert_eq!(world.allow_writes().wait(60).running(""), ["j-0"]);
    assert_eq!(world.succeed("j-0").settle().running(""), ["rival"]);
}

#[test]
fn a_pod_with_affinity_to_a_jobs_pods_waits_until_they_exist() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let term = "labelSelector: {matchLabels: {job-name: j}}, topologyKey: kubernetes.io/hostname";
    let beside = format!(
        "spec: {{affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}}}}}"
    );
    world.refuse_pods().admitted_job("j", 1, "").settle().pod_with("friend", "cpu: 1", &beside);
    assert_eq!(world.settle().running(""), [""; 0]);
    assert_eq!(world.allow_writes().wait(60).running(""), ["friend", "j-0"]);
}

#[test]
fn a_deleted_job_evicts_nobody_to_repair_its_group() {
    let mut world = World::with_nodes(2, "cpu: 1");
    let template = "spec: {priorityClassName: high, nodeSelector: {pool: a}}";
    world.class("high", 9).label_nodes("pool", "ab").admitted_job("j", 1, template).settle();
    world.pod("low", "cpu: 1").settle().label_nodes("pool", "ba").settle();
    assert_eq!(world.delete("batch/j").wait(60).running(""), ["low"]);
}
