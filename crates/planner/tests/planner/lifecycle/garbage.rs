use joiner_api::labels::annotations;
use joiner_planner::lifecycle::{Listed, lost_claims, orphans};

use super::*;

fn instance(name: &str, age: i64, launch: &str) -> Listed {
    Listed { provider_id: format!("aws:///a/i-{name}").into(), launch_id: Some(launch.into()), launched_at: ago(age) }
}

#[test]
fn an_instance_is_an_orphan_unless_it_is_claimed_young_or_of_an_unresolved_launch() {
    let ticket = |id| format!(r#"{{"id":"{id}","count":2,"ordinal":0,"epoch":1}}"#);
    let cluster = cluster()
        .with(node("claimed").annotate_claim(annotations::LAUNCH, &ticket("done")))
        .with(planned("a", "1").annotate_claim(annotations::LAUNCH, &ticket("open")));
    let instances = [
        instance("claimed", 900, "done"),
        instance("young", 30, "x"),
        instance("owed", 900, "open"),
        instance("spare", 31, "done"),
    ];
    assert_eq!(orphans(&cluster.snapshot, &instances, NOW), [&instances[3]]);
}

#[test]
fn a_claim_is_lost_when_its_instance_is_unlisted_and_nothing_vouches_for_it() {
    let cluster = cluster().with(vec![
        node("dead").not_ready(),
        node("listed").not_ready(),
        node("ready"),
        node("new").stage(Stage::Launched).created(ago(60)),
        node("stillborn").stage(Stage::Launched).created(ago(180)),
        planned("planned", "1").created(ago(180)),
    ]);
    let lost = lost_claims(&cluster.snapshot, &[instance("listed", 900, "x")], NOW);
    assert_eq!(lost.iter().map(|claim| claim.name.as_str()).collect::<Vec<_>>(), ["dead", "stillborn"]);
}
