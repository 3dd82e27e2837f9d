//! The ways in which a claim's outcome can differ from its plan.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use joiner_api::{Labels, Resources};
use serde::{Deserialize, Serialize};

use crate::Snapshot;
use crate::model::{Claim, ClassId};

/// In the order in which a claim gets past them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// By the API server.
    ClaimRefused,
    LaunchFailed,
    /// The instance ended, or timed out, before its Node had initialized.
    NeverStarted,
    /// The Node did not take the pods that it was bought for.
    Unfit,
    /// The instance ended by itself just after that.
    DiedYoung,
    /// A replacement had drifted as soon as it was there.
    BornDrifted,
}

impl Fault {
    pub const ALL: [Self; 6] =
        [Self::ClaimRefused, Self::LaunchFailed, Self::NeverStarted, Self::Unfit, Self::DiedYoung, Self::BornDrifted];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ClaimRefused => "claim_refused",
            Self::LaunchFailed => "launch_failed",
            Self::NeverStarted => "never_started",
            Self::Unfit => "unfit",
            Self::DiedYoung => "died_young",
            Self::BornDrifted => "born_drifted",
        }
    }

    pub fn wastes_a_machine(self) -> bool {
        !matches!(self, Self::ClaimRefused | Self::LaunchFailed)
    }
}

/// One outcome that differs from the plan.
#[derive(Debug, Clone, PartialEq)]
pub struct Miss {
    pub fault: Fault,
    pub message: String,
    /// Whom the claim was for. One that was for no pod counts under the default id.
    pub kins: BTreeSet<ClassId>,
    /// When the claim was created, and when its fault showed. Both are by the API server's clock.
    pub created: Timestamp,
    pub shown: Timestamp,
    /// Of its machine.
    pub labels: Labels,
    /// What pods that no plan knew of took of its Node.
    pub taken: Resources,
}

impl Miss {
    pub fn of(cluster: &Snapshot, claim: &Claim, fault: Fault, message: impl Into<String>) -> Self {
        let newest = || cluster.claims_in(&claim.pool).map(|other| other.created()).max().unwrap_or_default();
        let just_after = |time: Timestamp| time.saturating_add(SignedDuration::from_secs(1)).unwrap_or(time);
        let joined = cluster.node_of(claim).map(|node| node.created).filter(|_| fault == Fault::Unfit);
        let shown = joined.or(claim.deletion()).unwrap_or_else(|| just_after(newest()));
        Self {
            fault,
            message: message.into(),
            kins: kins_of(cluster, claim),
            created: claim.created(),
            shown: shown.max(just_after(claim.created())),
            labels: claim.labels.clone(),
            taken: Resources::default(),
        }
    }
}

pub(super) fn kins_of(cluster: &Snapshot, claim: &Claim) -> BTreeSet<ClassId> {
    let seats = cluster.seats(claim);
    if seats.is_empty() { [ClassId::default()].into() } else { seats.keys().copied().collect() }
}
