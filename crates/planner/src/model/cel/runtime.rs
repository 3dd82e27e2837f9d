//! Evaluates a compiled selector with Kubernetes' functions, and with the limit on cost that `cel` lacks.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr, LiteralValue};
use kube_cel::cel::extractors::{Identifier, This};
use kube_cel::cel::objects::OptionalValue;
use kube_cel::cel::{Context, ExecutionError, FunctionContext, IdedExpr, ResolveResult, Value};
use regex::RegexBuilder;

use crate::unwind;

// No selector can spell these names.
pub const METERED: &str = "@metered";
pub const ORDERED: &str = "@ordered";
pub const OR_NULL: &str = "@or_null";
pub const BIND: &str = "@bind";

/// What one step or one value costs, where a byte of text costs 1.
pub const STEP: usize = 16;
/// Some 15,000 steps for each device. Nested loops could otherwise take for ever.
pub const BUDGET: usize = 250_000;
/// Functions such as `distinct` and `replace` take time or memory by the square of these.
const LARGEST_VALUE: usize = 32_000;
const LONGEST_TEXT: usize = 4096;
/// The bytes that a pattern may compile to, which bound the time that compiling takes.
const LARGEST_PATTERN: usize = 1 << 20;

thread_local! {
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    context.add_function(METERED, metered);
    context.add_function(ORDERED, ordered);
    context.add_function(OR_NULL, or_null);
    context.add_function(BIND, bind);
    context.add_function("matches", matches);
    context
});

/// `None` for any error. The libraries panic on some, such as a quantity that overflows.
pub fn evaluate(program: &IdedExpr, device: Value) -> Option<bool> {
    let mut scope = FUNCTIONS.new_inner_scope();
    scope.add_variable_from_value("device", device);
    SPENT.set(0);
    match unwind::call(|| scope.resolve(program)) {
        Ok(Ok(Value::Bool(truth))) if SPENT.get() <= BUDGET => Some(truth),
        _ => None,
    }
}

/// A quantity or a version, whose types `kube-cel` keeps private.
pub fn construct(function: &str, from: &str) -> Option<Value> {
    FUNCTIONS.resolve(&call(function, [text(from)])).ok()
}

/// `kube-cel` compares versions by their build metadata too, which Kubernetes ignores.
pub fn without_build(version: &str) -> &str {
    version.split_once('+').map_or(version, |(version, _)| version)
}

/// The registry is private, so this makes a call whose argument fails, and sees which name is blamed.
pub fn has_function(name: &str) -> bool {
    FUNCTIONS.resolve(&call(name, [node(Expr::Ident("@".into()))])) != Err(ExecutionError::undeclared_reference(name))
}

pub fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub fn call(function: &str, args: impl Into<Vec<IdedExpr>>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.into(), target: None, args: args.into() }))
}

pub fn text(text: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(text.into())))
}

/// Pays the price, evaluates the second argument, and pays for its value.
fn metered(call: &FunctionContext, price: u64) -> ResolveResult {
    let pay = |amount: usize| {
        SPENT.set(SPENT.get().saturating_add(amount));
        if SPENT.get() <= BUDGET { Ok(()) } else { Err(call.error("it costs too much")) }
    };
    pay(price as usize)?;
    let value = call.ptx.resolve(&call.args[1])?;
    pay(Some(size(&value, 1)).filter(|size| *size <= LARGEST_VALUE).unwrap_or(BUDGET))?;
    Ok(value)
}

/// What is nested deeper counts for more, which bounds the stack that copying it takes.
fn size(value: &Value, level: usize) -> usize {
    let inner = |value| size(value, level + 1);
    let content = match value {
        Value::String(text) if text.len() > LONGEST_TEXT => BUDGET,
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(items) => items.iter().map(inner).sum(),
        Value::Map(entries) => entries.map.iter().map(|(key, it)| size(&key.into(), 0) + inner(it)).sum(),
        Value::Opaque(it) => it.downcast_ref().and_then(OptionalValue::value).map_or(0, inner),
        _ => 0,
    };
    STEP * level + content
}

fn ordered(range: Value) -> ResolveResult {
    let Value::Map(entries) = range else { return Ok(range) };
    Ok(entries.map.keys().sorted().map(Value::from).collect_vec().into())
}

fn or_null(call: &FunctionContext) -> ResolveResult {
    Ok(call.ptx.resolve(&call.args[0]).unwrap_or(Value::Null))
}

fn bind(call: &FunctionContext, Identifier(name): Identifier, value: Value) -> ResolveResult {
    let mut scope = call.ptx.new_inner_scope();
    scope.add_variable_from_value(name.as_str(), value);
    scope.resolve(&call.args[2])
}

fn matches(call: &FunctionContext, This(text): This<Arc<String>>, pattern: Arc<String>) -> ResolveResult {
    let pattern = RegexBuilder::new(&pattern).size_limit(LARGEST_PATTERN).build().map_err(|error| call.error(error))?;
    Ok(pattern.is_match(&text).into())
}
