//! The rules that judge a node by itself, whatever else runs there: taints and node affinity.
//!
//! Nodes that exist, pools, offerings, DaemonSets and the check of a new Node all go through [`NodeFilter::check`].

use std::fmt;

use joiner_api::{Effect, Requirement, Requirements, Taint, Toleration};
use smol_str::SmolStr;

use crate::model::{HostPort, Node, PodClass};

/// What a pod asks of a node under one of its node terms. Pods that ask the same share the work of finding nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeFilter {
    /// Every label that is asked for belongs here, because a claim inherits these from its pods.
    pub requirements: Requirements,
    pub tolerations: Vec<Toleration>,
    /// Whether `PreferNoSchedule` keeps it away too.
    pub heeds_soft_taints: bool,
    /// Those of the DaemonSet that it must run beside.
    pub daemon_tolerations: Option<Vec<Toleration>>,
    /// A new node's daemons must leave these free.
    pub host_ports: Vec<HostPort>,
}

/// The first rule that a node breaks.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Mismatch<'a> {
    Taint(&'a Taint),
    Label(&'a SmolStr, &'a Requirement),
}

impl NodeFilter {
    pub fn new(class: &PodClass, requirements: Requirements) -> Self {
        let (tolerations, host_ports) = (class.tolerations.clone(), class.host_ports.clone());
        Self { requirements, tolerations, host_ports, ..Self::default() }
    }

    /// A node must pass one of these.
    pub fn for_terms(class: &PodClass, terms: &[Requirements]) -> Vec<Self> {
        terms.iter().map(|term| Self::new(class, term.clone())).collect()
    }

    /// `has_label` answers for a node, or for whatever is left of a pool's offerings.
    pub fn check<'a>(
        &'a self,
        taints: impl IntoIterator<Item = &'a Taint>,
        mut has_label: impl FnMut(&SmolStr, &Requirement) -> bool,
    ) -> Result<(), Mismatch<'a>> {
        // Labels come first: where the pod does not want to go, a toleration would not help.
        if let Some((key, wanted)) = self.requirements.iter().find(|(key, wanted)| !has_label(key, wanted)) {
            return Err(Mismatch::Label(key, wanted));
        }
        taints.into_iter().find(|taint| !self.tolerates(taint)).map_or(Ok(()), |taint| Err(Mismatch::Taint(taint)))
    }

    /// For a node whose labels are known.
    pub fn check_node<'a, 'l>(
        &'a self,
        taints: impl IntoIterator<Item = &'a Taint>,
        label: impl Fn(&str) -> Option<&'l SmolStr>,
    ) -> Result<(), Mismatch<'a>> {
        self.check(taints, |key, wanted| wanted.allows(label(key).map(SmolStr::as_str)))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        let is_barred = if self.heeds_soft_taints {
            !taint.is_tolerated_by(&self.tolerations)
        } else {
            bars(taint, &self.tolerations)
        };
        !is_barred && self.daemon_tolerations.as_ref().is_none_or(|own| !bars(taint, own))
    }
}

/// Whether kube-scheduler's filter keeps such a pod off a node with this taint.
pub(crate) fn bars(taint: &Taint, tolerations: &[Toleration]) -> bool {
    taint.effect != Effect::PreferNoSchedule && !taint.is_tolerated_by(tolerations)
}

/// Why the Node takes no pod of the class, however much room it has.
pub(crate) fn node_refusal(class: &PodClass, node: &Node) -> Option<String> {
    let filters = NodeFilter::for_terms(class, &class.node_terms);
    let mismatches = filters.iter().map(|filter| filter.check_node(&node.taints, |key| node.labels.get(key)).err());
    mismatches.collect::<Option<Vec<_>>>()?.first().map(Mismatch::to_string)
}

/// Speaks of a Node and of the pods that it refuses.
impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "it has the taint {taint}"),
            Self::Label(key, wanted) => write!(f, "they need the label {key} {wanted}"),
        }
    }
}
