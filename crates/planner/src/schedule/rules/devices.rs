//! The published devices and the ResourceClaims of a plan's pods, compiled.
//!
//! A Node that has initialized has the devices that it publishes. One that is starting, or is yet to be bought, has
//! those that its type is [`foreseen`] to. Any node can use the devices that it reaches over the network.

mod foreseen;
mod search;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{Requirements, Resources};
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use self::foreseen::{Demand, Layout};
pub(crate) use self::foreseen::{counted_driver, is_device_amount};
pub(crate) use self::search::{Holdings, Own, Place};
use crate::model::bounds::{self, MOST_CLAIMS};
use crate::model::device::{Access, Consumer, Device, Request, SliceSpec};
use crate::model::{DeviceClaim, DeviceClass, Key, Node, Pod, both};
use crate::{Catalog, Snapshot};

/// The most that Kubernetes allocates to one claim.
const MOST_DEVICES: usize = 32;

pub(crate) struct Inventory<'a> {
    cluster: &'a Snapshot,
    units: Vec<Unit<'a>>,
    /// How many units are real. The rest stand for those of any node of some type.
    published: usize,
    pools: Vec<Pool<'a>>,
    /// The units that name their node, and the others.
    local: FxHashMap<SmolStr, Vec<usize>>,
    remote: Vec<usize>,
    kinds: Vec<Kind<'a>>,
    claims: BTreeMap<&'a Key, Claim<'a>>,
    layouts: Vec<Layout<'a>>,
    /// By where a market keeps its slices.
    layout_at: FxHashMap<*const SliceSpec, usize>,
    demands: Vec<Demand>,
}

/// What a pod's ResourceClaims ask of its node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceNeeds {
    pub claims: Vec<Key>,
    /// What they take of a new node's own devices.
    pub amounts: Resources,
    /// Those for which an earlier pod takes such devices. On a new node, this pod has to join that one.
    pub joined: Vec<Key>,
}

/// One device.
struct Unit<'a> {
    slice: &'a SliceSpec,
    device: &'a Device,
    access: Access,
    pool: usize,
}

struct Pool<'a> {
    slices: Vec<&'a SliceSpec>,
    units: Range<usize>,
}

/// A request, however many claims make it.
struct Kind<'a> {
    request: &'a Request,
    class: &'a DeviceClass,
    /// By unit.
    verdicts: Vec<OnceCell<Option<bool>>>,
    /// Set if a new node could meet it with devices of its own.
    own_driver: Option<&'a SmolStr>,
}

struct Claim<'a> {
    object: &'a DeviceClaim,
    /// In step with its requests. `None` if it keeps the devices that it has.
    kinds: Option<Vec<usize>>,
    /// Of the pods that share it.
    first: Option<Key>,
}

impl<'a> Inventory<'a> {
    pub fn new(cluster: &'a Snapshot, catalog: &'a Catalog) -> Self {
        let mut inventory = Self::of_published(cluster);
        inventory.foresee(catalog);
        inventory
    }

    fn of_published(cluster: &'a Snapshot) -> Self {
        let (units, published, pools, local, remote, kinds, claims, layouts, layout_at, demands) = Default::default();
        let mut inventory =
            Self { cluster, units, published, pools, local, remote, kinds, claims, layouts, layout_at, demands };
        for slices in cluster.devices.pools() {
            let first = inventory.units.len();
            for (slice, device) in slices.iter().flat_map(|&slice| slice.devices.iter().map(move |own| (slice, own))) {
                let access = slice.access_to(device);
                match &access.terms[..] {
                    [(_, Some(node))] => inventory.local.entry(node.clone()).or_default(),
                    _ => &mut inventory.remote,
                }
                .push(inventory.units.len());
                inventory.units.push(Unit { slice, device, access, pool: inventory.pools.len() });
            }
            inventory.pools.push(Pool { slices, units: first..inventory.units.len() });
        }
        inventory.published = inventory.units.len();
        inventory
    }

    /// Compiles the pod's claims. Answers with them and with the terms of which a node must meet one, or with why no
    /// node would help. `moving` are the running pods that may be placed.
    pub fn enrol(&mut self, pod: &Pod, moving: &FxHashSet<Key>) -> Result<(DeviceNeeds, Vec<Requirements>), String> {
        if pod.device_claims.len() > MOST_CLAIMS {
            return Err(bounds::over(pod.device_claims.len(), "ResourceClaims", MOST_CLAIMS));
        }
        let (mut claims, mut terms) = (Vec::new(), vec![Requirements::default()]);
        for name in pod.device_claims.iter().unique() {
            if name.is_empty() {
                return Err("a ResourceClaim has yet to be made from its template".into());
            }
            let fault = |why: &str| format!("ResourceClaim {name} {why}");
            let found = self.cluster.devices.claims.get_key_value(&Key::new(pod.key.namespace.clone(), name.clone()));
            let found = found.filter(|(_, claim)| claim.metadata.deletion_timestamp.is_none());
            let (key, object) = found.ok_or_else(|| fault("does not exist or is being deleted"))?;
            if !self.claims.contains_key(key) {
                let kinds = self.is_free(key, object, moving).then(|| self.kinds_of(object));
                self.claims
                    .insert(key, Claim { object, kinds: kinds.transpose().map_err(|why| fault(&why))?, first: None });
            }
            terms = both(&terms, &self.terms_of(&self.claims[key]))?;
            if terms.is_empty() {
                return Err(fault("cannot be used from the same node as the pod's others"));
            }
            claims.push(key.clone());
        }
        let (mut brought, mut joined) = (Vec::new(), Vec::new());
        for key in claims.iter().filter(|key| self.needs_own_devices(key)).collect_vec() {
            let is_first = |claim: &mut Claim| *claim.first.get_or_insert_with(|| pod.key.clone()) == pod.key;
            if self.claims.get_mut(key).is_some_and(is_first) { &mut brought } else { &mut joined }.push(key.clone());
        }
        Ok((DeviceNeeds { amounts: self.need_of(brought), claims, joined }, terms))
    }

