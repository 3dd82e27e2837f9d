//! Replaces instances that fail EC2's status checks or are due for maintenance, a few at a time.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use joiner_cloud::{Cloud, HealthProblem, HealthReport};
use joiner_cluster::{ApiError, Event, Object, Tenure};
use joiner_planner::lifecycle::{Remedy, Suspect, triage};
use joiner_planner::model::{Claim, deadline};
use metrics::counter;
use tokio::time::sleep;
use tracing::{error, info};

use crate::interruption::{claims_by_instance, interrupt};
use crate::writes::set_deadline;

/// EC2 runs its status checks once a minute.
const INTERVAL: Duration = Duration::from_mins(1);

pub async fn watch(tenure: Tenure, cloud: Arc<dyn Cloud>) {
    loop {
        match cloud.health().await {
            Ok(reports) if tenure.kube().is_synced() => treat_all(&tenure, reports).await,
            Ok(_) => {}
            Err(error) if error.code == "UnauthorizedOperation" => {
                return info!(%error, "instance health checks are off, because the role may not read them");
            }
            Err(error) => error!(%error, "could not read instance health"),
        }
        sleep(INTERVAL).await;
    }
}

async fn treat_all(tenure: &Tenure, mut reports: Vec<HealthReport>) {
    let (cluster, now) = (tenure.kube().snapshot(), tenure.kube().now());
    let mut claims = claims_by_instance(&cluster);
    // An instance may have several reports. Its oldest failed check speaks for it.
    reports.sort_by_key(|report| failing_since(report.problem).unwrap_or(jiff::Timestamp::MAX));
    let (mut suspects, mut problems) = (Vec::new(), Vec::new());
    for HealthReport { instance_id, problem } in reports {
        if let Some(claim) = claims.remove(instance_id.as_str()) {
            suspects.push(Suspect { claim: claim.clone(), failing_since: failing_since(problem) });
            problems.push(problem);
        }
    }
    let cases = suspects.iter().zip(&problems).zip(triage(&cluster, &suspects, now));
    join_all(cases.map(async |((suspect, problem), remedy)| {
        if let Err(error) = treat(tenure, &suspect.claim, *problem, remedy).await {
            error!(%error, claim = %suspect.claim.name, "could not replace unhealthy instance");
        }
    }))
    .await;
}

async fn treat(tenure: &Tenure, claim: &Claim, problem: HealthProblem, remedy: Remedy) -> Result<(), ApiError> {
    let (kind, category, message) = match problem {
        HealthProblem::InstanceCheck { .. } => {
            ("instance_status", "InstanceStatus", "The instance fails its status check")
        }
        HealthProblem::SystemCheck { .. } => {
            ("system_status", "SystemStatus", "The instance's host fails its status check")
        }
        HealthProblem::ScheduledEvent => {
            ("event_status", "EventStatus", "AWS has scheduled maintenance for the instance")
        }
    };
    let (kube, now) = (tenure.kube(), tenure.kube().now());
    match remedy {
        Remedy::Watch => return Ok(()),
        Remedy::Hold | Remedy::Keep => {
            let why = match remedy {
                Remedy::Keep => {
                    "It stays while its Node is Ready, as it holds a local volume or a pod with no controller"
                }
                _ => "It waits its turn, because a fifth of its pool or of the cluster is being replaced",
            };
            let message = format!("{message}. {why}");
            kube.record_on_both(claim, |about| {
                Event::warning(about, "InstanceUnhealthy", &message).every(15 * INTERVAL).keyed("held")
            });
            return Ok(());
        }
        Remedy::Drain => {
            let message = format!("{message}. It is drained within its pods' budgets and annotations");
            interrupt(tenure, claim, kind, "InstanceUnhealthy", &message).await?;
        }
        Remedy::Force => {
            let message = format!("{message}, and its Node is not Ready. Its pods are deleted at once");
            interrupt(tenure, claim, kind, "InstanceUnhealthy", &message).await?;
        }
    }
    if claim.deletion().is_none() {
        counter!("karpenter_interruption_instance_status_unhealthy_total", "category" => category).increment(1);
    }
    // After the deletion: a deadline left on a node that then recovered would force some later drain.
    if remedy == Remedy::Force && deadline(claim).is_none_or(|deadline| deadline > now) {
        set_deadline(tenure, claim.target().any_version(), now).await?;
    }
    Ok(())
}

fn failing_since(problem: HealthProblem) -> Option<jiff::Timestamp> {
    match problem {
        HealthProblem::InstanceCheck { failing_since } | HealthProblem::SystemCheck { failing_since } => {
            Some(failing_since)
        }
        HealthProblem::ScheduledEvent => None,
    }
}
