//! `joiner explain`: why a pod waits, why a node stays, and what a pool can do. The reasons are the planner's.

mod advice;
mod class;
mod gang;
mod gone;
mod node;
mod pod;
mod pool;
mod stuck;

use anyhow::anyhow;
use clap::{Args, ValueEnum};
use joiner_cluster::Resource;
use joiner_planner::history;
use joiner_planner::model::{GangKey, GangKind, Key};
use serde::Serialize;

pub use self::advice::{class_remedy, for_closure as closure_remedy, remedies};
pub use self::gang::SURPLUS;
pub use self::gone::departure;
pub use self::node::surge_wait;
pub use self::pod::inherited_daemon;
pub use self::pool::{class_faults, pool_faults, setbacks, unreadiness};
pub use self::stuck::Stuck;
use crate::cluster::ClusterArgs;
use crate::input::{Input, Remark};
use crate::output::units::suggestion;
use crate::output::{Answer, Exit, Failure, OutputArgs, Text, Tone};
use crate::view::{PriceSource, View, ViewArgs, Viewer};

const EXAMPLES: &str = "\
Examples:
  joiner explain pod web-7d4b9c-x2x9z -n shop   Why it is pending
  joiner explain node ip-10-0-3-7.ec2.internal  Why it is still here, or why it went
  joiner explain nodepool/default               What it can buy, and what holds it back
  joiner explain ec2nodeclass default           What it selects, and which nodes lack that
  joiner explain provreq train -n ml            How far a gang has come, or why it gets no room

Exit codes: 0 explained, 2 bad flags, 3 the cluster cannot be read, 4 there is no such object.";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct ExplainArgs {
    /// What to explain. KIND/NAME works too
    #[arg(ignore_case = true)]
    kind: Kind,
    /// Its name. That of a pod or a gang may be NAMESPACE/NAME
    name: String,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Kind {
    #[value(aliases = ["pods", "po"])]
    Pod,
    #[value(aliases = ["nodes", "no"])]
    Node,
    #[value(aliases = ["nodeclaims", "nodeclaim.karpenter.sh", "claim"])]
    NodeClaim,
    #[value(aliases = ["nodepools", "nodepool.karpenter.sh", "pool"])]
    NodePool,
    #[value(aliases = ["ec2nodeclasses", "ec2nodeclass.karpenter.k8s.aws", "ec2nc", "nodeclass", "class"])]
    Ec2NodeClass,
    #[value(aliases = ["provisioningrequests", "provisioningrequest.autoscaling.x-k8s.io", "provreq", "provreqs"])]
    ProvisioningRequest,
    #[value(aliases = ["podgroups", "podgroup.scheduling.k8s.io"])]
    PodGroup,
}

