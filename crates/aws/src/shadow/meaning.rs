//! What a launch template or its user data says, as a flat map in which order, spelling and defaults do not show.

use std::collections::{BTreeMap, BTreeSet};

use joiner_cloud::Difference;

/// A value may be a certificate or a long list.
const LONGEST_SHOWN: usize = 200;

/// By field, and by the item within it that the user has named.
#[derive(Debug, Default)]
pub struct Meaning(BTreeMap<(String, Option<String>), Value>);

#[derive(Debug)]
struct Value {
    text: String,
    is_secret: bool,
}

impl Meaning {
    /// An empty value says nothing.
    pub fn set(&mut self, field: &str, item: Option<&str>, value: impl ToString) {
        self.put(field, item, Value { text: value.to_string(), is_secret: false });
    }

    /// For what may hold a password. The findings are served to whoever can reach the metrics.
    pub fn set_secret(&mut self, field: &str, item: Option<&str>, value: impl ToString) {
        self.put(field, item, Value { text: value.to_string(), is_secret: true });
    }

    pub fn has(&self, field: &str) -> bool {
        self.0.keys().any(|(own, _)| own == field)
    }

    fn put(&mut self, field: &str, item: Option<&str>, value: Value) {
        if !value.text.is_empty() {
            self.0.insert((field.into(), item.map(Into::into)), value);
        }
    }

    /// This one is Joiner's.
    pub fn differences(&self, found: &Self, in_user_data: bool) -> Vec<Difference> {
        let compare = |key: &(String, Option<String>)| {
            let [ours, theirs] = [self, found].map(|it| it.0.get(key));
            let show = |value: &Value, hidden: &str| match value.is_secret {
                true => hidden.to_owned(),
                false => value.text.chars().take(LONGEST_SHOWN).collect(),
            };
            (ours.map(|it| &it.text) != theirs.map(|it| &it.text)).then(|| Difference {
                in_user_data,
                field: key.0.clone(),
                item: key.1.clone(),
                joiner: ours.map(|it| show(it, "a value")),
                found: theirs.map(|it| show(it, if ours.is_some() { "another value" } else { "a value" })),
            })
        };
        BTreeSet::from_iter(self.0.keys().chain(found.0.keys())).into_iter().filter_map(compare).collect()
    }
}
