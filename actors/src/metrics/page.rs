//! Writes gauges in Prometheus' text format. The exporter's own escaping takes a user's backslash for an escape.

use std::collections::BTreeMap;
use std::fmt::Write;

use joiner_api::resources;

/// The lines of each gauge, which must stay together.
#[derive(Default)]
pub(super) struct Page(BTreeMap<String, String>);

impl Page {
    /// `labels` comes from [`labels`]; several may be joined end to end.
    pub fn add(&mut self, gauge: &str, labels: &str, value: f64) {
        if !self.0.contains_key(gauge) {
            self.0.insert(gauge.into(), format!("# TYPE {gauge} gauge\n"));
        }
        if let Some(lines) = self.0.get_mut(gauge) {
            let _ = match labels.strip_suffix(',') {
                Some(labels) => writeln!(lines, "{gauge}{{{labels}}} {value}"),
                None => writeln!(lines, "{gauge} {value}"),
            };
        }
    }

    pub fn finish(self) -> String {
        self.0.into_values().collect()
    }
}

/// Each label ends in a comma. An empty one is left out, which means the same to Prometheus.
pub(super) fn labels<'a>(pairs: impl IntoIterator<Item = (impl AsRef<str>, &'a str)>) -> String {
    let mut text = String::new();
    for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        text.extend([key.as_ref(), "=\""]);
        for character in value.chars() {
            match character {
                '\n' => text.push_str("\\n"),
                '\\' | '"' => text.extend(['\\', character]),
                _ => text.push(character),
            }
        }
        text.push_str("\",");
    }
    text
}

/// A resource's name as a label value.
pub(super) fn resource_type(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

/// CPU in cores, and the rest as it is counted.
pub(super) fn amount(name: &str, amount: i64) -> f64 {
    if name == resources::CPU { amount as f64 / 1000.0 } else { amount as f64 }
}
