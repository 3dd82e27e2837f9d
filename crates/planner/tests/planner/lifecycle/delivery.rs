use std::time::Duration;

use joiner_api::labels::annotations::{AWAITS_DAEMONS, POD_KINS, REPLACES, UNFIT};
use joiner_api::labels::{ZONE, annotations};
use joiner_api::resources::NVIDIA_GPU;
use joiner_planner::delivery::{Delivery, Waiting, can_take_over, delivery};
use joiner_planner::disruption::drift::drift_at_birth;
use joiner_planner::lifecycle::Cause;
use joiner_planner::model::DeviceClass;

use super::*;

/// Node `a`, which joined ten seconds ago for so many pods like this one.
fn bought_for(pod: &PodBuilder, count: u32) -> NodeBuilder {
    let class = pod.build().class;
    let seats = |id| json!({ String::from(id): count }).to_string();
    node("a")
        .created(ago(10))
        .annotate_claim(annotations::POOL_HASH_VERSION, joiner_api::hash::VERSION)
        .annotate_claim(annotations::POD_CLASSES, &seats(class.id))
        .annotate_claim(POD_KINS, &seats(class.kin))
}

fn with_cpu(machine: NodeBuilder, cpu: &str) -> NodeBuilder {
    machine.patch_node(json!({ "status": { "allocatable": { "cpu": cpu } } }))
}

fn delivered(cluster: &Cluster) -> Delivery {
    delivery(&cluster.snapshot, &cluster.claim("a"), &Waiting::new(&cluster.snapshot, NOW), NOW)
}

fn complaint(cluster: &Cluster) -> String {
    delivered(cluster).miss.map(|(miss, _)| miss.message.split_once(": ").unwrap().1.to_owned()).unwrap_or_default()
}

#[test]
fn a_node_that_cannot_hold_its_pods_has_missed_and_says_why() {
    let web = pod("web").cpu("2");
    let waiting = || cluster().with(web.clone().replicas(2));
    let short = waiting().with(with_cpu(bought_for(&web, 2), "3900m"));
    assert_eq!(complaint(&short), "it offers 3900m of cpu, and its pods need 4, of which DaemonSets 0");
    assert_eq!(
        complaint(&waiting().with(bought_for(&web, 2).taint("odd:NoSchedule"))),
        "it has the taint odd:NoSchedule"
    );
    let agent = waiting().with(bought_for(&web, 2)).with(daemon_set(pod("agent").cpu("100m")));
    assert_eq!(complaint(&agent), "it offers 4 of cpu, and its pods need 4100m, of which DaemonSets 100m");

    let picky = pod("web").select("disk", "fast");
    assert!(complaint(&cluster().with(bought_for(&picky, 1)).with(picky)).starts_with("they need the label disk"));
    let db = |n: &str| pod("db").named(n).mount(n);
    let stateful =
        cluster().with(bought_for(&db("x"), 2)).with(vec![volume("x"), volume("y")]).with(vec![db("x"), db("y")]);
    assert_eq!(
        complaint(&stateful.with(attach_limit("a", 1))),
        "it attaches 1 volumes of ebs.csi.aws.com, and its pods need 2"
    );
}

#[test]
fn pods_that_fit_get_a_minute_to_be_bound() {
    let web = pod("web");
    let young = cluster().with(bought_for(&web, 1)).with(web.clone());
    assert_eq!(delivered(&young), Delivery { is_open: true, ..Delivery::default() });
    let old = young.clone().with(bought_for(&web, 1).created(ago(61)));
    assert_eq!(complaint(&old), "they seem to fit, but kube-scheduler has not bound them");
    let bound = young.with(web.clone().label(ZONE, "a").on("a"));
    assert_eq!(delivered(&bound), Delivery { met: [web.build().class.kin].into(), ..Delivery::default() });
}

