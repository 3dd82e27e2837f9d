//! What has lately gone otherwise than planned in one pool, and how long the pool holds back for it.
//!
//! Every failure ends here, foreseen or not, so whatever its cause, launches and moves for the same pods die down. The
//! claims that failed are soon gone, so the record is kept on the NodePool. An edit of the pool or its class voids it.

mod miss;
mod streak;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::resources::Quantities;
use joiner_api::{Labels, Resources, labels};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use self::miss::kins_of;
pub use self::miss::{Fault, Miss};
use self::streak::MACHINES;
pub use self::streak::{Pause, Streak};
use super::{Claim, ClassId};
use crate::Snapshot;

/// Keeps the annotation under half of the 256 KiB that the API server allows for all of an object's.
const MOST_KINS: usize = 1000;
const LONGEST_MESSAGE: usize = 400;
/// A fault that is not the whole pool's most often comes with one of these.
const SUSPECTS: [&str; 3] = [labels::ZONE, labels::ARCH, labels::INSTANCE_TYPE];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setbacks {
    /// The pool's uid, and the generations of the pool and its class.
    pub(super) edition: SmolStr,
    /// When it last changed, in Unix milliseconds, to tell the newer of two copies.
    pub(super) revision: i64,
    /// Of all its launches, whoever they were for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<Streak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drift: Option<Streak>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pods: BTreeMap<ClassId, Streak>,
    /// The last of each fault.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    messages: BTreeMap<Fault, String>,
    /// Labels of the last machine that was wasted in spite of a second try.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    avoid: Labels,
    /// Those of all the wasted machines.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    zones: BTreeSet<SmolStr>,
    /// Room that new nodes keep free, because something unforeseen keeps taking it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    slack: Quantities,
}

impl Setbacks {
    /// Answers whether the miss began or lengthened a streak.
    pub fn record(&mut self, miss: &Miss, now: Timestamp) -> bool {
        self.forget(now);
        let message = &miss.message[..miss.message.floor_char_boundary(LONGEST_MESSAGE)];
        let lengthen = |streak: &mut Option<Streak>| {
            Streak::after(streak.as_ref(), miss, now).inspect(|longer| *streak = Some(*longer)).is_some()
        };
        let mut is_news = match miss.fault {
            Fault::BornDrifted => lengthen(&mut self.drift),
            Fault::Unfit => false,
            _ => lengthen(&mut self.pool),
        };
        for &kin in miss.kins.iter().filter(|_| miss.fault != Fault::BornDrifted) {
            let Some(streak) = Streak::after(self.pods.get(&kin), miss, now) else { continue };
            if streak.brakes() && miss.fault.wastes_a_machine() {
                let suspect = |key: &&str| Some(((*key).into(), miss.labels.get(*key)?.clone()));
                self.avoid = SUSPECTS.iter().filter_map(suspect).collect();
                let mut slack = self.slack(now);
                slack.raise_to(&miss.taken);
                self.slack = slack.to_quantities();
            }
            self.pods.insert(kin, streak);
            self.messages.insert(streak.fault, message.into());
            is_news = true;
        }
        self.zones.extend(miss.labels.get(labels::ZONE).filter(|_| miss.fault.wastes_a_machine()).cloned());
        let surplus = self.pods.len().saturating_sub(MOST_KINS);
        let least = self.pods.iter().k_smallest_by_key(surplus, |(_, streak)| streak.until());
        least.map(|(&kin, _)| kin).collect_vec().iter().for_each(|kin| _ = self.pods.remove(kin));
        if is_news {
            self.messages.insert(miss.fault, message.into());
        }
        is_news
    }

    /// Ends the streaks of the `proven` faults, which this claim has got past.
    pub fn succeed(
        &mut self,
        claim: &Claim,
        kins: &BTreeSet<ClassId>,
        proven: impl RangeBounds<Fault>,
        now: Timestamp,
    ) {
        self.pool.take_if(|streak| streak.is_ended_by(claim, &proven) && !kins.is_empty());
        self.pods.retain(|kin, streak| {
            if !kins.contains(kin) || !streak.is_ended_by(claim, &proven) {
                return true;
            }
            let has_taught = streak.brakes() && streak.fault.wastes_a_machine();
            (streak.rounds, streak.at) = (0, now);
            has_taught
        });
    }

    /// As [`Self::succeed`], for all that the claim was planned for.
    pub fn pass(&mut self, cluster: &Snapshot, claim: &Claim, proven: impl RangeBounds<Fault>, now: Timestamp) {
        self.succeed(claim, &kins_of(cluster, claim), proven, now);
    }

    /// Takes back the streaks of pods whose Node has come right after it missed, as when an agent lifts a taint.
    pub fn pardon(&mut self, kins: &BTreeSet<ClassId>) {
        self.pods.retain(|kin, streak| streak.fault != Fault::Unfit || !kins.contains(kin));
    }

