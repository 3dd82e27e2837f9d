//! Pods with ResourceClaims go only where devices are left for them.
//!
//! Claims are matched to whole devices. Matching attributes, shared capacity and counters are not judged.
//! A node that has yet to initialize must have the devices whichever of its types it turns out to be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::labels;
use smol_str::SmolStr;

use super::simulation::Simulation;
use super::site::Site;
use super::{Rule, Violation};
use crate::model::device::{Access, Device, Request, SliceSpec};
use crate::model::{DeviceClaim, Devices, Key, Pod};
use crate::schedule::Inputs;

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

    let mut wants = Vec::new();
    // By site, the requests that no published device meets.
    let mut awaiting: BTreeMap<&SmolStr, (&Site, Vec<_>)> = BTreeMap::new();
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
        let starting = sites[0].claim.as_ref().filter(|own| !own.is_initialized() && own.device_drivers().count() > 0);
        let is_starting = starting.is_some() && sites.iter().map(|site| &site.name).all_equal();
        for request in claim.spec.devices.requests.iter().map(|named| named.exactly.as_ref()) {
            let published = wanted(devices, request, &free, |slice, device| reached(&slice.access_to(device)));
            if is_starting && published.iter().any(Vec::is_empty) {
                awaiting.entry(&sites[0].name).or_insert((sites[0], Vec::new())).1.push((key, request));
            } else {
                wants.extend(published.into_iter().map(|options| (key, options)));
            }
        }
    }
    faults.extend(unmet(&wants).map(|key| format!("no device is left for ResourceClaim {key} where its pods go")));
    for (site, requests) in awaiting.into_values() {
        for (kind, slices) in foreseen(simulation.inputs, site) {
            let own = slices.iter().flat_map(|slice| slice.devices.iter().map(move |it| (slice, it))).collect_vec();
            let each =
                |&(key, request)| wanted(devices, request, &own, |_, _| true).into_iter().map(move |it| (key, it));
            let wants = requests.iter().flat_map(each).collect_vec();
            faults.extend(
                unmet(&wants).map(|key| format!("{} as {kind} has no device for ResourceClaim {key}", site.name)),
            );
        }
    }
    faults.into_iter().map(|fault| Rule::Devices.broken(fault)).collect()
}

/// For each whole device that the request needs, those that would do.
fn wanted(
    devices: &Devices,
    request: Option<&Request>,
    free: &[(&SliceSpec, &Device)],
    is_reached: impl Fn(&SliceSpec, &Device) -> bool,
) -> Vec<Vec<usize>> {
    let would_do = |&index: &usize| {
        let (slice, device) = free[index];
        let selected =
            request.and_then(|own| own.selects(devices.classes.get(&own.device_class_name)?, &slice.driver, device));
        selected == Some(true) && is_reached(slice, device)
    };
    let (shared, whole): (Vec<_>, Vec<_>) =
        (0..free.len()).filter(would_do).partition(|&index| free[index].1.allow_multiple_allocations);
    let count = request.and_then(|own| own.count).unwrap_or(1).min(free.len() + 1);
    vec![whole; count.saturating_sub(shared.len())]
}

/// The claims of the wants that get no device.
fn unmet<'w>(wants: &'w [(&Key, Vec<usize>)]) -> impl Iterator<Item = &'w Key> {
    let mut owners = BTreeMap::new();
    (0..wants.len()).filter(move |&want| !assign(want, wants, &mut owners, &mut BTreeSet::new())).map(|at| wants[at].0)
}

/// Each type that the site could be, with the slices of the drivers that its claim waits for.
fn foreseen<'s>(inputs: Inputs, site: &'s Site) -> Vec<(&'s str, Vec<SliceSpec>)> {
    let Some(claim) = &site.claim else { return Vec::new() };
    let slices = |name: &str| {
        let market = inputs.catalog.market(&claim.pool)?;
        let mut slices = SliceSpec::foreseen(&market.types()[market.find_type(name)?]);
        slices.retain(|slice| claim.device_drivers().contains(&slice.driver.as_str()));
        Some(slices)
    };
    let names = site.machines().map(|machine| machine.label(labels::INSTANCE_TYPE).unwrap_or_default()).unique();
    names.map(|name| (name, slices(name).unwrap_or_default())).collect()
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
