//! What replaces a broken node whatever the budgets: the legacy repair, and EC2's status checks.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::Snapshot;
use crate::disruption::{LocalVolumes, bare_pods};
use crate::model::{Claim, Node, ailments, epidemic, headcount};

/// The condition for which a node is due for the legacy repair, if any.
pub fn overdue_condition(node: &Node, now: Timestamp) -> Option<&SmolStr> {
    ailments(node).find(|ailment| ailment.due_whatever_the_reason() <= now).map(|ailment| &ailment.condition.kind)
}

/// Whether few enough nodes look ill for it, both of the pool's and of the whole cluster's.
pub fn may_repair(cluster: &Snapshot, pool: &str) -> bool {
    let own = cluster.claims_in(pool).filter_map(|claim| cluster.node_of(claim)).map(AsRef::as_ref);
    epidemic(cluster.nodes().values().map(AsRef::as_ref)).is_none() && (pool.is_empty() || epidemic(own).is_none())
}

/// A fifth, rounded up.
fn ceiling(nodes: usize) -> usize {
    nodes.div_ceil(5)
}

/// A claim whose instance the cloud reports as failing a status check, or as due for maintenance.
#[derive(Debug, Clone)]
pub struct Suspect {
    pub claim: Arc<Claim>,
    /// `None` for maintenance.
    pub failing_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Drain it past budgets and annotations.
    Force,
    Drain,
    /// Too many nodes of its pool, or of the cluster, are leaving already.
    Hold,
    /// Its Node is Ready, and a drain would lose a local volume or a pod that nothing would make again.
    Keep,
    /// The check may yet pass again, or the node is already draining as it should.
    Watch,
}

/// A remedy for each of the cluster's suspects, in order.
///
/// A check can raise a false alarm, so only a node that Kubernetes too finds down is forced. At most a fifth of a pool,
/// and of the cluster, leaves at a time. When more than that are down the cause is unlikely to be theirs, so nothing is
/// forced.
pub fn triage(cluster: &Snapshot, suspects: &[Suspect], now: Timestamp) -> Vec<Remedy> {
    /// As under Karpenter. A check that fails for less may be a passing fault.
    const GRACE: SignedDuration = SignedDuration::from_mins(2);
    let pools: BTreeSet<_> = suspects.iter().map(|suspect| &suspect.claim.pool).collect();
    let of_pool = |pool: &SmolStr| {
        let own: Vec<_> = suspects.iter().filter(|suspect| suspect.claim.pool == *pool).collect();
        Allowance::new(cluster, cluster.claims_in(pool), &own)
    };
    let mut by_pool: BTreeMap<_, _> = pools.into_iter().map(|pool| (pool, of_pool(pool))).collect();
    let mut overall = Allowance::new(cluster, cluster.claims().values(), &suspects.iter().collect::<Vec<_>>());
    let local = LazyCell::new(|| LocalVolumes::find(cluster));
    let is_irreplaceable =
        |node: &Node| node.is_ready() && (bare_pods(cluster, node).next().is_some() || local.on(node).is_some());
    let mut remedies = Vec::new();
    for suspect in suspects {
        let own = by_pool.entry(&suspect.claim.pool).or_default();
        remedies.push(match suspect.failing_since {
            Some(since) if now.duration_since(since) < GRACE => Remedy::Watch,
            // An instance fails its checks while it boots, and the reboot has a timeout of its own.
            Some(_) if suspect.claim.is_rebooting() && !suspect.claim.is_deleting() => Remedy::Watch,
            // A node that is down cannot wait behind those that are only due for maintenance.
            _ if suspect.is_down(cluster) && own.may_force && overall.may_force => Remedy::Force,
            _ if suspect.claim.is_deleting() => Remedy::Watch,
            Some(_) if cluster.nodes_of(&suspect.claim).any(|node| is_irreplaceable(node)) => Remedy::Keep,
            _ if own.room == 0 || overall.room == 0 => Remedy::Hold,
            _ => {
                (own.room, overall.room) = (own.room - 1, overall.room - 1);
                Remedy::Drain
            }
        });
    }
    remedies
}

impl Suspect {
    fn is_down(&self, cluster: &Snapshot) -> bool {
        self.failing_since.is_some() && !cluster.nodes_of(&self.claim).any(|node| node.is_ready())
    }
}

/// What a set of claims can bear.
#[derive(Default)]
struct Allowance {
    may_force: bool,
    /// How many more drains may begin.
    room: usize,
}

impl Allowance {
    fn new<'a>(cluster: &Snapshot, claims: impl Iterator<Item = &'a Arc<Claim>>, suspects: &[&Suspect]) -> Self {
        // Counting a leaving node as well as its replacement would let each drain raise the ceiling for the next.
        let (serving, starting): (Vec<_>, Vec<_>) =
            claims.filter(|claim| !claim.is_deleting()).partition(|claim| claim.is_initialized());
        let nodes: Vec<_> = serving.iter().filter_map(|claim| cluster.node_of(claim)).map(AsRef::as_ref).collect();
        let down: Vec<_> = nodes.iter().copied().filter(|node| !node.is_ready()).collect();
        let stand_ins = nodes.len() - headcount(&nodes, &down);
        let most = ceiling(serving.len() - stand_ins).max(1);
        let failing: Vec<_> = suspects.iter().filter(|suspect| suspect.failing_since.is_some()).collect();
        // In a widespread alarm the next node goes only once the replacements are up.
        let alarmed: BTreeSet<_> = failing.iter().filter(|_| failing.len() > most).map(|it| &it.claim.pool).collect();
        let replacing = starting.iter().filter(|claim| alarmed.contains(&claim.pool)).count();
        let leaving = suspects.iter().filter(|suspect| suspect.claim.is_deleting()).count();
        Self {
            may_force: suspects.iter().filter(|suspect| suspect.is_down(cluster)).count() <= most,
            room: most.saturating_sub(leaving + replacing),
        }
    }
}
