//! Buying nodes for ResourceClaims on GPUs and fabric adapters, among EC2's real types.

use joiner_api::labels::annotations::{self, DRA_DRIVERS};
use joiner_api::{EC2NodeClass, InstanceType};
use joiner_cloud::{TypeSettings, ZonePrices, bundled_types, instance_type};
use joiner_planner::check::{self, Rule};
use joiner_planner::delivery::can_take_over;
use joiner_planner::relocate;
use serde_json::{Value, json};

use crate::fixtures::*;

/// In dollars an hour.
const PRICES: [(&str, f64); 8] = [
    ("m5.large", 0.1),
    ("g4dn.xlarge", 0.5),
    ("g6.xlarge", 0.8),
    ("g6.8xlarge", 2.0),
    ("g6.12xlarge", 4.6),
    ("p4d.24xlarge", 22.0),
    ("p5.48xlarge", 55.0),
    ("p5en.48xlarge", 63.0),
];
const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

fn types(sharing: &str) -> Vec<InstanceType> {
    let subnets = ZONES.map(|zone| json!({ "id": zone, "zone": zone }));
    let class: EC2NodeClass = serde_json::from_value(json!({
        "metadata": { "annotations": { "karpenter.k8s.aws/nvidia-consumable-capacity": sharing } },
        "spec": { "amiFamily": "AL2023" },
        "status": { "subnets": subnets, "amis": [{ "id": "ami-1", "requirements": [] }] },
    }))
    .unwrap();
    let (all, settings) =
        (bundled_types(), TypeSettings { nvidia_devices: true, efa_devices: true, ..Default::default() });
    let shape = |(name, price): (&str, f64)| {
        let zones = ZONES.map(|zone| ZonePrices { zone: zone.into(), on_demand: Some(price), spot: None });
        instance_type(all.iter().find(|facts| facts.name == name).unwrap(), &zones, &class, &settings)
    };
    PRICES.map(shape).into()
}

fn selling(types: Vec<InstanceType>) -> Cluster {
    let mut cluster = cluster_selling(types).with(pool("default"));
    cluster.snapshot.devices.enabled = true;
    let efa = "device.driver == 'dra.net' && device.attributes['dra.net'].pciDevice == 'Elastic Fabric Adapter (EFA)'";
    cluster.with(device_class("gpu", "device.driver == 'gpu.nvidia.com'")).with(device_class("efa", efa))
}

fn sharing(mode: &str) -> Cluster {
    selling(types(mode))
}

fn whole() -> Cluster {
    sharing("disabled")
}

fn request(class: &str, count: u32) -> Value {
    json!({ "name": class, "exactly": { "deviceClassName": class, "count": count } })
}

fn gpus(count: u32) -> Value {
    json!({ "requests": [request("gpu", count)] })
}

fn selecting(test: &str) -> Value {
    let expression = test.replace('@', "device.attributes['gpu.nvidia.com']");
    let mut wanted = gpus(1);
    wanted["requests"][0]["exactly"]["selectors"] = json!([{ "cel": { "expression": expression } }]);
    wanted
}

fn taking(capacity: &str, amount: &str) -> Value {
    let mut wanted = gpus(1);
    wanted["requests"][0]["exactly"]["capacity"] = json!({ "requests": { capacity: amount } });
    wanted
}

fn matching(attribute: &str, requests: &[Value]) -> Value {
    json!({ "requests": requests, "constraints": [{ "matchAttribute": attribute }] })
}

fn using(name: &str, claim: &str) -> PodBuilder {
    pod(name).cpu("100m").spec(json!({ "resourceClaims": [{ "name": "own", "resourceClaimName": claim }] }))
}

/// Pods `NAME-0` and so on, each with a claim of its own.
fn users(name: &str, count: usize, wanted: &Value) -> Vec<impl Part + use<>> {
    struct User<C>(PodBuilder, C);
    impl<C: Part> Part for User<C> {
        fn add_to(self, cluster: &mut Cluster) {
            cluster.add(self.0);
            cluster.add(self.1);
        }
    }
    let user = |own: String| User(using(name, &own).named(&own), device_claim(&own, wanted.clone(), Value::Null));
    (0..count).map(|index| user(format!("{name}-{index}"))).collect()
}

