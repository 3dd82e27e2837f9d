//! Tags each instance with the names of its Node and claim. It is cosmetic, so it trickles and holds nothing up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use joiner_api::labels::annotations;
use joiner_cloud::{Cloud, instance_id};
use joiner_cluster::{Object, Tenure};
use joiner_planner::lifecycle::Amendment;
use joiner_planner::model::Claim;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep};
use tracing::error;

use super::Lifecycle;
use crate::writes::{Failure, amending};

const PAUSE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Naming {
    waiting: BTreeSet<SmolStr>,
    is_busy: bool,
}

impl Lifecycle {
    pub(super) fn want_name(&mut self, claim: &Claim, ctx: &mut Context<Self>) {
        if names(claim).is_some() && self.track(claim).is_some_and(|track| Instant::now() >= track.name_at) {
            self.naming.waiting.insert(claim.name.clone());
            self.name_next(ctx);
        }
    }

    fn name_next(&mut self, ctx: &mut Context<Self>) {
        while !self.naming.is_busy
            && let Some(name) = self.naming.waiting.pop_first()
        {
            let Some(claim) = self.kube.snapshot().claims().get(&name).cloned() else { continue };
            let Some(track) = self.track(&claim) else { continue };
            track.name_at = Instant::now() + RETRY;
            self.naming.is_busy = true;
            ctx.spawn(tag(self.tenure.clone(), self.launcher.cloud.clone(), claim).into_actor(self).map(
                move |outcome, this, ctx| {
                    if let Some(error) = outcome.err().filter(|failure| !failure.is_routine()) {
                        error!(%error, claim = %name, "could not tag instance");
                    }
                    this.naming.is_busy = false;
                    this.name_next(ctx);
                },
            ));
        }
    }
}

/// The instance id and the Node's name, while the tags are still to be written.
fn names(claim: &Claim) -> Option<(&str, &str)> {
    let records = [annotations::TAGGED, annotations::CLUSTER_NAME_TAGGED];
    let is_due = !claim.is_deleting() && records.iter().any(|key| claim.annotation(key) != Some("true"));
    let node = claim.object.status.as_ref()?.node_name.as_deref().filter(|_| is_due)?;
    Some((instance_id(&claim.provider_id)?, node))
}

async fn tag(tenure: Tenure, cloud: Arc<dyn Cloud>, claim: Arc<Claim>) -> Result<(), Failure> {
    let Some((instance, node)) = names(&claim) else { return Ok(()) };
    sleep(PAUSE).await;
    tenure.check()?;
    cloud.name_instance(instance, node, &claim.name).await?;
    tenure.patch(claim.target().any_version(), amending(&claim, &Amendment::tagged())).await?;
    Ok(())
}
