//! What a claim becomes in a forecast: an initialized node, with the pods of its DaemonSets.

use std::error::Error;

use jiff::Timestamp;
use joiner_api::labels::{self, annotations};
use joiner_api::quantity::BadQuantity;
use joiner_api::{NodeClaim, Offering, Resources, conditions};
use serde_json::{from_str, json};
use smol_str::format_smolstr;

use super::Purchase;
use crate::lifecycle::{Availability, Choice};
use crate::model::{Claim, Key, Node, Pod};
use crate::schedule::{Daemon, Options};
use crate::{Catalog, Snapshot};

/// Takes the cheapest of the offerings that the controller would ask EC2 for.
pub(crate) fn join(
    cluster: &mut Snapshot,
    catalog: &Catalog,
    options: Options,
    object: NodeClaim,
    since: Timestamp,
) -> Result<Purchase, Box<dyn Error>> {
    let mut written = json!(object);
    let claim = Claim::new(object)?;
    let availability =
        Availability::of(cluster, catalog, &claim.pool, options).ok_or("its instance types are not known")?;
    let (offered, name) = (availability.options(&claim, &Resources::default())?, &claim.name);
    let Choice { instance_type: kind, zone, .. } = &offered.choices[0];
    let offering = kind.offerings.iter().find(|it| it.zone == *zone && it.capacity_type == offered.capacity_type);
    let mut all = kind.labels.clone();
    all.extend(Offering::KEYS.into_iter().filter_map(|key| Some((key.into(), offering?.label(key)?.into()))));
    all.extend(claim.labels.clone());
    let tenancy = if offered.dedicated { "dedicated" } else { "default" };
    let given = [(labels::HOSTNAME, name.as_str()), (labels::TENANCY, tenancy), (labels::INITIALIZED, "true")];
    all.extend(given.map(|(key, value)| (key.into(), value.into())));

    let condition =
        |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": since});
    let (id, capacity, allocatable) =
        (format!("plan://{name}"), kind.capacity.to_quantities(), kind.allocatable.to_quantities());
    let reached = [conditions::LAUNCHED, conditions::REGISTERED, conditions::INITIALIZED, conditions::CONSOLIDATABLE];
    for seats in [annotations::POD_CLASSES, annotations::POD_KINS] {
        written["metadata"]["annotations"][seats] = "{}".into();
    }
    (written["metadata"]["labels"], written["metadata"]["creationTimestamp"]) = (json!(all), json!(since));
    written["status"] = json!({
        "providerID": id, "nodeName": name, "capacity": capacity, "allocatable": allocatable,
        "conditions": reached.map(condition),
    });
    let node = json!({
        "metadata": {"name": name, "labels": all, "creationTimestamp": since},
        "spec": {"providerID": id, "taints": claim.object.spec.taints},
        "status": {"capacity": capacity, "allocatable": allocatable, "conditions": [condition(conditions::READY)]},
    });
    cluster.put_claim(Claim::new(from_str(&written.to_string())?)?);
    cluster.put_node(Node::new(from_str(&node.to_string())?)?);
    let daemons: Vec<_> = cluster.daemon_sets.values().map(|set| (set.key.clone(), Daemon::of(cluster, set))).collect();
    run_daemons(cluster, &daemons, &cluster.nodes()[name].clone())?;
    Ok(Purchase { choices: offered.choices, requests: claim.requests, stand_ins: Vec::new() })
}

/// Gives the node a pod of each of these DaemonSets that belongs there.
pub(crate) fn run_daemons(cluster: &mut Snapshot, daemons: &[(Key, Daemon)], node: &Node) -> Result<(), BadQuantity> {
    let blank = Pod { node: Some(node.name.clone()), has_controller: true, ..Pod::new(Default::default())? };
    for (set, daemon) in daemons.iter().filter(|(_, it)| it.belongs(|key| node.labels.get(key), &node.taints)) {
        let key = Key::new(set.namespace.clone(), format_smolstr!("{} on {}", set.name, node.name));
        cluster.put_pod(Pod { key, class: daemon.class.clone(), ..blank.clone() });
    }
    Ok(())
}
