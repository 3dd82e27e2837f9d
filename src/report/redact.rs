//! Findings without names or ids. Each struct is made anew, so a field that is added later cannot slip through.

use std::collections::BTreeMap;

use joiner_api::labels;
use joiner_planner::shadow::{Check, Coverage, Findings, Gap, Mismatch, Replacement};
use regex::Regex;
use smol_str::{SmolStr, format_smolstr};

const HIDDEN: &str = "(hidden)";
/// Amounts, and the words that AWS and the shadow itself use. An account's id has more digits, an address more dots.
const PLAIN: &str = concat!(
    r"^(\$?[0-9]{1,9}(\.[0-9]{1,6})?(m|[KMG]i|%)?|true|false|enabled|disabled|required|optional|none|dedicated|",
    r"gp[23]|io[12]|interface|efa|efa-only|set|a value|another value)$"
);

/// One name gets one stand-in throughout, such as `nodepool-1`.
#[derive(Default)]
struct Names(BTreeMap<SmolStr, BTreeMap<SmolStr, usize>>);

impl Names {
    fn of(&mut self, kind: &str, name: &SmolStr) -> SmolStr {
        if name.is_empty() {
            return name.clone();
        }
        let known = self.0.entry(kind.into()).or_default();
        let next = known.len() + 1;
        format_smolstr!("{}-{}", kind.to_lowercase(), known.entry(name.clone()).or_insert(next))
    }
}

pub fn redact(all: Findings) -> Findings {
    let (mut names, plain) = (Names::default(), Regex::new(PLAIN).expect("a valid pattern"));
    let pool = |it: Coverage| Coverage {
        name: names.of("NodePool", &it.name),
        nodes: it.nodes,
        nodes_compared: it.nodes_compared,
        launches_compared: it.launches_compared,
        dry_runs_passed: it.dry_runs_passed,
    };
    let pools = all.pools.into_iter().map(pool).collect();
    let mismatches = all.mismatches.into_iter().map(|it| mismatch(it, &mut names, &plain)).collect();
    let replacement = |it: Replacement| Replacement {
        node: names.of("Node", &it.node),
        pool: names.of("NodePool", &it.pool),
        instance_type: it.instance_type,
        reason: it.reason,
        message: None,
        pods: it.pods,
        already_drifted: it.already_drifted,
    };
    Findings {
        version: all.version,
        cluster: String::new(),
        since: all.since,
        until: all.until,
        blind_seconds: all.blind_seconds,
        pools,
        mismatches,
        gaps: all.gaps.into_iter().map(|it| Gap { kind: it.kind, detail: None }).collect(),
        replacements: all.replacements.into_iter().map(replacement).collect(),
        fleets: all.fleets,
    }
}

fn mismatch(it: Mismatch, names: &mut Names, plain: &Regex) -> Mismatch {
    let is_a_fact = it.check == Check::Labels && it.field.starts_with(labels::INSTANCE_PREFIX);
    // Even a number may be a team's or a cost centre's.
    let is_the_users = ["label", "tags", "taint"].iter().any(|word| it.field.to_lowercase().contains(word));
    let value = |text: String| if is_a_fact || (!is_the_users && plain.is_match(&text)) { text } else { HIDDEN.into() };
    Mismatch {
        check: it.check,
        blocks: it.blocks,
        name: names.of(&it.kind, &it.name),
        kind: it.kind,
        item: it.item.map(|_| HIDDEN.into()),
        joiner: it.joiner.map(value),
        found: it.found.map(value),
        field: it.field,
        instance_type: it.instance_type,
        node_count: it.node_count,
        nodes: it.nodes.iter().map(|node| names.of("Node", node)).collect(),
    }
}
