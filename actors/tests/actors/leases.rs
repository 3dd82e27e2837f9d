//! Who owns which pool, as replicas come, go and lose touch.

use jiff::SignedDuration;
use joiner_actors::Settings;
use joiner_actors::facts::Fact;
use joiner_actors::facts::news::SHORTAGE_LASTS;
use joiner_actors::messages::Learnt;
use joiner_api::Shortage;
use serde_json::json;

use crate::rig::{pass, pending_pod, seconds, shares, with_pools};
use crate::sim::manifests;
use crate::sim::store::Address;

const DUTIES: &str = "karpenter-leader-election";

fn named(name: &str) -> Settings {
    Settings { replica_name: name.into(), ..Settings::default() }
}

#[test]
fn two_hundred_pools_are_shared_within_seconds() {
    with_pools(200, async |rig| {
        let all = rig.start_many(4);
        pass(6, &all).await;
        assert_eq!(shares(&all).iter().sum::<usize>(), 200);
        assert!(shares(&all).iter().all(|share| (40..=60).contains(share)), "{:?}", shares(&all));
    });
}

#[test]
fn lease_writes_at_rest_do_not_grow_with_the_pools() {
    for pools in [2, 200] {
        with_pools(pools, async |rig| {
            let all = rig.start_many(3);
            pass(15, &all).await;
            let before: usize = rig.writes("leases").values().sum();
            pass(60, &all).await;
            let written = rig.writes("leases").values().sum::<usize>() - before;
            println!("{pools} pools on 3 replicas: {written} Lease writes in a minute at rest");
            // Three member Leases and the duties Lease, each at most every two seconds.
            assert!((80..=120).contains(&written), "{written} writes for {pools} pools");
        });
    }
}

#[test]
fn the_busiest_replica_does_little_more_than_its_share_of_the_planning() {
    for count in [2, 4, 8] {
        with_pools(200, async |rig| {
            let all = rig.start_many(count);
            pass(7, &all).await;
            // Each pod needs a node of its own, and pools differ in how many they get.
            for index in (0..200).flat_map(|index| std::iter::repeat_n(index, 1 + usize::from(index % 10 == 0))) {
                rig.create("pods", pending_pod(&format!("p{index}"), 7000));
            }
            pass(2, &all).await;
            let planned = rig.writes("POST nodeclaims");
            let (total, busiest) = (planned.values().sum::<usize>(), *planned.values().max().unwrap());
            println!("{count} replicas: the busiest planned {:.2}/N", (busiest * count) as f64 / total as f64);
            assert_eq!(total, 220);
            assert!((busiest * count) as f64 <= 1.3 * total as f64, "{planned:?}");
        });
    }
}

#[test]
fn a_killed_replica_stalls_only_its_own_pools_and_leaves_no_lease() {
    with_pools(12, async |rig| {
        let mut all = rig.start_many(3);
        pass(15, &all).await;
        all.retain(|process| !process.monitor.ownership.holds_duties());
        for _ in 0..12 {
            assert!(shares(&all).iter().all(|share| *share >= 4), "{:?}", shares(&all));
            pass(1, &all).await;
        }
        assert_eq!(shares(&all), [6, 6]);
        assert!(all.iter().any(|process| process.monitor.ownership.holds_duties()));
        assert_eq!(rig.holders("joiner-member-").len(), 2);
    });
}

#[test]
fn a_restarted_replica_takes_its_own_pools_back_at_once() {
    with_pools(6, async |rig| {
        let (first, other) = (rig.start("a"), rig.start("b"));
        pass(15, [&first, &other]).await;
        let next_epochs: Vec<_> =
            first.monitor.ownership.owned_pools().into_iter().map(|(pool, epoch)| (pool, epoch + 1)).collect();
        drop(first);
        let second = rig.start("a");
        pass(3, [&second, &other]).await;
        assert_eq!(second.monitor.ownership.owned_pools(), next_epochs);
    });
}

#[test]
fn sigterm_hands_everything_over_and_only_the_last_frees_the_duties() {
    with_pools(6, async |rig| {
        let mut first = rig.start("a");
        pass(3, [&first]).await;
        let mut last = rig.start("b");
        pass(5, [&first, &last]).await;
        first.terminate();
        pass(2, [&first, &last]).await;
        assert!(first.has_exited() && last.monitor.ownership.holds_duties());
        assert_eq!(shares([&last]), [6]);
        let history = rig.server.store().collection("leases").history.clone();
        assert!(history.iter().all(|change| change.after["spec"]["holderIdentity"] != ""));
        last.terminate();
        pass(1, [&last]).await;
        assert_eq!((rig.holders(DUTIES), rig.holders("joiner-member-")), (vec![String::new()], vec![]));
    });
}

