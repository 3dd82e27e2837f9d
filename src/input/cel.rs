//! As much of CEL as the CRDs' rules use, so that a file is judged by the very rules that the API server would apply.

mod parse;

use std::cmp::Ordering;

use regex::Regex;
use serde_json::Value;

use self::parse::Expr;

pub struct Rule(Expr);

impl Rule {
    /// `None` for a rule about a change, which needs the object as it was before.
    pub fn parse(text: &str) -> Option<Self> {
        parse::expression(text).filter(|_| !text.contains("oldSelf")).map(Self)
    }

    /// A rule that cannot be evaluated, as `int('x')` cannot, does not hold.
    pub fn holds(&self, value: &Value) -> bool {
        evaluate(&self.0, &Scope { name: "self", value, outer: None }) == Some(Value::Bool(true))
    }

    /// Whether it has the form `self.all(..)`.
    pub fn is_about_each(&self) -> bool {
        matches!(&self.0, Expr::Call(name, _) if name == "all")
    }
}

struct Scope<'a> {
    name: &'a str,
    value: &'a Value,
    outer: Option<&'a Scope<'a>>,
}

/// `None` is CEL's error.
fn evaluate(expr: &Expr, scope: &Scope) -> Option<Value> {
    let of = |expr| evaluate(expr, scope);
    match expr {
        Expr::Literal(value) => Some(value.clone()),
        Expr::Name(name) => {
            std::iter::successors(Some(scope), |it| it.outer).find(|it| it.name == name).map(|it| it.value.clone())
        }
        Expr::List(items) => items.iter().map(of).collect(),
        Expr::Call(name, arguments) => match (name.as_str(), &arguments[..]) {
            ("has", [Expr::Call(_, parts)]) => {
                Some(of(parts.first()?)?.get(of(parts.get(1)?)?.as_str()?).is_some().into())
            }
            ("?", [test, yes, no]) => of(if of(test)?.as_bool()? { yes } else { no }),
            ("||" | "&&", [left, right]) => {
                let (decisive, left) = (Some(Value::Bool(name == "||")), of(left));
                if left == decisive {
                    left
                } else {
                    of(right).filter(|right| left.is_some() || Some(right) == decisive.as_ref())
                }
            }
            ("all" | "exists" | "exists_one" | "filter", [range, Expr::Name(variable), test]) => {
                let items: Vec<Value> = match of(range)? {
                    Value::Array(items) => items,
                    other => other.as_object()?.keys().map(|key| key.as_str().into()).collect(),
                };
                let (all, mut passed) = (items.len(), Vec::new());
                for value in items {
                    let passes =
                        evaluate(test, &Scope { name: variable, value: &value, outer: Some(scope) })?.as_bool()?;
                    passed.extend(passes.then_some(value));
                }
                Some(match name.as_str() {
                    "all" => (passed.len() == all).into(),
                    "exists" => (!passed.is_empty()).into(),
                    "exists_one" => (passed.len() == 1).into(),
                    _ => passed.into(),
                })
            }
            _ => call(name, &arguments.iter().map(of).collect::<Option<Vec<_>>>()?),
        },
    }
}

fn call(name: &str, arguments: &[Value]) -> Option<Value> {
    use Value::{Array, Bool, Object, String};
    let order = |a: &Value, b: &Value| a.as_f64()?.partial_cmp(&b.as_f64()?);
    Some(match (name, arguments) {
        ("!", [Bool(value)]) => (!value).into(),
        ("==", [a, b]) => (a == b).into(),
        ("!=", [a, b]) => (a != b).into(),
        ("<", [a, b]) => order(a, b).map(Ordering::is_lt)?.into(),
        ("<=", [a, b]) => order(a, b).map(Ordering::is_le)?.into(),
        (">", [a, b]) => order(a, b).map(Ordering::is_gt)?.into(),
        (">=", [a, b]) => order(a, b).map(Ordering::is_ge)?.into(),
        ("+", [String(a), String(b)]) => format!("{a}{b}").into(),
        ("+", [a, b]) => a.as_i64()?.checked_add(b.as_i64()?)?.into(),
        ("in", [item, Array(items)]) => items.contains(item).into(),
        ("in", [String(key), Object(entries)]) => entries.contains_key(key).into(),
        ("[", [Object(entries), String(key)]) => entries.get(key)?.clone(),
        ("[", [Array(items), index]) => items.get(usize::try_from(index.as_u64()?).ok()?)?.clone(),
        ("size", [Array(items)]) => items.len().into(),
        ("size", [Object(entries)]) => entries.len().into(),
        ("size", [String(text)]) => text.chars().count().into(),
        ("int", [String(text)]) => text.parse::<i64>().ok()?.into(),
        ("lowerAscii", [String(text)]) => text.to_ascii_lowercase().into(),
        ("contains", [String(text), String(part)]) => text.contains(part).into(),
        ("startsWith", [String(text), String(start)]) => text.starts_with(start).into(),
        ("endsWith", [String(text), String(end)]) => text.ends_with(end).into(),
        ("matches", [String(text), String(pattern)]) => Regex::new(pattern).ok()?.is_match(text).into(),
        ("find", [String(text), String(pattern)]) => {
            Regex::new(pattern).ok()?.find(text).map_or("", |it| it.as_str()).into()
        }
        _ => return None,
    })
}
