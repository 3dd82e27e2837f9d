//! What a pool's Nodes show that neither its template nor the catalog tells: the daemons that really land, the volumes
//! that a node attaches, and the resources and devices that never appear.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::labels::annotations::{POOL_HASH, POOL_HASH_VERSION};
use joiner_api::{Resources, conditions, labels};
use smol_str::SmolStr;

use super::pool::CompiledPool;
use crate::Snapshot;
use crate::model::{
    Claim, ClassId, Node, Pod, PodClass, initialization_timeout, unpublished_drivers, unregistered_resources,
};
use crate::schedule::rules::{Daemon, counted_driver};

pub(crate) struct Observed<'a> {
    /// Of each type that the pool has, its oldest Node and its newest. Labels and daemons may take a while to arrive,
    /// and a change reaches new nodes first.
    witnesses: Vec<(usize, &'a Arc<Node>)>,
    /// No node of the pool has come to offer these.
    pub absent: Vec<&'a SmolStr>,
    /// Nor have these drivers come to publish anything on one.
    silent: Vec<&'a str>,
}

/// The namespace and name of a DaemonSet, or of a static pod's manifest.
type Name<'a> = (&'a str, &'a str);

impl<'a> Observed<'a> {
    pub fn new(pool: &CompiledPool<'a>) -> Self {
        let (cluster, model, now) = (pool.inputs.cluster, pool.model, pool.inputs.now);
        let is_current = |claim: &&Arc<Claim>| {
            claim.is(conditions::REGISTERED)
                && (claim.has_foreign_hash(POOL_HASH_VERSION) || claim.annotation(POOL_HASH) == Some(&model.hash))
        };
        let claims = cluster.claims_in(&model.name).filter(is_current).collect_vec();
        let mut ends: BTreeMap<&str, [&Arc<Claim>; 2]> = BTreeMap::new();
        for (kind, &claim) in claims.iter().filter_map(|claim| Some((claim.label(labels::INSTANCE_TYPE)?, claim))) {
            let [oldest, newest] = ends.entry(kind).or_insert([claim; 2]);
            *oldest = std::cmp::min_by_key(*oldest, claim, |claim| claim.created());
            *newest = std::cmp::max_by_key(*newest, claim, |claim| claim.created());
        }
        let of_type = |(name, ends): (&str, [&Arc<Claim>; 2])| {
            let nodes = ends.map(|claim| cluster.node_of(claim));
            pool.market.find_type(name).into_iter().cartesian_product(nodes.into_iter().flatten().dedup())
        };
        let overdue = claims.iter().filter(|claim| is_overdue(cluster, claim, now));
        let overdue = overdue.filter_map(|&claim| Some((claim, cluster.node_of(claim)?))).collect_vec();
        let lacking = overdue.iter().map(|(claim, node)| unregistered_resources(cluster, claim, node));
        let awaited = overdue.iter().flat_map(|(claim, node)| unpublished_drivers(cluster, claim, node));
        let is_silent = |driver: &&str| {
            let mut nodes = claims.iter().filter_map(|claim| cluster.node_of(claim));
            !nodes.any(|node| cluster.devices.has_published(driver, &node.name))
        };
        let is_absent = |name: &&SmolStr| {
            claims.iter().filter_map(|claim| cluster.node_of(claim)).all(|node| node.allocatable.get(name) == 0)
        };
        Self {
            witnesses: ends.into_iter().flat_map(of_type).collect(),
            absent: lacking.flatten().unique().filter(is_absent).collect(),
            silent: awaited.unique().filter(is_silent).collect(),
        }
    }