#[test]
fn room_lost_to_a_pod_that_came_with_the_node_is_a_miss_but_not_room_lost_to_one_that_waited_too() {
    let web = pod("web").cpu("4");
    let beside = |age| {
        let other = pod("other").on("a").patch(json!({ "metadata": { "creationTimestamp": ago(age) } }));
        cluster().with(bought_for(&web, 1)).with(vec![web.clone(), other])
    };
    assert_eq!(delivered(&beside(60)), Delivery::default());
    assert_eq!(complaint(&beside(5)), "newer pods took their room, such as default/other");
    assert_eq!(delivered(&beside(5)).miss.unwrap().0.taken.get("cpu"), 1000);
}

#[test]
fn a_replacement_is_judged_by_the_pods_that_it_is_to_take_over() {
    let web = pod("web").cpu("4");
    let misfit = |cpu| {
        let new = with_cpu(bought_for(&web, 1), cpu).annotate_claim(REPLACES, "old");
        let cluster = cluster().with(vec![node("old"), new]).with(web.clone().on("old"));
        (can_take_over(&cluster.snapshot, &cluster.claim("a"), NOW).is_err(), delivered(&cluster).met.len())
    };
    assert_eq!([misfit("4"), misfit("3900m")], [(false, 1), (true, 0)]);
}

#[test]
fn only_a_replacement_that_drifts_at_once_was_born_drifted() {
    let is_born_drifted = |machine: NodeBuilder| {
        let cluster = cluster().with(machine.drifted());
        drift_at_birth(&cluster.snapshot, &cluster.claim("a"), NOW).is_some()
    };
    let replacement = || node("a").annotate_claim(REPLACES, "old");
    let cases = [replacement().created(ago(70)), replacement(), node("a").created(ago(70))];
    assert_eq!(cases.map(is_born_drifted), [true, false, false]);
}

fn after_half_an_hour(cluster: &Cluster) -> Option<Step> {
    let policy = Policy { initialization_timeout: Some(Duration::from_mins(30)), ..Policy::default() };
    next(&cluster.snapshot, &cluster.claim("a"), &Facts::default(), policy, ago(-1800)).step
}

#[test]
fn a_ready_node_that_runs_the_pods_it_was_bought_for_never_times_out() {
    let web = pod("web");
    let tainted = cluster().with(pool("default").startup_taint("boot:NoSchedule"));
    let starting = tainted.with(bought_for(&web, 1).stage(Stage::Registered));
    let times_out = |cluster: Cluster| after_half_an_hour(&cluster) == Some(Step::Retire(Cause::InitializationTimeout));
    assert!(!times_out(starting.clone().with(web.clone().on("a"))));
    assert!(times_out(starting.with(vec![web, pod("other").on("a")])));
}

#[test]
fn a_resource_counts_as_registered_when_a_device_class_serves_it_or_a_pod_runs_on_it() {
    let training = pod("training").request(NVIDIA_GPU, "1");
    let silent = json!({ "status": { "capacity": { NVIDIA_GPU: null }, "allocatable": { NVIDIA_GPU: "0" } } });
    let machine = bought_for(&training, 1).of_type("g.8").patch_node(silent);
    let machine = machine.patch_claim(json!({ "spec": { "resources": { "requests": { NVIDIA_GPU: "1" } } } }));
    let lacking =
        cluster_selling(assorted_types()).with(pool("default")).with(machine.clone().stage(Stage::Registered));
    assert_eq!(says(&step(&lacking), "Initialized"), "Unknown ResourceNotRegistered");
    assert!(matches!(step(&lacking.clone().with(training.clone().on("a"))), Some(Step::MarkInitialized(_))));

    let mut served = lacking.with(training);
    let class: DeviceClass = serde_json::from_value(json!({ "spec": { "extendedResourceName": NVIDIA_GPU } })).unwrap();
    served.snapshot.devices.classes.insert("gpu".into(), class.into());
    assert!(matches!(step(&served), Some(Step::MarkInitialized(_))));
    let (served, catalog) = (served.clone().with(machine), served.catalog());
    let plan = joiner_planner::schedule::plan(served.inputs(&catalog), &|_| true);
    assert_eq!((plan.launches.len(), plan.placements.len()), (0, 1), "its pod is not bought a second node");
}

