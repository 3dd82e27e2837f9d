//! Replicas that step their elections against one store, on a clock that jumps from event to event.
//!
//! After every step it checks that no two may act for the same thing, and that each pool's tenures have rising epochs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use joiner_shard::assignment::loads;
use joiner_shard::{
    Action, Election, Epoch, Health, Observation, PERMIT_LASTS, Reply, Request, Subject, TICK_EVERY, Verb,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use smol_str::SmolStr;

use crate::store::{Call, Store};

/// Between a replica and the API server. Times are in milliseconds.
#[derive(Clone)]
pub struct Link {
    /// Each way.
    pub delay: Range<u64>,
    pub watch_delay: Range<u64>,
    /// The chance that a request is lost, and again that its answer is.
    pub loss: f64,
}

pub const GOOD: Link = Link { delay: 1..20, watch_delay: 1..20, loss: 0.0 };

pub struct Process {
    pub name: SmolStr,
    pub link: Link,
    pub hung: bool,
    /// `None` once it has crashed or left.
    election: Option<Election>,
    /// Those that are winding down too, since their writes are still under way.
    tenures: BTreeMap<Subject, Epoch>,
    /// While it is paused, what it will see on waking.
    backlog: Option<Vec<Observation>>,
    watching: bool,
    /// A watch delivers in order.
    watch_due: Instant,
    tick_queued: bool,
}

enum Event {
    Tick {
        process: usize,
        periodic: bool,
    },
    Observe(usize, Observation),
    /// With the request, if its answer will get back in time.
    Arrive(Subject, Option<Call>, Option<Waiting>),
    List(usize),
    Wake(usize),
}

struct Waiting {
    process: usize,
    request: Box<Request>,
    sent: Instant,
    back: Duration,
}

pub struct World {
    pub random: Xoshiro256PlusPlus,
    pub processes: Vec<Process>,
    pub store: Store,
    pub pools: BTreeSet<SmolStr>,
    /// How many tenures of pools have begun.
    pub begun: usize,
    seed: u64,
    now: Instant,
    events: BTreeMap<(Instant, usize), Event>,
    scheduled: usize,
    /// Of each pool's latest tenure, for as long as its Lease lasts.
    epochs: BTreeMap<Subject, Epoch>,
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}", self.seed);
        }
    }
}

impl World {
    #[expect(clippy::disallowed_methods, reason = "an Instant has no other source, and only differences are used")]
    pub fn new(seed: u64, replicas: usize, pools: usize) -> Self {
        let (processes, store, begun, events, scheduled, epochs) = Default::default();
        let pools = (0..pools).map(|index| format!("pool-{index}").into()).collect();
        let (random, now) = (Xoshiro256PlusPlus::seed_from_u64(seed), Instant::now());
        let mut world = Self { random, processes, store, pools, begun, seed, now, events, scheduled, epochs };
        (0..replicas).for_each(|index| world.start(format!("joiner-{index}").into()));
        world
    }

    pub fn start(&mut self, name: SmolStr) {
        let (process, election) =
            (self.processes.len(), Election::new(Some(name.clone()), self.random.random(), self.now));
        let (hung, tenures, backlog, watching, tick_queued) = Default::default();
        let (link, election, watch_due) = (GOOD, Some(election), self.now);
        self.processes.push(Process { name, link, hung, election, tenures, backlog, watching, watch_due, tick_queued });
        let phase = self.millis(0..500);
        self.schedule(phase, Event::Tick { process, periodic: true });
        self.schedule(phase, Event::List(process));
        self.tell_pools(process);
    }

    pub fn crash(&mut self, process: usize) {
        self.processes[process].election = None;
    }

    pub fn leave(&mut self, process: usize) {
        self.observe(process, Observation::Leave);
    }

    pub fn pause(&mut self, process: usize, time: Duration) {
        self.processes[process].backlog.get_or_insert_default();
        self.schedule(time, Event::Wake(process));
    }

    /// Its events are lost, until a new list makes up for them.
    pub fn break_watch(&mut self, process: usize, time: Duration) {
        self.processes[process].watching = false;
        self.schedule(time, Event::List(process));
    }

