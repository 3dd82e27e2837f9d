//! One attempt, for one reason, to start commands in some pools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use joiner_planner::Snapshot;
use joiner_planner::disruption::{self, Reason, Why, is_subject};
use joiner_planner::relocate::{Allowance, Destination, Proposal, Stay};
use smol_str::SmolStr;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::commands::Start;
use super::passes::until;
use super::{Desk, report, search};
use crate::budget::{Ask, Causes, Offer, Permit, Served, Take};
use crate::containment::{Guarded, guarded};
use crate::{Changes, Kind, Replica};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The reason applies to no node.
    NoSubjects,
    /// Nothing can be tried now. Ask again after this long.
    Wait(Duration),
    /// There were proposals, so there may be more.
    Proposed,
    /// Every node stays. `passing`: one of them only for the moment. `pdbs`: one of them for a PDB.
    /// `ends`: how soon the first protection runs out. `cost`: the planner's time, without its wait for a thread.
    Fruitless { passing: bool, pdbs: bool, ends: Option<Duration>, cost: Duration },
}

impl Outcome {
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
pub(crate) async fn run(replica: &Replica, reason: Reason, desks: &[Desk]) -> Outcome {
    if !replica.is_synced() {
        return Outcome::Wait(RETRY);
    }
    let desks: BTreeMap<&SmolStr, &Desk> = {
        let cluster = replica.snapshot();
        let has_subjects =
            |desk: &&Desk| cluster.claims_in(&desk.pool).any(|claim| is_subject(&cluster, claim, reason));
        desks.iter().filter(has_subjects).map(|desk| (&desk.pool, desk)).collect()
    };
    let (mut offered, mut wait) = (Allowance::new(), None::<Duration>);
    for (&pool, desk) in &desks {
        match desk.budget.send(Ask(reason)).await {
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
    let work = guarded(replica, job, move |inputs| {
        let began = Instant::now();
        (disruption::propose(inputs, reason, &allowance), began.elapsed())
    });
    let Guarded { answer: (round, cost), is_whole } = search(replica, work).await;
    report::evaluated(replica, reason, &round, began.elapsed());
    crate::metrics::reconciled("disruption", began, is_whole);
    let blockers =
        || round.stays.iter().filter_map(|(_, why)| if let Why::Blocked(blocker) = why { Some(blocker) } else { None });
    let outcome = if round.proposals.is_empty() {
        let cluster = replica.snapshot();
        let ends = blockers().filter_map(|blocker| blocker.ends(&cluster)).min();
        Outcome::Fruitless {
            ends: ends.map(|time| until(time, replica.now())),
            cost,
            passing: blockers().any(|blocker| blocker.is_passing())
                || round.stays.iter().any(|(_, why)| matches!(why, Why::NoMove(Stay::AwaitsItsTurn))),
            pdbs: blockers().any(|blocker| blocker.is_pdb())
                || round.stays.iter().any(|(_, why)| matches!(why, Why::NoMove(Stay::PdbInUse { .. }))),
        }
    } else {
        Outcome::Proposed
    };

    let (mut staying, mut beginning) = (causes(replica, &round.stays), Vec::new());
    for proposal in round.proposals.into_iter().filter(|proposal| !is_overtaken(replica, proposal)) {
        let Some(permits) = permits(&desks, reason, &proposal).await else { continue };
        let (begun, receiver) = oneshot::channel();
        desks[&proposal.candidates[0].pool].commands.do_send(Start { reason, proposal, permits, begun });
        beginning.push(receiver);
    }
    for pool in offered.keys() {
        desks[pool].budget.do_send(Served { reason, staying: staying.remove(pool).unwrap_or_default() });
    }
    join_all(beginning).await;
    outcome
}

fn causes(replica: &Replica, stays: &[(SmolStr, Why)]) -> BTreeMap<SmolStr, Causes> {
    let (cluster, mut by_pool) = (replica.snapshot(), BTreeMap::<_, Causes>::new());
    for (claim, why) in stays.iter().filter_map(|(name, why)| Some((cluster.claims().get(name)?, why))) {
        *by_pool.entry(claim.pool.clone()).or_default().entry(why.label()).or_default() += 1;
    }
    by_pool
}

/// Whether another command has taken one of its nodes while it was being planned. This only saves a needless taint.
fn is_overtaken(replica: &Replica, proposal: &Proposal) -> bool {
    let cluster = replica.snapshot();
    let hosts = proposal.transfers.values().flatten().filter_map(|transfer| match &transfer.to {
        Destination::Host(host) => Some(host),
        Destination::Launch(_) => None,
    });
    let involved = hosts.chain(proposal.candidates.iter().map(|claim| &claim.name));
    involved
        .filter_map(|name| cluster.claims().get(name))
        .any(|claim| claim.is_deleting() || claim.leaving_by().is_some())
}

/// A permit from the pool of each of its nodes, or none at all.
async fn permits(desks: &BTreeMap<&SmolStr, &Desk>, reason: Reason, proposal: &Proposal) -> Option<Vec<Permit>> {
    let mut by_pool: BTreeMap<&SmolStr, BTreeSet<SmolStr>> = BTreeMap::new();
    for claim in &proposal.candidates {
        by_pool.entry(&claim.pool).or_default().insert(claim.name.clone());
    }
    let mut permits = Vec::new();
    for (pool, claims) in by_pool {
        permits.push(desks.get(pool)?.budget.send(Take { reason, claims }).await.ok()??);
    }
    Some(permits).filter(|permits| !permits.is_empty())
}
