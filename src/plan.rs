//! `joiner plan`: what some files would buy, or what would become of a cluster.

mod changes;
mod cost;
mod gangs;
mod html;
mod report;
mod text;
mod warnings;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{ArgGroup, Args, ValueHint};
use joiner_planner::decide::Forecast;

use self::changes::Changes;
pub use self::cost::{Bill, Cost};
use self::report::Report;
pub use self::report::Usage;
use crate::cluster::{ClusterArgs, Reading};
use crate::input;
use crate::output::{self, Exit, Failure, OutputArgs};
use crate::view::{View, ViewArgs, Viewer};

/// How long a forecast may go on disrupting. A person is waiting for it.
const PATIENCE: Duration = Duration::from_secs(30);

const EXAMPLES: &str = "\
Examples:
  joiner plan -f manifests/                  What these pools and workloads would buy
  helm template app | joiner plan -f -       The same, from a pipe
  joiner plan --cluster                      What would drift, and what consolidation would save
  joiner plan --cluster -f nodepool.yaml     What this edit would cost, and how many nodes it would replace

Limits: 64 MiB a file, 100 levels of nesting, 32 MiB copied by aliases, 150,000 pods.
Exit codes: 0 all pods fit, 1 some do not or a check failed, 2 bad flags or files, 3 the cluster cannot be read.";

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").required(true).multiple(true), after_help = EXAMPLES)]
pub struct PlanArgs {
    /// Files or folders of manifests, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., group = "subject")]
    #[arg(value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// Read the folders within folders too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Start from the cluster as it is. Files are then edits on top of it
    #[arg(long, group = "subject")]
    cluster: bool,
    /// Also write the plan as one self-contained page. Without FILE, print the page in place of the text
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    html: Option<PathBuf>,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    /// Exit with 1 if more nodes than this would drift
    #[arg(long, value_name = "NODES", requires = "cluster")]
    max_drift: Option<usize>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

pub async fn run(args: PlanArgs) -> Result<Exit, Failure> {
    let report = if args.cluster { of_cluster(&args).await? } else { of_files(&args)? };
    match &args.html {
        Some(path) if path == "-" => output::print(html::page(&report).as_bytes())?,
        Some(path) => {
            let written = std::fs::write(path, html::page(&report));
            written.with_context(|| format!("cannot write {}", path.display())).map_err(Failure::input)?;
            args.output.print(&report)?;
        }
        None => args.output.print(&report)?,
    }
    let drifted = report.cluster.as_ref().map_or(0, |changes| changes.drift.len());
    let failed = (args.strict && !report.warnings.is_empty()) || args.max_drift.is_some_and(|most| drifted > most);
    Ok(Exit::finding_if(failed || !report.unplaced.is_empty()))
}

fn of_files(args: &PlanArgs) -> Result<Report, Failure> {
    let input = input::read(&args.files, args.recursive, args.connection.namespace.as_deref().unwrap_or("default"))?;
    let mut view = Viewer::new(&args.view, &Reading::default(), &input)?.of_files(&input)?;
    if let Some(context) = &args.connection.context {
        view.assumptions.push(format!("The cluster is taken to be empty. To start from {context:?}, add --cluster."));
    }
    let forecast = Forecast::provisioned(&view.rules.planner, &view.cluster, &view.catalog, view.now);
    Ok(Report::new(&view, &input, &forecast, None))
}

async fn of_cluster(args: &PlanArgs) -> Result<Report, Failure> {
    let connection = args.connection.connect().await?;
    let input = input::read(&args.files, args.recursive, &connection.namespace)?;
    let reading = connection.read().await?;
    let mut viewer = Viewer::new(&args.view, &reading, &input)?;
    let today = viewer.view(reading);
    let mut edited = today.clone();
    let edits = viewer.edit(&mut edited, &input)?;
    let forecast = settled(&edited);
    let unedited = (!args.files.is_empty()).then(|| today.after(&settled(&today)));
    let changes = Changes::new(&today, &edited, &forecast, edits, unedited.as_ref());
    Ok(Report::new(&edited, &input, &forecast, Some(changes)))
}

fn settled(view: &View) -> Forecast<'_> {
    let began = Instant::now();
    Forecast::settled(&view.rules.planner, &view.cluster, &view.catalog, view.now, || began.elapsed() > PATIENCE)
}
