//! What a claim says of its reboots. The condition and two of the annotations are Karpenter's, so either can finish what
//! the other began.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions::{self, Condition};
use joiner_api::duration::Span;
use joiner_api::labels::annotations::{PRE_BOOT_ID, REBOOT_GRACE, REBOOTS};
use serde::{Deserialize, Serialize};

use super::{Claim, Node, Pdb, unregistered_resources};
use crate::Snapshot;

// The reasons of the `Rebooting` condition.
pub const REQUESTED: &str = "RebootRequested";
pub const ISSUED: &str = "RebootIssued";
pub const SUCCEEDED: &str = "RebootSucceeded";
pub const FAILED: &str = "RebootFailed";
pub const CANCELLED: &str = "RebootCancelled";

const REMEMBERED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// A device plugin has this long after a reboot to offer its devices again. Pods wait for it meanwhile.
const PLUGINS_TAKE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reboot {
    /// When the condition turned True, which also tells it from the others.
    pub requested: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained: Option<Timestamp>,
    /// When the cloud took the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued: Option<Timestamp>,
}

impl Claim {
    pub fn reboot_condition(&self) -> Option<&Condition> {
        conditions::get(self.conditions(), conditions::REBOOTING)
    }

    /// Those of the last day, oldest first. A record that a person has damaged reads as empty.
    pub fn reboots(&self, now: Timestamp) -> Vec<Reboot> {
        let mut all: Vec<Reboot> =
            self.annotation(REBOOTS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let current = self.true_since(conditions::REBOOTING);
        all.retain(|it| Some(it.requested) == current || now.duration_since(it.requested) < REMEMBERED_FOR);
        all
    }

    pub(super) fn reboots_today(&self, now: Timestamp) -> usize {
        self.reboots(now).iter().filter(|reboot| reboot.issued.is_some()).count()
    }

    /// When its last reboot ended, if it did so for this reason.
    pub fn reboot_ended(&self, reason: &str) -> Option<Timestamp> {
        self.reboot_condition().filter(|it| it.reason == reason).map(|it| it.last_transition_time.0)
    }

    pub(super) fn reboot_has_failed(&self, now: Timestamp) -> bool {
        self.reboot_ended(FAILED).is_some_and(|at| now.duration_since(at) < REMEMBERED_FOR)
    }

    /// The bound on the drain of the reboot that is under way.
    pub(crate) fn reboot_grace(&self) -> Option<Duration> {
        self.annotation(REBOOT_GRACE)?.parse::<Span>().ok()?.duration()
    }
}

/// Whether the Node is to come back from a reboot as it was, and has yet to. It then counts as one that is starting.
pub(crate) fn is_returning(cluster: &Snapshot, claim: &Claim, node: &Node, now: Timestamp) -> bool {
    let awaits_plugins =
        |since| now.duration_since(since) < PLUGINS_TAKE && !unregistered_resources(cluster, claim, node).is_empty();
    // Such a drain goes on only once the pods that it has evicted run elsewhere.
    let waits_at_pdb = || {
        let pods = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_active() && pod.is_reschedulable());
        let may_open = |pdb: &Pdb| pdb.allowed == 0 && !pdb.forbids_all && !pdb.has_no_slack;
        let mut guards = pods.flat_map(|pod| cluster.pdbs_of(pod).filter(|pdb| !pdb.exempts(pod)));
        claim.annotation(PRE_BOOT_ID).is_none() && guards.any(|pdb| may_open(pdb))
    };
    (claim.is_rebooting() && !waits_at_pdb()) || claim.rebooted.is_some_and(awaits_plugins)
}
