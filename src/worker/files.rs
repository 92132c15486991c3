//! A task's inputs, its parents' files and its result.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::translate::records::{MOST_RESULT_BYTES, node_key};
use crate::translate::workers::pod::{HOME, INPUTS_FOLDER, VIEWS_FOLDER, WORKSPACE_PATH};
use crate::translate::workers::protocol::{Assignment, Input, StageInputs};

/// Leaves nothing of the last task in the folders that this one is told of.
pub fn prepare(worker: &str, assignment: &Assignment) -> Result<()> {
    let inputs = &assignment.inputs;
    lay_out(&Path::new(HOME).join(INPUTS_FOLDER), inputs, |folder, input| {
        fs::write(folder.join(input.index.to_string()), &input.result)?;
        fs::write(folder.join(node_key(input.index)), &input.node)
    })
    .context("its inputs could not be written")?;
    if let Some(output) = &assignment.output {
        fs::create_dir_all(output).context("its folder in the workspace could not be made")?;
        lay_out(&view_of(worker), inputs, |folder, input| {
            let link =
                |source: &String| link_tree(source.as_ref(), &folder.join(input.index.to_string()));
            input.folder.iter().try_for_each(link)
        })
        .context("its parents' files could not be linked")?;
    }
    Ok(())
}

/// Removes what the worker has put into the workspace for its own use.
pub fn clean_up(worker: &str) {
    // A job without a workspace has no such folder.
    _ = lay_out(&view_of(worker), &[], |_, _| Ok(()));
}

/// Reads a task's result, and leaves the file empty. One byte beyond the limit is enough to fail the stage.
pub fn take_result(path: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_RESULT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if !bytes.is_empty() {
        fs::write(path, "")?;
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn view_of(worker: &str) -> PathBuf {
    [WORKSPACE_PATH, VIEWS_FOLDER, worker].iter().collect()
}

/// Gives `root` one folder for each stage. Those of the stages whose inputs have not changed stay as they are.
fn lay_out(
    root: &Path,
    stages: &[StageInputs],
    add: impl Fn(&Path, &Input) -> io::Result<()>,
) -> io::Result<()> {
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        if !stages.iter().any(|own| own.tasks.is_none() && entry.file_name() == *own.stage) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    for (stage, tasks) in stages.iter().filter_map(|own| Some((&own.stage, own.tasks.as_ref()?))) {
        let folder = root.join(stage);
        fs::create_dir(&folder)?;
        tasks.iter().try_for_each(|input| add(&folder, input))?;
    }
    Ok(())
}

/// A running pod cannot mount more, and programs such as `find` do not follow a symbolic link. So each file
/// gets a hard link, or a copy where the volume or its owner allows none.
fn link_tree(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir(target)?;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (from, to) = (entry.path(), target.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            link_tree(&from, &to)?;
        } else {
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
    }
    Ok(())
}
