//! The room that a purchase keeps for growth, and for the odd pods of spreads.

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_api::resources::CPU;
use joiner_api::tuning::HEADROOM;
use serde_json::json;

use crate::fixtures::*;

fn allowing(share: &str) -> PoolBuilder {
    pool("default").patch(json!({ "metadata": { "annotations": { HEADROOM: share } } }))
}

/// Four full nodes run 128 pods of `web`, and two pods like `new` have come at each of these ages.
fn grown(pool: PoolBuilder, new: &PodBuilder, ages: &[i64]) -> Cluster {
    let mut cluster = cluster().with(pool);
    for name in ["a", "b", "c", "d"] {
        cluster = cluster.with(node(name).of_type("m.32")).with(pod("web").named(name).on(name).replicas(32));
    }
    for (step, &age) in ages.iter().enumerate() {
        let born = new.clone().patch(json!({ "metadata": { "creationTimestamp": ago(age) } }));
        cluster.add(born.named(&format!("step-{step}")).replicas(2));
    }
    cluster
}

fn headroom(cluster: &Cluster) -> usize {
    cluster.plan().launches.iter().map(|launch| launch.headroom).sum()
}

#[test]
fn a_service_that_keeps_scaling_up_gets_room_for_its_next_pods() {
    let mut cluster = grown(pool("default"), &pod("web"), &[17, 2]);
    let plan = cluster.plan();
    assert_eq!((headroom(&cluster), plan.order.len()), (6, 4));
    assert_dollars(plan.price(), 10.0 * 0.05);
    assert_dollars(plan.lower_bound, 4.0 * 0.05);

    assert_eq!(headroom(&cluster.clone().with_claims_of(&plan).with(pod("late"))), 0, "it is bought once");
    cluster.fulfil(&plan.launches, &plan.placements);
    let next = cluster.with(pod("other").replicas(6)).plan();
    assert_eq!((next.launches.len(), next.placements.len()), (0, 6), "any pod may take the room");
}

#[test]
fn growth_is_followed_only_up_to_the_pools_share() {
    let ahead = |share| headroom(&grown(allowing(share), &pod("web"), &[17, 2]));
    assert_eq!(["0%", "10%", "50%"].map(ahead), [0, 12, 20]);
}

#[test]
fn nothing_is_bought_ahead_without_a_trend_or_where_it_could_do_harm() {
    let web = pod("web");
    let release =
        |hash: &str| pod("api").label("pod-template-hash", hash).owned_by("ReplicaSet", &format!("api-{hash}"));
    let rolling = grown(pool("default"), &release("2"), &[17, 2]).with(node("e").of_type("m.2"));
    assert_eq!(headroom(&rolling.clone().with(release("2").on("e").replicas(2))), 6, "a rollout that has ended");
    let cases = [
        ("a slow rollout", rolling.with(vec![release("1").named("old").on("e"), release("2").on("e")])),
        ("one scale-up", grown(pool("default"), &web, &[3, 2])),
        ("long ago", grown(pool("default"), &web, &[90, 60])),
        ("a rollout", grown(pool("default"), &pod("next-release"), &[17, 2])),
        ("never given back", grown(pool("default").consolidate_after("Never"), &web, &[17, 2])),
        ("near a limit", grown(pool("default").limit("cpu", "140"), &web, &[17, 2])),
        ("room enough", grown(pool("default"), &web, &[17, 2]).with(node("e").of_type("m.4"))),
        ("company", grown(pool("default"), &web, &[17, 2]).with(pod("cache").near(term(HOSTNAME, "web")))),
    ];
    for (case, cluster) in cases {
        assert_eq!((headroom(&cluster), cluster.plan().left_out()), (0, vec![]), "{case}");
    }
}

#[test]
fn a_large_burst_leaves_each_zone_room_for_the_odd_pods_of_its_spreads() {
    let burst = |plain: usize| {
        let mut cluster = cluster().with(pool("default")).with(pod("plain").replicas(plain));
        for name in ["x", "y", "z"] {
            cluster.add(pod(name).cpu("2").spread(spread(ZONE, name)).replicas(10));
        }
        cluster
    };
    let plan = burst(300).plan();
    for zone in ZONES {
        let there = plan.launches.iter().zip(&plan.orders).filter(|(_, order)| order.zones() == [zone]);
        let free = there.map(|(launch, order)| {
            order.choices[0].0.allocatable.get(CPU)
                - launch.pods.iter().map(|it| it.class.requests.get(CPU)).sum::<i64>()
        });
        assert!(free.sum::<i64>() >= 4000, "{zone}");
    }
    assert!(plan.price() <= 1.05 * plan.lower_bound);
    assert_eq!(headroom(&burst(30)), 0, "in a small one it would cost too much");
}

#[test]
fn a_large_burst_of_mixed_pods_has_room_for_a_few_whose_hints_are_lost() {
    let alike = cluster().with(pool("default")).with(pod("small").replicas(150));
    assert_eq!([&alike, &alike.clone().with(pod("large").cpu("2").replicas(50))].map(headroom), [0, 3]);
}
