use joiner_api::labels::annotations;
use joiner_api::tuning::{LIMIT_GROUP, LIMIT_GROUP_MAX};
use joiner_planner::lifecycle::{Cause, LaunchState};
use joiner_planner::limits::{self, DOLLARS, breach_by, caps_of};
use joiner_planner::model::Ticket;

use super::*;

fn member(name: &str, max: &str) -> PoolBuilder {
    pool(name).patch(json!({ "metadata": { "annotations": { LIMIT_GROUP: "team", LIMIT_GROUP_MAX: max } } }))
}

/// Pools `default` and `other` share the limit. Only `other` states it.
fn group(max: &str) -> Cluster {
    cluster().with(Class("True")).with(member("default", "")).with(member("other", max)).with(pool("outside"))
}

fn ticketed(name: &str, pool: &str, cpus: i64) -> NodeBuilder {
    let ticket =
        Ticket { id: name.into(), count: 1, ordinal: 0, epoch: 1, charge: [("cpu".into(), cpus * 1000)].into() };
    planned(name, "1").in_pool(pool).annotate_claim(annotations::LAUNCH, &json!(ticket).to_string())
}

fn admit_a(cluster: &Cluster) -> Intake {
    admitting(cluster, |admitter| admitter.admit(&[cluster.claim("a")]))
}

fn refusal(cluster: &Cluster) -> String {
    match &admit_a(cluster).refused[..] {
        [(_, Cause::OverLimit(why))] => why.clone(),
        other => panic!("not refused for a limit: {other:?}"),
    }
}

fn breach(cluster: &Cluster, claim: &str) -> Option<String> {
    breach_by(&cluster.snapshot, &cluster.catalog(), &[&cluster.claim(claim)]).map(|it| it.resource.to_string())
}

#[test]
fn the_strictest_of_a_groups_pools_sets_each_limit() {
    let cluster = group("cpu=8,nodes=5").with(member("third", "cpu=20,nodes=2"));
    assert_eq!(caps_of(&cluster.snapshot, "default")[0].max.to_string(), "cpu=8, nodes=2");
    assert_eq!(caps_of(&cluster.snapshot, "outside"), []);
}

#[test]
fn the_nodes_of_the_groups_other_pools_count_and_no_others() {
    let cluster = group("cpu=6").with(planned("a", "3")).with(node("far").in_pool("outside"));
    assert_eq!(admit_a(&cluster).batches[0].charge.get("cpu"), 4000);
    assert_eq!(
        refusal(&cluster.with(node("near").in_pool("other"))),
        "another node would pass the cpu limit of 6 of group team (joiner.sh/limit-group-max)"
    );
}

#[test]
fn the_cap_of_the_cluster_counts_every_pool() {
    let mut cluster = group("").with(planned("a", "1")).with(node("far").in_pool("outside"));
    cluster.snapshot.cluster_max = limits::amounts(&"nodes=1".parse().unwrap());
    assert!(refusal(&cluster).contains("nodes limit of 1 of the cluster"));
}

#[test]
fn no_offering_on_the_list_can_pass_a_limit_on_dollars() {
    let old = group("").with(node("old").in_pool("other"));
    let price = old.catalog().price_of(&old.claim("old")).unwrap();
    let with_room = |room: f64| {
        group(&format!("dollars-per-hour={:.6}", price + room))
            .with(node("old").in_pool("other"))
            .with(planned("a", "1"))
    };
    let batch = admit_a(&with_room(price)).batches.remove(0);
    assert!(batch.options.choices.iter().all(|choice| choice.price <= price));
    assert_eq!(batch.charge.get(DOLLARS), (price * 1e6).round() as i64);
    assert!(refusal(&with_room(0.0)).contains("dollars-per-hour limit of $"));
}

#[test]
fn a_group_that_is_over_its_gpus_still_launches_nodes_that_have_none() {
    let gpus = json!({ "status": { "capacity": { "nvidia.com/gpu": "4" } } });
    let cluster = group("nvidia.com/gpu=1").with(node("big").in_pool("other").patch_node(gpus));
    assert_eq!(
        caps_of(&cluster.snapshot, "default")[0].headroom(&cluster.snapshot, &cluster.catalog()).get("nvidia.com/gpu"),
        -3
    );
    assert_eq!(admit_a(&cluster.clone().with(planned("a", "1"))).batches.len(), 1);
    assert_eq!(breach(&cluster.with(ticketed("a", "default", 2)), "a"), None);
}

#[test]
fn a_claim_waits_for_the_ticket_of_another_pool() {
    let intake = admit_a(&group("cpu=8").with(planned("a", "3")).with(ticketed("b", "other", 8)));
    assert!(intake.batches.is_empty() && intake.refused.is_empty());
}

#[test]
fn a_launch_that_sees_a_rival_for_the_last_room_gives_way() {
    let alone = group("cpu=8").with(ticketed("a", "default", 8)).with(planned("unticketed", "1").in_pool("other"));
    assert_eq!(breach(&alone, "a"), None);
    assert_eq!(breach(&alone.with(ticketed("b", "other", 2)), "a").as_deref(), Some("cpu"));
}

#[test]
fn a_replacement_is_credited_with_a_node_of_another_pool_of_the_group() {
    let full = group("cpu=4").with(node("old").in_pool("other"));
    let replacing = |claim: NodeBuilder| full.clone().with(claim.annotate_claim(annotations::REPLACES, "old"));
    assert_eq!(admit_a(&replacing(planned("a", "3"))).batches.len(), 1);
    assert_eq!(breach(&replacing(ticketed("a", "default", 4)), "a"), None);
    assert!(breach(&replacing(ticketed("a", "default", 8)), "a").is_some());
}

#[test]
fn a_ticket_that_bought_nothing_is_withdrawn_only_under_a_cap() {
    let step = |max| {
        let facts = Facts { launch: LaunchState::Void, ..Facts::default() };
        decide(&group(max).with(ticketed("a", "default", 2)), facts, Policy::default()).step
    };
    assert_eq!(step("cpu=8"), Some(Step::WithdrawTicket));
    assert_ne!(step(""), Some(Step::WithdrawTicket));
}
