use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_planner::decide::Settings;
use joiner_planner::model::Key;
use joiner_planner::shadow::{Bills, Check, Fleets, Model, Tally};
use serde_json::json;

use super::{class_with, running, set_class};
use crate::fixtures::*;

/// A shadow beside a cluster that the test changes as Karpenter would.
struct Watch {
    real: Cluster,
    model: Model,
    bills: Bills,
    now: Timestamp,
}

impl Watch {
    fn new(real: Cluster) -> Self {
        let settings = Settings { static_capacity: true, ..Settings::default() };
        let model = Model::new(settings, Duration::from_secs(1), Duration::from_secs(10), &real.snapshot, NOW);
        Self { real, model, bills: Bills::new(NOW), now: NOW }
    }

    fn wait(&mut self, seconds: i64) -> Fleets {
        let catalog = self.real.catalog();
        for _ in 0..seconds {
            self.bills.record(self.model.step(&self.real.snapshot, &catalog, self.now), self.now);
            self.now += SignedDuration::from_secs(1);
        }
        self.bills.fleets()
    }

    fn delete(&mut self, pod: &str) {
        self.real.snapshot.remove_pod(&Key::new(NAMESPACE, pod));
    }

    fn terminate(&mut self, name: &str) {
        self.real.snapshot.remove_claim(name);
        self.real.snapshot.remove_node(&node_name(name));
    }

    fn host_of(&self, pod: &str) -> Option<String> {
        self.model.cluster().pods().get(&Key::new(NAMESPACE, pod))?.node.as_ref().map(ToString::to_string)
    }
}

fn web(name: &str) -> PodBuilder {
    pod("web").named(name)
}

fn calm() -> Cluster {
    cluster().with(pool("default").consolidate_after("Never"))
}

#[test]
fn it_buys_its_own_nodes_for_the_pods_that_karpenter_serves() {
    let mut watch = Watch::new(calm());
    watch.real.add(vec![web("a"), web("b")]);
    watch.wait(3);
    watch.real.add(node("large").of_type("m.16"));
    watch.real.add(vec![web("a").on("large"), web("b").on("large")]);
    let Fleets { karpenter, joiner, .. } = watch.wait(60);
    assert_dollars(karpenter.hourly, 0.8);
    assert_dollars(joiner.hourly, 0.1);
    assert_dollars(karpenter.spent, 0.8 * 59.0 / 3600.0);
    assert!(watch.host_of("a").is_some_and(|host| host.starts_with("new ")));
    assert_eq!(joiner.evictions, 0);
}

#[test]
fn it_consolidates_what_it_inherits_and_pays_for_both_nodes_meanwhile() {
    let real = cluster().with(pool("default")).with(node("a").of_type("m.16")).with(web("a").on("a"));
    let mut watch = Watch::new(real);
    assert_dollars(watch.wait(10).joiner.hourly, 0.85);
    let Fleets { karpenter, joiner, .. } = watch.wait(120);
    assert_dollars(joiner.hourly, 0.05);
    assert_eq!((karpenter.nodes, karpenter.evictions, joiner.nodes, joiner.evictions), (1, 0, 1, 1));
}

#[test]
fn budgets_protections_and_consolidate_after_hold_in_the_model() {
    let oversized = |pool, pod: PodBuilder| cluster().with(pool).with(node("a").of_type("m.16")).with(pod.on("a"));
    let closed = Watch::new(oversized(pool("default").budget("0"), web("a")));
    let protected = Watch::new(oversized(pool("default"), web("a").do_not_disrupt()));
    for mut watch in [closed, protected] {
        assert_dollars(watch.wait(120).joiner.hourly, 0.8);
    }
    let mut watch = Watch::new(oversized(pool("default").consolidate_after("5m"), web("a")));
    watch.delete("a");
    assert_eq!([watch.wait(290).joiner.nodes, watch.wait(60).joiner.nodes], [1, 0]);
}

#[test]
fn a_budget_of_one_lets_the_next_node_go_only_after_the_last_has_drained() {
    let mut watch = Watch::new(cluster().with(pool("default").budget("1")).with(vec![node("a"), node("b")]));
    assert_eq!([20, 30, 40].map(|seconds| watch.wait(seconds).joiner.nodes), [2, 1, 0]);
}

