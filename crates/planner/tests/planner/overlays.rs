//! NodeOverlays change prices and add capacity.

use std::sync::Arc;

use joiner_api::labels::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE, annotations};
use joiner_planner::Catalog;

use crate::fixtures::*;

const FAMILY: &str = "karpenter.k8s.aws/instance-family";
const DONGLE: &str = "example.com/dongle";

fn with(overlays: impl Part) -> Cluster {
    cluster_selling(assorted_types()).with(pool("default").label("tier", "web")).with(overlays)
}

/// Of an on-demand `m.4` in zone `a`, which lists at $0.20.
fn price_under(overlays: impl Part) -> f64 {
    with(overlays).with(node("a")).cost()
}

fn fault(cluster: &Cluster, overlay: &str) -> Option<&'static str> {
    cluster.catalog().overlay_verdicts[overlay].1.as_ref().err().map(|fault| fault.reason())
}

#[test]
fn a_price_is_replaced_or_adjusted_and_never_negative() {
    assert_dollars(price_under(overlay("o").price("1.5")), 1.5);
    for (change, price) in [("+0.1", 0.3), ("-0.05", 0.15), ("+50%", 0.3), ("-45%", 0.11), ("-100%", 0.0), ("-7", 0.0)]
    {
        assert_dollars(price_under(overlay("o").adjust(change)), price);
    }
}

#[test]
fn requirements_are_tested_against_the_type_the_offering_and_the_pool() {
    let cases: [(&str, &str, &[&str], bool); 10] = [
        (FAMILY, "In", &["m"], true),
        (FAMILY, "In", &["c"], false),
        (ZONE, "In", &["b"], false),
        (CAPACITY_TYPE, "In", &["spot"], false),
        (NODE_POOL, "In", &["default"], true),
        (NODE_POOL, "In", &["other"], false),
        ("tier", "In", &["web"], true),
        ("undefined", "Exists", &[], false),
        ("undefined", "NotIn", &["x"], true),
        ("undefined", "DoesNotExist", &[], true),
    ];
    for (key, operator, values, reaches) in cases {
        let price = price_under(overlay("o").require(key, operator, values).price("1"));
        assert_eq!(price > 0.5, reaches, "{key} {operator} {values:?}");
    }
}

#[test]
fn a_discount_moves_a_launch_to_the_type_that_is_now_cheapest() {
    let plan = with(overlay("o").require(FAMILY, "In", &["m"]).adjust("-45%")).with(pod("p")).plan();
    assert_eq!(plan.fleet(), ["m.1"]);
    assert_eq!(plan.order_for("p").claim.annotation(annotations::PRICE_OVERLAY_APPLIED), Some("true"));
}

#[test]
fn added_capacity_reaches_the_whole_type_if_any_offering_matches() {
    let dongles = overlay("o").require(INSTANCE_TYPE, "In", &["m.4"]).require(ZONE, "In", &["a"]).capacity(DONGLE, "2");
    let plan = with(dongles).with(pod("p").select(ZONE, "b").request(DONGLE, "1").replicas(3)).plan();
    assert_eq!(plan.fleet(), ["m.4", "m.4"]);
    assert_eq!(plan.order_for("p-0").claim.annotation(annotations::CAPACITY_OVERLAY_APPLIED), Some("true"));
}

#[test]
fn types_of_one_price_are_ranked_by_their_list_price() {
    let cluster = cluster().with(pool("default")).with(overlay("o").price("0"));
    assert_eq!(cluster.with(pod("p").cpu("2")).plan().fleet(), ["m.2"]);
}

#[test]
fn huge_pages_come_out_of_memory() {
    let cluster = cluster().with(pool("default")).with(pod("p").memory("6Gi"));
    assert_eq!(cluster.plan().fleet(), ["m.2"]);
    let pages = overlay("o").capacity("hugepages-2Mi", "1Gi").capacity("hugepages-1Gi", "2Gi");
    assert_eq!(cluster.with(pages).plan().fleet(), ["m.4"]);
}

#[test]
fn the_heaviest_overlay_wins_and_nothing_stacks() {
    assert_dollars(
        price_under(vec![overlay("a").weight(2).adjust("-50%"), overlay("b").weight(1).adjust("-10%")]),
        0.1,
    );
}

