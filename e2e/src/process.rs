//! A child process that logs to a file and never outlives its owner.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tokio::task::spawn_blocking;

use crate::{Usage, eventually};

const LINES_IN_A_TAIL: usize = 25;
/// Where kubelets and containerd find `mount`, `iptables` and `runc`.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Dropping it sends SIGKILL.
pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

/// A command that sees nothing of the user's environment, and so no other cluster than `folder`'s.
///
/// On Linux the kernel kills it when the *thread* that spawned it ends, however that happens.
pub fn command(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).stdin(Stdio::null()).env_clear().env("HOME", folder);
    command.env("PATH", SYSTEM_PATH);
    // `make test` has the Go programs collect garbage less often. Benchmarks leave them as they are.
    command.envs(env::var_os("GOGC").map(|percent| ("GOGC", percent)));
    command.env("KUBECONFIG", folder.join(crate::credentials::KUBECONFIG));
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    command
}

/// Runs a command to its end. Returns its output, or fails with its complaint.
pub async fn output(mut command: Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let line = command.get_args().map(OsStr::display).join(" ");
    let output = spawn_blocking(move || command.output()).await?;
    let output = output.with_context(|| format!("cannot start {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} {line}: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

impl Process {
    /// Starts `program` in `folder`, with a log of its own there.
    pub(crate) fn spawn(program: &Path, arguments: &[&str], folder: &Path) -> Result<Self> {
        let mut command = command(program, folder);
        command.args(arguments);
        Self::spawn_command(command, folder)
    }

    pub(crate) fn spawn_command(mut command: Command, folder: &Path) -> Result<Self> {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default();
        let name = name.display().to_string();
        let mut logs = (1..).map(|run| folder.join(format!("{name}.{run}.log")));
        let log = logs.find(|log| !log.exists()).context("no name left for a log")?;
        let file = File::create(&log)?;
        command.stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { command, child, log })
    }

    /// Kills it, and starts it again.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.kill();
        self.child = self.command.spawn()?;
        Ok(())
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.id())
    }

    /// From now on, an allocation past this many bytes fails.
    pub fn cap_memory(&self, bytes: u64) -> Result<()> {
        let cap = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        Ok(prlimit(Some(Pid::from_child(&self.child)), Resource::Data, cap).map(drop)?)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// Like [`eventually`], but gives up as soon as the process ends.
    pub(crate) async fn wait_for<T>(
        &mut self,
        mut check: impl AsyncFnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        let outcome = eventually(async || match self.child.try_wait()? {
            Some(status) => Ok(check(self).await.map_err(|_| anyhow!("it ended with {status}"))),
            None => check(self).await.map(Ok),
        });
        outcome.await.flatten().with_context(|| tail(&self.log))
    }

    /// Waits for a line with `text` in its log, and returns the rest of that line.
    pub async fn wait_for_line(&mut self, text: &str) -> Result<String> {
        self.wait_for(async |process| {
            let log = process.log();
            let line = log.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            Ok(line.with_context(|| format!("it has not logged {text:?}"))?.0.into())
        })
        .await
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends the signal, and waits for the end.
    pub(crate) async fn stop(&mut self, signal: Signal) -> Result<ExitStatus> {
        if self.child.try_wait()?.is_none() {
            self.signal(signal)?;
        }
        eventually(async || self.child.try_wait()?.context("it is still running")).await
    }

    pub(crate) fn kill(&mut self) {
        // These fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The end of a log, under its name.
pub fn tail(log: &Path) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().collect();
    let last = lines[lines.len().saturating_sub(LINES_IN_A_TAIL)..].join("\n");
    format!("--- {} ---\n{last}\n", log.file_name().unwrap_or_default().display())
}

fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into()
}
