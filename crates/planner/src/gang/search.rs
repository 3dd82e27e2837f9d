//! Where a gang's room is to be: in one zone if that can be, and never where it has been refused.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{labels, resources};
use smol_str::SmolStr;

use crate::model::{Gang, Obstacle, Pod, RequestClass, Search, Shortfall, Source};
use crate::schedule::{Inputs, Plan, PoolRefusal, Refusal, Scope, Unplaced, plan_whole};

pub(super) struct Found {
    pub plan: Plan,
    pub zone: Option<SmolStr>,
}

/// What a gang has already, which the rest of its room should be near.
#[derive(Clone, Copy)]
pub(super) enum Footing<'a> {
    None,
    /// Nodes that can be given back, and their zone if they share one. If no more are to be had there, they will be.
    Partial(Option<&'a SmolStr>),
    /// It runs, or has been told that it can.
    Anchored(Option<&'a SmolStr>),
}

pub(super) struct Seeker<'a> {
    pub inputs: Inputs<'a>,
    pub gang: &'a Gang,
    pub pods: &'a [Arc<Pod>],
}

impl Seeker<'_> {
    pub fn find(&self, search: &mut Search, footing: Footing) -> Result<Found, Shortfall> {
        self.look(search, footing).map_err(|shortfall| match shortfall.reason {
            Obstacle::PodsFitNowhere => self.passing_cause(footing, &shortfall.message).unwrap_or(shortfall),
            _ => shortfall,
        })
    }

    /// That pods fit nowhere is final, but a plan sees only the pools that are ready and the types that are on offer.
    fn passing_cause(&self, footing: Footing, why: &str) -> Option<Shortfall> {
        let mut catalog = self.inputs.catalog.clone();
        catalog.shortages = Default::default();
        let in_plenty = Seeker { inputs: Inputs { catalog: &catalog, ..self.inputs }, ..*self };
        if in_plenty.look(&mut Search::default(), footing).err().is_none_or(|it| it.reason.may_pass()) {
            return Some(
                Obstacle::InsufficientCapacity.because(format!("The types that would do are sold out. {why}")),
            );
        }
        let mut pools = self.inputs.cluster.pools.values();
        let unready = pools.find(|pool| !pool.is_deleting() && !pool.is_static() && !pool.is_ready())?;
        Some(Obstacle::LaunchFailed.because(format!("NodePool {} is not ready. {why}", unready.name)))
    }

    fn look(&self, search: &mut Search, footing: Footing) -> Result<Found, Shortfall> {
        if self.gang.request().is_some_and(|request| request.class == Some(RequestClass::CheckCapacity)) {
            return self.plan(search, None, false).map_err(|Unplaced { pods, .. }| {
                let (left, all) = (pods.len(), self.gang.size());
                Obstacle::CapacityIsNotFound.because(format!("No node has room for {left} of its {all} pods"))
            });
        }
        search.spans_zones |= self.spreads_over_zones();
        let zones = self.zones();
        let in_zone = |search: &Search, zone| self.plan(search, Some((zone, &zones)), true);
        let unplaced = match footing {
            _ if search.spans_zones => None,
            Footing::Partial(None) | Footing::Anchored(None) if self.may_span(footing) => None,
            Footing::Partial(Some(zone)) => return in_zone(search, zone).map_err(|it| shortfall(search, &it)),
            Footing::Anchored(Some(zone)) => match in_zone(search, zone) {
                Ok(found) => return Ok(found),
                Err(unplaced) => Some(unplaced),
            },
            _ => {
                let (plans, failures): (Vec<_>, Vec<_>) = zones.iter().map(|it| in_zone(search, it)).partition_result();
                let best = self.best(plans);
                // kube-scheduler would use this room anyway, and leave the new nodes idle.
                if best.as_ref().is_none_or(|found| !found.plan.launches.is_empty())
                    && self.may_span(footing)
                    && let Ok(found) = self.plan(search, None, false)
                {
                    return Ok(found);
                } else if let Some(found) = best {
                    return Ok(found);
                }
                failures.into_iter().max_by_key(|it| obstacle(&it.refusal).may_pass())
            }
        };
        if let Some(unplaced) = unplaced.filter(|_| !self.may_span(footing)) {
            return Err(shortfall(search, &unplaced));
        }
        // Zones that each had too few may have enough together.
        if !std::mem::replace(&mut search.spans_zones, true)
            && !search.refused.iter().filter_map(|it| it.zone.as_ref()).all_equal()
        {
            search.refused.retain(|it| it.zone.is_none());
        }
        self.plan(search, None, true).map_err(|unplaced| shortfall(search, &unplaced))
    }

    fn plan(
        &self,
        search: &Search,
        zone: Option<(&SmolStr, &BTreeSet<SmolStr>)>,
        may_buy: bool,
    ) -> Result<Found, Unplaced> {
        let mut catalog = self.inputs.catalog.clone();
        for refused in &search.refused {
            refused.shortages().into_iter().for_each(|shortage| catalog.shortages.add(Some(&refused.pool), shortage));
        }
        let plan = plan_whole(Inputs { catalog: &catalog, ..self.inputs }, self.pods, Scope { zone, may_buy })?;
        Ok(Found { plan, zone: zone.map(|(zone, _)| zone.clone()) })
    }

    /// The heaviest pools, then the zone of their placement groups, and then the least price. Gangs break ties
    /// differently, so as not to fill one zone.
    fn best(&self, mut plans: Vec<Found>) -> Option<Found> {
        let turn = self.gang.uid().bytes().map(usize::from).sum::<usize>().checked_rem(plans.len())?;
        plans.rotate_left(turn);
        plans.into_iter().min_by_key(|Found { plan, zone }| {
            let weight = plan.launches.iter().map(|launch| launch.pool.weight).min();
            let price: f64 = plan.launches.iter().map(|launch| launch.price).sum();
            (weight.map(Reverse), self.leaves_a_placement_group(plan, zone.as_deref()), (price * 1e6).round() as i64)
        })
    }

    /// A cluster placement group is in the zone of its first instance, and EC2 refuses any other.
    fn leaves_a_placement_group(&self, plan: &Plan, zone: Option<&str>) -> bool {
        let cluster = self.inputs.cluster;
        let grouped = || cluster.claims().values().filter(|claim| claim.label(labels::PLACEMENT_GROUP_ID).is_some());
        plan.launches.iter().map(|launch| launch.pool.node_class()).unique().any(|class| {
            let mut zones = grouped().filter(|claim| claim.node_class() == class).map(|it| it.label(labels::ZONE));
            zones.all_equal_value().is_ok_and(|own| own != zone)
        })
    }

    fn zones(&self) -> BTreeSet<SmolStr> {
        let Inputs { cluster, catalog, .. } = self.inputs;
        let markets = cluster.pools.keys().filter_map(|pool| catalog.market(pool)).unique_by(|it| Arc::as_ptr(it));
        let offered = markets.flat_map(|market| market.offers().iter().map(|offer| &market.offering(offer).zone));
        let zones = offered.chain(cluster.nodes().values().filter_map(|node| node.labels.get(labels::ZONE)));
        zones.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// Its owner has asked for several zones.
    fn spreads_over_zones(&self) -> bool {
        self.pods.iter().map(|pod| &pod.class).dedup_by(|a, b| a.id == b.id).any(|class| {
            let spreads = class.spreads.iter().filter(|_| !class.has_default_spreads).map(|spread| &spread.key);
            let apart = class.anti_affinity.iter().chain(class.preferred_anti_affinity.iter().map(|it| &it.term));
            spreads.chain(apart.map(|term| &term.key)).any(|key| key == labels::ZONE)
        })
    }

    /// EFA traffic cannot leave a zone. Kueue may tie a request's pods to the zone that it was told, until one shows that
    /// it does not.
    fn may_span(&self, footing: Footing) -> bool {
        let is_pinned = |pod: &Arc<Pod>| {
            pod.class.node_terms.iter().all(|term| term.get(labels::ZONE).is_some_and(|it| it.single().is_some()))
        };
        let is_told = matches!(footing, Footing::Anchored(Some(_))) && self.gang.request().is_some();
        !(matches!(self.gang.source, Source::PodGroup { is_confined: true, .. })
            || self.pods.iter().any(|pod| pod.class.requests.get(resources::EFA) > 0)
            || (is_told && self.inputs.cluster.members(&self.gang.key).all(is_pinned)))
    }
}

