//! Volumes: where they can be reached and how many a node attaches. What does not simply add up over a node's pods,
//! which is shared volumes and devices, is set apart as [`Extras`].

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::{Labels, Requirements, Resources};
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::amounts::volumes_of_a_new_node;
use super::devices::{DeviceNeeds, Inventory};
use crate::model::{EBS_DRIVER, Key, Pod, VolumeNeeds, both, bounds};
use crate::{Catalog, Snapshot};

/// Every new node keeps an attachment free for each shared EBS volume. Where a node could run out of attachments, that
/// takes at most one in this many, and further shared volumes count once for each pod.
const RESERVE_ONE_IN: i64 = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Extras {
    /// PersistentVolumeClaims that a node attaches once for all its pods, with their drivers.
    pub mounts: Vec<(Key, SmolStr)>,
    /// How many of those a new node keeps no attachment for.
    pub unreserved: i64,
    pub devices: DeviceNeeds,
}

/// All that tells apart the pods of one class.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Needs {
    /// Its terms are those of the devices too, and its attachments leave out those that every new node keeps free.
    pub volumes: VolumeNeeds,
    pub extras: Option<Box<Extras>>,
}

impl Needs {
    /// What it takes of a new node's own devices.
    pub fn device_amounts(&self) -> Option<&Resources> {
        Some(&self.extras.as_ref()?.devices.amounts)
    }
}

/// Works out the needs of the pods of one plan.
pub(crate) struct NeedsResolver<'a> {
    cluster: &'a Snapshot,
    catalog: &'a Catalog,
    /// With their drivers, and whether new nodes keep room for them.
    shared: BTreeMap<Key, (SmolStr, bool)>,
    /// The pod that has each `ReadWriteOncePod` claim, or is first in line for it.
    holders: BTreeMap<Key, &'a Pod>,
    /// Those of the pods that run and have ResourceClaims.
    moving: FxHashSet<Key>,
    pub inventory: Option<Inventory<'a>>,
}

impl<'a> NeedsResolver<'a> {
    pub fn new(cluster: &'a Snapshot, catalog: &'a Catalog, pods: &[Arc<Pod>], now: Timestamp) -> Self {
        let mut users: FxHashMap<Key, usize> = FxHashMap::default();
        let (mut moving, mut mounting) = (FxHashSet::default(), FxHashSet::default());
        for pod in pods {
            if !pod.device_claims.is_empty() && pod.node.is_some() {
                moving.insert(pod.key.clone());
            }
            for claim in claims_of(pod) {
                *users.entry(claim).or_default() += 1;
                mounting.insert(&pod.key);
            }
        }
        let mut holders: BTreeMap<Key, &Pod> = BTreeMap::new();
        let rank = |pod: &Pod| (pod.node.is_none(), pod.nominated_node.is_none(), pod.created);
        for namespace in mounting.iter().map(|key| &key.namespace).unique() {
            let all = cluster.pods().range(Key::new(namespace.clone(), "")..).map(|(_, pod)| pod.as_ref());
            for pod in all.take_while(|pod| pod.key.namespace == *namespace).filter(|pod| !pod.is_terminal()) {
                // One that is stopping in good time will have let go before a node could be ready.
                let holds = pod.deletion.is_none_or(|due| due < now)
                    && (pod.node.is_some() || pod.nominated_node.is_some() || pod.is_pending());
                for claim in claims_of(pod) {
                    let Some(count) = users.get_mut(&claim) else { continue };
                    *count += usize::from(pod.node.is_some() && !mounting.contains(&pod.key));
                    if holds && cluster.storage.claims.get(&claim).is_some_and(|claim| claim.exclusive) {
                        let first = holders.entry(claim).or_insert(pod);
                        *first = std::cmp::min_by_key(*first, pod, |own| rank(own));
                    }
                }
            }
        }
        Self { cluster, catalog, shared: shared_volumes(cluster, &users), holders, moving, inventory: None }
    }

    pub fn shared_ebs_volumes(&self) -> usize {
        self.shared.values().filter(|(driver, is_reserved)| *is_reserved && driver == EBS_DRIVER).count()
    }

    /// Fails with why the pod cannot be planned.
    pub fn needs(&mut self, pod: &Pod) -> Result<Needs, String> {
        let class = &pod.class;
        if let Some(why) = &class.excess {
            return Err(why.clone());
        }
        if class.uses_device_claims && !self.cluster.devices.enabled {
            return Err("it uses dynamic resource allocation, and IGNORE_DRA_REQUESTS is true".into());
        }
        // A running pod that selects by a restricted label can still move to another node that has it.
        if let Some(why) = class.why_no_new_node().filter(|_| pod.node.is_none() || class.names_nodes) {
            return Err(why.clone());
        }
        let mut needs = Needs { volumes: self.cluster.storage.needs(pod)?, extras: None };
        if pod.node.is_none() {
            self.check_claims(pod, &mut needs.volumes)?;
        }
        if !self.shared.is_empty() {
            self.set_shared_apart(pod, &mut needs);
        }
        if class.uses_device_claims {
            self.add_devices(pod, &mut needs)?;
        }
        if !needs.volumes.terms.is_empty() {
            bounds::check_ways(&class.node_terms, &needs.volumes.terms, class.baggage())?;
        }
        Ok(needs)
    }

