use joiner_planner::disruption::{self, Blocker, Reason, Screen, budget};
use joiner_planner::model::Key;

use super::*;

/// For each command of the reason, how many nodes it takes.
fn leaving(shop: &Shop, reason: Reason) -> Vec<usize> {
    let catalog = shop.cluster.catalog();
    let found =
        disruption::propose_for_pool(Inputs { now: shop.now, ..shop.cluster.inputs(&catalog) }, "default", reason);
    found.proposals.iter().map(|proposal| proposal.candidates.len()).collect()
}

#[test]
fn booked_room_is_kept_from_disruption_and_from_other_pods_until_the_booking_expires() {
    let mut shop = asking(4);
    shop.deliver();
    let zone = shop.booking().zone.unwrap();
    shop.cluster.add(node("new-0").of_type("g.8").zone(&zone).drifted());
    assert_eq!([Reason::Empty, Reason::Drifted].map(|reason| leaving(&shop, reason).len()), [0, 0]);
    assert_eq!(shop.cluster.clone().with(worker()).plan().fleet(), ["g.8"]);
    assert_eq!(shop.cluster.clone().with(pod("small")).plan().fleet(), [""; 0], "the rest of a node is free");

    assert_eq!(shop.after(599).shown(), ["Accepted", "Provisioned"]);
    assert_eq!(shop.after(1).shown(), ["Accepted", "Provisioned", "BookingExpired"]);
    assert_eq!(leaving(&shop, Reason::Empty), [3, 1]);
}

#[test]
fn consumers_buy_nothing_however_many_or_large_they_are() {
    let mut shop = asking(2);
    shop.cluster.add(consumer().cpu("20").replicas(5));
    assert!(shop.cluster.plan().is_empty());
    assert_eq!(shop.deliver().after(300).bought.len(), 2);

    assert_eq!(shop.after(300).shown(), ["Accepted", "Provisioned", "CapacityRevoked", "BookingExpired"]);
    assert_eq!(shop.booking().shortfall.unwrap().reason, Obstacle::PodsNotBound);
    assert_eq!((leaving(&shop, Reason::Empty), shop.bought.len()), (vec![2], 2));
}

#[test]
fn a_consumer_of_no_request_is_planned_like_any_pod() {
    assert_eq!(gpus().with(consumer()).plan().fleet(), ["g.8"]);
}

#[test]
fn a_running_gang_keeps_every_node_and_then_they_go_as_one_within_a_budget_of_one() {
    for is_deleted in [false, true] {
        let mut shop = asking(4);
        shop.cluster.add(pool("default").budget("1"));
        shop.deliver().run(consumer()).after(3600);
        if is_deleted {
            shop.cluster.snapshot.remove_gang(&shop.gang("train").key);
        }
        for (index, name) in shop.nodes().into_iter().enumerate() {
            assert_eq!([Reason::Empty, Reason::Underutilized].map(|it| leaving(&shop, it).len()), [0, 0], "{index}");
            shop.cluster.add(consumer().named(&format!("on-{name}")).on(&name).phase("Succeeded"));
            shop.review();
        }
        assert_eq!(leaving(&shop, Reason::Empty).is_empty(), !is_deleted, "another wave of pods may come");
        assert_eq!(leaving(shop.after(20), Reason::Empty), [4]);
        let (cluster, all) = (&shop.cluster.snapshot, shop.nodes().into_iter().map(Into::into).collect());
        assert!(budget::admits(cluster, &cluster.pools["default"], Reason::Empty, &[].into(), &all, NOW));
        assert_eq!(budget::Usage::of(cluster, "default", &all).unavailable, 1);

        shop.cluster.add(pool("default").budget("0"));
        assert_eq!(leaving(&shop, Reason::Empty), [0; 0]);
    }
}

#[test]
fn a_node_waits_one_consolidate_after_for_the_rest_of_its_gang() {
    let of_gang = |name| node(name).annotate_claim(annotations::GANG, "ProvisioningRequest/default/train");
    let verdict = |ripe_for| {
        let early = of_gang("early").claim_condition("Consolidatable", "True", ago(ripe_for));
        let cluster = cluster().with(pool("default").consolidate_after("30s")).with(early);
        let cluster = cluster.with(of_gang("late").not_consolidatable());
        Screen::new(cluster.inputs(&cluster.catalog())).check(&cluster.claim("early"), Reason::Empty)
    };
    assert!(matches!(verdict(29), Err(Blocker::GoesWithGang { .. })));
    assert_eq!(verdict(30), Ok(()));
}

