//! Images that must reach an age before they are used.

use joiner_api::ec2_node_class::{Ami, IMAGE_MIN_AGE, Release};
use joiner_planner::catalog::soak;

use super::*;

/// So many hours old, and named after that.
fn release(hours: i64) -> Release {
    Release { ami: Ami { id: format!("ami-{hours}h"), ..Ami::default() }, created: ago(hours * 3600) }
}

fn deprecated(hours: i64) -> Release {
    let release = release(hours);
    Release { ami: Ami { deprecated: true, ..release.ami }, ..release }
}

/// The image that is chosen for a class that has `listed` in its status, and what is said about it.
fn choose(cluster: &Cluster, min_age: &str, listed: &[&str], releases: &[Release]) -> (String, String) {
    let amis: Vec<_> = listed.iter().map(|id| json!({ "id": id })).collect();
    let metadata =
        serde_json::from_value(json!({ "name": "default", "annotations": { IMAGE_MIN_AGE: min_age } })).unwrap();
    let class = EC2NodeClass {
        metadata,
        status: serde_json::from_value(json!({ "amis": amis })).unwrap(),
        ..Default::default()
    };
    let (mut chosen, soaking) = soak(&cluster.snapshot, &class, vec![releases[0].ami.clone()], releases, NOW);
    (chosen.remove(0).id, soaking.iter().map(ToString::to_string).collect())
}

#[test]
fn the_newest_image_that_is_old_enough_is_used_and_the_wait_is_explained() {
    let (image, said) = choose(&cluster(), "24h", &["ami-90h"], &[1, 23, 24, 90].map(release));
    assert_eq!(image, "ami-24h");
    assert_eq!(said, format!("{IMAGE_MIN_AGE} holds ami-1h back until {}, and ami-24h is used", ago(-23 * 3600)));
    assert_eq!(choose(&cluster(), "1h", &["ami-90h"], &[1, 90].map(release)), ("ami-1h".into(), String::new()));
}

#[test]
fn a_class_never_goes_back_from_an_image_that_it_or_a_node_of_it_uses() {
    assert_eq!(choose(&cluster(), "24h", &["ami-5h"], &[1, 5, 90].map(release)).0, "ami-5h");
    assert_eq!(choose(&cluster(), "24h", &["ami-50h"], &[release(1), deprecated(50), release(90)]).0, "ami-50h");
    let running = cluster().with(node("a").patch_claim(json!({ "status": { "imageID": "ami-5h" } })));
    assert_eq!(choose(&running, "24h", &[], &[1, 5, 90].map(release)).0, "ami-5h");
}

#[test]
fn the_age_may_be_in_days_as_in_the_options_of_a_pool() {
    assert_eq!(choose(&cluster(), "7d", &[], &[1, 167, 168, 900].map(release)).0, "ami-168h");
}

#[test]
fn a_recalled_release_is_skipped() {
    assert_eq!(choose(&cluster(), "24h", &["ami-90h"], &[release(1), deprecated(50), release(90)]).0, "ami-90h");
}

#[test]
fn with_nothing_old_enough_the_oldest_serves() {
    assert_eq!(choose(&cluster(), "24h", &[], &[1, 5].map(release)).0, "ami-5h");
    assert!(choose(&cluster(), "24h", &[], &[release(1)]).1.contains("no forerunner"));
}

#[test]
fn a_bad_value_holds_nothing_back() {
    for text in ["soon", "Never", "-1h", "0s"] {
        assert_eq!(choose(&cluster(), text, &[], &[1, 90].map(release)).0, "ami-1h", "{text}");
    }
}