#[test]
fn a_pod_that_karpenter_moves_stays_where_it_is() {
    let mut watch = Watch::new(calm().with(node("old").of_type("m.1")).with(web("first").on("old")));
    watch.wait(1);
    watch.real.add(vec![node("old").of_type("m.1").deleting(), node("new")]);
    watch.real.add(web("first").on("old").terminating());
    watch.wait(5);
    watch.delete("first");
    watch.real.add(web("second").on("new"));
    watch.terminate("old");
    let Fleets { karpenter, joiner, .. } = watch.wait(120);
    assert_eq!((watch.host_of("first"), watch.host_of("second")), (None, Some(node_name("old"))));
    assert_eq!((karpenter.evictions, joiner.evictions, joiner.nodes), (1, 0, 1));
}

#[test]
fn an_evicted_pod_without_a_successor_leaves_the_model_too() {
    let mut watch = Watch::new(calm().with(node("old")).with(web("first").on("old")));
    watch.wait(1);
    watch.delete("first");
    watch.terminate("old");
    watch.wait(120);
    assert!(watch.model.cluster().pods().is_empty());
}

#[test]
fn a_new_pod_takes_room_that_exists_as_kube_scheduler_would() {
    let real = calm().with(vec![node("full"), node("roomy")]).with(pod("other").cpu("3").on("full"));
    let mut watch = Watch::new(real);
    watch.wait(3);
    watch.real.add(web("a").on("full"));
    assert_eq!(watch.wait(5).joiner.nodes, 2);
    assert_eq!(watch.host_of("a"), Some(node_name("roomy")));
}

#[test]
fn nodes_of_no_pool_keep_their_pods_and_are_on_neither_bill() {
    let mut watch = Watch::new(calm());
    watch.real.add(node("system").unmanaged());
    watch.real.add(web("a").on("system"));
    let Fleets { karpenter, joiner, .. } = watch.wait(15);
    assert_eq!((watch.host_of("a"), karpenter.nodes, joiner.nodes), (Some(node_name("system")), 0, 0));
}

#[test]
fn daemons_take_room_and_keep_no_node() {
    let agent = pod("agent").cpu("500m").owned_by("DaemonSet", "agent");
    let mut watch = Watch::new(cluster().with(pool("default")).with(daemon_set(agent)).with(web("a")));
    assert_dollars(watch.wait(60).joiner.hourly, 0.1);
    watch.delete("a");
    assert_eq!(watch.wait(120).joiner.nodes, 0);
    assert!(watch.model.cluster().pods().is_empty());
}

#[test]
fn a_pod_that_joiner_cannot_place_is_a_mismatch_and_no_saving() {
    let mut watch = Watch::new(calm());
    watch.real.add(node("odd").label("example.com/odd", "true"));
    watch.real.add(web("a").select("example.com/odd", "true").on("odd"));
    let Fleets { karpenter, joiner, .. } = watch.wait(15);
    assert_dollars(joiner.hourly, karpenter.hourly);
    let found = watch.model.mismatches();
    assert_eq!(found.iter().map(|it| (it.check, it.blocks)).collect::<Vec<_>>(), [(Check::Pods, true)]);
    assert!(found[0].joiner.as_ref().unwrap().contains("example.com/odd"), "{found:?}");
}

#[test]
fn a_job_without_a_place_blocks_until_a_later_run_has_one() {
    let run = |name: &str| pod(name).owned_by("Job", name).select("example.com/odd", "true").on("odd");
    let mut watch = Watch::new(calm());
    watch.real.add(node("odd").label("example.com/odd", "true"));
    watch.real.add(run("nightly-100"));
    watch.wait(15);
    watch.delete("nightly-100");
    watch.real.add(web("other"));
    watch.wait(60);
    assert_eq!(watch.model.mismatches().iter().map(|it| it.blocks).collect::<Vec<_>>(), [true]);

    watch.real.add(pool("odd").label("example.com/odd", "true"));
    watch.real.add(run("nightly-200"));
    watch.wait(15);
    assert_eq!(watch.model.mismatches(), []);
}

#[test]
fn a_held_pod_keeps_its_expired_or_deleted_node_on_the_bill() {
    let large = || node("a").of_type("m.16");
    for ending in [large().created(ago(800 * 3600)), large().deleting()] {
        let protected = calm().with(ending.clone()).with(web("a").do_not_disrupt().on("a"));
        let guarded = calm().with(ending).with(web("a").on("a")).with(pdb("web", 0).forbidding_all());
        for mut watch in [protected, guarded].map(Watch::new) {
            let joiner = watch.wait(200).joiner;
            assert_eq!((watch.host_of("a"), joiner.evictions), (Some(node_name("a")), 0));
            assert_dollars(joiner.hourly, 0.8);
            watch.real.add(web("a").on("a"));
            watch.real.add(pdb("web", 1));
            assert_dollars(watch.wait(60).joiner.hourly, 0.05);
        }
    }
}

