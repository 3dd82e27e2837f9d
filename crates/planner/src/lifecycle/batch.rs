//! Turns a pool's unlaunched claims into as few fleet requests as their differences allow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use joiner_api::conditions::ConditionState;
use joiner_api::labels::annotations::MIN_VALUES_RELAXED;
use joiner_api::{EC2NodeClass, Operator, Requirement, Resources, conditions};
use smol_str::SmolStr;

use super::admission::{Admission, LimitsLeft, is_superseded};
use super::options::{Availability, LaunchOptions, NoOptions};
use super::step::Cause;
use crate::catalog::{Market, TypeTable};
use crate::model::{Claim, Ticket};
use crate::{Catalog, Snapshot};

/// A ticket that cannot be written voids those of its whole batch, so a batch stays small enough to try again.
const LARGEST_BATCH: usize = 100;

/// Claims that any instance of one fleet request would serve.
#[derive(Debug, Clone)]
pub struct Batch {
    pub claims: Vec<Arc<Claim>>,
    pub class: Arc<EC2NodeClass>,
    pub options: LaunchOptions,
    /// The most that one instance can take of each resource that the pool limits.
    pub charge: Resources,
}

/// A claim in no list waits for room.
#[derive(Debug, Default)]
pub struct Intake {
    /// In the order of their first claims.
    pub batches: Vec<Batch>,
    pub refused: Vec<(Arc<Claim>, Cause)>,
    /// Nothing that their class sells would do. That may only mean that the catalog lags the class.
    pub unmatched: Vec<(Arc<Claim>, Cause)>,
    /// They wait for their class to be resolved.
    pub unresolved: Vec<(Arc<Claim>, ConditionState)>,
}

/// All that admission reads.
pub struct Admitter<'a> {
    pub cluster: &'a Snapshot,
    pub catalog: &'a Catalog,
    pub pool: &'a str,
    /// By class, for claims that their pool's market does not serve.
    pub type_tables: &'a BTreeMap<SmolStr, Arc<TypeTable>>,
    /// By claim, for the launches under way.
    pub charges: &'a BTreeMap<SmolStr, Resources>,
    /// By pool, for those that planned the claims.
    pub epochs: &'a BTreeMap<SmolStr, u32>,
    pub relax_min_values: bool,
}

