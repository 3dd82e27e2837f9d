//! The schemas of requirements and node labels, and the keys that each resource may not use.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;

use super::{LABEL_KEY, LABEL_VALUE, add_rule, list};
use crate::{Operator, labels};

/// Decided at launch, after prices have been compared, so an overlay cannot select on them.
const LAUNCH_KEYS: [&str; 6] = [
    labels::TENANCY,
    labels::RESERVATION_ID,
    labels::RESERVATION_TYPE,
    labels::RESERVATION_INTERRUPTIBLE,
    labels::PLACEMENT_GROUP_ID,
    labels::PLACEMENT_GROUP_PARTITION,
];

pub fn of_pool(generator: &mut SchemaGenerator) -> Schema {
    with_min_values(requirements(generator, &[labels::NODE_POOL]))
}

pub fn of_claim(generator: &mut SchemaGenerator) -> Schema {
    with_min_values(requirements(generator, &[]))
}

pub fn of_overlay(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = requirements(generator, &LAUNCH_KEYS);
    add_rule(&mut schema, &needs_values("NotIn"), "operator NotIn needs at least one value");
    schema
}

pub fn of_image(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": {"type": "string"},
                "operator": {"type": "string"},
                "values": {"type": "array", "items": {"type": "string"}},
            },
        },
    })
}

pub fn template_labels(_: &mut SchemaGenerator) -> Schema {
    let mut schema = json_schema!({
        "type": "object",
        "maxProperties": 100,
        "additionalProperties": {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
    });
    for (test, message) in key_tests("key", &[labels::NODE_POOL]) {
        add_rule(&mut schema, &format!("self.all(key, {test})"), &message);
    }
    schema
}

fn requirements(generator: &mut SchemaGenerator, refused: &[&str]) -> Schema {
    let mut key = json_schema!({"description": "The label.", "type": "string", "maxLength": 316, "pattern": LABEL_KEY});
    for (test, message) in key_tests("self", refused) {
        add_rule(&mut key, &test, &message);
    }
    let mut schema = json_schema!({
        "type": "array",
        "maxItems": 100,
        "items": {
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": key,
                "operator": generator.subschema_for::<Operator>(),
                "values": {
                    "description": "The values for In and NotIn, or one integer for Gt, Lt, Gte and Lte.",
                    "type": "array",
                    "items": {"type": "string"},
                },
            },
        },
    });
    add_rule(&mut schema, &needs_values("In"), "operator In needs at least one value");
    add_rule(
        &mut schema,
        "self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || \
         (has(r.values) && size(r.values) == 1 && int(r.values[0]) >= 0))",
        "operators Gt, Lt, Gte and Lte need exactly one integer, 0 or more",
    );
    schema
}

fn with_min_values(mut schema: Schema) -> Schema {
    if let Some(properties) = schema.pointer_mut("/items/properties") {
        properties["minValues"] = json!({
            "description": "The fewest distinct values of this label that a launch must be able to choose from.",
            "type": "integer",
            "minimum": 1,
            "maximum": 50,
        });
    }
    add_rule(
        &mut schema,
        "self.all(r, r.operator != 'In' || !has(r.minValues) || (has(r.values) && size(r.values) >= r.minValues))",
        "minValues cannot be more than the number of values",
    );
    schema
}

fn needs_values(operator: &str) -> String {
    format!("self.all(r, r.operator != '{operator}' || (has(r.values) && size(r.values) > 0))")
}

/// CEL tests of the label key held in `variable`, with their messages.
fn key_tests(variable: &str, refused: &[&str]) -> Vec<(String, String)> {
    let facts = labels::INSTANCE_FACTS.map(|fact| format!("{}{fact}", labels::INSTANCE_PREFIX));
    let known = || labels::WELL_KNOWN.into_iter().chain([labels::NODE_CLASS]).chain(facts.iter().map(String::as_str));
    let domains = ["karpenter.sh", "karpenter.k8s.aws"].map(|domain| {
        let allowed = list(known().filter(|key| key.starts_with(domain)));
        let test = format!("{variable} in {allowed} || !{variable}.find('^[^/]+').endsWith('{domain}')");
        (test, format!("label domain {domain} is restricted to its well-known labels"))
    });
    let keys = refused.iter().chain(&[labels::HOSTNAME]);
    let keys = keys.map(|key| (format!("{variable} != '{key}'"), format!("label {key} is restricted")));
    domains.into_iter().chain(keys).collect()
}
