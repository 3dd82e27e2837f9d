//! The formulas among a class's kubelet settings, and the values that they give for an instance type.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::formula::{Formula, Variables};
use super::{Kubelet, KubeletFault};
use crate::{quantity, resources};

const MAX_PODS: &str = "maxPods";
const MAPS: [&str; 2] = ["kubeReserved", "systemReserved"];

#[derive(Default)]
pub struct Formulas {
    max_pods: Option<Formula>,
    /// In step with [`MAPS`], by resource.
    reserved: [Vec<(String, Formula)>; 2],
}

/// What takes the place of the formulas on one type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Computed {
    max_pods: Option<i32>,
    reserved: [BTreeMap<String, String>; 2],
}

impl Formulas {
    /// `allowed` is the gate `NodeClassCEL`.
    pub fn compile(kubelet: &Kubelet, allowed: bool) -> Result<Self, KubeletFault> {
        let compile = |field: &str, source: &str| {
            if !allowed {
                let why = format!("{source:?} is no plain value, and formulas need the AWS feature gate NodeClassCEL");
                return Err(KubeletFault::new("KubeletExpressionsDisabled", field, &why));
            }
            let refuse =
                |what| KubeletFault::new("KubeletExpressionInvalid", field, &format!("the formula has {what}"));
            Formula::compile(source).map_err(refuse)
        };
        let mut all = Self::default();
        if let Some(IntOrString::String(source)) = &kubelet.max_pods {
            all.max_pods = Some(compile(MAX_PODS, source)?);
        }
        for (index, map) in [&kubelet.kube_reserved, &kubelet.system_reserved].into_iter().enumerate() {
            for (resource, source) in map.iter().filter(|(_, text)| is_formula(text)) {
                all.reserved[index].push((resource.clone(), compile(&format!("{}.{resource}", MAPS[index]), source)?));
            }
        }
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.max_pods.is_none() && self.reserved.iter().all(Vec::is_empty)
    }

    /// `variables` gives the type's facts, given what the formula for `maxPods` has come to, if it has yet.
    pub fn evaluate<'a>(&self, variables: impl Fn(Option<i32>) -> Variables<'a>) -> Result<Computed, KubeletFault> {
        let evaluate = |field: &dyn Fn() -> String, formula: &Formula, variables: Variables| {
            let in_range = |number: i64| {
                let valid = i32::try_from(number).ok().filter(|number| *number >= 0);
                valid.ok_or_else(|| format!("it gives {number}, which is not from 0 to {}", i32::MAX))
            };
            formula.evaluate(variables).and_then(in_range).map_err(|why| {
                let why = format!("the formula fails for {}: {why}", variables.instance_type);
                KubeletFault::new("KubeletExpressionEvalFailed", &field(), &why)
            })
        };
        let mut computed = Computed::default();
        if let Some(formula) = &self.max_pods {
            computed.max_pods = Some(evaluate(&|| MAX_PODS.into(), formula, variables(None))?);
        }
        for (index, formulas) in self.reserved.iter().enumerate() {
            for (resource, formula) in formulas {
                let number =
                    evaluate(&|| format!("{}.{resource}", MAPS[index]), formula, variables(computed.max_pods))?;
                computed.reserved[index].insert(resource.clone(), with_unit(resource, number.unsigned_abs()));
            }
        }
        Ok(computed)
    }
}

fn is_formula(text: &str) -> bool {
    quantity::parse_milli(text).is_err()
}

/// Rounding up lets more types share a launch template.
fn with_unit(resource: &str, number: u32) -> String {
    match resource {
        resources::CPU => format!("{}m", number.next_multiple_of(10)),
        resources::MEMORY => format!("{}Mi", number.next_multiple_of(16)),
        resources::EPHEMERAL_STORAGE => format!("{number}Gi"),
        _ => number.to_string(),
    }
}

impl Kubelet {
    /// With no formula left. One that was not computed leaves its field unset.
    pub fn with(&self, computed: &Computed) -> Self {
        let mut kubelet = self.clone();
        kubelet.max_pods = self.most_pods().or(computed.max_pods).map(IntOrString::Int);
        for (map, values) in
            [&mut kubelet.kube_reserved, &mut kubelet.system_reserved].into_iter().zip(&computed.reserved)
        {
            map.retain(|_, text| !is_formula(text));
            map.extend(values.clone());
        }
        kubelet
    }
}
