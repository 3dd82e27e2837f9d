//! Defaults and validation by schema: the CRDs' own for custom resources, and Kubernetes' OpenAPI for the rest.

use std::collections::BTreeMap;

use itertools::Itertools;
use joiner_api::{crd, quantity};
use k8s_openapi::api::{apps, autoscaling, batch, core, policy, storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regex::Regex;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::{Field, cel};
use crate::output::units::{closest, suggestion};

pub type Faults = Vec<(Field, String)>;

/// Each is made when it is first needed.
#[derive(Default)]
pub struct Schemas {
    by_kind: BTreeMap<(String, String), Value>,
    patterns: BTreeMap<String, Option<Regex>>,
}

impl Schemas {
    /// Drops nulls and fills in defaults.
    pub fn apply(&mut self, object: &mut Value) -> Faults {
        let text = |field: &str| object[field].as_str().unwrap_or_default().to_owned();
        let schema =
            self.by_kind.entry((text("apiVersion"), text("kind"))).or_insert_with_key(|(v, k)| schema_of(v, k));
        let mut walk = Walk { patterns: &mut self.patterns, faults: Faults::new() };
        walk.value(object, schema, &Field::default());
        walk.faults
    }
}

fn schema_of(api_version: &str, kind: &str) -> Value {
    fn of<T: JsonSchema>() -> Value {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        settings.into_generator().subschema_for::<T>().to_value()
    }
    match kind {
        "Pod" => of::<core::v1::Pod>(),
        "PodTemplate" => of::<core::v1::PodTemplate>(),
        "ReplicationController" => of::<core::v1::ReplicationController>(),
        "LimitRange" => of::<core::v1::LimitRange>(),
        "Namespace" => of::<core::v1::Namespace>(),
        "PersistentVolume" => of::<core::v1::PersistentVolume>(),
        "PersistentVolumeClaim" => of::<core::v1::PersistentVolumeClaim>(),
        "Deployment" => of::<apps::v1::Deployment>(),
        "ReplicaSet" => of::<apps::v1::ReplicaSet>(),
        "StatefulSet" => of::<apps::v1::StatefulSet>(),
        "DaemonSet" => of::<apps::v1::DaemonSet>(),
        "Job" => of::<batch::v1::Job>(),
        "CronJob" => of::<batch::v1::CronJob>(),
        "PodDisruptionBudget" => of::<policy::v1::PodDisruptionBudget>(),
        "StorageClass" => of::<storage::v1::StorageClass>(),
        "HorizontalPodAutoscaler" if api_version.ends_with("v1") => of::<autoscaling::v1::HorizontalPodAutoscaler>(),
        "HorizontalPodAutoscaler" => of::<autoscaling::v2::HorizontalPodAutoscaler>(),
        _ => {
            let custom = crd::all().into_iter().find(|definition| definition.spec.names.kind == kind);
            let schema = custom.and_then(|it| it.spec.versions.into_iter().next()?.schema?.open_api_v3_schema);
            let mut schema = schema.map_or_else(|| json!({"additionalProperties": {}}), |schema| json!(schema));
            schema["properties"]["metadata"] = of::<ObjectMeta>();
            schema
        }
    }
}

struct Walk<'a> {
    patterns: &'a mut BTreeMap<String, Option<Regex>>,
    faults: Faults,
}

