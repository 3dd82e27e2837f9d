//! One CEL formula over the facts of an instance type.
//!
//! The `cel` crate has no type checker, so this has one. It admits no loop, so a formula costs no more than its size.

use std::mem::take;
use std::sync::Arc;

use kube_cel::cel::common::ast::operators::{
    ADD, CONDITIONAL, DIVIDE, EQUALS, GREATER, GREATER_EQUALS, IN, LESS, LESS_EQUALS, LOGICAL_AND, LOGICAL_NOT,
    LOGICAL_OR, MODULO, MULTIPLY, NEGATE, NOT_EQUALS, SUBSTRACT,
};
use kube_cel::cel::common::ast::{CallExpr, Expr, LiteralValue};
use kube_cel::cel::extractors::This;
use kube_cel::cel::{Context, IdedExpr, Value};
use regex::{Regex, RegexBuilder};

use crate::{cel, unwind};

/// Nine formulas of this size take a fraction of a second over all of EC2's types, and the catalog waits for them.
const MOST_TERMS: usize = 200;
/// The bytes that a pattern may compile to.
const LARGEST_PATTERN: usize = 1 << 16;

#[derive(Debug, Clone, Copy)]
pub struct Variables<'a> {
    pub instance_type: &'a str,
    pub vcpus: i64,
    pub memory_mib: i64,
    pub default_enis: i64,
    pub ips_per_eni: i64,
    pub max_pods: i64,
}

const INSTANCE_TYPE: &str = "instance_type";
const NUMBERS: [&str; 5] = ["vcpus", "memory_mib", "default_enis", "ips_per_eni", "max_pods"];

pub struct Formula {
    program: IdedExpr,
    functions: Context<'static>,
}

#[derive(Debug, Clone, PartialEq)]
enum Type {
    Int,
    Double,
    Bool,
    String,
    List(Box<Type>),
}

#[derive(Default)]
struct Checker {
    terms: usize,
    /// Each is compiled once, and its call is given its index here.
    patterns: Vec<Regex>,
}

impl Formula {
    /// The error completes "a formula with ...".
    pub fn compile(source: &str) -> Result<Self, String> {
        let (program, patterns) = cel::parse(source, |mut program| {
            let mut checker = Checker::default();
            match checker.check(&mut program, 1)? {
                Type::Int | Type::Double => Ok((program, checker.patterns)),
                other => Err(format!("a result of type {}, and not a number", other.name())),
            }
        })?;
        let mut functions = Context::default();
        let matches = move |This(text): This<Arc<String>>, index: u64| patterns[index as usize].is_match(&text);
        functions.add_function("matches", matches);
        Ok(Self { program, functions })
    }

