//! The Cataloguer: what each pool can buy, kept current as prices, classes, pools and overlays change.

mod prices;
mod publisher;
mod surveys;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, SpawnHandle, StreamHandler, WrapFuture};
use futures::StreamExt;
use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::EC2NodeClassSpec;
use joiner_cloud::{Cloud, Survey};
use joiner_cluster::{Changes, Kind, Kube, Object};
use joiner_planner::Snapshot;
use joiner_planner::backoff::Backoff;
use joiner_planner::catalog::{Sightings, Sizes, TypeTable};
use serde_json::json;
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::error;

use self::prices::Prices;
use self::publisher::Publisher;
use self::surveys::Surveys;
use crate::messages::{Heard, Learnt, Unmatched};
use crate::planning::{Planner, alone};
use crate::stock::Published;
use crate::{Ownership, Settings};

/// As under Karpenter. Types and list prices change seldom, and loading them takes many calls.
const REFRESH_EVERY: Duration = Duration::from_hours(12);
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LAST_RETRY: Duration = Duration::from_mins(15);
/// A cloud has types from the start, so a slow first refresh is not waited for.
const FIRST_LOAD: Duration = Duration::from_secs(2);
/// Nodes that join together then cost one new catalog, and not one for each type. One that falls short does not wait.
const LEARN_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Cataloguer {
    kube: Kube,
    cloud: Arc<dyn Cloud>,
    planner: Planner,
    /// Only the holder of the duties tells of zonal shifts.
    ownership: Ownership,
    prices: Prices,
    applies_overlays: bool,
    publisher: Publisher,
    /// Runs out with the next fact.
    expiry: Option<SpawnHandle>,
    /// Refreshes in a row that failed.
    failures: u32,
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
    tables: Option<Tables>,
}

/// By the shape of the classes that they serve, their survey, and the sizes that their Nodes have shown.
type Tables = BTreeMap<(String, Survey, Sizes), Arc<TypeTable>>;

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
            self.kube.subscribe([Kind::Pools, Kind::NodeClasses, Kind::Overlays, Kind::Sync].map(Kind::any)),
        );
        ctx.spawn(self.prices.clone().keep().into_actor(self));
        ctx.add_stream(self.kube.subscribe([Kind::Nodes.any()]).map(|changes| Joined(changes.claims)));
        ctx.run_interval(LEARN_EVERY, |this, ctx| {
            let cluster = this.kube.snapshot();
            this.learn(&cluster);
            this.survey(&cluster, ctx);
            this.surveys.announce_shifts(&this.kube, &cluster, this.ownership.holds_duties());
            this.build(ctx);
        });
        ctx.run_later(FIRST_LOAD, |this, ctx| {
            if this.wanted.loads == 0 {
                (this.wanted.loads, this.wanted.late_prices) = (1, this.prices.late());
            }
            this.build(ctx);
        });
        self.refresh(ctx);
    }
}

impl StreamHandler<Changes> for Cataloguer {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.kube.snapshot();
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
        let (cluster, catalog, now) = (self.kube.snapshot(), self.publisher.catalog(), self.kube.now());
        let mut claims = names.iter().filter_map(|name| cluster.claims().get(name));
        if claims.any(|claim| claim.awaits_verdict(now) && catalog.overrates(&cluster, claim)) {
            self.learn(&cluster);
            self.build(ctx);
        }
    }
}

impl Handler<Learnt> for Cataloguer {
    type Result = ();

    fn handle(&mut self, Learnt(facts): Learnt, ctx: &mut Context<Self>) {
        self.publisher.change_facts(|all| facts.into_iter().for_each(|(fact, lasts)| all.learn(fact, lasts)));
        self.apply_facts(ctx);
    }
}

impl Handler<Unmatched> for Cataloguer {
    type Result = ();

    /// The claim's planner may never have seen the Nodes that are remembered here, and would plan it again for ever.
    fn handle(&mut self, Unmatched(class): Unmatched, ctx: &mut Context<Self>) {
        self.sightings.forget(&class);
        self.learn(&self.kube.snapshot());
        self.build(ctx);
    }
}

impl Handler<Heard> for Cataloguer {
    type Result = ();

    fn handle(&mut self, Heard { origin, facts }: Heard, ctx: &mut Context<Self>) {
        self.publisher.change_facts(|all| all.hear(&origin, facts.as_deref()));
        self.apply_facts(ctx);
    }
}

impl Cataloguer {
    pub fn new(
        kube: Kube,
        cloud: Arc<dyn Cloud>,
        planner: Planner,
        ownership: Ownership,
        settings: &Settings,
        stock: watch::Sender<Published>,
    ) -> Self {
        Self {
            prices: Prices::new(&kube, &cloud, settings),
            applies_overlays: settings.gates.node_overlay,
            publisher: Publisher::new(&kube, stock),
            kube,
            cloud,
            planner,
            ownership,
            expiry: None,
            failures: 0,
            sightings: Sightings::default(),
            surveys: Surveys::default(),
            follows_claims: false,
            is_owed: false,
            wanted: Inputs::default(),
            built: Inputs::default(),
            tables: Some(Tables::new()),
        }
    }

