//! Gets a shadow's findings: from its pod through the API server, from a URL, or from a file.

use std::io::Read;

use anyhow::{Context, anyhow};
use axum::http::Request;
use joiner_planner::shadow::Findings;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Client, Config, ResourceExt};
use url::{Position, Url};

use crate::cluster::{ClusterArgs, ReadError};
use crate::output::Failure;

const LABEL: &str = "joiner.sh/shadow";
const PORT: &str = "http-metrics";
/// Far more than the findings of the largest cluster.
const LARGEST_FILE: u64 = 64 << 20;

pub async fn read(source: Option<&str>, cluster: &ClusterArgs) -> Result<Findings, Failure> {
    let (name, text) = match source {
        None => ("the shadow's answer", from_pod(cluster).await?),
        Some(url) if url.starts_with("http://") || url.starts_with("https://") => (url, from_url(url, cluster).await?),
        Some(path) => (path, from_file(path).with_context(|| format!("cannot read {path}")).map_err(Failure::input)?),
    };
    serde_json::from_str(&text).map_err(|error| {
        let hint = "which only a shadow of this version or `joiner report -o json` writes";
        Failure::input(anyhow!("{name} does not hold a shadow's findings, {hint}: {error}"))
    })
}

fn from_file(path: &str) -> std::io::Result<String> {
    let file: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    std::io::read_to_string(file.take(LARGEST_FILE))
}

async fn from_url(text: &str, cluster: &ClusterArgs) -> Result<String, Failure> {
    let url = Url::parse(text).with_context(|| format!("--from {text} is not a URL")).map_err(Failure::input)?;
    let path = if url.path() == "/" { Findings::PATH } else { &url[Position::BeforePath..Position::AfterQuery] };
    // A client with no credentials, so none of the cluster's go to this address.
    let origin = url.origin().ascii_serialization().parse().map_err(Failure::input)?;
    let mut config = Config::new(origin);
    config.default_retry = false;
    let client = Client::try_from(config).map_err(Failure::input)?;
    let request = Request::get(path).body(Vec::new()).map_err(Failure::input)?;
    let answer = cluster.ask(client.request_text(request)).await;
    answer.map_err(|error| Failure::cluster(anyhow!("cannot read the shadow at {text}: {}", explained(error))))
}

async fn from_pod(cluster: &ClusterArgs) -> Result<String, Failure> {
    let connection = cluster.connect().await?;
    let scope = cluster.namespace.as_ref().map(|name| format!("namespaces/{name}/")).unwrap_or_default();
    let labelled = ListParams::default().labels(&format!("{LABEL}=true"));
    let listed = connection.list::<Pod>(&format!("/api/v1/{scope}pods"), &labelled).await;
    let (mut pods, _) = listed.map_err(|error| {
        Failure::cluster(anyhow!("cannot look for the shadow's pod: {error}. -n looks in one namespace only"))
    })?;
    let is_running = |pod: &Pod| pod.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Running");
    pods.retain(|pod| is_running(pod) && pod.metadata.deletion_timestamp.is_none());
    // The oldest has seen the most.
    let Some(pod) = pods.iter().min_by_key(|pod| pod.creation_timestamp()) else {
        let hint = "install the chart with shadow.enabled, or name a URL or a file with --from";
        return Err(Failure::not_found(format!("no running pod has the label {LABEL}=true: {hint}")));
    };
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let failed = |why| Failure::cluster(anyhow!("cannot read the shadow {namespace}/{name}: {why}"));
    let mut ports = pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|it| it.ports.iter().flatten());
    let port = ports.find(|port| port.name.as_deref() == Some(PORT));
    let port = port.ok_or_else(|| failed(format!("it has no port named {PORT}")))?.container_port;
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{}", Findings::PATH);
    let request = Request::get(path).body(Vec::new()).map_err(Failure::input)?;
    connection.ask(connection.client.request_text(request)).await.map_err(|error| {
        let forward = format!("kubectl -n {namespace} port-forward {name} {port}");
        failed(format!("{}. Or run `{forward}`, and pass --from http://localhost:{port}", explained(error)))
    })
}

fn explained(error: ReadError) -> String {
    match error {
        ReadError::NotServed => "it serves no findings, so it is not in shadow mode".into(),
        other => other.to_string().trim().into(),
    }
}
