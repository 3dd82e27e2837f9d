//! What the status of each CapacityBuffer should say.

use std::collections::BTreeMap;
use std::sync::Arc;

use joiner_api::capacity_buffer::CapacityBufferStatus;
use joiner_api::conditions::{self, ConditionState, Status};

use super::buffer_placements;
use crate::model::{Buffer, Key, MOST_BUFFER_PODS};
use crate::schedule::Inputs;

/// Room counts once its node has been launched.
pub fn buffer_statuses(inputs: Inputs) -> Vec<(Arc<Buffer>, CapacityBufferStatus)> {
    let (cluster, mut lodged) = (inputs.cluster, BTreeMap::<Key, usize>::new());
    for placed in buffer_placements(inputs) {
        let is_launched = cluster.claims().get(&placed.host).is_none_or(|claim| claim.is_launched());
        if let Some(buffer) = placed.pod.buffer().filter(|_| is_launched) {
            *lodged.entry(buffer).or_default() += 1;
        }
    }
    let status = |buffer: &Arc<Buffer>| {
        let (object, resolved) = (&buffer.object, buffer.resolved.as_ref().ok());
        let mut list = object.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
        let [ready, provisioning] = verdicts(buffer, lodged.get(&buffer.key).copied().unwrap_or(0));
        conditions::set(&mut list, conditions::READY_FOR_PROVISIONING, ready, &object.metadata, inputs.now);
        conditions::set(&mut list, conditions::PROVISIONING, provisioning, &object.metadata, inputs.now);
        let status = CapacityBufferStatus {
            pod_template_ref: resolved.and(object.spec.pod_template_ref.clone()),
            pod_template_generation: resolved.and_then(|resolved| resolved.template_generation),
            replicas: resolved.map(|resolved| resolved.pods.len() as i32),
            provisioning_strategy: Some(object.spec.provisioning_strategy.clone()),
            conditions: list,
        };
        (buffer.clone(), status)
    };
    cluster.buffers().values().map(status).collect()
}

fn verdicts(buffer: &Buffer, lodged: usize) -> [ConditionState; 2] {
    let resolved = match &buffer.resolved {
        Ok(resolved) => resolved,
        Err(why) => {
            let waiting = ConditionState::no("NotReadyForProvisioning", "The buffer has no pod template");
            return [ConditionState::no(why.reason(), why.to_string()), waiting];
        }
    };
    let note = if resolved.capped { format!("A buffer holds at most {MOST_BUFFER_PODS} pods") } else { String::new() };
    let provisioning = match resolved.pods.len() {
        0 => ConditionState::no("BufferEmpty", "The buffer asks for no pods"),
        all if lodged == all => {
            ConditionState::new(Status::True, "FitsExistingCapacity", "There is room for all of its pods")
        }
        all => ConditionState::no("RequiresNewCapacity", format!("There is room for {lodged} of its {all} pods")),
    };
    [ConditionState::new(Status::True, "Resolved", note), provisioning]
}
