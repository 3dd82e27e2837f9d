//! Offerings of which only so many can run, and launches that need all of their instances.

use std::time::Duration;

use joiner_cloud::simulated::{Mishap, SimulatedCloud, Supply};
use joiner_cloud::{Cloud, LaunchRequest, Refusal};
use tokio::time::sleep;

use crate::account::{cloud, request};

fn supplying(entries: &[&str]) -> SimulatedCloud {
    let cloud = cloud(1);
    cloud.set_supplies(entries.iter().map(|entry| entry.parse().unwrap()).collect());
    cloud
}

/// How many instances it got, and whether it was refused for a lack of capacity.
async fn outcome(cloud: &SimulatedCloud, request: LaunchRequest) -> (usize, bool) {
    let launched = cloud.launch(&request).await.unwrap();
    (launched.instances.len(), matches!(launched.refusal, Some(Refusal::NoCapacity(_))))
}

fn whole(id: &str, count: u32) -> LaunchRequest {
    LaunchRequest { all_or_nothing: true, ..request(id, count) }
}

#[tokio::test(start_paused = true)]
async fn the_tightest_supply_holds_and_an_instance_that_ends_frees_its_place() {
    let cloud = supplying(&["c6g.*:us-east-1a=1", "*=3", "*:us-east-1b=0", "*:*:spot=0"]);
    assert_eq!(outcome(&cloud, request("a", 4)).await, (3, true));
    assert_eq!(cloud.instances().iter().filter(|it| it.instance_type == "c6g.medium").count(), 1);
    assert_eq!(outcome(&cloud, request("b", 1)).await, (0, true));
    cloud.inflict(&cloud.instances()[0].id, Mishap::InstanceDies);
    assert_eq!(outcome(&cloud, request("c", 1)).await, (1, false));
}

#[tokio::test(start_paused = true)]
async fn an_atomic_launch_gets_all_or_leaves_no_trace() {
    let cloud = supplying(&["c6g.*=2", "m6g.*=1"]);
    for _ in 0..2 {
        assert_eq!(outcome(&cloud, whole("a", 4)).await, (0, true));
    }
    sleep(Duration::from_secs(5)).await;
    assert_eq!((cloud.instances().len(), cloud.take_booted().len()), (0, 0));
    assert_eq!(outcome(&cloud, whole("b", 3)).await, (3, false));
}

#[tokio::test(start_paused = true)]
async fn a_launch_over_several_zones_and_types_may_come_up_short() {
    let mut wide = whole("a", 4);
    wide.options[1].zone = "us-east-1b".into();
    assert_eq!(outcome(&supplying(&["*=3"]), wide).await, (3, true));
}

#[test]
fn a_supply_needs_offerings_and_a_count() {
    for entry in ["g5.*", "g5.*=", "g5.*=-1", "g5.*=lots", "=3"] {
        assert!(entry.parse::<Supply>().unwrap_err().to_string().contains("is not of the form"), "{entry}");
    }
}
