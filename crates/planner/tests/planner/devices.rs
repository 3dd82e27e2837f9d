//! Dynamic resource allocation.

use joiner_api::labels::ZONE;
use joiner_planner::check::{self, Rule};
use joiner_planner::relocate;
use serde_json::{Value, json};

use crate::fixtures::*;

fn with_devices() -> Cluster {
    let mut cluster = cluster().with(pool("default")).with(device_class("gpu", "device.driver == 'gpu.example.com'"));
    cluster.snapshot.devices.enabled = true;
    cluster
}

fn gpu(name: &str) -> Value {
    json!({
        "name": name,
        "attributes": {
            "model": { "string": "A100-SXM" },
            "index": { "int": 3 },
            "driverVersion": { "version": "550.54.1-rc.2+b5" },
            "other.example.com/fast": { "bool": true },
        },
        "capacity": { "memory": { "value": "40Gi" } },
    })
}

fn on_node(node: &str, devices: Value) -> impl Part + use<> {
    device_slice(node, json!({ "nodeName": node_name(node), "devices": devices }))
}

fn one_gpu() -> Value {
    json!({ "requests": [{ "name": "main", "exactly": { "deviceClassName": "gpu" } }] })
}

fn wanting(more: Value) -> Value {
    let mut devices = one_gpu();
    devices["requests"][0]["exactly"]
        .as_object_mut()
        .expect("a request")
        .extend(more.as_object().cloned().expect("fields"));
    devices
}

/// Pods `p-0` and so on, each with a claim of its own made from a template.
fn users(mut cluster: Cluster, count: usize, devices: &Value) -> Cluster {
    for name in (0..count).map(|index| format!("p-{index}")) {
        cluster =
            cluster.with(device_claim(&name, devices.clone(), Value::Null)).with(using(pod("p").named(&name), &name));
    }
    cluster
}

fn using(pod: PodBuilder, claim: &str) -> PodBuilder {
    pod.cpu("100m").patch(json!({
        "spec": { "resourceClaims": [{ "name": "gpu", "resourceClaimTemplateName": "gpu" }] },
        "status": { "resourceClaimStatuses": [{ "name": "gpu", "resourceClaimName": claim }] },
    }))
}

fn held_by(pods: &[&str], node: &str) -> Value {
    let named = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node_name(node)] }] });
    json!({
        "allocation": {
            "devices": { "results": [{ "driver": "gpu.example.com", "pool": node, "device": "0" }] },
            "nodeSelector": { "nodeSelectorTerms": [named] },
        },
        "reservedFor": pods.iter().map(|pod| json!({ "resource": "pods", "name": pod })).collect::<Vec<_>>(),
    })
}

/// How many of six pods get a place on a node with these devices.
fn served(slice: Value, wanted: &Value) -> usize {
    let mut slice = slice;
    slice["nodeName"] = node_name("a").into();
    let plan = users(with_devices().with(node("a")).with(device_slice("a", slice)), 6, wanted).plan();
    assert!(plan.launches.is_empty());
    plan.placements.len()
}

#[test]
fn claims_are_ignored_by_default() {
    let mut cluster = users(with_devices().with(node("a")).with(on_node("a", json!([gpu("0")]))), 1, &one_gpu());
    cluster.snapshot.devices.enabled = false;
    cluster.plan().assert_refused("p-0", &["IGNORE_DRA_REQUESTS"]);
}

#[test]
fn the_devices_of_a_node_are_shared_out_and_no_node_is_bought_for_more() {
    let cluster = with_devices().with(node("a")).with(on_node("a", json!([gpu("0"), gpu("1"), gpu("2")])));
    let plan = users(cluster.with(device_claim("taken", one_gpu(), held_by(&["x"], "a"))), 3, &one_gpu()).plan();
    assert_eq!((plan.placements.len(), plan.launches.len()), (2, 0));
    plan.assert_refused("p-2", &["no node has free devices for ResourceClaim p-2"]);
}

