//! One attempt, for one reason, to start commands in some pools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::Recipient;
use futures::channel::oneshot;
use futures::future::join_all;
use joiner_cluster::{Changes, Kind, Kube, Subscription};
use joiner_planner::Snapshot;
use joiner_planner::disruption::{self, Reason, Why, is_subject};
use joiner_planner::relocate::{Allowance, Destination, Proposal, Stay};
use joiner_telemetry::reconciled;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::report;
use crate::messages::{Ask, Causes, Offer, Permit, PoolAddresses, Rest, Searched, Served, Start, Take};
use crate::passes::until;
use crate::planning::{Guarded, Planner};

const RETRY: Duration = Duration::from_secs(1);
/// A saving is trusted for longer as time passes with no change, so no change announces that it now pays.
const SAVINGS_RIPEN: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The reason applies to no node.
    NoSubjects,
    /// Nothing can be tried now. Ask again after this long.
    Wait(Duration),
    /// There were proposals, so there may be more.
    Proposed,
    /// Every node stays. `passing`: one of them only for the moment. `pdbs`: one of them for a PDB.
    /// `ends`: how soon time alone may change that. `cost`: the planner's time, without its wait for a thread.
    Fruitless { passing: bool, pdbs: bool, ends: Option<Duration>, cost: Duration },
}

/// Runs the rounds of one pool.
#[derive(Clone)]
pub(crate) struct Searcher {
    pub kube: Kube,
    pub planner: Planner,
    pub pool: PoolAddresses,
    pub searches: Recipient<Searched>,
}

impl Searcher {
    pub fn name(&self) -> &SmolStr {
        &self.pool.pool
    }

    /// The changes after which a round may end otherwise.
    pub fn subscribe(&self) -> Subscription {
        let own = [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods].map(|kind| kind.of(self.name()));
        self.kube.subscribe(own.into_iter().chain([Kind::Catalog.any(), Kind::Pdbs.any()]))
    }

    pub async fn search(self, reason: Reason) -> (Outcome, Rest) {
        let outcome = run(&self.kube, &self.planner, reason, std::slice::from_ref(&self.pool)).await;
        let searched = Searched { pool: self.name().clone(), reason, wasted: outcome.wasted() };
        (outcome, self.searches.send(searched).await.unwrap_or_default())
    }
}

impl Outcome {
    /// The planner's time, if it found nothing.
    pub fn wasted(self) -> Option<Duration> {
        if let Self::Fruitless { cost, .. } = self { Some(cost) } else { None }
    }

    /// Whether a round that ended so may end otherwise after these changes.
    pub fn is_outdated_by(self, changes: &Changes, cluster: &Snapshot, reason: Reason) -> bool {
        let mut claims = changes.claims.iter().filter_map(|name| cluster.claims().get(name));
        match self {
            Self::NoSubjects => changes.has(Kind::Pools) || claims.any(|claim| is_subject(cluster, claim, reason)),
            Self::Fruitless { pdbs: true, .. } => true,
            _ => changes.has(Kind::Pools) || changes.has(Kind::Catalog) || !changes.claims.is_empty(),
        }
    }
}

