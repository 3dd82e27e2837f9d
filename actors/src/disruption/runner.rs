//! Carries out one command. It may be stopped at any await: the records in the cluster tell the next owner the rest.

use std::collections::BTreeMap;
use std::time::Duration;

use actix::Recipient;
use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::labels::annotations;
use joiner_api::{CapacityType, NodeClaim};
use joiner_cluster::{ApiError, Kube, Object, Tenure};
use joiner_planner::disruption::budget::hourly::{self, Booking};
use joiner_planner::disruption::budget::wave::{self, Turn};
use joiner_planner::disruption::{self, COMMAND_TIMEOUT, Cancel, Reason, Step, drift, has_turn, members, roll};
use joiner_planner::model::{Action, Command, Phase, Pool};
use joiner_planner::relocate::{Proposal, Transfer};
use joiner_planner::{Snapshot, schedule};
use serde_json::json;
use smol_str::{SmolStr, format_smolstr};
use tokio::time::{Instant, sleep, timeout};
use tracing::error;

use super::{marks, report};
use crate::facts::news;
use crate::messages::Learnt;
use crate::planning::Planner;
use crate::writes::{self, Write};

/// The scheduler may have chosen a node just before it was tainted. Such a pod is bound within this time.
const BINDING_LAG: Duration = Duration::from_secs(2);
const WATCH_PATIENCE: Duration = Duration::from_secs(15);
/// How often a waiting command glances at its replacements, and how often it checks everything.
const GLANCE: Duration = Duration::from_millis(200);
const REVIEW: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

/// A proposal with the names and the record that it will be carried out under.
pub(super) struct Draft {
    pub command: Command,
    proposal: Proposal,
    replacements: Vec<NodeClaim>,
}

impl Draft {
    pub fn new(tenure: &Tenure, reason: Reason, proposal: Proposal) -> Self {
        let (kube, started) = (tenure.kube(), tenure.kube().now());
        let name = |pool: &Pool| writes::claim_name(kube, &pool.name);
        let buys = proposal.action != Action::TerminateFirst;
        let planned = proposal.launches.iter().filter(|_| buys).map(|launch| launch.to_claim(&name(&launch.pool)));
        let cluster = kube.snapshot();
        let fixed = cluster.pools.get(tenure.pool()).filter(|pool| pool.is_static() && buys);
        let mut replacements: Vec<_> =
            planned.chain(fixed.map(|pool| schedule::template_claim(pool, &name(pool)))).collect();
        if let Some(templates) = drift::room_for(&cluster, &proposal.candidates) {
            for notes in replacements.iter_mut().map(|claim| claim.metadata.annotations.get_or_insert_default()) {
                notes.insert(annotations::ROOM_FOR.into(), templates.clone());
            }
        }
        let command = Command {
            // The older command outranks the newer.
            id: format_smolstr!("{:013}-{}", started.as_millisecond(), kube.dice().name(6)),
            pool: tenure.pool().clone(),
            reason,
            phase: Phase::Tentative,
            started,
            candidates: proposal.candidates.len(),
            replacements: replacements.iter().filter_map(|claim| claim.metadata.name.as_deref()).map_into().collect(),
            moves: Vec::new(),
            action: proposal.action,
            grace_seconds: proposal.grace_seconds,
        };
        Self { command, proposal, replacements }
    }

    /// Marks the nodes, makes sure that the move still holds, commits to it and asks for the replacements.
    pub async fn begin(self, tenure: &Tenure, planner: &Planner, catalog: &Recipient<Learnt>) -> Result<(), Cancel> {
        let kube = tenure.kube();
        let names = || self.proposal.candidates.iter().map(|claim| &claim.name);
        report::found(kube, &self.command, &self.proposal);

        let records: Vec<_> =
            names().map(|name| self.record(kube, Phase::Tentative, &self.proposal.transfers, name)).collect();
        written(join_all(names().zip(&records).map(|(name, record)| marks::mark(tenure, name, record))).await)?;
        self.seen(kube).await?;
        self.joins_wave(kube).await?;
        written(join_all(names().map(|name| marks::close(tenure, name, &self.command))).await)?;
        sleep(BINDING_LAG).await;
        let nodes = self.proposal.candidates.iter().filter_map(|claim| claim.node_name());
        written(join_all(nodes.map(|node| kube.refresh_pods(node))).await)?;

        let (command, proposal) = (self.command.clone(), self.proposal.clone());
        let job = ("verification", vec![command.pool.clone()]);
        let verify = planner.guarded(job, move |inputs| Some(disruption::verify(inputs, &command, &proposal)));
        let verdict = planner.search(verify).await.answer.unwrap_or(Err(Cancel::PlannerFailed));
        let transfers = verdict.inspect_err(|_| report::failed_validation(&self.command))?;

        let records: Vec<_> = names().map(|name| self.record(kube, Phase::Committed, &transfers, name)).collect();
        written(join_all(names().zip(&records).map(|(name, record)| marks::commit(tenure, name, record))).await)?;
        self.seen(kube).await?;
        report::committed(kube, &self.command, &self.proposal);

        // The shortage that came with the advice may have expired while the node waited for its budget.
        for claim in
            self.proposal.candidates.iter().filter(|it| it.annotation(annotations::REBALANCE_ADVISED).is_some())
        {
            Learnt(news::reclaimed(&kube.snapshot(), claim, CapacityType::Spot)).tell(catalog).await;
        }
        let record = json!(Command { phase: Phase::Committed, ..self.command.clone() }).to_string();
        let notes = [(annotations::COMMAND.into(), record), (annotations::REPLACES.into(), names().join(","))];
        let reason = self.command.reason.method().label;
        let create = |mut claim: NodeClaim| {
            claim.metadata.annotations.get_or_insert_default().extend(notes.clone());
            writes::create(tenure, claim, reason)
        };
        // One that could not be created is missing at the next step, which cancels the command.
        join_all(self.replacements.into_iter().map(create)).await;
        Ok(())
    }

