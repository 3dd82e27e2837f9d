//! Evaluates an expression for one device. `None` stands for any error.

use std::cmp::Ordering;
use std::rc::Rc;

use itertools::Itertools;
use joiner_api::quantity;
use smol_str::SmolStr;

use super::Expr;
use crate::model::device::{Attribute, Device, look_up};

/// Nested loops over lists could otherwise take for ever.
const MOST_STEPS: u32 = 10_000;
/// Compiling a pattern takes as long as many steps, and longer the more bytes it may compile to.
const STEPS_OF_A_PATTERN: u32 = 100;
const LARGEST_PATTERN: usize = 1 << 20;

#[derive(Clone, PartialEq)]
enum Value {
    Bool(bool),
    Int(i64),
    Text(SmolStr),
    /// In thousandths.
    Quantity(i64),
    Version(Version),
    List(Rc<[Value]>),
    Optional(Option<Rc<Value>>),
    Device,
    /// `device.attributes` or `device.capacity`, and perhaps one of its domains.
    Map(Section, Option<SmolStr>),
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Attributes,
    Capacity,
}

/// Ordered as semantic versions are: a release after its pre-releases, and numeric parts before the others.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    numbers: [i64; 3],
    released: bool,
    pre_release: Vec<Result<u64, SmolStr>>,
}

struct Scope<'d> {
    driver: &'d str,
    device: &'d Device,
    bound: Vec<(SmolStr, Value)>,
    steps: u32,
}

pub(super) fn verdict(expr: &Expr, driver: &str, device: &Device) -> Option<bool> {
    Scope { driver, device, bound: vec![("device".into(), Value::Device)], steps: MOST_STEPS }.truth(expr)
}

