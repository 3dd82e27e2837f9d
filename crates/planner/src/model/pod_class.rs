//! Pods that schedule alike share one class, so that work and memory grow with classes rather than pods.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use joiner_api::quantity::BadQuantity;
use joiner_api::{
    CapacityType, Labels, Operator, Requirement, Requirements, Resources, Toleration, labels, validation,
};
use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smol_str::SmolStr;

use super::{Selector, bounds, requests, wire};

/// A digest of everything in a class, equal on every replica. Claims and commands store it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ClassId(u64);

impl From<ClassId> for String {
    fn from(id: ClassId) -> Self {
        format!("{:016x}", id.0)
    }
}

impl TryFrom<String> for ClassId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PodClass {
    #[serde(skip)]
    pub id: ClassId,
    /// The id that it would have with no labels. A pod shares it with its successor, whatever binding or a controller
    /// has added to its labels, so room is set aside by kin.
    #[serde(skip)]
    pub kin: ClassId,
    pub namespace: SmolStr,
    pub labels: Labels,
    pub owner: Option<Owner>,
    pub requests: Resources,
    pub limits: Resources,
    /// The node selector joined with each required term, of which any one will do. Never empty.
    pub node_terms: Vec<Requirements>,
    /// Heaviest first, like the other preferences.
    pub preferred_node_terms: Vec<Requirements>,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    pub spreads: Vec<Spread>,
    /// The spreads are not in its spec, but in kube-scheduler's configuration.
    #[serde(skip)]
    pub has_default_spreads: bool,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub preferred_affinity: Vec<Preferred>,
    pub preferred_anti_affinity: Vec<Preferred>,
    pub priority: i32,
    /// Of class `system-cluster-critical` or `system-node-critical`.
    pub critical: bool,
    pub uses_device_claims: bool,
    /// Its node affinity names nodes through `matchFields`, which `node_terms` leaves out.
    pub names_nodes: bool,
    /// What in its node affinity a claim could not ask for. See [`Self::why_no_new_node`].
    pub unsupported: Option<String>,
    /// Which of Joiner's limits it is past. It is then never placed or moved, and most of its rules are left out here.
    #[serde(skip)]
    pub excess: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Owner {
    pub api_version: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct HostPort {
    pub port: u16,
    pub protocol: SmolStr,
    /// `None` listens on every address.
    pub address: Option<SmolStr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Spread {
    pub key: SmolStr,
    /// Counts pods of the class's own namespace.
    pub selector: Selector,
    pub max_skew: u32,
    pub min_domains: u32,
    pub required: bool,
    pub honors_affinity: bool,
    pub honors_taints: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct PodTerm {
    pub key: SmolStr,
    pub selector: Selector,
    pub namespaces: BTreeSet<SmolStr>,
    /// Selects further namespaces.
    pub namespace_selector: Option<Selector>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Preferred {
    pub weight: i32,
    pub term: PodTerm,
}

impl PodClass {
    pub fn new(pod: &wire::Pod) -> Result<Self, BadQuantity> {
        let (metadata, spec) = (&pod.metadata, &pod.spec);
        let owners = &metadata.owner_references;
        let owner = owners.iter().find(|owner| owner.kind == "DaemonSet" || owner.kind == "Node").or(owners.first());
        let affinity = spec.affinity.as_ref();
        let node_affinity = affinity.and_then(|affinity| affinity.node_affinity.as_ref());
        let near = affinity.and_then(|affinity| affinity.pod_affinity.as_ref());
        let apart = affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref());

        let required = node_affinity.and_then(|node| node.required_during_scheduling_ignored_during_execution.as_ref());
        let required = required.map_or(&[][..], |selector| &selector.node_selector_terms);
        let excess = bounds::too_many_to_join(required.len(), spec.node_selector.len());
        let required = if excess.is_some() { &[] } else { required };
        let selector = Requirements::from_labels(&spec.node_selector);
        let joined = |term| {
            let mut term = node_term(term);
            term.add_all(&selector);
            term
        };
        // An empty term matches no node.
        let mut node_terms: Vec<_> = required.iter().filter(|term| !is_empty(term)).map(joined).collect();
        if node_terms.is_empty() {
            node_terms = vec![selector];
        }
        let matches_nothing = !required.is_empty() && required.iter().all(is_empty);
        let wishes = node_affinity.and_then(|node| node.preferred_during_scheduling_ignored_during_execution.as_ref());
        let mut wishes: Vec<_> = wishes.into_iter().flatten().collect();
        wishes.sort_by_key(|wish| std::cmp::Reverse(wish.weight));

        let terms = |terms: Option<&Vec<PodAffinityTerm>>| {
            terms.into_iter().flatten().map(|term| PodTerm::new(term, metadata)).collect()
        };
        let preferred = |terms: Option<&Vec<WeightedPodAffinityTerm>>| {
            let weigh = |wish: &WeightedPodAffinityTerm| Preferred {
                weight: wish.weight,
                term: PodTerm::new(&wish.pod_affinity_term, metadata),
            };
            let mut terms: Vec<_> = terms.into_iter().flatten().map(weigh).collect();
            terms.sort_by_key(|wish| std::cmp::Reverse(wish.weight));
            terms
        };

        let names_nodes = required.iter().any(|term| term.match_fields.iter().flatten().next().is_some());
        let class = Self {
            id: ClassId::default(),
            kin: ClassId::default(),
            namespace: metadata.namespace.clone(),
            labels: metadata.labels.clone(),
            owner: owner.map(|owner| Owner {
                api_version: owner.api_version.clone(),
                kind: owner.kind.clone(),
                name: owner.name.clone(),
            }),
            requests: requests::requests(pod)?,
            limits: requests::limits(spec)?,
            names_nodes,
            unsupported: (matches_nothing
                .then(|| "its node affinity has only empty terms, which match no node".into()))
            .or_else(|| excess.clone())
            .or_else(|| all_malformed(required))
            .or_else(|| unsupported(names_nodes, &node_terms)),
            excess,
            node_terms,
            preferred_node_terms: wishes.iter().map(|wish| node_term(&wish.preference)).collect(),
            tolerations: spec.tolerations.clone(),
            host_ports: host_ports(spec),
            spreads: spec.topology_spread_constraints.iter().map(|rule| Spread::new(rule, &metadata.labels)).collect(),
            has_default_spreads: false,
            affinity: terms(near.and_then(|near| near.required_during_scheduling_ignored_during_execution.as_ref())),
            anti_affinity: terms(
                apart.and_then(|apart| apart.required_during_scheduling_ignored_during_execution.as_ref()),
            ),
            preferred_affinity: preferred(
                near.and_then(|near| near.preferred_during_scheduling_ignored_during_execution.as_ref()),
            ),
            preferred_anti_affinity: preferred(
                apart.and_then(|apart| apart.preferred_during_scheduling_ignored_during_execution.as_ref()),
            ),
            priority: spec.priority,
            critical: matches!(spec.priority_class_name.as_str(), "system-cluster-critical" | "system-node-critical"),
            uses_device_claims: !spec.resource_claims.is_empty(),
        };
        Ok(class.digested().bounded())
    }

    pub(crate) fn digested(mut self) -> Self {
        let labels = std::mem::take(&mut self.labels);
        self.kin = self.digest();
        self.labels = labels;
        Self { id: self.digest(), ..self }
    }

    fn digest(&self) -> ClassId {
        let digest = Sha256::digest(serde_json::to_vec(self).expect("a class has only string keys"));
        ClassId(digest[..8].iter().fold(0, |id, &byte| id << 8 | u64::from(byte)))
    }

    pub(super) fn with_owner(&self, owner: Owner) -> Self {
        Self { owner: Some(owner), ..self.clone() }.digested()
    }

    pub(crate) fn label_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The kind and name of its owner, or of the Deployment or Rollout that names that after itself and a hash.
    pub fn top_owner(&self) -> Option<(&str, &str)> {
        let owner = self.owner.as_ref()?;
        let above = [("Deployment", "pod-template-hash"), ("Rollout", "rollouts-pod-template-hash")];
        let found = above.into_iter().filter(|_| owner.kind == "ReplicaSet").find_map(|(kind, label)| {
            Some((kind, owner.name.strip_suffix(self.labels.get(label)?.as_str())?.strip_suffix('-')?))
        });
        found.or(Some((&owner.kind, &owner.name)))
    }

    /// Such as `Deployment default/web`.
    pub fn workload(&self) -> Option<String> {
        self.top_owner().map(|(kind, name)| format!("{kind} {}/{name}", self.namespace))
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    pub fn is_daemon(&self) -> bool {
        self.is_owned_by("DaemonSet")
    }

    /// Daemons and static pods come and go with their node.
    pub fn is_tied_to_node(&self) -> bool {
        self.is_daemon() || self.is_owned_by("Node")
    }

    /// Why no new node could ever match its node affinity. One that only keeps off some hosts suits any new node.
    pub fn why_no_new_node(&self) -> Option<&String> {
        let takes_any_host = |term: &Requirements| term.get(labels::HOSTNAME).is_none_or(|own| own.listed().is_none());
        let is_harmless =
            |why: &String| *why == restricted(labels::HOSTNAME) && self.node_terms.iter().any(takes_any_host);
        self.unsupported.as_ref().filter(|why| !is_harmless(why))
    }

    /// Whether the pod asks for a node that no pool made.
    pub fn shuns_pools(&self) -> bool {
        let absent = Requirement::exactly(None);
        self.node_terms.iter().all(|term| term.get(labels::NODE_POOL) == Some(&absent))
    }
}

/// `matchFields` is left out, which lets all the pods of a DaemonSet share a class.
pub(super) fn node_term(term: &NodeSelectorTerm) -> Requirements {
    let read = |expression: &NodeSelectorRequirement| {
        let values = expression.values.iter().flatten();
        match serde_json::from_value(expression.operator.as_str().into()) {
            Ok(operator) if malformed(expression).is_none() => Requirement::new(operator, values),
            _ => Requirement::new(Operator::In, values.take(0)),
        }
    };
    let mut all = Requirements::default();
    // Keys in order are added at the end, and joining by halves copies each value only a few times.
    let expressions = term.match_expressions.iter().flatten().sorted_by_key(|expression| &expression.key);
    for (key, same) in &expressions.chunk_by(|&expression| &expression.key) {
        if let Some(requirement) = same.map(read).tree_reduce(|a, b| a.intersection(&b)) {
            all.add(key, requirement);
        }
    }
    all
}

/// The key or value for which kube-scheduler lets the expression match no node. A claim could not carry it either.
fn malformed(expression: &NodeSelectorRequirement) -> Option<&String> {
    if !validation::is_qualified_name(&expression.key) {
        return Some(&expression.key);
    }
    expression.values.iter().flatten().find(|value| !validation::is_label_value(value))
}

fn all_malformed(terms: &[NodeSelectorTerm]) -> Option<String> {
    let faults = terms.iter().map(|term| term.match_expressions.iter().flatten().find_map(malformed));
    let faults: Vec<&String> = faults.collect::<Option<_>>()?;
    faults.first().map(|text| format!("its node affinity has {text:?}, which is not valid in a label"))
}

fn is_empty(term: &NodeSelectorTerm) -> bool {
    term.match_expressions.iter().chain(&term.match_fields).all(Vec::is_empty)
}

fn unsupported(names_nodes: bool, node_terms: &[Requirements]) -> Option<String> {
    if names_nodes {
        return Some("its node affinity uses matchFields".into());
    }
    node_terms.iter().flat_map(Requirements::iter).find_map(|(key, requirement)| {
        let named = requirement.listed().filter(|values| key == labels::CAPACITY_TYPE && !values.is_empty());
        if key == labels::HOSTNAME || labels::is_reserved(key) {
            Some(restricted(key))
        } else if named.is_some_and(|values| values.iter().all(|value| CapacityType::parse(value).is_none())) {
            Some(format!("{key} {requirement} names none of spot, on-demand and reserved"))
        } else {
            None
        }
    })
}

fn restricted(key: &str) -> String {
    format!("it selects nodes by the restricted label {key}")
}

fn host_ports(spec: &wire::PodSpec) -> Vec<HostPort> {
    let running = spec.containers.iter().chain(spec.init_containers.iter().filter(|c| requests::is_sidecar(c)));
    let read = |port: &wire::Port| HostPort {
        // The API server fills this in for real pods, but not for templates.
        port: if spec.host_network { port.container_port } else { port.host_port },
        protocol: if port.protocol.is_empty() { "TCP".into() } else { port.protocol.clone() },
        address: Some(port.host_ip.clone()).filter(|address| !matches!(address.as_str(), "" | "0.0.0.0" | "::")),
    };
    running.flat_map(|container| &container.ports).map(read).filter(|port| port.port != 0).collect()
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let shared_address = self.address.is_none() || other.address.is_none() || self.address == other.address;
        self.port == other.port && self.protocol == other.protocol && shared_address
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.port, self.protocol)
    }
}

impl Spread {
    fn new(rule: &TopologySpreadConstraint, pod: &Labels) -> Self {
        let selector = Selector::new(rule.label_selector.as_ref());
        Self {
            key: labels::normalize(&rule.topology_key).into(),
            selector: selector.like(pod, rule.match_label_keys.as_ref(), Operator::In),
            max_skew: rule.max_skew.max(1).unsigned_abs(),
            min_domains: rule.min_domains.unwrap_or(1).unsigned_abs(),
            required: rule.when_unsatisfiable != "ScheduleAnyway",
            honors_affinity: rule.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: rule.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}

impl PodTerm {
    fn new(term: &PodAffinityTerm, pod: &wire::Metadata) -> Self {
        let mut namespaces: BTreeSet<SmolStr> = term.namespaces.iter().flatten().map(Into::into).collect();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.insert(pod.namespace.clone());
        }
        Self {
            key: labels::normalize(&term.topology_key).into(),
            selector: Selector::new(term.label_selector.as_ref())
                .like(&pod.labels, term.match_label_keys.as_ref(), Operator::In)
                .like(&pod.labels, term.mismatch_label_keys.as_ref(), Operator::NotIn),
            namespaces,
            namespace_selector: term.namespace_selector.as_ref().map(|selector| Selector::new(Some(selector))),
        }
    }
}
