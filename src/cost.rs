//! `joiner cost`: who the bill is for, what consolidation has saved, and what blocks more.

use clap::Args;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_planner::model::{Claim, Pod};
use joiner_planner::{cost, history};
use serde::Serialize;

use crate::arguments::length;
use crate::cluster::ClusterArgs;
use crate::input::{Input, Remark};
use crate::output::units::{HOURS_A_MONTH, age, count, hourly, monthly, rounded};
use crate::output::{Answer, Exit, Failure, OutputArgs, Text, Tone};
use crate::plan::{Bill, Cost};
use crate::view::{PriceSource, View, ViewArgs, Viewer};

const EXAMPLES: &str = "\
Examples:
  joiner cost                   By namespace
  joiner cost --by label=team   By a label of the pod, or else of its namespace or its node
  joiner cost --by pool -n shop

Exit codes: 0 shown, 2 bad flags, 3 the cluster cannot be read.";
/// No name or label value has brackets.
const NONE: &str = "(none)";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct CostArgs {
    /// What to split the bill by: namespace, pool or label=KEY
    #[arg(long, value_name = "WHAT", default_value = "namespace", value_parser = By::parse)]
    by: By,
    /// How far back to add up what consolidation has saved
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = length)]
    since: SignedDuration,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Debug, Clone)]
enum By {
    Namespace,
    Pool,
    Label(String),
}

impl By {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text.split_once('=') {
            Some(("label", key)) if !key.is_empty() => Ok(Self::Label(key.into())),
            None if ["namespace", "ns"].contains(&text) => Ok(Self::Namespace),
            None if ["pool", "nodepool"].contains(&text) => Ok(Self::Pool),
            _ => Err("expected namespace, pool or label=KEY"),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Namespace => "namespace".into(),
            Self::Pool => "pool".into(),
            Self::Label(key) => format!("label={key}"),
        }
    }

    fn of<'a>(&self, view: &'a View, claim: &'a Claim, pod: &'a Pod) -> &'a str {
        let found = match self {
            Self::Namespace => Some(&pod.key.namespace),
            Self::Pool => Some(&claim.pool),
            Self::Label(key) => {
                let of_namespace = view.cluster.namespaces.get(&pod.key.namespace).map(AsRef::as_ref);
                [Some(&pod.class.labels), of_namespace, Some(&claim.labels)]
                    .into_iter()
                    .find_map(|it| it?.get(key.as_str()))
            }
        };
        found.filter(|name| !name.is_empty()).map_or(NONE, |name| name)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    bill: Bill,
    nodes: usize,
    by: String,
    /// Dearest first, like `blocked`. With `idle` they add up to the bill, unless a namespace was named.
    shares: Vec<Share>,
    idle: Amount,
    /// `None` if the history is empty or may not be read.
    saved: Option<Saved>,
    blocked: Vec<Blocked>,
    prices: PriceSource,
    warnings: Vec<Remark>,
}

#[derive(Clone, Copy, Serialize)]
struct Amount {
    hourly: f64,
    monthly: f64,
}

#[derive(Serialize)]
struct Share {
    name: String,
    pods: usize,
    #[serde(flatten)]
    amount: Amount,
}

#[derive(Serialize)]
struct Saved {
    since: Timestamp,
    nodes: usize,
    /// In dollars.
    total: f64,
    /// How much lower the bill is for it now.
    #[serde(flatten)]
    amount: Amount,
    #[serde(skip)]
    span: SignedDuration,
}

#[derive(Serialize)]
struct Blocked {
    cause: &'static str,
    by: String,
    nodes: usize,
    #[serde(flatten)]
    amount: Amount,
}

impl Amount {
    fn of(hourly: f64) -> Self {
        Self { hourly: rounded(hourly), monthly: rounded(hourly * HOURS_A_MONTH) }
    }
}

