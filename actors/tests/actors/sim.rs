//! A deterministic fault simulation: several replicas of the real actors, on paused time, against an API server in
//! memory and the simulated cloud. Everything follows from the seed.
//!
//! `JOINER_SIM_SEEDS=0..10000` picks the seeds, and `JOINER_SIM_SEEDS=17` replays one. A seed that fails leaves its
//! trace in a file, and so does a seed that is run alone.

mod kubernetes;
pub mod manifests;
pub mod object;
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

use itertools::Itertools;
use jiff::Timestamp;
use rayon::prelude::*;
use tokio::task::LocalSet;

use self::trace::Trace;
use self::world::World;

/// The wall time at which every run starts.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

const QUICK_SEEDS: Range<u64> = 0..16;
const LINES_SHOWN: usize = 60;

thread_local! {
    /// tokio catches a task's panic, but in production it ends the process.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

struct Run {
    verdict: Result<(), String>,
    trace: String,
}

fn run(seed: u64) -> Run {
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
    LocalSet::new().block_on(&runtime, async {
        let trace = Trace::new();
        let _logs = trace.capture_logs();
        let verdict = World::new(seed, &trace).play().await;
        Run { verdict: PANIC.take().map_or(verdict, Err), trace: trace.text() }
    })
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("JOINER_SIM_SEEDS") else { return QUICK_SEEDS };
    let number = |part: &str| part.parse().unwrap_or_else(|_| panic!("JOINER_SIM_SEEDS={text:?} is not 17 or 0..1000"));
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "JOINER_SIM_SEEDS={text:?} holds no seed");
    seeds
}

fn keep(name: &str, trace: &str) -> String {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("sim-{name}.txt"));
    std::fs::write(&path, trace).unwrap();
    path.display().to_string()
}

#[test]
fn no_fault_breaks_a_rule() {
    let alone = seeds().count() == 1;
    let failures: Vec<_> = seeds()
        .into_par_iter()
        .filter_map(|seed| {
            let Run { verdict, trace } = run(seed);
            if verdict.is_err() || alone {
                let outcome = verdict.as_ref().err().map_or("passed", String::as_str);
                println!("JOINER_SIM_SEEDS={seed}: {outcome} (trace in {})", keep(&seed.to_string(), &trace));
            }
            verdict.is_err().then(|| (seed, trace.lines().tail(LINES_SHOWN).join("\n")))
        })
        .collect();
    if let Some((seed, ending)) = failures.first() {
        panic!("{} of the seeds {:?} failed. Seed {seed} ends:\n{ending}", failures.len(), seeds());
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in seeds().take(2) {
        let [first, second] = [seed, seed].map(|seed| run(seed).trace);
        assert!(first == second, "seed {seed} differs: {} and {}", keep("first", &first), keep("second", &second));
    }
}