    /// Drops what has run out.
    pub fn forget(&mut self, now: Timestamp) {
        self.pool.take_if(|streak| !streak.is_live(now));
        self.drift.take_if(|streak| !streak.is_live(now));
        self.pods.retain(|_, streak| streak.is_live(now));
        let faults: BTreeSet<_> = self.streaks(now).map(|streak| streak.fault).collect();
        self.messages.retain(|fault, _| faults.contains(fault));
        if self.pods.is_empty() {
            (self.avoid, self.zones, self.slack) = Default::default();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pool.is_none() && self.drift.is_none() && self.pods.is_empty()
    }

    fn streaks(&self, now: Timestamp) -> impl Iterator<Item = &Streak> {
        self.pool.iter().chain(&self.drift).chain(self.pods.values()).filter(move |streak| streak.is_live(now))
    }

    /// For each fault that holds something back: its longest streak, and the last message.
    pub fn worst(&self, now: Timestamp) -> Vec<(Streak, &str)> {
        let braking = self.streaks(now).filter(|streak| streak.brakes());
        let longest =
            braking.sorted_by_key(|streak| (streak.fault, u32::MAX - streak.rounds)).unique_by(|it| it.fault as u8);
        longest.map(|streak| (*streak, self.message(streak.fault))).collect()
    }

    pub fn message(&self, fault: Fault) -> &str {
        self.messages.get(&fault).map_or("", String::as_str)
    }

    /// Whether it is tried after all the other pools.
    pub fn is_failing(&self, now: Timestamp) -> bool {
        let is_recent = |streak: &Streak| streak.at.checked_add(MACHINES.longest).is_ok_and(|end| now < end);
        self.pool.is_some_and(|streak| streak.brakes() && streak.is_live(now) && is_recent(&streak))
    }

    /// Whether the claim's launch waits, because those for its pods keep being refused.
    pub fn rests(&self, cluster: &Snapshot, claim: &Claim, now: Timestamp) -> bool {
        let rests = |streak: &Streak| streak.fault == Fault::LaunchFailed && now < streak.until();
        !self.pods.is_empty() && kins_of(cluster, claim).iter().any(|kin| self.pods.get(kin).is_some_and(rests))
    }

    /// The streak of these pods, if it is past what is forgiven.
    pub fn braking(&self, kin: ClassId, now: Timestamp) -> Option<&Streak> {
        self.pods.get(&kin).filter(|streak| streak.brakes() && streak.is_live(now))
    }

    /// Whether these pods get one node at a time.
    pub fn is_on_trial(&self, kin: ClassId, now: Timestamp) -> bool {
        self.braking(kin, now).is_some_and(|streak| streak.fault.wastes_a_machine())
    }

    /// Whether machines have been wasted on these pods, but none in this zone. Pods that are tied to it, as by their
    /// volumes, do not wait for the others.
    pub fn spares(&self, kin: ClassId, zone: &str, now: Timestamp) -> bool {
        self.is_on_trial(kin, now) && !self.zones.is_empty() && !self.zones.contains(zone)
    }

    pub fn pause(&self, cluster: &Snapshot, pool: &str, kin: ClassId, now: Timestamp) -> Option<Pause> {
        let streak = self.braking(kin, now)?;
        let is_tried = |claim: &Claim| {
            // A Node may run its pods and yet never initialize.
            let mut pods = cluster.node_of(claim).into_iter().flat_map(|node| cluster.pods_on(&node.name));
            claim.created() >= streak.next
                && claim.awaits_verdict(now)
                && kins_of(cluster, claim).contains(&kin)
                && (claim.is_initialized() || !pods.any(|pod| pod.class.kin == kin))
        };
        let until = Some(streak.until()).filter(|&until| now < until);
        let is_held = until.is_some() || (self.is_on_trial(kin, now) && cluster.claims_in(pool).any(|it| is_tried(it)));
        is_held.then(|| self.tell(streak, until))
    }

    /// Replacing a node is futile while its replacement drifts too.
    pub fn drift_pause(&self, now: Timestamp) -> Option<Pause> {
        self.drift.filter(|streak| now < streak.until()).map(|streak| self.tell(&streak, Some(streak.until())))
    }

    pub(crate) fn tell(&self, streak: &Streak, until: Option<Timestamp>) -> Pause {
        Pause { rounds: streak.rounds, message: self.message(streak.fault).into(), until }
    }

    /// The labels that the claim's launch should do without, where it has a choice.
    pub fn avoided(&self, cluster: &Snapshot, claim: &Claim) -> impl Iterator<Item = (&SmolStr, &SmolStr)> {
        let has_learnt = |streak: &Streak| streak.fault.wastes_a_machine() && (streak.rounds == 0 || streak.brakes());
        let applies = !self.avoid.is_empty()
            && kins_of(cluster, claim).iter().any(|kin| self.pods.get(kin).is_some_and(has_learnt));
        SUSPECTS.into_iter().filter(move |_| applies).filter_map(|key| self.avoid.get_key_value(key))
    }

    pub fn slack(&self, now: Timestamp) -> Resources {
        let is_due = self.pods.values().any(|streak| streak.is_live(now));
        Resources::parse(self.slack.iter().filter(|_| is_due)).unwrap_or_default()
    }
}
