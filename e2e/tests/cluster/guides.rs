//! The guides, followed as a reader would. With `REWRITE_GUIDES=1` their outputs are replaced by the real ones.
//! `GUIDE=first-job` runs only that one.
//!
//! A `yaml` block is a file, named by its first line. In a `console` block, each line that starts with `$` is
//! run, and must print the lines under it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use berth_e2e::manifest::demo_nodes;
use berth_e2e::{Berth, eventually, repository};
use itertools::Itertools;
use regex::Regex;

use crate::scene::Scene;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

fn pages(pattern: &str) -> Result<Vec<PathBuf>> {
    Ok(glob::glob(&repository().join(pattern).to_string_lossy())?.try_collect()?)
}

/// Without what differs from run to run: times, durations, the choice among equal nodes, and pods' suffixes.
fn lasting_part(output: &str) -> String {
    static PASSING: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"\d{4}-\S+Z|Seconds: \d+|\b\d+(ms|s|m)( ?\d+m?s)?\b|\bn[1-4]\b|(-\d+)?-[bcdfghj-np-tv-z24-9]{5}\b",
        )
    });
    PASSING.replace_all(output, "*").split_whitespace().join(" ")
}

/// A command that only reads is repeated until the cluster has caught up.
async fn run(scene: &Scene, folder: &Path, command: &str, expected: &str) -> Result<String> {
    let only_reads = command.strip_prefix("berth ").is_some_and(|rest| {
        !["kill", "hold", "release", "bump"].iter().any(|verb| rest.starts_with(verb))
    }) || command.starts_with("kubectl get ");
    if env::var_os("REWRITE_GUIDES").is_some() {
        tokio::time::sleep(Duration::from_secs(if only_reads { 4 } else { 1 })).await;
        return scene.shell(folder, command).await;
    }
    let once = async || {
        let output = scene.shell(folder, command).await?;
        ensure!(lasting_part(&output) == lasting_part(expected), "`{command}` prints:\n{output}");
        Ok(expected.to_owned())
    };
    if only_reads { eventually(once).await } else { once().await }
}

async fn follow(guide: &Path) -> Result<()> {
    let scene = Scene::with(demo_nodes()).await?;
    let (_controllers, _berth) = (scene.start_controller_manager()?, Berth::start(&scene).await?);
    let (text, folder) = (fs::read_to_string(guide)?, tempfile::tempdir()?);
    let (mut rewritten, mut copied, mut unapplied) = (String::new(), 0, BTreeSet::new());
    for block in regex(r"(?ms)^ *```(yaml|console)\n(.*?)^ *```").captures_iter(&text) {
        let body = block.get(2).context("the pattern has two groups")?;
        if &block[1] == "yaml" {
            let name = body.as_str().lines().next().and_then(|line| line.strip_prefix("# "));
            let name = name.context("a manifest does not start with its file's name")?;
            fs::write(folder.path().join(name), body.as_str())?;
            unapplied.insert(name);
            continue;
        }
        rewritten += &text[copied..body.start()];
        copied = body.end();
        for step in regex(r"(?m)^\$ ").split(body.as_str()).skip(1) {
            let (command, expected) =
                step.split_once('\n').context("a block ends within a line")?;
            let applies =
                command.starts_with("kubectl apply") || command.starts_with("berth simulate");
            unapplied.retain(|name| !(applies && command.contains(name)));
            rewritten +=
                &format!("$ {command}\n{}", run(&scene, folder.path(), command, expected).await?);
        }
    }
    ensure!(
        copied > 0 && unapplied.is_empty(),
        "it has no commands, or does not apply {unapplied:?}"
    );
    rewritten += &text[copied..];
    if rewritten != text {
        fs::write(guide, rewritten)?;
    }
    Ok(())
}

#[tokio::test]
async fn each_guide_gives_the_output_that_it_shows() -> Result<()> {
    let mut failures = Vec::new();
    let name = env::var("GUIDE").unwrap_or("*".into());
    let guides = pages(&format!("docs/guides/{name}.md"))?;
    for guide in &guides {
        failures.extend(
            follow(guide).await.err().map(|error| format!("{}: {error:#}", guide.display())),
        );
    }
    assert!(!guides.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() -> Result<()> {
    let (link, dropped) = (regex(r"\]\(([^)#:]*)(?:#([^)]*))?\)"), regex(r"[^\w -]"));
    for page in [pages("*.md")?, pages("docs/**/*.md")?].concat() {
        for found in link.captures_iter(&fs::read_to_string(&page)?) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |anchor: regex::Match| {
                let text = fs::read_to_string(&target).unwrap_or_default().to_lowercase();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                headings.any(|own| {
                    dropped.replace_all(own, "").trim().replace(' ', "-") == anchor.as_str()
                })
            };
            assert!(
                target.exists() && found.get(2).is_none_or(has_heading),
                "{}: {}",
                page.display(),
                &found[0]
            );
        }
    }
    Ok(())
}
