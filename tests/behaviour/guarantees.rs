//! What a guarantee covers, and that it comes back whatever the borrowers do.

use berth::control::{Outcome, Write};

use crate::world::{World, in_queue, yaml};

const GPU: &str = "nvidia.com/gpu: 1";
const WHOLE: &str = "cpu: 4, nvidia.com/gpu: 8";

fn gpus(count: u32) -> String {
    format!("quotas: [{{guaranteed: {{nvidia.com/gpu: {count}}}}}]")
}

fn grace(seconds: u32) -> String {
    format!("spec: {{terminationGracePeriodSeconds: {seconds}}}")
}

/// Four nodes of 8 GPUs, of which queue `a` is guaranteed 16.
fn cluster() -> World {
    let mut world = World::with_nodes(4, "cpu: 32, nvidia.com/gpu: 8");
    world.class("low", -5).class("high", 100).queue("a", &gpus(16));
    world
}

impl World {
    /// A gang that takes all of queue `a`'s guarantee.
    fn train(&mut self) -> &mut Self {
        let rest = format!("{}, spec: {{priorityClassName: high}}", in_queue("a"));
        self.gang_of_pods("train", 2, WHOLE, &rest).settle()
    }

    fn is_training(&self) -> bool {
        self.running("train").len() == 2
    }

    fn shield(&mut self, selector: &str) -> &mut Self {
        let budget = format!(
            "spec: {{selector: {{{selector}}}}}, status: {{observedGeneration: 1, disruptionsAllowed: 0}}"
        );
        self.create("budget/b", yaml(&budget))
    }
}

#[test]
fn a_queues_own_low_priority_does_not_void_its_guarantee() {
    let mut world = cluster();
    world.pod_with("low", GPU, &format!("{}, spec: {{priorityClassName: low}}", in_queue("a")));
    assert!(world.pods("b", 31, GPU, "").settle().train().is_training());
    assert_eq!(world.running("low"), ["low"]);
}

#[test]
fn one_plan_evicts_both_borrowers_and_the_queues_own_lower_priorities() {
    let mut world = World::with_nodes(2, "cpu: 32, nvidia.com/gpu: 8");
    world.class("high", 100).queue("a", &gpus(16)).pod_in("low", GPU, "a").pods("b", 15, GPU, "");
    assert_eq!(world.settle().train().running(""), ["train0", "train1"]);
}

#[test]
fn a_queue_at_its_guarantee_evicts_its_own_lower_priorities_before_others() {
    let mut world = cluster();
    world.pods("low", 2, WHOLE, &in_queue("a")).pods("b", 2, WHOLE, "").settle();
    assert_eq!(world.train().running(""), ["b0", "b1", "train0", "train1"]);
}

#[test]
fn the_newer_work_of_a_queue_borrows_and_goes_first() {
    let mut world = cluster();
    world.queue("b", &gpus(8)).pod_in("notebook", "nvidia.com/gpu: 4", "b");
    let saves = "metadata: {labels: {berth.dev/queue: b}, annotations: {berth.dev/checkpoint-interval: 1s}}";
    world.patch("notebook", saves).pods("replica", 4, GPU, saves).wait(100);
    world.pods("training", 3, WHOLE, &in_queue("b")).wait(100).pod_in("asker", WHOLE, "a").settle();
    assert_eq!(world.preempted(), ["training2"]);
}

#[test]
fn covered_work_goes_only_where_no_borrower_would_do_and_its_queue_keeps_its_guarantee() {
    let mut world = cluster();
    let spread =
        "metadata: {labels: {berth.dev/queue: b}, annotations: {berth.dev/placement: Spread}}";
    world.queue("b", &gpus(16)).pods("old", 16, GPU, spread).settle().pods("new", 16, GPU, spread);
    assert!(world.settle().train().is_training());
    assert_eq!(world.preempted().len(), 16);
}

#[test]
fn a_parent_without_a_guarantee_has_the_sum_of_its_childrens() {
    let mut world = cluster();
    world.queue("org", "").patch("queue/a", "spec: {parent: org}").pods("b", 32, GPU, "").settle();
    assert!(world.train().is_training());
}

#[test]
fn a_siblings_borrowing_does_not_void_a_guarantee_against_other_branches() {
    let mut world = cluster();
    world.queue("org", &gpus(32)).patch("queue/a", "spec: {parent: org}");
    world.queue("sibling", &format!("parent: org, {}", gpus(16)));
    world.pods("sibling", 3, WHOLE, &in_queue("sibling")).pod("outsider", WHOLE).settle();
    assert_eq!(world.train().running(""), ["sibling0", "sibling1", "train0", "train1"]);
}

