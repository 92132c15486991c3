use crate::world::{World, in_queue};

#[test]
fn busy_queues_settle_within_one_pod_of_their_weights() {
    let mut world = World::with_nodes(5, "cpu: 12");
    for weight in 1..=3 {
        world.queue(&format!("w{weight}"), &format!("weight: {weight}"));
    }
    // The lightest queue has the whole cluster to begin with, and first has to make up for that.
    for weight in 1..=3 {
        for index in 0..2000 {
            let seconds = 40 + index * 7 % 23;
            let metadata = format!(
                "metadata: {{labels: {{berth.dev/queue: w{weight}}}, annotations: {{berth.dev/run-time: {seconds}s}}}}"
            );
            world.pod_with(&format!("w{weight}-{index}"), "cpu: 1", &metadata);
        }
        world.wait(1);
    }
    world.wait(1500);
    for _ in 0..30 {
        world.wait(7);
        for weight in 1..=3 {
            let running = world.running(&format!("w{weight}-")).len();
            assert!(running.abs_diff(10 * weight) <= 1, "weight {weight} runs {running}");
        }
    }
}

#[test]
fn shares_are_of_the_dominant_resource() {
    let mut world = World::new();
    world.queue("a", "").pods("a", 9, "cpu: 1, memory: 4Gi", &in_queue("a"));
    world.queue("b", "").pods("b", 9, "cpu: 3, memory: 1Gi", &in_queue("b"));
    world.node("n0", "cpu: 9, memory: 18Gi").settle();
    assert_eq!((world.running("a").len(), world.running("b").len()), (3, 2));
}

#[test]
fn a_team_gains_nothing_by_having_more_queues() {
    let mut world = World::new();
    world.queue("org", "").queue("a1", "parent: org").queue("a2", "parent: org").queue("b", "");
    for queue in ["a1", "a2", "b"] {
        world.pods(&format!("{queue}-"), 8, "cpu: 1", &in_queue(queue));
    }
    world.node("n0", "cpu: 8").settle();
    assert_eq!(["a1", "a2", "b"].map(|queue| world.running(queue).len()), [2, 2, 4]);
}

#[test]
fn a_parents_limit_binds_its_children_together() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("org", "limit: {cpu: 3}").queue("a", "parent: org").queue("b", "parent: org");
    world.pod_in("a", "cpu: 2", "a").settle().pod_in("b", "cpu: 2", "b").settle();
    world.assert_says("b", "QueueLimit: Queue org has a limit of 3 CPU and uses 2 CPU");
    assert_eq!(world.succeed("a").settle().running(""), ["b"]);
}

#[test]
fn a_parents_namespaces_and_partitions_bind_its_children() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.label("node/n1", "berth.dev/partition: spot");
    world.queue("org", "quotas: [{partition: spot}], namespaceSelector: {matchLabels: {a: b}}");
    world.queue("team", "parent: org").pod_in("p", "cpu: 1", "team").settle();
    world.assert_says("p", "NamespaceNotAllowed: The namespaceSelector of queue org");
    assert_eq!(world.label("namespace/default", "a: b").settle().node_of("p"), Some("n1"));
}

#[test]
fn usage_follows_a_queue_that_is_moved_and_outlives_one_that_is_deleted() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("old", "").queue("new", "limit: {cpu: 1}").queue("team", "parent: old");
    world.pod_in("p", "cpu: 2", "team").settle();
    world.patch("queue/team", "spec: {parent: new}").settle();
    assert_eq!((world.cpu_used("old"), world.cpu_used("new")), ("0", "2"));
    world.delete("queue/team").settle().restart().settle();
    assert_eq!((world.cpu_used("new"), world.running("")), ("2", vec!["p".into()]));
    assert_eq!(world.succeed("p").settle().cpu_used("new"), "0");
}

#[test]
fn a_flaw_in_the_tree_is_named_and_holds_up_no_other_queue() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("a", "parent: b").queue("b", "parent: a").queue("orphan", "parent: gone");
    world.queue("org", "quotas: [{guaranteed: {cpu: 2}}]");
    world.queue("team", "parent: org, quotas: [{guaranteed: {cpu: 3}}]");
    for queue in ["a", "orphan", "org", "team"] {
        world.pod_in(queue, "cpu: 1", queue);
    }
    assert_eq!(world.settle().running(""), ["team"]);
    world.assert_says("queue/a", "ParentCycle: Its parents form a cycle: a → b → a");
    world.assert_says("queue/orphan", "ParentNotFound: Queue gone, the parent of orphan");
    world.assert_says("queue/org", "GuaranteesExceedParent");
    world.assert_says("queue/team", "guaranteed 3 CPU in partition default, which exceeds");
    world.assert_says("org", "QueueHasChildren");
    world.assert_says("orphan", "QueueInvalid");
    assert_eq!(world.queue("gone", "").settle().running("orphan"), ["orphan"]);
}

#[test]
fn a_tree_may_be_sixteen_deep() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("q1", "");
    for depth in 2..=16 {
        world.queue(&format!("q{depth}"), &format!("parent: q{}", depth - 1));
    }
    assert_eq!(world.pod_in("p", "cpu: 1", "q16").settle().cpu_used("q1"), "1");
    world.queue("q17", "parent: q16").settle().assert_says("queue/q17", "TreeTooDeep");
}

#[test]
fn max_groups_counts_groups_and_not_lone_pods() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("default", "maxGroups: 1").gang("first", 1, "").gang("second", 1, "");
    assert_eq!(world.pod("lone", "cpu: 1").settle().running(""), ["first-0", "lone"]);
    world.assert_says("group/second", "has a limit of 1 group");
    assert_eq!(world.delete("group/first").settle().phase("group/second"), "Reserved");
}
