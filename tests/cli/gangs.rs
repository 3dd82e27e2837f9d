//! ProvisioningRequests and PodGroups, in files and in a cluster.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::plan::{POOL, workload};
use crate::stage::{Stage, plan};

const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
const CHECK: &str = "check-capacity.autoscaling.x-k8s.io";
const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";

/// One of 1500m fills an m5.large.
fn shape(cpu: &str) -> Value {
    json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]})
}

fn template(cpu: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "worker"}, "template": {"spec": shape(cpu)}})
}

fn request(name: &str, class: &str, count: i64) -> Value {
    let spec =
        json!({"provisioningClassName": class, "podSets": [{"count": count, "podTemplateRef": {"name": "worker"}}]});
    json!({"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": {"name": name}, "spec": spec})
}

fn group(minimum: i64) -> Value {
    let spec = json!({"schedulingPolicy": {"gang": {"minCount": minimum}}});
    json!({"apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "metadata": {"name": "ring"}, "spec": spec})
}

fn job(pods: usize, template: Value) -> Value {
    let spec = json!({"parallelism": pods, "template": template});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec})
}

fn consumers(pods: usize, cpu: &str) -> Value {
    job(pods, json!({"metadata": {"annotations": {CONSUMES: "train"}}, "spec": shape(cpu)}))
}

fn members(pods: usize) -> Value {
    let mut spec = shape("1500m");
    spec["schedulingGroup"] = json!({"podGroupName": "ring"});
    job(pods, json!({"spec": spec}))
}

fn files(pool: &str, objects: &[Value]) -> String {
    objects.iter().fold(pool.to_owned(), |text, object| format!("{text}\n---\n{object}\n"))
}

/// The nodes, the pods, those that do not fit, and the exit code.
fn figures(input: &str) -> (Value, Value) {
    let outcome = plan("-o json", input);
    let report = outcome.json();
    let summary = &report["summary"];
    (json!([summary["nodes"], summary["pods"], summary["unplacedPods"], outcome.code]), report)
}

#[test]
fn request_is_priced_in_one_zone_and_has_no_lower_bound() {
    let input =
        files(POOL, &[template("1500m"), request("train", ATOMIC, 4)]) + &workload("Deployment", "web", "", "1");
    assert_snapshot!(plan("", &input).transcript());
    let (found, report) = figures(&input);
    assert_eq!((found, &report["summary"]["lowerBound"]), (json!([5, 5, 0, 0]), &Value::Null));
    assert_eq!([&report["gangs"][0]["phase"], &report["gangs"][0]["nodes"]], [&json!("Booked"), &json!(4)]);
    assert!(plan("--html", &input).out.contains("<td>ProvisioningRequest default/train</td><td>Booked</td>"));
}

#[test]
fn request_for_gpus_needs_no_pool_and_no_volume_among_the_files() {
    let mut gpu = template("1");
    gpu["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": "8"});
    gpu["template"]["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    assert_eq!(figures(&files("", &[gpu, request("train", ATOMIC, 2)])).0, json!([2, 2, 0, 0]));
}

#[test]
fn gang_that_cannot_be_filled_buys_nothing_and_gives_its_cause() {
    let limited = format!("{POOL}  limits: {{cpu: 6}}\n");
    let train = |class, count| request("train", class, count);
    for (pool, objects, pods, phase, reason) in [
        (
            limited.as_str(),
            vec![template("1500m"), train(ATOMIC, 4), consumers(4, "1500m")],
            4,
            "Failed",
            "LimitExceeded",
        ),
        (limited.as_str(), vec![group(4), members(5)], 5, "Waiting", "LimitExceeded"),
        (POOL, vec![template("64"), train(ATOMIC, 4)], 4, "Failed", "PodsFitNowhere"),
        (POOL, vec![train(ATOMIC, 4)], 4, "Failed", "PodTemplateNotFound"),
        (POOL, vec![template("1"), train(ATOMIC, 2_000_000_000)], 2_000_000_000, "Failed", "InvalidRequest"),
        (POOL, vec![template("1"), train(CHECK, 4)], 4, "Waiting", "CapacityIsNotFound"),
    ] {
        let (found, report) = figures(&files(pool, &objects));
        assert_eq!(found, json!([0, pods, pods, 1]), "{report:#}");
        assert_eq!([&report["gangs"][0]["phase"], &report["gangs"][0]["reason"]], [phase, reason], "{report:#}");
        assert!(report["unplaced"][0]["advice"][0].is_string(), "{report:#}");
    }
}

