//! Dry-runs Joiner's launches, one of each kind.
//!
//! A dry run needs the real permission, which a shadow may well lack. So a refusal counts against Joiner only if a
//! launch that Karpenter has really made, with Karpenter's tags, passes under the same role.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::{CapacityType, EC2NodeClass, Resources};
use joiner_cloud::{CloudError, DryRun, Inspector, LaunchRequest, LookupError, Tagging};
use joiner_planner::lifecycle::{Batch, LaunchOptions};
use joiner_planner::model::Claim;
use joiner_planner::shadow::{Check, Gap, GapKind, Mismatch};
use kube::ResourceExt;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{Shadow, gap};
use crate::lifecycle::fleet;

/// One trial each time. EC2 allows an account two RunInstances calls a second, and Karpenter needs them too.
const EVERY: Duration = Duration::from_secs(3);
/// So that a mended policy shows. Each refusal is an event in CloudTrail, which some teams alert on.
const AFTER_REFUSAL: Duration = Duration::from_mins(15);
const AFTER_OUTAGE: Duration = Duration::from_mins(1);
const MOST_KINDS: usize = 500;

pub(super) struct Launch {
    pub request: LaunchRequest,
    /// Karpenter has launched just this.
    pub is_karpenters: bool,
}

/// The pool, the capacity type and the first instance type.
type Kind = (SmolStr, CapacityType, SmolStr);

struct Trial {
    request: LaunchRequest,
    seen: Instant,
    /// `None` once it has passed.
    due: Option<Instant>,
    outcome: Option<Outcome>,
}

enum Outcome {
    Passed,
    Refused(Box<Mismatch>),
    Unknown(Gap),
}

pub(super) fn request(claim: Claim, class: Arc<EC2NodeClass>, options: LaunchOptions) -> LaunchRequest {
    let pool = claim.pool.clone();
    fleet::request(
        &pool,
        "dry-run",
        1,
        &Batch { claims: vec![claim.into()], class, options, charge: Resources::default() },
    )
}

pub(super) async fn keep_trying(shadow: Shadow, inspector: Arc<dyn Inspector>, mut launches: mpsc::Receiver<Launch>) {
    let (mut trials, mut controls) = (BTreeMap::<Kind, Trial>::new(), BTreeMap::new());
    // After a sign that the role may launch nothing.
    let mut not_before = Instant::now();
    loop {
        sleep(EVERY).await;
        let (cluster, now) = (shadow.kube.snapshot(), Instant::now());
        while let Ok(Launch { request, is_karpenters }) = launches.try_recv() {
            if is_karpenters {
                controls.insert(request.class.name_any(), request.clone());
            }
            let Some(first) = request.options.first() else { continue };
            let kind = (request.pool.clone(), request.capacity_type, first.instance_type.name.clone());
            trials.entry(kind).or_insert(Trial { request, seen: now, due: Some(now), outcome: None }).seen = now;
        }
        let is_current = |request: &LaunchRequest| {
            let class = cluster.node_classes.get(request.class.name_any().as_str());
            cluster.pools.contains_key(&request.pool) && class.is_some_and(|class| class.spec == request.class.spec)
        };
        controls.retain(|_, request| is_current(request));
        let oldest_kept = trials.values().map(|trial| trial.seen).sorted().nth_back(MOST_KINDS);
        trials.retain(|_, trial| is_current(&trial.request) && Some(trial.seen) > oldest_kept);

        let due = trials.values_mut().filter(|trial| now >= not_before && trial.due.is_some_and(|due| due <= now));
        if let Some(trial) = due.min_by_key(|trial| trial.due) {
            let control = controls.get(&trial.request.class.name_any());
            let (outcome, pause) = match judge(&*inspector, &trial.request, control).await {
                Ok(Outcome::Passed) => (Outcome::Passed, None),
                Ok(unknown @ Outcome::Unknown(_)) if control.is_some() => {
                    not_before = now + AFTER_REFUSAL;
                    (unknown, Some(AFTER_REFUSAL))
                }
                Ok(refused @ Outcome::Refused(_)) => (refused, Some(AFTER_REFUSAL)),
                Ok(unknown) => (unknown, Some(AFTER_OUTAGE)),
                // A refusal stands until another answer comes.
                Err(error) => {
                    let refused = trial.outcome.take().filter(|it| matches!(it, Outcome::Refused(_)));
                    (refused.unwrap_or_else(|| Outcome::Unknown(gap(GapKind::DryRuns, error))), Some(AFTER_OUTAGE))
                }
            };
            (trial.outcome, trial.due) = (Some(outcome), pause.map(|pause| now + pause));
        }
        report(&shadow, &trials);
    }
}

