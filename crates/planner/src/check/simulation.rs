//! The cluster as it will be once all that is already promised has happened, and plans carried out on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::site::Site;
use super::topology::Replay;
use super::{Rule, Violation, claim, devices, rules};
use crate::model::{Claim, Key, Pod, is_held};
use crate::schedule::{Inputs, Launch, Placement};

#[derive(Clone)]
pub(super) struct Simulation<'a> {
    pub inputs: Inputs<'a>,
    pub sites: Vec<Site<'a>>,
    /// Pending, or lifted off deleting nodes.
    pub waiting: Vec<Arc<Pod>>,
    /// Claims that the plans carried out so far remove.
    pub removed: BTreeSet<SmolStr>,
    by_name: BTreeMap<SmolStr, usize>,
}

impl<'a> Simulation<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        let cluster = inputs.cluster;
        let managed = cluster.claims().values().map(|claim| Site::managed(inputs, claim.clone()));
        let unmanaged = cluster.nodes().values().filter(|node| cluster.claim_of(node).is_none());
        let mut sites: Vec<_> = managed.chain(unmanaged.map(|node| Site::unmanaged(node))).collect();
        let mut waiting: Vec<_> = cluster.unbound_pods().filter(|pod| pod.is_pending()).cloned().collect();
        let nominated: Vec<_> = cluster.unbound_pods().filter(|pod| pod.nominated_node.is_some()).collect();
        for site in &mut sites {
            let Some(node) = site.node else { continue };
            let reboots = site.claim.as_ref().is_some_and(|claim| claim.is_rebooting());
            let stays = |pod: &&Arc<Pod>| if reboots { pod.is_active() } else { !pod.is_terminal() };
            for pod in cluster.pods_on(&node.name).iter().filter(stays) {
                let lifted = site.is_deleting() && must_move(inputs, pod);
                if lifted { &mut waiting } else { &mut site.pods }.push(pod.clone());
            }
            let expected = |pod: &&&Arc<Pod>| pod.is_active() && pod.nominated_node.as_ref() == Some(&node.name);
            site.pods.extend(nominated.iter().filter(expected).map(|&pod| pod.clone()));
        }
        let mut is_kept = cluster.kept_by_gangs(inputs.now);
        waiting.retain(|pod| !is_kept(pod));
        let by_name: BTreeMap<_, _> =
            sites.iter().enumerate().map(|(index, site)| (site.name.clone(), index)).collect();
        for (pod, host) in cluster.booked_room(inputs.now) {
            by_name.get(&host).into_iter().for_each(|&index| sites[index].pods.push(pod.clone()));
        }
        let mut simulation = Self { inputs, sites, waiting, removed: BTreeSet::new(), by_name };
        simulation.follow_commands();
        simulation
    }

    /// The pods of a running command count where they are going.
    fn follow_commands(&mut self) {
        for from in 0..self.sites.len() {
            let claim = self.sites[from].claim.clone();
            for step in claim.iter().flat_map(|claim| &claim.command).flat_map(|command| &command.moves) {
                let Some(&to) = self.by_name.get(&step.to) else { continue };
                let kin = step.kin(self.inputs.cluster);
                let of_class = self.sites[from].pods.extract_if(.., |pod| pod.class.kin == kin);
                let moving: Vec<_> = of_class.take(step.count as usize).collect();
                self.sites[to].pods.extend(moving);
            }
        }
    }

    pub fn site(&self, name: &str) -> Option<&Site<'a>> {
        self.by_name.get(name).map(|&index| &self.sites[index])
    }

    /// Takes a claim away, with its pods.
    pub fn remove(&mut self, name: &SmolStr) {
        self.removed.insert(name.clone());
        if let Some(&index) = self.by_name.get(name) {
            self.sites[index].leaving = true;
            self.sites[index].pods.clear();
        }
    }

    /// Launches the nodes, and then binds the pods in the order given.
    pub fn carry_out(&mut self, launches: &[Launch], placements: &[Placement], order: &[Key]) -> Vec<Violation> {
        let (mut violations, mut arrivals) = (Vec::new(), Vec::new());
        let first_new = self.sites.len();
        for launch in launches {
            // No real name has a space, so this one is taken by nothing else.
            let name = format_smolstr!("launch {}", self.sites.len() - self.by_name.len());
            match Claim::new(launch.to_claim(&name)) {
                Ok(written) => {
                    let site = Site::managed(self.inputs, Arc::new(written));
                    violations.extend(claim::judge(self.inputs, launch, &site));
                    arrivals.extend(launch.pods.iter().map(|pod| (pod, self.sites.len())));
                    self.sites.push(site);
                }
                Err(error) => violations.push(Rule::Claim.broken(format!("{name} cannot be read: {error}"))),
            }
        }
        violations.extend(claim::limits(self, &self.sites[first_new..]));
        violations.extend(claim::shared_limits(self, &self.sites[first_new..]));
        violations.extend(claim::reservations(&self.sites[self.by_name.len()..]));
        for Placement { pod, host } in placements {
            match self.by_name.get(host).filter(|&&index| !self.sites[index].leaving) {
                Some(&index) => arrivals.push((pod, index)),
                None => {
                    violations.push(Rule::Host.broken(format!("{} goes to {host}, which is gone or going", pod.key)))
                }
            }
        }
        violations.extend(self.replay(&arrivals, order));
        violations.extend(devices::judge(self, &arrivals));

        let mut by_site: BTreeMap<usize, Vec<Arc<Pod>>> = BTreeMap::new();
        for (pod, site) in arrivals {
            by_site.entry(site).or_default().push(pod.clone());
        }
        for (site, pods) in by_site {
            violations.extend(rules::judge(self.inputs.cluster, &self.sites[site], &pods));
            self.sites[site].pods.extend(pods);
        }
        violations
    }

    /// How many pods like this one an earlier plan, which had its own order, sent to a claim that is still starting.
    fn seats(&self, site: usize, pod: &Pod) -> u32 {
        let starting =
            self.sites[site].claim.as_ref().filter(|claim| site < self.by_name.len() && !claim.is_initialized());
        starting.and_then(|claim| self.inputs.cluster.seats(claim).get(&pod.class.kin).copied()).unwrap_or(0)
    }

    fn replay(&self, arrivals: &[(&Arc<Pod>, usize)], order: &[Key]) -> Vec<Violation> {
        let mut replay = Replay::new(self.inputs.cluster, &self.sites);
        let (mut unbound, mut seated) = (BTreeMap::new(), BTreeMap::new());
        for &(pod, site) in arrivals {
            let taken = seated.entry((site, pod.class.kin)).or_insert(0);
            *taken += 1;
            if *taken <= self.seats(site, pod) {
                replay.assume(pod, site);
            } else {
                unbound.insert(&pod.key, (pod, site));
            }
        }
        let in_turn = order.iter().filter_map(|key| unbound.remove(key));
        let mut violations: Vec<_> = in_turn.flat_map(|(pod, site)| replay.bind(pod, site)).collect();
        let forgotten = |key| Rule::Accounting.broken(format!("{key} is missing from the order of binding"));
        violations.extend(unbound.into_keys().map(forgotten));
        violations
    }
}

