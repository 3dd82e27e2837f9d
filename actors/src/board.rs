//! What the other actors tell Metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use joiner_planner::model::{Key, Pod};
use smol_str::SmolStr;

use crate::metrics::{History, Work};
use crate::replica::lock;

type LabelSet = Vec<(&'static str, SmolStr)>;

/// One value of a gauge.
#[derive(Debug, Clone, PartialEq)]
pub struct Series {
    pub labels: LabelSet,
    pub value: f64,
}

impl Series {
    pub fn new(labels: &[(&'static str, &str)], value: f64) -> Self {
        Self { labels: labels.iter().map(|(key, value)| (*key, SmolStr::from(*value))).collect(), value }
    }
}

/// When plans first considered a pod, and first found it a place.
#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub uid: SmolStr,
    pub judged: Timestamp,
    pub placed: Option<Timestamp>,
}

type Gauges = BTreeMap<&'static str, Vec<Series>>;

#[derive(Default)]
pub(crate) struct Board {
    next_tenure: AtomicU64,
    gauges: Mutex<BTreeMap<u64, Gauges>>,
    pub history: Mutex<History>,
    pub work: Work,
    pub verdicts: Mutex<BTreeMap<Key, Verdict>>,
}

impl Board {
    pub fn open(&self) -> u64 {
        let tenure = self.next_tenure.fetch_add(1, Ordering::Relaxed);
        lock(&self.gauges).insert(tenure, Gauges::new());
        tenure
    }

    pub fn close(&self, tenure: u64) {
        lock(&self.gauges).remove(&tenure);
    }

    pub fn post(&self, tenure: u64, gauge: &'static str, series: Vec<Series>) {
        if let Some(gauges) = lock(&self.gauges).get_mut(&tenure) {
            gauges.insert(gauge, series);
        }
    }

    /// The value of each gauge and set of labels, summed over tenures.
    pub fn totals(&self) -> BTreeMap<(&'static str, LabelSet), f64> {
        let mut totals = BTreeMap::new();
        for (gauge, all) in lock(&self.gauges).values().flatten() {
            for series in all {
                *totals.entry((*gauge, series.labels.clone())).or_default() += series.value;
            }
        }
        totals
    }

    pub fn judged<'a>(&self, pods: impl IntoIterator<Item = &'a Arc<Pod>>, placed: bool, now: Timestamp) {
        let mut verdicts = lock(&self.verdicts);
        for pod in pods.into_iter().filter(|pod| pod.node.is_none()) {
            let first = || Verdict { uid: pod.uid.clone(), judged: now, placed: None };
            let verdict = verdicts.entry(pod.key.clone()).or_insert_with(first);
            if verdict.uid != pod.uid {
                *verdict = first();
            }
            verdict.placed = verdict.placed.or(placed.then_some(now));
        }
    }
}
