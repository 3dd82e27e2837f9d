//! What has lately gone otherwise than planned in one pool, and how long the pool holds back for it.
//!
//! Every failure ends here, foreseen or not, so whatever its cause, launches and moves for the same pods die down. The
//! claims that failed are soon gone, so the record is kept on the NodePool. An edit of the pool or its class voids it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeBounds;
use std::time::Duration;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::resources::Quantities;
use joiner_api::{Labels, Resources, labels};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Claim, ClassId};
use crate::Snapshot;
use crate::backoff::Backoff;

/// A refused request costs nothing, so it is soon tried again.
const REQUESTS: Backoff = Backoff { forgiven: 2, first: Duration::from_secs(4), longest: Duration::from_secs(30) };
/// The first miss usually teaches its own cure. The longest pause is what a cure that is no edit may have to wait.
const MACHINES: Backoff = Backoff { forgiven: 1, first: Duration::from_secs(10), longest: Duration::from_mins(20) };
/// Outlasts the slowest round, which is a node that times out on initialization.
const MACHINES_REMEMBERED: Duration = Duration::from_hours(1);
/// Outlasts a claim's launch timeout, and the launches that follow a successful trial.
const OTHERS_REMEMBERED: Duration = Duration::from_mins(6);
/// Keeps the annotation under half of the 256 KiB that the API server allows for all of an object's.
const MOST_KINS: usize = 1000;
const LONGEST_MESSAGE: usize = 400;
/// A fault that is not the whole pool's most often comes with one of these.
const SUSPECTS: [&str; 3] = [labels::ZONE, labels::ARCH, labels::INSTANCE_TYPE];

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

    fn backoff(self) -> Backoff {
        if self.wastes_a_machine() { MACHINES } else { REQUESTS }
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

fn kins_of(cluster: &Snapshot, claim: &Claim) -> BTreeSet<ClassId> {
    let seats = cluster.seats(claim);
    if seats.is_empty() { [ClassId::default()].into() } else { seats.keys().copied().collect() }
}

/// Rounds that have failed in a row. The claims of one plan are one round, however many they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streak {
    pub fault: Fault,
    /// Zero after a success, while what was learnt still steers launches.
    pub rounds: u32,
    /// When the last one was counted.
    pub at: Timestamp,
    /// Claims that were created from then on belong to the next round.
    pub next: Timestamp,
}

impl Streak {
    /// Whether it is past what is forgiven.
    pub fn brakes(&self) -> bool {
        self.rounds > self.fault.backoff().forgiven
    }

    pub fn until(&self) -> Timestamp {
        self.at.saturating_add(self.fault.backoff().pause(self.rounds)).unwrap_or(self.at)
    }

    fn is_live(&self, now: Timestamp) -> bool {
        let is_costly = self.rounds > 0 && self.fault.wastes_a_machine();
        let lasts = if is_costly { MACHINES_REMEMBERED } else { OTHERS_REMEMBERED };
        self.until().checked_add(lasts).is_ok_and(|end| now < end)
    }

    /// `None` if the miss belongs to a round that has been counted.
    fn after(before: Option<&Self>, miss: &Miss, now: Timestamp) -> Option<Self> {
        let first = Self { fault: miss.fault, rounds: 1, at: now, next: miss.shown };
        let Some(before) = before else { return Some(first) };
        let is_retry = now >= before.until() && now.duration_since(before.at).as_secs() >= 1;
        let (fault, is_new) = match (before.fault.wastes_a_machine(), miss.fault.wastes_a_machine()) {
            (false, false) => (miss.fault, is_retry),
            (false, true) => return Some(first),
            (true, false) if before.rounds == 0 => return Some(first),
            // A refused request must not wipe out the count of wasted machines.
            (true, false) => (before.fault, is_retry && miss.created >= before.next),
            (true, true) => (miss.fault, miss.created >= before.next),
        };
        is_new.then(|| Self { fault, rounds: before.rounds.saturating_add(1), ..first })
    }

    fn is_ended_by(&self, claim: &Claim, proven: &impl RangeBounds<Fault>) -> bool {
        let is_later = !self.fault.wastes_a_machine() || claim.created() >= self.next;
        self.rounds > 0 && proven.contains(&self.fault) && is_later
    }
}

/// Why a pool buys nothing for some pods now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pause {
    pub rounds: u32,
    pub message: String,
    /// `None` while one node is on trial.
    pub until: Option<Timestamp>,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tries in a row have failed, so it waits ", self.rounds)?;
        match self.until {
            Some(until) => write!(f, "until {until:.0}")?,
            None => f.write_str("for the one node that is on trial")?,
        }
        write!(f, ". Last: {}", self.message)
    }
}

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
