//! Repair as a voluntary disruption.

use joiner_api::labels::annotations::{DO_NOT_REPAIR, REBOOTS};
use joiner_planner::decide::{Forecast, Settings};
use joiner_planner::disruption::budget::{Turns, wave};
use joiner_planner::disruption::{Cancel, Step, next_step};
use joiner_planner::model::{Action, Gates, Paused, Pauses, WaveSize, due};

use super::*;

const GPU: &str = "AcceleratedHardwareReady";

fn ten(pool: PoolBuilder) -> Cluster {
    let mut cluster = cluster().with(pool).with(nodes(10));
    cluster.snapshot.gates = Gates { repair: true, reboot: true, ..Gates::default() };
    cluster
}

fn ill(name: &str) -> NodeBuilder {
    node(name).node_condition("KernelReady", "False", ago(1800))
}

fn faulty(name: &str) -> NodeBuilder {
    node(name).fault(GPU, "NvidiaXID48Error", ago(600))
}

fn repair(cluster: &Cluster) -> Option<(Action, u64)> {
    round(cluster, Reason::Unhealthy).proposals.first().map(|it| (it.action, it.grace_seconds.unwrap()))
}

fn repairing(replacements: &[&str]) -> Command {
    Command { grace_seconds: Some(600), ..command(Reason::Unhealthy, replacements) }
}

#[test]
fn the_reason_of_a_condition_sets_its_toleration_its_cure_and_its_drain() {
    for (kind, reason, toleration, action, grace) in [
        ("Ready", "KubeletNotReady", 1800, Action::Remove, 600),
        ("StorageReady", "NvidiaXID48Error", 1800, Action::Remove, 600),
        (GPU, "NvidiaXID48Error", 600, Action::Reboot, 300),
        (GPU, "NvidiaXID79Error", 600, Action::Remove, 300),
        (GPU, "XID48AndXID79", 600, Action::Remove, 300),
        (GPU, "NvidiaXID13Error", 1800, Action::Remove, 600),
    ] {
        let after = |seconds| ten(pool("default")).with(node("n0").fault(kind, reason, ago(seconds)));
        let tolerated = Blocker::Tolerated { condition: kind.into(), until: ago(-1) };
        assert_eq!(blocker(&after(toleration - 1), "n0", Reason::Unhealthy), Some(tolerated), "{reason}");
        assert_eq!(repair(&after(toleration)), Some((action, grace)), "{kind} {reason}");
    }
    assert_eq!(repair(&ten(pool("default")).with(node("n0").fault("DiskPressure", "", ago(9000)))), None);
}

#[test]
fn each_gate_is_needed() {
    let mut cluster = ten(pool("default")).with(faulty("n0"));
    cluster.snapshot.gates.reboot = false;
    assert_eq!(repair(&cluster), Some((Action::Remove, 300)));
    cluster.snapshot.gates.repair = false;
    assert_eq!(repair(&cluster), None);
}

#[test]
fn the_most_disruptive_of_the_overdue_cures_is_taken() {
    let both = |seconds| ten(pool("default")).with(faulty("n0").fault("KernelReady", "", ago(seconds)));
    assert_eq!([repair(&both(60)), repair(&both(1800))], [Some((Action::Reboot, 300)), Some((Action::Remove, 300))]);
}

#[test]
fn a_third_reboot_in_a_day_is_a_replacement() {
    let after = |hours: [i64; 2]| {
        let record = hours.map(|hours| json!({"requested": ago(hours * 3600), "issued": ago(hours * 3600)}));
        repair(&ten(pool("default")).with(faulty("n0").annotate_claim(REBOOTS, &json!(record).to_string())))
    };
    assert_eq!([after([23, 1]), after([25, 1])], [Some((Action::Remove, 300)), Some((Action::Reboot, 300))]);
}