/// Queue `b` has a pod of 1 GPU and 30 CPUs on each node. Its guarantee implies 64 CPUs.
fn cpus_beyond_the_implied_share() -> World {
    let mut world = cluster();
    world.queue("b", &gpus(16)).pods("b", 4, "cpu: 30, nvidia.com/gpu: 1", &in_queue("b")).settle();
    world
}

#[test]
fn work_beyond_the_implied_share_goes_when_that_resource_is_in_the_way() {
    let mut world = cpus_beyond_the_implied_share();
    assert_eq!(world.train().running(""), ["b0", "b1", "train0", "train1"]);
}

#[test]
fn work_beyond_the_implied_share_keeps_its_guaranteed_gpus_otherwise() {
    let mut world = cpus_beyond_the_implied_share();
    assert_eq!(
        world.pod_in("asker", "cpu: 1, nvidia.com/gpu: 8", "a").settle().preempted(),
        [""; 0]
    );
}

#[test]
fn a_guarantee_of_gpus_covers_its_share_of_cpus_for_pods_without_gpus() {
    let mut world = cluster();
    world.pods("b", 4, "cpu: 32", "").settle().pods("a", 3, "cpu: 32", &in_queue("a"));
    assert_eq!(world.settle().running("a").len(), 2);
}

#[test]
fn victims_with_a_short_grace_period_are_preferred() {
    let mut world = cluster();
    world
        .pods("quick", 16, GPU, &grace(30))
        .wait(10)
        .pods("slow", 16, GPU, &grace(86_400))
        .wait(50);
    assert!(world.train().wait(30).is_training());
}

#[test]
fn a_victims_grace_period_is_cut_at_ten_minutes() {
    let mut world = cluster();
    assert!(!world.pods("slow", 32, GPU, &grace(86_400)).settle().train().wait(590).is_training());
    assert!(world.wait(10).is_training());
}

#[test]
fn a_borrower_cannot_hold_on_by_being_deleted_with_a_long_grace_period() {
    let mut world = cluster();
    world.pods("slow", 4, WHOLE, &grace(86_400)).settle();
    (0..4).for_each(|index| _ = world.delete(&format!("slow{index}")));
    assert!(world.settle().train().wait(600).is_training());
}

#[test]
fn a_victim_that_is_stuck_terminating_is_planned_around() {
    let mut world = cluster();
    world.pods("b", 3, WHOLE, &grace(10)).wait(100);
    let uid = world.pod_with("stuck", WHOLE, &grace(10)).uid("stuck").into();
    world.cluster.kubelets.hang(uid);
    world.settle().pod_in("asker", WHOLE, "a").wait(39);
    assert_eq!((world.preempted(), world.node_of("asker")), (vec!["stuck"], None));
    assert_eq!(world.restart().wait(12).running("asker"), ["asker"]);
    assert_eq!(world.preempted().len(), 2);
}

#[test]
fn a_shielded_borrower_is_warned_and_goes_after_ten_minutes() {
    let mut world = cluster();
    world.shield("").pods("b", 32, GPU, "").settle().train().wait(300);
    let warned: Vec<String> =
        world.told("PreemptionWarning").iter().map(|own| own.0.into()).collect();
    assert_eq!((warned.len(), world.running("b").len()), (16, 32));
    world.assert_says("group/train", "disruption budget");
    assert!(!world.restart().wait(290).is_training());
    assert!(world.wait(10).is_training());
    assert!(warned.iter().all(|pod| world.get(pod).is_null()));
    assert_eq!((world.running("b").len(), world.told("PreemptionWarning").len()), (16, 16));
}

#[test]
fn all_of_a_queues_entitled_pods_wait_out_one_warning_together() {
    let mut world = cluster();
    world.shield("").pods("b", 32, GPU, "").settle().pods("a", 20, GPU, &in_queue("a"));
    assert_eq!(world.wait(605).running("a").len(), 16);
    assert_eq!(world.told("PreemptionWarning").len(), 16);
}

#[test]
fn a_shielded_gang_goes_whole_after_its_warning() {
    let mut world = cluster();
    world.shield("").gang_of_pods("b", 4, WHOLE, "").settle();
    assert_eq!(world.train().wait(600).running(""), ["train0", "train1"]);
}

#[test]
fn a_budget_is_honoured_while_another_plan_exists() {
    let mut world = cluster();
    world.shield("matchLabels: {app: s}").pods("plain", 2, WHOLE, "").wait(1000);
    world.pods("shielded", 2, WHOLE, "metadata: {labels: {app: s}}").settle();
    assert_eq!(world.train().running(""), ["shielded0", "shielded1", "train0", "train1"]);
    assert_eq!(world.told("PreemptionWarning"), []);
}

