//! How a command's answer leaves the process: as text for people, or as JSON or YAML for programs.

pub mod page;
mod text;
pub mod units;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, ValueEnum};
use serde::Serialize;

pub use self::text::{Text, Tone, printable};

/// Raised when a field of the JSON goes or changes its meaning. New fields leave it alone.
const SCHEMA_VERSION: u32 = 1;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The form of the answer [default: text]
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Use no colour, as when NO_COLOR is set
    #[arg(long)]
    pub no_color: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    /// Text that leaves nothing out
    Wide,
    Json,
    Yaml,
}

/// What a command found.
pub trait Answer: Serialize {
    const KIND: &'static str;

    fn write(&self, text: &mut Text);
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a, A> {
    kind: &'static str,
    schema_version: u32,
    #[serde(flatten)]
    answer: &'a A,
}

impl OutputArgs {
    pub fn is_coloured(&self) -> bool {
        let refused = self.no_color || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        !refused && is_terminal()
    }

    pub fn print<A: Answer>(&self, answer: &A) -> Result<(), Failure> {
        let envelope = Envelope { kind: A::KIND, schema_version: SCHEMA_VERSION, answer };
        let printed = match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(&envelope).map_err(Failure::input)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(&envelope).map_err(Failure::input)?,
            format => {
                let mut text = Text::new(self.is_coloured(), format == Some(Format::Wide));
                answer.write(&mut text);
                text.finish()
            }
        };
        print(printed.as_bytes())
    }
}

/// Whether standard output is a terminal that takes escape sequences.
pub fn is_terminal() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// A reader that has had enough, as `head` has, is no failure.
pub fn print(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the answer").map_err(Failure::input),
    }
}

/// How a command that gave its answer ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    /// The answer is bad news.
    Finding = 1,
    /// It is too early for an answer.
    Undecided = 5,
    /// As a shell reports SIGINT.
    Interrupted = 130,
}

impl Exit {
    pub fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Fine }
    }
}

/// Why a command has no answer.
#[derive(Debug, thiserror::Error)]
#[error("{}", lines.join("; "))]
pub struct Failure {
    code: u8,
    lines: Vec<String>,
}

impl Failure {
    /// The flags or the files are at fault.
    pub fn input(error: impl Into<anyhow::Error>) -> Self {
        Self::mistakes([format!("{:#}", error.into())])
    }

    pub fn mistakes(all: impl IntoIterator<Item: ToString>) -> Self {
        Self { code: 2, lines: all.into_iter().map(|mistake| mistake.to_string()).collect() }
    }

    /// The cluster cannot be read.
    pub fn cluster(error: impl Into<anyhow::Error>) -> Self {
        Self { code: 3, ..Self::input(error) }
    }

    pub fn not_found(message: String) -> Self {
        Self { code: 4, lines: vec![message] }
    }
}

pub fn end(outcome: Result<Exit, Failure>) -> ExitCode {
    const MOST_SHOWN: usize = 25;
    let Failure { code, lines } = match outcome {
        Ok(exit) => return ExitCode::from(exit as u8),
        Err(failure) => failure,
    };
    let mut report: String =
        lines.iter().take(MOST_SHOWN).map(|line| format!("error: {}\n", printable(line))).collect();
    if lines.len() > MOST_SHOWN {
        report += &format!("and {} more\n", lines.len() - MOST_SHOWN);
    }
    // With standard error closed too, the code is all that can be told.
    let _ = io::stderr().write_all(report.as_bytes());
    ExitCode::from(code)
}
