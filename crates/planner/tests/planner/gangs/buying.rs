use joiner_api::Shortage;
use joiner_api::labels::{CAPACITY_TYPE, HOSTNAME, RESERVATION_ID};
use joiner_api::provisioning_request::CHECK_CAPACITY;
use joiner_api::resources::EFA;

use super::*;

#[test]
fn a_request_is_bought_in_one_zone_and_provisioned_once_all_of_it_is_ready() {
    let mut shop = asking(16);
    let zone = shop.review().zones().into_iter().exactly_one().unwrap();
    assert_eq!((shop.unlaunched().len(), shop.shown()), (16, vec!["Accepted".into()]));
    shop.sell(16, Stage::Registered);
    assert_eq!(shop.shown(), ["Accepted"]);
    for name in shop.nodes() {
        shop.cluster.add(node(&name).of_type("g.8").zone(&zone));
    }
    assert_eq!(shop.review().shown(), ["Accepted", "Provisioned"]);
    let status = gang::request_status(&shop.gang("train"), NOW).unwrap();
    assert_eq!((&status.provisioning_class_details["zone"], shop.bought.len()), (&zone, 16));
}

#[test]
fn each_zone_is_tried_then_all_together_and_every_part_goes_back() {
    let (mut shop, mut tried) = (asking(16), Vec::new());
    while shop.review().booking().phase == GangPhase::Buying {
        assert_eq!(shop.nodes().len(), 16, "the last part has gone back");
        tried.extend(shop.zones());
        shop.sell(15, Stage::Launched);
    }
    assert_eq!((tried.pop().as_deref(), tried.iter().sorted().join(" ").as_str()), (Some("*"), "a b c"));
    assert_eq!(shop.nodes(), [""; 0]);
    shop.assert_failed(Obstacle::InsufficientCapacity, "InsufficientInstanceCapacity");
}

#[test]
fn zones_that_have_enough_only_together_serve_unless_the_pods_use_efa() {
    for (adapters, phase) in [("0", GangPhase::Booked), ("1", GangPhase::Failed)] {
        let kind = instance_type("g.8", 8, 32, 1.0).resource(NVIDIA_GPU, 1).resource(EFA, 1);
        let template = workload("PodTemplate", "worker", 0, &worker().request(EFA, adapters));
        let cluster = cluster_selling([kind]).with(pool("default")).with(template);
        let mut shop = Shop::new(cluster.with(request("train", &[("worker", 4)], json!({}))));
        (0..3).for_each(|_| _ = shop.review().sell(0, Stage::Launched));
        assert_eq!(shop.deliver().booking().phase, phase);
    }
}

#[test]
fn a_part_is_completed_on_demand_in_its_own_zone() {
    let mut shop = asking(4);
    shop.cluster.add(pool("default").capacity_types(&["spot", "on-demand"]));
    let zones = shop.review().zones();
    shop.sell(3, Stage::Launched);
    let last = shop.unlaunched().into_iter().exactly_one().unwrap();
    assert_eq!(last.requirements.get(CAPACITY_TYPE).unwrap().single().unwrap(), "on-demand");
    assert_eq!((shop.zones(), shop.nodes().len()), (zones, 4));
}

#[test]
fn a_lighter_pool_is_tried_once_the_heavier_is_refused_everywhere() {
    let mut shop = asking(2);
    shop.cluster.add(pool("first").weight(10));
    let mut pools = Vec::new();
    for _ in 0..4 {
        pools.push(shop.review().unlaunched()[0].pool.clone());
        shop.sell(0, Stage::Launched);
    }
    assert_eq!(pools, ["first", "first", "first", "default"]);
}

#[test]
fn the_zone_of_a_reservation_wins() {
    let kind = instance_type("g.8", 8, 32, 1.0).resource(NVIDIA_GPU, 1).reservation("cr-1", "c", 3);
    let cluster = cluster_selling([kind]).with(pool("default").capacity_types(&["reserved", "on-demand"]));
    let cluster = cluster.with(workload("PodTemplate", "worker", 0, &worker()));
    let mut shop = Shop::new(cluster.with(request("train", &[("worker", 4)], json!({}))));
    assert_eq!(shop.review().zones(), ["c"]);
    let is_reserved =
        |claim: &&Arc<Claim>| claim.requirements.get(RESERVATION_ID).is_some_and(|id| id.single().is_some());
    assert_eq!(shop.unlaunched().iter().filter(is_reserved).count(), 3);
}

