//! What came and went, and why.
//!
//! An entry may be written more than once, as by a pool's next owner, and each writer may know only a part. Those of one
//! claim and change are merged when they are read.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;
use joiner_api::labels::{self, annotations};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::disruption::{Reason, members};
use crate::model::{Claim, Command, Pod};
use crate::{Catalog, Snapshot};

/// The reason of a claim that somebody else deleted, or whose reason its writer did not know.
const DELETED: &str = "deleted";
const PROVISIONED: &str = "provisioned";
/// A drain that is held for longer than this is rare.
const SUCCESSOR_WITHIN: SignedDuration = SignedDuration::from_mins(15);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    /// Its Node registered.
    #[default]
    Came,
    /// Its drain began.
    Went,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub at: Timestamp,
    pub change: Change,
    pub node_claim: SmolStr,
    /// The claim's name if it had no Node.
    pub node: SmolStr,
    pub pool: SmolStr,
    pub instance_type: SmolStr,
    pub capacity_type: SmolStr,
    pub zone: SmolStr,
    /// As in the metrics.
    pub reason: SmolStr,
    pub detail: String,
    /// Its whole bill, in dollars.
    pub hourly_cost: Option<f64>,
    /// Less its share of the replacements' bill, if Joiner chose to remove it.
    pub hourly_saving: Option<f64>,
    /// By workload: the pods that it was bought for, or that were on it. DaemonSets are left out.
    pub pods: BTreeMap<String, Pods>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pods {
    pub count: usize,
    /// A node is not bought for pods by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<SmolStr>,
}

impl Change {
    /// The one that may still have to be written, as when the pool's last owner has died.
    pub fn shown_by(claim: &Claim, now: Timestamp) -> Option<Self> {
        match claim.deletion() {
            Some(_) => Some(Self::Went),
            None => (claim.is_young(now) && claim.is(conditions::REGISTERED)).then_some(Self::Came),
        }
    }
}

impl Entry {
    /// For a claim that is being deleted, or else for one that has registered.
    pub fn of(cluster: &Snapshot, catalog: &Catalog, claim: &Claim) -> Option<Self> {
        let hourly_cost = catalog.price_of(claim);
        let Some(at) = claim.deletion() else { return Some(Self { hourly_cost, ..Self::came(cluster, claim)? }) };
        let noted = claim.annotation(annotations::DELETED_FOR).unwrap_or(DELETED);
        let mut entry = Self { hourly_cost, ..Self::went(cluster, claim, noted, at)? };
        if let Some(command) = claim.leaving_by().filter(|_| noted == DELETED) {
            let bought = command.replacements.iter().filter_map(|name| cluster.claims().get(name));
            let after: f64 = bought.filter_map(|claim| catalog.price_of(claim)).sum();
            let before: f64 = members(cluster, &command.id).filter_map(|claim| catalog.price_of(claim)).sum();
            entry.hourly_saving = hourly_cost.filter(|_| before > 0.0).map(|own| own * (1.0 - after / before));
            (entry.reason, entry.detail) = (command.reason.method().label.into(), why(cluster, claim, command));
        }
        Some(entry)
    }

    /// `None` for a claim that never had an instance.
    pub fn went(cluster: &Snapshot, claim: &Claim, reason: &str, at: Timestamp) -> Option<Self> {
        let mut entry = Self { change: Change::Went, reason: reason.into(), ..Self::new(cluster, claim, at) };
        let pods = cluster.node_of(claim).into_iter().flat_map(|node| cluster.pods_on(&node.name));
        for pod in pods.filter(|pod| !pod.is_terminal() && !pod.class.is_tied_to_node()) {
            let group = entry.pods.entry(pod.workload()).or_default();
            group.count += 1;
            group.names.push(pod.key.name.clone());
        }
        claim.is_launched().then_some(entry)
    }

    fn came(cluster: &Snapshot, claim: &Claim) -> Option<Self> {
        let mut entry = Self::new(cluster, claim, claim.true_since(conditions::REGISTERED)?);
        for (class, &count) in claim.seats.iter().filter_map(|(&id, count)| Some((cluster.pod_class(id)?, count))) {
            let workload = class.workload().unwrap_or_else(|| format!("Pod {}/", class.namespace));
            entry.pods.entry(workload).or_default().count += count as usize;
        }
        entry.reason = claim.command.as_ref().map_or(PROVISIONED, |command| command.reason.method().label).into();
        entry.detail = match &claim.replaces[..] {
            [] if entry.pods.is_empty() => String::new(),
            [] => "pods were waiting for a node".into(),
            old => format!("it replaces {}", old.iter().map(|name| cluster.host_name(name)).join(", ")),
        };
        Some(entry)
    }

