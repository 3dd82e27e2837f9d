//! The whole cluster at one moment.
//!
//! The maps are persistent, so a clone costs nothing and a change costs in proportion to what changed. Pods, Nodes and
//! claims are changed through methods, which keep the indexes true.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use joiner_api::{EC2NodeClass, Labels, NodeOverlay, Resources};
use smol_str::SmolStr;

use super::{Claim, ClassId, DaemonSet, Key, Node, Pdb, Pod, PodClass, Pool, Storage};

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// Only those of this provider, like the claims.
    pub pools: OrdMap<SmolStr, Arc<Pool>>,
    pub node_classes: OrdMap<SmolStr, Arc<EC2NodeClass>>,
    pub overlays: OrdMap<SmolStr, Arc<NodeOverlay>>,
    pub daemon_sets: OrdMap<Key, DaemonSet>,
    pub pdbs: OrdMap<Key, Arc<Pdb>>,
    pub namespaces: OrdMap<SmolStr, Arc<Labels>>,
    pub storage: Storage,
    pods: OrdMap<Key, Arc<Pod>>,
    unbound: OrdMap<Key, Arc<Pod>>,
    tenants: OrdMap<SmolStr, Arc<Tenants>>,
    classes: OrdMap<ClassId, (Arc<PodClass>, usize)>,
    newest_daemons: OrdMap<Key, (Timestamp, ClassId)>,
    nodes: OrdMap<SmolStr, Arc<Node>>,
    nodes_by_provider: Index,
    claims: OrdMap<SmolStr, Arc<Claim>>,
    claims_by_provider: Index,
    claims_by_pool: Index,
}

/// The pods bound to one node.
#[derive(Debug, Clone, Default)]
pub struct Tenants {
    /// In order of key.
    pub pods: Vec<Arc<Pod>>,
    /// Requested by those that are not terminal.
    pub requests: Resources,
    /// The daemons' part of `requests`.
    pub daemon_requests: Resources,
    /// The class of each active pod, in order. Counting these spares a visit to every pod.
    pub active: Vec<ClassId>,
}

/// Names by a key that several objects may share.
#[derive(Debug, Clone, Default)]
struct Index(OrdSet<(SmolStr, SmolStr)>);

impl Index {
    fn add(&mut self, key: &SmolStr, name: &SmolStr) {
        self.0.insert((key.clone(), name.clone()));
    }

    fn remove(&mut self, key: &SmolStr, name: &SmolStr) {
        self.0.remove(&(key.clone(), name.clone()));
    }

    fn get<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a SmolStr> + use<'a> {
        let key = SmolStr::from(key);
        let from = self.0.range((key.clone(), SmolStr::default())..);
        from.take_while(move |(found, _)| *found == key).map(|(_, name)| name)
    }
}

impl Snapshot {
    /// Answers with the pod that it replaces.
    pub fn put_pod(&mut self, mut pod: Pod) -> Option<Arc<Pod>> {
        let (class, users) = self.classes.entry(pod.class.id).or_insert_with(|| (pod.class.clone(), 0));
        *users += 1;
        pod.class = class.clone();
        let old = self.remove_pod(&pod.key);
        if let Some(set) = daemon_set_of(&pod.class) {
            let newest = self.newest_daemons.entry(set).or_insert((pod.created, pod.class.id));
            *newest = (pod.created, pod.class.id).max(*newest);
        }
        let pod = Arc::new(pod);
        match &pod.node {
            Some(node) => Arc::make_mut(self.tenants.entry(node.clone()).or_default()).admit(&pod),
            None => drop(self.unbound.insert(pod.key.clone(), pod.clone())),
        }
        self.pods.insert(pod.key.clone(), pod);
        old
    }

    pub fn remove_pod(&mut self, key: &Key) -> Option<Arc<Pod>> {
        let pod = self.pods.remove(key)?;
        match &pod.node {
            Some(node) => {
                let tenants = Arc::make_mut(&mut self.tenants[node]);
                tenants.release(&pod);
                if tenants.pods.is_empty() {
                    self.tenants.remove(node);
                }
            }
            None => drop(self.unbound.remove(key)),
        }
        let (_, users) = &mut self.classes[&pod.class.id];
        *users -= 1;
        if *users == 0 {
            self.classes.remove(&pod.class.id);
            let is_newest = |set: &Key| self.newest_daemons.get(set).is_some_and(|(_, id)| *id == pod.class.id);
            if let Some(set) = daemon_set_of(&pod.class).filter(is_newest) {
                self.newest_daemons.remove(&set);
            }
        }
        Some(pod)
    }

    pub fn put_node(&mut self, node: Node) -> Option<Arc<Node>> {
        let old = self.remove_node(&node.name);
        if !node.provider_id.is_empty() {
            self.nodes_by_provider.add(&node.provider_id, &node.name);
        }
        self.nodes.insert(node.name.clone(), Arc::new(node));
        old
    }