#[test]
fn a_node_is_bought_within_reach_of_network_devices_while_they_last() {
    let selector = json!({ "nodeSelectorTerms": [{ "matchExpressions": [expression(ZONE, "In", &["c"])] }] });
    let slice = device_slice("fabric", json!({ "nodeSelector": selector, "devices": [gpu("0"), gpu("1")] }));
    let cluster = users(with_devices().with(slice), 3, &one_gpu());
    let plan = cluster.plan();
    assert_eq!((plan.order_for("p-0").zones(), plan.left_out()), (vec!["c"], vec!["p-2"]));
    assert!(cluster.with_claims_of(&plan).plan().launches.is_empty());
}

#[test]
fn counts_modes_and_matching_attributes() {
    let socket = |name: &str, socket: i64| json!({ "name": name, "attributes": { "socket": { "int": socket } } });
    let slice = json!({ "devices": [socket("0", 0), socket("1", 1), socket("2", 2), socket("3", 1)] });
    let mut pair = wanting(json!({ "count": 2 }));
    assert_eq!(served(slice.clone(), &pair), 2);
    pair["constraints"] = json!([{ "matchAttribute": "gpu.example.com/socket" }]);
    assert_eq!(served(slice.clone(), &pair), 1);
    assert_eq!(served(slice, &wanting(json!({ "allocationMode": "All" }))), 1);
}

#[test]
fn a_shared_device_is_used_up_in_the_steps_of_its_policy() {
    let policy = json!({ "default": "20", "validRange": { "min": "10", "step": "10" } });
    let capacity = json!({ "bandwidth": { "value": "100", "requestPolicy": policy } });
    let slice = json!({ "devices": [{ "name": "0", "allowMultipleAllocations": true, "capacity": capacity }] });
    assert_eq!(served(slice.clone(), &one_gpu()), 5);
    assert_eq!(served(slice, &wanting(json!({ "capacity": { "requests": { "bandwidth": "21" } } }))), 3);
}

#[test]
fn partitions_draw_on_shared_counters() {
    let memory = |amount: &str| json!({ "memory": { "value": amount } });
    let part = |name: &str| json!({ "name": name, "consumesCounters": [{ "counterSet": "card", "counters": memory("16Gi") }] });
    let slice = json!({
        "sharedCounters": [{ "name": "card", "counters": memory("40Gi") }],
        "devices": [part("0"), part("1"), part("2")],
    });
    assert_eq!(served(slice, &one_gpu()), 2);
}

#[test]
fn only_a_complete_newest_generation_counts() {
    let pool = |generation, count| json!({ "name": "a", "generation": generation, "resourceSliceCount": count });
    let slice = |name, pool, devices| {
        device_slice(name, json!({ "nodeName": node_name("a"), "pool": pool, "devices": devices }))
    };
    let old = users(with_devices().with(node("a")), 3, &one_gpu()).with(slice(
        "old",
        pool(1, 1),
        json!([gpu("0"), gpu("1")]),
    ));
    assert_eq!(old.clone().with(slice("new", pool(2, 1), json!([gpu("0")]))).plan().placements.len(), 1);
    assert_eq!(old.with(slice("new", pool(2, 2), json!([gpu("0")]))).plan().placements.len(), 0);
}

