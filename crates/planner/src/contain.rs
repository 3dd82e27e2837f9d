//! Keeps a panic in a decision to the objects that cause it.
//!
//! A decision changes nothing outside itself, so one that panics can be made again without some objects. Bisection
//! finds the few that have to be left out, and a [`Quarantine`] remembers them for a while.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{ClassId, Pod, Protection};
use crate::schedule::waiting_pods;
use crate::unwind::{Panic, call};

/// Each takes a bisection. When more kinds of pod than this fail, the fault is in something that they share.
const MOST_CULPRITS: usize = 8;
/// A bisection makes the decision a dozen times or more.
const LASTS: SignedDuration = SignedDuration::from_mins(5);
/// With no culprit nothing is decided at all, so the next try comes sooner.
const RESTS: SignedDuration = SignedDuration::from_secs(30);

/// Makes `work` succeed by leaving out a few suspects, the earlier by preference. It is known to fail with them all in.
pub fn bisect<S: Clone, T>(suspects: &[S], without: impl Fn(&[S]) -> Result<T, Panic>) -> Option<(T, Vec<S>)> {
    without(suspects).ok()?;
    let (mut culprits, mut rest) = (Vec::new(), suspects);
    while culprits.len() < MOST_CULPRITS {
        // The shortest prefix that cures it ends in a culprit, and holds all the others.
        let lengths: Vec<_> = (1..rest.len()).collect();
        let last = lengths.partition_point(|&length| without(&[&culprits, &rest[..length]].concat()).is_err());
        culprits.push(rest.get(last)?.clone());
        rest = &rest[..last];
        if let Ok(answer) = without(&culprits) {
            return Some((answer, culprits));
        }
    }
    None
}

/// With its generation, so that an edit is tried at once.
pub type Edition = (SmolStr, Option<i64>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Culprit {
    /// The pods of one kin. Those that wait are not planned, and those that run keep their nodes.
    Pods(ClassId),
    Overlay(Edition),
    Pool(Edition),
}

/// What one recurring decision leaves out.
#[derive(Debug, Clone, Default)]
pub struct Quarantine {
    pub culprits: Vec<Culprit>,
    /// The latest. While there is one, the decision is incomplete.
    pub panic: Option<Panic>,
    ends: Timestamp,
    is_resting: bool,
}

impl Quarantine {
    /// Makes the decision without the culprits, and looks for more if it panics. `None` if leaving out none helps.
    pub fn decide<T>(&mut self, cluster: &Snapshot, now: Timestamp, work: impl Fn(&Snapshot) -> T) -> Option<T> {
        if self.is_over(now) {
            *self = Self::default();
        } else if self.is_resting {
            return None;
        }
        let without = |more: &[Culprit]| match self.culprits.len() + more.len() {
            0 => call(|| work(cluster)),
            _ => call(|| work(&without(cluster, self.culprits.iter().chain(more).collect()))),
        };
        let panic = match without(&[]) {
            Ok(answer) => return Some(answer),
            Err(panic) => panic,
        };
        let lineups = call(|| suspects(cluster, now)).unwrap_or_default();
        let (answer, culprits) = lineups.iter().find_map(|suspects| bisect(suspects, without)).unzip();
        self.culprits.extend(culprits.into_iter().flatten());
        (self.panic, self.is_resting) = (Some(panic), answer.is_none());
        self.ends = now.checked_add(if self.is_resting { RESTS } else { LASTS }).unwrap_or(now);
        answer
    }

    pub fn is_over(&self, now: Timestamp) -> bool {
        self.panic.is_none() || now >= self.ends
    }

    /// The culprits among the pods, those of buffers included.
    pub fn pods<'a>(&self, cluster: &'a Snapshot) -> Vec<&'a Arc<Pod>> {
        let pods = cluster.pods().values().chain(cluster.buffer_pods()).take_while(|_| !self.culprits.is_empty());
        pods.filter(|pod| self.culprits.contains(&Culprit::Pods(pod.class.kin))).collect()
    }
}

/// The narrowest blame is tried first.
fn suspects(cluster: &Snapshot, now: Timestamp) -> Vec<Vec<Culprit>> {
    let waiting = waiting_pods(cluster, now);
    let classes = waiting.iter().map(|pod| &pod.class).chain(cluster.pod_classes());
    let overlays = cluster.overlays.iter().map(|(name, overlay)| (name.clone(), overlay.metadata.generation));
    let pools = cluster.pools.values().map(|pool| (pool.name.clone(), pool.object.metadata.generation));
    vec![
        classes.map(|class| class.kin).unique().map(Culprit::Pods).collect(),
        overlays.map(Culprit::Overlay).collect(),
        pools.map(Culprit::Pool).collect(),
    ]
}

fn without(whole: &Snapshot, culprits: BTreeSet<&Culprit>) -> Snapshot {
    let mut cluster = whole.clone();
    let is_blamed = |pod: &Pod| culprits.contains(&Culprit::Pods(pod.class.kin));
    for pod in whole.pods().values().filter(|pod| is_blamed(pod)) {
        // One that runs must go on taking its room.
        match pod.node {
            Some(_) => cluster.put_pod(Pod { protection: Protection::Always, ..Pod::clone(pod) }),
            None => cluster.remove_pod(&pod.key),
        };
    }
    for buffer in whole.buffers().values().filter(|buffer| buffer.pods().first().is_some_and(|pod| is_blamed(pod))) {
        cluster.remove_buffer(&buffer.key);
    }
    for (name, overlay) in &whole.overlays {
        if culprits.contains(&Culprit::Overlay((name.clone(), overlay.metadata.generation))) {
            cluster.overlays.remove(name);
        }
    }
    for (name, pool) in &whole.pools {
        if culprits.contains(&Culprit::Pool((name.clone(), pool.object.metadata.generation))) {
            cluster.pools.remove(name);
        }
    }
    cluster
}
