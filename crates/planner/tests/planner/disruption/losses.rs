//! Nodes that stay because something would be lost with them.

use joiner_api::labels::HOSTNAME;
use joiner_planner::disruption::{Cancel, Step, next_step};
use joiner_planner::model::Key;

use super::*;

fn on_disk(node: &str) -> VolumeBuilder {
    let local = json!({ "spec": { "csi": null, "local": { "path": "/mnt/disk" } } });
    volume("data").patch_volume(local).reached_by(HOSTNAME, &node_name(node))
}

fn with_grace() -> PoolBuilder {
    pool("default").template(json!({ "terminationGracePeriod": "15m" }))
}

fn bare() -> PodBuilder {
    pod("shell").patch(json!({ "metadata": { "ownerReferences": null } }))
}

#[test]
fn a_local_volume_keeps_its_node_for_every_reason_with_or_without_its_pod() {
    let kept = Some(Blocker::LocalVolume { claim: Key::new(NAMESPACE, "data") });
    let idle = cluster().with(with_grace()).with(vec![node("a").drifted(), node("b")]).with(on_disk("a"));
    assert_eq!(blocker(&idle, "a", Reason::Empty), kept);
    assert_eq!(blocker(&idle, "a", Reason::Drifted), kept);
    assert_eq!(blocker(&idle, "b", Reason::Empty), None);
    assert_eq!(blocker(&idle.clone().with(pod("db").mount("data").on("a")), "a", Reason::Underutilized), kept);

    let released = idle.with(on_disk("a").patch_claim(json!({ "metadata": { "deletionTimestamp": NOW } })));
    assert_eq!(blocker(&released, "a", Reason::Empty), None);
}

#[test]
fn a_volume_that_binds_late_cancels_the_command() {
    let command = command(Reason::Empty, &[]);
    let cluster = cluster().with(pool("default")).with(marked("a", &command)).with(on_disk("a"));
    let step = next_step(&cluster.snapshot, &command, NOW);
    assert!(matches!(step, Step::Cancel(Cancel::Blocked { blocker: Blocker::LocalVolume { .. }, .. })));
}

#[test]
fn a_pod_that_nothing_would_make_again_keeps_its_node() {
    let kept = Some(Blocker::BarePod { pod: Key::new(NAMESPACE, "shell") });
    let holding = |pool, pod: PodBuilder| cluster().with(pool).with(node("a").drifted()).with(pod);
    for pod in [bare(), pod("shell").owned_by("ConfigMap", "settings")] {
        for reason in [Reason::Underutilized, Reason::Drifted] {
            assert_eq!(blocker(&holding(pool("default"), pod.clone().on("a")), "a", reason), kept);
        }
    }
    let stand_in = pod("shell").owned_by("Pod", "web").annotate("joiner.sh/surge", "stand-in");
    let owner = json!([{ "kind": "Workflow", "name": "etl", "controller": true }]);
    let operated = pod("shell").patch(json!({ "metadata": { "ownerReferences": owner } }));
    for pod in [stand_in.on("a"), operated.on("a"), bare().on("a").phase("Succeeded")] {
        assert_eq!(blocker(&holding(pool("default"), pod), "a", Reason::Drifted), None);
    }
}

#[test]
fn a_grace_period_lets_a_roll_end_a_bare_pod_and_no_room_is_bought_for_it() {
    let cluster = cluster().with(with_grace()).with(node("a").drifted()).with(bare().on("a"));
    assert!(round(&cluster, Reason::Drifted).proposals[0].launches.is_empty());
}

#[test]
fn a_grace_period_forces_no_pod_off_for_a_roll_that_nobody_asked_for() {
    for reason in ["Expiring", "DaemonSetDrift"] {
        let cluster =
            cluster().with(with_grace()).with(drifted_for(reason, node("a"))).with(pod("job").do_not_disrupt().on("a"));
        assert!(matches!(blocker(&cluster, "a", Reason::Drifted), Some(Blocker::PodProtected { .. })), "{reason}");
    }
}

#[test]
fn a_pod_that_tolerates_every_taint_keeps_its_protections() {
    let tolerant = pod("web").toleration(json!({ "operator": "Exists" })).on("a");
    let base = cluster().with(pool("default")).with(node("a"));
    let guarded = base.clone().with(tolerant.clone()).with(pdb("web", 0));
    assert!(matches!(blocker(&guarded, "a", Reason::Underutilized), Some(Blocker::PdbExhausted { .. })));
    let protected = base.with(tolerant.do_not_disrupt());
    assert!(matches!(blocker(&protected, "a", Reason::Underutilized), Some(Blocker::PodProtected { .. })));
}
