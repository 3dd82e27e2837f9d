//! All the gauges of one replica.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use joiner_api::conditions::INITIALIZED;
use joiner_planner::catalog::TypeTable;
use joiner_planner::model::{Claim, PodClass};
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::page::{self, Page};
use crate::{History, Scope, Series, Vitals, conditions, cost, nodes, pods, pools, rolls, zones};

pub struct Scrape<'a> {
    pub scope: Scope,
    pub history: &'a History,
    pub vitals: &'a Vitals,
    /// What actors have counted themselves. Series with equal labels are summed.
    pub posted: Vec<(&'static str, &'a Series)>,
    /// By node class.
    pub tables: &'a BTreeMap<SmolStr, Arc<TypeTable>>,
    /// The pool that plans a class of pods.
    pub route: &'a dyn Fn(&PodClass) -> Option<SmolStr>,
    pub replica_name: &'a str,
    pub duties_lease: &'a str,
    pub replicas: usize,
    pub unowned_pools: usize,
    pub unread_changes: usize,
    /// Whether to export a series for each node, pod and claim.
    pub state_metrics: bool,
}

impl Scrape<'_> {
    /// In Prometheus' text format, a line or a small gauge at a time. No lock is held while `out` blocks.
    pub fn write(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let (scope, mut page) = (&self.scope, Page::new(out));
        self.vitals.render(&mut page);
        self.render_replica(&mut page);
        self.render_posted(&mut page);
        rolls::render(scope, &mut page);
        if scope.duties {
            pools::render_offerings(scope, self.tables, &mut page);
            pods::render_pending(scope, &mut page);
            zones::render(scope, &mut page);
        }
        conditions::render(scope, self.state_metrics, &mut page)?;
        self.history.transitions.render(&mut page)?;
        if self.state_metrics {
            pools::render(scope, &mut page);
            cost::render(scope, &mut page);
            nodes::render(scope, &mut page)?;
            pods::render(scope, &self.history.decisions, self.route, &mut page)?;
        }
        page.finish()
    }

    fn render_posted(&self, page: &mut Page) {
        // A replica that owns no pool has a queue too.
        let queue = ("karpenter_scheduler_queue_depth", page::labels([("controller", "provisioner")]));
        let mut totals = BTreeMap::from([(queue.clone(), 0.0)]);
        for (gauge, series) in &self.posted {
            *totals.entry((gauge, series.labels.clone())).or_default() += series.value;
        }
        self.render_queues(totals[&queue], page);
        totals.into_iter().for_each(|((gauge, labels), value)| page.add(gauge, &labels, value));
    }

    /// What waits for each of the controllers that Karpenter's dashboard asks about.
    fn render_queues(&self, pods: f64, page: &mut Page) {
        let claims = |is_waiting: fn(&Claim) -> bool| {
            let own = self.scope.pools.keys().flat_map(|pool| self.scope.cluster.claims_in(pool));
            own.filter(|claim| is_waiting(claim)).count() as f64
        };
        for (name, depth) in [
            ("joiner", self.unread_changes as f64),
            ("provisioner", pods),
            ("disruption", claims(|claim| claim.command.is_some() && !claim.is_deleting())),
            ("nodeclaim.lifecycle", claims(|claim| !claim.is(INITIALIZED) && !claim.is_deleting())),
            ("node.termination", claims(Claim::is_deleting)),
        ] {
            page.add("workqueue_depth", &page::labels([("name", name), ("controller", name)]), depth);
        }
    }

    fn render_replica(&self, page: &mut Page) {
        let Self { scope, history, .. } = self;
        let (synced, depth) = (f64::from(scope.is_synced), self.unread_changes as f64);
        page.add("joiner_replica_synced", "", synced);
        page.add("joiner_mailbox_depth", "", depth);
        page.add("leader_election_master_status", &page::labels([("name", self.duties_lease)]), scope.duties.into());
        for (pool, &epoch) in &scope.pools {
            let of_pool = ("nodepool", pool.as_str());
            page.add("joiner_nodepool_owner", &page::labels([of_pool, ("replica", self.replica_name)]), 1.0);
            page.add("joiner_nodepool_epoch", &page::labels([of_pool]), epoch.into());
        }
        let elapsed = |since: Option<Instant>| since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        // A replica that is not in sync soon holds no duties, and an alert cannot fire on a series that has gone.
        if scope.duties || !scope.is_synced {
            page.add("karpenter_cluster_state_synced", "", synced);
            page.add("karpenter_cluster_state_unsynced_time_seconds", "", elapsed(history.unsynced_since));
        }
        if scope.duties {
            page.add("karpenter_consolidation_seconds_since_last", "", elapsed(history.last_consolidation));
            page.add("karpenter_cluster_state_node_count", "", nodes::count(&scope.cluster) as f64);
            page.add("joiner_nodepools_unowned", "", self.unowned_pools as f64);
            page.add("joiner_replicas", "", self.replicas as f64);
        }
    }
}
