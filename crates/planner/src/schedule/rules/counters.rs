//! Which sets of pods a plan has to count, and which classes belong to each.

use std::sync::Arc;

use itertools::{Either, Itertools};
use joiner_api::{Labels, Requirements, Taint, Toleration, labels};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::node::bars;
use super::topology::{Counter, HostCounts};
use crate::Snapshot;
use crate::model::{ClassId, HostPort, PodClass, PodTerm, Selector, Spread};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Definition {
    pub key: SmolStr,
    pub(crate) members: Members,
    /// Only a spread has one.
    pub scope: Option<SpreadScope>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Members {
    MatchingAll(Vec<PodTerm>),
    /// The pods that have this required anti-affinity term.
    Avoiding(PodTerm),
    Listening(HostPort),
}

/// The nodes that give a spread its counts and its domains.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SpreadScope {
    /// Any one will do. Never empty.
    pub terms: Vec<Requirements>,
    /// Set when taints are honoured.
    pub tolerations: Option<Vec<Toleration>>,
}

/// What a pod of one class does to the counts, wherever it lands.
#[derive(Debug, Clone, Default)]
pub(crate) struct Membership {
    pub host: HostCounts,
    /// Its counters by any other key than the hostname.
    pub counted_in: SmallVec<[Counter; 2]>,
    /// The counters of pods whose anti-affinity keeps it out of their domain.
    pub avoided_by: SmallVec<[Counter; 2]>,
}

#[derive(Default)]
pub(crate) struct TopologyIndex {
    pub(crate) definitions: Vec<Definition>,
    known: FxHashMap<Definition, Counter>,
    pub(crate) membership: FxHashMap<ClassId, Membership>,
    /// Of the subjects' spreads, in their order. Spelling out a spread's definition again would be slow.
    spreads: FxHashMap<ClassId, SmallVec<[Counter; 2]>>,
}

impl TopologyIndex {
    /// `subjects` are the classes that may be placed.
    pub(crate) fn new<'a>(cluster: &Snapshot, subjects: impl Iterator<Item = &'a Arc<PodClass>>) -> Self {
        let mut topology = Self::default();
        let mut ports_matter = false;
        let (mut avoiding_subjects, mut subject_labels) = (FxHashSet::default(), FxHashSet::default());
        for class in subjects {
            avoiding_subjects.extend((!class.anti_affinity.is_empty()).then_some(class.id));
            subject_labels.extend(class.label_pairs());
            ports_matter |= !class.host_ports.is_empty();
            let preferred = class.preferred_affinity.iter().chain(&class.preferred_anti_affinity);
            if !class.spreads.is_empty() {
                let counters =
                    class.spreads.iter().map(|it| topology.define(Definition::of_spread(class, it))).collect();
                topology.spreads.insert(class.id, counters);
            }
            let affinity = class.affinity.iter().map(|term| Definition::of_affinity(class, term));
            for definition in affinity.chain(preferred.map(|preference| Definition::of_term(&preference.term))) {
                topology.define(definition);
            }
        }
        // Any pod's required anti-affinity may keep a subject away.
        let mut avoiders: FxHashMap<Counter, Counter> = FxHashMap::default();
        let avoiding =
            cluster.class_index.avoiding(subject_labels.iter().copied()).chain(avoiding_subjects.iter().copied());
        let avoiding: Vec<_> = avoiding.sorted().dedup().filter_map(|id| cluster.pod_class(id)).collect();
        for class in &avoiding {
            let matters = |term: &&PodTerm| {
                avoiding_subjects.contains(&class.id)
                    || term.selector.anchors().all(|pair| subject_labels.contains(&pair))
            };
            for term in class.anti_affinity.iter().filter(matters) {
                let targets = topology.define(Definition::of_term(term));
                if term.key != labels::HOSTNAME {
                    let members = Members::Avoiding(term.clone());
                    let holders = topology.define(Definition { key: term.key.clone(), members, scope: None });
                    avoiders.insert(targets, holders);
                    let counted_in = &mut topology.membership.entry(class.id).or_default().counted_in;
                    counted_in.extend(Some(holders).filter(|holders| !counted_in.contains(holders)));
                }
            }
        }
        topology.enrol(cluster, &avoiders);
        avoiding.iter().for_each(|class| topology.close_hosts(class));
        let daemons = cluster.daemon_sets.values().map(|set| &set.template);
        for class in cluster.pod_classes().chain(daemons).take_while(|_| ports_matter) {
            topology.claim_ports(class);
        }
        topology
    }

    pub(crate) fn counter(&self, definition: &Definition) -> Counter {
        self.known[definition]
    }

    /// A subject's spreads, each with its counter.
    pub(crate) fn spreads<'c>(&self, class: &'c PodClass) -> impl Iterator<Item = (&'c Spread, Counter)> {
        class.spreads.iter().zip(self.spreads.get(&class.id).into_iter().flatten().copied())
    }

    pub(crate) fn key(&self, counter: Counter) -> &SmolStr {
        &self.definitions[counter as usize].key
    }

    pub(crate) fn membership(&self, class: ClassId) -> Option<&Membership> {
        self.membership.get(&class)
    }

    pub(crate) fn counts_nothing(&self) -> bool {
        self.membership.is_empty()
    }

    pub(crate) fn define(&mut self, definition: Definition) -> Counter {
        *self.known.entry(definition).or_insert_with_key(|definition| {
            self.definitions.push(definition.clone());
            self.definitions.len() as Counter - 1
        })
    }

    /// Classes are looked up by a label that a selector requires, so the work does not grow with the cluster.
    fn enrol(&mut self, cluster: &Snapshot, avoiders: &FxHashMap<Counter, Counter>) {
        // A DaemonSet that has no pod yet will have one on a new node.
        let templates = cluster.daemon_sets.values().map(|set| &set.template);
        let unborn: Vec<_> = templates.filter(|class| cluster.pod_class(class.id).is_none()).collect();
        for (definition, counter) in self.definitions.iter().zip(0..) {
            let Members::MatchingAll(terms) = &definition.members else { continue };
            let classes = match cluster.class_index.selected_by(terms.iter().map(|term| &term.selector)) {
                Some(ids) => Either::Left(ids.filter_map(|id| cluster.pod_class(id))),
                None => Either::Right(cluster.pod_classes()),
            };
            let classes = classes.chain(unborn.iter().copied());
            for class in classes.filter(|class| terms.iter().all(|term| selects(cluster, term, class))) {
                let membership = self.membership.entry(class.id).or_default();
                if definition.key == labels::HOSTNAME {
                    membership.host.mark(counter);
                } else {
                    membership.counted_in.push(counter);
                    membership.avoided_by.extend(avoiders.get(&counter).copied());
                }
            }
        }
    }

    /// The host of a pod with anti-affinity by hostname takes no more of the pods that it avoids.
    fn close_hosts(&mut self, class: &PodClass) {
        for term in class.anti_affinity.iter().filter(|term| term.key == labels::HOSTNAME) {
            let Some(&counter) = self.known.get(&Definition::of_term(term)) else { continue };
            let host = &mut self.membership.entry(class.id).or_default().host;
            host.cap(counter, host.count(counter));
        }
    }
}

