//! Compares what Joiner predicts of a node or a class with what Karpenter has got.

use std::collections::BTreeSet;

use itertools::Itertools;
use joiner_api::ec2_node_class::EC2NodeClassStatus;
use joiner_api::labels::annotations::CLASS_HASH;
use joiner_api::resources::{AMD_GPU, CPU, EPHEMERAL_STORAGE, MEMORY, NEURON, NVIDIA_GPU, PODS};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Labels, Offering, conditions, labels, validation};

use super::{Check, Mismatch};
use crate::model::{Claim, Node};
use crate::{Catalog, Snapshot};

/// Shares of a prediction. Less than the first is rounding. From the second on, the pods that are planned for the
/// first node of a type no longer fit it.
const NOTICEABLE: f64 = 0.01;
const TOO_SHORT: f64 = 0.05;
/// The estimate of memory is cautious on purpose, by up to about this much.
const TOO_AMPLE: f64 = 0.15;
/// Spot prices move by a few percent between two loads of the catalog.
const SPOT_MOVES: f64 = 0.1;

/// Whether the claim was launched from its class as that is now, so that a difference is not that of an edit.
pub fn is_current(cluster: &Snapshot, claim: &Claim) -> bool {
    let is_of = |class: &EC2NodeClass| {
        let hash = class.metadata.annotations.as_ref().and_then(|all| all.get(CLASS_HASH));
        is_settled(class) && claim.annotation(CLASS_HASH) == hash.map(String::as_str)
    };
    claim.is_launched()
        && !claim.is(conditions::DRIFTED)
        && cluster.pools.get(&claim.pool).is_some_and(|pool| pool.node_class() == claim.node_class())
        && cluster.node_classes.get(claim.node_class()).is_some_and(|class| is_of(class))
}

/// Whether Karpenter has found the class ready as it is now.
pub fn is_settled(class: &EC2NodeClass) -> bool {
    let ready = class.status.as_ref().and_then(|status| conditions::get(&status.conditions, conditions::READY));
    ready.is_some_and(|ready| ready.status == "True" && ready.observed_generation == class.metadata.generation)
}

/// `class` has the status that Joiner would give it. `estimate` is the node's type before any Node has corrected it.
pub fn node(
    catalog: &Catalog,
    class: &EC2NodeClass,
    estimate: Option<&InstanceType>,
    claim: &Claim,
    node: &Node,
) -> Vec<Mismatch> {
    let about = |check, field: &str| Mismatch::of_class(check, claim.node_class(), field);
    let sold = catalog.market(&claim.pool).and_then(|market| {
        let offer = market.offer_for(&claim.labels)?;
        Some((market.instance_type(offer), market.offering(offer), offer.instance_price))
    });
    let mut found = Vec::new();
    match sold {
        Some((kind, offering, price)) => {
            found.extend(node_labels(kind, offering, &node.labels, &about));
            found.extend(image(class, kind, claim, &about));
            found.extend((price <= 0.0).then(|| about(Check::Price, "offering").saying("it knows no price")));
        }
        None => {
            let place = [labels::CAPACITY_TYPE, labels::ZONE].map(|key| claim.label(key).unwrap_or_default());
            let unsold = about(Check::Price, "offering").between(None::<&str>, Some(place.join(" in ")));
            // An instance outlives its reservation.
            found.push(unsold.blocking_if(place[0] != CapacityType::Reserved.as_str()));
        }
    }
    found.extend(estimate.into_iter().flat_map(|kind| allocatable(kind, node, &about)));
    found.into_iter().map(|it| it.on(node.name.clone(), claim.label(labels::INSTANCE_TYPE))).collect()
}

type About<'a> = &'a dyn Fn(Check, &str) -> Mismatch;

fn allocatable(kind: &InstanceType, node: &Node, about: About) -> Vec<Mismatch> {
    let compare = |name: &str| {
        // A device's plugin may be absent, or late.
        let (predicted, real) = (kind.allocatable.get(name), Some(node.allocatable.get(name)).filter(|&it| it > 0)?);
        let short = (predicted - real) as f64 / predicted.max(1) as f64;
        let shown = |amount: i64| match name {
            CPU => format!("{amount}m"),
            MEMORY | EPHEMERAL_STORAGE => format!("{}Mi", amount >> 20),
            _ => amount.to_string(),
        };
        // Few pods ask for all of a disk.
        let blocks = short >= TOO_SHORT && name != EPHEMERAL_STORAGE;
        let mismatch = about(Check::Allocatable, name).between(Some(shown(predicted)), Some(shown(real)));
        (short >= NOTICEABLE || -short >= TOO_AMPLE).then(|| mismatch.blocking_if(blocks))
    };
    [CPU, MEMORY, PODS, EPHEMERAL_STORAGE, NVIDIA_GPU, AMD_GPU, NEURON].into_iter().filter_map(compare).collect()
}