impl Scope<'_> {
    fn truth(&mut self, expr: &Expr) -> Option<bool> {
        if let Value::Bool(truth) = self.value(expr)? { Some(truth) } else { None }
    }

    fn value(&mut self, expr: &Expr) -> Option<Value> {
        self.steps = self.steps.checked_sub(1)?;
        match expr {
            Expr::Bool(truth) => Some(Value::Bool(*truth)),
            Expr::Int(number) => Some(Value::Int(*number)),
            Expr::Text(text) => Some(Value::Text(text.clone())),
            Expr::Name(name) => self.bound.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone()),
            Expr::List(items) => {
                let items: Rc<[Value]> = items.iter().map(|item| self.value(item)).collect::<Option<_>>()?;
                items.iter().try_for_each(|item| self.pay_for(item))?;
                Some(Value::List(items))
            }
            Expr::Call(name, arguments) => self.call(name, arguments),
        }
    }

    /// Lists of lists share their items, so a few steps could otherwise build one that takes for ever to compare.
    fn pay_for(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::List(items) => {
                self.steps = self.steps.checked_sub(u32::try_from(items.len()).ok()?)?;
                items.iter().try_for_each(|item| self.pay_for(item))
            }
            Value::Optional(Some(within)) => self.pay_for(within),
            _ => Some(()),
        }
    }

    /// The forms that do not simply evaluate each argument once.
    fn call(&mut self, name: &str, arguments: &[Expr]) -> Option<Value> {
        match (name, arguments) {
            ("||" | "&&", sides) => settle(name == "||", sides.iter().map(|side| self.truth(side))),
            ("?:", [condition, then, otherwise]) => {
                let chosen = if self.truth(condition)? { then } else { otherwise };
                self.value(chosen)
            }
            ("has", [Expr::Call("[]", path)]) => Some(Value::Bool(self.call("[?]", path)? != Value::Optional(None))),
            ("bind", [_, Expr::Name(variable), value, body]) => {
                let value = self.value(value)?;
                self.with(variable, value, |scope| scope.value(body))
            }
            ("exists" | "all", [list, Expr::Name(variable), body]) => {
                let Value::List(items) = self.value(list)? else { return None };
                let truths = items.iter().map(|item| self.with(variable, item.clone(), |scope| scope.truth(body)));
                settle(name == "exists", truths)
            }
            _ => {
                let values: Vec<_> = arguments.iter().map(|argument| self.value(argument)).collect::<Option<_>>()?;
                self.steps = self.steps.checked_sub(if name == "matches" { STEPS_OF_A_PATTERN } else { 0 })?;
                self.apply(name, &values)
            }
        }
    }

    fn with<T>(&mut self, variable: &SmolStr, value: Value, work: impl FnOnce(&mut Self) -> T) -> T {
        self.bound.push((variable.clone(), value));
        let result = work(self);
        self.bound.pop();
        result
    }

    fn apply(&self, name: &str, values: &[Value]) -> Option<Value> {
        use Value::{Bool, Int, List, Map, Optional, Text};
        Some(match (name, values) {
            ("[]" | "[?]", [Optional(within), key]) => {
                Optional(within.as_ref().and_then(|within| self.member(within, key)).map(Rc::new))
            }
            ("[]", [within, key]) => self.member(within, key)?,
            ("[?]", [within, key]) => Optional(self.member(within, key).map(Rc::new)),
            ("in", [item, List(items)]) => Bool(items.contains(item)),
            ("in", [Text(domain), Map(section, None)]) => {
                let is_in = |name: &SmolStr| crate::model::device::qualified(self.driver, name).0 == domain;
                Bool(match section {
                    Section::Attributes => self.device.attributes.keys().any(is_in),
                    Section::Capacity => self.device.capacity.keys().any(is_in),
                })
            }
            ("in", [key, map @ Map(..)]) => Bool(self.member(map, key).is_some()),
            ("orValue", [Optional(value), otherwise]) => value.as_deref().unwrap_or(otherwise).clone(),
            ("hasValue", [Optional(value)]) => Bool(value.is_some()),
            ("value", [Optional(value)]) => value.as_deref()?.clone(),
            ("size", [List(items)]) => Int(items.len() as i64),
            ("==" | "!=", [a, b]) => Bool((a == b) == (name == "==")),
            (_, [only]) => unary(name, only)?,
            (_, [a, b]) => binary(name, a, b)?,
            _ => return None,
        })
    }

    fn member(&self, within: &Value, key: &Value) -> Option<Value> {
        let (device, driver) = (self.device, self.driver);
        match (within, key) {
            (Value::List(items), Value::Int(index)) => items.get(usize::try_from(*index).ok()?).cloned(),
            (Value::Device, Value::Text(field)) => match field.as_str() {
                "driver" => Some(Value::Text(driver.into())),
                "attributes" => Some(Value::Map(Section::Attributes, None)),
                "capacity" => Some(Value::Map(Section::Capacity, None)),
                "allowMultipleAllocations" => Some(Value::Bool(device.allow_multiple_allocations)),
                _ => None,
            },
            // A domain that the device lacks is empty, not missing.
            (Value::Map(section, None), Value::Text(domain)) => Some(Value::Map(*section, Some(domain.clone()))),
            (Value::Map(Section::Attributes, Some(domain)), Value::Text(name)) => {
                attribute(look_up(&device.attributes, driver, (domain, name))?)
            }
            (Value::Map(Section::Capacity, Some(domain)), Value::Text(name)) => {
                Some(Value::Quantity(look_up(&device.capacity, driver, (domain, name))?.value.0))
            }
            _ => None,
        }
    }
}

/// One `decisive` answer settles it, whatever errors the others have.
fn settle(decisive: bool, truths: impl Iterator<Item = Option<bool>>) -> Option<Value> {
    let mut failed = false;
    for truth in truths {
        if truth == Some(decisive) {
            return Some(Value::Bool(decisive));
        }
        failed |= truth.is_none();
    }
    (!failed).then_some(Value::Bool(!decisive))
}

fn attribute(attribute: &Attribute) -> Option<Value> {
    let plain = attribute.int.map(Value::Int).or(attribute.bool.map(Value::Bool));
    plain.or_else(|| attribute.string.clone().map(Value::Text)).or_else(|| version(attribute.version.as_ref()?))
}

