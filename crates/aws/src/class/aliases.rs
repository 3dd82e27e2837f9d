//! The public SSM parameters in which AWS names its EKS images, and the instance types that each image serves.

use joiner_api::ec2_node_class::AmiFamily;
use joiner_api::{Operator, RequirementSpec, labels};
use joiner_cloud::{LookupError, windows_build};

use super::invalid;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Variant {
    Standard,
    Nvidia,
    Neuron,
    Windows { build: &'static str },
}

pub struct Parameter {
    pub name: String,
    pub serves: Vec<Variant>,
}

pub fn parameters(family: AmiFamily, version: &str, kubernetes: &str) -> Result<Vec<Parameter>, LookupError> {
    use Variant::{Neuron, Nvidia, Standard};
    check_published(family, kubernetes)?;
    let parameter =
        |path: String, serves: &[Variant]| Parameter { name: format!("{path}/image_id"), serves: serves.into() };
    let eks = |directory: &str, node: &str, serves: &[Variant]| {
        let release = match version {
            "latest" => "recommended".into(),
            pinned => format!("amazon-eks-{node}-{kubernetes}-{pinned}"),
        };
        parameter(format!("/aws/service/eks/optimized-ami/{kubernetes}/{directory}/{release}"), serves)
    };
    let al2023 = |arch: &str, name: &str, serves| {
        eks(&format!("amazon-linux-2023/{arch}/{name}"), &format!("node-al2023-{arch}-{name}"), &[serves])
    };
    let bottlerocket = |suffix: &str, arch: &str, serves: &[Variant]| {
        let release = version.strip_prefix('v').unwrap_or(version);
        parameter(format!("/aws/service/bottlerocket/aws-k8s-{kubernetes}{suffix}/{arch}/{release}"), serves)
    };
    Ok(match (family, windows_build(family)) {
        (AmiFamily::AL2023, _) => vec![
            al2023("x86_64", "standard", Standard),
            al2023("x86_64", "nvidia", Nvidia),
            al2023("x86_64", "neuron", Neuron),
            al2023("arm64", "standard", Standard),
            al2023("arm64", "nvidia", Nvidia),
        ],
        (AmiFamily::AL2, _) => vec![
            eks("amazon-linux-2", "node", &[Standard]),
            eks("amazon-linux-2-arm64", "arm64-node", &[Standard]),
            eks("amazon-linux-2-gpu", "gpu-node", &[Nvidia, Neuron]),
        ],
        (AmiFamily::Bottlerocket, _) => vec![
            bottlerocket("", "x86_64", &[Standard, Neuron]),
            bottlerocket("", "arm64", &[Standard]),
            bottlerocket("-nvidia", "x86_64", &[Nvidia]),
            bottlerocket("-nvidia", "arm64", &[Nvidia]),
        ],
        (_, Some(build)) => {
            let year = family.as_str().trim_start_matches("Windows");
            let path = format!(
                "/aws/service/ami-windows-latest/Windows_Server-{year}-English-Core-EKS_Optimized-{kubernetes}"
            );
            vec![parameter(path, &[Variant::Windows { build }])]
        }
        (_, None) => Vec::new(),
    })
}

fn check_published(family: AmiFamily, kubernetes: &str) -> Result<(), LookupError> {
    let minor = kubernetes.strip_prefix("1.").and_then(|minor| minor.parse::<u32>().ok());
    let published = match (family, minor) {
        (AmiFamily::AL2, Some(33..)) => "up to 1.32",
        (AmiFamily::Windows2025, Some(..35)) => "from 1.35",
        _ => return Ok(()),
    };
    Err(invalid(
        "UnsupportedAlias",
        format!("AWS has {family} images for Kubernetes {published}, not for {kubernetes}"),
    ))
}

/// In status order: the shortest key first.
pub fn requirements(architecture: &str, variant: Option<Variant>) -> Vec<RequirementSpec> {
    let spec = |key: &str, operator, value: Option<&str>| RequirementSpec {
        key: key.into(),
        operator,
        values: value.map(String::from).into_iter().collect(),
        min_values: None,
    };
    let gpus = |operator| spec("karpenter.k8s.aws/instance-gpu-count", operator, None);
    let accelerators = |operator| spec("karpenter.k8s.aws/instance-accelerator-count", operator, None);
    let is = |key, value| spec(key, Operator::In, Some(value));
    let arch = is(labels::ARCH, architecture);
    match variant {
        None => vec![arch],
        Some(Variant::Standard) => vec![arch, gpus(Operator::DoesNotExist), accelerators(Operator::DoesNotExist)],
        Some(Variant::Nvidia) => vec![arch, gpus(Operator::Exists)],
        Some(Variant::Neuron) => vec![arch, accelerators(Operator::Exists)],
        Some(Variant::Windows { build }) => vec![is(labels::OS, "windows"), arch, is(labels::WINDOWS_BUILD, build)],
    }
}