fn node_labels(kind: &InstanceType, offering: &Offering, real: &Labels, about: About) -> Vec<Mismatch> {
    // These are chosen at the launch.
    const CHOSEN: [&str; 3] = [labels::NODE_POOL, labels::TENANCY, labels::PLACEMENT_GROUP_PARTITION];
    let is_the_clouds = |key: &&str| labels::is_well_known(key) || key.starts_with(labels::INSTANCE_PREFIX);
    let keys = kind.labels.keys().chain(real.keys()).map(|key| key.as_str()).chain(Offering::KEYS);
    let compare = |key: &str| {
        let [predicted, found] = [kind.label(offering, key), real.get(key).map(|value| value.as_str())]
            .map(|value| value.filter(|value| !value.is_empty()));
        // A label that only Joiner gives takes no pod's node away.
        (predicted != found).then(|| about(Check::Labels, key).between(predicted, found).blocking_if(found.is_some()))
    };
    keys.filter(is_the_clouds).filter(|key| !CHOSEN.contains(key)).unique().filter_map(compare).collect()
}

fn image(class: &EC2NodeClass, kind: &InstanceType, claim: &Claim, about: About) -> Option<Mismatch> {
    let running = claim.object.status.as_ref()?.image_id.as_deref()?;
    let selected = class.image_for(&kind.labels).map(|image| image.id.as_str());
    (selected != Some(running)).then(|| about(Check::Image, "image").between(selected, Some(running)))
}

/// `listed` is the catalog's price of the claim's offering before overlays, and `quoted` what AWS says now.
pub fn price(claim: &Claim, capacity_type: CapacityType, listed: f64, quoted: f64) -> Option<Mismatch> {
    let is_spot = capacity_type == CapacityType::Spot;
    let off = (listed - quoted).abs() / quoted;
    let dollars = |price: f64| Some(format!("${price:.4}"));
    let mismatch = Mismatch::of_class(Check::Price, claim.node_class(), capacity_type.as_str());
    (off >= if is_spot { SPOT_MOVES } else { NOTICEABLE })
        .then(|| mismatch.between(dollars(listed), dollars(quoted)).blocking_if(!is_spot && off >= TOO_SHORT))
}

/// What the two controllers' lookups have found for one class. Each side shows what only it has.
pub fn selection(class: &str, joiner: &EC2NodeClassStatus, karpenter: &EC2NodeClassStatus) -> Vec<Mismatch> {
    fn ids(status: &EC2NodeClassStatus) -> [(&'static str, BTreeSet<&String>); 4] {
        [
            ("amis", status.amis.iter().map(|it| &it.id).collect()),
            ("subnets", status.subnets.iter().map(|it| &it.id).collect()),
            ("securityGroups", status.security_groups.iter().map(|it| &it.id).collect()),
            ("capacityReservations", status.capacity_reservations.iter().map(|it| &it.id).collect()),
        ]
    }
    let only = |one: &BTreeSet<&String>, other: &BTreeSet<&String>| {
        Some(one.difference(other).join(", ")).filter(|it| !it.is_empty())
    };
    let pairs = ids(joiner).into_iter().zip(ids(karpenter)).filter(|((_, ours), (_, theirs))| ours != theirs);
    let mismatch = |((field, ours), (_, theirs)): ((&str, BTreeSet<_>), (_, BTreeSet<_>))| {
        Mismatch::of_class(Check::Selection, class, field).between(only(&ours, &theirs), only(&theirs, &ours))
    };
    pairs.map(mismatch).collect()
}

/// The pools that Karpenter uses and Joiner would not.
pub fn pools(cluster: &Snapshot, manages_static: bool) -> Vec<Mismatch> {
    let mut found = Vec::new();
    for pool in cluster.pools.values().filter(|pool| pool.is_ready()) {
        let about = |field| Mismatch::new(Check::Object, "NodePool", &pool.name, field);
        found.extend(validation::validate_pool(&pool.object.spec).err().map(|faults| about("spec").saying(faults)));
        if pool.is_static() && !manages_static && cluster.claims_in(&pool.name).next().is_some() {
            found.push(about("replicas").saying("the feature gate StaticCapacity is off"));
        }
    }
    found
}
