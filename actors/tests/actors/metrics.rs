//! The page of gauges, and the advice that comes from watching pools.

use std::io::{self, Write};

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_actors::{Gates, Settings};
use serde_json::{Value, json};

use crate::rig::{Rig, pass, pending_pod, with_pools};
use crate::sim::manifests;
use crate::sim::store::Address;
use crate::stage::{Stage, with_budget};

const ZONE: &str = "topology.kubernetes.io/zone";

fn fill(rig: &Rig, nodes: usize, pods_each: usize) {
    let size = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
    for name in (0..nodes).map(|index| format!("n{index}")) {
        let status =
            json!({"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
        rig.create("nodes", json!({"metadata": {"name": name}, "status": status}));
        let mut pod = manifests::pod("web", 100);
        (pod["spec"]["nodeName"], pod["status"]["phase"]) = (name.into(), "Running".into());
        (0..pods_each).for_each(|_| rig.create("pods", pod.clone()));
    }
}

fn series<'a>(page: &'a str, gauge: &str) -> Vec<&'a str> {
    page.lines().filter_map(|line| line.strip_prefix(gauge)).filter(|rest| rest.starts_with(['{', ' '])).collect()
}

#[test]
fn each_gauge_is_headed_once_and_each_series_is_given_once() {
    with_pools(2, async |rig| {
        fill(rig, 3, 2);
        rig.create("pods", pending_pod("p0", 500));
        rig.create("pods", pending_pod("p1", 5_000_000));
        let a = rig.start("a");
        pass(15, [&a]).await;
        let page = a.render_gauges();
        let (mut headed, mut given) = (Vec::new(), Vec::new());
        for line in page.lines() {
            if let Some(heading) = line.strip_prefix("# TYPE ") {
                headed.push(heading.split_once(' ').unwrap().0);
                continue;
            }
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(value.parse::<f64>().is_ok() && !series.ends_with(",}"), "{line}");
            let part = series.split('{').next().unwrap().strip_prefix(headed.last().unwrap());
            assert!(matches!(part, Some("" | "_bucket" | "_sum" | "_count")), "{line}");
            given.push(series);
        }
        assert_eq!(headed.iter().chain(&given).filter(|it| it.contains('{')).duplicates().next(), None);
        assert_eq!(headed.iter().duplicates().next(), None);
        assert_eq!(series(&page, "karpenter_pods_state").len(), 8);
        assert_eq!(series(&page, "karpenter_pods_provisioning_unbound_time_seconds").len(), 1);
        assert_eq!(series(&page, "karpenter_pods_provisioning_scheduling_undecided_time_seconds").len(), 1);

        let starting = r#"{name="nodeclaim.lifecycle",controller="nodeclaim.lifecycle"} "#;
        for queue in [r#"{name="provisioner",controller="provisioner"} "#, starting] {
            assert!(series(&page, "workqueue_depth").iter().any(|it| it.starts_with(queue)), "{queue}");
        }

        let older = series(&page, "operator_status_condition_count");
        for kind in ["NodeClaim", "NodePool", "EC2NodeClass"] {
            let newer = series(&page, &format!("operator_{}_status_condition_count", kind.to_lowercase())).len();
            assert!(newer > 0, "{kind}");
            assert_eq!(older.iter().filter(|it| it.contains(&format!("kind=\"{kind}\""))).count(), newer);
        }
    });
}

#[test]
fn the_transitions_of_a_pools_nodes_are_forgotten_once_the_pool_and_they_are_gone() {
    with_budget(0, async |stage| {
        let has = |stage: &Stage, metric| {
            series(&stage.process.render_gauges(), metric).iter().any(|it| it.contains(r#"karpenter_sh_nodepool="p0""#))
        };
        stage.deploy("web", 1).await;
        stage.pass(30).await;
        assert!(has(stage, "operator_nodeclaim_status_condition_transitions_total"));
        assert!(has(stage, "operator_status_condition_transition_seconds_bucket"));
        stage.rig.delete("nodepools", "p0");
        stage.list("nodeclaims").iter().for_each(|claim| stage.rig.delete("nodeclaims", claim.name()));
        stage.until(300, "the claim is gone", |stage| stage.list("nodeclaims").is_empty()).await;
        stage.pass(2).await;
        assert!(!stage.process.render_gauges().contains("karpenter_sh_nodepool"));
    });
}

#[test]
fn usage_is_what_the_nodes_report_and_not_the_estimate() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        stage.until(30, "the node is initialized", |stage| stage.list("nodeclaims")[0].is("Initialized")).await;
        let node = Address::of("nodes", &stage.list("nodes")[0]);
        stage
            .rig
            .server
            .store()
            .patch(&node, &json!({"status": {"capacity": {"memory": "1234567890"}}}), true)
            .unwrap();
        stage.pass(2).await;
        let page = stage.process.render_gauges();
        let usage = series(&page, "karpenter_nodepools_usage");
        assert!(usage.contains(&r#"{nodepool="p0",resource_type="memory"} 1234567890"#), "{usage:?}");
    });
}

#[test]
fn the_bill_has_its_parts_and_karpenters_cost_is_the_instances() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        stage.until(30, "the node is initialized", |stage| stage.list("nodeclaims")[0].is("Initialized")).await;
        let page = stage.process.render_gauges();
        let value = |gauge: &str, label: &str| -> f64 {
            let line = series(&page, gauge).into_iter().find(|line| line.contains(label)).unwrap();
            line.rsplit(' ').next().unwrap().parse().unwrap()
        };
        assert_eq!(value("joiner_bill_dollars_per_hour", "instances"), value("karpenter_nodepools_cost_total", "p0"));
        assert!((value("joiner_bill_dollars_per_hour", "disks") * 730.0 - 1.6).abs() < 1e-9);
    });
}

