//! The handle through which actors ask the planner: off the arbiter, on the latest view, and safe from its panics.

mod containment;

use std::sync::Arc;

use dashmap::DashMap;
use joiner_cluster::Kube;
use joiner_planner::contain::Quarantine;
use joiner_planner::model::{ClassId, Pod, PodClass};
use joiner_planner::schedule::{self, Inputs};
use joiner_telemetry::Vitals;
use smol_str::SmolStr;
use tokio::time::Instant;

use self::containment::Job;
pub(crate) use self::containment::{Guarded, admit, alone};
use crate::threads::{Lane, Threads};
use crate::{Settings, Stock};

/// Every rollout brings new classes, so the routes are forgotten when there are this many.
const MOST_CLASSES: usize = 50_000;

/// A cheap handle.
#[derive(Clone)]
pub(crate) struct Planner(Arc<Inner>);

struct Inner {
    kube: Kube,
    stock: Stock,
    settings: Arc<Settings>,
    threads: Threads,
    vitals: Vitals,
    /// Each job has its own, as a pod that one cannot move may be one that another can plan.
    quarantines: DashMap<Job, Quarantine>,
    /// Each with the revisions of the pools and of the catalog that it holds for.
    routes: DashMap<ClassId, ([u64; 2], Option<SmolStr>)>,
}

impl Planner {
    pub fn new(kube: Kube, stock: Stock, settings: Arc<Settings>, threads: Threads, vitals: Vitals) -> Self {
        let (quarantines, routes) = Default::default();
        Self(Arc::new(Inner { kube, stock, settings, threads, vitals, quarantines, routes }))
    }

    /// Runs a long computation off the arbiter. It waits behind no search for savings.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run(Lane::Urgent, work).await
    }

    /// Makes a decision on the cluster as it is when its turn comes.
    pub async fn decide<T: Send + 'static>(&self, work: impl FnOnce(Inputs) -> T + Send + 'static) -> T {
        self.run(Lane::Urgent, self.with_inputs(work)).await
    }

    /// As [`Self::decide`], for a decision that no pending pod waits for.
    pub async fn search<T: Send + 'static>(&self, work: impl FnOnce(Inputs) -> T + Send + 'static) -> T {
        self.run(Lane::Search, self.with_inputs(work)).await
    }

    /// The pool whose owner plans this class.
    pub fn route(&self, class: &PodClass) -> Option<SmolStr> {
        let Inner { kube, stock, routes, .. } = &*self.0;
        let revisions = [kube.routing_revision(), stock.revision()];
        if let Some(known) = routes.get(&class.id).filter(|known| known.0 == revisions) {
            return known.1.clone();
        }
        // A class that cannot be routed goes to the holder of the duties, whose plan finds the culprit or a pool.
        let pool = alone(kube, "routing", None::<&Pod>, || schedule::route(&kube.snapshot(), &stock.catalog(), class));
        if routes.len() > MOST_CLASSES {
            routes.clear();
        }
        routes.insert(class.id, (revisions, pool.clone()));
        pool
    }

    fn with_inputs<T, W: FnOnce(Inputs) -> T>(&self, work: W) -> impl FnOnce() -> T + use<T, W> {
        let inner = self.0.clone();
        move || {
            let Inner { kube, stock, settings, .. } = &*inner;
            work(settings.planner.inputs(&kube.snapshot(), &stock.catalog(), kube.now()))
        }
    }

    async fn run<T: Send + 'static>(&self, lane: Lane, work: impl FnOnce() -> T + Send + 'static) -> T {
        match &self.0.threads {
            Threads::Single => work(),
            Threads::Late(delay) => {
                let answer = work();
                tokio::time::sleep(delay(self.0.kube.dice().roll())).await;
                answer
            }
            Threads::Parallel { planning, .. } => {
                let (queued, vitals) = (Instant::now(), self.0.vitals.clone());
                let outcome = planning.run(lane, move || vitals.time(queued, lane.limit(), work));
                outcome.await.expect("a panic on the planning pool ends the process")
            }
        }
    }
}
