//! A stand-in for Kueue and its users: jobs that ask for all of their room, run, and end.
//!
//! It draws from a stream of its own, so that the rest of a seed's story does not depend on it.

use std::time::Duration;

use joiner_api::labels::{self, annotations};
use joiner_api::provisioning_request::{CAPACITY_REVOKED, CHECK_CAPACITY, CONSUMES, FAILED, PROVISIONED};
use joiner_cloud::simulated::{SimulatedCloud, Supply};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::kubernetes::delete;
use super::manifests;
use super::object::{Object, items, string};
use super::referee::{Notes, Ruling, require};
use super::store::{Address, Store};
use super::wire::{Trap, Wire};

/// What the jobs compete for.
const SCARCE: &str = "m5.xlarge";
const WATCHES: [&str; 5] = ["provisioningrequests", "podtemplates", "podgroups", "nodeclaims", "pods"];
const SORE_POINTS: [&str; 6] = [
    annotations::BOOKING,
    annotations::BOOKING,
    annotations::GANG,
    "PATCH provisioningrequests/status",
    "CreateFleet",
    "DELETE nodeclaims",
];
const FLAWS: [&str; 3] = ["PodTemplateNotFound", "InvalidRequest", "PodsFitNowhere"];

pub struct Kueue {
    random: Xoshiro256PlusPlus,
    jobs: Vec<Job>,
    /// With the second at which the shortage ends.
    scarcity: Option<(Vec<Supply>, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Atomic {
        is_patient: bool,
    },
    /// It is asked once, and may well be refused.
    Check,
    /// A request that must fail for this reason.
    Flawed(&'static str),
    /// Its pods never come.
    Abandoned,
    PodGroup {
        extra_pods: u32,
    },
}

/// When a request is deleted that has been provisioned.
#[derive(Clone, Copy, PartialEq)]
enum Tidying {
    OnceBound,
    AtTheEnd,
    Never,
}

/// Times are seconds of the run.
#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Queued { until: u64 },
    Asking,
    Starting,
    Running { until: u64 },
    Over(&'static str),
}

struct Job {
    name: String,
    kind: Kind,
    /// Each pod, and how many there are of it.
    sets: Vec<(Value, u32)>,
    length: u64,
    cancelled_at: Option<u64>,
    tidying: Tidying,
    attempt: u32,
    state: State,
}

impl Kueue {
    /// Two seeds in five have jobs.
    pub fn draw(seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(!seed);
        let count = if seed % 5 >= 3 { random.random_range(2..=4) } else { 0 };
        // Either takes a scarce node. The smaller still fits one that an odd seed's surprises have shrunk.
        let (large, rush) = (if seed.is_multiple_of(2) { 3500 } else { 2500 }, random.random_range(0..80));
        let jobs = (0..count).map(|index| Job::draw(format!("job{index}"), large, rush, &mut random)).collect();
        let scarcity = (count > 0 && random.random_ratio(3, 4)).then(|| {
            let each = random.random_range(1..=3);
            let zones = ["a", "b", "c"].map(|zone| format!("{SCARCE}:us-east-1{zone}={each}"));
            let all = zones.into_iter().chain([format!("{SCARCE}={}", random.random_range(2..=6))]);
            (all.map(|text| text.parse().unwrap()).collect(), random.random_range(60..160))
        });
        Self { random, jobs, scarcity }
    }

    /// Sees to it that some faults hit a replica in the midst of a purchase.
    pub fn break_something(&mut self, wires: &[&Wire]) {
        let (random, is_busy) = (&mut self.random, self.jobs.iter().any(Job::is_about_to_buy));
        let Some(wire) = wires.choose(random).filter(|_| is_busy && random.random_ratio(1, 10)) else { return };
        let freeze = Duration::from_millis(random.random_range(1_000..35_000));
        if random.random_ratio(1, 3) {
            return wire.stall_watch(WATCHES.choose(random).unwrap(), freeze);
        }
        let (after_effect, fatal) = (random.random_ratio(1, 2), random.random_ratio(1, 2));
        wire.faults().trap = Some(Trap { on: SORE_POINTS.choose(random).unwrap(), after_effect, freeze, fatal });
    }

    pub fn step(&mut self, now: u64, store: &mut Store, cloud: &SimulatedCloud, notes: &mut Notes) -> Ruling {
        if self.scarcity.take_if(|(_, end)| *end <= now).is_some() {
            notes.bounds.unsettle_nodes(store, |_| true);
        }
        cloud.set_supplies(self.scarcity.as_ref().map(|(supplies, _)| supplies.clone()).unwrap_or_default());
        self.jobs.iter_mut().try_for_each(|job| job.next(now, store, notes).map(|state| job.state = state))
    }

    pub fn at_rest(&self) -> Ruling {
        let busy = self.jobs.iter().find(|job| !matches!(job.state, State::Over(_)));
        busy.map_or(Ok(()), |job| Err(format!("{} has not run, and is {:?}", job.gang(), job.state)))
    }

    pub fn summary(&self) -> String {
        let outcome = |job: &Job| match job.state {
            State::Over(how) => format!(", {} {how}", job.gang()),
            _ => String::new(),
        };
        self.jobs.iter().map(outcome).collect()
    }
}

impl Job {
    fn draw(name: String, large: u32, rush: u64, random: &mut Xoshiro256PlusPlus) -> Self {
        let kind = match random.random_range(0..24) {
            0 | 1 => Kind::Check,
            2..=4 => Kind::Flawed(FLAWS.choose(random).unwrap()),
            5 => Kind::Abandoned,
            6..=11 => Kind::PodGroup { extra_pods: random.random_range(0..=1) },
            number => Kind::Atomic { is_patient: number % 3 == 0 },
        };
        let millicores =
            if kind == Kind::Check { 300 } else { *[large, large, large, 1500, 700].choose(random).unwrap() };
        let mut worker = manifests::pod(&name, if kind == Kind::Flawed(FLAWS[2]) { 900_000 } else { millicores });
        if millicores == large {
            worker["spec"]["nodeSelector"][labels::INSTANCE_TYPE] = SCARCE.into();
        } else if random.random_ratio(1, 2) {
            worker["spec"]["affinity"] = manifests::one_per_node(&name);
        }
        if random.random_ratio(1, 2) {
            worker["spec"]["nodeSelector"][labels::NODE_POOL] = "open".into();
        }
        let mut sets = vec![(worker, random.random_range(2..=4))];
        if matches!(kind, Kind::Atomic { .. }) && random.random_ratio(1, 3) {
            sets.push((manifests::pod(&format!("{name}-driver"), 1000), 1));
        }
        let until = if random.random_ratio(1, 2) { rush } else { random.random_range(0..90) };
        Self {
            name,
            kind,
            sets,
            length: random.random_range(5..60),
            cancelled_at: random.random_ratio(1, 6).then(|| until + random.random_range(1..15)),
            tidying: *[Tidying::OnceBound, Tidying::AtTheEnd, Tidying::AtTheEnd, Tidying::Never]
                .choose(random)
                .unwrap(),
            attempt: 0,
            state: State::Queued { until },
        }
    }

    fn is_about_to_buy(&self) -> bool {
        matches!(self.state, State::Queued { .. } | State::Asking | State::Starting)
    }

    /// The name of its request or group.
    fn gang(&self) -> String {
        format!("{}-{}", self.name, self.attempt)
    }

    fn size(&self) -> u32 {
        self.sets.iter().map(|(_, count)| count).sum()
    }

    fn next(&mut self, now: u64, store: &mut Store, notes: &mut Notes) -> Result<State, String> {
        let name = self.gang();
        let request = store.get(&Address::new("provisioningrequests", "default", &name)).ok();
        let is = |condition| request.as_ref().is_some_and(|request| request.is(condition));
        let is_own = |pod: &Object| pod.label("gang") == Some(&name) && !pod.is_deleting();
        let running = store.all("pods").filter(|pod| is_own(pod) && pod.is("Ready")).count() as u32;
        Ok(match self.state {
            State::Over(_) => self.state,
            _ if self.cancelled_at.is_some_and(|time| time <= now) => self.end(store, notes, "was cancelled"),
            State::Queued { until } if until <= now => self.ask(store, notes),
            State::Queued { .. } => self.state,
            _ if is(FAILED) || is(CAPACITY_REVOKED) => {
                let conditions = request.iter().flat_map(|request| items(&request["status"]["conditions"]));
                let mut verdicts = conditions.filter(|it| it["type"] == FAILED || it["type"] == CAPACITY_REVOKED);
                let reason = verdicts.next().map_or("", |it| string(&it["reason"]));
                let is_flawed = matches!(self.kind, Kind::Flawed(_));
                // A template comes by a watch of its own, which may have stalled.
                require!(is_flawed || !FLAWS[1..].contains(&reason), "{name} is sound, but failed for {reason}");
                match self.kind {
                    Kind::Flawed(flaw) if flaw == reason => self.end(store, notes, "failed as it must"),
                    Kind::Check => self.end(store, notes, "found no room"),
                    _ => self.try_again(now, store, notes),
                }
            }
            State::Asking if is(PROVISIONED) => match self.kind {
                Kind::Flawed(flaw) => return Err(format!("{name} was provisioned in spite of {flaw}")),
                Kind::Abandoned => State::Over("was abandoned"),
                _ => self.start(store, notes),
            },
            State::Starting if running >= self.size() => {
                if self.tidying == Tidying::OnceBound {
                    self.remove(store, &["provisioningrequests", "podtemplates"]);
                }
                State::Running { until: now + self.length }
            }
            State::Running { until } if until <= now && self.tidying == Tidying::Never => {
                notes.bounds.unsettle(self.size() as usize);
                self.remove(store, &["replicasets"]);
                State::Over("ran")
            }
            State::Running { until } if until <= now => self.end(store, notes, "ran"),
            _ => self.state,
        })
    }

    fn create(&self, store: &mut Store, plural: &str, mut object: Value) {
        object["metadata"]["labels"]["gang"] = self.gang().into();
        store.create(plural, object).expect("each attempt has names of its own");
    }

    fn remove(&self, store: &mut Store, plurals: &[&str]) {
        for plural in plurals {
            let own = store.list(plural).into_iter().filter(|it| it.label("gang") == Some(&self.gang()));
            own.for_each(|object| delete(store, plural, &object, None));
        }
    }

    fn ask(&self, store: &mut Store, notes: &mut Notes) -> State {
        let name = self.gang();
        let may_buy = !matches!(self.kind, Kind::Check | Kind::Flawed(_));
        notes.gangs.expect(&name, if may_buy { self.size() as usize } else { 0 });
        if let Kind::PodGroup { .. } = self.kind {
            self.create(store, "podgroups", manifests::pod_group(&name, self.size()));
            return self.start(store, notes);
        }
        let mut sets = Vec::new();
        for (index, (pod, count)) in self.sets.iter().enumerate() {
            let template = format!("{name}-{index}");
            if self.kind != Kind::Flawed(FLAWS[0]) {
                self.create(store, "podtemplates", manifests::pod_template(&template, pod));
            }
            sets.push((template, if self.kind == Kind::Flawed(FLAWS[1]) { 2_000_000_000 } else { *count }));
        }
        let mut request = manifests::request(&name, &sets);
        if matches!(self.kind, Kind::Check | Kind::Atomic { is_patient: true }) {
            request["spec"]["parameters"]["ValidUntilSeconds"] = "60".into();
        }
        if self.kind == Kind::Check {
            request["spec"]["provisioningClassName"] = CHECK_CAPACITY.into();
        }
        self.create(store, "provisioningrequests", request);
        State::Asking
    }

    /// A ReplicaSet replaces lost pods, as a Job does.
    fn start(&self, store: &mut Store, notes: &mut Notes) -> State {
        for (index, (mut pod, mut count)) in self.sets.iter().cloned().enumerate() {
            pod["metadata"]["labels"]["gang"] = self.gang().into();
            match self.kind {
                Kind::PodGroup { extra_pods } => {
                    pod["spec"]["schedulingGroup"]["podGroupName"] = self.gang().into();
                    count += extra_pods;
                }
                _ => pod["metadata"]["annotations"][CONSUMES[0]] = self.gang().into(),
            }
            let mut set = manifests::replica_set(&format!("{}-{index}", self.gang()), count, pod.clone());
            set["spec"]["selector"]["matchLabels"] = json!(pod["metadata"]["labels"]);
            // They may take room that was bought for others.
            notes.bounds.unsettle(count as usize);
            self.create(store, "replicasets", set);
        }
        State::Starting
    }

    /// Other pods may have come to its nodes, and can now be consolidated.
    fn end(&self, store: &mut Store, notes: &mut Notes, how: &'static str) -> State {
        notes.bounds.unsettle(self.size() as usize);
        self.remove(store, &["replicasets", "provisioningrequests", "podtemplates", "podgroups"]);
        State::Over(how)
    }

    fn try_again(&mut self, now: u64, store: &mut Store, notes: &mut Notes) -> State {
        self.end(store, notes, "");
        self.attempt += 1;
        State::Queued { until: now + (2 << self.attempt.min(6)) }
    }
}
