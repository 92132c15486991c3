//! The annotations that say where a pod's inputs are.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;

use super::duration;
use super::objects::Meta;
use crate::api::names::annotation::{INPUTS, LOCALITY_WAIT};
use crate::engine::thousandths;
use crate::engine::{Amount, Locality, MOST_INPUT_NODES, Name};

const USUAL_WAIT: Duration = Duration::from_secs(3);

/// An error names the annotation.
pub fn read(metadata: &Meta) -> Result<Option<Locality>, String> {
    let wait = wait(metadata.annotation(LOCALITY_WAIT), &format!("annotation {LOCALITY_WAIT}"))?;
    let entries = metadata.annotation(INPUTS).unwrap_or_default().split(',').map(str::trim);
    let entries = entries.filter(|entry| !entry.is_empty()).map(|entry| {
        let problem =
            |cause: &dyn std::fmt::Display| format!("annotation {INPUTS}: {entry:?} {cause}");
        let parts = entry.split_once('=').map(|(node, size)| (node.trim(), size.trim()));
        let (node, size) = parts
            .filter(|(node, _)| !node.is_empty())
            .ok_or_else(|| problem(&"is not like n1=10Gi"))?;
        Ok((
            Name::from(node),
            thousandths(size).map_err(|error| problem(&format_args!("has a size that {error}")))?
                / 1000,
        ))
    });
    let inputs = by_node(entries.collect::<Result<Vec<_>, String>>()?);
    Ok((!inputs.is_empty()).then_some(Locality { inputs, wait }))
}

/// How long a pod waits for its inputs' node. None means for ever.
pub fn wait(text: Option<&str>, path: &str) -> Result<Option<Duration>, String> {
    match text {
        Some("Forever") => Ok(None),
        text => Ok(duration(text, path)?.or(Some(USUAL_WAIT))),
    }
}

/// The value of the annotation. None if no node has a share that is worth a wait.
pub fn write(inputs: Vec<(Name, Amount)>) -> Option<String> {
    let inputs = by_node(inputs);
    let total: Amount = inputs.iter().map(|input| input.1).sum();
    let is_gathered = inputs.first()?.1 * MOST_INPUT_NODES as Amount >= total;
    is_gathered.then(|| {
        inputs
            .iter()
            .take(MOST_INPUT_NODES)
            .map(|(node, bytes)| format!("{node}={bytes}"))
            .join(",")
    })
}

/// The bytes on each node, the largest first.
fn by_node(inputs: Vec<(Name, Amount)>) -> Vec<(Name, Amount)> {
    let sums = inputs.into_iter().filter(|input| input.1 > 0).into_grouping_map().sum();
    sums.into_iter()
        .sorted_unstable_by_key(|(node, bytes)| (Reverse(*bytes), node.clone()))
        .collect()
}
