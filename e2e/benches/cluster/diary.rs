//! Notes what happens to each pod and each instance, and sums it up. DaemonSets' pods are left out.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use joiner_api::{NodeClaim, conditions, labels};
use joiner_e2e::is_true;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::market::Market;

/// An owner replaces an evicted pod well within this, even after a Job's back-off. A later pod is a scale-up.
const REPLACED_WITHIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Diary {
    pods: HashMap<String, Life>,
    /// By owner: when a pod was evicted, and the evictions that its successor inherits.
    vacancies: HashMap<String, VecDeque<(Instant, u32)>>,
    bills: HashMap<String, Bill>,
}

struct Life {
    born: Instant,
    /// Each of these two is also set when the pod goes without having got so far.
    bound: Option<Instant>,
    ran: Option<Instant>,
    is_leaving: bool,
    earlier_evictions: u32,
    evicted: Option<Instant>,
}

/// An instance is paid for from its launch, so Nodes would not tell.
struct Bill {
    price: f64,
    from: Instant,
    to: Option<Instant>,
}

impl Diary {
    pub fn note_pod(&mut self, pod: &Pod, is_gone: bool, now: Instant) {
        let Some(owner) = pod.owner_references().first().filter(|owner| owner.kind != "DaemonSet") else { return };
        let vacancies = self.vacancies.entry(owner.uid.clone()).or_default();
        let life = self.pods.entry(pod.uid().unwrap_or_default()).or_insert_with(|| {
            vacancies.retain(|(since, _)| now - *since < REPLACED_WITHIN);
            let earlier_evictions = vacancies.pop_front().map_or(0, |(_, count)| count);
            Life { born: now, bound: None, ran: None, is_leaving: false, earlier_evictions, evicted: None }
        });
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        life.is_leaving = is_gone || pod.metadata.deletion_timestamp.is_some();
        if life.is_leaving || pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) {
            life.bound.get_or_insert(now);
        }
        if life.is_leaving || phase == Some("Running") {
            life.ran.get_or_insert(now);
        }
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_evicted = conditions.any(|condition| condition.reason.as_deref() == Some("EvictionByEvictionAPI"));
        if is_evicted && life.evicted.is_none() && phase != Some("Succeeded") {
            life.evicted = Some(now);
            vacancies.push_back((now, life.earlier_evictions + 1));
        }
    }

    pub fn note_claim(&mut self, claim: &NodeClaim, is_gone: bool, market: &Market, now: Instant) -> Result<()> {
        if let Some(kind) = claim.labels().get(labels::INSTANCE_TYPE).filter(|_| is_true(claim, conditions::LAUNCHED)) {
            let price = market.0.get(kind).with_context(|| format!("the floor leaves out {kind}"))?.price;
            let bill = self.bills.entry(claim.name_any()).or_insert(Bill { price, from: now, to: None });
            if is_gone || is_true(claim, conditions::INSTANCE_TERMINATING) {
                bill.to.get_or_insert(now);
            }
        }
        Ok(())
    }

    /// Whether there are just this many pods, and all run.
    pub fn all_run(&self, pods: u32) -> bool {
        let staying = || self.pods.values().filter(|life| !life.is_leaving);
        staying().count() == pods as usize && staying().all(|life| life.ran.is_some())
    }

    /// When an instance last came or went, or a pod was evicted.
    pub fn last_change(&self) -> Option<Instant> {
        let evictions = self.pods.values().filter_map(|life| life.evicted);
        self.bills.values().map(|bill| bill.to.unwrap_or(bill.from)).chain(evictions).max()
    }

    /// Dollars an hour.
    pub fn cost(&self) -> f64 {
        self.bills.values().filter(|bill| bill.to.is_none()).map(|bill| bill.price).sum()
    }

    pub fn mean_cost(&self, since: Instant, now: Instant) -> f64 {
        let paid = |bill: &Bill| bill.to.unwrap_or(now).saturating_duration_since(bill.from.max(since));
        self.bills.values().map(|bill| bill.price * paid(bill).div_duration_f64(now - since)).sum()
    }

    pub fn figures(&self, since: Instant, now: Instant) -> Figures {
        let evicted = || self.pods.values().filter(|life| life.evicted >= Some(since));
        let new = || self.pods.values().filter(|life| life.born >= since);
        Figures {
            evictions: evicted().count(),
            evicted_twice: evicted().filter(|life| life.earlier_evictions == 1).count(),
            waited: new().map(|life| life.bound.unwrap_or(now) - life.born).sum(),
            slowest: new().map(|life| life.ran.unwrap_or(now) - life.born).max().unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Figures {
    pub evictions: usize,
    /// Or more often. A pod counts as one with its successors.
    pub evicted_twice: usize,
    /// From each pod's creation until it was bound, in all.
    pub waited: Duration,
    /// The longest from a pod's creation until it ran.
    pub slowest: Duration,
}
