//! Savings Plans and Reserved Instances, as NodePools declare them.
//!
//! They belong to the account, so a declaration on any pool holds for all, and one name is one commitment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use smol_str::SmolStr;

use super::Pool;
use crate::Snapshot;

/// Followed by a name of the user's choosing.
pub const COMMITMENT_PREFIX: &str = "joiner.sh/commitment-";

#[derive(Debug, Clone, PartialEq)]
pub struct Commitment {
    /// The whole key of its annotation.
    pub annotation: SmolStr,
    pub coverage: Coverage,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Coverage {
    /// Of Linux nodes. Without a zone they are regional.
    ReservedInstances { instance_type: SmolStr, zone: Option<SmolStr>, count: u32 },
    /// Without a family it is a Compute Savings Plan. `dollars` is the use that it pays for each hour, at list price.
    SavingsPlan { family: Option<SmolStr>, dollars: f64 },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{annotation} is ignored: {why}")]
pub struct BadCommitment {
    pub annotation: SmolStr,
    pub why: String,
}

/// The valid ones, narrowest first, which is the order in which AWS applies them. Of namesakes, the first pool's holds.
pub fn commitments(cluster: &Snapshot) -> Vec<Commitment> {
    let (mut all, mut known) = (Vec::new(), BTreeSet::new());
    for (key, text) in cluster.pools.values().flat_map(|pool| declarations(pool)) {
        if let Ok(coverage) = Coverage::parse(text)
            && known.insert(key)
        {
            all.push(Commitment { annotation: key.into(), coverage });
        }
    }
    all.sort_by_key(|commitment| commitment.coverage.breadth());
    all
}

/// The pool's declarations that have no effect.
pub fn bad_commitments(cluster: &Snapshot, pool: &Pool) -> Vec<BadCommitment> {
    let all: BTreeMap<_, _> = commitments(cluster).into_iter().map(|it| (it.annotation, it.coverage)).collect();
    let fault = |(key, text): (&str, &str)| {
        let why = match Coverage::parse(text) {
            Err(why) => why,
            Ok(own) => (*all.get(key)? != own).then_some("another NodePool declares it differently")?.into(),
        };
        Some(BadCommitment { annotation: key.into(), why })
    };
    declarations(pool).filter_map(fault).collect()
}

fn declarations(pool: &Pool) -> impl Iterator<Item = (&str, &str)> {
    let from = (Bound::Included(COMMITMENT_PREFIX), Bound::Unbounded);
    let later = pool.object.metadata.annotations.iter().flat_map(move |all| all.range::<str, _>(from));
    later.map(|(key, text)| (key.as_str(), text.as_str())).take_while(|(key, _)| key.starts_with(COMMITMENT_PREFIX))
}

impl Coverage {
    /// From 0 for zonal Reserved Instances to 3 for a Compute Savings Plan.
    pub fn breadth(&self) -> usize {
        match self {
            Self::ReservedInstances { zone, .. } => usize::from(zone.is_none()),
            Self::SavingsPlan { family, .. } => 2 + usize::from(family.is_none()),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split([' ', ',', '\n', '\t']).filter(|word| !word.is_empty());
        let kind = words.next().unwrap_or_default();
        let mut fields = BTreeMap::new();
        for word in words {
            let pair = word.split_once('=').filter(|(_, value)| !value.is_empty());
            let (name, value) = pair.ok_or_else(|| format!("{word:?} is not of the form name=value"))?;
            if fields.insert(name, value).is_some() {
                return Err(format!("{name:?} is given twice"));
            }
        }
        let mut needed = |name: &str| fields.remove(name).ok_or_else(|| format!("{kind} needs {name}="));
        let coverage = match kind {
            "reserved-instances" => {
                let (instance_type, count) = (needed("type")?, needed("count")?);
                if !instance_type.contains('.') {
                    return Err(format!("type {instance_type:?} is not an instance type such as m7i.large"));
                }
                Self::ReservedInstances {
                    instance_type: instance_type.into(),
                    count: count.parse().map_err(|_| format!("count {count:?} is not a whole number"))?,
                    zone: fields.remove("zone").map(Into::into),
                }
            }
            "savings-plan" => {
                let (hourly, discount) = (needed("hourly")?, needed("discount")?);
                let below = |text: &str, end: f64| text.parse().ok().filter(|number| (0.0..end).contains(number));
                let paid: f64 = below(hourly.trim_start_matches('$'), 1e6)
                    .ok_or_else(|| format!("hourly {hourly:?} is not a number of dollars such as 12.50"))?;
                let percent: f64 = (discount.strip_suffix('%').and_then(|number| below(number, 99.0)))
                    .ok_or_else(|| format!("discount {discount:?} is not a percentage below 99, such as 28%"))?;
                let family = fields.remove("family");
                if let Some(family) = family.filter(|family| family.contains('.')) {
                    return Err(format!("family {family:?} is not an instance family such as m7i"));
                }
                Self::SavingsPlan { family: family.map(Into::into), dollars: paid / (1.0 - percent / 100.0) }
            }
            _ => return Err(format!("it starts with {kind:?}, not savings-plan or reserved-instances")),
        };
        fields.keys().next().map_or(Ok(coverage), |name| Err(format!("{kind} takes no {name:?}")))
    }
}
