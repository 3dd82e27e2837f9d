//! Everything that keeps a claim or moves it, for a person to read. It asks the same rules as the controller does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::conditions;
use joiner_api::tuning::EXPIRE_AFTER;
use smol_str::SmolStr;

use super::budget::{self, Closure};
use super::drift::{self, DriftStatus, Judge};
use super::timers::Activity;
use super::{Blocker, Evaluation, Reason, Screen, Step, Why, next_step, propose};
use crate::Snapshot;
use crate::model::{Claim, Command, Phase};
use crate::relocate::{Proposal, Stay};
use crate::schedule::Inputs;

#[derive(Debug, Clone)]
pub struct Outlook {
    pub claim: SmolStr,
    pub leaving: Option<Leaving>,
    pub drift: Option<DriftNote>,
    /// When the pool's `joiner.sh/expire-after` drifts it.
    pub expires_gently: Option<Timestamp>,
    /// From when it is replaced ahead of `expires`, as the pool stands now.
    pub replaced_from: Option<Timestamp>,
    /// When its own `expireAfter` deletes it, whatever the budgets.
    pub expires: Option<Timestamp>,
    /// One for each reason that is on, savings last. None if it is leaving.
    pub prospects: Vec<Prospect>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Leaving {
    /// `reason` is `None` when no command deleted it.
    Deleting { reason: Option<Reason> },
    /// `step` is `None` until the command commits.
    Commanded { command: Box<Command>, step: Option<Step> },
}

/// As in the `Drifted` condition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DriftNote {
    pub reason: String,
    pub message: String,
}

/// Whether the claim will leave for one reason. With no hindrance, it is about to.
#[derive(Debug, Clone)]
pub struct Prospect {
    pub reason: Reason,
    pub hindrances: Vec<Hindrance>,
    /// The move that would be made if no budget stood in the way.
    pub proposal: Option<Proposal>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Hindrance {
    Blocked(Blocker),
    /// `consolidateAfter` ends then, unless another pod comes or goes.
    NotYet {
        until: Timestamp,
    },
    Budget {
        closures: Vec<Closure>,
        opens: Option<Timestamp>,
    },
    NoMove(Stay),
    /// Nothing speaks against it, but moves of other nodes come first.
    OthersFirst,
}

impl Outlook {
    /// The one of its prospects that a person is asking about.
    pub fn leading(&self, cluster: &Snapshot, claim: &Claim) -> Option<&Prospect> {
        let imminent = self.prospects.iter().find(|it| it.hindrances.is_empty());
        imminent.or_else(|| self.prospects.iter().find(|it| (it.reason.method().shows)(cluster, claim)))
    }
}

pub fn outlook(inputs: Inputs, claim: &Claim) -> Outlook {
    Explainer::new(inputs).outlook(claim)
}

/// Runs the solver once for each pool and reason, rather than for each claim.
pub fn outlooks<'c>(inputs: Inputs, claims: impl IntoIterator<Item = &'c Arc<Claim>>) -> Vec<Outlook> {
    let mut explainer = Explainer::new(inputs);
    claims.into_iter().map(|claim| explainer.outlook(claim)).collect()
}

/// As [`outlooks`], for one reason and for claims that are not leaving.
pub fn prospects<'c>(
    inputs: Inputs,
    claims: impl IntoIterator<Item = &'c Arc<Claim>>,
    reason: Reason,
) -> Vec<Prospect> {
    let mut explainer = Explainer::new(inputs);
    claims.into_iter().map(|claim| explainer.prospect(claim, reason)).collect()
}

struct Explainer<'a> {
    inputs: Inputs<'a>,
    screen: Screen<'a>,
    judge: Judge<'a>,
    budgets: BTreeMap<(SmolStr, Reason), Option<Hindrance>>,
    evaluations: BTreeMap<(SmolStr, Reason), Evaluation>,
}

impl<'a> Explainer<'a> {
    fn new(inputs: Inputs<'a>) -> Self {
        let (screen, judge) = (Screen::new(inputs), Judge::new(inputs.cluster, inputs.catalog, inputs.now));
        Self { inputs, screen, judge, budgets: BTreeMap::new(), evaluations: BTreeMap::new() }
    }

    fn outlook(&mut self, claim: &Claim) -> Outlook {
        let leaving = self.leaving(claim);
        let reasons = Reason::all_on(self.inputs.cluster.gates)
            .filter(|_| leaving.is_none())
            .sorted_by_key(|reason| reason.saves());
        let pool = self.inputs.cluster.pools.get(&claim.pool);
        Outlook {
            claim: claim.name.clone(),
            prospects: reasons.map(|reason| self.prospect(claim, reason)).collect(),
            leaving,
            drift: self.drift(claim),
            expires_gently: pool.and_then(|pool| drift::expires_gently(claim, pool)),
            replaced_from: pool.and_then(|pool| self.judge.timetable(pool).start_of(claim)),
            expires: claim.object.spec.expire_after.after(claim.created()),
        }
    }

    fn leaving(&self, claim: &Claim) -> Option<Leaving> {
        if claim.is_deleting() {
            return Some(Leaving::Deleting { reason: claim.leaving_by().map(|command| command.reason) });
        }
        let command = Box::new(claim.leaving_by()?.clone());
        let step =
            (command.phase == Phase::Committed).then(|| next_step(self.inputs.cluster, &command, self.inputs.now));
        Some(Leaving::Commanded { command, step })
    }

    /// The controller's finding comes first, since it can also see the instance.
    fn drift(&self, claim: &Claim) -> Option<DriftNote> {
        if let Some(mark) = conditions::get(claim.conditions(), conditions::DRIFTED).filter(|c| c.status == "True") {
            return Some(DriftNote { reason: mark.reason.clone(), message: mark.message.clone() });
        }
        let DriftStatus::Drifted(drift) = self.judge.verdict(claim, None) else { return None };
        Some(DriftNote { reason: drift.reason().into(), message: drift.to_string() })
    }

