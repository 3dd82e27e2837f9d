//! Taints and tolerations, matched as kube-scheduler matches them.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const REBOOTING: &str = "karpenter.sh/rebooting";
pub const LEAVING_SOON: &str = "joiner.sh/leaving-soon";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const CORDON: &str = "node.kubernetes.io/unschedulable";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// A taint of a Node, a pool or a claim, in the API's spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: SmolStr,
    #[serde(default, skip_serializing_if = "SmolStr::is_empty")]
    pub value: SmolStr,
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<SmolStr>,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect, time_added: None }
    }

    /// Keeps pods off a node from boot until registration.
    pub fn unregistered() -> Self {
        Self::new(UNREGISTERED, "", Effect::NoExecute)
    }

    /// Keeps pods off a node that is about to leave.
    pub fn disrupted() -> Self {
        Self::new(DISRUPTED, "", Effect::NoSchedule)
    }

    /// Keeps pods off a node until it has booted again.
    pub fn rebooting() -> Self {
        Self::new(REBOOTING, "", Effect::NoSchedule)
    }

    /// Has kube-scheduler try the other nodes first, so that this one empties by itself.
    pub fn leaving_soon() -> Self {
        Self::new(LEAVING_SOON, "", Effect::PreferNoSchedule)
    }

    /// What Kubernetes puts on a Node that is marked unschedulable.
    pub fn cordon() -> Self {
        Self::new(CORDON, "", Effect::NoSchedule)
    }

    pub fn is_cordon(&self) -> bool {
        self.key == CORDON
    }

    /// A node holds at most one taint for each key and effect.
    pub fn is_same(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    /// Whether the taint is expected to vanish while a node starts.
    pub fn is_ephemeral(&self) -> bool {
        self.key.starts_with("readiness.k8s.io/")
            || matches!(
                (self.key.as_str(), self.effect),
                ("node.kubernetes.io/not-ready", Effect::NoSchedule | Effect::NoExecute)
                    | (UNREACHABLE, Effect::NoSchedule)
                    | ("node.cloudprovider.kubernetes.io/uninitialized", Effect::NoSchedule)
                    | (UNREGISTERED, Effect::NoExecute)
            )
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// A pod's toleration, in the API's spelling. An empty key or effect matches all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: SmolStr,
    pub operator: SmolStr,
    pub value: SmolStr,
    pub effect: SmolStr,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let effect = match taint.effect {
            Effect::NoSchedule => "NoSchedule",
            Effect::PreferNoSchedule => "PreferNoSchedule",
            Effect::NoExecute => "NoExecute",
        };
        if !(self.effect.is_empty() || self.effect == effect) || !(self.key.is_empty() || self.key == taint.key) {
            return false;
        }
        let numbers = || taint.value.parse::<i64>().ok().zip(self.value.parse::<i64>().ok());
        match self.operator.as_str() {
            "" | "Equal" => self.value == taint.value,
            "Exists" => true,
            "Gt" => numbers().is_some_and(|(tainted, bound)| tainted > bound),
            "Lt" => numbers().is_some_and(|(tainted, bound)| tainted < bound),
            _ => false,
        }
    }
}
