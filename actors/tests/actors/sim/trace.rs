//! The story of one run: faults, writes and the actors' own logs, in order.

use std::fmt::{Display, Write as _};
use std::io;
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::subscriber::DefaultGuard;

#[derive(Clone)]
pub struct Trace(Arc<Mutex<Story>>);

struct Story {
    text: String,
    started: Instant,
    /// The process that is running, whose logs these must be.
    speaker: SmolStr,
}

impl Trace {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Story { text: String::new(), started: Instant::now(), speaker: SmolStr::default() })))
    }

    pub fn note(&self, who: &str, what: impl Display) {
        let mut story = self.0.lock().unwrap();
        let seconds = story.started.elapsed().as_secs_f64();
        writeln!(story.text, "{seconds:8.3} {who:<10} {what}").unwrap();
    }

    pub fn set_speaker(&self, name: &SmolStr) {
        self.0.lock().unwrap().speaker = name.clone();
    }

    pub fn text(&self) -> String {
        self.0.lock().unwrap().text.clone()
    }

    /// Takes in this thread's logs until the guard is dropped.
    pub fn capture_logs(&self) -> DefaultGuard {
        let trace = self.clone();
        let format = tracing_subscriber::fmt().without_time().with_ansi(false).with_target(false);
        tracing::subscriber::set_default(format.with_writer(move || trace.clone()).finish())
    }
}

impl io::Write for Trace {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let speaker = self.0.lock().unwrap().speaker.clone();
        self.note(&speaker, String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
