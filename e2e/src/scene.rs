//! Where a test begins: a cluster to itself, which holds only the EC2NodeClass `default`.

use std::fmt::Display;
use std::fs;
use std::ops::Deref;
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Event;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::control_plane::ControlPlane;
use crate::reset::reset;
use crate::{Cluster, Fleet, Joiner, manifests, until};

/// How many tests run at once. They mostly wait, so two share a core. Each takes about 1 GB, hence the cap.
static AT_ONCE: LazyLock<u32> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4) as u32) * 2);
static TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*AT_ONCE as usize));
/// What earlier tests have left. Their sandboxes end them along with this process.
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

/// Dereferences to its [`Cluster`]. A test that fails shows the end of Joiner's log.
pub struct Scene {
    /// The first is `joiner-0`. Remove one to kill it.
    pub replicas: Vec<Joiner>,
    /// `None` only while it is dropped.
    cluster: Option<Cluster>,
    is_reused: bool,
    _turn: SemaphorePermit<'static>,
}

impl Scene {
    /// With one replica of Joiner, which has these variables.
    pub async fn start(settings: &[(&str, &str)]) -> Result<Self> {
        let mut scene = Self::without_joiner().await?;
        scene.add_replica("joiner-0", settings).await?;
        Ok(scene)
    }

    /// A later test gets the control plane, emptied of Joiner's kinds, Nodes and the workloads of `default`.
    pub async fn without_joiner() -> Result<Self> {
        Self::new(Self::take_turn().await?, true).await
    }

    /// Without Joiner, for a test that leaves more behind, such as a Helm release or a webhook.
    pub async fn disposable() -> Result<Self> {
        Self::new(Self::take_turn().await?, false).await
    }

    /// Disposable, for a test that needs every core: no other runs meanwhile.
    pub async fn alone() -> Result<Self> {
        Self::new(TURNS.acquire_many(*AT_ONCE).await?, false).await
    }

    /// For a test that starts a control plane in some other way.
    pub async fn take_turn() -> Result<SemaphorePermit<'static>> {
        Ok(TURNS.acquire().await?)
    }

    async fn new(turn: SemaphorePermit<'static>, is_reused: bool) -> Result<Self> {
        let idle = IDLE.lock().expect("no holder panics").pop();
        let cluster = match idle {
            Some(plane) => reuse(plane).await.context("cannot reuse an earlier test's control plane")?,
            None => Cluster::start().await?,
        };
        cluster.apply(manifests::node_class("default")).await?;
        Ok(Self { replicas: Vec::new(), cluster: Some(cluster), is_reused, _turn: turn })
    }

    pub async fn add_replica(&mut self, name: &str, settings: &[(&str, &str)]) -> Result<()> {
        let replica = Joiner::start(self, name, settings).await?;
        self.replicas.push(replica);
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

async fn reuse(plane: ControlPlane) -> Result<Cluster> {
    // Replicas of one name add to one log.
    for file in fs::read_dir(plane.sandbox.path())? {
        let file = file?;
        if file.file_name().to_string_lossy().starts_with("joiner-") {
            fs::remove_file(file.path())?;
        }
    }
    let cluster = Cluster::on(plane).await?;
    reset(&cluster.client()).await?;
    Ok(cluster)
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster.as_ref().expect("the scene is not being dropped")
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        // The test harness shows this only for a test that fails.
        for replica in self.replicas.drain(..) {
            eprintln!("--- the end of {}\n{}", replica.log_path().display(), replica.log_tail(60));
        }
        if let Some(cluster) = self.cluster.take().filter(|_| self.is_reused) {
            IDLE.lock().expect("no holder panics").push(cluster.plane);
        }
    }
}
