//! The commands that read a cluster, on one that Karpenter runs.

use axum::http::Method;
use insta::assert_snapshot;
use serde_json::json;

use crate::plan::workload;
use crate::stage::{Stage, command, finish, joiner};

const SAME_POOL: &str = "
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  limits: {cpu: 100}
  disruption: {consolidateAfter: 1m, budgets: [{nodes: 50%}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large, m5.xlarge, m5.2xlarge]}
";

fn labelled_pool() -> String {
    SAME_POOL.to_owned() + "    metadata: {labels: {team: shop}}"
}

#[test]
fn plan_offers_consolidation_and_takes_karpenters_hashes_for_no_drift() {
    assert_snapshot!(Stage::karpenter().joiner("plan --cluster").transcript());
}

#[test]
fn plan_counts_the_nodes_that_an_edit_replaces() {
    assert_snapshot!(Stage::karpenter().joiner_with("plan --cluster -f -", &labelled_pool()).transcript());
}

#[test]
fn only_edits_that_matter_to_a_node_drift_it() {
    let stage = Stage::karpenter();
    stage.objects.lock().unwrap().retain(|object| object["metadata"]["name"] != "giant-1");
    let class = "{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: default}, spec: {role: nodes, \
        amiSelectorTerms: [{alias: al2023@latest}], subnetSelectorTerms: [{id: subnet-1}], \
        securityGroupSelectorTerms: [{id: sg-1}]}}";
    let cases = [
        (SAME_POOL.to_owned(), vec![]),
        (SAME_POOL.replace("cpu: 100", "cpu: 50"), vec![]),
        (SAME_POOL.replace(", m5.2xlarge", ""), vec!["RequirementsDrifted"]),
        (class.to_owned(), vec![]),
        (class.replace("role: nodes", "role: other"), vec!["NodeClassDrift"; 4]),
        (class.replace("@latest", "@v20250101"), vec!["AMIDrift"; 4]),
    ];
    for (edit, reasons) in cases {
        let outcome = stage.joiner_with("plan --cluster -f - -o json --max-drift 0", &edit);
        let report = outcome.json();
        let found: Vec<_> = report["cluster"]["drift"].as_array().unwrap().iter().map(|it| &it["reason"]).collect();
        assert_eq!((json!(found), outcome.code), (json!(reasons), i32::from(!reasons.is_empty())), "{edit}");
    }
}

#[test]
fn scaled_workload_keeps_the_pods_that_it_has() {
    let edit = workload("Deployment", "web", "replicas: 3", "1800m");
    let report = Stage::karpenter().joiner_with("plan --cluster -f - -o json", &edit).json();
    assert_eq!(
        report["cluster"]["edits"],
        json!([{"object": "Deployment shop/web", "change": "scaled from 2 to 3 pods"}])
    );
    assert_eq!(report["summary"]["pods"], 2, "the new pod, and the giant");
}

#[test]
fn workload_that_asks_something_new_of_a_node_is_rolled() {
    let edit = workload("Deployment", "web", "replicas: 1", "1");
    let report = Stage::karpenter().joiner_with("plan --cluster -f - -o json", &edit).json();
    assert_eq!(report["cluster"]["edits"][0]["change"], "changed, and rolled from 2 to 1 new pod");
}

#[test]
fn page_is_self_contained() {
    let page = Stage::karpenter().joiner_with("plan --cluster -f - --html", &labelled_pool()).out;
    assert!(["<script", "src=", "href=", "url("].iter().all(|loader| !page.contains(loader)));
    assert_snapshot!(page.split_once("<body>").unwrap().1.replace("<h2>", "\n<h2>").replace("<tr>", "\n<tr>"));
}

#[test]
fn explain_answers_first() {
    let stage = Stage::karpenter();
    let subjects = [
        "pod giant-1",
        "po/db-1",
        "node node-b",
        "node/node-c",
        "node node-d",
        "nodeclaim batch-e",
        "nodepool default",
    ];
    assert_snapshot!(
        subjects
            .map(|it| format!("$ explain {it}\n{}", stage.joiner(&format!("explain {it}")).transcript()))
            .join("\n\n")
    );
}

