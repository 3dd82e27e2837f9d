//! A selector term as EC2 filters, in a form that can key a cache.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::Filter;

use crate::api::filter;

/// Every filter must hold, and one value of each.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Query(Vec<(String, Vec<String>)>);

impl Query {
    pub fn tags(tags: &BTreeMap<String, String>) -> Self {
        tags.iter().fold(Self::default(), |query, (key, value)| match value.as_str() {
            "*" => query.and("tag-key", [key]),
            _ => query.and(&format!("tag:{key}"), [value]),
        })
    }

    /// As a filter, an unknown id or name matches nothing instead of failing the call.
    pub fn any_of<'a>(name: &str, values: impl IntoIterator<Item = &'a String>) -> Self {
        Self::default().and(name, values)
    }

    /// No values add no filter.
    pub fn and<'a>(mut self, name: &str, values: impl IntoIterator<Item = &'a String>) -> Self {
        let values: Vec<_> = values.into_iter().cloned().collect();
        if !values.is_empty() {
            self.0.push((name.into(), values));
        }
        self
    }

    /// EC2 answers an empty query with everything, so one must never be sent.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn filters(&self) -> Option<Vec<Filter>> {
        Some(self.0.iter().map(|(name, values)| filter(name, values)).collect())
    }
}

/// A field that a manifest may spell as absent or as empty.
pub fn stated(field: &Option<String>) -> Option<&String> {
    field.as_ref().filter(|text| !text.is_empty())
}
