//! Spread, affinity and anti-affinity, judged pod by pod as kube-scheduler's filters judge them.
//!
//! A claim may be open to several domains. Each rule then assumes the worst: the claim's pods are in a domain wherever
//! that hurts, and are not wherever it would help.

use std::collections::BTreeSet;
use std::rc::Rc;

use joiner_api::{Labels, Requirements, Toleration};
use rustc_hash::{FxHashMap, FxHashSet};

use super::site::{Machine, Site};
use super::{Rule, Violation, rules};
use crate::Snapshot;
use crate::model::{Pod, PodClass, PodTerm, Selector, Spread};

pub(super) struct Replay<'a> {
    cluster: &'a Snapshot,
    sites: &'a [Site<'a>],
    /// Every pod that counts, with its site, in the order of binding.
    bound: Vec<(&'a PodClass, usize)>,
    /// The required anti-affinity terms of those pods.
    repellents: FxHashSet<&'a PodTerm>,
    layouts: FxHashMap<Scope<'a>, Rc<Layout<'a>>>,
    tallies: FxHashMap<(Scope<'a>, Who<'a>), Tally<'a>>,
}

/// Which nodes count, and the label that sorts them into domains.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Scope<'a> {
    key: &'a str,
    other_keys: Vec<&'a str>,
    node_terms: &'a [Requirements],
    tolerations: Option<&'a [Toleration]>,
}

/// Which pods count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Who<'a> {
    InNamespace(&'a str, &'a Selector),
    MatchingAll(&'a [PodTerm]),
    Holding(&'a PodTerm),
}

struct Layout<'a> {
    /// By site: each domain that it could be in. `None` is outside the scope.
    domains: Vec<BTreeSet<Option<&'a str>>>,
    /// Domains that are sure to have a node that stays.
    certain: FxHashSet<&'a str>,
    /// For each domain, how many such nodes could be in it.
    possible: FxHashMap<&'a str, usize>,
}

struct Tally<'a> {
    layout: Rc<Layout<'a>>,
    /// How much of `bound` is counted.
    seen: usize,
    least: FxHashMap<&'a str, u32>,
    most: FxHashMap<&'a str, u32>,
    sites: FxHashSet<usize>,
}

impl<'a> Replay<'a> {
    pub fn new(cluster: &'a Snapshot, sites: &'a [Site<'a>]) -> Self {
        let on = |(index, site): (usize, &'a Site)| {
            site.pods.iter().filter(|pod| pod.is_active()).map(move |pod| (&*pod.class, index))
        };
        let bound: Vec<_> = sites.iter().enumerate().flat_map(on).collect();
        let repellents = bound.iter().flat_map(|(class, _)| &class.anti_affinity).collect();
        Self { cluster, sites, bound, repellents, layouts: FxHashMap::default(), tallies: FxHashMap::default() }
    }

    /// Counts a pod without judging it.
    pub fn assume(&mut self, pod: &'a Pod, site: usize) {
        self.bound.push((&pod.class, site));
        self.repellents.extend(&pod.class.anti_affinity);
    }

    pub fn bind(&mut self, pod: &'a Pod, site: usize) -> Vec<Violation> {
        let (class, host) = (&*pod.class, &self.sites[site].name);
        let mut faults = Vec::new();
        for spread in class.spreads.iter().filter(|spread| spread.required) {
            faults.extend(self.spread(class, spread, site).map(|fault| (Rule::Spread, fault)));
        }
        for term in &class.affinity {
            let fault = self.affinity(class, term, site).filter(|_| !self.has_daemon_for(class, term, site));
            faults.extend(fault.map(|fault| (Rule::Affinity, fault)));
        }
        let own = class.anti_affinity.iter().map(|term| (term, Who::MatchingAll(std::slice::from_ref(term))));
        let against = self.repellents.iter().filter(|term| selects(self.cluster, term, class));
        let repelled: Vec<_> = own.chain(against.map(|&term| (term, Who::Holding(term)))).collect();
        for (term, who) in repelled {
            let tally = self.tally(Scope { key: &term.key, ..Scope::default() }, who);
            if let Some(domain) = tally.layout.domains[site].iter().flatten().find(|&d| tally.most.contains_key(d)) {
                faults.push((Rule::AntiAffinity, format!("could share {}={domain} with a pod it must not", term.key)));
            }
        }
        self.assume(pod, site);
        faults.into_iter().map(|(rule, fault)| rule.broken(format!("{} on {host} {fault}", pod.key))).collect()
    }

    fn spread(&mut self, class: &'a PodClass, spread: &'a Spread, site: usize) -> Option<String> {
        let hard = class.spreads.iter().filter(|other| other.required);
        let scope = Scope {
            key: &spread.key,
            other_keys: hard.map(|other| other.key.as_str()).filter(|&key| key != spread.key).collect(),
            node_terms: if spread.honors_affinity { &class.node_terms } else { &[] },
            tolerations: spread.honors_taints.then_some(&class.tolerations),
        };
        let tally = self.tally(scope, Who::InNamespace(&class.namespace, &spread.selector));
        let own = u32::from(spread.selector.matches(&class.labels));
        tally.layout.domains[site].iter().find_map(|&domain| {
            let Some(domain) = domain else { return Some(format!("could be in no domain of {}", spread.key)) };
            let there = tally.most.get(domain).copied().unwrap_or(0);
            if there + own <= spread.max_skew {
                return None;
            }
            let emptiest =
                tally.emptiest_but(domain, site, spread.min_domains as usize).map_or(there, |n| n.min(there));
            let skew = there + own - emptiest;
            (skew > spread.max_skew).then(|| format!("makes a skew of {skew} in {}={domain}", spread.key))
        })
    }

    /// kube-scheduler counts only pods that match all of the terms, and lets a pod go first only if there is none.
    fn affinity(&mut self, class: &'a PodClass, term: &'a PodTerm, site: usize) -> Option<String> {
        let who = Who::MatchingAll(&class.affinity);
        let scope = |term: &'a PodTerm| Scope { key: &term.key, ..Scope::default() };
        let goes_first = who.includes(self.cluster, class)
            && class.affinity.iter().all(|term| self.tally(scope(term), who).most.is_empty());
        let tally = self.tally(scope(term), who);
        tally.layout.domains[site].iter().find_map(|domain| match domain {
            None => Some(format!("could lack the label {}", term.key)),
            Some(domain) if goes_first || tally.sites.contains(&site) || tally.least.contains_key(domain) => None,
            Some(domain) => Some(format!("could be in {}={domain} without the pod it needs", term.key)),
        })
    }

    /// The pod can wait for a DaemonSet's pod that is sure to come.
    fn has_daemon_for(&self, class: &PodClass, term: &PodTerm, site: usize) -> bool {
        let (site, who) = (&self.sites[site], Who::MatchingAll(&class.affinity));
        site.machines().all(|machine| {
            machine.label(&term.key).is_some()
                && rules::daemons(self.cluster, site, machine).any(|(_, daemon)| who.includes(self.cluster, daemon))
        })
    }

    fn tally(&mut self, scope: Scope<'a>, who: Who<'a>) -> &Tally<'a> {
        let tally = self.tallies.entry((scope, who)).or_insert_with_key(|(scope, _)| {
            let layout = self.layouts.entry(scope.clone()).or_insert_with(|| Rc::new(Layout::new(self.sites, scope)));
            let (least, most, sites) = Default::default();
            Tally { layout: layout.clone(), seen: 0, least, most, sites }
        });
        for &(class, site) in &self.bound[tally.seen..] {
            if who.includes(self.cluster, class) {
                tally.count(site);
            }
        }
        tally.seen = self.bound.len();
        tally
    }
}

