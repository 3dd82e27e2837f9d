//! The settings of `joiner run`: Karpenter's flags and variables, and a few of Joiner's own.
//!
//! Karpenter reads a bad variable as its default. Joiner stops instead, so that a typo cannot pass unseen.

mod gates;
pub(crate) mod parse;
mod planning;
mod scheduler;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::error::ContextKind;
use clap::{Arg, ArgAction, Args, Command, FromArgMatches, ValueEnum};
use joiner_cloud::TypeSettings;

pub use self::gates::{AwsFeatureGates, FeatureGates};
pub use self::planning::{MinValuesPolicy, Planning, PreferencePolicy, Scoring};

#[derive(Debug, Clone, Args)]
#[command(mut_args = accept_go_spelling, args_override_self = true)]
pub struct Settings {
    /// Where nodes come from
    #[arg(long, env = "JOINER_CLOUD", value_name = "JOINER_CLOUD", default_value = "aws")]
    pub cloud: CloudKind,
    /// Change nothing: watch a running Karpenter, and gather what `joiner report` prints
    #[arg(long, env = "JOINER_SHADOW", value_name = "JOINER_SHADOW", default_value = "false")]
    #[arg(value_parser = parse::boolean)]
    pub shadow: bool,
    /// This replica's name in its Leases [default: the host name]
    #[arg(long, env)]
    pub pod_name: Option<String>,

    /// The longest that pending pods are gathered before they are planned
    #[arg(long, env, default_value = "10s", value_parser = parse::duration, help_heading = "Scheduling")]
    pub batch_max_duration: Duration,
    /// How long without a new pending pod ends the gathering
    #[arg(long, env, default_value = "1s", value_parser = parse::duration, help_heading = "Scheduling")]
    pub batch_idle_duration: Duration,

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
    pub planning: Planning,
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
    /// How often security groups are looked up again
    #[arg(long, env, default_value = "1m", value_parser = parse::interval)]
    pub security_group_refresh_interval: Duration,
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
pub enum LogLevel {
    Debug,
    #[value(alias = "")]
    Info,
    Error,
}

impl Settings {
    /// What a process with these variables would have, and why it would refuse each of those that are left out.
    pub fn of_variables<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> (Self, Vec<String>) {
        let parser = Self::augment_args(Command::new("run").no_binary_name(true));
        let given = parser.get_arguments().filter_map(|arg| {
            let variable = arg.get_env()?.to_str()?;
            Some((variable.to_owned(), format!("--{}={}", arg.get_long()?, value_of(variable)?)))
        });
        let given: Vec<_> = given.collect();
        let mut parser = parser.mut_args(|arg| arg.env(None));
        let (mut flags, mut refusals) = (Vec::new(), Vec::new());
        for (variable, flag) in given {
            match parser.try_get_matches_from_mut([&flag]) {
                Ok(_) => flags.push(flag),
                Err(error) => refusals.push(format!("{variable}: {}", cause(&error))),
            }
        }
        let settings = parser.try_get_matches_from(flags).and_then(|matches| Self::from_arg_matches(&matches));
        (settings.expect("no setting depends on another"), refusals)
    }

    /// Whether this very binary can run with them.
    pub fn check_here(&self) -> anyhow::Result<()> {
        ensure!(
            self.cloud != CloudKind::Aws || cfg!(feature = "aws"),
            "this build has no AWS support: --cloud (JOINER_CLOUD) must be simulated"
        );
        self.check()
    }

    /// The rules that span several settings.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.cloud != CloudKind::Aws || !self.aws.cluster_name.is_empty(),
            "--cluster-name (CLUSTER_NAME) must be the name of the cluster, unless --cloud is simulated"
        );
        ensure!(
            self.metrics_port != self.health_probe_port || self.metrics_port == 0,
            "--metrics-port (METRICS_PORT) and --health-probe-port (HEALTH_PROBE_PORT) must differ, but both are {}",
            self.metrics_port
        );
        Ok(())
    }

    /// The region is left at its default.
    pub fn for_types(&self) -> TypeSettings {
        let gates = &self.planning.aws_feature_gates;
        TypeSettings {
            vm_memory_overhead: self.aws.vm_memory_overhead_percent,
            reserved_enis: self.aws.reserved_enis,
            kubelet_formulas: gates.node_class_cel,
            nvidia_devices: gates.dra_nvidia_gpu,
            efa_devices: gates.dra_efa,
            ..TypeSettings::default()
        }
    }

    /// How many CPUs the container asked for, at least one.
    pub fn cpus(&self) -> usize {
        usize::try_from(self.cpu_requests).unwrap_or(0).div_ceil(1000).max(1)
    }
}

fn cause(error: &clap::Error) -> String {
    let choices = || {
        format!("expected one of {}", error.get(ContextKind::ValidValue).map(ToString::to_string).unwrap_or_default())
    };
    std::error::Error::source(error).map_or_else(choices, ToString::to_string)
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
