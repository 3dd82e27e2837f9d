//! Replicas on paused time, for tests that script what happens to them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::SignedDuration;
use joiner_actors::{Settings, Threads};
use joiner_cloud::TypeSettings;
use joiner_cloud::simulated::{Options, SimulatedCloud};
use serde_json::{Value, json};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use crate::sim::kubernetes::{Kubernetes, write};
use crate::sim::process::Process;
use crate::sim::server::{ApiServer, Call, Witness};
use crate::sim::store::{Address, Store};
use crate::sim::trace::Trace;
use crate::sim::wire::Wire;
use crate::sim::{EPOCH, manifests};

pub struct Rig {
    pub server: ApiServer,
    pub cloud: SimulatedCloud,
    trace: Trace,
    started: u64,
    writes: Writes,
}

/// How many writes were sent, by sender and by a description such as `POST nodeclaims`.
#[derive(Clone, Default)]
struct Writes(Arc<Mutex<BTreeMap<(String, String), usize>>>);

impl Witness for Writes {
    fn before(&mut self, _: &mut Store, call: &Call) {
        let key = (call.sender.name.to_string(), format!("{} {}", call.method, call.address.plural));
        *self.0.lock().unwrap().entry(key).or_default() += 1;
    }

    fn after(&mut self, _: &mut Store, _: &Call) {}
}

/// Runs a test against a cluster that has a node class and so many pools, named `p0`, `p1` and so on.
pub fn with_pools(count: usize, test: impl AsyncFnOnce(&mut Rig)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let (server, started, writes) = (ApiServer::new(), Instant::now(), Writes::default());
        let clock = Arc::new(move || EPOCH + started.elapsed());
        let options =
            Options { types: manifests::TYPES.clone(), seed: 1, clock, ..Options::live(TypeSettings::default()) };
        server.set_witness(writes.clone());
        let mut rig = Rig { server, cloud: SimulatedCloud::new(options), trace: Trace::new(), started: 0, writes };
        // tracing can silence a log line on every thread if it is first reached on one with no subscriber.
        let _logs = rig.trace.capture_logs();
        rig.create("ec2nodeclasses", manifests::node_class());
        (0..count).for_each(|index| rig.create("nodepools", manifests::pool(&format!("p{index}"), 0)));
        test(&mut rig).await;
    });
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.trace.text());
        }
    }
}

impl Rig {
    pub fn start(&mut self, name: &str) -> Process {
        self.start_with(Settings { replica_name: name.into(), ..Settings::default() }, SignedDuration::ZERO)
    }

    pub fn start_many(&mut self, count: usize) -> Vec<Process> {
        (0..count).map(|index| self.start(&format!("r{index}"))).collect()
    }

    pub fn start_with(&mut self, settings: Settings, skew: SignedDuration) -> Process {
        self.started += 1;
        let wire = Wire::new(&settings.replica_name, self.started, &self.trace);
        Process::start(&self.server, &self.cloud, wire, settings, skew, self.started, Threads::Single)
    }

    /// Lets time pass with the kubelets, the scheduler and the controllers at work.
    pub async fn run(&self, length: u64) {
        let mut kubernetes = Kubernetes::default();
        for _ in 0..length {
            kubernetes.step(&mut self.server.store(), &self.cloud);
            sleep(seconds(1)).await;
        }
    }

    pub fn annotate_pools(&self, annotations: Value) {
        let mut store = self.server.store();
        for pool in store.list("nodepools") {
            write(&mut store, "nodepools", &pool, json!({"metadata": {"annotations": annotations}}));
        }
    }

    pub fn create(&self, plural: &str, object: Value) {
        self.server.store().create(plural, object).unwrap();
    }

    pub fn delete(&self, plural: &str, name: &str) {
        self.server.store().delete(&Address::new(plural, "", name), &json!({})).unwrap();
    }

    /// The holder of each Lease whose name starts so.
    pub fn holders(&self, prefix: &str) -> Vec<String> {
        let leases = self.server.store().list("leases").into_iter().filter(|lease| lease.name().starts_with(prefix));
        leases.map(|lease| lease["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned()).collect()
    }

    /// For each replica that has sent any, how many writes it sent whose description ends so.
    pub fn writes(&self, ending: &str) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for ((sender, _), count) in self.writes.0.lock().unwrap().iter().filter(|((_, what), _)| what.ends_with(ending))
        {
            *counts.entry(sender.clone()).or_default() += count;
        }
        counts
    }
}

/// A pod that the scheduler has found no node for.
pub fn pending_pod(pool: &str, millicores: u32) -> Value {
    let mut pod = manifests::pod(pool, millicores);
    pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": pool});
    pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    pod
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Lets time pass, and checks throughout that no pool, nor the duties, has two replicas acting for it.
pub async fn pass<'a>(length: u64, processes: impl IntoIterator<Item = &'a Process> + Copy) {
    for _ in 0..length * 20 {
        sleep(Duration::from_millis(50)).await;
        let mut owners = BTreeMap::new();
        for process in processes {
            let duties = process.monitor.ownership.holds_duties().then(|| "the duties".into());
            for subject in process.monitor.ownership.owned_pools().into_iter().map(|(pool, _)| pool).chain(duties) {
                assert_eq!(owners.insert(subject.clone(), &process.wire.name), None, "{subject} has two owners");
            }
        }
    }
}

/// How many pools each replica acts for.
pub fn shares<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Vec<usize> {
    processes.into_iter().map(|process| process.monitor.ownership.owned_pools().len()).collect()
}
