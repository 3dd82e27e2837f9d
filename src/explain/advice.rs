//! What to change, for each of the planner's reasons. A reason that needs no action, or names its own cure, has none.

use itertools::Itertools;
use joiner_api::conditions::{self, Condition};
use joiner_api::labels::annotations::{DO_NOT_REPAIR, SETBACKS};
use joiner_api::labels::{self, annotations::DO_NOT_DISRUPT};
use joiner_api::{Requirement, resources, tuning};
use joiner_planner::disruption::budget::Closure;
use joiner_planner::disruption::{Blocker, Hindrance};
use joiner_planner::model::{Claim, Halt};
use joiner_planner::relocate::Stay;
use joiner_planner::schedule::{PoolRefusal, Refusal};

use crate::output::units::{closest, few};
use crate::view::View;

pub fn for_refusal(view: &View, pool: &str, refusal: &PoolRefusal) -> Option<String> {
    Some(match refusal {
        PoolRefusal::Taint(taint) => {
            let value =
                if taint.value.is_empty() { "operator: Exists".into() } else { format!("value: {:?}", taint.value) };
            format!(
                "To use NodePool {pool}, add the toleration {{key: {}, {value}, effect: {:?}}}.",
                taint.key, taint.effect
            )
        }
        PoolRefusal::Label { key, pool: None, .. } => {
            let end = meant_label(view, key).map_or(".".into(), |meant| format!("; did you mean {meant}?"));
            format!("Set the label {key} in the template of NodePool {pool}, or stop selecting it{end}")
        }
        PoolRefusal::Label { key, .. } if key == labels::NODE_POOL => {
            format!("To use NodePool {pool}, name it in the pod's selector on {key}.")
        }
        PoolRefusal::Label { key, pool: Some(own), .. } => {
            format!("To use NodePool {pool}, have the pod select {key} {own}.")
        }
        PoolRefusal::NoTypes => format!("Loosen the requirements of NodePool {pool}{}.", narrowest(view, pool)),
        PoolRefusal::NoTypeMatches { key, wanted } => {
            format!(
                "Widen the requirements of NodePool {pool}, or change what the pod selects{}.",
                on_offer(view, pool, key, wanted)
            )
        }
        PoolRefusal::SoldOut => {
            format!("Allow more instance types, zones or capacity types in NodePool {pool}, or wait a few minutes.")
        }
        PoolRefusal::BackingOff(_) => for_setbacks(pool),
        PoolRefusal::PortTaken(port) => {
            format!("Give the pod another host port than {port}, or keep that DaemonSet off NodePool {pool}.")
        }
        PoolRefusal::ShunsDaemon => "Narrow the anti-affinity, so that it does not match the DaemonSet's pods.".into(),
        PoolRefusal::TooLarge { short, .. } if short.iter().any(|name| name == resources::EPHEMERAL_STORAGE) => {
            format!("Request less ephemeral-storage, or give the class of NodePool {pool} a larger root volume.")
        }
        PoolRefusal::TooLarge { short, .. } => match short.iter().find(|name| name.contains('/')) {
            Some(device) => format!(
                "Allow instance types that have enough {device} in NodePool {pool}, or add it with a NodeOverlay."
            ),
            None => format!("Lower the pod's requests, or allow larger instance types in NodePool {pool}."),
        },
        PoolRefusal::Limit { resource, .. } => format!("Raise spec.limits.{resource} of NodePool {pool}."),
        PoolRefusal::SharedLimit(_) => "Raise that limit, or free some of it in the pools that share it.".into(),
        PoolRefusal::Devices(_) => format!(
            "Allow types with such devices in NodePool {pool}, and turn on the AWS feature gate DRANVIDIAGPU or DRAEFA. \
             For any other driver, add the nodes with a static NodePool."
        ),
        PoolRefusal::MinValues { key, found, .. } => {
            format!("Lower minValues on {key} to {found} in NodePool {pool}, or set MIN_VALUES_POLICY=BestEffort.")
        }
        PoolRefusal::Topology { rule, key } => {
            format!("Let NodePool {pool} offer more values of {key}, or relax the {rule}.")
        }
        other => return by_annotation(&other.to_string(), pool),
    })
}

/// The label that was likely meant by one that neither a pool nor the cloud sets.
pub fn meant_label(view: &View, key: &str) -> Option<String> {
    let pools = view.cluster.pools.values();
    let own = pools.flat_map(|pool| pool.requirements.iter().map(|(key, _)| key.to_string()));
    let facts = labels::INSTANCE_FACTS.map(|fact| format!("{}{fact}", labels::INSTANCE_PREFIX));
    let known = own.chain(facts).chain(labels::WELL_KNOWN.map(String::from)).collect_vec();
    closest(key, known.iter().map(String::as_str)).filter(|meant| *meant != key).map(Into::into)
}

