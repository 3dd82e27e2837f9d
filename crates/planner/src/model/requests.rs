//! What a pod asks of a node, added up as kube-scheduler adds it.

use joiner_api::Resources;
use joiner_api::quantity::BadQuantity;
use joiner_api::resources::{self, CPU, MEMORY, PODS};

use super::wire::{Container, Pod, PodSpec};

pub(super) fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy == "Always"
}

/// A limit stands in for a missing request, as the API server arranges for real pods but not for templates.
pub(super) fn requests(pod: &Pod) -> Result<Resources, BadQuantity> {
    let infeasible = pod.status.condition("PodResizePending").is_some_and(|resize| resize.reason == "Infeasible");
    let of_container = |container: &Container| {
        let asked = Resources::parse(container.resources.limits.iter().chain(&container.resources.requests))?;
        let mut statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
        let status = statuses.find(|status| status.name == container.name);
        let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) else {
            return Ok(asked);
        };
        let mut held = if infeasible { Resources::default() } else { asked };
        held.raise_to(&Resources::parse(&actual.requests)?);
        held.raise_to(&Resources::parse(&status.allocated_resources)?);
        Ok(held)
    };
    let mut total = add_up(&pod.spec, of_container, Resources::parse(&pod.spec.resources.requests)?)?;
    total.add(&Resources::parse(&pod.spec.overhead)?);
    total.set(PODS, 1);
    Ok(total.without_zeros())
}

pub(super) fn limits(spec: &PodSpec) -> Result<Resources, BadQuantity> {
    add_up(spec, |container| Resources::parse(&container.resources.limits), Resources::parse(&spec.resources.limits)?)
}

fn add_up(
    spec: &PodSpec,
    of_container: impl Fn(&Container) -> Result<Resources, BadQuantity>,
    pod_level: Resources,
) -> Result<Resources, BadQuantity> {
    let (mut total, mut peak) = (Resources::default(), Resources::default());
    for container in &spec.init_containers {
        let mut own = of_container(container)?;
        if is_sidecar(container) {
            total.add(&own);
        } else {
            own.add(&total);
            peak.raise_to(&own);
        }
    }
    for container in &spec.containers {
        total.add(&of_container(container)?);
    }
    total.raise_to(&peak);
    for (name, amount) in pod_level.iter() {
        if name == CPU || name == MEMORY || resources::is_huge_pages(name) {
            total.set(name.clone(), amount);
        }
    }
    Ok(total)
}