    fn apply_facts(&mut self, ctx: &mut Context<Self>) {
        let next = self.publisher.apply_facts();
        let timer = next.map(|at| ctx.run_later(at - Instant::now(), Self::apply_facts));
        if let Some(earlier) = std::mem::replace(&mut self.expiry, timer) {
            ctx.cancel_future(earlier);
        }
    }

    fn refresh(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(self.prices.clone().refresh().into_actor(self).map(|outcome, this, ctx| {
            let wait = match outcome {
                Ok(()) => {
                    this.failures = 0;
                    REFRESH_EVERY
                }
                Err(error) => {
                    error!(%error, "failed loading instance types and prices");
                    this.failures += 1;
                    Backoff::new(FIRST_RETRY, LAST_RETRY).doubled(this.failures - 1)
                }
            };
            // A failure may be partial, such as types without prices.
            this.wanted.loads += 1;
            this.wanted.late_prices = this.prices.late();
            this.build(ctx);
            ctx.run_later(this.kube.dice().jitter(wait), Self::refresh);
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
            ctx.add_stream(self.kube.subscribe([Kind::Claims.any()]));
        }
        for class in self.surveys.take_due(cluster) {
            ctx.spawn(surveys::ask(self.kube.clone(), self.cloud.clone(), class).into_actor(self).map(
                |answer, this, ctx| {
                    if this.surveys.hear(answer) {
                        this.survey(&this.kube.snapshot(), ctx);
                        this.build(ctx);
                    }
                },
            ));
        }
    }

    fn build(&mut self, ctx: &mut Context<Self>) {
        let is_due = self.wanted.loads > 0 && (self.is_owed || self.wanted != self.built) && self.kube.is_synced();
        // Built without its survey, a class would buy past its reservations, or in a zone that is shifted away from.
        if is_due && self.surveys.are_awaited() {
            self.is_owed = true;
            return self.publisher.begin_build();
        }
        let Some(mut tables) = self.tables.take_if(|_| is_due) else { return };
        if self.wanted.loads != self.built.loads {
            tables.clear();
        }
        (self.built, self.is_owed) = (self.wanted.clone(), false);
        self.publisher.begin_build();
        let (kube, cloud, planner) = (self.kube.clone(), self.cloud.clone(), self.planner.clone());
        let (inputs, applies_overlays) = (self.built.clone(), self.applies_overlays);
        let build = move || {
            let cluster = kube.snapshot();
            let (by_shape, by_class) = type_tables(&kube, &*cloud, &cluster, &inputs, tables);
            let mut catalog = planner.catalog(&cluster, &by_class, applies_overlays);
            catalog.late_prices = inputs.late_prices;
            (catalog, by_class, by_shape)
        };
        let planner = self.planner.clone();
        let building = async move { planner.compute(build).await };
        ctx.spawn(building.into_actor(self).map(|(catalog, by_class, tables), this, ctx| {
            this.publisher.install(catalog, by_class);
            this.tables = Some(tables);
            this.build(ctx);
        }));
    }
}

/// The instance types of the classes, by shape and by class. Those of `old` that still serve are not made again.
fn type_tables(
    kube: &Kube,
    cloud: &dyn Cloud,
    cluster: &Snapshot,
    inputs: &Inputs,
    mut old: Tables,
) -> (Tables, BTreeMap<SmolStr, Arc<TypeTable>>) {
    let (mut by_shape, mut by_class) = (Tables::new(), BTreeMap::new());
    for (name, class) in &cluster.node_classes {
        let mut keep = |key, fill: &dyn Fn() -> TypeTable| {
            by_shape.entry(key).or_insert_with_key(|key| old.remove(key).unwrap_or_else(|| fill().into())).clone()
        };
        let survey = inputs.surveys.get(name).cloned().unwrap_or_default();
        let sizes = inputs.sizes.get(name).cloned().unwrap_or_default();
        let types = || survey.apply(class, cloud.instance_types(class));
        let estimate = || TypeTable::new(alone(kube, "catalog", Some(&**class), types));
        let estimates = keep((shape(class), survey.clone(), Sizes::default()), &estimate);
        by_class.insert(name.clone(), keep((shape(class), survey, sizes.clone()), &|| sizes.correct(&estimates)));
    }
    (by_shape, by_class)
}

/// All of a class but what is known not to affect its instance types. Classes of one shape share a table.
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
    json!([spec, status, class.gpu_sharing().ok()]).to_string()
}
