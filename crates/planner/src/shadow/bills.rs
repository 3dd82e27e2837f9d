//! The two fleets' bills over time, in a fixed amount of memory: as the watch grows longer, so do its steps.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use joiner_api::{CapacityType, conditions, labels};
use smol_str::SmolStr;

use super::{Fleets, Sample, Tally};
use crate::{Catalog, Snapshot};

/// Even, as steps are merged in pairs. Half as many still fill a chart.
const MOST_STEPS: usize = 240;
const FIRST_STEP: SignedDuration = SignedDuration::from_secs(5);
/// Tallies come seconds apart. After a longer silence, nobody knows what ran meanwhile.
const BLIND_AFTER: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Clone)]
pub struct Bills {
    since: Timestamp,
    until: Timestamp,
    blind: SignedDuration,
    step: SignedDuration,
    /// The dollars of each step. As in all pairs here, Karpenter's come first.
    spent: Vec<[f64; 2]>,
    tallies: [Tally; 2],
}

impl Bills {
    pub fn new(now: Timestamp) -> Self {
        let (blind, spent, tallies) = Default::default();
        Self { since: now, until: now, blind, step: FIRST_STEP, spent, tallies }
    }

    /// Charges the last tallies up to `now`, and takes these from then on. Their evictions are added to the earlier ones.
    pub fn record(&mut self, tallies: [Tally; 2], now: Timestamp) {
        if now.duration_since(self.until) > BLIND_AFTER {
            self.blind += now.duration_since(self.until);
            self.tallies.iter_mut().for_each(|tally| tally.hourly = 0.0);
        }
        while self.until < now {
            if self.index_of(self.until) >= MOST_STEPS {
                let sum = |pair: &[[f64; 2]]| [0, 1].map(|side| pair.iter().map(|step| step[side]).sum());
                (self.spent, self.step) = (self.spent.chunks(2).map(sum).collect(), self.step * 2);
            }
            let index = self.index_of(self.until);
            let end = now.min(self.start_of(index + 1));
            self.spent.resize(index + 1, [0.0; 2]);
            for (spent, tally) in self.spent[index].iter_mut().zip(&self.tallies) {
                *spent += tally.hourly * hours(self.until, end);
            }
            self.until = end;
        }
        for (own, new) in self.tallies.iter_mut().zip(tallies) {
            *own = Tally { evictions: own.evictions + new.evictions, ..new };
        }
    }

    pub fn period(&self) -> (Timestamp, Timestamp) {
        (self.since, self.until)
    }

    pub fn blind_seconds(&self) -> u32 {
        self.blind.as_secs().try_into().unwrap_or(u32::MAX)
    }

    pub fn fleets(&self) -> Fleets {
        let sample = |(index, spent): (usize, &[f64; 2])| {
            let at = self.start_of(index);
            let [karpenter, joiner] = spent.map(|it| it / hours(at, self.until.min(self.start_of(index + 1))));
            Sample { at, karpenter, joiner }
        };
        let total = |side: usize| self.spent.iter().fold(0.0, |sum, step| sum + step[side]);
        let [karpenter, joiner] = [0, 1].map(|side| Tally { spent: total(side), ..self.tallies[side] });
        Fleets { karpenter, joiner, history: self.spent.iter().enumerate().map(sample).collect() }
    }

    fn index_of(&self, time: Timestamp) -> usize {
        (time.duration_since(self.since).as_nanos() / self.step.as_nanos()) as usize
    }

    fn start_of(&self, index: usize) -> Timestamp {
        self.since + self.step * index as i32
    }
}

fn hours(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64() / 3600.0
}

/// By claim: its hourly bill at the last tally. A node goes on costing that when its offering leaves the catalog.
#[derive(Default)]
pub(super) struct Rates(BTreeMap<SmolStr, f64>);

impl Rates {
    /// The pools' nodes, each of which is paid for from its launch until it is told to terminate.
    pub fn tally(&mut self, cluster: &Snapshot, catalog: &Catalog) -> Tally {
        let (mut tally, mut rates) = (Tally::default(), BTreeMap::new());
        let claims = cluster.pools.keys().flat_map(|pool| cluster.claims_in(pool));
        for claim in claims.filter(|claim| claim.is_launched() && !claim.is(conditions::INSTANCE_TERMINATING)) {
            let hourly = catalog.bill_of(cluster, claim).map_or_else(|| self.of(&claim.name), |bill| bill.total());
            tally.nodes += 1;
            tally.spot_nodes += usize::from(claim.label(labels::CAPACITY_TYPE) == Some(CapacityType::Spot.as_str()));
            tally.hourly += hourly;
            rates.insert(claim.name.clone(), hourly);
        }
        self.0 = rates;
        tally
    }

    pub fn of(&self, claim: &str) -> f64 {
        self.0.get(claim).copied().unwrap_or(0.0)
    }
}
