//! The split of the bill, and the savings that are blocked.

use joiner_planner::cost::{blocked, split};

use crate::fixtures::*;

#[test]
fn shares_follow_requests_and_add_up_to_the_bill_with_the_idle_room() {
    let pods = vec![
        pod("a").cpu("500m").namespace("small").on("n"),
        pod("b").cpu("1").on("n"),
        pod("c").on("n").phase("Succeeded"),
    ];
    let cluster = cluster().with(pool("default")).with(vec![node("n"), node("empty")]).with(pods);
    let claims = cluster.snapshot.claims().values().map(AsRef::as_ref);
    let split = split(&cluster.snapshot, &cluster.catalog(), claims, |_, pod| pod.key.namespace.as_str());
    let (small, large) = (split.shares["small"], split.shares[NAMESPACE]);
    assert_eq!((small.pods, large.pods), (1, 1));
    assert_dollars(large.hourly, 2.0 * small.hourly);
    assert_dollars(small.hourly + large.hourly + split.idle, cluster.cost());
    assert!(split.idle > cluster.cost() / 2.0);
}

fn blockers(cluster: &Cluster) -> Vec<(String, f64)> {
    let (catalog, pool) = (cluster.catalog(), &cluster.snapshot.pools["default"]);
    blocked(cluster.inputs(&catalog), pool).into_iter().map(|it| (it.by, it.hourly)).collect()
}

#[test]
fn what_keeps_a_node_is_charged_what_removing_it_would_save() {
    let with = |pool: PoolBuilder, web: PodBuilder| {
        let pool = pool.patch(serde_json::json!({"metadata": {"annotations": {"joiner.sh/eviction-price": "$0"}}}));
        cluster().with(pool).with(node("n").of_type("m.8")).with(web.on("n"))
    };
    let free = with(pool("default"), pod("web"));
    let saving: f64 = free.consolidate().proposals.iter().map(|it| it.price_before - it.price_after).sum();
    assert!(saving > 0.0 && saving < free.cost() && blockers(&free).is_empty());

    let guarded = blockers(&free.with(pdb("web", 0)));
    assert_eq!(guarded, [(format!("PodDisruptionBudget {NAMESPACE}/web"), saving)]);
    let twice = blockers(&with(pool("default").budget("0"), pod("web").do_not_disrupt()));
    let annotation = format!("karpenter.sh/do-not-disrupt on ReplicaSet {NAMESPACE}/web");
    assert_eq!(
        twice,
        [("NodePool default, where a budget allows 0 nodes".into(), saving / 2.0), (annotation, saving / 2.0)]
    );
}
