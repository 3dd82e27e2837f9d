//! From launch to `Ready`, and the timeouts on the way.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions::{self, ConditionState};
use joiner_api::{CapacityType, InstanceType, Labels, Offering, Resources, Taint, labels, resources};
use smol_str::SmolStr;

use super::cordon;
use super::options::is_dedicated;
use super::step::{Amendment, Cause, Facts, LaunchState, Policy, Registration, Step, status_with};
use crate::disruption::Reason;
use crate::disruption::budget::Usage;
use crate::model::{Claim, Node, Obstacle, unpublished_drivers, unregistered_resources};
use crate::{Snapshot, delivery};

/// A condition outside `Ready`, which widely read guides look for.
const LAUNCHING: &str = "Launching";
const NODE_NOT_FOUND: &str = "NodeNotFound";
/// This and the next are Karpenter's, so that a swap changes no claim's fate.
const LAUNCH_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
const REGISTRATION_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);

/// The instance that a launch gave to a claim.
#[derive(Debug, Clone, PartialEq)]
pub struct Machine {
    pub provider_id: String,
    pub image_id: SmolStr,
    pub type_name: SmolStr,
    pub zone: SmolStr,
    pub capacity_type: CapacityType,
    /// The id of its capacity reservation.
    pub reservation: Option<SmolStr>,
    pub partition: Option<u32>,
    /// `None` when the type has left the catalog since, as when its class was deleted.
    pub instance_type: Option<Arc<InstanceType>>,
}

impl Machine {
    /// The provider id goes last: once it is there, nobody asks the cloud about this launch again.
    pub(super) fn record(&self, claim: &Claim, facts: &Facts, now: Timestamp) -> Step {
        let mut labels = self.labels(claim);
        labels.retain(|key, _| !claim.labels.contains_key(key));
        // A claim that is being deleted needs only the id, to end its instance.
        if !labels.is_empty() && claim.deletion().is_none() {
            let timeout = (now.duration_since(claim.created()) >= LAUNCH_TIMEOUT).then_some(Cause::LaunchTimeout);
            if let Some(cause) = facts.doom.clone().or(timeout).filter(|_| facts.refusal.is_some()) {
                return Step::Retire(cause);
            }
            return Step::Amend(Amendment { labels, ..Amendment::default() });
        }
        let verdicts = [
            (LAUNCHING, ConditionState::yes()),
            (conditions::LAUNCHED, ConditionState::yes()),
            (conditions::REGISTERED, node_not_found()),
            (conditions::INITIALIZED, node_not_found()),
        ];
        let mut status = status_with(claim, verdicts, now).or(claim.object.status.clone()).unwrap_or_default();
        status.provider_id = Some(self.provider_id.clone());
        status.image_id = Some(self.image_id.to_string());
        if let Some(kind) = &self.instance_type {
            let real = |amounts: &Resources| {
                let attached = |name: &str| name != resources::EFA || claim.needs_efa();
                let kept = amounts.iter().filter(|(name, _)| attached(name)).map(|(name, n)| (name.clone(), n));
                kept.collect::<Resources>().without_zeros().to_quantities()
            };
            (status.capacity, status.allocatable) = (real(&kind.capacity), real(&kind.allocatable));
        }
        Step::SetStatus(status)
    }

    fn labels(&self, claim: &Claim) -> Labels {
        let mut all = self.instance_type.as_ref().map(|kind| kind.labels.clone()).unwrap_or_default();
        let mut offerings = self.instance_type.iter().flat_map(|kind| &kind.offerings);
        let bought = (&self.zone, self.capacity_type, self.reservation.as_deref());
        if let Some(offering) =
            offerings.find(|o| (&o.zone, o.capacity_type, o.label(labels::RESERVATION_ID)) == bought)
        {
            all.extend(Offering::KEYS.into_iter().filter_map(|key| Some((key.into(), offering.label(key)?.into()))));
        }
        // The offering was any partition's, and its reservation may have left the catalog.
        all.remove(labels::PLACEMENT_GROUP_PARTITION);
        all.extend(self.partition.map(|number| (labels::PLACEMENT_GROUP_PARTITION.into(), number.to_string().into())));
        all.extend(self.reservation.clone().map(|id| (labels::RESERVATION_ID.into(), id)));
        let known = [
            (labels::INSTANCE_TYPE, self.type_name.as_str()),
            (labels::ZONE, &self.zone),
            (labels::CAPACITY_TYPE, self.capacity_type.as_str()),
            (labels::TENANCY, if is_dedicated(claim) { "dedicated" } else { "default" }),
            (labels::NODE_CLASS, claim.node_class()),
        ];
        all.extend(known.map(|(key, value)| (key.into(), value.into())));
        all
    }
}