#[test]
fn a_frozen_replica_stops_acting_before_it_is_replaced_and_later_rejoins() {
    with_pools(6, async |rig| {
        let all = rig.start_many(2);
        pass(15, &all).await;
        all[0].wire.faults().frozen.extend(seconds(20));
        pass(15, &all).await;
        assert_eq!(shares(&all), [0, 6]);
        pass(15, &all).await;
        assert_eq!(shares(&all), [3, 3]);
    });
}

#[test]
fn a_replica_that_wakes_takes_no_pool_with_the_view_it_had_before() {
    with_pools(2, async |rig| {
        let all = rig.start_many(2);
        pass(5, &all).await;
        all[0].wire.faults().frozen.extend(seconds(20));
        all[0].wire.faults().stale.insert(("nodes", Default::default())).1.extend(seconds(60));
        pass(1, &all).await;
        rig.create("nodes", json!({"metadata": {"name": "meanwhile"}}));
        pass(25, &all).await;
        assert_eq!(shares(&all), [1, 1]);
        assert!(all[0].monitor.kube.snapshot().nodes().contains_key("meanwhile"));
    });
}

#[test]
fn a_replica_whose_thread_hangs_gives_up_its_pools_until_it_runs_again() {
    with_pools(6, async |rig| {
        let all = rig.start_many(2);
        pass(5, &all).await;
        let heartbeat = all[0].monitor.vitals.heartbeat("stuck");
        pass(25, &all).await;
        assert_eq!((all[0].monitor.vitals.hung(), shares(&all)), (None, vec![3, 3]));
        pass(10, &all).await;
        assert_eq!((all[0].monitor.vitals.hung(), shares(&all)), (Some("stuck"), vec![0, 6]));
        assert!(!all[0].monitor.is_ready() && all[1].monitor.ownership.holds_duties());
        tokio::task::spawn_local(heartbeat);
        pass(10, &all).await;
        assert_eq!((all[0].monitor.vitals.hung(), shares(&all)), (None, vec![3, 3]));
    });
}

#[test]
fn a_short_outage_pauses_the_work_and_moves_no_pool() {
    with_pools(6, async |rig| {
        let all = rig.start_many(3);
        pass(15, &all).await;
        let holders = rig.holders("");
        all.iter().for_each(|process| process.wire.faults().cut_off.extend(seconds(8)));
        pass(7, &all).await;
        assert_eq!(shares(&all), [0, 0, 0]);
        pass(5, &all).await;
        assert_eq!((shares(&all), rig.holders("")), (vec![2, 2, 2], holders));
    });
}

#[test]
fn leases_are_renewed_by_updates_that_keep_what_others_wrote() {
    with_pools(2, async |rig| {
        let a = rig.start("a");
        pass(3, [&a]).await;
        let address = Address::new("leases", "kube-system", DUTIES);
        let before =
            rig.server.store().patch(&address, &json!({"metadata": {"labels": {"team": "x"}}}), false).unwrap();
        pass(30, [&a]).await;
        let after = rig.server.store().get(&address).unwrap();
        assert_eq!((after.label("team"), &after["spec"]["acquireTime"]), (Some("x"), &before["spec"]["acquireTime"]));
        assert!(after.version() > before.version() && rig.writes("PATCH leases").is_empty());
    });
}

#[test]
fn a_stalled_watch_deposes_nobody() {
    with_pools(6, async |rig| {
        let all = rig.start_many(2);
        pass(15, &all).await;
        let owned = || all.iter().map(|process| process.monitor.ownership.owned_pools()).collect::<Vec<_>>();
        let before = owned();
        for process in &all {
            process.wire.faults().stale.insert(("leases", Default::default())).1.extend(seconds(40));
        }
        pass(45, &all).await;
        assert_eq!(owned(), before);
    });
}

#[test]
fn nobody_acts_while_the_api_server_is_away_and_all_resume_after() {
    with_pools(12, async |rig| {
        let all = rig.start_many(3);
        pass(15, &all).await;
        all.iter().for_each(|process| process.wire.faults().cut_off.extend(seconds(25)));
        pass(8, &all).await;
        assert_eq!(shares(&all), [0, 0, 0]);
        pass(32, &all).await;
        assert_eq!(shares(&all), [4, 4, 4]);
    });
}

#[test]
fn clocks_that_are_hours_apart_move_nothing() {
    with_pools(4, async |rig| {
        let all =
            [("a", -5), ("b", 5)].map(|(name, hours)| rig.start_with(named(name), SignedDuration::from_hours(hours)));
        pass(15, &all).await;
        let holders = rig.holders("");
        pass(60, &all).await;
        assert_eq!((shares(&all), rig.holders("")), (vec![2, 2], holders));
    });
}