#[test]
fn buffers_of_one_name_are_told_apart_by_their_namespace() {
    with_pools(0, async |rig| {
        for namespace in ["one", "two"] {
            let buffer = json!({
                "apiVersion": "autoscaling.x-k8s.io/v1beta1",
                "kind": "CapacityBuffer",
                "metadata": {"namespace": namespace, "name": "spare"},
                "spec": {"podTemplateRef": {"name": "absent"}, "replicas": 1},
            });
            rig.create("capacitybuffers", buffer);
        }
        let gates = Gates { capacity_buffer: true, ..Gates::default() };
        let a = rig.start_with(Settings { gates, ..Settings::default() }, SignedDuration::ZERO);
        pass(15, [&a]).await;
        let page = a.render_gauges();
        let mut found = series(&page, "operator_capacitybuffer_status_condition_count");
        found.retain(|series| series.contains(r#"type="ReadyForProvisioning",status="False""#));
        let namespaces = found.iter().filter_map(|series| series.strip_prefix("{namespace=\"")?.split('"').next());
        assert_eq!(namespaces.collect_vec(), ["one", "two"]);
    });
}

/// Keeps only the sizes of what it is given.
struct Sizes(Vec<usize>);

impl Write for Sizes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(bytes.len());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn no_part_of_the_page_that_grows_with_the_cluster_is_held_whole() {
    with_pools(0, async |rig| {
        fill(rig, 100, 10);
        let a = rig.start("a");
        pass(5, [&a]).await;
        let mut sizes = Sizes(Vec::new());
        a.monitor.write_gauges(&mut sizes).unwrap();
        let (total, largest) = (sizes.0.iter().sum::<usize>(), *sizes.0.iter().max().unwrap());
        assert!(total > 300_000 && largest < 8_000, "{total} bytes, {largest} at once");
    });
}

#[test]
fn pending_pods_are_counted_by_the_zone_that_they_are_tied_to() {
    with_pools(0, async |rig| {
        let term = |zones: &[&str]| json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]});
        let cases: [(Option<&str>, Vec<Value>); 6] = [
            (None, vec![]),
            (None, vec![term(&["a", "b"])]),
            (None, vec![term(&["a"]), term(&["b"])]),
            (Some("a"), vec![]),
            (Some("a"), vec![term(&["a", "b"]), term(&["c"])]),
            (Some("a"), vec![term(&["b"])]),
        ];
        for (selected, terms) in cases {
            let mut pod = pending_pod("absent", 100);
            if let Some(zone) = selected {
                pod["spec"]["nodeSelector"][ZONE] = zone.into();
            }
            if !terms.is_empty() {
                let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
                pod["spec"]["affinity"] = json!({"nodeAffinity": required});
            }
            rig.create("pods", pod);
        }
        let a = rig.start("a");
        pass(5, [&a]).await;
        let expected = [("a", 2), ("flexible", 3), ("none", 1)]
            .map(|(zone, count)| format!(r#"{{controller="provisioner",zone="{zone}"}} {count}"#));
        let page = a.render_gauges();
        assert_eq!(series(&page, "karpenter_scheduler_pending_pods_by_effective_zone_count"), expected);
    });
}

#[test]
fn pool_whose_repeated_requirement_leaves_no_value_is_warned() {
    with_pools(0, async |rig| {
        for (name, second) in [("torn", json!(["spot"])), ("narrowed", json!(["spot", "on-demand"]))] {
            let mut pool = manifests::pool(name, 0);
            let requirements = pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap();
            requirements.push(json!({"key": "karpenter.sh/capacity-type", "operator": "In", "values": second}));
            rig.create("nodepools", pool);
        }
        let a = rig.start("a");
        pass(10, [&a]).await;
        let events = rig.server.store().list("events");
        let warnings = events.iter().filter(|event| event["reason"] == "DuplicateRequirement");
        assert_eq!(warnings.map(|event| &event["involvedObject"]["name"]).collect_vec(), ["torn"]);
    });
}

#[test]
fn a_node_that_stays_for_two_reasons_counts_once() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        let protection = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
        stage.patch("pods", &stage.list("pods")[0], protection);
        stage.edit_pool(json!({"template": {"metadata": {"labels": {"release": "2"}}}}));
        stage.pass(60).await;
        let page = stage.process.render_gauges();
        assert_eq!(series(&page, "joiner_nodes_staying"), [r#"{nodepool="p0",reason="do_not_disrupt"} 1"#]);
    });
}

#[test]
fn a_pool_is_told_of_unmet_min_values_and_of_spot_with_no_queue() {
    with_pools(1, async |rig| {
        let mut pool = manifests::pool("picky", 1);
        let types = json!({"key": "node.kubernetes.io/instance-type", "operator": "Exists", "minValues": 20});
        pool["spec"]["template"]["spec"]["requirements"] = json!([types]);
        rig.create("nodepools", pool);
        rig.create("pods", pending_pod("picky", 500));
        let a = rig.start_with(Settings { has_queue: false, ..Settings::default() }, SignedDuration::ZERO);
        pass(20, [&a]).await;
        let events = rig.server.store().list("events");
        for reason in ["NoCompatibleInstanceTypes", "NoInterruptionQueue"] {
            let about = events.iter().filter(|it| it["reason"] == reason).map(|it| &it["involvedObject"]["name"]);
            assert_eq!(about.collect_vec(), ["picky"], "{reason}");
        }
    });
}
