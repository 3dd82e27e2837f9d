//! Each mismatch and each gap in words, with its fix. A fix holds no name, so a redacted report keeps it.

use itertools::Itertools;
use joiner_planner::shadow::{Check, Gap, GapKind, Mismatch};
use serde_json::json;

use super::verdict::Advised;
use crate::output::units::count;

const CHECKS: [Check; 12] = [
    Check::Object,
    Check::Selection,
    Check::Allocatable,
    Check::Labels,
    Check::Image,
    Check::Price,
    Check::LaunchTemplate,
    Check::UserData,
    Check::DryRun,
    Check::Pods,
    Check::Drift,
    Check::Planner,
];

pub fn name_of(check: Check) -> String {
    json!(check).as_str().unwrap_or_default().into()
}

pub fn check_named(name: &str) -> Result<Check, String> {
    let known = || format!("expected some of {}", CHECKS.map(name_of).join(", "));
    CHECKS.into_iter().find(|&check| name_of(check) == name).ok_or_else(known)
}

pub fn of_mismatch(it: Mismatch) -> Advised<Mismatch> {
    let field = [&it.field].into_iter().chain(&it.item).join(" ");
    let [joiner, found] = [&it.joiner, &it.found].map(|value| value.as_deref().unwrap_or("none"));
    let what = match it.check {
        Check::Object => format!("Joiner would not use it ({field}): {joiner}"),
        Check::Selection => format!("of its {field}, only Joiner finds {joiner}, and only Karpenter {found}"),
        Check::Allocatable => format!("Joiner expects {joiner} of {field}, and the node offers {found}"),
        Check::Labels => format!("for the label {field} Joiner expects {joiner}, and the node has {found}"),
        Check::Image => format!("Joiner would launch {joiner}, and the node runs {found}"),
        Check::Price if it.found.is_none() => format!("Joiner has no real {field} price: {joiner}"),
        Check::Price if it.joiner.is_none() => format!("Joiner does not know the offering {found}"),
        Check::Price => format!("Joiner's {field} price is {joiner}, and AWS now says {found}"),
        Check::LaunchTemplate | Check::UserData => {
            format!("for {field} Joiner would send {joiner}, and Karpenter sent {found}")
        }
        Check::DryRun => format!("EC2 allows Karpenter's launch and refuses Joiner's ({field}): {joiner}"),
        Check::Pods => format!("it has run under Karpenter, and Joiner would find no node for it: {joiner}"),
        Check::Drift => format!("Joiner would replace nodes that Karpenter keeps ({field}): {joiner}"),
        Check::Planner => format!("Joiner's planner failed: {joiner}"),
    };
    let nodes =
        (it.node_count > 0).then(|| format!("{}, such as {}", count(it.node_count, "node"), it.nodes.join(", ")));
    let seen = it.instance_type.iter().map(ToString::to_string).chain(nodes).join("; ");
    let seen = if seen.is_empty() { seen } else { format!(" ({seen})") };
    let subject = format!("{} {}", it.kind, it.name);
    let subject = subject.trim().strip_prefix("Workload ").unwrap_or(subject.trim());
    Advised { problem: format!("{subject}: {what}{seen}"), fix: fix(&it), it }
}