#[test]
fn room_that_is_lost_or_taken_before_the_pods_come_is_bought_again_in_its_zone() {
    let mut shop = asking(3);
    let zone = shop.deliver().booking().zone.unwrap();
    shop.lose("new-0");
    shop.cluster.add(worker().named("thief").on("new-1"));
    assert_eq!((shop.review().unlaunched().len(), shop.zones()), (2, vec![zone.into()]));
    assert_eq!((shop.deliver().booking().phase, shop.bought.len()), (GangPhase::Booked, 5));
}

#[test]
fn a_pod_that_took_booked_room_is_not_moved_while_other_room_is_empty() {
    let mut shop = asking(2);
    shop.deliver().cluster.add(worker().named("thief").on("new-1"));
    let is_held = |shop: &Shop| {
        let catalog = shop.cluster.catalog();
        let screen = Screen::new(Inputs { now: shop.now, ..shop.cluster.inputs(&catalog) });
        matches!(screen.check(&shop.cluster.claim("new-1"), Reason::Underutilized), Err(Blocker::HeldByGang { .. }))
    };
    assert!(shop.deliver().cluster.snapshot.booker("new-1").is_none() && is_held(&shop));
    assert!(!is_held(shop.after(600)));
}

#[test]
fn provisioned_is_not_first_shown_while_a_node_is_being_replaced() {
    let mut shop = asking(2);
    let untold = shop.gang("train");
    shop.deliver().lose("new-0");
    let booking = shop.review().booking();
    shop.cluster.snapshot.rebook(&untold, booking);
    assert_eq!(shop.shown(), ["Accepted"]);
    assert_eq!(shop.deliver().shown(), ["Accepted", "Provisioned"]);
}

#[test]
fn a_running_gangs_lost_node_is_replaced_or_reported() {
    let stricken = || {
        let mut shop = asking(3);
        shop.deliver().run(consumer()).after(3600).lose("new-0");
        assert_eq!(shop.review().bought.len(), 3, "no pod needs it yet");
        shop.cluster.add(consumer().named("successor"));
        assert_eq!(shop.review().unlaunched().len(), 1);
        shop
    };
    assert_eq!(stricken().deliver().booking().phase, GangPhase::Booked);

    let mut shop = stricken();
    for _ in 0..4 {
        assert_ne!(shop.booking().phase, GangPhase::Revoked, "it is sought for a minute");
        shop.sell(0, Stage::Launched).sell(0, Stage::Launched).after(20);
    }
    assert_eq!(shop.shown(), ["Accepted", "Provisioned", "BookingExpired", "Failed", "CapacityRevoked"]);
    assert_eq!(shop.nodes(), ["new-1", "new-2"], "the pods that run keep their nodes");
}

#[test]
fn replacements_that_keep_dying_are_not_bought_for_ever() {
    let mut shop = asking(2);
    shop.deliver().run(consumer()).lose("new-0");
    shop.cluster.add(consumer().named("successor"));
    for _ in 0..20 {
        shop.review().sell(1, Stage::Launched);
        shop.nodes().iter().filter(|name| *name != "new-1").for_each(|name| shop.lose(name));
        shop.after(10);
    }
    let Booking { phase, shortfall, .. } = shop.booking();
    assert_eq!((phase, shortfall.map(|it| it.reason)), (GangPhase::Revoked, Some(Obstacle::NodesLost)));
    assert!(shop.bought.len() <= 8, "{:?}", shop.bought);
}

#[test]
fn a_deleted_request_gives_back_what_is_still_starting() {
    let mut shop = asking(3);
    shop.review().sell(3, Stage::Registered).cluster.add(pod("web").on("new-2"));
    let key = shop.gang("train").key.clone();
    shop.cluster.snapshot.remove_gang(&key);
    let surplus = |shop: &Shop| gang::surplus(&shop.cluster.snapshot, NOW).map(|claim| claim.name.clone()).join(" ");
    assert_eq!(surplus(&shop), "new-0 new-1");
    shop.cluster.snapshot.remove_pod(&Key::new(NAMESPACE, "web"));
    assert_eq!(surplus(&shop), "new-0 new-1 new-2");
}

