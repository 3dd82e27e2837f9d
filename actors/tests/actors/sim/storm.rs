//! What the seed decides: the cluster, what its users do to it, and the faults.

use std::sync::atomic::Ordering;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::labels::{self, annotations};
use joiner_api::taints;
use joiner_cloud::simulated::Mishap;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::kubernetes::{delete, write};
use super::store::Address;
use super::wire::Trap;
use super::witness::AMBUSH;
use super::world::World;
use super::{manifests, options};

/// The last is never deleted and has no limit once the storm is over, so every pod can run somewhere.
const POOLS: [&str; 3] = ["capped", "spot", "open"];
const APPS: [&str; 3] = ["web", "api", "db"];
const WATCHES: [&str; 6] = ["pods", "nodes", "nodeclaims", "nodepools", "leases", "poddisruptionbudgets"];
const SORE_POINTS: [&str; 16] = [
    "CreateFleet",
    "CreateFleet",
    "TerminateInstances",
    "POST nodeclaims",
    "PATCH nodeclaims",
    "DELETE nodeclaims",
    "PATCH nodes",
    "PATCH leases",
    "leaseTransitions",
    "DELETE nodeclaims",
    annotations::LAUNCH,
    "providerID",
    "Committed",
    "POST pods",
    "pod-deletion-cost",
    "pod-template-hash",
];
const MISHAPS: [Mishap; 5] = [
    Mishap::SpotInterruption,
    Mishap::Rebalance,
    Mishap::ScheduledChange,
    Mishap::FailedHealthCheck,
    Mishap::InstanceDies,
];

impl World {
    pub fn furnish(&mut self) {
        let (random, mut store) = (&mut self.random, self.server.store());
        let mut apply = |plural, value| store.create(plural, value).expect("names are distinct");
        apply("namespaces", manifests::namespace("default"));
        apply("ec2nodeclasses", manifests::node_class());
        let [mut capped, mut spot, open] = POOLS.map(|name| manifests::pool(name, random.random_range(1..=2)));
        capped["spec"]["weight"] = 20.into();
        capped["spec"]["limits"] = json!({"cpu": random.random_range(2..=10).to_string()});
        spot["spec"]["weight"] = 10.into();
        spot["spec"]["limits"] = json!({"cpu": "8"});
        spot["spec"]["template"]["spec"]["requirements"][0]["values"] = json!(["spot", "on-demand"]);
        let mut pools = [capped, spot, open];
        if options::choose(random, &mut pools) {
            let mut pod = manifests::pod(options::SOLO, 300);
            if random.random_ratio(1, 2) {
                pod["spec"]["nodeSelector"] = json!({labels::NODE_POOL: "open"});
            }
            let [deployment, set] = manifests::single_deployment(options::SOLO, pod);
            apply("deployments", deployment);
            apply("replicasets", set);
        }
        for pool in pools {
            apply("nodepools", pool);
        }
        for app in APPS {
            let mut pod = manifests::pod(app, *[300, 700, 1500].choose(random).unwrap());
            if random.random_ratio(1, 2) {
                pod["spec"]["affinity"] = manifests::one_per_node(app);
            }
            match random.random_range(0..4) {
                0 => pod["spec"]["nodeSelector"] = json!({labels::NODE_POOL: "open"}),
                1 => pod["spec"]["nodeSelector"] = json!({labels::ARCH: "amd64"}),
                _ => {}
            }
            if random.random_ratio(1, 2) {
                apply("poddisruptionbudgets", manifests::disruption_budget(app));
            }
            apply("replicasets", manifests::replica_set(app, random.random_range(1..=4), pod));
        }
    }

