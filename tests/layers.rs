//! The engine's modules import one way, and only the scheduler adds methods to `Engine`.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

/// From the bottom up.
const LAYERS: [&str; 13] = [
    "model",
    "timers",
    "budget",
    "cluster",
    "placement",
    "fairness",
    "pending",
    "backfill",
    "preemption",
    "gangs",
    "scheduler",
    "explain",
    "audit",
];

/// Each file under a folder, with its text without comments.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| {
        if path.is_dir() {
            return sources(&path);
        }
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).join("\n");
        vec![(path, code)]
    });
    files.collect()
}

fn engine_sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine");
    let files = sources(&root).into_iter();
    files.map(|(path, code)| (path.strip_prefix(&root).unwrap().into(), code)).collect()
}

/// The name that follows each occurrence of a path.
fn names_after<'a>(path: &'a str, code: &'a str) -> impl Iterator<Item = &'a str> {
    let name = |rest: &'a str| rest.split(|own: char| !own.is_alphanumeric() && own != '_').next();
    code.split(path).skip(1).filter_map(name)
}

#[test]
fn each_module_of_the_engine_imports_only_from_those_below_it() {
    let height = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    for (path, code) in engine_sources().iter().filter(|(path, _)| path != Path::new("mod.rs")) {
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let own = height(module).unwrap_or_else(|| panic!("{module} has no place in LAYERS"));
        for name in names_after("crate::", code) {
            assert!(["engine", "api", "text"].contains(&name), "{path:?} uses crate::{name}");
        }
        for name in names_after("crate::engine::", code) {
            assert!(height(name).is_some_and(|other| other <= own), "{path:?} uses engine::{name}");
        }
        // Climbing to the engine's root would get round the check above.
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let outside_tests = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert!(
            !outside_tests.contains(&"super::".repeat(depth)),
            "{path:?} climbs out with super"
        );
    }
}

#[test]
fn impl_engine_stands_in_at_most_three_files() {
    let files = engine_sources().into_iter().filter(|(_, code)| code.contains("impl Engine {"));
    let paths = files.map(|(path, _)| path).collect_vec();
    assert!((1..=3).contains(&paths.len()), "it stands in {paths:?}");
}
