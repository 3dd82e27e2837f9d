//! Joiner on the real AWS SDK, against LocalStack.
//!
//! By default this starts a control plane, LocalStack and the built binary. The scripts in `e2e/install` run it on a
//! cluster where the chart is installed.

mod account;
mod boot;
mod nodes;
mod stage;
mod team;

use anyhow::{Context, Result};

use self::stage::Stage;

/// The parts share the servers, and each removes what it made.
#[tokio::test]
async fn instances_are_launched_replaced_and_kept_through_an_upgrade() -> Result<()> {
    let stage = &mut Stage::start().await?;
    nodes::pending_pods_get_instances_which_end_when_their_nodes_do(stage).await.context("launch")?;
    nodes::new_image_replaces_the_instance(stage).await.context("drift")?;
    nodes::spot_warning_behind_a_bad_message_moves_the_pod_and_ends_the_instance(stage).await.context("spot")?;
    nodes::upgrade_keeps_the_nodes_and_takes_the_new_settings(stage).await.context("upgrade")
}
