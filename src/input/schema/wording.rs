//! What a schema's complaint means to someone who writes YAML. `jsonschema`'s own words quote whole objects and patterns.

use itertools::Itertools;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde_json::{Map, Value};

use super::{Faults, INT_OR_STRING};
use crate::input::Field;
use crate::output::units::{closest, suggestion};

pub const NO_QUANTITY: &str = "is not a quantity such as 500m, 2 or 1Gi";

/// `schema` is that of `field`, where the error is.
pub fn explain(error: &ValidationError, field: &Field, schema: &Value) -> Faults {
    let value: &Value = error.instance();
    let (size, unit) = match value {
        Value::String(text) => (text.chars().count() as f64, " character(s)"),
        Value::Array(items) => (items.len() as f64, " item(s)"),
        Value::Object(entries) => (entries.len() as f64, " entries"),
        _ => (value.as_f64().unwrap_or(0.0), ""),
    };
    let bound = |side: &str| {
        let limit = schema[error.kind().keyword()].as_f64().unwrap_or(0.0);
        format!("must be at {side} {limit}{unit}, and is {size}")
    };
    let why = match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            let unknown = |name: &String| (field.join(name), format!("unknown field{}", hint(name, schema)));
            return unexpected.iter().map(unknown).collect();
        }
        Kind::Required { property } => {
            let name = property.as_str().unwrap_or_default();
            let mut unknown = keys(value).filter(|key| schema["properties"].get(key).is_none());
            let is_misspelt = unknown.any(|key| closest(key, keys(&schema["properties"])) == Some(name));
            return if is_misspelt { Faults::new() } else { vec![(field.join(name), "is required".into())] };
        }
        Kind::Type { .. } => wrong_type(value, schema),
        Kind::Enum { options } => {
            let choices = options.as_array().into_iter().flatten();
            format!("{value} is not one of {}", choices.filter_map(Value::as_str).join(", "))
        }
        Kind::Minimum { .. } | Kind::MinLength { .. } | Kind::MinItems { .. } | Kind::MinProperties { .. } => {
            bound("least")
        }
        Kind::Maximum { .. } | Kind::MaxLength { .. } | Kind::MaxItems { .. } | Kind::MaxProperties { .. } => {
            bound("most")
        }
        Kind::Pattern { .. } => format!("{value} {}", wrong_pattern(schema)),
        _ => error.to_string(),
    };
    vec![(field.clone(), why)]
}

fn keys(object: &Value) -> impl Iterator<Item = &str> {
    object.as_object().into_iter().flat_map(Map::keys).map(String::as_str)
}

fn wrong_type(value: &Value, schema: &Value) -> String {
    let wanted = match schema["type"].as_str() {
        Some("string") => "text",
        Some("integer") => "a whole number",
        Some("number") => "a number",
        Some("boolean") => "true or false",
        Some("array") => "a list",
        Some("object") => "a mapping",
        _ => "a whole number or text",
    };
    match value {
        Value::Array(_) => format!("must be {wanted}, and is a list"),
        Value::Object(_) => format!("must be {wanted}, and is a mapping"),
        Value::Null => format!("must be {wanted}, and is empty"),
        _ if wanted.ends_with("text") => format!("must be {wanted}, and is read as {value}: put it in quotes"),
        _ => format!("must be {wanted}, and is {value}"),
    }
}

fn wrong_pattern(schema: &Value) -> String {
    let pattern = schema["pattern"].as_str().unwrap_or_default();
    if pattern.contains("[smh]") {
        let never = if pattern.contains("Never") { ", or Never" } else { "" };
        format!("is not a duration in h, m and s, such as 720h or 1h30m{never}")
    } else if schema[INT_OR_STRING] == true {
        NO_QUANTITY.into()
    } else {
        format!("does not match {pattern}")
    }
}

/// A field that is not misspelt is often only indented too little.
fn hint(name: &str, schema: &Value) -> String {
    fn below(name: &str, schema: &Value, depth: usize) -> Option<String> {
        let mut properties = schema["properties"].as_object().into_iter().flatten().filter(|(key, _)| *key != "status");
        properties.find_map(|(key, property)| match property["properties"].get(name) {
            Some(_) => Some(key.clone()),
            None => Some(format!("{key}.{}", below(name, property, depth.checked_sub(1)?)?)),
        })
    }
    match (suggestion(name, keys(&schema["properties"])), below(name, schema, 2)) {
        (similar, Some(parent)) if similar.is_empty() => format!("; does it belong under {parent}?"),
        (similar, _) => similar,
    }
}
