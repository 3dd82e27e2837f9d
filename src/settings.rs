//! The settings of `joiner run`: Karpenter's flags and variables, and a few of Joiner's own.
//!
//! Karpenter reads a bad variable as its default. Joiner stops instead, so that a typo cannot pass unseen.

mod gates;
mod parse;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{Arg, ArgAction, Args, ValueEnum};
use joiner_api::tuning::GroupMax;
use joiner_planner::model::WaveSize;

pub use self::gates::FeatureGates;

#[derive(Debug, Clone, Args)]
#[command(mut_args = accept_go_spelling, args_override_self = true)]
pub struct Settings {
    /// Where nodes come from
    #[arg(long, env = "JOINER_CLOUD", value_name = "JOINER_CLOUD", default_value = "aws")]
    pub cloud: CloudKind,
    /// Features to turn on or off, as Name=true,Other=false
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub feature_gates: FeatureGates,
    /// This replica's name in its Leases [default: the host name]
    #[arg(long, env)]
    pub pod_name: Option<String>,

    /// The longest that pending pods are gathered before they are planned
    #[arg(long, env, default_value = "10s", value_parser = parse::duration, help_heading = "Scheduling")]
    pub batch_max_duration: Duration,
    /// How long without a new pending pod ends the gathering
    #[arg(long, env, default_value = "1s", value_parser = parse::duration, help_heading = "Scheduling")]
    pub batch_idle_duration: Duration,
    /// Whether preferred affinities and ScheduleAnyway spreads shape the plan
    #[arg(long, env, default_value = "Respect", help_heading = "Scheduling")]
    pub preference_policy: PreferencePolicy,
    /// Whether a pod waits when minValues cannot be met
    #[arg(long, env, default_value = "Strict", help_heading = "Scheduling")]
    pub min_values_policy: MinValuesPolicy,
    /// How kube-scheduler scores nodes by their resources, which Joiner rehearses its plans with
    #[arg(long, env = "JOINER_SCHEDULER_SCORING", value_name = "JOINER_SCHEDULER_SCORING")]
    #[arg(default_value = "LeastAllocated", help_heading = "Scheduling")]
    pub scheduler_scoring: Scoring,
    /// Launch nothing for pods that have dynamic resource claims
    #[arg(long, env, default_value = "true", value_parser = parse::boolean, help_heading = "Scheduling")]
    pub ignore_dra_requests: bool,
    /// The most that all pools may have together, as cpu=1000,nodes=50,dollars-per-hour=25 [default: no limit]
    #[arg(long, env = "JOINER_LIMIT_CLUSTER_MAX", value_name = "JOINER_LIMIT_CLUSTER_MAX")]
    #[arg(help_heading = "Scheduling")]
    pub limit_cluster_max: Option<GroupMax>,
    /// How many nodes drift takes at once over all pools, unless one pool's budget allows more: a number or a share
    #[arg(long, env = "JOINER_WAVE_SIZE", value_name = "JOINER_WAVE_SIZE", default_value = "20%")]
    #[arg(help_heading = "Scheduling")]
    pub wave_size: WaveSize,

    /// Requests a second to the API server
    #[arg(long, env, default_value = "200", value_parser = parse::positive, help_heading = "Kubernetes")]
    pub kube_client_qps: u32,
    /// Requests that may go to the API server at once
    #[arg(long, env, default_value = "300", value_parser = parse::positive, help_heading = "Kubernetes")]
    pub kube_client_burst: u32,
    /// Act without holding the leader's Lease
    #[arg(long, env, default_value = "false", value_parser = parse::boolean, help_heading = "Kubernetes")]
    pub disable_leader_election: bool,
    /// The leader's Lease, which also keeps Karpenter out
    #[arg(long, env, default_value = "karpenter-leader-election", help_heading = "Kubernetes")]
    pub leader_election_name: String,
    /// Where the Leases are [default: the pod's namespace]
    #[arg(long, env, help_heading = "Kubernetes")]
    pub leader_election_namespace: Option<String>,
    /// The container's CPU request in millicores, which sizes the worker pools
    #[arg(long, env, default_value = "1000", value_parser = parse::integer, help_heading = "Kubernetes")]
    pub cpu_requests: i64,

    /// The port of /metrics
    #[arg(long, env, default_value = "8080", value_parser = parse::port, help_heading = "Observability")]
    pub metrics_port: u16,
    /// The port of /healthz and /readyz
    #[arg(long, env, default_value = "8081", value_parser = parse::port, help_heading = "Observability")]
    pub health_probe_port: u16,
    /// The address that both ports listen on [default: all]
    #[arg(long, env = "JOINER_BIND_ADDRESS", value_name = "JOINER_BIND_ADDRESS", help_heading = "Observability")]
    #[arg(value_parser = parse::address)]
    pub bind_address: Option<IpAddr>,
    /// The least severe level to log
    #[arg(long, env, default_value = "info", help_heading = "Observability")]
    pub log_level: LogLevel,
    /// Where logs go: a comma list of stdout, stderr and files
    #[arg(long, env, default_value = "stdout", value_delimiter = ',', help_heading = "Observability")]
    pub log_output_paths: Vec<String>,
    /// Where a failure to write a log is reported
    #[arg(long, env, default_value = "stderr", value_delimiter = ',', help_heading = "Observability")]
    pub log_error_output_paths: Vec<String>,
    /// Leave out the metrics of single nodes, pods and pools
    #[arg(long, env, default_value = "false", value_parser = parse::boolean, help_heading = "Observability")]
    pub disable_cluster_state_observability: bool,

