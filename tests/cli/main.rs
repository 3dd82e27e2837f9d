mod catalog;
mod clusters;
mod files;
mod fixes;
mod gangs;
mod logs;
mod node_classes;
mod plan;
mod reference;
mod report;
mod serve;
mod settings;
mod stage;
mod trust;

use std::process::{Command, Output};

use clap::Parser;
use joiner::settings::Settings;

/// `joiner run --cloud simulated` with only these variables. It has no cluster, so it ends by itself.
fn run(variables: &[(&str, &str)], flags: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_joiner"));
    command.env_clear().envs([
        ("JOINER_CLOUD", "simulated"),
        ("JOINER_BIND_ADDRESS", "127.0.0.1"),
        ("METRICS_PORT", "0"),
        ("HEALTH_PROBE_PORT", "0"),
        ("KUBECONFIG", concat!(env!("CARGO_TARGET_TMPDIR"), "/no-such-kubeconfig")),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    command.envs(variables.iter().copied()).arg("run").args(flags).output().unwrap()
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

fn parse(flags: &str) -> Settings {
    Flags::try_parse_from(["run"].into_iter().chain(flags.split_whitespace())).unwrap().settings
}
