//! The health gate, the cluster's wave and the pause.

use joiner_planner::disruption::budget::wave::{self, Turn};
use joiner_planner::disruption::budget::{self, Closure};
use joiner_planner::disruption::{Cancel, Step, next_step};
use joiner_planner::model::{Key, Pauses, Roll, WaveSize};

use super::*;

fn roll(cluster: &Cluster) -> &Roll {
    &cluster.snapshot.pools["default"].roll
}

fn room(cluster: &Cluster, reason: Reason) -> usize {
    budget::room(&cluster.snapshot, &cluster.snapshot.pools["default"], reason, NOW)
}

/// Node `old` has been drained of the Ready pod `web`, and has gone. Node `next` has yet to roll.
fn drained(others: Vec<PodBuilder>, web: PodBuilder) -> Cluster {
    let old = marked("old", &Command { started: ago(700), ..command(Reason::Drifted, &[]) }).drifted();
    let before = cluster().with(pool("default").budget("1")).with(vec![old, node("next").drifted(), node("new")]);
    let mut after = reviewed(&before.with(web).with(others).with(pod("api").on("next")), ago(700));
    after.snapshot.remove_claim("old");
    after.snapshot.remove_pod(&Key::new(NAMESPACE, "web"));
    after
}

/// Made and bound so long ago, if it is put on a node.
fn successor(age: i64, node: Option<&str>, is_ready: bool) -> PodBuilder {
    let since = |kind, status| json!({"type": kind, "status": status, "lastTransitionTime": ago(age)});
    let conditions = [since("PodScheduled", "True"), since("Ready", if is_ready { "True" } else { "False" })];
    let made = pod("web").named("web-2").patch(json!({"metadata": {"creationTimestamp": ago(age)}}));
    node.into_iter().fold(made, |pod, node| pod.on(node).patch(json!({"status": {"conditions": conditions}})))
}

fn halted() -> Cluster {
    reviewed(&drained(Vec::new(), pod("web").on("old")).with(successor(200, Some("new"), false)), NOW)
}

#[test]
fn no_drain_begins_before_its_pods_have_been_noted() {
    let command = command(Reason::Drifted, &[]);
    let cluster = cluster().with(pool("default")).with(marked("old", &command).drifted()).with(pod("web").on("old"));
    assert_eq!(next_step(&cluster.snapshot, &command, NOW), Step::AwaitProbation("old".into()));
    assert_eq!(next_step(&reviewed(&cluster, NOW).snapshot, &command, NOW), Step::Delete(vec!["old".into()]));
}

#[test]
fn a_place_is_free_once_the_successor_is_ready_and_the_roll_halts_when_that_is_overdue_on_a_new_node() {
    let gone = drained(Vec::new(), pod("web").on("old"));
    for (successor, free, halts) in [
        (successor(10, Some("new"), true), 1, false),
        (successor(10, Some("new"), false), 0, false),
        (successor(121, Some("new"), false), 0, true),
        (successor(599, None, false), 0, false),
        (successor(601, None, false), 0, true),
        (successor(121, Some("new"), false).phase("Failed"), 0, true),
    ] {
        let cluster = reviewed(&gone.clone().with(successor), NOW);
        assert_eq!((room(&cluster, Reason::Drifted), roll(&cluster).halt.is_some()), (free, halts));
        let later = reviewed(&cluster, ago(-60));
        assert_eq!((roll(&later).done, roll(&later).left), (free, 2 - free));
    }
}

#[test]
fn a_halt_stops_all_that_moves_pods_but_lets_empty_nodes_go_and_can_be_released() {
    let mut halted = halted();
    assert_eq!(Reason::ALL.iter().map(|&reason| room(&halted, reason)).collect::<Vec<_>>(), [1, 1, 0, 0]);
    let released = roll(&halted).released().unwrap();
    std::sync::Arc::make_mut(&mut halted.snapshot.pools["default"]).roll = released;
    assert_eq!(room(&reviewed(&halted, NOW), Reason::Drifted), 1);
}

#[test]
fn a_pod_that_was_slow_to_start_gives_its_successor_twice_as_long() {
    let slow = pod("web").on("old").patch(json!({"status": {"conditions": [
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(1300)},
        {"type": "Ready", "status": "True", "lastTransitionTime": ago(1000)},
    ]}}));
    let halts = |age| {
        roll(&reviewed(&drained(Vec::new(), slow.clone()).with(successor(age, Some("new"), false)), NOW)).halt.is_some()
    };
    assert_eq!([halts(590), halts(610)], [false, true]);
}

#[test]
fn pods_that_were_broken_before_halt_nothing() {
    let broken = vec![pod("web").named("web-1").on("new").not_ready(), pod("other").on("old").not_ready()];
    let mut cluster = drained(broken, pod("web").on("old"));
    cluster.add(vec![successor(300, Some("new"), true), pod("other").named("other-2").on("new").not_ready()]);
    assert_eq!(room(&reviewed(&cluster, NOW), Reason::Drifted), 1);
}

#[test]
fn a_successor_that_crashes_after_it_was_ready_takes_the_place_again() {
    let up = reviewed(&drained(Vec::new(), pod("web").on("old")).with(successor(10, Some("new"), true)), NOW);
    let down = reviewed(&up.clone().with(successor(10, Some("new"), false)), ago(-30));
    assert_eq!([room(&up, Reason::Drifted), room(&down, Reason::Drifted)], [1, 0]);
}