#[test]
fn selectors_are_evaluated() {
    let cases = [
        ("A.model == 'A100-SXM' && A.index >= 2 + 1", true),
        ("A.model.lowerAscii().matches('^a100') && !A.model.endsWith(\"PCIE\")", true),
        ("A.model in ['T4', 'L4',] || A.index % 2 == 0", false),
        ("device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0", true),
        ("device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('43G'))", false),
        ("A.driverVersion.isLessThan(semver('550.54.1')) && A.driverVersion.major() == 550", true),
        ("device.attributes['other.example.com'].fast // a comment", true),
        ("has(A.missing) ? false : 'index' in A", true),
        ("has(device.attributes['unknown.example.com'].x)", false),
        ("A.?missing.orValue(7) == 7 && cel.bind(g, A, [1, 3].exists(n, n == g.index))", true),
        ("A.missing == 1 || true", true),
        ("A.missing != 1", false),
        ("A.index / 0 == 1", false),
        ("A.index", false),
        ("A.model.split('-')[0].reverse() == '001A' && math.abs(-1.5) > 1.0", true),
        ("[1, 2, 3].filter(n, n < A.index).map(n, n * 2) == [2, 4] && {'a': 1}.a == 1", true),
        ("!has(device.attributes['unknown.example.com'].x) && A.?missing.?deeper.orValue(true)", true),
        ("cel.bind(it, A.?index, it.hasValue())", true),
        ("A.driverVersion.compareTo(semver('550.54.1-rc.2+b6')) == 0", true),
        ("cel.bind(a, device.attributes, !has(a['unknown.example.com'].x) && [1].all(a, a == 1))", true),
        ("A.index.deeper == false", false),
        ("[0, 1].exists(n, 1 / n == 1) && ![0, 1].all(n, 1 / n == 2)", true),
        ("[0, 1].exists(n, 1 / n == 2) == false", false),
        ("{'d': 0, 'b': 0, 'a': 0, 'e': 0, 'c': 0}.map(key, key).join() == 'abcde'", true),
    ];
    for (text, selects) in cases {
        let expression = text.replace("A.", "@.").replace(" A,", " @,").replace("in A", "in @");
        let expression = expression.replace('@', "device.attributes['gpu.example.com']");
        let wanted = wanting(json!({ "selectors": [{ "cel": { "expression": expression } }] }));
        assert_eq!(served(json!({ "devices": [gpu("0")] }), &wanted), usize::from(selects), "{text}");
    }
}

#[test]
fn what_is_not_understood_is_refused_by_name() {
    let selecting = |text: &str| wanting(json!({ "selectors": [{ "cel": { "expression": text } }] }));
    let mut distinct = one_gpu();
    distinct["constraints"] = json!([{ "distinctAttribute": "gpu.example.com/index" }]);
    let cases = [
        (json!({ "requests": [{ "name": "main", "firstAvailable": [] }] }), "firstAvailable"),
        (distinct, "other than matchAttribute"),
        (wanting(json!({ "deviceClassName": "gone" })), "DeviceClass gone"),
        (wanting(json!({ "count": 33 })), "more than 32"),
        (selecting("device.driver.shuffle() == 'x'"), "the function shuffle"),
        (selecting("lists.range(9000000000).size() > 0"), "the function lists.range"),
        (selecting("Device{name: 'x'} == device"), "the message Device"),
        (selecting("device.driver =="), "a syntax error"),
        (selecting("device.?driver != optional.none()"), "a comparison of optionals"),
        (selecting("!!true"), "a doubled !"),
        (selecting(&format!("'{}' != ''", "x".repeat(20_000))), "more than 10240 bytes"),
        (selecting(&format!("{}true{}", "(".repeat(900), ")".repeat(900))), "levels"),
        (selecting(&format!("{}1", "1+".repeat(900))), "levels"),
        (selecting(&format!("{}1", "1 in ".repeat(2000))), "levels"),
        (selecting("'é"), "no end"),
        (selecting(&"(".repeat(5000)), "levels"),
        (selecting(&"!".repeat(5000)), "levels"),
        (selecting(&"1+".repeat(5000)), "levels"),
    ];
    for (wanted, words) in cases {
        users(with_devices(), 1, &wanted).plan().assert_refused("p-0", &["ResourceClaim p-0", words]);
    }
    with_devices().with(using(pod("p"), "gone")).plan().assert_refused("p", &["gone does not exist"]);
}