#[test]
fn explain_names_the_annotation_that_holds_a_node_and_those_that_are_bad() {
    let stage = Stage::karpenter();
    let annotations = json!({"joiner.sh/budget-freeze": "2025-06-01", "joiner.sh/consolidate-min-age": "soon"});
    stage.set("NodePool", "default", "/metadata/annotations", annotations);
    assert_snapshot!(stage.joiner("explain node node-c -o json").transcript());
}

#[test]
fn explain_says_why_an_unhealthy_node_stays() {
    let stage = Stage::karpenter();
    let fault = |since| {
        let kernel = json!({"type": "KernelReady", "status": "False", "reason": "Oops", "lastTransitionTime": since});
        stage.set("Node", "node-a", "/status/conditions", json!([{"type": "Ready", "status": "True"}, kernel]));
    };
    let says = |flags: &str, words: &str| {
        let outcome = stage.joiner(&format!("explain node node-a -o json{flags}"));
        assert!(outcome.out.contains("KernelReady has been False") && outcome.out.contains(words), "{outcome:#?}");
    };
    let on = " --feature-gates NodeRepair=true";
    fault("2025-06-01T11:50:00Z");
    says("", "turn on NodeRepair");
    says(on, "is unhealthy, but stays: its condition KernelReady has until 2025-06-01T12:20:00Z to pass");
    fault("2025-06-01T11:00:00Z");
    says(on, "is unhealthy, and nothing keeps it");
    stage.set("Node", "node-a", "/metadata/annotations", json!({"karpenter.sh/do-not-repair": "true"}));
    says(on, "kubectl annotate node node-a karpenter.sh/do-not-repair-");
}

#[test]
fn drain_that_waits_for_a_surge_says_so() {
    let stage = Stage::karpenter();
    let closed = "/metadata/labels/node.kubernetes.io~1exclude-from-external-load-balancers";
    stage.set("NodePool", "default", "/metadata/annotations", json!({"joiner.sh/evict-surge": "true"}));
    stage.set("NodeClaim", "default-b", "/metadata/deletionTimestamp", json!("2025-06-01T11:59:00Z"));
    stage.set("NodeClaim", "default-b", "/metadata/finalizers", json!(["karpenter.sh/termination"]));
    stage.set("Node", "node-b", "/spec/taints", json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]));
    stage.set("Node", "node-b", closed, json!("karpenter"));
    stage.set("Pod", "web-2", "/metadata/annotations", json!({"joiner.sh/surge": "2025-06-01T11:59:00Z"}));
    for arguments in ["explain node node-b", "explain pod web-2", "top"] {
        let outcome = stage.joiner(arguments);
        assert!(outcome.out.contains("until 2025-06-01T12:19:00Z (joiner.sh/evict-surge)"), "{outcome:#?}");
    }
}

#[test]
fn explain_names_the_soak_that_holds_an_image_back() {
    let stage = Stage::karpenter();
    let note = "joiner.sh/image-min-age holds ami-2 back until 2025-06-05T00:00:00Z, and ami-1 is used";
    let condition = |kind, message| {
        let time = "2025-06-01T00:00:00Z";
        json!({"type": kind, "status": "True", "reason": kind, "message": message, "lastTransitionTime": time})
    };
    let conditions = json!([condition("AMIsReady", note), condition("Ready", "")]);
    stage.set("EC2NodeClass", "default", "/status/conditions", conditions);
    for arguments in ["explain nodepool default", "explain node node-a"] {
        let outcome = stage.joiner(arguments);
        assert!(outcome.out.contains(note), "{outcome:#?}");
    }
}

#[test]
fn explain_names_the_reclaimed_spot_that_a_pool_avoids() {
    let stage = Stage::karpenter();
    let facts = json!([[{"reclaimed": {"instanceType": "m5.large", "zone": "eu-west-1a", "minutes": 15}}, 600]]);
    let annotations = json!({"joiner.sh/member": "joiner-0", "joiner.sh/facts": facts.to_string()});
    stage.objects.lock().unwrap().push(json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "joiner-0", "namespace": "kube-system", "annotations": annotations},
        "spec": {"holderIdentity": "joiner-0_joiner-1", "renewTime": format!("{:.6}", jiff::Timestamp::now())},
    }));
    let is_named = || stage.joiner("explain nodepool batch").out.contains("reclaimed left out m5.large in eu-west-1a");
    assert!(!is_named());
    stage.set("NodePool", "batch", "/metadata/annotations", json!({"joiner.sh/spot-avoid-reclaimed": "true"}));
    assert!(is_named());
}

