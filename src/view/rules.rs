//! The controller's settings that change a plan: from flags, else from its Deployment, else the defaults.

use clap::ValueEnum;
use joiner_cloud::TypeSettings;
use joiner_cluster::{Resource, survey};
use joiner_planner::{Snapshot, decide};

use super::ViewArgs;
use crate::cluster::Controller;
use crate::settings::{FeatureGates, MinValuesPolicy, PreferencePolicy, Scoring};

#[derive(Clone)]
pub struct Rules {
    pub gates: FeatureGates,
    /// Nothing told which gates are on, so every object is taken to be meant.
    pub gates_assumed: bool,
    pub planner: decide::Settings,
    /// The controller is known to have no interruption queue.
    pub lacks_queue: bool,
    pub types: TypeSettings,
}

impl Rules {
    pub fn new(args: &ViewArgs, controller: Option<&Controller>) -> Self {
        let setting = |variable| controller?.setting(variable);
        let of_controller =
            controller.map(|_| setting("FEATURE_GATES").and_then(|it| it.parse().ok()).unwrap_or_default());
        let told = args.feature_gates.clone().or(of_controller);
        let gates_assumed = told.is_none();
        let gates = told.unwrap_or_else(|| FeatureGates {
            node_overlay: true,
            static_capacity: true,
            capacity_buffer: true,
            ..FeatureGates::default()
        });
        let preferences =
            args.preference_policy.or_else(|| ValueEnum::from_str(setting("PREFERENCE_POLICY")?, false).ok());
        let min_values =
            args.min_values_policy.or_else(|| ValueEnum::from_str(setting("MIN_VALUES_POLICY")?, false).ok());
        let scoring = setting("JOINER_SCHEDULER_SCORING").and_then(|it| ValueEnum::from_str(it, false).ok());
        let usual = TypeSettings::default();
        Self {
            planner: gates.planner(
                preferences.unwrap_or(PreferencePolicy::Respect),
                min_values.unwrap_or(MinValuesPolicy::Strict),
                scoring.unwrap_or(Scoring::LeastAllocated),
                controller.is_some_and(Controller::plans_devices),
                &setting("JOINER_LIMIT_CLUSTER_MAX").and_then(|it| it.parse().ok()).unwrap_or_default(),
                setting("JOINER_WAVE_SIZE").and_then(|it| it.parse().ok()).unwrap_or_default(),
            ),
            lacks_queue: controller.is_some_and(Controller::lacks_queue),
            types: TypeSettings {
                vm_memory_overhead: (setting("VM_MEMORY_OVERHEAD_PERCENT").and_then(|it| it.parse().ok()))
                    .unwrap_or(usual.vm_memory_overhead),
                reserved_enis: setting("RESERVED_ENIS").and_then(|it| it.parse().ok()).unwrap_or(usual.reserved_enis),
                ..usual
            },
            gates,
            gates_assumed,
        }
    }

    /// Makes the snapshot what a controller with these settings would have.
    pub fn impose(&self, cluster: &mut Snapshot) {
        self.planner.impose(cluster);
        for key in survey::keys(cluster, Resource::Buffers).iter().filter(|_| !self.gates.capacity_buffer) {
            survey::remove(cluster, Resource::Buffers, key);
        }
    }
}
