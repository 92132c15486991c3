//! Outputs that lie on a node: the node is kept for them, and they are not made again for ever.

use itertools::Itertools;

use crate::jobs::job;
use crate::world::World;

const STAGES: &str = "{name: a, output: {nodeLocal: true}},
    {name: b, needs: [{stage: a}], template: {spec: {nodeSelector: {kubernetes.io/hostname: n1}}}}";
const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

fn marks<'a>(world: &'a World, node: &str) -> Vec<&'a str> {
    let annotations = &world.get(&format!("node/{node}"))["metadata"]["annotations"];
    [AUTOSCALER, KARPENTER].into_iter().filter(|key| annotations[key] == "true").collect_vec()
}

#[test]
fn a_node_is_kept_from_autoscalers_while_its_outputs_are_needed() {
    let mut world = job(STAGES);
    assert_eq!(marks(world.finish("a-0-0"), "n0"), [AUTOSCALER, KARPENTER]);
    assert!(marks(&world, "n1").is_empty());
    let writes = world.cluster.writes;
    assert_eq!(world.restart().settle().cluster.writes, writes);
    assert!(marks(world.finish("b-0-0"), "n0").is_empty());
}

#[test]
fn a_node_is_let_go_with_the_last_job_that_needs_it_even_if_berth_is_down_then() {
    let mut world = job(STAGES);
    world.job("k", &format!("stages: [{STAGES}]")).settle().finish("a-0-0").finish("k/a-0-0");
    assert_eq!(marks(world.delete("job/j").settle(), "n0"), [AUTOSCALER, KARPENTER]);
    assert!(marks(world.delete("job/k").restart().settle(), "n0").is_empty());
}

#[test]
fn an_administrators_own_annotation_stays() {
    let mut world = job(STAGES);
    world.patch("node/n0", &format!("metadata: {{annotations: {{{KARPENTER}: 'true'}}}}"));
    assert_eq!(marks(world.finish("a-0-0"), "n0"), [AUTOSCALER, KARPENTER]);
    assert_eq!(marks(world.restart().finish("b-0-0"), "n0"), [KARPENTER]);
}

#[test]
fn an_annotation_that_says_false_keeps_nothing_and_is_replaced() {
    let mut world = job(STAGES);
    world.patch("node/n0", &format!("metadata: {{annotations: {{{AUTOSCALER}: 'false'}}}}"));
    assert_eq!(marks(world.finish("a-0-0"), "n0"), [AUTOSCALER, KARPENTER]);
    assert!(marks(world.finish("b-0-0"), "n0").is_empty());
}

#[test]
fn a_lost_output_is_made_again_five_times_and_then_its_task_fails() {
    for gang in ["", "gang: {},"] {
        let mut world = World::with_nodes(1, "cpu: 1");
        let stages = STAGES.replacen("name: a,", &format!("name: a, {gang}"), 1);
        world.job("j", &format!("stages: [{stages}]")).settle();
        for attempt in 0..=5 {
            assert_eq!(world.phase("job/j"), "Running");
            world.finish(&format!("a-0-{attempt}")).delete("node/n0").settle();
            world.restart().settle().node("n0", "cpu: 1").settle();
        }
        world.assert_says("job/j", "In a, task 0 failed: its node-local output was lost 6 times");
        world.patch("job/j", "metadata: {annotations: {berth.dev/retry: '1'}}").settle();
        assert_eq!(world.finish("a-0-6").status("job/j")["stages"][0]["phase"], "Succeeded");
    }
}
