//! A class of pods with equal volumes, compiled into the ways it may be placed, best first.

use std::rc::Rc;
use std::sync::Arc;

use joiner_api::{Requirements, labels};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::amounts::{Amounts, Axes};
use super::census::{Census, Definition, Traits};
use super::demand::{Asks, Demand};
use super::escort::{Escort, escorts};
use super::extras::{Extras, Needs};
use super::tally::{Counter, Tally};
use super::topology::Rule;
use crate::Snapshot;
use crate::model::bounds::{self, MOST_BULK};
use crate::model::{EBS_DRIVER, PodClass, PodTerm, Spread};

pub(crate) struct Job {
    pub(super) class: Arc<PodClass>,
    /// Why it is not planned at all. It then has no levels.
    pub(super) ignored: Option<String>,
    /// Of a new node.
    pub(super) need: Amounts,
    /// Of a node that exists, which counts the volumes that pods share by itself.
    pub(super) own_need: Amounts,
    pub(super) volume_terms: Vec<Requirements>,
    pub(super) extras: Option<Box<Extras>>,
    pub(super) traits: Traits,
    /// Counts the pods that meet its required affinity.
    pub(super) sought: Option<Counter>,
    pub(super) levels: Vec<Level>,
    /// The first level that has no preferences left.
    pub(super) bare: usize,
}

/// One required node term, with some of the preferences.
pub(super) struct Level {
    pub demand: Rc<Demand>,
    pub rules: Rc<Rules>,
}

#[derive(Clone, Default)]
pub(super) struct Rules {
    pub host: Tally,
    /// Affinity by hostname, and whether the pod itself matches.
    pub beside: SmallVec<[(Counter, bool); 1]>,
    pub domains: SmallVec<[Rule; 2]>,
}

