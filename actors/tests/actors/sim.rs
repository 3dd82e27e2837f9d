//! A deterministic fault simulation: several replicas of the real actors, on paused time, against an API server in
//! memory and the simulated cloud. Everything follows from the seed.

mod bounds;
mod gangs;
pub mod kubernetes;
mod kueue;
pub mod manifests;
pub mod object;
mod options;
pub mod process;
pub mod rare;
mod referee;
pub mod rolls;
mod script;
pub mod server;
pub mod store;
mod storm;
pub mod surprise;
pub mod trace;
mod watch;
pub mod wire;
mod witness;
mod world;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use jiff::Timestamp;
use rayon::prelude::*;
use tokio::task::LocalSet;

use self::rare::Rare;
use self::trace::Trace;
use self::world::World;

/// The wall time at which every run starts.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

thread_local! {
    /// tokio catches a task's panic, but in production it ends the process.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub struct Run {
    pub seed: u64,
    /// The error is the rule that was broken.
    pub verdict: Result<(), String>,
    pub trace: String,
    pub met: BTreeSet<Rare>,
    summary: String,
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
        let mut world = World::new(seed, &trace);
        let (verdict, summary, met) = (world.play().await, world.summary(), world.met.clone());
        drop(world);
        Run { seed, verdict: PANIC.take().map_or(verdict, Err), trace: trace.text(), met, summary }
    })
}

/// Runs the seeds on every core, prints a line as each ends, and answers with those that failed, in order.
pub fn run_all(seeds: Range<u64>, traces: &Path) -> Vec<Run> {
    let (count, done) = (seeds.clone().count(), AtomicUsize::new(0));
    let fails = |seed| {
        let (began, run) = (Instant::now(), run(seed));
        let (done, took) = (done.fetch_add(1, Ordering::Relaxed) + 1, began.elapsed().as_secs_f64());
        println!("[{done}/{count}] seed {seed} ({took:.1} s): {}", run.report(traces, count == 1));
        run.verdict.is_err().then_some(run)
    };
    // One at a time, where a split range would leave a core idle behind a few slow seeds.
    let mut failed: Vec<_> = seeds.par_bridge().filter_map(fails).collect();
    failed.sort_by_key(|run| run.seed);
    failed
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
    fn report(&self, directory: &Path, keep: bool) -> String {
        let outcome = format!("{} [{}]", self.verdict.as_ref().err().map_or("passed", String::as_str), self.summary);
        if self.verdict.is_ok() && !keep {
            return outcome;
        }
        let path = directory.join(format!("sim-{}.txt", self.seed));
        match std::fs::write(&path, &self.trace) {
            Ok(()) => format!("{outcome} (trace in {})", path.display()),
            Err(error) => format!("{outcome} (cannot write {}: {error})", path.display()),
        }
    }
}
