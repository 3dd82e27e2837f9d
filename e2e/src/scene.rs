//! Where a test begins: a cluster of its own, with the EC2NodeClass `default`.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Event;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Cluster, Fleet, Replica, manifests, until};

/// A control plane keeps about two cores busy, so tests take turns.
static STAGES: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(4)))
});

/// Dereferences to its [`Cluster`]. A test that fails shows the end of Joiner's log.
pub struct Scene {
    /// The first is `joiner-0`. Remove one to kill it.
    pub replicas: Vec<Replica>,
    cluster: Cluster,
    _turn: SemaphorePermit<'static>,
}

impl Scene {
    /// With one replica of Joiner, which has these variables.
    pub async fn start(settings: &[(&str, &str)]) -> Result<Self> {
        let mut scene = Self::without_joiner().await?;
        scene.add_replica("joiner-0", settings).await?;
        Ok(scene)
    }

    pub async fn without_joiner() -> Result<Self> {
        let scene = Self { _turn: Self::take_turn().await?, cluster: Cluster::start().await?, replicas: Vec::new() };
        scene.apply(manifests::node_class("default")).await?;
        Ok(scene)
    }

    /// For a test that starts a control plane in some other way.
    pub async fn take_turn() -> Result<SemaphorePermit<'static>> {
        Ok(STAGES.acquire().await?)
    }

    pub async fn add_replica(&mut self, name: &str, settings: &[(&str, &str)]) -> Result<()> {
        self.replicas.push(Replica::start(&self.cluster, name, settings).await?);
        Ok(())
    }

    pub async fn apply_all(&self, manifests: impl IntoIterator<Item: Display>) -> Result<String> {
        self.apply(manifests.into_iter().map(|manifest| format!("---\n{manifest}\n")).collect::<String>()).await
    }

    pub async fn fleet(&self) -> Result<Fleet> {
        Fleet::read(self).await
    }

    /// The first fleet of which `what` is true.
    pub async fn fleet_when(&self, what: &str, is_true: impl Fn(&Fleet) -> bool) -> Result<Fleet> {
        let mut fleet = self.fleet().await?;
        let outcome = until(what, async || {
            fleet = self.fleet().await?;
            Ok(is_true(&fleet))
        });
        outcome.await.with_context(|| {
            format!(
                "{} pods wait, with {} claims and the nodes {:#?}",
                fleet.waiting.len(),
                fleet.claims.len(),
                fleet.nodes
            )
        })?;
        Ok(fleet)
    }

    /// Waits until all pods run and no node is on its way in or out.
    pub async fn settled(&self) -> Result<Fleet> {
        self.fleet_when("the fleet is settled", Fleet::is_settled).await
    }

    /// Waits for an event of this reason whose message holds `text`, and returns the message.
    pub async fn event(&self, reason: &str, text: &str) -> Result<String> {
        let mut found = None;
        until(&format!("there is a {reason} event that says {text:?}"), async || {
            let events =
                self.list::<Event>().await?.into_iter().filter(|event| event.reason.as_deref() == Some(reason));
            found = events.filter_map(|event| event.message).find(|message| message.contains(text));
            Ok(found.is_some())
        })
        .await?;
        Ok(found.unwrap_or_default())
    }
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        // The test harness shows this only for a test that fails.
        for replica in &self.replicas {
            eprintln!("--- the end of {}\n{}", replica.log_path().display(), replica.log_tail(60));
        }
    }
}
