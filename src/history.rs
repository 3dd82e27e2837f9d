//! `joiner history`: which nodes came and went, why, and with which pods.

use std::sync::Arc;

use clap::Args;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_planner::Snapshot;
use joiner_planner::history::{Change, Entry, saved};
use joiner_planner::model::Pod;
use serde::Serialize;

use crate::arguments::length;
use crate::cluster::ClusterArgs;
use crate::explain::departure;
use crate::input::Remark;
use crate::output::units::{age, change, count, few, hourly_if_known};
use crate::output::{Answer, Exit, Failure, OutputArgs, Text, Tone};

const EXAMPLES: &str = "\
Examples:
  joiner history --since 12h
  joiner history --pod web-7d4b9c-x2x9z   Why it moved. The name may be the old pod's, the new one's or its workload's
  joiner history --node ip-10-0-3-7.ec2.internal

Exit codes: 0 shown, 2 bad flags, 3 the cluster cannot be read.";
const USUAL_SINCE: SignedDuration = SignedDuration::from_hours(12);

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct HistoryArgs {
    /// How far to look back, such as 90m or 7d [default: 12h, or all that is kept for a pod or a node]
    #[arg(long, value_name = "DURATION", value_parser = length)]
    since: Option<SignedDuration>,
    /// Only what moved this pod. It may be NAMESPACE/NAME, and without that or -n it is looked for everywhere
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Only this Node or NodeClaim
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only this NodePool
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct History {
    answer: String,
    /// The time of the oldest entry that is kept, whether or not it is shown.
    kept_since: Option<Timestamp>,
    /// Newest first.
    entries: Vec<Entry>,
    warnings: Vec<Remark>,
    #[serde(skip)]
    now: Timestamp,
}

pub async fn run(args: HistoryArgs) -> Result<Exit, Failure> {
    let (connection, now) = (args.connection.connect().await?, Timestamp::now());
    let mut reading = connection.read().await?;
    let mut entries = connection.history(&mut reading).await?;
    let kept_since = entries.first().map(|entry| entry.at);
    let since = args.since.or((args.pod.is_none() && args.node.is_none()).then_some(USUAL_SINCE));
    entries.reverse();
    entries.retain(|entry| {
        since.is_none_or(|since| now.duration_since(entry.at) <= since)
            && args.pool.as_ref().is_none_or(|pool| *pool == entry.pool)
            && args.node.as_ref().is_none_or(|name| *name == entry.node || *name == entry.node_claim)
    });
    let namespace = args.connection.namespace.as_deref();
    let span = since.map_or("the history that is kept".into(), |since| format!("the last {}", age(since)));
    let answer = match &args.pod {
        Some(name) => {
            let (namespace, name) =
                name.split_once('/').map_or((namespace, name.as_str()), |(space, name)| (Some(space), name));
            of_pod(&mut entries, namespace, name, &reading.snapshot, now)
                .unwrap_or_else(|| format!("No node's going moved pod {name} in {span}."))
        }
        None => {
            entries.retain(|entry| namespace.is_none() || workloads(entry, namespace).next().is_some());
            summary(&entries, &span, now)
        }
    };
    args.output.print(&History { answer, kept_since, entries, warnings: reading.warnings, now }).map(|()| Exit::Fine)
}

/// The name of each workload in the namespace, with the names of its pods.
fn workloads<'a>(entry: &'a Entry, namespace: Option<&'a str>) -> impl Iterator<Item = Vec<&'a str>> {
    entry.pods.iter().filter_map(move |(workload, pods)| {
        let (space, name) = workload.split_once(' ')?.1.split_once('/')?;
        let names = pods.names.iter().map(|name| name.as_str()).chain([name]);
        namespace.is_none_or(|wanted| wanted == space).then(|| names.collect())
    })
}

/// Keeps the entries that bear on the pod, and answers with the last that moved it.
fn of_pod(
    entries: &mut Vec<Entry>,
    namespace: Option<&str>,
    name: &str,
    cluster: &Snapshot,
    now: Timestamp,
) -> Option<String> {
    let is_it = |pod: &&Arc<Pod>| pod.key.name == name && namespace.is_none_or(|space| space == pod.key.namespace);
    let live = cluster.pods().values().find(is_it);
    let host = live.and_then(|pod| cluster.claim_of(cluster.nodes().get(pod.node.as_ref()?)?));
    let origin = live.and_then(|pod| entries.iter().find(|entry| entry.gave_rise_to(pod))).cloned();
    entries.retain(|entry| {
        // An earlier node may have had the same name.
        let is_its_node = host.is_some_and(|claim| claim.name == entry.node_claim && entry.change == Change::Came);
        origin.as_ref() == Some(entry) || is_its_node || workloads(entry, namespace).flatten().contains(name)
    });
    let last = entries.iter().find(|entry| entry.change == Change::Went)?;
    let fate =
        if origin.as_ref() == Some(last) { "probably took the place of one that was moved" } else { "was moved" };
    Some(format!("Pod {name} {fate} when node {} {}.", last.node, departure(last, now)))
}

fn summary(entries: &[Entry], span: &str, now: Timestamp) -> String {
    let (came, went): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.change == Change::Came);
    let pods = count(went.iter().map(|entry| entry.pod_count()).sum(), "pod");
    let saving = saved(entries.iter().rev(), now).hourly;
    let saved = if saving > 0.0 {
        format!(" Net of later purchases, consolidation {}.", change(saving, 0.0))
    } else {
        String::new()
    };
    format!("In {span}, {} came and {} went, moving {pods}.{saved}", count(came.len(), "node"), went.len())
}

impl Answer for History {
    const KIND: &'static str = "History";

    fn write(&self, text: &mut Text) {
        text.toned(Tone::Strong, &self.answer);
        text.gap();
        let headers =
            [">AGO", "+TIME", "CHANGE", "NODE", "POOL", "TYPE", "+>HOURLY", ">SAVING", "REASON", "PODS", "+WHY"];
        let wide = text.wide;
        let row = |entry: &Entry| {
            let named = entry.pods.iter().map(|(workload, pods)| match &pods.names[..] {
                [_, ..] if wide => format!("{workload} ({})", pods.names.join(", ")),
                _ => format!("{} of {}", pods.count, workload.split_once(' ').map_or("", |(_, name)| name)),
            });
            [
                age(self.now.duration_since(entry.at)),
                entry.at.to_string(),
                format!("{:?}", entry.change).to_lowercase(),
                entry.node.to_string(),
                entry.pool.to_string(),
                entry.instance_type.to_string(),
                hourly_if_known(entry.hourly_cost),
                entry.hourly_saving.filter(|it| *it > 0.0).map(crate::output::units::hourly).unwrap_or_default(),
                entry.reason.to_string(),
                if wide { named.collect_vec().join(", ") } else { few(&named.collect_vec()) },
                entry.detail.clone(),
            ]
        };
        text.table(headers, self.entries.iter().map(row));
        text.list("Warnings", &self.warnings);
        text.gap();
        match self.kept_since {
            Some(since) => text.toned(Tone::Faint, format!("The history goes back to {since:.0}.")),
            None => text.toned(Tone::Faint, "The history is empty. Only Joiner keeps one, from when it takes over."),
        }
    }
}
