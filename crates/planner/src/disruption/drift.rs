//! Whether a claim still matches its pool and node class.
//!
//! Drift replaces machines, so what cannot be judged is never drift.

mod daemons;
mod edits;
mod expiry;
mod timetable;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::labels::{self, annotations};
use joiner_api::tuning::{EXPIRE_AFTER, SPOT_REPLACE_ON_ADVICE};
use joiner_api::{CapacityType, EC2NodeClass, Requirements, conditions, hash};
use smol_str::SmolStr;

pub use self::daemons::{Refused, daemons_since_is_due, room_for};
pub(super) use self::edits::edits;
pub use self::expiry::expires_gently;
pub use self::timetable::Timetable;
use crate::model::{Claim, Fault, Key, Miss, Pool};
use crate::{Catalog, Snapshot};

/// A younger claim may be of a type that this replica's catalog has yet to hear of.
const CATALOG_LAG: SignedDuration = SignedDuration::from_hours(1);
/// Drift that shows sooner after a node has initialized may well have been there from its launch.
const INFANCY: SignedDuration = SignedDuration::from_mins(5);

pub(crate) const TEMPLATE: &str = "NodePoolDrifted";
const REQUIREMENTS: &str = "RequirementsDrifted";
const INSTANCE_TYPE: &str = "InstanceTypeNotFound";
pub(crate) const NODE_CLASS: &str = "NodeClassDrift";
const IMAGE: &str = "AMIDrift";
const SECURITY_GROUPS: &str = "SecurityGroupDrift";
const SUBNET: &str = "SubnetDrift";
const RESERVATION: &str = "CapacityReservationDrift";
const PLACEMENT_GROUP: &str = "PlacementGroupDrift";
const ADVISED: &str = "RebalanceAdvised";
const EXPIRED: &str = "Expired";
const EXPIRING: &str = "Expiring";
const DAEMON_SET: &str = "DaemonSetDrift";
/// The reasons that Karpenter gives too, and that can be found again without its hashes.
pub(crate) const UNHASHED: [&str; 7] =
    [REQUIREMENTS, INSTANCE_TYPE, IMAGE, SECURITY_GROUPS, SUBNET, RESERVATION, PLACEMENT_GROUP];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Drift {
    #[error("the NodePool's template has changed")]
    Template,
    #[error("the NodePool's requirement on {key} is no longer met")]
    Requirements { key: SmolStr },
    #[error("{instance_type} is no longer offered in this zone and capacity type")]
    InstanceType { instance_type: SmolStr },
    #[error("the EC2NodeClass has changed")]
    NodeClass,
    #[error("the node runs {running}, and the EC2NodeClass now selects {}", selected.as_deref().unwrap_or("no image for its type"))]
    Image { running: SmolStr, selected: Option<SmolStr> },
    #[error("the EC2NodeClass now selects other security groups")]
    SecurityGroups,
    #[error("the EC2NodeClass no longer selects {subnet}")]
    Subnet { subnet: SmolStr },
    #[error("the EC2NodeClass no longer selects capacity reservation {id}")]
    Reservation { id: SmolStr },
    #[error("the EC2NodeClass no longer selects placement group {id}")]
    PlacementGroup { id: SmolStr },
    #[error("EC2 advises that the spot instance is at a raised risk of being reclaimed ({SPOT_REPLACE_ON_ADVICE})")]
    RebalanceAdvised,
    #[error("the node reached the end of its life at {at:.0} ({EXPIRE_AFTER})")]
    Expired { at: Timestamp },
    #[error("the node is replaced ahead of its expireAfter, which ends at {at:.0}")]
    Expiring { at: Timestamp },
    #[error("the node has no room for the pod of DaemonSet {set}")]
    DaemonSet { set: Key },
}