impl<'a> Layout<'a> {
    fn new(sites: &'a [Site<'a>], scope: &Scope) -> Self {
        let mut layout = Self { domains: Vec::new(), certain: FxHashSet::default(), possible: FxHashMap::default() };
        for site in sites {
            let tolerated = scope.tolerations.is_none_or(|tolerations| site.barrier(tolerations).is_none());
            let domain_of = |machine: Machine<'a>| {
                let labelled = scope.other_keys.iter().all(|key| machine.label(key).is_some());
                machine.label(scope.key).filter(|_| tolerated && labelled && machine.meets_any(scope.node_terms))
            };
            let mut domains = BTreeSet::new();
            domains.extend(site.machines().map(domain_of));
            for &domain in domains.iter().flatten().filter(|_| !site.leaving) {
                *layout.possible.entry(domain).or_default() += 1;
                layout.certain.extend((domains.len() == 1).then_some(domain));
            }
            layout.domains.push(domains);
        }
        layout
    }
}

impl<'a> Tally<'a> {
    fn count(&mut self, site: usize) {
        let domains = &self.layout.domains[site];
        for &domain in domains.iter().flatten() {
            *self.most.entry(domain).or_default() += 1;
            if domains.len() == 1 {
                *self.least.entry(domain).or_default() += 1;
            }
        }
        self.sites.insert(site);
    }

    /// The fewest pods that another domain could have, given that `site` is in `domain`.
    fn emptiest_but(&self, domain: &'a str, site: usize, min_domains: usize) -> Option<u32> {
        let Layout { domains, certain, possible } = &*self.layout;
        let sure: FxHashSet<_> = certain.iter().chain(self.least.keys()).chain([&domain]).collect();
        if sure.len() < min_domains {
            return Some(0);
        }
        let has_another_node = |(&other, &nodes): (&&'a str, &usize)| {
            (nodes > usize::from(domains[site].contains(&Some(other)))).then_some(other)
        };
        let others = possible.iter().filter_map(has_another_node).chain(self.least.keys().copied());
        others.filter(|&other| other != domain).map(|other| self.least.get(other).copied().unwrap_or(0)).min()
    }
}

impl Who<'_> {
    fn includes(self, cluster: &Snapshot, class: &PodClass) -> bool {
        match self {
            Self::InNamespace(namespace, selector) => class.namespace == namespace && selector.matches(&class.labels),
            Self::MatchingAll(terms) => terms.iter().all(|term| selects(cluster, term, class)),
            Self::Holding(term) => class.anti_affinity.contains(term),
        }
    }
}

fn selects(cluster: &Snapshot, term: &PodTerm, class: &PodClass) -> bool {
    let by_labels = |selector: &Selector| match cluster.namespaces.get(&class.namespace) {
        Some(labels) => selector.matches(labels),
        None => selector.matches(&Labels::new()),
    };
    term.selector.matches(&class.labels)
        && (term.namespaces.contains(&class.namespace) || term.namespace_selector.as_ref().is_some_and(by_labels))
}