#[test]
fn explain_names_the_commitment_that_a_node_is_bought_to_fill() {
    let stage = Stage::karpenter();
    let commitment = json!({"joiner.sh/commitment-big": "reserved-instances type=m5.24xlarge count=1"});
    let on_demand = json!([{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}]);
    stage.objects.lock().unwrap().retain(|object| object["metadata"]["name"] != "batch-e");
    stage.set("NodePool", "batch", "/metadata/annotations", commitment);
    stage.set("NodePool", "batch", "/spec/template/spec/requirements", on_demand);
    stage.set("Pod", "giant-1", "/spec/tolerations", json!([{"operator": "Exists"}]));
    let outcome = stage.joiner("explain pod giant-1");
    assert!(outcome.out.contains("bought to fill joiner.sh/commitment-big"), "{outcome:#?}");
}

#[test]
fn explain_names_the_nodes_that_are_replaced_to_make_room_for_a_daemon() {
    let stage = Stage::karpenter();
    let spec = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "200m"}}}]});
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent"});
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-a"]}]});
    let mut tied = spec.clone();
    tied["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] =
        json!([term]);
    stage.objects.lock().unwrap().extend([
        json!({
            "kind": "DaemonSet",
            "metadata": {"name": "agent", "namespace": "shop"},
            "spec": {"template": {"spec": spec}},
        }),
        json!({
            "kind": "Pod",
            "metadata": {"name": "agent-1", "namespace": "shop", "ownerReferences": [owner]},
            "spec": tied,
            "status": {"phase": "Pending", "conditions": [refused]},
        }),
    ]);
    stage.set("Node", "node-a", "/metadata/labels/karpenter.k8s.aws~1ec2nodeclass", json!("default"));
    for arguments in ["explain pod agent-1", "doctor"] {
        let out = stage.joiner(arguments).out;
        assert!(out.contains("agent-1") && out.contains("too full"), "{out}");
    }
    let ours =
        json!({"karpenter.sh/nodepool-hash-version": "joiner-1", "joiner.sh/daemons-since": "2025-06-01T11:00:00Z"});
    stage.set("NodePool", "default", "/metadata/annotations", ours);
    stage.set("Pod", "agent-1", "/metadata/creationTimestamp", json!("2025-06-01T11:30:00Z"));
    for arguments in ["explain pod agent-1", "explain node node-a"] {
        let out = stage.joiner(arguments).out;
        assert!(out.contains("node-a") && out.contains("DaemonSet shop/agent") && out.contains("Drift"), "{out}");
    }
}

#[test]
fn explain_gives_an_option_as_the_reason_when_it_is_one() {
    let cases = [
        ("budget-nodes-per-hour", "0", "node node-c"),
        ("expire-after", "24h", "node node-a"),
        ("eviction-price", "$50", "node node-b"),
        ("consolidate-min-age", "240h", "node node-b"),
        ("limit-group-max", "nodes=4", "pod giant-1"),
        ("spot-replace-on-advice", "true", "node node-a"),
    ];
    for (option, value, subject) in cases {
        let (stage, annotation) = (Stage::karpenter(), format!("joiner.sh/{option}"));
        let mut annotations = json!({"joiner.sh/limit-group": "all"});
        annotations[annotation.as_str()] = value.into();
        stage.set("NodePool", "default", "/metadata/annotations", annotations);
        stage.set(
            "NodeClaim",
            "default-a",
            "/metadata/annotations/joiner.sh~1rebalance-advised",
            json!("2025-06-01T11:59:00Z"),
        );
        if subject == "pod giant-1" {
            stage.set("Pod", "giant-1", "/spec/containers/0/resources/requests/cpu", json!("7"));
        }
        let reasons = stage.joiner(&format!("explain {subject} -o json")).json()["reasons"].to_string();
        assert!(reasons.contains(&annotation), "{annotation}: {reasons}");
    }
}

