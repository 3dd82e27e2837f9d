//! The Catalog actor: what each pool can buy, kept current as prices, classes, pools and overlays change.

mod stock;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, StreamHandler, WrapFuture};
use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::EC2NodeClassSpec;
use joiner_planner::catalog::Shelf;
use joiner_planner::{Catalog, Snapshot};
use serde_json::json;
use smol_str::SmolStr;
use tracing::error;

pub(crate) use self::stock::{Fact, Stock};
use crate::{Changes, Kind, Object, Replica, Tenure};

const REFRESH_EVERY: Duration = Duration::from_hours(12);
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LAST_RETRY: Duration = Duration::from_mins(15);

pub(crate) fn start(replica: &Replica, life: &Tenure) {
    life.start(Cataloguer {
        replica: replica.clone(),
        loads: 0,
        retry: FIRST_RETRY,
        built: Some(Built::default()),
        stale: false,
    });
    life.spawn(stock::expire_facts(replica.clone()));
}

struct Cataloguer {
    replica: Replica,
    /// How many times the cloud has loaded its types and prices.
    loads: u64,
    retry: Duration,
    /// `None` while a build has it.
    built: Option<Built>,
    stale: bool,
}

/// What the current catalog was made from.
#[derive(Default)]
struct Built {
    loads: u64,
    shelves_by_shape: BTreeMap<String, Arc<Shelf>>,
    /// The uid and generation of each pool and overlay, and the shape of each class.
    inputs: Vec<(SmolStr, String)>,
}

impl Actor for Cataloguer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(
            self.replica.subscribe([Kind::Pools, Kind::NodeClasses, Kind::Overlays, Kind::Sync].map(Kind::any)),
        );
        self.refresh(ctx);
    }
}

impl StreamHandler<Changes> for Cataloguer {
    fn handle(&mut self, _: Changes, ctx: &mut Context<Self>) {
        self.build(ctx);
    }
}

impl Cataloguer {
    fn refresh(&mut self, ctx: &mut Context<Self>) {
        let cloud = self.replica.cloud().clone();
        ctx.spawn(async move { cloud.refresh_catalog().await }.into_actor(self).map(|outcome, this, ctx| {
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
            this.loads += 1;
            this.build(ctx);
            ctx.run_later(this.replica.jitter(wait), Self::refresh);
        }));
    }

    fn build(&mut self, ctx: &mut Context<Self>) {
        self.stale = true;
        let can_build = self.loads > 0 && self.replica.is_synced();
        let Some(built) = self.built.take_if(|_| can_build) else { return };
        self.stale = false;
        let (replica, loads) = (self.replica.clone(), self.loads);
        let building = async move { replica.clone().compute(move || built.update(&replica, loads)).await };
        ctx.spawn(building.into_actor(self).map(|built, this, ctx| {
            this.built = Some(built);
            if this.stale {
                this.build(ctx);
            }
        }));
    }
}

impl Built {
    fn update(mut self, replica: &Replica, loads: u64) -> Self {
        let cluster = replica.snapshot();
        let shapes: Vec<_> = cluster.node_classes.iter().map(|(name, class)| (name.clone(), shape(class))).collect();
        let inputs = generations(&cluster).chain(shapes.iter().cloned()).collect();
        if loads != self.loads {
            self.shelves_by_shape.clear();
        } else if inputs == self.inputs {
            return self;
        }
        let mut shelves = BTreeMap::new();
        for (name, shape) in &shapes {
            let stock = || Arc::new(Shelf::new(replica.cloud().instance_types(&cluster.node_classes[name])));
            shelves.insert(name.clone(), self.shelves_by_shape.entry(shape.clone()).or_insert_with(stock).clone());
        }
        self.shelves_by_shape.retain(|kept, _| shapes.iter().any(|(_, shape)| shape == kept));
        replica.0.stock.install(Catalog::new(&cluster, &shelves, replica.settings().gates.node_overlay), shelves);
        Self { loads, inputs, ..self }
    }
}

fn generations(cluster: &Snapshot) -> impl Iterator<Item = (SmolStr, String)> {
    let pools = cluster.pools.values().map(|pool| (pool.target().uid, pool.object.metadata.generation));
    let overlays = cluster.overlays.values().map(|overlay| (overlay.target().uid, overlay.metadata.generation));
    pools.chain(overlays).map(|(uid, generation)| (uid, generation.unwrap_or(0).to_string()))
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
