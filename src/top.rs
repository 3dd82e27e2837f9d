//! `joiner top`: the fleet at a glance, live on a terminal and printed once anywhere else.

mod draw;
mod live;
mod overview;
mod tables;

use clap::Args;

use self::overview::{Filter, Overview};
use crate::cluster::{ClusterArgs, Follower};
use crate::input::Input;
use crate::output::{self, Exit, Failure, OutputArgs};
use crate::view::{ViewArgs, Viewer};

const KEYS: &str = "\
Keys: q quits, Tab goes to the next table, the arrows and PgUp/PgDn scroll it, s changes the order of nodes.
Exit codes: 0 done, 2 bad flags, 3 the cluster cannot be read, 130 interrupted.";

#[derive(Debug, Args)]
#[command(after_help = KEYS)]
pub struct TopArgs {
    /// Print once and exit, as in a pipe or with -o
    #[arg(long)]
    once: bool,
    /// Show only this NodePool and its nodes
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// A line to keep at the foot of the screen
    #[arg(long, value_name = "TEXT")]
    caption: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

pub async fn run(args: TopArgs) -> Result<Exit, Failure> {
    let follower = Follower::start(args.connection.connect().await?).await?;
    let reading = follower.reading();
    if let Some(pool) = args.pool.as_deref().filter(|pool| !reading.snapshot.pools.contains_key(*pool)) {
        return Err(Failure::not_found(format!("there is no NodePool {pool:?}")));
    }
    let mut viewer = Viewer::new(&args.view, &reading, &Input::default())?;
    let filter = Filter { pool: args.pool.as_deref(), namespace: args.connection.namespace.as_deref() };
    let mut overview = || Overview::new(&viewer.view(follower.reading()), &filter);
    if args.once || args.output.output.is_some() || !output::is_terminal() {
        return args.output.print(&overview()).map(|()| Exit::Fine);
    }
    let screen = draw::Screen::new(args.output.is_coloured(), args.caption.clone());
    live::show(&follower, overview, screen).await.map_err(Failure::input)
}