#[test]
fn each_resource_has_its_own_winner() {
    let light = overlay("light").weight(1).capacity(DONGLE, "9").capacity("example.com/fuse", "3");
    let catalog = with(vec![light, overlay("heavy").weight(2).capacity(DONGLE, "1")]).catalog();
    let allocatable = &catalog.market("default").expect("a market").types()[0].allocatable;
    assert_eq!((allocatable.get(DONGLE), allocatable.get("example.com/fuse")), (1, 3));
}

#[test]
fn of_two_at_one_weight_the_name_that_sorts_first_is_dropped_whole() {
    let cluster = with(vec![overlay("a").price("1"), overlay("b").require(FAMILY, "In", &["c"]).price("1")]);
    assert_eq!((fault(&cluster, "a"), fault(&cluster, "b")), (Some("Conflict"), None));
    assert_dollars(cluster.with(node("a")).cost(), 0.2);
}

#[test]
fn overlays_of_one_weight_that_touch_different_things_do_not_conflict() {
    let in_zone = |zone| overlay(zone).require(ZONE, "In", &[zone]).price("1");
    let cluster = with(vec![in_zone("a"), in_zone("b"), overlay("c").capacity(DONGLE, "1")]);
    assert_eq!(["a", "b", "c"].map(|name| fault(&cluster, name)), [None; 3]);
}

#[test]
fn an_invalid_overlay_is_reported_and_the_others_apply() {
    let invalid = [
        overlay("bad").capacity("cpu", "64"),
        overlay("bad").capacity("pods", "999"),
        overlay("bad").require(FAMILY, "Gt", &["many"]).price("9"),
        overlay("bad").price("cheap"),
    ];
    for bad in invalid {
        let cluster = with(vec![bad.weight(9), overlay("good").price("1")]);
        assert_eq!(fault(&cluster, "bad"), Some("RuntimeValidation"));
        assert_dollars(cluster.with(node("a")).cost(), 1.0);
    }
}

#[test]
fn with_the_gate_off_overlays_do_nothing() {
    let cluster = with(overlay("o").price("1")).with(node("a"));
    let catalog = Catalog::new(&cluster.snapshot, &[("default".into(), cluster.type_table.clone())].into(), false);
    assert_eq!(catalog.price_of(&cluster.claim("a")), Some(0.2));
}

#[test]
fn a_broad_overlay_copies_neither_the_market_for_each_pool_nor_the_types() {
    let pools: Vec<_> = (0..50).map(|n| pool(&format!("pool-{n}")).label("team", &n.to_string())).collect();
    let cluster = with(overlay("o").adjust("-10%")).with(pools);
    let catalog = cluster.catalog();
    let market = catalog.market("default").expect("a market");
    assert!(cluster.snapshot.pools.keys().all(|pool| catalog.market(pool).is_some_and(|own| Arc::ptr_eq(own, market))));
    assert!(market.types().iter().zip(cluster.type_table.types()).all(|(ours, listed)| Arc::ptr_eq(ours, listed)));
}

#[test]
fn a_new_overlay_makes_consolidation_move_to_what_is_now_cheaper() {
    let cluster = with(node("a").of_type("c.1")).with(pod("p").on("a"));
    assert_eq!(cluster.consolidate().proposals.len(), 0);
    let discounted = cluster.with(overlay("o").require(FAMILY, "In", &["m"]).adjust("-45%"));
    assert_eq!(discounted.orders(&discounted.consolidate().proposals[0].launches)[0].types(), ["m.1"]);
}

#[test]
fn an_overlay_past_a_limit_is_not_applied_and_the_others_are() {
    let endless = "9".repeat(400);
    let cases = [
        overlay("o").price(&endless),
        overlay("o").price("1000001"),
        overlay("o").adjust(&format!("-{endless}")),
        overlay("o").adjust(&format!("+{endless}%")),
        overlay("o").capacity(DONGLE, "-1"),
        (0..101).fold(overlay("o"), |overlay, index| overlay.capacity(&format!("{DONGLE}{index}"), "1")),
    ];
    for absurd in cases {
        let cluster = with(vec![absurd.weight(9), overlay("sound").price("1")]).with(pod("p"));
        assert_eq!(fault(&cluster, "o"), Some("RuntimeValidation"));
        assert_dollars(cluster.plan().price(), 1.0);
    }
}
