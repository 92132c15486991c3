//! Draws valid DagJob specs with every field that shapes a graph. Their gangs fit three nodes of 2 CPUs.

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
enum Size {
    Tasks(usize),
    Items(usize),
    /// Each with an earlier stage.
    From(Index),
    OneToOne(Index, &'static str),
}

#[derive(Clone, Debug)]
struct Stage {
    size: Size,
    cpu: u32,
    is_gang: bool,
    is_local: bool,
    /// An earlier stage, the outcome to wait for, and a percentage.
    needs: Vec<(Index, &'static str, usize)>,
    has_condition: bool,
    tolerated: Option<u8>,
}

fn after() -> impl Strategy<Value = &'static str> {
    prop_oneof![6 => Just("Success"), 1 => Just("Failure"), 1 => Just("End")]
}

fn stage() -> impl Strategy<Value = Stage> {
    let size = prop_oneof![
        3 => (1..4usize).prop_map(Size::Tasks),
        1 => (0..3usize).prop_map(Size::Items),
        2 => any::<Index>().prop_map(Size::From),
        2 => (any::<Index>(), after()).prop_map(|(parent, after)| Size::OneToOne(parent, after)),
    ];
    let needs =
        prop::collection::vec((any::<Index>(), after(), select(vec![0, 50, 100, 100])), 0..3);
    let sometimes = || prop::bool::weighted(0.25);
    (size, 1..3u32, sometimes(), any::<bool>(), needs, sometimes(), weighted(0.25, 1..3u8))
        .prop_map(|(size, cpu, is_gang, is_local, needs, has_condition, tolerated)| Stage {
            size,
            cpu,
            is_gang,
            is_local,
            needs,
            has_condition,
            tolerated,
        })
}

impl Stage {
    fn spec(&self, position: usize, has_workspace: bool) -> Value {
        let earlier = |which: &Index| format!("s{}", which.index(position));
        let needs = self.needs.iter().filter(|_| position > 0).map(|(parent, after, percent)| {
            let percent = if has_workspace || *after != "Success" { 100 } else { *percent };
            json!({"stage": earlier(parent), "after": after, "startAfterPercent": percent})
        });
        let mut needs: Vec<_> = needs.collect();
        let (mut stage, gang) = match &self.size {
            Size::Items(count) => (json!({"items": vec!["item"; *count]}), json!({"size": 2})),
            Size::From(source) if position > 0 => {
                (json!({"tasksFrom": {"stage": earlier(source)}}), json!({"size": 2}))
            }
            Size::OneToOne(parent, after) if position > 0 => {
                needs.push(json!({"stage": earlier(parent), "after": after, "edge": "OneToOne"}));
                (json!({}), json!({"size": 1}))
            }
            Size::Tasks(tasks) => (json!({"tasks": tasks}), json!({})),
            _ => (json!({"tasks": 1}), json!({})),
        };
        // It is false for an empty list, and an error for a stage with no results.
        let when = needs
            .first()
            .filter(|_| self.has_condition)
            .map(|need| format!("size(json(results[{}][0])) > 0", need["stage"]));
        let rest = json!({
            "name": format!("s{position}"), "retries": 1, "needs": needs, "when": when,
            "gang": self.is_gang.then_some(gang), "toleratedFailures": self.tolerated,
            "output": {"size": "1Gi", "nodeLocal": self.is_local}, "resources": {"requests": {"cpu": self.cpu}},
        });
        json_patch::merge(&mut stage, &rest);
        stage
    }
}

/// Its stages are s0, s1 and so on. One with `finally` is named last, and a workspace is on the claim `files`.
pub fn random_job() -> impl Strategy<Value = Value> {
    let limits = (
        weighted(0.25, 1..4u8),
        weighted(0.2, select(vec!["10s", "200s"])),
        prop::bool::weighted(0.2),
    );
    (prop::collection::vec(stage(), 1..5), limits, any::<bool>(), prop::bool::weighted(0.25)).prop_map(
        |(stages, (parallelism, deadline, fails_fast), has_finally, has_workspace)| {
            let stages = stages.iter().enumerate().map(|(position, stage)| stage.spec(position, has_workspace));
            let last = has_finally.then(|| json!({"name": "last", "finally": true, "retries": 1, "needs": [{"stage": "s0"}]}));
            let container = json!({"name": "main", "resources": {"requests": {"cpu": 1}}});
            json!({
                "maxParallelism": parallelism, "deadline": deadline, "failFast": fails_fast,
                "workspace": has_workspace.then(|| json!({"claimName": "files"})),
                "template": {"spec": {"terminationGracePeriodSeconds": 3, "containers": [container]}},
                "stages": stages.chain(last).collect::<Vec<_>>(),
            })
        },
    )
}
