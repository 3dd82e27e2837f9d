//! The fleet that Joiner would run for the real cluster's pods.
//!
//! It starts from the real nodes, as a swap would, and goes its own way from there. Each decision is a [`Stage`] of the
//! controller's. What is modelled is the world's answer: every launch gets its cheapest offering, pods that arrive are
//! bound as kube-scheduler would bind them, pods that move land as planned, and nodes start and drain as fast as the
//! real ones do.

mod demand;
mod fleet;
mod pace;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_api::{Taint, labels, taints};
use smol_str::SmolStr;

use self::demand::Demand;
use self::pace::Pace;
use super::bills::Rates;
use super::{Check, Mismatch, Tally};
use crate::decide::{Decision, Settings, Stage, adopt};
use crate::disruption::replicas::Scaling;
use crate::disruption::{is_subject, steer};
use crate::model::{Claim, Node, Pod};
use crate::schedule::{self, Unplaced};
use crate::{Catalog, Snapshot};

/// The longest that the controller pauses between searches while the cluster changes.
const SEARCH_EVERY: SignedDuration = SignedDuration::from_secs(5);
/// A pod may wait this long for a node that is leaving to make room under a limit.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// Pods without an owner each count as a workload, so there may be no end of them.
const MOST_STRANDED: usize = 200;

pub struct Model {
    cluster: Snapshot,
    /// The real cluster at the last step.
    real: Snapshot,
    now: Timestamp,
    settings: Settings,
    /// How long the provisioner waits for a further pod, and for all of a batch.
    batching: [SignedDuration; 2],
    demand: Demand,
    pace: Pace,
    /// When the first and the last of the pods came that no plan has seen.
    batch: Option<(Timestamp, Timestamp)>,
    planned: Timestamp,
    searched: Timestamp,
    unplaced: Vec<Unplaced>,
    /// By whether it only warns, and by [`lineage`]. Each outlasts its pods, until a later one gets a node.
    stranded: BTreeMap<(bool, String), Mismatch>,
    /// Karpenter's and Joiner's.
    rates: [Rates; 2],
    /// By claim: when its drain is over.
    leaving: BTreeMap<SmolStr, Timestamp>,
    purchases: u64,
    /// Of this step: the claims as they were before their launch, and the evictions.
    launches: Vec<Claim>,
    evictions: u64,
}

impl Model {
    pub fn new(settings: Settings, batch_idle: Duration, batch_max: Duration, real: &Snapshot, now: Timestamp) -> Self {
        let mut cluster = real.clone();
        adopt::restamp(&mut cluster);
        fleet::inherit(&mut cluster, now);
        Self {
            demand: Demand::new(&mut cluster),
            cluster,
            real: real.clone(),
            now,
            settings,
            batching: [batch_idle, batch_max].map(|span| span.try_into().unwrap_or(SignedDuration::MAX)),
            pace: Pace::default(),
            batch: Some((now, now)),
            planned: now,
            searched: now,
            unplaced: Vec::new(),
            stranded: BTreeMap::new(),
            rates: Default::default(),
            leaving: BTreeMap::new(),
            purchases: 0,
            launches: Vec::new(),
            evictions: 0,
        }
    }

    /// Catches up with the real cluster, and takes the decisions that are due. Answers with Karpenter's tally and
    /// Joiner's, whose evictions are those of this step.
    pub fn step(&mut self, real: &Snapshot, catalog: &Catalog, now: Timestamp) -> [Tally; 2] {
        (self.now, self.evictions) = (now, 0);
        self.launches.clear();
        self.cluster.take_rules_of(real);
        adopt::stamp_classes(&mut self.cluster);
        self.pace.learn(&self.real, real, now);
        self.follow_nodes(real);
        let change = self.demand.follow(&mut self.cluster, &self.real, real, now);
        self.real = real.clone();
        self.end_nodes();
        if change.has_arrivals {
            self.batch = Some((self.batch.map_or(now, |(first, _)| first), now));
        }
        self.provision(catalog, change.has_arrivals);
        // As in the controller, a scale-down is seen whole, unless changes never stop.
        let pause = if change.has_arrivals || change.has_departures { SEARCH_EVERY * 2 } else { SEARCH_EVERY };
        if now.duration_since(self.searched) >= pause {
            self.searched = now;
            self.search(catalog);
        }
        self.note_stranded();
        let theirs = Tally { evictions: change.evictions, ..self.rates[0].tally(real, catalog) };
        let mut own = Tally { evictions: self.evictions, ..self.rates[1].tally(&self.cluster, catalog) };
        // Leaving pods out must not pass for a saving.
        let hosts: BTreeSet<_> = self.left_out().map(|(_, _, claim)| &claim.name).collect();
        for claim in hosts.into_iter().filter(|name| !self.cluster.claims().contains_key(*name)) {
            own.hourly += self.rates[0].of(claim);
        }
        [theirs, own]
    }

    pub fn cluster(&self) -> &Snapshot {
        &self.cluster
    }

    /// The claims of the last step, as they were before their launch.
    pub fn launches(&self) -> &[Claim] {
        &self.launches
    }

