//! Which surprises a seed gets, and when. Even seeds get none, so that the other faults are also met alone.

use std::ops::Range;
use std::time::Duration;

use joiner_cloud::simulated::Defect;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;

use super::storm::POOLS;
use super::surprise::{Cause, Surprise};
use super::world::STORM;

/// How long a siege outlasts the storm: enough for pauses that start at 10 s to reach minutes.
pub const SIEGE: Duration = Duration::from_mins(9);
/// A siege and its recovery last as long as eight plain runs, so few seeds have one.
const SIEGE_EVERY: u64 = 16;

/// No Node shows what to buy instead, so only backing off helps.
const UNLEARNABLE: [Cause; 8] = [
    Cause::Taint,
    Cause::Taint,
    Cause::Shunned,
    Cause::Cloud(Defect::InstancesDie),
    Cause::Cloud(Defect::InstancesDie),
    Cause::Cloud(Defect::InstancesDieSilently),
    Cause::Cloud(Defect::LaunchesFail),
    Cause::RefusedClaims,
];
const LEARNABLE: [Cause; 3] = [Cause::SmallerNodes, Cause::StaticPod, Cause::Daemon];
const OTHERS: [Cause; 5] =
    [Cause::SpotQuota(0), Cause::SpotQuota(1), Cause::Relabelling, Cause::SlowApi, Cause::SlowApi];

#[derive(Debug, Default)]
pub struct Script {
    /// Each with the seconds of the run in which it is on.
    spells: Vec<(Surprise, Range<u64>)>,
    /// The surprise that stays when the storm is over.
    pub siege: Option<Surprise>,
}

impl Script {
    pub fn draw(seed: u64, random: &mut Xoshiro256PlusPlus) -> Self {
        let mut script = Self::default();
        if seed.is_multiple_of(2) {
            return script;
        }
        let storm = STORM.as_secs();
        if seed % SIEGE_EVERY == 1 {
            let surprise = pick(&UNLEARNABLE, random);
            script.spells.push((surprise, random.random_range(0..storm)..storm + SIEGE.as_secs()));
            script.siege = Some(surprise);
        }
        for _ in 0..random.random_range(1..=2) {
            let surprise = pick([&UNLEARNABLE[..], &UNLEARNABLE, &LEARNABLE, &OTHERS].choose(random).unwrap(), random);
            // One that starts late meets a working fleet, and so its moves.
            let start = if random.random_ratio(1, 2) { 0 } else { random.random_range(0..storm / 2) };
            let end = if random.random_ratio(2, 3) { storm } else { start + storm / 2 };
            script.spells.push((surprise, start..end));
        }
        if random.random_ratio(1, 2) {
            script.spells.push((Surprise { cause: Cause::TopologyLabels, pool: None }, 0..u64::MAX));
        }
        script
    }

    pub fn at(&self, time: Duration) -> Vec<Surprise> {
        self.spells.iter().filter(|(_, when)| when.contains(&time.as_secs())).map(|&(surprise, _)| surprise).collect()
    }

    /// Whether some launch of the pool may fail to run its pods.
    pub fn spoils(&self, pool: &str) -> bool {
        self.spoilers().any(|surprise| surprise.covers(pool))
    }

    /// The siege comes first.
    pub fn spoilers(&self) -> impl Iterator<Item = Surprise> {
        let spoils = |it: &Surprise| UNLEARNABLE.contains(&it.cause) || LEARNABLE.contains(&it.cause);
        self.spells.iter().map(|&(surprise, _)| surprise).filter(spoils)
    }

    pub fn summary(&self) -> String {
        let name = |(Surprise { cause, pool }, when): &(Surprise, Range<u64>)| {
            let siege = if when.end == (STORM + SIEGE).as_secs() { " (siege)" } else { "" };
            format!(", {cause:?} in {}{siege}", pool.unwrap_or("all"))
        };
        self.spells.iter().map(name).collect()
    }
}

fn pick(causes: &[Cause], random: &mut Xoshiro256PlusPlus) -> Surprise {
    let cause = *causes.choose(random).unwrap();
    let pool = POOLS.choose(random).copied().filter(|_| !OTHERS.contains(&cause) && random.random_ratio(1, 2));
    Surprise { cause, pool }
}
