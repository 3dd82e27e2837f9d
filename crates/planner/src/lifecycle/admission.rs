//! Admits a pool's claims against its limits. Several replicas plan for a pool, but only its owner admits.

use std::collections::BTreeMap;

use joiner_api::labels::annotations;
use joiner_api::{Resources, resources};
use smol_str::SmolStr;

use super::options::{LaunchOptions, NoOptions, Shop, footprint};
use crate::Snapshot;
use crate::model::{Claim, Phase};

#[derive(Debug, Clone, PartialEq)]
pub enum Admission {
    Admitted(LaunchOptions),
    /// It fits only if the launches under way take less than they might, or once a command has removed its nodes.
    Wait,
    Refused(NoOptions),
}

/// What is left of a pool's limits.
#[derive(Debug)]
pub struct Ledger {
    limits: Resources,
    /// The limits, less what launched claims take.
    left: Resources,
    /// The most that the launches under way can take, and what the claims of commands take until they are deleted.
    promised: Resources,
    /// What each counted claim takes, until a replacement is credited with it.
    taken: BTreeMap<SmolStr, Resources>,
    /// What each claim of a command takes. The command may yet be undone, so only its replacements get this room.
    held: BTreeMap<SmolStr, Resources>,
}

impl Ledger {
    /// `charge_of` gives the charge of a claim whose launch is under way.
    pub fn new(cluster: &Snapshot, pool: &str, charge_of: impl Fn(&Claim) -> Option<Resources>) -> Self {
        let limits = cluster.pools.get(pool).map(|pool| pool.limits.clone()).unwrap_or_default();
        let mut ledger = Self {
            left: limits.clone(),
            limits,
            promised: Resources::default(),
            taken: BTreeMap::new(),
            held: BTreeMap::new(),
        };
        if ledger.limits.is_empty() {
            return ledger;
        }
        for claim in cluster.claims_in(pool).filter(|claim| !claim.is_deleting()) {
            if !counts(claim) {
                let held = footprint(capacity(cluster, claim), &ledger.limits);
                ledger.promised.add(&held);
                ledger.held.insert(claim.name.clone(), held);
            } else if claim.is_launched() {
                let taken = footprint(capacity(cluster, claim), &ledger.limits);
                ledger.left.subtract(&taken);
                ledger.taken.insert(claim.name.clone(), taken);
            } else if let Some(charge) = charge_of(claim) {
                ledger.promised.add(&footprint(&charge, &ledger.limits));
            }
        }
        ledger
    }

    pub fn limits(&self) -> &Resources {
        &self.limits
    }

    /// Narrows the claim's options until none can pass a limit, and charges it the largest that remains.
    pub fn admit(&mut self, claim: &Claim, shop: Shop) -> Admission {
        let mut at_best = self.left.clone();
        for credit in claim.replaces.iter().filter_map(|name| self.taken.get(name)) {
            at_best.add(credit);
        }
        let mut headroom = at_best.clone();
        headroom.subtract(&self.promised);
        for credit in claim.replaces.iter().filter_map(|name| self.held.get(name)) {
            headroom.add(credit);
        }
        match shop.options(claim, &headroom) {
            Ok(options) => {
                self.promised.add(&options.charge(&self.limits));
                Admission::Admitted(options)
            }
            Err(_) if headroom != at_best && shop.options(claim, &at_best).is_ok() => Admission::Wait,
            Err(refusal) => Admission::Refused(refusal),
        }
    }
}

/// The capacity of the pool's launched claims that are staying, and their number.
pub fn usage(cluster: &Snapshot, pool: &str) -> Resources {
    let always = [resources::CPU, resources::MEMORY, resources::PODS, resources::EPHEMERAL_STORAGE];
    let (mut total, mut nodes): (Resources, _) = (always.into_iter().map(|name| (name, 0)).collect(), 0);
    for claim in cluster.claims_in(pool).filter(|claim| claim.is_launched() && counts(claim)) {
        total.add(capacity(cluster, claim));
        nodes += 1;
    }
    total.set(resources::NODES, nodes);
    total
}

/// Whether the claim was planned by a replica that has since lost the pool it planned for. Its successor may have
/// planned the same pods without seeing it. Dropping a claim that has not launched costs only another plan.
pub(super) fn is_superseded(claim: &Claim, epoch_of: impl Fn(&str) -> Option<u32>) -> bool {
    planned_by(claim).is_some_and(|(pool, then)| epoch_of(pool).is_some_and(|now| then < now))
}

/// The pool that the claim's pods were routed to, and its epoch then.
pub fn planned_by(claim: &Claim) -> Option<(&str, u32)> {
    let (pool, epoch) = claim.annotation(annotations::PLANNED_BY)?.rsplit_once('/')?;
    Some((pool, epoch.parse().ok()?))
}

fn counts(claim: &Claim) -> bool {
    let command = claim.command.as_ref().filter(|command| command.phase == Phase::Committed);
    !claim.is_deleting() && command.is_none_or(|command| command.replacements.contains(&claim.name))
}

/// A Node reports its extended resources late, so the claim's estimate stands until it is initialized.
fn capacity<'a>(cluster: &'a Snapshot, claim: &'a Claim) -> &'a Resources {
    cluster.node_of(claim).filter(|_| claim.is_initialized()).map_or(&claim.capacity, |node| &node.capacity)
}