/// What the type is foreseen to have, as a Node's own slice.
fn published(cluster: &Cluster, node: &str, kind: &str) -> impl Part + use<> {
    let kind = cluster.type_table.types().iter().find(|it| it.name == kind).unwrap();
    let devices = &kind.slices[0].devices;
    device_slice(node, json!({ "driver": "gpu.nvidia.com", "nodeName": node_name(node), "devices": devices }))
}

#[test]
fn a_claim_buys_the_cheapest_type_that_has_its_devices_and_lists_no_other() {
    let memory = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('100Gi')) >= 0";
    for (wanted, listed) in [
        (selecting("@.productName == 'Tesla T4'"), &["g4dn.xlarge"][..]),
        (selecting("@.architecture == 'Ada Lovelace'"), &["g6.12xlarge", "g6.8xlarge", "g6.xlarge"]),
        (selecting("@.cudaComputeCapability.compareTo(semver('9.0.0')) >= 0"), &["p5.48xlarge", "p5en.48xlarge"]),
        (selecting(memory), &["p5en.48xlarge"]),
        (taking("memory", "50Gi"), &["p5.48xlarge", "p5en.48xlarge"]),
        (gpus(5), &["p4d.24xlarge", "p5.48xlarge", "p5en.48xlarge"]),
        (json!({ "requests": [request("efa", 17)] }), &["p5.48xlarge"]),
    ] {
        let plan = whole().with(users("p", 1, &wanted)).plan();
        assert_eq!(plan.order_for("p-0").types(), listed, "{wanted}");
    }
    assert_eq!(whole().with(users("p", 1, &gpus(1))).plan().fleet(), ["g4dn.xlarge"]);
}

#[test]
fn nothing_is_bought_for_what_no_type_is_known_to_have() {
    let unknown =
        ["@.driverVersion != ''", "device.attributes['resource.kubernetes.io'].pcieRoot != ''", "@.uuid != ''"];
    for wanted in unknown.map(selecting).into_iter().chain([gpus(9), selecting("@.productName == 'Abacus'")]) {
        whole().with(users("p", 1, &wanted)).plan().assert_refused("p-0", &["no node has free devices"]);
    }
    let ungated = types("disabled").into_iter().map(|kind| InstanceType { slices: Vec::new(), ..kind });
    selling(ungated.collect())
        .with(users("p", 1, &gpus(1)))
        .plan()
        .assert_refused("p-0", &["no node has free devices"]);
}

#[test]
fn devices_that_must_match_are_counted_as_they_are_wired() {
    let pair = matching(PCIE_ROOT, &[request("gpu", 1), request("efa", 1)]);
    assert_eq!(whole().with(users("p", 4, &pair)).plan().fleet(), ["p4d.24xlarge"]);
    assert_eq!(whole().with(users("p", 5, &pair)).plan().fleet(), ["p4d.24xlarge"; 2], "each has four adapters");
    let listed = |wanted: Value| whole().with(users("p", 1, &wanted)).plan().order_for("p-0").types().join(" ");
    assert_eq!(listed(matching(PCIE_ROOT, &[request("gpu", 2)])), "p4d.24xlarge p5en.48xlarge");
    assert_eq!(listed(matching(PCIE_ROOT, &[request("gpu", 1), request("efa", 4)])), "p5.48xlarge p5en.48xlarge");
    assert!(listed(matching("gpu.nvidia.com/driverVersion", &[request("gpu", 4)])).starts_with("g6.12xlarge"));
}

#[test]
fn claims_of_different_sizes_share_a_nodes_gpus() {
    let cluster = whole().with(users("large", 1, &gpus(5))).with(users("small", 3, &gpus(1)));
    assert_eq!(cluster.plan().fleet(), ["p4d.24xlarge"]);
    let plan = cluster.with(users("small", 4, &gpus(1))).with(pod("plain").cpu("1")).plan();
    assert_eq!(plan.fleet(), ["g4dn.xlarge", "p4d.24xlarge"]);
}

#[test]
fn a_shared_gpu_takes_as_many_claims_as_its_class_says() {
    for (mode, wanted, nodes) in [
        ("disabled", gpus(1), 8),
        ("nonsense", gpus(1), 8),
        ("4", gpus(1), 2),
        ("4", taking("shares", "2"), 4),
        ("memory", gpus(1), 8),
        ("memory", taking("memory", "5Gi"), 3),
        ("unlimited", gpus(1), 1),
    ] {
        let mut only = types(mode);
        only.retain(|kind| kind.name == "g4dn.xlarge");
        assert_eq!(selling(only).with(users("p", 8, &wanted)).plan().launches.len(), nodes, "{mode} {wanted}");
    }
    let mixed =
        sharing("memory").with(users("a", 1, &taking("memory", "10Gi"))).with(users("b", 2, &taking("memory", "2Gi")));
    assert_eq!(mixed.plan().fleet(), ["g4dn.xlarge"]);
}

