//! The next state of one gang's record.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::labels;
use smol_str::SmolStr;

use super::Review;
use super::purchase::{self, Purchase};
use super::search::{Footing, Found, Seeker};
use super::seating::{self, Seating};
use crate::Snapshot;
use crate::backoff::Backoff;
use crate::model::{Booking, Demand, Gang, GangPhase, GangSeats, Obstacle, Pod, Search, Shortfall, seat};
use crate::schedule::{Inputs, Plan};

/// `kubectl apply` may create a request before its templates, and they come by another watch.
const TEMPLATES_WITHIN: SignedDuration = SignedDuration::from_secs(3);
/// A new pool, or any pool of a replica that has just started, has its instance types by then.
const POOLS_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// A controller creates a gang's pods in several batches, and they should make one purchase.
const PODS_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// A JobSet that restarts, or a Job between two waves, has no pod for a moment. A Job waits ten seconds after an eviction.
const SUCCESSORS_WITHIN: SignedDuration = SignedDuration::from_secs(20);
/// A Job backs off for up to ten minutes after its pods fail, as they all do when one of them is lost.
const RETRIED_WITHIN: SignedDuration = SignedDuration::from_mins(11);
/// Revoking makes Kueue stop the pods that still run, so a lost node is sought for this long first.
const REPLACED_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// A check buys nothing, and costs only a plan.
const RECHECKS: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30));
const RETRIES: Backoff = Backoff::new(Duration::from_secs(15), Duration::from_mins(5));
/// Each try that kube-scheduler leaves unused has cost all of its nodes for as long as a booking lasts.
const RETRIES_UNUSED: Backoff = Backoff::new(Duration::from_mins(10), Duration::from_hours(8));
/// The other nodes idle while one is bought again. In a large gang, one in so many may die as a matter of course.
const LOSSES: (usize, usize) = (2, 20);
/// An object's annotations may hold 256 KiB in all.
const LONGEST_RECORD: usize = 200_000;

/// `name` gives a new claim of a pool its name.
pub fn review(inputs: Inputs, gang: &Gang, name: &mut dyn FnMut(&str) -> SmolStr) -> Review {
    let mut reviewer = Reviewer { inputs, gang, next: gang.booking.clone() };
    let found = if gang.booking.is_final() || !gang.is_served() { None } else { reviewer.run() };
    let (plan, names) = found.and_then(|found| reviewer.book(found, name)).unwrap_or_default();
    let mut booking = reviewer.next;
    if booking != gang.booking {
        booking.uid = gang.uid().into();
    }
    Review { booking, plan, names }
}

struct Reviewer<'a> {
    inputs: Inputs<'a>,
    gang: &'a Gang,
    next: Booking,
}

