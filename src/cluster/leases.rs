//! Who leads, who owns each pool, and what the replicas have found sold out or reclaimed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use joiner_api::Shortage;
use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_planner::catalog::Reclaim;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::{Connection, Controller, ReadError};

const POOL_KEY: &str = "joiner.sh/nodepool";
const MEMBER_KEY: &str = "joiner.sh/member";
const FACTS_KEY: &str = "joiner.sh/facts";
/// Between a Joiner's name and its incarnation.
const SEPARATOR: &str = "_joiner-";
/// Leases are renewed every 2 s. The rest allows for this machine's clock.
const STALE_AFTER: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Clone, Default)]
pub struct Leases {
    pub leader: Option<Member>,
    pub members: Vec<Member>,
    /// The replica of each pool.
    pub owners: BTreeMap<String, String>,
    pub shortages: Vec<Shortage>,
    pub quotas: Vec<SpentQuota>,
    pub pool_shortages: Vec<PoolShortage>,
    pub failing_pools: BTreeSet<SmolStr>,
    pub reclaims: BTreeSet<Reclaim>,
}

#[derive(Debug, Clone)]
pub struct Member {
    pub name: String,
    pub is_joiner: bool,
    pub renewed: Timestamp,
}

impl Leases {
    pub async fn read(connection: &Connection, controller: Option<&Controller>) -> Result<Self, ReadError> {
        let scope = controller.map(|it| format!("namespaces/{}/", it.lease_namespace())).unwrap_or_default();
        let not_of_nodes = ListParams::default().fields("metadata.namespace!=kube-node-lease");
        let path = format!("/apis/coordination.k8s.io/v1/{scope}leases");
        let leader =
            controller.and_then(|it| it.setting("LEADER_ELECTION_NAME")).unwrap_or("karpenter-leader-election");
        let mut leases = Self::default();
        for lease in connection.list::<Lease>(&path, &not_of_nodes).await?.0 {
            let Some(holder) = Member::holding(&lease) else { continue };
            if let Some(pool) = lease.annotations().get(POOL_KEY) {
                leases.owners.insert(pool.clone(), holder.name);
            } else if lease.annotations().contains_key(MEMBER_KEY) {
                leases.hear(lease.annotations().get(FACTS_KEY).filter(|_| holder.is_alive(Timestamp::now())));
                leases.members.push(holder);
            } else if lease.name_any() == leader {
                leases.leader = leases.leader.into_iter().chain([holder]).max_by_key(|holder| holder.renewed);
            }
        }
        Ok(leases)
    }

    fn hear(&mut self, facts: Option<&String>) {
        let facts: Vec<(Value, u64)> = facts.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        for (fact, _) in facts {
            self.shortages.extend(fact.get("shortage").and_then(|it| Shortage::deserialize(it).ok()));
            self.quotas.extend(SpentQuota::deserialize(&fact["spentQuota"]).ok());
            self.pool_shortages.extend(PoolShortage::deserialize(&fact["poolShortage"]).ok());
            self.reclaims.extend(fact.get("reclaimed").and_then(|it| Reclaim::deserialize(it).ok()));
            self.failing_pools.extend(fact["failingPool"].as_str().map(SmolStr::from));
        }
    }

    pub fn living_leader(&self, now: Timestamp) -> Option<&Member> {
        self.leader.as_ref().filter(|leader| leader.is_alive(now))
    }
}

impl Member {
    fn holding(lease: &Lease) -> Option<Self> {
        let spec = lease.spec.as_ref()?;
        let identity = spec.holder_identity.as_deref().filter(|identity| !identity.is_empty())?;
        let name = identity.rsplit_once(SEPARATOR).or(identity.rsplit_once('_')).map_or(identity, |(name, _)| name);
        let renewed = spec.renew_time.as_ref().map(|time| time.0).unwrap_or_default();
        Some(Self { name: name.into(), is_joiner: identity.contains(SEPARATOR), renewed })
    }

    pub fn is_alive(&self, now: Timestamp) -> bool {
        now.duration_since(self.renewed) < STALE_AFTER
    }

    pub fn product(&self) -> &'static str {
        if self.is_joiner { "Joiner" } else { "Karpenter" }
    }
}