/// What the pool would have to allow, or the values that exist at all.
fn on_offer(view: &View, pool: &str, key: &str, wanted: &Requirement) -> String {
    let Some(market) = view.catalog.market(pool) else { return String::new() };
    let offers = market.offers().iter().filter(|offer| offer.available);
    let values = offers
        .filter_map(|offer| market.instance_type(offer).label(market.offering(offer), key))
        .unique()
        .sorted()
        .collect_vec();
    match wanted.single() {
        _ if values.is_empty() || values.iter().any(|value| wanted.allows(Some(value))) => String::new(),
        Some(value) if values.len() > 10 => format!(". No instance type has the value {value}"),
        _ => format!(". The values on offer are {}", few(&values)),
    }
}

/// Whether the label comes with an instance type or an offering.
pub fn is_the_clouds(key: &str) -> bool {
    labels::is_well_known(key) && key != labels::NODE_POOL && key != labels::TENANCY
}

/// The first requirement after which no offering is left.
fn narrowest(view: &View, name: &str) -> String {
    let Some((pool, market)) = view.cluster.pools.get(name).zip(view.catalog.market(name)) else {
        return String::new();
    };
    let mut offers = market.offers().iter().filter(|offer| offer.available).collect_vec();
    let culprit = pool.requirements.iter().filter(|(key, _)| is_the_clouds(key)).find(|(key, wanted)| {
        offers.retain(|offer| wanted.allows(market.instance_type(offer).label(market.offering(offer), key)));
        offers.is_empty()
    });
    culprit
        .map(|(key, wanted)| format!(": nothing is left after {key} {wanted}{}", on_offer(view, name, key, wanted)))
        .unwrap_or_default()
}

pub fn remedies(view: &View, claim: &Claim, hindrances: &[Hindrance]) -> Vec<String> {
    let pool = claim.pool.as_str();
    let each = hindrances.iter().flat_map(|hindrance| match hindrance {
        Hindrance::Blocked(blocker) => vec![for_blocker(view, claim, blocker)],
        Hindrance::NotYet { .. } => vec![for_blocker(view, claim, &Blocker::RecentlyActive)],
        Hindrance::NoMove(stay @ Stay::NoPlace { .. }) if view.catalog.vacated_by(claim).is_some() => {
            let gates = "Its reservation is full: add a place, or turn on TerminateFirstDrift or TerminateFirstRepair.";
            vec![Some(gates.into()), for_stay(view, pool, stay)]
        }
        Hindrance::NoMove(stay) => vec![for_stay(view, pool, stay)],
        Hindrance::Budget { closures, .. } => closures.iter().map(|closure| for_closure(pool, closure)).collect(),
        _ => Vec::new(),
    });
    each.flatten().unique().collect()
}

fn for_blocker(view: &View, claim: &Claim, blocker: &Blocker) -> Option<String> {
    let pool = &claim.pool;
    Some(match blocker {
        Blocker::NodeProtected => format!("kubectl annotate node {} {DO_NOT_DISRUPT}-", view.cluster.node_name(claim)),
        Blocker::RepairRefused if claim.annotation(DO_NOT_REPAIR).is_some() => {
            let node = view.cluster.node_name(claim);
            format!("kubectl annotate nodeclaim/{} node/{node} {DO_NOT_REPAIR}-", claim.name)
        }
        Blocker::RepairRefused => format!("kubectl annotate node {} {DO_NOT_REPAIR}-", view.cluster.node_name(claim)),
        Blocker::Epidemic { .. } | Blocker::Outage { .. } => format!(
            "Look for a common cause, such as the image or a zone. To replace this node anyway: kubectl delete nodeclaim {}",
            claim.name
        ),
        Blocker::NothingToLaunch => {
            format!("Wait, or allow more instance types, zones or capacity types in NodePool {pool}.")
        }
        Blocker::PdbOutlastsNode { pdb } => {
            format!("Loosen PodDisruptionBudget {pdb}, or add a place to the capacity reservation.")
        }
        Blocker::PodProtected { pod } => {
            format!("Let the pod finish, or: kubectl -n {} annotate pod {} {DO_NOT_DISRUPT}-", pod.namespace, pod.name)
        }
        Blocker::LocalVolume { claim } => {
            format!("Once its data is not needed: kubectl -n {} delete pvc {}", claim.namespace, claim.name)
        }
        Blocker::BarePod { pod } => {
            format!(
                "Let the pod finish, run it from a Deployment or a Job, or: kubectl -n {} delete pod {}",
                pod.namespace, pod.name
            )
        }
        Blocker::PdbExhausted { pdb } if view.cluster.pdbs.get(pdb).is_some_and(|pdb| pdb.forbids_all) => {
            format!("PodDisruptionBudget {pdb} can never allow an eviction: give it a maxUnavailable of 1 or more.")
        }
        Blocker::PdbExhausted { pdb } => {
            format!("Make more pods of PodDisruptionBudget {pdb} ready, add a replica, or loosen it.")
        }
        Blocker::SeveralPdbs { pod, .. } => {
            format!("Narrow the selectors, so that one PodDisruptionBudget matches pod {pod}.")
        }
        Blocker::NeverConsolidated if view.cluster.pools.get(pool)?.is_static() => {
            format!("Lower spec.replicas of NodePool {pool}.")
        }
        Blocker::NeverConsolidated => {
            format!("Set spec.disruption.consolidateAfter of NodePool {pool} to a duration such as 5m.")
        }
        Blocker::RecentlyActive => format!("Wait, or shorten spec.disruption.consolidateAfter of NodePool {pool}."),
        Blocker::OnlyWhenEmpty => {
            format!("Set spec.disruption.consolidationPolicy of NodePool {pool} to WhenEmptyOrUnderutilized.")
        }
        Blocker::UnknownPool => {
            format!("Restore the NodePool and its EC2NodeClass, or: kubectl delete nodeclaim {}", claim.name)
        }
        Blocker::HoldsBuffer { buffer } => format!("Shrink or delete CapacityBuffer {buffer}."),
        Blocker::HeldByGang { gang } => format!("Wait until the pods of {gang} have ended, or delete it and them."),
        Blocker::GoesWithGang { until, .. } => format!("Wait until {until:.0} at the latest."),
        Blocker::UnknownOffering => "These prices do not know its type. Try again with --catalog.".into(),
        other => return by_annotation(&other.to_string(), pool),
    })
}

