use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use joiner_api::{CapacityType, Effect, Taint, labels};
use joiner_cloud::simulated::{Link, Mishap, Options, PRICE_ANNOTATION, SimulatedCloud, SoldOut};
use joiner_cloud::*;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::fixtures::{alias, class, facts, shaped};

const SECOND: Duration = Duration::from_secs(1);

pub fn cloud(seed: u64) -> SimulatedCloud {
    let start = Instant::now();
    SimulatedCloud::new(Options {
        types: vec![facts("c6g.medium").clone(), facts("m6g.medium").clone()],
        settings: TypeSettings::default(),
        seed,
        clock: Arc::new(move || Timestamp::UNIX_EPOCH + start.elapsed()),
        boot_time: SECOND,
        shutdown_time: SECOND,
    })
}

pub fn request(id: &str, count: u32) -> LaunchRequest {
    let option = |name| LaunchOption {
        instance_type: Arc::new(shaped(name, json!({}))),
        zone: "us-east-1a".into(),
        price: 0.1,
        reservation: None,
    };
    LaunchRequest {
        id: id.into(),
        count,
        pool: "web".into(),
        class: Arc::new(class(json!({}))),
        labels: [(labels::NODE_POOL.into(), "web".into())].into(),
        taints: vec![Taint::new("team", "a", Effect::NoSchedule), Taint::unregistered()],
        capacity_type: CapacityType::OnDemand,
        dedicated: false,
        efa: false,
        enclave: false,
        options: vec![option("c6g.medium"), option("m6g.medium")],
        overlaid: false,
        min_values_relaxed: false,
        all_or_nothing: false,
    }
}

