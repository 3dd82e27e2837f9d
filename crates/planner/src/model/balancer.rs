//! The load balancers that send traffic to instances, and not straight to pods.

use imbl::OrdMap;
use joiner_api::Labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

use super::{Key, Selector};

#[derive(Debug, Clone, Default)]
pub struct Balancers {
    /// Only those that target instances, each with the nodes that it targets.
    pub services: OrdMap<Key, Selector>,
    pub bindings: OrdMap<Key, TargetGroupBinding>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TargetGroupBinding {
    service: Key,
    /// `None` if it targets pods.
    nodes: Option<Selector>,
}

impl Balancers {
    /// The nodes that a Service's load balancer targets, if it has one that does.
    pub fn targets_of(service: &Value) -> Option<Selector> {
        let spec = &service["spec"];
        let note = |name: &str| {
            service["metadata"]["annotations"][format!("service.beta.kubernetes.io/aws-load-balancer-{name}")].as_str()
        };
        let is_aws = spec["loadBalancerClass"].as_str().is_none_or(|class| class == "service.k8s.aws/nlb");
        let targets_pods = note("nlb-target-type").map_or(note("type") == Some("nlb-ip"), |kind| kind == "ip");
        if spec["type"] != "LoadBalancer" || !is_aws || targets_pods {
            return None;
        }
        let pairs = note("target-node-labels").unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='));
        let labels = pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect();
        Some(Selector::new(Some(&LabelSelector { match_labels: Some(labels), match_expressions: None })))
    }

    /// A Service that has a binding is left to that, as its controller's default may be to target pods.
    pub fn targeting(&self, node: &Labels) -> Option<String> {
        let mut bindings = self.bindings.iter();
        let binding = bindings.find(|(_, binding)| binding.nodes.as_ref().is_some_and(|nodes| nodes.matches(node)));
        binding.map(|(key, _)| format!("TargetGroupBinding {key}")).or_else(|| {
            let is_unbound = |key: &Key| self.bindings.values().all(|binding| binding.service != *key);
            let (key, _) = self.services.iter().find(|(key, nodes)| nodes.matches(node) && is_unbound(key))?;
            Some(format!("Service {key}"))
        })
    }
}

impl TargetGroupBinding {
    pub fn new(binding: &Value) -> serde_json::Result<Self> {
        let (spec, text) = (&binding["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let selector: Option<LabelSelector> = serde_json::from_value(spec["nodeSelector"].clone())?;
        Ok(Self {
            service: Key::new(text(&binding["metadata"]["namespace"]), text(&spec["serviceRef"]["name"])),
            nodes: (spec["targetType"] != "ip").then(|| Selector::new(Some(&selector.unwrap_or_default()))),
        })
    }
}
