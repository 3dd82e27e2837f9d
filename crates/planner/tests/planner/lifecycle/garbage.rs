use joiner_api::labels::annotations;
use joiner_planner::lifecycle::{Disposal, Listed, lost_claims, orphans};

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
    assert_eq!(orphans(&cluster.snapshot, &instances, NOW), [Disposal::End(instances[3].provider_id.clone())]);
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

#[test]
fn an_orphan_whose_node_lives_is_drained_before_it_ends() {
    let fate = |node: NodeBuilder, pods: Vec<PodBuilder>| {
        let mut cluster = cluster().with(node).with(pods);
        cluster.snapshot.remove_claim("a");
        match orphans(&cluster.snapshot, &[instance("a", 900, "x")], NOW)[..] {
            [Disposal::Drain(_)] => "drain",
            [Disposal::End(_)] => "end",
            _ => "wait",
        }
    };
    let web = || vec![pod("web").on("a")];
    let down = |seconds| node("a").deleting().node_condition("Ready", "Unknown", ago(seconds));
    let released = node("a").deleting().patch_node(json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
    let ours = |node: NodeBuilder| node.label(joiner_api::labels::NODE_CLASS, "default");
    assert_eq!([fate(node("a"), web()), fate(node("a").unmanaged(), web())], ["drain", "drain"]);
    assert_eq!([fate(ours(node("a").deleting()), web()), fate(ours(down(30)), web())], ["wait", "wait"]);
    assert_eq!([fate(ours(down(90)), web()), fate(released, vec![]), fate(node("a").unmanaged(), vec![])], ["end"; 3]);
}
