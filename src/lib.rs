//! Joiner's command line, and the wiring of its controller.

pub mod logs;
mod run;
pub mod serve;
pub mod settings;

use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::settings::Settings;

#[derive(Parser)]
#[command(name = "joiner", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller against the cluster in KUBECONFIG, or the one that it runs in
    Run(Settings),
}

pub fn main() -> ExitCode {
    let parser = Cli::command().mut_subcommands(|command| command.mut_args(ignore_empty_variable));
    let cli = Cli::from_arg_matches(&parser.get_matches()).unwrap_or_else(|error| error.exit());
    match cli.command {
        Command::Run(settings) => run_controller(settings),
    }
}

/// Charts and shells often set a variable to nothing when they mean to leave it out.
fn ignore_empty_variable(arg: Arg) -> Arg {
    let is_empty = arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { arg.env(None) } else { arg }
}

fn run_controller(settings: Settings) -> ExitCode {
    if let Err(error) = settings.check().and_then(|()| logs::install(&settings)) {
        eprintln!("error: {error:#}");
        return ExitCode::from(2);
    }
    // actix does not restart an actor that panics, and a replica with a dead actor would keep its Leases.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(error = %panic, "panicked");
        std::process::abort();
    }));
    // This fails only when a provider is already installed, which serves as well.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match actix::System::new().block_on(run::run(settings)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(error = format!("{error:#}"), "stopped");
            ExitCode::FAILURE
        }
    }
}