pub(super) fn next(cluster: &Snapshot, claim: &Claim, facts: &Facts, policy: Policy, now: Timestamp) -> Option<Step> {
    let age = now.duration_since(claim.created());
    let say = |kind, verdict| status_with(claim, [(kind, verdict)], now).map(Step::SetStatus);
    if !claim.is_launched() {
        return match &facts.launch {
            LaunchState::Refused(cause) if claim.gang.is_none() => Some(Step::Retire(cause.clone())),
            _ if age >= LAUNCH_TIMEOUT => Some(Step::Retire(Cause::LaunchTimeout)),
            // It stays to tell whoever buys for its gang what was refused.
            LaunchState::Refused(cause) => say(conditions::LAUNCHED, refusal(cause)),
            _ => {
                let verdicts = [(LAUNCHING, ConditionState::yes()), (conditions::LAUNCHED, facts.failure.clone()?)];
                status_with(claim, verdicts, now).map(Step::SetStatus)
            }
        };
    }
    let mut nodes = cluster.nodes_of(claim);
    let node = nodes.next();
    if !claim.is(conditions::REGISTERED) {
        let is_late = age >= REGISTRATION_TIMEOUT;
        if conditions::is_false(claim.conditions(), conditions::REGISTERED) {
            return is_late.then_some(Step::Retire(Cause::RegistrationTimeout));
        } else if nodes.next().is_some() {
            return say(
                conditions::REGISTERED,
                ConditionState::no("MultipleNodesFound", "Several Nodes have its provider id"),
            );
        } else if node.is_none() && is_late {
            return say(
                conditions::REGISTERED,
                ConditionState::no("RegistrationTimeout", "No Node joined within 15 minutes"),
            );
        } else if is_late
            && node.is_some_and(|node| awaits_registration(node))
            && let Some(refusal) = &facts.refusal
        {
            let message = format!("The API server refused to register its Node: {refusal}");
            return say(conditions::REGISTERED, ConditionState::no("RegistrationTimeout", message));
        }
    }
    match node {
        Some(node) if awaits_registration(node) => Some(Step::Register(registration(cluster, claim, node))),
        Some(node) if node.awaits_daemons && cordon::may_lift(cluster, claim, node, facts.clear_since, now) => {
            Some(Step::Uncordon(node.clone()))
        }
        Some(node) if is_useless(cluster, claim, node, policy, now) => Some(Step::Retire(Cause::Unfit)),
        Some(node) if claim.is_initialized() => {
            say(conditions::CONSISTENT_STATE_FOUND, consistency(cluster, claim, node))
        }
        None if claim.is_initialized() && is_abandoned(claim, now) => Some(Step::Retire(Cause::NodeNotFound)),
        None if claim.is_initialized() => say(conditions::CONSISTENT_STATE_FOUND, node_not_found()),
        _ if is_stuck(cluster, claim, node, policy, now) => Some(Step::Retire(Cause::InitializationTimeout)),
        Some(node) => initialize(cluster, claim, node, now),
        None if claim.is(conditions::REGISTERED) => say(conditions::INITIALIZED, node_not_found()),
        None => None,
    }
}

