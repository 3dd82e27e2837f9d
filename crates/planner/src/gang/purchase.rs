//! A gang's claims between their creation and their launch: what was refused, and whose turn it is.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::{Resources, conditions, labels};
use smol_str::SmolStr;

use crate::Snapshot;
use crate::lifecycle::Availability;
use crate::model::{Claim, Gang, Obstacle, Refused, Search, Shortfall, Ticket};
use crate::schedule::{Inputs, Launch};

/// A launch takes seconds. With this limit, a part that has to be given back lives for about a minute.
const LAUNCHED_WITHIN: SignedDuration = SignedDuration::from_secs(45);
/// Each claim takes three writes to record its launch, and a replica makes 200 a second for all of its pools.
const AND_FOR_EACH_CLAIM: SignedDuration = SignedDuration::from_millis(50);
/// A fleet request lists 60 types. When so many requests have failed, the rest are far dearer or as scarce.
const MOST_LISTS: usize = 3;
/// Instances that are given back hold their capacity and quota until they end. Large ones can take many minutes.
const ENDED_WITHIN: SignedDuration = SignedDuration::from_mins(1);

pub(super) enum Purchase<'a> {
    /// Every claim has launched, or may yet.
    Sound,
    /// Some have been refused, and the answers for others are on their way.
    Unsettled,
    /// These claims will not launch.
    Broken { claims: Vec<&'a Arc<Claim>>, is_overdue: bool },
}

impl<'a> Purchase<'a> {
    pub fn of(cluster: &'a Snapshot, gang: &Gang, now: Timestamp) -> Self {
        let hosts = gang.booking.hosts();
        let claims = hosts.iter().filter_map(|host| cluster.claims().get(*host));
        let claims = claims.filter(|it| !it.is_launched() && !it.is_deleting() && is_for(it, gang)).collect_vec();
        let allowed = LAUNCHED_WITHIN + AND_FOR_EACH_CLAIM * hosts.len() as i32;
        let is_overdue = gang.booking.search.launching.is_some_and(|since| now.duration_since(since) > allowed);
        let is_in_flight = |claim: &&Arc<Claim>| !is_refused(claim) && Ticket::of(claim).is_some();
        if claims.is_empty() || (!is_overdue && !claims.iter().any(|claim| is_refused(claim))) {
            Self::Sound
        } else if !is_overdue && claims.iter().any(is_in_flight) {
            Self::Unsettled
        } else {
            Self::Broken { claims, is_overdue }
        }
    }
}

pub(super) fn is_for(claim: &Claim, gang: &Gang) -> bool {
    claim.gang.as_deref() == Some(&gang.key)
}

pub(super) fn is_refused(claim: &Claim) -> bool {
    !claim.is_launched() && conditions::is_false(claim.conditions(), conditions::LAUNCHED)
}

/// What the claim says of its launch, if it is not going well.
fn complaint(claim: &Claim) -> Option<Shortfall> {
    let launched = conditions::get(claim.conditions(), conditions::LAUNCHED)?;
    let mut refusals = [Obstacle::InsufficientCapacity, Obstacle::LimitExceeded].into_iter();
    let obstacle = refusals.find(|it| it.name() == launched.reason).unwrap_or(Obstacle::LaunchFailed);
    Some(obstacle.because(format!("NodePool {}: {}", claim.pool, launched.message)))
}

/// Rules out what the claims asked for. The catalog must be without the gang's own refusals, as a launch's is.
pub(super) fn learn(inputs: Inputs, search: &mut Search, claims: &[&Arc<Claim>]) {
    let mut news = BTreeSet::new();
    for (claim, complaint) in claims.iter().filter_map(|claim| Some((claim, complaint(claim)?))) {
        let zone = claim.requirements.get(labels::ZONE).and_then(|zones| zones.single()).cloned();
        let everything = Refused { pool: claim.pool.clone(), zone, capacity_type: None, types: None };
        let sent = Availability::of(inputs.cluster, inputs.catalog, &claim.pool, inputs.options)
            .and_then(|it| it.options(claim, &Resources::default()).ok());
        news.insert(match sent {
            _ if complaint.reason == Obstacle::LimitExceeded => Refused { zone: None, ..everything },
            Some(sent) if complaint.reason == Obstacle::InsufficientCapacity => {
                let types = sent.choices.iter().map(|choice| choice.instance_type.name.clone()).collect();
                Refused { capacity_type: Some(sent.capacity_type), types: Some(types), ..everything }
            }
            _ => everything,
        });
        search.answer = Some(complaint);
    }
    let place = |it: &Refused| (it.pool.clone(), it.zone.clone(), it.capacity_type);
    for (key, same) in &news.into_iter().chunk_by(place) {
        let is_last = search.refused.iter().filter(|it| place(it) == key).count() + 1 >= MOST_LISTS;
        let types: Option<Vec<_>> = same.map(|it| it.types).collect();
        let types = types.filter(|_| !is_last).map(|lists| lists.into_iter().flatten().collect());
        search.refused.push(Refused { pool: key.0, zone: key.1, capacity_type: key.2, types });
    }
}

/// Whether a gang's claims in one of the pools are yet to launch. One whose launches fail holds up no other.
pub(super) fn is_launching(cluster: &Snapshot, pools: &BTreeSet<SmolStr>) -> bool {
    pools.iter().flat_map(|pool| cluster.claims_in(pool)).any(|claim| has_its_turn(claim))
}

fn has_its_turn(claim: &Claim) -> bool {
    (claim.gang.is_some() && !claim.is_launched() && !claim.is_deleting())
        && (complaint(claim).is_none() || is_refused(claim))
}

/// Whether the launches must wait for a purchase that draws on the same pool or types, or for instances that are being
/// given back. Two gangs could otherwise get half each.
pub(super) fn is_contested(cluster: &Snapshot, launches: &[Launch], now: Timestamp) -> bool {
    let pools: BTreeSet<_> = launches.iter().map(|launch| &launch.pool.name).collect();
    let types = std::cell::LazyCell::new(|| {
        launches.iter().flat_map(Launch::instance_types).map(|kind| kind.name.as_str()).collect::<BTreeSet<_>>()
    });
    let mut starting = cluster.claims().values().filter(|claim| claim.gang.is_some() && !claim.is_initialized());
    starting.any(|claim| match claim.deletion() {
        Some(since) => {
            now.duration_since(since) < ENDED_WITHIN
                && claim.label(labels::INSTANCE_TYPE).is_some_and(|kind| types.contains(kind))
        }
        None if !has_its_turn(claim) => false,
        None => {
            let listed = claim.requirements.get(labels::INSTANCE_TYPE).and_then(|wanted| wanted.listed());
            pools.contains(&claim.pool)
                || listed.into_iter().flatten().any(|kind: &SmolStr| types.contains(kind.as_str()))
        }
    })
}
