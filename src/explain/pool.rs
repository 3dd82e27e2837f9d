//! What a pool can buy, and what holds it back.

use itertools::Itertools;
use joiner_api::ec2_node_class::{GPU_SHARING, IMAGE_MIN_AGE};
use joiner_api::{CapacityType, EC2NodeClass, Resources, conditions, resources};
use joiner_planner::catalog::{Avoided, Market, Offer};
use joiner_planner::disruption::budget::Closure;
use joiner_planner::disruption::{self, Reason, budget};
use joiner_planner::lifecycle::{Availability, usage};
use joiner_planner::model::{COMMITMENT_PREFIX, Pool, UNWARNED_SPOT, bad_commitments};
use joiner_planner::schedule::{self, PoolRefusal, Refusal};
use kube::ResourceExt;

use super::{Explanation, advice};
use crate::input::{Field, Remark};
use crate::output::units::{count, few, hourly, monthly, total};
use crate::view::View;

/// Why it cannot launch nodes, if it cannot.
pub fn unreadiness(pool: &Pool) -> Option<String> {
    if pool.is_deleting() {
        return Some("it is being deleted".into());
    }
    let list = &pool.object.status.as_ref()?.conditions;
    let fault = conditions::POOL_PARTS
        .into_iter()
        .filter_map(|kind| conditions::get(list, kind))
        .find(|it| it.status != "True")?;
    let text = if fault.message.is_empty() { &fault.reason } else { &fault.message };
    let is_unnamed = fault.type_ == conditions::NODE_CLASS_READY && !text.starts_with("EC2NodeClass");
    Some(if is_unnamed { format!("EC2NodeClass {}: {text}", pool.node_class()) } else { text.clone() })
}

/// What keeps going wrong with its claims and nodes.
pub fn setbacks(view: &View, pool: &str) -> Vec<String> {
    let worst = view.cluster.setbacks(pool).worst(view.now).into_iter();
    worst.map(|(streak, message)| format!("{} tries in a row have failed. Last: {message}", streak.rounds)).collect()
}

/// What is amiss in a pool that the API server has accepted.
pub fn pool_faults(view: &View, pool: &Pool) -> Vec<(Field, String)> {
    let mut found = unreadable_annotations(view, pool);
    let misplaced = pool.object.spec.template.metadata.annotations.keys().filter(|key| is_opt_in(key));
    for key in misplaced {
        let why = format!("{key} has no effect on the template: put it on the NodePool's own metadata");
        found.push((Field::from("spec.template.metadata.annotations").join(key), why));
    }
    if let Some(why) = unreadiness(pool) {
        found.push(("spec.template.spec.nodeClassRef".into(), format!("it is not ready: {why}")));
    } else if on_offer(view, pool).is_empty() {
        let advice = advice::for_refusal(view, &pool.name, &PoolRefusal::NoTypes).unwrap_or_default();
        found.push(("spec.template.spec.requirements".into(), format!("it can buy nothing. {advice}")));
    }
    if view.rules.lacks_queue && pool.allows_spot() {
        found.push(("spec".into(), format!("it {UNWARNED_SPOT}")));
    }
    if !view.rules.planner.manages(pool) {
        found.push(("spec.replicas".into(), "it gets no nodes, because the StaticCapacity feature gate is off".into()));
    }
    for (index, budget) in pool.object.spec.disruption.budgets.iter().enumerate() {
        if let Err(bad) = budget.is_active(view.now) {
            found.push((Field::from("spec.disruption.budgets").join(index), format!("it stops all disruption: {bad}")));
        }
    }
    found
}

fn unreadable_annotations(view: &View, pool: &Pool) -> Vec<(Field, String)> {
    let at = |annotation: &str| Field::from("metadata.annotations").join(annotation);
    let commitments =
        bad_commitments(&view.cluster, pool).into_iter().map(|bad| (at(&bad.annotation), bad.to_string()));
    pool.tuning.bad.iter().map(|bad| (at(&bad.annotation), bad.to_string())).chain(commitments).collect()
}

fn is_opt_in(annotation: &str) -> bool {
    joiner_api::tuning::ALL.contains(&annotation) || annotation.starts_with(COMMITMENT_PREFIX)
}

pub fn class_faults(class: &EC2NodeClass) -> Vec<(Field, String)> {
    let unreadable = [
        (IMAGE_MIN_AGE, class.image_min_age().err().map(|bad| bad.to_string())),
        (GPU_SHARING, class.gpu_sharing().err().map(|bad| bad.to_string())),
    ];
    let fault = |(key, bad): (&str, Option<String>)| {
        Some((Field::from("metadata.annotations").join(key), format!("{key} cannot be read: {}", bad?)))
    };
    unreadable.into_iter().filter_map(fault).collect()
}

pub(super) fn bad_annotations(view: &View, pool: &Pool) -> Vec<Remark> {
    let own = unreadable_annotations(view, pool).into_iter();
    own.map(|(_, why)| Remark::about(format!("NodePool {}", pool.name), why)).chain(of_class(view, pool)).collect()
}

