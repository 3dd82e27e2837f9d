//! The rules for ProvisioningRequests and PodGroups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::labels::annotations;
use joiner_api::provisioning_request::{CONSUMES, PROVISIONED};
use joiner_cloud::{Instance, InstanceState};
use joiner_planner::model::Pauses;
use tokio::time::Instant;

use super::bounds::tries_within;
use super::kubernetes::{amount, cpu_of, group_of};
use super::object::{Object, items, string};
use super::referee::{Ruling, record, require};
use super::server::Call;
use super::store::{Address, Change, Store};
use super::surprise::{is_agent, is_marred};

const GANGS: [&str; 2] = ["provisioningrequests", "podgroups"];
/// A replica that no fault holds up has seen a change by then, and a write that it decided earlier has landed.
const NOTICED_WITHIN: Duration = Duration::from_secs(15);
/// One search may buy a part in each of three zones and then in all, and each part may be lost once.
const PARTS: usize = 8;

/// What the referee remembers for these rules. Gangs go by their names, which are distinct.
#[derive(Default)]
pub struct Watch {
    /// The most nodes that each can need, and when it was created.
    sizes: BTreeMap<String, (usize, Instant)>,
    /// By gang and host: when a record first named it.
    named: BTreeMap<(String, String), Instant>,
    /// The gang of each launch id.
    launches: BTreeMap<String, String>,
    /// By claim: its Node, and when that was last seen initialized and staying.
    hosts: BTreeMap<String, (Arc<Object>, Instant)>,
    /// Claims that may stay beside their successors, such as those whose room a surprise or another pod has taken.
    excused: BTreeSet<String>,
}

impl Watch {
    pub fn expect(&mut self, gang: &str, nodes: usize) {
        self.sizes.insert(gang.into(), (nodes, Instant::now()));
    }

    pub fn has_bought(&self, instance: &Instance) -> bool {
        instance.launch_id.as_ref().is_some_and(|id| self.launches.contains_key(id.as_str()))
    }

    pub fn judge_write(&mut self, store: &Store, call: &Call, change: &Change) -> Ruling {
        let (after, name) = (&*change.after, change.after.name());
        if GANGS.contains(&change.plural.as_str()) {
            for host in booked(after) {
                self.named.entry((name.into(), host)).or_insert_with(Instant::now);
            }
        }
        if let Some((gang, id)) = gang_of(after).zip(record(after, annotations::LAUNCH)["id"].as_str()) {
            let is_named = self.named.contains_key(&(gang.into(), name.into()));
            require!(is_named, "claim {name} is being launched, though no record of {gang} has named it");
            self.launches.insert(id.into(), gang.into());
        }
        if change.plural == "nodeclaims" {
            self.observe_claim(store, after);
        }
        if after.is(PROVISIONED) && !change.before.as_ref().is_some_and(|before| before.is(PROVISIONED)) {
            self.observe(store);
            self.has_room(store, after, is_up_to_date(call))?;
        }
        Ok(())
    }

    /// What happened too lately for the writer to know is not held against it.
    fn has_room(&self, store: &Store, request: &Object, is_up_to_date: bool) -> Ruling {
        let (name, mut room) = (request.name(), Vec::new());
        let is_settled = |pod: &Object| {
            let since = string(&pod["status"]["conditions"][0]["lastTransitionTime"]).parse().unwrap_or(store.now());
            is_up_to_date && since + NOTICED_WITHIN < store.now() && !pod.is_deleting()
        };
        for host in booked(request) {
            let known = self.hosts.get(&host).filter(|(_, seen)| !is_up_to_date || seen.elapsed() < NOTICED_WITHIN);
            let Some((node, _)) = known else { return Err(format!("{name} is provisioned, but {host} is not ready")) };
            let tenants = store.all("pods").filter(|pod| pod.node_name() == node.name() && is_settled(pod));
            room.push((
                node,
                amount(&node["status"]["allocatable"], "cpu") - tenants.map(|it| cpu_of(it)).sum::<i64>(),
            ));
        }
        let mut spare: i64 = room.iter().map(|(_, left)| left).sum();
        for set in items(&request["spec"]["podSets"]) {
            let template = store.get(&Address::new("podtemplates", "default", string(&set["podTemplateRef"]["name"])));
            let pod = &template.map_err(|it| format!("{name} is provisioned, but {}", it.message))?["template"];
            let (count, most) = (set["count"].as_i64().expect("a count"), most_per_node(pod));
            let suitable = room.iter().filter(|(node, _)| node.has_labels(&pod["spec"]["nodeSelector"]));
            let fit: i64 = suitable.map(|(_, left)| (left / cpu_of(pod)).min(most)).sum();
            spare -= count * cpu_of(pod);
            require!(fit >= count && spare >= 0, "{name} is provisioned, but its nodes do not hold all of its pods");
        }
        Ok(())
    }