impl Kind {
    fn of_gang(self) -> Option<GangKind> {
        match self {
            Self::ProvisioningRequest => Some(GangKind::Request),
            Self::PodGroup => Some(GangKind::PodGroup),
            _ => None,
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    object: String,
    /// One word for a program to act on. The docs list them.
    state: &'static str,
    answer: String,
    reasons: Vec<Entry>,
    advice: Vec<String>,
    facts: Vec<Entry>,
    warnings: Vec<Remark>,
    /// `None` if no price plays a part.
    prices: Option<PriceSource>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Entry {
    subject: String,
    text: String,
}

pub async fn run(args: ExplainArgs) -> Result<Exit, Failure> {
    let connection = args.connection.connect().await?;
    let mut reading = connection.read().await?;
    // A reading does without gangs that cannot be listed, which must not pass for there being none.
    if let Some(kind) = args.kind.of_gang().filter(|&kind| reading.snapshot.gangs().keys().all(|it| it.kind != kind)) {
        connection.read_only(Resource::of_gang(kind)).await?;
    }
    let is_there = reading.snapshot.nodes().contains_key(args.name.as_str())
        || reading.snapshot.claims().contains_key(args.name.as_str());
    // The rest of the answer does without the history, which not everyone may read.
    let history = match args.kind {
        Kind::Pod | Kind::Node | Kind::NodeClaim if !is_there => {
            connection.history(&mut reading).await.unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let view = Viewer::new(&args.view, &reading, &Input::default())?.view(reading);
    let mut explanation = explain(&view, &history, args.kind, &args.name, &connection.namespace)?;
    explanation.warnings.extend(view.warnings.iter().cloned().chain(who_decides(&view)));
    args.output.print(&explanation)?;
    Ok(Exit::Fine)
}

fn explain(
    view: &View,
    history: &[history::Entry],
    kind: Kind,
    name: &str,
    namespace: &str,
) -> Result<Explanation, Failure> {
    let cluster = &view.cluster;
    let missing = |kind: &str, known: Vec<&str>| {
        Failure::not_found(format!("there is no {kind} {name:?}{}", suggestion(name, known)))
    };
    if name.is_empty() {
        return Err(Failure::input(anyhow!("the name is empty")));
    }
    let key = name.split_once('/').map_or_else(|| Key::new(namespace, name), |(space, name)| Key::new(space, name));
    let of_gang = |kind| {
        let key = GangKey { kind, key: key.clone() };
        cluster.gangs().get(&key).map(|it| gang::explain(view, it)).ok_or_else(|| gang::missing(view, &key))
    };
    match kind {
        Kind::ProvisioningRequest => of_gang(GangKind::Request),
        Kind::PodGroup => of_gang(GangKind::PodGroup),
        Kind::Pod => {
            let found = cluster.pods().get(&key).map(|pod| pod::explain(view, history, pod));
            found.or_else(|| gone::pod(view, history, &key)).ok_or_else(|| pod::missing(view, &key))
        }
        // People have one name or the other to hand, and mean the machine.
        Kind::Node | Kind::NodeClaim => {
            let node = cluster.nodes().get(name);
            match (cluster.claims().get(name).or_else(|| cluster.claim_of(node?)), node) {
                (Some(claim), _) => Ok(node::explain(view, claim, node.is_some())),
                (None, Some(node)) => Ok(node::unclaimed(view, node)),
                (None, None) => {
                    let known =
                        cluster.nodes().keys().chain(cluster.claims().keys()).map(|name| name.as_str()).collect();
                    let kind = if matches!(kind, Kind::Node) { "Node" } else { "NodeClaim" };
                    gone::node(view, history, name).ok_or_else(|| missing(kind, known))
                }
            }
        }
        Kind::NodePool => (cluster.pools.get(name).map(|pool| pool::explain(view, pool)))
            .ok_or_else(|| missing("NodePool", cluster.pools.keys().map(|name| name.as_str()).collect())),
        Kind::Ec2NodeClass => (cluster.node_classes.get(name).map(|class| class::explain(view, name, class)))
            .ok_or_else(|| missing("EC2NodeClass", cluster.node_classes.keys().map(|name| name.as_str()).collect())),
    }
}

pub fn who_decides(view: &View) -> Option<Remark> {
    view.leases.as_ref()?;
    let message = match view.leader() {
        Some(leader) if leader.is_joiner => return None,
        Some(_) => "Karpenter is in charge of this cluster, and may decide otherwise than Joiner would",
        None => "No controller holds the leader's Lease, so nothing may be acting on this. `joiner doctor` says more",
    };
    Some(Remark { message: message.into(), ..Remark::default() })
}

impl Explanation {
    fn new(object: String) -> Self {
        Self { object, ..Self::default() }
    }

    /// `predicate` follows the object's name.
    fn conclude(&mut self, state: &'static str, predicate: impl AsRef<str>) {
        (self.state, self.answer) = (state, format!("{} {}.", self.object, predicate.as_ref().trim_end_matches('.')));
    }

    fn reason(&mut self, subject: impl ToString, text: impl ToString) {
        self.reasons.push(Entry { subject: subject.to_string(), text: text.to_string() });
    }

    fn fact(&mut self, subject: impl ToString, text: impl ToString) {
        self.facts.push(Entry { subject: subject.to_string(), text: text.to_string() });
    }

    fn advise(&mut self, advice: impl IntoIterator<Item = String>) {
        for line in advice {
            if !self.advice.contains(&line) {
                self.advice.push(line);
            }
        }
    }
}

impl Answer for Explanation {
    const KIND: &'static str = "Explanation";

    fn write(&self, text: &mut Text) {
        let entries = |text: &mut Text, heading, entries: &[Entry]| {
            let widest = entries.iter().map(|entry| entry.subject.chars().count()).max().unwrap_or(0);
            if !entries.is_empty() {
                text.heading(heading);
                text.each(entries, |text, it| {
                    text.labelled(Tone::Faint, format!("  {:widest$}  ", it.subject), &it.text)
                });
            }
        };
        text.toned(Tone::Strong, &self.answer);
        entries(text, "Why", &self.reasons);
        text.list("What to change", &self.advice);
        entries(text, "Facts", &self.facts);
        text.list("Warnings", &self.warnings);
        if let Some(prices) = &self.prices {
            text.gap();
            text.toned(Tone::Faint, format!("Prices: {}", prices.description));
        }
    }
}
