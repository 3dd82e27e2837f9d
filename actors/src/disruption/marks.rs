//! Puts a command's marks on a claim and its Node, and takes them off.
//!
//! The record goes on first and comes off last, so a taint or a condition without one is always stray.

use joiner_api::conditions::{self, ConditionState, Status};
use joiner_api::labels::annotations;
use joiner_api::{Taint, taints};
use joiner_cluster::{ApiError, Object, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::disruption::{Reason, has_turn, may_reboot};
use joiner_planner::model::{Claim, Command, diagnose, reboot, warned_at};
use serde_json::json;
use tracing::info;

use crate::writes::{Write, edit, with_condition};

/// Does nothing to a claim that is already leaving or rebooting.
pub(super) async fn mark(tenure: &Tenure, name: &str, command: &Command) -> Result<(), ApiError> {
    let is_free = |claim: &Claim| !claim.is_deleting() && !claim.is_rebooting() && claim.leaving_by().is_none();
    edit(tenure, name, |_, claim| is_free(claim).then(|| record(claim, Some(command)))).await.map(drop)
}

/// Keeps new pods off the Node of a claim that has the command's record.
pub(super) async fn close(tenure: &Tenure, name: &str, command: &Command) -> Result<(), ApiError> {
    let held = |claim: &Claim| carries(claim, Some(&command.id));
    if edit(tenure, name, |cluster, claim| taint(cluster, claim, true).filter(|_| held(claim))).await? {
        info!(NodeClaim = name, command = %command.id, "tainted node");
    }
    Ok(())
}

pub(super) async fn commit(tenure: &Tenure, name: &str, command: &Command) -> Result<(), ApiError> {
    let held = |claim: &Claim| carries(claim, Some(&command.id));
    let is_outdated = |claim: &Claim| held(claim) && claim.command.as_ref() != Some(command);
    edit(tenure, name, |_, claim| is_outdated(claim).then(|| record(claim, Some(command)))).await?;
    let reason = ConditionState::new(Status::True, command.reason.method().name, command.reason.method().name);
    edit(tenure, name, |_, claim| condition(tenure, claim, Some(reason.clone())).filter(|_| held(claim)))
        .await
        .map(drop)
}

/// Notes that the command drains the claim next, or takes that back.
pub(super) async fn turn(tenure: &Tenure, name: &str, command: &Command, take: bool) -> Result<(), ApiError> {
    let patch = json!({ "metadata": { "annotations": { annotations::DRAINS_NEXT: take.then_some(&command.id) } } });
    let is_due = |claim: &Claim| carries(claim, Some(&command.id)) && has_turn(claim) != take;
    edit(tenure, name, |_, claim| is_due(claim).then(|| Write::Patch(claim.target(), patch.clone()))).await.map(drop)
}

/// The one write that starts a reboot, which the Lifecycle actor sees through. Answers whether it was made.
pub(super) async fn request_reboot(tenure: &Tenure, name: &str, reason: Reason) -> Result<bool, ApiError> {
    let kube = tenure.kube();
    kube.refresh_pause().await?;
    edit(tenure, name, |cluster, claim| {
        let node =
            cluster.node_of(claim).filter(|_| kube.is_synced() && may_reboot(cluster, claim, reason, kube.now()))?;
        let why = diagnose(cluster, claim, node, kube.now())?.ailment.to_string();
        let verdict = ConditionState::new(Status::True, reboot::REQUESTED, why);
        Some(Write::Status(claim.target(), with_condition(kube, claim, conditions::REBOOTING, Some(verdict))?))
    })
    .await
}

/// Takes every mark off a claim, as long as it is not deleting and its record is still that of `command`.
pub(super) async fn unmark(tenure: &Tenure, name: &str, command: Option<&str>) -> Result<(), ApiError> {
    let held = |claim: &Claim| carries(claim, command);
    edit(tenure, name, |cluster, claim| taint(cluster, claim, false).filter(|_| held(claim))).await?;
    edit(tenure, name, |_, claim| condition(tenure, claim, None).filter(|_| held(claim))).await?;
    edit(tenure, name, |_, claim| (command.is_some() && held(claim)).then(|| record(claim, None))).await.map(drop)
}

fn carries(claim: &Claim, id: Option<&str>) -> bool {
    !claim.is_deleting() && claim.command.as_ref().map(|command| command.id.as_str()) == id
}

fn record(claim: &Claim, command: Option<&Command>) -> Write {
    let text = command.map(|command| json!(command).to_string());
    let notes = json!({ annotations::COMMAND: text, annotations::DRAINS_NEXT: null });
    Write::Patch(claim.target(), json!({ "metadata": { "annotations": notes } }))
}

fn condition(tenure: &Tenure, claim: &Claim, verdict: Option<ConditionState>) -> Option<Write> {
    let status = with_condition(tenure.kube(), claim, conditions::DISRUPTION_REASON, verdict)?;
    Some(Write::Status(claim.target(), status))
}

fn taint(cluster: &Snapshot, claim: &Claim, wanted: bool) -> Option<Write> {
    let node =
        cluster.node_of(claim).filter(|node| node.deletion.is_none() && node.is_tainted_disrupted() != wanted)?;
    // The taint of an interrupted Node outlives the command: its instance goes in any case.
    if !wanted && warned_at(node).is_some() {
        return None;
    }
    let others = node.taints.iter().filter(|taint| taint.key != taints::DISRUPTED).cloned();
    let all: Vec<_> = others.chain(wanted.then(Taint::disrupted)).collect();
    Some(Write::Patch(node.target(), json!({ "spec": { "taints": all } })))
}
