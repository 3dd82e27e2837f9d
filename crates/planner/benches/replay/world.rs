//! The cluster and the cloud: pods that are bound, start and end, and machines that boot unevenly and are reclaimed.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::{EC2NodeClass, InstanceType, labels, tuning};
use joiner_cloud::{CatalogFile, TypeSettings, instance_type};
use joiner_planner::Catalog;
use joiner_planner::model::{Command, Key, Pod};
use joiner_planner::schedule::{Launch, Options};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use smol_str::{SmolStr, format_smolstr};

use crate::Figures;
use crate::demand::Pace;
use crate::fixtures::{Cluster, NOW, NodeBuilder, Stage, cluster_selling, daemon_set, node_name, pod, pool, scheduler};

/// Seconds that a pod takes to start, and to stop.
const POD_TAKES: i64 = 4;
/// Seconds from a claim until its Node is Ready.
const BOOT_TAKES: std::ops::Range<i64> = 17..52;

pub struct World {
    pub cluster: Cluster,
    /// With the pool and the DaemonSet alone.
    pub empty: Cluster,
    pub catalog: Catalog,
    pub pace: Pace,
    pub now: Timestamp,
    pub machines: BTreeMap<SmolStr, Machine>,
    pub figures: Figures,
    /// Since when pods that no plan has seen have waited, and when the last of them came.
    pub batch: Option<(Timestamp, Timestamp)>,
    pub planned: Timestamp,
    rng: StdRng,
    made: u64,
    ending: BTreeSet<(Timestamp, Key)>,
}

/// What its claim and its Node are written from.
pub struct Machine {
    bought: NodeBuilder,
    price: f64,
    pub ready: Timestamp,
    pub opened: Option<Timestamp>,
    pub last_event: Timestamp,
    pub is_quiet: bool,
    pub is_marked: bool,
    pub command: Option<Command>,
    pub deleted: Option<Timestamp>,
}

fn types() -> Vec<InstanceType> {
    let class = json!({ "metadata": {}, "spec": { "amiSelectorTerms": [{ "alias": "al2023@latest" }] } });
    let class: EC2NodeClass = serde_json::from_value(class).expect("a node class");
    let sold = |listed: &joiner_cloud::ListedType| {
        let mut kind = instance_type(&listed.facts, &listed.prices(), &class, &TypeSettings::default());
        kind.offerings.iter_mut().for_each(|offering| offering.available = offering.price > 0.0);
        kind
    };
    let is_general = |kind: &InstanceType| matches!(kind.name.as_bytes(), [b'c' | b'm' | b'r', b'6'..=b'9', ..]);
    CatalogFile::built_in("us-east-1").types.iter().map(sold).filter(is_general).collect()
}

fn agent() -> crate::fixtures::PodBuilder {
    pod("agent").cpu("250m").memory("448Mi").owned_by("DaemonSet", "agent").toleration(json!({ "operator": "Exists" }))
}

impl World {
    pub fn new(seed: u64, pace: Pace, price: f64) -> Self {
        let pool = pool("default")
            .capacity_types(&[if pace.reclaimed_after.is_some() { "spot" } else { "on-demand" }])
            .budget("10%")
            .consolidate_after(&format!("{}s", pace.consolidate_after))
            .patch(json!({ "metadata": { "annotations": { tuning::EVICTION_PRICE: price.to_string() } } }));
        let options = Options { spot_to_spot: true, ..Options::default() };
        let mut empty = cluster_selling(types()).options(options).with(pool).with(daemon_set(agent()));
        empty.snapshot.writes_deletion_costs = std::env::var_os("DELETION_COSTS").is_some();
        let (machines, figures, batch, made, ending) = Default::default();
        let (cluster, catalog, rng) = (empty.clone(), empty.catalog(), StdRng::seed_from_u64(!seed));
        Self { cluster, empty, catalog, pace, now: NOW, machines, figures, batch, planned: NOW, rng, made, ending }
    }

