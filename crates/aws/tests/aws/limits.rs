//! These run on tokio's paused clock, so no real time passes.

use std::time::Duration;

use aws_sdk_ec2::Client as Ec2;
use futures::future::join_all;
use joiner_cloud::{Cloud, LaunchRequest};
use serde_json::json;
use tokio::time::Instant;

use crate::account::*;

/// Launches once for each of `pools` at the same time, on one of ten replicas. Gives how long each took.
async fn launch_at_once(pools: &[&str]) -> Vec<Duration> {
    let mut account = Account::new();
    serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &["i-1"], &[]));
    let cloud = account.connect().await;
    cloud.share_limits(10);
    let (request, start) = (request(&cloud, class(json!({}))), Instant::now());
    let launches = pools.iter().enumerate().map(async |(number, pool)| {
        let request = LaunchRequest { id: format!("launch-{number}").into(), pool: (*pool).into(), ..request.clone() };
        cloud.launch(&request).await.unwrap();
        start.elapsed()
    });
    join_all(launches).await
}

#[tokio::test(start_paused = true)]
async fn a_replica_keeps_to_its_share_of_the_limit() {
    let mut seconds: Vec<_> = launch_at_once(&["web"; 8]).await.iter().map(Duration::as_secs).collect();
    seconds.sort();
    assert_eq!(seconds, [0, 0, 0, 0, 0, 2, 4, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_pool_does_not_queue_behind_all_of_a_busy_one() {
    let waits = launch_at_once(&[&["busy"; 20][..], &["quiet"]].concat()).await;
    assert!(waits[20] < Duration::from_secs(5), "{waits:?}");
}
