//! The command lines and credentials of etcd, the API server, the scheduler and the controller manager.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::sandbox::{Process, Sandbox, free_ports};
use crate::tool;

const ETCD: &str = "--data-dir etcd --unsafe-no-fsync --logger zap --log-level error \
    --heartbeat-interval 20 --election-timeout 100 --experimental-watch-progress-notify-interval 5s";
const API_SERVER: &str = "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-issuer joiner --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
    --service-cluster-ip-range 10.100.0.0/16 --audit-policy-file audit-policy.json --audit-log-path audit.log";
const CLIENT: &str =
    "--kubeconfig kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 1000";
/// The long grace periods keep simulated Nodes Ready without heartbeats, even while a test restarts Joiner.
const CONTROLLER_MANAGER: &str = "--root-ca-file tls.crt --service-account-private-key-file tls.key \
    --flex-volume-plugin-dir flex --node-monitor-grace-period 24h --node-startup-grace-period 24h";

/// Fields drop in order: the servers end before their folder goes.
pub struct ControlPlane {
    servers: Vec<Process>,
    pub sandbox: Sandbox,
    pub tools: PathBuf,
}

impl ControlPlane {
    /// Starts etcd and the API server. The rest would give up on an API server that is not ready yet.
    pub async fn start() -> Result<Self> {
        let tools = match std::env::var_os("JOINER_E2E_KUBERNETES") {
            Some(folder) => folder.into(),
            None => tool("kubernetes", "").await?,
        };
        let mut plane = Self { tools, servers: Vec::new(), sandbox: Sandbox::new()? };
        let [client_port, peer_port, api_port] = free_ports()?;
        plane.write_credentials(api_port)?;
        let [etcd, peer] = [client_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let peers =
            format!("--listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}");
        plane.run("etcd", &format!("{ETCD} --listen-client-urls {etcd} --advertise-client-urls {etcd} {peers}"))?;
        plane.run("kube-apiserver", &format!("{API_SERVER} --etcd-servers {etcd} --secure-port {api_port}"))?;
        Ok(plane)
    }

    pub fn start_controllers(&mut self) -> Result<()> {
        self.run("kube-controller-manager", &format!("{CLIENT} {CONTROLLER_MANAGER}"))?;
        self.run("kube-scheduler", CLIENT)
    }

    /// Fails if a server has ended.
    pub fn check(&mut self) -> Result<()> {
        self.servers.iter_mut().try_for_each(Process::check)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.sandbox.path().join("kubeconfig")
    }

    fn run(&mut self, program: &str, arguments: &str) -> Result<()> {
        let mut command = Command::new(self.tools.join(program));
        command.args(arguments.split_whitespace()).env_clear();
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        self.servers.push(self.sandbox.spawn(program, &mut command)?);
        Ok(())
    }

    fn write_credentials(&self, port: u16) -> Result<()> {
        let file = |name| self.sandbox.path().join(name);
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let token = format!("{:032x}", rand::random::<u128>());
        fs::write(file("tls.crt"), identity.cert.pem())?;
        fs::write(file("tls.key"), identity.signing_key.serialize_pem())?;
        fs::write(file("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        let audited = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts:audited"]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [audited]});
        fs::write(file("audit-policy.json"), policy.to_string())?;
        let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": file("tls.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "joiner", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "joiner", "context": {"cluster": "joiner", "user": "admin"}}],
            "current-context": "joiner",
        });
        Ok(fs::write(self.kubeconfig(), kubeconfig.to_string())?)
    }
}
