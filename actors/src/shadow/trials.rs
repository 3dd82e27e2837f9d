//! Dry-runs Joiner's launches, one of each kind.
//!
//! A dry run needs the real permission, which a shadow may well lack. So a refusal counts against Joiner only if a
//! launch that Karpenter has really made, with Karpenter's tags, passes under the same role.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::{CapacityType, EC2NodeClass, Resources};
use joiner_cloud::{DryRun, Inspector, LaunchRequest, LookupError, Tagging};
use joiner_planner::Snapshot;
use joiner_planner::lifecycle::{Batch, LaunchOptions};
use joiner_planner::model::{Claim, Pool};
use joiner_planner::shadow::{Check, Gap, GapKind, Mismatch};
use kube::ResourceExt;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{Shadow, gap, logged};
use crate::lifecycle::fleet;

/// One trial each time. EC2 allows an account two RunInstances calls a second, and Karpenter needs them too.
const EVERY: Duration = Duration::from_secs(3);
/// No trial is made meanwhile: each refusal is an event in CloudTrail, which some teams alert on.
const AFTER_REFUSAL: Duration = Duration::from_mins(15);
const AFTER_OUTAGE: Duration = Duration::from_mins(1);
const MOST_KINDS: usize = 500;
/// The last call of a dry run, and the only one that needs a template of Karpenter's.
const FLEET: &str = "CreateFleet";

#[derive(Clone)]
pub(super) struct Launch {
    pub request: LaunchRequest,
    /// As it was when the request was made.
    pub pool: Arc<Pool>,
    /// Karpenter has launched just this.
    pub is_karpenters: bool,
}

/// The pool, the capacity type and the first instance type.
type Kind = (SmolStr, CapacityType, SmolStr);

#[derive(Default)]
struct Trials {
    all: BTreeMap<Kind, Trial>,
    /// By pool: one of Karpenter's launches.
    controls: BTreeMap<SmolStr, Launch>,
    not_before: Option<Instant>,
}

struct Trial {
    /// The newest of its kind.
    launch: Launch,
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
    let mut trials = Trials::default();
    loop {
        sleep(EVERY).await;
        let (cluster, now) = (shadow.kube.snapshot(), Instant::now());
        while let Ok(launch) = launches.try_recv() {
            trials.note(launch, now);
        }
        trials.follow(&cluster, |class| shadow.resolved(&cluster, class));
        trials.try_next(&*inspector, now).await;
        report(&shadow, &trials);
    }
}

impl Trials {
    fn note(&mut self, launch: Launch, now: Instant) {
        let request = &launch.request;
        let Some(first) = request.options.first() else { return };
        if launch.is_karpenters {
            self.controls.insert(request.pool.clone(), launch.clone());
        }
        let kind = (request.pool.clone(), request.capacity_type, first.instance_type.name.clone());
        // After an edit, even a kind that has passed is tried again.
        let last = self.all.remove(&kind).filter(|last| last.launch.is_of(&launch.pool, &request.class));
        let (due, outcome) = last.map_or((Some(now), None), |last| (last.due, last.outcome));
        self.all.insert(kind, Trial { launch, seen: now, due, outcome });
    }

    /// Gives each launch what its class finds now, and drops those that would no longer be made.
    fn follow(&mut self, cluster: &Snapshot, resolved: impl Fn(&str) -> Option<Arc<EC2NodeClass>>) {
        let renew = |launch: &mut Launch| {
            let name = launch.request.class.name_any();
            let objects = cluster.pools.get(&launch.request.pool).zip(cluster.node_classes.get(name.as_str()));
            let is_current = objects.is_some_and(|(pool, class)| launch.is_of(pool, class));
            let request = &mut launch.request;
            if let Some(class) = resolved(&name)
                && let Some(status) = &class.status
            {
                request.options.retain(|option| {
                    let is_held = |id: &str| status.capacity_reservations.iter().any(|it| it.id == id);
                    status.subnets.iter().any(|it| it.zone == option.zone)
                        && option.reservation.as_ref().is_none_or(|it| is_held(&it.id))
                });
                request.class = class;
            }
            is_current && !request.options.is_empty()
        };
        self.controls.retain(|_, launch| renew(launch));
        let oldest_kept = self.all.values().map(|trial| trial.seen).sorted().nth_back(MOST_KINDS);
        self.all.retain(|_, trial| renew(&mut trial.launch) && Some(trial.seen) > oldest_kept);
    }