#[test]
fn a_job_that_backs_off_after_its_pods_failed_finds_its_nodes_again() {
    let mut shop = asking(2);
    shop.deliver().run(consumer());
    for name in shop.nodes() {
        shop.cluster.add(consumer().named(&format!("on-{name}")).on(&name).phase("Failed"));
    }
    assert_eq!(leaving(shop.review().after(600), Reason::Empty), [0; 0]);
    assert_eq!(leaving(shop.after(60), Reason::Empty), [2]);
}

#[test]
fn the_successor_of_a_pod_that_is_still_ending_waits_for_its_room() {
    let mut shop = asking(2);
    shop.deliver().run(consumer());
    shop.cluster.add(consumer().named("on-new-0").on("new-0").terminating());
    shop.cluster.add(consumer().named("successor"));
    assert_eq!((shop.review().bought.len(), shop.booking().hosts().len()), (2, 2));
}

#[test]
fn a_pod_that_a_dead_node_never_lets_end_holds_no_node() {
    let mut shop = asking(2);
    shop.deliver().run(consumer()).cluster.snapshot.remove_pod(&Key::new(NAMESPACE, "on-new-1"));
    shop.cluster.add(consumer().named("on-new-0").on("new-0").terminating());
    assert_eq!(leaving(shop.review(), Reason::Empty), [0; 0]);
    assert_eq!(leaving(shop.after(600).after(20), Reason::Empty), [1, 1]);
}

#[test]
fn a_replacement_leaves_the_idle_nodes_of_other_pod_sets_with_the_gang() {
    let cluster = gpus().with(workload("PodTemplate", "leader", 0, &pod("leader").cpu("16")));
    let mut shop = Shop::new(cluster.with(request("train", &[("leader", 1), ("worker", 2)], json!({}))));
    let is_gpu = |shop: &Shop, name: &str| shop.cluster.claim(name).capacity.get(NVIDIA_GPU) > 0;
    let (workers, leaders): (Vec<_>, Vec<_>) = shop.deliver().nodes().into_iter().partition(|it| is_gpu(&shop, it));
    workers.iter().for_each(|name| shop.cluster.add(consumer().named(name).on(name)));
    let leader = pod("leader").cpu("16").annotate(CONSUMES[0], "train").on(&leaders[0]);
    shop.cluster.add(leader.clone());
    shop.review().cluster.add(leader.phase("Succeeded"));
    shop.lose(&workers[0]);
    shop.cluster.add(consumer().named("successor"));
    assert_eq!((shop.deliver().bought.len(), leaving(&shop, Reason::Empty)), (4, vec![]));
}

#[test]
fn a_node_that_is_not_ready_keeps_its_seat_for_two_minutes_whatever_the_pods_tolerate() {
    for template in [worker(), worker().toleration(json!({ "operator": "Exists" }))] {
        let mut shop = asking(2);
        shop.cluster.add(workload("PodTemplate", "worker", 0, &template));
        let down = node("new-0").of_type("g.8").zone(&shop.deliver().booking().zone.unwrap());
        shop.cluster
            .add(down.node_condition("Ready", "Unknown", NOW).taint("node.kubernetes.io/unreachable:NoSchedule"));
        assert_eq!(shop.after(119).bought.len(), 2);
        assert_eq!(shop.after(1).bought.len(), 3);
    }
}

#[test]
fn a_request_whose_template_has_gone_reports_a_pod_that_it_cannot_serve() {
    let mut shop = asking(2);
    shop.deliver().run(consumer()).cluster.snapshot.remove_workload("PodTemplate", &Key::new(NAMESPACE, "worker"));
    assert_eq!(shop.review().booking().hosts().len(), 2);
    shop.lose("new-0");
    shop.cluster.add(consumer().named("successor"));
    assert_eq!(shop.review().shown(), ["Accepted", "Provisioned", "Failed", "CapacityRevoked"]);
}

#[test]
fn nodes_of_a_gang_that_still_have_pods_take_a_place_each() {
    let mut shop = asking(2);
    let weightless = pod("filler").annotate(annotations::POD_DELETION_COST, "-2147483647");
    let all = shop.deliver().run(weightless).nodes().into_iter().map(Into::into).collect();
    assert_eq!(budget::Usage::of(&shop.cluster.snapshot, "default", &all).unavailable, 2);
}
