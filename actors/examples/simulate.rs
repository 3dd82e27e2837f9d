//! Runs many seeds of the fault simulation, optimised: `cargo run --release -p joiner-actors --example simulate 0..10000`.

#[path = "../tests/actors"]
mod tests {
    pub mod sim;
}

use std::process::ExitCode;

use tests::sim;

/// The system's allocator takes a fifth of a run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let seeds = match sim::parse_seeds(&std::env::args().nth(1).unwrap_or_default()) {
        Ok(seeds) => seeds,
        Err(error) => {
            eprintln!("simulate: {error}");
            return ExitCode::from(2);
        }
    };
    let (alone, mut failed) = (seeds.end - seeds.start == 1, 0);
    for seed in seeds.clone() {
        // First, because a panic aborts an optimised build.
        print!("seed {seed}: ");
        std::io::Write::flush(&mut std::io::stdout()).ok();
        let run = sim::run(seed);
        failed += u64::from(run.verdict.is_err());
        println!("{}", run.report(&std::env::temp_dir(), alone));
    }
    println!("{failed} of the seeds {seeds:?} failed");
    ExitCode::from(u8::from(failed > 0))
}