#[test]
fn a_selector_that_costs_too_much_selects_nothing() {
    let selects = |text: &str| {
        let wanted = wanting(json!({ "selectors": [{ "cel": { "expression": text } }] }));
        served(json!({ "devices": [gpu("0")] }), &wanted) == 1
    };
    let loops = |count| format!("{}true{}", "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(n, ".repeat(count), ")".repeat(count));
    let grown = |step: &str, count| format!("['abcdefgh']{}.size() == 1", format!(".map(x, {step})").repeat(count));
    assert!(selects(&loops(2)) && !selects(&loops(9)));
    for step in ["x + x + x + x", "x.replace('', x)", "[x, x, x, x]", "[[[x]]]"] {
        assert!(selects(&grown(step, 1)) && !selects(&grown(step, 12)), "{step}");
    }
    assert!(!selects(r"!'a'.matches('\\pL{900}')"));
    assert!(!selects("quantity('1e2000000000').asInteger() > 0"));
    // Around the limit on depth, where evaluation takes the most stack.
    let nested = |count| format!("{}1{} == 1", "int(".repeat(count), ")".repeat(count));
    assert_eq!((1..50).filter(|count| selects(&nested(*count))).max(), Some(19));
}

#[test]
fn any_text_is_a_selector_or_is_refused() {
    use rand::{RngExt, SeedableRng};
    let pieces = [
        "device", ".", "?", ":", "[", "]", "(", ")", "'", "r'", "\\", "é", "1", "-", "!", "&&", " in ", ",", "has",
        "//",
    ];
    let mut dice = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(1);
    let base = with_devices().with(node("a")).with(on_node("a", json!([gpu("0")])));
    for _ in 0..2000 {
        let text: String = (0..dice.random_range(0..8)).map(|_| pieces[dice.random_range(0..pieces.len())]).collect();
        let plan = users(base.clone(), 1, &wanting(json!({ "selectors": [{ "cel": { "expression": text } }] }))).plan();
        assert_eq!(plan.placements.len() + plan.left_out().len(), 1);
    }
}

fn running_on_a() -> Cluster {
    let cluster = with_devices().with(node("a")).with(node("b")).with(on_node("a", json!([gpu("0")])));
    cluster.with(using(pod("p"), "own").on("a")).with(device_claim("own", one_gpu(), held_by(&["p"], "a")))
}

#[test]
fn a_pod_moves_only_to_a_node_with_a_free_device() {
    assert!(running_on_a().consolidate().proposals.is_empty());
    let outcome = running_on_a().with(on_node("b", json!([gpu("0")]))).consolidate();
    assert_eq!(outcome.proposals[0].placements[0].host, "b");
}

#[test]
fn a_claim_that_another_consumer_keeps_holds_its_pod_to_the_node() {
    let shared = device_claim("own", one_gpu(), held_by(&["p", "elsewhere"], "a"));
    let cluster = running_on_a().with(on_node("b", json!([gpu("0")]))).with(shared);
    assert!(cluster.relocate(relocate::replace, &[cluster.claim("a")], &cluster.allowing(1)).proposals.is_empty());
}

#[test]
fn pods_that_share_a_claim_stay_together() {
    let mut cluster = with_devices().with(device_claim("ours", one_gpu(), Value::Null));
    for name in ["a", "b"] {
        cluster = cluster.with(node(name).of_type("m.4")).with(on_node(name, json!([gpu("0")])));
    }
    let plan = cluster.with(using(pod("p"), "ours").cpu("2").replicas(3)).plan();
    assert_eq!((plan.host_of("p-0"), plan.host_of("p-1"), plan.left_out()), (Some("a"), Some("a"), vec!["p-2"]));
}

#[test]
fn a_daemon_with_a_claim_takes_room_once_claims_are_honoured() {
    let cluster = with_devices().with(daemon_set(using(pod("agent"), "x").cpu("1"))).with(pod("p"));
    assert_eq!(cluster.plan().fleet(), ["m.2"]);
}

#[test]
fn the_checker_catches_two_claims_on_one_device() {
    let cluster = users(with_devices().with(node("a")).with(on_node("a", json!([gpu("0"), gpu("1")]))), 2, &one_gpu());
    let (plan, fewer) = (cluster.plan().plan, cluster.with(on_node("a", json!([gpu("0")]))));
    assert_eq!(check::plan(fewer.inputs(&fewer.catalog()), &plan)[0].rule, Rule::Devices);
}
