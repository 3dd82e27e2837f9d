//! Label selectors over pods and namespaces.

use joiner_api::{Labels, Operator, Requirement};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Serialize;
use smol_str::SmolStr;

/// The default selects everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Selector(Vec<(SmolStr, Requirement)>);

impl Selector {
    /// A selector that is missing or invalid matches nothing, as in Kubernetes.
    pub fn new(selector: Option<&LabelSelector>) -> Self {
        let never = || Requirement::new(Operator::In, [""; 0]);
        let Some(selector) = selector else { return Self(vec![(SmolStr::default(), never())]) };
        let labels = selector.match_labels.iter().flatten();
        let exact = labels.map(|(key, value)| (key.into(), Requirement::exactly(Some(value))));
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let values = expression.values.as_deref().unwrap_or_default();
            let requirement = match (expression.operator.as_str(), values.is_empty()) {
                ("In", false) => Requirement::new(Operator::In, values),
                ("NotIn", false) => Requirement::new(Operator::NotIn, values),
                ("Exists", true) => Requirement::new(Operator::Exists, values),
                ("DoesNotExist", true) => Requirement::new(Operator::DoesNotExist, values),
                _ => never(),
            };
            ((&expression.key).into(), requirement)
        });
        Self(exact.chain(expressions).collect())
    }

    pub(super) fn having(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| (key.clone(), Requirement::exactly(Some(value.as_str())))).collect())
    }

    /// Also requires the pod's own value of each key that it has, as `matchLabelKeys` does.
    pub(super) fn like(mut self, pod: &Labels, keys: Option<&Vec<String>>, operator: Operator) -> Self {
        let own = keys.into_iter().flatten().filter_map(|key| pod.get_key_value(key.as_str()));
        self.0.extend(own.map(|(key, value)| (key.clone(), Requirement::new(operator, [value.clone()]))));
        self
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, requirement)| requirement.allows(labels.get(key).map(SmolStr::as_str)))
    }

    /// How many keys and values it spells out.
    pub(super) fn size(&self) -> usize {
        self.0.iter().map(|(_, requirement)| 1 + requirement.size()).sum()
    }

    /// Labels that every match carries, by which matches can be looked up.
    pub(crate) fn anchors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(key, requirement)| Some((key.as_str(), requirement.single()?.as_str())))
    }
}