    /// A fraction is cut off.
    pub fn evaluate(&self, variables: Variables) -> Result<i64, String> {
        let Variables { instance_type, vcpus, memory_mib, default_enis, ips_per_eni, max_pods } = variables;
        let mut scope = self.functions.new_inner_scope();
        scope.add_variable_from_value(INSTANCE_TYPE, instance_type);
        for (name, number) in NUMBERS.into_iter().zip([vcpus, memory_mib, default_enis, ips_per_eni, max_pods]) {
            scope.add_variable_from_value(name, number);
        }
        match unwind::call(|| scope.resolve(&self.program)).map_err(|_| "it overflows")? {
            Ok(Value::Int(number)) => Ok(number),
            Ok(Value::Float(number)) if number.is_finite() => Ok(number as i64),
            Ok(_) => Err("it gives no finite number".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Checker {
    fn check(&mut self, tree: &mut IdedExpr, level: u16) -> Result<Type, String> {
        self.terms += 1;
        if self.terms > MOST_TERMS || level > cel::MOST_LEVELS {
            return Err(format!("more than {MOST_TERMS} terms or {} levels of them", cel::MOST_LEVELS));
        }
        match &mut tree.expr {
            Expr::Literal(LiteralValue::Int(_)) => Ok(Type::Int),
            Expr::Literal(LiteralValue::Double(_)) => Ok(Type::Double),
            Expr::Literal(LiteralValue::Boolean(_)) => Ok(Type::Bool),
            Expr::Literal(LiteralValue::String(_)) => Ok(Type::String),
            Expr::Ident(name) if name == INSTANCE_TYPE => Ok(Type::String),
            Expr::Ident(name) if NUMBERS.contains(&name.as_str()) => Ok(Type::Int),
            Expr::Ident(name) => Err(format!("the name {name}, which is not {INSTANCE_TYPE}, {}", NUMBERS.join(", "))),
            Expr::List(list) if list.optional_indices.is_empty() => {
                match &self.check_all(list.elements.iter_mut(), level)?[..] {
                    [first, rest @ ..] if rest.iter().all(|it| it == first) => Ok(Type::List(first.clone().into())),
                    _ => Err("a list that is empty or has several types".into()),
                }
            }
            Expr::Call(call) => self.check_call(call, level),
            Expr::Comprehension(_) => Err("a loop".into()),
            _ => Err("a value that is no number, string, bool or list".into()),
        }
    }

    fn check_all<'t>(
        &mut self,
        trees: impl Iterator<Item = &'t mut IdedExpr>,
        level: u16,
    ) -> Result<Vec<Type>, String> {
        trees.map(|tree| self.check(tree, level + 1)).collect()
    }

    fn check_call(&mut self, call: &mut CallExpr, level: u16) -> Result<Type, String> {
        use Type::{Bool, Double, Int, List};
        let types = self.check_all(call.target.as_deref_mut().into_iter().chain(&mut call.args), level)?;
        let is_method = call.target.is_some();
        Ok(match (call.func_name.as_str(), &types[..]) {
            ("size", [Type::String | List(_)]) => Int,
            ("startsWith" | "endsWith" | "contains", [Type::String, Type::String]) if is_method => Bool,
            ("matches", [Type::String, Type::String]) if is_method => self.compile_pattern(&mut call.args[0])?,
            (name, _) if is_method => return Err(undefined(name, &types)),
            (ADD | SUBSTRACT | MULTIPLY | DIVIDE | "max" | "min", [a @ (Int | Double), b]) if a == b => a.clone(),
            ("max" | "min", [Int | Double, Int | Double]) => {
                call.args.iter_mut().for_each(make_double);
                Double
            }
            (MODULO, [Int, Int]) => Int,
            (NEGATE, [a @ (Int | Double)]) => a.clone(),
            (EQUALS | NOT_EQUALS, [a, b]) if a == b => Bool,
            (LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, [a @ (Int | Double | Type::String), b]) if a == b => Bool,
            (LOGICAL_AND | LOGICAL_OR, [Bool, Bool]) | (LOGICAL_NOT, [Bool]) => Bool,
            (CONDITIONAL, [Bool, a, b]) if a == b => a.clone(),
            (IN, [a, List(b)]) if a == &**b => Bool,
            ("int", [Int | Double | Type::String]) => Int,
            ("double", [Int | Double | Type::String]) => Double,
            (name, _) => return Err(undefined(name, &types)),
        })
    }

    fn compile_pattern(&mut self, pattern: &mut IdedExpr) -> Result<Type, String> {
        let Expr::Literal(LiteralValue::String(text)) = &pattern.expr else {
            return Err("a pattern that is not spelled out".into());
        };
        let compiled = RegexBuilder::new(text).size_limit(LARGEST_PATTERN).build();
        pattern.expr = Expr::Literal(LiteralValue::UInt((self.patterns.len() as u64).into()));
        self.patterns.push(compiled.map_err(|_| "a pattern that is not valid, or is too large")?);
        Ok(Type::Bool)
    }
}

/// `cel` would answer with whichever argument wins, and then fail on the int in a sum with a double.
fn make_double(tree: &mut IdedExpr) {
    let args = vec![take(tree)];
    tree.expr = Expr::Call(CallExpr { func_name: "double".into(), target: None, args });
}

fn undefined(function: &str, types: &[Type]) -> String {
    let types: Vec<_> = types.iter().map(Type::name).collect();
    format!("{} on ({}), which is not defined", function.replace(['_', '@'], ""), types.join(", "))
}

impl Type {
    fn name(&self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::Double => "double",
            Self::Bool => "bool",
            Self::String => "string",
            Self::List(_) => "list",
        }
    }
}
