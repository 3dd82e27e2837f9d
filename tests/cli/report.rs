//! `joiner report`: its verdicts, its forms and its sources.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde_json::{Value, json};

use crate::stage::{Outcome, Stage, command, finish, joiner, serve};

/// Two days in which nothing differed. Every name holds `acme`.
fn clean() -> Value {
    let sample = |hour: usize| {
        let joiner = if hour < 2 { 11.0 } else { 6.0 + (hour % 24 / 12) as f64 * 2.0 };
        let at = format!("2025-06-{:02}T{:02}:00:00Z", 1 + hour / 24, hour % 24);
        json!({"at": at, "karpenter": 10.0, "joiner": joiner})
    };
    json!({
        "kind": "Report", "version": "0.1.0", "cluster": "acme-prod",
        "since": "2025-06-01T00:00:00Z", "until": "2025-06-03T00:00:00Z",
        "blindSeconds": 0,
        "pools": [{"name": "acme-web", "nodes": 40, "nodesCompared": 52, "launchesCompared": 12, "dryRunsPassed": 5}],
        "mismatches": [], "gaps": [],
        "replacements": [{
            "node": "ip-acme-1", "pool": "acme-web", "instanceType": "m5.4xlarge", "reason": "Underutilized",
            "message": "acme has a cheaper place", "pods": 7, "alreadyDrifted": false,
        }],
        "fleets": {
            "karpenter": {"nodes": 40, "spotNodes": 0, "hourly": 10.0, "spent": 480.0, "evictions": 310},
            "joiner": {"nodes": 44, "spotNodes": 0, "hourly": 8.0, "spent": 346.0, "evictions": 120},
            "history": (0..48).map(sample).collect::<Vec<_>>(),
        },
    })
}

fn mismatch(check: &str, blocks: bool, field: &str, item: Option<&str>, values: [&str; 2]) -> Value {
    json!({
        "check": check, "blocks": blocks, "kind": "EC2NodeClass", "name": "acme-class", "field": field, "item": item,
        "joiner": values[0], "found": values[1], "instanceType": "m5.large", "nodeCount": 2,
        "nodes": ["ip-acme-2", "ip-acme-1"],
    })
}

fn with(mut findings: Value, pointer: &str, value: Value) -> Value {
    *findings.pointer_mut(pointer).unwrap() = value;
    findings
}

fn troubled() -> Value {
    let mismatches = json!([
        mismatch("allocatable", false, "memory", None, ["7000Mi", "6850Mi"]),
        mismatch("image", true, "image", None, ["ami-acme2", "ami-acme1"]),
        mismatch("user-data", true, "kubelet --node-labels", Some("acme.com/centre"), ["4711", "<b>acme\u{1b}[2J"]),
        mismatch("launch-template", true, "instanceProfile", None, ["111122223333", "10.1.2.3"]),
    ]);
    let gaps = json!([{"kind": "dry-runs", "detail": "RunInstances failed: arn:aws:iam::111122223333:role/acme"}]);
    with(with(clean(), "/mismatches", mismatches), "/gaps", gaps)
}

fn report(flags: &str, findings: &Value) -> Outcome {
    finish(&mut command(&format!("report --from - {flags}")), findings.to_string())
}

#[test]
fn text_gives_the_verdict_the_fixes_and_a_chart() {
    insta::assert_snapshot!(report("", &troubled()).transcript());
}

#[test]
fn exit_status_tells_the_verdict() {
    let warned = with(clean(), "/mismatches", json!([troubled()["mismatches"][0]]));
    let young = with(clean(), "/until", json!("2025-06-01T03:00:00Z"));
    for (flags, findings, verdict, code) in [
        ("--strict", clean(), "Ready", 0),
        ("", warned.clone(), "Ready", 0),
        ("--strict", warned, "Ready", 1),
        ("", troubled(), "NotReady", 1),
        ("--min-watch 200h", troubled(), "NotReady", 1),
        ("--accept image,user-data", troubled(), "NotReady", 1),
        ("--accept image,user-data,launch-template", troubled(), "Ready", 0),
        ("", young.clone(), "TooEarly", 5),
        ("--min-watch 2h", young, "Ready", 0),
        ("", with(clean(), "/pools/0/launchesCompared", json!(0)), "TooEarly", 5),
        ("", with(clean(), "/pools", json!([])), "TooEarly", 5),
        ("", with(clean(), "/gaps", json!([{"kind": "cluster"}])), "TooEarly", 5),
    ] {
        let outcome = report(&format!("-o json {flags}"), &findings);
        assert_eq!(
            (outcome.json()["verdict"].as_str(), outcome.code),
            (Some(verdict), code),
            "{flags}: {}",
            outcome.out
        );
    }
}

#[test]
fn a_pool_without_a_launch_is_awaited_if_it_has_nodes_and_else_not_checked() {
    let with_pool_of = |nodes: usize| {
        let gpu =
            json!({"name": "acme-gpu", "nodes": nodes, "nodesCompared": 0, "launchesCompared": 0, "dryRunsPassed": 0});
        with(clean(), "/pools", json!([clean()["pools"][0], gpu]))
    };
    let busy = report("", &with_pool_of(1));
    assert!(busy.code == 5 && busy.out.contains("NodePool acme-gpu"), "{busy:?}");
    let idle = report("--strict", &report("-o json", &with_pool_of(0)).json());
    assert!(idle.code == 1 && idle.out.starts_with("Ready to swap, with 1 thing not checked"), "{idle:?}");
    assert!(idle.out.contains("acme-gpu") && !report("--redact", &with_pool_of(0)).out.contains("acme"));
}