    #[command(flatten)]
    pub aws: AwsSettings,
    #[command(flatten)]
    pub inert: InertSettings,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "AWS")]
pub struct AwsSettings {
    /// The cluster's name. Required on AWS
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub cluster_name: String,
    /// The API server's URL, for nodes to join [default: asked of EKS]
    #[arg(long, env, value_parser = parse::endpoint)]
    pub cluster_endpoint: Option<String>,
    /// The cluster's CA in base64, for nodes to trust [default: the one that Joiner trusts]
    #[arg(long, env, hide_env_values = true, value_parser = parse::base64)]
    pub cluster_ca_bundle: Option<String>,
    /// Ask EKS, rather than the API server, for the Kubernetes version
    #[arg(long, env, default_value = "false", value_parser = parse::boolean)]
    pub eks_control_plane: bool,
    /// The name of the SQS queue of interruption notices [default: none]
    #[arg(long, env)]
    pub interruption_queue: Option<String>,
    /// Call no AWS service that lacks a VPC endpoint
    #[arg(long, env, default_value = "false", value_parser = parse::boolean)]
    pub isolated_vpc: bool,
    /// A file saved by `joiner catalog`, whose prices are used in place of the Pricing API's [default: none]
    #[arg(long, env = "JOINER_CATALOG_FILE", value_name = "JOINER_CATALOG_FILE")]
    pub catalog_file: Option<PathBuf>,
    /// Skip the trial launch that checks each EC2NodeClass
    #[arg(long, env, default_value = "false", value_parser = parse::boolean)]
    pub disable_dry_run: bool,
    /// Launch nothing in a zone that traffic is shifted away from
    #[arg(long, env, default_value = "false", value_parser = parse::boolean)]
    pub enable_zonal_shift: bool,
    /// The fraction of an instance's memory that its kubelet is expected not to see
    #[arg(long, env, default_value = "0.075", value_parser = parse::fraction)]
    pub vm_memory_overhead_percent: f64,
    /// Network interfaces that hold no pod addresses
    #[arg(long, env, default_value = "0", value_parser = parse::count)]
    pub reserved_enis: u32,
    /// How often images are looked up again
    #[arg(long, env, default_value = "1m", value_parser = parse::interval)]
    pub ami_refresh_interval: Duration,
    /// How often subnets are looked up again
    #[arg(long, env, default_value = "1m", value_parser = parse::interval)]
    pub subnet_refresh_interval: Duration,
}

/// Karpenter's settings that mean nothing to Joiner. They are accepted so that its deployment works unchanged.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Accepted, without effect")]
pub struct InertSettings {
    /// Joiner has no garbage collector to tune
    #[arg(long, env, default_value = "-1", value_parser = parse::integer)]
    memory_limit: i64,
    /// Joiner has no Go profiler
    #[arg(long, env, default_value = "false", value_parser = parse::boolean)]
    enable_profiling: bool,
    /// Every replica watches the cluster from its start
    #[arg(long, env, default_value = "true", value_parser = parse::boolean)]
    disable_controller_warmup: bool,
    /// There is no webhook
    #[arg(long, env)]
    karpenter_service: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum CloudKind {
    Aws,
    Simulated,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    Debug,
    #[value(alias = "")]
    Info,
    Error,
}

impl Settings {
    /// The rules that span several settings.
    pub fn check(&self) -> anyhow::Result<()> {
        if self.cloud == CloudKind::Aws {
            ensure!(cfg!(feature = "aws"), "this build has no AWS support: --cloud (JOINER_CLOUD) must be simulated");
            ensure!(
                !self.aws.cluster_name.is_empty(),
                "--cluster-name (CLUSTER_NAME) must be the name of the cluster, unless --cloud is simulated"
            );
        }
        ensure!(
            self.metrics_port != self.health_probe_port || self.metrics_port == 0,
            "--metrics-port (METRICS_PORT) and --health-probe-port (HEALTH_PROBE_PORT) must differ, but both are {}",
            self.metrics_port
        );
        Ok(())
    }

    /// What was asked for that Karpenter would do and Joiner does not. No setting of Karpenter v1.14 is among them.
    pub fn unsupported(&self) -> impl Iterator<Item = &'static str> {
        std::iter::empty()
    }

    /// How many CPUs the container asked for, at least one.
    pub fn cpus(&self) -> usize {
        usize::try_from(self.cpu_requests).unwrap_or(0).div_ceil(1000).max(1)
    }
}

/// Go's flags take `--switch`, `--switch=false` and `--number -1`.
fn accept_go_spelling(arg: Arg) -> Arg {
    match arg.get_action() {
        ArgAction::SetTrue => {
            arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true")
        }
        ArgAction::Set => arg.allow_negative_numbers(true),
        _ => arg,
    }
}