    pub fn tick(&mut self) {
        self.now += SignedDuration::from_secs(self.pace.tick);
        while let Some((_, key)) = self.ending.first().filter(|(at, _)| *at <= self.now).cloned() {
            self.ending.pop_first();
            self.cluster.snapshot.remove_pod(&key);
        }
        self.reclaim();
        self.open_nodes();
        self.bind_pods();
        self.control();
        self.figures.paid += self.cost() * self.pace.tick as f64 / 3600.0;
        self.figures.waited += self.cluster.snapshot.unbound_count() as i64 * self.pace.tick;
    }

    pub fn cost(&self) -> f64 {
        self.machines.values().map(|machine| machine.price).sum()
    }

    pub fn create(&mut self, model: &Pod) -> Key {
        self.made += 1;
        let key = Key::new(model.key.namespace.clone(), format_smolstr!("{}-{}", model.key.name, self.made));
        self.cluster.add(Pod { key: key.clone(), uid: key.name.clone(), created: self.now, ..model.clone() });
        self.batch = Some((self.batch.map_or(self.now, |(first, _)| first), self.now));
        key
    }

    pub fn is_active(&self, key: &Key) -> bool {
        self.cluster.snapshot.pods().get(key).is_some_and(|pod| pod.is_active())
    }

    pub fn running_for(&self, key: &Key) -> Option<i64> {
        let seconds = self.now.duration_since(self.cluster.snapshot.pods().get(key)?.bound_at?).as_secs();
        (seconds >= POD_TAKES).then_some(seconds)
    }

    pub fn delete(&mut self, key: &Key) {
        let pod = Pod::clone(&self.cluster.snapshot.pods()[key]);
        let Some(node) = pod.node.clone() else { return drop(self.cluster.snapshot.remove_pod(key)) };
        self.touch(&node);
        let deletion = Some(self.now + SignedDuration::from_secs(pod.grace_period_seconds));
        self.cluster.add(Pod { deletion, ..pod });
        self.ending.insert((self.now + SignedDuration::from_secs(POD_TAKES), key.clone()));
    }

    /// As a ReplicaSet chooses: pods that wait, then by deletion cost, then from the most crowded node, then the newest.
    pub fn scale_down(&mut self, pods: &mut Vec<Key>, wanted: usize) {
        let cluster = self.cluster.snapshot.clone();
        if pods.len() > wanted {
            pods.sort_by_cached_key(|key| {
                let pod = &cluster.pods()[key];
                let beside = pod.node.iter().flat_map(|node| cluster.pods_on(node));
                let crowd = beside.filter(|other| other.is_active() && other.class.owner == pod.class.owner).count();
                (self.running_for(key).is_none(), pod.node.is_none(), -i64::from(pod.deletion_cost), crowd, pod.created)
            });
            pods.drain(wanted..).for_each(|key| self.delete(&key));
        }
    }

    /// The cloud takes the cheapest type, in any zone that has it at that price.
    pub fn buy(&mut self, launches: &[Launch]) -> Vec<SmolStr> {
        let orders = if launches.is_empty() { Vec::new() } else { self.cluster.orders(launches) };
        let bought = orders.iter().map(|order| {
            let alike = order.choices.iter().take_while(|(_, sold)| sold.price == order.choices[0].1.price).count();
            let bought = order.machine(self.rng.random_range(0..alike)).created(self.now);
            let (name, ready) =
                (order.claim.name.clone(), self.now + SignedDuration::from_secs(self.rng.random_range(BOOT_TAKES)));
            let (price, opened, is_quiet, is_marked, command, deleted) = Default::default();
            let machine =
                Machine { bought, price, ready, opened, last_event: ready, is_quiet, is_marked, command, deleted };
            self.machines.insert(name.clone(), machine);
            self.edit(&name, |_| {});
            let price = self.catalog.price_of(&self.cluster.claim(&name)).expect("a price");
            self.edit(&name, |machine| machine.price = price);
            self.figures.nodes += 1;
            name
        });
        bought.collect()
    }

