//! YAML or JSON as kubectl reads it, with the line of every value.
//!
//! It builds on `serde-saphyr`'s events, because that crate's deserializer does not say where a repeated key came first.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

/// Far deeper than any manifest, and shallow enough for the stack.
const DEEPEST: usize = 100;
/// How much the anchors and aliases of one file may copy, counting a value as its text and a little more.
const MOST_COPIED_MIB: usize = 32;
const VALUE_BYTES: usize = 32;

pub const TEMPLATE: &str = "this is an unrendered template: render it first, as with `helm template` or `envsubst`";

/// Where a value starts, and where its parts do. An entry of a mapping starts at its key.
#[derive(Debug, Default, Clone)]
pub struct Lines {
    pub line: usize,
    children: BTreeMap<String, Arc<Lines>>,
}

impl Lines {
    /// The parent, if there is no such part.
    pub fn child(parent: &Arc<Self>, step: &str) -> Arc<Self> {
        parent.children.get(step).unwrap_or(parent).clone()
    }

    /// The line of the last of the steps that exists.
    pub fn find(&self, steps: &[String]) -> usize {
        let below = steps.split_first().and_then(|(step, rest)| Some(self.children.get(step)?.find(rest)));
        below.unwrap_or(self.line)
    }
}

pub struct Fault {
    pub line: usize,
    pub message: String,
}

#[derive(Clone, Default)]
struct Node {
    value: Value,
    lines: Lines,
    bytes: usize,
    height: usize,
}

pub fn documents(text: &str) -> Result<Vec<(Value, Arc<Lines>)>, Fault> {
    let (mut all, mut lines_before) = (Vec::new(), 0);
    for part in json_values(text).unwrap_or_else(|| vec![text]) {
        let mut reader =
            Reader { events: Parser::new_from_str(part), lines_before, anchors: BTreeMap::new(), copied: 0 };
        reader.read_into(&mut all).map_err(|fault| blame_template(fault, text))?;
        lines_before += part.matches('\n').count();
    }
    Ok(all)
}

/// JSON values that follow each other, as `jq` prints them, are not YAML.
fn json_values(text: &str) -> Option<Vec<&str>> {
    let (mut stream, mut parts, mut start) = (serde_json::Deserializer::from_str(text).into_iter(), Vec::new(), 0);
    while let Some(value) = stream.next() {
        let IgnoredAny = value.ok()?;
        parts.push(&text[std::mem::replace(&mut start, stream.byte_offset())..start]);
    }
    Some(parts)
}

/// A parser may stumble some lines after the action of a template.
fn blame_template(fault: Fault, text: &str) -> Fault {
    let is_action = |&(line, number): &(&str, usize)| {
        let line = line.trim_start();
        let opens = |marker: &str| line.starts_with(marker) || (number == fault.line && line.contains(marker));
        !line.starts_with('#') && (opens("{{") || opens("{%") || opens("%{") || opens("${") || opens("<%"))
    };
    let found = text.lines().zip(1..).take(fault.line + 1).find(is_action).map(|(_, line)| line);
    match found.filter(|_| !fault.message.contains("the limit")) {
        Some(line) => Fault { line, message: TEMPLATE.into() },
        None => blame_space(fault, text),
    }
}