    pub fn remove_node(&mut self, name: &str) -> Option<Arc<Node>> {
        let node = self.nodes.remove(name)?;
        self.nodes_by_provider.remove(&node.provider_id, &node.name);
        Some(node)
    }

    pub fn put_claim(&mut self, claim: Claim) -> Option<Arc<Claim>> {
        let old = self.remove_claim(&claim.name);
        if claim.is_launched() {
            self.claims_by_provider.add(&claim.provider_id, &claim.name);
        }
        self.claims_by_pool.add(&claim.pool, &claim.name);
        self.claims.insert(claim.name.clone(), Arc::new(claim));
        old
    }

    pub fn remove_claim(&mut self, name: &str) -> Option<Arc<Claim>> {
        let claim = self.claims.remove(name)?;
        self.claims_by_provider.remove(&claim.provider_id, &claim.name);
        self.claims_by_pool.remove(&claim.pool, &claim.name);
        Some(claim)
    }

    pub fn pods(&self) -> &OrdMap<Key, Arc<Pod>> {
        &self.pods
    }

    pub fn nodes(&self) -> &OrdMap<SmolStr, Arc<Node>> {
        &self.nodes
    }

    pub fn claims(&self) -> &OrdMap<SmolStr, Arc<Claim>> {
        &self.claims
    }

    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.unbound.values()
    }

    pub fn pod_classes(&self) -> impl Iterator<Item = &Arc<PodClass>> {
        self.classes.values().map(|(class, _)| class)
    }

    pub fn tenants(&self, node: &str) -> Option<&Tenants> {
        self.tenants.get(node).map(Arc::as_ref)
    }

    pub(crate) fn all_tenants(&self) -> impl Iterator<Item = (&SmolStr, &Tenants)> {
        self.tenants.iter().map(|(node, tenants)| (node, tenants.as_ref()))
    }

    pub fn pods_on(&self, node: &str) -> &[Arc<Pod>] {
        self.tenants(node).map_or(&[], |tenants| &tenants.pods)
    }

    pub fn claims_in<'a>(&'a self, pool: &str) -> impl Iterator<Item = &'a Arc<Claim>> + use<'a> {
        self.claims_by_pool.get(pool).map(|name| &self.claims[name])
    }

    /// Every Node with the claim's provider id. More than one is a fault.
    pub fn nodes_of<'a>(&'a self, claim: &Claim) -> impl Iterator<Item = &'a Arc<Node>> + use<'a> {
        self.nodes_with(&claim.provider_id)
    }

    pub fn nodes_with<'a>(&'a self, provider_id: &str) -> impl Iterator<Item = &'a Arc<Node>> + use<'a> {
        self.nodes_by_provider.get(provider_id).map(|name| &self.nodes[name])
    }

    pub fn node_of(&self, claim: &Claim) -> Option<&Arc<Node>> {
        self.nodes_of(claim).next()
    }

    pub fn claims_with<'a>(&'a self, provider_id: &str) -> impl Iterator<Item = &'a Arc<Claim>> + use<'a> {
        self.claims_by_provider.get(provider_id).map(|name| &self.claims[name])
    }

    pub fn claim_of(&self, node: &Node) -> Option<&Arc<Claim>> {
        self.claims_with(&node.provider_id).next()
    }

    /// The budgets that select a pod.
    pub fn pdbs_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pdb>> {
        let from = self.pdbs.range(Key::new(pod.key.namespace.clone(), "")..).map(|(_, pdb)| pdb);
        from.take_while(|pdb| pdb.key.namespace == pod.key.namespace)
            .filter(|pdb| pdb.selector.matches(&pod.class.labels))
    }

    /// The class of a DaemonSet's newest pod, which shows what admission adds to the template.
    pub fn newest_daemon(&self, set: &DaemonSet) -> Option<&Arc<PodClass>> {
        self.classes.get(&self.newest_daemons.get(&set.key)?.1).map(|(class, _)| class)
    }
}

fn daemon_set_of(class: &PodClass) -> Option<Key> {
    let owner = class.owner.as_ref().filter(|_| class.is_daemon())?;
    Some(Key::new(class.namespace.clone(), owner.name.clone()))
}

impl Tenants {
    fn admit(&mut self, pod: &Arc<Pod>) {
        self.pods.insert(self.pods.partition_point(|other| other.key < pod.key), pod.clone());
        if pod.is_active() {
            self.active.insert(self.active.partition_point(|&id| id < pod.class.id), pod.class.id);
        }
        self.account(pod, Resources::add);
    }

    fn release(&mut self, pod: &Pod) {
        self.pods.remove(self.pods.partition_point(|other| other.key < pod.key));
        if pod.is_active() {
            self.active.remove(self.active.partition_point(|&id| id < pod.class.id));
        }
        self.account(pod, Resources::subtract);
    }

    fn account(&mut self, pod: &Pod, change: fn(&mut Resources, &Resources)) {
        if !pod.is_terminal() {
            change(&mut self.requests, &pod.class.requests);
            if pod.class.is_daemon() {
                change(&mut self.daemon_requests, &pod.class.requests);
            }
        }
    }
}
