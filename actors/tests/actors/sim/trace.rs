//! The story of one run: faults, writes and the actors' own logs, in order.

use std::fmt::{Display, Write as _};
use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::subscriber::DefaultGuard;

use super::Run;

const SPIN_SECONDS: u32 = 60;

#[derive(Clone)]
pub struct Trace(Arc<Mutex<Story>>);

struct Story {
    text: String,
    started: Instant,
    /// The process that is running, whose logs these must be.
    speaker: SmolStr,
    steps: u64,
}

impl Trace {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Story {
            text: String::new(),
            started: Instant::now(),
            speaker: SmolStr::default(),
            steps: 0,
        })))
    }

    pub fn note(&self, who: &str, what: impl Display) {
        let mut story = self.0.lock().unwrap();
        let seconds = story.started.elapsed().as_secs_f64();
        writeln!(story.text, "{seconds:8.3} {who:<10} {what}").unwrap();
    }

    pub fn set_speaker(&self, name: &SmolStr) {
        self.0.lock().unwrap().speaker = name.clone();
    }

    pub fn count_step(&self) {
        self.0.lock().unwrap().steps += 1;
    }

    /// Until the sender is dropped, ends the process if simulated time stands still. A task that never yields cannot
    /// be stopped in any other way.
    pub fn watch_for_a_spin(&self, seed: u64) -> mpsc::Sender<()> {
        let (trace, (running, finished)) = (self.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let (mut last, mut still) = (0, 0);
            // Waits are counted, not timed, so a process that was suspended does not seem to spin.
            while still < SPIN_SECONDS {
                if finished.recv_timeout(Duration::from_secs(1)) != Err(mpsc::RecvTimeoutError::Timeout) {
                    return;
                }
                let steps = trace.0.lock().unwrap().steps;
                (last, still) = (steps, if steps == last { still + 1 } else { 0 });
            }
            let speaker = trace.0.lock().unwrap().speaker.clone();
            let verdict = Err(format!("time stands still, and {speaker} ran last"));
            let report =
                Run { seed, verdict, trace: trace.text(), met: Default::default(), summary: "cut short".into() }
                    .report(&std::env::temp_dir(), true);
            // Not `eprintln!`, whose output a test harness would hold back.
            let _exiting_anyway =
                io::Write::write_all(&mut io::stderr(), format!("seed {seed}: {report}\n").as_bytes());
            std::process::exit(1);
        });
        running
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
