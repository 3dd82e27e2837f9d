//! Terminates a batch of instances, so that one which cannot be terminated spares none of the others.

use aws_sdk_ec2::types::InstanceStateName;
use joiner_cloud::{CloudError, InstanceState, Termination};
use smol_str::SmolStr;

use super::batcher::Answers;
use super::look_up;
use crate::api::{Api, codes};
use crate::tags;

pub const ACTION: &str = "TerminateInstances";

/// Looks first: callers ask again until an instance is gone, and EC2 allows far more looking than terminating.
pub async fn terminate(api: &Api, cluster: &str, ids: Vec<SmolStr>) -> Result<Answers<Termination>, CloudError> {
    let found = look_up(api, &ids).await?;
    let (mut answers, mut live) = (Answers::new(), Vec::new());
    for id in ids {
        let answer = match found.get(&id).map(|found| &found.instance) {
            None => Ok(Termination::NotFound),
            Some(instance) if instance.state == InstanceState::Terminated => Ok(Termination::Done),
            Some(instance) if instance.state == InstanceState::ShuttingDown => Ok(Termination::Underway),
            // A Node's provider id is written by the node, and the IAM policy may be wider than the stock one.
            Some(instance) if !tags::is_owned(cluster, &instance.tags) => Err(CloudError {
                action: ACTION,
                code: "NotOwned".into(),
                message: format!("instance {id} lacks the tags of cluster {cluster}"),
            }),
            Some(instance) => {
                live.push(instance);
                continue;
            }
        };
        answers.insert(id, answer);
    }

    let mut groups = vec![live.as_slice()];
    while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
        let ids = group.iter().map(|instance| instance.id.to_string()).collect();
        match api.call(ACTION, api.ec2().terminate_instances().set_instance_ids(Some(ids)).send()).await {
            Ok(answer) => answers.extend(answer.terminating_instances().iter().filter_map(|change| {
                let done =
                    change.current_state().and_then(|state| state.name()) == Some(&InstanceStateName::Terminated);
                Some((change.instance_id()?.into(), Ok(if done { Termination::Done } else { Termination::Underway })))
            })),
            // EC2 refuses the whole call for one unknown or protected id. Halving finds it in few calls.
            Err(error) if group.len() > 1 && !codes::is_transient(&error.code) => {
                let (first, second) = group.split_at(group.len() / 2);
                groups.extend([second, first]);
            }
            Err(error) if error.code == "InvalidInstanceID.NotFound" => {
                answers.extend(group.iter().map(|instance| (instance.id.clone(), Ok(Termination::NotFound))));
            }
            Err(error) => {
                for instance in group {
                    let zone = instance.zone.to_string();
                    metrics::counter!("karpenter_cloudprovider_instance_termination_failures_total", "zone" => zone)
                        .increment(1);
                    answers.insert(instance.id.clone(), Err(error.clone()));
                }
            }
        }
    }
    Ok(answers)
}
