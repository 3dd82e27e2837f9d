use std::convert::Infallible;

use joiner_cloud::Cloud;
use joiner_cloud::simulated::{self, StartError};
use kube::client::Body;
use serde_json::{Value, json};

use crate::account::{cloud, request};

fn cluster(nodes: Value, claims: Value) -> kube::Client {
    let answer = move |request: http::Request<Body>| {
        let list = |items| json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": items});
        let body = match request.uri().path().rsplit('/').next() {
            Some("nodes") => list(&nodes),
            Some("nodeclaims") => list(&claims),
            _ => json!({"metadata": {}, "data": {"sold-out": "c6g.medium, not:quite:right"}}),
        };
        std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(body.to_string().into_bytes()))))
    };
    kube::Client::new(tower::service_fn(answer), "joiner")
}

#[tokio::test]
async fn real_instances_stop_it() {
    let id = "aws:///us-east-1a/i-0123456789abcdef0";
    let real = json!([{"metadata": {"name": "prod"}, "spec": {"providerID": id}, "status": {"providerID": id}}]);
    for (client, holder) in [(cluster(real.clone(), json!([])), "Node"), (cluster(json!([]), real), "NodeClaim")] {
        let refusal = simulated::start(&cloud(1), client, "joiner").await.err();
        assert!(
            matches!(refusal, Some(StartError::RealInstance { kind, name, .. }) if kind == holder && name == "prod")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn it_resumes_with_its_instances_and_the_good_orders() {
    let (before, after) = (cloud(1), cloud(2));
    let instances = before.launch(&request("a", 1)).await.unwrap().instances;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let nodes =
        json!([before.take_booted()[0], {"metadata": {"name": "kind"}, "spec": {"providerID": "kind://docker/1"}}]);
    assert!(simulated::start(&after, cluster(nodes, json!([])), "joiner").await.is_ok());
    assert_eq!(after.list().await.unwrap(), instances);
    assert_eq!(after.launch(&request("b", 1)).await.unwrap().instances[0].instance_type, "m6g.medium");
}
