//! Stages whose tasks form several gangs.

use berth::control::Outcome;
use berth::translate::objects::Kind;
use itertools::Itertools;

use crate::jobs::job;
use crate::pipelines::job_with;
use crate::world::{World, is_new_pod};

#[test]
fn each_gang_has_its_own_ranks_item_and_checkpoint_folder() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.bound_claim("c").job("j", "stages: [{name: t, items: [a, b], gang: {size: 2}, checkpoint: {claimName: c, subPath: run}}]").settle();
    assert_eq!(world.items(), ["a", "a", "b", "b"]);
    let variables = ["RANK", "WORLD_SIZE", "BERTH_GANG_INDEX", "BERTH_TASK_INDEX"];
    assert_eq!(variables.map(|name| world.variable("t-3-0", name).unwrap()), ["1", "2", "1", "3"]);
    assert!(world.variable("t-3-0", "MASTER_ADDR").unwrap().starts_with("t-2."));
    assert_eq!(world.mounts("t-3-0")["/berth/checkpoint"], "run/1");
}

#[test]
fn a_gang_restarts_without_the_others() {
    let mut world = job("{name: t, tasks: 4, retries: 1, gang: {size: 2}}");
    assert_eq!(world.crash("t-3-0").tasks(), ["t-0-0", "t-1-0", "t-2-1", "t-3-1"]);
    assert_eq!(world.restart().crash("t-0-0").tasks(), ["t-0-1", "t-1-1", "t-2-1", "t-3-1"]);
    assert_eq!(world.finish_all().phase("job/j"), "Succeeded");
}

#[test]
fn a_sweep_of_twenty_gangs_of_which_two_fail_picks_its_best() {
    let rates = (0..20).join(", ");
    let mut world = job(&format!(
        "{{name: t, items: [{rates}], gang: {{size: 4}}, retries: 0, toleratedFailures: 2}}, {{name: best, needs: [{{stage: t}}]}}"
    ));
    for gang in 0..20 {
        assert!(world.tasks().len() <= 8);
        world.finish_with(&format!("t-{}-0", 4 * gang), &gang.to_string()).settle();
        // The two best have reported their scores before they fail.
        for index in 4 * gang + 1..4 * gang + 4 {
            let pod = world.task(&format!("t-{index}-0"));
            if gang < 18 {
                world.succeed(&pod)
            } else {
                world.fail(&pod)
            };
        }
        world.settle();
    }
    let scores =
        world.inputs_of("best-0-0").into_values().filter_map(|text| text.parse::<u32>().ok());
    assert_eq!(scores.sorted().collect_vec(), (0..18).collect_vec());
    assert_eq!(world.finish_all().phase("job/j"), "Succeeded");
    assert_eq!(world.cluster.store.list(Kind::PlacementGroup).count(), 0);
}

#[test]
fn max_parallelism_admits_whole_gangs() {
    let mut world = job_with("maxParallelism: 5, stages: [{name: t, tasks: 6, gang: {size: 2}}]");
    assert_eq!(world.tasks(), ["t-0-0", "t-1-0", "t-2-0", "t-3-0"]);
    assert_eq!(world.finish("t-0-0").finish("t-1-0").tasks(), ["t-2-0", "t-3-0", "t-4-0", "t-5-0"]);
}

#[test]
fn a_gang_needs_only_its_own_members_parents() {
    let mut world =
        job("{name: a, tasks: 4}, {name: t, gang: {size: 2}, needs: [{stage: a, edge: OneToOne}]}");
    assert_eq!(
        world.finish("a-1-0").finish("a-2-0").finish("a-3-0").tasks(),
        ["a-0-0", "t-2-0", "t-3-0"]
    );
}

#[test]
fn a_gang_that_lacks_pods_does_not_hold_up_one_that_has_them() {
    let (mut world, mut quota) = (World::with_nodes(1, "cpu: 8"), 0..3);
    world.cluster.store.admission = Some(Box::new(move |write| {
        (is_new_pod(write) && quota.next().is_none())
            .then(|| Outcome::Refused("exceeded quota".into()))
    }));
    assert_eq!(
        world.job("j", "stages: [{name: t, tasks: 6, gang: {size: 2}}]").settle().tasks(),
        ["t-0-0", "t-1-0"]
    );
}