#[test]
fn missing_things_have_their_own_codes_and_hints() {
    let stage = Stage::karpenter();
    let outcomes = [
        stage.joiner("--context other explain pod web-1"),
        stage.joiner("explain nodepool defualt"),
        stage.joiner("top --context nowhere"),
    ];
    assert_snapshot!(outcomes.map(|outcome| outcome.transcript()).join("\n"));
    assert_eq!(joiner("top").code, 3);
}

#[test]
fn leader_is_still_seen_when_judging_a_later_time() {
    let stage = Stage::karpenter();
    let outcome = finish(command("top -o json --at 2999-01-01T00:00:00Z --kubeconfig").arg(stage.kubeconfig()), "");
    assert_eq!(outcome.json()["controller"], "Karpenter");
}

#[test]
fn cluster_is_found_and_timed_as_by_kubectl() {
    let stage = Stage::karpenter();
    let files = format!("/no-such-kubeconfig:{}", stage.kubeconfig().display());
    let outcome = finish(command("top --request-timeout 20").env("KUBECONFIG", files), "");
    assert_eq!(outcome.code, 0, "{outcome:?}");
}

#[test]
fn top_prints_once_in_a_pipe() {
    let stage = Stage::karpenter();
    stage.set("NodeClaim", "default-b", "/metadata/deletionTimestamp", json!("2025-06-01T11:59:00Z"));
    assert_snapshot!(stage.joiner("top").transcript());
}

#[test]
fn doctor_says_how_to_fix_each_failure() {
    let stage = Stage::karpenter();
    let condition = |kind| {
        let (why, time) = ("no subnet matches", "2025-06-01T00:00:00Z");
        json!({"type": kind, "status": "False", "reason": "SubnetsNotFound", "message": why, "lastTransitionTime": time})
    };
    assert_eq!(stage.joiner("doctor").code, 0);
    stage.set("EC2NodeClass", "default", "/status/conditions", json!([condition("SubnetsReady"), condition("Ready")]));
    stage.set("CustomResourceDefinition", "nodeclaims.karpenter.sh", "/spec/versions/0/name", json!("v1beta1"));
    stage.objects.lock().unwrap().retain(|object| object["kind"] != "Lease");
    assert_snapshot!(stage.joiner("doctor --no-aws").transcript());
}

