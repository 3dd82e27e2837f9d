//! Parses a selector with `cel`, and rewrites it where that crate differs from Kubernetes or sets no limit.
//!
//! Each error completes "a CEL selector with ...".

use std::mem::take;

use joiner_api::cel;
use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::operators::{
    ADD, EQUALS, INDEX, LOGICAL_AND, LOGICAL_OR, NOT_EQUALS, OPT_INDEX, OPT_SELECT,
};
use kube_cel::cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, MapExpr};

use super::runtime::{BIND, BUDGET, METERED, OR_NULL, ORDERED, STEP, call, has_function, node, text, without_build};

/// One call of these can take all memory.
const UNBOUNDED: [&str; 2] = ["lists.range", "format"];
const SECTIONS: [&str; 2] = ["attributes", "capacity"];

pub fn compile(source: &str) -> Result<IdedExpr, String> {
    cel::parse(source, |mut program| {
        rewrite(&mut program)?;
        if levels(&mut program) > cel::MOST_LEVELS { Err(cel::too_complex()) } else { Ok(program) }
    })
}

/// Whatever can make or copy a large value is metered, and so is each turn of a loop.
fn rewrite(tree: &mut IdedExpr) -> Result<(), String> {
    if let Expr::Call(it) = &mut tree.expr {
        resolve_function(it)?;
        mend_arguments(it)?;
    }
    let is_bind = matches!(&tree.expr, Expr::Call(it) if it.func_name == BIND);
    children(tree).into_iter().skip(is_bind.into()).try_for_each(rewrite)?;
    let price = price(tree);
    *tree = match take(&mut tree.expr) {
        // `cel` takes a field of anything but a map for `false`, and fails on `.?` where the field is missing.
        Expr::Select(it) if it.test => call("hasValue", [call(OPT_INDEX, [*it.operand, text(&it.field)])]),
        Expr::Select(it) => index(*it.operand, text(&it.field)),
        Expr::Call(it) if it.func_name == OPT_SELECT => call(OPT_INDEX, it.args),
        Expr::Call(mut it) if it.func_name == INDEX => index(take(&mut it.args[0]), take(&mut it.args[1])),
        Expr::Call(it) if is_operator(&it.func_name) && it.func_name != ADD => node(Expr::Call(it)),
        Expr::Comprehension(it) => comprehension(*it),
        Expr::Ident(name) if name == "device" || name.starts_with('@') => node(Expr::Ident(name)),
        Expr::Struct(it) => return Err(format!("the message {}", it.type_name)),
        literal @ Expr::Literal(_) => node(literal),
        other => metered(price, node(other)),
    };
    Ok(())
}

fn is_operator(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '.') && !name.starts_with(BIND)
}

/// Tells `math.abs(x)` from a method of `math`, and refuses a function that is not there.
fn resolve_function(it: &mut CallExpr) -> Result<(), String> {
    if let Some(Expr::Ident(space)) = it.target.as_ref().map(|target| &target.expr) {
        let name = format!("{space}.{}", it.func_name);
        if name == "cel.bind" && it.args.len() == 3 {
            (it.func_name, it.target) = (BIND.into(), None);
        } else if has_function(&name) {
            (it.func_name, it.target) = (name, None);
        }
    }
    let name = it.func_name.as_str();
    let is_known = is_operator(name) || (has_function(name) && !UNBOUNDED.contains(&name));
    if is_known { Ok(()) } else { Err(format!("the function {name}")) }
}

fn mend_arguments(it: &mut CallExpr) -> Result<(), String> {
    match (it.func_name.as_str(), &mut it.args[..]) {
        // `cel` takes any two of them for different.
        (EQUALS | NOT_EQUALS, sides) if sides.iter().any(is_optional) => return Err("a comparison of optionals".into()),
        ("semver", [version, ..]) => {
            if let Expr::Literal(LiteralValue::String(spelled)) = &version.expr {
                *version = text(without_build(spelled));
            }
        }
        // `index` knows a section only by how it is spelled.
        (BIND, [name, section, body]) if is_section(section) => substitute(body, &name.expr, section),
        _ => {}
    }
    Ok(())
}