#[test]
fn a_node_that_took_none_of_its_pods_goes_once_it_has_stayed_empty() {
    let unfit = cluster().with(pool("default")).with(bought_for(&pod("web"), 1).annotate_claim(UNFIT, "why"));
    let goes = |cluster: Cluster| after_half_an_hour(&cluster) == Some(Step::Retire(Cause::Unfit));
    assert!(goes(unfit.clone()));
    assert!(!goes(unfit.clone().with(pod("web").on("a"))) && !goes(unfit.with(pool("default").budget("0"))));
}

#[test]
fn a_new_node_is_cordoned_until_its_ordinary_daemons_are_bound() {
    let joining = node("a").stage(Stage::Registered).created(ago(5)).claim_condition("Registered", "Unknown", NOW);
    let joining = joining.taint("karpenter.sh/unregistered:NoExecute");
    let is_cordoned = |daemon: PodBuilder, machine: NodeBuilder| {
        let step = step(&cluster().with(machine).with(daemon_set(daemon)));
        matches!(step, Some(Step::Register(registration)) if registration.cordon)
    };
    assert!(is_cordoned(pod("logs"), joining.clone()));
    assert!(!is_cordoned(pod("logs").spec(json!({ "priorityClassName": "system-node-critical" })), joining.clone()));
    assert!(!is_cordoned(pod("logs").select("gpu", "yes"), joining.clone()));
    assert!(!is_cordoned(pod("logs"), joining.patch_node(json!({ "spec": { "unschedulable": true } }))));

    let cordoned = |age| {
        let marks =
            json!({ "metadata": { "annotations": { AWAITS_DAEMONS: "true" } }, "spec": { "unschedulable": true } });
        let machine = node("a").stage(Stage::Registered).created(ago(age)).patch_node(marks);
        cluster().with(machine.taint("node.kubernetes.io/unschedulable:NoSchedule")).with(daemon_set(pod("logs")))
    };
    let opens = |cluster: Cluster, clear_for: Option<i64>| {
        let facts = Facts { clear_since: clear_for.map(ago), ..Facts::default() };
        matches!(decide(&cluster, facts, Policy::default()).step, Some(Step::Uncordon(_)))
    };
    assert!(!opens(cordoned(20), Some(9)) && opens(cordoned(20), Some(10)));
    assert!(opens(cordoned(20).with(pod("logs").owned_by("DaemonSet", "logs").on("a")), Some(0)));
    assert!(!opens(cordoned(119), None) && opens(cordoned(120), None));
}

#[test]
fn a_replacement_gets_a_minute_to_lose_a_taint_that_nobody_declared() {
    let web = pod("web");
    let after = |age| {
        let new = bought_for(&web, 1).created(ago(age)).annotate_claim(REPLACES, "old").taint("agent:NoSchedule");
        let cluster = cluster().with(vec![node("old"), new]).with(web.clone().on("old"));
        (can_take_over(&cluster.snapshot, &cluster.claim("a"), NOW), delivered(&cluster).miss.is_some())
    };
    assert_eq!([after(10), after(61)], [(Ok(false), false), (Err("it has the taint agent:NoSchedule".into()), true)]);
}

#[test]
fn a_node_is_not_blamed_for_a_pod_that_came_after_it() {
    let late = pod("web").cpu("4").patch(json!({ "metadata": { "creationTimestamp": ago(2) } }));
    assert_eq!(delivered(&cluster().with(with_cpu(bought_for(&late, 1), "3")).with(late)).miss, None);
}

#[test]
fn a_node_that_was_bought_for_the_pods_of_a_drain_can_miss_too() {
    let web = pod("web");
    let draining = cluster().with(node("old").deleting()).with(web.clone().on("old"));
    assert_eq!(
        complaint(&draining.with(bought_for(&web, 1).taint("odd:NoSchedule"))),
        "it has the taint odd:NoSchedule"
    );
}
