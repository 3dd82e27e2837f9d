//! The demo's acts.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use joiner_api::{EC2NodeClass, NodePool};
use joiner_cloud::simulated::kubelet::PODS_FAIL;
use joiner_e2e::{Cluster, Fleet, Joiner, project_path};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::report::{self, Progress};
use crate::top;

const POLL: Duration = Duration::from_millis(500);
/// How long the fleet may stand still short of its goal.
const STUCK: Duration = Duration::from_secs(45);
/// How long a fleet that keeps changing may take.
const DEADLINE: Duration = Duration::from_secs(600);
/// Consolidation goes in steps. After this long without one, it is taken to be done.
const CONSOLIDATED: Duration = Duration::from_secs(15);
const TIME_TO_READ: Duration = Duration::from_secs(3);

pub struct Tour {
    joiner: Joiner,
    cluster: Cluster,
}

impl Tour {
    pub async fn start() -> Result<Self> {
        println!("Starting etcd, the API server, the scheduler and the controller manager");
        let cluster = Cluster::start().await?;
        println!("Starting Joiner on a simulated cloud. Its nodes and prices are not real, and it costs nothing");
        let gates = format!("NodeOverlay=true,{}", std::env::var("FEATURE_GATES").unwrap_or_default());
        Ok(Self { joiner: Joiner::start(&cluster, "joiner", &[("FEATURE_GATES", &gates)]).await?, cluster })
    }

    pub fn invite(&self) {
        println!("\nTo explore, in another terminal:");
        println!("  export KUBECONFIG={}", report::quoted(&self.cluster.kubeconfig()));
        println!("  export PATH={}:\"$PATH\"", report::quoted(self.cluster.tools()));
        println!("  kubectl get nodepools,nodeclaims,pods");
        if let Ok(joiner) = joiner_e2e::binary() {
            println!("  alias joiner={}", report::quoted(&joiner));
            for command in ["rollout", "pause", "cost --by label=team", "history", "explain nodepool default"] {
                println!("  joiner {command}");
            }
        }
        println!("  tail -f {}", report::quoted(self.joiner.log_path()));
        println!("  curl http://127.0.0.1:{}/metrics", self.joiner.metrics_port);
    }

    /// Applies the manifests, and the samples for whatever they lack.
    pub async fn apply(&self, manifests: &[PathBuf]) -> Result<()> {
        report::heading("Pods that fit nowhere get nodes");
        for path in manifests {
            print!("{}", self.cluster.apply_path(path).await?);
        }
        let classes = self.cluster.list::<EC2NodeClass>().await?;
        let has_default = classes.iter().any(|class| class.metadata.name.as_deref() == Some("default"));
        let lacks_pool = self.cluster.list::<NodePool>().await?.is_empty();
        if classes.is_empty() || (lacks_pool && !has_default) {
            self.apply_sample("ec2nodeclass.yaml").await?;
        }
        if lacks_pool {
            self.apply_sample("nodepool.yaml").await?;
        }
        let fleet = Fleet::read(&self.cluster).await?;
        if fleet.all_pods_run() && fleet.running == 0 {
            self.apply_sample("workload.yaml").await?;
        }
        Ok(())
    }

    pub async fn buy_nodes(&mut self) -> Result<Fleet> {
        let fleet = self.watch("the pods do not all run", Duration::ZERO, Fleet::all_pods_run).await?;
        report::nodes(&fleet.nodes);
        println!("All {} pods run. The fleet costs ${:.3} an hour.", fleet.running, fleet.hourly_cost());
        Ok(fleet)
    }

    pub async fn scale_down(&mut self, before: &Fleet) -> Result<()> {
        report::heading("With fewer pods, the fleet is consolidated");
        println!("Scaling web down to 6 pods");
        self.cluster.kubectl("scale deployment web --replicas 6").await?;
        let is_cheaper = |fleet: &Fleet| fleet.is_settled() && fleet.hourly_cost() < before.hourly_cost();
        let after = self.watch("the fleet got no cheaper", CONSOLIDATED, is_cheaper).await?;
        report::nodes(&after.nodes);
        println!("The cost fell from ${:.3} to ${:.3} an hour.", before.hourly_cost(), after.hourly_cost());
        Ok(())
    }