    fn new(cluster: &Snapshot, claim: &Claim, at: Timestamp) -> Self {
        let label = |key| claim.label(key).unwrap_or_default().into();
        Self {
            at: Timestamp::from_second(at.as_second()).unwrap_or(at),
            node_claim: claim.name.clone(),
            node: claim.node_name().map_or_else(|| cluster.node_name(claim), Into::into),
            pool: claim.pool.clone(),
            instance_type: label(labels::INSTANCE_TYPE),
            capacity_type: label(labels::CAPACITY_TYPE),
            zone: label(labels::ZONE),
            ..Self::default()
        }
    }

    pub fn pod_count(&self) -> usize {
        self.pods.values().map(|pods| pods.count).sum()
    }

    pub fn is_consolidation(&self) -> bool {
        self.change == Change::Went && Reason::ALL.iter().any(|it| it.saves() && it.method().label == self.reason)
    }

    /// Whether it took a pod of the same workload away just before this one was made.
    pub fn gave_rise_to(&self, pod: &Pod) -> bool {
        let since = pod.created.duration_since(self.at);
        // The two times may come from the clocks of different API servers.
        let is_soon = since.as_secs() >= -2 && since <= SUCCESSOR_WITHIN;
        self.change == Change::Went && is_soon && self.pods.contains_key(&pod.workload())
    }

    fn absorb(&mut self, other: Self) {
        if self.reason == DELETED {
            (self.reason, self.detail) = (other.reason, other.detail);
        }
        self.hourly_cost = self.hourly_cost.or(other.hourly_cost);
        self.hourly_saving = self.hourly_saving.or(other.hourly_saving);
        if other.pods.values().map(|pods| pods.count).sum::<usize>() > self.pod_count() {
            self.pods = other.pods;
        }
    }
}

fn why(cluster: &Snapshot, claim: &Claim, command: &Command) -> String {
    let drift = conditions::get(claim.conditions(), conditions::DRIFTED).filter(|_| command.reason.rolls());
    let node = cluster.node_of(claim).filter(|_| command.reason.repairs());
    let ailment = node.and_then(|node| crate::model::ailments(node).min_by_key(|it| it.due())).map(|it| it.to_string());
    let why = drift.map(|it| it.message.clone()).or(ailment);
    let why = why.unwrap_or_else(|| format!("the node {}", command.reason.method().finding));
    let hosts = command.moves.iter().map(|step| &step.to).chain(&command.replacements).unique();
    match hosts.map(|host| cluster.host_name(host)).join(", ") {
        hosts if hosts.is_empty() => why,
        hosts => format!("{why}; its pods had room on {hosts}"),
    }
}

/// One entry for each claim and change, oldest first.
pub fn merged(entries: impl IntoIterator<Item = Entry>) -> Vec<Entry> {
    let mut all = BTreeMap::<_, Entry>::new();
    for entry in entries {
        match all.get_mut(&(entry.node_claim.clone(), entry.change)) {
            Some(first) => first.absorb(entry),
            None => drop(all.insert((entry.node_claim.clone(), entry.change), entry)),
        }
    }
    all.into_values().sorted_by_key(|entry| (entry.at, entry.change)).collect()
}

/// What consolidation has saved, in dollars.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Saved {
    pub nodes: usize,
    pub total: f64,
    /// How much lower the bill is for it now.
    pub hourly: f64,
}

/// A saving counts until its pool has bought as much again, as the nodes would otherwise have been there for those pods.
pub fn saved<'a>(merged: impl IntoIterator<Item = &'a Entry>, now: Timestamp) -> Saved {
    let (mut saved, mut pools) = (Saved::default(), BTreeMap::<_, f64>::new());
    for entry in merged {
        let step = match entry.change {
            Change::Went if entry.is_consolidation() => entry.hourly_saving.unwrap_or(0.0),
            Change::Came if entry.reason == PROVISIONED => -entry.hourly_cost.unwrap_or(0.0),
            _ => continue,
        };
        let standing = pools.entry(&entry.pool).or_default();
        let step = step.max(-*standing);
        *standing += step;
        saved.nodes += usize::from(entry.is_consolidation());
        saved.hourly += step;
        saved.total += step * now.duration_since(entry.at).as_secs_f64().max(0.0) / 3600.0;
    }
    saved
}