#[test]
fn what_a_claim_takes_without_naming_it_counts_too() {
    let all =
        json!({ "requests": [{ "name": "all", "exactly": { "deviceClassName": "gpu", "allocationMode": "All" } }] });
    for (mode, kind, greedy, modest) in [
        ("memory", "g6.xlarge", gpus(1), taking("memory", "2Gi")),
        ("4", "g6.xlarge", taking("shares", "4"), gpus(1)),
        ("disabled", "g6.12xlarge", all, gpus(1)),
    ] {
        let only = types(mode).into_iter().filter(|it| it.name == kind).collect();
        let plan = selling(only).with(users("a", 1, &greedy)).with(users("b", 3, &modest)).plan();
        assert_eq!(plan.fleet(), [kind; 2], "{mode}");
        assert_eq!(plan.launches.iter().map(|launch| launch.pods.len()).min(), Some(1), "{mode}");
    }
}

#[test]
fn a_pod_that_cannot_run_does_not_keep_a_shared_claim_from_the_others() {
    let claims = json!([{ "name": "own", "resourceClaimName": "ours" }, { "name": "b", "resourceClaimName": "lost" }]);
    let cluster = whole().with(device_claim("ours", gpus(1), Value::Null)).with(using("b", "ours"));
    let plan = cluster.with(pod("a").cpu("1").spec(json!({ "resourceClaims": claims }))).plan();
    assert_eq!(plan.fleet(), ["g4dn.xlarge"]);
}

#[test]
fn a_claim_names_its_drivers_and_gets_adapters_only_for_their_driver() {
    let order = |wanted: Value| whole().with(users("p", 1, &wanted)).plan().orders.remove(0).claim;
    let both = order(json!({ "requests": [request("gpu", 1), request("efa", 1)] }));
    assert_eq!((both.annotation(DRA_DRIVERS), both.needs_efa()), (Some("dra.net,gpu.nvidia.com"), true));
    assert_eq!((order(gpus(1)).annotation(DRA_DRIVERS), order(gpus(1)).needs_efa()), (Some("gpu.nvidia.com"), false));
    assert_eq!(whole().with(pod("plain")).plan().orders[0].claim.annotation(DRA_DRIVERS), None);
}

#[test]
fn no_second_node_is_bought_at_any_stage_of_the_first() {
    let cluster = whole().with(users("p", 1, &gpus(3)));
    let plan = cluster.plan();
    assert_eq!(plan.fleet(), ["g6.12xlarge"]);
    assert!(cluster.clone().with_claims_of(&plan).plan().launches.is_empty());
    let machine = plan.orders[0].machine(0).annotate_claim(DRA_DRIVERS, "gpu.nvidia.com").created(ago(30));
    for stage in [Stage::Launched, Stage::Registered] {
        let plan = cluster.clone().with(machine.clone().stage(stage)).with(users("late", 2, &gpus(1))).plan();
        assert_eq!((plan.placements.len(), plan.fleet()), (2, vec!["g4dn.xlarge"]), "its fourth GPU is used too");
    }
    let slice = published(&cluster, "new-0", "g6.12xlarge");
    assert_eq!(cluster.with(machine).with(slice).plan().host_of("p-0"), Some("new-0"));
}

#[test]
fn a_pool_whose_driver_never_publishes_gives_its_pods_to_the_next() {
    let silent =
        node("a").of_type("g4dn.xlarge").annotate_claim(DRA_DRIVERS, "gpu.nvidia.com").stage(Stage::Registered);
    let cluster = whole().with(pool("default").weight(9)).with(pool("other")).with(users("p", 1, &gpus(1)));
    assert_eq!(cluster.clone().with(silent.clone().created(ago(60))).plan().host_of("p-0"), Some("a"));
    assert_eq!(cluster.with(silent.created(ago(20 * 60))).plan().pool_of("p-0"), "other");
}

