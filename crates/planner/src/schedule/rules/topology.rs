//! Spread, affinity and anti-affinity, as rules over counts of pods by domain and by host.
//!
//! Within a host a rule is a cap on a count, and the host keeps the lowest cap of all its pods. So its pods can be
//! bound in any order, and anti-affinity works in reverse with no further effort.

use std::collections::BTreeMap;

use joiner_api::labels;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::counters::{Definition, Membership, TopologyIndex};
use crate::model::{PodClass, PodTerm, Spread};

/// What a pod asks of the pods around it.
#[derive(Clone, Default)]
pub(crate) struct TopologyRules {
    pub host: HostCounts,
    /// Affinity by hostname, and whether the pod itself matches.
    pub beside: SmallVec<[(Counter, bool); 1]>,
    pub domains: SmallVec<[DomainRule; 2]>,
}

impl TopologyRules {
    /// With `is_met_by_daemon`, a daemon on the pod's node meets its required affinity.
    pub fn required(
        topology: &TopologyIndex,
        class: &PodClass,
        membership: &Membership,
        is_met_by_daemon: bool,
    ) -> Self {
        let mut rules = Self { host: membership.host.clone(), ..Self::default() };
        for (spread, counter) in topology.spreads(class).filter(|(spread, _)| spread.required) {
            rules.spread(membership, spread, counter);
        }
        for term in class.affinity.iter().filter(|_| !is_met_by_daemon) {
            rules.near(topology, membership, &Definition::of_affinity(class, term));
        }
        for term in &class.anti_affinity {
            rules.apart(topology, term);
        }
        rules.domains.extend(membership.avoided_by.iter().map(|&counter| DomainRule::Apart { counter }));
        rules
    }

    pub fn spread(&mut self, membership: &Membership, spread: &Spread, counter: Counter) {
        if spread.key == labels::HOSTNAME {
            return self.host.cap(counter, spread.max_skew);
        }
        let above_least = spread.max_skew - u32::from(membership.counted_in.contains(&counter));
        self.domains.push(DomainRule::Spread { counter, above_least, min_domains: spread.min_domains });
    }

    pub fn near(&mut self, topology: &TopologyIndex, membership: &Membership, definition: &Definition) {
        let counter = topology.counter(definition);
        if definition.key == labels::HOSTNAME {
            self.beside.push((counter, membership.host.count(counter) > 0));
        } else {
            self.domains.push(DomainRule::Near { counter, may_open: membership.counted_in.contains(&counter) });
        }
    }

    pub fn apart(&mut self, topology: &TopologyIndex, term: &PodTerm) {
        let counter = topology.counter(&Definition::of_term(term));
        if term.key == labels::HOSTNAME {
            self.host.cap(counter, self.host.count(counter));
        } else {
            self.domains.push(DomainRule::Apart { counter });
        }
    }
}

/// A rule by any key but the hostname.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DomainRule {
    /// The domain may already hold `above_least` more pods than the emptiest.
    Spread {
        counter: Counter,
        above_least: u32,
        min_domains: u32,
    },
    /// With `may_open`, the first pod of all may go anywhere.
    Near {
        counter: Counter,
        may_open: bool,
    },
    Apart {
        counter: Counter,
    },
}

#[derive(Debug, Clone, Default)]
pub(crate) struct DomainCounts(BTreeMap<SmolStr, Domain>);

/// A pod on a node that is yet to be chosen may or may not pass a spread's node filter, so counts are ranges.
#[derive(Debug, Clone, Copy, Default)]
struct Domain {
    at_least: i32,
    at_most: i32,
    /// How many nodes and pools make the domain exist for a spread.
    sources: i32,
}

impl DomainCounts {
    pub fn add_source(&mut self, domain: &SmolStr, change: i32) {
        self.domain(domain).sources += change;
    }

    pub fn add_pods(&mut self, domain: &SmolStr, change: i32, certain: bool) {
        let domain = self.domain(domain);
        domain.at_most += change;
        domain.at_least += if certain { change } else { 0 };
    }

