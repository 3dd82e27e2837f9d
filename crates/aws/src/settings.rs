//! What the operator tells Joiner about the cluster and the account.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

#[derive(Debug, Clone)]
pub struct AwsSettings {
    pub cluster_name: String,
    /// Asked of EKS when absent.
    pub cluster_endpoint: Option<String>,
    /// PEM in base64. Asked of EKS when absent.
    pub cluster_ca_bundle: Option<String>,
    /// The ClusterIP of the cluster's DNS Service.
    pub cluster_dns: Option<String>,
    /// The API server's `major.minor`, which the caller keeps fresh. Asked of EKS when absent.
    pub kubernetes_version: Option<watch::Receiver<String>>,
    pub disable_dry_run: bool,
    /// Neither the Pricing API nor IAM can be reached.
    pub isolated_vpc: bool,
    /// Saved by `joiner catalog`. Its on-demand prices are used, and the Pricing API is not asked.
    pub catalog_file: Option<PathBuf>,
    /// Launch nothing in a zone that the cluster's traffic has been shifted away from.
    pub zonal_shift: bool,
    /// The fraction of an instance's memory that the kernel never sees.
    pub vm_memory_overhead: f64,
    pub reserved_enis: u32,
    /// The gate `NodeClassCEL`.
    pub kubelet_formulas: bool,
    /// The gate `DRANVIDIAGPU`.
    pub nvidia_devices: bool,
    /// The gate `DRAEFA`.
    pub efa_devices: bool,
    /// The `ReservedCapacity` gate. While it is on, instances stay out of reservations that nobody selected.
    pub reserved_capacity: bool,
    /// The name of an SQS queue.
    pub interruption_queue: Option<String>,
    pub ami_refresh_interval: Duration,
    pub subnet_refresh_interval: Duration,
    pub security_group_refresh_interval: Duration,
}

impl Default for AwsSettings {
    fn default() -> Self {
        Self {
            cluster_name: String::new(),
            cluster_endpoint: None,
            cluster_ca_bundle: None,
            cluster_dns: None,
            kubernetes_version: None,
            disable_dry_run: false,
            isolated_vpc: false,
            catalog_file: None,
            zonal_shift: false,
            vm_memory_overhead: 0.075,
            reserved_enis: 0,
            kubelet_formulas: false,
            nvidia_devices: false,
            efa_devices: false,
            reserved_capacity: true,
            interruption_queue: None,
            ami_refresh_interval: Duration::from_secs(60),
            subnet_refresh_interval: Duration::from_secs(60),
            security_group_refresh_interval: Duration::from_secs(60),
        }
    }
}