    /// A claim may be sound, and still not be had.
    fn check_claims(&self, pod: &Pod, volumes: &mut VolumeNeeds) -> Result<(), String> {
        // Such a DaemonSet makes volumes of each new node's disks.
        let nodes_bring_volumes = || self.cluster.daemon_sets.keys().any(|set| set.name.contains("provisioner"));
        for claim in claims_of(pod) {
            let name = &claim.name;
            if let Some(holder) = self.holders.get(&claim).filter(|holder| holder.key != pod.key) {
                return Err(format!("PersistentVolumeClaim {name} is ReadWriteOncePod, and pod {} has it", holder.key));
            }
            if let Some(terms) = self.cluster.storage.ready_made(&claim).filter(|_| !nodes_bring_volumes()) {
                volumes.terms = if volumes.terms.is_empty() { terms } else { both(&volumes.terms, &terms)? };
                if volumes.terms.is_empty() {
                    return Err(format!(
                        "no volume is free for PersistentVolumeClaim {name}, and its StorageClass makes none"
                    ));
                }
            }
        }
        Ok(())
    }

    fn set_shared_apart(&self, pod: &Pod, needs: &mut Needs) {
        for key in claims_of(pod) {
            let Some((driver, is_reserved)) = self.shared.get(&key) else { continue };
            let (attachments, extras) = (&mut needs.volumes.attachments, needs.extras.get_or_insert_default());
            attachments.set(driver.clone(), attachments.get(driver) - i64::from(*is_reserved));
            extras.unreserved += i64::from(!is_reserved);
            extras.mounts.push((key, driver.clone()));
        }
    }

    fn add_devices(&mut self, pod: &Pod, needs: &mut Needs) -> Result<(), String> {
        let inventory = self.inventory.get_or_insert_with(|| Inventory::new(self.cluster, self.catalog));
        let (devices, terms) = inventory.enrol(pod, &self.moving)?;
        needs.extras.get_or_insert_default().devices = devices;
        let of_volumes: &[Requirements] = &needs.volumes.terms;
        needs.volumes.terms = if of_volumes.is_empty() { terms } else { both(of_volumes, &terms)? };
        Ok(())
    }
}

/// Whether a node with these labels can reach the pod's volumes. Those of one class may be in different zones.
pub(crate) fn reaches_volumes(cluster: &Snapshot, pod: &Pod, labels: &Labels) -> bool {
    let is_met = |terms: Vec<Requirements>| terms.is_empty() || terms.iter().any(|term| term.matches(labels));
    pod.volume_claims.is_empty() || cluster.storage.needs(pod).is_ok_and(|needs| is_met(needs.terms))
}

/// By driver: the volumes that a node attaches for these pods, each once.
pub(crate) fn attachments<'p>(cluster: &Snapshot, pods: impl Iterator<Item = &'p Arc<Pod>>) -> Resources {
    let claims = pods.flat_map(|pod| pod.volume_claims.iter().map(|name| (&pod.key.namespace, name)));
    let mut attached = Resources::default();
    for (namespace, name) in claims.sorted().dedup() {
        if let Some(driver) = cluster.storage.attached_by(&Key::new(namespace.clone(), name.clone())) {
            attached.set(driver.clone(), attached.get(driver) + 1);
        }
    }
    attached
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = Key> {
    let names = pod.volume_claims.iter().sorted().dedup();
    names.map(|name| Key::new(pod.key.namespace.clone(), name.clone()))
}

/// New nodes keep room for the most used.
fn shared_volumes(cluster: &Snapshot, users: &FxHashMap<Key, usize>) -> BTreeMap<Key, (SmolStr, bool)> {
    let mut shared = BTreeMap::new();
    let mut most_used =
        users.iter().filter(|&(_, &users)| users > 1).sorted_by_key(|&(key, &users)| (!users, key)).peekable();
    if most_used.peek().is_none() {
        return shared;
    }
    let limits = cluster.storage.attach_limits.values().filter_map(|limits| limits.stated(EBS_DRIVER));
    let least = limits.fold(volumes_of_a_new_node(EBS_DRIVER), i64::min);
    let all = users.keys().filter(|key| cluster.storage.driver(key).is_some_and(|driver| driver == EBS_DRIVER)).count();
    let mut reserve = if all as i64 <= least { least } else { (least / RESERVE_ONE_IN).max(1) };
    for (key, _) in most_used {
        let Some(driver) = cluster.storage.driver(key) else { continue };
        reserve -= i64::from(driver == EBS_DRIVER);
        shared.insert(key.clone(), (driver.clone(), driver != EBS_DRIVER || reserve >= 0));
    }
    shared
}