    pub fn at_most(&self, domain: Option<&str>) -> i32 {
        domain.and_then(|domain| self.0.get(domain)).map_or(0, |domain| domain.at_most)
    }

    fn least(&self, min_domains: u32) -> i32 {
        let existing = self.0.values().filter(|domain| domain.sources > 0);
        let (count, least) = existing.fold((0, i32::MAX), |(count, least), d| (count + 1, least.min(d.at_least)));
        if count < min_domains.max(1) { 0 } else { least }
    }

    fn domain(&mut self, name: &SmolStr) -> &mut Domain {
        self.0.entry(name.clone()).or_default()
    }
}

impl DomainRule {
    pub fn counter(self) -> Counter {
        match self {
            Self::Spread { counter, .. } | Self::Near { counter, .. } | Self::Apart { counter } => counter,
        }
    }

    /// `domain` is the node's value of the rule's key.
    pub fn allows(self, counts: &DomainCounts, domain: Option<&str>) -> bool {
        let here = counts.at_most(domain);
        match self {
            Self::Apart { .. } => here == 0,
            _ if domain.is_none() => false,
            Self::Near { may_open, .. } => here > 0 || (may_open && counts.0.values().all(|other| other.at_most == 0)),
            Self::Spread { above_least, min_domains, .. } => {
                i64::from(here) - i64::from(counts.least(min_domains)) <= i64::from(above_least)
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Spread { .. } => "topology spread",
            Self::Near { .. } => "pod affinity",
            Self::Apart { .. } => "pod anti-affinity",
        }
    }
}

/// An index into [`TopologyIndex::definitions`].
pub(crate) type Counter = u32;

/// What one pod, or all the pods of a host, add to each count and allow it to reach.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct HostCounts(SmallVec<[Line; 3]>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Line {
    counter: Counter,
    count: u32,
    cap: u32,
}

impl HostCounts {
    /// Makes one pod count, once.
    pub fn mark(&mut self, counter: Counter) {
        self.line(counter).count = 1;
    }

    pub fn cap(&mut self, counter: Counter, cap: u32) {
        let line = self.line(counter);
        line.cap = line.cap.min(cap);
    }

    pub fn count(&self, counter: Counter) -> u32 {
        self.0.iter().find(|line| line.counter == counter).map_or(0, |line| line.count)
    }

    pub fn counts(&self) -> impl Iterator<Item = (Counter, u32)> {
        self.0.iter().map(|line| (line.counter, line.count))
    }

    /// The count that most limits how many such pods share a host, and that limit.
    pub fn tightest(&self) -> Option<(Counter, u32)> {
        let capped = self.0.iter().filter(|line| line.count > 0 && line.cap < u32::MAX);
        capped.map(|line| (line.counter, line.cap)).min_by_key(|&(_, cap)| cap)
    }

    /// How many more such pods this host takes.
    pub fn room_for(&self, pod: &Self) -> u32 {
        let mut room = u32::MAX;
        for line in &pod.0 {
            let own = self.0.binary_search_by_key(&line.counter, |own| own.counter).ok().map(|at| self.0[at]);
            let (count, cap) = own.map_or((0, u32::MAX), |own| (own.count, own.cap));
            if count > line.cap {
                return 0;
            }
            if line.count > 0 {
                room = room.min(cap.min(line.cap).saturating_sub(count));
            }
        }
        room
    }

    pub fn add(&mut self, pod: &Self, times: u32) {
        for line in &pod.0 {
            let own = self.line(line.counter);
            own.count += line.count * times;
            own.cap = own.cap.min(line.cap);
        }
    }

    /// Its caps stay, which only errs toward refusing.
    pub fn remove(&mut self, pod: &Self) {
        pod.counts().for_each(|(counter, count)| self.line(counter).count -= count);
    }

    fn line(&mut self, counter: Counter) -> &mut Line {
        let index = self.0.partition_point(|line| line.counter < counter);
        if self.0.get(index).is_none_or(|line| line.counter != counter) {
            self.0.insert(index, Line { counter, count: 0, cap: u32::MAX });
        }
        &mut self.0[index]
    }
}
