//! Manifests as people have them, read as an API server would take them: with defaults, or with every mistake named.

mod kinds;
mod manifest;
mod rules;
mod schema;
mod sources;
mod yaml;

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

pub use self::kinds::Role;
pub use self::manifest::{Field, Manifest, Remark};
use self::schema::Schemas;
use self::sources::Source;
use self::yaml::Lines;
use crate::output::Failure;

#[derive(Default)]
pub struct Input {
    /// In order of kind, namespace and name, so that the order of files plays no part.
    pub manifests: Vec<Manifest>,
    pub warnings: Vec<Remark>,
    /// The custom kinds that were passed over, and show no sign of making pods.
    pub podless: BTreeSet<String>,
}

#[derive(Default)]
struct Reader {
    namespace: String,
    schemas: Schemas,
    manifests: BTreeMap<(String, String, String), Manifest>,
    objects: usize,
    mistakes: Vec<Remark>,
    podless: BTreeSet<String>,
    /// Read last, as what they refer to may come later.
    referring: Vec<Manifest>,
    warnings: Vec<Remark>,
}

/// `namespace` is for the objects that name none.
pub fn read(paths: &[PathBuf], recursive: bool, namespace: &str) -> Result<Input, Failure> {
    let mut reader = Reader { namespace: namespace.into(), ..Reader::default() };
    for path in paths {
        let before = reader.objects + reader.mistakes.len();
        for source in sources::under(path, recursive).map_err(Failure::input)? {
            reader.read(&source, &source.text().map_err(Failure::input)?);
        }
        // What a failed `helm template` leaves in a pipe must not pass for a plan.
        if (paths.len() == 1 || path == "-") && reader.objects + reader.mistakes.len() == before {
            return Err(Failure::mistakes([sources::describe_empty(path, recursive)]));
        }
    }
    reader.finish()
}

/// For manifests that Joiner itself carries.
pub fn read_built_in(name: &str, text: &str) -> Result<Input, Failure> {
    let mut reader = Reader { namespace: "default".into(), ..Reader::default() };
    reader.read(&Source::built_in(name), text);
    reader.finish()
}

impl Reader {
    fn read(&mut self, source: &Source, text: &str) {
        match yaml::documents(text) {
            Ok(documents) => documents.into_iter().for_each(|(value, lines)| self.take(source, value, lines)),
            Err(fault) => self.mistakes.push(Remark::at(&source.name, fault.line, fault.message)),
        }
    }

    fn take(&mut self, source: &Source, mut value: Value, lines: Arc<Lines>) {
        let kind = value["kind"].as_str().unwrap_or_default().to_owned();
        let item_kind = kind.strip_suffix("List").filter(|_| value.get("items").is_some() || kind == "List");
        if let Some(item_kind) = item_kind {
            // The API leaves the kind out of the items of a typed list.
            let (version, mut items) = (value["apiVersion"].clone(), value["items"].take());
            let objects = items.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
            for item in objects.filter(|_| !item_kind.is_empty()) {
                item.entry("kind").or_insert(item_kind.into());
                item.entry("apiVersion").or_insert(version.clone());
            }
            return self.take(source, items, Lines::child(&lines, "items"));
        }
        match value {
            Value::Null => {}
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.take(source, item, Lines::child(&lines, &index.to_string()));
                }
            }
            value if value.get("kind").or(value.get("apiVersion")).is_none() => {
                let what = "this is not a Kubernetes object: it has no apiVersion and no kind";
                // A folder may well hold a chart's values or a tool's settings.
                let list = if source.is_named { &mut self.mistakes } else { &mut self.warnings };
                list.push(Remark::at(&source.name, lines.line, what));
            }
            value => self.admit(Manifest::new(&source.name, value, lines)),
        }
    }

    fn admit(&mut self, mut manifest: Manifest) {
        self.objects += 1;
        manifest.role = match kinds::role_of(&manifest) {
            Ok(Some(role)) => role,
            Ok(None) => {
                let warning = kinds::unplanned(&manifest);
                self.podless.extend((warning.is_none() && kinds::is_custom(&manifest)).then(|| manifest.kind().into()));
                return self.warnings.extend(warning);
            }
            Err(mistake) => return self.mistakes.push(mistake),
        };
        manifest.forget_server_fields();
        let spec = &manifest.value["spec"];
        if manifest.kind() == "Rollout"
            && spec["workloadRef"].is_object()
            && spec["template"]["spec"]["containers"].is_null()
        {
            manifest.settle_identity(&self.namespace, self.objects);
            return self.referring.push(manifest);
        }
        let mut faults = self.schemas.apply(&mut manifest.value);
        if faults.is_empty() {
            faults = rules::faults(&manifest);
        }
        if !faults.is_empty() {
            let mut found: Vec<_> = faults.iter().map(|(field, why)| manifest.mistake(field, why)).collect();
            found.sort_by_key(|mistake| mistake.line);
            return self.mistakes.extend(found);
        }
        self.warnings.extend(rules::unrendered(&manifest));
        manifest.settle_identity(&self.namespace, self.objects);
        let key = (manifest.kind().to_owned(), manifest.namespace().to_owned(), manifest.name().to_owned());
        if let Some(first) = self.manifests.get(&key).filter(|first| first.value != manifest.value) {
            let what = format!("it replaces the one at {}, as it would with kubectl apply", first.place());
            self.warnings.push(manifest.remark(&Field::default(), what));
        }
        self.manifests.insert(key, manifest);
    }

    /// An Argo Rollout may take its template from a Deployment, and may then scale that down.
    fn follow_reference(&mut self, mut rollout: Manifest) {
        let reference =
            rollout.value["spec"].as_object_mut().and_then(|spec| spec.remove("workloadRef")).unwrap_or_default();
        let [kind, name] = ["kind", "name"].map(|field| reference[field].as_str().unwrap_or_default().to_owned());
        let why = format!("its pods are left out, because {kind} {name} is not in the input");
        let Some(source) = self.manifests.get_mut(&(kind, rollout.namespace().to_owned(), name)) else {
            return self.warnings.push(rollout.remark(&"spec.workloadRef".into(), why));
        };
        rollout.value["spec"]["template"] = source.get(&source.template().unwrap_or_default()).clone();
        if reference["scaleDown"].as_str().is_some_and(|when| when != "never") && source.role == Role::Workload {
            source.value["spec"]["replicas"] = 0.into();
        }
        self.admit(rollout);
    }

    fn finish(mut self) -> Result<Input, Failure> {
        std::mem::take(&mut self.referring).into_iter().for_each(|rollout| self.follow_reference(rollout));
        if self.mistakes.is_empty() {
            Ok(Input {
                manifests: self.manifests.into_values().collect(),
                warnings: self.warnings,
                podless: self.podless,
            })
        } else {
            Err(Failure::mistakes(self.mistakes))
        }
    }
}