/// Text that is copied from a web page often has these, and they look like any other space.
fn blame_space(fault: Fault, text: &str) -> Fault {
    let mut near = text.lines().zip(1..).take(fault.line).skip(fault.line.saturating_sub(2));
    match near.find(|(line, _)| line.contains('\u{a0}')) {
        Some((_, line)) => Fault { message: format!("{} (line {line} has a no-break space)", fault.message), ..fault },
        None => fault,
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    anchors: BTreeMap<usize, Node>,
    copied: usize,
}

impl<'a> Reader<'a> {
    fn read_into(&mut self, documents: &mut Vec<(Value, Arc<Lines>)>) -> Result<(), Fault> {
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(()),
                (event, line) => {
                    let Node { value, lines, .. } = self.node(event, line, 0)?;
                    documents.push((value, lines.into()));
                }
            }
        }
    }

    /// The next event that starts or ends a value.
    fn next(&mut self) -> Result<(Event<'a>, usize), Fault> {
        for outcome in self.events.by_ref() {
            let (event, span) = outcome.map_err(|error| {
                let line = error.marker().line() + self.lines_before;
                // The parser has a limit of its own, which it can reach while it looks ahead.
                match error.info() {
                    why if why.contains("recursion limit") => too_deep(line),
                    why => Fault { line, message: format!("this is not valid YAML or JSON: {why}") },
                }
            })?;
            if event.is_node() || matches!(event, Event::MappingEnd | Event::SequenceEnd) {
                return Ok((event, span.start.line() + self.lines_before));
            }
        }
        Ok((Event::StreamEnd, self.lines_before))
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, Fault> {
        if depth > DEEPEST {
            return Err(too_deep(line));
        }
        let mut node = Node { lines: Lines { line, ..Lines::default() }, bytes: VALUE_BYTES, ..Node::default() };
        let anchor = event.anchor_id().filter(|&id| id > 0);
        match event {
            Event::Scalar(text, style, _, tag) => {
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix() == "str");
                node.bytes += text.len();
                node.value = if is_text { text.into() } else { plain(&text) };
            }
            Event::Alias(id) => {
                let circular = || Fault { line, message: "an alias stands within its own anchor".into() };
                self.charge(self.anchors.get(&id).ok_or_else(circular)?.bytes, line)?;
                node = self.anchors[&id].clone();
                return if depth + node.height > DEEPEST { Err(too_deep(line)) } else { Ok(node) };
            }
            Event::SequenceStart(..) => self.sequence(&mut node, depth)?,
            Event::MappingStart(..) => self.mapping(&mut node, depth)?,
            _ => return Err(Fault { line, message: "this is not valid YAML or JSON: it ends too soon".into() }),
        }
        if let Some(id) = anchor {
            self.charge(node.bytes, line)?;
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn sequence(&mut self, node: &mut Node, depth: usize) -> Result<(), Fault> {
        let mut items = Vec::new();
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::SequenceEnd) {
                node.value = items.into();
                return Ok(());
            }
            let item = self.node(event, line, depth + 1)?;
            node.count(&item);
            node.lines.children.insert(items.len().to_string(), item.lines.into());
            items.push(item.value);
        }
    }

    fn mapping(&mut self, node: &mut Node, depth: usize) -> Result<(), Fault> {
        let (mut entries, mut merged) = (Map::new(), Vec::new());
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                break;
            }
            let spelling = event.scalar().map(|(text, _)| text.to_owned());
            let key = self.node(event, line, depth + 1)?;
            let key = spelling.or_else(|| key.value.as_str().map(Into::into));
            let key = key.ok_or_else(|| Fault { line, message: "a key must be text".into() })?;
            let (event, value_line) = self.next()?;
            let entry = self.node(event, value_line, depth + 1)?;
            node.count(&entry);
            node.bytes += key.len();
            if key == "<<" {
                merged.push((entry, line));
            } else if let Some(first) = node.lines.children.get(&key) {
                let hint = if key == "apiVersion" || key == "kind" { "; is a --- missing?" } else { "" };
                return Err(Fault { line, message: format!("{key:?} is already set on line {}{hint}", first.line) });
            } else {
                node.lines.children.insert(key.clone(), Lines { line, ..entry.lines }.into());
                entries.insert(key, entry.value);
            }
        }
        for (source, line) in merged {
            merge(source.value, &source.lines.into(), &mut entries, &mut node.lines)
                .ok_or_else(|| Fault { line, message: "<< can merge only mappings".into() })?;
        }
        node.value = entries.into();
        Ok(())
    }

    fn charge(&mut self, bytes: usize, line: usize) -> Result<(), Fault> {
        self.copied += bytes;
        if self.copied > MOST_COPIED_MIB << 20 {
            return Err(Fault { line, message: format!("aliases expand past the limit of {MOST_COPIED_MIB} MiB") });
        }
        Ok(())
    }
}

impl Node {
    fn count(&mut self, part: &Self) {
        (self.bytes, self.height) = (self.bytes + part.bytes, self.height.max(part.height + 1));
    }
}

/// What is already there wins.
fn merge(source: Value, from: &Arc<Lines>, entries: &mut Map<String, Value>, lines: &mut Lines) -> Option<()> {
    match source {
        Value::Array(sources) => (sources.into_iter().enumerate())
            .try_for_each(|(index, source)| merge(source, &Lines::child(from, &index.to_string()), entries, lines)),
        Value::Object(source) => {
            for (key, value) in source {
                lines.children.entry(key.clone()).or_insert_with(|| Lines::child(from, &key));
                entries.entry(key).or_insert(value);
            }
            Some(())
        }
        _ => None,
    }
}

fn too_deep(line: usize) -> Fault {
    Fault { line, message: format!("values are nested past the limit of {DEEPEST} levels") }
}

/// Kubernetes reads YAML 1.1, where `yes` and `off` are booleans and a leading zero means octal.
fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)).then_some(())?;
    let digits = text.replace('_', "");
    let radix = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let whole = radix.iter().find_map(|(prefix, radix)| i64::from_str_radix(digits.strip_prefix(prefix)?, *radix).ok());
    whole.map(Value::from).or_else(|| {
        let number = digits.parse::<f64>().ok().filter(|number| number.is_finite())?;
        Some(if number.fract() == 0.0 && number.abs() < 1e15 { (number as i64).into() } else { number.into() })
    })
}