#[test]
fn nothing_is_touched_until_karpenter_stops_renewing() {
    with_pools(2, async |rig| {
        let spec = json!({"holderIdentity": "karpenter-0_3f2c", "leaseDurationSeconds": 15});
        rig.create("leases", json!({"metadata": {"name": DUTIES, "namespace": "kube-system"}, "spec": spec}));
        let joiner = rig.start("a");
        for _ in 0..20 {
            pass(2, [&joiner]).await;
            let renewal = json!({"spec": {"renewTime": rig.server.store().stamp(0)}});
            rig.server.store().patch(&Address::new("leases", "kube-system", DUTIES), &renewal, false).unwrap();
        }
        pass(14, [&joiner]).await;
        assert_eq!(rig.holders(DUTIES), ["karpenter-0_3f2c"]);
        assert_eq!(rig.writes(""), rig.writes("leases"));
        pass(3, [&joiner]).await;
        assert_eq!(shares([&joiner]), [2]);
    });
}

#[test]
fn a_late_watch_does_not_vouch_for_a_dead_holder_of_the_duties() {
    with_pools(2, async |rig| {
        let holder = rig.start("a");
        pass(5, [&holder]).await;
        let late = rig.start("b");
        pass(10, [&holder, &late]).await;
        assert_eq!(shares([&late]), [1]);
        // Slowly, so that the watch is never silent.
        for lag in 1..=20 {
            late.wire.faults().behind = seconds(lag);
            pass(3, [&holder, &late]).await;
        }
        drop(holder);
        pass(15, [&late]).await;
        assert!(rig.holders(DUTIES)[0].starts_with('b') || shares([&late]) == [0], "Karpenter could be acting too");
    });
}

#[test]
fn the_longest_names_get_valid_leases_that_go_with_their_pools() {
    with_pools(0, async |rig| {
        let names = ["x", "y"].map(|last| "a".repeat(252) + last);
        names.iter().for_each(|name| rig.create("nodepools", manifests::pool(name, 0)));
        let all = rig.start_many(3);
        pass(6, &all).await;
        assert_eq!(shares(&all).iter().sum::<usize>(), 2);
        for lease in rig.server.store().list("leases") {
            assert!(
                lease.name().len() <= 253 && lease.label("joiner.sh/nodepool").is_none_or(|label| label.len() <= 63)
            );
        }
        rig.delete("nodepools", &names[0]);
        pass(2, &all).await;
        assert_eq!(rig.holders("joiner-pool-").len(), 1);
    });
}

#[test]
fn of_two_live_processes_with_one_name_the_younger_stays() {
    with_pools(2, async |rig| {
        let older = rig.start("a");
        pass(3, [&older]).await;
        let younger = rig.start("a");
        pass(3, [&younger]).await;
        let holders = rig.holders("");
        pass(30, [&older, &younger]).await;
        assert_eq!((shares([&older, &younger]), rig.holders("")), (vec![0, 2], holders));
    });
}

#[test]
fn without_an_election_one_replica_owns_everything_and_writes_no_lease() {
    with_pools(3, async |rig| {
        let mut alone = rig.start_with(Settings { leader_election: false, ..named("a") }, SignedDuration::ZERO);
        pass(2, [&alone]).await;
        assert!(alone.monitor.ownership.holds_duties() && rig.writes("leases").is_empty());
        rig.delete("nodepools", "p0");
        pass(1, [&alone]).await;
        assert_eq!(shares([&alone]), [2]);
        alone.terminate();
        pass(1, [&alone]).await;
        assert!(alone.has_exited());
    });
}

#[test]
fn shortages_reach_the_other_replicas_and_expire() {
    with_pools(2, async |rig| {
        let (reporter, other) = (rig.start("a"), rig.start_with(named("b"), SignedDuration::from_hours(1)));
        pass(5, [&reporter, &other]).await;
        let shortage =
            Shortage { capacity_type: None, instance_type: Some("m5.large".into()), zone: None, node_class: None };
        Learnt(vec![(Fact::Shortage(shortage.clone()), SHORTAGE_LASTS)]).tell(&reporter.catalog).await;
        pass(1, [&reporter, &other]).await;
        assert_eq!(other.monitor.stock.catalog().shortages, [shortage.clone()].into_iter().collect());

        drop(reporter);
        pass(170, [&other]).await;
        assert_eq!(other.monitor.stock.catalog().shortages, [shortage].into_iter().collect());
        pass(10, [&other]).await;
        assert_eq!(other.monitor.stock.catalog().shortages, Default::default());
    });
}
