//! Runs many seeds of the fault simulation, optimised: `cargo run --release -p joiner-actors --example simulate 0..10000`.

#[path = "../tests/actors"]
#[allow(dead_code, reason = "the scripted tests use more of it")]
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
    let failed: Vec<_> = sim::run_all(seeds.clone(), &std::env::temp_dir()).iter().map(|run| run.seed).collect();
    println!("{} of the seeds {seeds:?} failed: {failed:?}", failed.len());
    ExitCode::from(u8::from(!failed.is_empty()))
}
