//! Containers that a webhook adds to a task's pod, and that run until they are stopped.

use serde_json::{Value, json};

use crate::jobs::job;
use crate::world::World;

fn exited(code: i32, message: &str) -> Value {
    json!({"terminated": {"exitCode": code, "message": message}})
}

impl World {
    /// Gives the task a container `proxy` before its own, and both their states.
    fn with_proxy(&mut self, task: &str, proxy: Value, main: Value) -> &mut Self {
        let pod = self.task(task);
        let own = self.get(&pod)["spec"]["containers"].as_array().unwrap().last().cloned();
        let spec = json!({"containers": [{"name": "proxy"}, own]});
        let states = json!([{"name": "proxy", "state": proxy}, {"name": "main", "state": main}]);
        self.patch(&pod, &format!("spec: {spec}, status: {{containerStatuses: {states}}}"))
    }
}

#[test]
fn a_task_ends_with_its_own_containers_and_its_pod_is_stopped_but_kept() {
    let mut world = job("{name: a}, {name: b, needs: [{stage: a}]}");
    world.with_proxy("a-0-0", json!({"running": {}}), exited(0, "42")).settle();
    assert_eq!((world.tasks(), world.cpu_used("default")), (vec!["b-0-0".into()], "1"));
    assert!(!world.get(&world.task("a-0-0")).is_null());

    world.with_proxy("a-0-0", exited(143, "goodbye"), exited(0, "42"));
    world.patch("job/j", "status: {stages: null}").restart().settle();
    assert_eq!((world.tasks(), &*world.inputs_of("b-0-0")["a/0"]), (vec!["b-0-0".into()], "42"));
}

#[test]
fn a_task_fails_with_its_own_container() {
    let mut world = job("{name: a, retries: 0}");
    world.with_proxy("a-0-0", json!({"running": {}}), exited(3, "")).settle();
    world.assert_says("job/j", "container main exited with code 3");
    assert_eq!(world.cpu_used("default"), "0");
}

#[test]
fn a_task_that_exits_cleanly_because_it_is_told_to_stop_has_not_succeeded() {
    let mut world = job("{name: a, template: {spec: {terminationGracePeriodSeconds: 30}}}");
    world.delete(&world.task("a-0-0")).settle();
    world.with_proxy("a-0-0", json!({"running": {}}), exited(0, "")).wait(60);
    assert_eq!(world.tasks(), ["a-0-1"]);
}