#[test]
fn blind_time_counts_neither_as_watched_nor_in_the_rate() {
    let found = report("-o json", &with(clean(), "/blindSeconds", json!(46 * 3600))).json();
    assert_eq!((&found["verdict"], found["saving"]["hourly"].as_f64()), (&json!("TooEarly"), Some(67.0)));
}

#[test]
fn json_has_the_saving_and_can_be_read_again() {
    let saved = report("-o json", &troubled()).json();
    assert_eq!(saved["saving"], json!({"percent": 27.916667, "hourly": 2.791667, "monthly": 2037.916667}));
    assert!(saved["mismatches"][0]["fix"].as_str().unwrap().starts_with("Pin the alias"));
    assert_eq!(report("", &saved).out, report("", &troubled()).out);
}

#[test]
fn a_dearer_fleet_and_an_empty_one_are_said_plainly() {
    let dearer = with(clean(), "/fleets/joiner/spent", json!(528.0));
    assert!(report("", &dearer).out.contains("would have cost 10.0% more"));
    let empty = with(with(clean(), "/fleets/karpenter/spent", json!(0)), "/fleets/history", json!([]));
    let empty = with(empty, "/until", clean()["since"].clone());
    for form in ["text", "html"] {
        let said = report(&format!("-o {form}"), &empty).out;
        assert!(said.contains("No node has cost anything yet") && !said.contains("NaN"), "{said}");
    }
}

#[test]
fn page_loads_nothing_and_escapes_every_value() {
    let page = report("-o html", &troubled()).out;
    assert!(
        page.contains("Not ready to swap") && page.contains("<polyline") && page.contains("&lt;b&gt;acme"),
        "{page}"
    );
    for banned in ["<script", "src=", "href=", "url(", "@import", "<b>acme", "\u{1b}"] {
        assert!(!page.contains(banned), "{banned}");
    }
}

#[test]
fn redacted_forms_hold_no_name_or_id_and_keep_the_figures() {
    for form in ["wide", "json", "yaml", "html"] {
        let Outcome { code, out, .. } = report(&format!("--redact -o {form}"), &troubled());
        for secret in ["acme", "111122223333", "10.1.2.3", "4711"] {
            assert!(!out.contains(secret), "{form} has {secret}: {out}");
        }
        assert!(
            code == 1 && out.contains("6850Mi") && out.contains("m5.large") && out.contains("ec2nodeclass-1"),
            "{out}"
        );
    }
    let json = report("--redact -o json", &troubled()).json();
    assert_eq!(json["mismatches"][0]["nodes"][1], json["replacements"][0]["node"]);
}

#[test]
fn a_redacted_report_drops_the_message_of_an_object() {
    let object = mismatch("object", true, "ClusterCIDRResolutionFailed", None, ["arn:aws:iam::1:role/acme", ""]);
    let out = report("--redact -o json", &with(clean(), "/mismatches", json!([object]))).out;
    assert!(out.contains("ClusterCIDRResolutionFailed") && !out.contains("acme"), "{out}");
}

#[test]
fn it_finds_the_shadows_pod_and_reads_it_through_the_api_server() {
    let stage = Stage::karpenter();
    let ask = || finish(command("report").env("KUBECONFIG", stage.kubeconfig()), "");
    stage.objects.lock().unwrap().retain(|object| object["kind"] != "Pod");
    let missing = ask();
    assert!(missing.code == 4 && missing.err.contains("shadow.enabled"), "{missing:?}");

    let ports = json!([{"name": "http", "containerPort": 8081}, {"name": "http-metrics", "containerPort": 9090}]);
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shadow-0", "namespace": "watch"},
        "spec": {"containers": [{"name": "controller", "ports": ports}]}, "status": {"phase": "Running"},
    });
    stage.objects.lock().unwrap().extend([pod, clean()]);
    assert!(ask().out.starts_with("Ready to swap."));
    let requests = stage.requests.lock().unwrap();
    assert_eq!(requests.last().unwrap().1, "/api/v1/namespaces/watch/pods/shadow-0:9090/proxy/shadow");
}

#[test]
fn a_url_may_leave_the_path_out_and_each_bad_source_is_named() {
    let early = async || (StatusCode::SERVICE_UNAVAILABLE, "the shadow has yet to read");
    let url = serve(Router::new().route("/shadow", get(async || clean().to_string())).route("/early", get(early)));
    assert_eq!(joiner(&format!("report --from {url}")).code, 0);
    for (source, code, words) in [
        (format!("{url}early"), 3, "has yet to read"),
        (format!("{url}metrics"), 3, "not in shadow mode"),
        ("no-such-file".into(), 2, "cannot read no-such-file"),
        ("Cargo.toml".into(), 2, "Cargo.toml does not hold a shadow's findings"),
    ] {
        let outcome = joiner(&format!("report --from {source}"));
        assert!(outcome.code == code && outcome.err.contains(words), "{outcome:?}");
    }
}
