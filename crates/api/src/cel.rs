//! Parses users' expressions in the Common Expression Language, with the limits that the `cel` crate lacks.
//!
//! Each error completes "an expression with ...".

use std::sync::LazyLock;
use std::thread;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::parser::Parser;
use regex::Regex;

use crate::unwind;

/// The API server's own limit, in bytes.
const LONGEST: usize = 10 * 1024;
/// The parser recurses for each operator of a chain, and limits only brackets.
const MOST_OPERATORS: usize = 1000;
const PARSER_STACK: usize = 64 << 20;
/// Evaluation takes 36 KiB of stack for each level in a debug build, and a thread has 2 MiB.
pub const MOST_LEVELS: u16 = 40;

/// `finish` gets the tree on a stack that is deep enough for it, and must refuse one of over [`MOST_LEVELS`].
pub fn parse<T: Send>(source: &str, finish: impl FnOnce(IdedExpr) -> Result<T, String> + Send) -> Result<T, String> {
    screen(source)?;
    // The parser panics on some syntax errors.
    let work = || unwind::call(|| finish(tree(source)?)).unwrap_or_else(|_| Err("a syntax error".into()));
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, work);
        parser.expect("a thread can be started").join().expect("its panics are caught")
    })
}

pub fn too_complex() -> String {
    format!("more than {MOST_OPERATORS} operators or {MOST_LEVELS} levels of them")
}

fn tree(source: &str) -> Result<IdedExpr, String> {
    let parsed = Parser::new().enable_optional_syntax(true).max_recursion_depth(MOST_LEVELS).parse(source);
    parsed.map_err(|failure| match &failure.errors[0] {
        _ if format!("{failure:?}").contains("Recursion limit") => too_complex(),
        error => format!("a syntax error at line {}, column {}", error.pos.0, error.pos.1),
    })
}

/// Refuses what the parser must not see.
fn screen(source: &str) -> Result<(), String> {
    static OPERAND: LazyLock<Regex> = LazyLock::new(|| {
        let raw = r#"[bB]?[rR](?:'''.*?'''|""".*?"""|'[^']*'|"[^"]*")"#;
        let quoted = r#"'''(?:\\.|.)*?'''|"""(?:\\.|.)*?"""|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"#;
        Regex::new(&format!(r"(?s)//[^\n]*|\s+|({raw}|{quoted}|\w+)")).expect("a constant pattern")
    });
    if source.len() > LONGEST {
        return Err(format!("more than {LONGEST} bytes"));
    }
    let outline = OPERAND.replace_all(source, |found: &regex::Captures| found.get(1).map_or("", |_| "x"));
    if outline.contains(['\'', '"']) {
        Err("a string with no end".into())
    } else if outline.matches(|it| !"x,)]}".contains(it)).count() > MOST_OPERATORS {
        Err(too_complex())
    } else if outline.contains("!!") || outline.contains("--") {
        // The parser reads `!!x` as `!x`, and takes twice as long over it.
        Err("a doubled ! or -".into())
    } else {
        Ok(())
    }
}
