//! `joiner pause` and `joiner resume`, the only commands that write. They read little first, so as to work on a bad day.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use clap::Args;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::NodePool;
use joiner_api::labels::annotations::ROLL;
use joiner_cluster::Resource;
use joiner_planner::Snapshot;
use joiner_planner::disruption::budget;
use joiner_planner::model::{Paused, Pauses, Pool};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, Patch, PatchParams};
use serde::Serialize;
use serde_json::{Value, json};

use crate::arguments::length;
use crate::cluster::{ClusterArgs, Connection, Controller, Leases};
use crate::output::units::{count, few, known_pools};
use crate::output::{Answer, Exit, Failure, OutputArgs, Text, Tone};

const EXAMPLES: &str = "\
Examples:
  joiner pause --reason 'incident 4711'   Every pool, until `joiner resume`
  joiner pause --for 2h batch gpu         Two pools, for two hours

Pods still get nodes. Drains that have begun, interruptions, the legacy repair and expireAfter go on.
Exit codes: 0 done, 1 written but not obeyed, 2 bad flags, 3 the cluster cannot be reached, 4 there is no such pool.";
/// It is repeated in events, which are cut short.
const LONGEST_REASON: usize = 200;
/// The pool's owner writes the same annotation every few seconds.
const ATTEMPTS: usize = 5;

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct PauseArgs {
    /// End the pause after this long, such as 30m or 2h [default: until `joiner resume`]
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Option<SignedDuration>,
    /// Why, for whoever finds it paused
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
    #[command(flatten)]
    scope: ResumeArgs,
}

#[derive(Debug, Args)]
pub struct ResumeArgs {
    /// The NodePools [default: all, including those that are created later]
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Serialize)]
struct Outcome {
    answer: String,
    /// By pool, the pauses that hold now.
    paused: BTreeMap<String, Paused>,
    /// The pools that no longer wait for successors that have failed.
    released: Vec<String>,
    warnings: Vec<String>,
}

