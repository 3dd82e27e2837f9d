//! Pods with ResourceClaims go only where devices are left for them.
//!
//! Claims are matched to whole devices. Matching attributes, shared capacity and counters are not judged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smol_str::SmolStr;

use super::simulation::Simulation;
use super::site::Site;
use super::{Rule, Violation};
use crate::model::device::{Access, Device, SliceSpec};
use crate::model::{DeviceClaim, Key, Pod};

pub(super) fn judge(simulation: &Simulation, arrivals: &[(&Arc<Pod>, usize)]) -> Vec<Violation> {
    let devices = &simulation.inputs.cluster.devices;
    let (mut claims, mut faults) = (BTreeMap::<Key, Vec<&Site>>::new(), Vec::new());
    for &(pod, site) in arrivals.iter().filter(|_| devices.enabled) {
        for name in &pod.device_claims {
            claims.entry(Key::new(&*pod.key.namespace, &**name)).or_default().push(&simulation.sites[site]);
        }
    }
    if claims.is_empty() {
        return Vec::new();
    }
    let moving: BTreeSet<_> = arrivals.iter().filter(|(pod, _)| pod.node.is_some()).map(|(pod, _)| &pod.key).collect();
    let is_kept = |key: &Key, claim: &DeviceClaim| {
        let users = &claim.status.reserved_for;
        let all_leave = users.iter().all(|user| moving.contains(&Key::new(&*key.namespace, &*user.name)));
        claim.status.allocation.is_some() && (users.is_empty() || !all_leave)
    };
    let kept = devices.claims.iter().filter(|(key, claim)| is_kept(key, claim));
    let grants = kept.flat_map(|(_, claim)| &claim.status.allocation).flat_map(|own| &own.devices.results);
    let held: BTreeSet<_> =
        grants.filter(|own| !own.admin_access).map(|own| (&own.driver, &own.pool, &own.device)).collect();
    let slices = devices.pools().into_iter().flatten();
    let all = slices.flat_map(|slice| slice.devices.iter().map(move |device| (slice, device)));
    let is_free = |(slice, device): &(&SliceSpec, &Device)| {
        device.allow_multiple_allocations || !held.contains(&(&slice.driver, &slice.pool.name, &device.name))
    };
    let free: Vec<_> = all.filter(is_free).collect();

    // For each whole device that is needed: its claim, and those that would do.
    let mut wants: Vec<(&Key, Vec<usize>)> = Vec::new();
    for (key, sites) in &claims {
        let reached = |access: &Access| sites.iter().all(|site| reaches(site, access));
        let Some(claim) = devices.claims.get(key) else {
            faults.push(format!("ResourceClaim {key} does not exist"));
            continue;
        };
        if let Some(allocation) = claim.status.allocation.as_ref().filter(|_| is_kept(key, claim)) {
            let is_apart = allocation.node_selector.as_ref().is_some_and(|access| !reached(access));
            faults.extend(is_apart.then(|| format!("a pod goes out of reach of the devices of ResourceClaim {key}")));
            continue;
        }
        for request in claim.spec.devices.requests.iter().map(|named| named.exactly.as_ref()) {
            let would_do = |&index: &usize| {
                let (slice, device) = free[index];
                let selected = request
                    .and_then(|own| own.selects(devices.classes.get(&own.device_class_name)?, &slice.driver, device));
                selected == Some(true) && reached(&slice.access_to(device))
            };
            let (shared, whole): (Vec<_>, Vec<_>) =
                (0..free.len()).filter(would_do).partition(|&index| free[index].1.allow_multiple_allocations);
            let count = request.and_then(|own| own.count).unwrap_or(1).min(free.len() + 1);
            wants.extend(std::iter::repeat_n((key, whole), count.saturating_sub(shared.len())));
        }
    }
    let mut owners = BTreeMap::new();
    let unmet = (0..wants.len()).filter(|&want| !assign(want, &wants, &mut owners, &mut BTreeSet::new()));
    faults.extend(unmet.map(|want| format!("no device is left for ResourceClaim {} where its pods go", wants[want].0)));
    faults.into_iter().map(|fault| Rule::Devices.broken(fault)).collect()
}

fn reaches(site: &Site, access: &Access) -> bool {
    site.machines().all(|machine| {
        let is_named = |name: &SmolStr| site.node.is_some_and(|node| node.name == *name);
        access.terms.iter().any(|(term, name)| name.as_ref().is_none_or(is_named) && machine.meets(term))
    })
}

/// Bipartite matching: a want takes a device if its owner can be given another.
fn assign(
    want: usize,
    wants: &[(&Key, Vec<usize>)],
    owners: &mut BTreeMap<usize, usize>,
    seen: &mut BTreeSet<usize>,
) -> bool {
    let options = &wants[want].1;
    let found = options.iter().copied().find(|device| !owners.contains_key(device)).or_else(|| {
        options.iter().copied().find(|device| seen.insert(*device) && assign(owners[device], wants, owners, seen))
    });
    found.inspect(|&device| owners.extend([(device, want)])).is_some()
}
