//! Times the solver alone on the workload of Karpenter's scheduling benchmark, and on a large ProvisioningRequest.

#[path = "../tests/planner/fixtures/mod.rs"]
pub mod fixtures;

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use joiner_planner::{check, gang, schedule};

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

/// All that the Gangs actor computes for a request of 1,000 nodes: a plan in each zone, and the claims of the best.
fn request(criterion: &mut Criterion) {
    let worker = fixtures::pod("worker").cpu("250");
    let cluster = fixtures::planning_workload(0).with(fixtures::workload("PodTemplate", "worker", 0, &worker));
    let mut cluster = cluster.with(fixtures::request("train", &[("worker", 1_000)], serde_json::json!({})));
    let (catalog, mut group) = (cluster.catalog(), criterion.benchmark_group("request"));
    let review = |cluster: &fixtures::Cluster| {
        let (gang, mut numbers) = (gang::queue(&cluster.snapshot).remove(0), 0..);
        let mut name = |pool: &str| format!("{pool}-{}", numbers.next().unwrap_or(0)).into();
        (gang::review(black_box(cluster.inputs(&catalog)), &gang, &mut name), gang)
    };
    let (accepted, gang) = review(&cluster);
    cluster.snapshot.rebook(&gang, accepted.booking);
    let (checked, _) = review(&cluster);
    assert_eq!(checked.plan.launches.len(), 1_000);
    fixtures::assert_accepted(&check::booking(cluster.inputs(&catalog), &checked.plan));

    group.sample_size(10).bench_function("1000 nodes", |bencher| {
        bencher.iter(|| {
            let (review, gang) = review(&cluster);
            let launches = review.plan.launches.iter().zip(&review.names);
            launches.map(|(launch, name)| gang::claim_for(&gang.key, launch, name)).collect::<Vec<_>>()
        });
    });
    group.finish();
}

criterion_group!(benches, planning, request);
criterion_main!(benches);