pub(crate) fn selects(cluster: &Snapshot, term: &PodTerm, class: &PodClass) -> bool {
    let by_labels = |selector: &Selector| match cluster.namespaces.get(&class.namespace) {
        Some(labels) => selector.matches(labels),
        None => selector.matches(&Labels::new()),
    };
    term.selector.matches(&class.labels)
        && (term.namespaces.contains(&class.namespace) || term.namespace_selector.as_ref().is_some_and(by_labels))
}

impl Definition {
    pub fn of_term(term: &PodTerm) -> Self {
        Self { key: term.key.clone(), members: Members::MatchingAll(vec![term.clone()]), scope: None }
    }

    /// kube-scheduler counts a pod for required affinity only if it matches every term.
    pub fn of_affinity(class: &PodClass, term: &PodTerm) -> Self {
        Self { key: term.key.clone(), members: Members::MatchingAll(class.affinity.clone()), scope: None }
    }

    fn of_spread(class: &PodClass, spread: &Spread) -> Self {
        let term = PodTerm {
            key: spread.key.clone(),
            selector: spread.selector.clone(),
            namespaces: [class.namespace.clone()].into(),
            namespace_selector: None,
        };
        let scope = (spread.key != labels::HOSTNAME).then(|| SpreadScope {
            terms: if spread.honors_affinity { class.node_terms.clone() } else { vec![Requirements::default()] },
            tolerations: spread.honors_taints.then(|| class.tolerations.clone()),
        });
        Self { scope, ..Self::of_term(&term) }
    }
}

impl SpreadScope {
    pub fn passes(&self, labels: &Labels, taints: &[Taint]) -> bool {
        self.terms.iter().any(|term| term.matches(labels)) && self.tolerates(taints)
    }

    pub fn tolerates(&self, taints: &[Taint]) -> bool {
        self.tolerations.as_ref().is_none_or(|own| !taints.iter().any(|taint| bars(taint, own)))
    }
}
