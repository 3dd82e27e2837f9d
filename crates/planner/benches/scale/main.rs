//! Time and memory against size. Each case runs in a process of its own, so that its peak memory is its own.
//!
//! `cargo bench -p joiner-planner --bench scale` prints every case as CSV; `-- SHAPE PODS` runs one.
//! `PLOT` names an SVG file to draw them in.

#[path = "../../tests/planner/fixtures/mod.rs"]
pub mod fixtures;
mod plot;
mod shapes;

use std::process::{Command, Stdio};

use criterion::measurement::{Measurement, WallTime};
use fixtures::{Cluster, assert_accepted, check_proposals, pod};
use joiner_api::labels::NODE_POOL;
use joiner_planner::{check, relocate, schedule};

/// As in the controller.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIZES: [usize; 4] = [5_000, 15_000, 50_000, 150_000];

/// Fleets that run, each with the shape of the burst that bought it.
const FLEETS: [(&str, &str); 2] = [("running", "many-pools"), ("running-one-pool", "one-pool")];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"));
    let [case, pods] = &arguments[..] else { return every_case() };
    let pods = pods.parse().expect("PODS is a number");
    match FLEETS.iter().find(|(name, _)| name == case) {
        Some((_, shape)) => running(shape, pods, seed),
        None => burst(case, pods, seed),
    }
}

fn every_case() {
    println!("case,pods,nodes,milliseconds,peak_mib,cost_over_bound");
    let mut rows = Vec::new();
    for (case, pods) in itertools::iproduct!(shapes::SHAPES.into_iter().chain(FLEETS.map(|(name, _)| name)), SIZES) {
        let mut child = Command::new(std::env::current_exe().expect("the benchmark's own path"));
        let output = child.args([case, &pods.to_string()]).stderr(Stdio::inherit()).output().expect("a child process");
        assert!(output.status.success(), "{case} failed with {pods} pods");
        let lines = String::from_utf8_lossy(&output.stdout);
        print!("{lines}");
        rows.extend(lines.lines().filter_map(plot::Row::parse));
    }
    if let Ok(path) = std::env::var("PLOT") {
        plot::draw(&rows, &path).expect("PLOT is a file that can be written");
    }
}

/// The best of three runs, in milliseconds, and the answer.
fn timed<T>(work: impl Fn() -> T) -> (f64, T) {
    let once = || {
        let begun = WallTime.start();
        let answer = work();
        (WallTime.end(begun).as_secs_f64() * 1e3, answer)
    };
    let least = once().0.min(once().0);
    let (last, answer) = once();
    (least.min(last), answer)
}

fn peak_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("VmHWM");
    line.trim().trim_end_matches(" kB").parse::<u64>().expect("kilobytes") / 1024
}

/// All the pods arrive at once in an empty cluster.
fn burst(shape: &str, pods: usize, seed: u64) {
    let cluster = shapes::pending(shape, pods, shapes::pools_for(shape, pods), seed);
    let (milliseconds, plan) = timed(|| schedule::plan(cluster.inputs(&cluster.catalog()), &|_| true));
    let (peak, price) = (peak_mib(), plan.launches.iter().map(|launch| launch.price).sum::<f64>());
    assert!(shape == "hopeless" || plan.unplaced.is_empty(), "every pod is placed");
    assert_accepted(&check::plan(cluster.inputs(&cluster.catalog()), &plan));
    println!("{shape},{pods},{},{milliseconds:.1},{peak},{:.3}", plan.launches.len(), price / plan.lower_bound);
}

/// A fleet as a burst leaves it, which then loses a third of its pods, and gains 100.
fn running(shape: &str, pods: usize, seed: u64) {
    let mut cluster = shapes::pending(shape, pods * 3 / 2, shapes::pools_for(shape, pods), seed);
    let plan = schedule::plan(cluster.inputs(&cluster.catalog()), &|_| true);
    for launch in plan.launches.chunks(50) {
        cluster.fulfil(launch, &[]);
    }
    drop(plan);
    let gone: Vec<_> = cluster.snapshot.pods().keys().step_by(3).cloned().collect();
    gone.iter().for_each(|key| drop(cluster.snapshot.remove_pod(key)));
    let nodes = cluster.snapshot.nodes().len();

    let catalog = cluster.catalog();
    let all = cluster.candidates();
    // As the controller does it: each pool on its own, with a budget of 10%.
    let of_pool = |cluster: &Cluster, pool: &str| {
        let candidates: Vec<_> = all.iter().filter(|claim| claim.pool == pool).cloned().collect();
        relocate::consolidate(cluster.inputs(&catalog), &candidates, &cluster.allowing(candidates.len().div_ceil(10)))
    };
    let (milliseconds, outcomes) =
        timed(|| cluster.snapshot.pools.keys().map(|p| of_pool(&cluster, p)).collect::<Vec<_>>());
    println!("consolidating {shape},{pods},{nodes},{milliseconds:.1},{},", peak_mib());
    assert_accepted(&check_proposals(cluster.inputs(&catalog), &outcomes[0].proposals));
    drop(outcomes);

    let late = pod("late").cpu("2").memory("4Gi").select(NODE_POOL, "pool-0");
    shapes::add_replicas(&mut cluster, &late.spread(fixtures::spread(joiner_api::labels::ZONE, "late")), 100);
    let (milliseconds, plan) = timed(|| schedule::plan(cluster.inputs(&catalog), &|_| true));
    println!("100 more in {shape},{pods},{nodes},{milliseconds:.1},{},", peak_mib());
    assert_eq!(plan.order.len(), 100);
    assert_accepted(&check::plan(cluster.inputs(&catalog), &plan));
}