pub async fn run(args: CostArgs) -> Result<Exit, Failure> {
    let connection = args.connection.connect().await?;
    let mut reading = connection.read().await?;
    let entries = connection.history(&mut reading).await;
    reading.warnings.extend(entries.as_ref().err().map(|why| Remark::about("Savings so far", why.to_string())));
    let view = Viewer::new(&args.view, &reading, &Input::default())?.view(reading);
    let claims = || view.cluster.claims().values().filter(|claim| claim.is_launched()).map(AsRef::as_ref);
    let is_shown = |pod: &Pod| args.connection.namespace.as_ref().is_none_or(|only| *only == pod.key.namespace);
    let split = cost::split(&view.cluster, &view.catalog, claims(), |claim, pod| {
        is_shown(pod).then(|| args.by.of(&view, claim, pod))
    });
    let shares = split
        .shares
        .into_iter()
        .filter_map(|(name, it)| Some(Share { name: name?.into(), pods: it.pods, amount: Amount::of(it.hourly) }));
    let mut warnings = view.warnings.clone();
    let unpriced = claims().filter(|claim| view.price_of(claim).is_none()).count();
    if unpriced > 0 {
        warnings.push(Remark::about(count(unpriced, "node"), "left out, as these prices do not know them"));
    }
    let report = Report {
        bill: Cost::of(&view, claims()).bill,
        nodes: claims().count() - unpriced,
        by: args.by.name(),
        shares: shares.sorted_by(|a, b| b.amount.hourly.total_cmp(&a.amount.hourly)).collect(),
        idle: Amount::of(split.idle),
        saved: saved(&entries.unwrap_or_default(), view.now - args.since, view.now),
        blocked: blocked(&view),
        prices: view.prices.clone(),
        warnings,
    };
    args.output.print(&report).map(|()| Exit::Fine)
}

fn saved(entries: &[history::Entry], since: Timestamp, now: Timestamp) -> Option<Saved> {
    let since = since.max(entries.first()?.at);
    let history::Saved { nodes, total, hourly } = history::saved(entries.iter().filter(|it| it.at >= since), now);
    Some(Saved { since, nodes, total: rounded(total), amount: Amount::of(hourly), span: now.duration_since(since) })
}

fn blocked(view: &View) -> Vec<Blocked> {
    let all = view.cluster.pools.values().flat_map(|pool| cost::blocked(view.inputs(), pool));
    let sum = |(by, parts): (String, Vec<cost::Blocked>)| Blocked {
        cause: parts[0].cause,
        by,
        nodes: parts.iter().map(|part| part.nodes).sum(),
        amount: Amount::of(parts.iter().map(|part| part.hourly).sum()),
    };
    let sums = all.into_group_map_by(|part| part.by.clone()).into_iter().map(sum);
    sums.sorted_by(|a, b| b.amount.hourly.total_cmp(&a.amount.hourly).then(a.by.cmp(&b.by))).collect()
}

impl Answer for Report {
    const KIND: &'static str = "Cost";

    fn write(&self, text: &mut Text) {
        let whole = self.bill.hourly;
        let part = |it: Amount| if whole > 0.0 { format!("{:.0}%", 100.0 * it.hourly / whole) } else { "-".into() };
        let nodes = count(self.nodes, "node");
        text.toned(
            Tone::Strong,
            format!("The bill for {nodes} is {} an hour, {} a month.", hourly(whole), monthly(whole)),
        );
        self.bill.parts().into_iter().for_each(|parts| text.line(parts));
        text.line(format!(
            "Room that no pod requests is {} of it, {} a month.",
            part(self.idle),
            monthly(self.idle.hourly)
        ));
        text.gap();
        let row = |it: &Share| {
            [it.name.clone(), it.pods.to_string(), hourly(it.amount.hourly), monthly(it.amount.hourly), part(it.amount)]
        };
        let heading = self.by.trim_start_matches("label=").to_uppercase().replace(['+', '>'], "");
        text.table([&heading, ">PODS", ">HOURLY", ">MONTHLY", ">SHARE"], self.shares.iter().map(row));
        if let Some(Saved { nodes, total, amount, span, .. }) = &self.saved {
            text.heading("Saved by consolidation");
            let (nodes, span, now) = (count(*nodes, "node"), age(*span), monthly(amount.hourly));
            text.line(format!(
                "${total:.2} in the last {span}, by removing {nodes}. For that, the bill is {now} a month lower now."
            ));
        }
        match self.blocked.iter().map(|it| it.amount.hourly).reduce(|a, b| a + b) {
            Some(sum) => text.heading(format!("Blocked savings: about {} a month", monthly(sum))),
            None => text.heading("No protection or budget blocks a saving."),
        }
        let row = |it: &Blocked| [monthly(it.amount.hourly), it.nodes.to_string(), it.by.clone()];
        text.table([">MONTHLY", ">NODES", "BLOCKED BY"], self.blocked.iter().map(row));
        text.list("Warnings", &self.warnings);
        text.gap();
        text.toned(Tone::Faint, format!("Prices: {}", self.prices.description));
    }
}
