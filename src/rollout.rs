//! `joiner rollout`: what each roll is doing, and when it will end.

mod status;

use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::conditions;
use tokio::time::{Instant, sleep};

pub use self::status::Rollouts;
use self::status::{Roll, State};
use crate::arguments::length;
use crate::cluster::{ClusterArgs, Follower};
use crate::input::Input;
use crate::output::units::{age, count, few, known_pools};
use crate::output::{Answer, Exit, Failure, OutputArgs, Text, Tone};
use crate::view::{View, ViewArgs, Viewer};

const EXAMPLES: &str = "\
Examples:
  joiner rollout
  kubectl apply -f ec2nodeclass.yaml && joiner rollout --watch --timeout 2h

Exit codes: 0 shown, or with --watch every roll has ended; 1 with --watch a roll has halted or the time is up;
2 bad flags; 3 the cluster cannot be read; 4 there is no such pool.";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The controller has marked the nodes within this time of resolving an edit.
const NOTICING: Duration = Duration::from_secs(5);
/// A look at a large cluster is followed by a pause this many times as long.
const IDLE_FACTOR: u32 = 4;

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct RolloutArgs {
    /// Show only these NodePools
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Print each change, until every roll has ended or one has halted
    #[arg(short, long)]
    watch: bool,
    /// Give up watching after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = length, requires = "watch")]
    timeout: Option<SignedDuration>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

pub async fn run(args: RolloutArgs) -> Result<Exit, Failure> {
    let follower = Follower::start(args.connection.connect().await?).await?;
    let reading = follower.reading();
    known_pools(&args.pools, reading.snapshot.pools.keys().map(|it| it.as_str()).collect_vec().into_iter())?;
    let mut viewer = Viewer::new(&args.view, &reading, &Input::default())?;
    if !args.watch {
        return args.output.print(&Rollouts::new(&viewer.view(reading), &args.pools)).map(|()| Exit::Fine);
    }
    tokio::select! {
        () = follower.follow() => Ok(Exit::Finding),
        exit = watch(&args, &follower, viewer) => exit,
    }
}

async fn watch(args: &RolloutArgs, follower: &Follower, mut viewer: Viewer) -> Result<Exit, Failure> {
    let (began, mut quiet_since, mut last) = (Instant::now(), Instant::now(), None);
    loop {
        let looked = Instant::now();
        let view = viewer.view(follower.reading());
        let mut rollouts = Rollouts::new(&view, &args.pools);
        let is_late = args.timeout.is_some_and(|timeout| began.elapsed() >= timeout.unsigned_abs());
        let outage = follower.outage().map(|why| format!("The cluster cannot be read: {why}"));
        if rollouts.left() > 0 || outage.is_some() || is_resolving(&view) {
            quiet_since = Instant::now();
        }
        rollouts.warnings.extend(outage.into_iter().chain(is_late.then(|| "The --timeout has passed.".into())));
        let gist = Some((
            rollouts.rolls.iter().map(|it| (it.state, it.done, it.left)).collect_vec(),
            rollouts.warnings.clone(),
        ));
        if last != gist {
            args.output.print(&rollouts)?;
            last = gist;
        }
        if quiet_since.elapsed() >= NOTICING {
            return Ok(Exit::Fine);
        }
        if is_late || rollouts.rolls.iter().any(|roll| roll.state == State::Halted) {
            return Ok(Exit::Finding);
        }
        sleep(LOOK_EVERY.max(looked.elapsed() * IDLE_FACTOR)).await;
    }
}

/// Whether an edit of a class has yet to be looked up, so that it is not known what will drift.
fn is_resolving(view: &View) -> bool {
    view.cluster.node_classes.values().any(|class| {
        let ready = class.status.as_ref().and_then(|status| conditions::get(&status.conditions, conditions::READY));
        ready.is_some_and(|ready| ready.observed_generation < class.metadata.generation)
    })
}

impl Roll {
    /// Such as `Rolling: 3 of 10 nodes done, ending in about 12m`.
    pub fn progress(&self) -> String {
        let end =
            self.seconds_left.map(|seconds| format!(", ending in about {}", age(SignedDuration::from_secs(seconds))));
        let nodes = count(self.done + self.left, "node");
        format!("{:?}: {} of {nodes} done{}", self.state, self.done, end.unwrap_or_default())
    }
}

impl Answer for Rollouts {
    const KIND: &'static str = "Rollout";

    fn write(&self, text: &mut Text) {
        if self.left() == 0 {
            text.toned(Tone::Good, "No roll is under way.");
        }
        for roll in &self.rolls {
            let tone = match roll.state {
                State::Halted | State::Blocked => Tone::Bad,
                State::Paused | State::Waiting => Tone::Warning,
                State::Rolling | State::Done => Tone::Strong,
            };
            text.gap();
            text.toned(tone, format!("{}.", roll.progress()));
            text.labelled(Tone::Faint, "Cause:   ", few(&roll.causes));
            text.labelled(Tone::Faint, "Started: ", format!("{:.0}", roll.started));
            roll.ends.into_iter().for_each(|end| text.labelled(Tone::Faint, "Ends:    ", format!("about {end:.0}")));
            text.gap();
            text.table(
                ["POOL", "STATE", ">DONE", ">LEFT", ">LEAVING"],
                roll.pools.iter().map(|it| {
                    [
                        it.name.clone(),
                        format!("{:?}", it.state),
                        it.done.to_string(),
                        it.left.to_string(),
                        it.leaving.to_string(),
                    ]
                }),
            );
            let blockers = roll.blockers.iter().map(|it| format!("{}: {}", few(&it.nodes), it.why)).collect_vec();
            text.list("What it waits for", &blockers);
            text.list("What to change", &roll.advice);
        }
        text.list("Warnings", &self.warnings);
        text.gap();
    }
}
