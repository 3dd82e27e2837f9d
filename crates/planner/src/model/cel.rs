//! The part of the Common Expression Language that device selectors use.
//!
//! An expression outside it is refused when it is read, so no pod is planned on a guess at what it means.

mod eval;
mod parse;

use serde::Deserialize;
use smol_str::SmolStr;

use super::device::Device;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Spelled")]
pub(crate) struct DeviceSelector(Result<Expr, String>);

#[derive(Deserialize)]
struct Spelled {
    cel: Option<Cel>,
}

#[derive(Deserialize)]
struct Cel {
    expression: String,
}

#[derive(Debug, Clone, PartialEq)]
enum Expr {
    Bool(bool),
    Int(i64),
    Text(SmolStr),
    Name(SmolStr),
    List(Vec<Expr>),
    /// An operator, function or method, whose receiver is the first argument.
    Call(&'static str, Vec<Expr>),
}

impl From<Spelled> for DeviceSelector {
    fn from(spelled: Spelled) -> Self {
        Self(spelled.cel.ok_or_else(|| "no CEL expression".into()).and_then(|cel| parse::parse(&cel.expression)))
    }
}

impl DeviceSelector {
    /// What in the expression is not understood.
    pub fn fault(&self) -> Option<&str> {
        self.0.as_ref().err().map(String::as_str)
    }

    /// `None` where evaluation fails, as for an attribute that the device lacks.
    pub fn selects(&self, driver: &str, device: &Device) -> Option<bool> {
        eval::verdict(self.0.as_ref().ok()?, driver, device)
    }
}
