//! One cluster, its cloud and its replicas, stepped through a storm and the calm after it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::SignedDuration;
use joiner_actors::{Settings, Threads};
use joiner_cloud::TypeSettings;
use joiner_cloud::simulated::{Options, SimulatedCloud};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use super::kubernetes::Kubernetes;
use super::kueue::Kueue;
use super::manifests::TYPES;
use super::process::Process;
use super::rare::{self, Rare};
use super::referee::{Referee, at_rest};
use super::script::{SIEGE, Script};
use super::server::ApiServer;
use super::trace::Trace;
use super::wire::Wire;
use super::witness::{Scribe, narrate};

const STEP: Duration = Duration::from_secs(1);
pub const STORM: Duration = Duration::from_secs(100);
/// How long the cluster must stay at rest, once the last fault is over and the last late write has landed.
const REST: Duration = Duration::from_secs(10);
/// Enough for a dead replica to be succeeded, and for a mark that another pool left to count as stray.
const UNDOING: Duration = Duration::from_secs(180);
/// Longer than the launch, registration and command timeouts, which may have to run one after another.
const RECOVERY: Duration = Duration::from_mins(30);

/// One of the Deployment's pods.
pub struct Seat {
    pub process: Option<Process>,
    /// When an empty seat is filled.
    pub restart_at: Instant,
    name: String,
}

pub struct World {
    pub random: Xoshiro256PlusPlus,
    pub server: ApiServer,
    pub cloud: SimulatedCloud,
    pub seats: Vec<Seat>,
    pub referee: Referee,
    pub trace: Trace,
    pub ambush: Arc<AtomicBool>,
    pub script: Script,
    pub met: BTreeSet<Rare>,
    started: Instant,
    kubernetes: Kubernetes,
    kueue: Kueue,
    /// Of every process so far. A dead one may still have a request on its way.
    wires: Vec<Arc<Wire>>,
    starts: u32,
}

