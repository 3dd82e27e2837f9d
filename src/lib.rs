//! Joiner's command line, and the wiring of its controller.

mod arguments;
mod catalog;
mod cluster;
mod cost;
mod doctor;
mod explain;
mod gangs;
mod history;
mod input;
pub mod logs;
mod output;
mod pause;
mod plan;
mod report;
mod rollout;
mod run;
pub mod serve;
pub mod settings;
mod top;
mod view;

use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::output::{Exit, Failure};
use crate::settings::Settings;

#[derive(Parser)]
#[command(name = "joiner", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what manifests would buy, or what would become of a cluster
    Plan(plan::PlanArgs),
    /// Say why a pod is pending, why a node stays, or what holds a pool or a class back
    Explain(explain::ExplainArgs),
    /// Watch pools, nodes, prices, pending pods and disruptions
    Top(top::TopArgs),
    /// Show what each roll is doing, and when it will end
    #[command(alias = "rollouts")]
    Rollout(rollout::RolloutArgs),
    /// Stop drift and consolidation, in some pools or in all
    Pause(pause::PauseArgs),
    /// Let them go on, and release a halted roll
    Resume(pause::ResumeArgs),
    /// Show which nodes came and went, why, and with which pods
    History(history::HistoryArgs),
    /// Split the bill, and show what has been saved and what blocks more
    Cost(cost::CostArgs),
    /// Check the CRDs, RBAC, Leases, node classes, the queue and IAM
    Doctor(doctor::DoctorArgs),
    /// Say whether Joiner is ready to replace Karpenter, from what a shadow has found
    Report(report::ReportArgs),
    /// Save a region's instance types and prices to a file
    Catalog(catalog::Args),
    /// Run the controller against the cluster in KUBECONFIG, or the one that it runs in
    Run(Box<Settings>),
    /// Print the completions for a shell, as in: source <(joiner completion bash)
    #[command(alias = "completions")]
    Completion { shell: Shell },
}

pub fn main() -> ExitCode {
    let parser = Cli::command().mut_subcommands(|command| command.mut_args(ignore_empty_variable));
    let matches = arguments::parse(parser, std::env::args_os().collect());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // This fails only when a provider is already installed, which serves as well.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match cli.command {
        Command::Plan(args) => answer(plan::run(args)),
        Command::Explain(args) => answer(explain::run(args)),
        Command::Top(args) => answer(top::run(args)),
        Command::Rollout(args) => answer(rollout::run(args)),
        Command::Pause(args) => answer(pause::pause(args)),
        Command::Resume(args) => answer(pause::resume(args)),
        Command::History(args) => answer(history::run(args)),
        Command::Cost(args) => answer(cost::run(args)),
        Command::Doctor(args) => answer(doctor::run(args)),
        Command::Report(args) => answer(report::run(args)),
        Command::Catalog(args) => {
            answer(async { catalog::run(args).await.map(|()| Exit::Fine).map_err(Failure::input) })
        }
        Command::Run(settings) => run_controller(*settings),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "joiner", &mut script);
            output::end(output::print(&script).map(|()| Exit::Fine))
        }
    }
}

fn answer(command: impl Future<Output = Result<Exit, Failure>>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::input);
    output::end(runtime.and_then(|runtime| {
        let outcome = runtime.block_on(command);
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }))
}

/// Charts and shells often set a variable to nothing when they mean to leave it out.
fn ignore_empty_variable(arg: Arg) -> Arg {
    let is_empty = arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { arg.env(None) } else { arg }
}

fn run_controller(settings: Settings) -> ExitCode {
    if let Err(error) = settings.check_here().and_then(|()| logs::install(&settings)) {
        eprintln!("error: {error:#}");
        return ExitCode::from(2);
    }
    // actix does not restart an actor that panics, and a replica with a dead actor would keep its Leases. Only a
    // decision is safe to give up halfway.
    std::panic::set_hook(Box::new(|panic| {
        if !joiner_planner::unwind::will_catch(panic) {
            tracing::error!(error = %panic, "panicked");
            std::process::abort();
        }
    }));
    match actix::System::new().block_on(run::run(settings)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(error = format!("{error:#}"), "stopped");
            ExitCode::FAILURE
        }
    }
}
