//! A replica's view of the cluster, its catalog and its gauges.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler};
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use jiff::SignedDuration;
use joiner_actors::messages::{Enrol, Waiting};
use joiner_actors::{Gates, Settings};
use joiner_cluster::{ApiError, Kind, Object, Resource, Target, follow_config_map};
use serde_json::{Value, json};

use crate::rig::{pass, pending_pod, seconds, with_pools};
use crate::sim::manifests;
use crate::sim::store::Address;
use crate::sim::wire::Detour;
use crate::stage::with_budget;

fn node(name: &str, cpu: &str) -> Value {
    json!({"metadata": {"name": name}, "status": {"capacity": {"cpu": cpu}, "allocatable": {"cpu": cpu}}})
}

#[test]
fn a_list_of_several_pages_is_read_whole_but_for_its_bad_object() {
    with_pools(0, async |rig| {
        (0..1200).for_each(|index| rig.create("nodes", node(&format!("n{index}"), "2")));
        rig.create("nodes", node("bad", "plenty"));
        let a = rig.start("a");
        pass(2, [&a]).await;
        assert!(a.monitor.is_ready());
        assert_eq!(a.monitor.kube.snapshot().nodes().len(), 1200);
        assert_eq!(a.monitor.kube.unreadable(Resource::Nodes).iter().map(|key| &key.name).collect_vec(), ["bad"]);
    });
}

#[test]
fn another_providers_pool_is_left_alone() {
    with_pools(0, async |rig| {
        let mut pool = manifests::pool("theirs", 0);
        pool["spec"]["template"]["spec"]["nodeClassRef"]["kind"] = "OtherNodeClass".into();
        rig.create("nodepools", pool);
        let a = rig.start("a");
        pass(5, [&a]).await;
        assert!(
            a.monitor.ownership.holds_duties()
                && rig.writes("nodepools").is_empty()
                && rig.holders("joiner-pool-").is_empty()
        );
    });
}

#[test]
fn what_changed_while_the_watch_was_away_is_found_by_listing_again() {
    with_pools(0, async |rig| {
        rig.create("nodes", node("old", "2"));
        let a = rig.start("a");
        pass(2, [&a]).await;
        a.wire.faults().cut_off.extend(seconds(20));
        a.wire.faults().resets += 1;
        rig.delete("nodes", "old");
        rig.create("nodes", node("new", "2"));
        rig.server.store().compact();
        pass(45, [&a]).await;
        assert_eq!(a.monitor.kube.snapshot().nodes().keys().collect_vec(), ["new"]);
    });
}

#[test]
fn a_late_watch_neither_undoes_a_fresh_read_nor_revives_what_is_gone() {
    with_pools(0, async |rig| {
        ["kept", "gone"].iter().for_each(|name| rig.create("nodes", node(name, "1")));
        let a = rig.start("a");
        pass(2, [&a]).await;
        a.wire.faults().stale.insert(("nodes", Default::default())).1.extend(seconds(5));
        for (cpu, name) in ["2", "3"].into_iter().cartesian_product(["kept", "gone"]) {
            let status = json!({"status": {"capacity": {"cpu": cpu}}});
            rig.server.store().patch(&Address::new("nodes", "", name), &status, true).unwrap();
        }
        rig.delete("nodes", "gone");
        let kept = a.monitor.kube.refresh(Target::named(Resource::Nodes, "kept")).await.unwrap();
        assert_eq!(
            a.monitor.kube.refresh(a.monitor.kube.snapshot().nodes()["gone"].target()).await,
            Err(ApiError::NotFound)
        );
        assert_eq!(a.monitor.kube.watch_passed(&kept).now_or_never(), None);

        let mut changes = a.monitor.kube.subscribe([Kind::Nodes.any()]);
        changes.next().await;
        pass(10, [&a]).await;
        assert!(changes.next().now_or_never().is_none(), "the watch had no news");
        assert_eq!(
            a.monitor.kube.snapshot().nodes().values().map(|node| node.target()).collect_vec(),
            std::slice::from_ref(&kept)
        );
        assert_eq!(a.monitor.kube.watch_passed(&kept).now_or_never(), Some(()));
    });
}

