//! The algebra of node requirements.
//!
//! A requirement is the set of values that one label may have. Whether the label may be absent is tracked apart from
//! that set, so a contradiction never passes as "label absent".

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::labels::{self, Labels};
use crate::small_map::SmallMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

/// A requirement as a manifest spells it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequirementSpec {
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_values: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
enum Values {
    Only(BTreeSet<SmolStr>),
    /// With bounds, only the integers within them, inclusive.
    AllBut(BTreeSet<SmolStr>, Option<(i64, i64)>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Requirement {
    values: Values,
    may_be_absent: bool,
    pub min_values: Option<u32>,
}

impl Requirement {
    /// A bound that is not exactly one integer allows nothing, as in kube-scheduler.
    pub fn new<V: Into<SmolStr>>(operator: Operator, values: impl IntoIterator<Item = V>) -> Self {
        let listed: BTreeSet<SmolStr> = values.into_iter().map(Into::into).collect();
        let bound = listed.first().filter(|_| listed.len() == 1).and_then(|text| text.parse::<i64>().ok());
        let between = |range: Option<(i64, i64)>| match range {
            Some(range) => Values::AllBut(BTreeSet::new(), Some(range)),
            None => Values::Only(BTreeSet::new()),
        };
        let values = match operator {
            Operator::In => Values::Only(listed),
            Operator::NotIn => Values::AllBut(listed, None),
            Operator::Exists => Values::AllBut(BTreeSet::new(), None),
            Operator::DoesNotExist => Values::Only(BTreeSet::new()),
            Operator::Gt => between(bound.and_then(|n| n.checked_add(1)).map(|n| (n, i64::MAX))),
            Operator::Lt => between(bound.and_then(|n| n.checked_sub(1)).map(|n| (i64::MIN, n))),
            Operator::Gte => between(bound.map(|n| (n, i64::MAX))),
            Operator::Lte => between(bound.map(|n| (i64::MIN, n))),
        };
        Self { values, may_be_absent: matches!(operator, Operator::NotIn | Operator::DoesNotExist), min_values: None }
    }

    /// Exactly this value, or with `None` exactly no label.
    pub fn exactly(value: Option<&str>) -> Self {
        Self::new(if value.is_some() { Operator::In } else { Operator::DoesNotExist }, value)
    }

    pub fn allows(&self, value: Option<&str>) -> bool {
        let Some(value) = value else { return self.may_be_absent };
        match &self.values {
            Values::Only(listed) => listed.contains(value),
            Values::AllBut(excluded, bounds) => {
                !excluded.contains(value)
                    && bounds.is_none_or(|(low, high)| value.parse().is_ok_and(|n: i64| (low..=high).contains(&n)))
            }
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let keep = |listed: &BTreeSet<SmolStr>, filter: &Self| {
            Values::Only(listed.iter().filter(|value| filter.allows(Some(value))).cloned().collect())
        };
        let values = match (&self.values, &other.values) {
            (Values::Only(listed), _) => keep(listed, other),
            (_, Values::Only(listed)) => keep(listed, self),
            (Values::AllBut(ours, our_bounds), Values::AllBut(theirs, their_bounds)) => {
                let both = our_bounds.zip(*their_bounds).map(|(a, b)| (a.0.max(b.0), a.1.min(b.1)));
                Values::AllBut(ours | theirs, both.or(*our_bounds).or(*their_bounds))
            }
        };
        Self {
            values,
            may_be_absent: self.may_be_absent && other.may_be_absent,
            min_values: self.min_values.max(other.min_values),
        }
    }

    pub fn is_satisfiable(&self) -> bool {
        self.may_be_absent || self.some_value().is_some()
    }

    /// The allowed values, when they are a list.
    pub fn listed(&self) -> Option<&BTreeSet<SmolStr>> {
        match &self.values {
            Values::Only(listed) => Some(listed),
            Values::AllBut(..) => None,
        }
    }

    /// The value that the label must have, if there is only one.
    pub fn single(&self) -> Option<&SmolStr> {
        self.listed().filter(|listed| listed.len() == 1 && !self.may_be_absent)?.first()
    }

    /// A valid label value that is allowed: the first listed, or else the least integer from zero up.
    pub fn some_value(&self) -> Option<SmolStr> {
        match &self.values {
            Values::Only(listed) => listed.first().cloned(),
            Values::AllBut(excluded, bounds) => {
                let (low, high) = bounds.unwrap_or((0, i64::MAX));
                (low.max(0)..=high).map(|n| SmolStr::from(n.to_string())).find(|value| !excluded.contains(value))
            }
        }
    }

    /// How many values it spells out.
    pub fn size(&self) -> usize {
        let (Values::Only(values) | Values::AllBut(values, _)) = &self.values;
        values.len()
    }

    /// Entries whose intersection is this requirement. It must be satisfiable.
    ///
    /// CRDs before Karpenter 1.9 have no `Gte` and `Lte`, and none takes a bound below zero. No label is negative, so
    /// "0 or more" needs only an upper bound, which also says that the label is a number.
    fn to_specs(&self, key: &str) -> Vec<RequirementSpec> {
        let spec =
            |operator, values| RequirementSpec { key: key.into(), operator, values, min_values: self.min_values };
        let texts = |values: &BTreeSet<SmolStr>| values.iter().map(ToString::to_string).collect();
        let (excluded, bounds) = match &self.values {
            Values::Only(listed) if listed.is_empty() => return vec![spec(Operator::DoesNotExist, vec![])],
            Values::Only(listed) => return vec![spec(Operator::In, texts(listed))],
            Values::AllBut(excluded, bounds) => (excluded, bounds),
        };
        let mut specs = Vec::new();
        match *bounds {
            Some((low, high)) => {
                if low > 0 {
                    specs.push(spec(Operator::Gt, vec![(low - 1).to_string()]));
                }
                if low <= 0 || high < i64::MAX {
                    specs.push(spec(Operator::Lt, vec![high.saturating_add(1).to_string()]));
                }
            }
            None if !self.may_be_absent => specs.push(spec(Operator::Exists, vec![])),
            None => {}
        }
        if !excluded.is_empty() {
            specs.push(spec(Operator::NotIn, texts(excluded)));
        }
        specs
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        if !self.is_satisfiable() {
            return f.write_str("with values that contradict each other");
        }
        let describe = |spec: RequirementSpec| match spec.values.len() {
            0 => format!("{:?}", spec.operator),
            1..=SHOWN => format!("{:?} [{}]", spec.operator, spec.values.join(", ")),
            count => format!("{:?} [{} and {} more]", spec.operator, spec.values[..SHOWN].join(", "), count - SHOWN),
        };
        f.write_str(&self.to_specs("").into_iter().map(describe).collect::<Vec<_>>().join(" and "))
    }
}

/// Requirements on several keys, all of which must hold. Keys are kept in their stable spelling.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Requirements(SmallMap<Requirement>);

impl Requirements {
    pub fn from_specs<'a>(specs: impl IntoIterator<Item = &'a RequirementSpec>) -> Self {
        let mut all = Self::default();
        for spec in specs {
            let requirement = Requirement::new(spec.operator, &spec.values);
            all.add(&spec.key, Requirement { min_values: spec.min_values, ..requirement });
        }
        all
    }

    pub fn from_labels<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let mut all = Self::default();
        for (key, value) in pairs {
            all.add(key.as_ref(), Requirement::exactly(Some(value.as_ref())));
        }
        all
    }

    pub fn to_specs(&self) -> Vec<RequirementSpec> {
        self.iter().flat_map(|(key, requirement)| requirement.to_specs(key)).collect()
    }

    /// Intersects with whatever the key already requires.
    pub fn add(&mut self, key: &str, requirement: Requirement) {
        self.0.merge(labels::normalize(key).into(), |own| match own {
            Some(own) => own.intersection(&requirement),
            None => requirement,
        });
    }

    pub fn add_all(&mut self, other: &Self) {
        for (key, requirement) in other.iter() {
            self.add(key, requirement.clone());
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Requirement> {
        self.0.remove(key)
    }

    pub fn get(&self, key: &str) -> Option<&Requirement> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, &Requirement)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many keys and values it spells out.
    pub fn size(&self) -> usize {
        self.iter().map(|(_, requirement)| 1 + requirement.size()).sum()
    }

    /// A key with no requirement allows anything.
    pub fn allows(&self, key: &str, value: Option<&str>) -> bool {
        self.get(key).is_none_or(|requirement| requirement.allows(value))
    }

    /// Whether a node with exactly these labels passes.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.first_unmet(|key| labels.get(key).map(SmolStr::as_str)).is_none()
    }

    /// Whether some node could meet both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.iter().all(|(key, own)| other.get(key).is_none_or(|other| other.intersection(own).is_satisfiable()))
    }

    pub fn first_unmet<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> Option<(&SmolStr, &Requirement)> {
        self.iter().find(|(key, requirement)| !requirement.allows(label(key)))
    }
}
