//! The checks that the CRDs cannot make. An object that fails them gets `ValidationSucceeded=False`.
//!
//! A few repeat a rule of Joiner's CRDs, because those that a cluster has may be Karpenter's.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::ec2_node_class::KubeletFault;
use crate::node_overlay::NodeOverlaySpec;
use crate::node_pool::{NodePoolSpec, TemplateSpec};
use crate::{
    CapacityType, EC2NodeClass, Operator, Requirement, RequirementSpec, Requirements, hash, labels, resources, schema,
};

/// Every fault of one object, each led by its field.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Invalid(pub Vec<String>);

impl EC2NodeClass {
    /// Settings that the family cannot apply used to be ignored. A class that was accepted with them still launches,
    /// since taking them out would replace its nodes.
    pub fn check_kubelet(&self) -> Result<(), KubeletFault> {
        match self.spec.kubelet.validate(self.ami_family()) {
            Err(fault) if fault.reason == KubeletFault::UNSUPPORTED && hash::is_stamped(self) => Ok(()),
            verdict => verdict,
        }
    }
}

/// The cloud reports these itself, so an overlay may not.
const BUILT_IN_RESOURCES: [&str; 9] = [
    resources::CPU,
    resources::MEMORY,
    resources::EPHEMERAL_STORAGE,
    resources::PODS,
    resources::POD_ENI,
    resources::EFA,
    resources::NEURON,
    resources::NEURON_CORE,
    resources::HABANA_GAUDI,
];

const TENANCIES: [&str; 2] = ["default", "dedicated"];

/// A plan works through every limit and taint for each instance type, and real pools have a handful.
const MOST_ENTRIES: usize = 100;
/// Enough to name every instance type several times over.
const MOST_VALUES: usize = 5_000;
/// A spread over a label of the pool's own tries each value as a domain.
const MOST_OWN_VALUES: usize = 500;

pub fn validate_pool(pool: &NodePoolSpec) -> Result<(), Invalid> {
    let mut faults = Faults::default();
    for (key, value) in &pool.template.metadata.labels {
        faults.note("spec.template.metadata.labels", check_pool_key(key).and_then(|()| check_value(value)));
    }
    // The API server would refuse every claim for these, and the pool would keep its pods from the lighter ones.
    for key in pool.template.metadata.annotations.keys().filter(|key| !is_qualified_name(&key.to_lowercase())) {
        faults.note("spec.template.metadata.annotations", Err(format!("{key:?} is not a valid annotation key")));
    }
    faults.note("spec.template.spec.nodeClassRef.name", check_value(&pool.template.spec.node_class_ref.name));
    for (index, requirement) in pool.template.spec.requirements.iter().enumerate() {
        let outcome = check_pool_key(&requirement.key).and_then(|()| check_values(requirement));
        faults.note(&format!("spec.template.spec.requirements[{index}]"), outcome);
    }
    check_taints(&pool.template.spec, &mut faults);
    check_sizes(pool, &mut faults);
    if faults.0.is_empty() {
        faults.note("spec.template.spec.requirements", check_own_labels(pool));
    }
    faults.into_result()
}

pub fn validate_overlay(overlay: &NodeOverlaySpec) -> Result<(), Invalid> {
    let mut faults = Faults::default();
    for (index, requirement) in overlay.requirements.iter().enumerate() {
        let outcome = check_key(&requirement.key).and_then(|()| check_values(requirement));
        faults.note(&format!("spec.requirements[{index}]"), outcome);
    }
    for name in overlay.capacity.keys().filter(|name| BUILT_IN_RESOURCES.contains(&name.as_str())) {
        faults.note("spec.capacity", Err(format!("resource {name:?} is restricted")));
    }
    faults.into_result()
}

/// Whether the text is a valid label key.
pub fn is_qualified_name(key: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(schema::LABEL_KEY).expect("a constant pattern"));
    let (prefix, name) = key.split_once('/').unwrap_or(("", key));
    prefix.len() <= 253 && name.len() <= 63 && SHAPE.is_match(key)
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || (!value.contains('/') && is_qualified_name(value))
}

#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn note(&mut self, field: &str, outcome: Result<(), String>) {
        self.0.extend(outcome.err().map(|fault| format!("{field}: {fault}")));
    }

    fn into_result(self) -> Result<(), Invalid> {
        if self.0.is_empty() { Ok(()) } else { Err(Invalid(self.0)) }
    }
}

