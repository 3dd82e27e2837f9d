//! A class of pods with equal volumes, compiled into the ways it may be placed, best first.

use std::rc::Rc;
use std::sync::Arc;

use joiner_api::{Requirements, labels};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::offers::Feasible;
use super::pool::CompiledPool;
use crate::Snapshot;
use crate::model::bounds::{self, MOST_BULK};
use crate::model::{EBS_DRIVER, Key, PodClass, PodTerm, Spread};
use crate::schedule::rules::{
    Amounts, Axes, Counter, DaemonAffinity, Definition, DeviceNeeds, DomainRule, Extras, Membership, Needs, NodeFilter,
    TopologyIndex, TopologyRules, amounts, daemon_affinities, fits,
};

/// The millicores and bytes that a new node keeps for a pod that requests none. kube-scheduler scores such a pod at
/// these amounts. Without them the cheapest fleet is the one with the most pod slots, and no memory for any of them.
const UNSTATED: [i64; 2] = [100, 200 << 20];

pub(crate) struct CompiledClass {
    pub(crate) model: Arc<PodClass>,
    /// Why it is not planned at all. It then has no levels.
    pub(crate) ignored: Option<String>,
    /// Of a new node, with room for the requests that it leaves out.
    pub(crate) need: Amounts,
    /// Of a node that exists, which goes by requests alone, and counts its devices and shared volumes by itself.
    pub(crate) own_need: Amounts,
    pub(crate) volume_terms: Vec<Requirements>,
    pub(crate) extras: Option<Box<Extras>>,
    pub(crate) membership: Membership,
    /// Counts the pods that meet its required affinity.
    pub(crate) sought: Option<Counter>,
    pub(crate) levels: Vec<Level>,
    /// The first level that has no preferences left.
    pub(crate) bare: usize,
}

/// One required node term, with some of the preferences. Each level gives up more of them than the one before.
pub(crate) struct Level {
    pub feasible: Rc<Feasible>,
    pub rules: Rc<TopologyRules>,
}

#[derive(Clone, Copy)]
enum Preference<'a> {
    Near(&'a PodTerm),
    Apart(&'a PodTerm),
    Node(&'a Requirements),
    Spread(&'a Spread, Counter),
}

pub(crate) struct Compiler<'a> {
    pub cluster: &'a Snapshot,
    pub axes: &'a Axes,
    pub pools: &'a [CompiledPool<'a>],
    pub topology: &'a TopologyIndex,
    pub ignore_preferences: bool,
    /// Whether any pool or node has a `PreferNoSchedule` taint.
    pub soft_taints: bool,
    pub feasible_sets: FxHashMap<NodeFilter, Rc<Feasible>>,
}

impl Compiler<'_> {
    pub fn compile(&mut self, model: &Arc<PodClass>, needs: Result<Needs, String>) -> CompiledClass {
        let (Needs { volumes, extras }, ignored) = match needs {
            Ok(needs) => (needs, None),
            Err(why) => (Needs::default(), Some(why)),
        };
        let mut need = self.axes.need(&model.requests, &volumes.attachments);
        let mut own_need = need.clone();
        if let Some(extras) = &extras {
            amounts::add(&mut need, &self.axes.of_devices(&extras.devices.amounts), 1);
        }
        if let Some((extras, axis)) = extras.as_ref().zip(self.axes.of_driver(EBS_DRIVER)) {
            own_need[axis] -= extras.unreserved;
        }
        let mut class = CompiledClass {
            model: model.clone(),
            ignored,
            need,
            own_need,
            volume_terms: volumes.terms,
            extras,
            membership: self.topology.membership(model.id).cloned().unwrap_or_default(),
            sought: model.affinity.first().map(|term| self.topology.counter(&Definition::of_affinity(model, term))),
            levels: Vec::new(),
            bare: 0,
        };
        if class.ignored.is_some() {
            return class;
        }
        // A wider domain than the host may have the daemon on other nodes than the pod's, so that way is tried first.
        let daemon_affinities = daemon_affinities(self.cluster, model);
        let mut ways: SmallVec<[Option<&DaemonAffinity>; 1]> = daemon_affinities.iter().map(Some).collect();
        ways.insert(if class.needs_a_host() { ways.len() } else { 0 }, None);
        let required: SmallVec<[TopologyRules; 1]> = ways
            .iter()
            .map(|way| TopologyRules::required(self.topology, model, &class.membership, way.is_some()))
            .collect();
        let mut preferences = if self.ignore_preferences { Vec::new() } else { preferences(model, self.topology) };
        // Each preference repeats every way to place the pod, so a pod with very many ways keeps only the first.
        let largest = model.preferred_node_terms.iter().map(Requirements::size).max().unwrap_or(0);
        let bulk = bounds::bulk(&model.node_terms, &class.volume_terms, model.baggage() + largest);
        preferences.truncate(MOST_BULK / bulk / ways.len());
        for dropped in 0..=preferences.len() {
            class.bare = class.levels.len();
            let kept = &preferences[dropped..];
            let rules: SmallVec<[_; 1]> =
                required.iter().map(|own| Rc::new(self.with_preferences(&class, own, kept))).collect();
            let node_preference =
                kept.iter().find_map(|own| if let Preference::Node(term) = *own { Some(term) } else { None });
            for tolerant in std::iter::once(false).chain((kept.is_empty() && self.soft_taints).then_some(true)) {
                for (rules, &daemon) in rules.iter().zip(&ways) {
                    self.add_levels(&mut class, rules, node_preference, daemon, tolerant);
                }
            }
        }
        self.allow_for_unstated(&mut class);
        class
    }

    /// The allowance is a guess, so it is dropped where it would leave the pod without any type.
    fn allow_for_unstated(&self, class: &mut CompiledClass) {
        let mut need = class.need.clone();
        need.iter_mut().zip(UNSTATED).filter(|(stated, _)| **stated == 0).for_each(|(stated, usual)| *stated = usual);
        let holds = |(level, pool): (&Level, &CompiledPool)| {
            let is_roomy = |rank: usize| fits(&need, pool.sizes().room(pool.market.offers()[rank].kind));
            level.feasible.offer_set(pool).is_ok_and(|offer_set| offer_set.offers.ones().any(is_roomy))
        };
        if need != class.need && itertools::iproduct!(class.bare_levels(), self.pools).any(holds) {
            class.need = need;
        }
    }

    fn with_preferences(
        &self,
        class: &CompiledClass,
        required: &TopologyRules,
        preferences: &[Preference],
    ) -> TopologyRules {
        let mut rules = required.clone();
        for preference in preferences {
            match *preference {
                Preference::Near(term) => rules.near(self.topology, &class.membership, &Definition::of_term(term)),
                Preference::Apart(term) => rules.apart(self.topology, term),
                Preference::Spread(spread, counter) => rules.spread(&class.membership, spread, counter),
                Preference::Node(_) => {}
            }
        }
        rules
    }

    fn add_levels(
        &mut self,
        class: &mut CompiledClass,
        rules: &Rc<TopologyRules>,
        preference: Option<&Requirements>,
        daemon: Option<&DaemonAffinity>,
        tolerant: bool,
    ) {
        let anywhere = [Requirements::default()];
        let volume_terms = if class.volume_terms.is_empty() { &anywhere[..] } else { &class.volume_terms };
        for (term, volume_term) in itertools::iproduct!(&class.model.node_terms, volume_terms) {
            let mut requirements = term.clone();
            requirements.add_all(volume_term);
            preference.into_iter().chain(daemon.map(|daemon| &daemon.term)).for_each(|more| requirements.add_all(more));
            let filter = NodeFilter {
                heeds_soft_taints: !tolerant,
                daemon_tolerations: daemon.map(|daemon| daemon.tolerations.clone()),
                ..NodeFilter::new(&class.model, requirements)
            };
            let feasible =
                self.feasible_sets.entry(filter).or_insert_with_key(|filter| Rc::new(Feasible::new(filter.clone())));
            class.levels.push(Level { feasible: feasible.clone(), rules: rules.clone() });
        }
    }
}

