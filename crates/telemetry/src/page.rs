//! Writes gauges in Prometheus' text format. The exporter's own escaping takes a user's backslash for an escape.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Write};

use joiner_api::resources;

/// One value of a gauge.
#[derive(Debug, Clone, PartialEq)]
pub struct Series {
    pub(crate) labels: String,
    pub(crate) value: f64,
}

impl Series {
    pub fn new(pairs: &[(&str, &str)], value: f64) -> Self {
        Self { labels: labels(pairs.iter().copied()), value }
    }
}

/// The lines of each gauge must stay together. Gauges with few series are gathered until the end, and those with a
/// series for each node or pod are written out one after the other, because together they can take hundreds of megabytes.
pub(crate) struct Page<'a> {
    out: &'a mut dyn Write,
    gathered: BTreeMap<&'static str, String>,
}

/// One metric on its way out.
pub(crate) struct Metric<'a> {
    out: &'a mut dyn Write,
    name: &'a str,
    /// What is not written yet, which at first is its heading.
    text: String,
}

impl<'a> Page<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, gathered: BTreeMap::new() }
    }

    /// `labels` comes from [`labels`]; several may be joined end to end.
    pub fn add(&mut self, gauge: &'static str, labels: &str, value: f64) {
        push_line(self.gathered.entry(gauge).or_insert_with(|| heading(gauge, "gauge")), [gauge, ""], &[labels], value);
    }

    /// At most once for each name.
    pub fn stream<'b>(&'b mut self, name: &'b str) -> Metric<'b> {
        self.stream_as(name, "gauge")
    }

    pub fn stream_as<'b>(&'b mut self, name: &'b str, kind: &str) -> Metric<'b> {
        Metric { out: &mut *self.out, name, text: heading(name, kind) }
    }

    pub fn finish(self) -> io::Result<()> {
        self.gathered.values().try_for_each(|lines| self.out.write_all(lines.as_bytes()))
    }
}

impl Metric<'_> {
    pub fn add(&mut self, labels: &[&str], value: f64) -> io::Result<()> {
        self.add_part("", labels, value)
    }

    /// Such as a histogram's `_sum`.
    pub fn add_part(&mut self, suffix: &str, labels: &[&str], value: f64) -> io::Result<()> {
        push_line(&mut self.text, [self.name, suffix], labels, value);
        let written = self.out.write_all(self.text.as_bytes());
        self.text.clear();
        written
    }
}

fn heading(name: &str, kind: &str) -> String {
    format!("# TYPE {name} {kind}\n")
}

fn push_line(text: &mut String, [name, suffix]: [&str; 2], labels: &[&str], value: f64) {
    text.extend([name, suffix, "{"]);
    text.extend(labels.iter().copied());
    // Either the last label's comma, or the brace that no label followed.
    if text.pop() == Some(',') {
        text.push('}');
    }
    let _ = writeln!(text, " {value}");
}

/// Each label ends in a comma. An empty one is left out, which means the same to Prometheus.
pub(crate) fn labels<'a>(pairs: impl IntoIterator<Item = (impl AsRef<str>, &'a str)>) -> String {
    let mut text = String::with_capacity(128);
    for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        text.extend([key.as_ref(), "=\""]);
        if value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            text.push_str(&value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        } else {
            text.push_str(value);
        }
        text.push_str("\",");
    }
    text
}

/// A resource's name as a label value.
pub(crate) fn resource_type(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

/// CPU in cores, and the rest as it is counted.
pub(crate) fn amount(name: &str, amount: i64) -> f64 {
    if name == resources::CPU { amount as f64 / 1000.0 } else { amount as f64 }
}