#[test]
fn the_watch_of_a_version_that_was_read_already_leaves_a_bad_object_bad_and_hides_no_later_change() {
    with_pools(0, async |rig| {
        rig.create("nodes", node("n", "1"));
        let a = rig.start("a");
        pass(2, [&a]).await;
        let report = |cpu| {
            let status = json!({"status": {"capacity": {"cpu": cpu}}});
            rig.server.store().patch(&Address::new("nodes", "", "n"), &status, true).unwrap();
        };
        let seen = || {
            (
                a.monitor.kube.snapshot().nodes()["n"].capacity.get("cpu"),
                a.monitor.kube.unreadable(Resource::Nodes).len(),
            )
        };
        a.wire.stall_watch("nodes", seconds(5));
        report("plenty");
        a.monitor.kube.refresh(Target::named(Resource::Nodes, "n")).await.unwrap();
        pass(10, [&a]).await;
        assert_eq!(seen(), (1000, 1));
        report("2");
        pass(2, [&a]).await;
        assert_eq!(seen(), (2000, 0));
    });
}

/// Stands in for a Provisioner. It never runs, so its mail can be counted.
struct Listener;

impl Actor for Listener {
    type Context = Context<Self>;
}

impl Handler<Waiting> for Listener {
    type Result = ();

    fn handle(&mut self, _: Waiting, _: &mut Context<Self>) {}
}

#[test]
fn a_waiting_pod_wakes_only_the_pool_that_it_is_routed_to() {
    with_pools(2, async |rig| {
        let a = rig.start("a");
        pass(5, [&a]).await;
        let mut inboxes = ["p0", "p1"].map(|pool| {
            let (address, inbox) = actix::dev::channel::channel::<Listener>(0);
            a.router.do_send(Enrol { pool: pool.into(), provisioner: Addr::new(address).recipient() });
            inbox
        });
        let mut have_mail = || inboxes.each_mut().map(|inbox| inbox.next().now_or_never().is_some());
        pass(1, [&a]).await;
        assert_eq!(have_mail(), [true, true]);
        rig.create("pods", pending_pod("p1", 100));
        pass(1, [&a]).await;
        assert_eq!(have_mail(), [false, true]);
    });
}

#[test]
fn classes_that_differ_only_in_their_tags_share_their_instance_types() {
    with_pools(0, async |rig| {
        for (name, field, value) in
            [("tagged", "tags", json!({"team": "a"})), ("dense", "kubelet", json!({"maxPods": 200}))]
        {
            let mut class = manifests::node_class();
            (class["metadata"]["name"], class["spec"][field]) = (name.into(), value);
            rig.create("ec2nodeclasses", class);
        }
        let a = rig.start("a");
        pass(5, [&a]).await;
        let [plain, tagged, dense] =
            ["default", "tagged", "dense"].map(|class| a.monitor.stock.type_table(class).unwrap());
        assert!(Arc::ptr_eq(&plain, &tagged));
        assert_eq!(dense.types()[0].capacity.get("pods"), 200);
    });
}

#[test]
fn each_gauge_of_an_object_comes_from_one_replica_and_goes_with_it() {
    with_pools(6, async |rig| {
        let mut odd = node("odd", "2");
        odd["metadata"]["labels"] = json!({"kubernetes.io/os": "a\\\"b\n"});
        rig.create("nodes", odd);
        let all = rig.start_many(3);
        pass(10, &all).await;
        let series = |prefix: &str| {
            let text: String = all.iter().map(|process| process.render_gauges()).collect();
            text.lines().filter(|line| line.starts_with(prefix)).map(String::from).collect_vec()
        };
        let labels = r#"node_name="odd",managed="false",os="a\\\"b\n",resource_type="cpu",resource="cpu""#;
        assert_eq!(series("karpenter_nodes_allocatable"), [format!("karpenter_nodes_allocatable{{{labels}}} 2")]);
        assert_eq!(series("karpenter_nodepools_cost_total").len(), 6);
        rig.delete("nodes", "odd");
        rig.delete("nodepools", "p0");
        pass(2, &all).await;
        assert_eq!(series("karpenter_").iter().find(|line| line.contains("\"odd\"") || line.contains("\"p0\"")), None);
    });
}

#[test]
fn a_value_in_a_config_map_is_followed_as_it_comes_changes_and_goes() {
    with_pools(0, async |rig| {
        let (a, seen) = (rig.start("a"), Rc::new(RefCell::new(Vec::new())));
        let values = seen.clone();
        let note = move |value: Option<&str>| values.borrow_mut().push(value.unwrap_or("none").to_owned());
        let maps = kube::Api::namespaced(rig.server.client(&a.wire), "kube-system");
        tokio::task::spawn_local(follow_config_map(maps, "settings", "logLevel", note));
        pass(1, [&a]).await;
        let address = Address::new("configmaps", "kube-system", "settings");
        let metadata = json!({"name": "settings", "namespace": "kube-system"});
        rig.create("configmaps", json!({"metadata": metadata, "data": {"logLevel": "debug"}}));
        rig.server.store().patch(&address, &json!({"data": {"logLevel": "error"}}), false).unwrap();
        rig.server.store().delete(&address, &json!({})).unwrap();
        pass(2, [&a]).await;
        assert_eq!(*seen.borrow(), ["none", "debug", "error", "none"]);
    });
}