    /// The workloads whose pods have run on Karpenter's nodes, and long had none here.
    pub fn mismatches(&self) -> Vec<Mismatch> {
        self.stranded.values().cloned().collect()
    }

    fn note_stranded(&mut self) {
        if !self.stranded.is_empty() {
            let bound = self.cluster.pods().values().filter(|pod| pod.bound_at == Some(self.now));
            let placed: BTreeSet<_> = bound.map(|pod| lineage(&pod.workload())).collect();
            self.stranded.retain(|(_, workload), _| !placed.contains(workload));
        }
        let stuck = self.left_out().filter(|(_, pod, _)| self.now.duration_since(pod.created) >= STUCK_AFTER);
        let mismatch = |(group, pod, claim): (&Unplaced, &Pod, &Claim)| {
            // Its volume or device may be on a node that only the real fleet has.
            let is_free = pod.volume_claims.is_empty() && pod.device_claims.is_empty();
            let mismatch = Mismatch::new(Check::Pods, "Workload", &pod.workload(), "no node").saying(&group.refusal);
            mismatch.blocking_if(is_free).on(self.real.node_name(claim), claim.label(labels::INSTANCE_TYPE))
        };
        let found = Mismatch::gather(stuck.map(mismatch));
        self.stranded.extend(found.into_iter().map(|it| ((!it.blocks, lineage(&it.name)), it)));
        while self.stranded.len() > MOST_STRANDED {
            self.stranded.pop_last();
        }
    }

    /// The pods that the last plan had no place for, each with the claim that it really runs on.
    fn left_out(&self) -> impl Iterator<Item = (&Unplaced, &Pod, &Claim)> {
        let pods = self.unplaced.iter().flat_map(|group| group.pods.iter().map(move |pod| (group, pod)));
        pods.filter_map(|(group, pod)| {
            self.cluster.pods().get(&pod.key).filter(|own| own.node.is_none())?;
            let node = self.real.nodes().get(self.real.pods().get(&pod.key)?.node.as_ref()?)?;
            Some((group, &**pod, &**self.real.claim_of(node)?))
        })
    }

    fn provision(&mut self, catalog: &Catalog, has_arrivals: bool) {
        let ([idle, most], now) = (self.batching, self.now);
        let is_due = match self.batch {
            Some((first, last)) => now.duration_since(last) >= idle || now.duration_since(first) >= most,
            None => now.duration_since(self.planned) >= SEARCH_EVERY * 2,
        };
        if (has_arrivals || is_due) && self.cluster.unbound_count() > 0 {
            let bindings = schedule::bindings(self.settings.inputs(&self.cluster, catalog, now));
            self.place(catalog, &[], &bindings);
        }
        if is_due {
            (self.batch, self.planned) = (None, now);
            self.unplaced.clear();
            let is_wanted = self.cluster.unbound_count() > 0 || self.cluster.buffer_pods().next().is_some();
            for stage in self.settings.stages() {
                if stage == Stage::Scale || (stage == Stage::Provision && is_wanted) {
                    self.take(stage, catalog);
                }
            }
        }
    }

    fn search(&mut self, catalog: &Catalog) {
        adopt::mark_drift(&mut self.cluster, catalog, |_| None, self.now);
        adopt::run_timers(&mut self.cluster, self.now);
        for pool in self.cluster.pools.clone().keys() {
            for (node, is_going) in steer(self.settings.inputs(&self.cluster, catalog, self.now), pool).taints {
                let others = node.taints.iter().filter(|taint| taint.key != taints::LEAVING_SOON).cloned();
                let taints = others.chain(is_going.then(Taint::leaving_soon)).collect();
                self.cluster.put_node(Node { taints, ..Node::clone(&node) });
            }
        }
        for stage in self.settings.stages() {
            if let Stage::Disrupt(reason) = stage
                && self.cluster.claims().values().any(|claim| is_subject(&self.cluster, claim, reason))
            {
                self.take(stage, catalog);
            }
        }
    }

    fn take(&mut self, stage: Stage, catalog: &Catalog) {
        match stage.decide(&self.settings, &self.cluster, catalog, self.now) {
            Decision::Scale(pools) => {
                for (pool, resize) in pools {
                    match resize.scaling {
                        Scaling::Steady => {}
                        Scaling::Delete(claims) => claims.iter().for_each(|claim| self.drain(claim, false)),
                        Scaling::Create(missing) => (0..missing.min(resize.most_at_once))
                            .for_each(|_| self.buy(catalog, |name| schedule::template_claim(&pool, name), &[])),
                    }
                }
            }
            Decision::Provision(plan) => {
                self.place(catalog, &plan.launches, &plan.placements);
                self.unplaced = plan.unplaced;
            }
            Decision::Disrupt(_, found) => {
                for proposal in found.proposals {
                    proposal.candidates.iter().for_each(|claim| self.drain(claim, !proposal.launches.is_empty()));
                    self.place(catalog, &proposal.launches, &proposal.placements);
                }
            }
        }
    }
}

/// What a workload's later pods share with it. A CronJob names each Job after itself and the time.
fn lineage(workload: &str) -> String {
    let is_job = workload.starts_with("Job ");
    workload.trim_end_matches(|it: char| is_job && it.is_ascii_digit()).into()
}
