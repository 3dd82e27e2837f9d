//! Connects to AWS, with what new nodes must know about the cluster.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use joiner_aws::{AwsCloud, AwsSettings, ConnectError, ReadOnlyAws};
use joiner_cloud::{Cloud, Inspector};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client, Config};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{error, warn};

use crate::settings::Settings;

const DEADLINE: Duration = Duration::from_secs(10);
const ASK_VERSION_EVERY: Duration = Duration::from_mins(5);
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub async fn connect(
    settings: &Settings,
    config: &Config,
    client: Client,
) -> anyhow::Result<(Arc<dyn Cloud>, Option<Arc<dyn Inspector>>)> {
    let (aws, gates) = (&settings.aws, &settings.planning.aws_feature_gates);
    let client = joiner_cluster::read_only(client);
    // Waits for the API server, so that an outage is not mistaken for a cluster without DNS.
    let version = follow_version(client.clone()).await;
    let for_aws = AwsSettings {
        cluster_name: aws.cluster_name.clone(),
        cluster_endpoint: aws.cluster_endpoint.clone(),
        cluster_ca_bundle: aws.cluster_ca_bundle.clone().or_else(|| trusted_authority(config)),
        cluster_dns: cluster_dns(client).await,
        kubernetes_version: Some(version).filter(|_| !aws.eks_control_plane),
        disable_dry_run: aws.disable_dry_run,
        isolated_vpc: aws.isolated_vpc,
        catalog_file: aws.catalog_file.clone(),
        zonal_shift: aws.enable_zonal_shift,
        vm_memory_overhead: aws.vm_memory_overhead_percent,
        reserved_enis: aws.reserved_enis,
        kubelet_formulas: gates.node_class_cel,
        nvidia_devices: gates.dra_nvidia_gpu,
        efa_devices: gates.dra_efa,
        reserved_capacity: settings.planning.feature_gates.reserved_capacity,
        interruption_queue: aws.interruption_queue.clone(),
        ami_refresh_interval: aws.ami_refresh_interval,
        subnet_refresh_interval: aws.subnet_refresh_interval,
        security_group_refresh_interval: aws.security_group_refresh_interval,
    };
    let connected = match settings.shadow {
        true => ReadOnlyAws::connect(for_aws).await.map(|aws| (aws.cloud() as _, Some(Arc::new(aws) as _))),
        false => AwsCloud::connect(for_aws).await.map(|cloud| (Arc::new(cloud) as _, None)),
    };
    match connected {
        Err(error @ (ConnectError::CaBundle(_) | ConnectError::CatalogFile(_) | ConnectError::ZonalShift(_))) => {
            Err(error.into())
        }
        outcome => outcome.context("ec2 api connectivity check failed"),
    }
}

/// The certificates that this process trusts the API server by, as PEM in base64.
fn trusted_authority(config: &Config) -> Option<String> {
    let to_pem = |der: &Vec<u8>| {
        let lines = der.chunks(48).map(|line| STANDARD.encode(line)).join("\n");
        format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n")
    };
    let pem = match &config.root_cert {
        Some(certificates) => certificates.iter().map(to_pem).collect(),
        None => std::fs::read_to_string(config.root_cert_file.as_ref()?).ok()?,
    };
    Some(STANDARD.encode(pem))
}

/// The address also tells an IPv6 cluster, whose nodes cannot join without it, so only a definite answer will do.
async fn cluster_dns(client: Client) -> Option<String> {
    let services = Api::<Service>::namespaced(client, "kube-system");
    loop {
        match timeout(DEADLINE, services.get_opt("kube-dns")).await {
            // A headless Service has the address `None`.
            Ok(Ok(service)) => return service?.spec?.cluster_ip.filter(|address| address.parse::<IpAddr>().is_ok()),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                warn!(error = %status.message, "unable to detect the IP of the kube-dns service");
                return None;
            }
            Ok(Err(error)) => error!(%error, "failed reading the kube-dns service"),
            Err(error) => error!(%error, "failed reading the kube-dns service"),
        }
        sleep(RETRY_AFTER).await;
    }
}

async fn follow_version(client: Client) -> watch::Receiver<String> {
    let (sender, receiver) = watch::channel(version(&client).await);
    tokio::spawn(async move {
        while !sender.is_closed() {
            sleep(ASK_VERSION_EVERY).await;
            sender.send_replace(version(&client).await);
        }
    });
    receiver
}

/// Such as `1.34`. Asks until it is answered.
async fn version(client: &Client) -> String {
    loop {
        let asking = async { anyhow::Ok(timeout(DEADLINE, client.apiserver_version()).await??) };
        match asking.await {
            // EKS writes the minor version as `34+`.
            Ok(info) => return format!("{}.{}", info.major, info.minor.trim_end_matches('+')),
            Err(error) => error!(error = format!("{error:#}"), "failed asking the API server for its version"),
        }
        sleep(RETRY_AFTER).await;
    }
}