#[test]
fn an_optional_collection_is_emptied_only_by_a_refusal_that_lasts() {
    for code in [403, 404] {
        with_pools(1, async |rig| {
            let overlay =
                json!({"metadata": {"name": "cheap"}, "spec": {"requirements": [], "priceAdjustment": "-10%"}});
            rig.create("nodeoverlays", overlay);
            let settings = Settings { gates: Gates { node_overlay: true, ..Gates::default() }, ..Settings::default() };
            let a = rig.start_with(settings, SignedDuration::ZERO);
            let refuse = |mut count: u32| {
                a.wire.faults().proxy = Some(Box::new(move |call| {
                    let is_refused = call.address.plural == "nodeoverlays" && count > 0;
                    count -= u32::from(is_refused);
                    Detour { refusal: is_refused.then_some((code, 0)), ..Detour::default() }
                }));
                a.wire.faults().resets += 1;
                // Wakes the watch, which then finds itself broken.
                let touch = json!({"metadata": {"labels": {"round": count.to_string()}}});
                rig.server.store().patch(&Address::new("nodeoverlays", "", "cheap"), &touch, false).unwrap();
            };
            let seen = || (a.monitor.kube.is_synced(), a.monitor.kube.snapshot().overlays.len());
            refuse(1);
            while !a.monitor.kube.is_synced() {
                tokio::time::sleep(seconds(1) / 100).await;
            }
            assert_eq!(seen(), (true, 1));
            refuse(u32::MAX);
            for _ in 0..55 {
                pass(1, [&a]).await;
                assert_eq!(seen(), (true, 1));
            }
            pass(15, [&a]).await;
            assert_eq!(seen(), (true, 0));
            refuse(0);
            pass(35, [&a]).await;
            assert_eq!(seen(), (true, 1));
        });
    }
}

#[test]
fn a_replica_says_that_it_is_out_of_sync_for_as_long_as_it_is() {
    with_pools(1, async |rig| {
        let a = rig.start("a");
        let says = |value: u8| a.render_gauges().contains(&format!("\nkarpenter_cluster_state_synced {value}\n"));
        a.wire.faults().forbidden = Some("pods");
        for _ in 0..6 {
            pass(10, [&a]).await;
            assert!(says(0) && a.monitor.vitals.hung().is_none());
        }
        a.wire.faults().forbidden = None;
        pass(10, [&a]).await;
        assert!(says(1));
    });
}

#[test]
fn a_pod_that_cannot_be_read_keeps_its_node_and_says_so() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        let (claims, mut odd) = (stage.claim_names(), manifests::pod("odd", 1));
        odd["metadata"]["name"] = "odd".into();
        odd["spec"]["nodeName"] = stage.list("nodes")[0].name().into();
        odd["spec"]["overhead"] = json!({"cpu": "plenty"});
        stage.rig.create("pods", odd);
        stage.patch("replicasets", &stage.list("replicasets")[0], json!({"spec": {"replicas": 0}}));
        stage.restart();
        stage.pass(120).await;
        assert_eq!((stage.claim_names(), stage.list("pods").len(), stage.tainted().len()), (claims, 1, 0));
        assert!(stage.has_event("DisruptionBlocked", "spec.overhead of pod default/odd cannot be read"));
        stage.rig.server.store().delete(&Address::new("pods", "default", "odd"), &json!({})).unwrap();
        stage.until(120, "the node goes", |stage| stage.claim_names().is_empty()).await;
    });
}

#[test]
fn a_node_that_cannot_be_read_keeps_its_claim_across_a_restart() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        let (claim, address) = (stage.claim_names().remove(0), Address::of("nodes", &stage.list("nodes")[0]));
        stage.rig.server.store().patch(&address, &json!({"status": {"capacity": {"x": "plenty"}}}), true).unwrap();
        stage.restart();
        stage.pass(1200).await;
        assert!(stage.list("nodeclaims").iter().any(|it| it.name() == claim && !it.is_deleting()));
    });
}