    /// An allocation ends with its last consumer, and only the pods of one node are sure to leave together.
    fn is_free(&self, key: &Key, claim: &DeviceClaim, moving: &FxHashSet<Key>) -> bool {
        let node_left = |consumer: &Consumer| {
            let pod: &Arc<Pod> = self.cluster.pods().get(&Key::new(key.namespace.clone(), consumer.name.clone()))?;
            pod.node.as_ref().filter(|_| consumer.resource == "pods" && moving.contains(&pod.key))
        };
        let nodes = claim.status.reserved_for.iter().map(node_left);
        claim.status.allocation.is_none() || matches!({ nodes }.all_equal_value(), Ok(Some(_)))
    }

    fn kinds_of(&mut self, claim: &'a DeviceClaim) -> Result<Vec<usize>, String> {
        let (wanted, classes) = (&claim.spec.devices, &self.cluster.devices.classes);
        if wanted.constraints.iter().any(|constraint| constraint.match_attribute.is_none()) {
            return Err("has a constraint other than matchAttribute, which is not supported".into());
        }
        let mut kinds = Vec::new();
        for named in &wanted.requests {
            let request = named.exactly.as_ref().ok_or("uses firstAvailable, which is not supported")?;
            let name = &request.device_class_name;
            let class = classes.get(name).ok_or_else(|| format!("names DeviceClass {name}, which does not exist"))?;
            if let Some(fault) = class.spec.selectors.iter().chain(&request.selectors).find_map(|own| own.fault()) {
                return Err(format!("has a CEL selector with {fault}, which is not supported"));
            }
            if !matches!(request.allocation_mode.as_str(), "" | "ExactCount" | "All") {
                return Err(format!("has allocationMode {:?}, which is not supported", request.allocation_mode));
            }
            if request.count.is_some_and(|count| count > MOST_DEVICES) {
                return Err(format!("asks for more than {MOST_DEVICES} devices"));
            }
            kinds.push(self.kinds.iter().position(|kind| kind.request == request).unwrap_or_else(|| {
                let (index, verdicts) = (self.kinds.len(), vec![OnceCell::new(); self.units.len()]);
                self.kinds.push(Kind { request, class, verdicts, own_driver: None });
                self.kinds[index].own_driver = self.own_driver(index);
                index
            }));
        }
        Ok(kinds)
    }

    /// Asking nothing comes first, so that the devices of existing nodes are tried before anything is bought.
    fn terms_of(&self, claim: &Claim) -> Vec<Requirements> {
        let is_wanted = |&&unit: &&usize| claim.kinds.iter().flatten().any(|&k| self.selects(k, unit) == Some(true));
        let offered = self.remote.iter().filter(is_wanted).map(|&unit| &self.units[unit].access);
        let accesses = offered.chain(claim.held_to());
        let by_labels = accesses.flat_map(|access| &access.terms).filter(|(_, name)| name.is_none());
        std::iter::once(Requirements::default()).chain(by_labels.map(|(term, _)| term.clone())).unique().collect()
    }

    fn selects(&self, kind: usize, unit: usize) -> Option<bool> {
        let (kind, Unit { slice, device, .. }) = (&self.kinds[kind], &self.units[unit]);
        *kind.verdicts[unit].get_or_init(|| kind.request.selects(kind.class, &slice.driver, device))
    }
}

/// The first of the `arriving` pods for which the Node has no devices, once the `absent` ones have given theirs up.
pub(crate) fn unequipped<'p>(
    cluster: &Snapshot,
    node: &Node,
    arriving: &[&'p Arc<Pod>],
    absent: &[&Arc<Pod>],
) -> Option<&'p Arc<Pod>> {
    let mut inventory = Inventory::of_published(cluster);
    let moving = arriving.iter().map(|pod| pod.key.clone()).collect();
    let mut holdings = inventory.holdings();
    for pod in absent {
        pod.device_claims.iter().for_each(|name| holdings.release(&Key::new(pod.key.namespace.clone(), name.clone())));
    }
    let meets = |term: &Requirements| term.first_unmet(|key| node.labels.get(key).map(SmolStr::as_str)).is_none();
    let place = Place { site: 0, own: Own::Published(&node.name), meets: &meets };
    // A claim that no node could serve is not this one's fault.
    let enrol = |pod: &&'p Arc<Pod>| Some((*pod, inventory.enrol(pod, &moving).ok()?.0));
    let mut needs = arriving.iter().filter_map(enrol).collect_vec();
    // Those that ask for more go first, as they have fewer choices.
    let asked =
        |key: &Key| inventory.claims[key].kinds.iter().flatten().map(|&kind| inventory.kinds[kind].request.count);
    needs.sort_by_key(|(_, needs)| {
        Reverse(needs.claims.iter().flat_map(asked).map(|it| it.unwrap_or(1)).sum::<usize>())
    });
    for (pod, needs) in needs {
        let Some(after) = inventory.allocate(&holdings, &needs.claims, place) else { return Some(pod) };
        holdings = after;
    }
    None
}

impl<'a> Claim<'a> {
    /// Where the devices that it keeps can be used, unless that is anywhere.
    fn held_to(&self) -> Option<&'a Access> {
        self.object.status.allocation.as_ref().filter(|_| self.kinds.is_none())?.node_selector.as_ref()
    }
}
