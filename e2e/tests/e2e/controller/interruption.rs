//! Nodes that the cloud is about to take are drained first.

use anyhow::Result;
use joiner_e2e::Scene;

use super::{has_replaced, storm};

#[tokio::test]
async fn a_warned_node_is_replaced_by_another_offering() -> Result<()> {
    let scene = storm::spot_fleet(Scene::without_joiner().await?, 1).await?;
    let before = scene.settled().await?;
    storm::warn_all(&scene).await?;
    let after = scene.fleet_when("the node is replaced", has_replaced(&before)).await?;
    let (old, new) = (&before.nodes[0], &after.nodes[0]);
    assert_ne!((&old.instance_type, &old.zone), (&new.instance_type, &new.zone));
    assert_eq!(after.running, 1);
    Ok(())
}

/// `./test` knows this by its name, and runs it after everything else.
#[tokio::test]
async fn five_hundred_spot_warnings_at_once_start_five_hundred_drains() -> Result<()> {
    let scene = storm::spot_fleet(Scene::alone().await?, 500).await?;
    assert_eq!(storm::warn_all(&scene).await?.len(), 500);
    Ok(())
}
