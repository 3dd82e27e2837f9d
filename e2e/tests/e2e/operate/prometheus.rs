//! A real Prometheus that scrapes a scene's replicas.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use joiner_e2e::{Joiner, Process, Sandbox, fetch, free_ports, tool, until};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::helm::{items, text};

pub struct Prometheus {
    port: u16,
    started: Timestamp,
    process: Process,
    _sandbox: Sandbox,
}

impl Prometheus {
    pub async fn start(replicas: &[Joiner], rules: &[Value]) -> Result<Self> {
        let (sandbox, [port]) = (Sandbox::new()?, free_ports()?);
        let address = |port| format!("{}:{port}", Ipv4Addr::LOCALHOST);
        let targets: Vec<_> = replicas.iter().map(|replica| address(replica.metrics_port)).collect();
        let config = json!({
            "global": {"scrape_interval": "3s", "evaluation_interval": "2s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "joiner", "static_configs": [{"targets": targets}]}],
        });
        fs::write(sandbox.path().join("prometheus.yaml"), config.to_string())?;
        fs::write(sandbox.path().join("rules.yaml"), json!({"groups": [{"name": "all", "rules": rules}]}).to_string())?;
        let mut command = Command::new(tool("prometheus", "prometheus").await?);
        command.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address(port),
        ]);
        let process = sandbox.spawn("prometheus", &mut command)?;
        let mut prometheus = Self { port, started: Timestamp::now(), process, _sandbox: sandbox };
        until("Prometheus is ready", async || {
            prometheus.process.check()?;
            Ok(fetch(port, "/-/ready").await.is_ok())
        })
        .await?;
        prometheus.reads("sum(up)", replicas.len() as f64).await?;
        Ok(prometheus)
    }

    /// Waits until the query gives one series, of this value.
    pub async fn reads(&self, query: &str, wanted: f64) -> Result<()> {
        let mut found = Vec::new();
        let waiting = until(query, async || {
            let reply = self.ask("query", &[("query", query)]).await?;
            found = items(&reply["result"])
                .map(|series| text(&series["value"][1]).parse())
                .collect::<Result<Vec<f64>, _>>()?;
            Ok(matches!(found[..], [value] if (value - wanted).abs() < 1e-3))
        });
        waiting.await.with_context(|| format!("found {found:?} and not {wanted}"))
    }

    /// The labels of each series for which the query has given a number, at any time so far.
    pub async fn ever(&self, query: &str) -> Result<Vec<Value>> {
        // Steps count from the start. Unless the last one falls on now, it misses what was scraped a moment ago.
        let now = Timestamp::now();
        let span = SignedDuration::from_secs(now.duration_since(self.started).as_secs() + 1);
        let [start, end] = [now - span, now].map(|time| time.to_string());
        let reply =
            self.ask("query_range", &[("query", query), ("start", &start), ("end", &end), ("step", "1")]).await?;
        let has_number = |series: &&Value| items(&series["values"]).any(|sample| sample[1] != "NaN");
        Ok(items(&reply["result"]).filter(has_number).map(|series| series["metric"].clone()).collect())
    }

    async fn ask(&self, endpoint: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let query = Serializer::new(String::new()).extend_pairs(parameters).finish();
        let mut reply: Value = serde_json::from_str(&fetch(self.port, &format!("/api/v1/{endpoint}?{query}")).await?)?;
        ensure!(reply["status"] == "success", "{parameters:?}: {reply}");
        Ok(reply["data"].take())
    }
}
