//! One object of a file, and what can be said about a field of it.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::kinds::{self, Role};
use super::yaml::{Lines, TEMPLATE};

#[derive(Debug, Clone)]
pub struct Manifest {
    pub value: Value,
    pub role: Role,
    /// A pod or a Job whose status says that it has run to its end.
    pub has_ended: bool,
    file: String,
    lines: Arc<Lines>,
}

/// The way from an object to one of its values.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Field(Vec<String>);

/// A mistake or a warning, with as much of its place as is known.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Remark {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub object: Option<String>,
    pub field: Option<String>,
    pub message: String,
}

impl Manifest {
    pub(super) fn new(file: &str, value: Value, lines: Arc<Lines>) -> Self {
        let status = &value["status"];
        let has_ended =
            matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) || status["completionTime"].is_string();
        Self { value, role: Role::Context, has_ended, file: file.into(), lines }
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.value["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.lines.line)
    }

    pub fn get(&self, field: &Field) -> &Value {
        field.of(&self.value)
    }

    /// Where the template of its pods is. A Pod is its own.
    pub fn template(&self) -> Option<Field> {
        match self.kind() {
            "Pod" => Some(Field::default()),
            "PodTemplate" => Some("template".into()),
            "CronJob" => Some("spec.jobTemplate.spec.template".into()),
            kind => (self.role == Role::Workload || kind == "DaemonSet").then(|| "spec.template".into()),
        }
    }

    pub fn remark(&self, field: &Field, message: impl Into<String>) -> Remark {
        Remark {
            object: Some(format!("{} {}", self.kind(), self.name()).trim().to_owned()).filter(|it| !it.is_empty()),
            field: (!field.0.is_empty()).then(|| field.to_string()),
            ..Remark::at(&self.file, self.lines.find(&field.0), message)
        }
    }

    /// A value that is wrong because it was never filled in is named as such.
    pub(super) fn mistake(&self, field: &Field, message: &str) -> Remark {
        match self.get(field).as_str().filter(|text| is_placeholder(text)) {
            Some(text) => self.remark(field, format!("{text:?}: {TEMPLATE}")),
            None => self.remark(field, message),
        }
    }

    /// Makes what `kubectl get` printed the same as what was applied.
    pub(super) fn forget_server_fields(&mut self) {
        const SERVERS: [&str; 8] = [
            "managedFields",
            "uid",
            "resourceVersion",
            "generation",
            "selfLink",
            "creationTimestamp",
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
        ];
        self.value.as_object_mut().map(|object| object.remove("status"));
        if let Some(metadata) = self.value.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|key, _| !SERVERS.contains(&key.as_str()));
        }
    }

    /// `serial` tells apart the objects that leave their name to the server.
    pub(super) fn settle_identity(&mut self, namespace: &str, serial: usize) {
        let is_namespaced = kinds::is_namespaced(self.kind());
        let own = Some(self.namespace()).filter(|own| !own.is_empty()).unwrap_or(namespace).to_owned();
        let metadata = &mut self.value["metadata"];
        metadata["namespace"] = if is_namespaced { own } else { String::new() }.into();
        if let (None, Some(start)) = (metadata["name"].as_str(), metadata["generateName"].as_str()) {
            metadata["name"] = format!("{start}{serial}").into();
        }
    }
}

pub(super) fn is_placeholder(text: &str) -> bool {
    text.contains("{{") || text.contains("${") || text.contains("$(") || text.starts_with('$')
}

impl Field {
    pub fn join(&self, step: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([step.to_string()]).collect())
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(super) fn is_within(&self, outer: &Self) -> bool {
        self.0.starts_with(&outer.0)
    }

    /// Null where the object has no such field.
    pub(super) fn of<'v>(&self, object: &'v Value) -> &'v Value {
        self.steps().fold(object, |value, step| match (value, step.parse::<usize>()) {
            (Value::Array(_), Ok(index)) => &value[index],
            _ => &value[step],
        })
    }

    /// Counts back from the last step, which is 0.
    pub(super) fn step_back(&self, steps: usize) -> Option<&str> {
        self.0.iter().rev().nth(steps).map(String::as_str)
    }
}

impl From<&str> for Field {
    /// From text such as `spec.taints[0].key`.
    fn from(text: &str) -> Self {
        Self(text.split(['.', '[', ']']).filter(|step| !step.is_empty()).map(Into::into).collect())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, step)| match step.parse::<usize>() {
            Ok(_) => write!(f, "[{step}]"),
            Err(_) if step.contains(['.', ' ']) => write!(f, "[{step:?}]"),
            Err(_) => write!(f, "{}{step}", if index == 0 { "" } else { "." }),
        })
    }
}

impl Remark {
    pub(super) fn at(file: &str, line: usize, message: impl Into<String>) -> Self {
        Self { file: Some(file.into()), line: Some(line), message: message.into(), ..Self::default() }
    }

    /// About an object that is in no file.
    pub fn about(object: impl Into<String>, message: impl Into<String>) -> Self {
        Self { object: Some(object.into()), message: message.into(), ..Self::default() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((file, line)) = self.file.as_ref().zip(self.line) {
            write!(f, "{file}:{line}: ")?;
        }
        [&self.object, &self.field].into_iter().flatten().try_for_each(|part| write!(f, "{part}: "))?;
        f.write_str(&self.message)
    }
}