    pub async fn discount(&mut self) -> Result<()> {
        report::heading("A discount on m types moves a pod");
        self.apply_sample("overlay/small-pool.yaml").await?;
        self.small_pod_on("c6g.medium").await?;
        println!("That is the cheaper of the pool's two types, until an overlay takes 45% off its m types");
        self.apply_sample("overlay/discount.yaml").await?;
        let list_price = self.small_pod_on("m6g.medium").await?;
        println!("The pod moved from c6g.medium to m6g.medium, which now counts as ${:.4} an hour.", list_price * 0.55);
        Ok(())
    }

    /// Leaves the roll halted, for the user to look into.
    pub async fn bad_roll(&mut self) -> Result<()> {
        report::heading("A bad roll halts");
        self.apply_sample("roll/teams.yaml").await?;
        self.watch("the teams' pods do not all run", Duration::ZERO, Fleet::all_pods_run).await?;
        self.cluster.kubectl("scale deployment reports --replicas 1").await?;
        println!("Editing the pool shop, so that no pod starts on its new nodes. A pod has two minutes to do so");
        let edit =
            |value: &str| format!(r#"{{"spec":{{"template":{{"metadata":{{"labels":{{"{PODS_FAIL}":{value}}}}}}}}}}}"#);
        self.cluster.kubectl(&format!("patch nodepool shop --type merge -p {}", edit(r#""true""#))).await?;
        println!("$ joiner rollout --watch");
        let mut watch = Command::new(joiner_e2e::binary()?);
        watch.args(["rollout", "--watch", "--timeout", "10m", "--kubeconfig"]).arg(self.cluster.kubeconfig());
        let status = watch.kill_on_drop(true).status().await?;
        ensure!(status.code() == Some(1), "the roll did not halt: `joiner rollout` ended with {status}");
        println!("One pod of five is down, and the roll goes no further. To undo the edit:");
        println!("  kubectl patch nodepool shop --type merge -p '{}'", edit("null"));
        Ok(())
    }

    pub async fn top(&self) -> Result<top::End> {
        println!("\nOpening `joiner top`. q comes back here.");
        sleep(TIME_TO_READ).await;
        top::show(&self.cluster.kubeconfig()).await
    }

    /// Returns only if Joiner ends.
    pub async fn linger(&mut self) -> Result<()> {
        loop {
            self.joiner.check()?;
            sleep(POLL).await;
        }
    }

    /// Waits until the pool `small` is one node of this type that runs the pod, and returns its list price.
    async fn small_pod_on(&mut self, instance_type: &str) -> Result<f64> {
        let small = |fleet: &Fleet| fleet.nodes.iter().filter(|node| node.pool == "small").cloned().collect::<Vec<_>>();
        let is_there = |fleet: &Fleet| matches!(&small(fleet)[..], [node] if node.instance_type == instance_type && !node.pods.is_empty());
        let nodes = small(&self.watch(&format!("the pod is not on {instance_type}"), Duration::ZERO, is_there).await?);
        report::nodes(&nodes);
        Ok(nodes[0].price)
    }

    async fn apply_sample(&self, name: &str) -> Result<()> {
        let path = format!("config/samples/{name}");
        println!("Applying {path}");
        self.cluster.apply_path(&project_path(&path)).await.map(drop)
    }

    /// Shows progress until the fleet meets the goal and has stood still for `calm`.
    async fn watch(&mut self, failure: &str, calm: Duration, goal: impl Fn(&Fleet) -> bool) -> Result<Fleet> {
        let (mut progress, start) = (Progress::new(), Instant::now());
        loop {
            self.joiner.check()?;
            let fleet = Fleet::read(&self.cluster).await?;
            let still = progress.show(&fleet);
            if goal(&fleet) && still >= calm {
                return Ok(fleet);
            }
            if still > STUCK {
                bail!("{failure}{}", report::obstacles(&self.cluster, &fleet).await?);
            }
            ensure!(start.elapsed() < DEADLINE, "{failure}, and the fleet keeps changing");
            sleep(POLL).await;
        }
    }
}
