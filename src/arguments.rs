//! The ways of writing a command line that people bring from kubectl.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use clap::{ArgMatches, Command};
use jiff::SignedDuration;
use joiner_api::tuning::parse_duration;

/// kubectl runs a program of this name for `kubectl joiner`.
const PLUGIN: &str = "kubectl-joiner";
/// Any time that is this far off can still be written.
const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);

/// A length of time that is more than none, such as `90m` or `7d`.
pub fn length(text: &str) -> Result<SignedDuration, &'static str> {
    let length = parse_duration(text).ok().filter(|length| (Duration::from_secs(1)..=LONGEST).contains(length));
    length.and_then(|it| it.try_into().ok()).ok_or("expected a duration such as 30m, 2h or 7d, of ten years at most")
}

pub fn parse(mut parser: Command, mut arguments: Vec<OsString>) -> ArgMatches {
    if arguments.first().is_some_and(|program| Path::new(program).file_stem().is_some_and(|name| name == PLUGIN)) {
        parser = parser.bin_name("kubectl joiner");
    }
    // `joiner --context prod top` is `joiner top --context prod`.
    let is_command =
        |at: &usize| parser.find_subcommand(&arguments[*at]).is_some() && !takes_value(&parser, &arguments[at - 1]);
    let leads_with_flag = arguments.get(1).and_then(|first| first.to_str()).is_some_and(|first| first.starts_with('-'));
    if let Some(at) = (2..arguments.len()).find(is_command).filter(|_| leads_with_flag) {
        arguments[1..=at].rotate_right(1);
    }
    // `explain pod/web` is `explain pod web`.
    if arguments.get(1).is_some_and(|command| command == "explain") {
        let is_word = |at: &usize| {
            !arguments[*at].as_encoded_bytes().starts_with(b"-") && !takes_value(&parser, &arguments[at - 1])
        };
        let first = (2..arguments.len()).find(is_word);
        if let Some((at, (kind, name))) = first.and_then(|at| Some((at, arguments[at].to_str()?.split_once('/')?))) {
            let parts = [kind, name].map(OsString::from);
            arguments.splice(at..=at, parts);
        }
    }
    parser.get_matches_from(arguments)
}

/// Whether the argument is a flag whose value comes next.
fn takes_value(parser: &Command, argument: &OsString) -> bool {
    let mut flags = parser.get_subcommands().flat_map(Command::get_arguments);
    flags.any(|flag| {
        let spellings =
            [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))];
        flag.get_action().takes_values() && spellings.iter().flatten().any(|spelling| argument == spelling.as_str())
    })
}
