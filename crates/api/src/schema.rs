//! The pieces of the CRDs' schemas that do not follow from a Rust type: patterns and CEL rules.
//!
//! The API server prices a rule by the largest object that the schema admits, and refuses a CRD whose rules cost too
//! much. Rules over maps and strings of no bounded size therefore keep to comparisons with constants.

pub mod requirements;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::conditions::LONGEST_MESSAGE;

pub const LABEL_KEY: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";
const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
pub const UNSIGNED_QUANTITY: &str = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?";

/// A transform that adds one CEL rule.
pub fn rule(expression: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| add_rule(schema, expression, message)
}

pub fn add_rule(schema: &mut Schema, expression: &str, message: &str) {
    if let Value::Array(rules) = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([])) {
        rules.push(json!({"rule": expression, "message": message}));
    }
}

/// A CEL list of strings.
pub fn list<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    format!("[{}]", items.into_iter().map(|item| format!("'{item}'")).collect::<Vec<_>>().join(", "))
}

pub fn span(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": "^([0-9]+[smh])+$"})
}

pub fn span_or_never(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": "^(([0-9]+[smh])+|Never)$"})
}

pub fn time(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "date-time"})
}

pub fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "pattern": format!("^[+-]?{UNSIGNED_QUANTITY}$"),
            "x-kubernetes-int-or-string": true,
        },
    })
}

pub fn taints(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "required": ["effect", "key"],
            "properties": {
                "key": {"type": "string", "minLength": 1, "pattern": LABEL_KEY},
                "value": {"type": "string", "pattern": LABEL_KEY},
                "effect": generator.subschema_for::<crate::Effect>(),
                "timeAdded": time(generator),
            },
        },
    })
}

pub fn conditions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "description": "What is known about the object, one entry for each type.",
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["lastTransitionTime", "status", "type"],
            "properties": {
                "type": {"type": "string", "maxLength": 316, "pattern": LABEL_KEY},
                "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": {"type": "string", "maxLength": 1024, "pattern": "^([A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?)?$"},
                "message": {"type": "string", "maxLength": LONGEST_MESSAGE},
                "observedGeneration": {"type": "integer", "format": "int64", "minimum": 0},
                "lastTransitionTime": time(generator),
            },
        },
    })
}
