//! The user data that joins an instance to the cluster, merged with the class's own in its family's format.

mod al2;
mod al2023;
mod bottlerocket;
mod flags;
mod mime;
mod windows;

use joiner_api::ec2_node_class::{AmiFamily, Computed, EC2NodeClassSpec, InstanceStorePolicy, Kubelet};
use joiner_api::{EC2NodeClass, Labels, Taint, labels};
use joiner_cloud::LaunchRequest;

use crate::cluster::Address;

/// EC2's limit, in bytes before base64.
const LARGEST: usize = 16_384;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UserDataError {
    #[error("spec.userData is not valid {format}: {cause}")]
    Unparsable { format: &'static str, cause: String },
    #[error("with the node's own settings the user data has {0} bytes, and EC2 allows {LARGEST}")]
    TooLarge(usize),
    #[error("{0:?} is not a label or taint that a Node can have")]
    BadName(String),
    #[error("{0:?} is not a value that spec.kubelet can have")]
    BadKubeletValue(String),
}

impl UserDataError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::TooLarge(_) => "UserDataSizeLimitExceeded",
            Self::Unparsable { .. } | Self::BadName(_) | Self::BadKubeletValue(_) => "InvalidUserData",
        }
    }
}

/// What the node is told at boot.
pub(crate) struct Node<'a> {
    cluster: &'a Address,
    service_cidr: Option<&'a str>,
    class: &'a EC2NodeClass,
    labels: Labels,
    taints: Vec<Taint>,
    kubelet: Kubelet,
}

impl<'a> Node<'a> {
    pub fn new(
        cluster: &'a Address,
        service_cidr: Option<&'a str>,
        request: &'a LaunchRequest,
        computed: &Computed,
        max_pods: Option<i64>,
    ) -> Self {
        let mut labels = request.labels.clone();
        labels.retain(|key, _| kubelet_may_set(key));
        labels.insert(labels::CAPACITY_TYPE.into(), request.capacity_type.as_str().into());
        labels.insert(labels::DO_NOT_SYNC_TAINTS.into(), "true".into());
        let mut taints = request.taints.clone();
        if !taints.iter().any(|taint| taint.is_same(&Taint::unregistered())) {
            taints.push(Taint::unregistered());
        }
        let mut kubelet = request.class.spec.kubelet.with(computed);
        kubelet.limit_pods(max_pods.and_then(|pods| pods.try_into().ok()));
        if kubelet.cluster_dns.is_empty() {
            kubelet.cluster_dns.extend(cluster.dns.clone());
        }
        Self { cluster, service_cidr, class: &request.class, labels, taints, kubelet }
    }

    fn own_text(&self) -> &str {
        self.class.spec.user_data.as_deref().unwrap_or_default()
    }

    fn uses_raid0(&self) -> bool {
        self.class.spec.instance_store_policy == Some(InstanceStorePolicy::Raid0)
    }

    fn dns(&self) -> Option<&str> {
        self.kubelet.cluster_dns.first().map(String::as_str)
    }

    /// The images' own scripts split and expand the kubelet's flags again, so quoting them here is not enough.
    fn check_names(&self) -> Result<(), UserDataError> {
        let pairs = self.labels.iter().chain(self.taints.iter().map(|taint| (&taint.key, &taint.value)));
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
        match pairs.into_iter().find(|(key, value)| !is_plain(key) || !is_plain(value)) {
            Some((key, value)) => Err(UserDataError::BadName(format!("{key}={value}"))),
            None => Ok(()),
        }
    }

    /// For the families that pass the kubelet block as flags, where the same holds.
    fn check_kubelet_values(&self) -> Result<(), UserDataError> {
        let kubelet = &self.kubelet;
        let maps = [
            &kubelet.system_reserved,
            &kubelet.kube_reserved,
            &kubelet.eviction_hard,
            &kubelet.eviction_soft,
            &kubelet.eviction_soft_grace_period,
        ];
        let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-+.%".contains(c));
        match maps.into_iter().flatten().find(|(key, value)| !is_plain(key) || !is_plain(value)) {
            Some((key, value)) => Err(UserDataError::BadKubeletValue(format!("{key}={value}"))),
            None => Ok(()),
        }
    }
}

pub(crate) fn render(node: &Node) -> Result<String, UserDataError> {
    node.check_names()?;
    if node.class.ami_family() == AmiFamily::AL2 || node.class.ami_family().is_windows() {
        node.check_kubelet_values()?;
    }
    let text = match node.class.ami_family() {
        AmiFamily::AL2023 => al2023::render(node)?,
        AmiFamily::AL2 => al2::render(node)?,
        AmiFamily::Bottlerocket => bottlerocket::render(node)?,
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => windows::render(node)?,
        AmiFamily::Custom => node.own_text().into(),
    };
    let class = crate::tags::class_name(node.class);
    metrics::gauge!("karpenter_ec2nodeclasses_userdata_bytes", "nodeclass" => class.to_owned()).set(text.len() as f64);
    if (LARGEST * 9 / 10..=LARGEST).contains(&text.len()) {
        tracing::warn!(ec2nodeclass = class, bytes = text.len(), "User data is close to EC2's limit of 16384 bytes");
    }
    if text.len() > LARGEST { Err(UserDataError::TooLarge(text.len())) } else { Ok(text) }
}

/// Whether the user data can leave out each type's limit on pods, which lets all types share a launch template.
/// AL2023 works the limit out from the network interfaces, by the formula that Joiner plans with.
pub(crate) fn implies_max_pods(spec: &EC2NodeClassSpec) -> bool {
    let own_text = spec.user_data.as_deref().unwrap_or_default().to_lowercase();
    let may_override = ["maxpods", "max-pods", "content-transfer-encoding"].iter().any(|word| own_text.contains(word));
    match spec.effective_family() {
        _ if spec.kubelet.max_pods.is_some() => true,
        AmiFamily::Custom => true,
        AmiFamily::AL2023 => {
            spec.kubelet.pods_per_core.is_none()
                && spec.network_interfaces.is_empty()
                && !may_override
                && !al2023::has_encoded_part(spec.user_data.as_deref().unwrap_or_default())
        }
        _ => false,
    }
}

/// The kubelet refuses to start with most labels in Kubernetes's domains. Registration adds them instead.
fn kubelet_may_set(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return true };
    let within = |domain| prefix.strip_suffix(domain).is_some_and(|rest: &str| rest.is_empty() || rest.ends_with('.'));
    !within("kubernetes.io") && !within("k8s.io")
}
