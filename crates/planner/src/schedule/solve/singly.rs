//! Adds pods to the nodes that a plan is already buying.

use std::rc::Rc;

use itertools::Itertools;

use super::pin::{Pins, count_pinned};
use super::scan::Scan;
use super::{Assignment, Solver, wants_company};
use crate::schedule::pack::NewNode;
use crate::schedule::problem::{CompiledPool, Level, OfferSet, shared_offers};
use crate::schedule::rules::amounts;

impl<'w> Solver<'w> {
    /// Places pods one by one where the packer cannot: beside other pods or their devices, or on the last nodes that a limit allows.
    pub(super) fn join_new_nodes(&mut self, entries: Vec<usize>) -> Vec<usize> {
        let (problem, mut left) = (self.problem, Vec::new());
        let is_limited = |level| problem.pools_for(level).any(|pool| !pool.limits.is_empty());
        for entries in entries.chunk_by(|&a, &b| problem.entries[a].class == problem.entries[b].class) {
            let levels = self.levels(entries[0]);
            let shares_devices = !problem.class_of(entries[0]).joined_claims().is_empty();
            let mut place = |entry: usize| {
                levels.iter().any(|level| match level.rules.beside.is_empty() && !shares_devices {
                    true => !wants_company(levels) && is_limited(level) && self.try_new_nodes(entry, level, true),
                    false => {
                        self.try_existing_nodes(entry, level, &mut Scan::default())
                            || self.try_new_nodes(entry, level, false)
                            || self.try_own_node(entry, level)
                            || self.try_splitting(entry, level)
                    }
                })
            };
            let placed = entries.iter().take_while(|&&entry| place(entry)).count();
            left.extend(&entries[placed..]);
        }
        left
    }

    pub(super) fn try_new_nodes(&mut self, entry: usize, level: &'w Level, only_limited: bool) -> bool {
        let (problem, class) = (self.problem, self.problem.class_of(entry));
        self.state.equip_new(problem, class, level, false)
            && (0..self.new_nodes.len()).any(|index| self.try_new_node(index, entry, level, only_limited))
    }

    fn try_new_node(&mut self, index: usize, entry: usize, level: &'w Level, only_limited: bool) -> bool {
        let (problem, class) = (self.problem, self.problem.class_of(entry));
        let pool = &problem.pools[self.new_nodes[index].pool];
        let node = &self.new_nodes[index];
        let welcome = node.host.room_for(&level.rules.host) > 0 && self.state.has_company(&node.host, &level.rules);
        let has_claim = |claim| {
            node.entries.iter().filter_map(|&own| problem.class_of(own).devices()).any(|own| own.claims.contains(claim))
        };
        if !welcome || !class.joined_claims().iter().all(has_claim) || (only_limited && pool.limits.is_empty()) {
            return false;
        }
        let Ok(offer_set) = self.offer_set(pool, class, level) else { return false };
        let mut remaining = self.state.remaining(pool);
        let purchase = |offer_set: &OfferSet| node.cheapest_with(pool, offer_set, &class.need, &remaining);
        let pinned = self.pinner(pool, class, level).pin(&offer_set, &mut |offer_set| Some(purchase(offer_set)?.price));
        let Some((purchase, (offer_set, pins))) = pinned.and_then(|pinned| Some((purchase(&pinned.0)?, pinned))) else {
            return false;
        };
        remaining.refund(&node.purchase);
        remaining.take(&purchase);
        self.state.set_remaining(pool, remaining);
        self.new_nodes[index].purchase = purchase;
        self.admit(index, entry, level, &offer_set, &pins);
        true
    }

    /// Where no node with the company that a pod wants can grow, one of those pods moves with it to a new node.
    fn try_splitting(&mut self, entry: usize, level: &'w Level) -> bool {
        let problem = self.problem;
        if !self.state.may_equip_new(problem, problem.class_of(entry), level) {
            return false;
        }
        for index in 0..self.new_nodes.len() {
            let node = &self.new_nodes[index];
            if node.entries.len() < 2 || !self.state.has_company(&node.host, &level.rules) {
                continue;
            }
            let has_followers = node.entries.iter().any(|&own| wants_company(self.levels(own)));
            let classes = node.entries.iter().map(|&own| (problem.entries[own].class, own)).sorted();
            let targets = classes.dedup_by_with_count(|a, b| a.0 == b.0).filter(|&(count, (class, own))| {
                let class = &problem.classes[class];
                (count > 1 || !has_followers)
                    && !wants_company(self.levels(own))
                    && class.devices().is_none()
                    && self.state.has_company(&class.membership.host, &level.rules)
            });
            let targets = targets.map(|(_, (_, target))| target).collect_vec();
            if targets.into_iter().any(|target| self.try_pairing(index, target, entry, level)) {
                return true;
            }
        }
        false
    }