#[test]
fn doctor_fails_under_karpenter_for_what_would_break_the_swap() {
    let (env, args) = ("/spec/template/spec/containers/0/env", "/spec/template/spec/containers/0/args");
    let set = |name, value| json!([{"name": name, "value": value}]);
    let since = |kind| json!({"type": kind, "status": "True", "reason": "", "message": "", "lastTransitionTime": "2025-06-01T11:00:00Z"});
    let kubelet = json!({"compatibility.karpenter.sh/v1beta1-kubelet-conversion": r#"{"maxPods":20}"#});
    let mut faults = vec![
        ("Deployment", "karpenter", env, set("BATCH_MAX_DURATION", "10"), "BATCH_MAX_DURATION: expected a duration"),
        ("Deployment", "karpenter", env, set("LOG_LEVEL", "warn"), "LOG_LEVEL: expected one of debug, info, error"),
        ("Deployment", "karpenter", env, set("DISABLE_LEADER_ELECTION", "1"), "both controllers would act"),
        ("Deployment", "karpenter", args, json!(["--disable-leader-election"]), "both"),
        ("Deployment", "karpenter", args, json!(["--metrics-port", "8081"]), "both are 8081"),
        ("Deployment", "karpenter", env, set("LOG_LEVEL", "info"), "(CLUSTER_NAME) must be"),
        ("NodePool", "batch", "/metadata/annotations", kubelet, "would lose the kubelet settings"),
        ("NodePool", "batch", "/spec/limits", json!({"cpu": "lots"}), "NodePool batch"),
        ("NodeClaim", "default-a", "/status/conditions", json!([since("Launched"), since("Registered")]), "end node-a"),
    ];
    if cfg!(feature = "aws") {
        let tags = (0..44).map(|index| (format!("tag-{index}"), "")).collect();
        faults.push(("EC2NodeClass", "default", "/spec/tags", tags, "43"));
        faults.push(("EC2NodeClass", "default", "/spec/userData", json!("echo ready\n".repeat(2000)), "16384"));
    }
    for (kind, name, pointer, value, cause) in faults {
        let stage = Stage::karpenter();
        stage.set(kind, name, pointer, value);
        let outcome = stage.joiner("doctor --no-aws -o json");
        let checks = outcome.json()["checks"].as_array().unwrap().clone();
        let mut failures = checks.iter().filter(|it| it["area"] == "swap" && it["status"] == "failure");
        assert!(failures.any(|it| it["message"].as_str().unwrap().contains(cause)), "{cause}: {}", outcome.out);
        assert_eq!(outcome.code, 1);
    }
}

#[test]
fn doctor_does_not_miss_a_cluster_name_that_it_cannot_see() {
    let (stage, env) = (Stage::karpenter(), "/spec/template/spec/containers/0/env");
    let referred = json!([{"name": "CLUSTER_NAME", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}]);
    stage.set("Deployment", "karpenter", env, referred);
    let out = stage.joiner("doctor --no-aws").out;
    assert!(!out.contains("would not start") && out.contains("not all of Karpenter's settings"), "{out}");
}

#[test]
fn doctor_asks_for_the_rights_of_a_surge_once_a_pool_opts_in() {
    let stage = Stage::karpenter();
    stage.set("Deployment", "karpenter", "/spec/template/spec/containers/0/image", json!("joiner"));
    assert!(!stage.joiner("doctor --no-aws").out.contains("surge"));
    stage.set("NodePool", "default", "/metadata/annotations", json!({"joiner.sh/evict-surge": "true"}));
    let out = stage.joiner("doctor --no-aws").out;
    assert!(out.contains("create/patch pods") && out.contains("surge.enabled=true"), "{out}");
}

#[test]
fn names_from_the_cluster_stay_text_and_nothing_is_written() {
    let stage = Stage::karpenter();
    stage.set("Pod", "giant-1", "/metadata/ownerReferences/0/name", json!("<script>\u{1b}[2J\u{202e}"));
    for arguments in ["plan --cluster", "plan --cluster --html", "top", "explain pod giant-1"] {
        let out = stage.joiner(arguments).out;
        assert!(out.contains("script") && !out.contains(['\u{1b}', '\u{202e}']), "{arguments}: {out}");
        assert_eq!(out.contains("<script>"), !arguments.contains("html"));
    }
    assert!(stage.requests.lock().unwrap().iter().all(|(method, _)| method == Method::GET));
}

#[cfg(feature = "aws")]
#[test]
fn doctor_names_the_calls_that_aws_refuses_and_a_queue_that_is_missing() {
    use axum::http::{HeaderMap, StatusCode};

    use crate::stage::serve;

    let aws = serve(axum::Router::new().fallback(async |headers: HeaderMap, body: String| {
        let of_ec2 = |code| format!("<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>");
        let target = headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
        match () {
            () if body.contains("DescribeSubnets") => (StatusCode::FORBIDDEN, of_ec2("UnauthorizedOperation")),
            () if body.contains("DryRun=true") => (StatusCode::PRECONDITION_FAILED, of_ec2("DryRunOperation")),
            () if body.contains("InstanceProfile") => (
                StatusCode::FORBIDDEN,
                "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>".into(),
            ),
            () if target.contains("SQS") => (StatusCode::BAD_REQUEST, r#"{"__type":"QueueDoesNotExist"}"#.into()),
            () => (StatusCode::OK, "{}".into()),
        }
    }));
    let stage = Stage::karpenter();
    let mut command = stage.command("doctor --interruption-queue notices");
    command.envs([("AWS_ENDPOINT_URL", aws.as_str()), ("AWS_REGION", "eu-west-1")]);
    let without_keys = finish(&mut command, "");
    assert!(without_keys.code == 0 && without_keys.out.contains("AWS cannot be asked"), "{without_keys:#?}");
    let outcome = finish(command.envs([("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")]), "");
    assert_snapshot!(outcome.transcript().split_once("Fix: joiner explain nodepool batch\n").unwrap().1);
}

#[test]
fn a_cluster_that_no_proxy_names_is_reached_directly() {
    let stage = Stage::karpenter();
    let proxy = [("HTTPS_PROXY", "http://127.0.0.1:1"), ("NO_PROXY", "127.0.0.0/8")];
    let outcome = finish(stage.command("top").envs(proxy), "");
    assert_eq!((outcome.code, outcome.out), (0, stage.joiner("top").out));
}
