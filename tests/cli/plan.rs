//! `joiner plan -f`, with no cluster.

use std::fs;
use std::process::Stdio;

use insta::assert_snapshot;
use serde_json::json;
use tempfile::TempDir;

use crate::stage::{command, finish, joiner, plan};

/// Buys only m5.large, on demand.
pub const POOL: &str = "
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
";

pub fn workload(kind: &str, name: &str, spec: &str, cpu: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: {kind}
metadata: {{name: {name}}}
spec:
  {spec}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec: {{containers: [{{name: app, resources: {{requests: {{cpu: {cpu}}}}}}}]}}
"
    )
}

#[test]
fn samples_get_the_plan_that_the_readme_shows() {
    let outcome = joiner("plan -f config/samples");
    let readme = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md")).unwrap();
    assert!(readme.contains(&outcome.out), "the README should show:\n{}", outcome.out);
    assert_eq!(outcome.code, 0);
}

#[test]
fn every_sample_is_accepted_alone() {
    for folder in ["config/samples", "config/samples/overlay", "config/samples/options"] {
        let folder = format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"));
        for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
            let outcome = finish(command("plan -f").arg(&file), "");
            assert!(outcome.code == 0 && !outcome.out.contains("is ignored"), "{}: {outcome:#?}", file.display());
        }
    }
}

#[test]
fn pitfalls_are_warned_of_and_a_pod_that_does_not_fit_fails_the_plan() {
    assert_snapshot!(joiner("plan -f tests/cli/fixtures/pitfalls.yaml").transcript());
}

#[test]
fn json_has_its_documented_shape_and_yaml_says_the_same() {
    let json = joiner("plan -f tests/cli/fixtures/pitfalls.yaml -o json");
    let yaml = joiner("plan -f tests/cli/fixtures/pitfalls.yaml -o yaml");
    assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&yaml.out).unwrap(), json.json());
    assert_snapshot!(json.out);
}

#[test]
fn overlay_shows_beside_the_list_price() {
    assert_snapshot!(joiner("plan -f config/samples/overlay -o wide").transcript());
}

/// Thirty pods, in a pool that may buy any type.
fn thirty(requests: &str, class: &str) -> serde_json::Value {
    let pool = POOL.split("        - {key: node.kubernetes.io").next().unwrap_or_default();
    let class = format!(
        "---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {{name: default}}
spec:
  role: node
  amiSelectorTerms: [{{alias: al2023@latest}}]
  subnetSelectorTerms: [{{id: subnet-1}}]
  securityGroupSelectorTerms: [{{id: sg-1}}]
  {class}
"
    );
    plan("-o json", pool.to_owned() + &class + &workload("Deployment", "web", "replicas: 30", requests)).json()
}

fn types(report: &serde_json::Value) -> Vec<&str> {
    report["nodes"].as_array().unwrap().iter().map(|node| node["instanceType"].as_str().unwrap()).collect()
}

#[test]
fn bill_has_its_parts_and_large_disks_make_for_one_node() {
    let class = "associatePublicIPAddress: true
  blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 100Gi, volumeType: gp3}}]";
    let report = thirty("1, memory: 1792Mi", class);
    assert_eq!(types(&report), ["c6g.8xlarge"]);
    let (summary, bill) = (&report["summary"], &report["summary"]["bill"]);
    assert_eq!([&summary["hourlyCost"], &bill["instances"]], [1.088; 2]);
    assert_eq!([&bill["disks"], &bill["addresses"], &bill["hourly"]], [0.010959, 0.005, 1.103959]);
}

#[test]
fn only_light_pods_get_burstable_types() {
    let (busy, light) = (thirty("750m, memory: 1Gi", ""), thirty("20m, memory: 256Mi", ""));
    assert!(types(&busy).iter().all(|name| !name.starts_with('t')), "{:?}", types(&busy));
    assert!(types(&light).iter().any(|name| name.starts_with('t')), "{:?}", types(&light));
}

#[test]
fn spot_is_said_to_be_a_best_case() {
    let says = |pool: String| plan("", pool + &workload("Deployment", "web", "", "1")).out.contains("best case");
    assert_eq!([POOL.to_owned(), POOL.replace("on-demand", "spot")].map(says), [false, true]);
}

#[test]
fn daemon_sets_take_their_room_on_every_node() {
    let web = POOL.to_owned() + &workload("Deployment", "web", "replicas: 4", "900m");
    let nodes = |input: &str| plan("-o json", input).json()["summary"]["nodes"].clone();
    assert_eq!([nodes(&web), nodes(&(web.clone() + &workload("DaemonSet", "agent", "", "500m")))], [2, 4]);
}