#[test]
fn a_higher_priority_never_overrides_a_budget() {
    let mut world = cluster();
    world.shield("").pods("low", 4, WHOLE, &in_queue("a")).settle();
    assert!(!world.train().wait(2000).is_training());
}

#[test]
fn a_borrower_whose_eviction_a_webhook_refuses_goes_after_its_warning() {
    let mut world = cluster();
    world.refuse(|write| matches!(write, Write::Evict(..)), Outcome::Refused("denied".into()));
    world.pods("b", 4, WHOLE, "").settle().pod_in("asker", WHOLE, "a");
    assert_eq!(world.wait(900).running("asker"), ["asker"]);
}

#[test]
fn many_entitled_pods_evict_no_more_than_their_guarantee() {
    let mut world = World::with_nodes(40, "cpu: 32, nvidia.com/gpu: 8");
    world.queue("a", &gpus(100)).pods("b", 320, GPU, &grace(30)).settle();
    world.pods("a", 160, GPU, &in_queue("a")).pod("other", "cpu: 1").wait(0);
    assert_eq!((world.preempted().len(), world.running("other").len()), (100, 1));
    assert_eq!((world.wait(30).running("a").len(), world.preempted().len()), (100, 100));
}

#[test]
fn a_guarantee_covers_what_has_run_longer_and_not_what_has_waited_longer() {
    let mut world = World::with_nodes(2, "cpu: 32, nvidia.com/gpu: 8");
    world.queue("a", &gpus(8)).queue("b", &gpus(8));
    world.pod_with(
        "created-first",
        WHOLE,
        &format!("{}, spec: {{schedulingGates: [{{name: g}}]}}", in_queue("b")),
    );
    world.settle().pod_in("started-first", WHOLE, "b").wait(100);
    world.patch("created-first", "spec: {schedulingGates: null}").settle();
    assert_eq!(world.pod_in("asker", WHOLE, "a").settle().preempted(), ["created-first"]);
}

#[test]
fn what_a_queue_names_comes_before_what_anothers_guarantee_implies() {
    let mut world = cluster();
    world
        .patch("queue/a", &format!("spec: {{{}}}", gpus(32)))
        .queue("b", "quotas: [{guaranteed: {cpu: 64}}]");
    world.pods("a", 4, "cpu: 32", &in_queue("a")).settle().pods("b", 2, "cpu: 32", &in_queue("b"));
    assert_eq!(world.settle().running("b").len(), 2);
}

#[test]
fn a_child_does_not_escape_its_parents_guarantee_by_naming_another_resource() {
    let mut world = cluster();
    world.queue("org", &gpus(2)).queue("child", "parent: org, quotas: [{guaranteed: {cpu: 32}}]");
    world.pods("b", 4, WHOLE, "").settle().pod_in("asker", WHOLE, "child");
    assert_eq!(world.settle().preempted(), [""; 0]);
}

#[test]
fn a_borrower_of_one_resource_does_not_expose_the_holder_of_another() {
    let mut world = World::with_nodes(1, "cpu: 32, nvidia.com/gpu: 8");
    world.queue("a", &gpus(8)).queue("b", "quotas: [{guaranteed: {cpu: 8, nvidia.com/gpu: 8}}]");
    world.pod_in("covered", WHOLE, "b").settle().pod_in("borrower", "cpu: 16", "b").settle();
    assert_eq!(world.pod_in("asker", WHOLE, "a").settle().preempted(), [""; 0]);
}

#[test]
fn a_victims_earmark_does_not_shut_its_preemptor_out() {
    let port = |requests: &str, queue: &str| {
        let container = format!(
            "{{name: main, ports: [{{containerPort: 80, hostPort: 80}}], resources: {{requests: {{{requests}}}}}}}"
        );
        format!(
            "{}, spec: {{terminationGracePeriodSeconds: 30, containers: [{container}]}}",
            in_queue(queue)
        )
    };
    let mut world = World::with_nodes(2, "cpu: 32, nvidia.com/gpu: 8");
    world.queue("a", &gpus(8)).queue("b", &gpus(8));
    world.group(
        "g",
        "queue: b, bundles: [{name: w, count: 2, resources: {cpu: 30, nvidia.com/gpu: 1}}]",
    );
    let member =
        port("cpu: 30, nvidia.com/gpu: 1", "b").replace("berth.dev/queue: b", "berth.dev/group: g");
    world.pods("m", 2, "", &member).settle().pod_with("asker", "", &port(WHOLE, "a")).settle();
    assert_eq!(world.pods("again", 2, "", &member).wait(40).running(""), ["asker"]);
}

