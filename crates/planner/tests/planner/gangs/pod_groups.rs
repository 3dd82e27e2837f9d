use joiner_planner::disruption::{Blocker, Reason, Screen};

use super::*;

fn member() -> PodBuilder {
    worker().spec(json!({ "schedulingGroup": { "podGroupName": "train" } }))
}

fn group_of(min_count: usize, pods: usize) -> Shop {
    Shop::new(gpus().with(pod_group("train", min_count)).with(member().replicas(pods)))
}

#[test]
fn nothing_is_bought_for_fewer_pods_than_the_minimum() {
    let mut shop = group_of(4, 3);
    assert!(shop.cluster.plan().is_empty() && shop.review().bought.is_empty());
}

#[test]
fn the_minimum_is_bought_whole_and_the_rest_like_any_pods_once_it_runs() {
    let mut shop = group_of(4, 6);
    assert_eq!((shop.review().zones().len(), shop.bought.len()), (1, 4));
    assert!(shop.deliver().cluster.plan().is_empty());
    for (pod, name) in member().replicas(4).into_iter().zip(shop.nodes()) {
        shop.cluster.add(pod.on(&name));
    }
    assert_eq!(shop.review().cluster.plan().fleet(), ["g.8"; 2]);
    let catalog = shop.cluster.catalog();
    let verdict = Screen::new(shop.cluster.inputs(&catalog)).check(&shop.cluster.claim("new-0"), Reason::Underutilized);
    assert!(matches!(verdict, Err(Blocker::HeldByGang { .. })), "{verdict:?}");
}

#[test]
fn a_group_that_cannot_be_filled_holds_nothing_and_is_tried_again_ever_later() {
    let mut shop = group_of(4, 4);
    shop.cluster.add(pool("default").zones(&["a"]));
    for pause in [15, 30, 60] {
        assert_eq!(shop.review().sell(3, Stage::Launched).after(pause - 1).nodes().len(), 0);
        assert_eq!(shop.after(1).nodes().len(), 4);
    }
    assert_eq!(shop.deliver().booking().phase, GangPhase::Booked);
}

#[test]
fn room_that_the_scheduler_does_not_use_is_let_go() {
    let mut shop = group_of(2, 2);
    assert_eq!(shop.deliver().after(599).booking().hosts().len(), 2);
    assert_eq!(shop.after(1).booking().shortfall.unwrap().reason, Obstacle::PodsNotBound);
    assert_eq!((shop.after(599).booking().hosts().len(), shop.bought.len()), (0, 2));
}

#[test]
fn a_group_that_the_scheduler_fails_on_for_lack_of_any_node_gets_nodes() {
    let verdict = json!({ "type": "PodScheduled", "status": "False", "reason": "SchedulerError" });
    let pods = member().patch(json!({ "status": { "conditions": [verdict] } })).replicas(2);
    assert_eq!(Shop::new(gpus().with(pod_group("train", 2)).with(pods)).review().bought.len(), 2);
}

#[test]
fn a_group_that_restarts_keeps_its_nodes() {
    let mut shop = Shop::new(gpus().with(pod_group("train", 2)).with(member().replicas(2)));
    for pod in [member(), member().terminating()] {
        for (old, name) in pod.replicas(2).into_iter().zip(shop.deliver().nodes()) {
            shop.cluster.add(old.on(&name));
        }
    }
    shop.cluster.add(vec![member().named("again-0"), member().named("again-1")]);
    assert_eq!((shop.review().nodes().len(), shop.bought.len(), shop.booking().hosts().len()), (2, 2, 2));
}