#[test]
fn pod_sets_go_to_their_own_pools_in_one_zone_and_keep_their_topology_rules() {
    let leader = pod("leader").select("role", "lead").apart(term(HOSTNAME, "leader"));
    let cluster = gpus().with(pool("leads").label("role", "lead").zones(&["b"]).types(&["m.2"]));
    let cluster = cluster.with(workload("PodTemplate", "leader", 0, &leader));
    let mut shop = Shop::new(cluster.with(request("train", &[("leader", 2), ("worker", 3)], json!({}))));
    let pools = shop.review().unlaunched().iter().map(|claim| claim.pool.clone()).sorted().join(" ");
    assert_eq!((pools.as_str(), shop.zones()), ("default default default leads leads", vec!["b".into()]));

    let mut spreading = asking(3);
    spreading.cluster.add(workload("PodTemplate", "worker", 0, &worker().spread(spread(ZONE, "worker"))));
    assert_eq!(spreading.review().zones(), ["a", "b", "c"]);
}

#[test]
fn a_placement_group_is_joined_in_its_own_zone() {
    for zone in ZONES {
        let mut shop = asking(2);
        shop.cluster.add(node("first").zone(zone).label(joiner_api::labels::PLACEMENT_GROUP_ID, "pg-1"));
        assert_eq!(shop.review().zones(), [zone]);
    }
}

#[test]
fn a_volume_in_the_template_decides_the_zone() {
    for zone in ZONES {
        let mut shop = asking(2);
        shop.cluster.add(volume("data").zone(zone));
        shop.cluster.add(workload("PodTemplate", "worker", 0, &worker().mount("data")));
        assert_eq!(shop.review().zones(), [zone]);
    }
}

#[test]
fn a_bad_request_fails_at_once_with_its_cause_and_holds_up_no_other() {
    let cases = [
        (("gone", 1), json!({}), Obstacle::PodTemplateNotFound, "PodTemplate default/gone"),
        (("worker", i32::MAX), json!({}), Obstacle::InvalidRequest, "2147483647 pods"),
        (("worker", 0), json!({}), Obstacle::InvalidRequest, "at least 1"),
        (("worker", 1), json!({ "ValidUntilSeconds": "soon" }), Obstacle::InvalidRequest, "\"soon\""),
        (("huge", 1), json!({ "ValidUntilSeconds": "3600" }), Obstacle::PodsFitNowhere, "Insufficient cpu"),
        (("worker", 5), json!({}), Obstacle::LimitExceeded, "limit of 4"),
    ];
    for (set, parameters, reason, words) in cases {
        let cluster = gpus().with(pool("default").limit(NVIDIA_GPU, "4"));
        let cluster = cluster.with(workload("PodTemplate", "huge", 0, &pod("huge").cpu("900")));
        let cluster = cluster.with(request("train", &[set], json!({ "spec": { "parameters": parameters } })));
        let mut shop = Shop::new(cluster.with(request("vision", &[("worker", 2)], json!({}))));
        shop.deliver().assert_failed(reason, words);
        assert_eq!((shop.gang("vision").booking.phase, shop.bought.len()), (GangPhase::Booked, 2));
    }
}

#[test]
fn valid_until_seconds_has_it_tried_again_until_then() {
    let patient =
        request("train", &[("worker", 2)], json!({ "spec": { "parameters": { "ValidUntilSeconds": "300" } } }));
    let mut shop = Shop::new(gpus().with(pool("default").zones(&["a"])).with(patient));
    shop.review().sell(1, Stage::Launched);
    assert_eq!((shop.booking().phase, shop.nodes().len()), (GangPhase::Waiting, 0));
    assert_eq!(shop.after(14).nodes().len(), 0);
    assert_eq!(shop.after(1).nodes().len(), 2);
    shop.sell(0, Stage::Launched).after(225).sell(0, Stage::Launched);
    shop.assert_failed(Obstacle::InsufficientCapacity, "NodePool default");
}

#[test]
fn two_requests_buy_in_turn_and_only_named_claims_may_launch() {
    let mut shop = asking(3);
    shop.cluster.add(request("vision", &[("worker", 2)], json!({})));
    assert_eq!(shop.review().unlaunched().len(), 3);
    assert_eq!(shop.sell(3, Stage::Launched).unlaunched().len(), 2);

    let (claim, mut cluster) = (shop.unlaunched().remove(0), shop.cluster.snapshot.clone());
    cluster.remove_claim(&shop.unlaunched()[1].name);
    assert!(!gang::may_launch(&cluster)(&claim), "its sibling is gone");
    cluster.rebook(&shop.gang("vision"), Booking::default());
    assert!(!gang::may_launch(&cluster)(&claim) && gang::is_surplus(&cluster, &claim, NOW));
}

#[test]
fn launches_that_never_happen_or_nodes_that_keep_dying_end_the_request() {
    let mut silent = asking(2);
    (0..3).for_each(|_| _ = silent.review().after(46));
    silent.assert_failed(Obstacle::NodesLost, "failing to start");

    let mut dying = asking(2);
    for _ in 0..3 {
        let last = dying.review().sell(2, Stage::Launched).nodes().pop().unwrap();
        dying.lose(&last);
    }
    dying.review().assert_failed(Obstacle::NodesLost, "failing to start");
    assert_eq!((dying.bought.len(), dying.nodes().len()), (4, 0));
}

