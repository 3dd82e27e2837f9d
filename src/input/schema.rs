//! Defaults and validation by schema: the CRDs' own for custom resources, and Kubernetes' OpenAPI for the rest.

mod wording;

use std::collections::BTreeMap;

use itertools::Itertools;
use joiner_api::{crd, quantity};
use jsonschema::PatternOptions;
use jsonschema::error::ValidationErrorKind;
use k8s_openapi::api::{apps, autoscaling, batch, core, policy, resource, scheduling, storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cel::CompiledSchema;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Value, json};

use super::Field;

pub type Faults = Vec<(Field, String)>;

const RULES: &str = "x-kubernetes-validations";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";

/// Each is compiled when it is first needed.
#[derive(Default)]
pub struct Schemas(BTreeMap<(String, String), Schema>);

struct Schema {
    source: Value,
    shape: jsonschema::Validator,
    /// Only custom resources have CEL rules.
    rules: Option<CompiledSchema>,
}

impl Schemas {
    /// Drops nulls and fills in defaults.
    pub fn apply(&mut self, object: &mut Value) -> Faults {
        let text = |field: &str| object[field].as_str().unwrap_or_default().to_owned();
        let key = (text("apiVersion"), text("kind"));
        self.0.entry(key).or_insert_with_key(|(version, kind)| Schema::new(version, kind)).apply(object)
    }
}

impl Schema {
    fn new(api_version: &str, kind: &str) -> Self {
        let built_in = built_in(api_version, kind);
        let is_custom = built_in.is_none();
        let mut schema = built_in.unwrap_or_else(|| custom(kind));
        RecursiveTransform(spell_out).transform(&mut schema);
        let source = schema.to_value();
        let options =
            jsonschema::options().should_validate_formats(false).with_pattern_options(PatternOptions::regex());
        let shape = options.build(&source).expect("the schemas are generated");
        Self { shape, rules: is_custom.then(|| kube_cel::compile_schema(&source)), source }
    }

    fn apply(&self, object: &mut Value) -> Faults {
        let mut faults = BTreeMap::new();
        normalize(object, &self.source, &Field::default(), &mut faults);
        // Only the first fault of a field is told, and the wrong type explains any other.
        let errors = self.shape.iter_errors(object);
        let errors = errors.sorted_by_key(|error| !matches!(error.kind(), ValidationErrorKind::Type { .. }));
        let mut sound = object.clone();
        for error in errors {
            let field = error.instance_path().segments().fold(Field::default(), |field, step| field.join(step));
            for (place, why) in wording::explain(&error, &field, self.at(&field)) {
                // A rule could take very long over a list that is past its limit.
                if let Some(value) = sound.pointer_mut(error.instance_path().as_str()).filter(|_| place == field) {
                    value.take();
                }
                faults.entry(place).or_insert(why);
            }
        }
        let mut faults = Faults::from_iter(faults);
        self.check_rules(&sound, &mut faults);
        faults
    }

    fn check_rules(&self, object: &Value, faults: &mut Faults) {
        let errors = self.rules.as_ref().and_then(|rules| kube_cel::validate_compiled(rules, object, None).err());
        let by_field = errors.into_iter().flatten().map(|error| (Field::from(error.field_path.as_str()), error.rule));
        // The innermost come first. A rule over values that are already at fault would only say it again.
        for (field, broken) in by_field.into_group_map().into_iter().sorted().rev() {
            if !faults.iter().any(|(faulty, _)| faulty.is_within(&field)) {
                // The library drops the message of a rule that cannot be evaluated, as `int('x')` cannot.
                let rules = self.at(&field)[RULES].as_array().into_iter().flatten();
                faults.extend(rules.filter(|rule| broken.iter().any(|text| rule["rule"] == *text)).map(|rule| {
                    let place = culprit(rule, field.of(object)).map_or_else(|| field.clone(), |step| field.join(step));
                    (place, rule["message"].as_str().unwrap_or("is not valid").into())
                }));
            }
        }
    }

    fn at(&self, field: &Field) -> &Value {
        field.steps().fold(&self.source, part)
    }
}

fn part<'s>(schema: &'s Value, step: &str) -> &'s Value {
    schema["properties"].get(step).or(schema.get("items")).unwrap_or(&schema["additionalProperties"])
}

