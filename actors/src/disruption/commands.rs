//! Runs a pool's commands side by side, takes up those of an earlier owner, and clears marks that belong to none.

use std::collections::BTreeSet;
use std::time::Duration;

use actix::prelude::*;
use futures::channel::oneshot;
use futures::future::join_all;
use joiner_cluster::{Changes, Kind, Tenure};
use joiner_planner::disruption::{self, Cancel, Stray};
use joiner_planner::model::{Action, Command};
use smol_str::SmolStr;
use tracing::error;

use super::runner::{self, Draft};
use super::{marks, report};
use crate::budget::Budget;
use crate::messages::{Ended, Learnt, Permit, Start};
use crate::passes::{Alarm, Passes, rest};
use crate::planning::Planner;

const SWEEP_SOON: Duration = Duration::from_secs(1);
const SWEEP_AT_REST: Duration = Duration::from_mins(5);

pub(crate) struct Commands {
    tenure: Tenure,
    planner: Planner,
    budget: Addr<Budget>,
    catalog: Recipient<Learnt>,
    running: BTreeSet<SmolStr>,
    alarm: Alarm,
}

impl Commands {
    pub fn new(tenure: &Tenure, planner: Planner, budget: Addr<Budget>, catalog: Recipient<Learnt>) -> Self {
        Self { tenure: tenure.clone(), planner, budget, catalog, running: BTreeSet::new(), alarm: Alarm::default() }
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
                permit.ended.do_send(Ended(command.reason, outcome.clone()));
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
        ctx.add_stream(self.tenure.kube().subscribe([Kind::Claims.of(pool), Kind::Nodes.of(pool)]));
    }
}

impl StreamHandler<Changes> for Commands {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.tenure.kube().snapshot();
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
        if proposal.action == Action::Reboot {
            let tenure = self.tenure.clone();
            let work = async move {
                let (claim, _begun) = (&proposal.candidates[0], begun);
                let outcome = runner::reboot(&tenure, &claim.name, reason).await;
                report::reboot_requested(tenure.kube(), reason, &claim.name, &outcome);
                permits.iter().for_each(|permit| permit.ended.do_send(Ended(reason, outcome.clone())));
            };
            ctx.spawn(work.into_actor(self));
            return;
        }
        let (draft, tenure) = (Draft::new(&self.tenure, reason, proposal), self.tenure.clone());
        let (command, planner, catalog) = (draft.command.clone(), self.planner.clone(), self.catalog.clone());
        self.run(command, permits, async move { draft.begin(&tenure, &planner, &catalog).await }, Some(begun), ctx);
    }
}

impl Passes for Commands {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, ctx: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let tenure = self.tenure.clone();
        if !tenure.kube().is_synced() {
            return rest(SWEEP_SOON);
        }
        let (cluster, mut marked) = (tenure.kube().snapshot(), Vec::new());
        for stray in disruption::strays(&cluster, tenure.pool(), &self.running, tenure.kube().now()) {
            match stray {
                // Its records already count against the budgets.
                Stray::Command(command) => {
                    self.run(command, vec![Permit::new(&self.budget, BTreeSet::new())], async { Ok(()) }, None, ctx);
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
