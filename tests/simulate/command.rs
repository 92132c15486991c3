//! The command in a folder of its own, and short ways to write its input.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub struct Simulation {
    pub folder: TempDir,
    arguments: Vec<String>,
}

/// With one file, named `input`.
pub fn simulate(documents: &[String]) -> Simulation {
    simulate_text(documents.join("\n---\n"))
}

pub fn simulate_text(text: impl AsRef<[u8]>) -> Simulation {
    Simulation { folder: TempDir::new().unwrap(), arguments: Vec::new() }.file("input", text)
}

impl Simulation {
    pub fn file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.path().join(name), text).unwrap();
        self.with(name)
    }

    pub fn with(mut self, arguments: &str) -> Self {
        self.arguments.extend(arguments.split(' ').map(String::from));
        self
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.current_dir(&self.folder).env_clear().arg("simulate").args(&self.arguments);
        command
    }

    /// Its standard output and its standard error.
    #[track_caller]
    pub fn ends_with(&self, code: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.command().output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(code), "{stdout}{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    pub fn report(self) -> Value {
        serde_json::from_str(&self.with("-o json").ends_with(0).0).unwrap()
    }

    #[track_caller]
    pub fn notes(self) -> String {
        self.ends_with(0).1
    }

    #[track_caller]
    pub fn error(self) -> String {
        self.ends_with(1).1
    }
}

pub fn node(name: &str, cpus: u32) -> String {
    format!(
        "{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}, status: {{capacity: {{cpu: {cpus}}}}}}}"
    )
}

/// One of Berth's resources.
pub fn resource(kind: &str, name: &str, metadata: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: berth.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}, {metadata}}}, spec: {{{spec}}}}}"
    )
}

pub fn pod(name: &str, cpus: u32, metadata: &str) -> String {
    pod_with(name, cpus, metadata, "")
}

pub fn pod_with(name: &str, cpus: u32, metadata: &str, spec: &str) -> String {
    let containers = containers(cpus);
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, {metadata}}}, spec: {{schedulerName: berth, {containers}, {spec}}}}}"
    )
}

pub fn containers(cpus: u32) -> String {
    format!("containers: [{{name: main, resources: {{requests: {{cpu: {cpus}}}}}}}]")
}

/// The annotations of work that comes after so many seconds, and runs for so many.
pub fn timed(submit: u32, run: u32) -> String {
    format!("annotations: {{berth.dev/submit-time: {submit}s, berth.dev/run-time: {run}s}}")
}

#[track_caller]
pub fn assert_figures(figures: &Value, expected: &[(&str, f64)]) {
    for &(name, value) in expected {
        assert_eq!(figures[name].as_f64(), Some(value), "{name} in {figures:#}");
    }
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from {text:?}");
}
