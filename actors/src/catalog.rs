//! The Catalog actor: what each pool can buy, kept current as prices, classes, pools and overlays change.

mod prices;
mod reclaims;
mod refusals;
mod stock;
mod surveys;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::StreamExt;
use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::EC2NodeClassSpec;
use joiner_cloud::Survey;
use joiner_planner::Snapshot;
use joiner_planner::catalog::{Sightings, Sizes, TypeTable};
use serde_json::json;
use smol_str::SmolStr;
use tracing::error;

pub(crate) use self::stock::{Fact, Stock};
use self::surveys::Surveys;
use crate::{Changes, Kind, Object, Replica, Tenure, containment};

const REFRESH_EVERY: Duration = Duration::from_hours(12);
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LAST_RETRY: Duration = Duration::from_mins(15);
/// A cloud has types from the start, so a slow first refresh is not waited for.
const FIRST_LOAD: Duration = Duration::from_secs(2);
/// Nodes that join together then cost one new catalog, and not one for each type. One that falls short does not wait.
const LEARN_EVERY: Duration = Duration::from_secs(5);

pub(crate) fn start(replica: &Replica, life: &Tenure) {
    let (wanted, built, shelves) = (Inputs::default(), Inputs::default(), Some(Shelves::new()));
    life.start(Cataloguer {
        replica: replica.clone(),
        retry: FIRST_RETRY,
        sightings: Sightings::default(),
        surveys: Surveys::default(),
        follows_claims: false,
        is_owed: false,
        wanted,
        built,
        shelves,
    });
    life.spawn(prices::keep(replica.clone()));
    life.spawn(stock::expire_facts(replica.clone()));
}

struct Cataloguer {
    replica: Replica,
    retry: Duration,
    sightings: Sightings,
    surveys: Surveys,
    /// Only reservations make the catalog depend on claims.
    follows_claims: bool,
    /// The stock has been told that a build is coming.
    is_owed: bool,
    wanted: Inputs,
    /// Of the current catalog, or of the one being built.
    built: Inputs,
    /// `None` while a build has them.
    shelves: Option<Shelves>,
}

/// By the shape of the classes that they serve, their survey, and the sizes that their Nodes have shown.
type Shelves = BTreeMap<(String, Survey, Sizes), Arc<TypeTable>>;

/// All that a catalog depends on. A status that merely changes, as a busy pool's does all the time, is not among it.
#[derive(Clone, Default, PartialEq)]
struct Inputs {
    /// How many times the cloud has loaded its types and prices.
    loads: u64,
    /// As of the last load.
    late_prices: BTreeSet<joiner_api::CapacityType>,
    /// The uid and generation of each pool and overlay.
    generations: Vec<(SmolStr, Option<i64>)>,
    /// By class.
    shapes: BTreeMap<SmolStr, String>,
    /// By class. Those with nothing learnt are left out.
    sizes: BTreeMap<SmolStr, Sizes>,
    /// By class. Those that say nothing are left out.
    surveys: BTreeMap<SmolStr, Survey>,
}

impl Actor for Cataloguer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(
            self.replica.subscribe([Kind::Pools, Kind::NodeClasses, Kind::Overlays, Kind::Sync].map(Kind::any)),
        );
        ctx.add_stream(self.replica.subscribe([Kind::Nodes.any()]).map(|changes| Joined(changes.claims)));
        ctx.run_interval(LEARN_EVERY, |this, ctx| {
            let cluster = this.replica.snapshot();
            this.learn(&cluster);
            this.survey(&cluster, ctx);
            this.surveys.announce_shifts(&this.replica, &cluster);
            this.build(ctx);
        });
        ctx.run_later(FIRST_LOAD, |this, ctx| {
            if this.wanted.loads == 0 {
                (this.wanted.loads, this.wanted.late_prices) = (1, prices::late(&this.replica));
            }
            this.build(ctx);
        });
        self.refresh(ctx);
    }
}

impl StreamHandler<Changes> for Cataloguer {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.replica.snapshot();
        let pools = cluster.pools.values().map(|pool| (pool.target().uid, pool.object.metadata.generation));
        let overlays = cluster.overlays.values().map(|overlay| (overlay.target().uid, overlay.metadata.generation));
        self.wanted.generations = pools.chain(overlays).collect();
        if changes.has(Kind::NodeClasses) {
            self.wanted.shapes =
                cluster.node_classes.iter().map(|(name, class)| (name.clone(), shape(class))).collect();
        }
        if changes.has(Kind::NodeClasses) || changes.has(Kind::Sync) {
            self.learn(&cluster);
        }
        self.survey(&cluster, ctx);
        self.build(ctx);
    }
}

/// The claims whose Nodes have changed.
struct Joined(BTreeSet<SmolStr>);

impl StreamHandler<Joined> for Cataloguer {
    fn handle(&mut self, Joined(names): Joined, ctx: &mut Context<Self>) {
        let (cluster, catalog, now) = (self.replica.snapshot(), self.replica.catalog(), self.replica.now());
        let mut claims = names.iter().filter_map(|name| cluster.claims().get(name));
        if claims.any(|claim| claim.awaits_verdict(now) && catalog.overrates(&cluster, claim)) {
            self.learn(&cluster);
            self.build(ctx);
        }
    }
}

