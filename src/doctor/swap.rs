//! Whether Joiner could take over from the Karpenter that runs now, and what it would do at once.

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::conditions;
use joiner_planner::Snapshot;
use joiner_planner::model::{Claim, INITIALIZATION_TIMEOUT, Pool, initialization_timeout};
use kube::ResourceExt;

use super::{Area, Check};
use crate::cluster::{Controller, UNLISTED};
use crate::output::units::{count, few};
use crate::view::{View, kubelet_fault};

const AREA: Area = Area("swap");
/// Karpenter 1.0 keeps a v1beta1 pool's kubelet settings here, and applies them in place of the class's.
const OLD_KUBELET: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";
/// A pool's name is a label's value on its claims.
const LONGEST_POOL_NAME: usize = 63;

/// `found` is the cluster as Karpenter has it, and `view` as Joiner would.
pub fn check(karpenter: Option<&Controller>, found: &Snapshot, view: &View) -> Vec<Check> {
    let mut findings = karpenter.map(of_settings).unwrap_or_default();
    findings.extend(view.warnings.iter().map(|why| match why.message.as_str() {
        UNLISTED => AREA.skip(why.to_string(), ""),
        _ => AREA.fail(why.to_string(), "Mend it, or Joiner goes without it."),
    }));
    findings.extend(view.cluster.pools.values().flat_map(|pool| of_pool(pool)));
    for (name, class) in &view.cluster.node_classes {
        if let Some(why) = kubelet_fault(class) {
            findings.push(AREA.fail(format!("EC2NodeClass {name} would not be ready: {why}"), "Mend spec.kubelet."));
        }
        #[cfg(feature = "aws")]
        if let Err(why) = joiner_aws::vet(class) {
            findings.push(AREA.fail(format!("EC2NodeClass {name} would not be ready: {why}"), "Mend the class."));
        }
        if class
            .spec
            .ami_selector_terms
            .iter()
            .any(|term| term.alias.as_ref().is_some_and(|it| it.ends_with("@latest")))
        {
            let message = format!("EC2NodeClass {name} follows the latest image, which may change during the swap");
            findings.push(AREA.warn(message, "Pin the alias to the version in use."));
        }
    }
    findings.extend(of_claims(found, view));
    let adopted = count(view.cluster.claims().len(), "node");
    let mut checks = AREA.or_ok(findings, format!("Joiner would adopt {adopted}, and replace none"));
    if karpenter.is_none_or(Controller::has_unseen_settings) {
        checks.push(AREA.skip("not all of Karpenter's settings are written out in a Deployment that was found", ""));
    }
    checks
}

fn of_settings(karpenter: &Controller) -> Vec<Check> {
    let (settings, refusals) = karpenter.settings();
    let refused = |why| AREA.fail(format!("Joiner would not start with {why}"), "Mend it. Karpenter uses its default.");
    let mut findings = refusals.into_iter().map(refused).collect_vec();
    if let Err(why) = karpenter.check_settings() {
        findings.push(AREA.fail(format!("Joiner would not start: {why}"), "Mend the Deployment's settings."));
    }
    if settings.disable_leader_election {
        let message = "leader election is off, so both controllers would act while one replaces the other";
        findings.push(AREA.fail(message, "Unset DISABLE_LEADER_ELECTION first."));
    }
    let gates = settings.planning.feature_gates.unknown.iter().chain(&settings.planning.aws_feature_gates.unknown);
    findings.extend(gates.map(|gate| AREA.warn(format!("Joiner would ignore the feature gate {gate}"), "")));
    if settings.aws.isolated_vpc {
        let message = "the VPC is isolated, so Joiner would buy by estimated prices";
        findings.push(AREA.warn(message, "Save them with `joiner catalog`, and set catalog.configMap."));
    }
    findings
}

fn of_pool(pool: &Pool) -> Vec<Check> {
    let (name, mut findings) = (&pool.name, Vec::new());
    if pool.object.annotations().get(OLD_KUBELET).is_some_and(|it| !matches!(it.trim(), "" | "null" | "{}")) {
        let message = format!("new nodes of NodePool {name} would lose the kubelet settings in {OLD_KUBELET}");
        findings.push(AREA.fail(message, "Move them to spec.kubelet of its EC2NodeClass, and remove the annotation."));
    }
    if name.len() > LONGEST_POOL_NAME {
        let message = format!("NodePool {name} would be passed over, as its name is longer than a label can be");
        findings.push(AREA.fail(message, "Give its pods a pool with a shorter name."));
    }
    findings
}

/// The nodes that Karpenter leaves alone and Joiner would not.
fn of_claims(found: &Snapshot, view: &View) -> Vec<Check> {
    let staying = || view.cluster.claims().values().filter(|claim| !claim.is_deleting());
    let is_news = |claim: &Claim| found.claims().get(&claim.name).is_some_and(|it| !it.is(conditions::DRIFTED));
    let drifted = staying().filter(|claim| claim.is(conditions::DRIFTED) && is_news(claim)).filter_map(|claim| {
        Some((&conditions::get(claim.conditions(), conditions::DRIFTED)?.reason, view.cluster.node_name(claim)))
    });
    let by_reason = drifted.into_group_map().into_iter().sorted();
    let mut findings = Vec::from_iter(by_reason.map(|(reason, nodes)| {
        let message = format!("Joiner would replace {} as drifted ({reason})", few(&nodes));
        AREA.warn(message, format!("joiner explain node {}. Close the budgets to choose the moment.", nodes[0]))
    }));
    let is_overdue = |claim: &Claim| {
        let (timeout, _) = initialization_timeout(view.cluster.pools.get(&claim.pool).map(AsRef::as_ref));
        let registered = conditions::get(claim.conditions(), conditions::REGISTERED).filter(|it| it.status == "True");
        let waited = registered.map_or(SignedDuration::ZERO, |it| view.now.duration_since(it.last_transition_time.0));
        !claim.is(conditions::INITIALIZED) && timeout.is_some_and(|timeout| waited.unsigned_abs() > timeout)
    };
    let overdue = staying().filter(|claim| is_overdue(claim)).map(|claim| view.cluster.node_name(claim)).collect_vec();
    if !overdue.is_empty() {
        let message = format!("Joiner would end {} at once, for not having initialized", few(&overdue));
        findings.push(AREA.fail(message, format!("Find out why, or set {INITIALIZATION_TIMEOUT}=Never on the pool.")));
    }
    findings
}
