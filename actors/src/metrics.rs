//! The Metrics actor, and the gauges that are rendered from the snapshot at each scrape.
//!
//! A gauge is never stored, so its series go with their object. Whatever belongs to a pool is exported by the pool's
//! owner and all else by the duties holder, so that a sum over replicas counts each thing once.

mod cloud;
mod conditions;
mod nodes;
mod page;
mod pods;
mod pools;
mod requests;
mod work;
mod zones;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use joiner_planner::Snapshot;
use joiner_planner::disruption::Reason;
use joiner_planner::model::{Claim, Node};
use smol_str::SmolStr;
use tokio::time::{Instant, sleep};

pub(crate) use self::cloud::Metered;
use self::page::Page;
pub(crate) use self::requests::request;
pub(crate) use self::work::Work;
use crate::events::advice;
use crate::replica::lock;
use crate::{Changes, Kind, Replica, Tenure};

/// Lets changes gather. Kubernetes' own timestamps are whole seconds.
const PAUSE: Duration = Duration::from_millis(500);

/// What the gauges need that the snapshot does not say.
#[derive(Default)]
pub(crate) struct History {
    last_consolidation: Option<Instant>,
    unsynced_since: Option<Instant>,
}

/// The cluster at one moment, and which part of it this replica exports.
struct Scope {
    cluster: Arc<Snapshot>,
    pools: BTreeSet<SmolStr>,
    duties: bool,
    now: Timestamp,
}

impl Scope {
    fn new(replica: &Replica) -> Self {
        let pools = replica.owned_pools().into_iter().map(|(pool, _)| pool).collect();
        Self { cluster: replica.snapshot(), pools, duties: replica.holds_duties(), now: replica.now() }
    }

    fn has_claim(&self, claim: &Claim) -> bool {
        self.pools.contains(&claim.pool)
    }

    fn has_node(&self, node: &Node) -> bool {
        self.cluster.claim_of(node).map_or(self.duties, |claim| self.has_claim(claim))
    }

    fn age(&self, since: Timestamp) -> f64 {
        seconds_between(since, self.now)
    }
}

fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64().max(0.0)
}

pub(crate) fn start(replica: &Replica, life: &Tenure) {
    open_replica();
    life.spawn(observe(replica.clone()));
}

/// Feeds the counters and histograms that come from comparing one snapshot with the next.
async fn observe(replica: Replica) {
    let kinds = [Kind::Pools, Kind::NodeClasses, Kind::Claims, Kind::Nodes, Kind::Pods, Kind::Unbound, Kind::Buffers];
    let mut subscription = replica.subscribe(kinds.into_iter().chain([Kind::Sync]).map(Kind::any));
    let (mut before, mut timer) = (replica.snapshot(), pods::Timer::default());
    while let Some(changes) = subscription.next().await {
        let scope = Scope::new(&replica);
        remember(&replica, &before, &scope, &changes);
        timer.observe(&replica, &scope);
        conditions::observe(&replica, &before, &scope, &changes);
        count_unpriced(&replica, &before, &scope, &changes);
        let edited = changes.keys(Kind::Pools).filter(|name| scope.pools.contains(*name));
        for pool in edited.filter_map(|name| scope.cluster.pools.get(name)) {
            advice::contradictions(pool).into_iter().for_each(|event| replica.record(event));
        }
        before = scope.cluster;
        sleep(PAUSE).await;
    }
}

fn remember(replica: &Replica, before: &Snapshot, scope: &Scope, changes: &Changes) {
    let is_consolidated = |name: &SmolStr| {
        let (old, new) = (before.claims().get(name), scope.cluster.claims().get(name));
        let went = old.is_some_and(|old| !old.is_deleting()) && new.is_none_or(|new| new.is_deleting());
        let command = new.or(old).and_then(|claim| claim.command.as_ref());
        went && command.is_some_and(|it| it.reason.saves() && !it.replacements.contains(name))
    };
    let synced = replica.is_synced();
    let mut history = lock(&replica.0.board.history);
    history.unsynced_since = (!synced).then(|| history.unsynced_since.unwrap_or_else(Instant::now));
    if history.last_consolidation.is_none() || changes.keys(Kind::Claims).any(is_consolidated) {
        history.last_consolidation = Some(Instant::now());
    }
}

/// A node that is launched at no known price is missing from its pool's cost.
fn count_unpriced(replica: &Replica, before: &Snapshot, scope: &Scope, changes: &Changes) {
    let was_unlaunched = |name: &&SmolStr| before.claims().get(*name).is_some_and(|old| !old.is_launched());
    for claim in changes.keys(Kind::Claims).filter(was_unlaunched).filter_map(|name| scope.cluster.claims().get(name)) {
        if claim.is_launched() && scope.has_claim(claim) && replica.catalog().price_of(claim).is_none() {
            metrics::counter!("karpenter_nodepools_cost_tracker_errors_total", "nodepool" => claim.pool.to_string())
                .increment(1);
        }
    }
}

