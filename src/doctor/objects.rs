//! Whether the node classes, pools and overlays are fit for use.

use joiner_api::EC2NodeClass;
use joiner_api::conditions::{self, Condition};
use joiner_planner::disruption::Reason;
use joiner_planner::disruption::budget::{self, Closure};
use joiner_planner::disruption::drift::Refused;

use super::{Area, Check, swap};
use crate::cluster::{Connection, Controller};
use crate::explain::{
    class_faults, class_remedy, closure_remedy, inherited_daemon, pool_faults, setbacks, unreadiness,
};
use crate::input::Input;
use crate::output::Failure;
use crate::output::units::count;
use crate::view::{View, ViewArgs, Viewer};

const CLASSES: Area = Area("classes");
const POOLS: Area = Area("pools");

pub async fn check(
    connection: &Connection,
    args: &ViewArgs,
    controller: Option<&Controller>,
) -> Result<Vec<Check>, Failure> {
    let reading = match connection.read().await {
        Ok(reading) => reading,
        Err(failure) => {
            return Ok(vec![CLASSES.skip(failure.to_string().replace("; `joiner doctor` says more", ""), "")]);
        }
    };
    let classes = &reading.snapshot.node_classes;
    let mut findings: Vec<_> = classes.iter().flat_map(|(name, class)| of_class(name, class)).collect();
    if classes.is_empty() {
        findings
            .push(CLASSES.fail("there is no EC2NodeClass", "Create one. config/samples/ec2nodeclass.yaml is a start."));
    }
    let mut checks = CLASSES.or_ok(findings, format!("{} of {0} ready", classes.len()));
    let (found, view) = (reading.snapshot.clone(), Viewer::new(args, &reading, &Input::default())?.view(reading));
    checks.extend(of_pools(&view));
    if controller.map(|it| it.is_joiner).or(view.leader().map(|it| it.is_joiner)) == Some(false) {
        checks.extend(swap::check(controller, &found, &view));
    } else {
        checks.extend(view.warnings.iter().map(|warning| POOLS.warn(warning.to_string(), "")));
    }
    Ok(checks)
}

fn of_class(name: &str, class: &EC2NodeClass) -> Vec<Check> {
    let list = class.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let bad_values =
        class_faults(class).into_iter().map(|(_, why)| CLASSES.warn(format!("{name}: {why}"), "Mend the annotation."));
    let mut findings: Vec<_> = bad_values.collect();
    if list.is_empty() {
        findings.push(
            CLASSES.fail(format!("{name} has no status: no controller has resolved it"), "Start the controller."),
        );
    } else if !conditions::is_true(list, conditions::READY) {
        let is_cause = |it: &&Condition| {
            it.status != "True" && it.type_ != conditions::READY && it.reason != "DependenciesNotReady"
        };
        let causes: Vec<_> = list.iter().filter(is_cause).collect();
        for cause in
            if causes.is_empty() { conditions::get(list, conditions::READY).into_iter().collect() } else { causes }
        {
            let message = format!("{name} is not ready: {} ({})", cause.message, cause.reason);
            findings.push(CLASSES.fail(message, class_remedy(name, cause).unwrap_or_default()));
        }
    }
    findings
}

fn of_pools(view: &View) -> Vec<Check> {
    let mut findings = Vec::new();
    for (name, pool) in &view.cluster.pools {
        let fix = format!("joiner explain nodepool {name}");
        findings.extend(setbacks(view, name).into_iter().map(|why| POOLS.fail(format!("{name}: {why}"), &fix)));
        if let Some(stop) = budget::stop(&view.cluster, pool, Reason::Drifted, view.now) {
            let report = if matches!(stop, Closure::Paused(_)) { Area::warn } else { Area::fail };
            findings.push(report(POOLS, format!("{name}: {stop}"), closure_remedy(name, &stop).unwrap_or_default()));
        }
        match unreadiness(pool) {
            Some(why) => findings.push(POOLS.fail(format!("{name} is not ready: {why}"), fix)),
            None => findings
                .extend(pool_faults(view, pool).into_iter().map(|(_, why)| POOLS.warn(format!("{name}: {why}"), &fix))),
        }
    }
    for pod in Refused::find(&view.cluster).inherited(&view.cluster) {
        let (why, remedy) = inherited_daemon(pod);
        findings.push(POOLS.warn(format!("pod {} of {} waits: {why}", pod.key, pod.workload()), remedy));
    }
    if view.cluster.pools.is_empty() {
        findings.push(POOLS.warn(
            "there is no NodePool, so no node is bought",
            "Create one. config/samples/nodepool.yaml is a start.",
        ));
    }
    for name in view.cluster.overlays.keys() {
        let message = |why: &dyn std::fmt::Display| format!("NodeOverlay {name} is not applied: {why}");
        match view.catalog.overlay_verdicts.get(name) {
            Some((_, Err(fault))) => {
                findings.push(POOLS.warn(message(fault), format!("kubectl edit nodeoverlay {name}")))
            }
            _ if view.rules.gates.node_overlay => {}
            _ => {
                findings.push(POOLS.warn(message(&"its feature gate is off"), "Turn on the feature gate NodeOverlay."))
            }
        }
    }
    POOLS.or_ok(findings, format!("{} ready, with no bad annotation", count(view.cluster.pools.len(), "pool")))
}