fn of_class(view: &View, pool: &Pool) -> Vec<Remark> {
    let faults = view.cluster.node_classes.get(pool.node_class()).into_iter().flat_map(|class| class_faults(class));
    faults.map(|(_, why)| Remark::about(format!("EC2NodeClass {}", pool.node_class()), why)).collect()
}

/// What the controller has noted of images that are too young for the pool's class.
pub(super) fn soaking<'a>(view: &'a View, pool: &str) -> Option<&'a str> {
    let class = view.cluster.node_classes.get(view.cluster.pools.get(pool)?.node_class())?;
    let note = &conditions::get(&class.status.as_ref()?.conditions, conditions::AMIS_READY)?.message;
    note.contains(IMAGE_MIN_AGE).then_some(note.as_str())
}

/// The offers that its requirements allow, cheapest first.
fn allowed<'a>(market: &'a Market, pool: &Pool) -> Vec<&'a Offer> {
    let asked = pool.requirements.iter().filter(|(key, _)| advice::is_the_clouds(key)).collect_vec();
    let offers = market.offers().iter().filter(|offer| offer.available).filter(|offer| {
        asked.iter().all(|(key, wanted)| wanted.allows(market.instance_type(offer).label(market.offering(offer), key)))
    });
    offers.collect()
}

/// The types that it may buy, each with its lowest price, cheapest first.
fn on_offer<'a>(view: &'a View, pool: &Pool) -> Vec<(&'a str, f64)> {
    let Some(market) = view.catalog.market(&pool.name) else { return Vec::new() };
    let offers = allowed(market, pool).into_iter();
    offers.map(|offer| (market.instance_type(offer).name.as_str(), offer.price)).unique_by(|(name, _)| *name).collect()
}

/// The spot offerings that it steers away from.
fn avoided(view: &View, pool: &Pool) -> Option<Avoided> {
    let availability = Availability::of(&view.cluster, &view.catalog, &pool.name, view.rules.planner.options)?;
    let mut spot = allowed(availability.market, pool);
    spot.retain(|offer| availability.market.offering(offer).capacity_type == CapacityType::Spot);
    Some(availability.reclaims?.steer(availability.market, &mut spot)).filter(|found| !found.0.is_empty())
}

pub fn explain(view: &View, pool: &Pool) -> Explanation {
    let mut it = Explanation::new(format!("NodePool {}", pool.name));
    let (claims, types) = (view.cluster.claims_in(&pool.name).collect_vec(), on_offer(view, pool));
    let cost = total(claims.iter().filter_map(|claim| view.price_of(claim)).map(|price| price.net));
    let fleet = format!("{} at {} an hour ({} a month)", count(claims.len(), "node"), hourly(cost), monthly(cost));
    let used = usage(&view.cluster, &pool.name);
    let limited = refusals(view, pool, &mut it);
    let reached = pool.limits.iter().find(|(name, limit)| used.get(name) >= *limit).map(|(name, _)| name);
    let setbacks = setbacks(view, &pool.name);
    match (unreadiness(pool), limited, reached) {
        (Some(why), ..) => {
            it.conclude("NotReady", format!("launches nothing: {why}"));
            class_conditions(view, pool, &mut it);
        }
        _ if types.is_empty() => {
            it.conclude("NoTypes", format!("launches nothing: {}", PoolRefusal::NoTypes));
            it.advise(advice::for_refusal(view, &pool.name, &PoolRefusal::NoTypes));
        }
        (_, Some(why), _) => it.conclude("AtLimit", format!("has {fleet}, and leaves pods pending: {why}")),
        (.., Some(resource)) => {
            it.conclude("AtLimit", format!("has {fleet}, and has reached its {resource} limit"));
            it.advise([format!("Raise spec.limits.{resource} of NodePool {}.", pool.name)]);
        }
        _ if let Some(stop) = budget::stop(&view.cluster, pool, Reason::Drifted, view.now) => {
            let state = if matches!(stop, Closure::Paused(_)) { "Paused" } else { "Halted" };
            it.conclude(state, format!("has {fleet}, and {stop}"));
        }
        _ if !setbacks.is_empty() => it.conclude("BackingOff", format!("has {fleet}, and is backing off")),
        _ => it.conclude("Ready", format!("is ready, and has {fleet}")),
    }
    it.advise(setbacks.first().map(|_| advice::for_setbacks(&pool.name)));
    setbacks.into_iter().for_each(|why| it.reason("Backing off", why));
    let health = pool
        .object
        .status
        .as_ref()
        .and_then(|it| conditions::get(&it.conditions, conditions::NODE_REGISTRATION_HEALTHY));
    if let Some(health) = health.filter(|health| health.status == "False") {
        it.reason("Launches fail", format!("{} ({})", health.message, health.reason));
    }
    if let Some(note) = soaking(view, &pool.name) {
        it.reason("Image", note);
    }
    if let Some(left_out) = avoided(view, pool) {
        it.reason("Spot", left_out);
    }
    disruption(view, pool, &mut it);
    facts(view, pool, &types, &used, &mut it);
    it.warnings.extend(
        pool_faults(view, pool)
            .into_iter()
            .filter(|(field, _)| !field.to_string().starts_with("spec.template.spec"))
            .map(|(_, why)| Remark::about(&it.object, why)),
    );
    it.warnings.extend(of_class(view, pool));
    it.prices = Some(view.prices.clone());
    it
}