impl Walk<'_> {
    fn value(&mut self, value: &mut Value, schema: &Value, field: &Field) {
        let before = self.faults.len();
        let verdict = typed(value, schema, field).and_then(|()| self.bounded(value, schema));
        let is_typed = verdict.is_ok();
        self.faults.extend(verdict.err().map(|why| (field.clone(), why)));
        match value {
            Value::Object(entries) if is_typed => self.object(entries, schema, field),
            Value::Array(items) if is_typed => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(item, &schema["items"], &field.join(index));
                }
            }
            _ => {}
        }
        // A rule over values that are already at fault would only say it again.
        if self.faults.len() == before {
            self.rules(value, schema, field);
        }
    }

    fn object(&mut self, entries: &mut Map<String, Value>, schema: &Value, field: &Field) {
        entries.retain(|_, value| !value.is_null());
        let known = schema["properties"].as_object();
        for (name, property) in known.into_iter().flatten() {
            if let Some(default) = property.get("default").filter(|default| !default.is_null()) {
                entries.entry(name).or_insert_with(|| default.clone());
            }
        }
        let (names, mut misspelt) = (|| known.into_iter().flat_map(Map::keys).map(String::as_str), Vec::new());
        for (name, value) in entries.iter_mut() {
            match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                Some(property) => self.value(value, property, &field.join(name)),
                None if known.is_none() => {}
                None => {
                    misspelt.extend(closest(name, names()));
                    self.faults.push((field.join(name), format!("unknown field{}", hint(name, schema, names()))));
                }
            }
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for name in required.filter(|name| !entries.contains_key(*name) && !misspelt.contains(name)) {
            self.faults.push((field.join(name), "is required".into()));
        }
    }

    fn bounded(&mut self, value: &Value, schema: &Value) -> Result<(), String> {
        if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
            return Err(format!("{value} is not one of {}", choices.iter().filter_map(Value::as_str).join(", ")));
        }
        let (size, least, most, unit) = match value {
            Value::Number(number) => (number.as_f64().unwrap_or(0.0), "minimum", "maximum", ""),
            Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", " character(s)"),
            Value::Array(items) => (items.len() as f64, "minItems", "maxItems", " item(s)"),
            Value::Object(entries) => (entries.len() as f64, "minProperties", "maxProperties", " entries"),
            Value::Null | Value::Bool(_) => return Ok(()),
        };
        let widest = (schema["format"] == "int32").then_some(f64::from(i32::MAX));
        if let Some(least) = schema[least].as_f64().filter(|least| size < *least) {
            return Err(format!("must be at least {least}{unit}, and is {size}"));
        }
        if let Some(most) = schema[most].as_f64().or(widest).filter(|most| size > *most) {
            return Err(format!("must be at most {most}{unit}, and is {size}"));
        }
        let Some((text, pattern)) = value.as_str().zip(schema["pattern"].as_str()) else { return Ok(()) };
        match self.patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok()) {
            Some(shape) if !shape.is_match(text) => Err(format!("{value} {}", describe(pattern, schema))),
            _ => Ok(()),
        }
    }

    fn rules(&mut self, value: &Value, schema: &Value, field: &Field) {
        for rule in schema["x-kubernetes-validations"].as_array().into_iter().flatten() {
            let Some(test) = rule["rule"].as_str().and_then(cel::Rule::parse).filter(|it| !it.holds(value)) else {
                continue;
            };
            // A rule over a whole list or map is mostly broken by one part of it.
            let is_culprit = |part: Value| test.is_about_each() && !test.holds(&part);
            let culprit = match value {
                Value::Array(items) => items.iter().position(|item| is_culprit(json!([item]))).map(|at| at.to_string()),
                Value::Object(all) => all.iter().find(|(key, it)| is_culprit(json!({*key: it}))).map(|it| it.0.clone()),
                _ => None,
            };
            let place = culprit.map_or_else(|| field.clone(), |step| field.join(step));
            self.faults.push((place, rule["message"].as_str().unwrap_or("is not valid").into()));
        }
    }
}

fn typed(value: &mut Value, schema: &Value, field: &Field) -> Result<(), String> {
    let is_either = schema["x-kubernetes-int-or-string"] == true;
    // Kubernetes' own quantities may be fractions, which those of a CRD may not.
    let holds_amounts =
        matches!(field.step_back(1), Some("requests" | "limits" | "overhead" | "default" | "defaultRequest"));
    if is_either && schema.get("anyOf").is_none() && (holds_amounts || value.is_f64()) {
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        match quantity::parse_milli(&text) {
            Ok(..0) => return Err(format!("{value} must not be negative")),
            Ok(_) => *value = text.into(),
            Err(_) => return Err(format!("{value} is not a quantity such as 500m, 2 or 1Gi")),
        }
    }
    let (fits, wanted) = match schema["type"].as_str() {
        _ if is_either => (value.is_string() || value.is_i64(), "a whole number or text"),
        Some("string") => (value.is_string(), "text"),
        Some("integer") => (value.is_i64(), "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("array") => (value.is_array(), "a list"),
        Some("object") => (value.is_object(), "a mapping"),
        _ => (true, ""),
    };
    match value {
        _ if fits => Ok(()),
        Value::Array(_) => Err(format!("must be {wanted}, and is a list")),
        Value::Object(_) => Err(format!("must be {wanted}, and is a mapping")),
        Value::Null => Err(format!("must be {wanted}, and is empty")),
        _ if wanted.ends_with("text") => Err(format!("must be {wanted}, and is read as {value}: put it in quotes")),
        _ => Err(format!("must be {wanted}, and is {value}")),
    }
}

/// A field that is not misspelt is often only indented too little.
fn hint<'a>(name: &str, schema: &Value, siblings: impl Iterator<Item = &'a str>) -> String {
    fn below(name: &str, schema: &Value, depth: usize) -> Option<String> {
        let mut properties = schema["properties"].as_object().into_iter().flatten().filter(|(key, _)| *key != "status");
        properties.find_map(|(key, property)| match property["properties"].get(name) {
            Some(_) => Some(key.clone()),
            None => Some(format!("{key}.{}", below(name, property, depth.checked_sub(1)?)?)),
        })
    }
    match (suggestion(name, siblings), below(name, schema, 2)) {
        (similar, Some(parent)) if similar.is_empty() => format!("; does it belong under {parent}?"),
        (similar, _) => similar,
    }
}

fn describe(pattern: &str, schema: &Value) -> String {
    if pattern.contains("[smh]") {
        let never = if pattern.contains("Never") { ", or Never" } else { "" };
        format!("is not a duration in h, m and s, such as 720h or 1h30m{never}")
    } else if schema["x-kubernetes-int-or-string"] == true {
        "is not a quantity such as 500m, 2 or 1Gi".into()
    } else {
        format!("does not match {pattern}")
    }
}
