//! Joiner's part: takes the planner's decisions when the actors would, and carries them out.

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_planner::decide::{Decision, Settings, Stage};
use joiner_planner::disruption::{Reason, is_subject, steer};
use joiner_planner::lifecycle::{hints, opens_last};
use joiner_planner::model::{Command, Phase, Pod};
use joiner_planner::relocate::Proposal;
use joiner_planner::schedule::Inputs;

use crate::fixtures::node_name;
use crate::world::World;

/// In seconds: the defaults of `BATCH_IDLE_DURATION` and `BATCH_MAX_DURATION`.
const BATCH: (i64, i64) = (1, 10);

impl World {
    pub fn open_nodes(&mut self) {
        let is_up = self.machines.iter().filter(|(_, machine)| machine.opened.is_none() && machine.ready <= self.now);
        let up = is_up.map(|(name, _)| name.clone()).collect_vec();
        up.iter().for_each(|name| self.edit(name, |_| {}));
        let claims = up.iter().map(|name| self.cluster.claim(name));
        let opening = claims.filter(|claim| !opens_last(&self.cluster.snapshot, claim, self.now)).collect_vec();
        if opening.is_empty() {
            return;
        }
        opening.iter().for_each(|claim| self.open(&claim.name));
        for hint in hints(&self.cluster.snapshot, &opening) {
            self.bind(&hint.pod, &hint.node);
        }
    }

    pub fn control(&mut self) {
        self.provision();
        self.see_commands_through();
        let quiet_since = self.now - SignedDuration::from_secs(self.pace.consolidate_after);
        let turning = self.machines.iter().filter(|(_, it)| it.is_quiet != (it.last_event <= quiet_since));
        let turning = turning.map(|(name, _)| name.clone()).collect_vec();
        turning.iter().for_each(|name| self.edit(name, |machine| machine.is_quiet ^= true));
        let is_due = self.now.as_second() % self.pace.search_every == 0;
        if is_due {
            self.steer();
        }
        for &reason in Reason::ALL.iter().filter(|&&reason| is_due || (reason == Reason::Empty && !turning.is_empty()))
        {
            let cluster = &self.cluster.snapshot;
            if cluster.claims().values().any(|claim| is_subject(cluster, claim, reason))
                && let Decision::Disrupt(_, found) = self.decide(Stage::Disrupt(reason))
            {
                found.proposals.iter().for_each(|proposal| self.start(reason, proposal));
            }
        }
    }

    fn decide(&self, stage: Stage) -> Decision {
        let settings = Settings { options: self.cluster.options, ..Settings::default() };
        stage.decide(&settings, &self.cluster.snapshot, &self.catalog, self.now)
    }

    fn provision(&mut self) {
        let since = |time| self.now.duration_since(time).as_secs();
        let is_due = match self.batch {
            Some((first, last)) => since(last) > BATCH.0 || since(first) >= BATCH.1,
            None => since(self.planned) >= BATCH.1.min(3 * self.pace.tick),
        };
        if self.cluster.snapshot.unbound_count() == 0 {
            self.batch = None;
        } else if is_due && let Decision::Provision(plan) = self.decide(Stage::Provision) {
            (self.batch, self.planned) = (None, self.now);
            self.buy(&plan.launches);
        }
    }

    fn steer(&mut self) {
        let marks = steer(Inputs { now: self.now, ..self.cluster.inputs(&self.catalog) }, "default");
        for (node, wanted) in marks.taints {
            self.edit(node.name.trim_start_matches("node-"), |machine| machine.is_marked = wanted);
        }
        for (pod, cost) in marks.costs {
            self.cluster.add(Pod { deletion_cost: cost.unwrap_or(0), ..Pod::clone(&pod) });
        }
    }

    fn start(&mut self, reason: Reason, proposal: &Proposal) {
        let replacements = self.buy(&proposal.launches);
        for claim in &proposal.candidates {
            let transfers = proposal.transfers.get(&claim.name).into_iter().flatten();
            let command = Command {
                id: proposal.candidates[0].name.clone(),
                pool: claim.pool.clone(),
                reason,
                phase: Phase::Committed,
                started: self.now,
                candidates: proposal.candidates.len(),
                moves: transfers.map(|transfer| transfer.to_move(&self.cluster.snapshot, &replacements)).collect(),
                replacements: replacements.clone(),
                action: proposal.action,
                grace_seconds: proposal.grace_seconds,
            };
            self.edit(&claim.name, |machine| machine.command = Some(command));
        }
    }

    fn see_commands_through(&mut self) {
        let leaving = self.machines.iter().filter(|(_, it)| it.command.is_some() || it.deleted.is_some());
        for name in leaving.map(|(name, _)| name.clone()).collect_vec() {
            let machine = &self.machines[&name];
            let mut replacements = machine.command.iter().flat_map(|command| &command.replacements);
            if machine.deleted.is_some() {
                if self.cluster.snapshot.pods_on(&node_name(&name)).iter().all(|pod| pod.class.is_daemon()) {
                    self.terminate(&name);
                }
            } else if replacements.all(|own| self.machines.get(own).is_none_or(|it| it.opened.is_some())) {
                let before = self.drain(&name);
                self.figures.evictions += before.len() as u32;
                self.figures.evicted_again += before.iter().filter(|&&moves| moves == 1).count() as u32;
            }
        }
    }
}