async fn launch_one(cloud: &SimulatedCloud) -> Instance {
    cloud.launch(&request("one", 1)).await.unwrap().instances.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_launch_id_launches_once() {
    let cloud = cloud(1);
    let first = cloud.launch(&request("a", 3)).await.unwrap().instances;
    assert_eq!(first.len(), 3);
    assert_eq!(cloud.launch(&request("a", 5)).await.unwrap().instances, first);
    assert_eq!(cloud.list().await.unwrap(), first);
}

#[tokio::test(start_paused = true)]
async fn equal_seeds_give_equal_instances() {
    assert_eq!(launch_one(&cloud(1)).await, launch_one(&cloud(1)).await);
    assert_ne!(launch_one(&cloud(1)).await.id, launch_one(&cloud(2)).await.id);
}

#[tokio::test(start_paused = true)]
async fn a_sold_out_type_is_passed_over_and_reported() {
    let cloud = cloud(1);
    cloud.set_sold_out(vec!["c6g.*".parse().unwrap(), "*:*:spot".parse().unwrap()]);
    let launched = cloud.launch(&request("a", 1)).await.unwrap();
    assert_eq!(launched.instances[0].instance_type, "m6g.medium");
    assert_eq!(launched.shortages.iter().map(|s| s.instance_type.as_deref()).collect::<Vec<_>>(), [Some("c6g.medium")]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_launch_id_stays_refused() {
    let cloud = cloud(1);
    for sold_out in [vec!["*".parse().unwrap()], vec![]] {
        cloud.set_sold_out(sold_out);
        assert!(matches!(cloud.launch(&request("a", 1)).await.unwrap().refusal, Some(Refusal::NoCapacity(_))));
    }
    assert_eq!(cloud.instances(), []);
}

#[test]
fn bad_steering_is_quoted_with_what_is_accepted() {
    for entry in ["", "a::spot", "*.large", "a:b:sopt", "a:b:spot:d"] {
        assert!(
            entry.parse::<SoldOut>().unwrap_err().to_string().starts_with(&format!("{entry:?} is not of the form"))
        );
    }
    assert!("explode".parse::<Mishap>().unwrap_err().to_string().contains("spot-interruption"));
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_is_unknown_during_the_lag() {
    let cloud = cloud(1);
    cloud.set_consistency_lag(5 * SECOND);
    let instance = launch_one(&cloud).await;
    assert_eq!(cloud.find_launched("one").await.unwrap(), []);
    assert_eq!(cloud.terminate(&instance.id).await, Ok(Termination::NotFound));
    sleep(5 * SECOND).await;
    assert_eq!(cloud.terminate(&instance.id).await, Ok(Termination::Underway));
    sleep(SECOND).await;
    assert_eq!(cloud.terminate(&instance.id).await, Ok(Termination::Done));
    assert_eq!(cloud.get(&instance.id).await, Ok(None));
}

struct LosesReplies;

#[async_trait]
impl Link for LosesReplies {
    async fn request(&self, _: &'static str) -> Result<(), CloudError> {
        Ok(())
    }

    async fn reply(&self, action: &'static str) -> Result<(), CloudError> {
        Err(CloudError { action, code: "Timeout".into(), message: String::new() })
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_whose_reply_is_lost_still_happens() {
    let cloud = cloud(1);
    let outcome = cloud.through(Arc::new(LosesReplies)).launch(&request("a", 1)).await;
    assert!(matches!(outcome, Err(LaunchError::Unacknowledged { .. })));
    assert_eq!(cloud.instances().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_booted_instance_has_a_node_that_it_can_be_rebuilt_from() {
    let (first, restarted) = (cloud(1), cloud(2));
    let instance = launch_one(&first).await;
    assert_eq!(first.take_booted(), []);
    sleep(SECOND).await;
    let node = first.take_booted().remove(0);
    let shown = json!(node);
    assert_eq!(shown["metadata"]["labels"][labels::NODE_POOL], "web");
    assert_eq!(shown["metadata"]["labels"][labels::ZONE_ID], "use1-az1");
    assert_eq!(shown["metadata"]["annotations"][PRICE_ANNOTATION], "0.034");
    assert_eq!(shown["spec"]["taints"], json!(request("", 0).taints));
    assert_eq!(shown["status"]["allocatable"]["cpu"], "940m");
    restarted.adopt(&node);
    assert_eq!(restarted.launch(&request("one", 1)).await.unwrap().instances, [instance]);
}

#[tokio::test(start_paused = true)]
async fn a_spot_warning_repeats_until_acknowledged_and_the_instance_then_ends() {
    let cloud = cloud(1);
    let instance_id = launch_one(&cloud).await.id;
    let receive = async || cloud.receive_notices().await.unwrap().unwrap();
    let (first, ()) = tokio::join!(receive(), async { cloud.inflict(&instance_id, Mishap::SpotInterruption) });
    assert_eq!(Notice::parse(&first[0].body), Notice::SpotWarning { instance_id: instance_id.clone() });
    sleep(20 * SECOND).await;
    assert_eq!(receive().await, first);
    cloud.acknowledge(&[first[0].receipt.clone()]).await.unwrap();
    sleep(20 * SECOND).await;
    assert_eq!(receive().await, []);
    assert!(cloud.is_running(&instance_id));
    sleep(60 * SECOND).await;
    assert!(!cloud.is_running(&instance_id));
}

#[tokio::test(start_paused = true)]
async fn each_mishap_reaches_the_queue_or_the_health_check() {
    for (mishap, notices, reports) in [
        (Mishap::Rebalance, 1, 0),
        (Mishap::ScheduledChange, 1, 1),
        (Mishap::FailedHealthCheck, 0, 1),
        (Mishap::InstanceDies, 1, 0),
    ] {
        let cloud = cloud(1);
        let id = launch_one(&cloud).await.id;
        cloud.inflict(&id, mishap);
        let messages = cloud.receive_notices().await.unwrap().unwrap();
        let naming = messages.iter().filter(|message| Notice::parse(&message.body).instance_ids().contains(&id));
        assert_eq!((naming.count(), cloud.health().await.unwrap().len()), (notices, reports), "{mishap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_changes_only_unpinned_images() {
    let cloud = cloud(1);
    let image = async |name| cloud.resolve_class(&class(alias(name)), &[]).await.amis.unwrap().remove(0).id;
    let (latest, pinned) = (image("al2023@latest").await, image("al2023@v20260101").await);
    cloud.set_image_release(Some("v2"));
    assert_ne!(image("al2023@latest").await, latest);
    assert_eq!(image("al2023@v20260101").await, pinned);
}