#[derive(Clone, Copy)]
enum Wish<'a> {
    Near(&'a PodTerm),
    Apart(&'a PodTerm),
    Node(&'a Requirements),
    Spread(&'a Spread, Counter),
}

pub(super) struct Compiler<'a> {
    pub cluster: &'a Snapshot,
    pub axes: &'a Axes,
    pub census: &'a Census,
    pub ignore_preferences: bool,
    /// Whether any pool or node has a `PreferNoSchedule` taint.
    pub soft_taints: bool,
    pub demands: FxHashMap<Asks, Rc<Demand>>,
}

impl Compiler<'_> {
    pub fn compile(&mut self, class: &Arc<PodClass>, needs: Result<Needs, String>) -> Job {
        let (Needs { volumes, extras }, ignored) = match needs {
            Ok(needs) => (needs, None),
            Err(why) => (Needs::default(), Some(why)),
        };
        let need = self.axes.need(&class.requests, &volumes.attachments);
        let mut own_need = need.clone();
        if let Some((extras, axis)) = extras.as_ref().zip(self.axes.of_driver(EBS_DRIVER)) {
            own_need[axis] -= extras.unreserved;
        }
        let mut job = Job {
            class: class.clone(),
            ignored,
            need,
            own_need,
            volume_terms: volumes.terms,
            extras,
            traits: self.census.traits(class.id).cloned().unwrap_or_default(),
            sought: class.affinity.first().map(|term| self.census.counter(&Definition::of_affinity(class, term))),
            levels: Vec::new(),
            bare: 0,
        };
        if job.ignored.is_some() {
            return job;
        }
        // A wider domain than the host may have the daemon on other nodes than the pod's, so that way is tried first.
        let escorts = escorts(self.cluster, class);
        let mut ways: SmallVec<[Option<&Escort>; 1]> = escorts.iter().map(Some).collect();
        ways.insert(if job.needs_a_host() { ways.len() } else { 0 }, None);
        let required: SmallVec<[Rules; 1]> = ways.iter().map(|way| self.required_rules(&job, way.is_some())).collect();
        let mut wishes = if self.ignore_preferences { Vec::new() } else { wishes(class, self.census) };
        // Each wish repeats every way to place the pod, so a pod with very many ways keeps only its first wishes.
        let largest = class.preferred_node_terms.iter().map(Requirements::size).max().unwrap_or(0);
        let bulk = bounds::bulk(&class.node_terms, &job.volume_terms, class.baggage() + largest);
        wishes.truncate(MOST_BULK / bulk / ways.len());
        for dropped in 0..=wishes.len() {
            job.bare = job.levels.len();
            let kept = &wishes[dropped..];
            let rules: SmallVec<[_; 1]> = required.iter().map(|own| Rc::new(self.wished(&job, own, kept))).collect();
            let node_wish = kept.iter().find_map(|wish| if let Wish::Node(term) = *wish { Some(term) } else { None });
            for tolerant in std::iter::once(false).chain((kept.is_empty() && self.soft_taints).then_some(true)) {
                for (rules, &escort) in rules.iter().zip(&ways) {
                    self.add_levels(&mut job, rules, node_wish, escort, tolerant);
                }
            }
        }
        job
    }

    fn wished(&self, job: &Job, required: &Rules, wishes: &[Wish]) -> Rules {
        let mut rules = required.clone();
        for wish in wishes {
            match *wish {
                Wish::Near(term) => self.near(job, &Definition::of_term(term), &mut rules),
                Wish::Apart(term) => self.apart(term, &mut rules),
                Wish::Spread(spread, counter) => Self::spread(job, spread, counter, &mut rules),
                Wish::Node(_) => {}
            }
        }
        rules
    }

    fn add_levels(
        &mut self,
        job: &mut Job,
        rules: &Rc<Rules>,
        wish: Option<&Requirements>,
        escort: Option<&Escort>,
        tolerant: bool,
    ) {
        let anywhere = [Requirements::default()];
        let volume_terms = if job.volume_terms.is_empty() { &anywhere[..] } else { &job.volume_terms };
        for (term, volume_term) in itertools::iproduct!(&job.class.node_terms, volume_terms) {
            let mut requirements = term.clone();
            requirements.add_all(volume_term);
            wish.into_iter().chain(escort.map(|escort| &escort.term)).for_each(|more| requirements.add_all(more));
            let asks = Asks {
                requirements,
                tolerations: job.class.tolerations.clone(),
                tolerates_prefer_no_schedule: tolerant,
                daemon_tolerations: escort.map(|escort| escort.tolerations.clone()),
                host_ports: job.class.host_ports.clone(),
            };
            let demand = self.demands.entry(asks).or_insert_with_key(|asks| Rc::new(Demand::new(asks.clone())));
            job.levels.push(Level { demand: demand.clone(), rules: rules.clone() });
        }
    }

    fn required_rules(&self, job: &Job, is_escorted: bool) -> Rules {
        let mut rules = Rules { host: job.traits.host.clone(), ..Rules::default() };
        for (spread, counter) in self.census.spreads(&job.class).filter(|(spread, _)| spread.required) {
            Self::spread(job, spread, counter, &mut rules);
        }
        for term in job.class.affinity.iter().filter(|_| !is_escorted) {
            self.near(job, &Definition::of_affinity(&job.class, term), &mut rules);
        }
        for term in &job.class.anti_affinity {
            self.apart(term, &mut rules);
        }
        rules.domains.extend(job.traits.avoided_by.iter().map(|&counter| Rule::Apart { counter }));
        rules
    }

    fn spread(job: &Job, spread: &Spread, counter: Counter, rules: &mut Rules) {
        if spread.key == labels::HOSTNAME {
            return rules.host.cap(counter, spread.max_skew);
        }
        let above_least = spread.max_skew - u32::from(job.traits.counted_in.contains(&counter));
        rules.domains.push(Rule::Spread { counter, above_least, min_domains: spread.min_domains });
    }

    fn near(&self, job: &Job, definition: &Definition, rules: &mut Rules) {
        let counter = self.census.counter(definition);
        if definition.key == labels::HOSTNAME {
            rules.beside.push((counter, job.traits.host.count(counter) > 0));
        } else {
            rules.domains.push(Rule::Near { counter, may_open: job.traits.counted_in.contains(&counter) });
        }
    }

    fn apart(&self, term: &PodTerm, rules: &mut Rules) {
        let counter = self.census.counter(&Definition::of_term(term));
        if term.key == labels::HOSTNAME {
            rules.host.cap(counter, rules.host.count(counter));
        } else {
            rules.domains.push(Rule::Apart { counter });
        }
    }
}

/// In the order in which they are given up.
fn wishes<'c>(class: &'c PodClass, census: &Census) -> Vec<Wish<'c>> {
    let near = class.preferred_affinity.iter().map(|wish| Wish::Near(&wish.term));
    let apart = class.preferred_anti_affinity.iter().map(|wish| Wish::Apart(&wish.term));
    let soft = census.spreads(class).filter(|(spread, _)| !spread.required);
    let spreads = soft.map(|(spread, counter)| Wish::Spread(spread, counter));
    near.chain(apart).chain(class.preferred_node_terms.iter().map(Wish::Node)).chain(spreads).collect()
}

impl Job {
    /// Pods that want to be near others are placed after them.
    pub(super) fn follows(&self) -> bool {
        !self.class.affinity.is_empty() || !self.class.preferred_affinity.is_empty()
    }

    /// Whether it must share a host with some pod.
    pub(super) fn needs_a_host(&self) -> bool {
        self.class.affinity.iter().any(|term| term.key == labels::HOSTNAME)
    }

    /// The counters that count it.
    pub(super) fn counters(&self) -> impl Iterator<Item = Counter> {
        let on_host = self.traits.host.counts().filter(|&(_, count)| count > 0).map(|(counter, _)| counter);
        on_host.chain(self.traits.counted_in.iter().copied())
    }

    /// Whether the other's pods meet its required affinity.
    pub(super) fn seeks(&self, other: &Self) -> bool {
        self.sought.is_some_and(|sought| other.counters().any(|counter| counter == sought))
    }

    /// The required spread, by any key but the hostname, that counts the pod itself.
    pub(super) fn own_spread(&self) -> Option<Counter> {
        let spreads = self.levels.last()?.rules.domains.iter().filter(|rule| matches!(rule, Rule::Spread { .. }));
        spreads.map(|rule| rule.counter()).find(|counter| self.traits.counted_in.contains(counter))
    }

    pub(super) fn bare_levels(&self) -> &[Level] {
        &self.levels[self.bare..]
    }
}
