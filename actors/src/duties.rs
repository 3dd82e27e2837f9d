//! The Duties actor: the cluster-wide work of whichever replica holds the duties Lease.

mod class;
mod class_news;
pub(crate) mod class_status;
mod garbage;
mod health;
mod overlay;
mod reserved;
mod stale_hints;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, SpawnHandle, StreamHandler, WrapFuture};
use joiner_cloud::Cloud;
use joiner_cluster::{Changes, Kind, Tenure};
use joiner_planner::backoff::Backoff;
use smol_str::SmolStr;
use tracing::error;

use crate::Stock;

pub(crate) struct Duties {
    tenure: Tenure,
    cloud: Arc<dyn Cloud>,
    stock: Stock,
    /// Whether classes may select capacity reservations.
    reserves: bool,
    classes: BTreeMap<SmolStr, Schedule>,
}

/// Each class is tended on its own schedule, so a slow lookup delays no other.
#[derive(Default)]
struct Schedule {
    is_running: bool,
    /// The class changed while the round ran.
    is_stale: bool,
    failures: u32,
    next: Option<SpawnHandle>,
}

impl Actor for Duties {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(self.tenure.kube().subscribe([Kind::NodeClasses.any()]));
        ctx.spawn(overlay::report_verdicts(self.tenure.clone(), self.stock.clone()).into_actor(self));
        ctx.spawn(garbage::collect(self.tenure.clone(), self.cloud.clone()).into_actor(self));
        ctx.spawn(garbage::sweep(self.tenure.clone(), self.cloud.clone()).into_actor(self));
        ctx.spawn(stale_hints::clear(self.tenure.clone()).into_actor(self));
        ctx.spawn(reserved::watch(self.tenure.clone(), self.cloud.clone()).into_actor(self));
        ctx.spawn(health::watch(self.tenure.clone(), self.cloud.clone()).into_actor(self));
    }
}

impl StreamHandler<Changes> for Duties {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.tenure.kube().snapshot();
        for name in cluster.node_classes.keys().filter(|_| changes.everything).chain(changes.keys(Kind::NodeClasses)) {
            self.tend(name.clone(), ctx);
        }
    }
}

impl Duties {
    pub fn new(tenure: &Tenure, cloud: Arc<dyn Cloud>, stock: Stock, reserves: bool) -> Self {
        Self { tenure: tenure.clone(), cloud, stock, reserves, classes: BTreeMap::new() }
    }

    fn tend(&mut self, name: SmolStr, ctx: &mut Context<Self>) {
        let round = self.classes.entry(name.clone()).or_default();
        round.is_stale = round.is_running;
        if round.is_running {
            return;
        }
        if let Some(timer) = round.next.take() {
            ctx.cancel_future(timer);
        }
        let Some(class) = self.tenure.kube().snapshot().node_classes.get(&name).cloned() else {
            self.classes.remove(&name);
            return;
        };
        round.is_running = true;
        let tending = class::tend(self.tenure.clone(), self.cloud.clone(), class, self.reserves);
        ctx.spawn(tending.into_actor(self).map(move |outcome, this, ctx| {
            let round = this.classes.entry(name.clone()).or_default();
            round.failures = if outcome.is_ok() { 0 } else { round.failures + 1 };
            let wait = outcome.unwrap_or_else(|error| {
                if !error.is_routine() {
                    error!(%error, ec2nodeclass = %name, "Reconciler error");
                }
                Backoff::new(Duration::from_millis(500), Duration::from_secs(30)).doubled(round.failures)
            });
            let wait = if round.is_stale { Duration::from_millis(50) } else { this.tenure.kube().dice().jitter(wait) };
            round.is_running = false;
            round.next = Some(ctx.run_later(wait, move |this, ctx| {
                this.classes.entry(name.clone()).or_default().next = None;
                this.tend(name, ctx);
            }));
        }));
    }
}
