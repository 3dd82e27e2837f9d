//! How much one pod may ask. The API server takes a megabyte of rules, and the work of planning them multiplies.
//!
//! Each limit is many times what real workloads use, and keeps one class to a fraction of a second of planning.

use joiner_api::Requirements;

use super::{PodClass, PodTerm};

/// Of required node affinity, of required pod affinity, of required anti-affinity, and of required spreads, each.
const MOST_TERMS: usize = 100;
/// Of each kind of preference. Each is one more try at placing the pod.
const MOST_PREFERENCES: usize = 32;
/// Keys and values in all of a pod's rules. That is every instance type by name, several times over.
const MOST_VALUES: usize = 10_000;
const MOST_TOLERATIONS: usize = 1_000;
const MOST_HOST_PORTS: usize = 1_000;
/// Each is one more axis for every instance type, node and pod of the plan.
const MOST_RESOURCES: usize = 64;
/// More than any machine has of anything, and small enough that the sum over a node's pods is exact.
const LARGEST_REQUEST: i64 = 1 << 50;
/// Twice the volumes that the largest instance attaches.
pub(crate) const MOST_CLAIMS: usize = 256;

/// The most that may be spent on spelling out the ways to place one class, counted in keys and values.
pub(crate) const MOST_BULK: usize = 200_000;
/// A way is matched against every node and offering, however little it says.
const BULK_OF_A_WAY: usize = 100;

/// What it takes to join each term of one list with each of the other, and with `more` values.
pub(crate) fn bulk(first: &[Requirements], second: &[Requirements], more: usize) -> usize {
    let size = |terms: &[Requirements]| terms.iter().map(Requirements::size).sum::<usize>();
    let (firsts, seconds) = (first.len().max(1), second.len().max(1));
    size(first) * seconds + size(second) * firsts + firsts * seconds * (BULK_OF_A_WAY + more)
}

pub(crate) fn check_ways(first: &[Requirements], second: &[Requirements], more: usize) -> Result<(), String> {
    if bulk(first, second, more) <= MOST_BULK {
        return Ok(());
    }
    let ways = first.len().max(1) * second.len().max(1);
    Err(format!("the node terms of its affinity, volumes and devices combine in {ways} ways, past Joiner's limit"))
}

/// Why the terms cannot even be joined with the node selector.
pub(super) fn too_many_to_join(terms: usize, selected: usize) -> Option<String> {
    (terms * selected > MOST_VALUES)
        .then(|| over(terms * selected, "pairs of a node affinity term and a nodeSelector label", MOST_VALUES))
}

pub(crate) fn over(count: usize, what: &str, most: usize) -> String {
    format!("it has {count} {what}, and Joiner's limit is {most}")
}

impl PodClass {
    /// What each way to place it repeats besides its node terms.
    pub(crate) fn baggage(&self) -> usize {
        self.tolerations.len() + self.host_ports.len()
    }

    /// Keeps the heaviest preferences. A class that is past a limit keeps only what bears on other pods.
    pub(super) fn bounded(mut self) -> Self {
        self.preferred_node_terms.truncate(MOST_PREFERENCES);
        self.preferred_affinity.truncate(MOST_PREFERENCES);
        self.preferred_anti_affinity.truncate(MOST_PREFERENCES);
        let mut soft = 0;
        self.spreads.retain(|spread| {
            soft += usize::from(!spread.required);
            spread.required || soft <= MOST_PREFERENCES
        });
        self.excess = self.excess.take().or_else(|| self.first_excess());
        if self.excess.is_none() {
            return self;
        }
        self.anti_affinity.truncate(MOST_TERMS);
        Self {
            // A daemon's terms say which nodes must keep room for it, and multiply with nothing.
            node_terms: if self.is_daemon() { std::mem::take(&mut self.node_terms) } else { vec![Default::default()] },
            requests: self.requests.iter().map(|(name, amount)| (name.clone(), amount.min(LARGEST_REQUEST))).collect(),
            preferred_node_terms: Vec::new(),
            spreads: Vec::new(),
            affinity: Vec::new(),
            preferred_affinity: Vec::new(),
            preferred_anti_affinity: Vec::new(),
            ..self
        }
    }

    fn first_excess(&self) -> Option<String> {
        let counts = [
            (self.node_terms.len(), "required node affinity terms", MOST_TERMS),
            (self.affinity.len(), "required pod affinity terms", MOST_TERMS),
            (self.anti_affinity.len(), "required pod anti-affinity terms", MOST_TERMS),
            (self.spreads.iter().filter(|spread| spread.required).count(), "required topology spreads", MOST_TERMS),
            (self.values(), "keys and values in its selectors and affinities", MOST_VALUES),
            (self.tolerations.len(), "tolerations", MOST_TOLERATIONS),
            (self.host_ports.len(), "host ports", MOST_HOST_PORTS),
            (self.requests.iter().count(), "kinds of resource in its requests", MOST_RESOURCES),
        ];
        let passed = counts.into_iter().find(|(count, _, most)| count > most);
        passed.map(|(count, what, most)| over(count, what, most)).or_else(|| {
            let (name, _) = self.requests.iter().find(|&(_, amount)| amount > LARGEST_REQUEST)?;
            Some(format!("its request for {name} is beyond any machine, and beyond Joiner's limit"))
        })
    }

    fn values(&self) -> usize {
        let of_term = |term: &PodTerm| {
            term.selector.size() + term.namespaces.len() + term.namespace_selector.as_ref().map_or(0, |it| it.size())
        };
        let wishes = self.preferred_affinity.iter().chain(&self.preferred_anti_affinity).map(|wish| &wish.term);
        let of_pods = self.affinity.iter().chain(&self.anti_affinity).chain(wishes).map(of_term);
        let of_nodes = self.node_terms.iter().chain(&self.preferred_node_terms).map(Requirements::size);
        of_nodes.chain(of_pods).chain(self.spreads.iter().map(|spread| spread.selector.size())).sum()
    }
}