/// Whether a pod needs a new place when its node is drained. One that nothing can evict does not.
pub(super) fn must_move(inputs: Inputs, pod: &Pod) -> bool {
    pod.is_reschedulable() && !pod.is_terminal() && !pod.is_bare() && !is_held(inputs.cluster, pod, inputs.now)
}

pub(super) fn placed<'p>(launches: &'p [Launch], placements: &'p [Placement]) -> impl Iterator<Item = &'p Arc<Pod>> {
    launches.iter().flat_map(|launch| &launch.pods).chain(placements.iter().map(|placement| &placement.pod))
}

/// Each pod that is `owed` an answer has exactly one, an `optional` pod at most one, and no other pod has any.
pub(super) fn account<'p>(
    answered: impl Iterator<Item = &'p Arc<Pod>>,
    owed: &[Arc<Pod>],
    optional: &[Arc<Pod>],
) -> Vec<Violation> {
    let mut answers: BTreeMap<&Key, usize> = owed.iter().chain(optional).map(|pod| (&pod.key, 0)).collect();
    let mut faults = Vec::new();
    for pod in answered {
        match answers.get_mut(&pod.key) {
            Some(count) => *count += 1,
            None => faults.push(format!("{} is planned, but is not waiting for a place", pod.key)),
        }
    }
    faults.extend(owed.iter().filter(|pod| answers[&pod.key] == 0).map(|pod| format!("{} is left out", pod.key)));
    let repeated = answers.iter().filter(|(_, count)| **count > 1);
    faults.extend(repeated.map(|(key, count)| format!("{key} is planned {count} times")));
    faults.into_iter().map(|fault| Rule::Accounting.broken(fault)).collect()
}
