//! The fault simulation. `JOINER_SIM_SEEDS=0..500` picks the seeds, and `JOINER_SIM_SEEDS=17` replays one.

use std::ops::Range;
use std::path::Path;

use itertools::Itertools;

use crate::sim::rare::Rare;
use crate::sim::{parse_seeds, run, run_all};

const QUICK_SEEDS: Range<u64> = 0..12;
const LINES_SHOWN: usize = 60;

fn seeds() -> Range<u64> {
    std::env::var("JOINER_SIM_SEEDS").map_or(QUICK_SEEDS, |text| parse_seeds(&text).expect("JOINER_SIM_SEEDS"))
}

#[test]
fn no_fault_breaks_a_rule() {
    let failed = run_all(seeds(), Path::new(env!("CARGO_TARGET_TMPDIR")));
    if let Some(first) = failed.first() {
        let (all, ending) =
            (failed.iter().map(|run| run.seed).join(", "), first.trace.lines().tail(LINES_SHOWN).join("\n"));
        panic!("{} of the seeds {:?} failed: {all}. The first ends:\n{ending}", failed.len(), seeds());
    }
}

/// A change in what the actors do, or when, gives a seed another story. The `simulate` example then finds a new one.
const PINNED: [(u64, Rare); 3] =
    [(101365, Rare::HintToFullNode), (101365, Rare::InheritedVoidTicket), (101206, Rare::ClaimWithoutNode)];

#[test]
fn rare_states_break_no_rule() {
    for (seed, state) in PINNED {
        let run = run(seed);
        assert_eq!(run.verdict, Ok(()), "seed {seed}");
        assert!(
            run.met.contains(&state),
            "seed {seed} no longer meets {state:?}: pin one whose line says that it does"
        );
    }
}

#[test]
fn a_seed_replays_exactly() {
    // An odd one, which has surprises.
    let [first, second] = [seeds().start | 3; 2].map(|seed| run(seed).trace);
    assert_eq!(
        first.lines().zip_longest(second.lines()).find(|pair| pair.clone().both().is_none_or(|(a, b)| a != b)),
        None
    );
}
