//! The rules that span pools and replicas: the cluster's wave, and the pause.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use joiner_api::labels::{self, annotations};
use joiner_api::taints;
use joiner_planner::model::Pauses;
use serde_json::json;
use tokio::time::Instant;

use super::object::{Object, items, string};
use super::referee::{Ruling, claims_in, pool_of, record, require};
use super::server::Call;
use super::store::{Address, Change, Store};

/// A deletion that was decided just before a pause lands within this time, unless its sender is held up.
const IN_FLIGHT: Duration = Duration::from_secs(2);

/// Pauses a pool or all of them, as `joiner pause` does.
pub fn pause(store: &mut Store, pool: Option<&str>) {
    let metadata =
        json!({"name": Pauses::LEASE, "namespace": "kube-system", "annotations": {Pauses::annotation(pool): "{}"}});
    store
        .create("leases", json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
        .unwrap();
}

pub fn resume(store: &mut Store) {
    store.delete(&Address::new("leases", "kube-system", Pauses::LEASE), &json!({})).unwrap();
}

/// What the referee remembers for these rules.
#[derive(Default)]
pub struct Watch {
    /// Since when, and of which pool if not of all.
    pub paused: Option<(Instant, Option<&'static str>)>,
    /// The most that the wave has been allowed.
    size: usize,
    /// The claims that drift has tainted and has drained, each with its command.
    tainted: BTreeMap<String, String>,
    drained: BTreeSet<String>,
    /// Those that have given up their place in the wave, each with whether that was during the drain.
    stuck: BTreeSet<(String, bool)>,
}

impl Watch {
    pub fn judge_write(&mut self, store: &Store, change: &Change, stricken: &BTreeSet<String>) -> Ruling {
        self.widen(store);
        let after = &change.after;
        if change.plural == "nodepools" {
            for (claim, probation) in record(after, annotations::ROLL)["probations"].as_object().into_iter().flatten() {
                let stuck = &probation["stuck"];
                self.stuck.extend((!stuck.is_null()).then(|| (claim.clone(), stuck != "waiting")));
            }
        }
        let is_closed = |node: &Object| node.taints().any(|key| key == taints::DISRUPTED);
        let is_closing =
            change.plural == "nodes" && is_closed(after) && !change.before.as_deref().is_some_and(is_closed);
        let claim = store.all("nodeclaims").find(|claim| is_closing && claim.instance_id() == Some(after.name()));
        // An unfit node gets the same taint just before it is deleted, whatever command it has.
        let claim = claim.filter(|claim| claim.annotation(annotations::UNFIT).is_none());
        let Some(claim) = claim.filter(|claim| !claim.is_deleting() && !stricken.contains(after.name())) else {
            return Ok(());
        };
        self.tainted.extend(drift_command(claim).map(|id| (claim.name().into(), id)));
        let holds = |it: &Object| {
            let has_given_up = [false, true].iter().any(|&late| self.stuck.contains(&(it.name().into(), late)));
            self.tainted.get(it.name()).is_some_and(|id| drift_command(it).as_ref() == Some(id)) && !has_given_up
        };
        self.within_wave(store, "tainted", holds)
    }

    /// For a claim that Joiner has chosen to delete.
    pub fn judge_disruption(&mut self, store: &Store, call: &Call, claim: &Object) -> Ruling {
        if let Some((since, _)) = self.paused.filter(|_| self.covers(claim)) {
            let faults = call.sender.faults();
            let was_held_up = faults.frozen.reached(since) || faults.cut_off.reached(since);
            require!(since.elapsed() < IN_FLIGHT || was_held_up, "claim {} was disrupted during a pause", claim.name());
        }
        self.drained.extend(drift_command(claim).map(|_| claim.name().into()));
        self.within_wave(store, "drained", |it| {
            self.drained.contains(it.name()) && !self.stuck.contains(&(it.name().into(), true))
        })
    }

    /// For when a pause has lasted, with no fault.
    pub fn all_is_undone(&self, store: &Store) -> Ruling {
        let is_marked = |claim: &Object| {
            claim.annotation(annotations::COMMAND).is_some() && claim.annotation(annotations::REPLACES).is_none()
        };
        let marked =
            store.all("nodeclaims").find(|claim| self.covers(claim) && is_marked(claim) && !claim.is_deleting());
        marked.map_or(Ok(()), |claim| Err(format!("claim {} is part of a command during a pause", claim.name())))
    }

    fn covers(&self, claim: &Object) -> bool {
        self.paused.is_some_and(|(_, pool)| pool.is_none() || pool == claim.label(labels::NODE_POOL))
    }

    fn within_wave(&self, store: &Store, what: &str, holds: impl Fn(&Object) -> bool) -> Ruling {
        let has_node =
            |claim: &Object| claim.instance_id().is_some_and(|id| store.get(&Address::new("nodes", "", id)).is_ok());
        let places = store.all("nodeclaims").filter(|claim| {
            holds(claim) && has_node(claim) && pool_of(store, claim).is_some() && !claim.is("InstanceTerminating")
        });
        let (places, size) = (places.map(|claim| claim.name()).collect::<Vec<_>>(), self.size);
        require!(places.len() <= size, "the wave has {size} places, but drift has {what} {places:?}");
        Ok(())
    }

    /// A replica may act on a view that is behind, so the largest size so far counts.
    fn widen(&mut self, store: &Store) {
        let rolling = store.all("nodepools").filter(|pool| claims_in(store, pool).any(|claim| claim.is("Drifted")));
        let budgets =
            rolling.map(|pool| string(&pool["spec"]["disruption"]["budgets"][0]["nodes"]).parse().expect("a count"));
        let share = store.all("nodeclaims").filter(|claim| claim.is("Initialized")).count() / 5;
        self.size = budgets.fold(self.size.max(share), usize::max);
    }
}

fn drift_command(claim: &Object) -> Option<String> {
    let command = record(claim, annotations::COMMAND);
    let is_replacement = items(&command["replacements"]).iter().any(|name| name == claim.name());
    (command["reason"] == "Drifted" && !is_replacement).then(|| string(&command["id"]).into())
}
