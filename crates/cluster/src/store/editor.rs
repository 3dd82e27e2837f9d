//! Changes the snapshot, and tells those who care when something really changed.

use std::sync::Arc;

use imbl::OrdMap;
use joiner_planner::Snapshot;
use joiner_planner::model::{Booking, Claim, GangKey, Key, Node, Pauses, Pod, Pool};
use smol_str::SmolStr;
use tracing::error;

use super::entry::Content;
use crate::changes::{Hub, Notice};
use crate::{Kind, Object, Resource};

pub(super) struct Editor<'a> {
    pub snapshot: &'a mut Snapshot,
    pub hub: &'a Hub,
    /// Counts the changes that can alter which pool a pod is routed to.
    pub routing_revision: &'a mut u64,
}

impl Editor<'_> {
    pub fn put(&mut self, key: &Key, content: Content) {
        let (cluster, name) = (&mut *self.snapshot, &key.name);
        let constraints_changed = match content {
            Content::Pod(pod) => return self.put_pod(*pod),
            Content::Node(node) => return self.put_node(*node),
            Content::Claim(claim) => return self.put_claim(*claim),
            Content::Pool(pool) => return self.put_pool(*pool),
            Content::NodeClass(class) => {
                let changed = set(&mut cluster.node_classes, name, class.into());
                return self.tell_if(changed, Resource::NodeClasses, key);
            }
            Content::Overlay(overlay) => {
                let changed = set(&mut cluster.overlays, name, overlay.into());
                return self.tell_if(changed, Resource::Overlays, key);
            }
            Content::Pdb(pdb) => {
                let changed = set(&mut cluster.pdbs, key, pdb.into());
                return self.tell_if(changed, Resource::Pdbs, key);
            }
            Content::DaemonSet(daemons) => {
                let changed = set(&mut cluster.daemon_sets, key, daemons);
                return self.tell_if(changed, Resource::DaemonSets, key);
            }
            Content::Attachment(attachment) => {
                let node = attachment.node.clone();
                if set(&mut cluster.storage.attachments, name, attachment) {
                    self.tell_about_node(Kind::Attachments, &node);
                }
                return;
            }
            Content::Buffer(buffer) => {
                let old = cluster.put_buffer(*buffer);
                let has_other_pods = old.is_none_or(|old| old.pods() != cluster.buffers()[key].pods());
                self.hub.publish(Kind::Buffers);
                return self.tell_if(has_other_pods, Resource::Buffers, key);
            }
            Content::Gang(gang) => {
                let (key, booking) = (gang.key.clone(), gang.booking.clone());
                let old = cluster.put_gang(*gang);
                return self.tell_about_gang(&key, old.as_ref().map(|old| &old.booking), Some(&booking));
            }
            Content::Workload(workload) => {
                let changed = cluster.put_workload(workload);
                return self.tell_if(changed, Resource::PodTemplates, key);
            }
            Content::Service(pods, targets) => {
                cluster.balancers.services.remove(key);
                cluster.balancers.services.extend(targets.map(|nodes| (key.clone(), nodes)));
                cluster.set_service_selector(key, Some(pods))
            }
            Content::TargetGroupBinding(it) => return drop(cluster.balancers.bindings.insert(key.clone(), it)),
            Content::Pauses(pauses) => return self.put_pauses(pauses),
            Content::DeviceClass(class) => set(&mut cluster.devices.classes, name, Arc::new(class)),
            Content::DeviceSlice(slice) => set(&mut cluster.devices.slices, name, slice.into()),
            Content::DeviceClaim(claim) => set(&mut cluster.devices.claims, key, claim.into()),
            Content::Namespace(labels) => set(&mut cluster.namespaces, name, Arc::new(labels)),
            Content::VolumeClaim(claim) => set(&mut cluster.storage.claims, key, Arc::new(claim)),
            Content::Volume(volume) => set(&mut cluster.storage.volumes, name, Arc::new(volume)),
            Content::StorageClass(class) => set(&mut cluster.storage.classes, name, Arc::new(class)),
            Content::AttachLimits(limits) => set(&mut cluster.storage.attach_limits, name, limits),
        };
        if constraints_changed {
            self.hub.publish(Kind::Constraints);
        }
    }

    pub fn remove(&mut self, resource: Resource, key: &Key) {
        let (cluster, name) = (&mut *self.snapshot, &key.name);
        let removed = match resource {
            Resource::Pods => return cluster.remove_pod(key).iter().for_each(|pod| self.tell_about_pod(pod)),
            Resource::Claims => {
                return cluster.remove_claim(name).iter().for_each(|claim| self.tell_about_claim(claim));
            }
            Resource::Nodes => return cluster.remove_node(name).iter().for_each(|node| self.tell(Kind::Nodes, node)),
            Resource::Attachments => {
                let old = cluster.storage.attachments.remove(name);
                return old.iter().for_each(|old| self.tell_about_node(Kind::Attachments, &old.node));
            }
            Resource::Services => {
                cluster.balancers.services.remove(key);
                cluster.set_service_selector(key, None)
            }
            Resource::TargetGroupBindings => return drop(cluster.balancers.bindings.remove(key)),
            Resource::Pause => return self.put_pauses(Pauses::default()),
            Resource::Pools => {
                let old = cluster.pools.remove(name);
                old.iter().filter(|old| old.roll.halt.is_some()).for_each(|_| self.tell_all_pools());
                old.is_some()
            }
            Resource::NodeClasses => cluster.node_classes.remove(name).is_some(),
            Resource::Overlays => cluster.overlays.remove(name).is_some(),
            Resource::DaemonSets => cluster.daemon_sets.remove(key).is_some(),
            Resource::Pdbs => cluster.pdbs.remove(key).is_some(),
            Resource::Namespaces => cluster.namespaces.remove(name).is_some(),
            Resource::VolumeClaims => cluster.storage.claims.remove(key).is_some(),
            Resource::Volumes => cluster.storage.volumes.remove(name).is_some(),
            Resource::StorageClasses => cluster.storage.classes.remove(name).is_some(),
            Resource::CsiNodes => cluster.storage.attach_limits.remove(name).is_some(),
            Resource::Buffers => cluster.remove_buffer(key).is_some(),
            Resource::Requests | Resource::PodGroups => {
                let old = gang_key(resource, key).and_then(|key| cluster.remove_gang(&key));
                return old.iter().for_each(|old| self.tell_about_gang(&old.key, Some(&old.booking), None));
            }
            Resource::PodTemplates | Resource::Deployments | Resource::StatefulSets | Resource::ReplicaSets => {
                cluster.remove_workload(resource.kind(), key)
            }
            Resource::DeviceClasses => cluster.devices.classes.remove(name).is_some(),
            Resource::DeviceSlices => cluster.devices.slices.remove(name).is_some(),
            Resource::DeviceClaims => cluster.devices.claims.remove(key).is_some(),
        };
        self.tell_if(removed, resource, key);
    }

    fn put_pod(&mut self, pod: Pod) {
        let pod = self.snapshot.with_default_spreads(pod);
        if self.snapshot.pods().get(&pod.key).is_some_and(|old| **old == pod) {
            return;
        }
        let is_news = |_: &_| self.snapshot.pods().get(&pod.key).is_none_or(|old| old.bad_cost != pod.bad_cost);
        if let Some(value) = pod.bad_cost.as_deref().filter(is_news) {
            error!(pod = %pod.key, ?value, "failed parsing disruption cost");
        }
        self.tell_about_pod(&pod);
        let node = pod.node.clone();
        if let Some(old) = self.snapshot.put_pod(pod).filter(|old| old.node != node) {
            self.tell_about_pod(&old);
        }
    }

    fn put_node(&mut self, node: Node) {
        let old = self.snapshot.nodes().get(&node.name);
        let is_heartbeat =
            |old: &Arc<Node>| node == Node { resource_version: node.resource_version.clone(), ..Node::clone(old) };
        if !old.is_some_and(is_heartbeat) {
            old.into_iter().for_each(|old| self.tell(Kind::Nodes, old));
            self.tell(Kind::Nodes, &node);
        }
        self.snapshot.put_node(node);
    }

    fn put_claim(&mut self, claim: Claim) {
        let old = self.snapshot.claims().get(&claim.name);
        if old.is_none_or(|old| old.resource_version() != claim.resource_version()) {
            old.into_iter().filter(|old| old.pool != claim.pool).for_each(|old| self.tell_about_claim(old));
            self.tell_about_claim(&claim);
            self.snapshot.put_claim(claim);
        }
    }

    fn put_pool(&mut self, pool: Pool) {
        let name = pool.name.clone();
        let standing =
            |pool: &Pool| (pool.target().uid, pool.object.metadata.generation, pool.is_ready(), pool.is_deleting());
        if self.snapshot.pools.get(&name).is_none_or(|old| standing(old) != standing(&pool)) {
            *self.routing_revision += 1;
        }
        let halts_others =
            self.snapshot.pools.get(&name).and_then(|old| old.roll.halt.as_ref()) != pool.roll.halt.as_ref();
        if set(&mut self.snapshot.pools, &name, Arc::new(pool)) {
            if halts_others { self.tell_all_pools() } else { self.publish(Kind::Pools, Some(&name), &name) }
        }
    }

    fn put_pauses(&mut self, pauses: Pauses) {
        if *self.snapshot.pauses != pauses {
            self.snapshot.pauses = pauses.into();
            self.tell_all_pools();
        }
    }

    fn tell_all_pools(&self) {
        self.snapshot.pools.keys().for_each(|pool| self.publish(Kind::Pools, Some(pool), pool));
    }

    fn tell_if(&mut self, changed: bool, resource: Resource, key: &Key) {
        if !changed {
            return;
        }
        *self.routing_revision +=
            u64::from(matches!(resource, Resource::Pools | Resource::NodeClasses | Resource::DaemonSets));
        match resource {
            Resource::Pools => self.publish(Kind::Pools, Some(&key.name), &key.name),
            Resource::NodeClasses => {
                self.publish(Kind::NodeClasses, None, &key.name);
                for pool in self.snapshot.pools.values().filter(|pool| pool.node_class() == key.name) {
                    self.publish(Kind::NodeClasses, Some(&pool.name), &key.name);
                }
            }
            Resource::Overlays => self.publish(Kind::Overlays, None, &key.name),
            Resource::Pdbs => self.publish(Kind::Pdbs, None, &key.namespace),
            _ if resource.is_for_buffers() || resource == Resource::PodTemplates => {
                self.hub.publish(Kind::Gangs);
                self.hub.publish(Kind::Buffers);
                // Any pool may have a node that a buffer no longer needs.
                self.tell_all_pools();
            }
            _ => self.hub.publish(Kind::Constraints),
        }
    }

    /// A record decides whether the claims that it names may be launched, and whether they may leave.
    fn tell_about_gang(&self, key: &GangKey, old: Option<&Booking>, new: Option<&Booking>) {
        self.hub.publish(Kind::Gangs);
        if old.map(|it| &it.seats) != new.map(|it| &it.seats) {
            let hosts = old.into_iter().chain(new).flat_map(Booking::hosts);
            hosts.filter_map(|host| self.snapshot.claims().get(host)).for_each(|claim| self.tell_about_claim(claim));
            self.snapshot.members(key).for_each(|pod| self.tell_about_pod(pod));
        }
    }

    fn tell_about_pod(&self, pod: &Pod) {
        match &pod.node {
            Some(node) => self.tell_about_node(Kind::Pods, node),
            None => self.hub.publish(Kind::Unbound),
        }
    }

    fn tell_about_node(&self, kind: Kind, name: &SmolStr) {
        match self.snapshot.nodes().get(name) {
            Some(node) => self.tell(kind, node),
            None => self.publish(kind, None, name),
        }
    }

    fn tell(&self, kind: Kind, node: &Node) {
        let claim = self.snapshot.claim_of(node);
        let pool = claim.map(|claim| &claim.pool).or(node.pool());
        self.hub.publish(Notice { kind, pool, key: Some(&node.name), claim: claim.map(|claim| &claim.name) });
    }

    fn tell_about_claim(&self, claim: &Claim) {
        let name = Some(&claim.name);
        self.hub.publish(Notice { kind: Kind::Claims, pool: Some(&claim.pool), key: name, claim: name });
    }

    fn publish(&self, kind: Kind, pool: Option<&SmolStr>, key: &SmolStr) {
        self.hub.publish(Notice { kind, pool, key: Some(key), claim: None });
    }
}