#[test]
fn warnings_that_were_given_at_different_times_come_to_hold_together() {
    let mut world = World::with_nodes(1, "cpu: 32, nvidia.com/gpu: 8");
    world.queue("a", &gpus(8)).shield("").pods("b", 2, "nvidia.com/gpu: 4", "").settle();
    world.pod_in("withdrawn", "nvidia.com/gpu: 4", "a").settle().delete("withdrawn").wait(800);
    assert_eq!(world.pod_in("asker", WHOLE, "a").wait(605).running(""), ["asker"]);
}

#[test]
fn work_that_borrows_cpus_does_not_evict_work_that_would_take_them_back() {
    let mut world = World::with_nodes(3, "cpu: 32, nvidia.com/gpu: 8");
    world.class("high", 20).queue("a", &gpus(8)).queue("b", &gpus(8));
    let high = |queue| format!("{}, spec: {{priorityClassName: high}}", in_queue(queue));
    world.pod_with("senior", "cpu: 12, nvidia.com/gpu: 8", &high("a")).settle();
    world.pods(
        "junior",
        2,
        "cpu: 4, nvidia.com/gpu: 4",
        &format!("{}, spec: {{nodeName: n1}}", in_queue("a")),
    );
    world.pod_with("foreign", "cpu: 20", "spec: {schedulerName: other, nodeName: n1}");
    world.pod_in("first", "cpu: 24, nvidia.com/gpu: 1", "b").settle();
    assert_eq!(
        world.pod_in("second", "cpu: 24, nvidia.com/gpu: 1", "b").settle().preempted(),
        [""; 0]
    );
}

#[test]
fn guaranteed_work_preempts_once_the_earmark_in_its_way_has_ended() {
    let mut world = World::with_nodes(1, "nvidia.com/gpu: 8");
    world.create("class/polite", yaml("value: 0, preemptionPolicy: Never"));
    world.queue("first", &format!("priority: 1, {}", gpus(8))).queue("second", &gpus(8));
    world.pod("borrower", "nvidia.com/gpu: 4").settle();
    let polite = format!("{}, spec: {{priorityClassName: polite}}", in_queue("first"));
    world.pod_with("holder", "nvidia.com/gpu: 8", &polite).settle();
    world.pod_in("entitled", "nvidia.com/gpu: 8", "second");
    assert_eq!(world.settle().running(""), ["borrower"]);
    assert_eq!(world.delete("holder").settle().running(""), ["entitled"]);
}

#[test]
fn priorities_and_implied_shares_do_not_evict_in_a_circle() {
    // Each guarantee implies 6 CPUs, and only one group at a time fits the node that takes them.
    let mut world = World::with_nodes(2, "cpu: 8, nvidia.com/gpu: 8");
    world.patch("node/n1", "spec: {taints: [{key: other, effect: NoSchedule}]}");
    world.class("high", 9).queue("a", &gpus(6)).queue("b", &gpus(6));
    for queue in ["a", "b"] {
        for (name, class, cpu) in [("low", "", 5), ("high", "priorityClassName: high,", 7)] {
            let bundles =
                format!("bundles: [{{name: w, resources: {{cpu: {cpu}, nvidia.com/gpu: 4}}}}]");
            world.group(&format!("{queue}-{name}"), &format!("queue: {queue}, {class} {bundles}"));
            world.settle();
        }
    }
    let evictions = world.wait(60).preempted().len();
    assert_eq!(world.wait(600).preempted().len(), evictions);
    assert!(evictions <= 4, "{:?}", world.preempted());
}

#[test]
fn a_protected_borrower_is_not_saved_by_the_eviction_of_work_beyond_an_implied_share() {
    let mut world = World::with_nodes(2, "cpu: 4, nvidia.com/gpu: 4");
    world.queue("a", &gpus(4)).queue("b", &gpus(1));
    let budget = "spec: {selector: {matchLabels: {name: younger}}}, \
                  status: {observedGeneration: 1, disruptionsAllowed: 0}";
    world.create("budget/b", yaml(budget));
    for name in ["older", "younger"] {
        world
            .pod_in(name, "cpu: 4, nvidia.com/gpu: 1", "b")
            .label(name, &format!("name: {name}"))
            .settle();
    }
    assert_eq!(
        world.gang("g", 2, "queue: a, strategy: StrictSpread").wait(1300).running(""),
        ["g-0", "g-1"]
    );
}
