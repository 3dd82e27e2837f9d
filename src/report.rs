//! `joiner report`: whether Joiner is ready to replace Karpenter, from what a shadow has found.

mod advice;
mod chart;
mod html;
mod redact;
mod source;
mod text;
mod verdict;

use std::time::Duration;

use clap::{Args, ValueEnum};
use joiner_planner::shadow::Check;

use self::verdict::{Report, Verdict};
use crate::cluster::ClusterArgs;
use crate::output::{self, Exit, Failure, Format, OutputArgs};

const EXAMPLES: &str = "\
Examples:
  joiner report                              Ask the shadow that runs in the cluster
  joiner report -o html > report.html        One page to send on
  joiner report --redact -o json             Without names or ids, for a bug report
  joiner report --from saved.json            Read what -o json has saved

Exit codes: 0 ready, 1 not ready, 2 bad flags or files, 3 the shadow cannot be read, 4 there is no shadow, \
5 too early to say.";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct ReportArgs {
    /// A shadow's URL, a file saved with -o json, or - for standard input [default: the cluster's shadow pod]
    #[arg(long, value_name = "SOURCE")]
    from: Option<String>,
    /// Leave out every name and id
    #[arg(long)]
    redact: bool,
    /// How long the shadow must have watched before the verdict can be "ready". Demand follows the day
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = crate::settings::parse::duration)]
    min_watch: Duration,
    /// Count the mismatches of these checks as warnings, such as allocatable,user-data
    #[arg(long, value_name = "CHECKS", value_delimiter = ',', value_parser = advice::check_named)]
    accept: Vec<Check>,
    /// Exit with 1 if there is a warning, or if something could not be checked
    #[arg(long)]
    strict: bool,
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text", help_heading = "Output")]
    output: Form,
    /// Use no colour, as when NO_COLOR is set
    #[arg(long, help_heading = "Output")]
    no_color: bool,
    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Form {
    Text,
    /// Text that leaves nothing out
    Wide,
    Json,
    Yaml,
    /// One self-contained page
    Html,
}

pub async fn run(args: ReportArgs) -> Result<Exit, Failure> {
    let mut findings = source::read(args.from.as_deref(), &args.connection).await?;
    findings.mismatches.iter_mut().for_each(|it| it.blocks &= !args.accept.contains(&it.check));
    if args.redact {
        findings = redact::redact(findings);
    }
    let report = Report::new(findings, args.min_watch);
    let print = |format| OutputArgs { output: Some(format), no_color: args.no_color }.print(&report);
    match args.output {
        Form::Text => print(Format::Text),
        Form::Wide => print(Format::Wide),
        Form::Json => print(Format::Json),
        Form::Yaml => print(Format::Yaml),
        Form::Html => output::print(html::page(&report).as_bytes()),
    }?;
    Ok(match report.verdict {
        Verdict::NotReady => Exit::Finding,
        Verdict::TooEarly => Exit::Undecided,
        Verdict::Ready => Exit::finding_if(args.strict && !(report.mismatches.is_empty() && report.gaps.is_empty())),
    })
}
