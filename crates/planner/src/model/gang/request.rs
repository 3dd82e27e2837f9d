//! What a ProvisioningRequest asks for, once its templates are found.

use std::sync::Arc;

use jiff::SignedDuration;
use joiner_api::provisioning_request::{
    ATOMIC_SCALE_UP, CHECK_CAPACITY, ProvisioningRequestSpec, ProvisioningRequestStatus,
};
use smol_str::format_smolstr;

use super::{GangKind, Obstacle, Shortfall};
use crate::model::{Key, Owner, Pod, Workload};

/// What the API's proposal allows one pod set. It bounds the memory and the time that a mistyped count can take.
pub const MOST_REQUESTED_PODS: usize = 16_384;

const VALID_UNTIL: &str = "ValidUntilSeconds";
const NO_RETRY: &str = "noRetry";
/// Names one of several Cluster Autoscalers, which alone is to check the capacity.
const PROCESSOR: &str = "processorInstance";
/// As long as Cluster Autoscaler keeps checking.
const CHECKED_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestClass {
    /// Books room on the nodes that exist.
    CheckCapacity,
    AtomicScaleUp,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub spec: ProvisioningRequestSpec,
    pub status: ProvisioningRequestStatus,
    /// `None` if it is another controller's to answer.
    pub class: Option<RequestClass>,
    pub terms: Result<Terms, Shortfall>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Terms {
    /// One for each template.
    pub sets: Vec<PodSet>,
    /// For how long after its creation it is tried again.
    pub patience: SignedDuration,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PodSet {
    /// A virtual pod, which stands for each of them.
    pub pod: Arc<Pod>,
    pub count: usize,
}

impl Request {
    pub(super) fn new(spec: ProvisioningRequestSpec, status: ProvisioningRequestStatus) -> Self {
        let class = match spec.provisioning_class_name.as_str() {
            ATOMIC_SCALE_UP => Some(RequestClass::AtomicScaleUp),
            CHECK_CAPACITY if spec.parameters.get(PROCESSOR).is_none_or(String::is_empty) => {
                Some(RequestClass::CheckCapacity)
            }
            _ => None,
        };
        Self { spec, status, class, terms: Ok(Terms::default()) }
    }

    pub(in crate::model) fn is_shaped_by(&self, template: &str) -> bool {
        self.spec.pod_sets.iter().any(|set| set.pod_template_ref.name == template)
    }

    pub(super) fn resolve<'w>(&mut self, key: &Key, find: impl Fn(&Key) -> Option<&'w Workload>) {
        if self.class.is_some() {
            self.terms = self.patience().and_then(|patience| Ok(Terms { sets: self.sets(key, find)?, patience }));
        }
    }

    fn patience(&self) -> Result<SignedDuration, Shortfall> {
        let parameter = |name| self.spec.parameters.get(name);
        let checks = self.class == Some(RequestClass::CheckCapacity);
        match parameter(VALID_UNTIL) {
            _ if checks && parameter(NO_RETRY).is_some_and(|value| value == "true") => Ok(SignedDuration::ZERO),
            Some(text) => text.parse::<u32>().map(|seconds| SignedDuration::from_secs(seconds.into())).map_err(|_| {
                Obstacle::InvalidRequest.because(format!("{VALID_UNTIL} is {text:?}, and not a number of seconds"))
            }),
            None if checks => Ok(CHECKED_FOR),
            None => Ok(SignedDuration::ZERO),
        }
    }

    fn sets<'w>(&self, key: &Key, find: impl Fn(&Key) -> Option<&'w Workload>) -> Result<Vec<PodSet>, Shortfall> {
        let counts = || self.spec.pod_sets.iter().map(|set| i64::from(set.count));
        let total: i64 = counts().sum();
        if counts().min().is_none_or(|least| least < 1) {
            return Err(Obstacle::InvalidRequest.because("It needs pod sets, each with a count of at least 1"));
        } else if total > MOST_REQUESTED_PODS as i64 {
            let message = format!("Its counts add up to {total} pods, and a request may have {MOST_REQUESTED_PODS}");
            return Err(Obstacle::InvalidRequest.because(message));
        }
        let mut sets: Vec<PodSet> = Vec::new();
        for set in &self.spec.pod_sets {
            let source = Key::new(key.namespace.clone(), set.pod_template_ref.name.as_str());
            let absent = || format!("PodTemplate {source} does not exist or cannot be read");
            let template = find(&source).ok_or_else(|| Obstacle::PodTemplateNotFound.because(absent()))?;
            // The template's name keeps sets apart that differ only in their labels.
            let name = format_smolstr!("{}/{}", key.name, source.name);
            let owner =
                Owner { api_version: "autoscaling.x-k8s.io/v1".into(), kind: GangKind::Request.name().into(), name };
            let class = Arc::new(template.template.with_owner(owner));
            let pod = Pod { volume_claims: template.volume_claims.clone(), ..Pod::virtual_of(source, &class) };
            match sets.iter_mut().find(|known| known.pod.key == pod.key) {
                Some(known) => known.count += set.count as usize,
                None => sets.push(PodSet { pod: pod.into(), count: set.count as usize }),
            }
        }
        Ok(sets)
    }
}