/// The pool gives these labels, so no search among instance types shows that a claim would break its requirements.
fn check_own_labels(pool: &NodePoolSpec) -> Result<(), String> {
    let mut all = Requirements::from_specs(&pool.template.spec.requirements);
    all.add_all(&Requirements::from_labels(&pool.template.metadata.labels));
    all.add(labels::TENANCY, Requirement::new(Operator::In, TENANCIES));
    let mut own = all.iter().filter(|(key, _)| *key == labels::TENANCY || !labels::is_well_known(key));
    match own.find(|(_, requirement)| !requirement.is_satisfiable()) {
        Some((key, _)) => Err(format!("no value of label {key} meets them and the template's labels")),
        None => Ok(()),
    }
}

fn check_sizes(pool: &NodePoolSpec, faults: &mut Faults) {
    let spec = &pool.template.spec;
    let values = spec.requirements.iter().map(|requirement| requirement.values.len());
    let own = spec.requirements.iter().filter(|it| !labels::is_well_known(labels::normalize(&it.key)));
    let own = own.map(|requirement| requirement.values.len()).max().unwrap_or(0);
    for (field, count, what, most) in [
        ("spec.limits", pool.limits.len(), "resources", MOST_ENTRIES),
        ("spec.template.spec.taints", spec.taints.len(), "taints", MOST_ENTRIES),
        ("spec.template.spec.startupTaints", spec.startup_taints.len(), "taints", MOST_ENTRIES),
        ("spec.template.spec.requirements", values.sum(), "values", MOST_VALUES),
        ("spec.template.spec.requirements", own, "values of one custom label", MOST_OWN_VALUES),
    ] {
        if count > most {
            faults.note(field, Err(format!("it has {count} {what}, and Joiner's limit is {most}")));
        }
    }
}

fn check_taints(spec: &TemplateSpec, faults: &mut Faults) {
    let mut seen = BTreeSet::new();
    for (field, taints) in [("taints", &spec.taints), ("startupTaints", &spec.startup_taints)] {
        for (index, taint) in taints.iter().enumerate() {
            let outcome = if !is_qualified_name(&taint.key) {
                Err(format!("{:?} is not a valid taint key", taint.key))
            } else if !taint.value.is_empty() && !is_qualified_name(&taint.value) {
                Err(format!("{:?} is not a valid taint value", taint.value))
            } else if !seen.insert((&taint.key, taint.effect)) {
                Err(format!("duplicate taint key and effect {}:{:?}", taint.key, taint.effect))
            } else {
                Ok(())
            };
            faults.note(&format!("spec.template.spec.{field}[{index}]"), outcome);
        }
    }
}

fn check_pool_key(key: &str) -> Result<(), String> {
    if key == labels::NODE_POOL { Err(format!("label {key:?} is restricted")) } else { check_key(key) }
}

fn check_key(key: &str) -> Result<(), String> {
    if !is_qualified_name(key) {
        Err(format!("{key:?} is not a valid label key"))
    } else if key == labels::HOSTNAME || labels::is_reserved(key) {
        Err(format!("label {key:?} is restricted; use a well-known label or a domain of your own"))
    } else {
        Ok(())
    }
}

fn check_value(value: &str) -> Result<(), String> {
    if is_label_value(value) { Ok(()) } else { Err(format!("{value:?} is not a valid label value")) }
}

fn check_values(requirement: &RequirementSpec) -> Result<(), String> {
    let RequirementSpec { key, operator, values, min_values } = requirement;
    values.iter().try_for_each(|value| check_value(value))?;
    match operator {
        Operator::In => check_choices(key, values, min_values.unwrap_or(1) as usize),
        Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte => match values.as_slice() {
            [bound] if bound.parse::<i64>().is_ok() => Ok(()),
            _ => Err(format!("{key} {operator:?} needs exactly one integer, 0 or more")),
        },
        Operator::NotIn | Operator::Exists | Operator::DoesNotExist => Ok(()),
    }
}

fn check_choices(key: &str, values: &[String], needed: usize) -> Result<(), String> {
    let known: &[&str] = match key {
        labels::CAPACITY_TYPE => &CapacityType::ALL.map(CapacityType::as_str),
        labels::TENANCY => &TENANCIES,
        _ if values.len() < needed => return Err(format!("{key} In needs at least {needed} value(s)")),
        _ => return Ok(()),
    };
    if known.iter().filter(|known| values.iter().any(|value| value == *known)).count() < needed {
        return Err(format!("{key} In {values:?} needs at least {needed} of {}", known.join(", ")));
    }
    Ok(())
}