#[test]
fn check_capacity_books_what_exists_once_and_buys_nothing() {
    let check = |name, parameters| {
        let spec = json!({ "provisioningClassName": CHECK_CAPACITY, "parameters": parameters });
        request(name, &[("worker", 1)], json!({ "spec": spec }))
    };
    let cluster = gpus().with(node("idle").of_type("g.8")).with(check("first", json!({})));
    let mut shop =
        Shop::new(cluster.with(check("second", json!({}))).with(check("train", json!({ "noRetry": "true" }))));
    shop.review().assert_failed(Obstacle::CapacityIsNotFound, "1 of its 1 pods");
    let phases = |shop: &Shop| ["first", "second"].map(|name| shop.gang(name).booking.phase);
    assert_eq!(phases(&shop), [GangPhase::Booked, GangPhase::Waiting]);
    shop.cluster.add(node("more").of_type("g.8"));
    assert_eq!((phases(shop.after(2)), shop.bought.len()), ([GangPhase::Booked; 2], 0));
}

#[test]
fn other_classes_and_another_autoscalers_answers_are_left_alone() {
    let answered = |kind| {
        json!({ "status": { "conditions": [
        { "type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": ago(30) }
    ] } })
    };
    let foreign = json!({ "spec": { "provisioningClassName": "queued-provisioning.gke.io" } });
    for patch in [foreign, answered("Provisioned"), answered("Failed")] {
        let mut shop = Shop::new(gpus().with(request("train", &[("worker", 2)], patch)));
        assert_eq!((shop.review().bought.len(), shop.shown().len()), (0, 0));
    }
}

#[test]
fn the_record_reads_back_and_a_copy_of_it_is_void() {
    let mut shop = asking(2);
    let booking = shop.review().sell(0, Stage::Launched).booking();
    let patch = json!({ "metadata": { "annotations": { annotations::BOOKING: json!(booking).to_string() } } });
    assert!(!booking.search.refused.is_empty());
    assert_eq!(request("train", &[("worker", 2)], patch.clone()).booking, booking);
    assert_eq!(request("copy", &[("worker", 2)], patch).booking, Booking::default());
}

#[test]
fn the_finished_pods_of_an_earlier_namesake_do_not_count() {
    let mut shop = asking(4);
    shop.cluster.add(consumer().on("gone").phase("Succeeded").replicas(4));
    assert_eq!((shop.review().bought.len(), shop.shown()), (4, vec!["Accepted".into()]));
}

#[test]
fn a_node_that_takes_far_longer_to_start_than_its_like_is_replaced() {
    let mut shop = asking(2);
    let zone = shop.review().sell(2, Stage::Launched).booking().zone.unwrap();
    shop.cluster.add(node("new-0").of_type("g.8").zone(&zone).claim_condition("Initialized", "True", ago(3540)));
    assert_eq!(shop.after(270).nodes(), ["new-0", "new-1"]);
    assert_eq!(shop.after(1).nodes(), ["new-0", "new-2"]);
}

#[test]
fn a_request_waits_a_minute_for_a_catalog_that_offers_nothing_yet() {
    let unresolved = instance_type("g.8", 8, 32, 1.0).resource(NVIDIA_GPU, 1).each_offering(|it| it.available = false);
    let mut shop = asking(2);
    shop.cluster.type_table = cluster_selling([unresolved]).type_table;
    assert_eq!(shop.review().after(59).shown(), ["Accepted"]);
    shop.after(1).assert_failed(Obstacle::InsufficientCapacity, "unavailable");
}

#[test]
fn pods_are_not_said_to_fit_nowhere_while_a_pool_is_not_ready() {
    let mut shop = asking(2);
    shop.cluster.add(workload("PodTemplate", "worker", 0, &worker().select(joiner_api::labels::NODE_POOL, "late")));
    shop.cluster.add(pool("late").not_ready());
    shop.after(120).assert_failed(Obstacle::LaunchFailed, "NodePool late is not ready");
}

#[test]
fn pods_are_not_said_to_fit_nowhere_while_their_types_are_sold_out() {
    let mut shop = asking(2);
    shop.cluster.add(Shortage { instance_type: Some("g.8".into()), capacity_type: None, zone: None, node_class: None });
    shop.review().assert_failed(Obstacle::InsufficientCapacity, "sold out");
}

#[test]
fn a_pools_node_is_not_booked_before_its_claim_is_known_and_an_unmanaged_one_is() {
    let mut shop = asking(2);
    shop.cluster.add(vec![node("early").of_type("g.8"), node("fixed").of_type("g.8").unmanaged()]);
    shop.cluster.snapshot.remove_claim("early");
    assert_eq!(shop.review().booking().hosts().into_iter().join(" "), "new-0 node-fixed");
}
