//! What `./demo` runs.

mod report;
mod top;
mod tour;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::tour::Tour;

/// Starts a Kubernetes control plane on this machine, and shows Joiner buying nodes for it from a simulated cloud.
#[derive(Parser)]
#[command(name = "demo", bin_name = "./demo")]
struct Options {
    /// Exit as soon as the pods run, and fail if they do not
    #[arg(long)]
    once: bool,
    /// Files or folders to apply in place of the samples. The samples fill in for a missing NodePool or workload
    manifests: Vec<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(&Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::failure(&error);
            ExitCode::FAILURE
        }
    }
}

async fn run(options: &Options) -> Result<()> {
    for path in &options.manifests {
        ensure!(path.exists(), "there is no file or folder {}", path.display());
    }
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // A signal drops the tour, and that cleans up.
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        outcome = show(options) => return outcome,
    }
    if options.once {
        bail!("interrupted before the pods ran");
    }
    println!("\nCleaned up.");
    Ok(())
}

async fn show(options: &Options) -> Result<()> {
    let mut tour = Tour::start().await?;
    if !options.once {
        tour.invite();
    }
    tour.apply(&options.manifests).await?;
    if options.once {
        return tour.buy_nodes().await.map(drop);
    }
    let acts = async {
        let fleet = tour.buy_nodes().await?;
        if options.manifests.is_empty() {
            tour.scale_down(&fleet).await?;
            tour.discount().await?;
            tour.bad_roll().await?;
        }
        Ok(())
    };
    // The cluster stays up after a failure, which is when there is most to look at.
    let outcome = acts.await.inspect_err(report::failure);
    tour.invite();
    let is_watched = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if outcome.is_ok() && is_watched && tour.top().await? == top::End::Interrupted {
        println!("\nCleaning up.");
        return Ok(());
    }
    println!("Press Ctrl-C to stop and clean up.");
    tour.linger().await
}
