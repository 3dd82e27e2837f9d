//! What the API server or the controller would refuse although the schema admits it.

use std::sync::LazyLock;

use joiner_api::ec2_node_class::{EC2NodeClassSpec, Formulas};
use joiner_api::validation::{self, Invalid, is_label_value, is_qualified_name};
use joiner_cluster::Resource;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::manifest::is_placeholder;
use super::schema::Faults;
use super::{Field, Manifest, Remark, Role};

const EFFECTS: [&str; 4] = ["NoSchedule", "PreferNoSchedule", "NoExecute", ""];
const NODE_OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

pub fn faults(manifest: &Manifest) -> Faults {
    let mut check = Check { manifest, faults: Faults::new() };
    check.name();
    if manifest.value["spec"]["replicas"].as_i64().is_some_and(i64::is_negative) {
        check.fault("spec.replicas".into(), "must not be negative");
    }
    let minimum = Field::from("spec.schedulingPolicy.gang.minCount");
    if manifest.get(&minimum).as_i64().is_some_and(|pods| pods < 1) {
        check.fault(minimum, "must be at least 1");
    }
    match manifest.role {
        Role::Watched(Resource::Pools) => check.as_controller(validation::validate_pool),
        Role::Watched(Resource::Overlays) => check.as_controller(validation::validate_overlay),
        Role::Watched(Resource::NodeClasses) => check.as_controller(validate_kubelet),
        _ => manifest.template().into_iter().for_each(|template| check.pod(&template)),
    }
    check.faults
}

/// What depends on the gates and the instance types is judged with those.
fn validate_kubelet(class: &EC2NodeClassSpec) -> Result<(), Invalid> {
    let compiles = || Formulas::compile(&class.kubelet, true).map(drop);
    class.kubelet.validate(class.effective_family()).and_then(|()| compiles()).map_err(|fault| Invalid(fault.faults))
}

/// A placeholder where any text is valid, as in a role's name. User data is a script, and has its own.
pub fn unrendered(manifest: &Manifest) -> Option<Remark> {
    let is_custom =
        matches!(manifest.role, Role::Watched(Resource::Pools | Resource::NodeClasses | Resource::Overlays));
    let mut found = None;
    visit(&manifest.value["spec"], &"spec".into(), &mut |field, value| {
        let text = value.as_str().filter(|text| is_placeholder(text) && field.step_back(0) != Some("userData"));
        if let Some(text) = text.filter(|_| is_custom && found.is_none()) {
            found = Some(manifest.remark(field, format!("{text:?} looks like an unrendered template")));
        }
    });
    found
}

fn visit(value: &Value, field: &Field, see: &mut dyn FnMut(&Field, &Value)) {
    see(field, value);
    match value {
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| visit(item, &field.join(index), see)),
        Value::Object(entries) => entries.iter().for_each(|(key, entry)| visit(entry, &field.join(key), see)),
        _ => {}
    }
}

struct Check<'a> {
    manifest: &'a Manifest,
    faults: Faults,
}

impl Check<'_> {
    fn fault(&mut self, field: Field, why: impl Into<String>) {
        self.faults.push((field, why.into()));
    }

    fn name(&mut self) {
        static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
                .expect("a constant pattern")
        });
        match self.manifest.name() {
            "" if self.manifest.value["metadata"]["generateName"].is_string() => {}
            "" => self.fault("metadata.name".into(), "is required"),
            name if name.len() <= 253 && SHAPE.is_match(name) => {}
            _ => self.fault("metadata.name".into(), "must be at most 253 lower-case letters, digits, '-' and '.'"),
        }
    }

    fn as_controller<Spec: for<'de> Deserialize<'de>>(&mut self, validate: fn(&Spec) -> Result<(), Invalid>) {
        match Spec::deserialize(&self.manifest.value["spec"]).map(|spec| validate(&spec)) {
            Ok(Ok(())) => {}
            Ok(Err(Invalid(faults))) => {
                for fault in &faults {
                    let (field, why) = fault.split_once(": ").unwrap_or(("spec", fault));
                    self.fault(field.into(), why);
                }
            }
            Err(error) => self.fault("spec".into(), error.to_string()),
        }
    }

    fn pod(&mut self, template: &Field) {
        let (manifest, spec) = (self.manifest, template.join("spec"));
        let each =
            |field: Field| (0..manifest.get(&field).as_array().map_or(0, Vec::len)).map(move |at| field.join(at));
        if each(spec.join("containers")).next().is_none() {
            self.fault(spec.join("containers"), "is required");
        }
        self.labels(&template.join("metadata").join("labels"));
        self.labels(&spec.join("nodeSelector"));
        for container in each(spec.join("containers")).chain(each(spec.join("initContainers"))) {
            self.requests(&container.join("resources"));
        }
        for toleration in each(spec.join("tolerations")) {
            self.one_of(toleration.join("operator"), &["Equal", "Exists", "Gt", "Lt", ""]);
            self.one_of(toleration.join("effect"), &EFFECTS);
        }
        for spread in each(spec.join("topologySpreadConstraints")) {
            self.one_of(spread.join("whenUnsatisfiable"), &["DoNotSchedule", "ScheduleAnyway"]);
            if manifest.get(&spread)["maxSkew"].as_i64() < Some(1) {
                self.fault(spread.join("maxSkew"), "must be at least 1");
            }
        }
        let affinity = spec.join("affinity");
        visit(manifest.get(&affinity), &affinity, &mut |field, _| {
            if field.step_back(0) == Some("operator") {
                self.one_of(field.clone(), &NODE_OPERATORS);
            }
        });
        let labels = &manifest.get(template)["metadata"]["labels"];
        let selector = Field::from("spec.selector.matchLabels");
        for (key, value) in manifest.get(&selector).as_object().into_iter().flatten() {
            if labels[key] != *value {
                self.fault(selector.join(key), "does not match the labels of the template");
            }
        }
    }

    fn labels(&mut self, field: &Field) {
        for (key, value) in self.manifest.get(field).as_object().into_iter().flatten() {
            if !is_qualified_name(key) {
                self.fault(field.join(key), "is not a valid label key");
            } else if !value.as_str().is_some_and(is_label_value) {
                self.fault(field.join(key), format!("{value} is not a valid label value"));
            }
        }
    }

    fn requests(&mut self, resources: &Field) {
        let stated = self.manifest.get(resources);
        let amount = |value: &Value| joiner_api::quantity::parse_milli(value.as_str()?).ok();
        for (name, request) in stated["requests"].as_object().into_iter().flatten() {
            let (field, limit) = (resources.join("requests").join(name), &stated["limits"][name]);
            let is_known = ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str());
            if !is_known && !name.contains('/') && !joiner_api::resources::is_huge_pages(name) {
                self.fault(field, "is not cpu, memory, ephemeral-storage, or a resource such as nvidia.com/gpu");
            } else if amount(limit).is_some_and(|limit| amount(request) > Some(limit)) {
                self.fault(field, format!("{request} is more than the limit of {limit}"));
            }
        }
    }

    fn one_of(&mut self, field: Field, choices: &[&str]) {
        if let Some(found) = self.manifest.get(&field).as_str().filter(|found| !choices.contains(found)) {
            self.fault(field, format!("{found:?} is not one of {}", choices.join(", ").trim_end_matches(", ")));
        }
    }
}
