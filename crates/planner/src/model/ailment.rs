//! Which of a Node's conditions call for repair, how soon, and by what means. The figures are Karpenter's.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::labels::annotations::DO_NOT_REPAIR;
use joiner_api::resources::CPU;

use super::{Claim, Node, NodeCondition};
use crate::Snapshot;

/// How long a drain for a GPU's fault may take. Only such a fault is cured by a reboot.
pub(crate) const XID_GRACE: Duration = Duration::from_mins(5);
const GPU: &str = "AcceleratedHardwareReady";
/// A fault that is back after this many reboots in a day is not one that a reboot clears.
const MOST_REBOOTS: usize = 2;

/// The more disruptive is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cure {
    Reboot,
    Replace,
}

#[derive(Debug)]
struct Policy {
    kinds: &'static [&'static str],
    status: &'static str,
    /// NVIDIA's error codes, one of which must follow `XID` in the reason. Empty: any reason.
    xids: &'static [&'static str],
    toleration: Duration,
    grace: Duration,
    cure: Cure,
}

const ANY_REASON: Policy = Policy {
    kinds: &["Ready", GPU, "StorageReady", "NetworkingReady", "KernelReady", "ContainerRuntimeReady"],
    status: "False",
    xids: &[],
    toleration: Duration::from_mins(30),
    grace: Duration::from_mins(10),
    cure: Cure::Replace,
};

const FATAL_XID: Policy = Policy {
    kinds: &[GPU],
    xids: &["64", "74", "79", "119", "120"],
    toleration: Duration::from_mins(10),
    grace: XID_GRACE,
    ..ANY_REASON
};

/// The first that matches applies.
const POLICIES: &[Policy] = &[
    FATAL_XID,
    Policy {
        xids: &["46", "48", "54", "62", "63", "95", "109", "110", "136", "140", "143", "155", "156", "158"],
        cure: Cure::Reboot,
        ..FATAL_XID
    },
    ANY_REASON,
    Policy { kinds: &["Ready"], status: "Unknown", ..ANY_REASON },
];

/// A bad condition of a Node.
#[derive(Debug, Clone, Copy)]
pub struct Ailment<'a> {
    pub condition: &'a NodeCondition,
    policy: &'static Policy,
}

/// What to do about a node whose toleration has run out.
#[derive(Debug, Clone, Copy)]
pub struct Diagnosis<'a> {
    pub ailment: Ailment<'a>,
    pub cure: Cure,
    /// The longest that the drain may take, unless the claim's own period is shorter.
    pub grace: Duration,
}

fn policies(condition: &NodeCondition) -> impl Iterator<Item = &'static Policy> {
    POLICIES.iter().filter(|policy| policy.status == condition.status && policy.kinds.contains(&&*condition.kind))
}

pub fn ailments(node: &Node) -> impl Iterator<Item = Ailment<'_>> {
    node.conditions.iter().filter_map(|condition| {
        let names = |xid: &&str| condition.reason.split("XID").skip(1).any(|rest| rest.starts_with(xid));
        let policy = policies(condition).find(|policy| policy.xids.is_empty() || policy.xids.iter().any(names))?;
        Some(Ailment { condition, policy })
    })
}

pub fn is_ailing(node: &Node) -> bool {
    ailments(node).next().is_some()
}

/// How many of the nodes are ailing, and of how many, if that is so many that the fault is unlikely to be theirs: over a
/// fifth, rounded up so that a small pool can have one repaired.
pub(crate) fn epidemic<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<(usize, usize)> {
    let nodes = nodes.collect_vec();
    let ill = nodes.iter().copied().filter(|node| is_ailing(node)).collect_vec();
    let all = headcount(&nodes, &ill);
    (ill.len() > all.div_ceil(5)).then_some((ill.len(), all))
}

/// How many nodes there are, but for those that stand in for the `ill` among them.
///
/// Nodes are bought for the pods of the ill, and counting both would make any outage look smaller until it passed for
/// none. So those that have joined since are left out, but only up to the CPUs of the ill: more than that is growth or
/// turnover, and leaving it out would let one old fault stop repair for good.
pub(crate) fn headcount(nodes: &[&Node], ill: &[&Node]) -> usize {
    let onsets = ill.iter().flat_map(|node| ailments(node).map(|it| it.condition.since.max(node.created)));
    let Some(onset) = onsets.min() else { return nodes.len() };
    let cpu = |node: &&Node| node.capacity.get(CPU);
    let mut lost = ill.iter().map(cpu).fold(0, i64::saturating_add);
    let newer = nodes.iter().filter(|node| node.created > onset && !is_ailing(node)).map(cpu).sorted();
    let stands_in = |cpu: &i64| {
        let is_needed = lost > 0;
        lost = lost.saturating_sub(*cpu);
        is_needed
    };
    nodes.len() - newer.take_while(stands_in).count()
}

pub fn shuns_repair(claim: &Claim, node: &Node) -> bool {
    node.do_not_repair || claim.annotation(DO_NOT_REPAIR) == Some("true")
}

/// Of the conditions that are overdue, the most disruptive cure and the shortest drain.
pub fn diagnose<'a>(cluster: &Snapshot, claim: &Claim, node: &'a Node, now: Timestamp) -> Option<Diagnosis<'a>> {
    let overdue = || ailments(node).filter(|ailment| ailment.due() <= now);
    let ailment = overdue().min_by_key(|ailment| (std::cmp::Reverse(ailment.policy.cure), ailment.due()))?;
    let may_reboot = cluster.gates.reboot && !claim.reboot_has_failed(now) && claim.reboots_today(now) < MOST_REBOOTS;
    Some(Diagnosis {
        ailment,
        cure: if may_reboot { ailment.policy.cure } else { Cure::Replace },
        grace: overdue().map(|ailment| ailment.policy.grace).min()?,
    })
}

impl Ailment<'_> {
    /// When it has been borne for long enough.
    pub fn due(&self) -> Timestamp {
        self.after(self.policy.toleration)
    }

    /// The legacy repair reads no reason, and takes the condition for its worst.
    pub(crate) fn due_whatever_the_reason(&self) -> Timestamp {
        self.after(policies(self.condition).map(|policy| policy.toleration).fold(self.policy.toleration, Ord::min))
    }

    fn after(&self, toleration: Duration) -> Timestamp {
        self.condition.since.checked_add(toleration).unwrap_or(Timestamp::MAX)
    }
}

impl fmt::Display for Ailment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let NodeCondition { kind, status, reason, since } = self.condition;
        write!(f, "{kind} has been {status} since {since:.0}")?;
        if reason.is_empty() { Ok(()) } else { write!(f, " ({})", reason.escape_debug()) }
    }
}