    async fn try_next(&mut self, inspector: &dyn Inspector, now: Instant) {
        let is_due = |trial: &&mut Trial| Some(now) >= self.not_before && trial.due.is_some_and(|due| due <= now);
        let Some(trial) = self.all.values_mut().filter(is_due).min_by_key(|trial| trial.due) else { return };
        let request = &trial.launch.request;
        let of_class = self.controls.values().filter(|it| it.request.class.name_any() == request.class.name_any());
        let control = of_class.max_by_key(|it| it.request.pool == request.pool).map(|it| &it.request);
        let (outcome, pause) = judge(inspector, request, control).await;
        let lacks_only_fleet = matches!(&outcome, Outcome::Unknown(gap) if gap.kind == GapKind::Fleets);
        trial.due = pause.map(|pause| now + pause);
        self.not_before = trial.due.filter(|_| !lacks_only_fleet);
        // A refusal stands until the same call passes, even once the shadow's role has lost the right to ask.
        let stands = match (&trial.outcome, &outcome) {
            (Some(Outcome::Refused(it)), Outcome::Unknown(_)) => !lacks_only_fleet || it.field.starts_with(FLEET),
            _ => false,
        };
        if !stands {
            trial.outcome = Some(outcome);
        }
    }
}

impl Launch {
    /// Whether neither has been edited since, in what a launch is made from.
    fn is_of(&self, pool: &Pool, class: &EC2NodeClass) -> bool {
        self.pool.object.spec.template == pool.object.spec.template && self.request.class.spec == class.spec
    }
}

/// With the time until it is tried again.
async fn judge(
    inspector: &dyn Inspector,
    request: &LaunchRequest,
    control: Option<&LaunchRequest>,
) -> (Outcome, Option<Duration>) {
    let refused = |field: String, message: &str| {
        let instance_type = request.options.first().map(|option| option.instance_type.name.clone());
        let mismatch = logged(Mismatch::new(Check::DryRun, "NodePool", &request.pool, field), message);
        (Outcome::Refused(Mismatch { instance_type, ..mismatch }.into()), Some(AFTER_REFUSAL))
    };
    let refusal = match inspector.dry_run(request, Tagging::Joiners).await {
        Ok(DryRun::Passed) => return (Outcome::Passed, None),
        Ok(DryRun::Refused(error)) => error,
        Err(LookupError::Unavailable(error)) => {
            let kind = if error.action == FLEET { GapKind::Fleets } else { GapKind::DryRuns };
            return (Outcome::Unknown(gap(kind, error)), Some(AFTER_OUTAGE));
        }
        Err(LookupError::Invalid { reason, message }) => return refused(reason.into(), &message),
    };
    warn!(pool = %request.pool, error = %refusal, "EC2 refused a dry run");
    let is_joiners_fault = match control {
        Some(control) => match inspector.dry_run(control, Tagging::Karpenters).await {
            Err(LookupError::Unavailable(error)) => error.action == FLEET && refusal.action != FLEET,
            answer => answer.is_ok_and(|answer| answer == DryRun::Passed),
        },
        None => false,
    };
    match is_joiners_fault {
        true => refused(format!("{} {}", refusal.action, refusal.code), &refusal.message),
        false => (Outcome::Unknown(gap(GapKind::DryRuns, refusal)), Some(AFTER_REFUSAL)),
    }
}

