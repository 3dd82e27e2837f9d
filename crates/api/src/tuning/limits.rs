//! The groups that a pool shares limits with.
//!
//! `limit-group` lists names. `limit-group-max` is `cpu=1000,nodes=50` for each of them, or gives each its own:
//! `gpus: nvidia.com/gpu=8; all: dollars-per-hour=25`.

use std::collections::BTreeMap;
use std::str::FromStr;

use smol_str::SmolStr;

use super::values::decimal;
use super::{BadValue, LIMIT_GROUP, LIMIT_GROUP_MAX, Reader, entries};
use crate::{Resources, resources};

pub const DOLLARS_PER_HOUR: &str = "dollars-per-hour";

#[derive(Debug, Clone, PartialEq)]
pub struct LimitGroup {
    /// A DNS label.
    pub name: SmolStr,
    /// What this pool states. It may leave that to the group's other pools.
    pub max: GroupMax,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GroupMax {
    /// As in a pool's `limits`: the key `nodes` counts nodes, and an absent key has no limit.
    pub resources: Resources,
    pub dollars_per_hour: Option<f64>,
}

impl GroupMax {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.dollars_per_hour.is_none()
    }

    /// Keeps the smaller of each limit.
    pub fn tighten(&mut self, other: &Self) {
        for (name, amount) in other.resources.iter() {
            self.resources.set(name.clone(), self.resources.stated(name).map_or(amount, |own| own.min(amount)));
        }
        self.dollars_per_hour = self.dollars_per_hour.into_iter().chain(other.dollars_per_hour).reduce(f64::min);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{entry:?}: {cause}")]
pub struct BadLimit {
    pub entry: String,
    pub cause: String,
}

/// Unlike an annotation, a setting is refused whole for one bad entry.
impl FromStr for GroupMax {
    type Err = BadLimit;

    fn from_str(text: &str) -> Result<Self, BadLimit> {
        let mut max = Self::default();
        for entry in entries(text, ',') {
            max.tighten(&parse_limit(entry).map_err(|cause| BadLimit { entry: entry.into(), cause })?);
        }
        Ok(max)
    }
}

pub(super) fn read(reader: &mut Reader) -> Vec<LimitGroup> {
    let names = reader.list(LIMIT_GROUP, parse_name);
    let mut groups: BTreeMap<_, _> = names.into_iter().map(|name| (name, GroupMax::default())).collect();
    for section in entries(reader.get(LIMIT_GROUP_MAX).unwrap_or_default(), ';') {
        let (only, limits) = section.split_once(':').map_or((None, section), |(name, rest)| (Some(name.trim()), rest));
        let is_meant = |name: &SmolStr| only.is_none_or(|only| only == name.as_str());
        if !groups.keys().any(is_meant) {
            reader.bad.push(BadValue::new(LIMIT_GROUP_MAX, section, format!("{LIMIT_GROUP} does not name its group")));
            continue;
        }
        for limit in entries(limits, ',').filter_map(|entry| reader.keep(LIMIT_GROUP_MAX, entry, parse_limit(entry))) {
            groups.iter_mut().filter(|(name, _)| is_meant(name)).for_each(|(_, max)| max.tighten(&limit));
        }
    }
    groups.into_iter().map(|(name, max)| LimitGroup { name, max }).collect()
}

fn parse_name(text: &str) -> Result<SmolStr, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    let is_label = is_plain && text.len() <= 63 && !text.starts_with('-') && !text.ends_with('-');
    if is_label {
        Ok(text.into())
    } else {
        Err("a name is up to 63 lower-case letters, digits and inner dashes".into())
    }
}

fn parse_limit(text: &str) -> Result<GroupMax, String> {
    let (name, amount) = text.split_once('=').ok_or("it is not a limit such as cpu=1000")?;
    let (name, amount) = (name.trim(), amount.trim());
    if name == DOLLARS_PER_HOUR {
        let dollars = decimal(amount.strip_prefix('$').unwrap_or(amount)).ok_or("it is not a number of dollars")?;
        return Ok(GroupMax { dollars_per_hour: Some(dollars), ..GroupMax::default() });
    }
    let native = [resources::CPU, resources::MEMORY, resources::PODS, resources::EPHEMERAL_STORAGE, resources::NODES];
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    // Any other name would cap something that no node has.
    if !is_plain || !(native.contains(&name) || name.contains('/') || resources::is_huge_pages(name)) {
        return Err(format!("it does not name a resource such as cpu, nvidia.com/gpu, nodes or {DOLLARS_PER_HOUR}"));
    }
    let amount = resources::parse_amount(name, amount).ok().filter(|amount| *amount >= 0);
    let amount = amount.ok_or("its amount is not a quantity such as 50 or 4Ti")?;
    Ok(GroupMax { resources: [(name, amount)].into_iter().collect(), dollars_per_hour: None })
}
