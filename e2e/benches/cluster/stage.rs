//! A cluster with Joiner and slow nodes, and the diary that is kept of it.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use joiner_api::NodeClaim;
use joiner_e2e::Scene;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Resource};
use kube_runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::diary::Diary;
use super::market::Market;
use super::objects;
use super::workload::{Workload, daemons};

/// Several times what any wait should take.
const PATIENCE: Duration = Duration::from_secs(900);
/// It reads only the diary, so it costs the cluster nothing.
const POLL: Duration = Duration::from_millis(100);

pub struct Stage {
    watches: JoinSet<Result<()>>,
    diary: Arc<Mutex<Diary>>,
    applied: Vec<Workload>,
    pub scene: Scene,
}

impl Stage {
    /// Joiner inherits this process's variables, and so its settings.
    pub async fn start(seed: u64, market: Arc<Market>, consolidate_after: &str) -> Result<Self> {
        let mut scene = Scene::alone().await?;
        scene.apply_all([objects::slow_cloud(seed), objects::pool(consolidate_after)]).await?;
        scene.apply_all(daemons().iter().map(objects::manifest)).await?;
        scene.add_replica("joiner-0", &[]).await?;
        let mut stage = Self { watches: JoinSet::new(), diary: Arc::default(), applied: Vec::new(), scene };
        stage.follow(|diary, pod: &Pod, is_gone| {
            diary.note_pod(pod, is_gone, Instant::now());
            Ok(())
        });
        stage
            .follow(move |diary, claim: &NodeClaim, is_gone| diary.note_claim(claim, is_gone, &market, Instant::now()));
        stage.scene.kubectl("wait --for condition=Ready nodepool/default --timeout 2m").await?;
        Ok(stage)
    }

    fn follow<K>(&mut self, note: impl Fn(&mut Diary, &K, bool) -> Result<()> + Send + 'static)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (api, diary) = (Api::<K>::all(self.scene.client()), self.diary.clone());
        self.watches.spawn(async move {
            let (mut events, mut is_listed) = (watcher::watcher(api, watcher::Config::default()).boxed(), false);
            while let Some(event) = events.next().await {
                let mut diary = diary.lock().expect("no holder panics");
                match event? {
                    Event::Init => ensure!(!is_listed, "a watch fell behind, so the figures would be wrong"),
                    Event::InitDone => is_listed = true,
                    Event::Apply(object) | Event::InitApply(object) => note(&mut diary, &object, false)?,
                    Event::Delete(object) => note(&mut diary, &object, true)?,
                }
            }
            bail!("a watch has ended")
        });
    }

    pub fn diary(&self) -> MutexGuard<'_, Diary> {
        self.diary.lock().expect("no holder panics")
    }

    /// Applies what differs from the last call. It deletes nothing, as a finished Job goes by itself.
    pub async fn run(&mut self, workloads: &[Workload]) -> Result<()> {
        let changed: Vec<_> = workloads.iter().filter(|it| !self.applied.contains(it)).map(objects::manifest).collect();
        if !changed.is_empty() {
            self.scene.apply_all(changed).await?;
        }
        self.applied = workloads.to_vec();
        Ok(())
    }

    /// Waits until all pods run, and neither they nor the fleet have been disturbed for `calm`.
    pub async fn settle(&mut self, calm: Duration) -> Result<()> {
        let (pods, begun) = (self.applied.iter().map(|it| it.pods).sum(), Instant::now());
        let is_calm = |diary: &Diary| diary.last_change().map_or(begun, |at| at.max(begun)).elapsed() >= calm;
        self.until("the fleet has settled", |diary| diary.all_run(pods) && is_calm(diary)).await
    }

    /// Fails if Joiner or a watch ends meanwhile.
    pub async fn until(&mut self, what: &str, is_true: impl Fn(&Diary) -> bool) -> Result<()> {
        let begun = Instant::now();
        loop {
            self.scene.replicas[0].check()?;
            if let Some(ended) = self.watches.try_join_next() {
                ended??;
            }
            if is_true(&self.diary()) {
                return Ok(());
            }
            ensure!(begun.elapsed() < PATIENCE, "gave up waiting until {what}");
            tokio::time::sleep(POLL).await;
        }
    }
}