    /// For an initialized claim that Joiner has chosen to delete.
    pub fn judge_removal(&self, store: &Store, call: &Call, claim: &Object) -> Ruling {
        let (name, is_up_to_date) = (claim.name(), is_up_to_date(call));
        for gang in gangs(store).filter(|gang| booked(gang).contains(name)).map(|gang| gang.name()) {
            // Spare room can be booked just as it goes, and is then bought again.
            let is_known = is_up_to_date && self.named[&(gang.into(), name.into())].elapsed() > NOTICED_WITHIN;
            require!(
                !is_known && gang_of(claim) != Some(gang),
                "claim {name} was removed, though {gang} has booked it"
            );
        }
        for pod in tenants(store, claim) {
            let is_member = pod.annotation(CONSUMES[0]).is_some() || group_of(store, pod).is_some();
            require!(!is_member, "claim {name} was removed from under {}, which is in a running gang", pod.name());
        }
        Ok(())
    }

    /// `dealt` has the instance of each claim.
    pub fn judge_instances(
        &mut self,
        store: &Store,
        instances: &[Instance],
        dealt: &BTreeMap<&String, String>,
        stricken: &BTreeSet<String>,
    ) -> Ruling {
        if self.sizes.is_empty() {
            return Ok(());
        }
        self.observe(store);
        let bought = instances.iter().filter_map(|it| self.launches.get(it.launch_id.as_deref()?));
        for (gang, count) in bought.sorted().dedup_with_count().map(|(count, gang)| (gang, count)) {
            let (size, since) = self.sizes[gang];
            let most = size * PARTS * tries_within(since.elapsed());
            require!(count <= most, "{gang} has bought {count} instances, over {most}");
        }
        let is_live = |id: &String| {
            !stricken.contains(id) && instances.iter().any(|it| it.id == *id && it.state == InstanceState::Running)
        };
        let held = store.all("nodeclaims").filter(|claim| {
            is_staying(store, claim)
                && !self.excused.contains(claim.name())
                && dealt.get(&claim.name().to_owned()).is_some_and(is_live)
        });
        let held = held.filter_map(|claim| Some((gang_of(claim)?, claim.name()))).into_group_map();
        for (gang, claims) in held.into_iter().sorted() {
            let size = self.sizes[gang].0;
            require!(claims.len() <= size, "{gang} needs {size} nodes at most, but holds {claims:?}");
        }
        Ok(())
    }

    fn observe(&mut self, store: &Store) {
        store.all("nodeclaims").for_each(|claim| self.observe_claim(store, claim));
    }

    fn observe_claim(&mut self, store: &Store, claim: &Object) {
        if let Some(node) = node_of(store, claim).filter(|_| claim.is("Initialized") && is_staying(store, claim)) {
            self.hosts.insert(claim.name().into(), (node, Instant::now()));
        }
        let Some((gang, node)) = gang_of(claim).zip(node_of(store, claim)) else { return };
        let is_foreign = |pod: &Arc<Object>| pod.node_name() == node.name() && pod.label("gang") != Some(gang);
        // A pause keeps the nodes of a part that would have gone back.
        let is_paused = store.get(&Address::new("leases", "kube-system", Pauses::LEASE)).is_ok();
        if is_paused || is_marred(&node) || store.all("pods").any(is_foreign) {
            self.excused.insert(claim.name().into());
        }
    }
}

/// What takes a place of a budget: the claim, or its gang if it is empty.
pub fn budget_place<'a>(store: &Store, claim: &'a Object) -> &'a str {
    gang_of(claim).filter(|_| tenants(store, claim).next().is_none()).unwrap_or(claim.name())
}

/// Whether it goes without a command, because its gang did not come about.
pub fn is_given_back(store: &Store, claim: &Object) -> bool {
    let mut own = gangs(store).filter(|gang| Some(gang.name()) == gang_of(claim));
    (gang_of(claim).is_some() && claim.annotation(annotations::COMMAND).is_none())
        && own.all(|gang| record(gang, annotations::BOOKING)["provisioned"].is_null())
}

fn gangs(store: &Store) -> impl Iterator<Item = &Arc<Object>> {
    GANGS.into_iter().flat_map(|plural| store.all(plural))
}

fn gang_of(claim: &Object) -> Option<&str> {
    claim.annotation(annotations::GANG)?.rsplit('/').next()
}

fn booked(gang: &Object) -> BTreeSet<String> {
    let record = record(gang, annotations::BOOKING);
    let kins = record["seats"].as_object().into_iter().flat_map(|kins| kins.values());
    kins.filter_map(|hosts| hosts.as_object()).flat_map(|hosts| hosts.keys().cloned()).collect()
}

fn node_of(store: &Store, claim: &Object) -> Option<Arc<Object>> {
    store.get(&Address::new("nodes", "", claim.instance_id()?)).ok()
}

fn is_staying(store: &Store, claim: &Object) -> bool {
    let command = record(claim, annotations::COMMAND);
    let is_leaving = !command.is_null() && !items(&command["replacements"]).iter().any(|name| name == claim.name());
    !claim.is_deleting() && !is_leaving && !node_of(store, claim).is_some_and(|node| node.is_deleting())
}

fn tenants<'a>(store: &'a Store, claim: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    let is_here = |pod: &Object| Some(pod.node_name()) == claim.instance_id();
    store.all("pods").filter(move |pod| is_here(pod) && !pod.is_deleting() && !is_agent(pod))
}

fn most_per_node(pod: &serde_json::Value) -> i64 {
    if pod["spec"]["affinity"].is_null() { i64::MAX } else { 1 }
}

fn is_up_to_date(call: &Call) -> bool {
    !call.sender.was_held_up(Instant::now() - NOTICED_WITHIN)
}
