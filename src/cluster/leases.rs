//! Who leads, who owns each pool, and what the replicas have found sold out or reclaimed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use joiner_api::Shortage;
use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_planner::catalog::Reclaim;
use joiner_shard::Subject;
use joiner_shard::lease::{self, Object};
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::{Connection, Controller, ReadError};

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
        let path = lease::collection(controller.map(Controller::lease_namespace));
        let not_of_nodes = ListParams::default().fields("metadata.namespace!=kube-node-lease");
        let duties = controller.and_then(|it| it.setting("LEADER_ELECTION_NAME")).unwrap_or(lease::DEFAULT_DUTIES);
        let mut leases = Self::default();
        for lease in connection.list::<Object>(&path, &not_of_nodes).await?.0 {
            let Some((subject, holder)) = lease.subject(duties).zip(Member::holding(&lease)) else { continue };
            match subject {
                Subject::Pool(pool) => drop(leases.owners.insert(pool.into(), holder.name)),
                Subject::Member(_) => {
                    leases.hear(lease.facts().filter(|_| holder.is_alive(Timestamp::now())));
                    leases.members.push(holder);
                }
                Subject::Duties => {
                    leases.leader = leases.leader.into_iter().chain([holder]).max_by_key(|it| it.renewed)
                }
            }
        }
        Ok(leases)
    }

    fn hear(&mut self, facts: Option<&str>) {
        for (fact, _) in lease::read_facts::<Value>(facts) {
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
    fn holding(lease: &Object) -> Option<Self> {
        let holder = lease.spec.holder_identity.as_ref().filter(|holder| !holder.is_nobody())?;
        let renewed = lease.spec.renew_time.as_ref().and_then(|time| time.parse().ok()).unwrap_or_default();
        Some(Self { name: holder.pod().into(), is_joiner: holder.replica().is_some(), renewed })
    }

    pub fn is_alive(&self, now: Timestamp) -> bool {
        now.duration_since(self.renewed) < STALE_AFTER
    }

    pub fn product(&self) -> &'static str {
        if self.is_joiner { "Joiner" } else { "Karpenter" }
    }
}