impl Cataloguer {
    fn refresh(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(prices::refresh(self.replica.clone()).into_actor(self).map(|outcome, this, ctx| {
            let wait = match outcome {
                Ok(()) => {
                    this.retry = FIRST_RETRY;
                    REFRESH_EVERY
                }
                Err(error) => {
                    error!(%error, "failed loading instance types and prices");
                    let longer = (this.retry * 2).min(LAST_RETRY);
                    std::mem::replace(&mut this.retry, longer)
                }
            };
            // A failure may be partial, such as types without prices.
            this.wanted.loads += 1;
            this.wanted.late_prices = prices::late(&this.replica);
            this.build(ctx);
            ctx.run_later(this.replica.jitter(wait), Self::refresh);
        }));
    }

    fn learn(&mut self, cluster: &Snapshot) {
        self.sightings.learn(cluster);
        let by_class = cluster.node_classes.keys().map(|name| (name.clone(), self.sightings.of(name)));
        self.wanted.sizes = by_class.filter(|(_, sizes)| !sizes.is_empty()).collect();
    }

    fn survey(&mut self, cluster: &Snapshot, ctx: &mut Context<Self>) {
        self.wanted.surveys = self.surveys.current(cluster);
        if !self.follows_claims && self.surveys.count_reservations() {
            self.follows_claims = true;
            ctx.add_stream(self.replica.subscribe([Kind::Claims.any()]));
        }
        for class in self.surveys.take_due(cluster) {
            ctx.spawn(surveys::ask(self.replica.clone(), class).into_actor(self).map(|answer, this, ctx| {
                if this.surveys.hear(answer) {
                    this.survey(&this.replica.snapshot(), ctx);
                    this.build(ctx);
                }
            }));
        }
    }

    fn build(&mut self, ctx: &mut Context<Self>) {
        let is_due = self.wanted.loads > 0 && (self.is_owed || self.wanted != self.built) && self.replica.is_synced();
        // Built without its survey, a class would buy past its reservations, or in a zone that is shifted away from.
        if is_due && self.surveys.are_awaited() {
            self.is_owed = true;
            return self.replica.0.stock.begin_build();
        }
        let Some(mut shelves) = self.shelves.take_if(|_| is_due) else { return };
        if self.wanted.loads != self.built.loads {
            shelves.clear();
        }
        (self.built, self.is_owed) = (self.wanted.clone(), false);
        self.replica.0.stock.begin_build();
        let (replica, inputs) = (self.replica.clone(), self.built.clone());
        let building = async move { replica.clone().compute(move || restock(&replica, &inputs, shelves)).await };
        ctx.spawn(building.into_actor(self).map(|shelves, this, ctx| {
            this.shelves = Some(shelves);
            this.build(ctx);
        }));
    }
}

/// Installs a new catalog, and answers with the shelves that it uses.
fn restock(replica: &Replica, inputs: &Inputs, mut old: Shelves) -> Shelves {
    let (cluster, mut by_shape, mut by_class) = (replica.snapshot(), Shelves::new(), BTreeMap::new());
    for (name, class) in &cluster.node_classes {
        let mut shelve = |key, fill: &dyn Fn() -> TypeTable| {
            by_shape.entry(key).or_insert_with_key(|key| old.remove(key).unwrap_or_else(|| fill().into())).clone()
        };
        let survey = inputs.surveys.get(name).cloned().unwrap_or_default();
        let sizes = inputs.sizes.get(name).cloned().unwrap_or_default();
        let types = || survey.apply(class, replica.cloud().instance_types(class));
        let estimate = || TypeTable::new(containment::alone(replica, "catalog", Some(&**class), types));
        let estimates = shelve((shape(class), survey.clone(), Sizes::default()), &estimate);
        by_class.insert(name.clone(), shelve((shape(class), survey, sizes.clone()), &|| sizes.correct(&estimates)));
    }
    let mut catalog = containment::catalog(replica, &cluster, &by_class);
    catalog.late_prices.clone_from(&inputs.late_prices);
    replica.0.stock.install(catalog, by_class);
    by_shape
}

/// All of a class but what is known not to affect its instance types. Classes of one shape share a shelf.
fn shape(class: &EC2NodeClass) -> String {
    let spec = EC2NodeClassSpec {
        subnet_selector_terms: Vec::new(),
        security_group_selector_terms: Vec::new(),
        role: None,
        instance_profile: None,
        tags: BTreeMap::new(),
        user_data: None,
        ..class.spec.clone()
    };
    let status = class.status.as_ref().map(|status| {
        let zones: BTreeSet<_> = status.subnets.iter().map(|subnet| (&subnet.zone, &subnet.zone_id)).collect();
        let images: Vec<_> = status.amis.iter().map(|image| &image.requirements).collect();
        (zones, images, &status.capacity_reservations)
    });
    json!([spec, status]).to_string()
}