/// Starts a pool's counters at zero, so that `increase` sees their first step.
pub(crate) fn open_pool(pool: &str) {
    let pool = pool.to_owned();
    metrics::counter!("karpenter_nodes_created", "nodepool" => pool.clone()).increment(0);
    metrics::counter!("karpenter_nodes_terminated", "nodepool" => pool.clone(), "reason" => "deleted").increment(0);
    metrics::counter!("karpenter_consolidation_pods_evicted_total", "nodepool" => pool.clone()).increment(0);
    metrics::counter!("karpenter_nodepools_cost_tracker_errors_total", "nodepool" => pool.clone()).increment(0);
    let savings = Reason::ALL.iter().filter(|reason| reason.saves()).map(|reason| reason.method().label);
    for reason in savings.chain(["insufficient_capacity", "launch_timeout", "nodeclass_not_ready"]) {
        for capacity_type in ["on-demand", "spot"] {
            let labels =
                [("reason", reason.into()), ("nodepool", pool.clone()), ("capacity_type", capacity_type.into())];
            metrics::counter!("karpenter_nodeclaims_disrupted_total", &labels).increment(0);
        }
    }
}

/// Does the same for the counters of the whole replica that alerts read.
fn open_replica() {
    const MESSAGE_TYPES: [&str; 6] = [
        "spot_interrupted",
        "rebalance_recommendation",
        "scheduled_change",
        "instance_stopped",
        "instance_terminated",
        "no_op",
    ];
    metrics::counter!("joiner_membership_lapses_total").increment(0);
    for change in ["acquired", "released", "lost"] {
        metrics::counter!("joiner_nodepool_handovers_total", "change" => change).increment(0);
    }
    for method in cloud::METHODS {
        cloud::errors(method, "").increment(0);
    }
    for kind in MESSAGE_TYPES {
        metrics::counter!("karpenter_interruption_received_messages_total", "message_type" => kind).increment(0);
    }
    let _registered = metrics::histogram!("karpenter_interruption_message_queue_duration_seconds");
}

/// Counts one pass of an actor under the names that dashboards for controller-runtime read.
pub(crate) fn reconciled(controller: &'static str, began: Instant, succeeded: bool) {
    let result = if succeeded { "success" } else { "error" };
    metrics::counter!("controller_runtime_reconcile_total", "controller" => controller, "result" => result)
        .increment(1);
    metrics::counter!("controller_runtime_reconcile_errors_total", "controller" => controller)
        .increment(u64::from(!succeeded));
    metrics::histogram!("controller_runtime_reconcile_time_seconds", "controller" => controller)
        .record(began.elapsed());
}

impl Replica {
    /// All that [`Replica::write_gauges`] writes, at once.
    pub fn render_gauges(&self) -> String {
        let mut text = Vec::new();
        self.write_gauges(&mut text).expect("a vector takes every write");
        String::from_utf8_lossy(&text).into_owned()
    }

    /// In Prometheus' text format, a line or a small gauge at a time. No lock is held while `out` blocks. Counters and
    /// histograms go through the `metrics` crate instead.
    pub fn write_gauges(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let (scope, mut page) = (Scope::new(self), Page::new(out));
        self.0.board.work.render(&mut page);
        self.render_own(&scope, &mut page);
        for ((gauge, labels), value) in self.0.board.totals() {
            page.add(gauge, &page::labels(labels.iter().map(|(key, value)| (*key, value.as_str()))), value);
        }
        pools::render_ownership(self, &scope, &mut page);
        if scope.duties {
            pools::render_offerings(self, &mut page);
            pods::render_pending(&scope, &mut page);
            zones::render(&scope, &mut page);
        }
        conditions::render(&scope, self.settings().state_metrics, &mut page)?;
        if self.settings().state_metrics {
            pools::render(self, &scope, &mut page);
            nodes::render(&scope, &mut page)?;
            pods::render(self, &scope, &mut page)?;
        }
        page.finish()
    }

    fn render_own(&self, scope: &Scope, page: &mut Page) {
        let (synced, depth) = (f64::from(self.is_synced()), self.0.hub.depth() as f64);
        page.add("joiner_replica_synced", "", synced);
        page.add("joiner_mailbox_depth", "", depth);
        page.add("workqueue_depth", &page::labels([("name", "joiner"), ("controller", "joiner")]), depth);
        let waiting: usize = scope.pools.iter().map(|pool| self.waiting(pool).len()).sum();
        page.add("karpenter_scheduler_queue_depth", &page::labels([("controller", "provisioner")]), waiting as f64);
        let lease = page::labels([("name", self.settings().duties_lease.as_str())]);
        page.add("leader_election_master_status", &lease, f64::from(scope.duties));
        let history = lock(&self.0.board.history);
        let elapsed = |since: Option<Instant>| since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        // A replica that is not in sync soon holds no duties, and an alert cannot fire on a series that has gone.
        if scope.duties || synced == 0.0 {
            page.add("karpenter_cluster_state_synced", "", synced);
            page.add("karpenter_cluster_state_unsynced_time_seconds", "", elapsed(history.unsynced_since));
        }
        if scope.duties {
            page.add("karpenter_consolidation_seconds_since_last", "", elapsed(history.last_consolidation));
            page.add("karpenter_cluster_state_node_count", "", nodes::count(&scope.cluster) as f64);
        }
    }
}
