//! The settings that change a decision, which the commands that forecast the controller read too.

use clap::{Args, ValueEnum};
use joiner_api::tuning::GroupMax;
use joiner_planner::model::WaveSize;
use joiner_planner::schedule::Options;
use joiner_planner::{decide, limits};

use super::scheduler::SchedulerConfig;
use super::{AwsFeatureGates, FeatureGates, parse};

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Scheduling")]
pub struct Planning {
    /// Features to turn on or off, as Name=true,Other=false
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub feature_gates: FeatureGates,
    /// Likewise, for the features that concern AWS
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub aws_feature_gates: AwsFeatureGates,
    /// With the gate NodeRepair, delete an unhealthy node at once, whatever the budgets say
    #[arg(long, env, default_value = "false", value_parser = parse::boolean)]
    pub legacy_node_repair: bool,
    /// Whether preferred affinities and ScheduleAnyway spreads shape the plan
    #[arg(long, env, default_value = "Respect")]
    pub preference_policy: PreferencePolicy,
    /// Whether a pod waits when minValues cannot be met
    #[arg(long, env, default_value = "Strict")]
    pub min_values_policy: MinValuesPolicy,
    /// How kube-scheduler scores nodes by their resources, which Joiner rehearses its plans with
    #[arg(long, env = "JOINER_SCHEDULER_SCORING", value_name = "JOINER_SCHEDULER_SCORING")]
    #[arg(default_value = "LeastAllocated")]
    pub scheduler_scoring: Scoring,
    /// kube-scheduler's podTopologySpread.defaultConstraints, in YAML or JSON [default: none]
    #[arg(long, env, hide_env_values = true)]
    pub scheduler_config: Option<SchedulerConfig>,
    /// Launch nothing for pods that have dynamic resource claims
    #[arg(long, env, default_value = "true", value_parser = parse::boolean)]
    pub ignore_dra_requests: bool,
    /// The most that all pools may have together, as cpu=1000,nodes=50,dollars-per-hour=25 [default: no limit]
    #[arg(long, env = "JOINER_LIMIT_CLUSTER_MAX", value_name = "JOINER_LIMIT_CLUSTER_MAX")]
    pub limit_cluster_max: Option<GroupMax>,
    /// How many nodes drift takes at once over all pools, unless one pool's budget allows more: a number or a share
    #[arg(long, env = "JOINER_WAVE_SIZE", value_name = "JOINER_WAVE_SIZE", default_value = "20%")]
    pub wave_size: WaveSize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum PreferencePolicy {
    Respect,
    Ignore,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum MinValuesPolicy {
    Strict,
    BestEffort,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Scoring {
    LeastAllocated,
    MostAllocated,
}

impl Planning {
    pub fn for_planner(&self) -> decide::Settings {
        let gates = &self.feature_gates;
        decide::Settings {
            options: Options {
                ignore_preferences: self.preference_policy == PreferencePolicy::Ignore,
                relax_min_values: self.min_values_policy == MinValuesPolicy::BestEffort,
                spot_to_spot: gates.spot_to_spot_consolidation,
                most_allocated: self.scheduler_scoring == Scoring::MostAllocated,
            },
            static_capacity: gates.static_capacity,
            placement_hints: gates.placement_hints,
            deletion_costs: gates.pod_deletion_cost_management,
            node_repair: gates.node_repair && !self.legacy_node_repair,
            reboot_for_repair: self.aws_feature_gates.reboot_for_repair,
            terminate_first_drift: gates.terminate_first_drift,
            terminate_first_repair: gates.terminate_first_repair,
            plans_devices: !self.ignore_dra_requests,
            cluster_max: self.limit_cluster_max.as_ref().map(limits::amounts).unwrap_or_default(),
            wave_size: self.wave_size,
            default_spreads: self.scheduler_config.clone().unwrap_or_default().default_spreads,
        }
    }
}