/// A rule over each part of a list or a map is mostly broken by one of them.
fn culprit(rule: &Value, whole: &Value) -> Option<String> {
    rule["rule"].as_str().filter(|text| text.starts_with("self.all("))?;
    let alone = kube_cel::compile_schema(&json!({RULES: [rule], "additionalProperties": true}));
    let breaks = |part: Value| kube_cel::validate_compiled(&alone, &part, None).is_err();
    match whole {
        Value::Array(items) => items.iter().position(|item| breaks(json!([item]))).map(|index| index.to_string()),
        _ => whole.as_object()?.iter().find(|(key, it)| breaks(json!({*key: it}))).map(|(key, _)| key.clone()),
    }
}

/// What the API server does before it validates. `kube_cel::apply_defaults` would keep nulls, and would not fill in
/// the defaults within a default.
fn normalize(value: &mut Value, schema: &Value, field: &Field, faults: &mut BTreeMap<Field, String>) {
    // Kubernetes' own quantities may be fractions. Those of a CRD may not, and have a pattern.
    let holds_amounts =
        matches!(field.step_back(1), Some("requests" | "limits" | "overhead" | "default" | "defaultRequest"));
    if schema[INT_OR_STRING] == true && schema.get("pattern").is_none() && (holds_amounts || value.is_f64()) {
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        match quantity::parse_milli(&text) {
            Ok(..0) => faults.extend([(field.clone(), format!("{value} must not be negative"))]),
            Ok(_) => *value = text.into(),
            Err(_) => faults.extend([(field.clone(), format!("{value} {}", wording::NO_QUANTITY))]),
        }
    }
    // JSON Schema takes 1e16 for an integer.
    if schema["type"] == "integer" && value.as_f64().is_some_and(|it| value.is_f64() && it.fract() == 0.0) {
        faults.insert(field.clone(), format!("must be a whole number, and is {value}"));
    }
    match value {
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            let properties = schema["properties"].as_object().into_iter().flatten();
            for (name, property) in properties.filter(|(_, property)| !property["default"].is_null()) {
                entries.entry(name).or_insert_with(|| property["default"].clone());
            }
            entries.iter_mut().for_each(|(name, it)| normalize(it, part(schema, name), &field.join(name), faults));
        }
        Value::Array(items) => (items.iter_mut().enumerate())
            .for_each(|(index, item)| normalize(item, &schema["items"], &field.join(index), faults)),
        _ => {}
    }
}

/// Says in JSON Schema what Kubernetes takes as understood.
fn spell_out(schema: &mut schemars::Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if keywords.contains_key("properties") {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    if keywords.contains_key(INT_OR_STRING) {
        keywords.remove("anyOf");
        keywords.insert("type".into(), json!(["integer", "string"]));
    }
    if keywords.contains_key(INT_OR_STRING) || keywords.get("type").is_some_and(|it| it == "integer") {
        let is_narrow = keywords.get("format").is_some_and(|it| it == "int32");
        keywords.entry("maximum").or_insert(if is_narrow { i32::MAX.into() } else { i64::MAX.into() });
        keywords.entry("minimum").or_insert(i64::MIN.into());
    }
}

fn of<T: JsonSchema>() -> schemars::Schema {
    SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator().subschema_for::<T>()
}

fn built_in(api_version: &str, kind: &str) -> Option<schemars::Schema> {
    Some(match kind {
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
        "ResourceClaimTemplate" => of::<resource::v1::ResourceClaimTemplate>(),
        "PodGroup" => of::<scheduling::v1beta1::PodGroup>(),
        "StorageClass" => of::<storage::v1::StorageClass>(),
        "HorizontalPodAutoscaler" if api_version.ends_with("v1") => of::<autoscaling::v1::HorizontalPodAutoscaler>(),
        "HorizontalPodAutoscaler" => of::<autoscaling::v2::HorizontalPodAutoscaler>(),
        _ => return None,
    })
}

/// Of a kind that has no CRD here, only the metadata is checked.
fn custom(kind: &str) -> schemars::Schema {
    let mut definitions = crd::all().into_iter().chain([crd::provisioning_request()]);
    let definition = definitions.find(|definition| definition.spec.names.kind == kind);
    let schema = definition.and_then(|it| it.spec.versions.into_iter().next()?.schema?.open_api_v3_schema);
    let mut schema = schema.map_or_else(|| json!({"additionalProperties": {}}), |schema| json!(schema));
    schema["properties"]["metadata"] = of::<ObjectMeta>().to_value();
    schema.try_into().expect("it is an object")
}
