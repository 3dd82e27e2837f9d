use joiner_api::CapacityType;
use joiner_planner::decide::Settings;
use joiner_planner::shadow::{Check, Inspections, Mismatch, compare, swap};
use serde_json::json;

use super::{class_with, running, set_class};
use crate::fixtures::*;

fn brief(all: &[Mismatch]) -> Vec<(Check, &str, bool)> {
    all.iter().map(|it| (it.check, it.field.as_str(), it.blocks)).collect()
}

fn examine(real: NodeBuilder) -> Vec<Mismatch> {
    let cluster = cluster().with(pool("default")).with(real);
    let estimate = cluster.type_table.types().iter().find(|kind| kind.name == "m.4").map(AsRef::as_ref);
    compare::node(&cluster.catalog(), &class_with("ami-1"), estimate, &cluster.claim("a"), &cluster.node("a"))
}

#[test]
fn a_node_as_predicted_has_no_mismatch() {
    assert_eq!(examine(running("a", "ami-1").label("team", "shop")), []);
}

#[test]
fn allocatable_blocks_only_when_it_falls_well_short() {
    let offering = |memory: &str| examine(node("a").patch_node(json!({"status": {"allocatable": {"memory": memory}}})));
    for (memory, blocks) in
        [("14Gi", Some(true)), ("16000Mi", Some(false)), ("16300Mi", None), ("17Gi", None), ("20Gi", Some(false))]
    {
        assert_eq!(brief(&offering(memory)), Vec::from_iter(blocks.map(|it| (Check::Allocatable, "memory", it))));
    }
    let short = offering("14Gi").remove(0);
    assert_eq!((short.joiner.as_deref(), short.found.as_deref()), (Some("16384Mi"), Some("14336Mi")));
}

#[test]
fn a_label_blocks_unless_only_joiner_gives_it() {
    const CPU: &str = "karpenter.k8s.aws/instance-cpu";
    const NEW: &str = "karpenter.k8s.aws/instance-novelty";
    for (key, value, blocks) in [(CPU, json!("8"), true), (NEW, json!("yes"), true), (CPU, json!(""), false)] {
        let found = examine(node("a").patch_node(json!({"metadata": {"labels": {key: value}}})));
        assert_eq!(brief(&found), [(Check::Labels, key, blocks)]);
    }
}

#[test]
fn another_image_and_an_unknown_offering_block() {
    assert_eq!(brief(&examine(running("a", "ami-0"))), [(Check::Image, "image", true)]);
    let elsewhere = node("a").label("topology.kubernetes.io/zone", "z");
    assert_eq!(brief(&examine(elsewhere)), [(Check::Price, "offering", true)]);
}

#[test]
fn spot_prices_may_move_and_list_prices_may_not() {
    let claim = cluster().with(node("a")).claim("a");
    let blocks = |kind, quoted| compare::price(&claim, kind, 1.0, quoted).map(|it| it.blocks);
    assert_eq!([1.0, 1.02, 1.2].map(|it| blocks(CapacityType::OnDemand, it)), [None, Some(false), Some(true)]);
    assert_eq!([1.05, 1.5].map(|it| blocks(CapacityType::Spot, it)), [None, Some(false)]);
}

#[test]
fn a_selection_shows_what_only_each_side_finds() {
    let [ours, theirs] = ["ami-2", "ami-1"].map(|image| class_with(image).status.unwrap());
    assert_eq!(compare::selection("default", &ours, &ours), []);
    let expected = Mismatch::of_class(Check::Selection, "default", "amis").between(Some("ami-2"), Some("ami-1"));
    assert_eq!(compare::selection("default", &ours, &theirs), [expected]);
}

#[test]
fn a_node_from_before_an_edit_is_not_compared() {
    let stale = node("stale").annotate_claim("karpenter.k8s.aws/ec2nodeclass-hash", "old");
    let mut cluster = cluster().with(pool("default")).with(vec![node("a"), node("drifted").drifted(), stale]);
    set_class(&mut cluster, class_with("ami-1"));
    let is_current = |name| compare::is_current(&cluster.snapshot, &cluster.claim(name));
    assert_eq!(["a", "drifted", "stale"].map(is_current), [true, false, false]);
}

