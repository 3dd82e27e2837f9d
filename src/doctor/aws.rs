//! Whether AWS answers the calls that the controller reads with, and knows its queue.

use super::{Area, Check, DoctorArgs};
use crate::cluster::Controller;

const IAM: Area = Area("iam");
const QUEUE: Area = Area("queue");

pub async fn check(args: &DoctorArgs, controller: Option<&Controller>) -> Vec<Check> {
    let setting = |name: &str| controller.and_then(|it| it.setting(name));
    let queue = args.interruption_queue.as_deref().or(setting("INTERRUPTION_QUEUE"));
    let cluster = args.cluster_name.as_deref().or(setting("CLUSTER_NAME"));
    let asked = match cluster {
        _ if setting("JOINER_CLOUD") == Some("simulated") => return skipped(Some(""), "the cloud is simulated", ""),
        _ if args.no_aws => Err(("--no-aws was given".into(), "")),
        None => Err(("the cluster's name in EKS is not known".into(), "Give it with --cluster-name.")),
        Some(cluster) => ask(cluster, queue, setting("ISOLATED_VPC") == Some("true")).await,
    };
    // Without a controller to read, a queue that was not named may exist all the same.
    let queue = queue.or(Some("").filter(|_| controller.is_none()));
    asked.unwrap_or_else(|(why, fix)| skipped(queue, &why, fix))
}

fn skipped(queue: Option<&str>, why: &str, fix: &str) -> Vec<Check> {
    vec![queue.map_or_else(no_queue, |_| QUEUE.skip(why, "")), IAM.skip(why, fix)]
}

fn no_queue() -> Check {
    let fix = "Create the queue from config/iam/interruption-queue.yaml, and set settings.interruptionQueue.";
    QUEUE.warn("none is set, so a spot node gets no warning before it is taken", fix)
}

#[cfg(not(feature = "aws"))]
async fn ask(_: &str, _: Option<&str>, _: bool) -> Result<Vec<Check>, (String, &'static str)> {
    Err(("this build has no AWS support".into(), ""))
}

/// An error is why nothing could be asked, and what to do about that.
#[cfg(feature = "aws")]
async fn ask(cluster: &str, queue: Option<&str>, isolated_vpc: bool) -> Result<Vec<Check>, (String, &'static str)> {
    use itertools::Itertools;
    use joiner_aws::{ConnectError, Finding, Probe};

    let unasked = |error| match error {
        ConnectError::NoRegion => ("no AWS region is set".to_owned(), "Set AWS_REGION, and credentials."),
        other => (other.to_string(), ""),
    };
    let probes = joiner_aws::diagnose(cluster, queue, isolated_vpc).await.map_err(unasked)?;
    if probes.iter().all(|probe| matches!(probe.finding, Finding::NoAnswer(_))) {
        let why = probes.iter().find_map(|probe| probe.finding.cause()).unwrap_or_default();
        return Err((
            format!("AWS cannot be asked: {why}"),
            "Give this process AWS credentials, or run it in the controller's pod.",
        ));
    }
    let (of_queue, reads): (Vec<_>, Vec<_>) = probes.into_iter().partition(|probe| probe.action.starts_with("sqs:"));
    let mut checks = vec![match of_queue.first().map(|probe| &probe.finding).zip(queue) {
        None => no_queue(),
        Some((Finding::Allowed, name)) => QUEUE.ok(format!("{name} exists")),
        Some((Finding::Missing(_), name)) => QUEUE.fail(
            format!("{name} does not exist in this account and region"),
            "Create it from config/iam/interruption-queue.yaml, or mend settings.interruptionQueue.",
        ),
        Some((Finding::Denied(why), name)) => QUEUE.fail(
            format!("{name} is refused: {why}"),
            "Allow sqs:GetQueueUrl, sqs:ReceiveMessage and sqs:DeleteMessage on it.",
        ),
        Some((Finding::NoAnswer(why), _)) => {
            QUEUE.warn(format!("SQS did not answer: {why}"), "Check the route to SQS.")
        }
    }];
    let denied =
        reads.iter().filter(|probe| matches!(probe.finding, Finding::Denied(_))).map(|probe| probe.action).join(", ");
    let mut findings = Vec::new();
    if !denied.is_empty() {
        findings.push(IAM.fail(
            format!("these credentials may not call {denied}"),
            "Attach config/iam/controller-policy.json to the role.",
        ));
    }
    for Probe { action, finding } in &reads {
        match finding {
            Finding::Missing(why) => {
                findings.push(IAM.fail(format!("{action}: {why}"), "Check settings.clusterName and AWS_REGION."))
            }
            Finding::NoAnswer(why) => {
                findings.push(IAM.warn(format!("{action} got no answer: {why}"), "Check the route to that service."))
            }
            Finding::Allowed | Finding::Denied(_) => {}
        }
    }
    let fine = format!(
        "these credentials may make all {} reads. Launches are tried by the controller, for each class",
        reads.len()
    );
    checks.extend(IAM.or_ok(findings, fine));
    Ok(checks)
}