#[test]
fn a_halt_outlasts_a_new_try_and_a_moment_of_readiness_and_ends_after_a_minute_of_it() {
    let retried = reviewed(&halted().with(successor(1, Some("new"), false)), NOW);
    let ready = reviewed(&retried.clone().with(successor(1, Some("new"), true)), NOW);
    let halts = [&retried, &reviewed(&ready, ago(-59)), &reviewed(&ready, ago(-60))].map(|it| roll(it).halt.is_some());
    assert_eq!(halts, [true, true, false]);
}

#[test]
fn a_workload_that_has_shrunk_frees_the_place_after_half_a_minute() {
    let vacant = reviewed(&drained(Vec::new(), pod("web").on("old")), NOW);
    assert_eq!([-29, -30].map(|seconds| room(&reviewed(&vacant, ago(seconds)), Reason::Drifted)), [0, 1]);
}

#[test]
fn after_a_further_edit_only_the_bad_node_goes() {
    let edited = reviewed(&halted().with(node("new").drifted()), NOW);
    // The budget has all the healthy pods that it wants, so the one that is down may be evicted.
    let edited = edited.with(pdb("web", 0).patch(json!({"status": {"currentHealthy": 2, "desiredHealthy": 2}})));
    assert_eq!((&roll(&edited).halt, leaving(&edited, Reason::Drifted)), (&None, vec!["new".into()]));
}

/// So many pools of one drifted node each, the first few with these commands.
fn small_pools(count: usize, commands: &[Command]) -> Cluster {
    (0..count).fold(cluster(), |cluster, index| {
        let name = format!("p{index}");
        let own = node(&name).in_pool(&name).drifted();
        cluster.with(pool(&name)).with(commands.get(index).into_iter().fold(own, NodeBuilder::command))
    })
}

fn of_pool(index: usize, phase: Phase) -> Command {
    Command { id: index.to_string().into(), pool: format!("p{index}").into(), phase, ..command(Reason::Drifted, &[]) }
}

#[test]
fn the_wave_is_a_fifth_of_the_cluster_or_the_largest_budget_that_is_rolling() {
    let size = |cluster: &Cluster| wave::size(&cluster.snapshot, NOW);
    assert_eq!([1, 9, 20].map(|pools| size(&small_pools(pools, &[]))), [1, 1, 4]);
    let generous = small_pools(10, &[]).with(pool("default").budget("100%")).with(nodes(10));
    assert_eq!([size(&generous), size(&generous.with(node("n0").drifted()))], [4, 10]);
    let mut wider = small_pools(20, &[]);
    wider.snapshot.wave_size = "50%".parse().unwrap();
    assert_eq!((size(&wider), "7".parse(), "101%".parse::<WaveSize>().ok()), (10, Ok(WaveSize::Nodes(7)), None));
}

#[test]
fn of_commands_that_start_at_once_the_older_wait_for_the_younger_to_give_way() {
    let commands = [0, 1, 2].map(|index| of_pool(index, Phase::Tentative));
    let turns = |all: &[Command]| -> Vec<_> {
        all.iter().map(|it| wave::turn_to_start(&small_pools(10, all).snapshot, it, NOW)).collect()
    };
    assert_eq!(turns(&commands), [Turn::Wait, Turn::Wait, Turn::GiveWay]);
    assert_eq!(turns(&commands[..2]), [Turn::Go, Turn::Go]);
    assert_eq!(
        turns(&[commands[0].clone(), of_pool(1, Phase::Committed), of_pool(2, Phase::Committed)])[0],
        Turn::GiveWay
    );
}

#[test]
fn a_stuck_command_gives_its_place_up_and_drains_only_when_it_has_one_again() {
    let slow = Command { started: ago(200), ..of_pool(0, Phase::Committed) };
    let cluster = small_pools(5, std::slice::from_ref(&slow)).with(marked("p0", &slow).in_pool("p0").drifted());
    let free = |it: &Cluster| wave::room(&it.snapshot, &it.snapshot.pools["p1"], Reason::Drifted, NOW);
    assert_eq!([free(&cluster), free(&reviewed(&cluster, NOW))], [Err(Closure::WaveFull { size: 1 }), Ok(1)]);
    let other = marked("p1", &of_pool(1, Phase::Committed)).in_pool("p1").drifted().deleting();
    assert_eq!(next_step(&reviewed(&cluster, NOW).snapshot, &slow, NOW), Step::Turn { take: true });
    assert_eq!(next_step(&reviewed(&cluster, NOW).with(other).snapshot, &slow, NOW), Step::AwaitWave);
}

#[test]
fn a_pause_cancels_commands_until_it_ends_and_one_that_cannot_be_read_holds() {
    let command = command(Reason::Empty, &[]);
    let (ending, ended) = (json!({"until": ago(-1)}).to_string(), json!({"until": NOW}).to_string());
    for (key, text, holds) in [
        ("joiner.sh/pause", ending.as_str(), true),
        ("joiner.sh/pause", &ended, false),
        ("joiner.sh/pause", r#"{"except": ["default"]}"#, false),
        ("pause.joiner.sh/default", "yes please", true),
        ("pause.joiner.sh/other", "{}", false),
    ] {
        let mut cluster = cluster().with(pool("default")).with(marked("old", &command));
        cluster.snapshot.pauses = Pauses::new([(key, text)]).into();
        let step = next_step(&cluster.snapshot, &command, NOW);
        assert_eq!(matches!(step, Step::Cancel(Cancel::Stopped(Closure::Paused(_)))), holds, "{key}: {text}");
    }
}
