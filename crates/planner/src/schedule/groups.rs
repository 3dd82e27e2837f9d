//! Finds the pods of a plan that required affinity ties to each other.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::world::World;

/// In each group some pod seeks another, or its own kind. Entries keep their order.
pub(super) fn groups(world: &World, entries: &[usize]) -> Vec<Vec<usize>> {
    if entries.iter().all(|&entry| world.job_of(entry).sought.is_none()) {
        return Vec::new();
    }
    let jobs = entries.iter().map(|&entry| world.entries[entry].job).unique().collect_vec();
    let targets = jobs.iter().flat_map(|&job| world.jobs[job].counters().map(move |counter| (counter, job)));
    let targets = targets.into_group_map();
    let seekers = jobs.iter().filter_map(|&job| Some((world.jobs[job].sought?, job))).into_group_map();

    // Each job points to another of its group, and the least of them to itself.
    let mut links: FxHashMap<usize, usize> = FxHashMap::default();
    let root = |links: &FxHashMap<usize, usize>, mut job: usize| {
        while let Some(&next) = links.get(&job).filter(|&&next| next != job) {
            job = next;
        }
        job
    };
    for (counter, seekers) in seekers.iter().sorted() {
        let Some(targets) = targets.get(counter) else { continue };
        let roots = seekers.iter().chain(targets).map(|&job| root(&links, job)).sorted().collect_vec();
        links.extend(roots.iter().map(|&job| (job, roots[0])));
    }
    let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for &entry in entries.iter().filter(|&&entry| links.contains_key(&world.entries[entry].job)) {
        groups.entry(root(&links, world.entries[entry].job)).or_default().push(entry);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// Whether some of the pods must share a host with others of them.
pub(crate) fn has_host_group(world: &World, entries: &[usize]) -> bool {
    groups(world, entries).iter().flatten().any(|&entry| world.job_of(entry).needs_a_host())
}