fn refusal(cause: &Cause) -> ConditionState {
    let (obstacle, why) = match cause {
        Cause::InsufficientCapacity(why) => (Obstacle::InsufficientCapacity, why.as_str()),
        Cause::OverLimit(why) => (Obstacle::LimitExceeded, why.as_str()),
        Cause::ClassNotReady(why) => (Obstacle::LaunchFailed, why.as_str()),
        other => (Obstacle::LaunchFailed, other.label()),
    };
    ConditionState::no(obstacle.name(), why)
}

/// A kubelet that restarts makes its Node again, so a Node that has vanished gets as long as a new one.
fn is_abandoned(claim: &Claim, now: Timestamp) -> bool {
    conditions::get(claim.conditions(), conditions::CONSISTENT_STATE_FOUND).is_some_and(|found| {
        found.reason == NODE_NOT_FOUND && now.duration_since(found.last_transition_time.0) >= REGISTRATION_TIMEOUT
    })
}

/// Also true of a Node that its kubelet has made again.
fn awaits_registration(node: &Node) -> bool {
    !node.labels.contains_key(labels::REGISTERED)
        || node.taints.iter().any(|taint| taint.is_same(&Taint::unregistered()))
}

fn registration(cluster: &Snapshot, claim: &Claim, node: &Arc<Node>) -> Registration {
    let mut taints = node.taints.clone();
    taints.retain(|taint| !taint.is_same(&Taint::unregistered()));
    if node.labels.get(labels::DO_NOT_SYNC_TAINTS).is_none_or(|value| value != "true") {
        let spec = &claim.object.spec;
        for taint in spec.taints.iter().chain(spec.startup_taints.iter().filter(|_| !claim.is_initialized())) {
            if !taints.iter().any(|own| own.is_same(taint)) {
                taints.push(taint.clone());
            }
        }
    }
    let mut labels = claim.labels.clone();
    labels.insert(labels::REGISTERED.into(), "true".into());
    let cordon = cordon::is_due(cluster, claim, node, closure(claim, node, &taints).is_none());
    taints.extend(cordon.then(Taint::cordon));
    if claim.is_initialized() || (!cordon && obstacle(cluster, claim, node, &taints).is_none()) {
        labels.insert(labels::INITIALIZED.into(), "true".into());
    }
    Registration { node: node.clone(), labels, taints, cordon }
}

fn initialize(cluster: &Snapshot, claim: &Claim, node: &Arc<Node>, now: Timestamp) -> Option<Step> {
    let mut verdicts = vec![(conditions::REGISTERED, ConditionState::yes())];
    match obstacle(cluster, claim, node, &node.taints) {
        Some(verdict) => verdicts.push((conditions::INITIALIZED, verdict)),
        None if !node.labels.contains_key(labels::INITIALIZED) => return Some(Step::MarkInitialized(node.clone())),
        None => verdicts.extend([
            (conditions::INITIALIZED, ConditionState::yes()),
            (conditions::CONSISTENT_STATE_FOUND, consistency(cluster, claim, node)),
        ]),
    }
    let mut status = status_with(claim, verdicts, now)?;
    status.node_name = Some(node.name.to_string());
    Some(Step::SetStatus(status))
}

/// Whether pods could be bound to the Node, were it not for a cordon.
pub fn is_clear(claim: &Claim, node: &Node) -> bool {
    closure(claim, node, &node.taints).is_none()
}

fn obstacle(cluster: &Snapshot, claim: &Claim, node: &Node, taints: &[Taint]) -> Option<ConditionState> {
    let cordon =
        || node.awaits_daemons.then(|| ConditionState::unknown("AwaitingDaemonSets", "Its DaemonSets are being bound"));
    let drivers = || {
        let driver = *unpublished_drivers(cluster, claim, node).first()?;
        Some(ConditionState::unknown(
            "DRADriverPoolsNotPublished",
            format!("Driver {driver} has published no devices yet"),
        ))
    };
    closure(claim, node, taints).or_else(cordon).or_else(drivers).or_else(|| {
        let name = *unregistered_resources(cluster, claim, node).first()?;
        Some(ConditionState::unknown("ResourceNotRegistered", format!("The Node does not offer {name} yet")))
    })
}

