//! The manual's lists against the names in the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use joiner_api::{crd, labels};

const REFERENCE: &str = include_str!("../../docs/reference.md");
const ANNOTATION_PREFIXES: [&str; 4] =
    ["joiner.sh/", "karpenter.sh/", "karpenter.k8s.aws/", "compatibility.karpenter.k8s.aws/"];

fn read_sources(folder: &Path, code: &mut String) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_sources(&path, code);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            code.extend(fs::read_to_string(path).unwrap().split("#[cfg(test)]").next());
        }
    }
}

/// The product's code, without its tests.
fn code() -> String {
    let (root, mut code) = (Path::new(env!("CARGO_MANIFEST_DIR")), String::new());
    let crates = fs::read_dir(root.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    crates.chain([root.into(), root.join("actors")]).for_each(|member| read_sources(&member.join("src"), &mut code));
    code
}

/// The names that begin so and stand alone between two of the quotes.
fn names<'a>(text: &'a str, quote: char, prefix: &str) -> BTreeSet<&'a str> {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    let is_name = |rest: &str| !rest.is_empty() && rest.chars().all(is_part);
    text.split(quote).filter(|piece| piece.strip_prefix(prefix).is_some_and(is_name)).collect()
}

fn lists(page: &str, name: &str) -> bool {
    page.contains(&format!("`{name}`"))
}

#[test]
fn reference_has_joiners_annotations_and_no_others() {
    let code = code();
    let (used, listed) = (names(&code, '"', "joiner.sh/"), names(REFERENCE, '`', "joiner.sh/"));
    // Where the user chooses the end of a name, the code has only its stem.
    let listed: BTreeSet<_> = listed.into_iter().map(|name| name.trim_end_matches("NAME")).collect();
    assert!(used.contains(labels::annotations::LAUNCH));
    assert_eq!(used.difference(&listed).collect::<Vec<_>>(), [&""; 0], "docs/reference.md lacks these");
    assert_eq!(listed.difference(&used).collect::<Vec<_>>(), [&""; 0], "the code lacks these");
}

#[test]
fn reference_has_every_label_and_annotation_of_karpenters() {
    let declared = include_str!("../../crates/api/src/labels.rs");
    let facts = labels::INSTANCE_FACTS.map(|fact| format!("instance-{fact}"));
    let keys = ANNOTATION_PREFIXES.iter().flat_map(|prefix| names(declared, '"', prefix));
    let keys = keys.filter(|key| *key != labels::INSTANCE_PREFIX);
    for key in keys.chain(labels::WELL_KNOWN).chain(facts.iter().map(String::as_str)) {
        let short = key.trim_start_matches("karpenter.k8s.aws/");
        assert!(lists(REFERENCE, key) || lists(REFERENCE, short), "docs/reference.md lacks {key}");
    }
}

#[test]
fn reference_has_every_field_of_every_spec() {
    for definition in crd::all() {
        let kind = &definition.spec.names.kind;
        let section = REFERENCE.split("\n### ").find(|section| section.starts_with(&format!("{kind}\n"))).unwrap();
        let schema = serde_json::to_value(&definition.spec.versions[0].schema).unwrap();
        for field in schema["openAPIV3Schema"]["properties"]["spec"]["properties"].as_object().unwrap().keys() {
            assert!(lists(section, field) || section.contains(&format!("`{field}.")), "{kind} lacks {field}");
        }
    }
}

#[test]
fn settings_page_has_every_gate() {
    let arms = include_str!("../../src/settings/gates.rs").lines().filter_map(|line| line.split_once("\" => gates."));
    let gates: Vec<_> = arms.map(|(name, _)| name.trim_start_matches([' ', '"'])).collect();
    assert!(gates.contains(&"NodeOverlay"));
    for gate in gates {
        assert!(lists(include_str!("../../docs/settings.md"), gate), "docs/settings.md lacks {gate}");
    }
}

#[test]
fn metrics_page_has_each_of_joiners_metrics() {
    let code = code();
    // A name with one word after the prefix may be a crate's, as a log's target.
    for metric in names(&code, '"', "joiner_").into_iter().filter(|name| name.matches('_').count() > 1) {
        let short = metric.trim_start_matches("joiner_");
        assert!(lists(include_str!("../../docs/metrics.md"), short), "docs/metrics.md lacks {metric}");
    }
}
