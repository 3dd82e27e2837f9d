//! Times the solver alone on the workload of Karpenter's scheduling benchmark.

#[path = "../tests/planner/fixtures/mod.rs"]
pub mod fixtures;

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use joiner_planner::schedule;

/// As in the controller.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn planning(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("planning");
    group.sample_size(10);
    for pods in [1_000, 10_000, 20_000] {
        let cluster = fixtures::planning_workload(pods);
        let checked = cluster.plan();
        assert_eq!((checked.order.len(), checked.left_out().len()), (pods, 0), "every pod is placed");
        println!("{pods} pods: {} nodes for ${:.2}/h", checked.launches.len(), checked.price());
        drop(checked);

        let catalog = cluster.catalog();
        group.throughput(Throughput::Elements(pods as u64));
        group.bench_function(BenchmarkId::from_parameter(pods), |bencher| {
            bencher.iter(|| schedule::plan(black_box(cluster.inputs(&catalog)), &|_| true));
        });
    }
    group.finish();
}

criterion_group!(benches, planning);
criterion_main!(benches);
