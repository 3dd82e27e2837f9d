//! A class, a pool and a Deployment of one name, so that tests can share a cluster.

use std::fmt::Debug;

use anyhow::{Context, Result};
use aws_sdk_ec2::types::Instance;
use joiner_api::{EC2NodeClass, NodeClaim, NodePool, conditions, labels};
use joiner_e2e::manifests::{self, Manifest};
use joiner_e2e::{is_true, until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use super::account::{self, IMAGES};
use super::boot;
use super::stage::Stage;

pub struct Team<'a> {
    pub name: &'static str,
    pub stage: &'a mut Stage,
    kubelets: JoinHandle<()>,
}

impl<'a> Team<'a> {
    /// Has its class, and as yet no pool or pods.
    pub async fn start(stage: &'a mut Stage, name: &'static str) -> Result<Self> {
        let kubelets = tokio::spawn(boot::run(stage.client.clone(), stage.account.clone(), name.into()));
        let team = Self { name, stage, kubelets };
        team.apply::<EC2NodeClass>(team.class(IMAGES[0])).await?;
        Ok(team)
    }

    /// Bottlerocket, because AL2023's user data needs an answer from EKS.
    pub fn class(&self, image: &str) -> Manifest {
        let discovery = format!("[{{tags: {{karpenter.sh/discovery: {}}}}}]", account::NAME);
        (manifests::node_class(self.name).set("spec.role", account::NAME).set("spec.amiFamily", "Bottlerocket"))
            .set("spec.amiSelectorTerms", &format!("[{{id: {image}}}]"))
            .set("spec.subnetSelectorTerms", &discovery)
            .set("spec.securityGroupSelectorTerms", &discovery)
            .set("spec.tags", &format!("{{team: {}}}", self.name))
    }

    /// LocalStack launches the first type that a fleet lists, whatever it costs, so there is little choice.
    pub fn pool(&self, capacity_type: &str) -> Manifest {
        manifests::pool_buying(self.name, "m5.large, c5.large", capacity_type)
            .set("spec.template.spec.nodeClassRef.name", self.name)
            .set("spec.disruption", "{consolidationPolicy: WhenEmpty, consolidateAfter: 0s}")
    }

    /// Each pod needs a node to itself.
    pub fn pods(&self, count: u32) -> Manifest {
        manifests::deployment(self.name, count, "1200m", "1Gi").in_pool(self.name)
    }

    /// Of a kind that has no namespace.
    pub async fn apply<K: Kind>(&self, manifest: Manifest) -> Result<K> {
        apply(self.all(), manifest).await
    }

    pub async fn deploy(&self, manifest: Manifest) -> Result<()> {
        apply(self.deployments(), manifest).await.map(drop)
    }

    pub fn all<K: Kind>(&self) -> Api<K> {
        Api::all(self.stage.client.clone())
    }

    pub async fn of_pool<K: Kind>(&self) -> Result<Vec<K>> {
        let selector = format!("{}={}", labels::NODE_POOL, self.name);
        Ok(self.all().list(&ListParams::default().labels(&selector)).await?.items)
    }

    pub async fn settled(&self, count: usize) -> Result<Vec<Instance>> {
        self.settled_without(count, &[]).await
    }

    /// Waits until there are this many running pods, Nodes, initialized claims and instances, and none is of `gone`.
    pub async fn settled_without(&self, count: usize, gone: &[Instance]) -> Result<Vec<Instance>> {
        let (mut instances, mut seen) = (Vec::new(), String::new());
        let own_pods = ListParams::default().labels(&format!("app={}", self.name));
        let is_initialized = |claim: &&NodeClaim| is_true(claim, conditions::INITIALIZED);
        let waiting = until("the pool has settled", async || {
            let (claims, nodes) = (self.of_pool::<NodeClaim>().await?, self.of_pool::<Node>().await?);
            let pods = self.all::<Pod>().list(&own_pods).await?;
            let running = pods.iter().filter(|pod| is_running(pod) && pod.meta().deletion_timestamp.is_none());
            let counts = [running.count(), nodes.len(), claims.len(), claims.iter().filter(is_initialized).count()];
            seen = format!("the running pods, Nodes, claims and initialized claims number {counts:?}, not {count}");
            if counts != [count; 4]
                || nodes.iter().any(|node| gone.iter().any(|old| account::id(old) == node.name_any()))
            {
                return Ok(false);
            }
            instances = self.stage.account.running(self.name).await?;
            seen = format!("{} instances run, not {count}", instances.len());
            Ok(instances.len() == count)
        });
        waiting.await.context(seen)?;
        Ok(instances)
    }

    /// Waits for an event on the Node of this instance.
    pub async fn event(&self, instance: &Instance, reason: &str) -> Result<()> {
        let wanted =
            ListParams::default().fields(&format!("involvedObject.name={},reason={reason}", account::id(instance)));
        let is_there = async || Ok(!self.all::<Event>().list(&wanted).await?.items.is_empty());
        until(&format!("the Node has a {reason} event"), is_there).await
    }

    /// Deletes all that the team made, and waits until Joiner has let go of it.
    pub async fn leave(self) -> Result<()> {
        let how = DeleteParams::background();
        self.deployments().delete(self.name, &how).await?;
        self.all::<NodePool>().delete(self.name, &how).await?;
        self.all::<EC2NodeClass>().delete(self.name, &how).await?;
        self.settled(0).await?;
        until("the class has gone", async || Ok(self.all::<EC2NodeClass>().get_opt(self.name).await?.is_none())).await
    }

    fn deployments(&self) -> Api<Deployment> {
        Api::namespaced(self.stage.client.clone(), "default")
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.kubelets.abort();
    }
}

fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
}

pub trait Kind: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Kind for K {}

async fn apply<K: Kind>(api: Api<K>, Manifest(manifest): Manifest) -> Result<K> {
    let name = manifest["metadata"]["name"].as_str().context("the manifest has no name")?;
    Ok(api.patch(name, &PatchParams::apply("e2e").force(), &Patch::Apply(&manifest)).await?)
}