    fn prospect(&mut self, claim: &Claim, reason: Reason) -> Prospect {
        let mut hindrances = match self.screen.blockers(claim, reason) {
            Ok(blockers) => blockers.into_iter().map(|blocker| self.dated(claim, blocker)).collect_vec(),
            Err(beside_the_point) => {
                return Prospect { reason, hindrances: vec![Hindrance::Blocked(beside_the_point)], proposal: None };
            }
        };
        let mut proposal = None;
        if hindrances.is_empty() {
            match self.solve(claim, reason) {
                Ok(found) => proposal = Some(found),
                Err(hindrance) => hindrances.push(hindrance),
            }
        }
        hindrances.extend(self.budget(claim, reason));
        Prospect { reason, hindrances, proposal }
    }

    fn dated(&self, claim: &Claim, blocker: Blocker) -> Hindrance {
        let Inputs { cluster, now, .. } = self.inputs;
        let ripens = || {
            let activity = Activity::first_seen(cluster.pods_on(&cluster.node_of(claim)?.name), now);
            activity.consolidatable_at(claim, cluster.pools.get(&claim.pool)?).filter(|time| *time > now)
        };
        let until = if blocker == Blocker::RecentlyActive { ripens() } else { None };
        until.map_or(Hindrance::Blocked(blocker), |until| Hindrance::NotYet { until })
    }

    fn solve(&mut self, claim: &Claim, reason: Reason) -> Result<Proposal, Hindrance> {
        let (inputs, key) = (self.inputs, (claim.pool.clone(), reason));
        let evaluation =
            self.evaluations.entry(key).or_insert_with(|| propose::unbudgeted(inputs, &claim.pool, reason));
        let takes_it = |proposal: &&Proposal| proposal.candidates.iter().any(|other| other.name == claim.name);
        if let Some(proposal) = evaluation.proposals.iter().find(takes_it) {
            return Ok(proposal.clone());
        }
        Err(match evaluation.stays.iter().find(|(name, _)| *name == claim.name) {
            Some((_, Why::Blocked(blocker))) => Hindrance::Blocked(blocker.clone()),
            Some((_, Why::NoMove(stay))) => Hindrance::NoMove(stay.clone()),
            None => Hindrance::OthersFirst,
        })
    }

    fn budget(&mut self, claim: &Claim, reason: Reason) -> Option<Hindrance> {
        let Inputs { cluster, now, .. } = self.inputs;
        let ask = || {
            let budget::Standing { closures, opens, .. } =
                budget::standing(cluster, cluster.pools.get(&claim.pool)?, reason, now);
            (!closures.is_empty()).then_some(Hindrance::Budget { closures, opens })
        };
        self.budgets.entry((claim.pool.clone(), reason)).or_insert_with(ask).clone()
    }
}

impl fmt::Display for Outlook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = (self.leaving.iter().map(|leaving| format!("Leaving: {leaving}")))
            .chain(self.drift.iter().map(|drift| format!("Drift: {drift}")))
            .chain(self.prospects.iter().map(Prospect::to_string))
            .chain(self.expires_gently.map(|time| format!("Expires gently at {time:.0} ({EXPIRE_AFTER})")))
            .chain(self.replaced_from.map(|time| format!("Replaced from {time:.0}, within the budgets")))
            .chain(self.expires.map(|time| format!("Expires at {time:.0}, whatever the budgets")));
        write!(f, "{}", lines.format("\n"))
    }
}

impl fmt::Display for Leaving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deleting { reason: None } => f.write_str("it is being drained and deleted"),
            Self::Deleting { reason: Some(reason) } => write!(f, "it is being drained and deleted ({reason})"),
            Self::Commanded { command, step } => {
                match step {
                    None => f.write_str("it is marked, and the move is being checked again"),
                    Some(Step::Queue(queued)) => queued.fmt(f),
                    Some(Step::AwaitWave) => {
                        f.write_str("it waits for the drains of other pools in the cluster's wave")
                    }
                    Some(Step::Wait(awaited)) => write!(f, "it waits for {} to be ready", awaited.join(", ")),
                    Some(Step::Turn { .. } | Step::AwaitProbation(_) | Step::Delete(_) | Step::Done) => {
                        f.write_str("it is about to be drained")
                    }
                    Some(Step::Cancel(cancel)) => write!(f, "it will stay after all: {cancel}"),
                }?;
                write!(f, " ({})", command.reason)
            }
        }
    }
}

impl fmt::Display for DriftNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.reason)
    }
}

impl fmt::Display for Prospect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (reason, hindrances) = (self.reason, self.hindrances.iter().format("; "));
        match &self.proposal {
            Some(proposal) if self.hindrances.is_empty() => write!(f, "{reason}: about to leave ({proposal})"),
            Some(proposal) => write!(f, "{reason}: would leave ({proposal}), but {hindrances}"),
            None => write!(f, "{reason}: stays, as {hindrances}"),
        }
    }
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(blocker) => blocker.fmt(f),
            Self::NotYet { until } => write!(f, "its NodePool's consolidateAfter runs until {until:.0}"),
            Self::Budget { closures, opens } => {
                write!(f, "{}", closures.iter().format("; "))?;
                opens.map_or(Ok(()), |opens| write!(f, " (it opens at {opens:.0})"))
            }
            Self::NoMove(stay) => stay.fmt(f),
            Self::OthersFirst => f.write_str("moves of other nodes come first"),
        }
    }
}
