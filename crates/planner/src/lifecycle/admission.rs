//! Admits a pool's claims against its limits. Several replicas plan for a pool, but only its owner admits.

use std::collections::BTreeMap;

use joiner_api::labels::annotations;
use joiner_api::{Resources, resources};
use smol_str::SmolStr;

use super::options::{Availability, LaunchOptions, NoOptions};
use crate::limits::{Cap, capacity, caps_of, footprint};
use crate::model::{Claim, Phase};
use crate::{Catalog, Snapshot};

#[derive(Debug, Clone, PartialEq)]
pub enum Admission {
    Admitted(LaunchOptions),
    /// It fits only if the launches under way take less than they might, or once a command has removed its nodes.
    Wait,
    Refused(NoOptions),
}

/// What is left of a pool's limits, and of the caps that it shares with other pools.
#[derive(Debug)]
pub struct LimitsLeft {
    accounts: Vec<Account>,
    /// Each resource that some account limits.
    limits: Resources,
    /// Such a pool would only ask again at once for a claim that was refused.
    is_static: bool,
}

#[derive(Debug, Default)]
struct Account {
    /// `None` for the pool's own limits.
    cap: Option<Cap>,
    limits: Resources,
    /// The limits, less what launched claims take.
    left: Resources,
    /// The most that the launches under way can take, and what the claims of commands take until they are deleted.
    promised: Resources,
    /// What each counted claim takes, until a replacement is credited with it.
    taken: BTreeMap<SmolStr, Resources>,
    /// What each claim of a command takes. The command may yet be undone, so only its replacements get this room.
    held: BTreeMap<SmolStr, Resources>,
    /// Each launch's part of `promised`. A claim that tries again may use what its last try holds.
    flying: BTreeMap<SmolStr, Resources>,
}

impl LimitsLeft {
    /// `charge_of` gives the charge of a claim of this pool whose launch is under way.
    pub fn new(
        cluster: &Snapshot,
        catalog: &Catalog,
        pool: &str,
        charge_of: impl Fn(&Claim) -> Option<Resources>,
    ) -> Self {
        let own = cluster.pools.get(pool);
        let mut accounts = Vec::new();
        if let Some(limits) = own.map(|pool| &pool.limits).filter(|limits| !limits.is_empty()) {
            let mut account = Account::new(None, limits);
            for claim in cluster.claims_in(pool).filter(|claim| !claim.is_deleting()) {
                let is_flying = counts(claim) && !claim.is_launched();
                let most = if is_flying { charge_of(claim) } else { Some(capacity(cluster, claim).clone()) };
                account.enter(claim, most.map(|most| footprint(&most, 0.0, limits)));
            }
            // A static pool's `limits.nodes` bounds its surge, so a replacement counts beside the node that it replaces.
            if own.is_some_and(|pool| pool.is_static()) && limits.stated(resources::NODES).is_some() {
                let credits = account.taken.values_mut().chain(account.held.values_mut());
                credits.for_each(|credit| credit.set(resources::NODES, 0));
            }
            accounts.push(account);
        }
        for cap in caps_of(cluster, pool) {
            let mut account = Account::new(Some(cap.clone()), &cap.max);
            for claim in cap.claims(cluster) {
                let charge = match claim.pool == pool && !claim.is_launched() {
                    true => charge_of(claim).map(|charge| only(&charge, &cap.max)),
                    false => cap.taken_by(cluster, catalog, claim),
                };
                account.enter(claim, charge);
            }
            accounts.push(account);
        }
        let limits = least(accounts.iter().map(|account| account.limits.clone()));
        Self { accounts, limits, is_static: own.is_some_and(|pool| pool.is_static()) }
    }

    pub fn limits(&self) -> &Resources {
        &self.limits
    }

    pub fn has_caps(&self) -> bool {
        self.accounts.iter().any(|account| account.cap.is_some())
    }

