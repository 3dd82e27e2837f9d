//! A deterministic fault simulation: several replicas of the real actors, on paused time, against an API server in
//! memory and the simulated cloud. Everything follows from the seed.

pub mod kubernetes;
pub mod manifests;
pub mod object;
mod options;
pub mod process;
mod referee;
pub mod server;
pub mod store;
mod storm;
pub mod trace;
mod watch;
pub mod wire;
mod witness;
mod world;

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Once;

use jiff::Timestamp;
use tokio::task::LocalSet;

use self::trace::Trace;
use self::world::World;

/// The wall time at which every run starts.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

thread_local! {
    /// tokio catches a task's panic, but in production it ends the process.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub struct Run {
    seed: u64,
    /// The error is the rule that was broken.
    pub verdict: Result<(), String>,
    pub trace: String,
}

pub fn run(seed: u64) -> Run {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            report(panic);
        }));
    });
    PANIC.take();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    // An actor that has yet to start does so as it is dropped, and sets timers.
    let _inside = runtime.enter();
    LocalSet::new().block_on(&runtime, async {
        let trace = Trace::new();
        let _logs = trace.capture_logs();
        let _running = trace.watch_for_a_spin(seed);
        let verdict = World::new(seed, &trace).play().await;
        Run { seed, verdict: PANIC.take().map_or(verdict, Err), trace: trace.text() }
    })
}

/// Reads `17` or `0..1000`.
pub fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let seeds = || match text.split_once("..") {
        Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
        None => text.parse().ok().map(|seed: u64| seed..seed.saturating_add(1)),
    };
    seeds()
        .filter(|seeds| !seeds.is_empty())
        .ok_or_else(|| format!("{text:?} is not a seed such as 17, or a range such as 0..1000"))
}

impl Run {
    /// The outcome in one line. The trace of a failure is saved in `directory`, and so is any other if `keep` is set.
    pub fn report(&self, directory: &Path, keep: bool) -> String {
        let outcome = self.verdict.as_ref().err().map_or("passed", String::as_str);
        if self.verdict.is_ok() && !keep {
            return outcome.into();
        }
        let path = directory.join(format!("sim-{}.txt", self.seed));
        match std::fs::write(&path, &self.trace) {
            Ok(()) => format!("{outcome} (trace in {})", path.display()),
            Err(error) => format!("{outcome} (cannot write {}: {error})", path.display()),
        }
    }
}
