//! Runs a pool's commands side by side, takes up those of an earlier owner, and clears marks that belong to none.

use std::collections::BTreeSet;
use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;
use joiner_planner::disruption::{self, Cancel, Reason, Stray};
use joiner_planner::model::Command;
use joiner_planner::relocate::Proposal;
use smol_str::SmolStr;
use tokio::sync::oneshot;
use tracing::error;

use super::marks;
use super::passes::{Alarm, Passes, rest};
use super::runner::{self, Draft};
use crate::budget::{Budget, Permit};
use crate::{Changes, Kind, Tenure};

const SWEEP_SOON: Duration = Duration::from_secs(1);
const SWEEP_AT_REST: Duration = Duration::from_mins(5);

pub(crate) struct Commands {
    tenure: Tenure,
    budget: Addr<Budget>,
    running: BTreeSet<SmolStr>,
    alarm: Alarm,
}

/// `begun` is dropped once the command has asked for its replacements, or has been undone.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Start {
    pub reason: Reason,
    pub proposal: Proposal,
    pub permits: Vec<Permit>,
    pub begun: oneshot::Sender<()>,
}

impl Commands {
    pub fn new(tenure: &Tenure, budget: Addr<Budget>) -> Self {
        Self { tenure: tenure.clone(), budget, running: BTreeSet::new(), alarm: Alarm::default() }
    }

    /// Sees a command through, once `beginning` has succeeded.
    fn run(
        &mut self,
        command: Command,
        permits: Vec<Permit>,
        beginning: impl Future<Output = Result<(), Cancel>> + 'static,
        begun: Option<oneshot::Sender<()>>,
        ctx: &mut Context<Self>,
    ) {
        self.running.insert(command.id.clone());
        let tenure = self.tenure.clone();
        let work = async move {
            let mut outcome = beginning.await;
            let _undoing = begun.filter(|_| outcome.is_err());
            if outcome.is_ok() {
                outcome = runner::follow(&tenure, &command).await;
            }
            for permit in &permits {
                permit.report(command.reason, outcome.clone());
            }
            if let Err(cancel) = &outcome {
                runner::undo(&tenure, &command, cancel).await;
            }
            command.id
        };
        ctx.spawn(work.into_actor(self).map(|id, this, ctx| {
            this.running.remove(&id);
            this.wake(SWEEP_SOON, ctx);
        }));
    }
}

impl Actor for Commands {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let pool = self.tenure.pool();
        ctx.add_stream(self.tenure.replica().subscribe([Kind::Claims.of(pool), Kind::Nodes.of(pool)]));
    }
}

impl StreamHandler<Changes> for Commands {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.tenure.replica().snapshot();
        let mut changed = changes.claims.iter().filter_map(|name| cluster.claims().get(name));
        if changes.everything {
            self.wake(Duration::ZERO, ctx);
        } else if changed.any(|claim| disruption::is_marked(&cluster, claim)) {
            self.wake(SWEEP_SOON, ctx);
        }
    }
}

impl Handler<Start> for Commands {
    type Result = ();

    fn handle(&mut self, Start { reason, proposal, permits, begun }: Start, ctx: &mut Context<Self>) {
        let (draft, tenure) = (Draft::new(&self.tenure, reason, proposal), self.tenure.clone());
        self.run(draft.command.clone(), permits, async move { draft.begin(&tenure).await }, Some(begun), ctx);
    }
}

impl Passes for Commands {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, ctx: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let tenure = self.tenure.clone();
        if !tenure.replica().is_synced() {
            return rest(SWEEP_SOON);
        }
        let (cluster, mut marked) = (tenure.replica().snapshot(), Vec::new());
        for stray in disruption::strays(&cluster, tenure.pool(), &self.running, tenure.replica().now()) {
            match stray {
                // Its records already count against the budgets.
                Stray::Command(command) => {
                    self.run(command, vec![Permit::for_none(&self.budget)], async { Ok(()) }, None, ctx);
                }
                Stray::Marks(name) => marked.push(cluster.claims()[&name].clone()),
            }
        }
        // A record can turn stray through a change in another pool, of which this one hears nothing.
        let any_records = cluster.claims_in(tenure.pool()).any(|claim| claim.command.is_some() && !claim.is_deleting());
        let wait = if any_records || !marked.is_empty() { SWEEP_SOON * 2 } else { SWEEP_AT_REST };
        let sweep = async move {
            let unmarking = marked.iter().map(|claim| {
                marks::unmark(&tenure, &claim.name, claim.command.as_ref().map(|command| command.id.as_str()))
            });
            if let Some(error) = join_all(unmarking).await.into_iter().find_map(Result::err) {
                error!(controller = "disruption", NodePool = %tenure.pool(), %error, "Reconciler error");
            }
            wait
        };
        Box::pin(sweep.into_actor(self))
    }
}
