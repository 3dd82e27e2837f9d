//! The NodeClaim that a launch writes.

use joiner_api::labels::{self, INSTANCE_TYPE, annotations};
use joiner_api::node_claim::LATER_KEYS;
use joiner_api::resources::{CPU, PODS};
use joiner_api::{Operator, RequirementSpec};
use joiner_planner::model::{Claim, Seats};
use joiner_planner::schedule::Launch;
use serde_json::json;

use crate::fixtures::*;

fn claim_from(pool: PoolBuilder) -> Claim {
    cluster().with(pool).with(pod("p").tolerate("gpu")).plan().order_for("p").claim.clone()
}

#[test]
fn a_claim_is_owned_by_its_pool() {
    let owners = claim_from(pool("web")).object.metadata.owner_references.unwrap_or_default();
    let expected = json!([{
        "apiVersion": "karpenter.sh/v1", "kind": "NodePool", "name": "web", "uid": "uid-web", "blockOwnerDeletion": true,
    }]);
    assert_eq!(json!(owners), expected);
}

#[test]
fn a_claim_copies_the_template() {
    let pool = pool("web")
        .label("tier", "front")
        .taint("gpu:NoSchedule")
        .startup_taint("cni:NoExecute")
        .template(json!({ "expireAfter": "90m", "terminationGracePeriod": "1h30m" }))
        .patch(json!({ "spec": { "template": { "metadata": { "annotations": { "note": "kept" } } } } }));
    let (template, claim) = (json!(pool.build().object.spec.template.spec), claim_from(pool));
    for field in ["taints", "startupTaints", "nodeClassRef", "expireAfter", "terminationGracePeriod"] {
        assert_eq!(json!(claim.object.spec)[field], template[field], "{field}");
    }
    assert_eq!((claim.label("tier"), claim.annotation("note")), (Some("front"), Some("kept")));
}

#[test]
fn custom_labels_are_chosen_now_and_well_known_ones_wait_for_the_launch() {
    let pool = pool("web")
        .zones(&["a"])
        .require("team", "In", &["x"])
        .require("shard", "Gt", &["6"])
        .require("shard", "Lt", &["8"])
        .require("never", "DoesNotExist", &[]);
    let expected = json!({ labels::NODE_POOL: "web", labels::NODE_CLASS: "default", "team": "x", "shard": "7" });
    assert_eq!(json!(claim_from(pool).labels), expected);
}

#[test]
fn a_claim_records_the_template_that_it_was_planned_from() {
    let claim = claim_from(pool("web"));
    assert_eq!(claim.annotation(annotations::POOL_HASH), Some(pool("web").build().hash.as_str()));
    assert!(claim.annotation(annotations::POOL_HASH_VERSION).is_some_and(|version| version != "v3"));
    assert_eq!(claim.annotation(annotations::MIN_VALUES_RELAXED), Some("false"));
    assert_eq!(claim.annotation(annotations::PRICE_OVERLAY_APPLIED), None);
}

#[test]
fn a_claim_records_the_pods_that_it_is_for() {
    let cluster = cluster().with(pool("web").types(&["m.4"])).with(pod("p").replicas(3));
    assert_eq!(cluster.plan().order_for("p-0").claim.seats, Seats::from([(cluster.pod("p-0").class.id, 3)]));
}

/// Claims that earlier releases wrote name their pods by these ids.
#[test]
fn the_id_of_a_pod_class_never_changes() {
    let web = pod("web").cpu("250m").memory("1Gi").select("tier", "front").select(labels::ARCH, "arm64");
    let web = web.tolerate("gpu").spread(spread(labels::ZONE, "web")).apart(term(labels::HOSTNAME, "web"));
    assert_eq!(String::from(web.build().class.id), "b0d5c5658867ff3c");
}

#[test]
fn a_claim_lists_the_600_cheapest_types() {
    let types = (0..700).map(|n| instance_type(&format!("t{:03}.1", 699 - n), 1, 4, 1.0 + f64::from(n) / 1e4));
    let plan = cluster_selling(types).with(pool("web")).with(pod("p")).plan();
    let types = plan.order_for("p").types();
    assert_eq!((types.len(), types[0]), (600, "t100.1"));
}

#[test]
fn cutting_the_list_of_types_keeps_min_values() {
    const FAMILY: &str = "karpenter.k8s.aws/instance-family";
    let common = (0..650).map(|n| instance_type(&format!("m.{n}"), 1, 4, 1.0));
    let cluster = cluster_selling(common.chain([instance_type("rare.1", 1, 4, 9.0)]));
    let plan = cluster.with(pool("web").min_values(FAMILY, 2)).with(pod("p")).plan();
    assert_eq!(plan.order_for("p").values(FAMILY), ["m", "rare"]);
}

