use joiner_api::labels::annotations::{CLASS_HASH, CLASS_HASH_VERSION};
use joiner_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, POD_ENI, PODS};
use joiner_planner::catalog::Sightings;

use super::*;

const MIB: i64 = 1 << 20;

/// The node class `default`, with this as its only image.
struct Image(&'static str);

impl Part for Image {
    fn add_to(self, cluster: &mut Cluster) {
        let status = serde_json::from_value(json!({ "amis": [{ "id": self.0 }] })).unwrap();
        cluster.snapshot.node_classes.insert("default".into(), Arc::new(EC2NodeClass { status, ..Default::default() }));
    }
}

/// `m.1`, `m.4` and `m.8` are estimated at 2, 16 and 32 GiB, of which 1000 MiB are held back, and at 10 pods a CPU.
fn shop(image: &'static str) -> Cluster {
    let kind = |(cpus, gib)| {
        instance_type(&format!("m.{cpus}"), cpus, gib, 0.1).overhead(MEMORY, 1000 * MIB).resource(PODS, cpus * 10)
    };
    cluster_selling([(1, 2), (4, 16), (8, 32)].map(kind)).with(Image(image))
}

fn reporting(name: &str, resource: &str, capacity: &str, allocatable: &str) -> NodeBuilder {
    let status = json!({ "capacity": { resource: capacity }, "allocatable": { resource: allocatable } });
    node(name).patch_node(json!({ "status": status }))
}

/// What each type has for pods, smallest type first.
fn learnt_by(sightings: &mut Sightings, cluster: &Cluster, resource: &str) -> Vec<i64> {
    sightings.learn(&cluster.snapshot);
    let type_table = sightings.of("default").correct(&cluster.type_table);
    let unit = if [MEMORY, EPHEMERAL_STORAGE].contains(&resource) { MIB } else { 1 };
    type_table.types().iter().map(|kind| kind.allocatable.get(resource) / unit).collect()
}

fn learnt(nodes: Vec<NodeBuilder>, resource: &str) -> Vec<i64> {
    learnt_by(&mut Sightings::default(), &shop("ami-1").with(nodes), resource)
}

const ESTIMATES: [i64; 3] = [1048, 15384, 31768];

#[test]
fn a_type_gets_the_least_that_its_nodes_report_and_a_surplus_is_not_carried_over() {
    let nodes = vec![reporting("a", MEMORY, "17000Mi", "16000Mi"), reporting("b", MEMORY, "18000Mi", "17000Mi")];
    assert_eq!(learnt(nodes, MEMORY), [1048, 16000, 31768]);
}

#[test]
fn a_hidden_reservation_is_carried_over_to_types_that_were_never_bought() {
    assert_eq!(learnt(vec![reporting("a", CPU, "4", "3900m")], CPU), [900, 3900, 7900]);
    assert_eq!(learnt(vec![reporting("a", MEMORY, "16Gi", "15184Mi")], MEMORY), [848, 15184, 31568]);
}

#[test]
fn a_missing_share_of_the_capacity_is_carried_over_as_a_share() {
    assert_eq!(learnt(vec![reporting("a", CPU, "2", "2")], CPU), [500, 2000, 4000]);
}

#[test]
fn what_a_large_node_holds_back_does_not_rule_out_a_small_type() {
    assert_eq!(learnt(vec![reporting("a", MEMORY, "16Gi", "13336Mi")], MEMORY), [786, 13336, 29720]);
}

#[test]
fn a_limit_on_pods_counts_as_fixed_once_two_types_show_it() {
    let limited = |name| reporting(name, PODS, "20", "20");
    assert_eq!(learnt(vec![limited("a")], PODS), [10, 20, 40]);
    let cluster =
        cluster_selling([4, 8, 16].map(|n| instance_type(&format!("m.{n:02}"), n, 16, 0.1).resource(PODS, n * 10)));
    let cluster = cluster.with(Image("ami-1")).with(limited("a").of_type("m.04")).with(limited("b").of_type("m.08"));
    assert_eq!(learnt_by(&mut Sightings::default(), &cluster, PODS), [20, 20, 20]);
}

#[test]
fn a_small_disk_is_carried_over_to_types_with_the_same_disk() {
    assert_eq!(learnt(vec![reporting("a", EPHEMERAL_STORAGE, "10Gi", "9Gi")], EPHEMERAL_STORAGE), [9216; 3]);
}

#[test]
fn nothing_is_learnt_from_a_silent_node_or_one_that_predates_an_edit_of_its_class() {
    let short = |name| reporting(name, MEMORY, "15000Mi", "14000Mi");
    let stale =
        short("a").annotate_claim(CLASS_HASH, "1").annotate_claim(CLASS_HASH_VERSION, joiner_api::hash::VERSION);
    assert_eq!(learnt(vec![stale, short("b").drifted(), reporting("c", MEMORY, "0", "0")], MEMORY), ESTIMATES);
}

#[test]
fn a_size_outlives_its_node_but_not_its_image() {
    let mut sightings = Sightings::default();
    sightings.learn(&shop("ami-1").with(reporting("a", MEMORY, "17000Mi", "16000Mi")).snapshot);
    assert_eq!(learnt_by(&mut sightings, &shop("ami-1"), MEMORY)[1], 16000);
    assert_eq!(learnt_by(&mut sightings, &shop("ami-2"), MEMORY), ESTIMATES);
}

#[test]
fn the_pod_enis_that_a_node_reports_replace_the_guess() {
    assert_eq!(learnt(vec![reporting("a", POD_ENI, "9", "9")], POD_ENI), [0, 9, 0]);
}

#[test]
fn a_node_on_an_older_image_counts_until_it_goes_or_one_on_the_new_image_says_otherwise() {
    let on = |image: &str, name, left| {
        reporting(name, CPU, "4", left).patch_claim(json!({ "status": { "imageID": image } }))
    };
    let (mut sightings, rolling) = (Sightings::default(), shop("ami-2").with(on("ami-1", "old", "3500m")));
    assert_eq!(learnt_by(&mut sightings, &rolling, CPU)[1], 3500);
    assert_eq!(learnt_by(&mut sightings.clone(), &shop("ami-2"), CPU)[1], 4000);
    assert_eq!(learnt_by(&mut sightings, &rolling.with(on("ami-2", "new", "3900m")), CPU)[1], 3900);
}
