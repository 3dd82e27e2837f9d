//! The fixes that are offered for a pod that fits nowhere. Each is applied, and the pod planned again.

use regex::Regex;
use serde_json::{Value, json};

use crate::stage::plan;

/// Pools `a`, `b` and `c`, each labelled and tainted for its team, and a Deployment of one pod.
fn teams(pod: Value) -> Vec<Value> {
    let pool = |name: &str| {
        let spec = json!({
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
            "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m5.large"]}],
            "taints": [{"key": "team", "value": name, "effect": "NoSchedule"}],
        });
        let spec = json!({"template": {"metadata": {"labels": {"team": name}}, "spec": spec}});
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec})
    };
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": pod});
    pod["spec"]["containers"] = json!([{"name": "web", "resources": {"requests": {"cpu": "1"}}}]);
    pod["spec"]["tolerations"] = json!([]);
    vec![pool("a"), pool("b"), pool("c"), pod]
}

fn fixes(objects: &[Value]) -> Vec<String> {
    let answer = plan("-o json", json!(objects).to_string()).json();
    let stuck = answer["unplaced"].as_array().unwrap().iter();
    stuck.flat_map(|it| serde_json::from_value::<Vec<String>>(it["advice"].clone()).unwrap()).collect()
}

/// Does what each sentence says, as a person would.
fn apply(objects: &mut [Value], fix: &str) {
    for step in fix.split(" And then: ") {
        let said = |pattern: &str| Regex::new(pattern).unwrap().captures(step);
        let spec = &mut objects[3]["spec"];
        if let Some(found) = said(r"add the toleration (\{.*\})") {
            spec["tolerations"].as_array_mut().unwrap().push(serde_saphyr::from_str(&found[1]).unwrap());
        } else if let Some(found) = said(r"have the pod select (\S+) In \[?(\w+)") {
            spec["nodeSelector"][&found[1]] = found[2].into();
        } else if let Some(found) = said(r"NodePool (\w+), name it in the pod's selector on (\S+)\.") {
            spec["nodeSelector"][&found[2]] = found[1].into();
        } else if let Some(found) = said(r"Raise spec.limits.(\w+) of NodePool (\w+)") {
            let pool = objects.iter_mut().find(|it| it["metadata"]["name"] == found[2]).unwrap();
            pool["spec"]["limits"][&found[1]] = "100".into();
        } else {
            panic!("the test cannot follow {step:?}");
        }
    }
}

#[test]
fn every_fix_that_is_offered_gets_the_pod_a_node() {
    let selecting = |key: &str, value: &str| teams(json!({"nodeSelector": {key: value}}));
    let mut limited = selecting("team", "b");
    limited[1]["spec"]["limits"] = json!({"cpu": "1"});
    let mut twice_tainted = selecting("karpenter.sh/nodepool", "c");
    twice_tainted[2]["spec"]["template"]["spec"]["taints"]
        .as_array_mut()
        .unwrap()
        .push(json!({"key": "gpu", "effect": "NoExecute"}));
    for (objects, offered, steps) in [
        (selecting("team", "b"), 1, 1),
        (teams(json!({})), 3, 1),
        (limited, 1, 2),
        (twice_tainted, 1, 2),
        (selecting("team", "d"), 3, 2),
        (selecting("karpenter.sh/nodepool", "d"), 3, 2),
    ] {
        let found = fixes(&objects);
        assert_eq!((found.len(), found[0].split(" And then: ").count()), (offered, steps), "{found:#?}");
        for fix in found {
            let mut fixed = objects.clone();
            apply(&mut fixed, &fix);
            let answer = plan("-o json", json!(fixed).to_string()).json();
            assert_eq!(answer["nodes"].as_array().map(Vec::len), Some(1), "after {fix:?}: {answer:#}");
        }
    }
}
