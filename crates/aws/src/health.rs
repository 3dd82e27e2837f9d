//! EC2's status checks and scheduled events.

use aws_sdk_ec2::types::{InstanceStatus, InstanceStatusEvent, InstanceStatusSummary, StatusType};
use itertools::Itertools;
use jiff::Timestamp;
use joiner_cloud::{CloudError, HealthProblem, HealthReport};

use crate::api::{Api, filter, timestamp};

const EVENTS: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

pub(crate) async fn reports(api: &Api) -> Result<Vec<HealthReport>, CloudError> {
    // The filters of one call must all hold, so each takes a call.
    let filters = [
        filter("instance-status.status", ["impaired"]),
        filter("system-status.status", ["impaired"]),
        filter("event.code", EVENTS),
    ];
    let calls = filters.map(|filter| {
        let pages = api.ec2().describe_instance_status().filters(filter).max_results(1000).into_paginator().send();
        api.pages("DescribeInstanceStatus", pages, |page| page.instance_statuses)
    });
    let statuses = futures::future::try_join_all(calls).await?.into_iter().flatten();
    Ok(statuses.unique_by(|status| status.instance_id.clone()).flat_map(|status| problems(&status)).collect())
}

fn problems(status: &InstanceStatus) -> Vec<HealthReport> {
    let Some(id) = status.instance_id() else { return Vec::new() };
    let found = [
        failing_since(status.instance_status()).map(|failing_since| HealthProblem::InstanceCheck { failing_since }),
        failing_since(status.system_status()).map(|failing_since| HealthProblem::SystemCheck { failing_since }),
        status.events().iter().any(is_pending).then_some(HealthProblem::ScheduledEvent),
    ];
    found.into_iter().flatten().map(|problem| HealthReport { instance_id: id.into(), problem }).collect()
}

fn failing_since(check: Option<&InstanceStatusSummary>) -> Option<Timestamp> {
    let failed = check?.details().iter().filter(|detail| detail.status() == Some(&StatusType::Failed));
    failed.filter_map(|detail| timestamp(detail.impaired_since()?)).min()
}

/// EC2 lists an event for a week after it is over, and says so only in its description.
fn is_pending(event: &InstanceStatusEvent) -> bool {
    let description = event.description().unwrap_or_default();
    event.code().is_some_and(|code| EVENTS.contains(&code.as_str()))
        && !["[Completed]", "[Canceled]"].iter().any(|prefix| description.starts_with(prefix))
}