async fn judge(
    inspector: &dyn Inspector,
    request: &LaunchRequest,
    control: Option<&LaunchRequest>,
) -> Result<Outcome, CloudError> {
    let about = |field: String| Mismatch {
        instance_type: request.options.first().map(|option| option.instance_type.name.clone()),
        ..Mismatch::new(Check::DryRun, "NodePool", &request.pool, field)
    };
    let refusal = match inspector.dry_run(request, Tagging::Joiners).await {
        Ok(DryRun::Passed) => return Ok(Outcome::Passed),
        Ok(DryRun::Refused(error)) => error,
        Err(LookupError::Unavailable(error)) => return Err(error),
        Err(LookupError::Invalid { reason, message }) => {
            return Ok(Outcome::Refused(about(reason.into()).saying(message).into()));
        }
    };
    let is_joiners_fault = match control {
        Some(control) => match inspector.dry_run(control, Tagging::Karpenters).await {
            Err(LookupError::Unavailable(error)) => return Err(error),
            answer => answer.is_ok_and(|answer| answer == DryRun::Passed),
        },
        None => false,
    };
    Ok(match is_joiners_fault {
        true => Outcome::Refused(about(format!("{} {}", refusal.action, refusal.code)).saying(refusal.message).into()),
        false => Outcome::Unknown(gap(GapKind::DryRuns, refusal)),
    })
}

fn report(shadow: &Shadow, trials: &BTreeMap<Kind, Trial>) {
    let (mut passed, mut mismatches, mut gaps) = (BTreeMap::new(), Vec::new(), Vec::new());
    for trial in trials.values() {
        match &trial.outcome {
            Some(Outcome::Passed) => *passed.entry(trial.request.class.name_any().into()).or_default() += 1,
            Some(Outcome::Refused(mismatch)) => mismatches.push(Mismatch::clone(mismatch)),
            Some(Outcome::Unknown(gap)) => gaps.push(gap.clone()),
            None => {}
        }
    }
    shadow.posted.send_modify(|posted| posted.dry_runs_passed = passed);
    shadow.post("trials", mismatches, gaps);
}

#[cfg(test)]
mod tests {
    use joiner_cloud::{Difference, Instance};

    use super::*;

    /// The code with which it refuses Joiner's launches, and Karpenter's.
    struct Account([Option<&'static str>; 2]);

    #[async_trait::async_trait]
    impl Inspector for Account {
        async fn compare(&self, _: &LaunchRequest, _: &Instance) -> Result<Option<Vec<Difference>>, LookupError> {
            Ok(None)
        }

        async fn quote(&self, _: &Instance) -> Result<Option<f64>, CloudError> {
            Ok(None)
        }

        async fn dry_run(&self, _: &LaunchRequest, tagging: Tagging) -> Result<DryRun, LookupError> {
            let Some(code) = self.0[usize::from(tagging == Tagging::Karpenters)] else { return Ok(DryRun::Passed) };
            let error = CloudError { action: "RunInstances", code: code.into(), message: "no".into() };
            if code == "Timeout" { Err(error.into()) } else { Ok(DryRun::Refused(error)) }
        }
    }

    #[tokio::test]
    async fn a_refusal_is_joiners_fault_only_if_karpenters_launch_passes() {
        let class = serde_json::json!({"metadata": {}, "spec": {"amiSelectorTerms": []}});
        let (labels, taints, options, dedicated, efa, enclave, overlaid, min_values_relaxed) = Default::default();
        let request = LaunchRequest {
            id: "a".into(),
            count: 1,
            pool: "web".into(),
            class: serde_json::from_value(class).unwrap(),
            capacity_type: CapacityType::Spot,
            labels,
            taints,
            options,
            dedicated,
            efa,
            enclave,
            overlaid,
            min_values_relaxed,
        };
        let denied = Some("UnauthorizedOperation");
        for (account, has_control, expected) in [
            ([None, denied], true, "passed"),
            ([denied, None], true, "RunInstances UnauthorizedOperation"),
            ([denied, denied], true, "unknown"),
            ([denied, None], false, "unknown"),
            ([denied, Some("Timeout")], true, "no answer"),
        ] {
            let said = match judge(&Account(account), &request, has_control.then_some(&request)).await {
                Ok(Outcome::Passed) => "passed".into(),
                Ok(Outcome::Refused(mismatch)) => mismatch.field,
                Ok(Outcome::Unknown(_)) => "unknown".into(),
                Err(_) => "no answer".into(),
            };
            assert_eq!(said, expected, "{account:?}");
        }
    }
}
