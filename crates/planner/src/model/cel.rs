//! Device selectors, which are written in the Common Expression Language.
//!
//! One that cannot be evaluated as Kubernetes would is refused, so no pod is planned on a guess at what it means.

mod compile;
mod runtime;

use std::collections::HashMap;
use std::sync::OnceLock;

use joiner_api::instance_type::UNKNOWN_VALUE;
use joiner_api::quantity;
use kube_cel::cel::{IdedExpr, Value};
use serde::Deserialize;
use smol_str::SmolStr;

use super::device::{Attribute, Capacity, Device, qualified};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceSelector {
    cel: Option<Cel>,
    /// Compiled on first use, which for most allocated claims never comes.
    #[serde(skip)]
    program: OnceLock<Result<IdedExpr, String>>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Cel {
    expression: String,
}

impl PartialEq for DeviceSelector {
    fn eq(&self, other: &Self) -> bool {
        self.cel == other.cel
    }
}

impl DeviceSelector {
    /// What in the expression is not understood.
    pub fn fault(&self) -> Option<&str> {
        self.program().as_ref().err().map(String::as_str)
    }

    /// `None` where evaluation fails, as for an attribute that the device lacks.
    pub fn selects(&self, driver: &str, device: &Device) -> Option<bool> {
        let (program, text) = (self.program().as_ref().ok()?, &self.cel.as_ref()?.expression);
        let mut fields: HashMap<_, Value> = HashMap::from([
            ("driver", driver.into()),
            ("allowMultipleAllocations", device.allow_multiple_allocations.into()),
        ]);
        // Converting these takes longer than most selectors do.
        if text.contains("attributes") {
            fields.insert("attributes", by_domain(driver, &device.attributes, attribute));
        }
        if text.contains("capacity") {
            fields.insert("capacity", by_domain(driver, &device.capacity, capacity));
        }
        runtime::evaluate(program, fields.into())
    }

    fn program(&self) -> &Result<IdedExpr, String> {
        self.program.get_or_init(|| compile::compile(&self.cel.as_ref().ok_or("no CEL expression")?.expression))
    }
}

fn by_domain<'d, T: 'd>(
    driver: &'d str,
    entries: impl IntoIterator<Item = (&'d SmolStr, &'d T)>,
    convert: fn(&T) -> Option<Value>,
) -> Value {
    let mut domains: HashMap<&str, HashMap<&str, Value>> = HashMap::new();
    for (name, entry) in entries {
        let (domain, name) = qualified(driver, name);
        domains.entry(domain).or_default().extend(convert(entry).map(|value| (name, value)));
    }
    domains.into()
}

fn attribute(attribute: &Attribute) -> Option<Value> {
    let plain = attribute.int.map(Value::Int).or(attribute.bool.map(Value::Bool));
    let version = || runtime::construct("semver", runtime::without_build(attribute.version.as_ref()?));
    let text = attribute.string.as_deref().filter(|text| !text.starts_with(UNKNOWN_VALUE));
    plain.or_else(|| text.map(Value::from)).or_else(version)
}

fn capacity(capacity: &Capacity) -> Option<Value> {
    runtime::construct("quantity", &quantity::format_milli(capacity.value.0))
}