#[test]
fn pods_that_share_a_claim_get_one_node_that_holds_them_all() {
    let cluster =
        whole().with(device_claim("ours", gpus(1), Value::Null)).with(using("p", "ours").cpu("3").replicas(3));
    let plan = cluster.plan();
    assert_eq!((plan.fleet(), plan.launches[0].pods.len()), (vec!["g6.8xlarge"], 3));
    assert!(cluster.with_claims_of(&plan).plan().launches.is_empty());
}

/// Node `a` runs a pod for each of these, on the devices that go with it.
fn running(mut cluster: Cluster, kind: &str, claims: &[(Value, &[&str])]) -> Cluster {
    cluster.add(node("a").of_type(kind));
    cluster.add(published(&cluster, "a", kind));
    for (index, (wanted, devices)) in claims.iter().enumerate() {
        let name = format!("p-{index}");
        let results: Vec<_> =
            devices.iter().map(|it| json!({ "driver": "gpu.nvidia.com", "pool": "a", "device": it })).collect();
        let users = json!([{ "resource": "pods", "name": name }]);
        let status = json!({ "allocation": { "devices": { "results": results } }, "reservedFor": users });
        cluster = cluster.with(device_claim(&name, wanted.clone(), status)).with(using(&name, &name).on("a"));
    }
    cluster
}

#[test]
fn a_node_is_consolidated_to_a_cheaper_one_that_has_the_devices() {
    let cluster = running(whole(), "g6.12xlarge", &[(selecting("@.productName == 'NVIDIA L4'"), &["gpu-0"])]);
    let proposal = cluster.consolidate().proposals.remove(0);
    assert_eq!(cluster.orders(&proposal.launches)[0].cheapest(), "g6.xlarge");
    let catalog = cluster.catalog();
    assert!(relocate::recheck(cluster.inputs(&catalog), "id", &proposal).is_ok());
    assert!(running(whole(), "g6.12xlarge", &[(gpus(2), &["gpu-0", "gpu-1"])]).consolidate().proposals.is_empty());
}

#[test]
fn no_pod_is_evicted_for_a_node_whose_gpus_only_add_up_to_its_claims() {
    let mut two = types("memory");
    two.retain(|kind| ["g4dn.xlarge", "g6.12xlarge"].contains(&kind.name.as_str()));
    let claims = [(gpus(1), &["gpu-0"][..]), (taking("memory", "4Gi"), &["gpu-1"])];
    let proposals = running(selling(two), "g6.12xlarge", &claims).consolidate().proposals;
    assert!(proposals.iter().flat_map(|it| &it.launches).all(|launch| launch.pods.len() == 1), "{proposals:?}");
}

#[test]
fn a_replacement_takes_over_only_if_it_publishes_what_was_foreseen() {
    let cluster = running(whole(), "g6.12xlarge", &[(gpus(1), &["gpu-0"]), (gpus(1), &["gpu-1"])]);
    let verdict = |really: &str| {
        let (mut seats, mut kins) = (json!({}), json!({}));
        for pod in cluster.snapshot.pods_on(&node_name("a")) {
            for (counts, id) in [(&mut seats, pod.class.id), (&mut kins, pod.class.kin)] {
                counts[String::from(id)] = json!(counts[String::from(id)].as_u64().unwrap_or(0) + 1);
            }
        }
        let new = node("b")
            .of_type("g6.12xlarge")
            .created(ago(10))
            .annotate_claim(annotations::POOL_HASH_VERSION, joiner_api::hash::VERSION)
            .annotate_claim(annotations::POD_CLASSES, &seats.to_string())
            .annotate_claim(annotations::POD_KINS, &kins.to_string())
            .annotate_claim(annotations::REPLACES, "a")
            .annotate_claim(DRA_DRIVERS, "gpu.nvidia.com");
        let cluster = cluster.clone().with(new).with(published(&cluster, "b", really));
        can_take_over(&cluster.snapshot, &cluster.claim("b"), NOW)
    };
    assert_eq!(verdict("g6.12xlarge"), Ok(true));
    assert!(verdict("g6.xlarge").unwrap_err().contains("publishes no free devices"));
}

#[test]
fn the_checker_catches_a_listed_type_that_lacks_the_devices() {
    let cluster = whole().with(users("p", 1, &gpus(1)));
    let (plan, greedier) = (cluster.plan().plan, cluster.with(users("p", 1, &gpus(2))));
    assert_eq!(check::plan(greedier.inputs(&greedier.catalog()), &plan)[0].rule, Rule::Devices);
}