#[test]
fn pods_that_consume_a_request_are_counted_once() {
    let with = |class, job| figures(&files(POOL, &[template("1500m"), request("train", class, 4), job]));
    assert_eq!(with(ATOMIC, consumers(4, "1500m")).0, json!([4, 4, 0, 0]));
    assert_eq!(with(ATOMIC, consumers(6, "1500m")).0, json!([4, 6, 2, 1]));
    let warning = |(_, report): (Value, Value)| report["warnings"][0]["message"].to_string();
    assert!(warning(with(ATOMIC, consumers(4, "3"))).contains("may not fit their room"));
    let foreign = with("queued.example.test", consumers(4, "1500m"));
    assert_eq!((&foreign.0, foreign.1.get("gangs")), (&json!([0, 0, 0, 0]), None));
    assert!(warning(foreign).contains("left out with its 4 waiting pods"));
}

#[test]
fn group_gets_its_minimum_and_then_its_other_pods_or_nothing() {
    assert_eq!(figures(&files(POOL, &[group(3), members(5)])).0, json!([5, 5, 0, 0]));
    let (found, report) = figures(&files(POOL, &[group(3), members(2)]));
    assert_eq!(found, json!([0, 2, 2, 1]));
    assert!(report["unplaced"][0]["message"].to_string().contains("2 of its minimum of 3"), "{report:#}");
    let (found, report) =
        figures(&files(POOL, &[group(3), members(5), template("1500m"), request("train", ATOMIC, 2)]));
    assert_eq!(found, json!([7, 7, 0, 0]));
    assert!(report["nodes"].as_array().unwrap().iter().all(|node| node["pods"] == 1), "{report:#}");
}

#[test]
fn mistakes_are_named_and_the_pod_groups_of_other_projects_are_none() {
    for (object, field) in [(request("train", ATOMIC, 0), "spec.podSets[0].count"), (group(0), "gang.minCount")] {
        let outcome = plan("", object.to_string());
        assert!(outcome.code == 2 && outcome.err.contains(field), "{outcome:?}");
    }
    for version in ["scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"] {
        let other =
            json!({"apiVersion": version, "kind": "PodGroup", "metadata": {"name": "a"}, "spec": {"minMember": 2}});
        let outcome = plan("", files(POOL, &[other]));
        assert!(outcome.code == 0 && outcome.out.contains("make no pods: PodGroup"), "{outcome:?}");
    }
}

fn stored(mut object: Value, booking: Option<Value>) -> Value {
    let metadata = &mut object["metadata"];
    (metadata["namespace"], metadata["uid"]) = ("shop".into(), metadata["name"].clone());
    metadata["creationTimestamp"] = "2025-06-01T11:55:00Z".into();
    if let Some(mut booking) = booking {
        booking["uid"] = metadata["uid"].clone();
        metadata["annotations"] = json!({"joiner.sh/booking": booking.to_string()});
    }
    object
}

fn consumer(name: &str, request: &str, cpu: &str) -> Value {
    let waiting = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let metadata = json!({"name": name, "annotations": {CONSUMES: request}});
    let status = json!({"phase": "Pending", "conditions": [waiting]});
    stored(json!({"kind": "Pod", "metadata": metadata, "spec": shape(cpu), "status": status}), None)
}

fn stage_with(objects: impl IntoIterator<Item = Value>) -> Stage {
    let stage = Stage::karpenter();
    stage.objects.lock().unwrap().retain(|object| object["metadata"]["name"] != "giant-1");
    stage.objects.lock().unwrap().extend(objects);
    stage
}

/// `train` has booked node c, `big` is being bought, `late` has failed, and `theirs` is of another class.
fn busy_stage() -> Stage {
    use joiner_cluster::{Resource, survey};
    let (worker, mut cluster) = (stored(template("1500m"), None), joiner_planner::Snapshot::default());
    survey::put(&mut cluster, Resource::PodTemplates, &worker.to_string()).unwrap();
    let mut booked = |name: &str, host: &str, mut booking: Value| {
        survey::put(&mut cluster, Resource::Requests, &stored(request(name, ATOMIC, 1), None).to_string()).unwrap();
        let gang = cluster.gangs().values().find(|gang| gang.key.key.name == name).unwrap();
        booking["seats"] =
            json!(std::collections::BTreeMap::from([(gang.pod_sets()[0].pod.class.kin, json!({host: 1}))]));
        booking["zone"] = "eu-west-1a".into();
        stored(request(name, ATOMIC, 1), Some(booking))
    };
    let (then, refused) = (
        "2025-06-01T11:56:00Z",
        json!({"pool": "batch", "zone": "eu-west-1b", "capacityType": "on-demand", "types": ["p5.48xlarge"]}),
    );
    let shortfall = json!({"reason": "InsufficientCapacity", "message": "EC2 has <b>none</b>\u{1b}[2J"});
    let stage = stage_with([
        booked("train", "default-c", json!({"phase": "Booked", "provisioned": then, "ready": then})),
        booked("big", "batch-e", json!({"phase": "Buying", "search": {"since": then, "refused": [refused]}})),
        stored(request("late", ATOMIC, 1), Some(json!({"phase": "Failed", "shortfall": shortfall}))),
        stored(request("theirs", "queued.example.test", 1), None),
        stored(group(2), None),
        worker,
        consumer("train-0", "train", "3"),
        consumer("train-1", "train", "3"),
        consumer("late-0", "late", "1500m"),
        consumer("theirs-0", "theirs", "1500m"),
    ]);
    stage.set(
        "NodeClaim",
        "default-c",
        "/metadata/annotations/joiner.sh~1gang",
        json!("ProvisioningRequest/shop/train"),
    );
    stage
}