fn fix(it: &Mismatch) -> &'static str {
    let is_about = |words: &[&str]| words.iter().any(|word| it.field.to_lowercase().contains(word));
    match it.check {
        Check::Object if is_about(&["replicas"]) => "Give Joiner the same feature gates as Karpenter.",
        Check::Object => "Change the object as the message says. If it is sound, report this with --redact.",
        Check::Image | Check::Selection if is_about(&["image", "amis"]) => PIN_IMAGE,
        Check::Drift if is_about(&["amidrift"]) => PIN_IMAGE,
        Check::Image | Check::Selection => {
            "If this lasts for more than a few minutes, select by id, and give Joiner the same feature gates as Karpenter."
        }
        Check::Allocatable if is_about(&["memory"]) => {
            "Give Joiner Karpenter's VM_MEMORY_OVERHEAD_PERCENT, and state in spec.kubelet what user data or the image \
             reserves. Joiner learns from the nodes, but misjudges the first of a type."
        }
        Check::Allocatable if is_about(&["pods"]) => {
            "Give Joiner Karpenter's RESERVED_ENIS, or state the limit in spec.kubelet.maxPods."
        }
        Check::Allocatable if is_about(&["cpu", "storage"]) => {
            "State in spec.kubelet and spec.blockDeviceMappings what the node reserves and has. Joiner learns from the \
             nodes, but misjudges the first of a type."
        }
        Check::Allocatable => "If a device plugin shares or hides devices, state their number in a NodeOverlay.",
        Check::Labels => {
            "See whether a pool or a pod selects by this label. If none does, pass --accept labels. Either way, report \
             this with --redact."
        }
        Check::Price if it.field == "spot" && it.found.is_some() => {
            "Nothing, unless it is common: spot prices are loaded twice a day."
        }
        Check::Price => {
            "Allow pricing:GetProducts and ec2:DescribeSpotPriceHistory, or save a new catalog file with `joiner \
             catalog`. Then restart the shadow."
        }
        Check::UserData if is_about(&["cluster", "api-server", "apiserver", "dns", "ip-family"]) => {
            "Give Joiner Karpenter's CLUSTER_NAME, CLUSTER_ENDPOINT and CLUSTER_CA_BUNDLE, and the right to get the \
             Service kube-system/kube-dns."
        }
        Check::UserData if is_about(&["maxpods", "max-pods"]) => {
            "Give Joiner Karpenter's RESERVED_ENIS, or state the limit in spec.kubelet.maxPods."
        }
        Check::LaunchTemplate if is_about(&["capacityreservation"]) => {
            "Give Joiner the same ReservedCapacity feature gate as Karpenter."
        }
        Check::LaunchTemplate | Check::UserData => {
            "State the value in the EC2NodeClass, so that both send it. If it is stated there, report this with --redact."
        }
        Check::DryRun => {
            "Let the role's policy and any service control policy allow the tag joiner.sh/launch-id and this instance \
             type, or keep the type out of the pool's requirements."
        }
        Check::Pods if !it.blocks => {
            "Nothing, if its volume or device is on one node: the model lacks the nodes that Karpenter has bought."
        }
        Check::Pods => {
            "Give Joiner the same settings as Karpenter, and change the pod or the pool as the message says."
        }
        Check::Drift => "Undo the difference, or close the budget for Drifted until you can watch the roll.",
        Check::Planner => "This is a bug in Joiner. Please report it, with the shadow's log.",
    }
}

const PIN_IMAGE: &str = "Pin the alias in spec.amiSelectorTerms to the release that the nodes run. Otherwise the swap \
                         rolls them to the image that Joiner finds.";

pub fn of_gap(it: Gap) -> Advised<Gap> {
    const READS: &str = "Give the shadow's role the policy config/iam/shadow-policy.json.";
    let (what, fix) = match it.kind {
        GapKind::Cluster => ("The shadow has lost sight of the cluster", "See its log, and its RBAC."),
        GapKind::Selection => ("What a node class selects could not be looked up", READS),
        GapKind::Instances => ("Instances could not be read", READS),
        GapKind::LaunchTemplates => ("Karpenter's launch templates could not be read", READS),
        GapKind::Prices => ("Prices could not be checked with AWS", READS),
        GapKind::DryRuns => (
            "Dry runs gave no answer about Joiner's launches",
            "They need the real permissions. Add Karpenter's policy to the shadow's role for a while, or try the swap \
             on a test cluster.",
        ),
        GapKind::Fleets => (
            "Some launches have passed their dry runs but for the fleet's",
            "That one borrows a template, which Karpenter keeps only briefly. Scale something up in each pool.",
        ),
        GapKind::Pools => ("No launch has been compared for pools that have no node now", "Run a pod in each."),
        GapKind::Simulated => {
            ("The simulated cloud has no launch templates, quotes or dry runs", "Run the shadow against AWS.")
        }
    };
    let problem = [what].into_iter().chain(it.detail.as_deref()).join(": ");
    Advised { problem, fix, it }
}
