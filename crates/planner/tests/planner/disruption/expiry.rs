//! Nodes are replaced ahead of `expireAfter`.

use joiner_planner::disruption::drift::{Drift, Timetable};

use super::*;

const DAY: i64 = 86_400;

fn living(lifetime: &str) -> PoolBuilder {
    pool("default").template(json!({ "expireAfter": lifetime }))
}

/// The ages, in seconds, at which so many nodes that were bought together begin to be replaced.
fn ages(pool: PoolBuilder, count: usize) -> Vec<i64> {
    let cluster = cluster().with(pool).with(nodes(count).into_iter().map(|it| it.created(NOW)).collect::<Vec<_>>());
    let timetable = Timetable::of(&cluster.snapshot, &cluster.snapshot.pools["default"]);
    let mut ages: Vec<_> = timetable.iter().map(|(_, start)| start.duration_since(NOW).as_secs()).collect();
    ages.sort_unstable();
    ages
}

#[test]
fn nodes_start_as_late_as_the_pools_size_and_budget_allow() {
    assert_eq!(ages(living("720h"), 1), [30 * DAY - 900]);
    assert_eq!(ages(living("720h").budget("1"), 3), [2700, 1800, 900].map(|lead| 30 * DAY - lead));
    assert_eq!(ages(living("150s").budget("1"), 4), [75, 75, 90, 120]);
    assert_eq!(ages(living("150s"), 4), [120; 4]);
    assert_eq!(ages(living("720h").budget("10%"), 1000)[0], 27 * DAY);
    assert_eq!(ages(living("Never"), 3), [0; 0]);
}

#[test]
fn time_is_left_for_closed_budgets_and_for_the_limit_per_hour() {
    let weekend = json!([{ "nodes": "0", "schedule": "0 0 * * sat", "duration": "48h" }]);
    assert_eq!(ages(living("720h").budgets(weekend), 1), [28 * DAY - 900]);
    assert_eq!(ages(tuned(&[("budget-freeze", "02-12..02-20")]), 1), [27 * DAY - 900]);
    assert_eq!(ages(tuned(&[("budget-nodes-per-hour", "1")]).budget("1"), 5)[0], 30 * DAY - 5 * 3600);
}

#[test]
fn a_node_drifts_when_its_time_comes_and_stays_drifted() {
    let aged =
        |node: NodeBuilder, seconds| verdict_on(&cluster().with(living("2h")).with(node.created(ago(seconds))), "a");
    assert_eq!(aged(node("a"), 6299), DriftStatus::Current);
    assert_eq!(aged(node("a"), 6300), DriftStatus::Drifted(Drift::Expiring { at: ago(-900) }));
    assert_ne!(aged(drifted_for("Expiring", node("a")), 3600), DriftStatus::Current);
}

#[test]
fn the_nearest_deadline_goes_first() {
    let expiring = |name, age| drifted_for("Expiring", node(name).created(ago(age)));
    let all = vec![node("a").drifted(), expiring("b", 6400), expiring("c", 6500)];
    assert_eq!(leaving(&cluster().with(living("2h").budget("1")).with(all), Reason::Drifted), ["c"]);
}

#[test]
fn a_static_pool_at_its_limit_gives_up_its_expiring_nodes_one_by_one() {
    let expiring: Vec<_> = nodes(3).into_iter().map(|node| drifted_for("Expiring", node)).collect();
    let full = cluster().with(pool("default").replicas(3).limit("nodes", "3").budget("1")).with(expiring);
    assert_eq!(leaving(&full, Reason::Drifted), ["n0"]);
}