    /// Narrows the claim's options until none can pass a limit, and charges it the largest that remains.
    pub fn admit(&mut self, claim: &Claim, availability: Availability) -> Admission {
        let headroom = least(self.accounts.iter().map(|account| account.headroom(claim)));
        let at_best = least(self.accounts.iter().map(|account| account.at_best(claim)));
        match availability.options(claim, &headroom) {
            Ok(options) => {
                self.accounts.iter_mut().for_each(|account| account.promise(claim, options.charge(&account.limits)));
                Admission::Admitted(options)
            }
            Err(_) if headroom != at_best && availability.options(claim, &at_best).is_ok() => Admission::Wait,
            Err(NoOptions::OverLimit(resource)) => {
                let rooms = self.accounts.iter().filter_map(|it| Some((it.headroom(claim).stated(&resource)?, it)));
                match rooms.min_by_key(|(room, _)| *room).and_then(|(_, account)| account.cap.as_ref()) {
                    Some(_) if self.is_static => Admission::Wait,
                    Some(cap) => Admission::Refused(NoOptions::OverCap(cap.breach(&resource))),
                    None => Admission::Refused(NoOptions::OverLimit(resource)),
                }
            }
            Err(refusal) => Admission::Refused(refusal),
        }
    }
}

impl Account {
    fn new(cap: Option<Cap>, limits: &Resources) -> Self {
        Self { cap, limits: limits.clone(), left: limits.clone(), ..Self::default() }
    }

    fn enter(&mut self, claim: &Claim, charge: Option<Resources>) {
        let Some(charge) = charge else { return };
        if !counts(claim) {
            self.promised.add(&charge);
            self.held.insert(claim.name.clone(), charge);
        } else if claim.is_launched() {
            self.left.subtract(&charge);
            self.taken.insert(claim.name.clone(), charge);
        } else {
            self.promised.add(&charge);
            self.flying.insert(claim.name.clone(), charge);
        }
    }

    /// An earlier ticket stands until the new one is written, so the larger of the two is kept.
    fn promise(&mut self, claim: &Claim, mut charge: Resources) {
        if let Some(earlier) = self.flying.get(&claim.name) {
            charge.raise_to(earlier);
            self.promised.subtract(earlier);
        }
        self.promised.add(&charge);
    }

    /// The claim's room if nothing that is promised were taken.
    fn at_best(&self, claim: &Claim) -> Resources {
        self.floored(self.credited(claim))
    }

    fn headroom(&self, claim: &Claim) -> Resources {
        let mut room = self.credited(claim);
        room.subtract(&self.promised);
        self.flying.get(&claim.name).into_iter().for_each(|own| room.add(own));
        claim.replaces.iter().filter_map(|name| self.held.get(name)).for_each(|credit| room.add(credit));
        self.floored(room)
    }

    fn credited(&self, claim: &Claim) -> Resources {
        let mut room = self.left.clone();
        claim.replaces.iter().filter_map(|name| self.taken.get(name)).for_each(|credit| room.add(credit));
        room
    }

    /// A pool that is over any of its own limits launches nothing. A cap on GPUs must not stop nodes that have none.
    fn floored(&self, room: Resources) -> Resources {
        match self.cap {
            Some(_) => room.iter().map(|(name, amount)| (name.clone(), amount.max(0))).collect(),
            None => room,
        }
    }
}

/// Each resource that any of them states, at its least.
fn least(rooms: impl Iterator<Item = Resources>) -> Resources {
    let mut least = Resources::default();
    for room in rooms {
        for (name, amount) in room.iter() {
            least.set(name.clone(), least.stated(name).map_or(amount, |other| other.min(amount)));
        }
    }
    least
}

fn only(charge: &Resources, limits: &Resources) -> Resources {
    limits.iter().map(|(name, _)| (name.clone(), charge.get(name))).collect()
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

/// The pool that the claim's pods were routed to, and its epoch then. A gang's claim is fenced by the gang's record.
pub fn planned_by(claim: &Claim) -> Option<(&str, u32)> {
    let (pool, epoch) = claim.annotation(annotations::PLANNED_BY).filter(|_| claim.gang.is_none())?.rsplit_once('/')?;
    Some((pool, epoch.parse().ok()?))
}

fn counts(claim: &Claim) -> bool {
    let command = claim.command.as_ref().filter(|command| command.phase == Phase::Committed);
    !claim.is_deleting() && command.is_none_or(|command| command.replacements.contains(&claim.name))
}
