//! The Supervisor: starts the actors of each tenure that the replica wins, and hands each what it needs.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Recipient, ResponseFuture};
use futures::FutureExt;
use futures::future::join_all;
use joiner_cloud::Cloud;
use joiner_cluster::Tenure;
use joiner_planner::decide::Stage;
use joiner_planner::disruption::Reason;
use joiner_shard::Subject;

use crate::budget::Budget;
use crate::consolidation::{self, Consolidation, Steering, Timers};
use crate::disruption::{Commands, Searcher};
use crate::drift::{Detector, Drift, HealthGate};
use crate::duties::Duties;
use crate::gangs::Gangs;
use crate::interruption::Interruption;
use crate::inventory::Inventory;
use crate::lifecycle::{Launcher, Lifecycle, Scope};
use crate::messages::{Enrol, Learnt, PoolAddresses, ReadEpoch, Unmatched, Unsteer, Won};
use crate::metrics::Metrics;
use crate::planning::Planner;
use crate::provisioner::{self, Provisioner, Reporter, Scaler};
use crate::searches::Searches;
use crate::spawn::Spawn;
use crate::{Settings, Stock};

pub(crate) struct Supervisor {
    pub settings: Arc<Settings>,
    pub cloud: Arc<dyn Cloud>,
    pub stock: Stock,
    pub planner: Planner,
    pub catalog: Recipient<Learnt>,
    pub sizes: Recipient<Unmatched>,
    pub router: Recipient<Enrol>,
    pub shards: Recipient<ReadEpoch>,
    pub metrics: Addr<Metrics>,
    pub searches: Addr<Searches>,
    pub inventory: Addr<Inventory>,
    /// `None` once the replica is stopping.
    pub steering: Option<Vec<Addr<Steering>>>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Won> for Supervisor {
    type Result = ();

    fn handle(&mut self, Won(subject, tenure): Won, _: &mut Context<Self>) {
        let (cloud, gates) = (self.cloud.clone(), self.settings.gates);
        match subject {
            Subject::Member(_) => {
                tenure.start(Interruption { tenure: tenure.clone(), cloud, catalog: self.catalog.clone() });
            }
            Subject::Duties => {
                self.start_lifecycle(&tenure, Scope::Strays);
                tenure.start(Duties::new(&tenure, cloud, self.stock.clone(), gates.reserved_capacity));
                let gauges = self.metrics.clone().recipient();
                tenure.start(Gangs::new(&tenure, self.planner.clone(), self.stock.clone(), gauges));
                // Tells the pods that are routed to no pool why they wait.
                self.start_provisioner(&tenure);
                tenure.spawn(provisioner::report_bad_commitments(tenure.kube().clone()));
                if gates.capacity_buffer {
                    tenure.spawn(provisioner::report_buffers(tenure.clone(), self.planner.clone()));
                }
            }
            // Claims made without a pool are launched and terminated, but never planned or disrupted.
            Subject::Pool(pool) if pool.is_empty() => self.start_lifecycle(&tenure, Scope::Claims),
            Subject::Pool(_) => {
                self.start_lifecycle(&tenure, Scope::Claims);
                self.start_provisioner(&tenure);
                if self.settings.planner.stages().any(|stage| stage == Stage::Scale) {
                    tenure.start(Scaler::new(&tenure));
                }
                self.start_disruption(&tenure);
            }
        }
    }
}

impl Handler<Unsteer> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Unsteer, _: &mut Context<Self>) -> Self::Result {
        Box::pin(join_all(self.steering.take().into_iter().flatten().map(|steering| steering.send(Unsteer))).map(drop))
    }
}

impl Supervisor {
    fn start_lifecycle(&self, tenure: &Tenure, scope: Scope) {
        let launcher = Launcher {
            tenure: tenure.clone(),
            cloud: self.cloud.clone(),
            stock: self.stock.clone(),
            catalog: self.catalog.clone(),
            sizes: self.sizes.clone(),
        };
        tenure.start(Lifecycle::new(scope, launcher, self.planner.clone(), self.shards.clone(), self.settings.clone()));
    }

    fn start_provisioner(&self, tenure: &Tenure) {
        let (gauges, plans) = (self.metrics.clone().recipient(), self.metrics.clone().recipient());
        let reporter = Reporter { tenure: tenure.clone(), gauges, plans };
        tenure.start(Provisioner::new(tenure, self.planner.clone(), self.router.clone(), reporter, &self.settings));
    }

    fn start_disruption(&mut self, tenure: &Tenure) {
        let budget = tenure.start(Budget::new(tenure, self.metrics.clone().recipient()));
        let commands = tenure.start(Commands::new(tenure, self.planner.clone(), budget.clone(), self.catalog.clone()));
        let pool = PoolAddresses {
            pool: tenure.pool().clone(),
            ask: budget.clone().recipient(),
            take: budget.clone().recipient(),
            served: budget.recipient(),
            start: commands.recipient(),
        };
        self.searches.do_send(pool.clone());
        let (kube, planner) = (tenure.kube().clone(), self.planner.clone());
        let searcher = Searcher { kube, planner, pool, searches: self.searches.clone().recipient() };
        let (savings, upkeep): (Vec<Reason>, Vec<_>) =
            Reason::all_on(self.settings.planner.gates()).partition(|reason| reason.saves());
        tenure.start(Detector::new(tenure, self.stock.clone(), self.inventory.clone().recipient()));
        for reason in upkeep {
            tenure.start(Drift::new(searcher.clone(), reason, self.settings.clone()));
        }
        tenure.start(HealthGate::new(tenure, self.planner.clone()));
        tenure.start(Timers::new(tenure));
        if self.settings.state_metrics {
            tenure.spawn(consolidation::report_blocked(
                tenure.clone(),
                self.planner.clone(),
                self.metrics.clone().recipient(),
            ));
        }
        if let Some(steering) = &mut self.steering {
            steering.retain(Addr::connected);
            steering.push(tenure.start(Steering::new(tenure, self.planner.clone(), self.metrics.clone().recipient())));
        }
        tenure.start(Consolidation::new(searcher, &savings));
    }
}