/// In the order in which they are given up.
fn preferences<'c>(class: &'c PodClass, topology: &TopologyIndex) -> Vec<Preference<'c>> {
    let near = class.preferred_affinity.iter().map(|preference| Preference::Near(&preference.term));
    let apart = class.preferred_anti_affinity.iter().map(|preference| Preference::Apart(&preference.term));
    let soft = topology.spreads(class).filter(|(spread, _)| !spread.required);
    let spreads = soft.map(|(spread, counter)| Preference::Spread(spread, counter));
    near.chain(apart).chain(class.preferred_node_terms.iter().map(Preference::Node)).chain(spreads).collect()
}

impl CompiledClass {
    /// `None` if it has no ResourceClaim.
    pub(crate) fn devices(&self) -> Option<&DeviceNeeds> {
        Some(&self.extras.as_ref()?.devices).filter(|devices| !devices.claims.is_empty())
    }

    /// The ResourceClaims that it shares with a pod which it must follow to a new node.
    pub(crate) fn joined_claims(&self) -> &[Key] {
        self.devices().map_or(&[], |devices| &devices.joined)
    }

    /// Pods that want to be near others are placed after them.
    pub(crate) fn follows(&self) -> bool {
        !self.model.affinity.is_empty() || !self.model.preferred_affinity.is_empty()
    }

    /// Whether it must share a host with some pod.
    pub(crate) fn needs_a_host(&self) -> bool {
        self.model.affinity.iter().any(|term| term.key == labels::HOSTNAME)
    }

    /// The counters that count it.
    pub(crate) fn counters(&self) -> impl Iterator<Item = Counter> {
        let on_host = self.membership.host.counts().filter(|&(_, count)| count > 0).map(|(counter, _)| counter);
        on_host.chain(self.membership.counted_in.iter().copied())
    }

    /// Whether the other's pods meet its required affinity.
    pub(crate) fn seeks(&self, other: &Self) -> bool {
        self.sought.is_some_and(|sought| other.counters().any(|counter| counter == sought))
    }

    /// The required spread, by any key but the hostname, that counts the pod itself.
    pub(crate) fn own_spread(&self) -> Option<Counter> {
        let spreads = self.levels.last()?.rules.domains.iter().filter(|rule| matches!(rule, DomainRule::Spread { .. }));
        spreads.map(|rule| rule.counter()).find(|counter| self.membership.counted_in.contains(counter))
    }

    pub(crate) fn bare_levels(&self) -> &[Level] {
        &self.levels[self.bare..]
    }
}