fn closure(claim: &Claim, node: &Node, taints: &[Taint]) -> Option<ConditionState> {
    let is_startup = |taint: &&Taint| claim.object.spec.startup_taints.iter().any(|own| own.is_same(taint));
    if !node.is_ready() {
        Some(ConditionState::unknown("NodeNotReady", "The Node is not Ready"))
    } else if let Some(taint) = taints.iter().find(is_startup) {
        Some(ConditionState::unknown("StartupTaintsExist", format!("The Node still has startup taint {taint}")))
    } else {
        let taint = taints.iter().find(|taint| taint.is_ephemeral())?;
        Some(ConditionState::unknown("KnownEphemeralTaintsExist", format!("The Node still has taint {taint}")))
    }
}

fn serves(cluster: &Snapshot, node: &Node) -> bool {
    cluster.pods_on(&node.name).iter().any(|pod| pod.is_reschedulable())
}

/// Whether its pool allows no replacement at all.
fn is_frozen(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> bool {
    let usage = || Usage::idle(cluster.claims_in(&claim.pool).count());
    cluster.pools.get(&claim.pool).is_some_and(|pool| usage().limit(cluster, pool, Reason::Drifted, now) == 0)
}

/// A Node that took none of its pods gets as long as one that does not initialize, in which to be looked at or mended.
/// One that is found empty much later has probably been of use meanwhile.
fn is_useless(cluster: &Snapshot, claim: &Claim, node: &Node, policy: Policy, now: Timestamp) -> bool {
    let is_due = |(since, limit): (Timestamp, Duration)| {
        Duration::try_from(now.duration_since(since)).is_ok_and(|age| (limit..limit.saturating_mul(2)).contains(&age))
    };
    claim.annotation(labels::annotations::UNFIT).is_some()
        && claim.true_since(conditions::INITIALIZED).zip(policy.initialization_timeout).is_some_and(is_due)
        && cluster.pods_on(&node.name).iter().all(|pod| pod.is_terminal() || pod.class.is_tied_to_node())
        && !node.do_not_disrupt
        && !is_frozen(cluster, claim, now)
}

/// A Ready Node that runs the pods it was bought for never is. Those that serve only others go one at a time, and stay
/// while they are protected, or while their pool allows no replacement at all.
fn is_stuck(cluster: &Snapshot, claim: &Claim, node: Option<&Arc<Node>>, policy: Policy, now: Timestamp) -> bool {
    let waited = claim.true_since(conditions::REGISTERED).zip(policy.initialization_timeout);
    let is_spared = |node: &Arc<Node>| {
        let is_protected = || cluster.pods_on(&node.name).iter().any(|pod| pod.is_active() && pod.is_protected(now));
        let is_held = || policy.is_shrinking || is_protected() || is_frozen(cluster, claim, now);
        let delivers = || node.is_ready() && !delivery::leaves_pods_waiting(cluster, claim, node, now);
        node.do_not_disrupt || (serves(cluster, node) && (delivers() || is_held()))
    };
    waited.is_some_and(|(since, limit)| since.checked_add(limit).is_ok_and(|end| now >= end))
        && node.is_none_or(|node| obstacle(cluster, claim, node, &node.taints).is_some())
        && !node.is_some_and(is_spared)
}

fn consistency(cluster: &Snapshot, claim: &Claim, node: &Node) -> ConditionState {
    let is_short = |name: &&SmolStr| {
        i128::from(node.capacity.get(name)) * 10 < i128::from(claim.capacity.get(name)) * 9
            && !cluster.devices.serves(name)
    };
    match claim.requests.iter().filter(|&(_, amount)| amount > 0).map(|(name, _)| name).find(is_short) {
        Some(name) => {
            ConditionState::no("ConsistencyCheckFailed", format!("The Node has under 90% of the expected {name}"))
        }
        None => ConditionState::yes(),
    }
}

fn node_not_found() -> ConditionState {
    ConditionState::unknown(NODE_NOT_FOUND, "No Node has its provider id")
}