#[test]
fn a_bound_and_an_exclusion_on_one_key_are_both_written() {
    const CPUS: &str = "karpenter.k8s.aws/instance-cpu";
    let claim = claim_from(pool("web").require(CPUS, "Gt", &["2"]).require(CPUS, "NotIn", &["8"]));
    assert_eq!(["2", "4", "8"].map(|cpus| claim.requirements.allows(CPUS, Some(cpus))), [false, true, false]);
}

#[test]
fn a_claim_names_only_capacity_types_that_are_on_sale() {
    let cluster = cluster_selling([instance_type("m.1", 1, 4, 0.05).without_spot()]);
    let plan = cluster.with(pool("web").capacity_types(&["spot", "on-demand"])).with(pod("p")).plan();
    assert!(!plan.order_for("p").claim.requirements.allows(labels::CAPACITY_TYPE, Some("spot")));
}

#[test]
fn a_claim_requests_its_pods_and_the_least_that_its_daemons_need() {
    let daemons = vec![daemon_set(pod("all").cpu("100m")), daemon_set(pod("some").select(INSTANCE_TYPE, "m.8"))];
    let plan = cluster().with(pool("web").types(&["m.4", "m.8"])).with(daemons).with(pod("p").replicas(2)).plan();
    let requests = &plan.order_for("p-0").claim.requests;
    assert_eq!((requests.get(CPU), requests.get(PODS)), (2100, 3));
}

#[test]
fn a_label_that_a_pod_only_shuns_is_not_invented() {
    let plan = cluster().with(pool("default")).with(pod("p").require("team", "NotIn", &["y"])).plan();
    assert_eq!(plan.order_for("p").claim.label("team"), None);
}

/// By the rules that the NodeClaim CRD has had in every Karpenter 1.x, but for the keys that the pool shows it to know.
#[track_caller]
pub fn assert_any_crd_takes(launch: &Launch) {
    let written = launch.to_claim("claim").spec.requirements;
    assert!(written.len() <= 100);
    for RequirementSpec { key, operator, values, .. } in &written {
        let is_fine = match operator {
            Operator::Gte | Operator::Lte => false,
            Operator::Gt | Operator::Lt => matches!(&values[..], [bound] if bound.parse::<i64>().is_ok_and(|n| n >= 0)),
            _ => *operator != Operator::In || !values.is_empty(),
        };
        assert!(is_fine, "{key} {operator:?} {values:?}");
        let is_known = launch.pool.requirements.get(key).is_some() || key == labels::RESERVATION_ID;
        assert!(key != labels::NODE_CLASS && (is_known || !LATER_KEYS.contains(&key.as_str())), "{key}");
    }
}

#[test]
fn bounds_are_written_as_gt_and_lt() {
    const CPUS: &str = "karpenter.k8s.aws/instance-cpu";
    let cases = [
        (("Gt", "2"), ("Gt", "2")),
        (("Gte", "1"), ("Gt", "0")),
        (("Gte", "0"), ("Lt", "9223372036854775807")),
        (("Lte", "4"), ("Lt", "5")),
    ];
    for ((operator, bound), expected) in cases {
        let plan = cluster().with(pool("web").require(CPUS, operator, &[bound])).with(pod("p")).plan();
        let mut written = plan.launches[0].to_claim("claim").spec.requirements;
        written.retain(|requirement| requirement.key == CPUS);
        assert_eq!(json!(written), json!([expression(CPUS, expected.0, &[expected.1])]));
    }
}

#[test]
fn what_a_pod_asks_by_a_key_that_older_crds_refuse_is_kept_beside_the_spec() {
    let shunning = pod("p").require(labels::PLACEMENT_GROUP_PARTITION, "NotIn", &["2"]);
    let plan = cluster().with(pool("web")).with(shunning).plan();
    assert_any_crd_takes(&plan.launches[0]);
    assert!(!plan.order_for("p").claim.requirements.allows(labels::PLACEMENT_GROUP_PARTITION, Some("2")));
}

#[test]
fn a_pool_with_as_many_labels_as_its_crd_allows_gets_claims_that_fit_theirs() {
    let pool = (0..100).fold(pool("web"), |pool, index| pool.label(&format!("l{index}"), "x"));
    let plan = cluster().with(pool).with(pod("p").select("l99", "x")).plan();
    assert_any_crd_takes(&plan.launches[0]);
}
