//! The network between one process and the world, and the faults that it suffers.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use joiner_cloud::CloudError;
use joiner_cloud::simulated::Link;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use smol_str::SmolStr;
use tokio::time::{Instant, sleep, sleep_until};

use super::server::Call;
use super::trace::Trace;

/// Until when a fault lasts.
#[derive(Debug, Clone, Copy, Default)]
pub struct Spell(Option<Instant>);

impl Spell {
    pub fn extend(&mut self, length: Duration) {
        self.0 = self.0.max(Some(Instant::now() + length));
    }

    pub fn end(self) -> Option<Instant> {
        self.0.filter(|&end| Instant::now() < end)
    }

    /// Whether it has held at some time since then.
    pub fn reached(self, time: Instant) -> bool {
        self.0 >= Some(time)
    }

    pub fn is_on(self) -> bool {
        self.end().is_some()
    }
}

/// Freezes the process at the worst moment: when a write has passed the process's own checks, or has just landed.
#[derive(Debug, Clone, Copy)]
pub struct Trap {
    /// Part of the request's description or of its body, such as `CreateFleet` or `DELETE nodeclaims`.
    pub on: &'static str,
    pub after_effect: bool,
    pub freeze: Duration,
    /// The process never wakes. Its request still arrives.
    pub fatal: bool,
}

/// What befalls one request on its way.
#[derive(Default)]
pub struct Detour {
    pub there: Duration,
    pub back: Duration,
    /// It is answered with this code and this `Retry-After`, and has no effect.
    pub refusal: Option<(u16, u64)>,
}

pub type Proxy = Box<dyn FnMut(&Call) -> Detour + Send>;

#[derive(Default)]
pub struct Faults {
    pub proxy: Option<Proxy>,
    /// The process does not run, and its requests stay in the network.
    pub frozen: Spell,
    /// Nothing reaches the API server.
    pub cut_off: Spell,
    /// Writes meet conflicts, errors and lost replies.
    pub flaky: Spell,
    pub throttled: Spell,
    /// How long `CreateFleet` takes to answer.
    pub fleet_time: Option<Duration>,
    /// The watch of this collection stays open, but is silent.
    pub stale: Option<(&'static str, Spell)>,
    /// Every watch event comes this much later.
    pub behind: Duration,
    /// RBAC refuses to read this collection.
    pub forbidden: Option<&'static str>,
    /// An admission policy refuses to delete from this collection.
    pub undeletable: Option<&'static str>,
    /// Writes whose body has this text take effect, but their replies are lost.
    pub unanswered: Option<&'static str>,
    pub trap: Option<Trap>,
    pub doomed: bool,
    /// Watches that were opened under a lower count break.
    pub resets: u32,
}

pub struct Wire {
    pub name: SmolStr,
    pub trace: Trace,
    /// The most that a watch event comes late, faults aside.
    pub watch_lag: Duration,
    faults: Mutex<Faults>,
    random: Mutex<Xoshiro256PlusPlus>,
}

impl Wire {
    pub fn new(name: &str, seed: u64, trace: &Trace) -> Arc<Self> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let watch_lag = Duration::from_millis(if random.random_ratio(1, 4) { 600 } else { 20 });
        Arc::new(Self {
            name: name.into(),
            trace: trace.clone(),
            watch_lag,
            faults: Mutex::default(),
            random: random.into(),
        })
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap()
    }

    pub fn up_to(&self, most: Duration) -> Duration {
        self.within(Duration::from_millis(1)..=most)
    }

    pub fn within(&self, range: RangeInclusive<Duration>) -> Duration {
        let millis = range.start().as_millis() as u64..=range.end().as_millis() as u64;
        Duration::from_millis(self.random.lock().unwrap().random_range(millis))
    }

    /// True one time in `odds` while the wire is flaky.
    pub fn flakes(&self, odds: u32) -> bool {
        self.faults().flaky.is_on() && self.random.lock().unwrap().random_ratio(1, odds)
    }

    /// Carries a request there, or (`after_effect`) its reply back.
    pub async fn carry(&self, request: &str, body: &str, after_effect: bool) {
        let is_bait = |on| request.contains(on) || body.contains(on);
        let sprung = self.faults().trap.take_if(|trap| trap.after_effect == after_effect && is_bait(trap.on));
        if let Some(trap) = sprung {
            self.trace.note("fault", format_args!("{} is caught at {request} by {trap:?}", self.name));
            let mut faults = self.faults();
            faults.frozen.extend(trap.freeze);
            faults.doomed |= trap.fatal;
        }
        sleep(self.up_to(Duration::from_millis(8))).await;
        while let Some(thaw) = self.frozen_until() {
            sleep_until(thaw).await;
        }
    }

    pub fn is_faulty(&self) -> bool {
        let Faults { frozen, cut_off, flaky, throttled, stale, .. } = *self.faults();
        [frozen, cut_off, flaky, throttled].into_iter().chain(stale.map(|(_, spell)| spell)).any(Spell::is_on)
    }

    /// Whether a fault has kept it from seeing or acting at some time since then.
    pub fn was_held_up(&self, since: Instant) -> bool {
        let Faults { frozen, cut_off, stale, .. } = *self.faults();
        [frozen, cut_off].into_iter().chain(stale.map(|(_, spell)| spell)).any(|spell| spell.reached(since))
    }

    pub fn frozen_until(&self) -> Option<Instant> {
        self.faults().frozen.end()
    }

    pub fn stall_watch(&self, plural: &'static str, length: Duration) {
        self.faults().stale.insert((plural, Spell::default())).1.extend(length);
        self.trace.note("fault", format_args!("{} has a stale watch of {plural} ({length:?})", self.name));
    }

    /// Until when the watch of a collection delivers nothing.
    pub fn silent_until(&self, plural: &str) -> Option<Instant> {
        let faults = self.faults();
        let stale = faults.stale.filter(|(stale, _)| *stale == plural).and_then(|(_, spell)| spell.end());
        stale.max(faults.cut_off.end())
    }
}

#[async_trait]
impl Link for Wire {
    async fn request(&self, action: &'static str) -> Result<(), CloudError> {
        self.carry(action, "", false).await;
        let throttled = self.faults().throttled.is_on() && self.random.lock().unwrap().random_ratio(3, 4);
        if matches!(action, "CreateFleet" | "TerminateInstances") {
            self.trace.note(&self.name, format_args!("{action}{}", if throttled { " is throttled" } else { "" }));
        }
        if throttled { Err(cloud_error(action, "RequestLimitExceeded")) } else { Ok(()) }
    }

    async fn reply(&self, action: &'static str) -> Result<(), CloudError> {
        let fleet_time = self.faults().fleet_time.filter(|_| action == "CreateFleet");
        if let Some(time) = fleet_time {
            sleep(time).await;
        }
        self.carry(action, "", true).await;
        if self.flakes(3) { Err(cloud_error(action, "RequestTimeout")) } else { Ok(()) }
    }
}

fn cloud_error(action: &'static str, code: &str) -> CloudError {
    CloudError { action, code: code.into(), message: "injected".into() }
}
