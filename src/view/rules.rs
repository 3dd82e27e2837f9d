//! The controller's settings that change a plan: from flags, else from its Deployment, else the defaults.

use joiner_cloud::TypeSettings;
use joiner_cluster::{Resource, survey};
use joiner_planner::{Snapshot, decide};

use super::ViewArgs;
use crate::cluster::Controller;
use crate::input::Input;
use crate::settings::{FeatureGates, Settings};

#[derive(Clone)]
pub struct Rules {
    pub gates: FeatureGates,
    /// Nothing told which gates are on, so every object is taken to be meant.
    pub gates_assumed: bool,
    pub aws_gates_assumed: bool,
    pub planner: decide::Settings,
    /// The controller is known to have no interruption queue.
    pub lacks_queue: bool,
    pub types: TypeSettings,
}

impl Rules {
    pub fn new(args: &ViewArgs, controller: Option<&Controller>) -> Self {
        let (mut settings, _) = Settings::of_variables(|variable| controller?.setting(variable));
        let planning = &mut settings.planning;
        let gates_assumed = args.feature_gates.is_none() && controller.is_none();
        if gates_assumed {
            let gates = &mut planning.feature_gates;
            (gates.node_overlay, gates.static_capacity, gates.capacity_buffer) = (true, true, true);
        }
        if let Some(gates) = &args.feature_gates {
            planning.feature_gates = gates.clone();
        }
        let aws_gates_assumed = args.aws_feature_gates.is_none() && controller.is_none();
        planning.aws_feature_gates.node_class_cel |= aws_gates_assumed;
        if let Some(gates) = &args.aws_feature_gates {
            planning.aws_feature_gates = gates.clone();
        }
        planning.preference_policy = args.preference_policy.unwrap_or(planning.preference_policy);
        planning.min_values_policy = args.min_values_policy.unwrap_or(planning.min_values_policy);
        Self {
            planner: settings.planning.for_planner(),
            lacks_queue: controller.is_some_and(Controller::lacks_queue),
            types: settings.for_types(),
            gates: settings.planning.feature_gates,
            gates_assumed,
            aws_gates_assumed,
        }
    }

    /// For files alone. A driver's gate implies `IGNORE_DRA_REQUESTS=false`, as it does in the chart.
    pub fn assume_drivers(&mut self, input: &Input) {
        if self.aws_gates_assumed && input.manifests.iter().any(|it| it.kind().starts_with("ResourceClaim")) {
            (self.types.nvidia_devices, self.types.efa_devices) = (true, true);
        }
        self.planner.plans_devices |= self.types.nvidia_devices || self.types.efa_devices;
    }

    /// Makes the snapshot what a controller with these settings would have.
    pub fn impose(&self, cluster: &mut Snapshot) {
        self.planner.impose(cluster);
        for key in survey::keys(cluster, Resource::Buffers).iter().filter(|_| !self.gates.capacity_buffer) {
            survey::remove(cluster, Resource::Buffers, key);
        }
    }
}
