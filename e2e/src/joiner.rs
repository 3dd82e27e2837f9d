//! One process of the built `joiner run`, on the simulated cloud unless its settings name another.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::sandbox::{Process, free_ports};
use crate::{Cluster, until};

/// Dropping it kills the process, as a crash would.
pub struct Joiner {
    process: Process,
    pub probe_port: u16,
    pub metrics_port: u16,
}

impl Joiner {
    /// Starts a replica with these variables, and waits until it is ready.
    pub async fn start(cluster: &Cluster, name: &str, settings: &[(&str, &str)]) -> Result<Self> {
        let mut replica = Self::spawn(cluster, name, settings)?;
        until("Joiner is ready", async || {
            replica.check()?;
            Ok(fetch(replica.probe_port, "/readyz").await.is_ok())
        })
        .await?;
        Ok(replica)
    }

    /// Does not wait.
    pub fn spawn(cluster: &Cluster, name: &str, settings: &[(&str, &str)]) -> Result<Self> {
        let [probe_port, metrics_port] = free_ports()?;
        let mut command = Command::new(binary()?);
        command.args(["run", "--bind-address", "127.0.0.1", "--pod-name", name]);
        command.env("JOINER_CLOUD", "simulated");
        command.env("HEALTH_PROBE_PORT", probe_port.to_string()).env("METRICS_PORT", metrics_port.to_string());
        command.env("KUBECONFIG", cluster.kubeconfig()).env("LEADER_ELECTION_NAMESPACE", "kube-system");
        for elsewhere in ["KUBERNETES_SERVICE_HOST", "HTTPS_PROXY", "https_proxy"] {
            command.env_remove(elsewhere);
        }
        let process = cluster.plane.sandbox.spawn(name, command.envs(settings.iter().copied()))?;
        Ok(Self { process, probe_port, metrics_port })
    }

    /// Fails, with the end of its log, if it has ended.
    pub fn check(&mut self) -> Result<()> {
        self.process.check()
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.ended().await
    }

    pub async fn ended(&mut self) -> Result<ExitStatus> {
        until("Joiner has ended", async || Ok(self.process.exit_status()?.is_some())).await?;
        self.process.exit_status()?.context("Joiner is still running")
    }

    pub async fn metrics(&self) -> Result<String> {
        fetch(self.metrics_port, "/metrics").await
    }

    pub fn log_path(&self) -> &Path {
        &self.process.log
    }

    /// Everything that replicas of this name have logged.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.log_path())?)
    }

    pub fn log_tail(&self, lines: usize) -> String {
        self.process.log_tail(lines)
    }
}

/// `JOINER_BIN`, or else the binary that cargo built along with this program.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = env::var_os("JOINER_BIN").filter(|path| !path.is_empty()) {
        return fs::canonicalize(&path).with_context(|| format!("JOINER_BIN is {}", path.display()));
    }
    let found =
        env::current_exe()?.ancestors().skip(1).take(2).map(|folder| folder.join("joiner")).find(|path| path.is_file());
    found.context("there is no joiner binary: run `cargo build`, or set JOINER_BIN")
}

/// The body of a 200 reply from a port on loopback.
pub async fn fetch(port: u16, path: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the reply is cut short")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{path}: {head}");
    Ok(body.into())
}
