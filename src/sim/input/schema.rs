//! Holds Berth's own resources against their CRDs: fields, types and bounds, but neither patterns
//! nor CEL rules.

use std::sync::LazyLock;

use itertools::Itertools;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use serde_json::{Map, Value, json};

use crate::translate::objects::Kind;

static CRDS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(crate::api::crds);
const TOP_LEVEL_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

pub fn check(kind: Kind, object: &Value) -> Result<(), String> {
    let Some(schema) = spec_schema(kind) else { return Ok(()) };
    let mut fields = object.as_object().into_iter().flat_map(Map::keys);
    match fields.find(|field| !TOP_LEVEL_FIELDS.contains(&field.as_str())) {
        Some(field) => Err(format!("{field}: unknown field; it may belong in spec")),
        None => check_value(object.get("spec").unwrap_or(&json!({})), schema, "spec"),
    }
}

fn spec_schema(kind: Kind) -> Option<&'static JSONSchemaProps> {
    let crd = CRDS.iter().find(|crd| crd.spec.names.plural == kind.plural())?;
    let root = crd.spec.versions.first()?.schema.as_ref()?.open_api_v3_schema.as_ref()?;
    root.properties.as_ref()?.get("spec")
}

fn check_value(value: &Value, schema: &JSONSchemaProps, path: &str) -> Result<(), String> {
    if let Some(problem) = wrong_type(value, schema).or_else(|| out_of_bounds(value, schema)) {
        return Err(format!("{path}: {problem}"));
    }
    match (value, &schema.items) {
        (Value::Object(fields), _) => check_fields(fields, schema, path),
        (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(schema))) => (items
            .iter()
            .enumerate())
        .try_for_each(|(index, item)| check_value(item, schema, &format!("{path}[{index}]"))),
        _ => Ok(()),
    }
}

fn check_fields(
    fields: &Map<String, Value>,
    schema: &JSONSchemaProps,
    path: &str,
) -> Result<(), String> {
    let Some(known) = &schema.properties else { return Ok(()) };
    for (name, value) in fields {
        let schema = known.get(name).ok_or_else(|| {
            format!("{path}.{name}: unknown field; the fields are {}", known.keys().join(", "))
        })?;
        check_value(value, schema, &format!("{path}.{name}"))?;
    }
    let missing = schema.required.iter().flatten().find(|name| !fields.contains_key(*name));
    missing.map_or(Ok(()), |name| Err(format!("{path}.{name}: it is required")))
}

fn wrong_type(value: &Value, schema: &JSONSchemaProps) -> Option<String> {
    let (fits, wanted) = match schema.type_.as_deref()? {
        "object" => (value.is_object(), "an object"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "a string"),
        "integer" => (value.is_i64(), "a whole number"),
        "boolean" => (value.is_boolean(), "true or false"),
        _ => return None,
    };
    (!fits).then(|| format!("it must be {wanted}"))
}

fn out_of_bounds(value: &Value, schema: &JSONSchemaProps) -> Option<String> {
    let (size, least, most, unit) = match value {
        Value::Number(number) => (number.as_f64()?, schema.minimum, schema.maximum, ""),
        Value::Array(items) => {
            let [least, most] = [schema.min_items, schema.max_items].map(|n| n.map(|n| n as f64));
            (items.len() as f64, least, most, " in length")
        }
        _ => {
            let choices = schema.enum_.as_ref()?.iter().map(|choice| &choice.0);
            let is_listed = choices.clone().contains(value);
            return (!is_listed).then(|| format!("{value} is none of {}", choices.format(", ")));
        }
    };
    let too_small = least.filter(|&least| size < least).map(|least| format!("at least {least}"));
    let too_large = most.filter(|&most| size > most).map(|most| format!("at most {most}"));
    too_small.or(too_large).map(|bound| format!("it must be {bound}{unit}"))
}