    pub fn change_something(&mut self) {
        let (random, mut store) = (&mut self.random, self.server.store());
        let note = |what: String| self.trace.note("user", what);
        let (pool, node) =
            (store.list("nodepools").choose(random).cloned(), store.list("nodes").choose(random).cloned());
        match (random.random_range(0..16), pool, node) {
            (0..=2, Some(pool), _) => {
                let template = json!({"metadata": {"labels": {"revision": format!("r{}", store.version)}}});
                note(format!("edits the template of pool {}", pool.name()));
                write(&mut store, "nodepools", &pool, json!({"spec": {"template": template}}));
            }
            (3, ..) => {
                note("sees a new image released".into());
                self.cloud.set_image_release(Some(&format!("v{}", store.version)));
            }
            (4, ..) => {
                let sold_out = ["c6g.*", "*:*:spot", "*:us-east-1a", "*"].choose(random).unwrap();
                note(format!("sees {sold_out} sell out"));
                self.cloud.set_sold_out(vec![sold_out.parse().unwrap()]);
            }
            (5 | 6, _, Some(node)) => {
                let mishap = *MISHAPS.choose(random).unwrap();
                note(format!("sees {mishap:?} on {}", node.name()));
                if mishap != Mishap::Rebalance {
                    self.referee.notes().stricken.insert(node.name().into());
                }
                self.cloud.inflict(node.name(), mishap);
                self.cloud.send_notice("not an event".into());
            }
            (7, _, Some(node)) => {
                // A Node with no finalizer yet just vanishes, and with it any chance of a drain.
                self.referee.notes().stricken.extend(node.finalizers().next().is_none().then(|| node.name().into()));
                delete(&mut store, "nodes", &node, None);
            }
            (8, Some(pool), _) if pool.name() == "spot" => delete(&mut store, "nodepools", &pool, None),
            (9 | 10, ..) => self.ambush.store(true, Ordering::SeqCst),
            _ => {
                let set = store.get(&Address::new("replicasets", "default", APPS.choose(random).unwrap())).unwrap();
                write(&mut store, "replicasets", &set, json!({"spec": {"replicas": random.random_range(0..=5)}}));
            }
        }
    }

    /// Protects a node that is about to go while some replica is frozen, so that a successor undoes the command
    /// whose last write may still be on its way.
    pub fn have_second_thoughts(&mut self) {
        let mut processes = self.seats.iter().filter_map(|seat| seat.process.as_ref());
        if processes.any(|process| process.wire.frozen_until().is_some()) {
            let mut store = self.server.store();
            let leaving =
                store.all("nodes").find(|node| node.taints().contains(&taints::DISRUPTED) && !node.is_deleting());
            if let Some(node) = leaving.cloned() {
                write(&mut store, "nodes", &node, protection(Some("true")));
            }
        }
    }

    pub fn break_something(&mut self) {
        let random = &mut self.random;
        let length = Duration::from_millis(random.random_range(1_000..35_000));
        let wires: Vec<_> = self.seats.iter().filter_map(|seat| Some(seat.process.as_ref()?.wire.clone())).collect();
        let index = random.random_range(0..self.seats.len());
        let Some(process) = &mut self.seats[index].process else { return };
        let wire = process.wire.clone();
        let note = |what: &str| self.trace.note("fault", format_args!("{} {what} ({length:?})", wire.name));
        match random.random_range(0..16) {
            0 => {
                wire.faults().doomed = true;
                note("is killed");
            }
            1 => {
                process.terminate();
                note("gets SIGTERM");
            }
            2 => {
                wire.faults().frozen.extend(length);
                note("is paused");
            }
            3 => {
                wire.faults().cut_off.extend(length);
                note("is cut off from the API server");
            }
            4 | 5 => wire.stall_watch(WATCHES.choose(random).unwrap(), length),
            6 | 7 => {
                wire.faults().flaky.extend(length);
                note("meets conflicts, errors and lost replies");
            }
            8 => {
                wires.iter().for_each(|wire| wire.faults().throttled.extend(length));
                note("and all others are throttled by EC2");
            }
            9 => {
                self.cloud.set_consistency_lag(length);
                note("and all others see new instances late");
            }
            10 => {
                self.server.store().compact();
                for wire in &wires {
                    let mut faults = wire.faults();
                    faults.cut_off.extend(length);
                    faults.resets += 1;
                }
                note("and all others lose the API server, which restarts");
            }
            _ => {
                let on = SORE_POINTS.choose(random).unwrap();
                let (after_effect, fatal) = (random.random_ratio(1, 3), random.random_ratio(1, 3));
                let victims = if random.random_ratio(1, 3) { wires } else { vec![wire] };
                for wire in victims {
                    wire.faults().trap = Some(Trap { on, after_effect, freeze: length, fatal });
                }
            }
        }
    }

    /// No new fault starts. Those under way run their course.
    pub fn calm(&mut self) {
        self.trace.note("fault", "the storm ends");
        self.ambush.store(false, Ordering::SeqCst);
        self.cloud.set_sold_out(Vec::new());
        self.cloud.set_consistency_lag(Duration::ZERO);
        for process in self.seats.iter().filter_map(|seat| seat.process.as_ref()) {
            process.wire.faults().trap = None;
        }
        let mut store = self.server.store();
        options::lift(&mut store);
        for node in store.list("nodes") {
            write(&mut store, "nodes", &node, protection(None));
        }
        for pod in store.list("pods").iter().filter(|pod| pod.label("app") == Some(AMBUSH)) {
            delete(&mut store, "pods", pod, None);
        }
    }
}

fn protection(value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {annotations::DO_NOT_DISRUPT: value}}})
}