impl Drift {
    /// The reason of the `Drifted` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Template => TEMPLATE,
            Self::Requirements { .. } => REQUIREMENTS,
            Self::InstanceType { .. } => INSTANCE_TYPE,
            Self::NodeClass => NODE_CLASS,
            Self::Image { .. } => IMAGE,
            Self::SecurityGroups => SECURITY_GROUPS,
            Self::Subnet { .. } => SUBNET,
            Self::Reservation { .. } => RESERVATION,
            Self::PlacementGroup { .. } => PLACEMENT_GROUP,
            Self::RebalanceAdvised => ADVISED,
            Self::Expired { .. } => EXPIRED,
            Self::Expiring { .. } => EXPIRING,
            Self::DaemonSet { .. } => DAEMON_SET,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DriftStatus {
    Current,
    /// The drift that the claim is marked with cannot be checked for now, so the mark stays as it is.
    Unknown,
    Drifted(Drift),
}

/// What only the cloud can tell about a claim's instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InstanceFacts {
    pub subnet: SmolStr,
    pub security_groups: BTreeSet<SmolStr>,
    pub reserved: bool,
}

/// The first kind of drift that holds for a launched claim.
pub fn judge(
    cluster: &Snapshot,
    catalog: &Catalog,
    claim: &Claim,
    instance: Option<&InstanceFacts>,
    now: Timestamp,
) -> DriftStatus {
    Judge::new(cluster, catalog, now).verdict(claim, instance)
}

/// Judges many claims against one snapshot.
pub struct Judge<'a> {
    cluster: &'a Snapshot,
    catalog: &'a Catalog,
    now: Timestamp,
    refused: OnceCell<Refused<'a>>,
    timetables: RefCell<BTreeMap<SmolStr, Arc<Timetable>>>,
}

impl<'a> Judge<'a> {
    pub fn new(cluster: &'a Snapshot, catalog: &'a Catalog, now: Timestamp) -> Self {
        Self { cluster, catalog, now, refused: OnceCell::new(), timetables: RefCell::default() }
    }

    /// Spares it from working the pool's timetable out again.
    pub fn keeping_to(self, pool: &SmolStr, timetable: Arc<Timetable>) -> Self {
        self.timetables.borrow_mut().insert(pool.clone(), timetable);
        self
    }

    pub fn timetable(&self, pool: &Pool) -> Arc<Timetable> {
        let mut known = self.timetables.borrow_mut();
        known.entry(pool.name.clone()).or_insert_with(|| Timetable::of(self.cluster, pool).into()).clone()
    }

    pub fn verdict(&self, claim: &Claim, instance: Option<&InstanceFacts>) -> DriftStatus {
        let Self { cluster, catalog, now, .. } = *self;
        let Some(pool) = cluster.pools.get(&claim.pool).filter(|_| claim.is_launched()) else {
            return DriftStatus::Unknown;
        };
        let class = cluster.node_classes.get(pool.node_class());
        let both = class.zip(instance);
        let checks = [
            (TEMPLATE, template(claim, pool)),
            (REQUIREMENTS, Some(requirements(claim, pool))),
            (INSTANCE_TYPE, instance_type(claim, catalog, now)),
            (NODE_CLASS, class.and_then(|class| class_hash(claim, class))),
            (IMAGE, class.and_then(|class| image(claim, class, catalog))),
            (SECURITY_GROUPS, both.and_then(|(class, instance)| security_groups(class, instance))),
            (SUBNET, both.and_then(|(class, instance)| subnet(class, instance))),
            (RESERVATION, both.map(|(class, instance)| reservation(claim, class, instance))),
            (PLACEMENT_GROUP, class.map(|class| placement_group(claim, class, catalog))),
            (ADVISED, Some(is_advised(claim, pool).then_some(Drift::RebalanceAdvised))),
            (EXPIRED, Some(expires_gently(claim, pool).filter(|at| *at <= now).map(|at| Drift::Expired { at }))),
            (EXPIRING, Some(self.expiring(claim, pool))),
            (DAEMON_SET, self.daemon_set(claim, pool)),
        ];
        let decisive = checks.into_iter().find_map(|(reason, check)| match check {
            None => is_marked(claim, reason).then_some(DriftStatus::Unknown),
            Some(drift) => drift.map(DriftStatus::Drifted),
        });
        decisive.unwrap_or(DriftStatus::Current)
    }

