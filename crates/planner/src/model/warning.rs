//! The labels that go on an interrupted Node with its taint, before its claim is deleted.
//!
//! They tell the pool's owner that the taint is no stray, that the claim must go even if the replica that read the
//! notice dies first, and how much time there is.

use jiff::Timestamp;

use super::Node;

/// Its value is the Unix time at which the cloud sent the notice.
pub const INTERRUPTED: &str = "joiner.sh/interrupted";
/// Its value is the Unix time at which the cloud takes the instance, if the notice fixes one.
pub const ENDS_AT: &str = "joiner.sh/ends-at";

pub fn warned_at(node: &Node) -> Option<Timestamp> {
    time(node, INTERRUPTED)
}

pub fn ends_at(node: &Node) -> Option<Timestamp> {
    time(node, ENDS_AT)
}

fn time(node: &Node, label: &str) -> Option<Timestamp> {
    Timestamp::from_second(node.labels.get(label)?.parse().ok()?).ok()
}