/// Lists the pending pods that it turns away, and answers with a refusal that is due to a limit.
fn refusals(view: &View, pool: &Pool, it: &mut Explanation) -> Option<String> {
    let mut limited = None;
    for unplaced in schedule::plan(view.inputs(), &|_| true).unplaced {
        let Refusal::Pools(tried) = &unplaced.refusal else { continue };
        let Some(((_, why), first)) = tried.iter().find(|(name, _)| *name == pool.name).zip(unplaced.pods.first())
        else {
            continue;
        };
        it.reason("Turns away", format!("{} of {}: {why}", count(unplaced.pods.len(), "pod"), first.workload()));
        if why.distance() == 0 {
            it.advise(advice::for_refusal(view, &pool.name, why));
        }
        let is_limit = matches!(why, PoolRefusal::Limit { .. } | PoolRefusal::SharedLimit(_));
        limited = limited.or(is_limit.then(|| why.to_string()));
    }
    limited
}

fn class_conditions(view: &View, pool: &Pool, it: &mut Explanation) {
    let name = pool.node_class();
    let Some(class) = view.cluster.node_classes.get(name) else {
        return it.advise([format!("Create EC2NodeClass {name}, or name another in spec.template.spec.nodeClassRef.")]);
    };
    super::class::faults(name, class, it);
}

fn disruption(view: &View, pool: &Pool, it: &mut Explanation) {
    let claims = view.cluster.claims_in(&pool.name).filter(|claim| claim.is_initialized()).collect_vec();
    let reasons = Reason::all_on(view.cluster.gates)
        .unique_by(|reason| reason.method().budget)
        .sorted_by_key(|reason| reason.method().budget);
    let standings =
        reasons.map(|it| (it.method().budget, budget::standing(&view.cluster, pool, it, view.now))).collect_vec();
    for (text, alike) in &standings.iter().chunk_by(|(_, standing)| standing.to_string()) {
        let alike = alike.collect_vec();
        let text = format!("{}: {text}", alike.iter().map(|(reason, _)| reason).join(", "));
        let closures = &alike[0].1.closures;
        if closures.is_empty() {
            it.fact("Budget", text)
        } else {
            it.reason("Budget", text)
        }
        it.advise(closures.iter().filter_map(|closure| advice::for_closure(&pool.name, closure)));
    }
    let outlooks = disruption::outlooks(view.inputs(), claims.iter().copied());
    let fates = claims.iter().zip(&outlooks).map(|(claim, outlook)| {
        let fate = match (&outlook.leaving, outlook.leading(&view.cluster, claim)) {
            (Some(leaving), _) => format!("leaving: {leaving}"),
            (None, Some(prospect)) => match (prospect.hindrances.first(), prospect.reason) {
                (Some(first), reason) if !reason.saves() => format!("{}, but held: {first}", reason.method().label),
                (Some(first), _) => format!("staying: {first}"),
                (None, reason) => format!("free to leave, as {reason}"),
            },
            (None, None) => "starting".into(),
        };
        (fate, view.cluster.node_name(claim))
    });
    for (fate, nodes) in
        fates.into_group_map().into_iter().sorted_by_key(|(fate, nodes)| (usize::MAX - nodes.len(), fate.clone()))
    {
        it.reason(count(nodes.len(), "node"), format!("{fate} ({})", few(&nodes)));
    }
}

fn facts(view: &View, pool: &Pool, types: &[(&str, f64)], used: &Resources, it: &mut Explanation) {
    it.fact("EC2NodeClass", pool.node_class());
    if let Some((cheapest, price)) = types.first() {
        it.fact(
            "Can buy",
            format!("{}, from {cheapest} at {} an hour", count(types.len(), "instance type"), hourly(*price)),
        );
    }
    match pool.object.spec.replicas {
        Some(replicas) => it.fact("Replicas", replicas),
        None => it.fact("Weight", pool.weight),
    }
    for (name, limit) in pool.limits.iter() {
        let amount = |amount| resources::format_amount(name, amount);
        it.fact("Limit", format!("{name}: {} of {}", amount(used.get(name)), amount(limit)));
    }
    let policy = &pool.object.spec.disruption;
    it.fact(
        "Consolidation",
        format!("{:?}, with consolidateAfter {}", policy.consolidation_policy, policy.consolidate_after),
    );
    for (key, value) in pool.object.annotations().iter().filter(|(key, _)| is_opt_in(key)) {
        it.fact("Opted in", format!("{key}: {value}"));
    }
    if let Some(age) =
        view.cluster.node_classes.get(pool.node_class()).and_then(|class| class.annotations().get(IMAGE_MIN_AGE))
    {
        it.fact("Opted in", format!("{IMAGE_MIN_AGE}: {age}, on its EC2NodeClass"));
    }
    view.owner_of(&pool.name).into_iter().for_each(|owner| it.fact("Owner", owner));
}