    /// Deletes the pool if it exists, and otherwise makes it.
    pub fn toggle_pool(&mut self, pool: SmolStr) {
        if !self.pools.remove(&pool) {
            self.pools.insert(pool);
        }
        self.living().into_iter().for_each(|process| self.tell_pools(process));
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|index| self.processes[*index].election.is_some()).collect()
    }

    /// The pools that a process may act for.
    pub fn owned(&self, process: usize) -> Vec<SmolStr> {
        let standing = self.processes[process].election.iter().map(Election::standing);
        standing.flat_map(|standing| standing.owned_pools(self.now)).map(|(pool, _)| pool).collect()
    }

    /// The processes that have a tenure for it, and may act.
    pub fn acting_for(&self, subject: &Subject) -> Vec<usize> {
        let acts = |it: &Process| {
            it.tenures.contains_key(subject) && it.election.as_ref().is_some_and(|it| it.standing().may_act(self.now))
        };
        (0..self.processes.len()).filter(|index| acts(&self.processes[*index])).collect()
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.random.random_range(range))
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((now, _), event) = next.remove_entry();
            self.now = now;
            self.handle(event);
        }
        self.now = end;
    }

    fn schedule(&mut self, after: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + after, self.scheduled), event);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick { process, periodic } => {
                let it = &mut self.processes[process];
                it.tick_queued &= periodic;
                let health =
                    Health { ready: !it.hung, synced: true, hung: it.hung.then_some("actors"), has_news: false };
                if periodic && it.election.is_some() {
                    self.schedule(TICK_EVERY, Event::Tick { process, periodic });
                }
                if self.processes[process].backlog.is_none() {
                    self.step(process, Observation::Tick(health));
                }
            }
            Event::Observe(process, observation) => self.observe(process, observation),
            Event::Arrive(subject, call, waiting) => self.arrive(subject, call, waiting),
            Event::List(process) => {
                self.processes[process].watching = true;
                let (leases, version) = (self.store.leases().cloned().collect(), self.store.version);
                self.deliver(process, Observation::Listed { leases, version, asked: self.now });
            }
            Event::Wake(process) => {
                // Its timers and its sockets are ready at once, so either may be served first.
                if self.processes[process].backlog.is_some() {
                    let backlog = self.processes[process].backlog.take();
                    if self.random.random() {
                        self.handle(Event::Tick { process, periodic: false });
                    }
                    backlog.into_iter().flatten().for_each(|observation| self.observe(process, observation));
                }
            }
        }
    }

    fn arrive(&mut self, subject: Subject, call: Option<Call>, waiting: Option<Waiting>) {
        let is_in_use = matches!(&subject, Subject::Pool(pool) if self.pools.contains(pool));
        let (reply, change) = match (call, waiting.as_ref().map(|waiting| &waiting.request.verb)) {
            (Some(call), _) => self.store.serve(&subject, call),
            (None, Some(Verb::ConfirmUnused)) if is_in_use => (Reply::Conflict, None),
            (None, _) => (Reply::Done, None),
        };
        if let Some((lease, deleted)) = change {
            if deleted {
                self.epochs.remove(&subject);
            }
            for process in self.living() {
                if self.processes[process].watching {
                    self.deliver(process, Observation::Watched { lease: lease.clone(), deleted });
                }
            }
        }
        if let Some(Waiting { process, request, sent, back }) = waiting {
            self.schedule(back, Event::Observe(process, Observation::Answered { request, sent, reply }));
        }
    }

    fn tell_pools(&mut self, process: usize) {
        self.deliver(process, Observation::Pools(loads(&self.pools, [])));
    }

    fn deliver(&mut self, process: usize, observation: Observation) {
        let delay = self.millis(self.processes[process].link.watch_delay.clone());
        let due = self.processes[process].watch_due.max(self.now + delay);
        self.processes[process].watch_due = due;
        self.schedule(due - self.now, Event::Observe(process, observation));
    }

    fn observe(&mut self, process: usize, observation: Observation) {
        if let Some(backlog) = &mut self.processes[process].backlog {
            return backlog.push(observation);
        }
        self.step(process, observation);
        if !std::mem::replace(&mut self.processes[process].tick_queued, true) {
            self.schedule(Duration::from_millis(5), Event::Tick { process, periodic: false });
        }
    }

    fn step(&mut self, process: usize, observation: Observation) {
        let it = &mut self.processes[process];
        let Some(election) = &mut it.election else { return };
        if let Observation::Answered { request, .. } = &observation
            && matches!(request.verb, Verb::WindDown)
        {
            it.tenures.remove(&request.subject);
        }
        for action in election.step(observation, self.now) {
            match action {
                Action::Request(request) => self.send(process, request),
                Action::Begin(subject, epoch) => {
                    if matches!(subject, Subject::Pool(_)) {
                        let last = self.epochs.insert(subject.clone(), epoch);
                        assert!(last < Some(epoch), "{subject:?} began epoch {epoch} after {last:?}");
                        self.begun += 1;
                    }
                    self.processes[process].tenures.insert(subject, epoch);
                }
                Action::End(subject) => assert!(self.processes[process].tenures.remove(&subject).is_some()),
                Action::Stop => self.crash(process),
                _ => {}
            }
        }
        for subject in self.processes[process].tenures.keys() {
            let acting = self.acting_for(subject);
            assert!(acting.len() <= 1, "processes {acting:?} may all act for {subject:?}");
        }
    }

    fn send(&mut self, process: usize, request: Box<Request>) {
        let (link, sent) = (self.processes[process].link.clone(), self.now);
        let (there, back) = (self.millis(link.delay.clone()), self.millis(link.delay));
        let (subject, call) = (request.subject.clone(), Call::of(&request.subject, &request.verb));
        let (arrives, returns) = (!self.random.random_bool(link.loss), !self.random.random_bool(link.loss));
        let (after, reply) = match request.verb {
            Verb::Wait(time) => (time, Reply::Done),
            Verb::WindDown => ((there + back).min(PERMIT_LASTS), Reply::Done),
            _ if arrives && returns && there + back < PERMIT_LASTS => {
                return self
                    .schedule(there, Event::Arrive(subject, call, Some(Waiting { process, request, sent, back })));
            }
            // A broken connection fails a request early, and a deadline late.
            _ => (self.millis(0..9000).min(PERMIT_LASTS), Reply::Failed),
        };
        if arrives && call.is_some() {
            self.schedule(there, Event::Arrive(subject, call, None));
        }
        self.schedule(after, Event::Observe(process, Observation::Answered { request, sent, reply }));
    }
}