    /// Each daemon at its largest, with the types on which it may land. `foreseen` is in step with `daemons`.
    pub fn daemons(
        &self,
        pool: &CompiledPool,
        daemons: &[Daemon],
        foreseen: Vec<FixedBitSet>,
    ) -> Vec<(Arc<PodClass>, FixedBitSet)> {
        let types = pool.market.types();
        let none = || FixedBitSet::with_capacity(types.len());
        let named =
            daemons.iter().zip(foreseen).map(|(daemon, on)| (set_name(&daemon.class), (daemon.class.clone(), on)));
        let mut all: BTreeMap<Name, (Arc<PodClass>, FixedBitSet)> = named.collect();
        let (mut unforeseen, mut unseen) = (BTreeMap::<Name, Vec<usize>>::new(), none());
        unseen.insert_range(..);
        for &(kind, node) in &self.witnesses {
            unseen.remove(kind);
            let mut counted = BTreeSet::new();
            let bound = pool.inputs.cluster.pods_on(&node.name).iter().filter(|pod| pod.is_active());
            let bound = bound.filter(|pod| pod.class.is_tied_to_node()).map(|pod| (name_of(pod, node), &pod.class));
            // One that found no room has no pod here.
            let due = daemons.iter().filter(|daemon| daemon.belongs(|key| node.labels.get(key), &node.taints));
            for (name, class) in bound.chain(due.map(|daemon| (set_name(&daemon.class), &daemon.class))) {
                let (known, on) = all.entry(name).or_insert_with(|| (class.clone(), none()));
                if !class.requests.fits_in(&known.requests) {
                    Arc::make_mut(known).requests.raise_to(&class.requests);
                }
                if !on.contains(kind) && counted.insert(name) {
                    unforeseen.entry(name).or_default().push(kind);
                }
            }
        }
        let guess = |(name, landed): (Name, Vec<usize>)| {
            // One that few Nodes show is for those alone, or for accelerated types if only such show it.
            let is_usual_among = |exotic: bool| {
                let is_alike = |kind: usize| types[kind].is_exotic() == exotic;
                let showing = landed.iter().filter(|&&kind| is_alike(kind)).count();
                showing > 0 && 2 * showing >= self.witnesses.iter().filter(|&&(kind, _)| is_alike(kind)).count()
            };
            let (on_all, on_exotic) = (is_usual_among(false), is_usual_among(true));
            let likely = unseen.ones().filter(|&kind| on_all || (on_exotic && types[kind].is_exotic()));
            let (class, foreseen) = &all[&name];
            let mut on = none();
            on.extend(landed.iter().copied().chain(likely).filter(|&kind| !foreseen.contains(kind)));
            // A guess takes room. With its ports and labels it could also bar a pod from the whole pool.
            (Arc::new(PodClass { id: ClassId::default(), host_ports: Vec::new(), ..PodClass::clone(class) }), on)
        };
        let guesses = unforeseen.into_iter().map(guess).collect_vec();
        all.into_values().chain(guesses).collect()
    }

    /// The least that the type's Nodes attach for the driver, or else the least that any do.
    pub fn attach_limit(&self, cluster: &Snapshot, kind: usize, driver: &str) -> Option<i64> {
        let limit = |(own, node): &(usize, &Arc<Node>)| {
            Some((*own != kind, cluster.storage.attach_limits.get(&node.name)?.stated(driver)?))
        };
        self.witnesses.iter().filter_map(limit).min().map(|(_, limit)| limit)
    }

    /// Whether the amount counts the devices of a driver that does not run in the pool.
    pub fn is_unpublished(&self, amount: &str) -> bool {
        counted_driver(amount).is_some_and(|driver| self.silent.contains(&driver))
    }

    /// What a node of the type has for pods and daemons.
    pub fn allocatable(&self, estimate: &Resources, name: &str) -> i64 {
        if self.absent.iter().any(|absent| *absent == name) { 0 } else { estimate.get(name) }
    }
}

/// Whether its Node is Ready, and has used up half of the time that it has to initialize. What it lacks by then is not
/// counted on, so that its pods can go to another pool.
pub(crate) fn is_overdue(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> bool {
    let end = || {
        let timeout = initialization_timeout(cluster.pools.get(&claim.pool).map(AsRef::as_ref)).0?;
        let ready = cluster.node_of(claim)?.condition("Ready").filter(|ready| ready.status == "True")?;
        ready.since.checked_add(timeout / 2).ok()
    };
    !claim.is_initialized() && end().is_some_and(|end| now >= end)
}

fn set_name(class: &PodClass) -> Name<'_> {
    (&class.namespace, class.owner.as_ref().map_or("", |owner| &owner.name))
}

/// The kubelet adds its Node's name to that of a static pod.
fn name_of<'p>(pod: &'p Pod, node: &Node) -> Name<'p> {
    let manifest = || pod.key.name.strip_suffix(node.name.as_str()).unwrap_or_default();
    if pod.class.is_daemon() { set_name(&pod.class) } else { (&pod.key.namespace, manifest()) }
}
