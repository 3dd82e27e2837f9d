//! CEL's grammar. Operators and methods all become calls, with the receiver first.

use std::iter::Peekable;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

pub enum Expr {
    Literal(Value),
    Name(String),
    List(Vec<Expr>),
    Call(String, Vec<Expr>),
}

/// From the loosest to the tightest.
const BINARY: [&[&str]; 4] = [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">", "in"], &["+"]];

pub fn expression(text: &str) -> Option<Expr> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"'[^']*'|[A-Za-z0-9_]+|\|\||&&|[=!<>]=|[^ \n]").expect("a constant pattern"));
    let tokens: Vec<_> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
    let mut parser = Parser(tokens.into_iter().peekable());
    parser.conditional().filter(|_| parser.0.next().is_none())
}

struct Parser<'a>(Peekable<std::vec::IntoIter<&'a str>>);

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.next_if(|next| *next == token).is_some()
    }

    fn conditional(&mut self) -> Option<Expr> {
        let test = self.binary(0)?;
        if !self.eat("?") {
            return Some(test);
        }
        let yes = self.before(":")?;
        Some(Expr::Call("?".into(), vec![test, yes, self.conditional()?]))
    }

    fn before(&mut self, end: &str) -> Option<Expr> {
        self.conditional().filter(|_| self.eat(end))
    }

    fn binary(&mut self, level: usize) -> Option<Expr> {
        let Some(operators) = BINARY.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = self.0.next_if(|next| operators.contains(next)) {
            left = Expr::Call(operator.into(), vec![left, self.binary(level + 1)?]);
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Expr> {
        if self.eat("!") {
            return Some(Expr::Call("!".into(), vec![self.unary()?]));
        }
        let mut expr = self.primary()?;
        loop {
            expr = if self.eat("[") {
                Expr::Call("[".into(), vec![expr, self.before("]")?])
            } else if self.eat(".") {
                let name = self.0.next()?;
                match self.eat("(") {
                    true => Expr::Call(name.into(), [expr].into_iter().chain(self.items(")")?).collect()),
                    false => Expr::Call("[".into(), vec![expr, Expr::Literal(name.into())]),
                }
            } else {
                return Some(expr);
            };
        }
    }

    fn primary(&mut self) -> Option<Expr> {
        Some(match self.0.next()? {
            "(" => self.before(")")?,
            "[" => Expr::List(self.items("]")?),
            text if text.starts_with('\'') => Expr::Literal(text.trim_matches('\'').into()),
            name if self.eat("(") => Expr::Call(name.into(), self.items(")")?),
            word => word.parse().map_or_else(|_| Expr::Name(word.into()), Expr::Literal),
        })
    }

    fn items(&mut self, end: &str) -> Option<Vec<Expr>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(self.conditional()?);
            self.eat(",");
        }
        Some(items)
    }
}
