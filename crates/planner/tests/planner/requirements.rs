//! Node selectors, node affinity and `minValues`.

use joiner_api::labels::{ARCH, CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE, annotations};
use joiner_planner::schedule::Options;
use serde_json::json;

use crate::fixtures::*;

const CPUS: &str = "karpenter.k8s.aws/instance-cpu";
const FAMILY: &str = "karpenter.k8s.aws/instance-family";

fn plan(pool: PoolBuilder, pods: impl Part) -> Planned {
    cluster_selling(assorted_types()).with(pool).with(pods).plan()
}

#[test]
fn each_operator_selects_its_values() {
    let cases: [(&str, &[&str], &[&str]); 7] = [
        ("In", &["2", "4"], &["2", "4"]),
        ("NotIn", &["2", "4"], &["1", "8"]),
        ("Exists", &[], &["1", "2", "4", "8"]),
        ("Gt", &["2"], &["4", "8"]),
        ("Gte", &["2"], &["2", "4", "8"]),
        ("Lt", &["4"], &["1", "2"]),
        ("Lte", &["4"], &["1", "2", "4"]),
    ];
    for (operator, values, expected) in cases {
        let small = pool("default").types(&["m.1", "m.2", "m.4", "m.8"]);
        let by_pod = plan(small.clone(), pod("p").require(CPUS, operator, values));
        let by_pool = plan(small.require(CPUS, operator, values), pod("p"));
        assert_eq!(by_pod.order_for("p").values(CPUS), expected, "{operator}");
        assert_eq!(by_pool.order_for("p").values(CPUS), expected, "{operator}");
    }
}

#[test]
fn a_claim_meets_the_pool_the_selector_and_a_term_together() {
    let pod = pod("p").select(ARCH, "arm64").require(ZONE, "In", &["b", "c"]);
    let plan = plan(pool("default").zones(&["a", "b"]), pod);
    assert_eq!(plan.order_for("p").zones(), ["b"]);
    assert_eq!(plan.order_for("p").values(ARCH), ["arm64"]);
}

#[test]
fn pods_that_contradict_each_other_get_separate_nodes() {
    let plan =
        plan(pool("default"), vec![pod("p").cpu("100m").select(ZONE, "a"), pod("q").cpu("100m").select(ZONE, "b")]);
    assert_eq!(plan.pods_by_zone(), [1, 1, 0]);
}

#[test]
fn a_contradiction_does_not_pass_as_an_absent_label() {
    let both = json!({ "matchExpressions": [expression("team", "In", &["x"]), expression("team", "In", &["y"])] });
    plan(pool("default"), pod("p").node_term(both)).assert_refused("p", &["team"]);
    let torn = pool("default").require("team", "In", &["x"]).require("team", "In", &["y"]);
    plan(torn, pod("p").require("team", "DoesNotExist", &[])).assert_refused("p", &[]);
}

#[test]
fn a_label_that_the_pool_does_not_define_is_absent() {
    let pods = vec![
        pod("in").require("team", "In", &["x"]),
        pod("exists").require("team", "Exists", &[]),
        pod("above").require("team", "Gt", &["1"]),
        pod("not-in").require("team", "NotIn", &["x"]),
        pod("absent").require("team", "DoesNotExist", &[]),
    ];
    let plan = plan(pool("default"), pods);
    assert_eq!(plan.left_out(), ["above", "exists", "in"]);
    plan.assert_refused("in", &["default", "team"]);
    assert_eq!(plan.order_for("not-in").claim.label("team"), None);
}

#[test]
fn a_custom_label_comes_from_the_pools_labels_or_requirements() {
    let pool = pool("default").label("tier", "web").require("team", "In", &["x", "y"]).require("cell", "Exists", &[]);
    let plan = plan(pool, pod("p").select("tier", "web").select("team", "y").select("cell", "blue"));
    let claim = &plan.order_for("p").claim;
    assert_eq!(["tier", "team", "cell"].map(|key| claim.label(key)), [Some("web"), Some("y"), Some("blue")]);
}

#[test]
fn a_malformed_value_matches_no_node_and_reaches_no_claim() {
    let pods = vec![
        pod("in").require("team", "In", &["red team"]),
        pod("not-in").require("team", "NotIn", &["red team"]),
        pod("either").require("team", "In", &["red team"]).require("team", "In", &["blue"]),
        pod("wishful").prefer(1, "team", "red team"),
    ];
    let plan = plan(pool("default").require("team", "Exists", &[]), pods);
    assert_eq!(plan.left_out(), ["in", "not-in"]);
    plan.assert_refused("in", &["red team", "not valid"]);
    assert_eq!(plan.order_for("either").claim.label("team"), Some("blue"));
    assert_ne!(plan.order_for("wishful").claim.label("team"), Some("red team"));
}