impl Admitter<'_> {
    /// Earlier claims get the pool's headroom first.
    pub fn admit(&self, claims: &[Arc<Claim>]) -> Intake {
        let mut limits_left =
            LimitsLeft::new(self.cluster, self.catalog, self.pool, |claim| self.charges.get(&claim.name).cloned());
        let (mut intake, mut markets) = (Intake::default(), BTreeMap::new());
        for claim in claims {
            if Ticket::of(claim).is_none() && is_superseded(claim, |pool| self.epochs.get(pool).copied()) {
                intake.refused.push((claim.clone(), Cause::Superseded));
                continue;
            }
            let class = match self.class(claim) {
                Ok(class) => class,
                Err(cause) => {
                    intake.refused.push((claim.clone(), cause));
                    continue;
                }
            };
            let market = markets.entry(claim.node_class()).or_insert_with(|| self.market(claim));
            let Some((class, market)) = class.zip(market.as_ref()) else {
                let why = format!("EC2NodeClass {} is not resolved yet", claim.node_class());
                intake.unresolved.push((claim.clone(), ConditionState::unknown("NodeClassReadinessUnknown", why)));
                continue;
            };
            match limits_left.admit(&self.steered(claim, market), self.availability(market)) {
                Admission::Admitted(options) => intake.seat(claim, class, options, &limits_left),
                Admission::Wait => {}
                Admission::Refused(why @ NoOptions::NothingFits) => intake.unmatched.push((claim.clone(), why.into())),
                Admission::Refused(why) => intake.refused.push((claim.clone(), why.into())),
            }
        }
        // The rest of its gang would only be given back.
        let lacking = intake.refused.iter().chain(&intake.unmatched).map(|(claim, _)| claim);
        let lacking = lacking.chain(intake.unresolved.iter().map(|(claim, _)| claim));
        let broken: BTreeSet<_> = lacking.filter_map(|claim| claim.gang.as_ref()).collect();
        intake.batches.retain(|batch| batch.claims[0].gang.as_ref().is_none_or(|gang| !broken.contains(gang)));
        intake
    }

    /// A request for a launch that may never have been sent. Whatever it buys must suit each of these claims.
    pub fn rebuild(&self, ticket: &Ticket, claims: &[Arc<Claim>]) -> Option<Batch> {
        let first = claims.first()?;
        let (class, market, charge) = (self.class(first).ok()??, self.market(first)?, ticket.charge());
        let mut options = self.availability(&market).options(first, &charge).ok()?;
        for claim in &claims[1..] {
            let own = self.availability(&market).options(claim, &charge).ok()?;
            options.choices.retain(|choice| {
                own.capacity_type == options.capacity_type
                    && own.partition == options.partition
                    && own.choices.contains(choice)
            });
        }
        (!options.choices.is_empty()).then(|| Batch { claims: claims.to_vec(), class: class.clone(), options, charge })
    }

    /// The claim, kept from what the pool's last wasted machine had, as far as that leaves it a choice.
    fn steered(&self, claim: &Arc<Claim>, market: &Market) -> Arc<Claim> {
        let sold_as =
            |claim: &Claim| self.availability(market).options(claim, &Resources::default()).map(|it| it.capacity_type);
        let avoided = self.cluster.setbacks(self.pool).avoided(self.cluster, claim);
        avoided.fold(claim.clone(), |claim, (key, value)| {
            let mut narrower = Claim::clone(&claim);
            narrower.requirements.add(key, Requirement::new(Operator::NotIn, [value.clone()]));
            if sold_as(&narrower) == sold_as(&claim) { Arc::new(narrower) } else { claim }
        })
    }

    /// `None` while the class's status does not yet speak of its spec.
    fn class(&self, claim: &Claim) -> Result<Option<&Arc<EC2NodeClass>>, Cause> {
        let refuse = |why: &str| Cause::ClassNotReady(format!("EC2NodeClass {} {why}", claim.node_class()));
        let class = self.cluster.node_classes.get(claim.node_class()).ok_or_else(|| refuse("does not exist"))?;
        if class.metadata.deletion_timestamp.is_some() {
            return Err(refuse("is being deleted"));
        }
        let ready = class.status.as_ref().and_then(|status| conditions::get(&status.conditions, conditions::READY));
        match ready.filter(|ready| ready.observed_generation == class.metadata.generation) {
            Some(ready) if ready.status == "False" => Err(refuse(&format!("is not ready: {}", ready.message))),
            ready => Ok(ready.filter(|ready| ready.status == "True").map(|_| class)),
        }
    }

    fn market(&self, claim: &Claim) -> Option<Arc<Market>> {
        match self.cluster.pools.get(self.pool).filter(|pool| pool.node_class() == claim.node_class()) {
            Some(pool) => self.catalog.market(&pool.name).cloned(),
            None => {
                let types = self.type_tables.get(claim.node_class())?.types().iter().map(|kind| (**kind).clone());
                Some(Arc::new(Market::at_list_price(types.collect())))
            }
        }
    }

    fn availability<'a>(&'a self, market: &'a Market) -> Availability<'a> {
        Availability::in_market(market, self.cluster.pools.get(self.pool), self.catalog, self.relax_min_values)
    }
}

impl Intake {
    fn seat(
        &mut self,
        claim: &Arc<Claim>,
        class: &Arc<EC2NodeClass>,
        options: LaunchOptions,
        limits_left: &LimitsLeft,
    ) {
        let has_room = |batch: &&mut Batch| batch.claims.len() < LARGEST_BATCH;
        // A batch passes the check of a cap or gives way as a whole, so its claims must have the same credit.
        let counts_alike = |other: &Claim| !limits_left.has_caps() || other.replaces == claim.replaces;
        let suits = |batch: &&mut Batch| {
            batch.options == options && boots_alike(&batch.claims[0], claim) && counts_alike(&batch.claims[0])
        };
        match self.batches.iter_mut().filter(has_room).find(suits) {
            Some(batch) => batch.claims.push(claim.clone()),
            None => {
                let charge = options.charge(limits_left.limits());
                self.batches.push(Batch { claims: vec![claim.clone()], class: class.clone(), options, charge });
            }
        }
    }
}

/// Requests and seats play no part: they have done their work in narrowing the options.
fn boots_alike(one: &Claim, other: &Claim) -> bool {
    let (ours, theirs) = (&one.object.spec, &other.object.spec);
    let devices = |claim: &Claim| (claim.needs_efa(), claim.needs_enclave());
    (&one.labels, &one.gang) == (&other.labels, &other.gang)
        && (&ours.node_class_ref, &ours.taints) == (&theirs.node_class_ref, &theirs.taints)
        && ours.startup_taints == theirs.startup_taints
        && one.annotation(MIN_VALUES_RELAXED) == other.annotation(MIN_VALUES_RELAXED)
        && devices(one) == devices(other)
}

impl From<NoOptions> for Cause {
    fn from(why: NoOptions) -> Self {
        match why {
            NoOptions::OverLimit(_) | NoOptions::OverCap(_) => Self::OverLimit(why.to_string()),
            _ => Self::InsufficientCapacity(why.to_string()),
        }
    }
}