#[test]
fn a_grace_period_ends_a_hold() {
    let ending = node("a").of_type("m.16").deleting().patch_claim(json!({"spec": {"terminationGracePeriod": "2m"}}));
    let mut watch = Watch::new(calm().with(ending).with(web("a").do_not_disrupt().on("a")));
    assert_eq!([100, 100].map(|seconds| watch.wait(seconds).joiner.evictions), [0, 1]);
    assert_dollars(watch.wait(1).joiner.hourly, 0.05);
}

#[test]
fn a_node_whose_offering_is_withdrawn_keeps_its_price() {
    let mut watch = Watch::new(calm().with(node("a").of_type("m.16")).with(web("a").do_not_disrupt().on("a")));
    watch.wait(1);
    let without = cluster_selling([instance_type("other", 1, 4, 0.05)]).with(pool("default")).catalog();
    for tally in watch.model.step(&watch.real.snapshot, &without, watch.now) {
        assert_dollars(tally.hourly, 0.8);
    }
}

#[test]
fn blind_time_is_on_neither_bill() {
    let mut bills = Bills::new(NOW);
    for minute in (0..=60).chain([24 * 60]) {
        bills.record([Tally { hourly: 4.0, ..Tally::default() }; 2], NOW + SignedDuration::from_mins(minute));
    }
    assert_eq!(bills.blind_seconds(), 23 * 3600);
    assert_dollars(bills.fleets().karpenter.spent, 4.0);
}

#[test]
fn a_new_image_rolls_inherited_and_bought_nodes_once() {
    let mut real = calm().with(running("a", "ami-1").of_type("m.1")).with(vec![web("a").on("a"), web("b")]);
    set_class(&mut real, class_with("ami-1"));
    let mut watch = Watch::new(real);
    assert_eq!(watch.wait(60).joiner.evictions, 0);
    set_class(&mut watch.real, class_with("ami-2"));
    let joiner = watch.wait(400).joiner;
    assert_eq!(joiner.evictions, 2);
    assert_dollars(joiner.hourly, 0.1);
}

#[test]
fn static_pools_and_buffers_get_their_nodes() {
    assert_eq!(Watch::new(cluster().with(pool("default").replicas(3))).wait(60).joiner.nodes, 3);
    let mut watch = Watch::new(cluster().with(pool("default")));
    watch.real.add(workload("PodTemplate", "spare", 0, &pod("spare").cpu("4")));
    watch.real.add(buffer("spare", json!({"podTemplateRef": {"name": "spare"}, "replicas": 1})));
    assert_dollars(watch.wait(180).joiner.hourly, 0.2);
    watch.real.snapshot.remove_buffer(&Key::new(NAMESPACE, "spare"));
    assert_eq!(watch.wait(120).joiner.nodes, 0);
    assert_eq!(watch.model.cluster().pod_classes().count(), 0);
}

#[test]
fn churn_leaves_nothing_behind() {
    let mut watch = Watch::new(cluster().with(pool("default")));
    for round in 0..50 {
        let name = format!("job-{round}");
        watch.real.add(node(&name));
        watch.real.add(pod(&name).on(&name));
        watch.wait(20);
        watch.delete(&name);
        watch.terminate(&name);
    }
    watch.wait(300);
    let own = watch.model.cluster();
    assert_eq!([own.pods().len(), own.nodes().len(), own.claims().len(), own.pod_classes().count()], [0; 4]);
}

#[test]
fn weeks_of_bills_keep_their_sum_in_a_bounded_history() {
    let (mut bills, minutes) = (Bills::new(NOW), 8 * 7 * 24 * 60);
    for minute in 0..=minutes {
        let tally = |hourly| Tally { hourly, ..Tally::default() };
        let joiner = if minute < minutes / 2 { 1.0 } else { 3.0 };
        bills.record([tally(4.0), tally(joiner)], NOW + SignedDuration::from_mins(minute));
    }
    let Fleets { karpenter, joiner, history } = bills.fleets();
    let hours = minutes as f64 / 60.0;
    assert!((karpenter.spent / hours - 4.0).abs() < 1e-9 && (joiner.spent / hours - 2.0).abs() < 1e-9);
    assert!((120..=240).contains(&history.len()), "{}", history.len());
    assert_dollars(history[0].joiner, 1.0);
    assert_dollars(history[history.len() - 1].joiner, 3.0);
}
