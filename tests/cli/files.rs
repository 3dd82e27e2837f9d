//! Files as people have them.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::plan::{POOL, workload};
use crate::stage::{joiner, plan};

fn clean() -> String {
    POOL.to_owned() + &workload("Deployment", "web", "replicas: 3", "1")
}

fn objects() -> Vec<Value> {
    serde_saphyr::from_multiple(&clean()).unwrap()
}

/// As `kubectl get nodepools,all -o yaml` has them.
fn from_the_server() -> String {
    let mut items = objects();
    for item in &mut items {
        let more = json!({"uid": "1", "creationTimestamp": null, "managedFields": [{"fieldsV1": {"f:spec": {}}}]});
        item["metadata"].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        item["status"] = json!({"conditions": [{"type": "Ready", "status": "False"}]});
    }
    let owned_by = |kind: &str, name: &str| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"}]);
    let mut set = items[1].clone();
    (set["kind"], set["metadata"]) =
        ("ReplicaSet".into(), json!({"name": "web-f00", "ownerReferences": owned_by("Deployment", "web")}));
    let metadata = json!({"name": "web-f00-a", "ownerReferences": owned_by("ReplicaSet", "web-f00")});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": set["spec"]["template"]["spec"]});
    items.extend([set, pod]);
    serde_saphyr::to_string(&json!({"apiVersion": "v1", "kind": "List", "items": items})).unwrap()
}

#[test]
fn every_form_gives_the_plan_of_the_clean_file() {
    let unrelated = "---\n{apiVersion: v1, kind: Service}\n---\n{apiVersion: networking.k8s.io/v1, kind: Ingress}\n";
    let anchors = clean()
        .replace("matchLabels: {", "matchLabels: &labels {")
        .replace("{labels: {app: web}}", "{labels: {<<: *labels}}");
    let utf16 = format!("\u{feff}{}", clean()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        ("empty documents", format!("---\n---\n# nothing\n---\n{}---\n...\n", clean())),
        ("CRLF", clean().replace('\n', "\r\n")),
        ("byte-order marks", format!("\u{feff}{}", clean().replace("---", "\u{feff}---"))),
        (
            "a List in JSON",
            format!("{:#}", json!({"kind": "List", "apiVersion": "v1", "items": objects()})).replace("  ", "\t"),
        ),
        ("a JSON array", json!(objects()).to_string()),
        ("JSON values in a row", objects().iter().map(|object| format!("{object:#}\n")).collect()),
        ("anchors", anchors),
        ("unrelated kinds", clean() + unrelated),
        ("the same twice", format!("{0}---{0}", clean())),
        ("kubectl get", from_the_server()),
    ];
    let expected = plan("-o json", clean());
    assert_eq!(expected.json()["summary"]["nodes"], 3);
    for (form, bytes) in texts.map(|(form, text)| (form, text.into_bytes())).into_iter().chain([("UTF-16", utf16)]) {
        assert_eq!(plan("-o json", bytes).transcript(), expected.transcript(), "{form}");
    }
}

#[test]
fn every_mistake_is_named_with_its_file_line_and_field() {
    assert_snapshot!(joiner("plan -f tests/cli/fixtures/mistakes.yaml").transcript());
}

#[test]
fn input_that_cannot_be_read_is_refused_with_the_cause() {
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let cases = [
        ("kind: Pod\nmetadata:\n  name: {{ .Values.name }}\n".into(), "<stdin>:3: this is an unrendered template"),
        ("{{- if .Values.on }}\nkind: Pod\n{{- end }}\n".into(), "<stdin>:1: this is an unrendered template"),
        ("kind: Pod\nmetadata:\n  name: a\n name: b\n".into(), "<stdin>:4: this is not valid YAML"),
        ("kind: Pod\nspec: {}\nkind: Pod\n".into(), "<stdin>:3: \"kind\" is already set on line 1; is a --- missing?"),
        ("kind:\u{a0}Pod\nspec: {}\n".into(), "line 1 has a no-break space"),
        ("{apiVersion: v1, kind: Ｐｏｄ}".into(), "kind: may hold only ASCII"),
        ("replicas: 3\n".into(), "<stdin>:1: this is not a Kubernetes object"),
        ("# nothing\n".into(), "<stdin> holds no Kubernetes objects"),
        ("[".repeat(100_000), "past the limit of 100 levels"),
        (format!("a0: &a0 x\n{laughs}"), "aliases expand past the limit of 32 MiB"),
        (" ".repeat(65 << 20), "larger than the limit of 64 MiB"),
        (workload("Deployment", "web", "replicas: 2000000000", "1"), "past the limit of 150000 pods"),
    ];
    for (input, cause) in cases {
        let outcome = plan("", &input);
        assert!(outcome.code == 2 && outcome.out.is_empty() && outcome.err.contains(cause), "{cause}: {outcome:?}");
    }
    assert!(joiner("plan -f nowhere.yaml").err.contains("cannot read nowhere.yaml"));
}

#[test]
fn empty_pipe_is_refused_beside_other_files_too() {
    let outcome = plan("-f config/samples/nodepool.yaml", "");
    assert!(outcome.code == 2 && outcome.err.contains("<stdin> holds no Kubernetes objects"), "{outcome:?}");
}

#[test]
fn broken_rule_is_named_beside_a_mistake_elsewhere() {
    let pool = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: a}, spec: {weight: 0, template: {spec: {
        nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default},
        requirements: [{key: a, operator: Exists}, {key: b, operator: Gt, values: [x]}]}}}}";
    let err = plan("", pool).err;
    assert!(err.contains("spec.weight: must be at least 1, and is 0"), "{err}");
    assert!(err.contains("requirements[1]: operators Gt, Lt, Gte and Lte need exactly one integer"), "{err}");
}

#[test]
fn class_is_judged_by_the_rules_of_its_crd() {
    let class = include_str!("../../config/samples/ec2nodeclass.yaml");
    let cases = [
        ("instanceProfile: both", "spec: exactly one of role and instanceProfile must be set"),
        ("amiFamily: Bottlerocket", "amiFamily must be Custom or the family of the alias"),
        (
            "tags: {a: b, kubernetes.io/cluster/x: owned}",
            "spec.tags[\"kubernetes.io/cluster/x\"]: tags that start with",
        ),
        ("kubelet: {kubeReserved: {gpu: '1'}}", "the valid keys are"),
        ("kubelet: {imageGCHighThresholdPercent: 1, imageGCLowThresholdPercent: 2}", "must be greater than"),
        ("networkInterfaces: [{networkCardIndex: 1, deviceIndex: 0, interfaceType: interface}]", "card 0, device 0"),
    ];
    for (addition, complaint) in cases {
        let outcome = plan("", format!("{class}  {addition}\n"));
        assert!(outcome.code == 2 && outcome.err.contains(complaint), "{addition}: {outcome:?}");
    }
    let valid = "  amiFamily: AL2023
  tags: {team: a}
  kubelet: {kubeReserved: {cpu: 100m}, evictionSoft: {memory.available: 5%}, evictionSoftGracePeriod: {memory.available: 1m}}
  blockDeviceMappings: [{deviceName: /dev/xvda, rootVolume: true, ebs: {volumeSize: 50Gi}}]
  networkInterfaces: [{networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}]";
    assert_eq!(plan("", class.to_owned() + valid).err, "");
}
