//! Files, folders and standard input, as text.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;

/// Far more than any manifest, so that a wrong path cannot exhaust memory.
const MOST_MIB: u64 = 64;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const STANDARD_INPUT: &str = "<stdin>";

pub struct Source {
    pub name: String,
    /// The user named it, rather than its folder.
    pub is_named: bool,
    /// `None` is standard input.
    path: Option<PathBuf>,
}

/// In order of name.
pub fn under(path: &Path, recursive: bool) -> Result<Vec<Source>> {
    if path == "-" {
        return Ok(vec![Source::built_in(STANDARD_INPUT)]);
    }
    let source = |path: PathBuf, is_named| Source { name: path.display().to_string(), is_named, path: Some(path) };
    if !path.is_dir() {
        return Ok(vec![source(path.into(), true)]);
    }
    let (mut folders, mut seen, mut files) = (vec![path.to_owned()], BTreeSet::new(), BTreeSet::new());
    while let Some(folder) = folders.pop() {
        let unreadable = || format!("cannot read {}", folder.display());
        // Links can lead in a circle.
        if !seen.insert(folder.canonicalize().with_context(unreadable)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let (path, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
            let is_manifest =
                path.extension().is_some_and(|end| EXTENSIONS.iter().any(|it| end.eq_ignore_ascii_case(it)));
            match path.is_dir() {
                true if recursive && !is_hidden => folders.push(path),
                false if is_manifest && !is_hidden => drop(files.insert(path)),
                _ => {}
            }
        }
    }
    Ok(files.into_iter().map(|path| source(path, false)).collect())
}

pub fn describe_empty(path: &Path, recursive: bool) -> String {
    let name = if path == "-" { STANDARD_INPUT.into() } else { path.display().to_string() };
    let hint = if path.is_dir() && !recursive { "; -R reads the folders within it too" } else { "" };
    format!("{name} holds no Kubernetes objects{hint}")
}

impl Source {
    pub fn built_in(name: &str) -> Self {
        Self { name: name.into(), is_named: true, path: None }
    }

    pub fn text(&self) -> Result<String> {
        let unreadable = || format!("cannot read {}", self.name);
        let reader: Box<dyn Read> = match &self.path {
            Some(path) => Box::new(File::open(path).with_context(unreadable)?),
            None => Box::new(io::stdin()),
        };
        let (mut bytes, most) = (Vec::new(), MOST_MIB << 20);
        DecodeReaderBytes::new(reader).take(most + 1).read_to_end(&mut bytes).with_context(unreadable)?;
        ensure!(bytes.len() as u64 <= most, "{} is larger than the limit of {MOST_MIB} MiB", self.name);
        ensure!(!bytes.contains(&0), "{} is not text, or is UTF-16 without a byte-order mark", self.name);
        // Files that were joined by `cat` have their marks in the middle.
        Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', ""))
    }
}
