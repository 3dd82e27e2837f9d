//! The opt-in annotations that a seed may turn on, and the rule that each adds.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use joiner_api::labels::{self, annotations};
use joiner_api::tuning::{
    BUDGET_FREEZE, BUDGET_NODES_PER_HOUR, BUDGET_TIME_ZONE, BUDGET_ZONES_AT_ONCE, EVICT_SURGE, LIMIT_GROUP,
    LIMIT_GROUP_MAX,
};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use super::kubernetes::{amount, write};
use super::object::{Object, items, string};
use super::referee::{Ruling, claims_in, pool_of, record, replaced, require};
use super::server::Call;
use super::store::{Change, Store};

/// The app of the one-replica Deployment.
pub const SOLO: &str = "solo";
pub const SURGE: &str = "joiner.sh/surge";

/// Annotates the pools, and answers whether they surge.
pub fn choose(random: &mut Xoshiro256PlusPlus, pools: &mut [Value; 3]) -> bool {
    let (surges, shares_limit) = (random.random_ratio(1, 2), random.random_ratio(1, 3));
    let max = match random.random_ratio(1, 2) {
        true => format!("cpu={}", random.random_range(4..=16)),
        false => format!("nodes={}", random.random_range(2..=5)),
    };
    for (index, pool) in pools.iter_mut().enumerate() {
        let mut set = |key: &str, value: &str| pool["metadata"]["annotations"][key] = value.into();
        if surges {
            set(EVICT_SURGE, "true");
        }
        if shares_limit {
            set(LIMIT_GROUP, "all");
        }
        if shares_limit && index == 0 {
            set(LIMIT_GROUP_MAX, &max);
        }
        match random.random_range(0..12) {
            0 | 1 => set(BUDGET_NODES_PER_HOUR, &random.random_range(1..=2).to_string()),
            2 | 3 => set(BUDGET_ZONES_AT_ONCE, "1"),
            // A run starts at 08:00 UTC on the 15th, which in Honolulu is two hours before the 14th ends.
            4 => {
                set(BUDGET_TIME_ZONE, "Pacific/Honolulu");
                set(BUDGET_FREEZE, "2027-01-14");
            }
            _ => {}
        }
    }
    surges
}

/// Takes off those that would keep the cluster from coming to rest.
pub fn lift(store: &mut Store) {
    let lifted = json!({LIMIT_GROUP_MAX: null, BUDGET_NODES_PER_HOUR: null, BUDGET_FREEZE: null});
    for pool in store.list("nodepools") {
        write(store, "nodepools", &pool, json!({"metadata": {"annotations": lifted}}));
    }
}

/// What the referee remembers for these rules.
#[derive(Default)]
pub struct Watch {
    /// By pool: the claims that Joiner chose to delete. The storm is shorter than an hour.
    disrupted: BTreeMap<String, BTreeSet<String>>,
    /// Pods whose stand-ins have taken over.
    relieved: BTreeSet<String>,
    stood_in: BTreeSet<String>,
}

impl Watch {
    pub fn judge_disruption(&mut self, store: &Store, claim: &Object) -> Ruling {
        let Some(pool) = pool_of(store, claim) else { return Ok(()) };
        let (name, gone) = (pool.name(), self.disrupted.entry(pool.name().into()).or_default());
        gone.insert(claim.name().into());
        require!(pool.annotation(BUDGET_FREEZE).is_none(), "pool {name} lost {} during its freeze", claim.name());
        let most = pool.annotation(BUDGET_NODES_PER_HOUR).map_or(usize::MAX, |most| most.parse().expect("a count"));
        require!(gone.len() <= most, "pool {name} may lose {most} nodes an hour, but lost {gone:?}");
        Ok(())
    }

    pub fn judge_pod(&mut self, store: &Store, call: &Call, change: &Change, stricken: &BTreeSet<String>) -> Ruling {
        let (pod, name) = (&*change.after, change.after.name());
        let Some(before) = change.before.as_deref().filter(|_| pod.label("app") == Some(SOLO)) else { return Ok(()) };
        if is_stand_in(before) && !is_stand_in(pod) {
            require!(pod.is("Ready") && !pod.is_deleting(), "stand-in {name} took over before it could serve");
            self.relieved.insert(string(&before["metadata"]["ownerReferences"][0]["name"]).into());
            self.stood_in.insert(name.into());
        }
        let is_removal = call.method != Method::PATCH && !before.is_deleting();
        if !is_removal || is_stand_in(pod) || self.relieved.contains(name) || stricken.contains(pod.node_name()) {
            return Ok(());
        }
        let claim = store.all("nodeclaims").find(|claim| claim.instance_id() == Some(pod.node_name()));
        let Some(claim) = claim.filter(|claim| pool_of(store, claim).is_some()) else { return Ok(()) };
        // A pod that was still starting when its drain began has nothing to keep up.
        let ready_since = string(&pod["status"]["conditions"][0]["lastTransitionTime"]).parse().ok();
        let was_serving = pod.is("Ready") && (ready_since < claim.deletion() || self.stood_in.contains(name));
        let serves = |other: &Object| {
            let is_staying = !other.is_deleting() && !is_stand_in(other) && !self.relieved.contains(other.name());
            other.label("app") == Some(SOLO) && other.is("Ready") && is_staying
        };
        require!(
            !was_serving || store.all("pods").any(|other| serves(other)),
            "{name}, the only Ready pod, was evicted"
        );
        Ok(())
    }
}

pub fn is_stand_in(pod: &Object) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "Pod"
}

/// A replacement counts in place of the claims that it replaces.
pub fn within_group_limit(store: &Store, claim: &Object) -> Ruling {
    let max = store.all("nodepools").find_map(|pool| pool.annotation(LIMIT_GROUP_MAX)?.split_once('='));
    let Some((resource, max)) = max.filter(|_| !claim.is_deleting() && pool_of(store, claim).is_some()) else {
        return Ok(());
    };
    let (replaced, max) = (replaced(store), max.parse::<i64>().expect("a count"));
    let members = store.all("nodepools").flat_map(|pool| claims_in(store, pool));
    let counted = members.filter(|it| it.instance_id().is_some() && !it.is_deleting() && !replaced.contains(it.name()));
    let used: i64 =
        counted.map(|it| if resource == "nodes" { 1 } else { amount(&it["status"]["capacity"], "cpu") / 1000 }).sum();
    require!(used <= max, "with {}, the group has {used} {resource}, over its limit of {max}", claim.name());
    Ok(())
}

/// Judged whenever a claim's command is committed.
pub fn within_zones(store: &Store, change: &Change) -> Ruling {
    let is_leaving = |claim: &Object| {
        let command = record(claim, annotations::COMMAND);
        let is_replacement = items(&command["replacements"]).iter().any(|name| name == claim.name());
        command["phase"] == "Committed" && !is_replacement && !claim.is("InstanceTerminating")
    };
    let pool = pool_of(store, &change.after).filter(|pool| pool.annotation(BUDGET_ZONES_AT_ONCE).is_some());
    let Some(pool) = pool.filter(|_| is_leaving(&change.after) && !change.before.as_deref().is_some_and(is_leaving))
    else {
        return Ok(());
    };
    let leaving = claims_in(store, &pool).filter(|claim| is_leaving(claim));
    let zones: BTreeSet<_> = leaving.filter_map(|claim| claim.label(labels::ZONE)).collect();
    require!(zones.len() <= 1, "pool {} may disrupt one zone at a time, but disrupts {zones:?}", pool.name());
    Ok(())
}
