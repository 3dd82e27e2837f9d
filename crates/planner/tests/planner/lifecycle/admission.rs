use joiner_api::Resources;
use joiner_api::labels::annotations;
use joiner_planner::lifecycle::Cause;
use joiner_planner::model::Ticket;

use super::*;

fn ready(pool: PoolBuilder) -> Cluster {
    cluster().with(Class("True")).with(pool)
}

fn batches(intake: &Intake) -> Vec<Vec<&str>> {
    intake.batches.iter().map(|batch| batch.claims.iter().map(|claim| claim.name.as_str()).collect()).collect()
}

fn ticket(count: u32, ordinal: u32) -> Ticket {
    Ticket { id: "launch".into(), count, ordinal, epoch: 1, charge: BTreeMap::new() }
}

fn holding(claim: NodeBuilder, ticket: &Ticket) -> NodeBuilder {
    claim.annotate_claim(annotations::LAUNCH, &json!(ticket).to_string())
}

#[test]
fn claims_share_a_request_when_their_options_and_labels_agree() {
    let claims =
        vec![planned("a", "3"), planned("b", "9"), planned("c", "3500m"), planned("d", "3").label("team", "x")];
    assert_eq!(batches(&admit(&ready(pool("default")).with(claims))), [vec!["a", "c"], vec!["b"], vec!["d"]]);
}

#[test]
fn no_launch_can_pass_a_limit_whichever_type_the_cloud_picks() {
    let cluster =
        ready(pool("default").limit("cpu", "14")).with(node("old")).with(vec![planned("a", "1"), planned("b", "1")]);
    let largest = |batch: &joiner_planner::lifecycle::Batch| {
        batch.options.choices.iter().map(|choice| choice.instance_type.capacity.get("cpu")).max().unwrap()
    };
    assert_eq!(admit(&cluster).batches.iter().map(largest).collect::<Vec<_>>(), [8000, 2000]);
}

#[test]
fn the_node_limit_holds_within_one_batch() {
    let claims: Vec<_> = ["a", "b", "c"].map(|name| planned(name, "1")).into();
    let intake = admit(&ready(pool("default").limit("nodes", "3")).with(node("old")).with(claims));
    assert_eq!(batches(&intake), [["a", "b"]]);
}

#[test]
fn a_claim_waits_for_launches_under_way_but_is_refused_by_launched_ones() {
    let cluster = ready(pool("default").limit("cpu", "8")).with(planned("a", "4")).with(planned("flying", "1"));
    let charges = BTreeMap::from([("flying".into(), Resources::from_iter([("cpu", 8000)]))]);
    let intake =
        admitting(&cluster, |admitter| Admitter { charges: &charges, ..admitter }.admit(&[cluster.claim("a")]));
    assert!(intake.batches.is_empty() && intake.refused.is_empty());

    let intake = admit(&cluster.with(node("flying").of_type("m.8")));
    assert!(matches!(&intake.refused[..], [(_, Cause::OverLimit(why))] if why.contains("cpu")));
}

#[test]
fn a_replacement_is_credited_with_the_node_it_replaces_and_a_deleting_node_is_free() {
    let full = ready(pool("default").limit("cpu", "4")).with(node("old"));
    assert_eq!(admit(&full.clone().with(planned("a", "4"))).refused.len(), 1);
    let replacement = planned("a", "4").annotate_claim(annotations::REPLACES, "old");
    assert_eq!(batches(&admit(&full.clone().with(replacement))), [["a"]]);
    assert_eq!(batches(&admit(&full.with(node("old").deleting()).with(planned("a", "4")))), [["a"]]);
}

#[test]
fn a_claim_of_a_superseded_epoch_is_refused() {
    let by = |name, planner| planned(name, "1").annotate_claim(annotations::PLANNED_BY, planner);
    let intake =
        admit(&ready(pool("default")).with(vec![by("a", "default/4"), by("b", "default/5"), by("c", "nonsense")]));
    assert!(matches!(&intake.refused[..], [(claim, Cause::Superseded)] if claim.name == "a"));
    assert_eq!(batches(&intake), [["b", "c"]]);
}

#[test]
fn an_unresolved_class_delays_a_claim_and_a_broken_or_missing_one_refuses_it() {
    let base = cluster().with(pool("default")).with(planned("a", "1"));
    let waiting = admit(&base.clone().with(Class("Unknown")));
    assert!(waiting.batches.is_empty() && waiting.refused.is_empty());
    assert_eq!(waiting.unresolved[0].1.reason, "NodeClassReadinessUnknown");
    for cluster in [base.clone().with(Class("False")), base] {
        assert!(matches!(admit(&cluster).refused[..], [(_, Cause::ClassNotReady(_))]));
    }
}

#[test]
fn a_claim_whose_pool_is_gone_is_bought_from_its_class() {
    assert_eq!(batches(&admit(&cluster().with(Class("True")).with(planned("a", "1")))), [["a"]]);
}

#[test]
fn a_launch_is_whole_only_while_every_ordinal_has_its_claim() {
    let half = ready(pool("default")).with(holding(planned("a", "1"), &ticket(2, 1)));
    assert!(!ticket(2, 1).is_whole(&half.snapshot, "default"));
    assert!(ticket(2, 1).is_whole(&half.with(holding(node("b"), &ticket(2, 0))).snapshot, "default"));
}

#[test]
fn a_repeated_request_suits_all_its_claims_and_stays_within_its_charge() {
    let cluster = ready(pool("default")).with(vec![planned("a", "1"), planned("b", "3")]);
    let ticket = Ticket { charge: [("cpu".into(), 4000)].into(), ..ticket(2, 0) };
    let batch =
        admitting(&cluster, |admitter| admitter.rebuild(&ticket, &[cluster.claim("a"), cluster.claim("b")])).unwrap();
    assert!(batch.options.choices.iter().all(|choice| choice.instance_type.name == "m.4"));
}

#[test]
fn the_room_of_a_commands_node_goes_only_to_its_replacement() {
    let command = json!({
        "id": "1", "pool": "default", "reason": "Drifted", "phase": "Committed", "started": "2026-01-01T00:00:00Z",
        "candidates": 1, "replacements": ["new"], "moves": [],
    });
    let old = node("old").annotate_claim(annotations::COMMAND, &command.to_string());
    let full = ready(pool("default").limit("cpu", "4")).with(old);
    let other = admit(&full.clone().with(planned("other", "4")));
    assert!(other.batches.is_empty() && other.refused.is_empty());
    let replacement = planned("new", "4").annotate_claim(annotations::REPLACES, "old");
    assert_eq!(batches(&admit(&full.with(replacement))), [["new"]]);
}

#[test]
fn a_claim_that_tries_again_may_use_the_room_that_its_ticket_holds_and_no_other_may() {
    let cluster = ready(pool("default").limit("cpu", "8")).with(planned("new", "4")).with(planned("again", "4"));
    let charges = BTreeMap::from([("again".into(), Resources::from_iter([("cpu", 8000)]))]);
    let claims = ["new", "again"].map(|name| cluster.claim(name));
    let intake = admitting(&cluster, |admitter| Admitter { charges: &charges, ..admitter }.admit(&claims));
    assert_eq!(batches(&intake), [["again"]]);
    assert!(intake.refused.is_empty());
}