pub async fn pause(PauseArgs { length, reason, scope }: PauseArgs) -> Result<Exit, Failure> {
    if reason.chars().count() > LONGEST_REASON {
        return Err(Failure::input(anyhow!("--reason may have {LONGEST_REASON} characters at most")));
    }
    let (switch, now) =
        (Switch::find(&scope).await?, Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
    let paused = Paused { since: Some(now), until: length.map(|length| now + length), reason, except: BTreeSet::new() };
    let keys = scope.pools.iter().map(|pool| Some(pool.as_str())).chain(scope.pools.is_empty().then_some(None));
    // Somebody else may be counting on a pause that is there.
    let (before, end) = (&switch.leases.pauses, |paused: &Paused| paused.until.unwrap_or(Timestamp::MAX));
    let longer = |pool: Option<&str>| {
        pool.map_or(before.all.as_ref(), |it| before.pools.get(it)).filter(|it| end(it) > end(&paused))
    };
    let kept =
        keys.map(|pool| (pool, longer(pool).map(|it| Paused { except: BTreeSet::new(), ..it.clone() }))).collect_vec();
    let changes = kept.iter().map(|(pool, kept)| (Pauses::annotation(*pool), Some(kept.as_ref().unwrap_or(&paused))));
    let pauses = switch.write(changes).await?;
    let mut outcome = switch.outcome(format!("In {}, {paused}.", scope.name()), &pauses);
    let kept = kept.iter().filter_map(|(pool, kept)| Some((pool.unwrap_or("all pools"), kept.as_ref()?)));
    outcome.warnings.extend(kept.map(|(pool, kept)| format!("A longer pause stays: in {pool}, {kept}.")));
    let leader = switch.leases.living_leader(now);
    match leader {
        Some(leader) if leader.is_joiner => {}
        Some(_) => outcome.warnings.push("Karpenter is in charge of this cluster, and does not obey the pause.".into()),
        None => outcome
            .warnings
            .push(format!("No Joiner is seen to lead in {}. Only one that runs there obeys it.", switch.home)),
    }
    outcome.warnings.extend(switch.unstoppable(&scope, &paused, now).await);
    scope.output.print(&outcome)?;
    Ok(Exit::finding_if(leader.is_some_and(|leader| !leader.is_joiner)))
}

pub async fn resume(scope: ResumeArgs) -> Result<Exit, Failure> {
    let (switch, now) = (Switch::find(&scope).await?, Timestamp::now());
    let before = &switch.leases.pauses;
    let own = before.pools.keys().filter(|pool| scope.covers(pool)).map(|pool| (Pauses::annotation(Some(pool)), None));
    let narrowed = before.all.clone().filter(|all| !scope.pools.is_empty() && all.holds(now)).map(|mut all| {
        all.except.extend(scope.pools.iter().map(Into::into));
        all
    });
    let changes = own.chain(before.all.as_ref().map(|_| (Pauses::annotation(None), narrowed.as_ref()))).collect_vec();
    let pauses = if changes.is_empty() { before.clone() } else { switch.write(changes).await? };

    let pools = switch.cluster.pools.values().filter(|pool| scope.covers(&pool.name)).collect_vec();
    let was_paused = pools.iter().any(|pool| before.of(&pool.name, now).is_some());
    let halts =
        pools.iter().filter_map(|pool| budget::halt(&switch.cluster, pool)).unique_by(|it| &it.pool).collect_vec();
    let waiting = pools.iter().filter(|pool| pool.roll.released().is_some()).map(|pool| &pool.name);
    let released = waiting.chain(halts.iter().map(|halt| &halt.pool)).unique().map(ToString::to_string).collect_vec();
    for pool in &released {
        switch.release(pool).await?;
    }
    let answer = match (was_paused, &released[..]) {
        (false, []) => format!("Nothing was paused or halted in {}.", scope.name()),
        (_, []) => format!("Resumed {}.", scope.name()),
        _ => format!("Resumed {}, and released the roll of {}.", scope.name(), few(&released)),
    };
    let mut outcome = Outcome { released, ..switch.outcome(answer, &pauses) };
    outcome
        .warnings
        .extend(halts.iter().map(|halt| format!("The roll halts again if more pods fail. So far, {halt}.")));
    scope.output.print(&outcome).map(|()| Exit::Fine)
}

impl ResumeArgs {
    fn covers(&self, pool: &str) -> bool {
        self.pools.is_empty() || self.pools.iter().any(|name| name == pool)
    }

    fn name(&self) -> String {
        if self.pools.is_empty() { "all pools".into() } else { few(&self.pools) }
    }
}

struct Switch {
    connection: Connection,
    home: String,
    leases: Leases,
    /// Only its pools.
    cluster: Snapshot,
}

impl Switch {
    async fn find(args: &ResumeArgs) -> Result<Self, Failure> {
        let (connection, named) = (args.connection.connect().await?, args.connection.namespace.as_deref());
        let controller = Controller::find(&connection, named).await.ok().flatten();
        let leases = Leases::read_in(&connection, controller.as_ref(), named).await;
        let leases = leases.map_err(|error| Failure::cluster(anyhow!("cannot list Leases: {error}")))?;
        let unknown = || Failure::cluster(anyhow!("cannot tell where Joiner runs: name its namespace with -n"));
        let home = leases.home.clone().ok_or_else(unknown)?;
        let cluster = connection.read_only(Resource::Pools).await?;
        // A pause may outlive its pool.
        known_pools(
            &args.pools,
            cluster.pools.keys().chain(leases.pauses.pools.keys()).map(|it| it.as_str()).collect_vec().into_iter(),
        )?;
        Ok(Self { connection, home, leases, cluster })
    }

    /// Answers with all the pauses that there are then.
    async fn write(&self, changes: impl IntoIterator<Item = (String, Option<&Paused>)>) -> Result<Pauses, Failure> {
        let api: Api<Lease> = Api::namespaced(self.connection.client.clone(), &self.home);
        let text = |paused: Option<&Paused>| paused.map(|paused| json!(paused).to_string());
        let annotations: Value = changes.into_iter().map(|(key, paused)| (key, text(paused))).collect();
        let blank =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": Pauses::LEASE}});
        let write = async {
            api.patch(Pauses::LEASE, &PatchParams::apply("joiner"), &Patch::Apply(blank)).await?;
            let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
            api.patch(Pauses::LEASE, &PatchParams::default(), &patch).await
        };
        let failed = |error| Failure::cluster(anyhow!("cannot write Lease {}/{}: {error}", self.home, Pauses::LEASE));
        let written = self.connection.ask(write).await.map_err(failed)?.metadata.annotations.unwrap_or_default();
        Ok(Pauses::new(written.iter().map(|(key, text)| (key.as_str(), text.as_str()))))
    }

    async fn release(&self, name: &str) -> Result<(), Failure> {
        let api: Api<NodePool> = Api::all(self.connection.client.clone());
        let attempt = async || {
            let pool = api.get(name).await?;
            let version = pool.metadata.resource_version.clone();
            let Some(roll) = Pool::new(pool).ok().and_then(|pool| pool.roll.released()) else { return Ok(()) };
            let metadata = json!({"resourceVersion": version, "annotations": {ROLL: json!(roll).to_string()}});
            api.patch(name, &PatchParams::default(), &Patch::Merge(json!({ "metadata": metadata }))).await.map(drop)
        };
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            outcome = self.connection.ask(attempt()).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map_err(|error| Failure::cluster(anyhow!("cannot release the roll of NodePool {name}: {error}")))
    }

    fn outcome(&self, answer: String, pauses: &Pauses) -> Outcome {
        let of = |name: &str| Some((name.to_owned(), pauses.of(name, Timestamp::now())?.clone()));
        let paused = self.cluster.pools.keys().filter_map(|name| of(name)).collect();
        Outcome { answer, paused, released: Vec::new(), warnings: Vec::new() }
    }

    /// The nodes that will go all the same. Of a pause with no end, the first day is looked at.
    async fn unstoppable(&self, scope: &ResumeArgs, paused: &Paused, now: Timestamp) -> Vec<String> {
        let cluster = self.connection.read_only(Resource::Claims).await.unwrap_or_default();
        let end = paused.until.unwrap_or(now + SignedDuration::from_hours(24));
        let claims = cluster.claims().values().filter(|claim| scope.covers(&claim.pool));
        let (draining, staying): (Vec<_>, Vec<_>) = claims.partition(|claim| claim.is_deleting());
        let expiring =
            staying.iter().filter(|it| it.object.spec.expire_after.after(it.created()).is_some_and(|at| at < end));
        let groups = [
            (draining.len(), "already begun to drain".into()),
            (expiring.count(), format!("an expireAfter that ends by {end:.0}")),
        ];
        let told = groups.into_iter().filter(|(nodes, _): &(usize, String)| *nodes > 0);
        told.map(|(nodes, why)| format!("{} will still go, having {why}.", count(nodes, "node"))).collect()
    }
}

impl Answer for Outcome {
    const KIND: &'static str = "Pause";

    fn write(&self, text: &mut Text) {
        text.toned(Tone::Strong, &self.answer);
        if !self.paused.is_empty() {
            text.line(format!("Paused now: {}. Pods still get nodes.", few(&self.paused.keys().collect_vec())));
        }
        text.list("Warnings", &self.warnings);
    }
}