impl World {
    pub fn new(seed: u64, trace: &Trace) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (server, started) = (ApiServer::new(), Instant::now());
        let cloud = SimulatedCloud::new(Options {
            types: TYPES.clone(),
            settings: TypeSettings::default(),
            seed: random.next_u64(),
            clock: Arc::new(move || super::EPOCH + started.elapsed()),
            boot_time: Duration::from_secs(random.random_range(1..8)),
            shutdown_time: Duration::from_secs(2),
        });
        let (referee, ambush) = (Referee::new(trace), Arc::<AtomicBool>::default());
        server.set_witness(Scribe { referee: referee.clone(), trace: trace.clone(), ambush: ambush.clone() });
        let seat = |letter| Seat { process: None, restart_at: started, name: String::from(letter) };
        let seats = ('a'..).take(random.random_range(2..=3)).map(seat).collect();
        Self {
            script: Script::draw(seed, &mut random),
            started,
            random,
            server,
            cloud,
            seats,
            referee,
            trace: trace.clone(),
            ambush,
            kubernetes: Kubernetes::default(),
            kueue: Kueue::draw(seed),
            wires: Vec::new(),
            starts: 0,
            met: BTreeSet::new(),
        }
    }

    /// The error is the rule that was broken.
    pub async fn play(&mut self) -> Result<(), String> {
        self.furnish();
        let calm_at = Instant::now() + STORM;
        while Instant::now() < calm_at {
            if self.random.random_ratio(1, 7) {
                self.change_something();
            }
            if self.random.random_ratio(1, 6) {
                self.break_something();
            }
            if self.random.random_ratio(1, 6) {
                self.have_second_thoughts();
            }
            let processes = self.seats.iter().filter_map(|seat| seat.process.as_ref());
            self.kueue.break_something(&processes.map(|process| &*process.wire).collect::<Vec<_>>());
            self.step().await?;
        }
        self.calm();
        if self.script.siege.is_some() {
            self.wait(SIEGE * 2 / 3).await?;
            self.referee.notes().bounds.watch_siege(self.script.siege);
            self.wait(SIEGE / 3).await?;
            self.referee.notes().bounds.watch_siege(None);
        }
        self.end_pause().await?;
        let calm_at = Instant::now();
        let mut resting_since = Instant::now();
        while resting_since.elapsed() < REST {
            self.step().await?;
            if self.wires.iter().any(|wire| wire.is_faulty()) {
                resting_since = Instant::now();
                continue;
            }
            let settled = self.kueue.at_rest().and_then(|()| at_rest(&self.server.store(), &self.cloud));
            if let Err(unrest) = settled.and_then(|()| self.leases_are_in_order()) {
                if calm_at.elapsed() > RECOVERY {
                    return Err(format!("{RECOVERY:?} after the faults stopped, {unrest}"));
                }
                resting_since = Instant::now();
            }
        }
        Ok(())
    }

    /// The counts against their bounds, the surprises, the jobs, and the rare states.
    pub fn summary(&self) -> String {
        let met: String = self.met.iter().map(|state| format!(", met {state:?}")).collect();
        format!("{}{}{}{met}", self.referee.notes().bounds, self.script.summary(), self.kueue.summary())
    }

    /// Once it has lasted for long enough after the last fault to have undone every command.
    async fn end_pause(&mut self) -> Result<(), String> {
        if self.referee.notes().rolls.paused.is_none() {
            return Ok(());
        }
        while self.wires.iter().any(|wire| wire.is_faulty()) {
            self.step().await?;
        }
        self.wait(UNDOING).await?;
        let (mut store, mut notes) = (self.server.store(), self.referee.notes());
        notes.rolls.all_is_undone(&store)?;
        notes.rolls.paused = None;
        super::rolls::resume(&mut store);
        Ok(())
    }

    async fn wait(&mut self, length: Duration) -> Result<(), String> {
        let began = Instant::now();
        while began.elapsed() < length {
            self.step().await?;
        }
        Ok(())
    }

    fn follow_script(&mut self) {
        let due = self.script.at(self.started.elapsed());
        if due != self.kubernetes.surprises.on() {
            self.trace.note("fault", format_args!("the surprises are now {due:?}"));
            let first = self.script.spoilers().next();
            if let Some(surprise) = first.filter(|first| due.contains(first)) {
                self.ask_for_more(surprise);
            }
            self.kubernetes.surprises.set(due, &self.server, &self.cloud);
        }
    }

    async fn step(&mut self) -> Result<(), String> {
        self.trace.count_step();
        self.follow_script();
        self.restart_replicas();
        {
            let mut store = self.server.store();
            let mut notes = self.referee.notes();
            let instances = self.cloud.instances();
            let defective = instances.iter().filter(|instance| self.cloud.is_defective(&instance.id));
            notes.stricken.extend(defective.map(|instance| instance.id.to_string()));
            let ruling = notes.judge_instances(&store, &instances).and_then(|()| self.owners().map(drop));
            // A gang's launches have bounds of their own.
            let others: Vec<_> = instances.iter().filter(|it| !notes.gangs.has_bought(it)).cloned().collect();
            let age = self.started.elapsed();
            let ruling = ruling.and_then(|()| notes.bounds.judge(&store, &others, age));
            let ruling = ruling.and_then(|()| self.kueue.step(age.as_secs(), &mut store, &self.cloud, &mut notes));
            notes.rule(ruling);
            notes.verdict.clone().map_or(Ok(()), Err)?;
            self.met.extend(rare::met(&store, &instances));
            self.kubernetes.step(&mut store, &self.cloud);
            narrate(&mut store, &self.trace);
        }
        sleep(STEP).await;
        Ok(())
    }

    /// Who would act for each pool this instant. A frozen replica counts: it may wake at any time.
    fn owners(&self) -> Result<BTreeMap<String, &str>, String> {
        let mut owners = BTreeMap::new();
        for process in self.seats.iter().filter_map(|seat| seat.process.as_ref()) {
            for (pool, _) in process.monitor.ownership.owned_pools() {
                if let Some(other) = owners.insert(pool.to_string(), process.wire.name.as_str()) {
                    return Err(format!("{other} and {} both act for pool {pool:?}", process.wire.name));
                }
            }
        }
        Ok(owners)
    }

    fn leases_are_in_order(&self) -> Result<(), String> {
        let (owners, store) = (self.owners()?, self.server.store());
        if let Some(pool) = store.all("nodepools").find(|pool| !owners.contains_key(pool.name())) {
            return Err(format!("pool {} has no owner", pool.name()));
        }
        let members = self.seats.iter().map(|seat| format!("joiner-member-{}", seat.name));
        let pools = store.all("nodepools").map(|pool| format!("joiner-pool-{}", pool.name()));
        let needed: Vec<_> = members.chain(pools).chain([Settings::default().duties_lease]).collect();
        let stray = store.all("leases").find(|lease| !needed.iter().any(|name| name == lease.name()));
        stray.map_or(Ok(()), |lease| Err(format!("lease {} is left behind", lease.name())))
    }

    fn restart_replicas(&mut self) {
        for index in 0..self.seats.len() {
            let is_over = |process: &mut Process| process.has_exited() || process.wire.faults().doomed;
            if let Some(process) = self.seats[index].process.take_if(is_over) {
                self.trace.note("fault", format_args!("{} is gone", process.wire.name));
                self.seats[index].restart_at = Instant::now() + Duration::from_secs(self.random.random_range(0..20));
            }
            if self.seats[index].process.is_none() && self.seats[index].restart_at <= Instant::now() {
                self.seats[index].process = Some(self.start_replica(index));
            }
        }
    }

    fn start_replica(&mut self, index: usize) -> Process {
        self.starts += 1;
        let seat = &mut self.seats[index];
        // Either the container restarts in its pod, or a new pod takes the seat.
        if self.random.random_ratio(1, 2) {
            seat.name = format!("{}{}", &seat.name[..1], self.starts);
        }
        let most = [0, 0, 5, 90][self.random.random_range(0..4)];
        let skew = SignedDuration::from_secs(self.random.random_range(-most..=most));
        let wire = Wire::new(&format!("{}#{}", seat.name, self.starts), self.random.next_u64(), &self.trace);
        self.trace.note("fault", format_args!("{} starts, its clock off by {} s", wire.name, skew.as_secs()));
        self.wires.push(wire.clone());
        let settings = Settings { replica_name: seat.name.clone(), state_metrics: false, ..Settings::default() };
        Process::start(
            &self.server,
            &self.cloud,
            wire,
            settings,
            skew,
            self.random.next_u64(),
            Threads::Late(planning_time),
        )
    }
}

/// Mostly what a small plan takes, and now and then what one of a large cluster does, or one that had to queue.
fn planning_time(random: u64) -> Duration {
    let most_millis = if random.is_multiple_of(32) { 4_000 } else { 30 };
    Duration::from_millis(random / 32 % most_millis)
}