#[test]
fn the_node_that_is_longest_overdue_goes_first_whatever_its_cure() {
    let with_gpu = |seconds| {
        let gpu = node("n1").fault(GPU, "XID48", ago(seconds));
        ten(pool("default").budget("1")).with(node("n0").fault("KernelReady", "", ago(2000))).with(gpu)
    };
    assert_eq!([700, 900].map(|seconds| leaving(&with_gpu(seconds), Reason::Unhealthy)), [["n0"], ["n1"]]);
}

#[test]
fn protected_pods_get_room_and_keep_no_unhealthy_node() {
    let pods = vec![pod("job").cpu("1").do_not_disrupt().on("a"), pod("web").cpu("1").on("a")];
    let mut cluster = cluster().with(pool("default")).with(ill("a").do_not_disrupt()).with(pods);
    cluster.add(pdb("web", 0).forbidding_all());
    cluster.snapshot.gates.repair = true;
    let proposals = round(&cluster, Reason::Unhealthy).proposals;
    assert_eq!(proposals[0].launches.iter().map(|launch| launch.pods.len()).sum::<usize>(), 2);
    assert_accepted(&check_proposals(cluster.inputs(&cluster.catalog()), &proposals));

    let command = repairing(&["new"]);
    let ready = cluster.with(ill("a").command(&command).taint(TAINT)).with(node("new").command(&command));
    assert_eq!(next_step(&ready.snapshot, &command, NOW), Step::Delete(vec!["a".into()]));
}

#[test]
fn the_annotation_on_the_node_or_its_claim_keeps_it_from_repair_alone() {
    let refusal = json!({"metadata": {"annotations": {DO_NOT_REPAIR: "true"}}});
    for node in [ill("n0").patch_node(refusal.clone()), faulty("n0").patch_claim(refusal)] {
        let cluster = ten(pool("default")).with(node.drifted());
        assert_eq!(blocker(&cluster, "n0", Reason::Unhealthy), Some(Blocker::RepairRefused));
        assert_eq!(leaving(&cluster, Reason::Drifted), ["n0"]);
    }
}

#[test]
fn repair_stops_above_a_fifth_of_the_pool_not_counting_nodes_that_are_starting() {
    let two = ten(pool("default")).with(ill("n0")).with(node("n1").not_ready());
    let starting = (0..5).map(|index| node(&format!("s{index}")).stage(Stage::Registered).not_ready());
    assert_eq!(leaving(&two.clone().with(starting.collect::<Vec<_>>()), Reason::Unhealthy), ["n0"]);
    let three = two.with(node("n2").not_ready());
    assert_eq!(blocker(&three, "n0", Reason::Unhealthy), Some(Blocker::Epidemic { ill: 3, nodes: 10 }));
}

#[test]
fn an_outage_that_takes_a_node_of_each_small_pool_stops_repair_and_one_sick_pool_does_not() {
    let down = |name: &str| node(name).node_condition("Ready", "Unknown", ago(1800));
    let (mut spread, mut sick) = (ten(pool("default")).with(down("n0")), ten(pool("default")).with(down("n0")));
    for name in ["p", "q", "r"] {
        spread = spread.with(pool(name)).with(down(name).in_pool(name));
        sick = sick.with(pool("p")).with(down(name).in_pool("p"));
    }
    assert_eq!(blocker(&spread, "n0", Reason::Unhealthy), Some(Blocker::Outage { down: 4, nodes: 13 }));
    assert_eq!(leaving(&sick, Reason::Unhealthy), ["n0"]);
}

fn bought(count: usize, kind: &str) -> Vec<NodeBuilder> {
    (0..count).map(|index| node(&format!("new{index}")).of_type(kind).created(ago(900))).collect()
}

#[test]
fn nodes_that_are_bought_for_the_ill_do_not_open_the_breaker() {
    let three = ten(pool("default")).with(vec![ill("n0"), ill("n1"), ill("n2")]);
    for (count, kind) in [(3, "m.4"), (6, "m.2"), (1, "m.16")] {
        let found = blocker(&three.clone().with(bought(count, kind)), "n0", Reason::Unhealthy);
        assert_eq!(found, Some(Blocker::Epidemic { ill: 3, nodes: 10 }), "{kind}");
    }
    let spreading = three.with(bought(2, "m.4")).with(node("n2").fault("KernelReady", "", ago(5)));
    assert_eq!(blocker(&spreading, "n0", Reason::Unhealthy), Some(Blocker::Epidemic { ill: 3, nodes: 10 }));
}