fn report(shadow: &Shadow, trials: &Trials) {
    let (mut passed, mut mismatches, mut gaps) = (BTreeMap::new(), Vec::new(), Vec::new());
    for ((pool, ..), trial) in &trials.all {
        match &trial.outcome {
            Some(Outcome::Passed) => *passed.entry(pool.clone()).or_default() += 1,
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
    use joiner_api::InstanceType;
    use joiner_cloud::{CloudError, Difference, Instance, LaunchOption};
    use serde_json::{from_value, json};

    use super::*;

    /// The action that fails, and its code.
    type Answer = Option<(&'static str, &'static str)>;
    const DENIED: Answer = Some(("RunInstances", "Denied"));
    const FLEET_DENIED: Answer = Some((FLEET, "Denied"));
    const TIMEOUT: Answer = Some(("RunInstances", "Timeout"));
    const NO_TEMPLATE: Answer = Some((FLEET, "NoTemplateToBorrow"));

    /// How it answers Joiner's launches, and Karpenter's.
    struct Account([Answer; 2]);

    #[async_trait::async_trait]
    impl Inspector for Account {
        async fn compare(&self, _: &LaunchRequest, _: &Instance) -> Result<Option<Vec<Difference>>, LookupError> {
            Ok(None)
        }

        async fn quote(&self, _: &Instance) -> Result<Option<f64>, CloudError> {
            Ok(None)
        }

        async fn dry_run(&self, _: &LaunchRequest, tagging: Tagging) -> Result<DryRun, LookupError> {
            let answer = self.0[usize::from(tagging == Tagging::Karpenters)];
            let Some((action, code)) = answer else { return Ok(DryRun::Passed) };
            let error = CloudError { action, code: code.into(), message: "arn:aws:iam::111122223333".into() };
            match code {
                "Denied" => Ok(DryRun::Refused(error)),
                "NoCIDR" => Err(LookupError::Invalid { reason: code, message: error.to_string() }),
                _ => Err(error.into()),
            }
        }
    }

    fn class(image: &str, zone: &str) -> Arc<EC2NodeClass> {
        let status = json!({"amis": [{"id": image, "requirements": []}], "subnets": [{"id": "s", "zone": zone}]});
        from_value(json!({"metadata": {"name": "default"}, "spec": {"amiSelectorTerms": []}, "status": status}))
            .unwrap()
    }

    fn pool(shunned: &str, weight: i32) -> Arc<Pool> {
        let template = json!({"spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
            "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "NotIn", "values": [shunned]}],
        }});
        let object = json!({"metadata": {"name": "web"}, "spec": {"template": template, "weight": weight}});
        Pool::new(from_value(object).unwrap()).unwrap().into()
    }

    fn launch(name: &str, is_karpenters: bool) -> Launch {
        let (labels, capacity, allocatable, offerings, extras, slices) = Default::default();
        let kind = InstanceType { name: name.into(), labels, capacity, allocatable, offerings, extras, slices };
        let (labels, taints, dedicated, efa, enclave, overlaid, min_values_relaxed, all_or_nothing) =
            Default::default();
        let request = LaunchRequest {
            id: "a".into(),
            count: 1,
            pool: "web".into(),
            class: class("ami-1", "a"),
            capacity_type: CapacityType::Spot,
            options: vec![LaunchOption { instance_type: kind.into(), zone: "a".into(), price: 0.1, reservation: None }],
            labels,
            taints,
            dedicated,
            efa,
            enclave,
            overlaid,
            min_values_relaxed,
            all_or_nothing,
        };
        Launch { request, pool: pool("none", 1), is_karpenters }
    }

    /// All that is served of each trial.
    fn said(trials: &Trials) -> Vec<String> {
        let say = |trial: &Trial| match &trial.outcome {
            None => "untried".into(),
            Some(Outcome::Passed) => "passed".into(),
            Some(Outcome::Refused(it)) => format!("{}: {}", it.field, it.joiner.as_ref().unwrap()),
            Some(Outcome::Unknown(gap)) => gap.detail.clone().unwrap(),
        };
        trials.all.values().map(say).collect()
    }

    #[tokio::test]
    async fn a_refusal_blocks_if_karpenters_launch_passes_and_stands_until_that_call_does() {
        let blocks = "RunInstances Denied: the shadow's log has the message";
        let fleet_blocks = "CreateFleet Denied: the shadow's log has the message";
        let (unknown, no_fleet) = ("RunInstances failed: Denied", "CreateFleet failed: NoTemplateToBorrow");
        for (answers, expected) in [
            (vec![[None, DENIED]], "passed"),
            (vec![[Some(("DescribeCluster", "NoCIDR")), None]], "NoCIDR: the shadow's log has the message"),
            (vec![[DENIED, DENIED]], unknown),
            (vec![[DENIED, TIMEOUT]], unknown),
            (vec![[DENIED, NO_TEMPLATE]], blocks),
            (vec![[FLEET_DENIED, NO_TEMPLATE]], "CreateFleet failed: Denied"),
            (vec![[DENIED, None], [DENIED, DENIED], [TIMEOUT, None]], blocks),
            (vec![[DENIED, None], [None, None]], "passed"),
            (vec![[DENIED, None], [NO_TEMPLATE, None]], no_fleet),
            (vec![[NO_TEMPLATE, None], [FLEET_DENIED, None], [NO_TEMPLATE, None]], fleet_blocks),
        ] {
            let (mut trials, mut now) = (Trials::default(), Instant::now());
            for &answer in &answers {
                trials.note(launch("m5.large", true), now);
                trials.try_next(&Account(answer), now).await;
                now += AFTER_REFUSAL;
            }
            assert_eq!(said(&trials), [expected], "{answers:?}");
        }
    }

    #[tokio::test]
    async fn a_refusal_without_a_control_proves_nothing_and_holds_all_trials_back() {
        let (mut trials, now) = (Trials::default(), Instant::now());
        trials.note(launch("c5.large", false), now);
        trials.note(launch("m5.large", false), now);
        trials.try_next(&Account([DENIED, None]), now).await;
        for (wait, expected) in [(AFTER_OUTAGE, "untried"), (AFTER_REFUSAL, "passed")] {
            trials.try_next(&Account([None, None]), now + wait).await;
            assert_eq!(said(&trials), ["RunInstances failed: Denied", expected]);
        }
    }

    #[test]
    fn a_trial_follows_its_class_and_goes_with_its_zone_or_an_edit_of_its_pools_template() {
        for (pool, zone, expected) in
            [(pool("none", 2), "a", Some("ami-2")), (pool("none", 1), "b", None), (pool("m5.large", 1), "a", None)]
        {
            let (mut trials, mut cluster) = (Trials::default(), Snapshot::default());
            cluster.pools.insert("web".into(), pool);
            cluster.node_classes.insert("default".into(), class("ami-1", "a"));
            trials.note(launch("m5.large", false), Instant::now());
            trials.follow(&cluster, |_| Some(class("ami-2", zone)));
            let status = trials.all.values().find_map(|trial| trial.launch.request.class.status.as_ref());
            assert_eq!(status.map(|it| it.amis[0].id.as_str()), expected);
        }
    }
}