    fn record(&self, kube: &Kube, phase: Phase, transfers: &BTreeMap<SmolStr, Vec<Transfer>>, claim: &str) -> Command {
        let cluster = kube.snapshot();
        let transfers = transfers.get(claim).filter(|_| self.command.action != Action::TerminateFirst);
        let moves = transfers.into_iter().flatten().map(|step| step.to_move(&cluster, &self.command.replacements));
        Command { phase, moves: moves.collect(), ..self.command.clone() }
    }

    async fn joins_wave(&self, kube: &Kube) -> Result<(), Cancel> {
        let until = Instant::now() + WATCH_PATIENCE;
        loop {
            match wave::turn_to_start(&kube.snapshot(), &self.command, kube.now()) {
                Turn::Go => return Ok(()),
                Turn::Wait if Instant::now() < until => sleep(GLANCE).await,
                Turn::Wait | Turn::GiveWay => return Err(Cancel::WaveFull),
            }
        }
    }

    /// Waits until the watch has passed the command's records, and so shows every command that was recorded earlier.
    async fn seen(&self, kube: &Kube) -> Result<(), Cancel> {
        let targets: Vec<_> = members(&kube.snapshot(), &self.command.id).map(|claim| claim.target()).collect();
        let passed = timeout(WATCH_PATIENCE, join_all(targets.iter().map(|target| kube.watch_passed(target)))).await;
        let is_whole = passed.is_ok() && targets.len() == self.command.candidates;
        if is_whole && kube.is_synced() { Ok(()) } else { Err(Cancel::Incomplete) }
    }
}

/// Waits for the replacements of a committed command, and deletes its nodes.
pub(super) async fn follow(tenure: &Tenure, command: &Command) -> Result<(), Cancel> {
    let kube = tenure.kube();
    let (mut refusals, mut is_ready) = (Refusals::default(), false);
    loop {
        // The step that cannot be undone is judged once more, with the pause read from the API server.
        let is_last_look = std::mem::take(&mut is_ready);
        let is_current = sees_rivals(kube, command).await
            && (!is_last_look || kube.refresh_pause().await.is_ok())
            && kube.is_synced();
        let cluster = kube.snapshot();
        match disruption::next_step(&cluster, command, kube.now()) {
            // A pod that protects its node may be missing from a view that is behind.
            _ if !is_current => sleep(RETRY).await,
            Step::Done => return Ok(()),
            Step::Cancel(cancel) => return Err(cancel),
            Step::Wait(awaited) => {
                report::waiting(kube, command, &awaited);
                let version = |cluster: &Snapshot, name| cluster.claims().get(name).and_then(|it| it.target().version);
                let before = awaited.iter().map(|name| version(&cluster, name)).collect_vec();
                drop(cluster);
                glance(kube, |now| awaited.iter().map(|name| version(now, name)).ne(before.iter().copied())).await;
            }
            Step::Queue(queued) => {
                report::queued(kube, command, &queued);
                drop(cluster);
                sleep(REVIEW).await;
            }
            Step::AwaitProbation(name) => {
                drop(cluster);
                glance(kube, |now| now.claims().get(&name).is_none_or(|it| !roll::lacks_probation(now, it))).await;
            }
            Step::AwaitWave => sleep(RETRY).await,
            Step::Turn { take } => {
                let names = members(&cluster, &command.id).map(|claim| &claim.name);
                refusals.bear(kube, join_all(names.map(|name| marks::turn(tenure, name, command, take))).await).await?;
            }
            Step::Delete(names) => {
                if let Some(booking) = next_booking(&cluster, &names, kube)? {
                    // Writing takes time, so the step is judged again afterwards.
                    refusals.bear(kube, vec![booking.send(tenure).await]).await?;
                    continue;
                }
                if !is_last_look {
                    is_ready = true;
                    continue;
                }
                let delete = async |name: &SmolStr| {
                    let claim = &cluster.claims()[name];
                    Write::Delete(claim.target()).send(tenure).await?;
                    report::deleted(kube, command, claim);
                    Ok::<_, ApiError>(())
                };
                refusals.bear(kube, join_all(names.iter().map(delete)).await).await?;
            }
        }
    }
}