#[test]
fn old_faults_do_not_stop_repair_in_a_pool_whose_other_nodes_are_all_newer() {
    let mut cluster = cluster().with(pool("default")).with(vec![ill("a"), ill("b")]).with(bought(8, "m.4"));
    cluster.snapshot.gates.repair = true;
    assert_eq!(blocker(&cluster, "a", Reason::Unhealthy), None);
}

#[test]
fn nodes_that_are_bought_in_an_outage_do_not_hide_it() {
    let down = |name: &str| node(name).node_condition("Ready", "Unknown", ago(1800));
    let mut cluster = ten(pool("default")).with(down("n0")).with(bought(4, "m.4"));
    for name in ["p", "q", "r"] {
        let starting = node(&format!("{name}2")).in_pool(name).stage(Stage::Registered).not_ready();
        cluster = cluster.with(pool(name)).with(down(name).in_pool(name)).with(starting);
    }
    assert_eq!(blocker(&cluster, "n0", Reason::Unhealthy), Some(Blocker::Outage { down: 4, nodes: 13 }));
}

#[test]
fn a_pod_with_no_controller_keeps_its_node_from_replacement_unless_the_pool_has_a_grace_period() {
    let bare = pod("shell").on("n0").patch(json!({"metadata": {"ownerReferences": null}}));
    let with = |grace: Option<&str>, node, pod| {
        ten(pool("default").template(json!({"terminationGracePeriod": grace}))).with(node).with(pod)
    };
    let kept = Blocker::BarePod { pod: bare.build().key };
    assert_eq!(blocker(&with(None, ill("n0"), bare.clone()), "n0", Reason::Unhealthy), Some(kept.clone()));
    assert_eq!(repair(&with(None, faulty("n0"), bare.clone())), Some((Action::Reboot, 300)));
    assert_eq!(repair(&with(None, ill("n0"), bare.clone().terminating())), Some((Action::Remove, 600)));
    assert_eq!(repair(&with(Some("1h"), ill("n0"), bare.clone())), Some((Action::Remove, 600)));

    let command = repairing(&[]);
    let under_way = with(None, ill("n0").command(&command).taint(TAINT), bare);
    let cancel = Cancel::Blocked { claim: "n0".into(), blocker: kept };
    assert_eq!(next_step(&under_way.snapshot, &command, NOW), Step::Cancel(cancel));
}

#[test]
fn a_reboot_keeps_its_zone_busy() {
    let rebooting = node("n1").zone("b").claim_condition("Rebooting", "True", ago(5));
    let cluster = ten(tuned(&[("budget-zones-at-once", "1")])).with(faulty("n0")).with(rebooting);
    assert_eq!(blocker(&cluster, "n0", Reason::Unhealthy), Some(Blocker::OtherZone { zones: "b".into() }));
}

#[test]
fn nodes_that_are_down_use_none_of_its_budget_but_those_that_leave_or_reboot_do() {
    let down = ten(pool("default").budget("1")).with(node("n0").node_condition("Ready", "Unknown", ago(1800)));
    assert_eq!(leaving(&down, Reason::Unhealthy), ["n0"]);
    for other in [node("n1").deleting(), node("n1").claim_condition("Rebooting", "True", ago(5))] {
        assert_eq!(leaving(&down.clone().with(other), Reason::Unhealthy), [""; 0]);
    }
    let only = |reason| ten(pool("default").budgets(json!([{"nodes": "0", "reasons": [reason]}]))).with(ill("n0"));
    assert_eq!(["Unhealthy", "Drifted"].map(|reason| leaving(&only(reason), Reason::Unhealthy).len()), [0, 1]);
}