fn is_optional(tree: &IdedExpr) -> bool {
    match &tree.expr {
        Expr::Call(it) if [OPT_SELECT, OPT_INDEX].contains(&it.func_name.as_str()) => true,
        Expr::Call(it) => it.target.as_ref().is_some_and(|space| space.expr == Expr::Ident("optional".into())),
        _ => false,
    }
}

fn is_section(tree: &IdedExpr) -> bool {
    let Expr::Select(it) = &tree.expr else { return false };
    !it.test && it.operand.expr == Expr::Ident("device".into()) && SECTIONS.contains(&it.field.as_str())
}

/// Stops where the name is bound anew.
fn substitute(tree: &mut IdedExpr, name: &Expr, value: &IdedExpr) {
    match &tree.expr {
        found if found == name => *tree = value.clone(),
        Expr::Comprehension(it) if Expr::Ident(it.iter_var.clone()) == *name => {}
        Expr::Call(it) if it.func_name == "bind" && it.args.first().is_some_and(|bound| bound.expr == *name) => {}
        _ => children(tree).into_iter().for_each(|child| substitute(child, name, value)),
    }
}

/// A domain that a device lacks is empty, not missing.
fn index(within: IdedExpr, key: IdedExpr) -> IdedExpr {
    match &within.expr {
        Expr::Call(it) if it.func_name == INDEX && SECTIONS.map(text).contains(&it.args[1]) => {
            call("orValue", [call(OPT_INDEX, [within, key]), node(Expr::Map(MapExpr::default()))])
        }
        _ => call(INDEX, [within, key]),
    }
}

fn comprehension(mut it: ComprehensionExpr) -> IdedExpr {
    it.loop_cond = metered(price(&mut it.loop_step), it.loop_cond);
    // `cel` visits a map's keys in an order that differs from run to run.
    it.iter_range = call(ORDERED, [it.iter_range]);
    // It also ends `exists` and `all` at an error, which a later item may overrule. Null carries the error to the end.
    if matches!(&it.loop_step.expr, Expr::Call(step) if [LOGICAL_OR, LOGICAL_AND].contains(&step.func_name.as_str())) {
        it.loop_step = call(OR_NULL, [it.loop_step]);
        it.result = call(LOGICAL_AND, [it.result, node(Expr::Literal(LiteralValue::Boolean(true.into())))]);
    }
    node(Expr::Comprehension(it.into()))
}

fn metered(price: usize, tree: IdedExpr) -> IdedExpr {
    call(METERED, [node(Expr::Literal(LiteralValue::UInt((price as u64).into()))), tree])
}

/// What one evaluation costs, apart from what is metered within it.
fn price(tree: &mut IdedExpr) -> usize {
    let own = match &tree.expr {
        Expr::Call(it) if it.func_name == METERED => return STEP,
        // These compile a pattern, and the last two put no useful limit on its size.
        Expr::Call(it) if it.func_name == "matches" => BUDGET / 100,
        Expr::Call(it) if it.func_name == "find" || it.func_name == "findAll" => BUDGET / 10,
        _ => STEP,
    };
    own + children(tree).into_iter().map(price).sum::<usize>()
}

fn levels(tree: &mut IdedExpr) -> u16 {
    1 + children(tree).into_iter().map(levels).max().unwrap_or(0)
}

fn children(tree: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut tree.expr {
        Expr::Call(it) => it.target.as_deref_mut().into_iter().chain(&mut it.args).collect(),
        Expr::Comprehension(it) => {
            let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } = &mut **it;
            vec![iter_range, accu_init, loop_cond, loop_step, result]
        }
        Expr::List(it) => it.elements.iter_mut().collect(),
        Expr::Map(it) => (it.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Select(it) => vec![&mut it.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}
