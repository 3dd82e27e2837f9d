//! The label that goes on an interrupted Node with its taint, before its claim is deleted.
//!
//! It tells the pool's owner that the taint is no stray, and that the claim must go even if the replica that read the
//! notice dies first.

use jiff::Timestamp;

use crate::model::Node;

/// Its value is the Unix time at which the cloud sent the notice.
pub const INTERRUPTED: &str = "joiner.sh/interrupted";

pub fn warned_at(node: &Node) -> Option<Timestamp> {
    Timestamp::from_second(node.labels.get(INTERRUPTED)?.parse().ok()?).ok()
}