/// Answers whether the value is new.
fn set<K: Ord + Clone, V: PartialEq + Clone>(map: &mut OrdMap<K, V>, key: &K, value: V) -> bool {
    let changed = map.get(key) != Some(&value);
    if changed {
        map.insert(key.clone(), value);
    }
    changed
}

pub(super) fn keys(cluster: &Snapshot, resource: Resource) -> Vec<Key> {
    fn named<V>(map: &OrdMap<SmolStr, V>) -> Vec<Key> {
        map.keys().map(|name| Key::new("", name.clone())).collect()
    }
    match resource {
        Resource::Pools => named(&cluster.pools),
        Resource::NodeClasses => named(&cluster.node_classes),
        Resource::Overlays => named(&cluster.overlays),
        Resource::Claims => named(cluster.claims()),
        Resource::Nodes => named(cluster.nodes()),
        Resource::Pods => cluster.pods().keys().cloned().collect(),
        Resource::DaemonSets => cluster.daemon_sets.keys().cloned().collect(),
        Resource::Pdbs => cluster.pdbs.keys().cloned().collect(),
        Resource::Namespaces => named(&cluster.namespaces),
        Resource::VolumeClaims => cluster.storage.claims.keys().cloned().collect(),
        Resource::Volumes => named(&cluster.storage.volumes),
        Resource::StorageClasses => named(&cluster.storage.classes),
        Resource::CsiNodes => named(&cluster.storage.attach_limits),
        Resource::Attachments => named(&cluster.storage.attachments),
        Resource::Buffers => cluster.buffers().keys().cloned().collect(),
        Resource::Requests | Resource::PodGroups => {
            let own = cluster.gangs().keys().filter(|gang| Resource::of_gang(gang.kind) == resource);
            own.map(|gang| gang.key.clone()).collect()
        }
        Resource::PodTemplates | Resource::Deployments | Resource::StatefulSets | Resource::ReplicaSets => {
            cluster.workloads().filter(|own| own.kind == resource.kind()).map(|own| own.key.clone()).collect()
        }
        Resource::DeviceClasses => named(&cluster.devices.classes),
        Resource::DeviceSlices => named(&cluster.devices.slices),
        Resource::DeviceClaims => cluster.devices.claims.keys().cloned().collect(),
        Resource::Services => cluster.services().cloned().collect(),
        Resource::TargetGroupBindings => cluster.balancers.bindings.keys().cloned().collect(),
        Resource::Pause => Vec::from_iter((*cluster.pauses != Pauses::default()).then(|| Key::new("", Pauses::LEASE))),
    }
}

/// The uid of the object that the snapshot holds, for the resources that Joiner writes.
pub(super) fn uid(cluster: &Snapshot, resource: Resource, key: &Key) -> Option<SmolStr> {
    let target = match resource {
        Resource::Pools => cluster.pools.get(&key.name)?.target(),
        Resource::NodeClasses => cluster.node_classes.get(&key.name)?.target(),
        Resource::Overlays => cluster.overlays.get(&key.name)?.target(),
        Resource::Claims => cluster.claims().get(&key.name)?.target(),
        Resource::Nodes => cluster.nodes().get(&key.name)?.target(),
        Resource::Pods => cluster.pods().get(key)?.target(),
        Resource::Buffers => cluster.buffers().get(key)?.target(),
        _ => cluster.gangs().get(&gang_key(resource, key)?)?.target(),
    };
    Some(target.uid)
}

fn gang_key(resource: Resource, key: &Key) -> Option<GangKey> {
    Some(GangKey { kind: resource.gang_kind()?, key: key.clone() })
}