#[test]
fn repair_gets_the_next_place_ahead_of_a_roll_that_has_waited_longer() {
    let mut turns = Turns::default();
    assert_eq!([Reason::Drifted, Reason::Unhealthy].map(|reason| turns.ask(reason, |_| 0, NOW)), [0, 0]);
    assert_eq!([Reason::Drifted, Reason::Unhealthy].map(|reason| turns.ask(reason, |_| 1, NOW)), [0, 1]);
}

#[test]
fn a_pause_stops_repair_and_a_full_wave_does_not() {
    let rolling = marked("n1", &command(Reason::Drifted, &[])).drifted();
    let mut cluster = ten(pool("default").budget("1")).with(rolling);
    cluster.snapshot.wave_size = WaveSize::Nodes(1);
    let room = |reason| wave::room(&cluster.snapshot, &cluster.snapshot.pools["default"], reason, NOW).is_ok();
    assert_eq!([room(Reason::Drifted), room(Reason::Unhealthy)], [false, true]);

    let mut paused = ten(pool("default")).with(ill("n0"));
    paused.snapshot.pauses = Pauses { all: Some(Paused::default()), ..Pauses::default() }.into();
    assert_eq!(repair(&paused), None);
}

#[test]
fn no_pod_is_planned_onto_another_unhealthy_node() {
    let mut cluster = cluster().with(pool("default")).with(ill("a")).with(pod("web").on("a"));
    cluster.add(node("b").fault("KernelReady", "", ago(5)));
    cluster.add((0..8).map(|index| node(&format!("t{index}")).taint("other:NoSchedule")).collect::<Vec<_>>());
    cluster.snapshot.gates.repair = true;
    assert_eq!(round(&cluster, Reason::Unhealthy).proposals[0].launches.len(), 1);
}

#[test]
fn a_node_that_recovers_before_its_drain_stays() {
    let command = repairing(&[]);
    let cluster = ten(pool("default")).with(marked("n0", &command));
    let cancel = Cancel::Blocked { claim: "n0".into(), blocker: Blocker::Healthy };
    assert_eq!(next_step(&cluster.snapshot, &command, NOW), Step::Cancel(cancel));
}

#[test]
fn the_drain_ends_by_the_shorter_of_the_two_grace_periods_and_only_for_a_repair() {
    let end = |own: Option<&str>, node: NodeBuilder| {
        let cluster = ten(pool("default").template(json!({"terminationGracePeriod": own}))).with(node.deleting());
        due(&cluster.snapshot, &cluster.node("n0"), NOW).map(|due| due.at.duration_since(ago(1)).as_secs())
    };
    let ends = [None, Some("1h"), Some("30s"), Some("0s")].map(|own| end(own, ill("n0").command(&repairing(&[]))));
    assert_eq!(ends, [600, 600, 30, 0].map(Some));
    assert_eq!(end(None, ill("n0")), None);
}

#[test]
fn pods_wait_for_a_node_that_is_rebooting_and_no_other_reason_takes_it() {
    let rebooting = node("a").not_ready().taint("karpenter.sh/rebooting:NoSchedule").drifted();
    let cluster = cluster().with(pool("default")).with(rebooting.claim_condition("Rebooting", "True", ago(60)));
    assert_eq!(blocker(&cluster, "a", Reason::Drifted), Some(Blocker::Rebooting));
    let evicted = pod("old").cpu("3").on("a").terminating();
    assert_eq!(cluster.with(evicted).with(pod("web").cpu("3")).plan().host_of("web"), Some("a"));
}

#[test]
fn a_forecast_replaces_one_node_and_reboots_the_other() {
    let cluster = ten(pool("default").budget("1").consolidate_after("Never")).with(faulty("n0")).with(ill("n1"));
    let (settings, catalog) = (Settings { node_repair: true, ..Settings::default() }, cluster.catalog());
    let forecast = Forecast::settled(&settings, &cluster.snapshot, &catalog, NOW, || false);
    let removed: Vec<_> = forecast.steps.iter().map(|step| (step.reason, step.removed[0].1.name.as_str())).collect();
    assert_eq!((removed, forecast.is_settled), (vec![(Reason::Unhealthy, "n1")], true));
}