#[test]
fn a_well_known_label_that_few_types_have_can_be_asked_for_or_shunned() {
    const DISK: &str = "karpenter.k8s.aws/instance-local-nvme";
    let types = [instance_type("m.2", 2, 8, 0.1), instance_type("d.2", 2, 8, 0.2).label(DISK, "100")];
    let pods = vec![pod("with").require(DISK, "Exists", &[]), pod("without").require(DISK, "DoesNotExist", &[])];
    let plan = cluster_selling(types).with(pool("default")).with(pods).plan();
    assert_eq!((plan.order_for("with").types(), plan.order_for("without").types()), (vec!["d.2"], vec!["m.2"]));
}

#[test]
fn old_spellings_of_well_known_labels_work() {
    let pod = pod("p")
        .select("beta.kubernetes.io/instance-type", "m.2")
        .select("failure-domain.beta.kubernetes.io/zone", "c");
    let plan = plan(pool("default"), pod);
    assert_eq!((plan.order_for("p").types(), plan.order_for("p").zones()), (vec!["m.2"], vec!["c"]));
}

#[test]
fn a_pod_can_name_its_pool() {
    let cluster = cluster().with(pool("heavy").weight(9)).with(pool("light"));
    assert_eq!(cluster.with(pod("p").select(NODE_POOL, "light")).plan().pool_of("p"), "light");
}

#[test]
fn a_type_needs_one_offering_that_meets_every_requirement() {
    let spot_only_in_a = instance_type("x.1", 1, 4, 0.01)
        .each_offering(|sold| sold.available = (sold.zone == "a") == (sold.capacity_type.as_str() == "spot"));
    let cluster = cluster_selling([spot_only_in_a, instance_type("m.1", 1, 4, 0.05)]);
    let cluster = cluster.with(pool("default").capacity_types(&["spot", "on-demand"]));
    let plan = cluster.with(pod("p").select(ZONE, "b").select(CAPACITY_TYPE, "spot")).plan();
    assert_eq!(plan.order_for("p").types(), ["m.1"]);
}

#[test]
fn an_existing_node_is_judged_by_the_labels_that_it_has() {
    let cluster = cluster().with(pool("default")).with(node("a").label("team", "x"));
    let pods = vec![pod("match").select("team", "x"), pod("shun").require("team", "NotIn", &["x"])];
    let plan = cluster.with(pods).plan();
    assert_eq!((plan.host_of("match"), plan.host_of("shun")), (Some("a"), None));
}

#[test]
fn min_values_keeps_a_claim_diverse() {
    let plan = plan(pool("default").min_values(FAMILY, 4), pod("p").memory("4Gi").replicas(40));
    assert_eq!(plan.left_out().len(), 0);
    assert!(plan.orders.iter().all(|order| order.values(FAMILY).len() >= 4));
}

#[test]
fn min_values_that_cannot_be_met_refuses_the_pod() {
    let plan = plan(pool("default").min_values(INSTANCE_TYPE, 5), pod("p").cpu("20"));
    plan.assert_refused("p", &["minValues", INSTANCE_TYPE]);
}

#[test]
fn min_values_counts_what_the_types_offer_rather_than_what_the_claim_keeps() {
    assert_eq!(plan(pool("default").min_values(ZONE, 3), pod("p").select(ZONE, "a")).order_for("p").zones(), ["a"]);
}

#[test]
fn best_effort_lowers_min_values_rather_than_use_a_lighter_pool() {
    let cluster = cluster().with(pool("heavy").weight(9).min_values(INSTANCE_TYPE, 5)).with(pool("light"));
    let cluster = cluster.with(pod("p").cpu("10"));
    assert_eq!(cluster.plan().pool_of("p"), "light");

    let plan = cluster.options(Options { relax_min_values: true, ..Options::default() }).plan();
    let claim = &plan.order_for("p").claim;
    assert_eq!((claim.pool.as_str(), claim.annotation(annotations::MIN_VALUES_RELAXED)), ("heavy", Some("true")));
    assert_eq!(claim.requirements.get(INSTANCE_TYPE).and_then(|types| types.min_values), Some(2));
}

#[test]
fn best_effort_does_not_lower_min_values_merely_to_pack_more() {
    let cluster = cluster().with(pool("default").min_values(INSTANCE_TYPE, 3)).with(pod("p").replicas(32));
    let plan = cluster.options(Options { relax_min_values: true, ..Options::default() }).plan();
    assert_eq!(plan.left_out().len(), 0);
    assert!(plan.orders.iter().all(|order| order.types().len() >= 3));
}

#[test]
fn nodes_that_differ_only_in_their_hostname_or_have_been_relabelled_are_told_apart() {
    let cluster = cluster().with(pool("default")).with(vec![node("a"), node("b"), node("c")]);
    let second = cluster.node("b").labels[joiner_api::labels::HOSTNAME].clone();
    let cluster = cluster.with(daemon_set(pod("agent").cpu("4").select(joiner_api::labels::HOSTNAME, &second)));
    let cluster = cluster.with(node("c").label("disk", "ssd")).with(pod("picky").cpu("1").select("disk", "ssd"));
    let plan = cluster.with(pod("p").cpu("3").replicas(2)).plan();
    assert_eq!(["p-0", "p-1", "picky"].map(|pod| plan.host_of(pod)), [Some("a"), Some("c"), Some("c")]);
}