/// A reboot needs no command: its claim's condition is its record.
pub(super) async fn reboot(tenure: &Tenure, claim: &SmolStr, reason: Reason) -> Result<(), Cancel> {
    let kube = tenure.kube();
    let booking = {
        let cluster = kube.snapshot();
        cluster.claims().get(claim).ok_or(Cancel::Incomplete)?;
        next_booking(&cluster, std::slice::from_ref(claim), kube)?
    };
    if let Some(booking) = booking {
        written(vec![booking.send(tenure).await])?;
    }
    let request = marks::request_reboot(tenure, claim, reason).await;
    request.map_err(|error| Cancel::Refused(error.to_string()))?.then_some(()).ok_or(Cancel::Incomplete)
}

/// Waits until the watch has passed the note of the command's turn, and so shows every note that was made before it.
async fn sees_rivals(kube: &Kube, command: &Command) -> bool {
    let noted = members(&kube.snapshot(), &command.id).filter(|it| has_turn(it)).map(|it| it.target()).collect_vec();
    timeout(WATCH_PATIENCE, join_all(noted.iter().map(|target| kube.watch_passed(target)))).await.is_ok()
}

/// An admission policy may refuse a write for ever, while the nodes stay tainted and use up the budget.
#[derive(Default)]
struct Refusals {
    since: Option<Timestamp>,
}

impl Refusals {
    /// Pauses after a failure, and gives up once writes have been refused for too long.
    async fn bear(&mut self, kube: &Kube, outcomes: Vec<Result<(), ApiError>>) -> Result<(), Cancel> {
        let (now, mut errors) = (kube.now(), outcomes.iter().filter_map(|outcome| outcome.as_ref().err()));
        if let Some(error) = errors.find(|error| matches!(error, ApiError::Refused { code, .. } if *code != 429))
            && now.duration_since(*self.since.get_or_insert(now)) >= COMMAND_TIMEOUT
        {
            return Err(Cancel::Refused(error.to_string()));
        }
        if written(outcomes).is_err() {
            sleep(kube.dice().jitter(RETRY)).await;
        }
        Ok(())
    }
}

/// A write that must come before these claims are deleted or rebooted, for a pool that limits its nodes per hour.
fn next_booking(cluster: &Snapshot, claims: &[SmolStr], kube: &Kube) -> Result<Option<Write>, Cancel> {
    let pool_of = |name: &SmolStr| &cluster.claims()[name].pool;
    let mut needed = None;
    for pool in claims.iter().map(pool_of).sorted().dedup().filter_map(|name| cluster.pools.get(name)) {
        let own = claims.iter().filter(|name| *pool_of(name) == pool.name).cloned().collect_vec();
        match hourly::book(pool, &own, kube.now()) {
            Booking::Made => {}
            Booking::Refused => return Err(Cancel::BudgetClosed { pool: pool.name.clone() }),
            Booking::Needed(text) => {
                let patch = json!({ "metadata": { "annotations": { annotations::RECENT_DISRUPTIONS: text } } });
                needed = Some(Write::Patch(pool.target(), patch));
            }
        }
    }
    Ok(needed)
}

/// Waits until the next review, or until a cheap look shows that there is news.
async fn glance(kube: &Kube, has_news: impl Fn(&Snapshot) -> bool) {
    let until = Instant::now() + REVIEW;
    while Instant::now() < until && !has_news(&kube.snapshot()) {
        sleep(GLANCE).await;
    }
}

/// Gives the nodes back. A mark that cannot be removed now is found by a later sweep.
pub(super) async fn undo(tenure: &Tenure, command: &Command, cancel: &Cancel) {
    let kube = tenure.kube();
    let claims: Vec<_> = members(&kube.snapshot(), &command.id).cloned().collect();
    report::cancelled(kube, command, &claims, cancel);
    // A replacement that has joined may have pods by now. It leaves as any node does, within the budgets.
    let discard = |name| {
        writes::edit(tenure, name, |cluster, claim| {
            let is_unused = !claim.is_deleting() && !claim.is_initialized() && cluster.node_of(claim).is_none();
            is_unused.then(|| Write::Delete(claim.target()))
        })
    };
    written(join_all(command.replacements.iter().map(|name| discard(name))).await).ok();
    written(join_all(claims.iter().map(|claim| marks::unmark(tenure, &claim.name, Some(&command.id)))).await).ok();
}

fn written<T>(outcomes: Vec<Result<T, ApiError>>) -> Result<(), Cancel> {
    let Some(error) = outcomes.into_iter().find_map(Result::err) else { return Ok(()) };
    if !matches!(error, ApiError::Conflict(_) | ApiError::NotFound | ApiError::Deposed) {
        error!(controller = "disruption.queue", %error, "Reconciler error");
    }
    Err(Cancel::Incomplete)
}
