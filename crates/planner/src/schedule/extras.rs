//! What a few pods need that does not simply add up: volumes that they share, and devices.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::Requirements;
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::devices::Inventory;
use crate::Snapshot;
use crate::model::{EBS_DRIVER, Key, Pod, VolumeNeeds, both};

/// Every new node keeps an attachment free for each shared EBS volume. Further ones count once for each pod.
const MOST_SHARED_EBS_VOLUMES: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Extras {
    /// PersistentVolumeClaims that a node attaches once for all its pods, with their drivers.
    pub mounts: Vec<(Key, SmolStr)>,
    /// ResourceClaims.
    pub claims: Vec<Key>,
}

/// All that tells apart the pods of one class.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Needs {
    /// Its terms are those of the devices too, and its attachments leave out the shared ones.
    pub volumes: VolumeNeeds,
    pub extras: Option<Box<Extras>>,
}

/// Works out the needs of the pods of one plan.
pub(super) struct Surveyor<'a> {
    cluster: &'a Snapshot,
    /// With their drivers.
    shared: BTreeMap<Key, SmolStr>,
    /// Those of the pods that run and have ResourceClaims.
    moving: FxHashSet<Key>,
    pub inventory: Option<Inventory<'a>>,
}

impl<'a> Surveyor<'a> {
    pub fn new(cluster: &'a Snapshot, pods: &[Arc<Pod>]) -> Self {
        let mut users: FxHashMap<(&SmolStr, &SmolStr), usize> = FxHashMap::default();
        let mut moving = FxHashSet::default();
        for pod in pods {
            if !pod.device_claims.is_empty() && pod.node.is_some() {
                moving.insert(pod.key.clone());
            }
            pod.volume_claims.iter().for_each(|name| *users.entry((&pod.key.namespace, name)).or_default() += 1);
        }
        let (mut shared, mut ebs) = (BTreeMap::new(), 0);
        let most_used =
            users.into_iter().filter(|&(_, users)| users > 1).sorted_by_key(|&(name, users)| (!users, name));
        for key in most_used.map(|((namespace, name), _)| Key::new(namespace.clone(), name.clone())) {
            let Some(driver) = cluster.storage.driver(&key) else { continue };
            ebs += usize::from(driver == EBS_DRIVER);
            if driver != EBS_DRIVER || ebs <= MOST_SHARED_EBS_VOLUMES {
                shared.insert(key, driver.clone());
            }
        }
        Self { cluster, shared, moving, inventory: None }
    }

    pub fn shared_ebs_volumes(&self) -> usize {
        self.shared.values().filter(|driver| *driver == EBS_DRIVER).count()
    }

    /// Fails with why the pod cannot be planned.
    pub fn needs(&mut self, pod: &Pod) -> Result<Needs, String> {
        let class = &pod.class;
        if class.uses_device_claims && !self.cluster.devices.enabled {
            return Err("it uses dynamic resource allocation, and IGNORE_DRA_REQUESTS is true".into());
        }
        // A running pod that selects by a restricted label can still move to another node that has it.
        if let Some(why) = class.unsupported.as_ref().filter(|_| pod.node.is_none() || class.names_nodes) {
            return Err(why.clone());
        }
        let mut needs = Needs { volumes: self.cluster.storage.needs(pod)?, extras: None };
        if !self.shared.is_empty() {
            self.set_shared_apart(pod, &mut needs);
        }
        if class.uses_device_claims {
            self.add_devices(pod, &mut needs)?;
        }
        Ok(needs)
    }

    fn set_shared_apart(&self, pod: &Pod, needs: &mut Needs) {
        for key in pod.volume_claims.iter().unique().map(|name| Key::new(pod.key.namespace.clone(), name.clone())) {
            let (Some(driver), attachments) = (self.shared.get(&key), &mut needs.volumes.attachments) else { continue };
            attachments.set(driver.clone(), attachments.get(driver) - 1);
            needs.extras.get_or_insert_default().mounts.push((key, driver.clone()));
        }
    }

    fn add_devices(&mut self, pod: &Pod, needs: &mut Needs) -> Result<(), String> {
        let inventory = self.inventory.get_or_insert_with(|| Inventory::new(self.cluster));
        let (claims, terms) = inventory.enrol(pod, &self.moving)?;
        needs.extras.get_or_insert_default().claims = claims;
        let of_volumes: &[Requirements] = &needs.volumes.terms;
        needs.volumes.terms = if of_volumes.is_empty() { terms } else { both(of_volumes, &terms) };
        Ok(())
    }
}
