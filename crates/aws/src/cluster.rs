//! What a node must know to join the cluster. EKS is asked only for what the settings leave out.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use joiner_cloud::CloudError;
use tokio::sync::watch;

use crate::AwsSettings;
use crate::api::{Api, incomplete};
use crate::memo::Memo;

const ACTION: &str = "DescribeCluster";

pub(crate) struct Address {
    pub name: String,
    pub endpoint: String,
    /// PEM in base64.
    pub certificate_authority: Option<String>,
    pub dns: Option<String>,
}

pub(crate) struct Cluster {
    pub address: Address,
    version: Option<watch::Receiver<String>>,
    service_cidr: OnceLock<String>,
    eks: Eks,
}

struct Eks {
    api: Arc<Api>,
    answer: Memo<(), Arc<aws_sdk_eks::types::Cluster>>,
}

impl Eks {
    async fn read(
        &self,
        name: &str,
        what: &str,
        field: impl Fn(&aws_sdk_eks::types::Cluster) -> Option<&str>,
    ) -> Result<String, CloudError> {
        let missing = || incomplete(ACTION, format!("cluster {name} has no {what}"));
        let describe = async {
            let answer = self.api.call(ACTION, self.api.clients.eks.describe_cluster().name(name).send()).await?;
            answer.cluster.map(Arc::new).ok_or_else(missing)
        };
        let cluster = self.answer.get((), describe).await?;
        field(&cluster).filter(|value| !value.is_empty()).map(str::to_owned).ok_or_else(missing)
    }
}

impl Cluster {
    pub async fn discover(api: Arc<Api>, settings: &AwsSettings) -> Result<Self, CloudError> {
        let (name, eks) = (&settings.cluster_name, Eks { api, answer: Memo::new(Duration::from_secs(300)) });
        let endpoint = match &settings.cluster_endpoint {
            Some(endpoint) => endpoint.clone(),
            None => eks.read(name, "endpoint", |cluster| cluster.endpoint()).await?,
        };
        let certificate_authority = match &settings.cluster_ca_bundle {
            Some(bundle) => Some(bundle.clone()),
            None => eks
                .read(name, "certificate authority", |cluster| cluster.certificate_authority()?.data())
                .await
                .inspect_err(|error| tracing::warn!(%error, "Nodes get no cluster CA; set CLUSTER_CA_BUNDLE"))
                .ok(),
        };
        let cluster = Self {
            address: Address { name: name.clone(), endpoint, certificate_authority, dns: settings.cluster_dns.clone() },
            version: settings.kubernetes_version.clone(),
            service_cidr: OnceLock::new(),
            eks,
        };
        cluster.version().await?;
        Ok(cluster)
    }

    /// As `major.minor`.
    pub async fn version(&self) -> Result<String, CloudError> {
        match self.version.as_ref().map(|version| version.borrow().clone()) {
            Some(version) => Ok(version),
            None => self.eks.read(&self.address.name, "version", |cluster| cluster.version()).await,
        }
    }

    /// It never changes, so after one answer an EKS outage stops no launch.
    pub async fn service_cidr(&self) -> Result<&str, CloudError> {
        if let Some(cidr) = self.service_cidr.get() {
            return Ok(cidr);
        }
        let cidr = self.eks.read(&self.address.name, "service CIDR", |cluster| {
            let network = cluster.kubernetes_network_config()?;
            network.service_ipv4_cidr().or(network.service_ipv6_cidr())
        });
        let cidr = cidr.await?;
        Ok(self.service_cidr.get_or_init(|| cidr))
    }

    pub async fn arn(&self) -> Result<String, CloudError> {
        self.eks.read(&self.address.name, "ARN", |cluster| cluster.arn()).await
    }

    pub fn is_ipv6(&self) -> bool {
        self.address.dns.as_deref().is_some_and(|address| address.contains(':'))
    }
}
