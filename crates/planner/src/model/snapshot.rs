//! The whole cluster at one moment.
//!
//! The maps are persistent, so a clone costs nothing and a change costs in proportion to what changed. Pods, Nodes and
//! claims are changed through methods, which keep the indexes true.

mod buffers;
mod default_spreads;
mod gangs;
mod moves;
mod rules;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use jiff::{SignedDuration, Timestamp};
use joiner_api::{EC2NodeClass, Labels, NodeOverlay, Resources, labels};
use smol_str::{SmolStr, format_smolstr};

use self::gangs::Gangs;
use self::moves::Moves;
use super::class_index::ClassIndex;
use super::{
    Balancers, Buffer, Claim, ClassId, DaemonSet, Devices, Gates, Key, Node, Pauses, Pdb, Pod, PodClass, Pool, Seats,
    Setbacks, Spread, Storage, Tenants, WaveSize, Workload,
};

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
    /// The cap on all pools together, as [`crate::limits::amounts`] gives it.
    pub cluster_max: Resources,
    pub wave_size: WaveSize,
    pub gates: Gates,
    pub pauses: Arc<Pauses>,
    pub balancers: Balancers,
    pub devices: Devices,
    /// Placement hints are off or forbidden, so kube-scheduler will put new pods where it likes.
    pub unhinted: bool,
    /// Joiner writes the pods' deletion costs, so they say nothing of what an eviction costs.
    pub writes_deletion_costs: bool,
    /// By pool: setbacks that its annotation does not show yet. The brake must hold even if it cannot be written.
    pub unsaved_setbacks: OrdMap<SmolStr, Arc<Setbacks>>,
    default_spreads: Arc<[Spread]>,
    service_selectors: OrdMap<Key, Labels>,
    buffers: OrdMap<Key, Arc<Buffer>>,
    gangs: Gangs,
    /// By kind and key.
    workloads: OrdMap<(SmolStr, Key), Workload>,
    pods: OrdMap<Key, Arc<Pod>>,
    unbound: OrdMap<Key, Arc<Pod>>,
    nominated: OrdMap<Key, Arc<Pod>>,
    moves: Moves,
    tenants: OrdMap<SmolStr, Arc<Tenants>>,
    classes: OrdMap<ClassId, (Arc<PodClass>, usize)>,
    pub(crate) class_index: ClassIndex,
    /// By DaemonSet: the classes of its pods, each with when its newest pod was created.
    daemon_classes: OrdMap<Key, BTreeMap<ClassId, Timestamp>>,
    nodes: OrdMap<SmolStr, Arc<Node>>,
    /// By node: a digest of its labels, without the hostname.
    likenesses: OrdMap<SmolStr, u64>,
    nodes_by_provider: Index,
    claims: OrdMap<SmolStr, Arc<Claim>>,
    claims_by_provider: Index,
    claims_by_pool: Index,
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
    pub fn put_pod(&mut self, pod: Pod) -> Option<Arc<Pod>> {
        let mut pod = self.with_default_spreads(pod);
        pod.class = self.share_class(&pod.class);
        let old = self.take_pod(&pod.key);
        match &old {
            Some(old) if old.uid == pod.uid => {
                let grace = SignedDuration::from_secs(pod.grace_period_seconds);
                if let Some(due) = pod.deletion {
                    self.note_departure(old, due.checked_sub(grace).ok());
                }
            }
            _ => self.note_arrival(&pod),
        }
        if let Some(set) = daemon_set_of(&pod.class) {
            let newest = self.daemon_classes.entry(set).or_default().entry(pod.class.id).or_insert(pod.created);
            *newest = pod.created.max(*newest);
        }
        let pod = Arc::new(pod);
        match &pod.node {
            Some(node) => Arc::make_mut(self.tenants.entry(node.clone()).or_default()).admit(&pod),
            None => drop(self.unbound.insert(pod.key.clone(), pod.clone())),
        }
        if pod.node.is_none() && pod.nominated_node.is_some() {
            self.nominated.insert(pod.key.clone(), pod.clone());
        }
        self.gangs.enrol(&pod);
        self.pods.insert(pod.key.clone(), pod);
        old
    }

    pub fn remove_pod(&mut self, key: &Key) -> Option<Arc<Pod>> {
        let pod = self.take_pod(key)?;
        self.note_departure(&pod, None);
        self.moves.forget(key);
        Some(pod)
    }

    /// How much evicting the pod hurts, as Karpenter weighs it. An ordinary pod weighs 1.
    pub fn eviction_weight(&self, pod: &Pod) -> f64 {
        let stated = pod.disruption_cost.unwrap_or(if self.writes_deletion_costs { 0 } else { pod.deletion_cost });
        (1.0 + f64::from(stated) / 2f64.powi(27) + f64::from(pod.class.priority) / 2f64.powi(25)).clamp(-10.0, 10.0)
    }

    fn take_pod(&mut self, key: &Key) -> Option<Arc<Pod>> {
        let pod = self.pods.remove(key)?;
        self.gangs.strike(&pod);
        match &pod.node {
            Some(node) => {
                let tenants = Arc::make_mut(&mut self.tenants[node]);
                tenants.release(&pod);
                if tenants.pods.is_empty() {
                    self.tenants.remove(node);
                }
            }
            None => {
                self.unbound.remove(key);
                self.nominated.remove(key);
            }
        }
        if self.release_class(pod.class.id)
            && let Some(set) = daemon_set_of(&pod.class)
            && let Some(classes) = self.daemon_classes.get_mut(&set)
        {
            classes.remove(&pod.class.id);
            if classes.is_empty() {
                self.daemon_classes.remove(&set);
            }
        }
        Some(pod)
    }

    fn share_class(&mut self, class: &Arc<PodClass>) -> Arc<PodClass> {
        let (class, users) = self.classes.entry(class.id).or_insert_with(|| (class.clone(), 0));
        if *users == 0 {
            self.class_index.add(class);
        }
        *users += 1;
        class.clone()
    }

    /// Answers whether that was its last user.
    fn release_class(&mut self, id: ClassId) -> bool {
        let (_, users) = &mut self.classes[&id];
        *users -= 1;
        *users == 0 && self.classes.remove(&id).inspect(|(class, _)| self.class_index.remove(class)).is_some()
    }

    pub fn put_node(&mut self, node: Node) -> Option<Arc<Node>> {
        let old = self.remove_node(&node.name);
        if !node.provider_id.is_empty() {
            self.nodes_by_provider.add(&node.provider_id, &node.name);
        }
        self.likenesses.insert(node.name.clone(), likeness(&node));
        self.nodes.insert(node.name.clone(), Arc::new(node));
        old
    }

    pub fn remove_node(&mut self, name: &str) -> Option<Arc<Node>> {
        let node = self.nodes.remove(name)?;
        self.likenesses.remove(name);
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

    /// Nodes with the same number differ in no label but the hostname.
    pub(crate) fn nodes_with_likeness(&self) -> impl Iterator<Item = (&Arc<Node>, u64)> {
        self.nodes.values().zip(self.likenesses.values().copied())
    }

    pub fn claims(&self) -> &OrdMap<SmolStr, Arc<Claim>> {
        &self.claims
    }

    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.unbound.values()
    }

    /// The unbound pods for which the scheduler holds room on a node.
    pub fn nominated_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.nominated.values()
    }

    pub fn unbound_count(&self) -> usize {
        self.unbound.len()
    }

    /// The pods that came, changed or went. What the two snapshots share is passed over.
    pub fn pods_changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Key> {
        earlier.pods.diff(&self.pods).map(|change| match change {
            DiffItem::Add(key, _) | DiffItem::Update { new: (key, _), .. } | DiffItem::Remove(key, _) => key,
        })
    }

    pub fn pod_classes(&self) -> impl Iterator<Item = &Arc<PodClass>> {
        self.classes.values().map(|(class, _)| class)
    }

    pub fn pod_class(&self, id: ClassId) -> Option<&Arc<PodClass>> {
        self.classes.get(&id).map(|(class, _)| class)
    }

    /// A class that no pod has any longer stands for itself.
    pub fn kin_of(&self, class: ClassId) -> ClassId {
        self.pod_class(class).map_or(class, |class| class.kin)
    }

    /// How many pods of each kin the claim was planned for.
    pub fn seats<'c>(&self, claim: &'c Claim) -> Cow<'c, Seats> {
        claim.kins.as_ref().map(Cow::Borrowed).unwrap_or_else(|| {
            let mut seats = Seats::new();
            for (&class, &count) in &claim.seats {
                let of_kin = seats.entry(self.kin_of(class)).or_default();
                *of_kin = of_kin.saturating_add(count);
            }
            Cow::Owned(seats)
        })
    }

    /// Those since the pool or its class was last edited.
    pub fn setbacks(&self, pool: &str) -> &Setbacks {
        static NONE: LazyLock<Setbacks> = LazyLock::new(Setbacks::default);
        let Some(pool) = self.pools.get(pool) else { return &NONE };
        let copies = self.unsaved_setbacks.get(&pool.name).map(AsRef::as_ref).into_iter().chain([&pool.setbacks]);
        let current = copies.filter(|copy| copy.revision > 0 && copy.edition == self.edition(pool));
        current.max_by_key(|copy| copy.revision).unwrap_or(&NONE)
    }

    /// The pool's setbacks after a change, if it is one.
    pub fn amended_setbacks(&self, pool: &str, now: Timestamp, change: impl FnOnce(&mut Setbacks)) -> Option<Setbacks> {
        let (before, edition) = (self.setbacks(pool), self.edition(self.pools.get(pool)?));
        let mut after = before.clone();
        change(&mut after);
        (after != *before).then(|| {
            (after.edition, after.revision) = (edition, before.revision.saturating_add(1).max(now.as_millisecond()));
            after
        })
    }

    fn edition(&self, pool: &Pool) -> SmolStr {
        let class = self.node_classes.get(pool.node_class()).and_then(|class| class.metadata.generation);
        let (uid, generation) = (pool.object.metadata.uid.as_deref(), pool.object.metadata.generation);
        format_smolstr!("{}/{}/{}", uid.unwrap_or_default(), generation.unwrap_or(0), class.unwrap_or(0))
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

    /// The name that people know a claim by: its Node's, once it has one.
    pub fn node_name(&self, claim: &Claim) -> SmolStr {
        self.node_of(claim).map_or(&claim.name, |node| &node.name).clone()
    }

    /// Likewise for a host of a plan.
    pub fn host_name(&self, host: &str) -> SmolStr {
        self.claims().get(host).map_or_else(|| host.into(), |claim| self.node_name(claim))
    }

    pub fn claim_of(&self, node: &Node) -> Option<&Arc<Claim>> {
        self.claims_with(&node.provider_id).next()
    }

    /// The budgets that select a pod.
    pub fn pdbs_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pdb>> {
        let from = self.pdbs.range(Key::new(pod.key.namespace.clone(), "")..).map(|(_, pdb)| pdb);
        from.take_while(|pdb| pdb.key.namespace == pod.key.namespace)
            .filter(|pdb| pdb.selector.matches(&pod.class.labels) && !pod.is_virtual())
    }

    /// The class of a DaemonSet's newest pod, which shows what admission adds to the template.
    pub fn newest_daemon(&self, set: &DaemonSet) -> Option<&Arc<PodClass>> {
        let (newest, _) = self.daemon_classes.get(&set.key)?.iter().max_by_key(|&(_, created)| *created)?;
        self.classes.get(newest).map(|(class, _)| class)
    }
}

fn likeness(node: &Node) -> u64 {
    let mut digest = DefaultHasher::new();
    node.labels.iter().filter(|(key, _)| *key != labels::HOSTNAME).for_each(|label| label.hash(&mut digest));
    digest.finish()
}

fn daemon_set_of(class: &PodClass) -> Option<Key> {
    let owner = class.owner.as_ref().filter(|_| class.is_daemon())?;
    Some(Key::new(class.namespace.clone(), owner.name.clone()))
}
