//! Seeded clusters of any size, in the shapes that planners find hard.

use joiner_api::labels::{ARCH, HOSTNAME, NODE_POOL, ZONE};
use joiner_api::resources::{CPU, MEMORY, PODS};
use joiner_planner::model::{Key, Pod};
use serde_json::json;

use crate::fixtures::*;

pub const SHAPES: [&str; 7] =
    ["many-pools", "one-pool", "all-different", "anti-affinity", "soft-spreads", "hopeless", "overlays"];

/// So 150,000 pods come in 200 pools.
const PODS_PER_POOL: usize = 750;

/// About 600 types, priced and sized like EC2's general families.
fn catalog() -> Vec<TypeBuilder> {
    let mut types = Vec::new();
    for (category, gib_each, price_each) in [("c", 2, 0.034), ("m", 4, 0.0385), ("r", 8, 0.0504)] {
        for variant in 0..20 {
            for cpus in [1, 2, 4, 8, 16, 32, 48, 64, 96, 192] {
                let price = price_each * cpus as f64 * (1.0 + 0.04 * f64::from(variant));
                let (name, pods) = (format!("{category}{variant}.{cpus}"), (cpus * 14).min(737));
                let kind = instance_type(&name, cpus, cpus * gib_each, price).resource(PODS, pods);
                let kind = kind.overhead(CPU, 60 + cpus * 5 / 2).overhead(MEMORY, (355 + 11 * pods) << 20);
                types.push(if variant % 4 == 0 { kind.label(ARCH, "arm64") } else { kind });
            }
        }
    }
    types
}

pub fn pools_for(shape: &str, pods: usize) -> usize {
    if matches!(shape, "many-pools" | "overlays" | "hopeless") { pods.div_ceil(PODS_PER_POOL) } else { 1 }
}

/// An empty cluster with this many pending pods. Its nodes hold about 45 pods each.
pub fn pending(shape: &str, pods: usize, pools: usize, seed: u64) -> Cluster {
    let mut dice = Dice::new(seed);
    let mut cluster = cluster_selling(catalog());
    for index in 0..pools {
        cluster.add(pool(&format!("pool-{index}")).budget("10%").require(
            "karpenter.k8s.aws/instance-cpu",
            "Lt",
            &["33"],
        ));
    }
    for index in 0..if shape == "overlays" { pods / 500 } else { 0 } {
        let family = format!("{}{}", dice.pick(&["c", "m", "r"]), dice.below(20));
        let of_family =
            overlay(&format!("overlay-{index}")).require("karpenter.k8s.aws/instance-family", "In", &[&family]);
        let of_pool = of_family.require(NODE_POOL, "In", &[&format!("pool-{}", dice.below(pools))]);
        cluster.add(of_pool.weight(1 + index as i32).adjust("-20%"));
    }
    for name in ["network", "logs", "metrics"] {
        cluster.add(daemon_set(pod(name).cpu("80m").memory("128Mi")));
    }
    let mut left = pods;
    while left > 0 {
        let name = format!("app-{left}");
        let replicas = if shape == "all-different" { 1 } else { left.min(dice.pick(&[2, 3, 5, 10, 20, 40, 80])) };
        let home = format!("pool-{}", dice.below(pools));
        add_replicas(&mut cluster, &service(&mut dice, shape, &name, replicas).select(NODE_POOL, &home), replicas);
        left -= replicas;
    }
    cluster
}

pub fn add_replicas(cluster: &mut Cluster, template: &PodBuilder, replicas: usize) {
    let first = template.build();
    for index in 0..replicas {
        cluster.add(Pod { key: Key::new(NAMESPACE, format!("{}-{index}", first.key.name)), ..first.clone() });
    }
}

fn service(dice: &mut Dice, shape: &str, name: &str, replicas: usize) -> PodBuilder {
    let odd = if shape == "all-different" { dice.below(100) } else { 0 };
    let millicores = dice.pick(&[100, 100, 250, 250, 500, 500, 1000, 2000]) + odd;
    let mebibytes = millicores * dice.pick(&[1, 2, 2, 4, 4, 8]) + odd * dice.below(4);
    let app = pod(name).cpu(&format!("{millicores}m")).memory(&format!("{mebibytes}Mi"));
    let soft = || json!({ "whenUnsatisfiable": "ScheduleAnyway" });
    match (shape, dice.below(20)) {
        ("anti-affinity", _) => app.apart(term(HOSTNAME, name)),
        ("soft-spreads", _) => app.spread_with(spread(ZONE, name), soft()).spread_with(spread(HOSTNAME, name), soft()),
        ("hopeless", 0..10) => app.select("disk", name),
        ("hopeless", 10..18) => app.cpu(&format!("{}", 500 + dice.below(500))),
        ("all-different", _) => app,
        (_, 0..5) => app.spread(spread(ZONE, name)),
        (_, 5..10) if replicas <= 5 => app.apart(term(HOSTNAME, name)),
        _ => app,
    }
}