#[test]
fn a_mismatch_outlives_its_node_until_a_like_one_is_compared_or_the_class_is_edited() {
    let mut cluster = cluster().with(pool("default")).with(vec![node("a"), node("b").created(NOW)]);
    set_class(&mut cluster, class_with("ami-1"));
    let (mut all, short) = (Inspections::default(), Mismatch::of_class(Check::Allocatable, "default", "cpu"));
    all.follow(&cluster.snapshot);
    all.note_node(&cluster.claim("a"), vec![short.on("a".into(), None)]);
    cluster.snapshot.remove_claim("a");
    all.follow(&cluster.snapshot);
    assert_eq!(all.mismatches().len(), 1);

    let mut later = all.clone();
    later.note_node(&cluster.claim("b"), Vec::new());
    later.follow(&cluster.snapshot);
    assert_eq!((later.mismatches().len(), later.coverage(&cluster.snapshot)[0].nodes_compared), (0, 2));

    let mut edited = class_with("ami-1");
    edited.spec.user_data = Some("echo".into());
    set_class(&mut cluster, edited);
    all.follow(&cluster.snapshot);
    assert_eq!((all.mismatches().len(), all.coverage(&cluster.snapshot)[0].nodes_compared), (0, 0));
}

#[test]
fn a_launch_proves_only_its_own_pool() {
    let mut cluster = cluster().with(pool("default")).with(pool("gpu")).with(vec![node("a"), node("b").in_pool("gpu")]);
    set_class(&mut cluster, class_with("ami-1"));
    let mut all = Inspections::default();
    all.follow(&cluster.snapshot);
    all.note_launch(&cluster.claim("a"), Vec::new());
    let found = all.coverage(&cluster.snapshot);
    let found: Vec<_> = found.iter().map(|it| (it.name.as_str(), it.nodes, it.launches_compared)).collect();
    assert_eq!(found, [("default", 1, 1), ("gpu", 1, 0)]);
}

#[test]
fn a_swap_names_each_node_that_would_go_and_blocks_only_on_new_drift() {
    let hashed = |node: NodeBuilder| {
        node.annotate_claim("karpenter.sh/nodepool-hash", "1")
            .annotate_claim("karpenter.sh/nodepool-hash-version", "v3")
    };
    let nodes = [running("kept", "ami-1"), running("old", "ami-0"), running("known", "ami-0").drifted(), node("idle")];
    let stuck = node("stuck").stage(Stage::Registered);
    let mut cluster = cluster().with(pool("default")).with(nodes.map(hashed).to_vec()).with(stuck);
    cluster.add(pod("web").do_not_disrupt().on("kept"));
    set_class(&mut cluster, class_with("ami-1"));
    let found = swap(&Settings::default(), cluster.inputs(&cluster.catalog()), |_| None, || false);
    let going: Vec<_> = found.replacements.iter().map(|it| (it.node.as_str(), it.already_drifted)).collect();
    assert_eq!(going, [("node-known", true), ("node-old", false), ("node-stuck", false), ("node-idle", false)]);
    let reasons: Vec<_> = found.replacements[1..].iter().map(|it| it.reason.as_str()).collect();
    assert_eq!(reasons, ["AMIDrift", "InitializationTimeout", "Empty"]);
    assert_eq!(brief(&found.mismatches), [(Check::Drift, "AMIDrift", true)]);
    assert_eq!(found.mismatches[0].nodes, ["node-old"]);
}

#[test]
fn an_edit_of_a_pools_template_asks_for_another_launch_and_clears_no_mismatch() {
    for (edited, compared) in
        [(pool("default").budget("1"), 1), (pool("default").template(json!({"expireAfter": "1h"})), 0)]
    {
        let (mut cluster, mut all) = (cluster().with(pool("default")).with(node("a")), Inspections::default());
        set_class(&mut cluster, class_with("ami-1"));
        all.follow(&cluster.snapshot);
        all.note_launch(&cluster.claim("a"), vec![Mismatch::of_class(Check::UserData, "default", "maxPods")]);
        cluster.add(edited);
        all.follow(&cluster.snapshot);
        assert_eq!((all.coverage(&cluster.snapshot)[0].launches_compared, all.mismatches().len()), (compared, 1));
    }
}