fn version(text: &str) -> Option<Value> {
    let text = text.split_once('+').map_or(text, |(before, _)| before);
    let (core, pre_release) = text.split_once('-').unwrap_or((text, ""));
    let [major, minor, patch] = core.split('.').collect_array()?.map(|number| number.parse().ok());
    Some(Value::Version(Version {
        numbers: [major?, minor?, patch?],
        released: pre_release.is_empty(),
        pre_release: pre_release.split_terminator('.').map(|part| part.parse().map_err(|_| part.into())).collect(),
    }))
}

fn unary(name: &str, value: &Value) -> Option<Value> {
    use Value::{Bool, Int, Quantity, Text, Version};
    Some(match (name, value) {
        ("!", Bool(truth)) => Bool(!truth),
        ("-", Int(number)) => Int(number.checked_neg()?),
        ("size", Text(text)) => Int(text.chars().count() as i64),
        ("quantity", Text(text)) => Quantity(quantity::parse_milli(text).ok()?),
        ("semver", Text(text)) => version(text)?,
        ("int", Int(_)) | ("string", Text(_)) => value.clone(),
        ("int", Text(text)) => Int(text.parse().ok()?),
        ("string", Int(number)) => Text(number.to_string().into()),
        ("lowerAscii", Text(text)) => Text(text.to_ascii_lowercase().into()),
        ("upperAscii", Text(text)) => Text(text.to_ascii_uppercase().into()),
        ("asInteger", Quantity(milli)) if milli % 1000 == 0 => Int(milli / 1000),
        ("major", Version(version)) => Int(version.numbers[0]),
        ("minor", Version(version)) => Int(version.numbers[1]),
        ("patch", Version(version)) => Int(version.numbers[2]),
        _ => return None,
    })
}

fn binary(name: &str, a: &Value, b: &Value) -> Option<Value> {
    use Value::{Bool, Int, Quantity, Text};
    /// Doubling a text again and again must not take all memory.
    const LONGEST_TEXT: usize = 4096;
    Some(match (name, a, b) {
        ("+", Int(a), Int(b)) => Int(a.checked_add(*b)?),
        ("-", Int(a), Int(b)) => Int(a.checked_sub(*b)?),
        ("*", Int(a), Int(b)) => Int(a.checked_mul(*b)?),
        ("/", Int(a), Int(b)) => Int(a.checked_div(*b)?),
        ("%", Int(a), Int(b)) => Int(a.checked_rem(*b)?),
        ("+", Text(a), Text(b)) if a.len() + b.len() <= LONGEST_TEXT => Text(format!("{a}{b}").into()),
        ("add", Quantity(a), Quantity(b)) => Quantity(a.checked_add(*b)?),
        ("sub", Quantity(a), Quantity(b)) => Quantity(a.checked_sub(*b)?),
        ("startsWith", Text(text), Text(part)) => Bool(text.starts_with(part.as_str())),
        ("endsWith", Text(text), Text(part)) => Bool(text.ends_with(part.as_str())),
        ("contains", Text(text), Text(part)) => Bool(text.contains(part.as_str())),
        ("matches", Text(text), Text(pattern)) => {
            Bool(regex::RegexBuilder::new(pattern).size_limit(LARGEST_PATTERN).build().ok()?.is_match(text))
        }
        ("compareTo", ..) => Int(compare(a, b)? as i64),
        ("<" | "isLessThan", ..) => Bool(compare(a, b)?.is_lt()),
        (">" | "isGreaterThan", ..) => Bool(compare(a, b)?.is_gt()),
        ("<=", ..) => Bool(compare(a, b)?.is_le()),
        (">=", ..) => Bool(compare(a, b)?.is_ge()),
        _ => return None,
    })
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) | (Value::Quantity(a), Value::Quantity(b)) => Some(a.cmp(b)),
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Version(a), Value::Version(b)) => Some(a.cmp(b)),
        _ => None,
    }
}
