//! Who the bill is for, and what keeps it from being lower.

mod blocked;

use std::collections::BTreeMap;

use joiner_api::Resources;
use joiner_api::resources::{AMD_GPU, CPU, HABANA_GAUDI, MEMORY, NEURON, NVIDIA_GPU};

pub use self::blocked::{Blocked, blocked};
use crate::model::{Claim, Pod};
use crate::{Catalog, Snapshot};

/// In dollars an hour. The parts add up to the whole bill of the nodes whose price is known.
#[derive(Debug, Clone, PartialEq)]
pub struct Split<K> {
    pub shares: BTreeMap<K, Share>,
    /// Of the room that no pod requests.
    pub idle: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Share {
    pub pods: usize,
    pub hourly: f64,
}

/// Gives each pod the share of its node's bill that it requests of the node.
pub fn split<'a, K: Ord>(
    cluster: &'a Snapshot,
    catalog: &Catalog,
    claims: impl IntoIterator<Item = &'a Claim>,
    key: impl Fn(&'a Claim, &'a Pod) -> K,
) -> Split<K> {
    let mut split = Split { shares: BTreeMap::<K, Share>::new(), idle: 0.0 };
    for (claim, bill) in claims.into_iter().filter_map(|claim| Some((claim, catalog.bill_of(cluster, claim)?.total())))
    {
        let mut idle = bill;
        if let Some((node, tenants)) = cluster.node_of(claim).and_then(|it| Some((it, cluster.tenants(&it.name)?))) {
            // A node can be overcommitted, as by static pods.
            let whole = worth(&node.allocatable).max(worth(&tenants.requests)).max(f64::MIN_POSITIVE);
            for pod in tenants.pods.iter().filter(|pod| !pod.is_terminal()) {
                let (share, hourly) =
                    (split.shares.entry(key(claim, pod)).or_default(), bill * (worth(&pod.class.requests) / whole));
                (share.pods, share.hourly, idle) = (share.pods + 1, share.hourly + hourly, idle - hourly);
            }
        }
        split.idle += idle.max(0.0);
    }
    split
}

/// By the weights of AWS's split cost allocation, so that the figures can be compared with its own.
fn worth(amounts: &Resources) -> f64 {
    let accelerators: f64 =
        [NVIDIA_GPU, AMD_GPU, NEURON, HABANA_GAUDI].map(|name| amounts.get(name) as f64).iter().sum();
    9.0 * accelerators + 0.9 * amounts.get(CPU) as f64 / 1000.0 + 0.1 * amounts.get(MEMORY) as f64 / f64::from(1 << 30)
}