    /// The mark stays, as the timetable eases with each node that goes and a command must not lose its reason.
    fn expiring(&self, claim: &Claim, pool: &Pool) -> Option<Drift> {
        let at = claim.object.spec.expire_after.after(claim.created())?;
        let is_due = || self.timetable(pool).start_of(claim).is_some_and(|start| start <= self.now);
        (is_expiring(claim) || is_due()).then_some(Drift::Expiring { at })
    }

    fn daemon_set(&self, claim: &Claim, pool: &Pool) -> Check {
        self.catalog.market(&claim.pool)?;
        let refused = self.refused.get_or_init(|| Refused::find(self.cluster));
        Some(refused.cured(self.cluster, self.catalog, claim, pool).map(|set| Drift::DaemonSet { set: set.clone() }))
    }
}

/// Set for a replacement that has just been found to need replacing itself.
pub fn drift_at_birth(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> Option<Miss> {
    let drifted = conditions::get(claim.conditions(), conditions::DRIFTED).filter(|found| found.status == "True")?;
    let (since, initialized) = (drifted.last_transition_time.0, claim.true_since(conditions::INITIALIZED)?);
    let is_infant = since.duration_since(initialized) < INFANCY && now.duration_since(since.max(initialized)) < INFANCY;
    let message = || format!("replacement {} drifted as soon as it was there ({})", claim.name, drifted.reason);
    let is_futile = is_infant && !claim.replaces.is_empty() && !is_expiring(claim);
    is_futile.then(|| Miss::of(cluster, claim, Fault::BornDrifted, message()))
}

pub(super) fn is_advised(claim: &Claim, pool: &Pool) -> bool {
    pool.tuning.spot_replace_on_advice && claim.annotation(annotations::REBALANCE_ADVISED).is_some()
}

/// Whether a DaemonSet is all that the claim is marked for. It is the last kind that is looked for.
pub(super) fn is_for_daemon_set(claim: &Claim) -> bool {
    is_marked(claim, DAEMON_SET)
}

/// Whether the claim is marked only because its `expireAfter` is near.
pub fn is_expiring(claim: &Claim) -> bool {
    is_marked(claim, EXPIRING)
}

pub(crate) fn is_marked(claim: &Claim, reason: &str) -> bool {
    conditions::get(claim.conditions(), conditions::DRIFTED).is_some_and(|mark| mark.reason == reason)
}

/// `None` when the check cannot be made, else the drift that it found, if any.
type Check = Option<Option<Drift>>;

fn template(claim: &Claim, pool: &Pool) -> Check {
    let stamp = claim.annotation(annotations::POOL_HASH).zip(claim.annotation(annotations::POOL_HASH_VERSION));
    compare(stamp, Some((&pool.hash, hash::VERSION)), Drift::Template)
}

fn class_hash(claim: &Claim, class: &EC2NodeClass) -> Check {
    let of_class = |key| class.metadata.annotations.as_ref()?.get(key).map(String::as_str);
    let stamp = claim.annotation(annotations::CLASS_HASH).zip(claim.annotation(annotations::CLASS_HASH_VERSION));
    compare(stamp, of_class(annotations::CLASS_HASH).zip(of_class(annotations::CLASS_HASH_VERSION)), Drift::NodeClass)
}

/// Each side is a hash and its version. Hashes of different versions say nothing about each other.
fn compare(stamp: Option<(&str, &str)>, current: Option<(&str, &str)>, drift: Drift) -> Check {
    let Some((hash, version)) = stamp else { return Some(None) };
    let (current, _) = current.filter(|(_, current)| *current == version)?;
    Some((hash != current).then_some(drift))
}

fn requirements(claim: &Claim, pool: &Pool) -> Option<Drift> {
    let required = Requirements::from_specs(&pool.object.spec.template.spec.requirements);
    required.first_unmet(|key| claim.label(key)).map(|(key, _)| Drift::Requirements { key: key.clone() })
}

fn instance_type(claim: &Claim, catalog: &Catalog, now: Timestamp) -> Check {
    if now.duration_since(claim.created()) <= CATALOG_LAG {
        return Some(None);
    }
    let market = catalog.market(&claim.pool).filter(|market| !market.offers().is_empty())?;
    let (name, zone) = claim.label(labels::INSTANCE_TYPE).zip(claim.label(labels::ZONE))?;
    let bought = CapacityType::parse(claim.label(labels::CAPACITY_TYPE)?)?;
    // An instance outlives its reservation as an on-demand one.
    let serves = |sold| sold == bought || (bought, sold) == (CapacityType::Reserved, CapacityType::OnDemand);
    let mut offerings = market.find_type(name).into_iter().flat_map(|kind| &market.types()[kind].offerings);
    let offered = offerings.any(|offering| offering.zone == zone && serves(offering.capacity_type));
    Some((!offered).then(|| Drift::InstanceType { instance_type: name.into() }))
}

fn image(claim: &Claim, class: &EC2NodeClass, catalog: &Catalog) -> Check {
    let running = claim.object.status.as_ref()?.image_id.as_deref().filter(|id| !id.is_empty())?;
    class.status.as_ref().filter(|status| !status.amis.is_empty())?;
    let market = catalog.market(&claim.pool)?;
    let kind = &market.types()[market.find_type(claim.label(labels::INSTANCE_TYPE)?)?];
    let selected = class.image_for(&kind.labels).map(|image| image.id.as_str());
    Some(
        (selected != Some(running))
            .then(|| Drift::Image { running: running.into(), selected: selected.map(Into::into) }),
    )
}

fn security_groups(class: &EC2NodeClass, instance: &InstanceFacts) -> Check {
    let groups = &class.status.as_ref()?.security_groups;
    let selected: BTreeSet<SmolStr> = groups.iter().map(|group| group.id.as_str().into()).collect();
    let known = !selected.is_empty() && !instance.security_groups.is_empty();
    known.then(|| (selected != instance.security_groups).then_some(Drift::SecurityGroups))
}

fn subnet(class: &EC2NodeClass, instance: &InstanceFacts) -> Check {
    let subnets = &class.status.as_ref()?.subnets;
    let selected = subnets.iter().any(|subnet| instance.subnet == subnet.id);
    let known = !subnets.is_empty() && !instance.subnet.is_empty();
    known.then(|| (!selected).then(|| Drift::Subnet { subnet: instance.subnet.clone() }))
}

fn reservation(claim: &Claim, class: &EC2NodeClass, instance: &InstanceFacts) -> Option<Drift> {
    let id = claim.label(labels::RESERVATION_ID).filter(|_| instance.reserved)?;
    let status = class.status.as_ref()?;
    let listed = &status.capacity_reservations;
    // True with a message is what a controller writes that has not looked.
    let looked = conditions::get(&status.conditions, conditions::CAPACITY_RESERVATIONS_READY).is_some_and(|ready| {
        ready.status == "True" && ready.message.is_empty() && ready.observed_generation == class.metadata.generation
    });
    let unresolved = listed.is_empty() && !class.spec.capacity_reservation_selector_terms.is_empty() && !looked;
    (!unresolved && listed.iter().all(|reservation| reservation.id != id)).then(|| Drift::Reservation { id: id.into() })
}

fn placement_group(claim: &Claim, class: &EC2NodeClass, catalog: &Catalog) -> Option<Drift> {
    let id = claim.label(labels::PLACEMENT_GROUP_ID)?;
    // A change of name shows in the class's hash, and a group that is made anew under its name in the types' labels.
    let resolved = catalog.market(&claim.pool).and_then(|m| m.types().first()?.labels.get(labels::PLACEMENT_GROUP_ID));
    let selector = class.spec.placement_group_selector.as_ref();
    let kept = selector.is_some_and(|selector| selector.id.as_deref().is_none_or(|selected| selected == id));
    (!kept || resolved.is_some_and(|resolved| resolved != id)).then(|| Drift::PlacementGroup { id: id.into() })
}