#[test]
fn explain_and_top_say_where_gangs_and_their_pods_stand() {
    let stage = busy_stage();
    let subjects = [
        "provreq train",
        "provisioningrequest/big",
        "provreq shop/late",
        "podgroup ring",
        "provreq trian",
        "pod train-0",
        "pod train-1",
        "pod late-0",
        "pod theirs-0",
        "node node-c",
    ];
    let commands = subjects.map(|it| format!("explain {it}")).into_iter().chain(["top".into()]);
    assert_snapshot!(commands.map(|it| format!("$ {it}\n{}\n\n", stage.joiner(&it).transcript())).collect::<String>());
    assert_eq!(stage.joiner("top -o json").json()["gangs"][0]["reason"], "InsufficientCapacity");
    assert_eq!(stage.joiner("top -o json -n other").json().get("gangs"), None);
    let page = stage.joiner("plan --cluster --html").out;
    assert!(page.contains("&lt;b&gt;none") && !page.contains('\u{1b}'), "{page}");
}

#[test]
fn plan_buys_for_a_clusters_request_once_and_passes_over_one_that_has_failed() {
    let failed = json!({"phase": "Failed", "shortfall": {"reason": "InsufficientCapacity", "message": "none"}});
    let train = request("train", ATOMIC, 12);
    let stage = stage_with([
        stored(template("1500m"), None),
        stored(train.clone(), None),
        stored(request("old", ATOMIC, 1), Some(failed)),
    ]);
    let alone = stage.joiner("plan --cluster -o json");
    let again = stage.joiner_with("plan --cluster -o json -f -", &train.to_string()).json();
    let gangs = alone.json()["gangs"].clone();
    assert_eq!((alone.code, gangs.as_array().unwrap().len(), &gangs[0]["phase"]), (0, 1, &json!("Booked")), "{gangs}");
    assert_eq!(
        (&again["nodes"], &again["cluster"]["edits"][0]["change"]),
        (&alone.json()["nodes"], &json!("unchanged"))
    );
    assert_ne!(again["nodes"], json!([]));
    let changed = stage.joiner_with("plan --cluster -f -", &request("train", ATOMIC, 13).to_string());
    assert!(changed.code == 2 && changed.err.contains("cannot be changed"), "{changed:?}");
}

#[test]
fn user_who_may_not_list_gangs_is_warned_only_where_there_are_some() {
    let forbidden = ["provisioningrequests", "podgroups", "podtemplates"];
    let stage = stage_with(forbidden.map(|it| json!({"kind": "Forbidden", "resource": it})));
    assert_eq!(stage.joiner("top -o json").json()["warnings"], json!([]));
    assert_eq!(stage.joiner("explain provreq train").code, 3);
    stage.objects.lock().unwrap().push(consumer("train-0", "train", "1"));
    let outcome = stage.joiner("plan --cluster");
    assert!(outcome.code == 0 && outcome.out.contains("ProvisioningRequest: you may not list"), "{outcome:?}");
}

#[test]
fn doctor_asks_for_the_rights_of_the_gangs_that_are_served() {
    let out = stage_with([stored(request("train", ATOMIC, 1), None)]).joiner("doctor --no-aws").out;
    assert!(out.contains("get/list/watch/patch provisioningrequests, patch provisioningrequests/status"), "{out}");
    assert!(!out.contains("podgroups"), "{out}");
    let out = stage_with([stored(group(2), None)]).joiner("doctor --no-aws").out;
    assert!(out.contains("get/list/watch/patch podgroups") && !out.contains("provisioningrequests"), "{out}");
}
