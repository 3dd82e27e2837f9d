//! JSON logs in Karpenter's shape, so that queries written for it keep working.

use std::collections::HashMap;
use std::fmt::Debug;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::Context as _;
use jiff::Timestamp;
use serde_json::{Value, json};
use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, reload};

use crate::settings::{LogLevel, Settings};

/// After this many lines from one statement in a second, one in this many is kept.
const SAMPLE: u64 = 100;

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

type Sink = Box<dyn Write + Send>;

pub fn install(settings: &Settings) -> anyhow::Result<()> {
    let output = open(&settings.log_output_paths).context("--log-output-paths (LOG_OUTPUT_PATHS)")?;
    let errors = open(&settings.log_error_output_paths).context("--log-error-output-paths (LOG_ERROR_OUTPUT_PATHS)")?;
    let journal = Journal { output, errors, second: 0, counts: HashMap::new() };
    let (filter, handle) = reload::Layer::new(filter(settings.log_level));
    tracing_subscriber::registry().with(filter).with(JsonLines(Mutex::new(journal))).try_init()?;
    FILTER.get_or_init(|| handle);
    for gate in settings.planning.feature_gates.unknown.iter().chain(&settings.planning.aws_feature_gates.unknown) {
        tracing::warn!(gate, "ignoring unknown feature gate");
    }
    Ok(())
}

/// Changes the level of a running process.
pub fn set_level(level: LogLevel) {
    if let Some(Err(error)) = FILTER.get().map(|handle| handle.reload(filter(level))) {
        tracing::error!(%error, "could not change the log level");
    }
}

fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Error => Level::ERROR,
    };
    // The libraries' debug lines hold whole requests, credentials included.
    Targets::new().with_default(level.min(Level::WARN)).with_target("joiner", level)
}

fn open(paths: &[String]) -> anyhow::Result<Vec<Sink>> {
    let open_one = |path: &String| -> anyhow::Result<Sink> {
        Ok(match path.as_str() {
            "stdout" => Box::new(io::stdout()),
            "stderr" => Box::new(io::stderr()),
            _ => {
                let file = File::options().create(true).append(true).open(path);
                Box::new(file.with_context(|| format!("{path:?} is not stdout, stderr or a writable file"))?)
            }
        })
    };
    paths.iter().map(open_one).collect()
}

struct JsonLines(Mutex<Journal>);

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (now, about) = (Timestamp::now(), event.metadata());
        let journal = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !journal().admits(about.callsite(), now) {
            return;
        }
        let mut line = Line(format!(r#"{{"level":"{}","time":"{now:.3}","logger":"controller""#, about.level()));
        if LevelFilter::current() == LevelFilter::DEBUG {
            line.add("caller", format!("{}:{}", about.file().unwrap_or_default(), about.line().unwrap_or(0)).into());
        }
        event.record(&mut line);
        if let Some(controller) = controller_of(about.target()).filter(|_| about.fields().field("controller").is_none())
        {
            line.add("controller", controller.into());
        }
        journal().write(&(line.0 + "}\n"));
    }
}

struct Journal {
    output: Vec<Sink>,
    errors: Vec<Sink>,
    second: i64,
    counts: HashMap<Identifier, u64>,
}

impl Journal {
    fn admits(&mut self, statement: Identifier, now: Timestamp) -> bool {
        if std::mem::replace(&mut self.second, now.as_second()) != now.as_second() {
            self.counts.clear();
        }
        let count = self.counts.entry(statement).or_default();
        *count += 1;
        *count <= SAMPLE || count.is_multiple_of(SAMPLE)
    }

    fn write(&mut self, line: &str) {
        for error in self.output.iter_mut().filter_map(|sink| sink.write_all(line.as_bytes()).err()) {
            for sink in &mut self.errors {
                // If this fails too, there is nowhere left to say so.
                let _ = writeln!(sink, "cannot write a log line: {error}");
            }
        }
    }
}

/// An unclosed JSON object. Writing it by hand keeps the fields in their order.
struct Line(String);

impl Line {
    fn add(&mut self, field: &str, value: Value) {
        let (key, value) = match (kind_of(field), value) {
            (Some(kind), Value::String(name)) => (kind.into(), reference(&name)),
            (_, value) => (field.replace('_', "-"), value),
        };
        self.0 += &format!(",{}:{value}", Value::from(key));
    }
}

/// The name of Karpenter's controller that does this module's work.
fn controller_of(module: &str) -> Option<&'static str> {
    let mut path = module.strip_prefix("joiner_actors::")?.split("::");
    Some(match (path.next()?, path.next()) {
        ("provisioner", _) => "provisioner",
        ("budget" | "consolidation" | "disruption" | "searches" | "writes", _) => "disruption",
        ("drift", _) => "nodeclaim.disruption",
        ("lifecycle", _) => "nodeclaim.lifecycle",
        ("interruption", _) => "interruption",
        ("duties", Some("class" | "class_status")) => "nodeclass",
        _ => return None,
    })
}

/// The kind of object that a field names.
fn kind_of(field: &str) -> Option<&'static str> {
    Some(match field {
        "NodePool" | "nodepool" | "pool" => "NodePool",
        "NodeClaim" | "nodeclaim" | "claim" => "NodeClaim",
        "Node" | "node" => "Node",
        "Pod" | "pod" => "Pod",
        "EC2NodeClass" | "ec2nodeclass" | "node_class" | "class" => "EC2NodeClass",
        "NodeOverlay" | "overlay" => "NodeOverlay",
        _ => return None,
    })
}

fn reference(name: &str) -> Value {
    match name.split_once('/') {
        Some((namespace, name)) => json!({"name": name, "namespace": namespace}),
        None => json!({"name": name}),
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), value.into());
    }
}
