//! The controller's settings that change a plan: from flags, else from its Deployment, else the defaults.

use clap::ValueEnum;
use joiner_actors::{Resource, survey};
use joiner_cloud::TypeSettings;
use joiner_planner::Snapshot;
use joiner_planner::schedule::Options;

use super::ViewArgs;
use crate::cluster::Controller;
use crate::settings::{FeatureGates, MinValuesPolicy, PreferencePolicy};

#[derive(Clone)]
pub struct Rules {
    pub gates: FeatureGates,
    /// Nothing told which gates are on, so every object is taken to be meant.
    pub gates_assumed: bool,
    pub options: Options,
    pub types: TypeSettings,
    plans_devices: bool,
    cluster_max: joiner_api::tuning::GroupMax,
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
        let usual = TypeSettings::default();
        Self {
            options: Options {
                ignore_preferences: preferences == Some(PreferencePolicy::Ignore),
                relax_min_values: min_values == Some(MinValuesPolicy::BestEffort),
                spot_to_spot: gates.spot_to_spot_consolidation,
            },
            types: TypeSettings {
                vm_memory_overhead: (setting("VM_MEMORY_OVERHEAD_PERCENT").and_then(|it| it.parse().ok()))
                    .unwrap_or(usual.vm_memory_overhead),
                reserved_enis: setting("RESERVED_ENIS").and_then(|it| it.parse().ok()).unwrap_or(usual.reserved_enis),
                ..usual
            },
            cluster_max: setting("JOINER_LIMIT_CLUSTER_MAX").and_then(|it| it.parse().ok()).unwrap_or_default(),
            plans_devices: controller.is_some_and(Controller::plans_devices),
            gates,
            gates_assumed,
        }
    }

    /// Puts into the snapshot those that the planner reads from there.
    pub fn impose(&self, cluster: &mut Snapshot) {
        cluster.cluster_max = joiner_planner::limits::amounts(&self.cluster_max);
        cluster.devices.enabled = self.plans_devices;
        cluster.unhinted = !self.gates.placement_hints;
        for key in survey::keys(cluster, Resource::Buffers).iter().filter(|_| !self.gates.capacity_buffer) {
            survey::remove(cluster, Resource::Buffers, key);
        }
    }
}
