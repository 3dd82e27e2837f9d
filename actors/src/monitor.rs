//! A replica as its probes and scrapes see it. They ask no actor, so they are answered whatever the actors do.

use std::io;
use std::sync::Arc;

use joiner_cluster::Kube;
use joiner_telemetry::{Scrape, Vitals};
use tokio::sync::watch;

use crate::metrics::{Readings, scope};
use crate::planning::Planner;
use crate::{Ownership, Settings, Stock};

/// A cheap handle.
#[derive(Clone)]
pub struct Monitor {
    pub kube: Kube,
    pub stock: Stock,
    pub ownership: Ownership,
    pub vitals: Vitals,
    pub(crate) planner: Planner,
    pub(crate) readings: watch::Receiver<Readings>,
    pub(crate) settings: Arc<Settings>,
}

/// Whether a replica is in sync and has a catalog, and nothing hangs.
pub(crate) fn is_ready(kube: &Kube, stock: &Stock, vitals: &Vitals) -> bool {
    vitals.hung().is_none() && kube.is_synced() && stock.revision() > 0
}

impl Monitor {
    pub fn is_ready(&self) -> bool {
        is_ready(&self.kube, &self.stock, &self.vitals)
    }

    /// In Prometheus' text format. No lock is held while `out` blocks.
    pub fn write_gauges(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let (scope, standing) = (scope(&self.kube, &self.stock, &self.ownership), self.ownership.standing());
        let Readings { history, posts } = self.readings.borrow().clone();
        let current = posts.iter().filter(|post| !post.tenure.has_ended());
        let scrape = Scrape {
            history: &history,
            vitals: &self.vitals,
            posted: current.flat_map(|post| post.series.iter().map(|series| (post.gauge, series))).collect(),
            tables: &self.stock.read(|stock| stock.tables.clone()),
            route: &|class| self.planner.route(class),
            replica_name: &self.settings.replica_name,
            duties_lease: &self.settings.duties_lease,
            replicas: standing.members().max(1),
            unowned_pools: scope.cluster.pools.keys().filter(|pool| !standing.has_owner(pool)).count(),
            unread_changes: self.kube.unread(),
            state_metrics: self.settings.state_metrics,
            scope,
        };
        scrape.write(out)
    }
}