/// Returns once the new commands show in the snapshot, replacements and all, so that the next round builds on them.
pub(crate) async fn run(kube: &Kube, planner: &Planner, reason: Reason, pools: &[PoolAddresses]) -> Outcome {
    if !kube.is_synced() {
        return Outcome::Wait(RETRY);
    }
    let pools: BTreeMap<&SmolStr, &PoolAddresses> = {
        let cluster = kube.snapshot();
        let has_subjects =
            |it: &&PoolAddresses| cluster.claims_in(&it.pool).any(|claim| is_subject(&cluster, claim, reason));
        pools.iter().filter(has_subjects).map(|it| (&it.pool, it)).collect()
    };
    let (mut offered, mut wait) = (Allowance::new(), None::<Duration>);
    for (&pool, it) in &pools {
        match it.ask.send(Ask(reason)).await {
            Ok(Offer::Room(room)) => drop(offered.insert(pool.clone(), room)),
            Ok(Offer::Wait(time)) => wait = Some(wait.map_or(time, |least| least.min(time))),
            Err(_stopped) => {}
        }
    }
    if offered.is_empty() {
        return wait.map_or(Outcome::NoSubjects, Outcome::Wait);
    }

    let (began, allowance) = (Instant::now(), offered.clone());
    let job = (reason.method().label, offered.keys().cloned().collect());
    let work = planner.guarded(job, move |inputs| {
        let began = Instant::now();
        (disruption::propose(inputs, reason, &allowance), began.elapsed())
    });
    let Guarded { answer: (round, cost), is_whole } = planner.search(work).await;
    report::evaluated(kube, reason, &round, began.elapsed());
    reconciled("disruption", began, is_whole);
    let blockers =
        || round.stays.iter().filter_map(|(_, why)| if let Why::Blocked(blocker) = why { Some(blocker) } else { None });
    let outcome = if round.proposals.is_empty() {
        let cluster = kube.snapshot();
        let ends = blockers().filter_map(|blocker| blocker.ends(&cluster)).min();
        let may_pay = |(_, why): &(_, Why)| matches!(why, Why::NoMove(Stay::TooBrief { may_pay: true, .. }));
        let ripens = round.stays.iter().any(may_pay).then_some(SAVINGS_RIPEN);
        Outcome::Fruitless {
            ends: ends.map(|time| until(time, kube.now())).into_iter().chain(ripens).min(),
            cost,
            passing: blockers().any(|blocker| blocker.is_passing())
                || round.stays.iter().any(|(_, why)| matches!(why, Why::NoMove(Stay::AwaitsItsTurn))),
            pdbs: blockers().any(|blocker| blocker.is_pdb())
                || round.stays.iter().any(|(_, why)| matches!(why, Why::NoMove(Stay::PdbInUse { .. }))),
        }
    } else {
        Outcome::Proposed
    };

    let (mut staying, mut beginning) = (causes(kube, &round.stays), Vec::new());
    for proposal in round.proposals.into_iter().filter(|proposal| !is_overtaken(kube, proposal)) {
        let Some(permits) = permits(&pools, reason, &proposal).await else { continue };
        let (begun, receiver) = oneshot::channel();
        pools[&proposal.candidates[0].pool].start.do_send(Start { reason, proposal, permits, begun });
        beginning.push(receiver);
    }
    for pool in offered.keys() {
        pools[pool].served.do_send(Served { reason, staying: staying.remove(pool).unwrap_or_default() });
    }
    join_all(beginning).await;
    outcome
}

fn causes(kube: &Kube, stays: &[(SmolStr, Why)]) -> BTreeMap<SmolStr, Causes> {
    let (cluster, mut by_pool) = (kube.snapshot(), BTreeMap::<_, Causes>::new());
    for (claim, why) in stays.iter().filter_map(|(name, why)| Some((cluster.claims().get(name)?, why))) {
        by_pool.entry(claim.pool.clone()).or_default().insert(claim.name.clone(), why.label());
    }
    by_pool
}

/// Whether another command has taken one of its nodes while it was being planned. This only saves a needless taint.
fn is_overtaken(kube: &Kube, proposal: &Proposal) -> bool {
    let cluster = kube.snapshot();
    let hosts = proposal.transfers.values().flatten().filter_map(|transfer| match &transfer.to {
        Destination::Host(host) => Some(host),
        Destination::Launch(_) => None,
    });
    let involved = hosts.chain(proposal.candidates.iter().map(|claim| &claim.name));
    involved
        .filter_map(|name| cluster.claims().get(name))
        .any(|claim| claim.is_deleting() || claim.is_rebooting() || claim.leaving_by().is_some())
}

/// A permit from the pool of each of its nodes, or none at all.
async fn permits(
    pools: &BTreeMap<&SmolStr, &PoolAddresses>,
    reason: Reason,
    proposal: &Proposal,
) -> Option<Vec<Permit>> {
    let mut by_pool: BTreeMap<&SmolStr, BTreeSet<SmolStr>> = BTreeMap::new();
    for claim in &proposal.candidates {
        by_pool.entry(&claim.pool).or_default().insert(claim.name.clone());
    }
    let mut permits = Vec::new();
    for (pool, claims) in by_pool {
        permits.push(pools.get(pool)?.take.send(Take { reason, claims }).await.ok()??);
    }
    Some(permits).filter(|permits| !permits.is_empty())
}
