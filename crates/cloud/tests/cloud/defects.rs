//! Broken pools and the spot quota of the simulated account.

use std::time::Duration;

use joiner_api::CapacityType;
use joiner_cloud::simulated::BrokenPool;
use joiner_cloud::{Cloud, LaunchError, LaunchRequest, Refusal};
use tokio::time::{Instant, sleep};

use crate::account::{cloud, request};

#[tokio::test(start_paused = true)]
async fn a_defective_instance_never_boots_and_tells_why_it_ended() {
    for (steering, notices) in [("web:instances-die", 1), ("w*:instances-die-silently", 0)] {
        let (cloud, began) = (cloud(1), Instant::now());
        cloud.set_broken_pools(vec![steering.parse().unwrap()]);
        let launch = async {
            sleep(Duration::from_secs(1)).await;
            let id = cloud.launch(&request("a", 1)).await.unwrap().instances.remove(0).id;
            sleep(Duration::from_secs(3)).await;
            assert_eq!((cloud.end_reason(&id).await, cloud.take_booted()), (Ok(None), vec![]));
            id
        };
        let (heard, id) = tokio::join!(cloud.receive_notices(), launch);
        assert_eq!(heard.unwrap().unwrap().len(), notices);
        assert_eq!(began.elapsed().as_secs(), if notices == 1 { 7 } else { 20 });

        cloud.terminate(&id).await.unwrap();
        assert!(cloud.end_reason(&id).await.unwrap().unwrap().starts_with("Client.InvalidKMSKey"));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_broken_pool_fails_to_launch() {
    let cloud = cloud(1);
    cloud.set_broken_pools(vec!["web:launches-fail".parse().unwrap()]);
    assert!(matches!(cloud.launch(&request("a", 1)).await, Err(LaunchError::Rejected { .. })));
    cloud.launch(&LaunchRequest { pool: "db".into(), ..request("b", 1) }).await.unwrap();
    assert_eq!(cloud.instances().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_spot_quota_covers_every_type_and_spares_on_demand() {
    let cloud = cloud(1);
    cloud.set_spot_quota(Some(2));
    let spot = cloud.launch(&LaunchRequest { capacity_type: CapacityType::Spot, ..request("a", 3) }).await.unwrap();
    assert_eq!(spot.instances.len(), 2);
    assert!(matches!(spot.refusal, Some(Refusal::NoCapacity(cause)) if cause.starts_with("MaxSpotInstanceCount")));
    let short: Vec<_> = spot.shortages.iter().map(|it| (it.capacity_type, it.instance_type.as_deref())).collect();
    assert_eq!(short, [(Some(CapacityType::Spot), None)]);
    assert_eq!(cloud.launch(&request("b", 3)).await.unwrap().instances.len(), 3);
}

#[test]
fn a_broken_pool_needs_a_name_and_a_known_defect() {
    for text in ["web", "web:", ":launches-fail", "w*b:launches-fail", "web:melts"] {
        assert!(text.parse::<BrokenPool>().is_err(), "{text}");
    }
}
