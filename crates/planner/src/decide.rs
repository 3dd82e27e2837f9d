//! What Joiner decides, in which order, and under which settings.
//!
//! The controller gives each [`Stage`] of each pool to an actor, which takes it when something has changed and writes the
//! answer to the cluster. A [`Forecast`] takes the stages in turn for all pools, and applies the answers to a copy.

pub mod adopt;
mod forecast;
pub(crate) mod launch;

use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::Resources;

pub use self::forecast::{Forecast, Purchase, Step};
use crate::disruption::replicas::{self, Scaling};
use crate::disruption::{self, Evaluation, Reason};
use crate::model::{ClassId, Gates, Pause, Pool, Spread, WaveSize};
use crate::schedule::{self, Inputs, Options, Plan};
use crate::{Catalog, Snapshot};

/// Bounds the claims that a static pool creates at once, whatever `replicas` says.
const MOST_AT_ONCE: usize = 500;

/// The settings that change a decision.
#[derive(Debug, Clone)]
pub struct Settings {
    pub options: Options,
    pub static_capacity: bool,
    pub placement_hints: bool,
    pub deletion_costs: bool,
    /// Unhealthy nodes are disrupted voluntarily.
    pub node_repair: bool,
    pub reboot_for_repair: bool,
    pub terminate_first_drift: bool,
    pub terminate_first_repair: bool,
    pub plans_devices: bool,
    /// The most that all pools may have together. Empty: no limit.
    pub cluster_max: Resources,
    pub wave_size: WaveSize,
    pub default_spreads: Arc<[Spread]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Brings static pools to their `replicas`.
    Scale,
    /// Finds room for the pods that wait.
    Provision,
    Disrupt(Reason),
}

/// A stage's answer for the whole cluster.
pub enum Decision {
    Scale(Vec<(Arc<Pool>, Resize)>),
    Provision(Plan),
    Disrupt(Reason, Evaluation),
}

/// What a static pool needs, and how fast it may grow after launches that failed.
pub struct Resize {
    pub scaling: Scaling,
    pub pause: Option<Pause>,
    pub most_at_once: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            options: Options::default(),
            static_capacity: false,
            placement_hints: true,
            deletion_costs: false,
            node_repair: false,
            reboot_for_repair: false,
            terminate_first_drift: false,
            terminate_first_repair: false,
            plans_devices: false,
            cluster_max: Resources::default(),
            wave_size: WaveSize::default(),
            default_spreads: Arc::default(),
        }
    }
}

impl Settings {
    /// Those that are on, in order. Pods get their room before any is taken away.
    pub fn stages(&self) -> impl Iterator<Item = Stage> + use<> {
        let growth = self.static_capacity.then_some(Stage::Scale).into_iter().chain([Stage::Provision]);
        growth.chain(Reason::all_on(self.gates()).map(Stage::Disrupt))
    }

    pub fn gates(&self) -> Gates {
        let &Self { node_repair: repair, terminate_first_drift, terminate_first_repair, .. } = self;
        Gates { repair, reboot: self.reboot_for_repair, terminate_first_drift, terminate_first_repair }
    }

    /// Without its feature gate a static pool is left alone, as nothing would make up for a node that went.
    pub fn manages(&self, pool: &Pool) -> bool {
        self.static_capacity || !pool.is_static()
    }

    /// Puts into a snapshot those that the planner reads from there.
    pub fn impose(&self, cluster: &mut Snapshot) {
        cluster.cluster_max = self.cluster_max.clone();
        cluster.wave_size = self.wave_size;
        cluster.gates = self.gates();
        cluster.devices.enabled = self.plans_devices;
        cluster.writes_deletion_costs = self.deletion_costs;
        cluster.unhinted = !self.placement_hints;
        cluster.set_default_spreads(self.default_spreads.clone());
    }

    pub fn inputs<'a>(&self, cluster: &'a Snapshot, catalog: &'a Catalog, now: Timestamp) -> Inputs<'a> {
        Inputs { cluster, catalog, options: self.options, now }
    }
}

impl Stage {
    /// Decides for all pools at once, as a controller that owned them all and had no permit out would.
    pub fn decide(self, settings: &Settings, cluster: &Snapshot, catalog: &Catalog, now: Timestamp) -> Decision {
        let inputs = settings.inputs(cluster, catalog, now);
        let pools = cluster.pools.values().filter(|pool| settings.manages(pool));
        match self {
            Self::Scale => Decision::Scale(pools.map(|pool| (pool.clone(), resize(cluster, pool, now))).collect()),
            Self::Provision => Decision::Provision(schedule::plan(inputs, &|_| true)),
            Self::Disrupt(reason) => {
                let offered = pools.map(|pool| (pool.name.clone(), usize::MAX)).collect();
                Decision::Disrupt(reason, disruption::propose(inputs, reason, &offered))
            }
        }
    }
}

/// [`Stage::Scale`] for one pool.
pub fn resize(cluster: &Snapshot, pool: &Pool, now: Timestamp) -> Resize {
    let (scaling, setbacks) = (replicas::scale(cluster, pool, now), cluster.setbacks(&pool.name));
    let grows = matches!(scaling, Scaling::Create(_));
    Resize {
        scaling,
        pause: grows.then(|| setbacks.pause(cluster, &pool.name, ClassId::default(), now)).flatten(),
        most_at_once: if setbacks.is_on_trial(ClassId::default(), now) { 1 } else { MOST_AT_ONCE },
    }
}
