//! The example of manifests/pipeline, and the items and files that tasks get.

use std::fs;

use anyhow::{Context, Result, ensure};
use berth_e2e::containers::isolated;
use berth_e2e::manifest::dag_job;
use berth_e2e::{Berth, repository};
use itertools::Itertools;
use serde_json::json;

use crate::site::{Site, all_pass, stage};

const EXAMPLE: &str = "manifests/pipeline/nightly.yaml";

/// Returns the job's name.
async fn submit(site: &Site, manifest: &str, variable: &str) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, manifest)?;
    site.add_shared_volume().await?;
    let said = Berth::command(site, &["submit", &file.path().to_string_lossy(), "--set", variable])
        .await?;
    Ok(said.split(['/', ' ']).nth(1).context("it names no job")?.into())
}

async fn logs_have(site: &Site, job: &str, present: &[&str], absent: &str) -> Result<()> {
    let logs = Berth::command(site, &["logs", job]).await?;
    ensure!(present.iter().all(|line| logs.contains(line)) && !logs.contains(absent), logs);
    Ok(())
}

#[test]
fn example_notifies_after_a_good_metric_a_bad_one_a_failing_shard_and_a_passed_deadline()
-> Result<()> {
    isolated(async {
        let manifest = fs::read_to_string(repository().join(EXAMPLE))?;
        let guide = fs::read_to_string(repository().join("docs/guides/pipeline.md"))?;
        assert!(guide.contains(&manifest) && manifest.lines().count() < 60);
        let site = Site::with(2, &[]).await?;
        let good = submit(&site, &manifest, "ACCURACY=0.95").await?;
        let bad = submit(&site, &manifest, "ACCURACY=0.5").await?;
        let broken = submit(&site, &manifest, "BAD_SHARD=south").await?;
        let late =
            submit(&site, &manifest.replace("deadline: 2h", "deadline: 25s"), "PAUSE=9999").await?;
        all_pass([
            site.succeeds(&good).await,
            site.succeeds(&bad).await,
            site.fails(&broken, "1 failed (in process)").await,
            site.fails(&late, "by the job's deadline").await,
        ])?;

        let (succeeded, failed) =
            ("[notify/0] the run has Succeeded", "[notify/0] the run has Failed");
        let work =
            ["[train/0] rows of west", "[evaluate/0] 50000000", "[deploy/0] deploying", succeeded];
        all_pass([
            logs_have(&site, &good, &work, failed).await,
            logs_have(&site, &bad, &[succeeded], "deploying").await,
            logs_have(&site, &broken, &[failed], "[train/0]").await,
            logs_have(&site, &late, &[failed], "[evaluate/0]").await,
        ])?;

        let without_times = |line: &str| {
            line.split_whitespace()
                .filter(|word| !(word.ends_with('s') && word.starts_with(char::is_numeric)))
                .join(" ")
        };
        let shown = guide.lines().map(without_times).collect_vec();
        let table = Berth::command(&site, &["dag", &good]).await?.replace(&good, "nightly-x7k2p");
        ensure!(table.lines().all(|line| shown.contains(&without_times(line))), table);
        Ok(())
    })
}

#[test]
fn items_arrive_byte_for_byte() -> Result<()> {
    isolated(async {
        let site = Site::with(1, &[]).await?;
        let text = " $(HOME) $$(BERTH_JOB) ${HOME} `id`\n\"double\" 'single' \\n\r\n\té 船 <b>&amp;</b> $\n";
        let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).join("");
        let object = r#"{"z": 1.50, "a": "$(HOME)"}"#;
        let array = hex(&format!("[{}, {object}]", json!(text)));
        let list = stage("list", 1, json!([]), &format!("echo {array} | xxd -r -p >$BERTH_RESULT"));
        let dump = r#"printf %s "$BERTH_ITEM" | xxd -p | tr -d '\n' >$BERTH_RESULT"#;
        let (mut listed, mut written) =
            (stage("listed", 1, json!([]), dump), stage("written", 1, json!([]), dump));
        (listed["tasksFrom"], written["items"]) = (json!({"stage": "list"}), json!([text, null]));
        let env = json!([{"name": "HOME", "value": "/expanded"}]);
        site.create([dag_job("j", json!({"env": env, "stages": [list, listed, written]}))]).await?;

        site.succeeds("j").await?;
        for (stage, index, item) in [
            ("listed", "0", text),
            ("listed", "1", object),
            ("written", "0", text),
            ("written", "1", "null"),
        ] {
            assert_eq!(site.result("j", stage, index).await?, hex(item));
        }
        Ok(())
    })
}

#[test]
fn consumer_sees_no_file_of_a_failed_attempt_and_cannot_change_the_others() -> Result<()> {
    isolated(async {
        let site = Site::with(2, &[]).await?;
        site.add_shared_volume().await?;
        // Task 1 fails once, and task 2 always.
        let write = "touch $BERTH_OUTPUT/of-attempt-$BERTH_ATTEMPT
            case $BERTH_TASK_INDEX-$BERTH_ATTEMPT in 1-0|2-*) exit 1;; esac";
        let producers = [("few", 3), ("many", 8)].map(|(name, tasks)| {
            let mut own = stage(name, tasks, json!([]), write);
            (own["retries"], own["toleratedFailures"]) = (json!(1), json!(1));
            own
        });
        let read = "cd $BERTH_FILES; find . -type f | sort >$BERTH_RESULT; ! touch few/0/x && ! touch many/0/x";
        let [few, many] = producers;
        let consumer = stage("read", 1, json!([{"stage": "few"}, {"stage": "many"}]), read);
        let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
        let workspace = json!({"volumeClaimTemplate": {"spec": claim}});
        site.create([dag_job(
            "j",
            json!({"workspace": workspace, "stages": [few, many, consumer]}),
        )])
        .await?;

        site.succeeds("j").await?;
        let tasks = [("few", 0..3), ("many", 0..8)]
            .into_iter()
            .flat_map(|(name, indexes)| indexes.map(move |index| (name, index)));
        let files = tasks
            .filter(|task| task.1 != 2)
            .map(|(name, index)| format!("./{name}/{index}/of-attempt-{}\n", u8::from(index == 1)));
        assert_eq!(site.result("j", "read", "0").await?, files.collect::<String>());
        Ok(())
    })
}

#[test]
fn each_gang_of_a_sweep_finds_its_own_rank_0() -> Result<()> {
    isolated(async {
        let site = Site::with(2, &[]).await?;
        let script = "if [ $RANK = 0 ]; then echo $BERTH_ITEM | nc -l -p $MASTER_PORT
            else until nc $MASTER_ADDR $MASTER_PORT </dev/null >$BERTH_RESULT; do sleep 0.3; done; fi";
        let mut sweep = stage("sweep", 1, json!([]), script);
        (sweep["items"], sweep["gang"]) = (json!(["a", "b"]), json!({"size": 2}));
        site.create([dag_job("j", json!({"stages": [sweep]}))]).await?;

        site.succeeds("j").await?;
        assert_eq!(
            [site.result("j", "sweep", "1").await?, site.result("j", "sweep", "3").await?],
            ["a\n", "b\n"]
        );
        Ok(())
    })
}
