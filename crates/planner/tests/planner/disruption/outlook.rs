//! What `joiner explain` is told about a claim.

use joiner_planner::disruption::{Hindrance, Outlook, outlook};

use super::*;

fn of_a(cluster: &Cluster) -> Outlook {
    with_inputs(cluster, |inputs| outlook(inputs, &cluster.claim("a")))
}

fn assert_says(cluster: &Cluster, words: &[&str]) {
    let text = of_a(cluster).to_string();
    assert!(words.iter().all(|words| text.contains(words)), "{text}");
}

#[test]
fn everything_that_keeps_a_node_is_listed_with_its_end() {
    let pool = tuned(&[("consolidate-min-age", "3h"), ("budget-freeze", "01-15")]).consolidate_after("2h");
    let cluster = cluster().with(pool).with(node("a").not_consolidatable().do_not_disrupt());
    let outlook = of_a(&cluster);
    let empty = outlook.prospects.iter().find(|prospect| prospect.reason == Reason::Empty).unwrap();
    let expected = [
        Hindrance::NotYet { until: ago(-3600) },
        Hindrance::Blocked(Blocker::NodeProtected),
        Hindrance::Blocked(Blocker::UnderAge { until: ago(-7200) }),
    ];
    assert_eq!(empty.hindrances[..3], expected);
    assert_says(&cluster, &["joiner.sh/budget-freeze covers 01-15 (it opens at 2025-01-16T00:00:00Z)"]);
}

#[test]
fn the_solver_answers_even_while_the_budget_is_closed() {
    let holding = |cpu| cluster().with(pool("default").budget("0")).with(node("a")).with(pod("web").cpu(cpu).on("a"));
    assert_says(&holding("1"), &["Underutilized: would leave (1 node to 1, saves $0.15/h), but a budget allows 0"]);
    assert_says(&holding("4"), &["no cheaper place for its pods", "Drifted: stays, as it has not drifted"]);
}

#[test]
fn drift_and_both_expiries_are_told() {
    let cluster = cluster().with(tuned(&[("expire-after", "30m"), ("expire-jitter", "0s")])).with(node("a"));
    let gently = "Expires gently at 2025-01-15T11:30:00Z (joiner.sh/expire-after)";
    assert_says(&cluster, &["(Expired)", gently, "Expires at 2025-02-14T11:00:00Z", "Empty: about to leave"]);
}

#[test]
fn a_node_in_a_command_tells_what_it_waits_for() {
    let command = command(Reason::Drifted, &["new"]);
    let new = node("new").stage(Stage::Launched).command(&command);
    let cluster = cluster().with(pool("default")).with(marked("a", &command).drifted()).with(new);
    assert_says(&cluster, &["Leaving: it waits for new to be ready (Drifted)"]);
    assert!(of_a(&cluster).prospects.is_empty());
}