#[test]
fn stateful_set_is_planned_although_its_volumes_do_not_exist() {
    let input = workload("StatefulSet", "db", "volumeClaimTemplates: [{metadata: {name: data}}]", "1");
    let outcome = plan("", input);
    assert!(outcome.code == 0 && outcome.out.contains("taken to be EBS volumes"), "{outcome:?}");
}

#[test]
fn assumed_pools_serve_a_pod_that_needs_a_gpu() {
    let report = plan("-o json", workload("Deployment", "train", "", "1, nvidia.com/gpu: 1")).json();
    assert_eq!([&report["nodes"][0]["pool"], &report["nodes"][0]["capacityType"]], ["other", "on-demand"]);
}

#[test]
fn buffer_gets_room_and_commitments_are_counted() {
    let buffer = "---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: spare}
spec: {replicas: 2, scalableRef: {apiGroup: apps, kind: Deployment, name: web}}";
    let committed = "name: default, annotations: {joiner.sh/commitment-a: reserved-instances type=m5.large count=1}}";
    let input = POOL.replacen("name: default}", committed, 1) + &workload("Deployment", "web", "", "1") + buffer;
    let summary = plan("-o json", input).json()["summary"].clone();
    assert_eq!([&summary["nodes"], &summary["pods"], &summary["hourlyCovered"]], [&json!(3), &json!(3), &json!(0.096)]);
}

#[test]
fn static_pool_gets_its_replicas_and_no_sample_workload() {
    let summary = plan("-o json", POOL.to_owned() + "  replicas: 3").json()["summary"].clone();
    assert_eq!([&summary["nodes"], &summary["pods"]], [3, 0]);
}

#[test]
fn catalog_file_sets_the_prices_and_is_named() {
    let (folder, mut catalog) = (TempDir::new().unwrap(), joiner_cloud::CatalogFile::built_in("eu-west-1"));
    catalog.types.iter_mut().for_each(|listed| listed.on_demand = Some(2.0));
    let path = folder.path().join("catalog.json");
    fs::write(&path, catalog.to_json()).unwrap();
    let input = POOL.to_owned() + &workload("Deployment", "web", "", "1");
    let report = finish(command("plan -f - -o json --catalog").arg(&path), input).json();
    assert_eq!([&report["summary"]["monthlyCost"], &report["prices"]["file"]], [&json!(1460.0), &json!(path)]);
}

#[test]
fn context_without_cluster_is_not_taken_in_silence() {
    assert!(joiner("plan -f config/samples --context prod").out.contains("To start from \"prod\", add --cluster"));
}

#[test]
fn strict_fails_on_a_warning() {
    let input = workload("Deployment", "web", "", "0");
    assert_eq!([plan("", &input).code, plan("--strict", &input).code], [0, 1]);
}

#[test]
fn closed_pipe_is_no_failure() {
    for arguments in ["plan -f config/samples", "completion bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(arguments).stdin(Stdio::null()).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn plugin_goes_by_its_own_name_and_shells_get_completions() {
    use std::os::unix::process::CommandExt;
    assert!(finish(command("plan --help").arg0("/bin/kubectl-joiner"), "").out.contains("Usage: kubectl joiner plan"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(joiner(&format!("completion {shell}")).out.contains("max-drift"));
    }
}

#[test]
fn argo_rollouts_are_read_and_other_objects_that_may_make_pods_are_named() {
    let own = workload("Rollout", "canary", "replicas: 2", "1").replace("apps/v1", "argoproj.io/v1alpha1");
    let others = "---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: referring}
spec: {replicas: 3, workloadRef: {apiVersion: apps/v1, kind: Deployment, name: web, scaleDown: onsuccess}}
---
{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, metadata: {name: main}, spec: {}}
---
{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: db}, spec: {instances: 3}}
---
{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: web}, spec: {}}
---
{apiVersion: x.example/v9, kind: NodePool}
";
    let answer =
        plan("-o json", [POOL, &own, others, &workload("Deployment", "web", "replicas: 9", "1")].concat()).json();
    assert_eq!(answer["summary"]["pods"], 5);
    let left_out = answer["warnings"].as_array().unwrap().iter().filter(|it| it.to_string().contains("left out"));
    assert_eq!(left_out.map(|it| &it["object"]).collect::<Vec<_>>(), ["Prometheus main", "Cluster db"]);
    assert!(answer["assumptions"].to_string().contains("make no pods: NodePool, ServiceMonitor."), "{answer:#}");
}

#[test]
fn built_in_prices_are_not_passed_off_as_another_regions() {
    let answer = plan("--region sa-east-1 -o json", [POOL, &workload("Deployment", "web", "", "1")].concat()).json();
    assert_eq!([&answer["prices"]["region"], &answer["prices"]["pricesOf"]], ["sa-east-1", "us-east-1"]);
    assert!(answer["prices"]["description"].to_string().contains("for us-east-1, not for sa-east-1"));
}