    /// Changes a machine, and writes its claim and its Node again.
    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Machine)) {
        let Some(machine) = self.machines.get_mut(name) else { return };
        change(machine);
        let mut written = machine.bought.clone().node_condition("Ready", "True", machine.ready);
        written = match machine.opened {
            Some(opened) => written.claim_condition("Initialized", "True", opened),
            None if machine.ready > self.now => written.stage(Stage::Launched),
            None => {
                let closed = json!({ "metadata": { "annotations": { labels::annotations::AWAITS_DAEMONS: "true" } } });
                written.stage(Stage::Registered).patch_node(closed)
            }
        };
        if !machine.is_quiet {
            written = written.not_consolidatable();
        }
        if machine.is_marked {
            written = written.taint("joiner.sh/leaving-soon:PreferNoSchedule");
        }
        if let Some(command) = &machine.command {
            written = written.command(command).taint("karpenter.sh/disrupted:NoSchedule");
        }
        if let Some(deleted) = machine.deleted {
            let patch = json!({ "metadata": { "deletionTimestamp": deleted } });
            written = written.patch_claim(patch.clone()).patch_node(patch);
        }
        self.cluster.add(written);
    }

    pub fn open(&mut self, name: &SmolStr) {
        let now = self.now;
        self.edit(name, |machine| (machine.opened, machine.last_event) = (Some(now), now));
        self.cluster.add(agent().named(name).on(name));
    }

    pub fn bind(&mut self, pod: &Pod, node: &SmolStr) {
        self.touch(node);
        let (node, bound_at) = (Some(node.clone()), Some(self.now));
        self.cluster.add(Pod { node, bound_at, phase: "Running".into(), unschedulable: false, ..pod.clone() });
    }

    /// Evicts the largest pods first. Answers with how often each had been moved before.
    pub fn drain(&mut self, name: &str) -> Vec<u32> {
        let now = self.now;
        self.edit(name, |machine| machine.deleted = Some(now));
        let cluster = self.cluster.snapshot.clone();
        let pods = cluster.pods_on(&node_name(name)).iter().filter(|pod| pod.is_reschedulable());
        pods.inspect(|pod| self.delete(&pod.key)).map(|pod| cluster.moves_of(pod, now)).collect()
    }

    pub fn terminate(&mut self, name: &str) {
        let (cluster, node) = (&mut self.cluster.snapshot, node_name(name));
        cluster.pods_on(&node).to_vec().iter().for_each(|pod| drop(cluster.remove_pod(&pod.key)));
        cluster.remove_node(&node);
        cluster.remove_claim(name);
        self.machines.remove(name);
    }

    fn touch(&mut self, node: &str) {
        if let Some(machine) = node.strip_prefix("node-").and_then(|name| self.machines.get_mut(name)) {
            machine.last_event = self.now;
        }
    }

    fn reclaim(&mut self) {
        let Some(life) = self.pace.reclaimed_after else { return };
        let drawn = self.machines.iter().nth(self.rng.random_range(0..life / self.pace.tick) as usize);
        if let Some(name) = drawn.filter(|(_, it)| it.opened.is_some() && it.deleted.is_none()).map(|it| it.0.clone()) {
            self.figures.reclaimed += self.drain(&name).len() as u32;
        }
    }

    fn bind_pods(&mut self) {
        let cluster = self.cluster.snapshot.clone();
        if cluster.unbound_count() == 0 {
            return;
        }
        let open =
            self.machines.iter().filter(|(_, it)| it.opened.is_some() && it.command.is_none() && it.deleted.is_none());
        let nodes: Vec<_> = open.map(|(name, _)| &*cluster.nodes()[node_name(name).as_str()]).collect();
        let size = |pod: &Pod| std::cmp::Reverse(pod.class.requests.get("cpu"));
        for pod in cluster.unbound_pods().sorted_by_key(|pod| (pod.created, size(pod))) {
            if let Some(node) = scheduler::choose(&self.cluster.snapshot, &nodes, pod) {
                self.bind(pod, node);
            }
        }
    }
}