impl Reviewer<'_> {
    /// Answers with the room to add.
    fn run(&mut self) -> Option<Found> {
        let (Inputs { cluster, now, .. }, gang) = (self.inputs, self.gang);
        if let Some(Err(fault)) = gang.request().map(|request| &request.terms) {
            self.do_without_terms(fault);
            return None;
        }
        let demand = gang.demand(cluster, now);
        let awaits_pods = gang.request().is_some() && !gang.booking.is_spent;
        if demand.wanted.is_empty() && !awaits_pods && !cluster.is_running(&gang.key, now) {
            self.idle();
            return None;
        }
        self.next.idle = None;
        // Nothing is bought for a gang whose record cannot be written.
        if gang.booking.uid != gang.uid() && !demand.wanted.is_empty() {
            self.next.search.since = Some(now);
            return None;
        }
        let mut copy = seating::outlook(cluster, gang, now);
        let (is_broken, is_overdue) = match Purchase::of(cluster, gang, now) {
            Purchase::Sound => (false, false),
            Purchase::Unsettled => return None,
            Purchase::Broken { claims, is_overdue } => {
                purchase::learn(self.inputs, &mut self.next.search, &claims);
                claims.iter().for_each(|claim| drop(copy.remove_claim(&claim.name)));
                (true, is_overdue)
            }
        };
        let seating = Seating::new(Inputs { cluster: &copy, ..self.inputs }, &demand, &gang.booking);
        if seating.missing.is_empty() {
            self.hold(&copy, &demand, seating);
            return None;
        }
        let is_gathering = demand.waiting.iter().any(|pod| now.duration_since(pod.created) < PODS_WITHIN);
        if is_gathering && !is_broken && (gang.booking.is_spent || gang.request().is_none()) {
            return None;
        }
        let is_anchored = !demand.placed.is_empty() || (gang.request().is_some() && gang.booking.provisioned.is_some());
        // That a running gang loses old nodes says nothing about its new ones.
        let has_served = |host: &str| is_anchored && cluster.claims().get(host).is_some_and(|it| it.is_initialized());
        let has_died = !is_broken && gang.booking.hosts().iter().any(|it| !copy.is_staying(it) && !has_served(it));
        if gang.booking.phase == GangPhase::Buying && (is_overdue || seating.is_unfit || has_died) {
            self.next.search.losses += 1;
        }
        self.seek(copy, seating, is_anchored, is_overdue)
    }

    /// A request that has its room keeps it, until a pod needs more.
    fn do_without_terms(&mut self, fault: &Shortfall) {
        let (Inputs { cluster, now, .. }, gang) = (self.inputs, self.gang);
        let is_late = |pod: &Arc<Pod>| pod.is_pending() && now.duration_since(pod.created) >= REPLACED_WITHIN;
        let bound = cluster.members(&gang.key).filter(|pod| pod.is_active() && pod.node.is_some()).count();
        let has_failed = match gang.booking.provisioned {
            Some(_) => bound < gang.size() && cluster.members(&gang.key).any(is_late),
            None => {
                fault.reason != Obstacle::PodTemplateNotFound || now.duration_since(gang.created()) >= TEMPLATES_WITHIN
            }
        };
        if has_failed {
            self.give_up(fault.clone(), GangSeats::new());
        } else if (gang.booking.is_spent || gang.booking.has_expired(now)) && !cluster.is_running(&gang.key, now) {
            self.release();
        }
    }

    /// None of its pods runs or waits. If some have run, more may be about to come.
    fn idle(&mut self) {
        let (Inputs { cluster, now, .. }, next) = (self.inputs, &mut self.next);
        let newest = cluster.members(&self.gang.key).max_by_key(|pod| pod.created);
        let patience = if newest.is_some_and(|pod| pod.phase == "Failed") { RETRIED_WITHIN } else { SUCCESSORS_WITHIN };
        if !next.is_spent || next.seats.is_empty() || now.duration_since(*next.idle.get_or_insert(now)) >= patience {
            self.release();
        }
    }

    fn release(&mut self) {
        let Booking { uid, zone, provisioned, is_spent, .. } = std::mem::take(&mut self.next);
        let phase = if provisioned.is_some() { GangPhase::Booked } else { GangPhase::Waiting };
        self.next = Booking { uid, phase, zone, provisioned, is_spent, ..Booking::default() };
    }

    /// Every pod has a seat.
    fn hold(&mut self, cluster: &Snapshot, demand: &Demand, Seating { kept, ready, .. }: Seating) {
        let (now, gang, next) = (self.inputs.now, self.gang, &mut self.next);
        if gang.request().is_none() && next.seats.is_empty() {
            // Its pods found room by themselves, and protect their own nodes.
            return self.release();
        }
        if next.is_spent && demand.placed.values().flat_map(|hosts| hosts.values()).sum::<u32>() as usize >= gang.size()
        {
            // A replacement that its pod has passed over is of no more use.
            next.seats = demand.placed.clone();
        }
        next.seats.values_mut().for_each(|hosts| hosts.retain(|host, _| cluster.is_staying(host)));
        next.seats.retain(|_, hosts| !hosts.is_empty());
        let own = next.hosts().into_iter().filter_map(|host| cluster.claims().get(host)).collect_vec();
        if own.iter().all(|claim| claim.is_launched()) {
            next.search.launching = None;
        }
        if kept != ready || (next.is_spent && own.iter().any(|claim| !claim.is_initialized())) {
            return;
        }
        if next.phase != GangPhase::Booked {
            (next.phase, next.ready, next.retry, next.shortfall) = (GangPhase::Booked, Some(now), None, None);
            next.search = Search::default();
            next.provisioned.get_or_insert(now);
        }
        let is_long_ago = |since| now.duration_since(since) >= Booking::LASTS;
        let stuck = demand.waiting.iter().find(|pod| pod.node.is_none() && is_long_ago(pod.created));
        let awaits_room =
            || self.inputs.cluster.members(&gang.key).any(|it| it.deletion.is_some() && it.is_drained(now));
        if let Some(pod) = stuck.filter(|_| next.ready.is_some_and(is_long_ago) && !awaits_room()) {
            let message = format!("kube-scheduler has not bound pod {} to the room that was booked for it", pod.key);
            self.give_up(Obstacle::PodsNotBound.because(message), GangSeats::new());
        } else if !next.is_spent && (demand.is_consumed || (next.has_expired(now) && gang.request().is_some())) {
            // The nodes that its pods have passed over are free again.
            (next.is_spent, next.failures) = (true, 0);
            next.seats = if demand.waiting.is_empty() { demand.placed.clone() } else { kept };
        }
    }

    /// Some pods have no seat.
    fn seek(&mut self, mut copy: Snapshot, seating: Seating, is_anchored: bool, is_overdue: bool) -> Option<Found> {
        let (Inputs { cluster, now, .. }, gang) = (self.inputs, self.gang);
        let Seating { kept, ready, missing, .. } = seating;
        let fallback = if is_anchored { ready.clone() } else { GangSeats::new() };
        let since = *self.next.search.since.get_or_insert(now);
        if !is_anchored {
            // A group that starts anew.
            (self.next.provisioned, self.next.is_spent) = (None, false);
        }
        if self.next.search.losses > LOSSES.0 + gang.booking.hosts().len() / LOSSES.1 {
            let lost =
                Obstacle::NodesLost.because("Its new nodes kept failing to start, or other pods took their room");
            let cause = self.next.search.answer.clone().filter(|_| is_overdue).unwrap_or(lost);
            self.give_up(cause, fallback);
            return None;
        }
        let is_partial = kept != fallback && !is_overdue;
        let is_own = |claim: &&Arc<_>| purchase::is_for(claim, gang);
        let has_leftovers =
            || !is_anchored && (!gang.booking.seats.is_empty() || super::surplus(cluster, now).any(|it| is_own(&it)));
        let is_queued = || purchase::is_launching(&copy, &self.next.search.queued_for);
        // What a last try holds goes back first, as it would count against the limits.
        if !is_partial && (self.next.retry.is_some_and(|retry| now < retry) || is_queued() || has_leftovers()) {
            self.wait(fallback);
            return None;
        }
        let seats = if is_partial { kept } else { fallback.clone() };
        let home = common_zone(cluster, &seats).or(gang.booking.zone.as_ref().filter(|_| is_anchored));
        let footing = match (is_anchored, is_partial) {
            (true, _) => Footing::Anchored(home),
            (_, true) => Footing::Partial(home),
            _ => Footing::None,
        };
        copy.rebook(gang, Booking { seats: seats.clone(), ..self.next.clone() });
        let seeker = Seeker { inputs: Inputs { cluster: &copy, ..self.inputs }, gang, pods: &missing };
        match seeker.find(&mut self.next.search, footing) {
            // To wait with a part in hand would be worse than to compete.
            Ok(found) if is_partial || !purchase::is_contested(&copy, &found.plan.launches, now) => {
                let launching = self.next.search.launching.filter(|_| is_partial).unwrap_or(now);
                (self.next.seats, self.next.search.launching) = (seats, Some(launching));
                return Some(found);
            }
            Ok(found) => {
                self.next.search.queued_for = found.plan.launches.iter().map(|it| it.pool.name.clone()).collect();
                self.wait(fallback);
            }
            Err(_) if (is_partial && !is_anchored) || awaits_pools(self.inputs, since) => self.wait(fallback),
            Err(shortfall) => self.give_up(shortfall, fallback),
        }
        None
    }

    fn book(&mut self, found: Found, name: &mut dyn FnMut(&str) -> SmolStr) -> Option<(Plan, Vec<SmolStr>)> {
        let Found { plan, zone } = found;
        let names = plan.launches.iter().map(|launch| name(&launch.pool.name)).collect_vec();
        let bought = plan.launches.iter().zip(&names).flat_map(|(it, name)| it.pods.iter().map(move |pod| (pod, name)));
        let next = &mut self.next;
        for (pod, host) in bought.chain(plan.placements.iter().map(|it| (&it.pod, &it.host))) {
            seat(&mut next.seats, pod.class.kin, host);
        }
        (next.phase, next.zone, next.retry, next.shortfall) = (GangPhase::Buying, zone, None, None);
        if serde_json::to_string(next).is_ok_and(|text| text.len() <= LONGEST_RECORD) {
            return Some((plan, names));
        }
        let message = format!("It needs {} nodes, which are more than its record can name", next.hosts().len());
        self.give_up(Obstacle::InvalidRequest.because(message), GangSeats::new());
        None
    }

    fn wait(&mut self, seats: GangSeats) {
        (self.next.phase, self.next.seats, self.next.search.launching) = (GangPhase::Waiting, seats, None);
    }

    /// Ends the search. A group is tried again for as long as its pods wait, and a request while it has patience.
    fn give_up(&mut self, shortfall: Shortfall, seats: GangSeats) {
        let (now, gang, reason) = (self.inputs.now, self.gang, shortfall.reason);
        let since = self.next.search.since.unwrap_or(now);
        let deadline = gang.request().map_or(Timestamp::MAX, |request| {
            let patience = request.terms.as_ref().map_or(SignedDuration::ZERO, |terms| terms.patience);
            let end = match self.next.provisioned {
                _ if matches!(reason, Obstacle::PodsNotBound | Obstacle::PodTemplateNotFound) => Ok(now),
                Some(_) => since.checked_add(patience.clamp(REPLACED_WITHIN, Booking::LASTS)),
                None if !reason.may_pass() => Ok(now),
                None => gang.created().checked_add(patience),
            };
            // A clock that is behind the API server's must not lend a request patience that it has not.
            if patience.is_zero() && self.next.provisioned.is_none() { now } else { end.unwrap_or(now) }
        });
        self.wait(seats);
        let next = &mut self.next;
        (next.shortfall, next.search) = (Some(shortfall), Search { since: Some(since), ..Search::default() });
        if now >= deadline {
            next.phase = if next.provisioned.is_some() { GangPhase::Revoked } else { GangPhase::Failed };
            next.seats.clear();
        } else {
            let retries = match reason {
                Obstacle::CapacityIsNotFound => RECHECKS,
                Obstacle::PodsNotBound => RETRIES_UNUSED,
                _ => RETRIES,
            };
            next.retry = now.checked_add(retries.doubled(next.failures)).ok().map(|time| time.min(deadline));
            next.failures = next.failures.saturating_add(1);
        }
    }
}

fn common_zone<'a>(cluster: &'a Snapshot, seats: &GangSeats) -> Option<&'a SmolStr> {
    let zone = |host: &SmolStr| match cluster.claims().get(host) {
        Some(claim) => claim.labels.get(labels::ZONE).or_else(|| claim.requirements.get(labels::ZONE)?.single()),
        None => cluster.nodes().get(host)?.labels.get(labels::ZONE),
    };
    seats.values().flat_map(|hosts| hosts.keys()).map(zone).all_equal_value().ok().flatten()
}

/// Whether a pool that might take the pods is about to be usable. The catalog lags a class that has just resolved.
fn awaits_pools(Inputs { cluster, catalog, now, .. }: Inputs, since: Timestamp) -> bool {
    let is_recent = |time| now.duration_since(time) < POOLS_WITHIN;
    cluster.pools.values().filter(|pool| !pool.is_deleting() && !pool.is_static()).any(|pool| match pool.is_ready() {
        true => {
            is_recent(since) && catalog.market(&pool.name).is_none_or(|it| !it.offers().iter().any(|it| it.available))
        }
        false => pool.object.metadata.creation_timestamp.as_ref().is_some_and(|created| is_recent(created.0)),
    })
}
