//! The pod template of a stage: its own or the job's, with what the stage replaces in it.

use serde_json::{Value, json};

use crate::api::{DagJobSpec, Stage};

pub const SHARED: &str = "spec.template";

/// The field that a stage's template comes from.
pub fn path(position: usize, stage: &Stage) -> String {
    match stage.template.is_null() {
        true => SHARED.into(),
        false => format!("spec.stages[{position}].template"),
    }
}

/// An error names the field. A malformed template is left for the API server to name.
pub fn of_stage(spec: &DagJobSpec, position: usize) -> Result<Value, String> {
    let stage = &spec.stages[position];
    let given = [&stage.template, &spec.template].into_iter().find(|own| !own.is_null());
    let mut template = given.cloned().ok_or_else(|| {
        format!("spec.stages[{position}].template: it is required, since the job has no template")
    })?;
    if let Some(first) = template.pointer_mut("/spec/containers/0").and_then(Value::as_object_mut) {
        if !stage.command.is_empty() {
            first.insert("command".into(), json!(stage.command));
            first.remove("args");
        }
        first.extend(stage.image.as_ref().map(|image| ("image".into(), json!(image))));
        first.extend(stage.resources.as_ref().map(|own| ("resources".into(), json!(own))));
    }
    Ok(template)
}

/// As the value of a variable, so that Kubernetes expands nothing in it.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