fn obstacle(refusal: &Refusal) -> Obstacle {
    let of_pool = |(_, why): &(_, PoolRefusal)| match why {
        PoolRefusal::Limit { .. } | PoolRefusal::SharedLimit(_) => Some(Obstacle::LimitExceeded),
        PoolRefusal::SoldOut | PoolRefusal::Deferred => Some(Obstacle::InsufficientCapacity),
        PoolRefusal::BackingOff(_) => Some(Obstacle::LaunchFailed),
        _ => None,
    };
    match refusal {
        Refusal::NoUsablePool => Obstacle::LaunchFailed,
        _ => refusal.by_pool().iter().find_map(of_pool).unwrap_or(Obstacle::PodsFitNowhere),
    }
}

/// What a launch was answered says more than that its offerings are now ruled out.
fn shortfall(search: &Search, Unplaced { pods, refusal }: &Unplaced) -> Shortfall {
    match &search.answer {
        Some(Shortfall { reason, message }) if obstacle(refusal) != Obstacle::LimitExceeded => {
            let place = if search.spans_zones { "in any zone, or in all together" } else { "in one zone" };
            reason.because(format!("Not all of its nodes could be launched {place}. {message}"))
        }
        _ => {
            let source = if pods[0].is_virtual() { "PodTemplate" } else { "pod" };
            let name = pods[0].key.name.split('[').next().unwrap_or_default();
            let message =
                format!("{} of its pods have no place, such as that of {source} {name}: {refusal}", pods.len());
            obstacle(refusal).because(message)
        }
    }
}
