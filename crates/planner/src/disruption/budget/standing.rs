//! How a pool's budgets stand for one reason, and if they allow nothing, why and until when.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::node_pool::BadBudget;
use joiner_api::tuning::{BUDGET_FREEZE, BUDGET_NODES_PER_HOUR, BUDGET_TIME_ZONE, Freeze, ROLL_ORDER};
use smol_str::SmolStr;

use super::{Usage, calendar, hourly, room, stop, wave};
use crate::Snapshot;
use crate::disruption::Reason;
use crate::model::{Halt, Paused, Pool, Stuck};

/// Windows may follow each other without end. A freeze takes a step for each day.
const STEPS_AHEAD: usize = 400;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Closure {
    Unreadable(BadBudget),
    /// An active budget of no nodes.
    Zero {
        schedule: Option<String>,
        time_zone: Option<SmolStr>,
    },
    Frozen {
        dates: Freeze,
    },
    HourUsed {
        most: usize,
    },
    /// Every place is taken.
    Full {
        limit: usize,
        unavailable: usize,
    },
    /// Some are taken by nodes that have gone, since this pod is not Ready.
    Successor {
        pod: String,
    },
    Paused(Paused),
    Halted(Halt),
    /// Drift has all the places that the cluster gives it.
    WaveFull {
        size: usize,
    },
    /// This pool comes earlier in the order of rolls.
    Canary {
        pool: SmolStr,
    },
}

impl fmt::Display for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(bad) => bad.fmt(f),
            Self::Zero { schedule: None, .. } => f.write_str("a budget allows 0 nodes"),
            Self::Zero { schedule: Some(schedule), time_zone: None } => {
                write!(f, "the budget with schedule {schedule:?} allows 0 nodes")
            }
            Self::Zero { schedule: Some(schedule), time_zone: Some(zone) } => {
                write!(f, "the budget with schedule {schedule:?} in {zone} ({BUDGET_TIME_ZONE}) allows 0 nodes")
            }
            Self::Frozen { dates } => write!(f, "{BUDGET_FREEZE} covers {dates}"),
            Self::HourUsed { most } => write!(f, "{BUDGET_NODES_PER_HOUR} allows {most}, and none is left"),
            Self::Full { limit, unavailable } => {
                write!(f, "the budget allows {limit} unavailable at once, with {unavailable} leaving or not Ready")
            }
            Self::Successor { pod } => write!(f, "pod {pod} is not Ready, though the pod before it was"),
            Self::Paused(paused) => paused.fmt(f),
            Self::Halted(halt) => write!(f, "the roll has halted: {halt}"),
            Self::WaveFull { size } => write!(f, "the cluster's wave of {size} nodes is full"),
            Self::Canary { pool } => write!(f, "NodePool {pool} rolls first ({ROLL_ORDER})"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Standing {
    pub usage: Usage,
    /// `usize::MAX` if no budget applies.
    pub limit: usize,
    /// How many more nodes may start to leave.
    pub room: usize,
    /// Empty while there is room, and for a pool without nodes that is open.
    pub closures: Vec<Closure>,
    /// When those of the closures that go by the clock have all ended. `None` if there are none, or no end is in sight.
    pub opens: Option<Timestamp>,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.closures.is_empty() {
            return write!(f, "{} more of {} nodes may leave", self.room, self.usage.nodes);
        }
        write!(f, "{}", self.closures.iter().format("; "))?;
        self.opens.map_or(Ok(()), |opens| write!(f, "; it opens at {opens:.0}"))
    }
}

pub fn standing(cluster: &Snapshot, pool: &Pool, reason: Reason, now: Timestamp) -> Standing {
    let usage = Usage::of(cluster, &pool.name, &BTreeSet::new());
    let (limit, room) = (usage.limit(cluster, pool, reason, now), room(cluster, pool, reason, now));
    let mut closures: Vec<_> = closed(cluster, pool, reason, now).into_iter().map(|(closure, _)| closure).collect();
    let opens = if closures.is_empty() { None } else { opens(cluster, pool, reason, now) };
    if limit > 0 && usage.taken(reason) >= limit.min(usage.nodes) {
        let failed = pool.roll.probations.values().find_map(|probation| match &probation.stuck {
            Some(Stuck::Successor(pod)) if reason.heeds_the_health_gate() => Some(pod.clone()),
            _ => None,
        });
        closures.extend(failed.map(|pod| Closure::Successor { pod }));
        closures.push(Closure::Full { limit, unavailable: usage.taken(reason) });
    } else if let Some(most) = pool.tuning.budget_nodes_per_hour
        && closures.is_empty()
        && hourly::used(cluster, pool, &BTreeSet::new(), now) >= most
    {
        closures.push(Closure::HourUsed { most });
    } else if closures.is_empty() && pool.roll.left > 0 {
        closures.extend(wave::room(cluster, pool, reason, now).err());
    }
    Standing { usage, limit, room, closures, opens }
}

/// What closes the pool whatever its nodes do, each with the earliest time that it may end. `None` takes an edit.
pub fn closed(cluster: &Snapshot, pool: &Pool, reason: Reason, now: Timestamp) -> Vec<(Closure, Option<Timestamp>)> {
    let until = cluster.pauses.of(&pool.name, now).and_then(|paused| paused.until);
    let mut found = Vec::from_iter(stop(cluster, pool, reason, now).map(|closure| (closure, until)));
    found.extend(calendar::closures(pool, reason, now));
    if let Some(most) = pool.tuning.budget_nodes_per_hour {
        let until = hourly::full_until(pool, now);
        found.extend((most == 0 || until.is_some()).then_some((Closure::HourUsed { most }, until)));
    }
    found
}

fn opens(cluster: &Snapshot, pool: &Pool, reason: Reason, mut time: Timestamp) -> Option<Timestamp> {
    for _ in 0..STEPS_AHEAD {
        let ends: Option<Vec<_>> = closed(cluster, pool, reason, time).into_iter().map(|(_, end)| end).collect();
        match ends?.into_iter().max() {
            Some(end) => time = end,
            None => return Some(time),
        }
    }
    None
}
