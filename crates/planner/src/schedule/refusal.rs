//! Why a pod gets no node.

use std::fmt;

use itertools::Itertools;
use joiner_api::{Requirement, Resources, Taint};
use smol_str::SmolStr;

use crate::limits::Breach;
use crate::model::{HostPort, Pause};

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    /// No new node would help.
    Ignored(String),
    NoUsablePool,
    /// For each usable pool, in the order in which they were tried. A plan with very many refusals leaves some out.
    Pools(Vec<(SmolStr, PoolRefusal)>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum PoolRefusal {
    Taint(Taint),
    /// A label that only the pool could give. `pool` is what it gives instead, if anything.
    Label {
        key: SmolStr,
        wanted: Box<Requirement>,
        pool: Option<Box<Requirement>>,
    },
    /// The API server would refuse every claim, as the pool's name is the value of a label.
    NameTooLong,
    /// The pool's own requirements match no instance type.
    NoTypes,
    NoTypeMatches {
        key: SmolStr,
        wanted: Box<Requirement>,
    },
    SoldOut,
    /// What it bought for such pods, or tried to, keeps failing.
    BackingOff(Pause),
    PortTaken(HostPort),
    ShunsDaemon,
    /// `short` names what no type has enough of. It is empty when only the combination is too much.
    TooLarge {
        requests: Resources,
        short: Vec<String>,
    },
    Limit {
        resource: SmolStr,
        limit: String,
    },
    /// The limit of a group of pools, or of the cluster.
    SharedLimit(Breach),
    /// No existing node has devices for these ResourceClaims of the pod, and no new node is known to.
    Devices(Vec<SmolStr>),
    MinValues {
        key: SmolStr,
        wanted: u32,
        found: u32,
    },
    Topology {
        rule: &'static str,
        key: SmolStr,
    },
    /// The pod fits alone, but this plan ran out of rounds before it found a place beside the others.
    Deferred,
}

impl Refusal {
    pub fn by_pool(&self) -> &[(SmolStr, PoolRefusal)] {
        if let Self::Pools(pools) = self { pools } else { &[] }
    }
}

impl PoolRefusal {
    /// How far the pod is from belonging in the pool. The further, the less this says about why it waits.
    pub fn distance(&self) -> u8 {
        match self {
            Self::Label { .. } => 2,
            Self::Taint(_) => 1,
            _ => 0,
        }
    }
}

impl fmt::Display for Refusal {
    /// Pools with the same reason are named together, and the most telling come first, as an event is cut short.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pools = match self {
            Self::Ignored(why) => return write!(f, "no node is launched for it, because {why}"),
            Self::NoUsablePool => return f.write_str("no NodePool is ready to launch nodes for pods"),
            Self::Pools(pools) => pools,
        };
        let mut reasons: Vec<(&PoolRefusal, Vec<&SmolStr>)> = Vec::new();
        for (pool, reason) in pools.iter().sorted_by_key(|(_, reason)| reason.distance()) {
            match reasons.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, names)) => names.push(pool),
                None => reasons.push((reason, vec![pool])),
            }
        }
        let line = |(reason, names): &(&PoolRefusal, Vec<&SmolStr>)| {
            format!("NodePool{} {}: {reason}", if names.len() > 1 { "s" } else { "" }, names.iter().join(", "))
        };
        f.write_str(&reasons.iter().map(line).join("; "))
    }
}

impl fmt::Display for PoolRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "the pod does not tolerate taint {taint}"),
            Self::Label { key, wanted, pool: None } => {
                write!(f, "the pod needs label {key} {wanted}, which the pool does not set")
            }
            Self::Label { key, wanted, pool: Some(own) } => {
                write!(f, "the pod needs label {key} {wanted}, and the pool has {own}")
            }
            Self::NameTooLong => f.write_str("its name is longer than the 63 characters that a node's label can hold"),
            Self::NoTypes => f.write_str("its requirements match no instance type"),
            Self::NoTypeMatches { key, wanted } => write!(f, "none of its offerings has label {key} {wanted}"),
            Self::SoldOut => f.write_str("every offering that suits the pod is unavailable for now"),
            Self::BackingOff(pause) => pause.fmt(f),
            Self::PortTaken(port) => write!(f, "a DaemonSet takes host port {port} on every node"),
            Self::ShunsDaemon => f.write_str("anti-affinity keeps the pod from a DaemonSet that runs on every node"),
            Self::TooLarge { requests, short } => {
                write!(f, "no instance type has room for {requests} beside its DaemonSets")?;
                // In kube-scheduler's words, which people search events for.
                if short.is_empty() { Ok(()) } else { write!(f, " (Insufficient {})", short.join(", Insufficient ")) }
            }
            Self::Limit { resource, limit } => write!(f, "another node would pass its {resource} limit of {limit}"),
            Self::SharedLimit(breach) => breach.fmt(f),
            Self::Devices(claims) => {
                let claims = claims.iter().join(", ");
                write!(
                    f,
                    "no node has free devices for ResourceClaim {claims}, and none of its types is known to have them"
                )
            }
            Self::MinValues { key, wanted, found } => {
                write!(f, "minValues asks for {wanted} values of {key}, and the types that hold the pod have {found}")
            }
            Self::Topology { rule, key } => write!(f, "no {key} that it offers meets the {rule}"),
            Self::Deferred => f.write_str("the pod waits for the next plan"),
        }
    }
}
