//! Who leads, who owns each pool, what is paused, and what the replicas have found sold out or reclaimed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use joiner_api::Shortage;
use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_planner::catalog::Reclaim;
use joiner_planner::model::Pauses;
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
    /// Where the controller keeps its records, if that is known.
    pub home: Option<String>,
    pub pauses: Pauses,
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
        Self::read_in(connection, controller, None).await
    }

    /// `namespace` is where to look if no controller has been found.
    pub async fn read_in(
        connection: &Connection,
        controller: Option<&Controller>,
        namespace: Option<&str>,
    ) -> Result<Self, ReadError> {
        let namespace = controller.map(Controller::lease_namespace).or(namespace);
        let path = lease::collection(namespace);
        let not_of_nodes = ListParams::default().fields("metadata.namespace!=kube-node-lease");
        let duties = controller.and_then(|it| it.setting("LEADER_ELECTION_NAME")).unwrap_or(lease::DEFAULT_DUTIES);
        let (all, _) = connection.list::<Object>(&path, &not_of_nodes).await?;
        let leading = all.iter().filter(|lease| lease.name() == duties).max_by_key(|lease| &lease.spec.renew_time);
        let home = namespace.or(leading.map(Object::namespace));
        let pause = all.iter().find(|it| it.name() == Pauses::LEASE && home.is_none_or(|home| home == it.namespace()));
        let pauses = Pauses::new(pause.into_iter().flat_map(Object::annotations));
        let mut leases =
            Self { home: home.or(pause.map(Object::namespace)).map(Into::into), pauses, ..Self::default() };
        for lease in all {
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
