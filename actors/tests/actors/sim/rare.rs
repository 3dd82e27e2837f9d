//! States that few seeds reach, and in which Joiner or the referee has been wrong. A run says which it has met.

use joiner_api::labels::annotations;
use joiner_api::tuning::LIMIT_GROUP;
use joiner_cloud::Instance;

use super::kubernetes::cpu_left_with;
use super::object::{Object, string};
use super::referee::{pool_of, record};
use super::store::{Address, Store};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rare {
    /// While pods are being moved, one is hinted to an open Node that has no room for it.
    HintToFullNode,
    /// Under a limit, a ticket that bought nothing has outlived the pool's owner that wrote it.
    InheritedVoidTicket,
    /// A claim that Joiner chose to remove has outlived its Node.
    ClaimWithoutNode,
}

pub fn met(store: &Store, instances: &[Instance]) -> impl Iterator<Item = Rare> + use<> {
    let node = |name: &str| store.get(&Address::new("nodes", "", name)).ok();
    let is_moving = |claim: &Object| claim.annotation(annotations::COMMAND).is_some();
    let is_misled = |pod: &Object| {
        let host = node(string(&pod["status"]["nominatedNodeName"])).filter(|_| pod.node_name().is_empty());
        let open = host.filter(|host| {
            host.taints().all(|key| key == joiner_api::taints::LEAVING_SOON) && host["spec"]["unschedulable"] != true
        });
        open.is_some_and(|host| cpu_left_with(store, &host, pod).is_none())
    };
    let has_void_ticket = |claim: &Object| {
        let ticket = record(claim, annotations::LAUNCH);
        let is_limited = |pool: &Object| !pool["spec"]["limits"].is_null() || pool.annotation(LIMIT_GROUP).is_some();
        let lease = pool_of(store, claim).filter(|pool| is_limited(pool)).and_then(|pool| {
            store.get(&Address::new("leases", "kube-system", &format!("joiner-pool-{}", pool.name()))).ok()
        });
        let epochs = ticket["epoch"].as_u64().zip(lease.and_then(|lease| lease["spec"]["leaseTransitions"].as_u64()));
        epochs.is_some_and(|(written, current)| written < current)
            && instances.iter().all(|instance| instance.launch_id.as_deref() != ticket["id"].as_str())
    };
    let has_lost_node = |claim: &Object| {
        let is_draining = is_moving(claim) && claim.is_deleting() && !claim.is("InstanceTerminating");
        is_draining && claim.is("Initialized") && claim.instance_id().is_some_and(|id| node(id).is_none())
    };
    let any = |plural, holds: &dyn Fn(&Object) -> bool| store.all(plural).any(|object| holds(object));
    let states = [
        (Rare::HintToFullNode, any("nodeclaims", &is_moving) && any("pods", &is_misled)),
        (Rare::InheritedVoidTicket, any("nodeclaims", &|it| it.instance_id().is_none() && has_void_ticket(it))),
        (Rare::ClaimWithoutNode, any("nodeclaims", &has_lost_node)),
    ];
    states.into_iter().filter_map(|(state, holds)| holds.then_some(state))
}
