//! Reads an expression by precedence climbing. Errors name the first thing that is not understood.

use smol_str::SmolStr;

use super::Expr;

/// Bounds the depth of the tree, and so the stack that evaluating it takes.
const MOST_DEPTH: usize = 100;

/// Loosest first. Within a level, no operator follows one that it starts with.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">", "in"], &["+", "-"], &["*", "/", "%"]];

/// Each with how many arguments it takes, its receiver included.
const FUNCTIONS: [(&str, usize); 27] = [
    ("has", 1),
    ("size", 1),
    ("quantity", 1),
    ("semver", 1),
    ("int", 1),
    ("string", 1),
    ("startsWith", 2),
    ("endsWith", 2),
    ("contains", 2),
    ("matches", 2),
    ("lowerAscii", 1),
    ("upperAscii", 1),
    ("compareTo", 2),
    ("isGreaterThan", 2),
    ("isLessThan", 2),
    ("asInteger", 1),
    ("add", 2),
    ("sub", 2),
    ("major", 1),
    ("minor", 1),
    ("patch", 1),
    ("orValue", 2),
    ("hasValue", 1),
    ("value", 1),
    ("exists", 3),
    ("all", 3),
    ("bind", 4),
];

type Parsed<T> = Result<T, String>;

struct Parser<'t> {
    rest: &'t str,
    depth: usize,
}

pub(super) fn parse(text: &str) -> Parsed<Expr> {
    let mut parser = Parser { rest: text, depth: 0 };
    let expr = parser.expression()?;
    if parser.peek().is_empty() { Ok(expr) } else { Err(parser.surprise()) }
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

impl<'t> Parser<'t> {
    /// What is left, from the next token on.
    fn peek(&mut self) -> &'t str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, after)| after).trim_start();
        }
        self.rest
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_whole = |after: &&str| !(token.ends_with(is_word) && after.starts_with(is_word));
        self.peek().strip_prefix(token).filter(is_whole).inspect(|&after| self.rest = after).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.surprise()) }
    }

    fn surprise(&mut self) -> String {
        match self.peek() {
            "" => "an early end".into(),
            rest => format!("{:?}", rest.chars().take(20).collect::<String>()),
        }
    }

    fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MOST_DEPTH { Err(format!("more than {MOST_DEPTH} levels of operators")) } else { Ok(()) }
    }

    fn expression(&mut self) -> Parsed<Expr> {
        let depth = self.depth;
        // A bracket takes several frames of this parser.
        (0..4).try_for_each(|_| self.descend())?;
        let mut expr = self.binary(0)?;
        if self.eat("?") {
            let then = self.expression()?;
            self.expect(":")?;
            expr = Expr::Call("?:", vec![expr, then, self.expression()?]);
        }
        self.depth = depth;
        Ok(expr)
    }

    fn binary(&mut self, level: usize) -> Parsed<Expr> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let (depth, mut left) = (self.depth, self.binary(level + 1)?);
        while let Some(&operator) = operators.iter().find(|operator| self.eat(operator)) {
            self.descend()?;
            left = Expr::Call(operator, vec![left, self.binary(level + 1)?]);
        }
        self.depth = depth;
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<Expr> {
        let depth = self.depth;
        let expr = match ["!", "-"].into_iter().find(|operator| self.eat(operator)) {
            Some(operator) => self.descend().and_then(|()| Ok(Expr::Call(operator, vec![self.unary()?]))),
            None => self.member(),
        };
        self.depth = depth;
        expr
    }

    fn member(&mut self) -> Parsed<Expr> {
        let mut expr = self.primary()?;
        while let Some(opening) = [".", "["].into_iter().find(|opening| self.eat(opening)) {
            self.descend()?;
            let access = if self.eat("?") { "[?]" } else { "[]" };
            expr = if opening == "[" {
                let index = self.expression()?;
                self.expect("]")?;
                Expr::Call(access, vec![expr, index])
            } else {
                let name = self.word()?;
                if self.eat("(") {
                    self.call(name, Some(expr))?
                } else {
                    Expr::Call(access, vec![expr, Expr::Text(name.into())])
                }
            };
        }
        Ok(expr)
    }

    fn primary(&mut self) -> Parsed<Expr> {
        if self.eat("(") {
            return self.expression().and_then(|expr| self.expect(")").map(|()| expr));
        }
        if self.eat("[") {
            return self.list("]").map(Expr::List);
        }
        let raw = ["r\"", "r'"].iter().any(|opening| self.peek().starts_with(opening));
        if let Some(quote) = self.rest[usize::from(raw)..].chars().next().filter(|quote| "\"'".contains(*quote)) {
            return self.text(quote, raw).map(Expr::Text);
        }
        match self.word()? {
            "true" => Ok(Expr::Bool(true)),
            "false" => Ok(Expr::Bool(false)),
            word if word.starts_with(|first: char| first.is_ascii_digit()) => {
                word.parse().map(Expr::Int).map_err(|_| format!("the number {word}"))
            }
            word if self.eat("(") => self.call(word, None),
            word => Ok(Expr::Name(word.into())),
        }
    }

    fn word(&mut self) -> Parsed<&'t str> {
        let rest = self.peek();
        let (word, after) = rest.split_at(rest.find(|letter| !is_word(letter)).unwrap_or(rest.len()));
        if word.is_empty() {
            return Err(self.surprise());
        }
        self.rest = after;
        Ok(word)
    }

    fn text(&mut self, quote: char, raw: bool) -> Parsed<SmolStr> {
        let (mut letters, mut text) = (self.rest[usize::from(raw) + 1..].chars(), String::new());
        while let Some(letter) = letters.next() {
            match letter {
                _ if letter == quote => {
                    self.rest = letters.as_str();
                    return Ok(text.into());
                }
                '\\' if !raw => text.push(match letters.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some(own @ ('\\' | '"' | '\'')) => own,
                    _ => return Err("an unusual escape in a string".into()),
                }),
                _ => text.push(letter),
            }
        }
        Err("a string with no end".into())
    }

    fn list(&mut self, closing: &str) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        while !self.eat(closing) {
            items.push(self.expression()?);
            if !self.eat(",") {
                return self.expect(closing).map(|()| items);
            }
        }
        Ok(items)
    }

    fn call(&mut self, name: &str, receiver: Option<Expr>) -> Parsed<Expr> {
        let arguments: Vec<_> = receiver.into_iter().chain(self.list(")")?).collect();
        let known = FUNCTIONS.iter().find(|&&known| known == (name, arguments.len()));
        known.map(|&(name, _)| Expr::Call(name, arguments)).ok_or_else(|| format!("the function {name}"))
    }
}
