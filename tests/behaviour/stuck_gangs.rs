//! A gang that cannot start lets go.

use berth::translate::conditions::timestamp;
use serde_json::json;

use crate::batch_jobs::in_gang;
use crate::why::why;
use crate::world::World;

impl World {
    fn fail_to_pull(&mut self, pod: &str) -> &mut Self {
        let waiting = "waiting: {reason: ImagePullBackOff, message: no such image}";
        self.patch(
            pod,
            &format!("status: {{containerStatuses: [{{name: main, state: {{{waiting}}}}}]}}"),
        )
    }

    /// Has the first running pod of Job j get stuck, and waits until its gang has let go.
    fn lose_a_start(&mut self) -> &mut Self {
        let pod = self.running("j").remove(0);
        assert_eq!(self.fail_to_pull(&pod).wait(299).running("j").len(), 2);
        assert!(self.wait(3).running("j").is_empty());
        self
    }
}

#[test]
fn a_gang_with_a_stuck_member_says_so_lets_go_and_comes_back_ever_later() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.batch_job("j", "parallelism: 2, completions: 2", &in_gang("g", 2)).settle();
    world
        .fail_to_pull("j-1")
        .wait(1)
        .assert_says("group/g", "Member j-1 cannot start: ImagePullBackOff: no such image.");
    assert_eq!(why(&world, "batch/j").reason.as_deref(), Some("PodStuck"));

    world.pod("next", "cpu: 2").wait(302);
    assert_eq!(world.running(""), ["next"]);
    world.assert_says(
        "j-0-r1",
        "member j-1, on node n0, was stuck for 5 minutes on ImagePullBackOff: no such image",
    );
    assert!(world.succeed("next").restart().wait(50).running("j").is_empty());

    assert!(world.wait(10).lose_a_start().wait(110).running("j").is_empty());
    assert_eq!(world.wait(10).running("j").len(), 2);
    assert!(world.succeed_all("j").job_is("j", "Complete"));
}

#[test]
fn an_admitted_job_that_is_stuck_is_suspended_for_its_back_off() {
    let mut world = World::with_nodes(1, "cpu: 2");
    assert!(world.admitted_job("j", 2, "").settle().lose_a_start().job_is("j", "Suspended"));
    assert_eq!(world.wait(60).running("j").len(), 2);
}

#[test]
fn a_mount_that_keeps_failing_counts_too() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.cluster.settings.node_lost_after *= 100;
    world.restart().gang_of_pods("g", 2, "cpu: 1", "").settle();
    // Without a kubelet, the pod stays Pending.
    world.set_ready("n0", false).patch("g0", "status: {phase: Pending}").settle();
    for minute in 0..=5 {
        let about = json!({"name": "g0", "namespace": "default", "uid": world.uid("g0")});
        let event = json!({"involvedObject": about, "reason": "FailedMount", "message": "no such secret", "lastTimestamp": timestamp(world.cluster.now)});
        assert_eq!(world.phase("group/g"), "Reserved");
        world.create(&format!("event/e{minute}"), event).wait(if minute < 5 { 60 } else { 3 });
    }
    assert_eq!(
        world.status("group/g")["stuck"],
        "member g0, on node n0, was stuck for 5 minutes on no such secret"
    );
}

#[test]
fn a_rollout_to_a_bad_image_leaves_the_old_replicas_serving() {
    let mut world = World::with_nodes(1, "cpu: 2");
    let service = format!("{}, spec: {{restartPolicy: Always}}", in_gang("g", 2));
    world
        .pods("old", 2, "cpu: 1", &service)
        .settle()
        .delete("old0")
        .pod_with("new", "cpu: 1", &service)
        .settle();
    assert_eq!(world.fail_to_pull("new").wait(900).running(""), ["new", "old1"]);
}
