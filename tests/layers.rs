//! Within each crate, the top-level modules import one another in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::Regex;

/// A crate's files, by their paths from `src`.
type Sources = BTreeMap<PathBuf, String>;
/// For each module and a module that it imports, a file that does so.
type Imports = BTreeMap<(String, String), PathBuf>;

#[test]
fn no_import_cycle_runs_between_the_modules_of_a_crate() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = entries(root).chain(entries(&root.join("crates"))).chain([root.to_owned()]);
    let crates = folders.map(|folder| folder.join("src")).filter(|src| src.join("lib.rs").is_file()).collect_vec();
    assert!(crates.contains(&root.join("crates/planner/src")), "the crates have moved: {crates:?}");
    let found =
        crates.iter().flat_map(|src| cycles(&read(src)).into_iter().map(|it| format!("{}/{it}", src.display())));
    let found = found.collect_vec();
    assert!(found.is_empty(), "these imports are part of a cycle:\n{}", found.join("\n"));
}

#[test]
fn a_cycle_is_found_through_groups_parents_and_re_exports() {
    let files = [
        ("lib.rs", "mod a;\npub mod b;\nmod c;\nmod d;\npub use crate::c::{Gear, Other};"),
        ("a.rs", "use crate::{d::{self, c}, b::Thing};"),
        ("b/part.rs", "use super::a;\nfn f() -> super::super::Gear {}"),
        ("c.rs", "use super::a::Item;"),
        ("d.rs", "// See crate::a.\nuse other_crate::a;\nmod tests {\n    use super::*;\n}"),
    ];
    let mut sources: Sources = files.into_iter().map(|(path, text)| (path.into(), text.into())).collect();
    assert_eq!(cycles(&sources), ["a.rs: a -> b", "b/part.rs: b -> c", "c.rs: c -> a"]);
    sources.insert("c.rs".into(), String::new());
    assert_eq!(cycles(&sources), [""; 0]);
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn read(src: &Path) -> Sources {
    let (mut sources, mut paths) = (Sources::new(), vec![src.to_owned()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(entries(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(path.strip_prefix(src).unwrap().into(), fs::read_to_string(&path).unwrap());
        }
    }
    sources
}

/// Every import from which others lead back.
fn cycles(sources: &Sources) -> Vec<String> {
    let imports = imports(sources);
    let leads = |from: &String, to: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(module) = next.pop() {
            next.extend(imports.keys().filter(|(a, b)| a == module && seen.insert(b)).map(|(_, b)| b));
        }
        seen.contains(to)
    };
    let cyclic = imports.iter().filter(|((a, b), _)| leads(b, a));
    cyclic.map(|((a, b), file)| format!("{}: {a} -> {b}", file.display())).collect()
}

fn imports(sources: &Sources) -> Imports {
    let owners = owners(&sources[Path::new("lib.rs")]);
    let (comment, start) = (regex("//.*"), regex(r"\b(?:crate::|((?:super::)+))"));
    let (token, mut imports) = (regex(r"\w+|[{},*]"), Imports::new());
    for (file, text) in sources {
        let module = file.with_extension("").iter().next().unwrap().to_string_lossy().into_owned();
        let (depth, text) = (file.iter().filter(|part| *part != "mod.rs").count(), comment.replace_all(text, ""));
        for path in start.captures_iter(&text) {
            if path.get(1).is_some_and(|supers| supers.as_str().matches("super").count() < depth) {
                continue;
            }
            let tokens = token.find_iter(&text[path.get_match().end()..]).map(|token| token.as_str());
            for owner in heads(tokens).iter().filter_map(|name| owners.get(name)).filter(|owner| **owner != module) {
                imports.entry((module.clone(), owner.to_string())).or_insert_with(|| file.clone());
            }
        }
    }
    imports
}

/// The module behind each name at the crate's root.
fn owners(lib: &str) -> BTreeMap<&str, &str> {
    let (module, word) = (regex(r"(?m)^(?:pub\S* )?mod (\w+);"), regex(r"\w+"));
    let modules = module.captures_iter(lib).map(|it| it.extract::<1>().1[0]).collect_vec();
    let mut owners: BTreeMap<_, _> = modules.iter().map(|module| (*module, *module)).collect();
    for export in regex(r"(?m)^(?:pub\S* )?use (?:self::|crate::)?(\w+)::([^;]+);").captures_iter(lib) {
        let (_, [module, names]) = export.extract();
        for name in word.find_iter(names).filter(|_| modules.contains(&module)) {
            owners.entry(name.as_str()).or_insert(module);
        }
    }
    owners
}

/// The first name of a path, or of each path in a group: `a` and `d` for `{a::{b, c}, d}`.
fn heads<'a>(tokens: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let (mut heads, mut depth, mut previous) = (Vec::new(), 0, "");
    for token in tokens {
        match token {
            "{" => depth += 1,
            "}" => depth -= 1,
            _ if depth == 0 || (depth == 1 && matches!(previous, "{" | ",")) => heads.push(token),
            _ => {}
        }
        if depth <= 0 {
            break;
        }
        previous = token;
    }
    heads
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}
