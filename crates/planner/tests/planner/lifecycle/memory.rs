use joiner_api::resources::{MEMORY, POD_ENI};
use joiner_planner::catalog::RealMemory;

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

/// Both types are estimated at 16384 MiB, of which 1000 are held back.
fn shop(image: &'static str) -> Cluster {
    let kind = |name| instance_type(name, 4, 16, 0.1).overhead(MEMORY, 1000 * MIB);
    cluster_selling([kind("m.4"), kind("x.4")]).with(Image(image))
}

fn reporting(name: &str, image: &str, memory: &str) -> NodeBuilder {
    node(name)
        .patch_claim(json!({ "status": { "imageID": image } }))
        .patch_node(json!({ "status": { "capacity": { "memory": memory } } }))
}

/// The capacity and the allocatable memory of each type, in MiB.
fn after_learning(memory: &mut RealMemory, cluster: &Cluster) -> Vec<(i64, i64)> {
    memory.learn(&cluster.snapshot);
    let estimates = cluster.shelf.types().iter().map(|kind| (**kind).clone()).collect();
    let types = memory.of(&cluster.snapshot.node_classes["default"]).correct(estimates);
    types.iter().map(|kind| (kind.capacity.get(MEMORY) / MIB, kind.allocatable.get(MEMORY) / MIB)).collect()
}

const ESTIMATE: (i64, i64) = (16384, 15384);

#[test]
fn the_least_memory_that_a_types_nodes_report_replaces_its_estimate() {
    for (least, expected) in [("15000Mi", (15000, 14000)), ("17000Mi", (17000, 16000)), ("500Mi", (500, 0))] {
        let cluster = shop("ami-1").with(reporting("a", "ami-1", least)).with(reporting("b", "ami-1", "18000Mi"));
        assert_eq!(after_learning(&mut RealMemory::default(), &cluster), [expected, ESTIMATE]);
    }
}

#[test]
fn nothing_is_learnt_from_an_old_image_or_a_node_that_is_unregistered_or_silent() {
    let unregistered = reporting("b", "ami-2", "15000Mi").claim_condition("Registered", "Unknown", NOW);
    let nodes = vec![reporting("a", "ami-1", "15000Mi"), unregistered, reporting("c", "ami-2", "0")];
    assert_eq!(after_learning(&mut RealMemory::default(), &shop("ami-2").with(nodes)), [ESTIMATE; 2]);
}

#[test]
fn real_memory_outlives_its_node_but_not_its_image() {
    let mut memory = RealMemory::default();
    memory.learn(&shop("ami-1").with(reporting("a", "ami-1", "15000Mi")).snapshot);
    assert_eq!(after_learning(&mut memory, &shop("ami-1")), [(15000, 14000), ESTIMATE]);
    assert_eq!(after_learning(&mut memory, &shop("ami-2")), [ESTIMATE; 2]);
    assert_eq!(memory, RealMemory::default());
}

#[test]
fn the_pod_enis_that_a_node_reports_replace_the_guess() {
    let trunked = reporting("a", "ami-1", "0").patch_node(json!({ "status": { "capacity": { POD_ENI: "9" } } }));
    let (cluster, mut memory) = (shop("ami-1").with(trunked), RealMemory::default());
    memory.learn(&cluster.snapshot);
    let guesses = cluster.shelf.types().iter().map(|kind| (**kind).clone()).collect();
    let types = memory.of(&cluster.snapshot.node_classes["default"]).correct(guesses);
    assert_eq!(types.iter().map(|kind| kind.allocatable.get(POD_ENI)).collect::<Vec<_>>(), [9, 0]);
}
