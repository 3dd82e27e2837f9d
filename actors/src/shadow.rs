//! A replica that runs beside Karpenter and only looks. It has the watches and the Cataloguer, but no election, no
//! tenure of a pool and no sender of events, and its clients refuse to write.
//!
//! Each of its tasks owns its state, and posts its part of the findings.

mod classes;
mod examiner;
mod modeller;
mod trials;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::EC2NodeClass;
use joiner_cloud::{Cloud, Inspector, LookupError};
use joiner_cluster::{Api, Dice, Kube, Rate, Resource, Tenure, read_only};
use joiner_planner::Snapshot;
use joiner_planner::shadow::{Bills, Coverage, Findings, Gap, GapKind, Mismatch, Replacement};
use joiner_telemetry::Vitals;
use smol_str::SmolStr;
use tokio::sync::{mpsc, watch};
use tracing::{debug, warn};

use crate::catalog::Cataloguer;
use crate::monitor::is_ready;
use crate::planning::Planner;
use crate::spawn::Spawn;
use crate::{Ownership, Parts, Settings, Stock};

/// Launches that wait for a dry run. More are dropped, as the next are much the same.
const TRIALS_QUEUED: usize = 256;

/// A cheap handle, which is also all that the tasks share.
#[derive(Clone)]
pub struct Shadow {
    pub vitals: Vitals,
    kube: Kube,
    stock: Stock,
    cloud: Arc<dyn Cloud>,
    planner: Planner,
    settings: Arc<Settings>,
    posted: watch::Sender<Posted>,
}

#[derive(Default)]
struct Posted {
    /// By the task that found them.
    sections: BTreeMap<&'static str, Section>,
    /// With the status that Joiner would give them.
    classes: BTreeMap<SmolStr, Arc<EC2NodeClass>>,
    coverage: Vec<Coverage>,
    /// By pool.
    dry_runs_passed: BTreeMap<SmolStr, usize>,
    replacements: Vec<Replacement>,
    bills: Option<Bills>,
}

#[derive(Default)]
struct Section {
    mismatches: Vec<Mismatch>,
    gaps: Vec<Gap>,
}

/// Call it inside an actix `System`, with which it ends. A simulated cloud has no `inspector`.
pub fn start_shadow(parts: Parts, inspector: Option<Arc<dyn Inspector>>) -> Shadow {
    let Parts { settings, client, cloud, clock, seed, threads } = parts;
    // Without an election the prices are not kept on a Lease.
    let settings = Arc::new(Settings { leader_election: false, ..settings });
    let api = |client| Api::new(read_only(client), Rate { per_second: settings.kube_qps, burst: settings.kube_burst });
    let [_, watch_client] = threads.clients(&client);
    let watched = Resource::ALL.into_iter().filter(|&resource| settings.shadow_watches(resource)).collect();
    let mut blank = Snapshot::default();
    settings.planner.impose(&mut blank);
    let kube = Kube::new(api(client), settings.namespace.clone(), watched, blank, clock, Dice::new(seed));

    let (stocker, vitals) = (watch::Sender::default(), Vitals::default());
    let stock = Stock(stocker.subscribe());
    let planner = Planner::new(kube.clone(), stock.clone(), settings.clone(), threads.clone(), vitals.clone());
    let life = Tenure::new(&kube, "".into(), 0, || false);
    let nothing = Ownership::new(watch::Sender::default().subscribe());
    life.start(Cataloguer::new(kube.clone(), cloud.clone(), planner.clone(), nothing, &settings, stocker));
    life.spawn(vitals.heartbeat("actors"));
    let (watching, watch_api, heartbeat) = (life.clone(), api(watch_client), vitals.heartbeat("watches"));
    threads.place_for_watches().run(move || {
        watching.spawn(heartbeat);
        watching.kube().watches(watch_api).for_each(|watch| watching.spawn(watch));
    });

    let shadow = Shadow { vitals, kube, stock, cloud, planner, settings, posted: watch::Sender::default() };
    let (launches, untried) = mpsc::channel(TRIALS_QUEUED);
    life.spawn(classes::keep_resolved(shadow.clone()));
    life.spawn(modeller::keep_model(shadow.clone(), launches.clone()));
    life.spawn(modeller::keep_swap(shadow.clone()));
    life.spawn(examiner::keep_examining(shadow.clone(), inspector.clone(), launches));
    match inspector {
        Some(inspector) => life.spawn(trials::keep_trying(shadow.clone(), inspector, untried)),
        None => shadow.post("trials", Vec::new(), vec![Gap { kind: GapKind::Simulated, detail: None }]),
    }
    shadow
}

impl Shadow {
    pub fn is_ready(&self) -> bool {
        is_ready(&self.kube, &self.stock, &self.vitals)
    }

    /// `None` until it has seen the whole cluster.
    pub fn findings(&self) -> Option<Findings> {
        let is_synced = self.kube.is_synced();
        let posted = self.posted.borrow();
        let bills = posted.bills.as_ref().filter(|_| examiner::has_reported(&posted))?;
        let (since, until) = bills.period();
        let sections = || posted.sections.values();
        let gaps = sections().flat_map(|section| section.gaps.iter().cloned());
        let with_dry_runs = |pool: &Coverage| Coverage {
            dry_runs_passed: posted.dry_runs_passed.get(&pool.name).copied().unwrap_or(0),
            ..pool.clone()
        };
        Some(Findings {
            version: env!("CARGO_PKG_VERSION").into(),
            cluster: self.settings.cluster_name.clone(),
            since,
            until,
            blind_seconds: bills.blind_seconds(),
            pools: posted.coverage.iter().map(with_dry_runs).collect(),
            mismatches: Mismatch::gather(sections().flat_map(|section| section.mismatches.iter().cloned())),
            gaps: gaps.chain((!is_synced).then_some(Gap { kind: GapKind::Cluster, detail: None })).collect(),
            replacements: posted.replacements.clone(),
            fleets: bills.fleets(),
        })
    }

    fn post(&self, section: &'static str, mismatches: Vec<Mismatch>, mut gaps: Vec<Gap>) {
        gaps.sort();
        gaps.dedup_by_key(|gap| gap.kind);
        self.posted.send_modify(|posted| drop(posted.sections.insert(section, Section { mismatches, gaps })));
    }

    /// The class with Joiner's status, if that is of its present spec.
    fn resolved(&self, cluster: &Snapshot, name: &str) -> Option<Arc<EC2NodeClass>> {
        let edition = |class: &EC2NodeClass| (class.metadata.uid.clone(), class.metadata.generation);
        let real = cluster.node_classes.get(name)?;
        self.posted.borrow().classes.get(name).filter(|own| edition(own) == edition(real)).cloned()
    }

    fn now(&self) -> Timestamp {
        self.kube.now()
    }
}

/// Without AWS's message, which names the account and the role: anyone who reaches the metrics can read the findings.
fn gap(kind: GapKind, error: impl Into<LookupError>) -> Gap {
    let error = error.into();
    debug!(%error, ?kind, "a check could not be made");
    let detail = match error {
        LookupError::Unavailable(error) => format!("{} failed: {}", error.action, error.code),
        LookupError::Invalid { reason, .. } => reason.into(),
    };
    Gap { kind, detail: Some(detail) }
}

/// The same for a mismatch. Why a class cannot be used may quote AWS, or the class's user data.
fn logged(mismatch: Mismatch, message: &str) -> Mismatch {
    warn!(kind = %mismatch.kind, name = %mismatch.name, reason = %mismatch.field, error = message, "found a mismatch");
    mismatch.saying("the shadow's log has the message")
}
