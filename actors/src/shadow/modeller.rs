//! Steps the model of Joiner's fleet, and works out what a swap would replace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::Resources;
use joiner_planner::lifecycle::Availability;
use joiner_planner::schedule::Inputs;
use joiner_planner::shadow::{self, Bills, Check, GapKind, Mismatch, Model};
use joiner_planner::unwind::{self, Panic};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::error;

use super::trials::{Launch, request};
use super::{Shadow, gap};
use crate::inventory;

/// The provisioner's own batches close no sooner.
const STEP_EVERY: Duration = Duration::from_secs(1);
const SWAP_EVERY: Duration = Duration::from_secs(15);
/// A listing counts against the request limits that Karpenter needs, and an instance's network seldom changes.
const LIST_EVERY: Duration = Duration::from_mins(5);
/// How long the forecast of a swap may go on consolidating.
const SWAP_PATIENCE: Duration = Duration::from_secs(10);
/// Each pass is paid for by a pause this many times as long, so the two take half and a twentieth of a thread at most.
const IDLE_FACTORS: [u32; 2] = [1, 20];
const AFTER_PANIC: Duration = Duration::from_mins(1);

pub(super) async fn keep_model(shadow: Shadow, trials: mpsc::Sender<Launch>) {
    let (mut model, mut panicked) = (None::<Model>, None);
    loop {
        if !shadow.is_ready() {
            sleep(STEP_EVERY).await;
            continue;
        }
        let (began, own, last, trials) = (Instant::now(), shadow.clone(), model.take(), trials.clone());
        let outcome = shadow.planner.decide(move |inputs| unwind::call(|| step(&own, last, inputs, &trials))).await;
        let pause = match outcome {
            Ok(stepped) => {
                model = Some(stepped);
                STEP_EVERY.max(began.elapsed() * IDLE_FACTORS[0])
            }
            // The next model starts from the real fleet again.
            Err(panic) => {
                panicked = Some(bug(&panic));
                AFTER_PANIC
            }
        };
        shadow.post("model", model.iter().flat_map(Model::mismatches).chain(panicked.clone()).collect(), Vec::new());
        sleep(pause).await;
    }
}

fn step(shadow: &Shadow, last: Option<Model>, inputs: Inputs, trials: &mpsc::Sender<Launch>) -> Model {
    let (Inputs { cluster, catalog, options, now }, settings) = (inputs, &shadow.settings);
    let start = || Model::new(settings.planner.clone(), settings.batch_idle, settings.batch_max, cluster, now);
    let mut model = last.unwrap_or_else(start);
    let tallies = model.step(cluster, catalog, now);
    shadow.posted.send_modify(|posted| posted.bills.get_or_insert_with(|| Bills::new(now)).record(tallies, now));
    for claim in model.launches().iter().unique_by(|claim| &claim.pool) {
        let availability = Availability::of(cluster, catalog, &claim.pool, options);
        let offered = availability.and_then(|it| it.options(claim, &Resources::default()).ok());
        let (pool, class) = (cluster.pools.get(&claim.pool).cloned(), shadow.resolved(cluster, claim.node_class()));
        if let (Some(pool), Some(class), Some(offered)) = (pool, class, offered) {
            let request = request(claim.clone(), class, offered);
            trials.try_send(Launch { request, pool, is_karpenters: false }).ok();
        }
    }
    model
}

pub(super) async fn keep_swap(shadow: Shadow) {
    let (mut instances, mut listed, mut gaps) = (Arc::new(BTreeMap::new()), None::<Instant>, Vec::new());
    loop {
        if !shadow.is_ready() {
            sleep(STEP_EVERY).await;
            continue;
        }
        if listed.is_none_or(|listed| listed.elapsed() >= LIST_EVERY) {
            (listed, gaps) = (Some(Instant::now()), Vec::new());
            match shadow.cloud.list().await {
                Ok(all) => instances = Arc::new(all.into_iter().map(inventory::facts).collect()),
                Err(error) => gaps.push(gap(GapKind::Instances, error)),
            }
        }
        let (began, own, instances) = (Instant::now(), shadow.clone(), instances.clone());
        let work = move |inputs: Inputs| {
            let mut cluster = inputs.cluster.clone();
            for name in inputs.cluster.node_classes.keys() {
                if let Some(resolved) = own.resolved(inputs.cluster, name) {
                    Arc::make_mut(&mut cluster.node_classes[name]).status = resolved.status.clone();
                }
            }
            unwind::call(|| {
                shadow::swap(
                    &own.settings.planner,
                    Inputs { cluster: &cluster, ..inputs },
                    |claim| instances.get(joiner_cloud::instance_id(&claim.provider_id)?),
                    || began.elapsed() > SWAP_PATIENCE,
                )
            })
        };
        let swap = shadow.planner.search(work).await;
        let swap = swap.unwrap_or_else(|panic| shadow::Swap { mismatches: vec![bug(&panic)], ..Default::default() });
        shadow.posted.send_modify(|posted| posted.replacements = swap.replacements);
        shadow.post("swap", swap.mismatches, gaps.clone());
        sleep(SWAP_EVERY.max(began.elapsed() * IDLE_FACTORS[1])).await;
    }
}

pub(super) fn bug(panic: &Panic) -> Mismatch {
    error!(error = %panic, "the planner panicked");
    Mismatch::new(Check::Planner, "Shadow", "", "panic").saying(panic)
}
