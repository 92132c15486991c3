//! Writes that the API server refuses for a while.

use std::cell::RefCell;
use std::rc::Rc;

use berth::control::{Outcome, Write};
use berth::translate::objects::Kind;
use itertools::Itertools;

use crate::jobs::job;
use crate::world::{World, is_new_pod};

fn forbidden() -> Outcome {
    Outcome::Refused("not now".into())
}

fn invalid() -> Outcome {
    Outcome::Invalid("not like this".into())
}

fn is_dry_run(write: &Write) -> bool {
    matches!(write, Write::Create { dry_run: true, .. })
}

#[test]
fn a_refused_pod_stops_no_task_and_uses_no_retry_whatever_the_code() {
    for refusal in [forbidden(), invalid()] {
        let mut world = World::with_nodes(1, "cpu: 4");
        world.job("j", "maxParallelism: 2, stages: [{name: a, tasks: 4, retries: 0}]").settle();
        world.refuse(is_new_pod, refusal).finish("a-0-0").wait(600);
        world.assert_says("job/j", "PodRefused");
        assert_eq!(world.tasks(), ["a-1-0"]);
        assert_eq!(world.allow_writes().wait(15).tasks(), ["a-1-0", "a-2-0"]);
    }
}

#[test]
fn a_dry_run_that_is_refused_at_first_can_still_find_the_template_invalid() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let is_pod = |write: &Write| matches!(write, Write::Create { kind: Kind::Pod, .. });
    world.refuse(is_pod, forbidden()).job("j", "stages: [{name: a}]").settle();
    world.assert_says("job/j", "PodRefused");
    world.refuse(is_pod, invalid()).wait(15).assert_says("job/j", "InvalidSpec");
}

#[test]
fn no_dry_run_fails_a_job_that_has_begun() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.refuse(is_dry_run, forbidden()).job("j", "stages: [{name: a}]").settle();
    assert_eq!(world.refuse(is_dry_run, invalid()).wait(60).phase("job/j"), "Running");

    let mut world = World::with_nodes(1, "cpu: 4");
    let is_status = |write: &Write| matches!(write, Write::Status(..));
    world.refuse(is_status, forbidden()).job("j", "stages: [{name: a}]").settle();
    assert_eq!(world.refuse(is_dry_run, invalid()).restart().settle().phase("job/j"), "Running");
}

#[test]
fn a_gang_starts_no_member_while_another_is_refused() {
    let mut world = job("{name: w, tasks: 2, gang: {}}");
    let is_second_member = |write: &Write| match write {
        Write::Create { object, .. } => object["metadata"]["labels"]["berth.dev/task"] == "1",
        _ => false,
    };
    world.refuse(is_second_member, forbidden()).crash("w-0-0").wait(30);
    assert!(world.tasks().is_empty());
    assert_eq!(world.allow_writes().wait(15).tasks(), ["w-0-1", "w-1-1"]);
}

#[test]
fn a_gang_starts_only_once_it_has_its_service() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let is_service = |write: &Write| matches!(write, Write::Create { kind: Kind::Service, .. });
    world.refuse(is_service, forbidden()).job("j", "stages: [{name: w, tasks: 2, gang: {}}]");
    world.wait(600).restart().settle().assert_says("job/j", "the Service of stage w: not now");
    assert!(world.tasks().is_empty());
    assert_eq!(world.allow_writes().wait(15).tasks(), ["w-0-0", "w-1-0"]);
}

#[test]
fn results_are_stored_though_their_config_map_filled_the_quota_and_its_answer_was_lost() {
    let mut world = job("{name: a}");
    let first = Rc::new(RefCell::new(None));
    let sent = first.clone();
    world.cluster.store.admission = Some(Box::new(move |write| {
        let is_new_map = matches!(write, Write::Create { kind: Kind::ConfigMap, .. });
        is_new_map.then(|| sent.replace(Some(write.clone()))).map(|_| forbidden())
    }));
    world.finish("a-0-0");
    let quota = world.cluster.store.admission.take();
    world.cluster.store.write(first.take().unwrap(), world.cluster.now);
    world.cluster.store.admission = quota;
    assert_eq!(world.wait(15).phase("job/j"), "Succeeded");
}

#[test]
fn a_status_that_cannot_be_written_is_told_of_in_one_event() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.refuse(|write| matches!(write, Write::Status(..)), forbidden());
    world.gang("g", 1, "").job("j", "stages: [{name: a}]").wait(60);
    let told = world.told("WriteRefused");
    assert_eq!(told.iter().map(|(name, _)| *name).sorted().collect_vec(), ["g", "g-0", "j"]);
    assert!(told.iter().all(|(_, message)| message.contains("not now")));
    assert_eq!(world.allow_writes().wait(15).running("g-"), ["g-0"]);
}

/// Either of two pods would make room for a third. The API server gives the first eviction one
/// answer, and until further notice another to the writes that pass the test. Returns whose
/// evictions it is asked for.
fn evicting(first: Outcome, is_refused: fn(&Write) -> bool) -> (World, Rc<RefCell<Vec<String>>>) {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pods("low", 2, "cpu: 1", "").settle();
    let (asked, mut first) = (Rc::new(RefCell::new(Vec::new())), Some(first));
    let log = asked.clone();
    world.cluster.store.admission = Some(Box::new(move |write| {
        let victim = if let Write::Evict(pod, _) = write { Some(&pod.key.name) } else { None };
        log.borrow_mut().extend(victim.map(|name| name.to_string()));
        first.take_if(|_| victim.is_some()).or_else(|| is_refused(write).then(forbidden))
    }));
    world.pod_with("high", "cpu: 1", "spec: {priority: 9}");
    (world, asked)
}

fn is_eviction(write: &Write) -> bool {
    matches!(write, Write::Evict(..))
}

#[test]
fn an_eviction_of_unknown_outcome_costs_no_second_victim_while_all_writes_are_forbidden() {
    let (mut world, asked) = evicting(Outcome::Unknown("timeout".into()), |_| true);
    world.wait(600).allow_writes().wait(15);
    assert_eq!(asked.borrow().iter().unique().collect_vec(), ["low1"]);
    assert_eq!(world.running(""), ["high", "low0"]);
}

#[test]
fn a_passing_refusal_of_an_eviction_changes_no_victim() {
    let (mut world, asked) = evicting(forbidden(), is_eviction);
    world.wait(20).allow_writes().wait(15);
    assert_eq!(asked.borrow().iter().unique().collect_vec(), ["low1"]);
    assert_eq!(world.running(""), ["high", "low0"]);
}

#[test]
fn a_victim_whose_eviction_is_refused_for_good_is_replaced_once_it_is_known_to_stay() {
    let is_protected =
        |write: &Write| matches!(write, Write::Evict(pod, _) if &*pod.key.name == "low1");
    for first in [forbidden(), Outcome::Unknown("timeout".into())] {
        let (mut world, _) = evicting(first, is_protected);
        assert_eq!(world.wait(120).running(""), ["high", "low1"]);
        assert!(world.events("low1").contains(&"WriteRefused"));
    }
}