fn for_stay(view: &View, pool: &str, stay: &Stay) -> Option<String> {
    Some(match stay {
        Stay::NoPlace { refusal: Refusal::Pools(tried), .. } => {
            let (name, refusal) = tried.iter().find(|(name, _)| name == pool).or(tried.first())?;
            return for_refusal(view, name, refusal);
        }
        Stay::NothingCheaper { .. } | Stay::TooFewCheaperTypes => {
            format!("Nothing is wrong. To pay less, lower its pods' requests, or allow more types in NodePool {pool}.")
        }
        Stay::Committed { annotation } => format!("Remove the annotation {annotation} once the commitment ends."),
        Stay::BackingOff(_) => for_setbacks(pool),
        Stay::SpotToSpotOff => "Turn on the feature gate SpotToSpotConsolidation.".into(),
        Stay::TooFewSpotTypes { .. } => format!("Allow more instance types in NodePool {pool}."),
        Stay::NotWorthTheEvictions { .. } => {
            format!("To take every saving, set the consolidationPolicy of NodePool {pool} to WhenEmptyOrUnderutilized.")
        }
        other => return by_annotation(&other.to_string(), pool),
    })
}

pub fn for_closure(pool: &str, closure: &Closure) -> Option<String> {
    match closure {
        Closure::Unreadable(_) => Some(format!("Mend spec.disruption.budgets of NodePool {pool}.")),
        Closure::Zero { schedule: None, .. } => {
            Some(format!("Raise the budget of 0 nodes in spec.disruption.budgets of NodePool {pool}."))
        }
        Closure::Paused(_) => Some("To end the pause: joiner resume".into()),
        Closure::Halted(Halt { pod, .. }) => Some(format!(
            "Undo or mend the edit, and the bad nodes go first. If pod {pod} failed for another cause: joiner resume"
        )),
        Closure::Successor { pod } => Some(format!("Mend pod {pod}, or stop waiting for it: joiner resume {pool}")),
        Closure::WaveFull { .. } => Some("Wait, or raise JOINER_WAVE_SIZE.".into()),
        Closure::Canary { pool } => Some(format!("Wait, or see what holds the canary: joiner rollout {pool}")),
        Closure::Zero { .. } | Closure::Full { .. } => {
            Some(format!("Wait, or raise spec.disruption.budgets of NodePool {pool}."))
        }
        other => by_annotation(&other.to_string(), pool),
    }
}

/// The reasons of the opt-in features name their annotation.
fn by_annotation(reason: &str, pool: &str) -> Option<String> {
    let annotation = tuning::ALL.into_iter().filter(|name| reason.contains(name)).max_by_key(|name| name.len())?;
    Some(format!("Change the annotation {annotation} of NodePool {pool}, if that is not what you want."))
}

pub fn for_setbacks(pool: &str) -> String {
    format!("Mend the cause. To try again at once: kubectl annotate nodepool {pool} {SETBACKS}-")
}

/// What mends a condition of an EC2NodeClass.
pub fn class_remedy(name: &str, fault: &Condition) -> Option<String> {
    let is_denied =
        fault.reason.contains("Auth") || ["Unauthorized", "AccessDenied"].iter().any(|it| fault.message.contains(it));
    Some(match fault.type_.as_str() {
        _ if fault.reason == "DependenciesNotReady" => return None,
        _ if is_denied => {
            "Allow that call in the controller's IAM policy, and in any SCP. config/iam has the whole policy.".into()
        }
        conditions::SUBNETS_READY => {
            format!("Tag the subnets as spec.subnetSelectorTerms of {name} asks, or mend the terms.")
        }
        conditions::SECURITY_GROUPS_READY => {
            format!("Tag the groups as spec.securityGroupSelectorTerms of {name} asks, or mend the terms.")
        }
        conditions::AMIS_READY => format!(
            "Mend spec.amiSelectorTerms of {name}: the image must exist for this region and Kubernetes version."
        ),
        conditions::INSTANCE_PROFILE_READY => {
            format!("Check that spec.role of {name} exists, and that the controller may pass it (iam:PassRole).")
        }
        _ => format!("kubectl describe ec2nodeclass {name}"),
    })
}