    /// The pair's node keeps all the offer sets of the old one, and so the domains in which `target` has been counted.
    fn try_pairing(&mut self, index: usize, target: usize, entry: usize, level: &'w Level) -> bool {
        let (problem, old) = (self.problem, self.new_nodes[index].clone());
        let (pool, moved) = (&problem.pools[old.pool], problem.class_of(target));
        let Some((offers, bare)) = shared_offers(old.offer_sets.iter().map(Rc::as_ref)).zip(moved.levels.last()) else {
            return false;
        };
        let (mut rest, mut remaining) = (old.clone(), self.state.remaining(pool));
        let unsplit = remaining.clone();
        rest.entries.retain(|&own| own != target);
        rest.host.remove(&moved.membership.host);
        amounts::add(&mut rest.load, &moved.need, -1);
        remaining.refund(&old.purchase);
        rest.purchase =
            pool.cheapest(&offers, &rest.load, &old.flexibility, &remaining).unwrap_or_else(|| old.purchase.clone());
        remaining.take(&rest.purchase);
        let Some(purchase) = pool.cheapest(&offers, &moved.need, &old.flexibility, &remaining) else { return false };
        remaining.take(&purchase);

        let mut pair =
            NewNode { offer_sets: old.offer_sets.clone(), ..NewNode::new(pool, purchase, old.flexibility.clone()) };
        pair.add(target, &old.offer_sets[0], &moved.need, &bare.rules.host);
        self.new_nodes.push(pair);
        self.state.set_remaining(pool, remaining);
        let joined = self.try_new_node(self.new_nodes.len() - 1, entry, level, false);
        if joined {
            self.new_nodes[index] = rest;
        } else {
            self.new_nodes.pop();
            self.state.set_remaining(pool, unsplit);
        }
        joined
    }

    /// For the first of a set of pods that all want to share a host.
    pub(super) fn try_own_node(&mut self, entry: usize, level: &'w Level) -> bool {
        let class = self.problem.class_of(entry);
        self.pools_by_price(entry, level, 1).into_iter().any(|pool| {
            self.offer_set(pool, class, level).is_ok_and(|offer_set| self.open_node(entry, level, pool, &offer_set))
        })
    }

    pub(super) fn open_node(
        &mut self,
        entry: usize,
        level: &'w Level,
        pool: &'w CompiledPool<'w>,
        offer_set: &Rc<OfferSet>,
    ) -> bool {
        let (problem, class) = (self.problem, self.problem.class_of(entry));
        if !self.state.has_company(&Default::default(), &level.rules)
            || !self.state.may_equip_new(problem, class, level)
        {
            return false;
        }
        let mut remaining = self.state.remaining(pool);
        let purchase = |offer_set: &OfferSet| pool.cheapest_alone(&offer_set.offers, &class.need, &remaining);
        let pinned =
            self.pinner(pool, class, level).pin(offer_set, &mut |offer_set| Some(purchase(offer_set)?.0.price));
        let Some(((purchase, mut flexibility), (offer_set, pins))) =
            pinned.and_then(|pinned| Some((purchase(&pinned.0)?, pinned)))
        else {
            return false;
        };
        // The pods that join it have no other place, which matters more than a wide choice of spot types.
        flexibility.spot_types = 0;
        remaining.take(&purchase);
        self.state.set_remaining(pool, remaining);
        self.new_nodes.push(NewNode::new(pool, purchase, flexibility));
        self.admit(self.new_nodes.len() - 1, entry, level, &offer_set, &pins);
        true
    }

    /// In CPU and memory, by which kube-scheduler chooses.
    pub(super) fn enlarge_new_nodes(&mut self) {
        for node in self.new_nodes.iter_mut().filter(|node| node.commitment.is_none()) {
            let (pool, more) = (&self.problem.pools[node.pool], [0, 1].map(|axis| node.load[axis] * self.slack.spare));
            let mut remaining = self.state.remaining(pool);
            let Some(purchase) = node.cheapest_with(pool, &node.offer_sets[0], &more, &remaining) else {
                continue;
            };
            remaining.refund(&node.purchase);
            remaining.take(&purchase);
            self.state.set_remaining(pool, remaining);
            amounts::add(&mut node.load, &more, 1);
            node.purchase = purchase;
        }
    }

    fn admit(&mut self, node: usize, entry: usize, level: &Level, offer_set: &Rc<OfferSet>, pins: &Pins) {
        let class = self.problem.class_of(entry);
        self.new_nodes[node].add(entry, offer_set, &class.need, &level.rules.host);
        self.state.count_on_hosts(&level.rules.host, 1);
        let pool = &self.problem.pools[self.new_nodes[node].pool];
        count_pinned(self.problem, &mut self.state, pool, class, offer_set, pins);
        self.state.equip_new(self.problem, class, level, true);
        self.placed.push((entry, Assignment::New));
    }
}
