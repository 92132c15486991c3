//! Results, from one container's BERTH_RESULT to another's BERTH_INPUTS.

use anyhow::{Result, ensure};
use berth_e2e::containers::isolated;
use berth_e2e::eventually;
use berth_e2e::manifest::dag_job;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::site::{Site, all_pass, shell, stage};

/// The stages of a job that adds up squares on two nodes, and the result of its last.
pub fn map_reduce(tasks: usize) -> ([Value; 2], String) {
    let squares = "seq $((BERTH_TASK_INDEX + 1)) $BERTH_TASK_COUNT 1000 |
        awk '{ sum += $1 * $1 } END { print sum }' >$BERTH_RESULT";
    let mut map = stage("map", tasks, json!([]), squares);
    map["placement"] = json!("Spread");
    let total = "cd $BERTH_INPUTS/map
        awk '{ sum += $1 } END { print sum }' *[0-9] >$BERTH_RESULT
        awk 1 *.node | sort -u >>$BERTH_RESULT";
    let sum: u64 = (1..=1000).map(|number| number * number).sum();
    ([map, stage("reduce", 1, json!([{"stage": "map"}]), total)], format!("{sum}\nn1\nn2\n"))
}

#[test]
fn map_reduce_gives_the_right_sum() -> Result<()> {
    isolated(async {
        let (site, (stages, expected)) = (Site::with(2, &[]).await?, map_reduce(4));
        site.create([dag_job("sum", json!({"stages": stages}))]).await?;
        site.succeeds("sum").await?;
        assert_eq!(site.result("sum", "reduce", "0").await?, expected);
        Ok(())
    })
}

#[test]
fn result_arrives_byte_for_byte() -> Result<()> {
    isolated(async {
        let site = Site::with(1, &[]).await?;
        let text = " $(HOME) $$(BERTH_JOB) ${HOME} `id`\n\"double\" 'single' \\n\r\n\té 船\n\n";
        // As hexadecimal, nothing on the way in or out can change it.
        let hex = text.bytes().map(|byte| format!("{byte:02x}")).join("");
        let say = stage("say", 1, json!([]), &format!("echo {hex} | xxd -r -p >$BERTH_RESULT"));
        let dump = r"xxd -p $BERTH_INPUTS/say/0 | tr -d '\n' >$BERTH_RESULT";
        let hear = stage("hear", 1, json!([{"stage": "say"}]), dump);
        // Kubernetes expands only the variables that a pod declares.
        let env = json!([{"name": "HOME", "value": "/expanded"}]);
        site.create([dag_job("echo", json!({"env": env, "stages": [say, hear]}))]).await?;

        site.succeeds("echo").await?;
        assert_eq!(site.result("echo", "hear", "0").await?, hex);
        Ok(())
    })
}

#[test]
fn early_consumer_receives_a_late_result() -> Result<()> {
    isolated(async {
        let site = Site::with(1, &[]).await?;
        // The second producer cannot end until the consumer has seen that its result is missing.
        let produce = "until [ $BERTH_TASK_INDEX = 0 -o -e /shared/go ]; do sleep 0.1; done
            echo from $BERTH_TASK_INDEX >$BERTH_RESULT";
        let consume = "cd $BERTH_INPUTS/produce
            test -e 0
            test ! -e 1
            touch /shared/go
            until [ -e 1 ]; do sleep 0.1; done
            cat 0 1 >$BERTH_RESULT";
        let early = json!([{"stage": "produce", "startAfterPercent": 50}]);
        let mut stages =
            [stage("produce", 2, json!([]), produce), stage("consume", 1, early, consume)];
        let folder = site.add_shared_volume().await?;
        for stage in &mut stages {
            let pod = &mut stage["template"]["spec"];
            pod["volumes"] = json!([{"name": "s", "hostPath": {"path": folder}}]);
            pod["containers"][0]["volumeMounts"] = json!([{"name": "s", "mountPath": "/shared"}]);
        }
        site.create([dag_job("early", json!({"stages": stages}))]).await?;

        site.succeeds("early").await?;
        assert_eq!(site.result("early", "consume", "0").await?, "from 0\nfrom 1\n");
        Ok(())
    })
}

#[test]
fn result_that_may_have_been_cut_is_never_handed_on() -> Result<()> {
    isolated(async {
        let site = Site::with(1, &[]).await?;
        all_pass(tokio::join!(
            largest_whole_result_arrives(&site),
            needed_result_fails_its_task(&site, "alone", producer(5000, 1), "4096 bytes"),
            // The kubelet divides 12 KiB among a pod's containers.
            needed_result_fails_its_task(&site, "crowded", producer(3500, 4), "3072 bytes"),
            unneeded_result_gets_a_warning(&site),
        ))
    })
}

/// A task with retries to spare, whose first container leaves a result of so many bytes.
fn producer(bytes: usize, containers: usize) -> Value {
    let mut say = stage("say", 1, json!([]), &format!("yes | head -c {bytes} >$BERTH_RESULT"));
    say["retries"] = json!(3);
    let list = say["template"]["spec"]["containers"].as_array_mut().expect("it is a list");
    list.extend((1..containers).map(|number| {
        let mut other = shell("true")["containers"][0].take();
        other["name"] = json!(format!("other-{number}"));
        other
    }));
    say
}

fn consumer() -> Value {
    stage("hear", 1, json!([{"stage": "say"}]), "wc -c <$BERTH_INPUTS/say/0 >$BERTH_RESULT")
}

async fn largest_whole_result_arrives(site: &Site) -> Result<()> {
    site.create([dag_job("whole", json!({"stages": [producer(4095, 1), consumer()]}))]).await?;
    site.succeeds("whole").await?;
    let length = site.result("whole", "hear", "0").await?;
    ensure!(length == "4095\n", "the consumer read {length} bytes");
    Ok(())
}

async fn needed_result_fails_its_task(
    site: &Site,
    job: &str,
    producer: Value,
    limit: &str,
) -> Result<()> {
    site.create([dag_job(job, json!({"stages": [producer, consumer()]}))]).await?;
    site.fails(job, limit).await?;
    ensure!(site.pods(job, "say").await?.len() == 1, "the producer of {job} ran again");
    ensure!(site.pods(job, "hear").await?.is_empty(), "the consumer of {job} started");
    Ok(())
}

async fn unneeded_result_gets_a_warning(site: &Site) -> Result<()> {
    site.create([dag_job("unneeded", json!({"stages": [producer(5000, 1)]}))]).await?;
    site.succeeds("unneeded").await?;
    let warnings = ListParams::default()
        .fields("type=Warning,reason=ResultTruncated,involvedObject.kind=DagJob");
    eventually(async || {
        let events = site.api::<Event>().list(&warnings).await?;
        let jobs = events.into_iter().filter_map(|event| event.involved_object.name).collect_vec();
        ensure!(jobs == ["unneeded"], "the jobs with a ResultTruncated warning are {jobs:?}");
        Ok(())
    })
    .await
}
