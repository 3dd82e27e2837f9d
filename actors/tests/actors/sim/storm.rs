//! What the seed decides: the cluster, what its users do to it, and the faults.

use std::sync::atomic::Ordering;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::labels::{self, annotations};
use joiner_api::taints;
use joiner_cloud::simulated::Mishap;
use joiner_planner::model::INITIALIZATION_TIMEOUT;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::kubernetes::{delete, write};
use super::object::string;
use super::store::Address;
use super::surprise::Surprise;
use super::wire::Trap;
use super::witness::AMBUSH;
use super::world::World;
use super::{manifests, options, rolls};

/// The last is never deleted and has no limit once the storm is over, so every pod can run somewhere.
pub const POOLS: [&str; 3] = ["capped", "spot", "open"];
const APPS: [&str; 3] = ["web", "api", "db"];
const WATCHES: [&str; 6] = ["pods", "nodes", "nodeclaims", "nodepools", "leases", "poddisruptionbudgets"];
const SORE_POINTS: [&str; 17] = [
    "CreateFleet",
    "CreateFleet",
    "TerminateInstances",
    "POST nodeclaims",
    "PATCH nodeclaims",
    "DELETE nodeclaims",
    "PATCH nodes",
    "PATCH leases",
    "PUT leases",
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
        // A surge waits ten minutes at most, which a siege and the pause after it would outlast.
        if options::choose(random, &mut pools) && self.script.siege.is_none() {
            let mut pod = manifests::pod(options::SOLO, 300);
            if random.random_ratio(1, 2) {
                pod["spec"]["nodeSelector"] = json!({labels::NODE_POOL: "open"});
            }
            let [deployment, set] = manifests::single_deployment(options::SOLO, pod);
            apply("deployments", deployment);
            apply("replicasets", set);
        }
        for mut pool in pools {
            // A node that missed is kept this long, and by default that is all the time there is to recover in.
            if self.script.spoils(string(&pool["metadata"]["name"])) {
                pool["metadata"]["annotations"][INITIALIZATION_TIMEOUT] = "90s".into();
            }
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
        let bounds = &mut self.referee.notes().bounds;
        bounds.unsettle(store.all("replicasets").map(|set| replicas(set)).sum());
        bounds.spoilt_pools = POOLS.iter().filter(|pool| self.script.spoils(pool)).count();
    }

    /// Asks, once, for pods that need new nodes, so that a surprise is met.
    pub fn ask_for_more(&mut self, surprise: Surprise) {
        const PODS: u32 = 3;
        let mut pod = manifests::pod("batch", 1500);
        pod["spec"]["affinity"] = manifests::one_per_node("batch");
        // The other pools are tried first, and have limits that would keep a pod of their own waiting for ever.
        if surprise.pool == Some("open") {
            pod["spec"]["nodeSelector"] = json!({labels::NODE_POOL: "open"});
        }
        let created = self.server.store().create("replicasets", manifests::replica_set("batch", PODS, pod));
        if created.is_ok() {
            self.referee.notes().bounds.unsettle(PODS as usize);
        }
    }

    pub fn change_something(&mut self) {
        let (random, mut store) = (&mut self.random, self.server.store());
        let mut notes = self.referee.notes();
        let note = |what: String| self.trace.note("user", what);
        let (pool, node) =
            (store.list("nodepools").choose(random).cloned(), store.list("nodes").choose(random).cloned());
        match (random.random_range(0..18), pool, node) {
            (0..=2, Some(pool), _) => {
                let template = json!({"metadata": {"labels": {"revision": format!("r{}", store.version)}}});
                note(format!("edits the template of pool {}", pool.name()));
                notes.bounds.edit(&store, Some(pool.name()));
                write(&mut store, "nodepools", &pool, json!({"spec": {"template": template}}));
            }
            (3, ..) => {
                note("sees a new image released".into());
                notes.bounds.edit(&store, None);
                self.cloud.set_image_release(Some(&format!("v{}", store.version)));
            }
            (4, ..) => {
                let sold_out = ["c6g.*", "*:*:spot", "*:us-east-1a", "*"].choose(random).unwrap();
                note(format!("sees {sold_out} sell out"));
                // What had sold out before is on offer again.
                notes.bounds.unsettle_nodes(&store, |_| true);
                self.cloud.set_sold_out(vec![sold_out.parse().unwrap()]);
            }
            (5 | 6, _, Some(node)) => {
                let mishap = *MISHAPS.choose(random).unwrap();
                note(format!("sees {mishap:?} on {}", node.name()));
                if mishap != Mishap::Rebalance {
                    notes.stricken.insert(node.name().into());
                    notes.bounds.unsettle_nodes(&store, |it| it.name() == node.name());
                }
                self.cloud.inflict(node.name(), mishap);
                self.cloud.send_notice("not an event".into());
            }
            (7, _, Some(node)) => {
                // A Node with no finalizer yet just vanishes, and with it any chance of a drain.
                notes.stricken.extend(node.finalizers().next().is_none().then(|| node.name().into()));
                notes.bounds.unsettle_nodes(&store, |it| it.name() == node.name());
                delete(&mut store, "nodes", &node, None);
            }
            (8, Some(pool), _) if pool.name() == "spot" => {
                notes.bounds.edit(&store, Some(pool.name()));
                delete(&mut store, "nodepools", &pool, None);
            }
            (9 | 10, ..) => {
                notes.bounds.unsettle(1);
                self.ambush.store(true, Ordering::SeqCst);
            }
            (16, ..) if notes.rolls.paused.take().is_some() => {
                note("resumes".into());
                rolls::resume(&mut store);
            }
            (16 | 17, ..) if notes.rolls.paused.is_none() => {
                let pool = random.random_ratio(1, 3).then(|| *POOLS.choose(random).unwrap());
                note(format!("pauses {}", pool.unwrap_or("all pools")));
                // The replacements of the commands that are undone are bought again later.
                notes.bounds.unsettle_nodes(&store, |node| node.taints().contains(&taints::DISRUPTED));
                notes.rolls.paused = Some((Instant::now(), pool));
                rolls::pause(&mut store, pool);
            }
            _ => {
                let set = store.get(&Address::new("replicasets", "default", APPS.choose(random).unwrap())).unwrap();
                let wanted: usize = random.random_range(0..=5);
                notes.bounds.unsettle(wanted.abs_diff(replicas(&set)));
                write(&mut store, "replicasets", &set, json!({"spec": {"replicas": wanted}}));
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
                self.referee.notes().bounds.unsettle(1);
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

fn replicas(set: &Value) -> usize {
    set["spec"]["replicas"].as_u64().expect("a count") as usize
}

fn protection(value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {annotations::DO_NOT_DISRUPT: value}}})
}
